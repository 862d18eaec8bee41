//! Keeping new payments from waiting for old ones.
//!
//! A watch whose history takes a while, or lies in pruned blocks, is also looked for by the scans
//! above its own. One is started for it at its first new block, in case none is there.
//! Throughout, `floor` is the lowest block that can be had, if older ones are pruned.

use bloomlight_chain::BlockId;

use super::{ChainView, SyncError};
use crate::{LiveStart, Scan, Store, db};

/// Whether its next block is pruned.
pub(super) fn is_stuck(scan: &Scan, floor: Option<u32>) -> bool {
    scan.next_height().is_some_and(|next| Some(next) < floor)
}

/// Whether it has blocks to go, and watches that no scan above looks for.
pub(super) fn is_waiting(scan: &Scan, tip: BlockId) -> bool {
    !scan.is_live && scan.next_height().is_some_and(|next| next <= tip.height)
}

/// Whether another scan covers all the blocks from `floor` on for the watches of a stuck one.
pub(super) fn is_bridged(stuck: &Scan, scans: &[Scan], floor: Option<u32>) -> bool {
    let is_bridge = |scan: &Scan| {
        scan.next_height().is_some() && !is_stuck(scan, floor) && Some(scan.start_height) < floor
    };
    stuck.is_live
        && stuck.live_from.is_some_and(|from| Some(from) <= floor)
        && scans.iter().any(is_bridge)
}

/// The scans whose watches go live now, each with the block after which to look for them, if needed.
pub(super) fn starts(
    scans: &[Scan],
    is_due: bool,
    floor: Option<u32>,
    tip: BlockId,
    store: &Store,
    chain: &mut impl ChainView,
) -> Result<Vec<(Scan, Option<BlockId>)>, SyncError> {
    let mut starts = Vec::new();
    for scan in scans {
        let height = match floor {
            Some(first) if is_stuck(scan, floor) && !is_bridged(scan, scans, floor) => {
                Some(first - 1)
            }
            _ if is_due && is_waiting(scan, tip) => last_before_live(scan, store, chain)?,
            _ => continue,
        };
        let block = match height.map(|height| height.min(tip.height)) {
            Some(height) => {
                let Some(hash) = chain.hash_at(height)? else { continue };
                Some(BlockId { height, hash })
            }
            None => None,
        };
        starts.push((*scan, block));
    }
    Ok(starts)
}

/// The lowest height, above `scan`, after which blocks are new to one of its watches.
fn last_before_live(
    scan: &Scan,
    store: &Store,
    chain: &mut impl ChainView,
) -> Result<Option<u32>, SyncError> {
    let mut heights = Vec::new();
    for LiveStart { height, time } in db::scans::live_starts(store, scan.id)? {
        let by_time = time.map(|time| chain.first_height_since(time)).transpose()?.flatten();
        heights.push(by_time.map_or(height, |first| height.max(first.saturating_sub(1))));
    }
    Ok(heights.into_iter().filter(|&height| Some(height) > scan.progress.height()).min())
}
