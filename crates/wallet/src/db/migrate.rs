//! Bringing a file that an earlier release wrote up to the present schema.

mod version_1;

use rusqlite::{Transaction, TransactionBehavior};

use super::SCHEMA_VERSION;
use crate::{Store, StoreError};

/// Migrates in one transaction, so that a kill at any point leaves the old version whole.
pub(crate) fn upgrade(store: &Store) -> Result<(), StoreError> {
    let transaction = Transaction::new_unchecked(&store.db, TransactionBehavior::Immediate)?;
    // Another process may have done it while we waited for the lock.
    if store.value::<u32>("PRAGMA user_version", [])? == 1 {
        version_1::migrate(store)?;
    }
    store.db.pragma_update(None, "user_version", SCHEMA_VERSION)?;
    Ok(transaction.commit()?)
}
