//! Which of a scan's blocks compact filters have cleared, so that nobody need be asked for them.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use bitcoin::bip158::FilterHash;
use bloomlight_wallet::Generation;

use super::coverage::Coverage;
use super::worth::Benefit;
use crate::machine::PeerId;

/// The blocks let through when screening has not paid; doubled each time that it still does not.
const FIRST_PAUSE: u32 = 4_096;
const LONGEST_PAUSE: u32 = 65_536;

/// One peer's part in a batch.
pub(super) struct Testimony {
    pub(super) peer: PeerId,
    /// The hash of each filter, once it has answered.
    pub(super) hashes: Option<Vec<FilterHash>>,
}

/// Consecutive blocks whose filters one peer sends, and among strangers a second vouches for.
pub(super) struct Batch {
    pub(super) id: u64,
    pub(super) heights: Range<u32>,
    pub(super) generation: Generation,
    pub(super) sender: Testimony,
    pub(super) second: Option<Testimony>,
    /// The heights whose filters matched.
    pub(super) hits: Vec<u32>,
}

impl Batch {
    fn testimonies(&self) -> impl Iterator<Item = &Testimony> {
        std::iter::once(&self.sender).chain(&self.second)
    }

    /// The first block about whose filter the two peers differ, and those peers.
    fn disagreement(&self) -> Option<(u32, [PeerId; 2])> {
        let second = self.second.as_ref()?;
        let offset = self
            .sender
            .hashes
            .as_ref()?
            .iter()
            .zip(second.hashes.as_ref()?)
            .position(|(a, b)| a != b)?;
        Some((self.heights.start + offset as u32, [self.sender.peer, second.peer]))
    }
}

struct Cleared {
    end: u32,
    /// The scripts that were tested.
    generation: Generation,
}

pub(super) struct Screen {
    /// Every block below this is either cleared or to be fetched.
    pub(super) decided_until: u32,
    /// In order, without gaps, from `decided_until`.
    pub(super) batches: VecDeque<Batch>,
    /// Screening is left out below this height, because it was found not to pay.
    pub(super) paused_until: u32,
    pause: u32,
    pub(super) benefit: Benefit,
    /// By their first heights.
    cleared: BTreeMap<u32, Cleared>,
    /// Where blocks were last let through unscreened from, while that goes on.
    bypassed_from: Option<u32>,
}

impl Screen {
    pub(super) fn new(next: u32) -> Self {
        Self {
            decided_until: next,
            batches: VecDeque::new(),
            paused_until: 0,
            pause: 0,
            benefit: Benefit::default(),
            cleared: BTreeMap::new(),
            bypassed_from: None,
        }
    }

    /// The first height that no batch has been asked for.
    pub(super) fn asked_until(&self) -> u32 {
        self.batches.back().map_or(self.decided_until, |batch| batch.heights.end)
    }

    /// The end of the blocks that a filter has spoken for.
    pub(super) fn screened_until(&self) -> u32 {
        self.bypassed_from.unwrap_or(self.decided_until)
    }

    /// Whether blocks from `next` on were let through unscreened.
    pub(super) fn is_bypassing(&self, next: u32) -> bool {
        self.bypassed_from.is_some() && next < self.decided_until
    }

    /// Lets every block below `height` through.
    pub(super) fn bypass(&mut self, height: u32) {
        if height > self.decided_until {
            self.bypassed_from.get_or_insert(self.decided_until);
            self.decided_until = height;
            self.batches.clear();
        }
    }

    /// Leaves screening out for a while.
    pub(super) fn pause(&mut self) {
        self.benefit = Benefit::default();
        if self.paused_until <= self.decided_until {
            self.pause = (2 * self.pause).clamp(FIRST_PAUSE, LONGEST_PAUSE);
            self.paused_until = self.decided_until.saturating_add(self.pause);
        }
    }

    /// Takes back a pause or a bypass, from `next` on, so that those blocks are screened after all.
    pub(super) fn resume(&mut self, next: u32) {
        self.paused_until = 0;
        if let Some(from) = self.bypassed_from.take() {
            self.decided_until = from.max(next);
            self.batches.clear();
        }
    }

    /// Decides the blocks of the batches that are answered, up to the first that two peers differ about.
    /// Returns that one, which is not cleared, with the two peers.
    pub(super) fn decide(&mut self) -> Option<(u32, [PeerId; 2])> {
        let is_answered =
            |batch: &mut Batch| batch.testimonies().all(|testimony| testimony.hashes.is_some());
        while let Some(batch) = self.batches.pop_front_if(is_answered) {
            let disagreement = batch.disagreement();
            let end = disagreement.map_or(batch.heights.end, |(height, _)| height);
            let mut start = batch.heights.start;
            for &stop in batch.hits.iter().take_while(|&&hit| hit < end).chain([&end]) {
                self.clear(start..stop, batch.generation);
                start = stop + 1;
            }
            (self.decided_until, self.bypassed_from) = (end, None);
            if disagreement.is_some() {
                self.decided_until += 1;
                self.batches.clear();
                return disagreement;
            }
        }
        None
    }

    fn clear(&mut self, heights: Range<u32>, generation: Generation) {
        match self.cleared.values_mut().next_back() {
            _ if heights.is_empty() => {}
            Some(last) if (last.end, last.generation) == (heights.start, generation) => {
                last.end = heights.end;
            }
            _ => drop(self.cleared.insert(heights.start, Cleared { end: heights.end, generation })),
        }
    }

    /// The first height from `height` on that is not cleared.
    pub(super) fn first_uncleared(&self, mut height: u32) -> u32 {
        while let Some((_, cleared)) =
            self.cleared.range(..=height).next_back().filter(|(_, cleared)| cleared.end > height)
        {
            height = cleared.end;
        }
        height
    }

    /// The start of the cleared range that ends at `height`, or else `height`.
    pub(super) fn cleared_before(&self, height: u32) -> u32 {
        let adjoining =
            self.cleared.range(..height).next_back().filter(|(_, cleared)| cleared.end == height);
        adjoining.map_or(height, |(start, _)| *start)
    }

    /// The first `count` blocks of `heights` that are not cleared.
    pub(super) fn uncleared(&self, heights: Range<u32>, mut count: u32) -> Vec<Range<u32>> {
        let mut ranges = Vec::new();
        let mut start = self.first_uncleared(heights.start);
        while start < heights.end && count > 0 {
            let next_cleared =
                self.cleared.range(start..).next().map_or(u32::MAX, |(start, _)| *start);
            let end = heights.end.min(next_cleared).min(start + count);
            ranges.push(start..end);
            count -= end - start;
            start = self.first_uncleared(end);
        }
        ranges
    }

    /// Screens again, from `height` on, what was not tested for the scripts of `generation`.
    pub(super) fn require(&mut self, generation: Generation, height: u32, coverage: &mut Coverage) {
        // Generations only grow along the chain, so the first range that reaches `height` is the oldest.
        let first = self.cleared.range(height..).next();
        let reaching = self
            .cleared
            .range(..=height)
            .next_back()
            .filter(|(_, cleared)| cleared.end > height)
            .or(first);
        if let Some((&start, _)) = reaching.filter(|(_, cleared)| cleared.generation < generation) {
            self.retract(start.max(height), coverage);
        } else if let Some(index) =
            self.batches.iter().position(|batch| batch.generation < generation)
        {
            self.batches.truncate(index);
        }
    }

    /// Stops counting on the batches that `peer` has a part in, and if it is discredited on all that is cleared.
    pub(super) fn release(
        &mut self,
        peer: PeerId,
        is_discredited: bool,
        next: u32,
        coverage: &mut Coverage,
    ) {
        let is_void = |testimony: &Testimony| {
            testimony.peer == peer && (is_discredited || testimony.hashes.is_none())
        };
        if let Some(index) = self.batches.iter().position(|batch| batch.testimonies().any(is_void))
        {
            self.batches.truncate(index);
        }
        if is_discredited && !self.cleared.is_empty() {
            self.retract(next, coverage);
        }
    }

    fn retract(&mut self, height: u32, coverage: &mut Coverage) {
        self.cleared.retain(|&start, cleared| {
            cleared.end = cleared.end.min(height);
            start < height
        });
        if height < self.decided_until {
            (self.decided_until, self.bypassed_from) =
                (height, self.bypassed_from.filter(|&from| from < height));
            coverage.retract(height);
        }
        self.batches.clear();
    }

    pub(super) fn prune(&mut self, height: u32) {
        while let Some(passed) =
            self.cleared.first_entry().filter(|first| first.get().end <= height)
        {
            passed.remove();
        }
    }
}
