//! Telling a file from a copy of it, or from another in its place.

use std::path::Path;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct FileId {
    inode: u64,
    /// The inode of a deleted file is soon used again.
    created: Option<SystemTime>,
}

impl FileId {
    /// Enough for a file that is held open.
    pub(super) fn has_inode_of(self, other: Self) -> bool {
        self.inode == other.inode
    }

    /// This must not open the file, since closing it would release SQLite's locks.
    pub(super) fn of(path: &Path) -> Option<Self> {
        let metadata = path.metadata().ok()?;
        #[cfg(unix)]
        let inode = std::os::unix::fs::MetadataExt::ino(&metadata);
        #[cfg(not(unix))]
        let inode = 0;
        Some(Self { inode, created: metadata.created().ok() })
    }
}
