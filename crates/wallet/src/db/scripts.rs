//! The watched scripts, and whose they are.

use bitcoin::{Script, ScriptBuf};

use super::labels::label_of;
use super::sql::{Columns, Sql};
use crate::{BranchId, Holder, Result, ScanId, Store, WatchId};

/// The oldest watch that holds a script.
#[derive(Default)]
pub(crate) struct OldestWatch {
    pub(crate) watch: Option<WatchId>,
    pub(crate) label: Option<String>,
    pub(crate) is_change: bool,
    pub(crate) history_height: u32,
    pub(crate) history_time: Option<i64>,
    /// How far the script's history is known without a gap, by this watch or another.
    pub(crate) known_height: Option<u32>,
}

/// A watched script, with what its watch says about scanning for it.
pub(crate) struct StoredScript {
    pub(crate) id: i64,
    pub(crate) script: ScriptBuf,
    /// Its branch and its index there, unless it is a fixed address.
    pub(crate) child: Option<(BranchId, u32)>,
    pub(crate) scan: ScanId,
    pub(crate) first_height: u32,
    pub(crate) is_partial: bool,
}

/// Visits the scripts with ids above `last`, oldest first, without holding them all in memory.
pub(crate) fn for_each_after(
    store: &Store,
    last: i64,
    mut visit: impl FnMut(StoredScript) -> Result<()>,
) -> Result<()> {
    let sql = "SELECT s.id, script, branch, child, scan, first_height, is_partial
               FROM scripts s JOIN watches w ON w.id = watch WHERE s.id > ? ORDER BY s.id";
    let mut statement = store.connection().prepare_cached(sql)?;
    let mut rows = statement.query([last])?;
    while let Some(row) = rows.next()? {
        visit(StoredScript {
            id: row.get(0)?,
            script: row.script(1)?,
            child: Option::zip(row.get(2)?, row.get(3)?),
            scan: row.get(4)?,
            first_height: row.get(5)?,
            is_partial: row.get(6)?,
        })?;
    }
    Ok(())
}

/// Stores the one script of a watch that has no descriptor.
pub(crate) fn insert_fixed(store: &Store, watch: WatchId, script: &Script) -> Result<()> {
    let sql = "INSERT INTO scripts (script, watch) VALUES (?, ?)";
    store.run(sql, (script.as_bytes(), watch))
}

pub(crate) fn highest_id(store: &Store) -> Result<u64> {
    store.value("SELECT coalesce(max(id), 0) FROM scripts", []).map(i64::cast_unsigned)
}

/// The id that `script` has in each watch that holds it, except one that only a wait has added.
pub(crate) fn holders(store: &Store, script: &Script) -> Result<Vec<(u64, WatchId)>> {
    let sql = "SELECT s.id, watch FROM scripts s JOIN watches w ON w.id = watch
               WHERE script = ? AND NOT is_provisional";
    store.all(sql, [script.as_bytes()], |row| {
        Ok((row.get::<_, i64>(0)?.cast_unsigned(), row.get(1)?))
    })
}

pub(crate) fn count(store: &Store) -> Result<u64> {
    store.value("SELECT count(*) FROM scripts", []).map(i64::cast_unsigned)
}

/// The watch, branch and index that derive `script`. Among overlapping watches, prefers one that
/// can sign, and then one that knows key origins.
pub(crate) fn derivation(
    store: &Store,
    script: &Script,
) -> Result<Option<(WatchId, BranchId, u32)>> {
    let sql = "SELECT s.watch, s.branch, s.child
               FROM scripts s JOIN branches b ON b.id = s.branch WHERE script = ?
               ORDER BY s.watch NOT IN (SELECT watch FROM accounts), instr(b.descriptor, '[') = 0, s.id";
    store.first(sql, [script.as_bytes()], |row| row.try_into())
}

pub(crate) fn holder_of(store: &Store, script: &Script) -> Result<Option<Holder>> {
    let sql = concat!(
        "SELECT w.id, coalesce(",
        label_of!(addr "?1"),
        ", w.label),
                   w.id IN (SELECT watch FROM accounts) AS has_key
               FROM scripts s JOIN watches w ON w.id = s.watch WHERE script = ?1
               ORDER BY has_key DESC, s.id"
    );
    store.first(sql, [script.as_bytes()], |row| {
        Ok(Holder { watch: row.get(0)?, label: row.get(1)?, has_key: row.get(2)? })
    })
}

pub(crate) fn oldest_watch(store: &Store, script: &Script) -> Result<OldestWatch> {
    let owners = store.all(
        concat!(
            "SELECT w.id, coalesce(",
            label_of!(addr "s.script"),
            ", w.label),
             coalesce(b.is_change, 0), history_height, history_time,
             iif(is_partial, NULL, max(scans.height, first_height - 1))
         FROM scripts s JOIN watches w ON w.id = s.watch JOIN scans ON scans.id = w.scan
         LEFT JOIN branches b ON b.id = s.branch WHERE s.script = ? ORDER BY s.id"
        ),
        [script.as_bytes()],
        |row| {
            let (watch, label, is_change, history_height, history_time, known_height) =
                row.try_into()?;
            Ok(OldestWatch { watch, label, is_change, history_height, history_time, known_height })
        },
    )?;
    let known_height = owners.iter().filter_map(|owner| owner.known_height).max();
    Ok(OldestWatch { known_height, ..owners.into_iter().next().unwrap_or_default() })
}
