//! Where scans begin: at a birthday, or where the pruned peers' blocks do.

use std::time::Duration;

use bloomlight_chain::{BlockId, Chain};
use bloomlight_wallet::{Position, Scan, Since};

use super::{Books, Committed, Progress};
use crate::Error;
use crate::machine::Now;
use crate::machine::headers::{Headers, Needed};
use crate::machine::peer::{Peers, Witness};

/// How soon after our start a peer must show its height for that to date a new watch.
const STAMP_WINDOW: Duration = Duration::from_secs(10);
/// How far before the tip a birthday falls that our clock puts after it, in case the clock is ahead.
const CLOCK_MARGIN_SECONDS: u32 = 2 * 60 * 60;

impl Books {
    pub(in crate::machine) fn headers_needed(&self, chain: &mut Chain) -> Result<Needed, Error> {
        let mut needed = Needed {
            from_height: self.marks.trail.first().map_or(u32::MAX, |top| top.height),
            is_seeking_date: false,
        };
        for scan in self.scans() {
            let last_before = match scan.position {
                Position::At(block) => Some(block.height),
                Position::Before(Since { height, time }) => {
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

    pub(in crate::machine) fn stamp_new_watches(
        &mut self,
        peers: &Peers,
        chain: &Chain,
        headers: &Headers,
        now: Now,
    ) -> Result<(), Error> {
        let former_tip =
            std::mem::replace(&mut self.last_tip, chain.tip().filter(|_| headers.has_ended()));
        if self.stamped == self.newest_watch {
            return Ok(());
        }
        let is_starting = now.uptime < self.started + STAMP_WINDOW;
        let trusted = peers.iter().filter(|peer| peer.witness == Witness::Trusted && is_starting);
        let height =
            former_tip.map(|tip| tip.height).or(trusted.map(|peer| peer.version.height).min());
        let unstamped = self.stamped;
        if let Some(height) = height {
            self.write(now, |ledger| ledger.stamp_watches(unstamped, height))?;
        }
        // Without a height the blocks' timestamps decide.
        if height.is_some() || !is_starting {
            self.stamped = self.newest_watch;
        }
        Ok(())
    }

    /// Returns whether a scan joined another.
    pub(super) fn start_scans(
        &mut self,
        chain: &mut Chain,
        has_ended: bool,
        now: Now,
    ) -> Result<bool, Error> {
        let mut starts = Vec::new();
        for scan in self.scans() {
            let Position::Before(since) = scan.position else { break };
            if let Some(height) = last_height_before(since, chain, has_ended, now)? {
                starts.push(Progress { scan: scan.id, height, matches: Vec::new() });
            }
        }
        if starts.is_empty() {
            return Ok(false);
        }
        for start in &starts {
            self.watch_set.go_back(&self.store, start.scan, start.height)?;
        }
        Ok(matches!(self.commit(starts, chain, now)?, Committed::Merged))
    }

    /// Whether the watches of every scan but the highest are also followed by another.
    pub(in crate::machine) fn is_followed_to_tip(&self) -> bool {
        self.scans().iter().rev().skip(1).all(|scan| scan.lookout.is_some())
    }

    /// Has the watches whose history no peer holds followed from where the peers' blocks begin.
    /// Returns whether it did.
    pub(in crate::machine) fn post_lookout(
        &mut self,
        peers: &Peers,
        chain: &mut Chain,
        now: Now,
    ) -> Result<bool, Error> {
        let Some(floor) = peers.lowest_held(chain) else { return Ok(false) };
        let is_stuck =
            |scan: &Scan| scan.position.height().is_some_and(|height| height + 1 < floor);
        let is_covered = |scan: &Scan| {
            self.scans().iter().any(|other| Some(other.id) == scan.lookout && !is_stuck(other))
        };
        let stuck: Vec<_> = self
            .scans()
            .iter()
            .filter(|scan| is_stuck(scan) && !is_covered(scan))
            .map(|scan| scan.id)
            .collect();
        let Some(hash) = chain.hash_at(floor - 1)?.filter(|_| !stuck.is_empty()) else {
            return Ok(false);
        };
        let block = BlockId { height: floor - 1, hash };
        let trail = self.trail_to(Some(block), chain)?;
        self.write(now, |ledger| {
            ledger.post_lookout(&stuck, block)?;
            trail.iter().try_for_each(|trail| ledger.set_trail(trail))
        })?;
        self.marks.trail = self.store.trail()?;
        self.expect_change();
        Ok(true)
    }
}

/// The height at which a scan from `since` stands before it starts, once the headers can tell.
fn last_height_before(
    since: Since,
    chain: &mut Chain,
    has_ended: bool,
    now: Now,
) -> Result<Option<u32>, Error> {
    let mut first = since.height.unwrap_or(u32::MAX);
    if let Some(mut time) = since.time {
        let Some(tip_time) = chain.tip_time().filter(|_| has_ended) else { return Ok(None) };
        if u64::from(time) <= now.unix && time > tip_time {
            time = tip_time.saturating_sub(CLOCK_MARGIN_SECONDS);
        }
        let Some(height) = chain.first_height_since(time)? else { return Ok(None) };
        first = first.min(height);
    }
    let end = chain.tip().filter(|_| has_ended).map_or(u32::MAX, |tip| tip.height);
    let height = first.saturating_sub(1).min(end);
    if first.saturating_sub(1) > end && since.time.is_none() {
        tracing::warn!(
            "a watch starts at block {first}, but the chain ends at {end}, so no block so far is \
             scanned for it; if that height was a mistake, run `rescan --since` with the right one"
        );
    }
    Ok((chain.held_until(height) > height).then_some(height))
}
