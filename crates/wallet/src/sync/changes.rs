//! What goes into a [`Syncer`](crate::Syncer), and what comes out.

use crate::{Match, Scan, ScanId, StoreError};

/// What one scan has covered since the last commit.
pub struct ScanBatch {
    /// The scan.
    pub scan: ScanId,
    /// The last height covered.
    pub height: u32,
    /// What it found, in chain order.
    pub matches: Vec<Match>,
}

/// One scan's taking over the watches of another.
#[derive(Clone, Copy, Debug)]
pub struct Merge {
    /// The scan that ends.
    pub from: Scan,
    /// The scan that goes on, which must not be further on.
    pub into: ScanId,
}

/// What a call has done that may outdate the caller's filters, requests or uncommitted results.
#[derive(Debug, Default)]
#[must_use = "scanning on with outdated filters or positions can miss a payment"]
pub struct Changes {
    /// The watch set was built anew, because watches were removed or moved.
    pub is_rebuilt: bool,
    /// More is watched than before.
    pub is_widened: bool,
    /// The chain's former tip is gone.
    pub is_tip_lost: bool,
    /// The batches that were handed in are lost, and their blocks must be scanned again.
    pub is_commit_refused: bool,
    /// The ledger's blocks above this height were undone, and the scans moved back.
    pub reorged_above: Option<u32>,
    /// The scans in memory are outdated until the next refresh.
    pub needs_refresh: bool,
    /// The scans that were joined.
    pub merged: Vec<Merge>,
    /// Birthdays that lie beyond the end of the chain, as heights.
    pub starts_beyond_tip: Vec<u32>,
}

/// A file failed.
#[derive(Debug, thiserror::Error)]
pub enum SyncError {
    /// The wallet's.
    #[error(transparent)]
    Store(#[from] StoreError),
    /// The header file.
    #[error(transparent)]
    Headers(#[from] bloomlight_chain::StoreError),
}
