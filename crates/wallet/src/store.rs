//! The wallet's SQLite file: creating it, opening it and writing to it atomically.
//!
//! Reads are methods of [`Store`]. Every change goes through [`Store::write`], which lends a
//! [`Ledger`] and commits durably or not at all. Reads made inside that closure see its changes and
//! hold its lock, so several processes can share one store.

mod create;
mod error;
mod file_id;
mod settings;
pub(crate) mod sql;

use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use bitcoin::Network;
use bloomlight_chain::parse_network;
use rusqlite::config::DbConfig;
use rusqlite::{Connection, OpenFlags, Transaction, TransactionBehavior};

use self::create::{create, initialise};
pub use self::error::StoreError;
use self::file_id::FileId;
use self::sql::Json;
use crate::Ledger;
use crate::db::{self, EventLog, SCHEMA_VERSION};

const FILE_NAME: &str = "wallet.sqlite";
/// "Blom", which tells our files from other SQLite files and from emptied ones.
const APPLICATION_ID: u32 = 0x426c_6f6d;
/// How long to wait for another process's commit.
const BUSY_TIMEOUT: Duration = Duration::from_secs(60);

/// One connection to a wallet's watches, ledger and event log.
#[derive(Debug)]
pub struct Store {
    pub(crate) db: Connection,
    network: Network,
    pub(crate) least_event_id: u64,
    /// None in memory.
    file: Option<(PathBuf, FileId)>,
}

impl Store {
    /// Opens the wallet in `directory`, first upgrading one that an earlier release wrote.
    pub fn open(directory: &Path) -> Result<Self, StoreError> {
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
        let mut store = Self::adopt(db, FileId::of(&path).map(|id| (path, id)))?;
        let now = UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as u64;
        store.least_event_id = EventLog::least_id(&store, now)?;
        Ok(store)
    }

    /// Opens the wallet in `directory`, first creating one for `network` if there is none.
    pub fn open_or_create(directory: &Path, network: Network) -> Result<Self, StoreError> {
        let store = match Self::open(directory) {
            Err(StoreError::Missing(_)) => {
                create(directory, network)?;
                Self::open(directory)?
            }
            other => other?,
        };
        if store.network != network {
            return Err(StoreError::WrongNetwork { stored: store.network, wanted: network });
        }
        Ok(store)
    }

    /// Makes a wallet that lasts only as long as the value, with the given filter tweak.
    pub fn in_memory(network: Network, filter_tweak: u32) -> Result<Self, StoreError> {
        let db = Connection::open_in_memory()?;
        initialise(&db, network, filter_tweak.into(), filter_tweak)?;
        Self::adopt(db, None)
    }

    fn adopt(db: Connection, file: Option<(PathBuf, FileId)>) -> Result<Self, StoreError> {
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
        let store = Self { db, network, least_event_id: 1, file };
        if version < SCHEMA_VERSION {
            db::upgrade(&store)?;
        }
        Ok(store)
    }

    /// The network that this wallet belongs to.
    pub fn network(&self) -> Network {
        self.network
    }

    /// Runs `change` in one transaction, which is on disk when this returns `Ok`.
    ///
    /// `now` is the time to record, in Unix seconds.
    pub fn write<T, E: From<StoreError>>(
        &self,
        now: u64,
        change: impl FnOnce(&mut Ledger<'_>) -> Result<T, E>,
    ) -> Result<T, E> {
        let transaction = Transaction::new_unchecked(&self.db, TransactionBehavior::Immediate)
            .map_err(StoreError::from)?;
        let mut ledger = Ledger::new(self, now)?;
        let result = change(&mut ledger)?;
        ledger.finish()?;
        transaction.commit().map_err(StoreError::from)?;
        Ok(result)
    }

    /// Runs `read` against one state of the store, whatever other processes commit meanwhile.
    pub fn snapshot<T, E: From<StoreError>>(
        &self,
        read: impl FnOnce() -> Result<T, E>,
    ) -> Result<T, E> {
        let begin = || self.db.unchecked_transaction().map_err(StoreError::from);
        let _held = self.db.is_autocommit().then(begin).transpose()?;
        read()
    }

    /// Whether the file that this has open is still the one in its directory.
    pub fn is_in_place(&self) -> bool {
        self.file
            .as_ref()
            .is_none_or(|(path, id)| FileId::of(path).is_some_and(|now| now.has_inode_of(*id)))
    }

    /// What tells this file from its copies.
    pub(crate) fn file_id(&self) -> Json<Option<FileId>> {
        Json(self.file.as_ref().map(|(_, id)| *id))
    }

    /// Moves all that is committed from SQLite's log into the file, so that a copy of that alone is whole.
    pub fn make_whole(&self) -> Result<(), StoreError> {
        self.value::<i64>("PRAGMA wal_checkpoint(TRUNCATE)", []).map(drop)
    }

    /// A number that changes whenever this connection writes.
    pub fn own_version(&self) -> u64 {
        self.db.total_changes()
    }

    /// A number that changes whenever another connection commits.
    pub fn outside_version(&self) -> Result<i64, StoreError> {
        self.value("PRAGMA data_version", [])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_disk_leaves_the_old_state_and_a_usable_store() {
        let directory = tempfile::tempdir().unwrap();
        let store = Store::open_or_create(directory.path(), Network::Regtest).unwrap();
        let grow = |ledger: &mut Ledger<'_>| {
            ledger.set_tip(8, 6)?;
            ledger.set_setting("large", &"x".repeat(100_000))
        };
        store.write(0, |ledger| ledger.set_tip(7, 6)).unwrap();

        // SQLite raises a limit below the file's size to that size.
        store.db.pragma_update(None, "max_page_count", 1).unwrap();
        assert!(matches!(store.write(0, grow), Err(StoreError::Disk(_))));
        assert_eq!(store.tip_height().unwrap(), 7);
        assert_eq!(Store::open(directory.path()).unwrap().tip_height().unwrap(), 7);

        store.db.pragma_update(None, "max_page_count", 1_000_000).unwrap();
        store.write(0, grow).unwrap();
        assert_eq!(store.tip_height().unwrap(), 8);
    }
}
