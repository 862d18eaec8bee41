//! The header chain as the wallet sees it, and where the ledger's blocks leave it.

use bitcoin::BlockHash;
use bloomlight_chain::{BlockId, Chain};

use super::SyncError;
use crate::{Store, db};

/// What a [`Syncer`](crate::Syncer) asks of the best chain.
pub trait ChainView {
    /// The height of the last checkpoint, at and below which there are no reorgs.
    fn checkpoint_height(&self) -> u32;
    /// The newest block, if known.
    fn tip(&self) -> Option<BlockId>;
    /// Its timestamp.
    fn tip_time(&self) -> Option<u32>;
    /// As [`Chain::median_time`].
    fn median_time(&mut self) -> Result<Option<u32>, SyncError>;
    /// The hash at `height`, if that header is held.
    fn hash_at(&mut self, height: u32) -> Result<Option<BlockHash>, SyncError>;
    /// `from`, and then blocks ever further below it.
    fn locator(&mut self, from: BlockId) -> Result<Vec<BlockId>, SyncError>;
    /// As [`Chain::first_height_since`].
    fn first_height_since(&mut self, time: u32) -> Result<Option<u32>, SyncError>;
}

impl ChainView for Chain {
    fn checkpoint_height(&self) -> u32 {
        self.params().last_checkpoint().height
    }

    fn tip(&self) -> Option<BlockId> {
        Chain::tip(self)
    }

    fn tip_time(&self) -> Option<u32> {
        Chain::tip_time(self)
    }

    fn median_time(&mut self) -> Result<Option<u32>, SyncError> {
        Ok(Chain::median_time(self)?)
    }

    fn hash_at(&mut self, height: u32) -> Result<Option<BlockHash>, SyncError> {
        Ok(Chain::hash_at(self, height)?)
    }

    fn locator(&mut self, from: BlockId) -> Result<Vec<BlockId>, SyncError> {
        Ok(Chain::locator(self, from)?)
    }

    fn first_height_since(&mut self, time: u32) -> Result<Option<u32>, SyncError> {
        Ok(Chain::first_height_since(self, time)?)
    }
}

/// Why the former tip is not in the chain.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TipChange {
    /// Another branch was chosen.
    Reorg,
    /// The headers were damaged or lost, which says nothing about the network.
    Forgotten,
    /// The user had them cleared, so as to follow a chain that may be shorter.
    Reset,
}

/// Where the ledger's branch leaves the chain.
#[derive(Clone, Copy)]
pub(super) struct Fork {
    /// The highest block of the locator that is still in the chain. Scans go back to it.
    pub(super) base: BlockId,
    /// Transactions up to this height stay confirmed. It can lie above `base`, as a locator has gaps.
    pub(super) last_kept: u32,
}

impl Fork {
    /// The `locator` must not be empty.
    pub(super) fn find(
        locator: &[BlockId],
        store: &Store,
        chain: &mut impl ChainView,
    ) -> Result<Self, SyncError> {
        // The checkpoints vouch for whatever lies below them, held or not.
        let checkpoint = chain.checkpoint_height();
        let mut is_kept = |block: BlockId| -> Result<bool, SyncError> {
            let found = chain.hash_at(block.height)?;
            Ok(found.map_or(block.height <= checkpoint, |hash| hash == block.hash))
        };
        let mut base = locator[0];
        for &block in locator {
            base = block;
            if is_kept(block)? {
                break;
            }
        }
        let mut last_kept = base.height;
        for block in db::transactions::blocks_above(store, base.height)? {
            if !is_kept(block)? {
                break;
            }
            last_kept = block.height;
        }
        Ok(Self { base, last_kept })
    }
}
