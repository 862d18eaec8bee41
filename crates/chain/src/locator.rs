//! Block locators: a few hashes from which a peer can tell where our chains part.

use bitcoin::BlockHash;

use crate::{BlockId, Chain, StoreError};

/// The number of consecutive blocks that a locator starts with.
const DENSE: usize = 10;

/// The contents of a `getheaders` message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HeaderRequest {
    /// Newest first. The peer answers from the first of these that is in its chain.
    pub locator: Vec<BlockHash>,
    /// The last header wanted, or `None` for as many as fit.
    pub stop: Option<BlockHash>,
}

impl Chain {
    /// `from`, then ever more widely spaced blocks of our chain below it, ending with genesis.
    ///
    /// Where a header is not held, the checkpoint below it stands in. The last checkpoint is never
    /// skipped, so a peer that has it answers from there at the earliest.
    pub fn locator(&mut self, from: BlockId) -> Result<Vec<BlockId>, StoreError> {
        let floor = self.floor();
        let mut locator = vec![from];
        let (mut height, mut step) = (from.height, 1_u32);
        while height > 0 {
            let lowest = if height > floor { floor } else { 0 };
            let top = self.tip().map_or(floor, |tip| tip.height);
            let block = self.known_at_or_below(height.saturating_sub(step).clamp(lowest, top))?;
            locator.push(block);
            height = block.height;
            if locator.len() >= DENSE {
                step = step.saturating_mul(2);
            }
        }
        Ok(locator)
    }

    /// The block at `height` if it is held, or else the nearest checkpoint at or below it.
    pub(crate) fn known_at_or_below(&mut self, height: u32) -> Result<BlockId, StoreError> {
        Ok(match self.hash_at(height)? {
            Some(hash) => BlockId { height, hash },
            None => self.params.checkpoint_at_or_below(height),
        })
    }

    /// Whether `block` is a held header or a checkpoint.
    pub(crate) fn contains(&mut self, block: BlockId) -> Result<bool, StoreError> {
        Ok(self.known_at_or_below(block.height)? == block)
    }
}
