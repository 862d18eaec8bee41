//! Bringing a file that an earlier release wrote up to the present schema.

mod version_1;

use super::SCHEMA_VERSION;
use super::sql::Sql;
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
