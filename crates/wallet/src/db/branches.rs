//! The branches of watched descriptors.

use bitcoin::{Address, ScriptBuf};

use super::sql::{Columns, Sql};
use crate::events::address_of;
use crate::input::Branch;
use crate::lookahead::{Lookahead, unusable};
use crate::{BranchId, Result, Store, WatchId};

pub(crate) fn insert(store: &Store, watch: WatchId, branch: &Branch, wide_gap: u32) -> Result<()> {
    let sql = "INSERT INTO branches (watch, descriptor, is_change, wide_gap, file_id) VALUES (?, ?, ?, ?, ?)";
    let row = (watch, branch.to_string(), branch.is_change(), wide_gap, store.file_id());
    store.run(sql, row)
}

/// The branches of `watch`, oldest first, each with whether it is for change.
pub(crate) fn of_watch(store: &Store, watch: WatchId) -> Result<Vec<(BranchId, bool)>> {
    let sql = "SELECT id, is_change FROM branches WHERE watch = ? ORDER BY id";
    store.all(sql, [watch], |row| row.try_into())
}

/// The first branch whose descriptor starts with `prefix`.
pub(crate) fn starting_with(store: &Store, prefix: &str) -> Result<Option<BranchId>> {
    let sql = "SELECT id FROM branches WHERE instr(descriptor, ?) = 1";
    store.first(sql, [prefix], |row| row.get(0))
}

pub(crate) fn descriptor_watches(store: &Store) -> Result<Vec<WatchId>> {
    store.values("SELECT DISTINCT watch FROM branches", [])
}

/// At most two of the watches that have a receiving branch: enough to tell one from several.
pub(crate) fn some_receiving_watches(store: &Store) -> Result<Vec<WatchId>> {
    let sql = "SELECT DISTINCT watch FROM branches WHERE NOT is_change LIMIT 2";
    store.values(sql, [])
}

pub(crate) fn first_addresses(store: &Store, watch: WatchId, count: u32) -> Result<Vec<Address>> {
    let scripts = store.all(
        "SELECT script FROM branches b JOIN scripts s ON s.watch = b.watch AND s.branch = b.id
         WHERE b.watch = ?1 AND child < ?2
           AND (NOT is_change OR NOT EXISTS (SELECT 1 FROM branches WHERE watch = ?1 AND NOT is_change))
         ORDER BY b.id, child",
        (watch, count),
        |row| row.script(0),
    )?;
    Ok(scripts.iter().filter_map(|script| address_of(script, store.network())).collect())
}

pub(crate) fn lookahead(store: &Store, id: BranchId) -> Result<Lookahead> {
    let sql = "SELECT descriptor, max(gap, wide_gap), used, derived FROM branches b JOIN watches w ON w.id = watch WHERE b.id = ?";
    let row: Option<(String, _, _, _)> = store.first(sql, [id], |row| row.try_into())?;
    let (descriptor, gap, used, derived) = row.ok_or(rusqlite::Error::QueryReturnedNoRows)?;
    let branch = descriptor.parse::<Branch>().map_err(|error| unusable(&error))?;
    Ok(Lookahead { id, branch, gap, used, derived, unproven: 0 })
}

/// Stores a branch's growth, less what another process has stored meanwhile.
pub(crate) fn save_lookahead(
    store: &Store,
    &Lookahead { id, used, derived, .. }: &Lookahead,
    scripts: &[(u32, ScriptBuf)],
) -> Result<()> {
    for (child, script) in scripts {
        store.run(
            "INSERT INTO scripts (script, watch, branch, child)
             SELECT ?1, watch, id, ?3 FROM branches WHERE id = ?2 AND derived <= ?3",
            (script.as_bytes(), id, child),
        )?;
    }
    let sql = "UPDATE branches SET used = max(used, ?), derived = max(derived, ?) WHERE id = ?";
    store.run(sql, (used, derived, id))
}
