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
use crate::store::sql::Wire;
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
            // A stale file must not push aside a bump, however many came between them.
            let known = self.record(signed.compute_txid())?;
            if known.is_some_and(|record| record.status == TxStatus::Replaced)
                && self.has_spender(signed, true)?
            {
                return Err(SpendError::Conflict);
            }
            Ok(Outgoing { txid: ledger.queue(signed)?, fee })
        })
    }

    /// Gives up a payment that the network has not taken, or an exported PSBT, and frees its coins.
    ///
    /// Someone may still hold a copy, so the next payment spends one of those coins.
    pub fn abandon(&self, txid: Txid, now: u64) -> Result<(), SpendError> {
        self.write(now, |ledger| {
            let release =
                "UPDATE payments SET is_released = 1 WHERE txid = ? AND exported IS NOT NULL";
            let was_exported = self.run(release, [Wire(txid)])? > 0;
            let is_own = self.record(txid)?.is_some_and(|record| record.is_own);
            match self.acceptance(txid)? {
                _ if !is_own && !was_exported => Err(SpendError::NotOurs(txid)),
                None | Some((TxStatus::Dropped, _)) => Ok(()),
                Some((TxStatus::Pending, false)) if is_own => Ok(ledger.drop_transaction(txid)?),
                Some((TxStatus::Pending, _)) => Err(SpendError::Accepted),
                Some((status, _)) => Err(SpendError::NotPending(status)),
            }
        })
    }

    /// The ids of the exported PSBTs that reserve coins.
    pub fn open_psbts(&self) -> Result<Vec<Txid>, StoreError> {
        self.snapshot(|| Ok(self.reserving_exports()?.map(|export| export.txid).collect()))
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
