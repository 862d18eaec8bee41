//! The one row that describes the wallet as a whole.

use bitcoin::consensus::{deserialize, serialize};
use bloomlight_chain::BlockId;

use super::sql::Sql;
use crate::spend::Moment;
use crate::{Result, Store, StoreError};

pub(crate) fn set_tip_height(store: &Store, height: u32) -> Result<()> {
    store.run("UPDATE wallet SET tip_height = ?", [height])
}

/// An unknown time counts as the earliest, which ends no timelock.
pub(crate) fn set_median_time(store: &Store, time: Option<u32>) -> Result<()> {
    store.run("UPDATE wallet SET median_time = ?", [time.unwrap_or(0)])
}

pub(crate) fn tip(store: &Store) -> Result<Moment> {
    Ok(Moment {
        height: store.tip_height()?,
        time: store.value("SELECT median_time FROM wallet", [])?,
    })
}

/// A height that the chain is known to have reached, even before any header is fetched.
pub(crate) fn known_tip(store: &Store) -> Result<u32> {
    Ok(store.tip_height()?.max(store.params()?.last_checkpoint().height))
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
