//! Making and opening the wallet's file.

use std::fs::{DirBuilder, File};
use std::io;
use std::path::Path;
use std::time::Duration;

use bitcoin::Network;
use bloomlight_chain::{Params, network_name, parse_network};
use rusqlite::config::DbConfig;
use rusqlite::{Connection, OpenFlags};

use super::sql::Json;
use super::{SCHEMA, SCHEMA_VERSION};
use crate::{Result, StoreError};

pub(crate) const FILE_NAME: &str = "wallet.sqlite";
/// The setting that a signet's file is made with. An earlier release's lacks it, and is the public signet's.
pub(super) const SIGNET_CHALLENGE: &str = "signet challenge";
/// "Blom", which tells our files from other SQLite files and from emptied ones.
const APPLICATION_ID: u32 = 0x426c_6f6d;
/// How long to wait for another process's commit.
const BUSY_TIMEOUT: Duration = Duration::from_secs(60);

pub(super) fn open(directory: &Path) -> Result<Connection> {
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
    Ok(Connection::open_with_flags(&path, flags)?)
}

/// Checks that this release can read the file, sets up the connection, and returns the network.
pub(super) fn configure(db: &Connection) -> Result<Network> {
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
    parse_network(&name).map_err(|error| StoreError::Damaged(error.to_string()))
}

/// Makes `directory` ready for a new file, and private if it is new itself.
pub(crate) fn prepare_directory(directory: &Path) -> Result<()> {
    let failed = |cause| StoreError::Create { path: directory.to_owned(), cause };
    let mut builder = DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(directory).map_err(failed)?;

    // SQLite would apply the old file's log to the new one.
    if directory.join(format!("{FILE_NAME}-wal")).exists() && !directory.join(FILE_NAME).exists() {
        return Err(StoreError::Deleted);
    }
    Ok(())
}

/// Builds the file aside and links it into place, so that a file under the real name is always whole.
pub(super) fn create(directory: &Path, params: &Params) -> Result<()> {
    let failed = |cause| StoreError::Create { path: directory.to_owned(), cause };
    prepare_directory(directory)?;
    let draft = tempfile::NamedTempFile::new_in(directory).map_err(failed)?;
    let db = Connection::open(draft.path())?;
    // Large pages quarter the system calls of a long scan.
    db.execute_batch(
        "PRAGMA page_size = 16384; PRAGMA synchronous = OFF; PRAGMA journal_mode = OFF",
    )?;
    initialise(&db, params.network(), rand::random(), rand::random())?;
    if let Some(challenge) = params.challenge() {
        let setting = (SIGNET_CHALLENGE, Json(challenge.to_string()));
        db.execute("INSERT INTO settings VALUES (?, ?)", setting)?;
    }
    db.execute_batch("PRAGMA journal_mode = WAL")?;
    drop(db);
    draft.as_file().sync_all().map_err(failed)?;
    match draft.persist_noclobber(directory.join(FILE_NAME)) {
        Err(lost) if lost.error.kind() != io::ErrorKind::AlreadyExists => Err(failed(lost.error)),
        _ if cfg!(unix) => File::open(directory).and_then(|entry| entry.sync_all()).map_err(failed),
        _ => Ok(()),
    }
}

pub(super) fn initialise(
    db: &Connection,
    network: Network,
    instance: u64,
    filter_tweak: u32,
) -> rusqlite::Result<()> {
    let transaction = db.unchecked_transaction()?;
    db.execute_batch(SCHEMA)?;
    db.execute(
        "INSERT INTO wallet (id, network, instance, filter_tweak) VALUES (1, ?, ?, ?)",
        (network_name(network), format!("{instance:016x}"), filter_tweak),
    )?;
    db.pragma_update(None, "application_id", APPLICATION_ID)?;
    db.pragma_update(None, "user_version", SCHEMA_VERSION)?;
    transaction.commit()
}
