//! Where scans begin.

use bloomlight_chain::BlockId;

use super::{ChainView, SyncError};
use crate::{Scan, ScanProgress, Since};

/// How far before the tip a birthday falls that our clock puts after it, in case the clock is ahead.
const CLOCK_MARGIN_SECONDS: u32 = 2 * 60 * 60;

/// The headers that are needed, also below the last checkpoint.
#[derive(Clone, Copy, Debug)]
pub struct HeadersNeeded {
    /// All from this height on.
    pub from_height: u32,
    /// Also older ones, newest first, because a birthday's date has not been reached yet.
    pub is_seeking_date: bool,
}

pub(super) fn headers_needed(
    ledger_tip: Option<&BlockId>,
    scans: &[Scan],
    chain: &mut impl ChainView,
) -> Result<HeadersNeeded, SyncError> {
    let from_height = ledger_tip.map_or(u32::MAX, |top| top.height);
    let mut needed = HeadersNeeded { from_height, is_seeking_date: false };
    for scan in scans {
        let last_before = match scan.progress {
            ScanProgress::At(block) => Some(block.height),
            ScanProgress::Before(Since { height, time }) => {
                if let Some(time) = time.filter(|_| chain.tip().is_some()) {
                    let near_tip = chain
                        .tip_time()
                        .map_or(time, |tip| tip.saturating_sub(CLOCK_MARGIN_SECONDS));
                    needed.is_seeking_date |=
                        chain.first_height_since(time.min(near_tip))?.is_none();
                }
                height.map(|height| height.saturating_sub(1))
            }
        };
        needed.from_height = needed.from_height.min(last_before.unwrap_or(u32::MAX));
    }
    Ok(needed)
}

/// The first height of a birthday that is given by height alone, if the chain ends well before it.
pub(super) fn beyond_tip(since: Since, chain: &impl ChainView, has_ended: bool) -> Option<u32> {
    let (first, tip) = (since.height.unwrap_or(u32::MAX), chain.tip().filter(|_| has_ended)?);
    (first.saturating_sub(1) > tip.height && since.time.is_none()).then_some(first)
}

/// The height at which a scan from `since` stands before it starts, once the headers can tell.
pub(super) fn last_height_before(
    since: Since,
    chain: &mut impl ChainView,
    has_ended: bool,
) -> Result<Option<u32>, SyncError> {
    let mut first = since.height.unwrap_or(u32::MAX);
    if let Some(mut time) = since.time {
        let Some(tip_time) = chain.tip_time().filter(|_| has_ended) else { return Ok(None) };
        if time > tip_time {
            time = tip_time.saturating_sub(CLOCK_MARGIN_SECONDS);
        }
        let Some(height) = chain.first_height_since(time)? else { return Ok(None) };
        first = first.min(height);
    }
    let end = chain.tip().filter(|_| has_ended).map_or(u32::MAX, |tip| tip.height);
    let height = first.saturating_sub(1).min(end);
    Ok(chain.hash_at(height)?.map(|_| height))
}
