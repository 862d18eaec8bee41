//! One BIP157 exchange: asking a peer for filter headers and filters, and checking them together.

use std::ops::Range;
use std::time::Duration;

use bitcoin::bip158::{FilterHash, FilterHeader};
use bitcoin::hashes::Hash;
use bitcoin::p2p::message_filter::{CFHeaders, CFilter};
use bitcoin::{BlockHash, Script};
use bloomlight_chain::Chain;
use bloomlight_p2p::Outgoing;
use bloomlight_wallet::WatchSet;

use super::Scanner;
use super::coverage::Lens;
use super::cursor::Cursor;
use super::dispute::Dispute;
use crate::Error;
use crate::machine::pace::Work;
use crate::machine::peer::{Expect, Peer};
use crate::machine::{Fault, Now};

/// How long a peer's filter index is taken to end where it fell silent.
const INDEX_MEMORY: Duration = Duration::from_secs(2);

/// What screening has learned about a peer.
#[derive(Default)]
pub(super) struct ScreenRecord {
    /// The height at which its filters seem to end, and until when to believe that.
    index_end: Option<(u32, Duration)>,
    /// The block at which the last request to it ends.
    last_asked: Option<BlockHash>,
    /// The last filter header that it gave, and for which block.
    last_header: Option<(BlockHash, FilterHeader)>,
}

impl ScreenRecord {
    pub(super) fn index_end(&self, now: Now) -> u32 {
        self.index_end.filter(|(_, until)| now.uptime < *until).map_or(u32::MAX, |(end, _)| end)
    }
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
    /// How many of the span's last blocks filter headers were asked for.
    headers_asked: usize,
    /// The filter headers before the span and at its end, by the peer's word.
    ends: Option<[FilterHeader; 2]>,
    /// Of the filters that have come, or else as vouched for.
    hashes: Vec<FilterHash>,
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
        // Filter headers form a chain, so the last one checks all filters since the request before.
        let continues = peer.scan.screening.last_asked.replace(stop) == Some(self.parent);
        let headers_asked = if wants_filters && continues { 1 } else { self.blocks.len() };
        let start_height = self.first_height + (self.blocks.len() - headers_asked) as u32;
        let headers = Outgoing::GetFilterHeaders { start_height, stop };
        let filters = Outgoing::GetFilters { start_height: self.first_height, stop };
        let ask = ScreenAsk {
            batch,
            span: self,
            wants_filters,
            headers_asked,
            ends: None,
            hashes: Vec::new(),
            bytes: 0,
            hits: Vec::new(),
        };
        let requests = std::iter::once(headers).chain(wants_filters.then_some(filters));
        peer.request(requests, Expect::Screening(Box::new(ask)), now.uptime);
    }
}

impl ScreenAsk {
    fn lacking(&self) -> usize {
        self.span.blocks.len() - self.hashes.len()
    }
}

/// The filters that `peer` has yet to send.
pub(super) fn filters_in_flight(peer: &Peer) -> u32 {
    let count = |expected: &Expect| match expected {
        Expect::Screening(ask) if ask.wants_filters => ask.lacking() as u32,
        _ => 0,
    };
    peer.awaited().map(count).sum()
}

fn header_after(previous: FilterHeader, hashes: &[FilterHash]) -> FilterHeader {
    hashes.iter().fold(previous, |header, hash| hash.filter_header(&header))
}

fn find_batch(cursors: &mut [Cursor], id: Option<u64>) -> Option<(&mut Cursor, usize)> {
    cursors.iter_mut().find_map(|cursor| {
        let index = cursor.screen.batches.iter().position(|batch| Some(batch.id) == id)?;
        Some((cursor, index))
    })
}

impl Scanner {
    pub(in crate::machine) fn filter_headers(peer: &mut Peer, headers: CFHeaders, now: Now) {
        let last_header = peer.scan.screening.last_header;
        let Some(Expect::Screening(ask)) = peer.answering() else { return peer.note_unsolicited() };
        if ask.ends.is_some() || ask.span.blocks.last() != Some(&headers.stop_hash) {
            return peer.note_unsolicited();
        }
        let known = last_header.filter(|last| last.0 == ask.span.parent).map(|last| last.1);
        let claimed =
            (ask.headers_asked == ask.span.blocks.len()).then_some(headers.previous_filter_header);
        let breaks_chain =
            Option::zip(known, claimed).is_some_and(|(known, claimed)| known != claimed);
        if breaks_chain || headers.filter_hashes.len() != ask.headers_asked {
            return peer.dismiss(Fault::WrongFilter);
        }
        // There is none if the peer passed over the request before.
        let Some(before) = known.or(claimed) else { return };
        let last = header_after(headers.previous_filter_header, &headers.filter_hashes);
        ask.ends = Some([before, last]);
        if !ask.wants_filters {
            ask.hashes = headers.filter_hashes;
        }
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
        let Some([before, last]) = ask.ends else { return };
        if ask.span.blocks.get(ask.hashes.len()) != Some(&filter.block_hash) {
            return peer.note_unsolicited();
        }
        let height = ask.span.first_height + ask.hashes.len() as u32;
        ask.hashes.push(FilterHash::hash(&filter.filter));
        ask.bytes += filter.filter.len();
        if ask.lacking() == 0 && header_after(before, &ask.hashes) != last {
            return peer.dismiss(Fault::WrongFilter);
        }
        if let Some((cursor, _)) = find_batch(&mut self.cursors, ask.batch) {
            let scripts = watch_set.scripts(cursor.scan).map(Script::as_bytes);
            match self.matcher.matches_any(filter.block_hash, &filter.filter, scripts) {
                Ok(is_hit) => ask.hits.extend(is_hit.then_some(height)),
                Err(_) => return peer.dismiss(Fault::WrongFilter),
            }
        } else if let Some(dispute) = self.dispute.as_mut().filter(|_| ask.batch.is_none()) {
            dispute.hear(id, height, filter.filter);
        }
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
        if ask.lacking() > 0 {
            return self.abandon(peer, &ask, now);
        }
        if ask.wants_filters {
            peer.pace.observe(Work::CompactFilters, ask.hashes.len() as u32, sent, now.uptime);
        }
        let Some((cursor, index)) = find_batch(&mut self.cursors, ask.batch) else { return };
        let batch = &mut cursor.screen.batches[index];
        if ask.wants_filters {
            cursor.screen.benefit.observe(ask.hashes.len(), ask.hits.len(), ask.bytes);
            (batch.sender.hashes, batch.hits) = (Some(ask.hashes), ask.hits);
        } else if let Some(second) = &mut batch.second {
            second.hashes = Some(ask.hashes);
        }
        if let Some((height, parties)) = cursor.screen.decide() {
            cursor.doubt(height, Lens::Whole);
            self.dispute.get_or_insert(Dispute::new(height, parties));
        }
        let scripts = watch_set.script_count(cursor.scan) / self.filters.shards().count().max(1);
        if ask.wants_filters && cursor.screen.benefit.is_lacking(scripts) {
            cursor.screen.pause();
        }
    }

    /// The peer has left part of a request unanswered.
    fn abandon(&mut self, peer: &mut Peer, ask: &ScreenAsk, now: Now) {
        let record = &mut peer.scan.screening;
        // A request that ends past the index gets nothing at all, so the next is half as long.
        let middle = ask.span.first_height + ask.span.blocks.len() as u32 / 2;
        record.index_end = Some((record.index_end(now).min(middle), now.uptime + INDEX_MEMORY));
        record.last_asked = None;
        if ask.batch.is_none() {
            peer.dismiss(Fault::Disputed);
        } else if let Some((cursor, index)) = find_batch(&mut self.cursors, ask.batch) {
            cursor.screen.batches.truncate(index);
        }
    }
}
