//! Giving up a payment that the network has not taken.

use bitcoin::{Transaction, Txid};

use super::SpendError;
use super::draft::unsigned_id;
use crate::ledger::spent_by;
use crate::store::sql::{Columns, Wire};
use crate::{Ledger, Store, StoreError, TxStatus};

impl Store {
    /// Gives up a payment that the network has not taken, or an exported PSBT, and frees its coins.
    ///
    /// Someone may still hold a copy, so the next payment spends one of those coins. If it
    /// replaced a payment that the network took, that one is pending again instead, and is returned.
    pub fn abandon(&self, txid: Txid, now: u64) -> Result<Vec<Txid>, SpendError> {
        self.write(now, |ledger| {
            let was_exported = ledger.release_export(txid)?;
            let txid = self.signed_id(txid)?.unwrap_or(txid);
            let is_own = self.record(txid)?.is_some_and(|record| record.is_own);
            match self.status(txid)? {
                _ if !is_own && !was_exported => Err(SpendError::NotOurs(txid)),
                None | Some(TxStatus::Dropped) => Ok(Vec::new()),
                Some(TxStatus::Pending) if is_own && self.is_queued(txid)? => {
                    ledger.drop_transaction(txid)?;
                    Ok(ledger.revive_accepted_rivals(txid)?)
                }
                Some(TxStatus::Pending) => Err(SpendError::Accepted),
                Some(status) => Err(SpendError::NotPending(status)),
            }
        })
    }

    /// The id under which an export came back signed. Any `scriptSig` makes it a new one.
    fn signed_id(&self, export: Txid) -> Result<Option<Txid>, StoreError> {
        let sql = "SELECT exported FROM payments WHERE txid = ? AND exported IS NOT NULL";
        let unsigned = self.first(sql, [Wire(export)], |row| row.wire::<Transaction>(0))?;
        let Some(coin) = unsigned.iter().flat_map(spent_by).next() else { return Ok(None) };
        let mut signed = self.spenders(coin)?;
        signed.retain(|spender| unsigned_id(&spender.transaction) == export);
        // It may have been signed more than once, but only one result can be live.
        signed.sort_by_key(|form| matches!(form.status, TxStatus::Pending | TxStatus::Confirmed));
        Ok(signed.last().map(|form| form.txid))
    }
}

impl Ledger<'_> {
    /// Brings back what the network still holds in place of the `abandoned` bump, newest first.
    fn revive_accepted_rivals(&mut self, abandoned: Txid) -> Result<Vec<Txid>, StoreError> {
        let sql = "SELECT raw FROM transactions
                   WHERE is_own AND is_accepted AND status = 'replaced' AND id IN (
                       SELECT r.spender FROM transactions t JOIN inputs i ON i.spender = t.id
                       JOIN inputs r ON r.txid = i.txid AND r.vout = i.vout WHERE t.txid = ?)
                   ORDER BY id DESC";
        let mut revived = Vec::new();
        for original in self.store.all(sql, [Wire(abandoned)], |row| row.wire::<Transaction>(0))? {
            if !self.store.is_any_taken(spent_by(&original))? && self.record_own(&original)? {
                let txid = original.compute_txid();
                self.mark_accepted(txid)?;
                revived.push(txid);
            }
        }
        Ok(revived)
    }
}
