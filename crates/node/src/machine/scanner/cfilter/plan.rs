//! Deciding which blocks are tested with compact filters, and who is asked for those.

use std::ops::Range;
use std::time::Duration;

use bitcoin::p2p::ServiceFlags;

use super::exchange::Exchange;
use crate::machine::pace::Work;
use crate::machine::scanner::Context;
use crate::machine::scanner::running::{PASS, REACH, RunningScan};
use crate::machine::{Peer, PeerId, Peers, PerPeer, Trust};

/// The most filters in one request (BIP157).
const MAX_BATCH: u32 = 1_000;
/// The filters asked for before the pace is known: 0.1 s of a 10 Mbit/s link, if blocks are full.
const FIRST_BATCH: u32 = 8;
/// The seconds of work queued at a peer beyond one round trip.
const CUSHION: f64 = 0.06;
/// Fewer blocks than this are fetched sooner than they are tested and then fetched.
const WORTHWHILE_BLOCKS: u32 = 16;
/// Compact filters that will be done in less than this many seconds are left to it alone. The
/// first request for filtered blocks can take a tenth of that, on 2,000 transactions a block.
const SHORT_SCAN: f64 = 1.0;
/// How many times slower than compact filters Bloom filters may be, and still get a share. Beside
/// a node on loopback they are 20 times slower, and would only take its time from the filters.
const SLOWEST_SHARER: f64 = 4.0;
/// How fast a node filters blocks of 2,000 transactions.
const FULL_BLOCKS_A_SECOND: f64 = 400.0;
/// How much longer than usual a request may take before its batch is asked of another peer.
const PATIENCE: Duration = Duration::from_secs(1);
const LONGEST_PATIENCE: Duration = Duration::from_secs(10);

/// What to do about a scan's next blocks.
pub(super) enum Step {
    /// Test those below this height.
    Test(u32),
    /// Let those below this height through untested.
    Bypass(u32),
    Wait,
}

/// A look at the peers as sources of compact filters.
pub(super) struct Planner<'a> {
    peers: &'a Peers,
    exchanges: &'a PerPeer<Exchange>,
    cx: &'a Context<'a>,
}

impl<'a> Planner<'a> {
    pub(super) fn new(
        peers: &'a Peers,
        exchanges: &'a PerPeer<Exchange>,
        cx: &'a Context<'a>,
    ) -> Self {
        Self { peers, exchanges, cx }
    }

    /// The end of the heights that `peer` can be asked filters for. It disconnects if asked beyond its chain.
    fn filters_until(&self, peer: &Peer) -> u32 {
        let patience = LONGEST_PATIENCE.min(PATIENCE + 3 * peer.pace().last_duration);
        let is_prompt = peer.oldest_wait(self.cx.now) <= patience;
        if is_prompt { self.index_end(peer).min(self.cx.peer_chains[peer.id].held.end) } else { 0 }
    }

    fn index_end(&self, peer: &Peer) -> u32 {
        let has_index = peer.offers(ServiceFlags::COMPACT_FILTERS);
        if has_index { self.exchanges[peer.id].index_end(self.cx.now) } else { 0 }
    }

    fn can_test(&self, height: u32) -> bool {
        self.peers.suffice(|peer| self.filters_until(peer) > height)
    }

    fn has_bloom(&self, height: u32) -> bool {
        self.peers.suffice(|it| it.uses_bloom && self.cx.peer_chains[it.id].held.contains(&height))
    }

    /// Gives up what `scan` had better not wait for, and says how it goes on.
    pub(super) fn next_step(&self, scan: &mut RunningScan, is_disputing: bool) -> Step {
        let Self { peers, cx, .. } = *self;
        let (next, limit) = (scan.next(), scan.limit());
        let has_bloom = self.has_bloom(next);
        if !has_bloom && !scan.may_fetch_all(cx) {
            scan.take_back_untested();
        }
        // A slow peer's batches are given up only if there is another way to their blocks.
        if has_bloom || self.can_test(scan.clearance().decided_until()) {
            for peer in peers.iter().filter(|peer| self.filters_until(peer) == 0) {
                scan.clearance_mut().release(peer.id, false);
            }
        }
        let (clearance, contested) = (scan.clearance(), scan.contested(has_bloom, cx));
        let start = clearance.asked_until();
        if let Some(heights) = contested.as_ref().filter(|heights| heights.contains(&next)) {
            return Step::Bypass(limit.min(heights.end));
        }
        if is_disputing {
            return Step::Wait;
        }
        let (is_futile, stride) = if has_bloom {
            (limit.saturating_sub(start) < WORTHWHILE_BLOCKS || !self.can_test(start), REACH)
        } else {
            // Whole blocks are the last resort: a slow peer is waited for, and only a lagging index is not.
            let has_index = peers.suffice(|peer| self.index_end(peer) > start);
            (scan.may_fetch_all(cx) && !has_index, WORTHWHILE_BLOCKS)
        };
        if is_futile && start == clearance.decided_until() {
            // Peers that have yet to show a block may be about to, and its filter with it.
            let shown =
                peers.iter().map(|peer| cx.peer_chains[peer.id].held.end).max().unwrap_or(0);
            Step::Bypass(limit.min(shown).min(next.saturating_add(stride)))
        } else {
            Step::Test(
                contested.map_or(limit, |heights| limit.min(heights.start)).min(next + REACH),
            )
        }
    }

    /// The peers to ask for the filters from `start` on.
    fn senders(&self, start: u32, leads: &[PeerId]) -> impl Iterator<Item = &Peer> {
        let able = move || self.peers.iter().filter(move |peer| self.filters_until(peer) > start);
        // Filters would queue ahead of the next headers, or of a lead's filtered blocks.
        let load = move |peer: &Peer| {
            (self.cx.peer_chains[peer.id].is_supplying, peer.uses_bloom && leads.contains(&peer.id))
        };
        let least = able().map(load).min();
        able().filter(move |peer| Some(load(peer)) == least)
    }

    /// The blocks to leave to Bloom filters before the next batch, so that they do not run dry.
    fn bloom_share(&self, scan: &RunningScan, leads: &[PeerId]) -> u32 {
        let senders = self.senders(scan.clearance().asked_until(), leads);
        let filter_pace: f64 = senders.map(|it| it.pace().rate(Work::CompactFilters)).sum();
        let blocks = f64::from(scan.limit() - scan.clearance().first());
        if blocks < SHORT_SCAN * filter_pace {
            return 0;
        }
        let window = |peer: &Peer| {
            let pace = peer.pace();
            // Stray requests that queue behind filters on a slow link make a node seem slow.
            let rate = pace.rate(Work::Blocks).max(FULL_BLOCKS_A_SECOND);
            let seconds = 2.0 * pace.round_trip() + CUSHION;
            let window = pace.blocks.window(seconds).min(pace.blocks.cautious_limit());
            let window = window.max((seconds * FULL_BLOCKS_A_SECOND) as u32);
            match self.cx.filters.shards().count() {
                0 | 1 if rate * SLOWEST_SHARER >= filter_pace => window,
                // Loading one filter after another pays only for a whole pass, so the faster takes it.
                passes @ 2.. if rate >= filter_pace * passes as f64 => PASS / 2,
                _ => 0,
            }
        };
        // One window is in flight, and another waits for the batches below it.
        let wanted =
            2 * self.peers.iter().filter(|it| it.uses_bloom).map(window).max().unwrap_or(0);
        wanted.saturating_sub(scan.clearance().backlog(scan.next(), wanted))
    }

    /// The next batch below `until`, and whom to ask: the sender, and among strangers a second.
    pub(super) fn next_batch(
        &self,
        scan: &RunningScan,
        until: u32,
        leads: &[PeerId],
    ) -> Option<(Range<u32>, Vec<PeerId>)> {
        let asked_until = scan.clearance().asked_until();
        // A batch must follow the share, or nothing would let that through.
        let room = until.saturating_sub(asked_until + 1);
        let start = asked_until + self.bloom_share(scan, leads).min(room);
        let start = if self.has_bloom(start) && self.can_test(start) { start } else { asked_until };
        let able = || self.peers.iter().filter(|peer| self.filters_until(peer) > start);
        let with_room =
            self.senders(start, leads).filter_map(|peer| Some((peer, self.room(peer)?)));
        let (sender, size) =
            with_room.min_by_key(|(peer, _)| self.exchanges[peer.id].in_flight())?;
        let mut asked = vec![sender];
        if sender.trust != Trust::Trusted {
            asked.push(able().find(|peer| peer.trust != sender.trust)?);
        }
        let ends = asked.iter().map(|peer| self.filters_until(peer));
        let end = ends.fold(until.min(start + size), u32::min);
        (start < end).then(|| (start..end, asked.iter().map(|peer| peer.id).collect()))
    }

    /// The size of the next batch for `peer`, if it has room for one.
    fn room(&self, peer: &Peer) -> Option<u32> {
        let speed = &peer.pace().compact_filters;
        let window =
            speed.window(peer.pace().round_trip() + CUSHION).min(2 * speed.cautious_limit());
        let (size, window) = match speed.per_block() {
            Some(_) => ((window / 3).clamp(1, MAX_BATCH), window),
            None => (FIRST_BATCH, FIRST_BATCH),
        };
        (self.exchanges[peer.id].in_flight() + size <= window).then_some(size)
    }
}
