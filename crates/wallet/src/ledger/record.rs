//! One stored transaction, with its inputs and those outputs that pay us.

use bitcoin::{OutPoint, ScriptBuf, Transaction, Txid};
use rusqlite::Row;

use super::TxStatus;
use crate::proof::Inclusion;
use crate::store::sql::{Columns, Wire};
use crate::{Store, StoreError};

/// The `place` of pending transactions, which sorts them above every block.
pub(crate) const PENDING_PLACE: u32 = u32::MAX;

#[derive(Clone, Debug)]
pub(crate) struct Record {
    pub(crate) id: i64,
    pub(crate) txid: Txid,
    pub(crate) status: TxStatus,
    /// Its block, exactly when it is confirmed.
    pub(crate) inclusion: Option<Inclusion>,
    /// False for a rival that neither pays us nor spends from us.
    pub(crate) is_ours: bool,
    pub(crate) is_own: bool,
    pub(crate) is_settled: bool,
    pub(crate) was_seen: bool,
    pub(crate) net_sat: i64,
    /// Whether it spends a coin of ours that no scan has found, so that `net_sat` is too high.
    pub(crate) spends_unknown: bool,
    pub(crate) replaced_by: Option<Txid>,
    pub(crate) transaction: Transaction,
}

/// An output that pays us.
#[derive(Clone, Debug)]
pub(crate) struct OwnedOutput {
    pub(crate) vout: u32,
    pub(crate) value_sat: i64,
    pub(crate) script: ScriptBuf,
}

impl OwnedOutput {
    pub(crate) fn of(transaction: &Transaction, vouts: &[u32]) -> Vec<Self> {
        let output = |&vout: &u32| {
            let output = &transaction.output[vout as usize];
            Self {
                vout,
                value_sat: output.value.to_sat().cast_signed(),
                script: output.script_pubkey.clone(),
            }
        };
        vouts.iter().map(output).collect()
    }
}

/// A query for [`Record::read`], given its `WHERE` clause over `transactions AS t`.
macro_rules! select_records {
    ($rest:literal) => {
        concat!(
            "SELECT t.id, t.txid, t.status, t.place, t.is_ours, t.is_own, t.is_settled, t.seen_at IS NOT NULL,
                    t.net_sat, t.raw, (SELECT header FROM proofs WHERE id = proof), t.replaced_by,
                    EXISTS (SELECT 1 FROM unknown_coins u WHERE u.spender = t.id)
             FROM transactions t ",
            $rest
        )
    };
}
pub(super) use select_records;

impl Record {
    pub(super) fn read(row: &Row<'_>) -> rusqlite::Result<Self> {
        Ok(Self {
            id: row.get(0)?,
            txid: row.wire(1)?,
            status: row.get(2)?,
            is_ours: row.get(4)?,
            is_own: row.get(5)?,
            is_settled: row.get(6)?,
            was_seen: row.get(7)?,
            net_sat: row.get(8)?,
            spends_unknown: row.get(12)?,
            replaced_by: row.optional_wire(11)?,
            transaction: row.wire(9)?,
            inclusion: Inclusion::read(row, 3, 10)?,
        })
    }
}

/// The outpoints that `transaction` spends; a coinbase spends none.
pub(crate) fn spent_by(transaction: &Transaction) -> impl Iterator<Item = OutPoint> {
    transaction
        .input
        .iter()
        .map(|input| input.previous_output)
        .filter(|outpoint| !outpoint.is_null())
}

impl Store {
    pub(crate) fn record(&self, txid: Txid) -> Result<Option<Record>, StoreError> {
        self.first(select_records!("WHERE txid = ?"), [Wire(txid)], Record::read)
    }

    /// Every stored transaction that spends `outpoint`, whatever its status.
    pub(crate) fn spenders(&self, outpoint: OutPoint) -> Result<Vec<Record>, StoreError> {
        let sql =
            select_records!("JOIN inputs i ON i.spender = t.id WHERE i.txid = ? AND i.vout = ?");
        self.all(sql, (Wire(outpoint.txid), outpoint.vout), Record::read)
    }

    pub(crate) fn owned_outputs(&self, record: &Record) -> Result<Vec<OwnedOutput>, StoreError> {
        let vouts =
            self.all("SELECT vout FROM outputs WHERE tx = ? ORDER BY vout", [record.id], |row| {
                row.get(0)
            })?;
        Ok(OwnedOutput::of(&record.transaction, &vouts))
    }
}
