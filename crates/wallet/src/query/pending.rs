//! The unconfirmed transactions, as a node and a sender need to know them.

use std::collections::BTreeMap;

use bitcoin::{OutPoint, Transaction, Txid};

use crate::ledger::PENDING_PLACE;
use crate::store::sql::{Columns, Json, Wire};
use crate::{Ledger, Presence, Store, StoreError, TxStatus};

/// How long a replaced or dropped transaction still counts against its source.
const LOAD_MEMORY_SECONDS: i64 = 24 * 60 * 60;

/// A pending transaction, as a node needs to follow it.
#[derive(Clone, Debug)]
pub struct Pending {
    /// Its id.
    pub txid: Txid,
    /// The outpoints that betray a rival or a child: its inputs, and its outputs to us.
    pub outpoints: Vec<OutPoint>,
    /// The first block that may hold a rival which touches none of our scripts. There is none if it
    /// spends only our own coins.
    pub contested_from: Option<u32>,
    /// The chain's height when it was last seen to be unconfirmed.
    pub seen_height: u32,
    /// What peers have said of it.
    pub presence: Presence,
    /// Whether it was shown to spend a coin of ours that no scan has found.
    pub spends_unknown: bool,
    /// The transaction with its witness, if it was made here and is ours to broadcast.
    pub own: Option<Transaction>,
    /// Whether a peer has shown that the network took our own transaction.
    pub is_accepted: bool,
}

/// The slots of the unconfirmed transactions stored on somebody's word.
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
        let sql =
            "SELECT id, txid, seen_height, source, presence, iif(is_own, raw, NULL), is_accepted,
                       EXISTS (SELECT 1 FROM unknown_coins WHERE spender = t.id),
                       iif(EXISTS (SELECT 1 FROM inputs i WHERE spender = t.id AND NOT EXISTS (
                           SELECT 1 FROM transactions p JOIN outputs o ON o.tx = p.id
                           WHERE p.txid = i.txid AND o.vout = i.vout)), seen_height + 1, NULL)
                   FROM transactions t WHERE place = ? ORDER BY id";
        let rows = self.all(sql, [PENDING_PLACE], |row| {
            let Json::<Presence>(mut presence) = row.get::<_, Option<_>>(4)?.unwrap_or_default();
            presence.holders.extend(row.get::<_, Option<String>>(3)?);
            let pending = Pending {
                txid: row.wire(1)?,
                outpoints: Vec::new(),
                contested_from: row.get(8)?,
                seen_height: row.get(2)?,
                presence,
                spends_unknown: row.get(7)?,
                own: row.optional_wire(5)?,
                is_accepted: row.get(6)?,
            };
            Ok((row.get::<_, i64>(0)?, pending))
        })?;
        let with_outpoints = |(id, pending): (i64, Pending)| {
            let sql = "SELECT txid, vout FROM inputs WHERE spender = ?1
                       UNION ALL SELECT ?2, vout FROM outputs WHERE tx = ?1";
            let outpoints = self.all(sql, (id, Wire(pending.txid)), |row| {
                Ok(OutPoint { txid: row.wire(0)?, vout: row.get(1)? })
            })?;
            Ok(Pending { outpoints, ..pending })
        };
        rows.into_iter().map(with_outpoints).collect()
    }

    /// The load of each source that has any.
    pub fn source_loads(&self, now: u64) -> Result<BTreeMap<String, SourceLoad>, StoreError> {
        let sql = "SELECT source, sum(slots * (status = 'pending')), sum(slots)
                   FROM transactions
                   WHERE source IS NOT NULL AND id IN (
                       SELECT id FROM transactions WHERE place = ?1
                       UNION ALL SELECT id FROM transactions WHERE source IS NOT NULL AND seen_at > ?2)
                   GROUP BY source";
        let since = now.cast_signed() - LOAD_MEMORY_SECONDS;
        let loads = self.all(sql, (PENDING_PLACE, since), |row| {
            Ok((row.get(0)?, SourceLoad { pending: row.unsigned(1)?, recent: row.unsigned(2)? }))
        })?;
        Ok(loads.into_iter().collect())
    }

    /// Where a transaction stands, if it is stored.
    pub fn status(&self, txid: Txid) -> Result<Option<TxStatus>, StoreError> {
        self.first("SELECT status FROM transactions WHERE txid = ?", [Wire(txid)], |row| row.get(0))
    }

    /// Whether a transaction is pending, and no peer has shown that the network took it.
    pub fn is_queued(&self, txid: Txid) -> Result<bool, StoreError> {
        let sql = "SELECT EXISTS (
                       SELECT 1 FROM transactions WHERE txid = ? AND status = 'pending' AND NOT is_accepted)";
        self.value(sql, [Wire(txid)])
    }
}

impl Ledger<'_> {
    /// Stores what peers have said of a pending transaction.
    pub fn set_presence(&mut self, txid: Txid, presence: &Presence) -> Result<(), StoreError> {
        self.pending_changed = true;
        let sql = "UPDATE transactions SET presence = ? WHERE txid = ? AND status = 'pending'";
        self.store.run(sql, (Json(presence), Wire(txid))).map(drop)
    }
}
