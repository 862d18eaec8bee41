//! The watches whose keys are in the seed file.

use super::sql::Sql;
use crate::{Added, Result, Store, WatchId};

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
        store.run("INSERT INTO accounts VALUES (?, ?, ?, ?)", row)?;
    }
    Ok(())
}
