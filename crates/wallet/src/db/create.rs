//! Making a new wallet's file.

use std::fs::{DirBuilder, File};
use std::io;
use std::path::Path;

use bitcoin::Network;
use bloomlight_chain::network_name;
use rusqlite::Connection;

use super::database::{APPLICATION_ID, FILE_NAME};
use super::{SCHEMA, SCHEMA_VERSION};
use crate::{Result, StoreError};

/// Builds the file aside and links it into place, so that a file under the real name is always whole.
pub(crate) fn create(directory: &Path, network: Network) -> Result<()> {
    let failed = |cause| StoreError::Create { path: directory.to_owned(), cause };
    let mut builder = DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(directory).map_err(failed)?;

    // SQLite would apply the old file's log to the new one.
    if directory.join(format!("{FILE_NAME}-wal")).exists() && !directory.join(FILE_NAME).exists() {
        return Err(StoreError::Deleted);
    }
    let draft = tempfile::NamedTempFile::new_in(directory).map_err(failed)?;
    let db = Connection::open(draft.path())?;
    // Large pages quarter the system calls of a long scan.
    db.execute_batch(
        "PRAGMA page_size = 16384; PRAGMA synchronous = OFF; PRAGMA journal_mode = OFF",
    )?;
    initialise(&db, network, rand::random(), rand::random())?;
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
