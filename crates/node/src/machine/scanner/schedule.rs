//! Who is asked for which blocks, and how many at once.
//!
//! A peer that is asked for blocks in order adds our new coins to its filter by itself, but each
//! such coin outdates what the other peers have in flight. So the leads always work, and further
//! peers join only while coins are rare enough for most of their answers to count.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use bitcoin::p2p::ServiceFlags;
use bloomlight_chain::{BlockId, Chain};
use bloomlight_p2p::Outgoing;
use bloomlight_wallet::WatchSet;

use super::coverage::{Lens, Run, RunId, Stage};
use super::cursor::Cursor;
use super::worth::is_whole_cheaper;
use super::{BlockAsk, Scanner};
use crate::machine::filters::{Loaded, Shard};
use crate::machine::peer::{Expect, Peer, Peers, Witness};
use crate::machine::{Now, PeerId};
use crate::{Error, ScanMode};

/// The seconds of work queued at a peer beyond one round trip: enough to span our commits if
/// answers stay good, and as little as keeps it busy if they do not.
const MAX_CUSHION: f64 = 0.15;
const MIN_CUSHION: f64 = 0.002;
/// The share of answers that we accept to lose to the cushion.
const CUSHION_WASTE: f64 = 0.05;
/// The share of its answers that a further peer may lose and still be worth having.
const HELPER_WASTE: f64 = 0.7;
/// How many times slower than the leads a further peer may be.
const HELPER_SLOWNESS: f64 = 4.0;
/// A stranger this many times slower than the leads is worth trading in.
const POOR_SLOWNESS: f64 = 10.0;
/// No healthy node takes longer than this for a block.
const HEALTHY_SECONDS: f64 = 0.01;
/// A lead that takes this many seconds for each block is worth trading in too.
const POOR_SECONDS: f64 = 2.0;
/// The silence, beyond two round trips, after which a peer counts as slow, in seconds.
const HICCUP: f64 = 0.1;
/// A peer that was found slow is tried again after this many times what its last request took.
const RETRIAL_FACTOR: u32 = 50;
const MIN_RETRIAL: Duration = Duration::from_millis(200);
/// The blocks from the tip within which one whole block beats a pass with each filter.
const WHOLE_NEAR_TIP: u32 = 12;
/// The blocks left to scan, below which the peer that supplies headers does nothing else.
const SUPPLIER_BACKLOG: u32 = 8_000;
/// The most blocks in one `getdata`, as Core sends them.
const MAX_ASK: u32 = 1_000;

/// What a peer can be asked for next.
struct Task {
    cursor: usize,
    heights: Range<u32>,
    /// The filter to ask with, or none for whole blocks.
    shard: Option<Shard>,
}

/// The seconds that a peer takes for a block, by its record or by how long it now keeps us waiting.
fn cost(peer: &Peer, now: Now) -> Option<f64> {
    let overdue = peer.silence(now).as_secs_f64() - 2.0 * peer.pace.round_trip() - HICCUP;
    let measured = peer.pace.blocks.per_block();
    if overdue > measured.unwrap_or(0.0) { Some(overdue) } else { measured }
}

fn in_flight(peer: &Peer) -> u32 {
    let count = |expected: &Expect| {
        if let Expect::Blocks(ask) = expected { ask.unanswered.len() as u32 } else { 0 }
    };
    peer.awaited().map(count).sum()
}

impl Scanner {
    pub(in crate::machine) fn plan(
        &mut self,
        peers: &mut Peers,
        chain: &mut Chain,
        watch_set: &WatchSet,
        now: Now,
    ) -> Result<(), Error> {
        let Some(frontier) = self.frontier() else { return Ok(()) };
        self.plan_screening(peers, chain, watch_set, now)?;

        // A scan that waits for a second peer must not hold up the one behind it.
        let mut able = self.able_peers(frontier, peers, chain, now);
        if let Some(last) = self.cursors.last().filter(|_| able.is_empty()) {
            able = self.able_peers(last.next, peers, chain, now);
        }
        self.choose_leads(&able, peers, now);
        let helpers = self.choose_helpers(&able, peers, now);
        let is_shared = !helpers.is_empty();
        // A coin that another peer has yet to report would outdate all of a deep window.
        let is_helped =
            peers.iter().any(|peer| !self.leads.contains(&peer.id) && in_flight(peer) > 0);
        let may_share = is_helped
            || able.len() > self.leads.len() && self.coins.per_block() < HELPER_WASTE / 4.0;
        let stale_rate = self.growth.per_block()
            + if is_shared { self.coins.at_most_per_block() } else { f64::EPSILON };
        for id in self.leads.clone().into_iter().chain(helpers) {
            let Some(peer) = peers.get_mut(id) else { continue };
            let per_block = peer.pace.blocks.per_block().unwrap_or(0.0);
            let cushion = (CUSHION_WASTE * per_block / stale_rate).clamp(MIN_CUSHION, MAX_CUSHION);
            let mut window = peer.pace.blocks.window(peer.pace.round_trip() + cushion);
            // Likewise, the next blocks may be so full that they are better fetched whole.
            if may_share || self.may_send_all_whole(peer) {
                window = window.min(peer.pace.blocks.cautious_limit());
            }
            if let Some(session) = peer.session() {
                let blocks_to_ruin = session.endurance() / self.outputs.per_block().max(1e-12);
                window = window.min((blocks_to_ruin as u32).max(2));
            }
            self.fill(peer, window, chain, watch_set, now)?;
        }
        Ok(())
    }

    /// The peers that could answer for the block at `frontier`.
    fn able_peers(&self, frontier: u32, peers: &Peers, chain: &Chain, now: Now) -> Vec<PeerId> {
        let is_ready = |peer: &&Peer| {
            peer.holds(chain).contains(&frontier) && now.uptime >= peer.scan.resume_at
        };
        let mut able: Vec<_> = peers.iter().filter(is_ready).collect();
        let mut prefer = |is_better: &dyn Fn(&Peer) -> bool| {
            if Witness::suffice(able.iter().filter(|peer| is_better(peer)).map(|peer| peer.witness))
            {
                able.retain(|peer| is_better(peer));
            }
        };
        prefer(&|peer| self.uses_bloom(peer));
        // Blocks would queue ahead of its next headers, which the whole scan is waiting for.
        if chain.held_until(frontier) - frontier < SUPPLIER_BACKLOG {
            prefer(&|peer| !peer.headers.is_supplying);
        }
        able.into_iter().map(|peer| peer.id).collect()
    }

    /// Keeps the leads unless another peer is twice as fast, since a change outdates what is in flight.
    fn choose_leads(&mut self, able: &[PeerId], peers: &Peers, now: Now) {
        let mut ranked: Vec<_> = able.iter().filter_map(|&id| peers.get(id)).collect();
        let rank = |peer: &Peer| {
            let cost = cost(peer, now).unwrap_or(HICCUP + peer.pace.round_trip());
            if self.leads.contains(&peer.id) {
                cost / 2.0
            } else if in_flight(peer) > 0 {
                cost
            } else {
                // Its record is of other blocks, which may have been far emptier.
                cost.max(HEALTHY_SECONDS)
            }
        };
        ranked.sort_by(|a, b| rank(a).total_cmp(&rank(b)));
        let mut leads: Vec<&Peer> = Vec::new();
        for peer in ranked {
            if Witness::suffice(leads.iter().map(|lead| lead.witness)) {
                break;
            }
            if peer.witness == Witness::Trusted {
                leads.clear();
            }
            if leads.iter().all(|lead| lead.witness != peer.witness) {
                leads.push(peer);
            }
        }
        self.leads = leads.iter().map(|lead| lead.id).collect();
    }

    /// The further peers worth asking. What the slow ones have in flight is released, to be asked of others.
    fn choose_helpers(&mut self, able: &[PeerId], peers: &mut Peers, now: Now) -> Vec<PeerId> {
        let lead_cost =
            self.leads.iter().filter_map(|&id| cost(peers.get(id)?, now)).reduce(f64::max);
        let mut waste = 0.0;
        let mut helpers = Vec::new();
        for peer in peers.iter_mut() {
            let cost = cost(peer, now);
            if self.leads.contains(&peer.id) {
                peer.scan.is_poor |= cost > Some(POOR_SECONDS);
                continue;
            }
            let slowness =
                Option::zip(cost, lead_cost).map_or(1.0, |(cost, lead_cost)| cost / lead_cost);
            peer.scan.is_poor |= slowness > POOR_SLOWNESS;
            let rest = MIN_RETRIAL.max(RETRIAL_FACTOR * peer.pace.last_duration);
            let is_on_trial =
                peer.silence(now).is_zero() && now.uptime >= peer.pace.last_completion + rest;
            if slowness > HELPER_SLOWNESS && !is_on_trial {
                self.cursors.iter_mut().for_each(|cursor| cursor.coverage.release(peer.id, false));
                continue;
            }
            let speed = &peer.pace.blocks;
            let window =
                speed.window(peer.pace.round_trip() + MIN_CUSHION).min(speed.cautious_limit());
            let own_waste = self.coins.per_block() * f64::from(window);
            if able.contains(&peer.id) && waste + own_waste < HELPER_WASTE {
                waste += own_waste;
                helpers.push(peer.id);
            }
        }
        helpers
    }

    /// Asks `peer` for blocks until it has `window` of them in flight, or nothing is left for it.
    fn fill(
        &mut self,
        peer: &mut Peer,
        window: u32,
        chain: &mut Chain,
        watch_set: &WatchSet,
        now: Now,
    ) -> Result<(), Error> {
        // Several requests make up a window, so that one is always waiting when another ends.
        let size = (window / 4).clamp(1, MAX_ASK);
        while in_flight(peer) + size <= window {
            let Some(task) = self.next_task(peer, chain) else { break };
            let lens = match task.shard.map(|shard| (shard, self.filters.equip(peer, shard))) {
                Some((shard, Some(session))) => Lens::Filter { shard, session },
                Some((_, None)) => break,
                None => Lens::Whole,
            };
            let cursor = &mut self.cursors[task.cursor];
            let blocks = read_blocks(cursor.screen.uncleared(task.heights, size), chain)?;
            let (Some(first), Some(last)) = (blocks.front(), blocks.back()) else { break };

            // Cleared blocks just before the first are taken in, so that this can extend the peer's last run.
            let heights =
                cursor.screen.cleared_before(first.height).max(cursor.next)..last.height + 1;
            tracing::trace!(peer = %peer.address, ?heights, window, ?lens, "asking for blocks");
            self.last_request += 1;
            let run = cursor.coverage.add(Run::new(
                RunId(self.last_request),
                peer,
                lens,
                watch_set.generation(),
                heights,
            ));
            let hashes = blocks.iter().map(|block| block.hash).collect();
            let is_filtered = lens != Lens::Whole;
            let request = if is_filtered {
                Outgoing::GetFilteredBlocks(hashes)
            } else {
                // With witnesses a node sends a block as it is stored, without decoding it.
                let witness = peer.is_local() && peer.offers(ServiceFlags::WITNESS);
                Outgoing::GetBlocks { hashes, witness }
            };
            let ask = BlockAsk {
                run,
                is_filtered,
                count: blocks.len() as u32,
                unanswered: blocks,
                has_skipped: false,
            };
            peer.request([request], Expect::Blocks(ask), now.uptime);
        }
        Ok(())
    }

    fn next_task(&self, peer: &Peer, chain: &Chain) -> Option<Task> {
        let held = peer.holds(chain);
        self.cursors.iter().enumerate().find_map(|(index, cursor)| {
            if let Some(height) =
                cursor.first_doubted(Stage::Asked).filter(|height| held.contains(height))
            {
                return Some(Task { cursor: index, heights: height..height + 1, shard: None });
            }
            let start = cursor.next.max(held.start);
            let end = cursor.horizon(&self.filters).min(cursor.screen.decided_until).min(held.end);
            let whole_until = self.whole_until(peer, cursor, chain).min(end);
            let whole_gap = |shard| cursor.first_gap(shard, start..whole_until, Stage::Asked, None);
            if let Some(heights) =
                self.filters.shards().filter_map(whole_gap).min_by_key(|gap| gap.start)
            {
                return Some(Task { cursor: index, heights, shard: None });
            }
            let loaded =
                if let Loaded::Filter(session) = &peer.loaded { Some(session.shard) } else { None };
            let in_use = self.filters.shards().filter(|&shard| Some(shard) == loaded);
            in_use.chain(self.filters.shards()).filter(|_| self.uses_bloom(peer)).find_map(
                |shard| {
                    let heights =
                        cursor.first_gap(shard, start..end, Stage::Asked, Some(peer.witness))?;
                    Some(Task { cursor: index, heights, shard: Some(shard) })
                },
            )
        })
    }

    /// The end of the blocks that `peer` is to send whole: never more than compact filters have
    /// picked out, except near the tip or within this machine.
    fn whole_until(&self, peer: &Peer, cursor: &Cursor, chain: &Chain) -> u32 {
        let is_at_tip = chain.tip().is_some_and(|tip| tip.height < cursor.next + WHOLE_NEAR_TIP);
        match self.uses_bloom(peer) {
            true if self.filters.is_split() && is_at_tip => u32::MAX,
            true if !is_whole_cheaper(peer, self.filters.shards().count()) => 0,
            true if self.may_send_all_whole(peer) => u32::MAX,
            false if cursor.is_near_tip(chain) => u32::MAX,
            _ => cursor.screen.screened_until(),
        }
    }

    /// A node that offers only Bloom filters is scanned by those alone, as is any in `bloom` mode.
    fn may_send_all_whole(&self, peer: &Peer) -> bool {
        self.mode == ScanMode::Auto && peer.offers(ServiceFlags::COMPACT_FILTERS) && peer.is_local()
    }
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
