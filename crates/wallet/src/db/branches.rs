//! The branches of watched descriptors.

use std::sync::Arc;

use bitcoin::{Address, ScriptBuf};
use rusqlite::Params;

use super::sql::{Columns, Sql};
use crate::events::address_of;
use crate::input::{Branch, spelling};
use crate::lookahead::unusable;
use crate::{BranchId, Lookahead, Result, Store, WatchId};

pub(crate) fn insert(store: &Store, watch: WatchId, branch: &Branch, wide_gap: u32) -> Result<()> {
    let sql = "INSERT INTO branches (watch, descriptor, is_change, wide_gap, file_id) VALUES (?, ?, ?, ?, ?)";
    let row = (watch, branch.to_string(), branch.is_change(), wide_gap, store.file_id());
    store.run(sql, row)
}

/// For another spelling of the same scripts.
pub(crate) fn set_descriptor(store: &Store, id: BranchId, branch: &Branch) -> Result<()> {
    store.run("UPDATE branches SET descriptor = ? WHERE id = ?", (branch.to_string(), id))
}

pub(crate) fn set_wide_gap(store: &Store, id: BranchId, gap: u32) -> Result<()> {
    store.run("UPDATE branches SET wide_gap = ? WHERE id = ?", (gap, id))
}

fn select(store: &Store, clause: &str, params: impl Params) -> Result<Vec<Lookahead>> {
    let select = "SELECT b.id, descriptor, is_change, max(gap, wide_gap), used, paid, derived
                  FROM branches b JOIN watches w ON w.id = watch WHERE ";
    let rows = store.all(&[select, clause].concat(), params, |row| row.try_into())?;
    let parse =
        |(id, descriptor, is_change, gap, used, paid, derived): (_, String, _, _, _, _, _)| {
            let branch = Arc::new(descriptor.parse::<Branch>().map_err(|error| unusable(&error))?);
            Ok(Lookahead { id, branch, is_change, gap, used, paid, derived, unproven: 0 })
        };
    rows.into_iter().map(parse).collect()
}

pub(crate) fn lookahead(store: &Store, id: BranchId) -> Result<Lookahead> {
    Ok(select(store, "b.id = ?", [id])?.pop().ok_or(rusqlite::Error::QueryReturnedNoRows)?)
}

/// The branches of `watch`, oldest first.
pub(crate) fn of_watch(store: &Store, watch: WatchId) -> Result<Vec<Lookahead>> {
    select(store, "watch = ? ORDER BY b.id", [watch])
}

/// The other branch of the same account, whichever watch has it.
pub(crate) fn other_of_account(store: &Store, branch: &Branch) -> Result<Option<Lookahead>> {
    let Some(other) = spelling::other_branch(&branch.to_string()) else { return Ok(None) };
    Ok(select(store, "instr(descriptor, ?) = 1 ORDER BY b.id LIMIT 1", [other + "#"])?.pop())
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

/// Stores a branch's growth, less what another process has stored meanwhile.
pub(crate) fn save_lookahead(
    store: &Store,
    &Lookahead { id, used, paid, derived, .. }: &Lookahead,
    scripts: &[(u32, ScriptBuf)],
) -> Result<()> {
    for (child, script) in scripts {
        store.run(
            "INSERT INTO scripts (script, watch, branch, child)
             SELECT ?1, watch, id, ?3 FROM branches WHERE id = ?2 AND derived <= ?3",
            (script.as_bytes(), id, child),
        )?;
    }
    let sql = "UPDATE branches SET used = max(used, ?), paid = max(paid, ?), derived = max(derived, ?) WHERE id = ?";
    store.run(sql, (used, paid, derived, id))
}
