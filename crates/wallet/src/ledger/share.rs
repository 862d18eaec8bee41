//! Our part in a transaction, and the rows that follow from it: inputs, outputs and their total.

use std::collections::HashSet;

use bitcoin::{OutPoint, Script, Transaction, Txid};
use rusqlite::Params;

use super::{Ledger, OwnedOutput, Record, TxStatus, spent_by};
use crate::db::payments;
use crate::spent_script::ShownCoins;
use crate::store::sql::{Columns, Wire};
use crate::{Store, StoreError};

/// One of our outputs, as the input of some transaction.
pub(super) struct SpentCoin {
    outpoint: OutPoint,
    pub(super) tx: i64,
    pub(super) output: OwnedOutput,
    is_confirmed: bool,
    is_spent: bool,
}

impl Store {
    fn spent_coins(&self, transaction: &Transaction) -> Result<Vec<SpentCoin>, StoreError> {
        let coin = |OutPoint { txid, vout }| {
            self.first(
                "SELECT tx, value_sat, script, height IS NOT NULL, spent_height IS NOT NULL
                 FROM transactions JOIN outputs ON tx = id WHERE txid = ? AND vout = ?",
                (Wire(txid), vout),
                |row| {
                    let output =
                        OwnedOutput { vout, value_sat: row.get(1)?, script: row.script(2)? };
                    Ok(SpentCoin {
                        outpoint: OutPoint { txid, vout },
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

    pub(super) fn unknown_coins(&self, spender: &Record) -> Result<ShownCoins, StoreError> {
        if !spender.spends_unknown {
            return Ok(Vec::new());
        }
        let sql = "SELECT txid, vout, script FROM unknown_coins WHERE spender = ?";
        self.all(sql, [spender.id], |row| {
            Ok((OutPoint { txid: row.wire(0)?, vout: row.get(1)? }, row.script(2)?))
        })
    }
}

/// Our part in a transaction.
pub(super) struct Share {
    pub(super) outputs: Vec<OwnedOutput>,
    pub(super) coins: Vec<SpentCoin>,
    /// The coins of ours that it shows that it spends, but that no scan has found.
    pub(super) unknown_coins: ShownCoins,
}

impl Share {
    pub(super) fn is_empty(&self) -> bool {
        self.outputs.is_empty() && self.coins.is_empty()
    }

    /// Whether what it pays to `script` is only that script's own money coming back.
    pub(super) fn returns_to(&self, script: &Script) -> bool {
        let value =
            |output: &OwnedOutput| if output.script == *script { output.value_sat } else { 0 };
        let spent: i64 =
            self.coins.iter().map(|coin| value(&coin.output)).fold(0, i64::saturating_add);
        spent > 0 && spent >= self.outputs.iter().map(value).fold(0, i64::saturating_add)
            || self.unknown_coins.iter().any(|(_, shown)| shown == script)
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
        shown: ShownCoins,
    ) -> Result<(Share, Vec<OwnedOutput>), StoreError> {
        let mut outputs =
            known.map(|record| self.store.owned_outputs(record)).transpose()?.unwrap_or_default();
        let mut added = OwnedOutput::of(transaction, vouts);
        added.retain(|new| outputs.binary_search_by_key(&new.vout, |output| output.vout).is_err());
        outputs.extend_from_slice(&added);
        outputs.sort_by_key(|output| output.vout);
        let coins = self.store.spent_coins(transaction)?;
        let found: HashSet<_> = coins.iter().map(|coin| coin.outpoint).collect();
        let mut unknown_coins = Vec::new();
        for (coin, script) in shown {
            if !found.contains(&coin) && self.store.is_watched(&script)? {
                unknown_coins.push((coin, script));
            }
        }
        Ok((Share { outputs, coins, unknown_coins }, added))
    }

    pub(super) fn stored_share(&self, record: &Record) -> Result<Share, StoreError> {
        let shown = self.store.unknown_coins(record)?;
        Ok(self.share(&record.transaction, Some(record), &[], shown)?.0)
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
        let mut early_spenders = Vec::new();
        for output in outputs {
            let spenders = self.store.spenders(OutPoint { txid, vout: output.vout })?;
            let spent_height =
                spenders.iter().find_map(|spender| Some(spender.inclusion?.block.height));
            self.add_output(id, output, height, spent_height)?;
            early_spenders.extend(spenders);
        }
        Ok(early_spenders)
    }

    fn add_output(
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
        self.store.run(sql, (record.net_sat, record.is_ours, record.id))?;
        self.store_unknown_coins(record, share)
    }

    pub(super) fn store_unknown_coins(
        &self,
        record: &mut Record,
        share: &Share,
    ) -> Result<(), StoreError> {
        if record.spends_unknown {
            self.store.run("DELETE FROM unknown_coins WHERE spender = ?", [record.id])?;
        }
        record.spends_unknown = !share.unknown_coins.is_empty();
        for (OutPoint { txid, vout }, script) in &share.unknown_coins {
            let row = (record.id, Wire(txid), vout, script.as_bytes());
            self.store.run("INSERT OR IGNORE INTO unknown_coins VALUES (?, ?, ?, ?)", row)?;
        }
        Ok(())
    }

    /// Brings the stored effect of `txid` in line after outputs were removed, and forgets it if none is left.
    pub(crate) fn reassess(&mut self, txid: Txid) -> Result<(), StoreError> {
        let Some(mut record) = self.store.record(txid)? else { return Ok(()) };
        let share = self.stored_share(&record)?;
        if !share.is_empty() {
            return self.store_share(&mut record, &share);
        }
        // A payment can still confirm without its watch, so a resend must take it into account.
        if record.is_own && record.status != TxStatus::Confirmed {
            payments::keep_unrecorded(self.store, &record.transaction, None, false)?;
        }
        self.delete(&record)
    }

    pub(super) fn delete(&mut self, record: &Record) -> Result<(), StoreError> {
        self.release_proof(record)?;
        self.store.run("DELETE FROM inputs WHERE spender = ?", [record.id])?;
        self.store.run("DELETE FROM unknown_coins WHERE spender = ?", [record.id])?;
        self.pending_changed |= record.status == TxStatus::Pending;
        self.change_outputs(record.id, "DELETE FROM outputs WHERE tx = ?", [record.id])?;
        self.store.run("DELETE FROM transactions WHERE id = ?", [record.id]).map(drop)
    }
}
