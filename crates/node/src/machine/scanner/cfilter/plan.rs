//! Deciding which blocks are tested with compact filters, and who is asked for those.

use std::ops::Range;
use std::time::Duration;

use bitcoin::p2p::ServiceFlags;

use super::exchange::Exchange;
use crate::machine::scanner::Context;
use crate::machine::scanner::running::{REACH, RunningScan};
use crate::machine::{Peer, PeerId, Peers, PerPeer, Trust};

/// The most filters in one request (BIP157).
const MAX_BATCH: u32 = 1_000;
/// The seconds of work queued at a peer beyond one round trip.
const CUSHION: f64 = 0.06;
/// Fewer blocks than this are fetched sooner than they are tested and then fetched.
const WORTHWHILE_BLOCKS: u32 = 16;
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

    /// Gives up what `scan` had better not wait for, and says how it goes on.
    pub(super) fn next_step(&self, scan: &mut RunningScan, is_disputing: bool) -> Step {
        let Self { peers, cx, .. } = *self;
        let (next, limit) = (scan.next(), scan.limit());
        let has_bloom =
            peers.suffice(|it| it.uses_bloom && cx.peer_chains[it.id].held.start <= next);
        if !has_bloom && !scan.may_fetch_all(cx) {
            scan.clearance_mut().resume(next);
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
        if has_bloom && start < clearance.paused_until() {
            return Step::Bypass(limit.min(clearance.paused_until()));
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
        } else if clearance.is_bypassing(next) {
            Step::Wait
        } else {
            Step::Test(
                contested.map_or(limit, |heights| limit.min(heights.start)).min(next + REACH),
            )
        }
    }

    /// The next batch from `start`, and whom to ask: the sender, and among strangers a second.
    pub(super) fn next_batch(&self, start: u32, until: u32) -> Option<(Range<u32>, Vec<PeerId>)> {
        let able = || self.peers.iter().filter(|peer| self.filters_until(peer) > start);
        // Filters would queue ahead of the supplier's next headers.
        let is_supplying = |peer: &Peer| self.cx.peer_chains[peer.id].is_supplying;
        let spares_supplier = !able().all(is_supplying);
        let free = able().filter(|peer| !(spares_supplier && is_supplying(peer)));
        let with_room = free.filter_map(|peer| Some((peer, self.room(peer)?)));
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
        let size = speed.per_block().map_or(window, |_| (window / 3).clamp(1, MAX_BATCH));
        (self.exchanges[peer.id].in_flight() + size <= window).then_some(size)
    }
}
