//! Which blocks a peer is asked for next, and whether filtered or whole.

use std::collections::VecDeque;
use std::ops::Range;

use bitcoin::p2p::ServiceFlags;
use bloomlight_chain::{BlockId, Chain};
use bloomlight_p2p::Outgoing;
use bloomlight_wallet::WatchSet;

use super::coverage::{Lens, Run, RunId, Stage};
use super::cursor::Cursor;
use super::{BlockAsk, Scanner};
use crate::Error;
use crate::machine::Now;
use crate::machine::filters::{Loaded, Shard};
use crate::machine::peer::{Expect, Peer};

/// The work in one request, where the window leaves a choice. Less would be mostly overhead.
const ASK_SECONDS: f64 = 0.002;
/// The blocks from the tip within which one whole block beats a pass with each filter.
const WHOLE_NEAR_TIP: u32 = 12;
/// The most blocks in one `getdata`, as Core sends them.
const MAX_ASK: u32 = 1_000;

/// What a peer can be asked for next.
struct Task {
    cursor: usize,
    heights: Range<u32>,
    form: Form,
}

enum Form {
    Filtered(Shard),
    Whole(Lens),
}

pub(super) fn blocks_in_flight(peer: &Peer) -> u32 {
    let count = |expected: &Expect| {
        if let Expect::Blocks(ask) = expected { ask.unanswered.len() as u32 } else { 0 }
    };
    peer.awaited().map(count).sum()
}

impl Scanner {
    /// Asks `peer` for blocks until it has `window` of them in flight, or nothing is left for it.
    pub(super) fn fill(
        &mut self,
        peer: &mut Peer,
        window: u32,
        chain: &mut Chain,
        watch_set: &WatchSet,
        now: Now,
    ) -> Result<(), Error> {
        // Several requests make up a window, so that one is always waiting when another ends.
        let size = peer.pace.blocks.window(ASK_SECONDS).clamp(window / 8, window / 2);
        let size = size.clamp(1, MAX_ASK);
        while blocks_in_flight(peer) + size <= window {
            let Some(task) = self.next_task(peer, chain, watch_set) else { break };
            let lens = match task.form {
                Form::Whole(lens) => lens,
                Form::Filtered(shard) => {
                    let Some(session) = self.filters.equip(peer, shard) else { break };
                    Lens::Filter { shard, session }
                }
            };
            let cursor = &mut self.cursors[task.cursor];
            let blocks = read_blocks(cursor.to_fetch(task.heights, size), chain)?;
            let (Some(first), Some(last)) = (blocks.front(), blocks.back()) else { break };

            // Cleared blocks just before the first are taken in, so that this can extend the peer's last run.
            let heights =
                cursor.screen.cleared_before(first.height).max(cursor.next)..last.height + 1;
            tracing::trace!(peer = %peer.address, ?heights, window, ?lens, "asking for blocks");
            self.last_request += 1;
            cursor.note_request(self.last_request, heights.end);
            let run =
                Run::new(RunId(self.last_request), peer, lens, watch_set.generation(), heights);
            ask(peer, cursor.coverage.add(run), lens, blocks, now);
        }
        Ok(())
    }

    fn next_task(&self, peer: &Peer, chain: &Chain, watch_set: &WatchSet) -> Option<Task> {
        let held = peer.holds(chain);
        self.in_turn().into_iter().find_map(|index| {
            let cursor = &self.cursors[index];
            let can_settle = |&(height, lens): &(u32, Lens)| {
                let is_heard = peer.offers(ServiceFlags::WITNESS) || peer.is_named;
                held.contains(&height) && (lens != Lens::Witnessed || is_heard)
            };
            if let Some((height, lens)) = cursor.first_doubted(Stage::Asked).filter(can_settle) {
                return Some(Task {
                    cursor: index,
                    heights: height..height + 1,
                    form: Form::Whole(lens),
                });
            }
            let start = cursor.next.max(held.start);
            let end = cursor.horizon(&self.filters).min(cursor.screen.decided_until).min(held.end);
            let whole_until = self.whole_until(peer, cursor, chain, watch_set).min(end);
            let whole_gap = |shard| cursor.first_gap(shard, start..whole_until, Stage::Asked, None);
            if let Some(heights) =
                self.filters.shards().filter_map(whole_gap).min_by_key(|gap| gap.start)
            {
                return Some(Task { cursor: index, heights, form: Form::Whole(Lens::Whole) });
            }
            let loaded =
                if let Loaded::Filter(session) = &peer.loaded { Some(session.shard) } else { None };
            let in_use = self.filters.shards().filter(|&shard| Some(shard) == loaded);
            let mut shards = in_use.chain(self.filters.shards()).filter(|_| self.uses_bloom(peer));
            shards.find_map(|shard| {
                let heights =
                    cursor.first_gap(shard, start..end, Stage::Asked, Some(peer.witness))?;
                Some(Task { cursor: index, heights, form: Form::Filtered(shard) })
            })
        })
    }

    /// The end of the blocks that `peer` is to send whole: never more than compact filters have
    /// picked out, except near the tip or after a pending payment.
    fn whole_until(
        &self,
        peer: &Peer,
        cursor: &Cursor,
        chain: &Chain,
        watch_set: &WatchSet,
    ) -> u32 {
        let needs_all = if self.uses_bloom(peer) {
            let is_at_tip = |tip: BlockId| tip.height < cursor.next + WHOLE_NEAR_TIP;
            self.filters.is_split() && chain.tip().is_some_and(is_at_tip)
        } else {
            cursor.may_fetch_all(chain, watch_set)
        };
        if needs_all {
            u32::MAX
        } else if !self.uses_bloom(peer) {
            cursor.screen.screened_until()
        } else {
            0
        }
    }
}

fn ask(peer: &mut Peer, run: RunId, lens: Lens, blocks: VecDeque<BlockId>, now: Now) {
    let hashes = blocks.iter().map(|block| block.hash).collect();
    let witness = lens == Lens::Witnessed && peer.offers(ServiceFlags::WITNESS);
    let request = if lens.is_whole() {
        Outgoing::GetBlocks { hashes, witness }
    } else {
        Outgoing::GetFilteredBlocks(hashes)
    };
    let count = blocks.len() as u32;
    let ask = BlockAsk { run, lens, count, unanswered: blocks, has_skipped: false };
    peer.request([request], Expect::Blocks(ask), now.uptime);
}

/// The blocks at these heights, up to the first whose header is not held.
fn read_blocks(ranges: Vec<Range<u32>>, chain: &mut Chain) -> Result<VecDeque<BlockId>, Error> {
    let mut blocks = VecDeque::new();
    for heights in ranges {
        let hashes = chain.hashes(heights.clone())?;
        let is_whole = hashes.len() == heights.len();
        blocks.extend(heights.zip(hashes).map(|(height, hash)| BlockId { height, hash }));
        if !is_whole {
            break;
        }
    }
    Ok(blocks)
}
