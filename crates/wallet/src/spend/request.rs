//! What the user asks to pay.

use bitcoin::{Amount, FeeRate, OutPoint, ScriptBuf, Txid};
use serde::{Deserialize, Serialize};

use super::Signers;
use crate::WatchId;
use crate::input::PaymentUri;

/// A payment to plan.
#[derive(Debug, Clone)]
pub struct Payment {
    /// Who gets what.
    pub recipients: Vec<Recipient>,
    /// What to pay the miner.
    pub fee: Fee,
    /// The watches to spend from. If none: the wallet, or else the descriptors of the only owner.
    pub from: Vec<WatchId>,
    /// If any, exactly these coins are spent.
    pub coins: Vec<OutPoint>,
    /// Who will sign. A replacement keeps the signers of its original.
    pub signers: Signers,
    /// Which guards the user has waived.
    pub consent: Consent,
    /// What to remember about it.
    pub notes: Notes,
}

impl Payment {
    /// A payment from the wallet, with every guard in place.
    pub fn new(recipients: Vec<Recipient>, fee: impl Into<Fee>) -> Self {
        let (from, coins, signers, consent, notes) = Default::default();
        Self { recipients, fee: fee.into(), from, coins, signers, consent, notes }
    }
}

/// What is remembered about a payment, and follows it through a bump.
#[derive(Debug, Clone, Default)]
pub struct Notes {
    /// Its label. Without one, it gets the requests' messages.
    pub label: Option<String>,
    /// The URIs that it pays. Each one's label goes to its address, unless that has one or is
    /// watched, and its message to its output.
    pub requests: Vec<PaymentUri>,
}

/// One output of a payment.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Recipient {
    /// Where to pay.
    pub script: ScriptBuf,
    /// How much to pay.
    pub amount: SendAmount,
}

impl Recipient {
    /// Pays `uri` what is `given`, or else what it asks for. Where there are both, they must agree.
    pub fn of(uri: &PaymentUri, given: Option<SendAmount>) -> Result<Self, RecipientError> {
        let amount = match (given, uri.amount.map(SendAmount::Exactly)) {
            (Some(given), Some(asked)) if given != asked => Err(RecipientError::OtherAmount),
            (given, asked) => given.or(asked).ok_or(RecipientError::NoAmount),
        };
        Ok(Self { script: uri.address.script_pubkey(), amount: amount? })
    }

    /// Has the fee come out of its amount.
    pub fn subtract_fee(&mut self) {
        if let SendAmount::Exactly(amount) = self.amount {
            self.amount = SendAmount::LessFee(amount);
        }
    }
}

/// Why it is unclear how much a recipient is to get.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum RecipientError {
    /// Neither the user nor the URI says.
    #[error("the amount is missing")]
    NoAmount,
    /// The two disagree.
    #[error("the URI asks for another amount")]
    OtherAmount,
}

/// How much a recipient gets.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SendAmount {
    /// This much, with the fee on top.
    Exactly(Amount),
    /// This much, less the fee.
    LessFee(Amount),
    /// All that the other recipients and the fee leave.
    All,
}

impl SendAmount {
    /// Whether an output of `value` may be this amount, in a transaction that pays up to `fee`.
    pub(crate) fn may_be(self, value: Amount, fee: Amount) -> bool {
        match self {
            Self::Exactly(amount) => value == amount,
            Self::LessFee(amount) => amount.checked_sub(value).is_some_and(|short| short <= fee),
            Self::All => true,
        }
    }
}

/// The fee rate of a payment together with its unconfirmed ancestors.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Fee {
    /// The rate to pay.
    pub rate: FeeRate,
    /// Whether it is only an estimate, which gives way to the least that nodes would take.
    pub may_rise: bool,
    /// The lowest rate that any peer takes.
    pub floor: FeeRate,
}

impl Fee {
    /// The least that nodes take.
    pub const LEAST: Self = Self { rate: FeeRate::ZERO, may_rise: true, floor: FeeRate::ZERO };
}

impl From<FeeRate> for Fee {
    fn from(rate: FeeRate) -> Self {
        Self { rate, may_rise: false, floor: FeeRate::ZERO }
    }
}

/// What a payment may do only because the user said so.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Consent {
    /// The pending transactions that it is to cancel.
    pub replace: Vec<Txid>,
    /// Whether it may repeat a payment that has yet to confirm.
    pub again: bool,
}
