//! Failures of our own. A peer's fault is never one: it ends that connection and shows in the status.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use bitcoin::{FeeRate, Network, Txid};
use bloomlight_wallet::backup::BackupError;
use bloomlight_wallet::input::{Target, TargetError};
use bloomlight_wallet::keys::SeedFileError;
use bloomlight_wallet::spend::{SpendError, sat_per_vb};
use bloomlight_wallet::{InvoiceError, LookupError, ProofError, StoreError, SyncError, WatchError};

use crate::{Safeguard, WaitReason};

/// Why a node could not start or go on, or a call on it failed.
#[derive(Debug, thiserror::Error, strum::IntoStaticStr, strum::VariantNames)]
#[strum(serialize_all = "snake_case")]
pub enum Error {
    /// Another process talks to peers for this data directory.
    #[error("this data directory is in use by process {}", pid.map_or("(unknown)".into(), |pid| pid.to_string()))]
    Busy {
        /// Its process id, if it has written it yet.
        pid: Option<u32>,
    },
    /// Another process has taken over the data directory for as long as it runs.
    #[error("a long-lived node is already running on this data directory, as process {pid}")]
    TakenOver {
        /// Its process id.
        pid: u32,
    },
    /// The node of another process lacks a safeguard that was asked for.
    #[error("another process is talking to the peers with less protection")]
    Unprotected(Safeguard),
    /// A client was asked for a node again.
    #[error("this client has had its node")]
    SecondNode,
    /// No peer is named, and discovery is off.
    #[error("there is no peer to ask")]
    NobodyToDial,
    /// Every peer has been tried, and none can serve.
    #[error("cannot sync: {cause}")]
    Stuck {
        /// What the node waits for.
        cause: String,
        /// The same for a program to match on.
        reason: Option<WaitReason>,
    },
    /// Nothing has moved for too long.
    #[error("no progress for {patience:?}: {cause}")]
    NoProgress {
        /// How long.
        patience: Duration,
        /// What the node waits for.
        cause: String,
        /// The same for a program to match on.
        reason: Option<WaitReason>,
    },
    /// The peers lack the chain that our coins are in.
    #[error("nothing was signed, since the peers may not know these coins")]
    StaleCoins(#[source] Box<Self>),
    /// The peers' mempools could not be read to their end, so the guards could miss a payment.
    #[error("nothing was sent, since the peers list more unconfirmed transactions than were read")]
    MempoolUnread,
    /// Recent blocks say nothing about fees.
    #[error("there is no basis for a fee estimate")]
    NoFeeEstimate,
    /// Another wallet's transaction was not sent, since nobody could tell whether it arrived.
    #[error(
        "nothing was sent, since no peer with Bloom filters is connected to show that it arrived"
    )]
    NoPeerToShow,
    /// Another wallet's transaction pays less than this.
    #[error("nothing was sent, since the peers take nothing below {} sat/vB", sat_per_vb(*.0))]
    BelowPeersFloor(FeeRate),
    /// Another wallet's transaction was offered for this long.
    #[error("no peer showed within {0:?} that it took the transaction, which is no longer offered")]
    NotTaken(Duration),
    /// A payment or an address could not be made.
    #[error(transparent)]
    #[strum(transparent)]
    Spend(#[from] SpendError),
    /// An invoice could not be made or found.
    #[error(transparent)]
    #[strum(transparent)]
    Invoice(InvoiceError),
    /// A backup could not be made or restored.
    #[error(transparent)]
    #[strum(transparent)]
    Backup(#[from] BackupError),
    /// The wallet's seed could not be read.
    #[error(transparent)]
    #[strum(transparent)]
    SeedFile(#[from] SeedFileError),
    /// More was asked for than can exist.
    #[error("the amount is more than 21 million bitcoins")]
    AmountTooLarge,
    /// There is no proof of this transaction.
    #[error("{0} is not a confirmed transaction of this wallet")]
    NotConfirmed(Txid),
    /// A transaction, coin or address could not be found or labelled.
    #[error(transparent)]
    #[strum(transparent)]
    Lookup(#[from] LookupError),
    /// A block has ruled out the transaction that was waited for.
    #[error("the transaction was replaced{}", .0.map(|rival| format!(" by {rival}")).unwrap_or_default())]
    Replaced(Option<Txid>),
    /// An event id cannot have come from this data directory.
    #[error(
        "that id is ahead of this data directory and its clock, so events to come would be skipped; start from 0"
    )]
    EventIdAhead,
    /// One of several targets cannot be watched.
    #[error("target {place}")]
    #[strum(serialize = "bad_target")]
    OneOfTargets {
        /// Its place among them, from 1.
        place: usize,
        /// What is wrong with it.
        source: TargetError,
    },
    /// The wallet's file failed.
    #[error(transparent)]
    #[strum(transparent)]
    Store(#[from] StoreError),
    /// Watches could not be added.
    #[error(transparent)]
    #[strum(transparent)]
    Watch(#[from] WatchError),
    /// An address cannot be watched, as one of another network.
    #[error(transparent)]
    #[strum(serialize = "bad_target")]
    Target(#[from] TargetError),
    /// The header file failed.
    #[error(transparent)]
    Headers(#[from] bloomlight_chain::StoreError),
    /// Another file of the data directory failed.
    #[error("cannot use {}", path.display())]
    File {
        /// The file.
        path: PathBuf,
        /// What went wrong with it.
        source: io::Error,
    },
    /// A proof does not hold.
    #[error(transparent)]
    #[strum(serialize = "bad_proof")]
    Proof(#[from] ProofError),
    /// A proof holds, but for a block that we do not have.
    #[error(
        "the proof's block is not in the stored best chain; sync first, from a birthday before that block"
    )]
    UnknownBlock,
    /// The system refused the node a thread or a runtime.
    #[error("cannot start the node")]
    Start(#[source] io::Error),
    /// A thread or a task ended without an answer.
    #[error("the node has stopped")]
    Stopped,
}

impl From<SyncError> for Error {
    fn from(error: SyncError) -> Self {
        match error {
            SyncError::Store(error) => error.into(),
            SyncError::Headers(error) => error.into(),
        }
    }
}

impl From<InvoiceError> for Error {
    fn from(error: InvoiceError) -> Self {
        match error {
            InvoiceError::Spend(error) => error.into(),
            error => Self::Invoice(error),
        }
    }
}

/// What a caller can do about an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// Other input would have avoided it.
    BadInput,
    /// What was asked for by name does not exist.
    NotFound,
    /// The wallet's present state rules it out, as an unfinished scan does.
    NotReady,
    /// Anything else.
    Other,
}

impl Error {
    /// A name for programs to match on, such as `insufficient_funds`, which later releases keep.
    ///
    /// It is the name of the innermost variant, so a variant that is renamed must keep its code.
    pub fn code(&self) -> &'static str {
        self.into()
    }

    /// What a caller can do about it.
    pub fn kind(&self) -> ErrorKind {
        match self {
            Self::Invoice(InvoiceError::UnknownInvoice) => ErrorKind::NotFound,
            Self::Invoice(
                InvoiceError::OrderConflict { .. } | InvoiceError::OrderOfOtherWatch { .. },
            ) => ErrorKind::NotReady,
            Self::Backup(BackupError::Io { .. } | BackupError::Store(_)) => ErrorKind::Other,
            Self::Invoice(_) | Self::Backup(_) => ErrorKind::BadInput,
            Self::Watch(WatchError::Unknown) | Self::NotConfirmed(_) => ErrorKind::NotFound,
            Self::Lookup(LookupError::Store(_)) => ErrorKind::Other,
            Self::Lookup(LookupError::AmbiguousTransaction(_) | LookupError::Watch(_)) => {
                ErrorKind::BadInput
            }
            Self::Lookup(_) | Self::Store(StoreError::UnknownCursor) => ErrorKind::NotFound,
            Self::EventIdAhead => ErrorKind::NotReady,
            Self::Watch(WatchError::Store(_)) => ErrorKind::Other,
            Self::Spend(error) => kind_of_payment(error),
            Self::StaleCoins(_) | Self::MempoolUnread => ErrorKind::NotReady,
            Self::Watch(_)
            | Self::Target(_)
            | Self::OneOfTargets { .. }
            | Self::Proof(_)
            | Self::Store(StoreError::WrongNetwork { .. } | StoreError::WrongSignet)
            | Self::NobodyToDial
            | Self::NoFeeEstimate
            | Self::AmountTooLarge
            | Self::SeedFile(SeedFileError::WrongPassphrase) => ErrorKind::BadInput,
            _ => ErrorKind::Other,
        }
    }
}

/// Whether a payment failed by what was asked, by the wallet's funds, or by its files.
fn kind_of_payment(error: &SpendError) -> ErrorKind {
    use ErrorKind::{BadInput, NotReady, Other};
    use SpendError::*;
    match error {
        SeedFile(SeedFileError::WrongPassphrase | SeedFileError::Exists(_)) => BadInput,
        InsufficientFunds { .. } | TooLarge | UnpricedChild(_) | LongChain | Changed => NotReady,
        NotPending(_) | HasChild(_) | Accepted | Superseded | Descriptor(_) => NotReady,
        Unscanned(_) | MissingPrevious(_) => NotReady,
        Watch(WatchError::Store(_)) | SeedFile(_) => Other,
        Export(_) | Store(_) | Derive(_) | Key(_) => Other,
        _ => BadInput,
    }
}

/// An error and its causes on one line, without anything shaped like a private key.
pub fn describe(error: &(dyn std::error::Error + 'static)) -> String {
    let mut message = String::new();
    for cause in std::iter::successors(Some(error), |error| error.source()).map(ToString::to_string)
    {
        if !message.contains(&cause) {
            message += if message.is_empty() { "" } else { ": " };
            message += &cause;
        }
    }
    let words = message.split(|c: char| !c.is_ascii_alphanumeric());
    words
        .filter(|word| holds_secret(word))
        .fold(message.clone(), |message, secret| message.replace(secret, "[private key]"))
}

/// Whether `text` looks like a private key or seed words.
pub fn holds_secret(text: &str) -> bool {
    let refusal = Target::parse(text, Network::Bitcoin).err();
    matches!(refusal, Some(TargetError::PrivateKey | TargetError::SeedWords))
}

#[cfg(test)]
mod tests {
    use strum::VariantNames;

    use super::*;

    #[test]
    fn a_wrapped_error_keeps_its_code() {
        let wrapped = Error::from(SpendError::from(WatchError::from(StoreError::Deleted)));
        assert_eq!(wrapped.code(), "store_deleted");
    }

    #[test]
    fn every_documented_code_exists() {
        let page = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/errors.md");
        let page = std::fs::read_to_string(page).unwrap();
        let table = page.split_once("## From the library").unwrap().1;
        let cells = table.lines().filter_map(|row| row.split('|').nth(1));
        let documented = Vec::from_iter(cells.flat_map(|cell| cell.split('`').skip(1).step_by(2)));
        let codes = [
            Error::VARIANTS,
            SpendError::VARIANTS,
            LookupError::VARIANTS,
            bloomlight_wallet::spend::PsbtError::VARIANTS,
            WatchError::VARIANTS,
            InvoiceError::VARIANTS,
            BackupError::VARIANTS,
            StoreError::VARIANTS,
            SeedFileError::VARIANTS,
        ]
        .concat();
        assert!(!documented.is_empty());
        documented.iter().for_each(|code| assert!(codes.contains(code), "{code}"));
    }
}
