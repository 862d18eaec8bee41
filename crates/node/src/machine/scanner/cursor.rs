//! One scan under way: what it has asked, what has come back, and how far it is covered.

use std::collections::BTreeMap;
use std::ops::Range;

use bitcoin::Txid;
use bloomlight_chain::Chain;
use bloomlight_filter::outpoint_element;
use bloomlight_wallet::input::filter_element;
use bloomlight_wallet::{Evidence, Generation, Match, ScanId, WatchSet};

use super::coverage::{Coverage, Lens, Run, RunId, Stage};
use super::screen::Screen;
use crate::machine::PeerId;
use crate::machine::filters::{Filters, Shard};
use crate::machine::peer::Witness;

/// How far ahead of the first uncovered block requests may go.
pub(super) const REACH: u32 = 32_768;
/// Two days of blocks.
const NEAR_TIP: u32 = 288;
/// Two weeks of blocks, after which nodes have let go of what was pending.
const MEMPOOL_EXPIRY: u32 = 2_016;
/// With several filters, the blocks that each goes through before the next is loaded.
const PASS: u32 = 8_192;
/// The matches and runs at which requests stop reaching further, until the first blocks are covered.
const MAX_FOUND_BYTES: usize = 12 << 20;
const MAX_RUNS: usize = 256;

/// A match, with the runs that delivered it.
struct Found {
    found: Match,
    delivered_by: Vec<RunId>,
}

pub(super) struct Cursor {
    pub(super) scan: ScanId,
    /// The first height not committed, not covered, and not to be scanned for now.
    pub(super) committed: u32,
    pub(super) next: u32,
    pub(super) limit: u32,
    /// The first height for which nothing has been asked, and the number of its last request.
    pub(super) unasked: u32,
    pub(super) last_request: u64,
    /// Where it meets the scan above it.
    pub(super) meeting: Option<u32>,
    /// The matches from `committed` to `next`, in order.
    pub(super) ready: Vec<Match>,
    pub(super) coverage: Coverage,
    pub(super) screen: Screen,
    /// Blocks about which filtered answers do not tell enough, and how each must come instead.
    pub(super) doubted: BTreeMap<u32, Lens>,
    found: BTreeMap<u32, BTreeMap<Txid, Found>>,
    found_bytes: usize,
}

impl Cursor {
    pub(super) fn new(scan: ScanId, next: u32) -> Self {
        Self {
            scan,
            committed: next,
            next,
            limit: next,
            unasked: next,
            last_request: 0,
            meeting: None,
            ready: Vec::new(),
            coverage: Coverage::default(),
            screen: Screen::new(next),
            doubted: BTreeMap::new(),
            found: BTreeMap::new(),
            found_bytes: 0,
        }
    }

    pub(super) fn has_progress(&self) -> bool {
        self.committed < self.next
    }

    pub(super) fn note_request(&mut self, number: u64, until: u32) {
        (self.last_request, self.unasked) = (number, self.unasked.max(until));
    }

    /// Has the block at `height` fetched through `lens`. Returns false if it was doubted already.
    pub(super) fn doubt(&mut self, height: u32, lens: Lens) -> bool {
        let known = self.doubted.get(&height).copied();
        self.doubted.insert(height, known.filter(|_| lens == Lens::Whole).unwrap_or(lens));
        known.is_none()
    }

    /// The next heights that may hold the rival of a pending payment, which pays none of our scripts
    /// and so is in no compact filter. Without Bloom filters they come whole, and so must end.
    pub(super) fn contested(&self, watch_set: &WatchSet, has_bloom: bool) -> Option<Range<u32>> {
        watch_set.next_contested(self.next, if has_bloom { u32::MAX } else { MEMPOOL_EXPIRY })
    }

    /// Whether the next blocks may be fetched whole without screening: few are left, or they are contested.
    pub(super) fn may_fetch_all(&self, chain: &Chain, watch_set: &WatchSet) -> bool {
        chain.tip().is_some_and(|tip| tip.height < self.next + NEAR_TIP)
            || self.contested(watch_set, false).is_some_and(|heights| heights.contains(&self.next))
    }

    /// Adds one answer's matches to the union for its block.
    pub(super) fn keep(&mut self, height: u32, run: RunId, matches: Vec<Match>) {
        for mut found in matches {
            let block = self.found.entry(height).or_default();
            let earlier = block.remove(&found.txid());
            self.found_bytes += found.size();
            let mut delivered_by = Vec::new();
            if let Some(earlier) = earlier {
                self.found_bytes -= earlier.found.size();
                found.inherit(earlier.found);
                delivered_by = earlier.delivered_by;
            }
            delivered_by.push(run);
            block.insert(found.txid(), Found { found, delivered_by });
        }
    }

    /// The end of the heights that may be asked for now.
    pub(super) fn horizon(&self, filters: &Filters) -> u32 {
        let reach = if filters.is_split() {
            (self.next / PASS + 1) * PASS
        } else {
            self.next.saturating_add(REACH)
        };
        let runs = self.coverage.runs();
        // Each further filter will add about as much as the first has found.
        let is_full =
            self.found_bytes * filters.shards().count() > MAX_FOUND_BYTES || runs.len() > MAX_RUNS;
        let furthest = runs.iter().map(|run| run.asked_until).max().filter(|_| is_full);
        furthest.map_or(reach, |end| end.clamp(self.next + 1, reach)).min(self.limit)
    }

    /// Like [`Coverage::first_gap`], but starting at a block that screening has not cleared.
    pub(super) fn first_gap(
        &self,
        shard: Shard,
        within: Range<u32>,
        stage: Stage,
        asker: Option<Witness>,
    ) -> Option<Range<u32>> {
        let mut start = within.start;
        loop {
            let gap = self.coverage.first_gap(shard, start..within.end, stage, asker)?;
            start = self.screen.first_uncleared(gap.start);
            if start < gap.end {
                return Some(start..gap.end);
            }
        }
    }

    /// The first `count` blocks of `heights` that screening has not cleared, or else the first block
    /// alone if it is doubted: that must come even if a later screening has cleared it.
    pub(super) fn to_fetch(&self, heights: Range<u32>, count: u32) -> Vec<Range<u32>> {
        if self.doubted.contains_key(&heights.start) {
            std::iter::once(heights.start..heights.start + 1).collect()
        } else {
            self.screen.uncleared(heights, count)
        }
    }

    /// The first doubted block that has not been asked for as it must, or has not come.
    pub(super) fn first_doubted(&self, stage: Stage) -> Option<(u32, Lens)> {
        let is_settled = |&(height, lens): &(u32, Lens)| {
            let mut runs = self.coverage.runs().iter();
            runs.any(|run| {
                [lens, Lens::Witnessed].contains(&run.lens) && run.counted(stage).contains(&height)
            })
        };
        self.doubted.iter().map(|(&height, &lens)| (height, lens)).find(|doubt| !is_settled(doubt))
    }

    /// Moves past the covered blocks. Stops after one that some peers lied about, and returns those.
    pub(super) fn advance(&mut self, filters: &Filters) -> Vec<PeerId> {
        let mut until = self
            .first_doubted(Stage::Answered)
            .map_or(u32::MAX, |(height, _)| height)
            .min(self.limit)
            .min(self.screen.decided_until);
        for shard in filters.shards() {
            until = self
                .first_gap(shard, self.next..until, Stage::Answered, None)
                .map_or(until, |gap| gap.start);
        }
        let mut liars = Vec::new();
        while let Some(entry) = self.found.first_entry().filter(|entry| *entry.key() < until) {
            let (height, block) = entry.remove_entry();
            let mut block: Vec<_> = block.into_values().collect();
            block.sort_by_key(|entry| entry.found.position());
            if !self.doubted.contains_key(&height) {
                liars.extend(block.iter().flat_map(|entry| self.omitters(height, entry, filters)));
            }
            if !liars.is_empty() {
                until = height + 1;
            }
            self.found_bytes -= block.iter().map(|entry| entry.found.size()).sum::<usize>();
            self.ready.extend(block.into_iter().map(|entry| entry.found));
        }
        if until > self.next {
            self.next = until;
            self.screen.prune(until);
            self.doubted.retain(|&height, _| height >= until);
        }
        self.coverage.prune(self.next);
        liars
    }

    /// The peers whose filter must have matched a transaction that they did not send.
    fn omitters(&self, height: u32, entry: &Found, filters: &Filters) -> Vec<PeerId> {
        let is_silent = |run: &&Run| {
            run.counted(Stage::Answered).contains(&height) && !entry.delivered_by.contains(&run.id)
        };
        let mut silent = self.coverage.runs().iter().filter(is_silent).peekable();
        let held = silent.peek().and_then(|_| match entry.found.evidence()? {
            Evidence::Script(script, since) => {
                Some((filters.shard_of(filter_element(script)?)?, since))
            }
            Evidence::Coin(coin) => {
                Some((filters.shard_of(&outpoint_element(coin))?, Generation::default()))
            }
        });
        let Some((home, since)) = held else { return Vec::new() };
        let was_bound = |run: &&Run| {
            matches!(run.lens, Lens::Filter { shard, .. } if shard == home)
                && run.generation >= since
        };
        silent.filter(was_bound).map(|run| run.peer).collect()
    }
}
