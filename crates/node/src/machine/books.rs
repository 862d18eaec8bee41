//! The store and the watch set, kept in step with each other and with the header chain.
//!
//! The ledger is anchored while the highest block that it rests on is in the chain. Nothing is
//! scanned or committed otherwise.

mod anchor;
mod commit;
mod starts;

use std::time::Duration;

use bloomlight_chain::{BlockId, Chain};
use bloomlight_wallet::{
    Ledger, Pending, Position, Refresh, Scan, ScanId, Store, StoreError, WatchId, WatchSet,
};

use self::anchor::Anchor;
pub(super) use self::commit::{Committed, Progress};
use super::Now;
use crate::Error;
use crate::requests::Requests;

/// How far the ledger has come.
struct Marks {
    /// Those that have not started, and then the others from lowest to highest.
    scans: Vec<Scan>,
    trail: Vec<BlockId>,
    tip_height: u32,
}

impl Marks {
    fn set_scans(&mut self, mut scans: Vec<Scan>) {
        scans.sort_by_key(|scan| (scan.position.height(), scan.id));
        self.scans = scans;
    }
}

pub(super) struct Books {
    pub(super) store: Store,
    pub(super) watch_set: WatchSet,
    pub(super) pending: Vec<Pending>,
    /// Counts changes to `pending`.
    pub(super) pending_version: u64,
    pub(super) last_event_id: u64,
    marks: Marks,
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
        let (trail, tip_height) = (store.trail()?, store.tip_height()?);
        Ok(Self {
            watch_set: WatchSet::default(),
            pending: Vec::new(),
            pending_version: 0,
            last_event_id: store.last_event_id()?,
            marks: Marks { scans: Vec::new(), trail, tip_height },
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

    /// Those that have not started, and then the others from lowest to highest.
    pub(super) fn scans(&self) -> &[Scan] {
        &self.marks.scans
    }

    pub(super) fn expect_change(&mut self) {
        self.outside_version = None;
    }

    pub(super) fn expects_change(&self) -> bool {
        self.outside_version.is_none()
    }

    pub(super) fn has_changed(&self) -> Result<bool, Error> {
        Ok(self.outside_version != Some(self.store.outside_version()?))
    }

    /// Reads what others have written.
    pub(super) fn refresh(&mut self) -> Result<(Refresh, Requests), Error> {
        let store = &self.store;
        self.outside_version = Some(store.outside_version()?);
        let (refresh, requests) = store.snapshot(|| {
            let refresh = self.watch_set.refresh(store)?;
            self.marks.set_scans(store.scans()?);
            self.newest_watch = store.newest_watch()?;
            Ok::<_, StoreError>((refresh, Requests::read(store)?))
        })?;
        self.follow_write(true)?;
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
        let store = &self.store;
        let (result, is_pending_changed) = store.write(now.unix, |ledger| {
            let result = change(ledger, store, &mut self.watch_set)?;
            Ok::<_, StoreError>((result, ledger.pending_changed()))
        })?;
        self.follow_write(is_pending_changed)?;
        Ok(result)
    }

    fn follow_write(&mut self, is_pending_changed: bool) -> Result<(), Error> {
        let store = &self.store;
        self.last_event_id = store.last_event_id()?;
        if is_pending_changed {
            self.pending = store.pending()?;
            self.pending_version += 1;
            self.watch_set.set_pending(&self.pending);
        }
        Ok(())
    }

    /// Whether `tip` is news since the last round.
    pub(super) fn is_next(&self, tip: BlockId) -> bool {
        self.last_tip.is_some_and(|last| last != tip)
    }

    /// Whether the stored tip is not the chain's, or two scans stand at the same block.
    pub(super) fn is_behind(&self, chain: &Chain) -> bool {
        chain.tip().is_some_and(|tip| tip.height != self.marks.tip_height)
            || meetings(self.scans()).next().is_some()
    }

    /// The scan that has reached the chain's tip, if one has.
    pub(super) fn scan_at_tip(&self, chain: &Chain) -> Option<ScanId> {
        let front = self.scans().last().filter(|_| self.is_anchored())?;
        (Some(front.position) == chain.tip().map(Position::At)).then_some(front.id)
    }

    /// The height up to which every watch is scanned, once all have started.
    pub(super) fn scanned_height(&self) -> Option<u32> {
        self.scans().first().map_or(Some(self.marks.tip_height), |scan| scan.position.height())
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
