//! Payments that were given up or replaced, but that could confirm from someone's copy.
//!
//! A new payment is made to conflict with them, so that nobody is paid twice.

use std::collections::HashSet;

use bitcoin::{OutPoint, Transaction, Txid};

use super::coin::Coin;
use super::{Payment, Recipient, SpendError};
use crate::ledger::spent_by;
use crate::store::sql::{Columns, Wire};
use crate::{Store, StoreError, TxStatus};

/// A dropped or replaced payment, or a released export, that no block has ruled out.
struct Lost {
    transaction: Transaction,
    /// Its inputs, then those of its lost ancestors. Spending any of them conflicts with it.
    coins: Vec<OutPoint>,
    /// Our pending payments and reserving exports that spend one of `coins`.
    rivals: Vec<Transaction>,
}

impl Lost {
    fn pays(&self, recipient: &Recipient) -> bool {
        pays(&self.transaction, recipient)
    }

    /// The rival that must confirm before `recipient` can safely be paid again.
    ///
    /// A rival that pays the recipient from one of this payment's own inputs is its bump or resend, so a
    /// further payment is a new one. One that only undoes an ancestor may be that ancestor's resend.
    fn rival_to_await(&self, recipient: &Recipient) -> Option<Txid> {
        let is_successor = |rival: &Transaction| {
            pays(rival, recipient)
                && spent_by(rival).any(|coin| spent_by(&self.transaction).any(|own| own == coin))
        };
        let is_owed = self.pays(recipient) && !self.rivals.iter().any(is_successor);
        self.rivals.first().filter(|_| is_owed).map(Transaction::compute_txid)
    }
}

fn pays(transaction: &Transaction, recipient: &Recipient) -> bool {
    transaction.output.iter().any(|output| output.script_pubkey == recipient.script)
}

impl Store {
    /// The chosen coins, or else a coin of each abandoned payment, so that it cannot confirm too.
    pub(super) fn coins_to_require(
        &self,
        payment: &Payment,
        free: &[Coin],
    ) -> Result<HashSet<OutPoint>, SpendError> {
        let available: HashSet<OutPoint> = free.iter().map(|coin| coin.outpoint).collect();
        if let Some(coin) = payment.coins.iter().find(|coin| !available.contains(coin)) {
            return Err(SpendError::Unspendable(*coin));
        }
        let mut required: HashSet<OutPoint> = payment.coins.iter().copied().collect();
        for lost in self.lost_payments()? {
            if lost.coins.iter().any(|coin| required.contains(coin)) {
                continue;
            }
            if let Some(rival) = payment.recipients.iter().find_map(|to| lost.rival_to_await(to)) {
                return Err(SpendError::AwaitRival(rival));
            }
            if !lost.rivals.is_empty() {
                continue;
            }
            let at_hand = lost.coins.iter().copied().find(|coin| available.contains(coin));
            if let Some(coin) = at_hand.filter(|_| payment.coins.is_empty()) {
                required.insert(coin);
            } else if payment.recipients.iter().any(|to| lost.pays(to))
                && let Some(coin) = at_hand.or(self.confirmed_coin_among(&lost.coins)?)
            {
                return Err(SpendError::MustReuse(coin));
            }
        }
        Ok(required)
    }

    /// A confirmed coin of whichever watch.
    fn confirmed_coin_among(&self, coins: &[OutPoint]) -> Result<Option<OutPoint>, StoreError> {
        for &coin in coins {
            if self.status(coin.txid)? == Some(TxStatus::Confirmed)
                && self.owned_output(coin)?.is_some()
            {
                return Ok(Some(coin));
            }
        }
        Ok(None)
    }

    fn lost_payments(&self) -> Result<Vec<Lost>, StoreError> {
        let sql = "SELECT raw FROM transactions WHERE is_own AND status IN ('dropped', 'replaced')
                   UNION ALL SELECT exported FROM payments WHERE exported IS NOT NULL AND is_released";
        let exports: Vec<_> = self.reserving_exports()?.map(|export| export.transaction).collect();
        let mut lost = Vec::new();
        for transaction in self.all(sql, [], |row| row.wire::<Transaction>(0))? {
            let coins = self.coins_behind(&transaction)?;
            if self.is_any_spent(coins.iter().copied())? {
                continue;
            }
            let shares_a_coin =
                |export: &&Transaction| spent_by(export).any(|c| coins.contains(&c));
            let mut rivals = self.own_pending_spenders(&coins)?;
            rivals.extend(exports.iter().filter(shares_a_coin).cloned());
            lost.push(Lost { transaction, coins, rivals });
        }
        Ok(lost)
    }

    /// The inputs of `transaction` and of its dropped or replaced ancestors.
    fn coins_behind(&self, transaction: &Transaction) -> Result<Vec<OutPoint>, StoreError> {
        let mut coins: Vec<_> = spent_by(transaction).collect();
        let (mut met, mut next) = (HashSet::new(), 0);
        while let Some(&OutPoint { txid, .. }) = coins.get(next) {
            next += 1;
            if met.insert(txid)
                && let Some(parent) = self.record(txid)?
                && matches!(parent.status, TxStatus::Dropped | TxStatus::Replaced)
            {
                coins.extend(spent_by(&parent.transaction));
            }
        }
        Ok(coins)
    }

    fn own_pending_spenders(&self, coins: &[OutPoint]) -> Result<Vec<Transaction>, StoreError> {
        let sql = "SELECT raw FROM inputs i JOIN transactions t ON t.id = spender
                   WHERE i.txid = ? AND vout = ? AND status = 'pending' AND is_own";
        let mut spenders = Vec::new();
        for coin in coins {
            let found = self.all(sql, (Wire(coin.txid), coin.vout), |row| row.wire(0))?;
            for spender in found {
                if !spenders.contains(&spender) {
                    spenders.push(spender);
                }
            }
        }
        Ok(spenders)
    }
}
