//! The watches whose keys are in the seed file.

use super::sql::Sql;
use crate::{Added, Result, Store, Watch, WatchId};

/// Whether the keys of `watch` were made here, so that it has no history to wait for.
pub(crate) fn is_new(store: &Store, watch: WatchId) -> Result<bool> {
    store.value("SELECT EXISTS (SELECT 1 FROM accounts WHERE watch = ? AND is_new)", [watch])
}

pub(crate) fn replace(
    store: &Store,
    accounts: &[Added],
    main: WatchId,
    is_new: bool,
) -> Result<()> {
    store.run("DELETE FROM accounts", [])?;
    for account in accounts {
        let row = (account.id, account.id == main, is_new, is_new.then(|| store.file_id()));
        store.run("INSERT INTO accounts VALUES (?, ?, ?, ?, NULL)", row)?;
    }
    Ok(())
}

pub(crate) fn insert_on_trial(store: &Store, watch: WatchId, further: &[String]) -> Result<()> {
    store
        .run("INSERT OR IGNORE INTO accounts VALUES (?, 0, 0, NULL, ?)", (watch, further.join(" ")))
}

/// Ends the trial of one account that has been used. Returns it with the descriptors that follow it.
pub(crate) fn end_trial_of_used(store: &Store) -> Result<Option<(Watch, Vec<String>)>> {
    let clauses = "WHERE w.id IN (SELECT a.watch FROM accounts a JOIN branches b USING (watch)
                                  WHERE further IS NOT NULL AND used > 0) LIMIT 1";
    let Some(watch) = super::watches::select(store, clauses, [])?.pop() else { return Ok(None) };
    let further: String =
        store.value("SELECT further FROM accounts WHERE watch = ?", [watch.id])?;
    store.run("UPDATE accounts SET further = NULL WHERE watch = ?", [watch.id])?;
    Ok(Some((watch, further.split_whitespace().map(str::to_owned).collect())))
}
