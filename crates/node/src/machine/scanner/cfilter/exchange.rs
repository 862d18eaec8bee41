//! BIP157 with one peer: asking for filter headers and filters, and checking them against each other.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use bitcoin::BlockHash;
use bitcoin::bip158::{FilterHash, FilterHeader};
use bitcoin::hashes::Hash;
use bitcoin::p2p::message_filter::{CFHeaders, CFilter};
use bloomlight_chain::Chain;
use bloomlight_filter::compact::MalformedFilter;
use bloomlight_p2p::Outgoing;

use crate::Error;
use crate::machine::filters::Hit;
use crate::machine::{Fault, Now, Peer, Topic};

/// How long a peer is not asked again for filters that it lacked. Its index trails a new block briefly,
/// but may also be building for hours, and this bounds the tries to a few hundred bytes a second.
const INDEX_MEMORY: Duration = Duration::from_secs(2);

/// Consecutive blocks, with the one before them.
#[derive(Clone)]
pub(super) struct Span {
    first_height: u32,
    parent: BlockHash,
    blocks: Vec<BlockHash>,
}

impl Span {
    pub(super) fn read(heights: Range<u32>, chain: &mut Chain) -> Result<Option<Self>, Error> {
        let mut blocks = chain.hashes(heights.start - 1..heights.end)?;
        let is_whole = !heights.is_empty() && blocks.len() == heights.len() + 1;
        Ok(is_whole.then(|| Self { first_height: heights.start, parent: blocks.remove(0), blocks }))
    }
}

/// What a peer has said about the filters of a span.
#[derive(Default)]
pub(super) struct Reply {
    pub(super) hashes: Vec<FilterHash>,
    /// If it sent the filters themselves: those that matched, by height.
    pub(super) hits: Vec<(u32, Hit)>,
}

struct Request {
    /// The batch that it is for, or none if it is evidence in a dispute.
    batch: Option<u64>,
    span: Span,
    /// Otherwise the peer only gives their hashes, to check another's filters by.
    wants_filters: bool,
    /// How many of the span's last blocks filter headers were asked for.
    headers_asked: usize,
    /// The filter headers before the span and at its end, by the peer's word.
    ends: Option<[FilterHeader; 2]>,
    reply: Reply,
}

#[derive(Default)]
pub(super) struct Exchange {
    /// Oldest first.
    requests: VecDeque<Request>,
    /// The height at which its filters seem to end, and until when to believe that.
    index_end: Option<(u32, Duration)>,
    /// The block at which the last request ends.
    last_asked: Option<BlockHash>,
    /// The last filter header that it gave, and for which block.
    last_header: Option<(BlockHash, FilterHeader)>,
}

fn header_after(previous: FilterHeader, hashes: &[FilterHash]) -> FilterHeader {
    hashes.iter().fold(previous, |header, hash| hash.filter_header(&header))
}

impl Exchange {
    pub(super) fn index_end(&self, now: Now) -> u32 {
        self.index_end.filter(|(_, until)| now.uptime < *until).map_or(u32::MAX, |(end, _)| end)
    }

    pub(super) fn ask(
        &mut self,
        peer: &mut Peer,
        span: Span,
        batch: Option<u64>,
        wants_filters: bool,
        now: Now,
    ) {
        let Some(&stop) = span.blocks.last() else { return };
        // Filter headers form a chain, so the last one checks all filters since the request before.
        let continues = self.last_asked.replace(stop) == Some(span.parent);
        let headers_asked = if wants_filters && continues { 1 } else { span.blocks.len() };
        let start_height = span.first_height + (span.blocks.len() - headers_asked) as u32;
        let headers = Outgoing::GetFilterHeaders { start_height, stop };
        let filters = Outgoing::GetFilters { start_height: span.first_height, stop };
        let messages = std::iter::once(headers).chain(wants_filters.then_some(filters));
        peer.request(messages, Topic::CompactFilters, now);
        peer.expect_answers(if wants_filters { span.blocks.len() } else { 0 });
        let (ends, reply) = Default::default();
        self.requests.push_back(Request { batch, span, wants_filters, headers_asked, ends, reply });
    }

    pub(super) fn receive_headers(&mut self, peer: &mut Peer, headers: CFHeaders, now: Now) {
        let is_asked = |request: &&mut Request| {
            peer.is_answering(Topic::CompactFilters)
                && request.ends.is_none()
                && request.span.blocks.last() == Some(&headers.stop_hash)
        };
        let Some(request) = self.requests.front_mut().filter(is_asked) else {
            return peer.note_unsolicited();
        };
        let known =
            self.last_header.filter(|last| last.0 == request.span.parent).map(|last| last.1);
        let is_for_all = request.headers_asked == request.span.blocks.len();
        let claimed = is_for_all.then_some(headers.previous_filter_header);
        let breaks_chain = known.zip(claimed).is_some_and(|(known, claimed)| known != claimed);
        if breaks_chain || headers.filter_hashes.len() != request.headers_asked {
            return peer.dismiss(Fault::WrongFilter);
        }
        // There is none if the peer passed over the request before.
        let Some(before) = known.or(claimed) else { return };
        let last = header_after(headers.previous_filter_header, &headers.filter_hashes);
        request.ends = Some([before, last]);
        if !request.wants_filters {
            request.reply.hashes = headers.filter_hashes;
        }
        self.last_header = Some((headers.stop_hash, last));
        peer.note_progress(now);
    }

    /// Takes the next filter. `test` is given its batch and height, and says whether it matches.
    pub(super) fn receive_filter(
        &mut self,
        peer: &mut Peer,
        filter: CFilter,
        test: impl FnOnce(Option<u64>, u32, CFilter) -> Result<Option<Hit>, MalformedFilter>,
        now: Now,
    ) {
        let request =
            self.requests.front_mut().filter(|_| peer.is_answering(Topic::CompactFilters));
        let Some(Request { batch, span, ends, reply, .. }) = request else {
            return peer.note_unsolicited();
        };
        // The index may have caught up between the two requests, which leaves filters without headers.
        let Some([before, last]) = *ends else { return };
        if span.blocks.get(reply.hashes.len()) != Some(&filter.block_hash) {
            return peer.note_unsolicited();
        }
        let height = span.first_height + reply.hashes.len() as u32;
        reply.hashes.push(FilterHash::hash(&filter.filter));
        if reply.hashes.len() == span.blocks.len() && header_after(before, &reply.hashes) != last {
            return peer.dismiss(Fault::WrongFilter);
        }
        match test(*batch, height, filter) {
            Ok(hit) => reply.hits.extend(hit.map(|hit| (height, hit))),
            Err(MalformedFilter) => return peer.dismiss(Fault::WrongFilter),
        }
        peer.note_answer(now);
    }

    /// Ends the oldest request. Returns its batch, if it has one, with the reply if that is complete.
    pub(super) fn complete(&mut self, peer: &mut Peer, now: Now) -> Option<(u64, Option<Reply>)> {
        let request = self.requests.pop_front()?;
        let count = request.span.blocks.len();
        let is_complete = request.reply.hashes.len() == count;
        if !is_complete {
            // A request that ends past the index gets nothing at all, so the next is half as long.
            let end = self.index_end(now).min(request.span.first_height + count as u32 / 2);
            (self.index_end, self.last_asked) = (Some((end, now.uptime + INDEX_MEMORY)), None);
            if request.batch.is_none() {
                peer.dismiss(Fault::Disputed);
            }
        }
        Some((request.batch?, is_complete.then_some(request.reply)))
    }
}
