//! The lock that marks a running `watch`. Other commands leave the peers to its holder.

use std::fs::{self, File, TryLockError};
use std::io::Write;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context as _, Result, bail};

const FILE_NAME: &str = "watch.lock";
/// [`WatchLock::is_held`] takes the lock for an instant, so one refusal proves nothing.
const ATTEMPTS: u32 = 10;
const PAUSE: Duration = Duration::from_millis(20);

/// Held until dropped, or until the process ends in any way.
pub(crate) struct WatchLock {
    _file: File,
}

impl WatchLock {
    pub(crate) fn acquire(datadir: &Path) -> Result<Self> {
        let path = datadir.join(FILE_NAME);
        let failed = || format!("cannot lock {}", path.display());
        let mut file = File::options()
            .create(true)
            .read(true)
            .append(true)
            .open(&path)
            .with_context(failed)?;
        for _ in 0..ATTEMPTS {
            match file.try_lock() {
                Ok(()) => {
                    file.set_len(0).and_then(|()| write!(file, "{}", std::process::id()))?;
                    return Ok(Self { _file: file });
                }
                Err(TryLockError::WouldBlock) => std::thread::sleep(PAUSE),
                Err(TryLockError::Error(error)) => return Err(error).with_context(failed),
            }
        }
        bail!(
            "`watch` is already running on this data directory, as process {}; use `add` and \
             `events --follow` beside it, or stop it first",
            fs::read_to_string(&path).unwrap_or_default()
        )
    }

    pub(crate) fn is_held(datadir: &Path) -> bool {
        File::open(datadir.join(FILE_NAME))
            .is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }
}
