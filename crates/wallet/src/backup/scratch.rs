//! A private folder for unfinished files, which does not outlast its process for long.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use tempfile::TempDir;

const PREFIX: &str = ".bloomlight-";
/// Its owner locks this file before it writes any other.
const LOCK: &str = "in-use";

/// Deleted when dropped or, if its process is killed, by the next one that is made beside it.
pub(super) struct Scratch {
    _lock: File,
    folder: TempDir,
}

impl Scratch {
    pub(super) fn new_in(parent: &Path) -> io::Result<Self> {
        // What cannot be listed or deleted, such as another user's, must not stop a backup.
        for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
            if entry.file_name().to_string_lossy().starts_with(PREFIX) {
                let _ = delete_if_abandoned(&entry.path());
            }
        }
        let mut builder = tempfile::Builder::new();
        #[cfg(unix)]
        builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
        let folder = builder.prefix(PREFIX).tempdir_in(parent)?;
        let lock = File::create(folder.path().join(LOCK))?;
        // Where files cannot be locked, no folder is ever taken for abandoned either.
        let _ = lock.lock();
        Ok(Self { _lock: lock, folder })
    }

    pub(super) fn path(&self) -> &Path {
        self.folder.path()
    }
}

fn delete_if_abandoned(folder: &Path) -> io::Result<()> {
    // One that has no other file may be about to be locked.
    if fs::read_dir(folder)?.nth(1).is_some() {
        File::options().write(true).open(folder.join(LOCK))?.try_lock()?;
        fs::remove_dir_all(folder)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_folder_whose_process_is_gone_is_deleted() {
        let parent = tempfile::tempdir().unwrap();
        let filled = || {
            let scratch = Scratch::new_in(parent.path()).unwrap();
            fs::write(scratch.path().join("copy"), "").unwrap();
            scratch
        };
        let (busy, Scratch { _lock: lock, folder }) = (filled(), filled());
        let (killed, users) = (folder.keep(), parent.path().join(".bloomlight-testnet"));
        drop(lock);
        fs::create_dir(&users).unwrap();
        for name in ["lock", "wallet.sqlite"] {
            fs::write(users.join(name), "").unwrap();
        }

        drop(filled());
        assert_eq!([busy.path(), &killed, &users].map(Path::exists), [true, false, true]);
    }
}
