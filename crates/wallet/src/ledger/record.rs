//! One stored transaction, with its inputs and those outputs that pay us.

use bitcoin::{OutPoint, ScriptBuf, Transaction, Txid};
use rusqlite::{Params, Row};

use super::{Ledger, TxStatus};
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
                    t.net_sat, t.raw, (SELECT header FROM proofs WHERE id = proof), t.replaced_by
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

/// One of our outputs, as the input of some transaction.
pub(super) struct SpentCoin {
    pub(super) tx: i64,
    pub(super) output: OwnedOutput,
    is_confirmed: bool,
    is_spent: bool,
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

    pub(super) fn spent_coins(
        &self,
        transaction: &Transaction,
    ) -> Result<Vec<SpentCoin>, StoreError> {
        let coin = |OutPoint { txid, vout }| {
            self.first(
                "SELECT tx, value_sat, script, height IS NOT NULL, spent_height IS NOT NULL
                 FROM transactions JOIN outputs ON tx = id WHERE txid = ? AND vout = ?",
                (Wire(txid), vout),
                |row| {
                    let output =
                        OwnedOutput { vout, value_sat: row.get(1)?, script: row.script(2)? };
                    Ok(SpentCoin {
                        tx: row.get(0)?,
                        output,
                        is_confirmed: row.get(3)?,
                        is_spent: row.get(4)?,
                    })
                },
            )
        };
        spent_by(transaction).map(coin).filter_map(Result::transpose).collect()
    }
}

/// Our part in a transaction.
pub(super) struct Share {
    pub(super) outputs: Vec<OwnedOutput>,
    pub(super) coins: Vec<SpentCoin>,
}

impl Share {
    pub(super) fn is_empty(&self) -> bool {
        self.outputs.is_empty() && self.coins.is_empty()
    }

    pub(super) fn net_sat(&self) -> i64 {
        let paid = self.outputs.iter().map(|output| output.value_sat);
        paid.chain(self.coins.iter().map(|coin| -coin.output.value_sat))
            .fold(0, i64::saturating_add)
    }
}

impl Ledger<'_> {
    /// Our part in `transaction`: the outputs at `vouts`, those already known, and the coins that it spends.
    pub(super) fn share(
        &self,
        transaction: &Transaction,
        known: Option<&Record>,
        vouts: &[u32],
    ) -> Result<(Share, Vec<OwnedOutput>), StoreError> {
        let mut outputs =
            known.map(|record| self.store.owned_outputs(record)).transpose()?.unwrap_or_default();
        let mut added = OwnedOutput::of(transaction, vouts);
        added.retain(|new| outputs.binary_search_by_key(&new.vout, |output| output.vout).is_err());
        outputs.extend_from_slice(&added);
        outputs.sort_by_key(|output| output.vout);
        Ok((Share { outputs, coins: self.store.spent_coins(transaction)? }, added))
    }

    pub(super) fn stored_share(&self, record: &Record) -> Result<Share, StoreError> {
        Ok(self.share(&record.transaction, Some(record), &[])?.0)
    }

    pub(super) fn index_inputs(
        &self,
        id: i64,
        transaction: &Transaction,
    ) -> Result<(), StoreError> {
        for outpoint in spent_by(transaction) {
            self.store.run(
                "INSERT OR IGNORE INTO inputs VALUES (?, ?, ?)",
                (Wire(outpoint.txid), outpoint.vout, id),
            )?;
        }
        Ok(())
    }

    /// Stores outputs that are newly known to be ours. Their spenders may have arrived first.
    pub(super) fn add_outputs(
        &mut self,
        id: i64,
        txid: Txid,
        outputs: &[OwnedOutput],
        height: Option<u32>,
    ) -> Result<Vec<Record>, StoreError> {
        let mut unconfirmed_spenders = Vec::new();
        for output in outputs {
            let spenders = self.store.spenders(OutPoint { txid, vout: output.vout })?;
            let spent_height =
                spenders.iter().find_map(|spender| Some(spender.inclusion?.block.height));
            self.add_output(id, output, height, spent_height)?;
            // A confirmed spender gets its due when the scan reaches its block.
            unconfirmed_spenders
                .extend(spenders.into_iter().filter(|spender| spender.inclusion.is_none()));
        }
        Ok(unconfirmed_spenders)
    }

    pub(super) fn add_output(
        &mut self,
        id: i64,
        output: &OwnedOutput,
        height: Option<u32>,
        spent_height: Option<u32>,
    ) -> Result<(), StoreError> {
        self.store.run(
            "INSERT INTO outputs VALUES (?, ?, ?, ?, ?, ?)",
            (id, output.vout, output.value_sat, output.script.as_bytes(), height, spent_height),
        )?;
        self.unspent_change +=
            output.value_sat * i64::from(height.is_some() && spent_height.is_none());
        Ok(())
    }

    /// Runs a statement that changes outputs of transaction `id`, and keeps the unspent total in step.
    pub(crate) fn change_outputs(
        &mut self,
        id: i64,
        sql: &str,
        params: impl Params,
    ) -> Result<(), StoreError> {
        let unspent = "SELECT coalesce(sum(value_sat), 0) FROM outputs
                   WHERE tx = ? AND height IS NOT NULL AND +spent_height IS NULL";
        self.unspent_change -= self.store.value::<i64>(unspent, [id])?;
        self.store.run(sql, params)?;
        self.unspent_change += self.store.value::<i64>(unspent, [id])?;
        Ok(())
    }

    pub(super) fn mark_spent(
        &mut self,
        coins: &[SpentCoin],
        height: Option<u32>,
    ) -> Result<(), StoreError> {
        for coin in coins {
            let sql = "UPDATE outputs SET spent_height = ? WHERE tx = ? AND vout = ?";
            self.store.run(sql, (height, coin.tx, coin.output.vout))?;
            let freed = i64::from(coin.is_spent) - i64::from(height.is_some());
            self.unspent_change += coin.output.value_sat * freed * i64::from(coin.is_confirmed);
        }
        Ok(())
    }

    pub(super) fn store_share(&self, record: &mut Record, share: &Share) -> Result<(), StoreError> {
        (record.net_sat, record.is_ours) = (share.net_sat(), !share.is_empty());
        let sql = "UPDATE transactions SET net_sat = ?, is_ours = ? WHERE id = ?";
        self.store.run(sql, (record.net_sat, record.is_ours, record.id)).map(drop)
    }

    /// Brings the stored effect of `txid` in line after outputs were removed, and forgets it if none is left.
    pub(crate) fn reassess(&mut self, txid: Txid) -> Result<(), StoreError> {
        let Some(mut record) = self.store.record(txid)? else { return Ok(()) };
        let share = self.stored_share(&record)?;
        if share.is_empty() { self.delete(&record) } else { self.store_share(&mut record, &share) }
    }

    pub(super) fn delete(&mut self, record: &Record) -> Result<(), StoreError> {
        self.release_proof(record)?;
        self.store.run("DELETE FROM inputs WHERE spender = ?", [record.id])?;
        self.pending_changed |= record.status == TxStatus::Pending;
        self.change_outputs(record.id, "DELETE FROM outputs WHERE tx = ?", [record.id])?;
        self.store.run("DELETE FROM transactions WHERE id = ?", [record.id]).map(drop)
    }
}
