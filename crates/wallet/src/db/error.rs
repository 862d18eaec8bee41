//! What can go wrong with the wallet's file, in words that name the remedy.

use std::io;
use std::path::PathBuf;

use bitcoin::Network;
use bloomlight_chain::network_name;
use rusqlite::ErrorCode;

use super::SCHEMA_VERSION;
use super::file::FILE_NAME;

/// A failure to open, read or write the wallet's file.
#[derive(Debug, thiserror::Error, strum::IntoStaticStr, strum::VariantNames)]
#[strum(serialize_all = "snake_case", prefix = "store_")]
pub enum StoreError {
    /// The directory holds no wallet yet.
    #[error("{} holds no wallet yet", .0.display())]
    Missing(PathBuf),
    /// The data directory's path names something else.
    #[error("{} is not a directory; name a directory for the wallet", .0.display())]
    NotADirectory(PathBuf),
    /// The file is not what this library wrote.
    #[error(
        "{FILE_NAME} is damaged ({0}) and was left as it is; restore it from a backup, or use a new data directory"
    )]
    Damaged(String),
    /// The file is gone, but SQLite's log of it is still there.
    #[error(
        "{FILE_NAME} was deleted while in use; stop whatever uses it, delete {FILE_NAME}-wal and {FILE_NAME}-shm, and then restore it from a backup or start afresh"
    )]
    Deleted,
    /// A later release wrote the file.
    #[error(
        "{FILE_NAME} has format version {0}, but this release reads only up to version {SCHEMA_VERSION}; upgrade Bloomlight"
    )]
    Newer(u32),
    /// The wallet belongs to another network.
    #[error("this data directory is for {}, not {}; use another data directory", network_name(*stored), network_name(*wanted))]
    WrongNetwork {
        /// The network that the store was created for.
        stored: Network,
        /// The network that was asked for.
        wanted: Network,
    },
    /// The wallet belongs to a signet with another challenge.
    #[error(
        "this data directory is for a signet with another challenge; use another data directory"
    )]
    WrongSignet,
    /// The entry that a [`Page`](crate::Page) is to follow is gone, or was never there.
    #[error("the entry that the page should follow is not in the list")]
    UnknownCursor,
    /// The disk refused a read or a write.
    #[error(
        "cannot use {FILE_NAME} ({0}); nothing was lost: check the disk's free space and permissions"
    )]
    Disk(String),
    /// The directory or the file could not be made.
    #[error("cannot create a wallet in {}: {cause}", path.display())]
    Create {
        /// The data directory.
        path: PathBuf,
        /// What the system reported.
        cause: io::Error,
    },
    /// Any other database failure.
    #[error("{FILE_NAME}: {0}")]
    Database(String),
}

impl From<rusqlite::Error> for StoreError {
    fn from(error: rusqlite::Error) -> Self {
        use ErrorCode::*;
        match (error.sqlite_error_code(), &error) {
            (Some(DatabaseCorrupt | NotADatabase), _)
            | (_, rusqlite::Error::FromSqlConversionFailure(..)) => {
                Self::Damaged(error.to_string())
            }
            (Some(DiskFull | SystemIoFailure | ReadOnly | CannotOpen), _) => {
                Self::Disk(error.to_string())
            }
            _ => Self::Database(error.to_string()),
        }
    }
}
