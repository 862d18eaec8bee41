//! Why a payment could not be made.

use bitcoin::{Amount, FeeRate, OutPoint, Txid};

use super::builder::{MAX_FEE, MAX_FEE_RATE};
use crate::input::DeriveError;
use crate::keys::KeyError;

/// Why a payment could not be built, signed or stored.
#[derive(Debug, thiserror::Error)]
pub enum SpendError {
    /// There is nobody to pay.
    #[error("the payment has no recipient; give an address and an amount")]
    NoRecipient,
    /// The remainder cannot go to two places.
    #[error("only one recipient can receive `all`; give the others an amount")]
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
        "insufficient funds: {} sat are needed with the fee, but {} sat can be spent; send less, \
         or wait for pending coins to confirm",
        needed.to_sat(), available.to_sat()
    )]
    InsufficientFunds {
        /// The amounts and the fee.
        needed: Amount,
        /// The value of the coins worth spending.
        available: Amount,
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
        "a replacement must pay at least {} sat/vB; give that fee rate or more",
        minimum.to_sat_per_kwu() as f64 / 250.0
    )]
    BumpTooLow {
        /// The lowest rate that replaces the original.
        minimum: FeeRate,
    },
    /// A descriptor gives no way to spend its coins.
    #[error("the descriptor cannot be spent from ({0}); spend from another watch")]
    Descriptor(String),
    /// The transaction that made a coin is not at hand.
    #[error("transaction {0}, which made one of the coins, is not stored; run `rescan`")]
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
    /// A script could not be derived.
    #[error(transparent)]
    Derive(#[from] DeriveError),
    /// Signing failed.
    #[error(transparent)]
    Key(#[from] KeyError),
}

impl SpendError {
    pub(super) fn descriptor(cause: impl std::fmt::Display) -> Self {
        Self::Descriptor(cause.to_string())
    }
}
