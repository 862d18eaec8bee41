//! The store and the watch set, kept in step with each other and with the header chain.
//!
//! The ledger is anchored while the highest block that it rests on is in the chain. Nothing is
//! scanned or committed otherwise.

mod anchor;
mod commit;
mod dating;
mod live;
mod starts;

use std::time::Duration;

use bloomlight_chain::{BlockId, Chain};
use bloomlight_wallet::{Ledger, Pending, Position, Refresh, Scan, Store, StoreError, WatchSet};

use self::anchor::Anchor;
pub(super) use self::commit::{Merge, Progress};
use self::dating::Dater;
use super::Now;
use crate::Error;
use crate::requests::Requests;

pub(super) struct Books {
    pub(super) store: Store,
    pub(super) watch_set: WatchSet,
    pub(super) pending: Vec<Pending>,
    /// Counts changes to `pending`.
    pub(super) pending_version: u64,
    pub(super) last_event_id: u64,
    /// A locator for the highest block that the ledger rests on.
    trail: Vec<BlockId>,
    tip_height: u32,
    anchor: Anchor,
    settle_depth: u32,
    outside_version: Option<i64>,
    pub(super) dater: Dater,
    /// When to see to the watches that still wait for their history.
    live_due: Option<Duration>,
}

impl Books {
    pub(super) fn new(store: Store, settle_depth: u32, now: Now) -> Result<Self, Error> {
        Ok(Self {
            watch_set: WatchSet::default(),
            pending: Vec::new(),
            pending_version: 0,
            last_event_id: store.last_event_id()?,
            trail: store.trail()?,
            tip_height: store.tip_height()?,
            anchor: Anchor::Unknown,
            settle_depth: settle_depth.max(1),
            outside_version: None,
            dater: Dater::new(&store, now)?,
            live_due: None,
            store,
        })
    }

    /// Those that have not started, and then the others from lowest to highest.
    pub(super) fn scans(&self) -> &[Scan] {
        self.watch_set.scans()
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
            self.dater.refresh(store)?;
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

    /// Whether the stored tip is not the chain's.
    pub(super) fn is_behind(&self, chain: &Chain) -> bool {
        chain.tip().is_some_and(|tip| tip.height != self.tip_height)
    }

    /// Whether the highest scan has reached the chain's tip, or nothing is watched.
    pub(super) fn is_at_tip(&self, chain: &Chain) -> bool {
        let tip = chain.tip().map(Position::At);
        self.is_anchored() && self.scans().last().is_none_or(|front| Some(front.position) == tip)
    }

    /// Reads the scans again after we have moved or merged some.
    pub(super) fn reload_scans(&mut self) -> Result<(), Error> {
        // Scans that others have added meanwhile wait for the refresh that loads their scripts.
        let newest = self.scans().iter().map(|scan| scan.id).max();
        let mut scans = self.store.scans()?;
        scans.retain(|scan| Some(scan.id) <= newest);
        self.watch_set.set_scans(scans);
        Ok(())
    }

    /// The height up to which every watch is scanned, once all have started.
    pub(super) fn scanned_height(&self) -> Option<u32> {
        self.scans().first().map_or(Some(self.tip_height), |scan| scan.position.height())
    }

    pub(super) fn note_synced(&mut self, now: Now) -> Result<(), Error> {
        self.write_with(now, |ledger, _, _| ledger.note_synced())
    }

    pub(super) fn close_requests(&mut self, done: Requests, now: Now) -> Result<(), Error> {
        if done.mempool.or(done.fees).is_none() {
            return Ok(());
        }
        self.write_with(now, |ledger, store, _| Requests::close(store, ledger, done))
    }
}
