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

/// See [`Chain::height_of`].
pub(crate) fn height_of(chain: &mut Chain, header: &Header) -> Result<Option<u32>, StoreError> {
    let hash = header.block_hash();
    if let Some(block) = chain.find_recent(hash) {
        return Ok(Some(block.height));
    }
    retry_on_damage(chain, |chain| {
        for run in held_runs(chain) {
            let heights = window(chain, run, header.time)?;
            if let Some(height) = find_first(chain, heights, |held| held.hash == hash)? {
                return Ok(Some(height));
            }
        }
        Ok(None)
    })
}

/// See [`Chain::first_height_since`].
pub(crate) fn first_height_since(chain: &mut Chain, time: u32) -> Result<Option<u32>, StoreError> {
    retry_on_damage(chain, |chain| {
        let (Some(_), Some(run)) = (chain.tip(), held_runs(chain).pop()) else {
            return Ok(None);
        };
        if run.start > 0 {
            let oldest = median_time(chain, run.start)?;
            if oldest.is_none_or(|median| median >= time.saturating_sub(MAX_LEAD)) {
                return Ok(None);
            }
        }
        let heights = window(chain, run.clone(), time)?;
        Ok(Some(find_first(chain, heights, |held| held.header.time >= time)?.unwrap_or(run.end)))
    })
}

/// Repeats `search` until it has run without meeting damage.
fn retry_on_damage<T>(
    chain: &mut Chain,
    search: impl Fn(&mut Chain) -> Result<T, StoreError>,
) -> Result<T, StoreError> {
    loop {
        let epoch = chain.reorg_log().now();
        let found = search(chain)?;
        if chain.reorg_log().now() == epoch {
            return Ok(found);
        }
    }
}

/// The ranges of consecutive held heights, in ascending order.
fn held_runs(chain: &Chain) -> Vec<Range<u32>> {
    let starts = chain.params().stretches().map(|stretch| stretch.after.height + 1);
    let mut runs: Vec<_> =
        once(0).chain(starts).map(|start| start..chain.held_until(start)).collect();
    runs.retain(|run| !run.is_empty());
    runs.dedup_by_key(|run| run.end);
    runs
}

/// The heights of `run` that hold every block stamped `time`, and the first stamped later.
fn window(chain: &mut Chain, run: Range<u32>, time: u32) -> Result<Range<u32>, StoreError> {
    let early = first_median_since(chain, run.clone(), time.saturating_sub(MAX_LEAD))?;
    let late = first_median_since(chain, early..run.end, time)?;
    Ok(early.saturating_sub(SLACK).max(run.start)..(late + MEDIAN_SPAN).min(run.end))
}

/// The first of `heights` that starts eleven blocks with a median of at least `time`.
fn first_median_since(
    chain: &mut Chain,
    mut heights: Range<u32>,
    time: u32,
) -> Result<u32, StoreError> {
    while !heights.is_empty() {
        let middle = heights.start.midpoint(heights.end);
        if median_time(chain, middle)?.is_some_and(|median| median < time) {
            heights.start = middle + 1;
        } else {
            heights.end = middle;
        }
    }
    Ok(heights.start)
}

/// The median timestamp of the eleven blocks from `start`, if all are held.
pub(crate) fn median_time(chain: &mut Chain, start: u32) -> Result<Option<u32>, StoreError> {
    let mut run = chain.read(start..start + MEDIAN_SPAN)?;
    run.sort_unstable_by_key(|held| held.header.time);
    Ok((run.len() == MEDIAN_SPAN as usize).then(|| run[run.len() / 2].header.time))
}

fn find_first(
    chain: &mut Chain,
    heights: Range<u32>,
    is_wanted: impl Fn(&Hashed) -> bool,
) -> Result<Option<u32>, StoreError> {
    for start in heights.clone().step_by(FULL_BATCH) {
        let batch = chain.read(start..heights.end.min(start + FULL_BATCH as u32))?;
        if let Some(index) = batch.iter().position(&is_wanted) {
            return Ok(Some(start + index as u32));
        }
    }
    Ok(None)
}
