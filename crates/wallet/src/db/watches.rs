//! The stored watches.

use rusqlite::Params;

use super::scans::read_progress;
use super::sql::Sql;
use crate::input::Birthday;
use crate::{Result, ScanId, ScanProgress, Since, Store, Watch, WatchId};

/// The watches that `clauses` select from `watches AS w`.
pub(super) fn select(store: &Store, clauses: &str, params: impl Params) -> Result<Vec<Watch>> {
    let select = "SELECT w.id, target, label, max(height, first_height - 1)
                  FROM watches w JOIN scans s ON s.id = scan ";
    store.all(&[select, clauses].concat(), params, |row| {
        let (id, target, label, scanned_height) = row.try_into()?;
        Ok(Watch { id, target, label, scanned_height })
    })
}

/// The watches of descriptors and keys.
pub(crate) fn with_branches(store: &Store) -> Result<Vec<Watch>> {
    select(store, "WHERE w.id IN (SELECT watch FROM branches) ORDER BY w.id", [])
}

/// What decides whether, and from where, a watch is scanned again.
pub(crate) struct WatchState {
    pub(crate) id: WatchId,
    pub(crate) gap: u32,
    pub(crate) birthday: Since,
    pub(crate) is_partial: bool,
    pub(crate) is_provisional: bool,
    /// Where scanning it goes on from.
    pub(crate) next: Since,
    pub(crate) scanned_height: Option<u32>,
}

fn states_where(store: &Store, clause: &str, params: impl Params) -> Result<Vec<WatchState>> {
    let select = "SELECT w.id, gap, birthday_height, birthday_time, is_partial, first_height,
                      since_height, since_time, height, hash, is_provisional
                  FROM watches w JOIN scans s ON s.id = scan WHERE ";
    store.all(&[select, clause].concat(), params, |row| {
        let (next, scanned_height) = match read_progress(row, 6)? {
            ScanProgress::Before(since) => (since, None),
            ScanProgress::At(block) => {
                let next = (block.height + 1).max(row.get(5)?);
                (Birthday::Height(next).into(), Some(next - 1))
            }
        };
        Ok(WatchState {
            id: row.get(0)?,
            gap: row.get(1)?,
            birthday: Since { height: row.get(2)?, time: row.get(3)? },
            is_partial: row.get(4)?,
            is_provisional: row.get(10)?,
            next,
            scanned_height,
        })
    })
}

pub(crate) fn states(store: &Store) -> Result<Vec<WatchState>> {
    states_where(store, "TRUE", [])
}

pub(crate) fn state(store: &Store, id: WatchId) -> Result<Option<WatchState>> {
    Ok(states_where(store, "w.id = ?", [id])?.pop())
}

/// The watches that hold a script of `watch` with a confirmed payment, itself included.
pub(crate) fn sharing_coins_with(store: &Store, watch: WatchId) -> Result<Vec<WatchState>> {
    let clause = "w.id IN (
                      SELECT other.watch FROM scripts mine JOIN scripts other USING (script)
                      WHERE mine.watch = ? AND EXISTS (
                          SELECT 1 FROM outputs o WHERE o.script = mine.script AND height IS NOT NULL))";
    states_where(store, clause, [watch])
}

pub(crate) fn of_scan(store: &Store, scan: ScanId) -> Result<Vec<WatchId>> {
    store.values("SELECT id FROM watches WHERE scan = ?", [scan])
}

pub(crate) fn with_label(store: &Store, label: &str) -> Result<Vec<WatchId>> {
    store.values("SELECT id FROM watches WHERE label = ?", [label])
}

pub(crate) fn with_id_or_target(
    store: &Store,
    id: Option<i64>,
    target: Option<&str>,
) -> Result<Vec<WatchId>> {
    let sql =
        "SELECT id FROM watches WHERE id = ? UNION ALL SELECT id FROM watches WHERE target = ?";
    store.values(sql, (id, target))
}

/// A watch to insert.
pub(crate) struct NewRow<'a> {
    pub(crate) target: &'a str,
    pub(crate) label: Option<&'a str>,
    pub(crate) gap: u32,
    pub(crate) birthday: Since,
    pub(crate) now: i64,
    pub(crate) scan: ScanId,
    pub(crate) history_height: u32,
}

pub(crate) fn insert(store: &Store, row: &NewRow<'_>) -> Result<WatchId> {
    let NewRow { target, label, gap, birthday, now, scan, history_height } = *row;
    let sql = "INSERT INTO watches (target, label, gap, birthday_height, birthday_time, added_at, scan, history_height)
               VALUES (?, ?, ?, ?, ?, ?, ?, ?)";
    let row = (target, label, gap, birthday.height, birthday.time, now, scan, history_height);
    store.insert(sql, row).map(WatchId)
}

pub(crate) fn delete(store: &Store, id: WatchId) -> Result<()> {
    store.run("DELETE FROM watches WHERE id = ?", [id])
}

/// Returns false, and changes nothing, if another watch has that target.
pub(crate) fn set_target(store: &Store, id: WatchId, target: &str) -> Result<bool> {
    store.changes_any("UPDATE OR IGNORE watches SET target = ? WHERE id = ?", (target, id))
}

pub(crate) fn set_label(store: &Store, id: WatchId, label: &str) -> Result<()> {
    store.run("UPDATE watches SET label = ? WHERE id = ?", (label, id))
}

/// A wider gap may bring further used addresses to light.
pub(crate) fn set_gap(store: &Store, id: WatchId, gap: u32) -> Result<()> {
    store.run("UPDATE watches SET gap = ?, was_caught_up = 0 WHERE id = ?", (gap, id))
}

/// Whether the used addresses of the watch have all been known at some time.
pub(crate) fn was_caught_up(store: &Store, id: WatchId) -> Result<bool> {
    store.value("SELECT EXISTS (SELECT 1 FROM watches WHERE id = ? AND was_caught_up)", [id])
}

pub(crate) fn note_caught_up(store: &Store, id: WatchId) -> Result<()> {
    store.run("UPDATE watches SET was_caught_up = 1 WHERE id = ?", [id])
}

/// Notes that `target` may have history before its birthday. Returns whether that is a change.
pub(crate) fn set_partial(store: &Store, target: &str, is_provisional: bool) -> Result<bool> {
    let sql = "UPDATE watches SET is_partial = 1, is_provisional = ?
               WHERE target = ? AND NOT is_partial AND birthday_height IS NOT 0";
    store.changes_any(sql, (is_provisional, target))
}

pub(crate) fn clear_partial(store: &Store, id: WatchId) -> Result<()> {
    let sql = "UPDATE watches SET is_partial = 0, is_provisional = 0 WHERE id = ?";
    store.run(sql, [id])
}

pub(crate) fn lower_history_height(store: &Store, height: u32) -> Result<()> {
    let sql = "UPDATE watches SET history_height = ?1 WHERE history_height > ?1";
    store.run(sql, [height])
}

/// Moves `watch` to `scan`, and notes how far it had been scanned.
pub(crate) fn restart(
    store: &Store,
    watch: &WatchState,
    birthday: Since,
    scan: ScanId,
) -> Result<()> {
    let sql =
        "UPDATE watches SET birthday_height = ?, birthday_time = ?, scan = ?, first_height = 0,
             resume_height = max(resume_height, ?), is_live = 0 WHERE id = ?";
    let resume_height = watch.scanned_height.unwrap_or(0);
    store.run(sql, (birthday.height, birthday.time, scan, resume_height, watch.id))
}

/// The watch of a target in canonical form.
pub(crate) fn state_of_target(store: &Store, target: &str) -> Result<Option<WatchState>> {
    Ok(states_where(store, "target = ?", [target])?.pop())
}
