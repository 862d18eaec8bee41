//! Committing what was scanned, and joining scans.

use bloomlight_chain::{BlockId, Chain};
use bloomlight_wallet::{Match, Scan, ScanId};

use super::Books;
use crate::Error;
use crate::machine::Now;

/// What one scan has covered since the last commit.
pub(in crate::machine) struct Progress {
    pub(in crate::machine) scan: ScanId,
    pub(in crate::machine) height: u32,
    pub(in crate::machine) matches: Vec<Match>,
}

/// One scan's taking over the watches of another.
#[derive(Clone, Copy)]
pub(in crate::machine) struct Merge {
    pub(in crate::machine) from: Scan,
    pub(in crate::machine) into: ScanId,
}

impl Books {
    /// Commits matches, their events and the scan positions as one.
    ///
    /// Returns false, writing nothing, if the watches or the headers have changed underneath.
    pub(in crate::machine) fn commit(
        &mut self,
        mut progress: Vec<Progress>,
        chain: &mut Chain,
        now: Now,
    ) -> Result<bool, Error> {
        // History first, so that fewer events need a correction.
        progress.sort_by_key(|part| part.height);
        let mut blocks = Vec::new();
        for &Progress { height, .. } in &progress {
            let Some(hash) = chain.hash_at(height)? else { return Ok(false) };
            blocks.push(BlockId { height, hash });
        }
        let trail = self.trail_to(blocks.last().copied(), chain)?;
        let tip_height = chain.tip().unwrap_or(chain.params().last_checkpoint()).height;
        let depth = self.settle_depth;
        let is_written = self.write_with(now, |ledger, _, watch_set| {
            if !watch_set.take_unsaved().save(ledger)? {
                return Ok(false);
            }
            ledger.set_tip(tip_height, depth)?;
            for (Progress { scan, matches, .. }, block) in progress.into_iter().zip(blocks) {
                ledger.move_scan(scan, block)?;
                for found in matches {
                    watch_set.apply(scan, &found);
                    ledger.confirm(found, depth)?;
                }
            }
            trail.iter().try_for_each(|trail| ledger.set_trail(trail))?;
            Ok(true)
        })?;
        if is_written {
            self.tip_height = tip_height;
            self.trail = trail.unwrap_or(std::mem::take(&mut self.trail));
            self.reload_scans()?;
        } else {
            self.expect_change();
        }
        Ok(is_written)
    }

    /// Returns false, writing nothing, if the watches have changed underneath.
    pub(in crate::machine) fn merge(&mut self, merges: &[Merge], now: Now) -> Result<bool, Error> {
        let is_written = self.write_with(now, |ledger, store, watch_set| {
            if watch_set.is_outdated(store)? {
                return Ok(false);
            }
            for Merge { from, into } in merges {
                watch_set.merge(from, *into);
                ledger.merge_scans(from, *into)?;
            }
            Ok(true)
        })?;
        if is_written {
            self.reload_scans()?;
        } else {
            self.expect_change();
        }
        Ok(is_written)
    }

    /// The trail to store for a scan that comes to stand at `block`, if that is the highest yet.
    pub(super) fn trail_to(
        &self,
        block: Option<BlockId>,
        chain: &mut Chain,
    ) -> Result<Option<Vec<BlockId>>, Error> {
        let highest = block.filter(|block| block.height > self.anchor_height());
        Ok(highest.map(|block| chain.locator(block)).transpose()?)
    }
}
