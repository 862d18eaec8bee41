//! The store and the watch set, kept in step with each other and with the header chain.
//!
//! The ledger is anchored while the highest block that it rests on is in the chain. Nothing is
//! scanned or committed otherwise.

mod anchor;
mod starts;

use std::time::Duration;

use bloomlight_chain::{BlockId, Chain};
use bloomlight_wallet::{
    Ledger, Match, Pending, Position, Refresh, Scan, ScanId, Store, StoreError, WatchId, WatchSet,
};

use self::anchor::Anchor;
use super::Now;
use crate::Error;
use crate::requests::Requests;

/// What one scan has covered since the last commit.
pub(super) struct Progress {
    pub(super) scan: ScanId,
    pub(super) height: u32,
    pub(super) matches: Vec<Match>,
}

pub(super) enum Committed {
    Done,
    /// Two scans met, so that requests made for either do not serve both.
    Merged,
    /// Nothing was written, because the watches or the headers changed underneath.
    Refused,
}

pub(super) struct Books {
    pub(super) store: Store,
    pub(super) watch_set: WatchSet,
    /// Those that have not started, and then the others from lowest to highest.
    pub(super) scans: Vec<Scan>,
    pub(super) pending: Vec<Pending>,
    /// Counts changes to `pending`.
    pub(super) pending_version: u64,
    pub(super) last_event_id: u64,
    trail: Vec<BlockId>,
    tip_height: u32,
    anchor: Anchor,
    settle_depth: u32,
    outside_version: Option<i64>,
    /// Watches newer than `stamped` were added while we ran, and are to be dated by the network's height.
    stamped: WatchId,
    newest_watch: WatchId,
    last_tip: Option<BlockId>,
    started: Duration,
}

impl Books {
    pub(super) fn new(store: Store, settle_depth: u32, now: Now) -> Result<Self, Error> {
        let newest_watch = store.newest_watch()?;
        Ok(Self {
            watch_set: WatchSet::default(),
            scans: Vec::new(),
            pending: Vec::new(),
            pending_version: 0,
            last_event_id: store.last_event_id()?,
            trail: store.trail()?,
            tip_height: store.tip_height()?,
            anchor: Anchor::Unknown,
            settle_depth: settle_depth.max(1),
            outside_version: None,
            stamped: newest_watch,
            newest_watch,
            last_tip: None,
            started: now.uptime,
            store,
        })
    }

    pub(super) fn expect_change(&mut self) {
        self.outside_version = None;
    }

    pub(super) fn has_changed(&self) -> Result<bool, Error> {
        Ok(self.outside_version != Some(self.store.outside_version()?))
    }

    /// Reads what others have written.
    pub(super) fn refresh(&mut self) -> Result<(Refresh, Requests), Error> {
        self.outside_version = Some(self.store.outside_version()?);
        let (refresh, requests) = self.store.snapshot(|| {
            let refresh = self.watch_set.refresh(&self.store)?;
            self.scans = self.store.scans()?;
            self.newest_watch = self.store.newest_watch()?;
            Ok::<_, StoreError>((refresh, Requests::read(&self.store)?))
        })?;
        self.sort_scans();
        self.last_event_id = self.store.last_event_id()?;
        self.reload_pending()?;
        Ok((refresh, requests))
    }

    /// Changes the store, and then what we hold of it.
    pub(super) fn write<T>(
        &mut self,
        now: Now,
        change: impl FnOnce(&mut Ledger<'_>) -> Result<T, StoreError>,
    ) -> Result<T, Error> {
        self.write_with(now, |ledger, _, _| change(ledger))
    }

    pub(super) fn write_with<T>(
        &mut self,
        now: Now,
        change: impl FnOnce(&mut Ledger<'_>, &Store, &mut WatchSet) -> Result<T, StoreError>,
    ) -> Result<T, Error> {
        let (result, is_pending_changed) = self.store.write(now.unix, |ledger| {
            let result = change(ledger, &self.store, &mut self.watch_set)?;
            Ok::<_, StoreError>((result, ledger.pending_changed()))
        })?;
        self.last_event_id = self.store.last_event_id()?;
        if is_pending_changed {
            self.reload_pending()?;
        }
        Ok(result)
    }

    fn reload_pending(&mut self) -> Result<(), Error> {
        self.pending = self.store.pending()?;
        self.pending_version += 1;
        self.watch_set.set_pending(&self.pending);
        Ok(())
    }

    fn sort_scans(&mut self) {
        self.scans.sort_by_key(|scan| (scan.position.height(), scan.id));
    }

    /// Whether `tip` is news since the last round.
    pub(super) fn is_next(&self, tip: BlockId) -> bool {
        self.last_tip.is_some_and(|last| last != tip)
    }

    /// Whether the stored tip is not the chain's, or two scans stand at the same block.
    pub(super) fn is_behind(&self, chain: &Chain) -> bool {
        chain.tip().is_some_and(|tip| tip.height != self.tip_height)
            || meetings(&self.scans).next().is_some()
    }

    /// The scan that has reached the chain's tip, if one has.
    pub(super) fn scan_at_tip(&self, chain: &Chain) -> Option<ScanId> {
        let front = self.scans.last().filter(|_| self.is_anchored())?;
        (Some(front.position) == chain.tip().map(Position::At)).then_some(front.id)
    }

    /// The height up to which every watch is scanned, once all have started.
    pub(super) fn scanned_height(&self) -> Option<u32> {
        self.scans.first().map_or(Some(self.tip_height), |scan| scan.position.height())
    }

    /// Commits matches, their events and the scan positions as one.
    pub(super) fn commit(
        &mut self,
        progress: Vec<Progress>,
        chain: &mut Chain,
        now: Now,
    ) -> Result<Committed, Error> {
        let mut scans = self.scans.clone();
        let mut moves = Vec::new();
        for Progress { scan, height, .. } in &progress {
            let Some(hash) = chain.hash_at(*height)? else { return Ok(Committed::Refused) };
            moves.push((*scan, BlockId { height: *height, hash }));
        }
        let positions: std::collections::BTreeMap<_, _> = moves.iter().copied().collect();
        for scan in &mut scans {
            scan.position =
                positions.get(&scan.id).map_or(scan.position, |&block| Position::At(block));
        }
        scans.sort_by_key(|scan| (scan.position.height(), scan.id));
        let merges: Vec<_> = meetings(&scans).collect();
        let highest = moves.iter().map(|(_, block)| *block).max_by_key(|block| block.height);
        let trail = highest
            .filter(|block| block.height > self.anchor_height())
            .map(|block| chain.locator(block))
            .transpose()?;
        let tip_height = chain.tip().unwrap_or(chain.params().last_checkpoint()).height;
        let depth = self.settle_depth;

        let stored_scans = self.write_with(now, |ledger, store, watch_set| {
            if watch_set.is_outdated(store)? {
                return Ok(None);
            }
            watch_set.save(ledger)?;
            ledger.set_tip(tip_height, depth)?;
            for Progress { scan, matches, .. } in progress {
                for found in matches {
                    watch_set.apply(scan, &found);
                    ledger.confirm(found, depth)?;
                }
            }
            moves.iter().try_for_each(|&(scan, block)| ledger.move_scan(scan, block))?;
            for &(from, into) in &merges {
                ledger.merge_scans(from, into)?;
                watch_set.merge(from, into);
            }
            trail.iter().try_for_each(|trail| ledger.set_trail(trail))?;
            // Scans that others have added meanwhile wait for the refresh that loads their scripts.
            let newest = scans.iter().map(|scan| scan.id).max();
            let mut stored = if merges.is_empty() { scans } else { store.scans()? };
            stored.retain(|scan| Some(scan.id) <= newest);
            Ok(Some(stored))
        })?;
        let Some(scans) = stored_scans else {
            self.expect_change();
            return Ok(Committed::Refused);
        };
        (self.scans, self.tip_height) = (scans, tip_height);
        self.sort_scans();
        self.trail = trail.unwrap_or(std::mem::take(&mut self.trail));
        Ok(if merges.is_empty() { Committed::Done } else { Committed::Merged })
    }

    pub(super) fn close_requests(&mut self, done: Requests, now: Now) -> Result<(), Error> {
        if done.mempool.or(done.fees).is_none() {
            return Ok(());
        }
        self.write_with(now, |ledger, store, _| Requests::close(store, ledger, done))
    }
}

/// Each scan that stands at the same block as an older one, with the oldest of those.
fn meetings(sorted: &[Scan]) -> impl Iterator<Item = (ScanId, ScanId)> {
    let together =
        sorted.chunk_by(|a, b| a.position == b.position && a.position.height().is_some());
    together.flat_map(|scans| scans[1..].iter().map(|scan| (scan.id, scans[0].id)))
}
