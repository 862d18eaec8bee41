//! One scan under way: what it has asked, what has come back, and how far it is covered.
//!
//! ```text
//! in the ledger | covered, to be committed | being asked for | not for now
//!           committed                     next              limit
//! ```

use std::collections::BTreeMap;
use std::ops::Range;

use bitcoin::Txid;
use bloomlight_wallet::{Generation, Match, ScanBatch, ScanId};

use super::Context;
use super::cfilter::Clearance;
use super::coverage::{Coverage, Form, RunId, Stage};
use crate::machine::filters::Shard;
use crate::machine::{Filters, PeerId, Trust};

/// How far ahead of the first uncovered block requests may go. It bounds the memory for them. With an
/// eighth of it, `long`, home takes 11% longer.
pub(super) const REACH: u32 = 32_768;
/// The blocks that even a pruned node has (BIP159).
const NEAR_TIP: u32 = 288;
/// Two weeks of blocks, after which nodes have let go of what was pending (Core's `-mempoolexpiry`).
const MEMPOOL_EXPIRY: u32 = 2_016;
/// With several filters, the blocks that each goes through before the next is loaded. With an eighth
/// of it, `list`, far takes 85% longer with `--scan bloom`.
pub(super) const PASS: u32 = REACH / 4;
/// A bound on memory: no block is asked for beyond those whose matches take so much. As much again may
/// be in flight, and the two make a quarter of the 48 MB that we may take. With several filters it holds
/// for the matches of each, so it grows with the list.
pub(super) const MAX_FOUND_BYTES: usize = 6 << 20;
/// A bound on the runs that pile up behind a stalled peer, which every search for a gap sorts.
/// No cell changes with 32, or without it.
const MAX_RUNS: usize = 256;

/// The matches in a block that is not covered yet.
#[derive(Default)]
struct FoundBlock {
    /// Boxed, since the map takes room for eleven entries at a time.
    matches: BTreeMap<Txid, Box<Found>>,
    bytes: usize,
}

struct Found {
    matched: Match,
    /// The runs that delivered it.
    runs: Vec<RunId>,
}

pub(super) struct RunningScan {
    id: ScanId,
    committed: u32,
    next: u32,
    limit: u32,
    /// Where it meets the scan above it.
    meeting: Option<u32>,
    /// The first height for which nothing has been asked.
    unasked: u32,
    /// Orders the scans by their last requests: the newest has the greatest.
    turn: u64,
    coverage: Coverage,
    clearance: Clearance,
    /// Blocks about which filtered answers do not tell enough, and how each must come instead.
    needed_whole: BTreeMap<u32, Form>,
    /// The matches from `next` on, by height.
    found: BTreeMap<u32, FoundBlock>,
    /// The matches from `committed` to `next`, in order.
    ready: Vec<Match>,
}

impl RunningScan {
    pub(super) fn new(id: ScanId, next: u32) -> Self {
        Self {
            id,
            committed: next,
            next,
            limit: next,
            meeting: None,
            unasked: next,
            turn: 0,
            coverage: Coverage::default(),
            clearance: Clearance::new(next),
            needed_whole: BTreeMap::new(),
            found: BTreeMap::new(),
            ready: Vec::new(),
        }
    }

    /// The indexes of `scans`, with the one that has gone longest without a request first.
    pub(super) fn in_turn(scans: &[Self]) -> Vec<usize> {
        let mut indexes = Vec::from_iter(0..scans.len());
        indexes.sort_by_key(|&index| scans[index].turn);
        indexes
    }

    /// Notes that one of `scans` has asked for something below `until`.
    pub(super) fn note_request(scans: &mut [Self], index: usize, until: u32) {
        scans[index].turn = 1 + scans.iter().map(|scan| scan.turn).max().unwrap_or(0);
        scans[index].unasked = scans[index].unasked.max(until);
    }

    pub(super) fn id(&self) -> ScanId {
        self.id
    }

    pub(super) fn next(&self) -> u32 {
        self.next
    }

    pub(super) fn limit(&self) -> u32 {
        self.limit
    }

    pub(super) fn unasked(&self) -> u32 {
        self.unasked.max(self.next)
    }

    pub(super) fn coverage_mut(&mut self) -> &mut Coverage {
        &mut self.coverage
    }

    pub(super) fn clearance(&self) -> &Clearance {
        &self.clearance
    }

    pub(super) fn clearance_mut(&mut self) -> &mut Clearance {
        &mut self.clearance
    }

    /// Lets it go up to where the headers end, or where it meets another scan.
    pub(super) fn set_limit(&mut self, headers_end: u32, meeting: Option<u32>) {
        self.meeting = meeting;
        self.limit = headers_end.min(meeting.unwrap_or(u32::MAX)).max(self.next);
    }

    /// Whether it has blocks to do, or to commit.
    pub(super) fn is_busy(&self) -> bool {
        self.committed < self.limit
    }

    pub(super) fn has_progress(&self) -> bool {
        self.committed < self.next
    }

    /// Whether it has reached the last header, or the scan above it.
    pub(super) fn is_done(&self, have_headers_ended: bool) -> bool {
        self.next == self.limit && have_headers_ended || Some(self.next) == self.meeting
    }

    pub(super) fn ready_matches(&self) -> usize {
        self.ready.len()
    }

    /// What it has covered since the last call.
    pub(super) fn take_batch(&mut self) -> Option<ScanBatch> {
        (std::mem::replace(&mut self.committed, self.next) < self.next).then(|| ScanBatch {
            scan: self.id,
            height: self.next - 1,
            matches: std::mem::take(&mut self.ready),
        })
    }

    /// Whether an answer of `run` for `height` is of use to it.
    pub(super) fn awaits(&self, run: RunId, height: u32) -> bool {
        height >= self.next && self.coverage.index_of(run).is_some()
    }

    /// Has the block at `height` fetched in a whole `form`. Returns false if it was needed whole already.
    pub(super) fn need_whole(&mut self, height: u32, form: Form) -> bool {
        let known = self.needed_whole.get(&height).copied();
        self.needed_whole.insert(height, known.filter(|_| form == Form::Whole).unwrap_or(form));
        known.is_none()
    }

    pub(super) fn needs_whole(&self, height: u32) -> bool {
        self.needed_whole.contains_key(&height)
    }

    /// The first block needed whole that has not been asked for as it must, or has not come.
    pub(super) fn first_needed_whole(&self, stage: Stage) -> Option<(u32, Form)> {
        let mut needed = self.needed_whole.iter().map(|(&height, &form)| (height, form));
        needed.find(|&(height, form)| !self.coverage.has_whole(height, form, stage))
    }

    /// The next heights that may hold the rival of a pending payment. No compact filter shows a rival that
    /// pays none of our scripts. Without Bloom filters such blocks must come whole, so only two weeks' count.
    pub(super) fn contested(&self, has_bloom: bool, cx: &Context<'_>) -> Option<Range<u32>> {
        cx.watch_set.next_contested(self.next, if has_bloom { u32::MAX } else { MEMPOOL_EXPIRY })
    }

    /// Whether the next blocks may all be fetched whole: few are left, or they are contested.
    pub(super) fn may_fetch_all(&self, cx: &Context<'_>) -> bool {
        cx.chain.tip().is_some_and(|tip| tip.height < self.next + NEAR_TIP)
            || self.contested(false, cx).is_some_and(|heights| heights.contains(&self.next))
    }

    /// The end of the heights whose blocks may be asked for now.
    pub(super) fn horizon(&self, filters: &Filters) -> u32 {
        let reach = if filters.is_split() {
            (self.next / PASS + 1) * PASS
        } else {
            self.next.saturating_add(REACH)
        };
        // A pass waits for all its compact filters, or every Bloom filter would be loaded for each batch.
        if filters.is_split() && self.clearance.is_deciding_below(reach) {
            return self.next;
        }
        let furthest = self.coverage.asked_until().filter(|_| self.coverage.run_count() > MAX_RUNS);
        let end = furthest.map_or(reach, |end| end.clamp(self.next + 1, reach));
        end.min(self.memory_end()).min(self.limit).min(self.clearance.decided_until())
    }

    /// The height after the block with which the matches pass [`MAX_FOUND_BYTES`].
    fn memory_end(&self) -> u32 {
        let mut bytes = 0;
        let last = self.found.iter().find(|(_, block)| {
            bytes += block.bytes;
            bytes > MAX_FOUND_BYTES
        });
        last.map_or(u32::MAX, |(height, _)| height + 1)
    }

    fn first_uncleared(&self, heights: Range<u32>, shard: Shard, filters: &Filters) -> Option<u32> {
        self.clearance.first_uncleared(heights, |hit| filters.could_match(shard, hit))
    }

    /// Like [`Coverage::first_gap`], but starting at a block that compact filters have not cleared for `shard`.
    pub(super) fn first_gap(
        &self,
        filters: &Filters,
        shard: Shard,
        mut within: Range<u32>,
        stage: Stage,
        asker: Option<Trust>,
    ) -> Option<Range<u32>> {
        loop {
            let gap = self.coverage.first_gap(shard, within.clone(), stage, asker)?;
            if let Some(start) = self.first_uncleared(gap.clone(), shard, filters) {
                return Some(start..gap.end);
            }
            within.start = gap.end;
        }
    }

    /// The first `count` blocks of `heights` that are not cleared for `form`, or else the first block alone if
    /// it is needed whole: that must come even if it was cleared afterwards.
    pub(super) fn to_fetch(
        &self,
        heights: Range<u32>,
        count: u32,
        form: Form,
        filters: &Filters,
    ) -> Vec<Range<u32>> {
        if self.needs_whole(heights.start) {
            std::iter::once(heights.start..heights.start + 1).collect()
        } else {
            self.clearance.uncleared(heights, count, |hit| match form {
                Form::Filtered { shard, .. } => filters.could_match(shard, hit),
                Form::Whole | Form::Witnessed => true,
            })
        }
    }

    /// Adds one answer's matches to the union for its block.
    pub(super) fn keep(&mut self, height: u32, run: RunId, matches: Vec<Match>) {
        for mut matched in matches {
            let block = self.found.entry(height).or_default();
            let mut runs = vec![run];
            block.bytes += matched.size();
            if let Some(earlier) = block.matches.remove(&matched.txid()) {
                block.bytes -= earlier.matched.size();
                matched.inherit(earlier.matched);
                runs.extend(earlier.runs);
            }
            block.matches.insert(matched.txid(), Box::new(Found { matched, runs }));
        }
    }

    /// Scripts of the generation `due` count from `height` on.
    pub(super) fn require_scripts(&mut self, due: Generation, height: u32, filters: &Filters) {
        let from = height.max(self.next);
        self.coverage.cut_for_scripts(due, from, filters);
        if let Some(undecided) = self.clearance.require_scripts(due, from) {
            self.coverage.cut_all(undecided);
        }
    }

    /// Has compact filters test the blocks that were left to Bloom filters.
    pub(super) fn take_back_untested(&mut self) {
        if let Some(undecided) = self.clearance.take_back_untested(self.next) {
            self.coverage.cut_all(undecided);
        }
    }

    /// Stops counting on what `peer` has not answered. If it `has_lied`, its answers go too.
    pub(super) fn release(&mut self, peer: PeerId, has_lied: bool) {
        self.coverage.release(peer, has_lied);
        self.clearance.release(peer, has_lied);
        if has_lied && let Some(undecided) = self.clearance.distrust(self.next) {
            self.coverage.cut_all(undecided);
        }
    }

    /// Moves past the covered blocks. Stops after one that some peers lied about, and returns those.
    pub(super) fn advance(&mut self, filters: &Filters) -> Vec<PeerId> {
        let lacking =
            self.first_needed_whole(Stage::Answered).map_or(u32::MAX, |(height, _)| height);
        let mut until = lacking.min(self.limit).min(self.clearance.decided_until());
        for shard in filters.shards() {
            let gap = self.first_gap(filters, shard, self.next..until, Stage::Answered, None);
            until = gap.map_or(until, |gap| gap.start);
        }
        let mut liars = Vec::new();
        while let Some(entry) = self.found.first_entry().filter(|entry| *entry.key() < until) {
            let (height, block) = entry.remove_entry();
            let mut block: Vec<_> = block.matches.into_values().map(|found| *found).collect();
            block.sort_by_key(|found| found.matched.position());
            for Found { matched, runs } in block {
                // Whoever was asked with a filter that must have matched it, and did not send it, has lied.
                let reason = matched.evidence().filter(|_| !self.needs_whole(height));
                if let Some((shard, since)) = reason.and_then(|it| filters.shard_matching(it))
                    && self.first_uncleared(height..height + 1, shard, filters).is_some()
                {
                    let bound = self.coverage.answerers(height, shard, since);
                    liars.extend(bound.filter(|(_, run)| !runs.contains(run)).map(|it| it.0));
                }
                self.ready.push(matched);
            }
            if !liars.is_empty() {
                until = height + 1;
            }
        }
        if until > self.next {
            self.next = until;
            self.clearance.prune(until);
            self.needed_whole.retain(|&height, _| height >= until);
        }
        self.coverage.prune(self.next);
        liars
    }
}
