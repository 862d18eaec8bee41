//! Why a connection ended, in words that name the remedy.

use bloomlight_wallet::ProofError;

/// Why we have no use for a peer, for now or for good. Each message follows the peer's address.
#[derive(Debug, thiserror::Error)]
pub(super) enum Fault {
    #[error(transparent)]
    Connection(bloomlight_p2p::Error),
    #[error("does not serve Bloom filters; restart that node with -peerbloomfilters=1")]
    NoBloomFilters,
    #[error(
        "does not serve compact filters; restart that node with -blockfilterindex=1 -peerblockfilters=1"
    )]
    NoCompactFilters,
    #[error("serves no blocks; name a full node")]
    NoBlocks,
    #[error("follows a chain that split from Bitcoin's; name a node on the Bitcoin chain")]
    OtherChain,
    #[error(
        "hangs up when asked for blocks, as a node does that has reached its -maxuploadtarget; raise that, or exempt us there with -whitelist=download@ADDRESS"
    )]
    HangsUpOnBlocks,
    #[error(
        "does not finish answering requests for headers, as a node does while it reindexes; wait for it to finish"
    )]
    WithholdsHeaders,
    #[error("does not send blocks that it has announced")]
    WithholdsBlocks,
    #[error("stopped answering")]
    Stalled,
    #[error("makes way for a peer that may serve us better")]
    Replaced,
    #[error("keeps sending what was not asked for")]
    Floods,
    #[error("pads its answers with transactions that our filter does not match")]
    Pads,
    #[error("left out a transaction that another peer proved")]
    Omitted,
    #[error("gives other compact filters than another peer, and nothing shows which is right")]
    Disputed,
    #[error("sent a compact filter that contradicts its own filter headers or the block")]
    WrongFilter,
    #[error(transparent)]
    Header(bloomlight_chain::Error),
    #[error(transparent)]
    Unsigned(bloomlight_chain::SignatureError),
    #[error(transparent)]
    Proof(ProofError),
}

impl Fault {
    /// Whether no honest node could have caused this. Nothing less earns a ban.
    pub(super) fn is_misbehaviour(&self) -> bool {
        match self {
            Self::Connection(error) => error.is_violation(),
            Self::Header(error) => error.is_misbehaviour(),
            Self::Proof(_) | Self::WrongFilter => true,
            _ => false,
        }
    }

    /// Whether it lied about a block, so that its other answers stop counting too.
    pub(super) fn is_lie(&self) -> bool {
        matches!(self, Self::Omitted | Self::Proof(_) | Self::WrongFilter)
    }

    /// Whether trying again soon would end the same way.
    pub(super) fn is_lasting(&self) -> bool {
        !matches!(
            self,
            Self::Connection(_)
                | Self::HangsUpOnBlocks
                | Self::Stalled
                | Self::Replaced
                | Self::Disputed
                | Self::Header(bloomlight_chain::Error::TimeTooNew(_))
        )
    }
}
