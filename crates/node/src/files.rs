//! The data directory's files beside the wallet: the lock, and those that can be made again.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Error;

pub(crate) const HEADERS: &str = "headers.dat";
pub(crate) const PEERS: &str = "peers.json";
pub(crate) const STATUS: &str = "status.json";
const LOCK: &str = "lock";
/// Follows the process id in the lock of a node that has taken over.
const LASTING: &str = "lasting";

/// For how long a node holds the lock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Tenure {
    /// It can be waited for.
    Passing,
    /// Until it is stopped.
    Lasting,
}

/// The right to talk to peers for a data directory. The system releases it when the process ends.
#[derive(Debug)]
pub(crate) struct Lock {
    file: File,
    path: PathBuf,
}

impl Lock {
    pub(crate) fn take(directory: &Path) -> Result<Self, Error> {
        let path = directory.join(LOCK);
        let failed = |source| Error::File { path: path.clone(), source };
        let file =
            File::options().create(true).truncate(false).write(true).open(&path).map_err(failed)?;
        loop {
            // The last holder's id goes first, while a shared lock keeps the next one out.
            match file.try_lock_shared() {
                Ok(()) => file.set_len(0).and_then(|()| file.unlock()).map_err(failed)?,
                Err(TryLockError::WouldBlock) => {
                    return Err(Error::Busy { pid: Self::holder(directory).map(|(pid, _)| pid) });
                }
                Err(TryLockError::Error(source)) => return Err(failed(source)),
            }
            match file.try_lock() {
                Ok(()) => return Ok(Self { file, path }),
                // Perhaps only a passing look by `is_held` was in the way.
                Err(TryLockError::WouldBlock) => std::thread::yield_now(),
                Err(TryLockError::Error(source)) => return Err(failed(source)),
            }
        }
    }

    /// Names this process as the holder, which vouches that the status file is its own.
    pub(crate) fn sign(mut self, tenure: Tenure) -> Result<Self, Error> {
        let mark = if tenure == Tenure::Lasting { LASTING } else { "" };
        match self.file.write_all(format!("{}\n{mark}", std::process::id()).as_bytes()) {
            Ok(()) => Ok(self),
            Err(source) => Err(Error::File { path: self.path, source }),
        }
    }

    /// The id of the process that holds it and for how long, once that has signed it.
    pub(crate) fn holder(directory: &Path) -> Option<(u32, Tenure)> {
        let text = fs::read_to_string(directory.join(LOCK)).ok()?;
        let (pid, mark) = text.split_once('\n').filter(|_| Self::is_held(directory))?;
        Some((pid.parse().ok()?, if mark == LASTING { Tenure::Lasting } else { Tenure::Passing }))
    }

    pub(crate) fn is_held(directory: &Path) -> bool {
        File::open(directory.join(LOCK))
            .is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }
}

/// Reads a file whose loss does no harm, so a missing or damaged one is `None`.
pub(crate) fn read_json<T: DeserializeOwned>(directory: &Path, name: &str) -> Option<T> {
    serde_json::from_slice(&fs::read(directory.join(name)).ok()?).ok()
}

/// Replaces a file at a stroke, so that readers never see half of it. The caller holds the lock.
pub(crate) fn write_json(
    directory: &Path,
    name: &str,
    value: &impl Serialize,
) -> Result<(), Error> {
    let path = directory.join(name);
    let draft = path.with_extension("new");
    let write = || -> io::Result<()> {
        fs::write(&draft, serde_json::to_vec(value)?)?;
        fs::rename(&draft, &path)
    };
    write().map_err(|source| Error::File { path: path.clone(), source })
}
