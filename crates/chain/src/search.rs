//! Finding blocks by their timestamps.
//!
//! Timestamps are out of order, but the median of each eleven never falls. So a binary search over
//! medians narrows the chain to a window, which is then read through.

use std::iter::once;
use std::ops::Range;

use bitcoin::block::Header;

use crate::rules::{Hashed, MEDIAN_SPAN};
use crate::{Chain, FULL_BATCH, StoreError};

/// The seconds by which a timestamp may lead the median: the two hours that nodes allow, the hour
/// that the median lags by, and one to spare.
const MAX_LEAD: u32 = 4 * 60 * 60;
/// The blocks read below that, for times when the median lagged further.
const SLACK: u32 = 2016;

impl Chain {
    /// The height of `header`, if it is held.
    pub fn height_of(&mut self, header: &Header) -> Result<Option<u32>, StoreError> {
        let hash = header.block_hash();
        if let Some(block) = self.find_recent(hash) {
            return Ok(Some(block.height));
        }
        self.undisturbed(|chain| {
            for run in chain.held_runs() {
                let window = chain.window(run, header.time)?;
                if let Some(height) = chain.scan(window, |held| held.hash == hash)? {
                    return Ok(Some(height));
                }
            }
            Ok(None)
        })
    }

    /// The height of the first block stamped at or after `time`, or the tip's plus one if none is.
    ///
    /// `None` means that the headers held below the tip do not reach far enough back to tell.
    pub fn first_height_since(&mut self, time: u32) -> Result<Option<u32>, StoreError> {
        self.undisturbed(|chain| {
            let (Some(_), Some(run)) = (chain.tip(), chain.held_runs().pop()) else {
                return Ok(None);
            };
            if run.start > 0 {
                let oldest = chain.median_time(run.start)?;
                if oldest.is_none_or(|median| median >= time.saturating_sub(MAX_LEAD)) {
                    return Ok(None);
                }
            }
            let window = chain.window(run.clone(), time)?;
            Ok(Some(chain.scan(window, |held| held.header.time >= time)?.unwrap_or(run.end)))
        })
    }

    /// Repeats `search` until it has run without meeting damage.
    fn undisturbed<T>(
        &mut self,
        search: impl Fn(&mut Self) -> Result<T, StoreError>,
    ) -> Result<T, StoreError> {
        loop {
            let epoch = self.losses.now();
            let found = search(self)?;
            if self.losses.now() == epoch {
                return Ok(found);
            }
        }
    }

    /// The ranges of consecutive held heights, in ascending order.
    fn held_runs(&self) -> Vec<Range<u32>> {
        let starts = self.params.stretches().map(|stretch| stretch.after.height + 1);
        let mut runs: Vec<_> =
            once(0).chain(starts).map(|start| start..self.held_until(start)).collect();
        runs.retain(|run| !run.is_empty());
        runs.dedup_by_key(|run| run.end);
        runs
    }

    /// The heights of `run` that hold every block stamped `time`, and the first stamped later.
    fn window(&mut self, run: Range<u32>, time: u32) -> Result<Range<u32>, StoreError> {
        let early = self.first_median_since(run.clone(), time.saturating_sub(MAX_LEAD))?;
        let late = self.first_median_since(early..run.end, time)?;
        Ok(early.saturating_sub(SLACK).max(run.start)..(late + MEDIAN_SPAN).min(run.end))
    }

    /// The first of `heights` that starts eleven blocks with a median of at least `time`.
    fn first_median_since(
        &mut self,
        mut heights: Range<u32>,
        time: u32,
    ) -> Result<u32, StoreError> {
        while !heights.is_empty() {
            let middle = heights.start.midpoint(heights.end);
            if self.median_time(middle)?.is_some_and(|median| median < time) {
                heights.start = middle + 1;
            } else {
                heights.end = middle;
            }
        }
        Ok(heights.start)
    }

    /// The median timestamp of the eleven blocks from `start`, if all are held.
    fn median_time(&mut self, start: u32) -> Result<Option<u32>, StoreError> {
        let mut run = self.read(start..start + MEDIAN_SPAN)?;
        run.sort_unstable_by_key(|held| held.header.time);
        Ok((run.len() == MEDIAN_SPAN as usize).then(|| run[run.len() / 2].header.time))
    }

    fn scan(
        &mut self,
        heights: Range<u32>,
        is_wanted: impl Fn(&Hashed) -> bool,
    ) -> Result<Option<u32>, StoreError> {
        for start in heights.clone().step_by(FULL_BATCH) {
            let batch = self.read(start..heights.end.min(start + FULL_BATCH as u32))?;
            if let Some(index) = batch.iter().position(&is_wanted) {
                return Ok(Some(start + index as u32));
            }
        }
        Ok(None)
    }
}
