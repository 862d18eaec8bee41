//! One stored transaction, with its inputs and those outputs that pay us.

use bitcoin::{OutPoint, ScriptBuf, Transaction, Txid};

use super::TxStatus;
use crate::proof::Inclusion;

/// The `place` of pending transactions, which sorts them above every block.
pub(crate) const PENDING_PLACE: u32 = u32::MAX;

#[derive(Clone, Debug)]
pub(crate) struct Record {
    pub(crate) id: i64,
    pub(crate) txid: Txid,
    pub(crate) status: TxStatus,
    /// Its block, exactly when it is confirmed.
    pub(crate) inclusion: Option<Inclusion>,
    /// False for a rival that neither pays us nor spends from us.
    pub(crate) affects_wallet: bool,
    pub(crate) is_local: bool,
    pub(crate) is_settled: bool,
    pub(crate) was_seen: bool,
    pub(crate) net_sat: i64,
    /// Whether it spends a coin of ours that no scan has found, so that `net_sat` is too high.
    pub(crate) spends_unknown: bool,
    pub(crate) replaced_by: Option<Txid>,
    pub(crate) transaction: Transaction,
}

/// An output that pays us.
#[derive(Clone, Debug)]
pub(crate) struct OwnedOutput {
    pub(crate) vout: u32,
    pub(crate) value_sat: i64,
    pub(crate) script: ScriptBuf,
}

impl OwnedOutput {
    pub(crate) fn of(transaction: &Transaction, vouts: &[u32]) -> Vec<Self> {
        let output = |&vout: &u32| {
            let output = &transaction.output[vout as usize];
            Self {
                vout,
                value_sat: output.value.to_sat().cast_signed(),
                script: output.script_pubkey.clone(),
            }
        };
        vouts.iter().map(output).collect()
    }
}

/// The outpoints that `transaction` spends; a coinbase spends none.
pub(crate) fn spent_by(transaction: &Transaction) -> impl Iterator<Item = OutPoint> {
    transaction.input.iter().map(|input| input.previous_output).filter(|coin| !coin.is_null())
}
