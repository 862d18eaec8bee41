//! Why headers were not taken.

use std::io;
use std::path::PathBuf;

use bitcoin::CompactTarget;

use crate::{BlockId, Stretch};

/// The header file could not be used. Damage is not an error: it is forgotten and fetched again.
#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    /// The operating system refused.
    #[error("cannot use the header file {}", path.display())]
    Io {
        /// The header file.
        path: PathBuf,
        /// What went wrong with it.
        source: io::Error,
    },
    /// A chain from [`Chain::open_read_only`](crate::Chain::open_read_only) was asked to change.
    #[error("the header file is open for reading only")]
    ReadOnly,
}

/// A failure of our own, or the rule that a peer's header broke.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Our storage failed.
    #[error(transparent)]
    Store(#[from] StoreError),
    /// The caller made up a stretch instead of taking one from the chain.
    #[error("blocks {} and {} are not neighbouring checkpoints", .0.after, .0.end)]
    UnknownStretch(Stretch),
    /// A header does not name the one before it in the same message as its parent.
    #[error("header {0} does not follow the one sent before it")]
    NotLinked(BlockId),
    /// A header's bits stand for no target, or for one above the network's limit.
    #[error("header {0} claims a difficulty that the network does not allow")]
    InvalidTarget(BlockId),
    /// A header's bits are not those that its ancestors call for.
    #[error("header {block} has difficulty bits {found:08x} instead of {expected:08x}")]
    WrongDifficulty {
        /// The header.
        block: BlockId,
        /// The bits that the rules call for.
        expected: CompactTarget,
        /// The bits that it has.
        found: CompactTarget,
    },
    /// A header's hash is above its target.
    #[error("header {0} lacks the proof of work that it claims")]
    InsufficientWork(BlockId),
    /// A header is stamped at or before the median of the eleven before it.
    #[error("header {0} is not stamped later than the median of the blocks before it")]
    TimeTooOld(BlockId),
    /// A period's first header is stamped too long before its parent (BIP94).
    #[error("header {0} opens a difficulty period over ten minutes before its parent")]
    TimeWarp(BlockId),
    /// A header's version was retired by BIP34, BIP66 or BIP65.
    #[error("header {0} has a version that is no longer allowed")]
    ObsoleteVersion(BlockId),
    /// A header is stamped too far ahead of our clock. It may be accepted later.
    #[error("header {0} is stamped over two hours from now: check this computer's clock")]
    TimeTooNew(BlockId),
    /// A header contradicts a checkpoint, or a header that leads to one.
    #[error("header {0} belongs to a chain that does not pass the checkpoints")]
    OtherChain(BlockId),
}

impl Error {
    /// Whether the peer has sent something that no honest node would.
    pub fn is_misbehaviour(&self) -> bool {
        match self {
            Self::Store(_) | Self::UnknownStretch(_) => false,
            Self::TimeTooNew(_) | Self::OtherChain(_) => false,
            Self::NotLinked(_)
            | Self::InvalidTarget(_)
            | Self::WrongDifficulty { .. }
            | Self::InsufficientWork(_)
            | Self::TimeTooOld(_)
            | Self::TimeWarp(_)
            | Self::ObsoleteVersion(_) => true,
        }
    }
}
