//! The table `changed`, from which a reader learns what it must read again.

use std::collections::BTreeSet;

use bitcoin::Txid;

use super::sql::{Columns, Json, Sql, Wire};
use super::wallet;
use crate::{Result, Store};

/// Past so many events, a reader does better to read everything again.
const MAX_EVENTS: u64 = 10_000;

/// Stands for one state of the stored transactions and their confirmations.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Revision {
    last_change: i64,
    /// Covers the transactions that were first stored as confirmed.
    last_event: u64,
    tip_height: u32,
    reload_count: i64,
}

pub(crate) fn revision(store: &Store) -> Result<Revision> {
    let (last_event, tip_height) = (store.last_event_id()?, store.tip_height()?);
    let reload_count = wallet::reload_count(store)?;
    Ok(Revision { last_change: last_id(store)?, last_event, tip_height, reload_count })
}

/// The transactions that changed since `revision`, unless those are too many to tell, or watches
/// were removed or sent back.
pub(super) fn since(store: &Store, revision: Revision) -> Result<Option<BTreeSet<Txid>>> {
    let is_all = wallet::reload_count(store)? != revision.reload_count
        || store.count_events(revision.last_event)? > MAX_EVENTS;
    let Some(changed) = after(store, revision.last_change)?.filter(|_| !is_all) else {
        return Ok(None);
    };
    let sql = "SELECT body -> 'txid' FROM events WHERE id > ? AND body ->> 'txid' IS NOT NULL";
    let announced: Vec<Json<Txid>> = store.values(sql, [revision.last_event.cast_signed()])?;
    Ok(Some(announced.into_iter().map(|Json(txid)| txid).chain(changed).collect()))
}

pub(super) fn note(store: &Store, txid: Txid) -> Result<()> {
    store.run("INSERT INTO changed (txid) VALUES (?)", [Wire(txid)])
}

pub(crate) fn last_id(store: &Store) -> Result<i64> {
    store.value("SELECT coalesce(max(id), 0) FROM changed", [])
}

/// The transactions that changed after the entry `id`, unless the table no longer reaches back to it.
pub(crate) fn after(store: &Store, id: i64) -> Result<Option<Vec<Txid>>> {
    let txids = store.all("SELECT txid FROM changed WHERE id > ?", [id], |row| row.wire(0))?;
    Ok((id + txids.len() as i64 == last_id(store)?).then_some(txids))
}
