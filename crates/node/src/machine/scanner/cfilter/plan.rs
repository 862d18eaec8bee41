//! Deciding which blocks are tested with compact filters, and who is asked for those.

use std::ops::Range;

use bitcoin::p2p::ServiceFlags;

use super::exchange::Exchange;
use crate::machine::scanner::Context;
use crate::machine::scanner::running::{PASS, REACH, RunningScan};
use crate::machine::scanner::schedule::{
    BULKY_ANSWER, FILTERED_BLOCK, REQUESTS_PER_WINDOW, SLOWNESS, delay, is_late,
};
use crate::machine::{Peer, PeerId, Peers, PerPeer, Topic, Trust};

/// The most filters in one request (BIP157).
const MAX_BATCH: u32 = 1_000;
/// The filters asked for before the pace is known. With twice as many, `full`, home fetches 13% more;
/// with half, `long`, home takes 8% longer with `--scan compact`.
/// Fewer blocks than this are not worth the round trip that testing them adds.
const FIRST_WINDOW: u32 = 16;
/// The seconds of work that each kind of filter has ahead. With 0.15, `full`, home takes 28% longer.
const CUSHION: f64 = 0.06;
/// A scan that compact filters would finish in fewer seconds leaves no share to Bloom filters.
/// Otherwise `full`, local takes 85% longer.
const SHORT_SCAN: f64 = 1.0;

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
    pub(super) peers: &'a Peers,
    pub(super) exchanges: &'a PerPeer<Exchange>,
    pub(super) leads: &'a [PeerId],
    pub(super) cx: &'a Context<'a>,
}

impl Planner<'_> {
    /// Whether the filters that `peer` owes would come sooner from others, of either kind.
    fn is_late(&self, peer: &Peer) -> bool {
        let could_replace = |is_able: fn(&Peer) -> bool, each| {
            self.peers.suffice(|it| it.id != peer.id && is_able(it))
                && is_late(peer, each, self.cx.now)
        };
        peer.owes(Topic::CompactFilters)
            && (could_replace(|it| it.uses_bloom, FILTERED_BLOCK)
                || could_replace(|it| it.offers(ServiceFlags::COMPACT_FILTERS), BULKY_ANSWER))
    }

    /// The end of the heights that `peer` can be asked filters for. It disconnects if asked beyond its chain.
    fn filters_until(&self, peer: &Peer) -> u32 {
        if self.is_late(peer) {
            0
        } else {
            self.index_end(peer).min(self.cx.peer_chains[peer.id].held.end)
        }
    }

    fn index_end(&self, peer: &Peer) -> u32 {
        let has_index = peer.offers(ServiceFlags::COMPACT_FILTERS);
        if has_index { self.exchanges[peer.id].index_end(self.cx.now) } else { 0 }
    }

    /// The peers that can be asked for the filter at `height`.
    fn able(&self, height: u32) -> impl Iterator<Item = &Peer> {
        self.peers.iter().filter(move |peer| self.filters_until(peer) > height)
    }

    fn can_test(&self, height: u32) -> bool {
        Trust::suffice(self.able(height).map(|peer| peer.trust))
    }

    fn has_bloom(&self, height: u32) -> bool {
        self.peers.suffice(|it| it.uses_bloom && self.cx.peer_chains[it.id].held.contains(&height))
    }

    /// Gives up the batches of `scan` that are late, and says what to do about its next blocks.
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
            (limit.saturating_sub(start) < FIRST_WINDOW || !self.can_test(start), REACH)
        } else {
            // Whole blocks are the last resort: a slow peer is waited for, and only a lagging index is not.
            let has_index = peers.suffice(|peer| self.index_end(peer) > start);
            (scan.may_fetch_all(cx) && !has_index, FIRST_WINDOW)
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

    fn cost(&self, peer: &Peer) -> f64 {
        delay(peer, peer.pace().compact_filters.at_least(FILTERED_BLOCK), self.cx.now)
    }

    /// The peers to ask for the filters from `start` on.
    fn senders(&self, start: u32) -> impl Iterator<Item = &Peer> {
        let slow =
            SLOWNESS * self.able(start).map(|peer| self.cost(peer)).fold(f64::INFINITY, f64::min);
        // Filters would queue ahead of the next headers, or of a lead's filtered blocks.
        let load = move |peer: &Peer| {
            let is_lead = peer.uses_bloom && self.leads.contains(&peer.id);
            (self.cost(peer) > slow, self.cx.peer_chains[peer.id].is_supplying, is_lead)
        };
        let least = self.able(start).map(load).min();
        self.able(start).filter(move |peer| Some(load(peer)) == least)
    }

    /// The blocks to leave to Bloom filters before the next batch, so that they do not run dry.
    fn bloom_share(&self, scan: &RunningScan) -> u32 {
        // A window that is still growing holds a peer below its pace.
        let rate = |peer: &Peer| {
            let by_window = peer.pace().round_trip() / f64::from(window(peer));
            by_window.max(peer.pace().compact_filters.at_least(0.0)).recip()
        };
        let senders = || self.senders(scan.clearance().asked_until());
        let filter_rate: f64 = senders().map(rate).sum();
        let is_shown = senders().any(|peer| peer.pace().compact_filters.per_block().is_some());
        if f64::from(scan.limit() - scan.clearance().first()) < SHORT_SCAN * filter_rate {
            return 0;
        }
        let share = |peer: &Peer| {
            let (speed, seconds) = (&peer.pace().blocks, 2.0 * peer.pace().round_trip() + CUSHION);
            // A few blocks that queue behind compact filters make a node seem slow, so only a fast pace counts.
            let rate = speed.per_block().unwrap_or(FILTERED_BLOCK).min(FILTERED_BLOCK).recip();
            let least = seconds / FILTERED_BLOCK;
            match self.cx.filters.shards().count() {
                // One window is in flight, and another waits for the batches below it.
                0 | 1 if rate * SLOWNESS >= filter_rate => {
                    2 * speed.window(seconds, least, 1.0).max(least as u32)
                }
                // Loading one filter after another pays only for a whole pass, so the faster takes it.
                passes @ 2.. if is_shown && rate >= filter_rate * passes as f64 => PASS,
                _ => 0,
            }
        };
        let wanted = self.peers.iter().filter(|it| it.uses_bloom).map(share).max().unwrap_or(0);
        wanted.saturating_sub(scan.clearance().backlog(scan.next(), wanted))
    }

    /// The next batch below `until`, and whom to ask: the sender, and among strangers a second.
    pub(super) fn next_batch(
        &self,
        scan: &RunningScan,
        until: u32,
    ) -> Option<(Range<u32>, Vec<PeerId>)> {
        let asked_until = scan.clearance().asked_until();
        // Blocks are let through only as the gap before a batch, so the share must leave room for one.
        let room = until.saturating_sub(asked_until + 1);
        let start = asked_until + self.bloom_share(scan).min(room);
        let start = if self.has_bloom(start) && self.can_test(start) { start } else { asked_until };
        let with_room = self.senders(start).filter_map(|peer| Some((peer, self.room(peer)?)));
        let (sender, size) =
            with_room.min_by_key(|(peer, _)| peer.in_flight(Topic::CompactFilters))?;
        let mut asked = vec![sender];
        if sender.trust != Trust::Trusted {
            let others = self.able(start).filter(|peer| peer.trust != sender.trust);
            asked.push(others.min_by(|a, b| self.cost(a).total_cmp(&self.cost(b)))?);
        }
        let ends = asked.iter().map(|peer| self.filters_until(peer));
        let end = ends.fold(until.min(start + size), u32::min);
        (start < end).then(|| (start..end, asked.iter().map(|peer| peer.id).collect()))
    }

    /// The size of the next batch for `peer`, if it has room for one.
    fn room(&self, peer: &Peer) -> Option<u32> {
        let window = window(peer);
        let size = (window / REQUESTS_PER_WINDOW).clamp(1, MAX_BATCH);
        (peer.in_flight(Topic::CompactFilters) + size <= window).then_some(size)
    }
}

/// The filters for `peer` to have in flight.
fn window(peer: &Peer) -> u32 {
    peer.pace().compact_filters.window(peer.pace().round_trip() + CUSHION, FIRST_WINDOW.into(), 1.0)
}
