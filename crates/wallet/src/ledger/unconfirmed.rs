//! Unconfirmed transactions: those that peers relay, and those made here.

use std::collections::BTreeMap;

use bitcoin::{OutPoint, Transaction, Txid};

use super::record::{select_records, spent_by};
use super::{Ledger, PENDING_PLACE, Record, TxStatus};
use crate::proof::without_witnesses;
use crate::store::sql::{Columns, Wire};
use crate::{EventKind, Store, StoreError};

/// How long a replaced or dropped transaction still counts against its source.
const LOAD_MEMORY_SECONDS: i64 = 24 * 60 * 60;

/// An unconfirmed transaction that concerns a watch, from [`WatchSet::examine`](crate::WatchSet::examine).
#[derive(Debug)]
pub struct Relayed {
    pub(crate) transaction: Transaction,
    pub(crate) vouts: Vec<u32>,
}

/// A pending transaction, as a node needs to follow it.
#[derive(Clone, Debug)]
pub struct Pending {
    /// Its id.
    pub txid: Txid,
    /// The outpoints that betray a rival or a child: its inputs, and its outputs to us.
    pub outpoints: Vec<OutPoint>,
    /// The peer that relayed it, if one did.
    pub source: Option<String>,
    /// The transaction with its witness, if it was made here and is ours to broadcast.
    pub own: Option<Transaction>,
    /// Whether a peer has shown that the network took our own transaction.
    pub is_accepted: bool,
}

/// The bytes of unconfirmed transactions stored on somebody's word.
#[derive(Clone, Copy, Debug, Default)]
pub struct SourceLoad {
    /// Those still pending.
    pub pending: u64,
    /// Those, and the ones replaced or dropped that came within the last day.
    pub recent: u64,
}

impl Store {
    /// Every pending transaction, foreign rivals included, oldest first.
    pub fn pending(&self) -> Result<Vec<Pending>, StoreError> {
        let sql = "SELECT txid, raw, source, is_own, is_accepted, id FROM transactions WHERE place = ? ORDER BY id";
        let rows = self.all(sql, [PENDING_PLACE], |row| {
            let transaction: Transaction = row.wire(1)?;
            let pending = Pending {
                txid: row.wire(0)?,
                outpoints: spent_by(&transaction).collect(),
                source: row.get(2)?,
                own: row.get::<_, bool>(3)?.then_some(transaction),
                is_accepted: row.get(4)?,
            };
            Ok((pending, row.get::<_, i64>(5)?))
        })?;
        let with_outputs = |(mut pending, id): (Pending, i64)| {
            let outpoint =
                |row: &rusqlite::Row<'_>| Ok(OutPoint { txid: pending.txid, vout: row.get(0)? });
            pending.outpoints.extend(self.all(
                "SELECT vout FROM outputs WHERE tx = ?",
                [id],
                outpoint,
            )?);
            Ok(pending)
        };
        rows.into_iter().map(with_outputs).collect()
    }

    /// The load of each source that has any, with each transaction counted as at least `least_bytes`.
    pub fn source_loads(
        &self,
        now: u64,
        least_bytes: u32,
    ) -> Result<BTreeMap<String, SourceLoad>, StoreError> {
        let loads = self.all(
            "SELECT source, sum(max(length(raw), ?3) * (status = 'pending')), sum(max(length(raw), ?3))
             FROM transactions
             WHERE source IS NOT NULL AND id IN (
                 SELECT id FROM transactions WHERE place = ?1
                 UNION ALL SELECT id FROM transactions WHERE source IS NOT NULL AND seen_at > ?2)
             GROUP BY source",
            (PENDING_PLACE, now.cast_signed() - LOAD_MEMORY_SECONDS, least_bytes),
            |row| Ok((row.get(0)?, SourceLoad { pending: row.unsigned(1)?, recent: row.unsigned(2)? })),
        )?;
        Ok(loads.into_iter().collect())
    }

    /// Where a stored transaction stands, and whether the network is known to have taken it.
    pub fn acceptance(&self, txid: Txid) -> Result<Option<(TxStatus, bool)>, StoreError> {
        let sql =
            "SELECT status, is_accepted OR status = 'confirmed' FROM transactions WHERE txid = ?";
        self.first(sql, [Wire(txid)], |row| row.try_into())
    }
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
        if let Some(mut record) = known.filter(|record| record.status == TxStatus::Pending) {
            if let Some(event) =
                self.event_for_new_part(EventKind::Seen, &record, &share, &added)?
            {
                let early_spenders = self.add_outputs(record.id, txid, &added, None)?;
                self.store_share(&mut record, &share)?;
                self.pending_changed = true;
                self.announce(&event)?;
                self.debit_spenders(early_spenders)?;
            }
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
        let id = self.store.value(
            "INSERT INTO transactions (txid, status, place, is_ours, is_coinbase, net_sat, seen_at, source, raw)
             VALUES (?1, 'pending', ?2, ?3, 0, ?4, ?5, ?6, ?7)
             ON CONFLICT (txid) DO UPDATE SET status = 'pending', place = ?2, is_ours = ?3, net_sat = ?4,
                 seen_at = ?5, source = iif(is_own, NULL, ?6), replaced_by = NULL, is_accepted = ?6 IS NOT NULL
             RETURNING id",
            (Wire(txid), PENDING_PLACE, !share.is_empty(), share.net_sat(), self.now, source, Wire(transaction)),
        )?;
        self.pending_changed = true;
        self.index_inputs(id, transaction)?;
        let early_spenders = self.add_outputs(id, txid, &added, None)?;
        if let Some(record) =
            self.store.first(select_records!("WHERE id = ? AND is_ours"), [id], Record::read)?
        {
            let mut event = self.event(EventKind::Seen, &record, &share)?;
            event.replaces = replaces;
            self.announce(&event)?;
        }
        self.debit_spenders(early_spenders)?;
        Ok(true)
    }

    /// Whether a parent is replaced or dropped, or is among those `falling` to this very transaction.
    fn has_lost_parent(
        &self,
        transaction: &Transaction,
        falling: &[Record],
    ) -> Result<bool, StoreError> {
        for parent in spent_by(transaction).map(|outpoint| outpoint.txid) {
            let is_lost = matches!(
                self.store.acceptance(parent)?,
                Some((TxStatus::Replaced | TxStatus::Dropped, _))
            );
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
                self.announce(&event)?;
            }
        }
        Ok(())
    }
}
