//! A block's place in a chain.

use std::fmt;

use bitcoin::BlockHash;

/// A block, named by its height and hash.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct BlockId {
    /// The number of blocks before this one.
    pub height: u32,
    /// The hash of its header.
    pub hash: BlockHash,
}

impl fmt::Display for BlockId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.height, self.hash)
    }
}
