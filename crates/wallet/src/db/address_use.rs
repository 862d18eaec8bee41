//! How a receiving branch's addresses have been used, which is what a restore depends on.

use bitcoin::Script;

use super::labels::{self, Key};
use super::sql::Sql;
use crate::ledger::PENDING_PLACE;
use crate::{BranchId, Result, Store};

/// Notes that this file has given out addresses, up to `unpaid_run` in a row that nobody has paid.
pub(crate) fn note_addresses_given(store: &Store, branch: BranchId, unpaid_run: u32) -> Result<()> {
    let sql = "UPDATE branches SET restore_gap = max(restore_gap, ?), file_id = ? WHERE id = ?";
    store.run(sql, (unpaid_run, store.file_id(), branch))
}

/// The same for addresses that another file gave out, which may have gone on to give more.
pub(crate) fn note_given_elsewhere(store: &Store, branch: BranchId, unpaid_run: u32) -> Result<()> {
    let sql = "UPDATE branches SET restore_gap = max(restore_gap, ?), file_id = NULL WHERE id = ?";
    store.run(sql, (unpaid_run, branch))
}

/// Whether this file is a copy of the one that last gave out the branch's addresses.
pub(crate) fn is_copy_for(store: &Store, branch: BranchId) -> Result<bool> {
    store.value("SELECT file_id IS NOT ? FROM branches WHERE id = ?", (store.file_id(), branch))
}

/// The highest index that a pending transaction pays.
pub(crate) fn last_pending(store: &Store, branch: BranchId) -> Result<Option<u32>> {
    store.value(
        "SELECT max(child) FROM transactions t CROSS JOIN outputs o ON o.tx = t.id
         CROSS JOIN scripts s ON s.script = o.script WHERE place = ? AND branch = ?",
        (PENDING_PLACE, branch),
    )
}

/// The highest index from `from` on that was handed out, perhaps through a watch that is gone.
pub(crate) fn last_handed_out(store: &Store, branch: BranchId, from: u32) -> Result<Option<u32>> {
    store.value(
        "SELECT max(child) FROM branches b CROSS JOIN scripts s ON s.watch = b.watch AND s.branch = b.id
         CROSS JOIN handed_out USING (script) WHERE b.id = ? AND child >= ?",
        (branch, from),
    )
}

/// The furthest that a paid or given address lies beyond the paid one before it.
pub(crate) fn longest_unpaid_run(store: &Store, branch: BranchId) -> Result<u32> {
    store.value(
        "SELECT coalesce(max(run), 0) FROM (
             SELECT child - lag(child, 1, -1) OVER (ORDER BY child) AS run
             FROM branches b JOIN scripts s ON s.watch = b.watch AND s.branch = b.id
             WHERE b.id = ? AND (child = used - 1 OR EXISTS (SELECT 1 FROM outputs WHERE script = s.script)))",
        [branch],
    )
}

/// Whether `script` was handed out or paid.
pub(crate) fn is_used(store: &Store, script: &Script) -> Result<bool> {
    let sql = "SELECT EXISTS (SELECT 1 FROM handed_out WHERE script = ?1)
                   OR EXISTS (SELECT 1 FROM outputs WHERE script = ?1)";
    store.value(sql, [script.as_bytes()])
}

pub(crate) fn note_handed_out(store: &Store, script: &Script, label: Option<&str>) -> Result<()> {
    store.run("INSERT OR IGNORE INTO handed_out VALUES (?)", [script.as_bytes()])?;
    label.map_or(Ok(()), |label| labels::set(store, &Key::of_script(script), Some(label)))
}

/// Whether `script` was unused when it was handed out here, as an address or as change.
pub(crate) fn was_handed_out(store: &Store, script: &Script) -> Result<bool> {
    store.value("SELECT EXISTS (SELECT 1 FROM handed_out WHERE script = ?)", [script.as_bytes()])
}
