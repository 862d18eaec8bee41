//! What is asked of a peer, and what its replies show.

use bitcoin::BlockHash;

/// The contents of a `getheaders` message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HeaderRequest {
    /// Newest first. The peer answers from the first of these that is in its chain.
    pub locator: Vec<BlockHash>,
    /// The last header wanted, or `None` for as many as fit.
    pub stop: Option<BlockHash>,
}

/// How much to ask a peer for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    /// Every header that it has and we lack.
    All,
    /// Only whether it has our tip: a cheap probe while another peer supplies the headers.
    OurTip,
}

/// What a `headers` message led to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Accepted {
    /// What became of our chain.
    pub change: Change,
    /// Whether to ask the peer again, with [`Reach::All`]: the batch was full,
    /// a long branch needs its second pass, or an empty reply left the peer's height open.
    pub more: bool,
}

/// What a `headers` message did to our chain.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    /// Nothing: the headers were held already, or have no more work than ours.
    None,
    /// The chain grew.
    Extended,
    /// The blocks above `fork_height` were replaced.
    Reorged {
        /// The height of the last block that stayed.
        fork_height: u32,
    },
    /// Nothing: we cannot place the first header. A request will fetch what leads to it.
    Unconnected,
}

/// Where a peer's chain stands against ours, as far as it has shown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Standing {
    /// It has not answered, or must be asked again before we can tell.
    #[default]
    Unknown,
    /// It has our tip.
    Level,
    /// It has shown nothing that is not ours, and not our tip.
    Behind {
        /// The height that it has shown.
        height: u32,
    },
    /// It follows a branch with no more work than ours, or one that was set aside.
    WeakerFork {
        /// The height of the last block that we have in common.
        fork_height: u32,
        /// The height that it has shown.
        height: u32,
    },
}
