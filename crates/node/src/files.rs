//! The data directory's files beside the wallet: the lock, and those that can be made again.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::Path;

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
pub(crate) struct Lock(#[expect(dead_code, reason = "held for its lock")] File);

impl Lock {
    pub(crate) fn take(directory: &Path, tenure: Tenure) -> Result<Self, Error> {
        let path = directory.join(LOCK);
        let failed = |source| Error::File { path: path.clone(), source };
        let mut file =
            File::options().create(true).truncate(false).write(true).open(&path).map_err(failed)?;
        loop {
            match file.try_lock() {
                Ok(()) => break,
                // Only a passing look by `is_held` was in the way.
                Err(TryLockError::WouldBlock) if !Self::is_held(directory) => {
                    std::thread::yield_now();
                }
                Err(TryLockError::WouldBlock) => {
                    return Err(Error::Busy { pid: Self::holder(directory).map(|(pid, _)| pid) });
                }
                Err(TryLockError::Error(source)) => return Err(failed(source)),
            }
        }
        let mark = if tenure == Tenure::Lasting { LASTING } else { "" };
        file.set_len(0)
            .and_then(|()| file.write_all(format!("{}\n{mark}", std::process::id()).as_bytes()))
            .map_err(failed)?;
        Ok(Self(file))
    }

    /// The id of the process that holds it and for how long, once that has written it.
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
