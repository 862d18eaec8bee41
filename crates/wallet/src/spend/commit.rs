//! Storing payments: signed for broadcast, exported as PSBTs, imported back, or abandoned.

use std::collections::HashSet;
use std::collections::hash_map::Entry;
use std::io;

use bitcoin::{Amount, Psbt, Transaction, Txid};

use super::prepare::unsigned_id;
use super::signed::{check_against, check_form};
use super::{Draft, Prepared, PreviousTransactions, SpendError};
use crate::keys::Seed;
use crate::ledger::spent_by;
use crate::store::sql::{Columns, Wire};
use crate::{Ledger, Store, StoreError, TxStatus};

/// A stored payment.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Outgoing {
    /// Its id. For a PSBT this is the id before signing, which also abandons it.
    pub txid: Txid,
    /// Its fee, unless it was imported and spends coins that are not ours.
    pub fee: Option<Amount>,
}

impl Store {
    /// Signs a prepared payment and stores it for broadcast.
    ///
    /// Fails with [`SpendError::Changed`] if it can no longer be made on the terms shown.
    pub fn commit_signed(
        &self,
        prepared: &Prepared,
        seed: &Seed,
        now: u64,
    ) -> Result<Outgoing, SpendError> {
        self.write(now, |ledger| {
            let current = ledger.claim(prepared)?;
            if !current.can_sign() {
                return Err(SpendError::WatchOnly);
            }
            let signed = current.draft.sign(&self.previous_transactions(&current.draft)?, seed)?;
            Ok(Outgoing { txid: ledger.queue(&signed)?, fee: Some(current.draft.fee) })
        })
    }

    /// Hands a prepared payment to `deliver` as a PSBT and, if that succeeds, reserves its inputs.
    ///
    /// Fails with [`SpendError::Changed`] if it can no longer be made on the terms shown.
    pub fn commit_psbt(
        &self,
        prepared: &Prepared,
        now: u64,
        deliver: impl FnOnce(&Psbt) -> io::Result<()>,
    ) -> Result<Outgoing, SpendError> {
        self.write(now, |ledger| {
            let draft = ledger.claim(prepared)?.draft;
            let psbt = draft.to_psbt(&self.previous_transactions(&draft)?)?;
            let txid = draft.transaction.compute_txid();
            ledger.supersede_exports(&draft.transaction)?;
            let sql = "UPDATE payments SET exported = ?, is_released = 0 WHERE txid = ?";
            self.run(sql, (Wire(&draft.transaction), Wire(txid)))?;
            deliver(&psbt).map_err(SpendError::Export)?;
            Ok(Outgoing { txid, fee: Some(draft.fee) })
        })
    }

    /// Stores a transaction from [`decode_signed`](super::decode_signed) for broadcast.
    pub fn import_signed(&self, signed: &Transaction, now: u64) -> Result<Outgoing, SpendError> {
        check_form(signed)?;
        self.write(now, |ledger| {
            let spent: Option<Vec<_>> =
                spent_by(signed).map(|coin| self.output(coin)).collect::<Result<_, _>>()?;
            let fee = spent.map(|spent| check_against(signed, &spent)).transpose()?;
            // A stale file must not push aside a bump, or a later payment that took its coins.
            if self.was_given_up(signed)? && self.has_spender(spent_by(signed), true)? {
                return Err(SpendError::Conflict);
            }
            Ok(Outgoing { txid: ledger.queue(signed)?, fee })
        })
    }

    /// Gives up a payment that the network has not taken, or an exported PSBT, and frees its coins.
    ///
    /// Someone may still hold a copy, so the next payment spends one of those coins. If it
    /// replaced a payment that the network took, that one is pending again instead, and is returned.
    pub fn abandon(&self, txid: Txid, now: u64) -> Result<Vec<Txid>, SpendError> {
        self.write(now, |ledger| {
            let release =
                "UPDATE payments SET is_released = 1 WHERE txid = ? AND exported IS NOT NULL";
            let was_exported = self.run(release, [Wire(txid)])? > 0;
            let is_own = self.record(txid)?.is_some_and(|record| record.is_own);
            match self.acceptance(txid)? {
                _ if !is_own && !was_exported => Err(SpendError::NotOurs(txid)),
                None | Some((TxStatus::Dropped, _)) => Ok(Vec::new()),
                Some((TxStatus::Pending, false)) if is_own => {
                    ledger.drop_transaction(txid)?;
                    Ok(ledger.revive_accepted_rivals(txid)?)
                }
                Some((TxStatus::Pending, _)) => Err(SpendError::Accepted),
                Some((status, _)) => Err(SpendError::NotPending(status)),
            }
        })
    }

    /// The ids of the exported PSBTs that reserve coins.
    pub fn open_psbts(&self) -> Result<Vec<Txid>, StoreError> {
        self.snapshot(|| Ok(self.reserving_exports()?.map(|export| export.txid).collect()))
    }

    /// Whether `signed` was replaced or abandoned, be it as a transaction or as a PSBT.
    fn was_given_up(&self, signed: &Transaction) -> Result<bool, StoreError> {
        match self.acceptance(signed.compute_txid())? {
            Some((status, _)) => Ok(matches!(status, TxStatus::Replaced | TxStatus::Dropped)),
            None => self.value(
                "SELECT EXISTS (SELECT 1 FROM payments WHERE txid = ? AND is_released)",
                [Wire(unsigned_id(signed))],
            ),
        }
    }

    fn previous_transactions(&self, draft: &Draft) -> Result<PreviousTransactions, SpendError> {
        let mut previous = PreviousTransactions::new();
        for txid in spent_by(&draft.transaction).map(|coin| coin.txid) {
            if let Entry::Vacant(slot) = previous.entry(txid) {
                slot.insert(
                    self.record(txid)?.ok_or(SpendError::MissingPrevious(txid))?.transaction,
                );
            }
        }
        Ok(previous)
    }
}

impl Ledger<'_> {
    /// Builds `shown` again from the coins that are free now, and takes its change address.
    fn claim(&mut self, shown: &Prepared) -> Result<Prepared, SpendError> {
        let current = self.store.prepare(shown.request.clone(), shown.randomness)?;
        let draft = &current.draft;
        if draft.fee > shown.draft.fee || !draft.payments().eq(shown.draft.payments()) {
            return Err(SpendError::Changed);
        }
        if let Some((_, change)) = &draft.change {
            self.hand_out(current.change_branch, change, None)?;
        }
        let change_vout = draft.change.as_ref().map(|(vout, _)| *vout as u32);
        self.store.run(
            "INSERT OR IGNORE INTO payments (txid, change_vout, sweep_vout) VALUES (?, ?, ?)",
            (
                Wire(unsigned_id(&draft.transaction)),
                change_vout,
                draft.sweep.map(|vout| vout as u32),
            ),
        )?;
        Ok(current)
    }

    fn queue(&mut self, signed: &Transaction) -> Result<Txid, SpendError> {
        if !self.record_own(signed)? {
            return Err(SpendError::Conflict);
        }
        self.supersede_exports(signed)?;
        Ok(signed.compute_txid())
    }

    /// Brings back what the network still holds in place of the `abandoned` bump, newest first.
    fn revive_accepted_rivals(&mut self, abandoned: Txid) -> Result<Vec<Txid>, StoreError> {
        let sql = "SELECT raw FROM transactions
                   WHERE is_own AND is_accepted AND status = 'replaced' AND id IN (
                       SELECT r.spender FROM transactions t JOIN inputs i ON i.spender = t.id
                       JOIN inputs r ON r.txid = i.txid AND r.vout = i.vout WHERE t.txid = ?)
                   ORDER BY id DESC";
        let mut revived = Vec::new();
        for original in self.store.all(sql, [Wire(abandoned)], |row| row.wire::<Transaction>(0))? {
            if !self.store.has_spender(spent_by(&original), true)? && self.record_own(&original)? {
                let txid = original.compute_txid();
                self.mark_accepted(txid)?;
                revived.push(txid);
            }
        }
        Ok(revived)
    }

    /// Releases the exports that share a coin with `newer`, and forgets those that cannot confirm.
    fn supersede_exports(&self, newer: &Transaction) -> Result<(), StoreError> {
        let coins: HashSet<_> = spent_by(newer).collect();
        for (export, is_open) in self.store.exports()? {
            if !is_open || spent_by(&export.transaction).any(|coin| coins.contains(&coin)) {
                let sql = "UPDATE payments SET is_released = 1, exported = iif(?, exported, NULL) WHERE txid = ?";
                self.store.run(sql, (is_open, Wire(export.txid)))?;
            }
        }
        Ok(())
    }
}
