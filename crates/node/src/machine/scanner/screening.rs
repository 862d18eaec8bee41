//! Deciding which blocks are screened with compact filters, and by whom.

use std::time::Duration;

use bitcoin::p2p::ServiceFlags;
use bloomlight_chain::Chain;
use bloomlight_wallet::WatchSet;

use super::Scanner;
use super::compact::{Span, filters_in_flight};
use super::cursor::REACH;
use super::screen::{Batch, Testimony};
use crate::machine::Now;
use crate::machine::peer::{Peer, Peers, Witness};
use crate::{Error, ScanMode};

/// The most filters in one request (BIP157).
const MAX_BATCH: u32 = 1_000;
/// The seconds of work queued at a peer beyond one round trip.
const CUSHION: f64 = 0.06;
/// Fewer blocks than this are fetched sooner than they are screened and then fetched.
const WORTHWHILE_BLOCKS: u32 = 16;
/// How much longer than usual a request may take before its batch is asked of another peer.
const PATIENCE: Duration = Duration::from_secs(1);
const LONGEST_PATIENCE: Duration = Duration::from_secs(10);

/// What to do about a scan's next blocks.
enum Step {
    /// Screen those below this height.
    Screen(u32),
    /// Let those below this height through unscreened.
    Bypass(u32),
    Wait,
}

/// The size of the next batch for `peer`, if it has room for one.
fn room(peer: &Peer) -> Option<u32> {
    let speed = &peer.pace.compact_filters;
    let window = speed.window(peer.pace.round_trip() + CUSHION).min(2 * speed.cautious_limit());
    let size = if speed.per_block().is_some() { (window / 3).clamp(1, MAX_BATCH) } else { window };
    (filters_in_flight(peer) + size <= window).then_some(size)
}

/// The end of the heights that `peer` can be asked filters for. It disconnects if asked beyond its chain.
fn filters_until(peer: &Peer, chain: &Chain, now: Now) -> u32 {
    let is_prompt =
        peer.oldest_wait(now) <= LONGEST_PATIENCE.min(PATIENCE + 3 * peer.pace.last_duration);
    let is_usable = peer.offers(ServiceFlags::COMPACT_FILTERS) && is_prompt;
    if is_usable { peer.holds(chain).end.min(peer.scan.screening.index_end(now)) } else { 0 }
}

fn can_screen(height: u32, peers: &Peers, chain: &Chain, now: Now) -> bool {
    peers.suffice(|peer| filters_until(peer, chain, now) > height)
}

impl Scanner {
    pub(super) fn plan_screening(
        &mut self,
        peers: &mut Peers,
        chain: &mut Chain,
        watch_set: &WatchSet,
        now: Now,
    ) -> Result<(), Error> {
        self.gather_evidence(peers, chain, now)?;
        for index in self.in_turn() {
            let next = self.cursors[index].next;
            let has_bloom =
                peers.suffice(|peer| self.uses_bloom(peer) && peer.holds(chain).start <= next);
            let cursor = &mut self.cursors[index];
            if !has_bloom && !cursor.may_fetch_all(chain, watch_set) && self.mode != ScanMode::Bloom
            {
                cursor.screen.resume(next);
            }
            // A slow peer's batches are given up only if there is another way to their blocks.
            if has_bloom || can_screen(cursor.screen.decided_until, peers, chain, now) {
                for peer in peers.iter().filter(|peer| filters_until(peer, chain, now) == 0) {
                    cursor.screen.release(peer.id, false, next, &mut cursor.coverage);
                }
            }
            match self.next_step(index, has_bloom, peers, chain, watch_set, now) {
                Step::Screen(until) => {
                    while self.ask_for_batch(index, until, peers, chain, watch_set, now)? {}
                }
                Step::Bypass(height) => self.cursors[index].screen.bypass(height),
                Step::Wait => {}
            }
        }
        Ok(())
    }

    fn next_step(
        &self,
        index: usize,
        has_bloom: bool,
        peers: &Peers,
        chain: &Chain,
        watch_set: &WatchSet,
        now: Now,
    ) -> Step {
        let cursor = &self.cursors[index];
        let (screen, start) = (&cursor.screen, cursor.screen.asked_until());
        if self.mode == ScanMode::Bloom {
            return Step::Bypass(cursor.limit);
        }
        let contested = cursor.contested(watch_set, has_bloom);
        if let Some(heights) = contested.as_ref().filter(|heights| heights.contains(&cursor.next)) {
            return Step::Bypass(cursor.limit.min(heights.end));
        }
        if has_bloom && start < screen.paused_until {
            return Step::Bypass(cursor.limit.min(screen.paused_until));
        }
        if self.dispute.is_some() {
            return Step::Wait;
        }
        let (is_futile, stride) = if has_bloom {
            let is_short = cursor.limit.saturating_sub(start) < WORTHWHILE_BLOCKS;
            (is_short || !can_screen(start, peers, chain, now), REACH)
        } else {
            // Whole blocks are the last resort: a slow peer is waited for, and only a lagging index is not.
            let has_index = peers.suffice(|peer| {
                peer.offers(ServiceFlags::COMPACT_FILTERS)
                    && peer.scan.screening.index_end(now) > start
            });
            (cursor.may_fetch_all(chain, watch_set) && !has_index, WORTHWHILE_BLOCKS)
        };
        if is_futile && screen.batches.is_empty() {
            // Peers that have yet to show a block may be about to, and its filter with it.
            let shown = peers.iter().map(|peer| peer.holds(chain).end).max().unwrap_or(0);
            Step::Bypass(cursor.limit.min(shown).min(cursor.next.saturating_add(stride)))
        } else if screen.is_bypassing(cursor.next) {
            Step::Wait
        } else {
            Step::Screen(contested.map_or(cursor.limit, |heights| cursor.limit.min(heights.start)))
        }
    }

    /// Returns whether there was a batch to ask for, and a peer with room for it.
    fn ask_for_batch(
        &mut self,
        index: usize,
        until: u32,
        peers: &mut Peers,
        chain: &mut Chain,
        watch_set: &WatchSet,
        now: Now,
    ) -> Result<bool, Error> {
        let cursor = &mut self.cursors[index];
        let start = cursor.screen.asked_until();
        let able = || peers.iter().filter(|peer| filters_until(peer, chain, now) > start);
        // Filters would queue ahead of the supplier's next headers.
        let spares_supplier = able().any(|peer| !peer.headers.is_supplying);
        let free = able().filter(|peer| !(spares_supplier && peer.headers.is_supplying));
        let with_room = free.filter_map(|peer| Some((peer, room(peer)?)));
        let Some((sender, size)) = with_room.min_by_key(|(peer, _)| filters_in_flight(peer)) else {
            return Ok(false);
        };
        let second = able()
            .find(|peer| sender.witness != Witness::Trusted && peer.witness != sender.witness);
        let parties = || std::iter::once(sender).chain(second);
        if !Witness::suffice(parties().map(|peer| peer.witness)) {
            return Ok(false);
        }
        let reach = until.min(cursor.next + REACH).min(start + size);
        let end = parties().map(|peer| filters_until(peer, chain, now)).fold(reach, u32::min);
        let (sender, second) = (sender.id, second.map(|peer| peer.id));
        let Some(span) = Span::read(start..end.max(start), chain)? else { return Ok(false) };

        tracing::trace!(heights = ?start..end, "asking for compact filters");
        self.last_request += 1;
        let id = self.last_request;
        cursor.note_request(id, end);
        for peer in peers.iter_mut().filter(|peer| peer.id == sender || Some(peer.id) == second) {
            span.clone().ask(peer, Some(id), peer.id == sender, now);
        }
        let testimony = |peer| Testimony { peer, hashes: None };
        cursor.screen.batches.push_back(Batch {
            id,
            heights: start..end,
            generation: watch_set.generation(),
            sender: testimony(sender),
            second: second.map(testimony),
            hits: Vec::new(),
        });
        Ok(true)
    }
}
