//! Failures of our own. A peer's fault is never one: it ends that connection and shows in the status.

use std::io;
use std::path::PathBuf;

use bloomlight_wallet::input::TargetError;
use bloomlight_wallet::{ProofError, StoreError, SyncError, WatchError};

/// Why a node could not start or go on, or a call on it failed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Another process talks to peers for this data directory.
    #[error("this data directory is in use by process {}", pid.map_or("(unknown)".into(), |pid| pid.to_string()))]
    Busy {
        /// Its process id, if it has written it yet.
        pid: Option<u32>,
    },
    /// The wallet's file failed.
    #[error(transparent)]
    Store(#[from] StoreError),
    /// Watches could not be added.
    #[error(transparent)]
    Watch(#[from] WatchError),
    /// An address cannot be watched, as one of another network.
    #[error(transparent)]
    Target(#[from] TargetError),
    /// The header file failed.
    #[error(transparent)]
    Headers(#[from] bloomlight_chain::StoreError),
    /// Another file of the data directory failed.
    #[error("cannot use {}", path.display())]
    File {
        /// The file.
        path: PathBuf,
        /// What went wrong with it.
        source: io::Error,
    },
    /// A proof does not hold.
    #[error(transparent)]
    Proof(#[from] ProofError),
    /// A proof holds, but for a block that we do not have.
    #[error(
        "the proof's block is not in the stored best chain; sync first, from a birthday before that block"
    )]
    UnknownBlock,
    /// The system refused the node a thread or a runtime.
    #[error("cannot start the node")]
    Start(#[source] io::Error),
    /// A thread or a task ended without an answer.
    #[error("the node stopped unexpectedly")]
    Stopped,
}

impl From<SyncError> for Error {
    fn from(error: SyncError) -> Self {
        match error {
            SyncError::Store(error) => error.into(),
            SyncError::Headers(error) => error.into(),
        }
    }
}
