//! The unconfirmed transactions, as a node and a sender need to know them.

use std::collections::BTreeMap;

use bitcoin::{OutPoint, Transaction, Txid};

use crate::ledger::{PENDING_PLACE, spent_by};
use crate::store::sql::{Columns, Wire};
use crate::{Store, StoreError, TxStatus};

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
        let sql = "SELECT txid, raw, source, is_own, is_accepted, id,
                       iif(EXISTS (SELECT 1 FROM inputs i WHERE spender = t.id AND NOT EXISTS (
                           SELECT 1 FROM transactions p JOIN outputs o ON o.tx = p.id
                           WHERE p.txid = i.txid AND o.vout = i.vout)), seen_height + 1, NULL)
                   FROM transactions t WHERE place = ? ORDER BY id";
        let rows = self.all(sql, [PENDING_PLACE], |row| {
            let transaction: Transaction = row.wire(1)?;
            let pending = Pending {
                txid: row.wire(0)?,
                outpoints: spent_by(&transaction).collect(),
                contested_from: row.get(6)?,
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
        let sql = "SELECT source, sum(max(length(raw), ?3) * (status = 'pending')),
                       sum(max(length(raw), ?3))
                   FROM transactions
                   WHERE source IS NOT NULL AND id IN (
                       SELECT id FROM transactions WHERE place = ?1
                       UNION ALL SELECT id FROM transactions WHERE source IS NOT NULL AND seen_at > ?2)
                   GROUP BY source";
        let since = now.cast_signed() - LOAD_MEMORY_SECONDS;
        let loads = self.all(sql, (PENDING_PLACE, since, least_bytes), |row| {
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
