//! Recording unconfirmed transactions: those that peers relay, and those made here.

use bitcoin::{Transaction, Txid};

use super::record::{select_records, spent_by};
use super::share::Share;
use super::{Ledger, OwnedOutput, PENDING_PLACE, Record, TxStatus};
use crate::proof::without_witnesses;
use crate::store::sql::Wire;
use crate::{EventKind, StoreError};

/// An unconfirmed transaction that concerns a watch, from [`WatchSet::examine`](crate::WatchSet::examine).
#[derive(Debug)]
pub struct Relayed {
    pub(crate) transaction: Transaction,
    pub(crate) vouts: Vec<u32>,
}

impl Ledger<'_> {
    /// Takes a peer's word that a transaction is in its mempool, unless better knowledge says otherwise.
    /// Returns whether it became pending.
    pub fn record_relayed(&mut self, relayed: Relayed, source: &str) -> Result<bool, StoreError> {
        self.record_unconfirmed(
            &without_witnesses(relayed.transaction),
            &relayed.vouts,
            Some(source),
        )
    }

    /// Stores a signed transaction made here, to be broadcast until it confirms. It displaces pending rivals.
    ///
    /// Returns false, changing nothing, if it cannot confirm: a confirmed transaction spends one of its
    /// inputs, or a parent was replaced or dropped.
    pub fn record_own(&mut self, transaction: &Transaction) -> Result<bool, StoreError> {
        self.record_unconfirmed(transaction, &[], None)?;
        let claim = "UPDATE transactions SET is_own = 1, source = NULL, raw = ?
                     WHERE txid = ? AND status IN ('pending', 'confirmed')";
        self.pending_changed = true;
        Ok(self.store.run(claim, (Wire(transaction), Wire(transaction.compute_txid())))? > 0)
    }

    /// Notes that the network has taken our own transaction.
    pub fn mark_accepted(&mut self, txid: Txid) -> Result<(), StoreError> {
        self.pending_changed = true;
        self.store
            .run("UPDATE transactions SET is_accepted = 1 WHERE txid = ?", [Wire(txid)])
            .map(drop)
    }

    /// `matched`, and the outputs that pay the watches of any other scan.
    fn paying_vouts(
        &self,
        transaction: &Transaction,
        matched: &[u32],
    ) -> Result<Vec<u32>, StoreError> {
        let mut vouts = Vec::new();
        for (vout, output) in (0..).zip(&transaction.output) {
            if matched.binary_search(&vout).is_ok()
                || self.store.is_watched(&output.script_pubkey)?
            {
                vouts.push(vout);
            }
        }
        Ok(vouts)
    }

    /// `source` is the relaying peer, or `None` for our own transaction.
    fn record_unconfirmed(
        &mut self,
        transaction: &Transaction,
        vouts: &[u32],
        source: Option<&str>,
    ) -> Result<bool, StoreError> {
        let txid = transaction.compute_txid();
        let known = self.store.record(txid)?;
        let status = known.as_ref().map(|record| record.status);
        if status == Some(TxStatus::Confirmed) || transaction.is_coinbase() {
            return Ok(false);
        }
        let vouts = self.paying_vouts(transaction, vouts)?;
        let (share, added) = self.share(transaction, known.as_ref(), &vouts)?;
        if let Some(record) = known.filter(|record| record.status == TxStatus::Pending) {
            self.widen_pending(record, &share, &added)?;
            return Ok(false);
        }

        let mut rivals = self.rivals(txid, transaction)?;
        rivals.retain(|rival| matches!(rival.status, TxStatus::Pending | TxStatus::Confirmed));
        // The parent of a pending payment is kept, since a rival of either takes that payment back.
        let is_parent = self.children(txid)?.iter().any(|child| child.status == TxStatus::Pending);
        let is_unrelated = share.is_empty() && rivals.is_empty() && !is_parent && source.is_some();
        if is_unrelated || rivals.iter().any(|rival| rival.status == TxStatus::Confirmed) {
            return Ok(false);
        }
        let falling = self.with_descendants(&rivals)?;
        // A replaced transaction waits for its rival to go, or two peers would take turns for ever.
        let outranks_peer = |loser: &Record| loser.is_own || status == Some(TxStatus::Replaced);
        if source.is_some() && falling.iter().any(outranks_peer)
            || self.has_lost_parent(transaction, &falling)?
        {
            return Ok(false);
        }

        let replaces = self.displace(&rivals, transaction)?;
        let id = self.store_pending(txid, transaction, &share, source)?;
        let early_spenders = self.add_outputs(id, txid, &added, None)?;
        let if_ours = select_records!("WHERE id = ? AND is_ours");
        if let Some(record) = self.store.first(if_ours, [id], Record::read)? {
            let mut event = self.event(EventKind::Seen, &record, &share)?;
            event.replaces = replaces;
            self.announce(event)?;
        }
        self.debit_spenders(early_spenders)?;
        Ok(true)
    }

    /// Stores a new transaction as pending, or revives a lost one. Returns its row.
    fn store_pending(
        &mut self,
        txid: Txid,
        transaction: &Transaction,
        share: &Share,
        source: Option<&str>,
    ) -> Result<i64, StoreError> {
        let (is_ours, net_sat, raw) = (!share.is_empty(), share.net_sat(), Wire(transaction));
        let id = self.store.value(
            "INSERT INTO transactions (txid, status, place, is_ours, is_coinbase, net_sat,
                 seen_at, source, raw, seen_height)
             VALUES (?1, 'pending', ?2, ?3, 0, ?4, ?5, ?6, ?7, ?8)
             ON CONFLICT (txid) DO UPDATE SET status = 'pending', place = ?2, is_ours = ?3, net_sat = ?4,
                 seen_at = ?5, seen_height = ?8, source = iif(is_own, NULL, ?6), replaced_by = NULL,
                 is_accepted = ?6 IS NOT NULL
             RETURNING id",
            (Wire(txid), PENDING_PLACE, is_ours, net_sat, self.now, source, raw, self.tip_height),
        )?;
        self.pending_changed = true;
        self.index_inputs(id, transaction)?;
        Ok(id)
    }

    /// Records the part in a pending transaction of the watches that were added since it came.
    fn widen_pending(
        &mut self,
        mut record: Record,
        share: &Share,
        added: &[OwnedOutput],
    ) -> Result<(), StoreError> {
        let Some(event) = self.event_for_new_part(EventKind::Seen, &record, share, added)? else {
            return Ok(());
        };
        let early_spenders = self.add_outputs(record.id, record.txid, added, None)?;
        self.store_share(&mut record, share)?;
        self.pending_changed = true;
        self.announce(event)?;
        self.debit_spenders(early_spenders)
    }

    /// Whether a parent is replaced or dropped, or is among those `falling` to this very transaction.
    fn has_lost_parent(
        &self,
        transaction: &Transaction,
        falling: &[Record],
    ) -> Result<bool, StoreError> {
        for parent in spent_by(transaction).map(|outpoint| outpoint.txid) {
            let is_lost =
                matches!(self.store.status(parent)?, Some(TxStatus::Replaced | TxStatus::Dropped));
            if is_lost || falling.iter().any(|loser| loser.txid == parent) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Debits unconfirmed transactions for coins that became known after they did.
    pub(super) fn debit_spenders(&mut self, mut spenders: Vec<Record>) -> Result<(), StoreError> {
        spenders.sort_by_key(|spender| spender.id);
        spenders.dedup_by_key(|spender| spender.id);
        for mut spender in spenders {
            let share = self.stored_share(&spender)?;
            let event = self.event_for_new_part(EventKind::Seen, &spender, &share, &[])?;
            self.store_share(&mut spender, &share)?;
            if let Some(event) = event.filter(|_| spender.status == TxStatus::Pending) {
                self.announce(event)?;
            }
        }
        Ok(())
    }
}
