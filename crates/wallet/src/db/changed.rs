//! The table `changed`, from which a reader learns what it must read again.

use bitcoin::Txid;

use super::sql::{Columns, Sql, Wire};
use crate::{Result, Store};

/// Stands for one state of the stored transactions and their confirmations.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Revision {
    last_change: i64,
    /// Covers the transactions that were first stored as confirmed.
    last_event: u64,
    tip_height: u32,
}

pub(crate) fn revision(store: &Store) -> Result<Revision> {
    let (last_event, tip_height) = (store.last_event_id()?, store.tip_height()?);
    Ok(Revision { last_change: last_id(store)?, last_event, tip_height })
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
