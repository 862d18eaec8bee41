//! The SQLite connection: opening it, and its transactions.

use std::path::{Path, PathBuf};
use std::time::Duration;

use bitcoin::Network;
use bloomlight_chain::parse_network;
use rusqlite::config::DbConfig;
use rusqlite::{Connection, OpenFlags, Transaction, TransactionBehavior, TransactionState};

use super::SCHEMA_VERSION;
use super::create::initialise;
use super::file_id::FileId;
use super::sql::Json;
use crate::{Result, StoreError};

pub(super) const FILE_NAME: &str = "wallet.sqlite";
/// "Blom", which tells our files from other SQLite files and from emptied ones.
pub(super) const APPLICATION_ID: u32 = 0x426c_6f6d;
/// How long to wait for another process's commit.
const BUSY_TIMEOUT: Duration = Duration::from_secs(60);

/// An open wallet file.
#[derive(Debug)]
pub(crate) struct Database {
    pub(super) connection: Connection,
    pub(crate) network: Network,
    /// The schema version that the file had when it was opened.
    pub(super) opened_version: u32,
    /// None in memory.
    file: Option<(PathBuf, FileId)>,
}

impl Database {
    pub(crate) fn open(directory: &Path) -> Result<Self> {
        if directory.is_file() {
            return Err(StoreError::NotADirectory(directory.to_owned()));
        }
        let path = directory.join(FILE_NAME);
        if matches!(path.try_exists(), Ok(false)) {
            return Err(StoreError::Missing(directory.to_owned()));
        }
        // SQLite would take an emptied file for a new one, and delete the log beside it.
        if path.metadata().is_ok_and(|file| file.len() == 0) {
            return Err(StoreError::Damaged("it is empty".into()));
        }
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let db = Connection::open_with_flags(&path, flags)?;
        Self::configure(db, FileId::of(&path).map(|id| (path, id)))
    }

    pub(crate) fn in_memory(network: Network, filter_tweak: u32) -> Result<Self> {
        let db = Connection::open_in_memory()?;
        initialise(&db, network, filter_tweak.into(), filter_tweak)?;
        Self::configure(db, None)
    }

    fn configure(db: Connection, file: Option<(PathBuf, FileId)>) -> Result<Self> {
        db.busy_timeout(BUSY_TIMEOUT)?;
        let pragma = |name| db.pragma_query_value(None, name, |row| row.get::<_, u32>(0));
        if pragma("application_id")? != APPLICATION_ID {
            return Err(StoreError::Damaged("it is not a Bloomlight wallet".into()));
        }
        let version = pragma("user_version")?;
        if version > SCHEMA_VERSION {
            return Err(StoreError::Newer(version));
        }
        db.execute_batch(
            "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA foreign_keys = ON;
             PRAGMA temp_store = MEMORY; PRAGMA cache_size = -12000; PRAGMA wal_autocheckpoint = 250;",
        )?;
        db.set_prepared_statement_cache_capacity(96);
        // Otherwise SQLite plans a statement again whenever a bound value might suggest another index.
        db.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
        let name: String = db.query_row("SELECT network FROM wallet", [], |row| row.get(0))?;
        let network =
            parse_network(&name).map_err(|error| StoreError::Damaged(error.to_string()))?;
        Ok(Self { connection: db, network, opened_version: version, file })
    }

    /// Runs `change` under the write lock, and commits if it succeeds.
    pub(crate) fn write<T, E: From<StoreError>>(
        &self,
        change: impl FnOnce() -> Result<T, E>,
    ) -> Result<T, E> {
        let transaction =
            Transaction::new_unchecked(&self.connection, TransactionBehavior::Immediate)
                .map_err(StoreError::from)?;
        let result = change()?;
        transaction.commit().map_err(StoreError::from)?;
        Ok(result)
    }

    /// Runs `change` as part of the write that is open, or else in one of its own.
    pub(crate) fn join_write<T>(&self, change: impl FnOnce() -> Result<T>) -> Result<T> {
        let is_open = self.connection.transaction_state(None::<&str>)? == TransactionState::Write;
        if is_open { change() } else { self.write(change) }
    }

    /// Runs `read` in a transaction: the one that is open, or else a new one.
    pub(crate) fn snapshot<T, E: From<StoreError>>(
        &self,
        read: impl FnOnce() -> Result<T, E>,
    ) -> Result<T, E> {
        let begin = || self.connection.unchecked_transaction().map_err(StoreError::from);
        let _held = self.connection.is_autocommit().then(begin).transpose()?;
        read()
    }

    pub(crate) fn is_in_place(&self) -> bool {
        self.file
            .as_ref()
            .is_none_or(|(path, id)| FileId::of(path).is_some_and(|now| now.has_inode_of(*id)))
    }

    /// What tells this file from its copies.
    pub(super) fn file_id(&self) -> Json<Option<FileId>> {
        Json(self.file.as_ref().map(|(_, id)| *id))
    }

    pub(crate) fn checkpoint(&self) -> Result<()> {
        Ok(self.connection.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |_| Ok(()))?)
    }

    pub(crate) fn total_changes(&self) -> u64 {
        self.connection.total_changes()
    }

    pub(crate) fn data_version(&self) -> Result<i64> {
        let mut statement = self.connection.prepare_cached("PRAGMA data_version")?;
        Ok(statement.query_row([], |row| row.get(0))?)
    }
}

#[cfg(test)]
mod tests {
    use bitcoin::absolute::LockTime;
    use bitcoin::transaction::Version;
    use bitcoin::{Amount, OutPoint, TxIn, TxOut};

    use super::*;
    use crate::db::sql::Sql;
    use crate::input::Target;
    use crate::ledger::{blocks, unconfirmed};
    use crate::{AddOptions, Balance, Ledger, Scope, Store, WatchError};

    #[test]
    fn a_full_disk_leaves_the_old_state_and_a_usable_store() {
        let directory = tempfile::tempdir().unwrap();
        let store = Store::open_or_create(directory.path(), Network::Regtest).unwrap();
        let grow = |ledger: &mut Ledger<'_>| {
            blocks::set_tip(ledger, 8, 6)?;
            ledger.store.set_setting("large", &"x".repeat(100_000))
        };
        store.write(0, |ledger| blocks::set_tip(ledger, 7, 6)).unwrap();

        // SQLite raises a limit below the file's size to that size.
        store.connection().pragma_update(None, "max_page_count", 1).unwrap();
        assert!(matches!(store.write(0, grow), Err(StoreError::Disk(_))));
        assert_eq!(store.tip_height().unwrap(), 7);
        assert_eq!(Store::open(directory.path()).unwrap().tip_height().unwrap(), 7);

        store.connection().pragma_update(None, "max_page_count", 1_000_000).unwrap();
        store.write(0, grow).unwrap();
        assert_eq!(store.tip_height().unwrap(), 8);
    }

    #[test]
    fn a_failed_write_leaves_neither_changes_nor_events() {
        let store = Store::in_memory(Network::Regtest, 0).unwrap();
        let target =
            Target::parse("raw(0014ffffffffffffffffffffffffffffffffffffffff)", Network::Regtest)
                .unwrap();
        let script_pubkey = target.script().unwrap().to_owned();
        store.add_watches(&[target.into()], &AddOptions::default(), 0).unwrap();
        let payment = bitcoin::Transaction {
            version: Version::TWO,
            lock_time: LockTime::ZERO,
            input: vec![TxIn {
                previous_output: OutPoint { vout: 0, ..OutPoint::null() },
                ..TxIn::default()
            }],
            output: vec![TxOut { value: Amount::ONE_BTC, script_pubkey }],
        };
        let failed = store.write::<(), _>(0, |ledger| {
            assert!(unconfirmed::record_local(ledger, &payment, false)?);
            assert_ne!(store.last_event_id()?, 0);
            store.set_setting("joined", &true)?;
            Err(WatchError::Unknown)
        });
        assert!(failed.is_err());
        assert_eq!(store.balance(&Scope::All).unwrap(), Balance::default());
        assert_eq!(store.last_event_id().unwrap(), 0);
        assert_eq!(store.setting::<bool>("joined").unwrap(), None);
    }
}
