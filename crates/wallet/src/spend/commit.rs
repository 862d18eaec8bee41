//! Storing payments: signed for broadcast, exported as PSBTs, or imported back.

use std::io;

use bitcoin::{Amount, Psbt, Transaction, Txid};

use super::draft::unsigned_id;
use super::signed::{check_against, check_form};
use super::{Prepared, SpendError};
use crate::keys::Seed;
use crate::ledger::spent_by;
use crate::lookahead::DerivedScripts;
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
            let signed = current.draft.sign(self, seed)?;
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
            let psbt = draft.to_psbt(self)?;
            ledger.record_export(&draft.transaction)?;
            deliver(&psbt).map_err(SpendError::Export)?;
            Ok(Outgoing { txid: draft.transaction.compute_txid(), fee: Some(draft.fee) })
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
            if self.was_given_up(signed)? && self.is_any_taken(spent_by(signed))? {
                return Err(SpendError::Conflict);
            }
            Ok(Outgoing { txid: ledger.queue(signed)?, fee })
        })
    }

    /// Whether `signed` was replaced or abandoned, be it as a transaction or as a PSBT.
    fn was_given_up(&self, signed: &Transaction) -> Result<bool, StoreError> {
        match self.status(signed.compute_txid())? {
            Some(status) => Ok(matches!(status, TxStatus::Replaced | TxStatus::Dropped)),
            None => self.value(
                "SELECT EXISTS (SELECT 1 FROM payments WHERE txid = ? AND is_released)",
                [Wire(unsigned_id(signed))],
            ),
        }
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
            self.hand_out(current.change_branch, change, None, &mut DerivedScripts::default())?;
        }
        let change_vout = draft.change.as_ref().map(|(vout, _)| *vout as u32);
        let sweep_vout = draft.sweep.map(|vout| vout as u32);
        self.store.run(
            "INSERT OR IGNORE INTO payments (txid, change_vout, sweep_vout) VALUES (?, ?, ?)",
            (Wire(draft.transaction.compute_txid()), change_vout, sweep_vout),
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
}
