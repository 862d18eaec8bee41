//! What stands between a node and being synced.

use serde::{Deserialize, Serialize};

/// Why a node is not synced. The text states the fact, and leaves the remedy to the caller.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "snake_case")]
#[expect(missing_docs, reason = "each has its text")]
#[non_exhaustive]
pub enum WaitReason {
    #[error("connecting to peers")]
    Peers,
    #[error("no peer is named, and discovery is off")]
    NobodyToDial,
    #[error("no usable peer was found through the DNS seeds")]
    NoPeerFound,
    #[error("fetching headers")]
    Headers,
    #[error("scanning blocks")]
    Scanning,
    #[error(
        "waiting for a second, independent peer, since one that is not trusted could leave out a payment"
    )]
    SecondPeer,
    #[error(
        "the peers are at height {height}, below the checkpoint at {checkpoint}: they are still syncing"
    )]
    BelowCheckpoint { height: u32, checkpoint: u32 },
    #[error(
        "the peers are at height {height}, below our {ours}: they are still syncing, or their chain was wiped"
    )]
    Behind { height: u32, ours: u32 },
    #[error(
        "every peer follows a weaker fork, which leaves our chain after height {fork_height} and ends at {height}"
    )]
    WeakerFork { fork_height: u32, height: u32 },
    #[error("the peers say that they are still syncing, as they do past their -maxtipage")]
    PeersSyncing,
    #[error(
        "the newest block is {hours} hours old, so the tip is stale: the peers are still syncing or cut off, or this computer's clock is ahead"
    )]
    StaleTip { hours: u64 },
    #[error(
        "blocks {first} to {last} are missing, because the peers are pruned (-prune); new payments are still reported"
    )]
    Pruned { first: u32, last: u32 },
    #[error("the peers' compact filters (-blockfilterindex) do not reach block {0} yet")]
    FilterIndex(u32),
    #[error("the peers have stopped answering")]
    Silence,
    #[error("wallet.sqlite was deleted or replaced while in use, so nothing is being saved")]
    StoreGone,
}

impl WaitReason {
    /// Whether the peers that we have can end it by themselves, soon.
    pub(crate) fn is_work(self) -> bool {
        matches!(self, Self::Headers | Self::Scanning | Self::FilterIndex(_) | Self::Silence)
    }

    /// Whether the peers lack the end of our chain, so that our coins may not exist there.
    pub(crate) fn is_chain_lacking(self) -> bool {
        matches!(self, Self::Behind { .. } | Self::WeakerFork { .. } | Self::BelowCheckpoint { .. })
    }
}
