//! The stored scans.

use bloomlight_chain::BlockId;
use rusqlite::Row;

use super::sql::{Columns, Sql, Wire};
use crate::input::Birthday;
use crate::{LiveStart, Result, Scan, ScanId, ScanProgress, Since, Store};

/// Reads `since_height, since_time, height, hash`, starting at column `first`.
pub(super) fn read_progress(row: &Row<'_>, first: usize) -> rusqlite::Result<ScanProgress> {
    Ok(match (row.get(first + 2)?, row.optional_wire(first + 3)?) {
        (Some(height), Some(hash)) => ScanProgress::At(BlockId { height, hash }),
        _ => ScanProgress::Before(Since { height: row.get(first)?, time: row.get(first + 1)? }),
    })
}

pub(crate) fn all(store: &Store) -> Result<Vec<Scan>> {
    let sql = "SELECT id, start_height, live_from,
                   NOT EXISTS (SELECT 1 FROM watches WHERE scan = scans.id AND is_live = 0),
                   since_height, since_time, height, hash
               FROM scans ORDER BY height, id";
    store.all(sql, [], |row| {
        Ok(Scan {
            id: row.get(0)?,
            start_height: row.get(1)?,
            live_from: row.get(2)?,
            is_live: row.get(3)?,
            progress: read_progress(row, 4)?,
        })
    })
}

/// Where the new blocks begin for those watches of `scan` that are not live yet.
pub(crate) fn live_starts(store: &Store, scan: ScanId) -> Result<Vec<LiveStart>> {
    let sql = "SELECT DISTINCT max(history_height, resume_height), history_time FROM watches
               WHERE scan = ? AND is_live = 0";
    store.all(sql, [scan], |row| Ok(LiveStart { height: row.get(0)?, time: row.get(1)? }))
}

pub(crate) fn move_to(store: &Store, scan: ScanId, block: BlockId) -> Result<()> {
    let sql = "UPDATE scans SET start_height = iif(height IS NULL, ?1, start_height), height = ?1,
                   hash = ?2, since_height = NULL, since_time = NULL WHERE id = ?3";
    store.run(sql, (block.height, Wire(block.hash), scan))
}

/// Has every scan go over the blocks above `block` again. That includes those yet to start: after a
/// rescan, one may be set to begin above `block` because its watches had been scanned that far.
pub(crate) fn rewind(store: &Store, block: BlockId) -> Result<()> {
    store.run(
        "UPDATE scans SET height = ?1, hash = ?2, start_height = min(start_height, ?1) WHERE height > ?1",
        (block.height, Wire(block.hash)),
    )?;
    let sql =
        "UPDATE scans SET since_height = min(coalesce(since_height, ?1), ?1) WHERE height IS NULL";
    let next = [block.height + 1];
    store.run(sql, next)?;
    store.run("UPDATE scans SET live_from = ?1 WHERE live_from > ?1", next)?;
    let sql = "UPDATE watches SET first_height = min(first_height, ?1), resume_height = min(resume_height, ?1 - 1)
               WHERE first_height > ?1 OR resume_height >= ?1";
    store.run(sql, next)
}

/// Hands the watches of `from` to `into`, which must not be further on. It looks for them
/// only from the first block that `from` had yet to scan.
pub(crate) fn merge(store: &Store, from: &Scan, into: ScanId) -> Result<()> {
    store.run(
        "UPDATE watches SET scan = ?, first_height = max(first_height, ?) WHERE scan = ?",
        (into, from.next_height().unwrap_or(0), from.id),
    )?;
    store.run(
        "UPDATE scans SET live_from = coalesce(min(live_from, ?1), live_from, ?1),
             start_height = iif(height = ?2, min(start_height, ?3), start_height)
         WHERE id = ?4",
        (from.live_from, from.progress.height(), from.start_height, into),
    )?;
    store.run("DELETE FROM scans WHERE id = ?", [from.id])
}

/// Has the scans above `scan` also look for its watches after `block`, and starts one there,
/// without watches of its own. With no `block`, notes that the watches need none of that.
pub(crate) fn go_live(store: &Store, scan: ScanId, block: Option<BlockId>) -> Result<()> {
    store.run("UPDATE watches SET is_live = 1 WHERE scan = ? AND is_live = 0", [scan])?;
    let Some(block) = block else { return Ok(()) };
    let sql = "UPDATE scans SET live_from = min(coalesce(live_from, ?1), ?1) WHERE id = ?2";
    store.run(sql, (block.height + 1, scan))?;
    let ahead = insert(store, Birthday::Height(block.height + 1).into())?;
    move_to(store, ahead, block)
}

/// Ends a scan if it has no watches of its own, and returns whether it did.
pub(crate) fn end_if_empty(store: &Store, scan: ScanId) -> Result<bool> {
    let sql =
        "DELETE FROM scans WHERE id = ?1 AND NOT EXISTS (SELECT 1 FROM watches WHERE scan = ?1)";
    let is_ended = store.changes_any(sql, [scan])?;
    if is_ended {
        request_reload(store)?;
    }
    Ok(is_ended)
}

pub(crate) fn insert(store: &Store, since: Since) -> Result<ScanId> {
    let sql = "INSERT INTO scans (since_height, since_time) VALUES (?, ?)";
    store.insert(sql, (since.height, since.time)).map(ScanId)
}

/// Drops scans that serve no watch, and tells a running node to reload.
pub(crate) fn request_reload(store: &Store) -> Result<()> {
    store.run(
        "WITH needed AS (SELECT * FROM scans WHERE EXISTS (SELECT 1 FROM watches WHERE scan = scans.id))
         DELETE FROM scans WHERE id NOT IN (SELECT id FROM needed) AND NOT EXISTS (
             SELECT 1 FROM needed WHERE live_from IS NOT NULL AND height < scans.height)",
        [],
    )?;
    store.run("UPDATE wallet SET reload_count = reload_count + 1", [])
}
