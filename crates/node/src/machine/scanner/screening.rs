//! Asking peers for BIP157 compact filters, checking them, and deciding when they are worth it.

use std::ops::Range;
use std::time::Duration;

use bitcoin::bip158::{FilterHash, FilterHeader};
use bitcoin::hashes::Hash;
use bitcoin::p2p::ServiceFlags;
use bitcoin::p2p::message_filter::{CFHeaders, CFilter};
use bitcoin::{BlockHash, Script};
use bloomlight_chain::Chain;
use bloomlight_p2p::Outgoing;
use bloomlight_wallet::WatchSet;

use super::Scanner;
use super::cursor::{Cursor, REACH};
use super::dispute::Dispute;
use super::screen::{Batch, Testimony};
use super::worth::{Yield, screening_pays};
use crate::machine::pace::Work;
use crate::machine::peer::{Expect, Peer, Peers, Witness};
use crate::machine::{Fault, Now};
use crate::{Error, ScanMode};

/// The most filters in one request (BIP157).
const MAX_BATCH: u32 = 1_000;
/// The seconds of work queued at a peer beyond one round trip.
const CUSHION: f64 = 0.03;
/// Fewer blocks than this are fetched sooner than they are screened and then fetched.
const WORTHWHILE_BLOCKS: u32 = 16;
/// How long a peer's filter index is taken to end where it fell silent.
const INDEX_MEMORY: Duration = Duration::from_secs(2);
/// How much longer than usual a request may take before its batch is asked of another peer.
const PATIENCE: Duration = Duration::from_secs(1);
const LONGEST_PATIENCE: Duration = Duration::from_secs(10);

/// What screening has learned about a peer.
#[derive(Default)]
pub(super) struct ScreenRecord {
    /// The height at which its filters seem to end, and until when to believe that.
    index_end: Option<(u32, Duration)>,
    /// The last filter header that it gave, and for which block.
    last_header: Option<(BlockHash, FilterHeader)>,
    pub(super) recent: Yield,
}

/// Consecutive blocks, with the one before them.
#[derive(Clone)]
pub(super) struct Span {
    first_height: u32,
    parent: BlockHash,
    blocks: Vec<BlockHash>,
}

/// One request for filter headers and, unless the peer only vouches for them, filters.
pub(in crate::machine) struct ScreenAsk {
    /// The batch that it is for, or none if it is evidence in a dispute.
    batch: Option<u64>,
    span: Span,
    wants_filters: bool,
    hashes: Option<Vec<FilterHash>>,
    filters: usize,
    bytes: usize,
    hits: Vec<u32>,
}

impl Span {
    pub(super) fn read(heights: Range<u32>, chain: &mut Chain) -> Result<Option<Self>, Error> {
        let mut blocks = chain.hashes(heights.start - 1..heights.end)?;
        let is_whole = !heights.is_empty() && blocks.len() == heights.len() + 1;
        Ok(is_whole.then(|| Self { first_height: heights.start, parent: blocks.remove(0), blocks }))
    }

    pub(super) fn ask(self, peer: &mut Peer, batch: Option<u64>, wants_filters: bool, now: Now) {
        let Some(&stop) = self.blocks.last() else { return };
        let start_height = self.first_height;
        let filters = wants_filters.then_some(Outgoing::GetFilters { start_height, stop });
        let requests =
            [Outgoing::GetFilterHeaders { start_height, stop }].into_iter().chain(filters);
        let ask = ScreenAsk {
            batch,
            span: self,
            wants_filters,
            hashes: None,
            filters: 0,
            bytes: 0,
            hits: Vec::new(),
        };
        peer.request(requests, Expect::Screening(Box::new(ask)), now.uptime);
    }
}

fn in_flight(peer: &Peer) -> u32 {
    let count = |expected: &Expect| match expected {
        Expect::Screening(ask) if ask.wants_filters => (ask.span.blocks.len() - ask.filters) as u32,
        _ => 0,
    };
    peer.awaited().map(count).sum()
}

/// The size of the next batch for `peer`, if it has room for one.
fn room(peer: &Peer) -> Option<u32> {
    let speed = &peer.pace.compact_filters;
    let window = speed.window(peer.pace.round_trip() + CUSHION).min(2 * speed.cautious_limit());
    let size = if speed.per_block().is_some() { (window / 3).clamp(1, MAX_BATCH) } else { window };
    (in_flight(peer) + size <= window).then_some(size)
}

fn index_end(peer: &Peer, now: Now) -> u32 {
    peer.scan
        .screening
        .index_end
        .filter(|(_, until)| now.uptime < *until)
        .map_or(u32::MAX, |(end, _)| end)
}

/// The end of the heights that `peer` can be asked filters for. It disconnects if asked beyond its chain.
fn filters_until(peer: &Peer, chain: &Chain, now: Now) -> u32 {
    let is_prompt =
        peer.oldest_wait(now) <= LONGEST_PATIENCE.min(PATIENCE + 3 * peer.pace.last_duration);
    let is_usable = peer.offers(ServiceFlags::COMPACT_FILTERS) && is_prompt;
    if is_usable { peer.holds(chain).end.min(index_end(peer, now)) } else { 0 }
}

fn find_batch(cursors: &mut [Cursor], id: Option<u64>) -> Option<(&mut Cursor, usize)> {
    cursors.iter_mut().find_map(|cursor| {
        let index = cursor.screen.batches.iter().position(|batch| Some(batch.id) == id)?;
        Some((cursor, index))
    })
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
        for index in 0..self.cursors.len() {
            let next = self.cursors[index].next;
            let blooming = peers
                .iter()
                .filter(|peer| self.uses_bloom(peer) && peer.holds(chain).start <= next);
            let has_bloom = Witness::suffice(blooming.map(|peer| peer.witness));
            let cursor = &mut self.cursors[index];
            let may_bypass = has_bloom || cursor.is_near_tip(chain);
            if !may_bypass && self.mode != ScanMode::Bloom {
                cursor.screen.resume(next);
            }
            let can_screen = |from| {
                let able = peers.iter().filter(|peer| filters_until(peer, chain, now) > from);
                Witness::suffice(able.map(|peer| peer.witness))
            };
            let decided_until = cursor.screen.decided_until;
            if has_bloom || can_screen(decided_until) {
                for peer in peers.iter().filter(|peer| filters_until(peer, chain, now) == 0) {
                    cursor.screen.release(peer.id, false, next, &mut cursor.coverage);
                }
            }

            // A rival of a pending payment pays none of our scripts, so no compact filter would show it.
            let is_contested = watch_set.has_unconfirmed() && cursor.meeting.is_none();
            let start = cursor.screen.asked_until();
            let is_short = has_bloom && cursor.limit.saturating_sub(start) < WORTHWHILE_BLOCKS;
            // Whole blocks are the last resort: a slow peer is waited for, and only a lagging index is not.
            let indexed = peers.iter().filter(|peer| {
                peer.offers(ServiceFlags::COMPACT_FILTERS) && index_end(peer, now) > start
            });
            let has_index = Witness::suffice(indexed.map(|peer| peer.witness));
            let is_hopeless = if has_bloom { !can_screen(start) } else { may_bypass && !has_index };
            let is_idle = cursor.screen.batches.is_empty() && self.dispute.is_none();
            if self.mode == ScanMode::Bloom || is_contested && may_bypass {
                cursor.screen.bypass(cursor.limit);
            } else if has_bloom && start < cursor.screen.paused_until {
                cursor.screen.bypass(cursor.limit.min(cursor.screen.paused_until));
            } else if is_idle && (is_short || is_hopeless) {
                // Peers that have yet to show a block may be about to, and its filter with it.
                let shown = peers.iter().map(|peer| peer.holds(chain).end).max().unwrap_or(0);
                let step = if has_bloom { REACH } else { WORTHWHILE_BLOCKS };
                cursor.screen.bypass(cursor.limit.min(shown).min(next.saturating_add(step)));
            } else if self.dispute.is_none() && !cursor.screen.is_bypassing(next) {
                while self.ask_for_batch(index, peers, chain, watch_set, now)? {}
            }
        }
        Ok(())
    }

    /// Returns whether there was a batch to ask for, and a peer with room for it.
    fn ask_for_batch(
        &mut self,
        index: usize,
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
        let Some((sender, size)) = free
            .filter_map(|peer| Some((peer, room(peer)?)))
            .min_by_key(|(peer, _)| in_flight(peer))
        else {
            return Ok(false);
        };
        let second = able()
            .find(|peer| sender.witness != Witness::Trusted && peer.witness != sender.witness);
        let parties = || std::iter::once(sender).chain(second);
        if !Witness::suffice(parties().map(|peer| peer.witness)) {
            return Ok(false);
        }
        let reach = cursor.limit.min(cursor.next + REACH).min(start + size);
        let end = parties().map(|peer| filters_until(peer, chain, now)).fold(reach, u32::min);
        let testimony = |peer: &Peer| Testimony { peer: peer.id, hashes: None };
        let (sender, second) = (testimony(sender), second.map(testimony));
        let Some(span) = Span::read(start..end.max(start), chain)? else { return Ok(false) };

        tracing::trace!(heights = ?start..end, "asking for compact filters");
        self.last_request += 1;
        let id = self.last_request;
        for peer in peers.iter_mut() {
            if peer.id == sender.peer
                || second.as_ref().is_some_and(|second| second.peer == peer.id)
            {
                let wants_filters = peer.id == sender.peer;
                span.clone().ask(peer, Some(id), wants_filters, now);
            }
        }
        let generation = watch_set.generation();
        cursor.screen.batches.push_back(Batch {
            id,
            heights: start..end,
            generation,
            sender,
            second,
            hits: Vec::new(),
        });
        Ok(true)
    }

    pub(in crate::machine) fn filter_headers(peer: &mut Peer, headers: CFHeaders, now: Now) {
        let last_header = peer.scan.screening.last_header;
        let Some(Expect::Screening(ask)) = peer.answering() else { return peer.note_unsolicited() };
        if ask.hashes.is_some() || ask.span.blocks.last() != Some(&headers.stop_hash) {
            return peer.note_unsolicited();
        }
        let previous = headers.previous_filter_header;
        let breaks_chain = last_header
            .is_some_and(|(block, header)| block == ask.span.parent && header != previous);
        if breaks_chain || headers.filter_hashes.len() != ask.span.blocks.len() {
            return peer.dismiss(Fault::WrongFilter);
        }
        let last =
            headers.filter_hashes.iter().fold(previous, |header, hash| hash.filter_header(&header));
        ask.hashes = Some(headers.filter_hashes);
        peer.scan.screening.last_header = Some((headers.stop_hash, last));
        peer.note_progress(now);
    }

    pub(in crate::machine) fn compact_filter(
        &mut self,
        peer: &mut Peer,
        filter: CFilter,
        watch_set: &WatchSet,
        now: Now,
    ) {
        let id = peer.id;
        let Some(Expect::Screening(ask)) = peer.answering() else { return peer.note_unsolicited() };
        // The index may have caught up between the two requests, which leaves filters without headers.
        let Some(hashes) = &ask.hashes else { return };
        if !ask.wants_filters || ask.span.blocks.get(ask.filters) != Some(&filter.block_hash) {
            return peer.note_unsolicited();
        }
        if FilterHash::hash(&filter.filter) != hashes[ask.filters] {
            return peer.dismiss(Fault::WrongFilter);
        }
        let height = ask.span.first_height + ask.filters as u32;
        ask.bytes += filter.filter.len();
        if let Some((cursor, _)) = find_batch(&mut self.cursors, ask.batch) {
            let scripts = watch_set.scripts(cursor.scan).map(Script::as_bytes);
            match self.matcher.matches_any(filter.block_hash, &filter.filter, scripts) {
                Ok(is_hit) => ask.hits.extend(is_hit.then_some(height)),
                Err(_) => return peer.dismiss(Fault::WrongFilter),
            }
        } else if let Some(dispute) =
            self.dispute.as_mut().filter(|dispute| ask.batch.is_none() && dispute.height == height)
            && let Some(party) = dispute.parties.iter_mut().find(|party| party.0 == id)
        {
            party.1 = Some(filter.filter);
        }
        ask.filters += 1;
        peer.note_progress(now);
    }

    pub(in crate::machine) fn complete_screening(
        &mut self,
        peer: &mut Peer,
        ask: ScreenAsk,
        watch_set: &WatchSet,
        sent: Duration,
        now: Now,
    ) {
        let count = ask.span.blocks.len() as u32;
        let is_complete =
            ask.hashes.is_some() && (!ask.wants_filters || ask.filters == count as usize);
        if !is_complete {
            // A request that ends past the index gets nothing at all, so the next is half as long.
            let end = index_end(peer, now).min(ask.span.first_height + count / 2);
            peer.scan.screening.index_end = Some((end, now.uptime + INDEX_MEMORY));
            if ask.batch.is_none() {
                peer.dismiss(Fault::Disputed);
            }
        } else if ask.wants_filters {
            peer.pace.observe(Work::CompactFilters, count, sent, now.uptime);
            peer.scan.screening.recent.observe(ask.filters, ask.hits.len(), ask.bytes);
        }
        let Some((cursor, index)) = find_batch(&mut self.cursors, ask.batch) else { return };
        if !is_complete {
            return cursor.screen.batches.truncate(index);
        }

        let (scripts, shards) =
            (watch_set.script_count(cursor.scan), self.filters.shards().count());
        let is_wasteful = ask.wants_filters && !screening_pays(peer, scripts, shards);
        let batch = &mut cursor.screen.batches[index];
        if ask.wants_filters {
            (batch.sender.hashes, batch.hits) = (ask.hashes, ask.hits);
        } else if let Some(second) = &mut batch.second {
            second.hashes = ask.hashes;
        }
        if let Some((height, parties)) = cursor.screen.decide() {
            cursor.doubted.insert(height);
            self.dispute.get_or_insert(Dispute::new(height, parties));
        }
        if is_wasteful && self.mode == ScanMode::Auto {
            cursor.screen.pause();
            peer.scan.screening.recent = Yield::default();
        }
    }
}
