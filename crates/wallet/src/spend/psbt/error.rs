//! Why a PSBT could not be read, combined or signed.

use bitcoin::psbt::PsbtSighashType;
use bitcoin::{OutPoint, Txid};

use super::MAX_PSBT_BYTES;

/// What is wrong with a PSBT.
#[derive(
    Clone, Debug, PartialEq, Eq, thiserror::Error, strum::IntoStaticStr, strum::VariantNames,
)]
#[strum(serialize_all = "snake_case")]
pub enum PsbtError {
    /// It is past the size limit.
    #[error("a PSBT may have at most {} MiB", MAX_PSBT_BYTES >> 20)]
    PsbtTooLarge,
    /// It begins as a PSBT does, but breaks the format.
    #[error("the PSBT is damaged or cut short ({0})")]
    PsbtDamaged(String),
    /// It is in a form that is not read here.
    #[error("{0} is not supported")]
    PsbtUnsupported(&'static str),
    /// The PSBTs to combine are not copies of one.
    #[error("these are different transactions, {0} and {1}, so they cannot be combined")]
    DifferentTransactions(Txid, Txid),
    /// What it says of a coin is not what the transaction that made the coin says.
    #[error("the PSBT gives a false amount or script for coin {0}")]
    FalseAmount(OutPoint),
    /// It is trimmed, and the store cannot complete it.
    #[error("the PSBT does not describe coin {0}, which is not known here either")]
    Undescribed(OutPoint),
    /// Nothing backs what it says of a coin.
    #[error("the fee cannot be known, because the PSBT lacks the transaction that made coin {0}")]
    UnknownFee(OutPoint),
    /// An output is dressed up as change.
    #[error("output {0} names a signer's key as change does, but no watch has its address")]
    FalseChange(u32),
    /// A signature would not cover the whole transaction.
    #[error(
        "the input spending {0} has the sighash type {1}, which would let others alter the payment"
    )]
    UnusualSighash(OutPoint, PsbtSighashType),
    /// A signature is wrong.
    #[error("a signature for coin {0} is not valid")]
    BadSignature(OutPoint),
    /// The keys that signed have only a timelocked path, which the transaction does not take.
    #[error(
        "the keys that signed for coin {0} have a timelocked path, which this transaction was not made for"
    )]
    WrongPath(OutPoint),
    /// There is nothing for the seed to sign.
    #[error("no input belongs to a watched descriptor that holds a key of the seed")]
    NothingToSign,
    /// It needs no more signatures.
    #[error("the PSBT is fully signed already")]
    AlreadySigned,
}
