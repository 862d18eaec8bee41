//! Scanning watches again from an earlier block.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use crate::db::watches::WatchState;
use crate::input::Birthday;
use crate::scans::Since;
use crate::{Result, ScanId, Store, WatchId, db};

/// The scans made during one call, so that watches with the same start share one.
#[derive(Default)]
pub(super) struct NewScans(BTreeMap<Since, ScanId>);

impl NewScans {
    pub(super) fn starting(&mut self, since: Since, store: &Store) -> Result<ScanId> {
        Ok(match self.0.entry(since) {
            Entry::Occupied(scan) => *scan.get(),
            Entry::Vacant(slot) => *slot.insert(db::scans::insert(store, since)?),
        })
    }
}

pub(crate) fn rescan(store: &Store, since: Option<Birthday>) -> Result<()> {
    let mut scans = NewScans::default();
    let known_tip = db::wallet::known_tip(store)?;
    for watch in db::watches::states(store)? {
        if watch.scanned_height >= Some(known_tip) {
            db::watches::note_caught_up(store, watch.id)?;
        }
        restart_from(store, &watch, since.map_or(watch.birthday, Since::from), &mut scans)?;
    }
    db::scans::request_reload(store)
}

/// Scans one watch again, from `since` or else from its birthday.
pub(crate) fn rescan_watch(store: &Store, id: WatchId, since: Option<Birthday>) -> Result<()> {
    if let Some(watch) = db::watches::state(store, id)? {
        restart_from(
            store,
            &watch,
            since.map_or(watch.birthday, Since::from),
            &mut NewScans::default(),
        )?;
    }
    db::scans::request_reload(store)
}

/// Before `leaving` is removed, restarts from its position the watches that share its coins.
///
/// A watch with a later birthday never found those coins itself, so it has not looked for their spends.
pub(super) fn restart_sharers(store: &Store, leaving: WatchId) -> Result<()> {
    let sharing = db::watches::sharing_coins_with(store, leaving)?;
    let Some(from) = sharing.iter().find(|watch| watch.id == leaving) else { return Ok(()) };
    let oldest_coin = db::outputs::oldest_height(store, leaving)?;
    let unscanned = from.scanned_height.map_or(0, |height| height + 1);
    let since = Since::from(Birthday::Height(unscanned.max(oldest_coin)));
    let is_ahead =
        |other: &&WatchState| other.id != leaving && since.earliest(other.next) != other.next;
    let mut scans = NewScans::default();
    sharing
        .iter()
        .filter(is_ahead)
        .try_for_each(|other| restart_from(store, other, since, &mut scans))
}

/// Gives a watch a new scan. An existing scan is never moved back, since a node may be advancing it.
pub(super) fn restart_from(
    store: &Store,
    watch: &WatchState,
    since: Since,
    scans: &mut NewScans,
) -> Result<()> {
    let birthday = since.earliest(watch.birthday);
    let scan = scans.starting(since.earliest(watch.next), store)?;
    db::watches::restart(store, watch, birthday, scan)
}
