//! The list of our transactions, and their proofs.

use bitcoin::{BlockHash, MerkleBlock, Txid};
use serde::Serialize;

use super::{Scope, json_array, with_my_outputs};
use crate::ledger::confirmations;
use crate::proof::{Inclusion, narrow};
use crate::store::sql::{Columns, Wire};
use crate::{Store, StoreError, TxStatus};

/// One of our transactions.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct HistoryEntry {
    /// Its id.
    pub txid: Txid,
    /// Where it stands.
    pub status: TxStatus,
    /// The height of its block, if confirmed.
    pub height: Option<u32>,
    /// Zero unless confirmed.
    pub confirmations: u32,
    /// What it pays to the watches in question, less what it spends of theirs.
    pub net_sat: i64,
    /// The hash of its block, if confirmed.
    pub block_hash: Option<BlockHash>,
    /// Its block's timestamp, or else when it was seen, in Unix seconds.
    pub time: Option<u64>,
    /// The label of an address that it pays.
    pub label: Option<String>,
    /// The rival that displaced it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replaced_by: Option<Txid>,
}

/// A part of the history. The default is all of it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Page {
    /// Start after this transaction, the last of the page before. An unknown one gives an empty page.
    pub after: Option<Txid>,
    /// The most entries to return.
    pub limit: Option<u32>,
}

/// `?2` to `?4` are the place, position and id to start below, and `?5` is the limit.
macro_rules! select_history {
    ($net:literal, $from_where:literal, $my_watches:literal) => {
        concat!(
            "SELECT txid, status, place, (SELECT header FROM proofs WHERE id = proof), ",
            $net,
            ", seen_at, replaced_by,
                 (SELECT coalesce(h.label, w.label) AS name
                  FROM outputs o JOIN scripts s USING (script) JOIN watches w ON w.id = s.watch
                  LEFT JOIN handed_out h USING (script) WHERE o.tx = t.id AND name IS NOT NULL AND ",
            $my_watches,
            ") FROM ",
            $from_where,
            " AND (place, position, t.id) < (?2, ?3, ?4) ORDER BY place DESC, position DESC, t.id DESC LIMIT ?5"
        )
    };
}

/// Continues a `WITH` that has `flows`, the amounts that transactions move for the watches in `?1`.
/// `total` is exact for real amounts and, unlike `sum`, does not fail on invented ones.
macro_rules! select_history_of_flows {
    () => {
        concat!(
            ", nets AS (SELECT tx, CAST(total(value_sat) AS INTEGER) AS net FROM flows GROUP BY tx) ",
            select_history!(
                "net",
                "nets CROSS JOIN transactions t WHERE t.id = nets.tx",
                "+w.id IN (SELECT value FROM json_each(?1))"
            )
        )
    };
}

const OF_ALL: &str = select_history!("net_sat", "transactions t WHERE is_ours", "?1 IS NULL");

/// Starts from the watches' outputs, so it costs as much as their whole history.
const OF_WATCHES: &str = with_my_outputs!(concat!(
    ", flows AS (
         SELECT tx, value_sat FROM mine
         UNION ALL
         SELECT i.spender, -o.value_sat FROM mine o JOIN transactions t ON t.id = o.tx
         JOIN inputs i ON i.txid = t.txid AND i.vout = o.vout)",
    select_history_of_flows!()
));

/// Looks only at the next twenty pages of everybody's history, which fill a page for a busy watch.
const OF_WATCHES_NEARBY: &str = concat!(
    "WITH nearby AS (
         SELECT id FROM transactions WHERE (place, position, id) < (?2, ?3, ?4)
         ORDER BY place DESC, position DESC, id DESC LIMIT 20 * ?5),
     moved AS (
         SELECT tx, value_sat, script FROM nearby CROSS JOIN outputs ON tx = id
         UNION ALL
         SELECT spender, -value_sat, script FROM nearby n CROSS JOIN inputs i ON spender = n.id
         CROSS JOIN transactions t ON t.txid = i.txid CROSS JOIN outputs o ON tx = t.id AND o.vout = i.vout),
     flows AS (
         SELECT tx, value_sat FROM moved WHERE EXISTS (
             SELECT 1 FROM scripts WHERE script = moved.script AND +watch IN (SELECT value FROM json_each(?1))))",
    select_history_of_flows!()
);

impl Store {
    /// The transactions of `scope`, newest first, with the pending ones on top.
    pub fn history(&self, scope: &Scope, page: Page) -> Result<Vec<HistoryEntry>, StoreError> {
        let Scope::Watches(watches) = scope else { return self.read_history(OF_ALL, None, page) };
        let watches = json_array(watches);
        if let Some(limit) = page.limit {
            let nearby = self.read_history(OF_WATCHES_NEARBY, Some(&watches), page)?;
            if nearby.len() == limit as usize {
                return Ok(nearby);
            }
        }
        self.read_history(OF_WATCHES, Some(&watches), page)
    }

    fn read_history(
        &self,
        sql: &str,
        watches: Option<&str>,
        page: Page,
    ) -> Result<Vec<HistoryEntry>, StoreError> {
        self.snapshot(|| {
            let start = match page.after {
                None => Some((i64::MAX, 0, 0)),
                Some(txid) => {
                    let sql = "SELECT place, position, id FROM transactions WHERE txid = ?";
                    self.first(sql, [Wire(txid)], |row| <(i64, i64, i64)>::try_from(row))?
                }
            };
            let Some((place, position, id)) = start else { return Ok(Vec::new()) };
            let tip_height = self.tip_height()?;
            self.all(sql, (watches, place, position, id, page.limit.map_or(-1, i64::from)), |row| {
                let inclusion = Inclusion::read(row, 2, 3)?;
                let block = inclusion.map(|inclusion| inclusion.block);
                let seen_at = row.get::<_, Option<i64>>(5)?.map(i64::cast_unsigned);
                Ok(HistoryEntry {
                    txid: row.wire(0)?,
                    status: row.get(1)?,
                    height: block.map(|block| block.height),
                    confirmations: block.map_or(0, |block| confirmations(block.height, tip_height)),
                    net_sat: row.get(4)?,
                    block_hash: block.map(|block| block.hash),
                    time: inclusion.map(|inclusion| inclusion.time.into()).or(seen_at),
                    label: row.get(7)?,
                    replaced_by: row.optional_wire(6)?,
                })
            })
        })
    }

    /// The Merkle proof of a confirmed transaction, which marks no other.
    pub fn proof(&self, txid: Txid) -> Result<Option<MerkleBlock>, StoreError> {
        let sql =
            "SELECT header, tree FROM transactions JOIN proofs p ON p.id = proof WHERE txid = ?";
        let read =
            |row: &rusqlite::Row<'_>| Ok(MerkleBlock { header: row.wire(0)?, txn: row.wire(1)? });
        let Some(shared) = self.first(sql, [Wire(txid)], read)? else { return Ok(None) };
        let damaged = || StoreError::Damaged(format!("the stored proof does not show {txid}"));
        narrow(&shared, txid).map(Some).ok_or_else(damaged)
    }
}
