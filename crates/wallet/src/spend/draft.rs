//! A payment that is built but not signed.

use bitcoin::{Amount, FeeRate, ScriptBuf, Transaction, TxOut, Txid};

use super::coin::{Coin, Derivation};
use super::fee::SAT_PER_VB;

/// An unsigned payment.
#[derive(Debug, Clone)]
pub struct Draft {
    /// The transaction, without signatures.
    pub transaction: Transaction,
    /// What the miner gets.
    pub fee: Amount,
    /// The size once signed, at most.
    pub vsize: u64,
    /// The coin behind each input, in order.
    pub(super) coins: Vec<Coin>,
    /// The position of the change output, and where its script comes from.
    pub(super) change: Option<(usize, Derivation)>,
    /// The position of the output that takes all that is left.
    pub(super) sweep: Option<usize>,
}

impl Draft {
    /// The outputs other than change.
    pub fn payments(&self) -> impl Iterator<Item = &TxOut> {
        let change = self.change.as_ref().map(|(position, _)| *position);
        let outputs = self.transaction.output.iter().enumerate();
        outputs.filter(move |(position, _)| Some(*position) != change).map(|(_, output)| output)
    }

    /// The output that comes back to us.
    pub fn change_output(&self) -> Option<&TxOut> {
        self.transaction.output.get(self.change.as_ref()?.0)
    }

    /// The rate paid. Signatures shorter than their maximum raise it slightly.
    pub fn fee_rate(&self) -> FeeRate {
        FeeRate::from_sat_per_kwu(self.fee.to_sat() * SAT_PER_VB / self.vsize)
    }
}

/// The id before signing, which differs from the final one if an input has a `scriptSig`.
pub(super) fn unsigned_id(transaction: &Transaction) -> Txid {
    let mut unsigned = transaction.clone();
    unsigned.input.iter_mut().for_each(|input| input.script_sig = ScriptBuf::new());
    unsigned.compute_txid()
}
