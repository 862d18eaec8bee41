//! Why a call has no answer.

use bloomlight_node::bitcoin::Txid;
use bloomlight_node::wallet::StoreError;
use bloomlight_node::{Error, describe};

/// The code that Electrum's servers give to a client that asks for too much.
const EXCESSIVE_USE: i32 = -101;

#[derive(Debug, thiserror::Error)]
pub(super) enum Failure {
    #[error("a line must be JSON")]
    NotJson,
    #[error("this is not a JSON-RPC request")]
    NotRequest,
    #[error("there is no such method")]
    UnknownMethod,
    #[error("the parameter {0} is missing or malformed")]
    Parameter(&'static str),
    #[error("this server speaks the protocol's versions 1.4 to 1.6")]
    Version,
    #[error("Bloomlight is a light client, and cannot {0}")]
    Unsupported(&'static str),

    #[error("this server takes {0} clients at a time")]
    TooManyConnections(usize),
    #[error("a line may have at most {0} bytes")]
    LongLine(usize),
    #[error("a batch may have at most {0} calls")]
    LongBatch(usize),
    #[error("the answers to this batch pass {0} bytes; send smaller ones")]
    LargeAnswers(usize),
    #[error("a client may subscribe to at most {0} scripts")]
    TooManySubscriptions(usize),
    #[error("nothing was sent, since {0} transactions are being broadcast already")]
    TooManyBroadcasts(usize),

    #[error(
        "Bloomlight does not watch this script; run `bloomlight add` with the wallet's descriptor, or with a larger --gap"
    )]
    Unwatched,
    #[error(
        "Bloomlight has only waited for a payment to this script; run `bloomlight add` with it to find its history"
    )]
    Partial,
    #[error(
        "this script was paid before its history starts in Bloomlight; run `bloomlight rescan --since` with an earlier date"
    )]
    LateBirthday,
    /// The answer may come by itself, so the call stays open for a while.
    #[error("Bloomlight has not caught up: {0}")]
    NotYet(String),
    // Sparrow knows this beginning, which is Bitcoin Core's.
    #[error(
        "No such mempool or blockchain transaction among those of the watched scripts: {0}; with BDK, turn fetch_prev_txouts off"
    )]
    UnknownTransaction(Txid),
    #[error("Bloomlight has no proof of {0} at height {1}")]
    NoProof(Txid, u32),
    #[error("the chain does not reach height {0}")]
    BeyondTip(u32),
    #[error("{}{}", describe(.0), advice(.0))]
    Node(Error),
}

impl Failure {
    /// JSON-RPC's code, or else the one that Electrum's servers use for the same kind of failure.
    pub(super) fn code(&self) -> i32 {
        match self {
            Self::NotJson => -32_700,
            Self::NotRequest => -32_600,
            Self::UnknownMethod => -32_601,
            Self::Parameter(_) => -32_602,
            Self::TooManyConnections(_)
            | Self::LongLine(_)
            | Self::LongBatch(_)
            | Self::LargeAnswers(_)
            | Self::TooManySubscriptions(_)
            | Self::TooManyBroadcasts(_) => EXCESSIVE_USE,
            Self::NotYet(_) => -102,
            Self::UnknownTransaction(_) | Self::Node(_) => 2,
            _ => 1,
        }
    }

    /// Whether the operator should hear of it, since wallets seldom show a server's words.
    pub(super) fn needs_operator(&self) -> bool {
        self.code() == EXCESSIVE_USE
            || matches!(
                self,
                Self::Unwatched
                    | Self::Partial
                    | Self::LateBirthday
                    | Self::NotYet(_)
                    | Self::Node(_)
            )
    }
}

/// Electrum shows its user only the failures whose wording it knows from Bitcoin Core.
fn advice(error: &Error) -> &'static str {
    match error.code() {
        "below_peers_floor" => " (min relay fee not met)",
        "superseded" => " (bad-txns-inputs-missingorspent)",
        "absurd_fee" => " (absurdly-high-fee)",
        "conflicts" | "repeated" => "; that one is queued in Bloomlight: wait, or abandon it there",
        "not_taken" => "; a peer may have it all the same, so pay again only from the same coins",
        _ => "",
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Node(error)
    }
}

impl From<StoreError> for Failure {
    fn from(error: StoreError) -> Self {
        Self::Node(error.into())
    }
}
