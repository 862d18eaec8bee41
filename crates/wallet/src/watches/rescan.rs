//! Sending watches back to scan earlier history.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use crate::db::watches::Existing;
use crate::input::Birthday;
use crate::scans::Since;
use crate::{ScanId, Store, StoreError, WatchId, db};

/// The scans made during one call, so that watches with the same start share one.
#[derive(Default)]
pub(super) struct NewScans(BTreeMap<Since, ScanId>);

impl NewScans {
    pub(super) fn starting(&mut self, since: Since, store: &Store) -> Result<ScanId, StoreError> {
        Ok(match self.0.entry(since) {
            Entry::Occupied(scan) => *scan.get(),
            Entry::Vacant(slot) => *slot.insert(db::scans::insert(store, since)?),
        })
    }
}

pub(crate) fn rescan(store: &Store, since: Option<Birthday>) -> Result<(), StoreError> {
    let mut scans = NewScans::default();
    for watch in db::watches::all_existing(store)? {
        send_back(store, &watch, since.map_or(watch.birthday, Since::from), &mut scans)?;
    }
    db::scans::request_reload(store)
}

/// Scans one watch again from its birthday.
pub(crate) fn rescan_watch(store: &Store, id: WatchId) -> Result<(), StoreError> {
    if let Some(watch) = db::watches::existing_by_id(store, id)? {
        send_back(store, &watch, watch.birthday, &mut NewScans::default())?;
    }
    db::scans::request_reload(store)
}

/// Sends the watches that share coins with `leaving` back to its position, since only it looked for their spends.
pub(super) fn hand_over_scan(store: &Store, leaving: WatchId) -> Result<(), StoreError> {
    let sharing = db::watches::sharing_coins_with(store, leaving)?;
    let Some(from) = sharing.iter().find(|watch| watch.id == leaving) else { return Ok(()) };
    let oldest_coin = db::outputs::oldest_height(store, leaving)?;
    let unscanned = from.scanned_height.map_or(0, |height| height + 1);
    let since = Since::from(Birthday::Height(unscanned.max(oldest_coin)));
    let is_ahead = |heir: &&Existing| heir.id != leaving && since.earliest(heir.next) != heir.next;
    let mut scans = NewScans::default();
    sharing.iter().filter(is_ahead).try_for_each(|heir| send_back(store, heir, since, &mut scans))
}

/// Gives a watch a new scan. An existing scan is never moved back, since a node may be advancing it.
pub(super) fn send_back(
    store: &Store,
    watch: &Existing,
    since: Since,
    scans: &mut NewScans,
) -> Result<(), StoreError> {
    let birthday = since.earliest(watch.birthday);
    let scan = scans.starting(since.earliest(watch.next), store)?;
    db::watches::restart(store, watch, birthday, scan)
}
