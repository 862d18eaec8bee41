//! Why an address or a payment could not be made.

use std::collections::BTreeSet;

use bitcoin::bip32::Fingerprint;
use bitcoin::{Amount, FeeRate, OutPoint, Txid};

use super::Hindrance;
use super::fee::{MAX_FEE, MAX_FEE_RATE, sat_per_vb};
use crate::input::DeriveError;
use crate::keys::{KeyError, SeedFileError};
use crate::{StoreError, TxStatus, WatchError, WatchId};

/// Why a wallet, an address or a payment could not be made. Nothing was stored.
#[derive(Debug, thiserror::Error, strum::IntoStaticStr, strum::VariantNames)]
#[strum(serialize_all = "snake_case")]
pub enum SpendError {
    /// The index to skip to is used already, or is too far ahead.
    #[error("the index must be between {least} and {most}")]
    SkipTo {
        /// The first index that was never used.
        least: u32,
        /// The highest that can be skipped to at once.
        most: u32,
    },
    /// There is nobody to pay.
    #[error("the payment has no recipient; give an address and an amount")]
    NoRecipient,
    /// The fee cannot come out of two places.
    #[error("only one recipient can receive `all` or pay the fee; give the others an amount")]
    SeveralSweeps,
    /// Nodes would not relay so small an output.
    #[error(
        "{} sat is dust, which nodes do not relay; send at least {} sat",
        amount.to_sat(), minimum.to_sat()
    )]
    Dust {
        /// What the recipient would get.
        amount: Amount,
        /// The least that its address can be paid.
        minimum: Amount,
    },
    /// The spendable coins do not cover the amounts and the fee.
    #[error(
        "insufficient funds: {} sat are needed with the fee, but {} sat can be spent{}",
        needed.to_sat(), available.to_sat(), list_withheld(withheld)
    )]
    InsufficientFunds {
        /// The amounts and the fee.
        needed: Amount,
        /// The value of the coins worth spending.
        available: Amount,
        /// The value of the others, by the reason why they cannot be spent.
        withheld: Vec<(Hindrance, Amount)>,
    },
    /// The transaction would exceed the standard weight.
    #[error("the transaction would be too large to relay; split it into smaller payments")]
    TooLarge,
    /// The fee is probably a mistake.
    #[error(
        "the fee is absurd, above {} sat/vB or {} sat in all; give a lower fee rate, in sat/vB",
        MAX_FEE_RATE.to_sat_per_vb_floor(), MAX_FEE.to_sat()
    )]
    AbsurdFee,
    /// Nodes would not take the replacement.
    #[error(
        "a replacement must pay at least {} sat/vB{}; give that fee rate or more",
        sat_per_vb(*minimum),
        if *evicts_child { ", since it also evicts what has been spent from the original" } else { "" }
    )]
    BumpTooLow {
        /// The lowest rate that replaces the original.
        minimum: FeeRate,
        /// Whether that includes the fee of a descendant, such as the payee's.
        evicts_child: bool,
    },
    /// The least rate of a replacement cannot be worked out.
    #[error(
        "transaction {0} spends from the original, and a replacement must pay its fee too, which \
         cannot be seen from here"
    )]
    UnpricedChild(Txid),
    /// No peer would take so low a rate.
    #[error("the peers take nothing below {} sat/vB; give that fee rate or more", sat_per_vb(*.0))]
    BelowFloor(FeeRate),
    /// No peer would take so many unconfirmed ancestors.
    #[error("nodes would not relay so long a chain of unconfirmed payments; wait for a block")]
    LongChain,
    /// The same payment has yet to confirm.
    #[error("payment {0} already sends this amount to this address, so nothing more was sent")]
    Repeated(Txid),
    /// A bump or a signed file would push through a payment that another program with the same keys has made since.
    #[error("transaction {0}, made elsewhere with the same keys, already makes this payment")]
    PaidElsewhere(Txid),
    /// The payment needs a coin that another transaction spends.
    #[error("pending transaction {0} spends coins that this payment needs")]
    Conflicts(Txid),
    /// What was named for replacement is not there to be replaced.
    #[error("transaction {0} is not a pending spend of these coins")]
    NothingToReplace(Txid),
    /// A descriptor gives no way to spend its coins.
    #[error("the descriptor cannot be spent from ({0}); spend from another watch")]
    Descriptor(String),
    /// The transaction that made a coin is not at hand.
    #[error("transaction {0}, which made one of the coins, is not stored")]
    MissingPrevious(Txid),
    /// The input is in none of the accepted formats.
    #[error("this is neither a PSBT (binary, base64 or hex) nor a transaction (binary or hex)")]
    Undecodable,
    /// The transaction breaks a rule of its own form.
    #[error("the transaction is invalid: {0}; create it again")]
    Malformed(&'static str),
    /// An input lacks signatures, or has wrong ones.
    #[error("the input spending {0} is not fully and validly signed; have each signer sign it")]
    Unsigned(OutPoint),
    /// There is neither a wallet nor a descriptor.
    #[error("there is no wallet or descriptor here")]
    NoWallet,
    /// Watches of different owners could be meant.
    #[error("several descriptors are watched")]
    ChooseWatch,
    /// The watch is a fixed script, so nothing says how to sign for it.
    #[error("watch {0} is an address, which names no keys; add the wallet's descriptor instead")]
    NotADescriptor(WatchId),
    /// The watch has no sequence of receiving addresses.
    #[error("watch {0} has no range of receiving addresses; use a descriptor that ends in /0/*")]
    NotRanged(WatchId),
    /// An address of the wrong type would be invisible to the key's wallet.
    #[error("the script type of watch {0} is unknown; add it as a descriptor, such as wpkh(...)")]
    UnknownScriptType(WatchId),
    /// The watch's coins and used addresses are not all known yet.
    #[error("watch {0} is not fully scanned")]
    Unscanned(WatchId),
    /// A chosen coin is not an unspent output of the watches in question.
    #[error("coin {0} is unknown or spent")]
    UnknownCoin(OutPoint),
    /// A chosen coin cannot be spent now.
    #[error("coin {coin} is {why}")]
    Unspendable {
        /// The coin.
        coin: OutPoint,
        /// The reason.
        why: Hindrance,
    },
    /// The chosen coins would let both a resend and the abandoned payment confirm.
    #[error(
        "an abandoned payment to this recipient could still confirm unless coin {0} is spent too"
    )]
    MustReuse(OutPoint),
    /// Another payment holds the coins of the abandoned one, so a resend could not conflict with it.
    #[error("an abandoned payment to this recipient could still confirm; wait until {0} confirms")]
    AwaitRival(Txid),
    /// None of the abandoned payment's coins is at hand for a resend to conflict with it.
    #[error("abandoned payment {0} to this recipient could still confirm")]
    CouldStillConfirm(Txid),
    /// The seed does not hold the keys of the coins.
    #[error("these coins are watch-only")]
    WatchOnly,
    /// The seed holds some of the keys that are needed.
    #[error("the seed cannot sign this payment alone")]
    NeedsCosigners,
    /// The signers that were named have no path through a descriptor, whose keys these are.
    #[error("those signers cannot spend these coins, whose keys are {}", super::path::list(.0))]
    TooFewSigners(BTreeSet<Fingerprint>),
    /// A transaction has only one lock time.
    #[error("coins that are locked until a height and until a time cannot be spent together")]
    MixedLockTimes,
    /// The payment that was agreed to can no longer be made on the same terms.
    #[error("the wallet's coins changed meanwhile, and nothing was sent; try again")]
    Changed,
    /// The transaction is unknown, or not known to be signed by us.
    #[error("transaction {0} is not known as a payment from our own coins")]
    NotOurs(Txid),
    /// A child needs an output to spend.
    #[error("transaction {0} pays nothing to us, so it can have no child of ours")]
    NoOutputOfOurs(Txid),
    /// A child would speed nothing up.
    #[error("the transaction pays {} sat/vB or more already; give a higher fee rate", sat_per_vb(*.0))]
    PaysEnough(FeeRate),
    /// Only a pending transaction can be bumped or abandoned.
    #[error("the transaction is {}, not pending", .0.name())]
    NotPending(TxStatus),
    /// Replacing the transaction would cancel a later payment.
    #[error("payment {0} spends this one's change; bump or abandon that one instead")]
    HasChild(Txid),
    /// The network holds the transaction, so it may confirm whatever we do.
    #[error("the network has taken this transaction, so it cannot be abandoned")]
    Accepted,
    /// The transaction can never confirm.
    #[error("another transaction has replaced this one or spent its coins")]
    Superseded,
    /// The PSBT could not be delivered.
    #[error("cannot write the PSBT: {0}")]
    Export(std::io::Error),
    /// A PSBT cannot be read, combined or signed.
    #[error(transparent)]
    #[strum(transparent)]
    Psbt(#[from] super::PsbtError),
    /// The seed file could not be written or read.
    #[error(transparent)]
    #[strum(transparent)]
    SeedFile(#[from] SeedFileError),
    /// A watch could not be added or found.
    #[error(transparent)]
    #[strum(transparent)]
    Watch(#[from] WatchError),
    /// The store failed.
    #[error(transparent)]
    #[strum(transparent)]
    Store(#[from] StoreError),
    /// A script could not be derived.
    #[error(transparent)]
    Derive(#[from] DeriveError),
    /// Signing failed.
    #[error(transparent)]
    Key(#[from] KeyError),
}

fn list_withheld(withheld: &[(Hindrance, Amount)]) -> String {
    const SHOWN: usize = 4;
    let clause = |(why, sum): &(Hindrance, Amount)| format!("; {} sat are {why}", sum.to_sat());
    withheld.iter().take(SHOWN).map(clause).collect()
}

impl SpendError {
    pub(super) fn descriptor(cause: impl std::fmt::Display) -> Self {
        Self::Descriptor(cause.to_string())
    }
}
