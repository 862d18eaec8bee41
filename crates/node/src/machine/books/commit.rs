//! Committing what was scanned.

use std::collections::BTreeMap;

use bloomlight_chain::{BlockId, Chain};
use bloomlight_wallet::{Match, Position, ScanId};

use super::{Books, meetings};
use crate::Error;
use crate::machine::Now;

/// What one scan has covered since the last commit.
pub(in crate::machine) struct Progress {
    pub(in crate::machine) scan: ScanId,
    pub(in crate::machine) height: u32,
    pub(in crate::machine) matches: Vec<Match>,
}

pub(in crate::machine) enum Committed {
    Done,
    /// Two scans met, so that requests made for either do not serve both.
    Merged,
    /// Nothing was written, because the watches or the headers changed underneath.
    Refused,
}

impl Books {
    /// Commits matches, their events and the scan positions as one.
    pub(in crate::machine) fn commit(
        &mut self,
        progress: Vec<Progress>,
        chain: &mut Chain,
        now: Now,
    ) -> Result<Committed, Error> {
        let mut moves = BTreeMap::new();
        for &Progress { scan, height, .. } in &progress {
            let Some(hash) = chain.hash_at(height)? else { return Ok(Committed::Refused) };
            moves.insert(scan, BlockId { height, hash });
        }
        let highest = moves.values().copied().max_by_key(|block| block.height);
        let trail = self.trail_to(highest, chain)?;
        let tip_height = chain.tip().unwrap_or(chain.params().last_checkpoint()).height;

        let mut scans = self.marks.scans.clone();
        for scan in &mut scans {
            scan.position = moves.get(&scan.id).map_or(scan.position, |&block| Position::At(block));
        }
        scans.sort_by_key(|scan| (scan.position.height(), scan.id));
        let merges: Vec<_> = meetings(&scans).collect();
        let depth = self.settle_depth;
        let is_written = self.write_with(now, |ledger, _, watch_set| {
            if !watch_set.take_unsaved().save(ledger)? {
                return Ok(false);
            }
            ledger.set_tip(tip_height, depth)?;
            for Progress { scan, matches, .. } in progress {
                for found in matches {
                    watch_set.apply(scan, &found);
                    ledger.confirm(found, depth)?;
                }
            }
            moves.iter().try_for_each(|(&scan, &block)| ledger.move_scan(scan, block))?;
            for &(from, into) in &merges {
                watch_set.merge(from, into);
                ledger.merge_scans(from, into)?;
            }
            trail.iter().try_for_each(|trail| ledger.set_trail(trail))?;
            Ok(true)
        })?;
        if !is_written {
            self.expect_change();
            return Ok(Committed::Refused);
        }
        self.marks.tip_height = tip_height;
        if let Some(trail) = trail {
            self.marks.trail = trail;
        }
        // Scans that others have added meanwhile wait for the refresh that loads their scripts.
        let newest = scans.iter().map(|scan| scan.id).max();
        let mut scans = self.store.scans()?;
        scans.retain(|scan| Some(scan.id) <= newest);
        self.marks.set_scans(scans);
        Ok(if merges.is_empty() { Committed::Done } else { Committed::Merged })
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
