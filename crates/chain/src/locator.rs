//! Locators: the blocks that a peer is shown, so that it answers from the first that it has.

use crate::{BlockId, Chain, StoreError};

/// The number of consecutive blocks that a locator starts with.
const DENSE_BLOCKS: usize = 10;

/// See [`Chain::locator`].
pub(crate) fn starting_at(chain: &mut Chain, from: BlockId) -> Result<Vec<BlockId>, StoreError> {
    let tail_base = chain.tail_base();
    let mut locator = vec![from];
    let (mut height, mut step) = (from.height, 1_u32);
    while height > 0 {
        let lowest = if height > tail_base { tail_base } else { 0 };
        let top = chain.tip().map_or(tail_base, |tip| tip.height);
        let block = chain.known_at_or_below(height.saturating_sub(step).clamp(lowest, top))?;
        locator.push(block);
        height = block.height;
        if locator.len() >= DENSE_BLOCKS {
            step = step.saturating_mul(2);
        }
    }
    Ok(locator)
}

/// A locator that has none of the blocks in `earlier` but genesis, and their parents instead.
///
/// A peer whose tip is in a locator answers with nothing. To this one it answers up to its tip.
pub(crate) fn below(chain: &mut Chain, earlier: &[BlockId]) -> Result<Vec<BlockId>, StoreError> {
    let mut locator = Vec::new();
    for height in earlier.iter().filter_map(|block| block.height.checked_sub(1)) {
        let parent = chain.known_at_or_below(height)?;
        if parent.height > 0 && !earlier.contains(&parent) {
            locator.push(parent);
        }
    }
    locator.push(chain.params().genesis());
    Ok(locator)
}
