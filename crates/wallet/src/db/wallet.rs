//! The one row that describes the wallet as a whole.

use bitcoin::consensus::{deserialize, serialize};
use bloomlight_chain::BlockId;

use super::sql::Sql;
use crate::{Result, Store, StoreError};

pub(crate) fn set_tip_height(store: &Store, height: u32) -> Result<()> {
    store.run("UPDATE wallet SET tip_height = ?", [height])
}

/// Counts the removals and rescans, after which a running node must reload its watches.
pub(crate) fn reload_count(store: &Store) -> Result<i64> {
    store.value("SELECT reload_count FROM wallet", [])
}

pub(crate) fn locator(store: &Store) -> Result<Vec<BlockId>> {
    let bytes: Vec<u8> = store.value("SELECT locator FROM wallet", [])?;
    let block = |entry| deserialize(entry).ok().map(|(height, hash)| BlockId { height, hash });
    let locator: Option<_> = bytes.chunks(36).map(block).collect();
    locator.ok_or_else(|| StoreError::Damaged("the scan position is cut short".into()))
}

pub(crate) fn set_locator(store: &Store, locator: &[BlockId]) -> Result<()> {
    let bytes: Vec<u8> = locator.iter().flat_map(|it| serialize(&(it.height, it.hash))).collect();
    store.run("UPDATE wallet SET locator = ?", [bytes])
}
