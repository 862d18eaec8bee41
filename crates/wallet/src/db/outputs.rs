//! The outputs that pay us, and their unspent total.

use bitcoin::{OutPoint, ScriptBuf, Transaction};
use rusqlite::Params;

use super::sql::{Sql, Wire, json_array};
use crate::ledger::{OwnedOutput, Record, spent_by};
use crate::{Result, Store, WatchId};

/// One of our outputs, as it is stored.
pub(crate) struct StoredCoin {
    pub(crate) outpoint: OutPoint,
    /// Its transaction's row.
    tx: i64,
    pub(crate) output: OwnedOutput,
    /// None while its transaction is unconfirmed.
    pub(crate) height: Option<u32>,
    is_spent: bool,
}

/// Makes every change to `outputs` during one write, and keeps the stored unspent total in step.
#[derive(Debug)]
pub(crate) struct OutputWriter<'a> {
    store: &'a Store,
    /// What is to be added to the stored total.
    unspent_change: i64,
}

impl<'a> OutputWriter<'a> {
    pub(crate) fn new(store: &'a Store) -> Self {
        Self { store, unspent_change: 0 }
    }

    pub(crate) fn add(
        &mut self,
        id: i64,
        output: &OwnedOutput,
        height: Option<u32>,
        spent_height: Option<u32>,
    ) -> Result<()> {
        self.store.run(
            "INSERT INTO outputs VALUES (?, ?, ?, ?, ?, ?)",
            (id, output.vout, output.value_sat, output.script.as_bytes(), height, spent_height),
        )?;
        self.unspent_change +=
            output.value_sat * i64::from(height.is_some() && spent_height.is_none());
        Ok(())
    }

    pub(crate) fn mark_spent(&mut self, coins: &[StoredCoin], height: Option<u32>) -> Result<()> {
        for coin in coins {
            let sql = "UPDATE outputs SET spent_height = ? WHERE tx = ? AND vout = ?";
            self.store.run(sql, (height, coin.tx, coin.output.vout))?;
            let freed = i64::from(coin.is_spent) - i64::from(height.is_some());
            self.unspent_change += coin.output.value_sat * freed * i64::from(coin.height.is_some());
        }
        Ok(())
    }

    pub(crate) fn confirm(&mut self, id: i64, vouts: &[u32], height: u32) -> Result<()> {
        let sql = "UPDATE outputs SET height = ?1
                   WHERE tx = ?2 AND vout IN (SELECT value FROM json_each(?3))";
        self.change(id, sql, (height, id, json_array(vouts)))
    }

    pub(crate) fn unconfirm(&mut self, id: i64) -> Result<()> {
        self.change(id, "UPDATE outputs SET height = NULL WHERE tx = ?", [id])
    }

    pub(crate) fn delete(&mut self, coin: &StoredCoin) -> Result<()> {
        let sql = "DELETE FROM outputs WHERE tx = ? AND vout = ?";
        self.unspent_change -=
            coin.output.value_sat * i64::from(coin.height.is_some() && !coin.is_spent);
        self.store.run(sql, (coin.tx, coin.output.vout))
    }

    pub(crate) fn delete_all(&mut self, id: i64) -> Result<()> {
        self.change(id, "DELETE FROM outputs WHERE tx = ?", [id])
    }

    /// Stores the new total, just before the commit.
    pub(crate) fn finish(self) -> Result<()> {
        let sql = "UPDATE wallet SET unspent_sat = unspent_sat + ?1 WHERE ?1 != 0";
        self.store.run(sql, [self.unspent_change])
    }

    /// Runs a statement that changes outputs of transaction `id`, and keeps the unspent total in step.
    fn change(&mut self, id: i64, sql: &str, params: impl Params) -> Result<()> {
        let unspent = "SELECT coalesce(sum(value_sat), 0) FROM outputs
                       WHERE tx = ? AND height IS NOT NULL AND +spent_height IS NULL";
        self.unspent_change -= self.store.value::<i64>(unspent, [id])?;
        self.store.run(sql, params)?;
        self.unspent_change += self.store.value::<i64>(unspent, [id])?;
        Ok(())
    }
}

fn select(store: &Store, clause: &str, params: impl Params) -> Result<Vec<StoredCoin>> {
    let select = "SELECT txid, vout, tx, value_sat, script, height, spent_height IS NOT NULL
                  FROM outputs JOIN transactions ON id = tx WHERE ";
    store.all(&[select, clause].concat(), params, |row| {
        let (Wire(txid), vout, tx, value_sat, script, height, is_spent) = row.try_into()?;
        let output = OwnedOutput { vout, value_sat, script: ScriptBuf::from_bytes(script) };
        Ok(StoredCoin { outpoint: OutPoint { txid, vout }, tx, output, height, is_spent })
    })
}

/// The outputs that pay `watch` and no other watch.
pub(crate) fn only_of(store: &Store, watch: WatchId) -> Result<Vec<StoredCoin>> {
    let clause = "script IN (SELECT script FROM scripts s WHERE watch = ?1
                      AND NOT EXISTS (SELECT 1 FROM scripts WHERE script = s.script AND watch != ?1))";
    select(store, clause, [watch])
}

/// The height of the first confirmed payment to `watch`, which must have one.
pub(crate) fn oldest_height(store: &Store, watch: WatchId) -> Result<u32> {
    let sql = "SELECT min(height) FROM scripts JOIN outputs USING (script) WHERE watch = ?";
    store.value(sql, [watch])
}

/// The confirmed coins without a confirmed spend.
pub(crate) fn unspent(store: &Store) -> Result<Vec<StoredCoin>> {
    select(store, "height IS NOT NULL AND spent_height IS NULL", [])
}

/// The coins that were unspent at `height`, and that a later block spends.
pub(crate) fn spent_after(store: &Store, height: u32) -> Result<Vec<StoredCoin>> {
    select(store, "spent_height > ?1 AND height <= ?1", [height])
}

pub(crate) fn of_transaction(store: &Store, record: &Record) -> Result<Vec<OwnedOutput>> {
    let vouts = store.values("SELECT vout FROM outputs WHERE tx = ? ORDER BY vout", [record.id])?;
    Ok(OwnedOutput::of(&record.transaction, &vouts))
}

pub(crate) fn spent_coins(store: &Store, transaction: &Transaction) -> Result<Vec<StoredCoin>> {
    spent_by(transaction).filter_map(|outpoint| coin(store, outpoint).transpose()).collect()
}

/// Whether this is an output of ours that no confirmed transaction spends.
pub(crate) fn is_unspent(store: &Store, outpoint: OutPoint) -> Result<bool> {
    Ok(coin(store, outpoint)?.is_some_and(|coin| !coin.is_spent))
}

pub(super) fn coin(store: &Store, outpoint: OutPoint) -> Result<Option<StoredCoin>> {
    Ok(select(store, "txid = ? AND vout = ?", (Wire(outpoint.txid), outpoint.vout))?.pop())
}
