//! Asking a peer for blocks, filtered or whole, and matching its answers to the requests.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use bitcoin::BlockHash;
use bitcoin::p2p::ServiceFlags;
use bloomlight_chain::BlockId;
use bloomlight_p2p::Outgoing;

use super::Context;
use super::coverage::{Form, Run, RunId, Stage};
use super::running::RunningScan;
use super::schedule::REQUESTS_PER_WINDOW;
use crate::Error;
use crate::machine::{Fault, Fence, Now, Peer, PeerId, PerPeer, Topic, read_blocks};

/// The most blocks in one `getdata`. From 506 on, btcd counts each towards a ban.
const MAX_ASK: u32 = 500;
/// Bounds the newest blocks that a long list fetches whole: two hours' worth. Loading each filter in
/// turn for them would end the relay of transactions, and have the mempool listed again.
const WHOLE_NEAR_TIP: u32 = 12;
/// A peer that passes over a block may have just reorganised it away. It is asked again after a pause
/// that doubles, and dropped at the last skip, after 8 s. With 0.1 s, the simulation drops an honest
/// node that lacks a new block for 5 s.
const SKIP_PAUSE: Duration = Duration::from_millis(250);
const MAX_SKIPS: u32 = 6;
/// Bounds the blocks that a peer can make us fetch whole with proofs that prove nothing, beyond one in
/// a thousand. By chance, one node of a tree in 2^30 also reads as a transaction.
const UNPROVEN_ALLOWED: u64 = 16;

struct Request {
    run: RunId,
    form: Form,
    unanswered: VecDeque<BlockId>,
    has_skipped: bool,
}

/// A block matched to its request.
pub(super) struct Answer {
    pub(super) run: RunId,
    pub(super) form: Form,
    pub(super) block: BlockId,
    /// Whether the peer passed over blocks that were asked before this one.
    pub(super) has_skipped: bool,
}

/// The blocks asked of one peer.
#[derive(Default)]
struct Exchange {
    /// Oldest first.
    requests: VecDeque<Request>,
    served: u64,
    /// Its answers that proved nothing.
    unproven: u64,
    /// Requests in a row that it has left unanswered, and when it is asked again after that.
    skips: u32,
    resume_at: Duration,
}

#[derive(Default)]
pub(super) struct Fetcher {
    exchanges: PerPeer<Exchange>,
    last_run: RunId,
}

impl Fetcher {
    pub(super) fn is_paused(&self, peer: PeerId, now: Now) -> bool {
        now.uptime < self.exchanges[peer].resume_at
    }

    pub(super) fn has_served(&self, peer: PeerId) -> bool {
        self.exchanges[peer].served > 0
    }

    /// Asks `peer` for blocks until it has `window` of them in flight, or nothing is left for it.
    pub(super) fn fill(
        &mut self,
        peer: &mut Peer,
        window: u32,
        scans: &mut [RunningScan],
        cx: &mut Context<'_>,
    ) -> Result<(), Error> {
        let size = (window / REQUESTS_PER_WINDOW).clamp(1, MAX_ASK);
        while peer.in_flight(Topic::Blocks) + size <= window {
            let gap_of = |index: usize| Some((index, next_gap(&scans[index], peer, cx)?));
            let gap = RunningScan::in_turn(scans).into_iter().find_map(gap_of);
            let Some((index, (heights, mut form))) = gap else { break };
            if let Form::Filtered { shard, session } = &mut form {
                let Some(loaded) = cx.filters.load(peer, *shard) else { break };
                *session = loaded;
            }
            let (scan, mut blocks) = (&mut scans[index], VecDeque::new());
            for heights in scan.to_fetch(heights, size, form, cx.filters) {
                let count = blocks.len() + heights.len();
                blocks.extend(read_blocks(heights, cx.chain)?);
                if blocks.len() < count {
                    break;
                }
            }
            let (Some(first), Some(last)) = (blocks.front(), blocks.back()) else { break };

            let (start, end) = (first.height, last.height + 1);
            tracing::trace!(peer = %peer.address, heights = ?start..end, window, ?form, "asking for blocks");
            self.last_run += 1;
            let run = Run::new(self.last_run, peer, form, cx.watch_set.generation(), start..end);
            let run = scan.coverage_mut().add(run);
            RunningScan::note_request(scans, index, end);

            let hashes = blocks.iter().map(|block| block.hash).collect();
            let witness = form == Form::Witnessed && peer.offers(ServiceFlags::WITNESS);
            let message = match form {
                Form::Filtered { .. } => Outgoing::GetFilteredBlocks(hashes),
                Form::Whole | Form::Witnessed => Outgoing::GetBlocks { hashes, witness },
            };
            peer.request([message], Topic::Blocks, cx.now);
            peer.expect_answers(blocks.len());
            let request = Request { run, form, unanswered: blocks, has_skipped: false };
            self.exchanges[peer.id].requests.push_back(request);
        }
        Ok(())
    }

    /// Finds the request that a block answers.
    pub(super) fn claim(
        &mut self,
        peer: &mut Peer,
        hash: BlockHash,
        is_whole: bool,
        now: Now,
    ) -> Option<Answer> {
        let exchange = &mut self.exchanges[peer.id];
        let oldest = exchange.requests.front_mut().filter(|_| peer.is_answering(Topic::Blocks));
        let answer = oldest.filter(|it| it.form.is_whole() == is_whole).and_then(|request| {
            let index = request.unanswered.iter().position(|block| block.hash == hash)?;
            request.has_skipped |= index > 0;
            let block = request.unanswered.drain(..=index).next_back()?;
            Some(Answer { run: request.run, form: request.form, block, has_skipped: index > 0 })
        });
        if answer.is_some() {
            exchange.served += 1;
            peer.note_answer(now);
        } else {
            peer.note_unsolicited();
        }
        answer
    }

    /// The peer's answer proved nothing, so that its block must be fetched whole.
    pub(super) fn note_unproven(&mut self, peer: &mut Peer) {
        let exchange = &mut self.exchanges[peer.id];
        exchange.unproven += 1;
        if exchange.unproven > UNPROVEN_ALLOWED + exchange.served / 1_000 {
            peer.dismiss(Fault::WithholdsBlocks);
        }
    }

    /// Ends the peer's oldest request, and returns whether every block came.
    pub(super) fn complete(&mut self, peer: &mut Peer, fence: &Fence, now: Now) -> bool {
        let exchange = &mut self.exchanges[peer.id];
        let request = exchange.requests.pop_front();
        if request.is_some_and(|it| it.unanswered.is_empty() && !it.has_skipped) {
            exchange.skips = 0;
            return true;
        }
        // The other requests in flight share the fate of this one, and are not held against it again.
        if fence.sent >= exchange.resume_at {
            exchange.resume_at = now.uptime + SKIP_PAUSE * (1 << exchange.skips);
            exchange.skips += 1;
        }
        if exchange.skips >= MAX_SKIPS {
            peer.dismiss(Fault::WithholdsBlocks);
        }
        false
    }

    pub(super) fn peer_left(&mut self, peer: PeerId) {
        self.exchanges.remove(peer);
    }
}

/// The blocks of `scan` to ask `peer` for next, and how. A filtered form has yet to get its session.
fn next_gap(scan: &RunningScan, peer: &Peer, cx: &Context<'_>) -> Option<(Range<u32>, Form)> {
    let held = &cx.peer_chains[peer.id].held;
    let can_send = |&(height, form): &(u32, Form)| {
        // A peer without witnesses sends the bare block, which we settle for only from a named one.
        let is_enough = peer.offers(ServiceFlags::WITNESS) || peer.is_named;
        held.contains(&height) && (form != Form::Witnessed || is_enough)
    };
    if let Some((height, form)) = scan.first_needed_whole(Stage::Asked).filter(can_send) {
        return Some((height..height + 1, form));
    }
    let (start, end) = (scan.next().max(held.start), scan.horizon(cx.filters).min(held.end));
    let whole_end = whole_until(scan, peer, cx).min(end);
    let whole_gap = |shard| scan.first_gap(cx.filters, shard, start..whole_end, Stage::Asked, None);
    if let Some(heights) = cx.filters.shards().filter_map(whole_gap).min_by_key(|gap| gap.start) {
        return Some((heights, Form::Whole));
    }
    let loaded = cx.filters.shards().filter(|&shard| Some(shard) == cx.filters.shard_at(peer.id));
    loaded.chain(cx.filters.shards()).filter(|_| peer.uses_bloom).find_map(|shard| {
        let heights =
            scan.first_gap(cx.filters, shard, start..end, Stage::Asked, Some(peer.trust))?;
        Some((heights, Form::Filtered { shard, session: 0 }))
    })
}

/// The end of the blocks that `peer` is to send whole. Without Bloom filters, a block must first have
/// matched a compact filter, unless it is near the tip or may hold a pending payment's rival.
fn whole_until(scan: &RunningScan, peer: &Peer, cx: &Context<'_>) -> u32 {
    let is_at_tip = cx.chain.tip().is_some_and(|tip| tip.height < scan.next() + WHOLE_NEAR_TIP);
    match peer.uses_bloom {
        true if is_at_tip && cx.filters.is_split() => u32::MAX,
        true => 0,
        false if scan.may_fetch_all(cx) => u32::MAX,
        false => scan.clearance().tested_until(),
    }
}
