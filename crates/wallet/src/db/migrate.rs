//! Bringing a file that an earlier release wrote up to the present schema.

mod version_1;

use super::sql::Sql;
use super::{SCHEMA, SCHEMA_VERSION};
use crate::{Result, Store};

/// Migrates in one transaction, so that a kill at any point leaves the old version whole.
pub(super) fn upgrade(store: &Store) -> Result<()> {
    let version = || store.value::<u32>("PRAGMA user_version", []);
    if version()? >= SCHEMA_VERSION {
        return Ok(());
    }
    store.transact(|| {
        // Another process may have done it while we waited for the lock.
        if version()? == 1 {
            version_1::migrate(store)?;
        }
        Ok(store.connection().pragma_update(None, "user_version", SCHEMA_VERSION)?)
    })
}

/// Makes the tables, indexes and triggers of the schema that the file lacks.
fn create_missing(store: &Store) -> Result<()> {
    let if_missing = |sql: String, kind| sql.replace(kind, &format!("{kind} IF NOT EXISTS"));
    let kinds = ["CREATE TABLE", "CREATE INDEX", "CREATE TRIGGER"];
    Ok(store.connection().execute_batch(&kinds.into_iter().fold(SCHEMA.into(), if_missing))?)
}
