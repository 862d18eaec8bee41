//! The one row that describes the wallet as a whole.

use bitcoin::BlockHash;
use bitcoin::hashes::Hash;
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
    let block = |entry: &[u8]| {
        let (height, hash) = entry.split_first_chunk()?;
        Some(BlockId {
            height: u32::from_le_bytes(*height),
            hash: BlockHash::from_slice(hash).ok()?,
        })
    };
    let locator: Option<_> = bytes.chunks(36).map(block).collect();
    locator.ok_or_else(|| StoreError::Damaged("the scan position is cut short".into()))
}

pub(crate) fn set_locator(store: &Store, locator: &[BlockId]) -> Result<()> {
    let entry =
        |block: &BlockId| block.height.to_le_bytes().into_iter().chain(block.hash.to_byte_array());
    let bytes: Vec<u8> = locator.iter().flat_map(entry).collect();
    store.run("UPDATE wallet SET locator = ?", [bytes])
}
