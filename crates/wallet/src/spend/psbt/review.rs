//! What a PSBT would do, as far as that can be checked.

use std::collections::BTreeSet;

use bitcoin::bip32::Fingerprint;
use bitcoin::{Address, Amount, FeeRate, OutPoint, Psbt, ScriptBuf, Transaction, Txid};
use serde::{Serialize, Serializer};

use super::PsbtError;
use crate::WatchId;
use crate::spend::fee::{is_high_fee, moved};
use crate::spend::signed::finalize;
use crate::spend::{SpendError, Unlock};

/// A PSBT that was completed from the store and checked against it.
#[derive(Clone, Debug, Serialize)]
pub struct Review {
    /// Its id before signing.
    pub txid: Txid,
    /// The coins that it spends.
    pub inputs: Vec<ReviewedInput>,
    /// Whom it pays.
    pub outputs: Vec<ReviewedOutput>,
    /// What the miner gets, unless the amount of a coin is in doubt.
    #[serde(rename = "fee_sat")]
    pub fee: Option<Amount>,
    /// The rate once complete, and until then the least that it can be, if that is known.
    #[serde(skip)]
    pub fee_rate: Option<FeeRate>,
    /// Whether it has all the signatures that it needs.
    #[serde(rename = "complete")]
    pub is_complete: bool,
    /// What to know before signing or sending it.
    pub warnings: Vec<Warning>,
    #[serde(skip)]
    pub(super) psbt: Psbt,
    /// Why the seed must not sign it.
    #[serde(skip)]
    pub(super) refusal: Option<PsbtError>,
}

/// An input of a PSBT.
#[derive(Clone, Debug, Serialize)]
pub struct ReviewedInput {
    /// The coin.
    pub coin: OutPoint,
    /// Its value, unless that rests on the PSBT's word.
    #[serde(rename = "value_sat")]
    pub value: Option<Amount>,
    /// The watch whose descriptor derives it.
    pub watch: Option<WatchId>,
    /// The fingerprints of the keys that have signed, until it is final. They are checked if it has a watch.
    pub signed_by: BTreeSet<Fingerprint>,
    /// Whether its signatures have been assembled.
    #[serde(rename = "final")]
    pub is_final: bool,
}

/// An output of a PSBT.
#[derive(Clone, Debug, Serialize)]
pub struct ReviewedOutput {
    /// Its value.
    #[serde(rename = "value_sat")]
    pub value: Amount,
    /// Its address, if its script has one.
    pub address: Option<Address>,
    /// Its script.
    pub script: ScriptBuf,
    /// The watch whose descriptor derives it.
    pub watch: Option<WatchId>,
    /// Whether it is known to return to the wallet that it comes from.
    #[serde(rename = "change")]
    pub is_change: bool,
}

/// Something unusual about a PSBT.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Warning {
    /// A fault, which may also keep it from being signed or sent.
    #[error(transparent)]
    Fault(#[from] PsbtError),
    /// An output is ours, but no scan would find it.
    #[error(
        "output {0} goes to address number {1} of its watch, far beyond those that a scan looks for"
    )]
    OutOfReach(u32, u32),
    /// It cannot be mined yet.
    #[error("coin {0} is timelocked {1}")]
    Timelocked(OutPoint, Unlock),
    /// Its own lock time lies ahead, though no coin asks for that.
    #[error("the transaction is locked {0}")]
    Postponed(Unlock),
}

impl Serialize for Warning {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl Review {
    /// The PSBT with what the store could add, finalized if it is complete.
    pub fn psbt(&self) -> &Psbt {
        &self.psbt
    }

    /// What the outputs other than change get.
    pub fn paid(&self) -> Amount {
        self.outputs.iter().filter(|it| !it.is_change).map(|it| it.value).sum()
    }

    /// What the fee is paid for: that, or what comes back if they get nothing.
    pub fn moved(&self) -> Amount {
        moved(&self.psbt.unsigned_tx, self.paid())
    }

    /// Whether the fee is out of proportion to that.
    pub fn has_high_fee(&self) -> bool {
        self.fee.is_some_and(|fee| is_high_fee(fee, self.moved()))
    }

    /// The signed transaction, for [`Payer::import`](crate::spend::Payer::import).
    pub fn into_transaction(self) -> Result<Transaction, SpendError> {
        finalize(self.psbt).map_err(|error| {
            let cause = self.warnings.into_iter().find_map(|warning| match warning {
                Warning::Fault(
                    it @ (PsbtError::Undescribed(_)
                    | PsbtError::BadSignature(_)
                    | PsbtError::WrongPath(_)),
                ) => Some(it),
                _ => None,
            });
            cause.map_or(error, SpendError::Psbt)
        })
    }
}
