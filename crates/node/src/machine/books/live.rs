//! Keeping new payments from waiting for old ones.
//!
//! A watch whose history takes a while, or that no peer has, is also looked for by the scans above
//! its own. One is started for it where its news begins, in case none is there.

use std::time::Duration;

use bloomlight_chain::{BlockId, Chain};
use bloomlight_wallet::{NewsStart, Scan};

use super::Books;
use crate::Error;
use crate::machine::Now;

/// A history that is done sooner than this is simply told in order.
const HISTORY_PATIENCE: Duration = Duration::from_millis(500);

/// Whether no peer has its next block. `floor` is the lowest that they hold, if they are pruned.
fn is_stuck(scan: &Scan, floor: Option<u32>) -> bool {
    scan.next_height().is_some_and(|next| Some(next) < floor)
}

impl Books {
    /// Whether all the blocks that the peers hold are scanned for the watches of a stuck scan.
    fn is_bridged(&self, stuck: &Scan, floor: Option<u32>) -> bool {
        let is_bridge = |scan: &Scan| {
            scan.next_height().is_some()
                && !is_stuck(scan, floor)
                && Some(scan.start_height) < floor
        };
        stuck.is_live
            && stuck.live_from.is_some_and(|from| Some(from) <= floor)
            && self.scans().iter().any(is_bridge)
    }

    /// Whether only the blocks below `floor` keep every watch from being scanned.
    pub(in crate::machine) fn lacks_only_pruned(&self, floor: Option<u32>) -> bool {
        let mut lower = self.scans().iter().rev().skip(1);
        lower.all(|scan| is_stuck(scan, floor) && self.is_bridged(scan, floor))
    }

    /// The height above which every block that can be had has been scanned, if the highest scan is at the tip.
    pub(in crate::machine) fn unbroken_above(&self, floor: Option<u32>) -> u32 {
        let front = self.scans().last().filter(|_| !self.lacks_only_pruned(floor));
        front.map_or(0, |front| front.start_height)
    }

    /// Makes live the watches whose history is slow, if `is_wanted`, and those whose history lies
    /// below `floor`. The headers must have ended. Returns whether the store must be read again.
    pub(in crate::machine) fn go_live(
        &mut self,
        is_wanted: bool,
        floor: Option<u32>,
        chain: &mut Chain,
        now: Now,
    ) -> Result<bool, Error> {
        let Some(tip) = chain.tip() else { return Ok(false) };
        let is_waiting = |scan: &Scan| {
            is_wanted && !scan.is_live && scan.next_height().is_some_and(|next| next <= tip.height)
        };
        let is_any_waiting = self.scans().iter().any(is_waiting);
        self.live_due =
            self.live_due.or(Some(now.uptime + HISTORY_PATIENCE)).filter(|_| is_any_waiting);
        let is_due = self.live_due.take_if(|due| now.uptime >= *due).is_some();

        let mut starts = Vec::new();
        for scan in self.scans() {
            let height = match floor {
                Some(first) if is_stuck(scan, floor) && !self.is_bridged(scan, floor) => {
                    Some(first - 1)
                }
                _ if is_due && is_waiting(scan) => self.last_before_news(scan, chain)?,
                _ => continue,
            };
            let block = match height {
                Some(height) => {
                    let height = height.min(tip.height);
                    let Some(hash) = chain.hash_at(height)? else { continue };
                    Some(BlockId { height, hash })
                }
                None => None,
            };
            starts.push((scan.id, block, is_stuck(scan, floor)));
        }
        if starts.is_empty() {
            return Ok(false);
        }
        let highest = starts.iter().filter_map(|start| start.1).max_by_key(|block| block.height);
        let trail = self.trail_to(highest, chain)?;
        self.write(now, |ledger| {
            for (scan, block, is_stuck) in starts {
                if !(is_stuck && ledger.end_if_empty(scan)?) {
                    ledger.go_live(scan, block)?;
                }
            }
            trail.iter().try_for_each(|trail| ledger.set_trail(trail))
        })?;
        self.trail = self.store.trail()?;
        self.expect_change();
        Ok(true)
    }

    /// The last height before the news of those watches that `scan` has yet to bring there.
    fn last_before_news(&self, scan: &Scan, chain: &mut Chain) -> Result<Option<u32>, Error> {
        let mut heights = Vec::new();
        for NewsStart { height, time } in self.store.news_starts(scan.id)? {
            let by_time = time.map(|time| chain.first_height_since(time)).transpose()?.flatten();
            heights.push(by_time.map_or(height, |first| height.max(first.saturating_sub(1))));
        }
        Ok(heights.into_iter().filter(|&height| Some(height) > scan.position.height()).min())
    }
}
