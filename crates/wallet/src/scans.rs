//! Scans: how far the chain has been searched for each watch.
//!
//! Every watch belongs to one scan, and scans that meet are merged. A watch's history is whole up to
//! where its own scan stands. While that is far behind, the scans above it look for the watch too.
//! It is then *live*: its new payments do not wait for its old ones.

use bloomlight_chain::BlockId;

use crate::db::row_id;
use crate::input::Birthday;

row_id! {
    /// Names a scan.
    pub ScanId
}

/// How far the history of some watches has been scanned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Scan {
    /// Its id.
    pub id: ScanId,
    /// Where it stands.
    pub progress: ScanProgress,
    /// The height at which it stood before its first block.
    pub start_height: u32,
    /// The height from which the scans above this one also look for its watches.
    pub live_from: Option<u32>,
    /// Whether [`Syncer::go_live`](crate::Syncer::go_live) has dealt with all of its watches.
    pub is_live: bool,
}

impl Scan {
    /// The first height that it has yet to scan, once it has started.
    pub fn next_height(&self) -> Option<u32> {
        self.progress.height().map(|height| height + 1)
    }
}

/// Where the blocks that are new to some watches begin: above `height`, and from `time` on.
#[derive(Clone, Copy, Debug)]
pub(crate) struct LiveStart {
    /// A height that was mined before they were added, or that they had been scanned to.
    pub(crate) height: u32,
    /// A block timestamp, if only the clock says when they were added.
    pub(crate) time: Option<u32>,
}

/// Where a scan stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ScanProgress {
    /// Not started, because headers have yet to say which block comes before the birthday.
    Before(Since),
    /// Everything from the birthday up to this block has been scanned.
    At(BlockId),
}

/// A starting point: the earlier of a height and a time, of which at least one is given.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Since {
    /// The first height to scan.
    pub height: Option<u32>,
    /// The first block timestamp to scan, in Unix seconds.
    pub time: Option<u32>,
}

impl From<Birthday> for Since {
    fn from(birthday: Birthday) -> Self {
        match birthday {
            Birthday::Height(height) => Self { height: Some(height), time: None },
            Birthday::Time(time) => Self { height: None, time: Some(time) },
        }
    }
}

impl Since {
    pub(crate) fn earliest(self, other: Self) -> Self {
        let least = |a: Option<u32>, b: Option<u32>| a.into_iter().chain(b).min();
        match least(self.height, other.height) {
            Some(0) => Birthday::Height(0).into(),
            height => Self { height, time: least(self.time, other.time) },
        }
    }
}

impl ScanProgress {
    /// The last height scanned, once the scan has started.
    pub fn height(self) -> Option<u32> {
        match self {
            Self::Before(_) => None,
            Self::At(block) => Some(block.height),
        }
    }
}
