//! Payments that left here as unsigned PSBTs, and the coins that they reserve.
//!
//! An export reserves its inputs until it is abandoned or another payment takes one of them. It is
//! then released, but is remembered for as long as a signed copy could confirm.

use std::collections::HashSet;

use bitcoin::{OutPoint, Transaction, Txid};

use crate::ledger::spent_by;
use crate::store::sql::{Columns, Wire};
use crate::{Ledger, Store, StoreError};

pub(super) struct Export {
    /// The id before signing.
    pub(super) txid: Txid,
    pub(super) transaction: Transaction,
    is_released: bool,
    /// Whether no confirmed transaction has spent any of its inputs.
    can_confirm: bool,
}

impl Store {
    /// The ids of the exported PSBTs that reserve coins.
    pub fn open_psbts(&self) -> Result<Vec<Txid>, StoreError> {
        self.snapshot(|| Ok(self.reserving_exports()?.map(|export| export.txid).collect()))
    }

    pub(super) fn reserving_exports(&self) -> Result<impl Iterator<Item = Export>, StoreError> {
        Ok(self.exports()?.into_iter().filter(|export| export.can_confirm && !export.is_released))
    }

    pub(super) fn reserved_coins(&self) -> Result<HashSet<OutPoint>, StoreError> {
        let inputs = self.reserving_exports()?.flat_map(|export| export.transaction.input);
        Ok(inputs.map(|input| input.previous_output).collect())
    }

    fn exports(&self) -> Result<Vec<Export>, StoreError> {
        let sql = "SELECT txid, exported, is_released FROM payments WHERE exported IS NOT NULL";
        let rows = self.all(sql, [], |row| Ok((row.wire(0)?, row.wire(1)?, row.get(2)?)))?;
        let complete = |(txid, transaction, is_released)| {
            let can_confirm = !self.is_any_spent(spent_by(&transaction))?;
            Ok(Export { txid, transaction, is_released, can_confirm })
        };
        rows.into_iter().map(complete).collect()
    }
}

impl Ledger<'_> {
    /// Reserves the inputs of a payment that was built here.
    pub(super) fn record_export(&self, unsigned: &Transaction) -> Result<(), StoreError> {
        self.supersede_exports(unsigned)?;
        let sql = "UPDATE payments SET exported = ?, is_released = 0 WHERE txid = ?";
        self.store.run(sql, (Wire(unsigned), Wire(unsigned.compute_txid()))).map(drop)
    }

    /// Frees the inputs of an export, and returns whether there is one with this id.
    pub(super) fn release_export(&self, txid: Txid) -> Result<bool, StoreError> {
        let sql = "UPDATE payments SET is_released = 1 WHERE txid = ? AND exported IS NOT NULL";
        Ok(self.store.run(sql, [Wire(txid)])? > 0)
    }

    /// Releases the exports that share a coin with `newer`, and forgets those that cannot confirm.
    pub(super) fn supersede_exports(&self, newer: &Transaction) -> Result<(), StoreError> {
        let coins: HashSet<_> = spent_by(newer).collect();
        for export in self.store.exports()? {
            if !export.can_confirm {
                let sql = "UPDATE payments SET is_released = 1, exported = NULL WHERE txid = ?";
                self.store.run(sql, [Wire(export.txid)])?;
            } else if spent_by(&export.transaction).any(|coin| coins.contains(&coin)) {
                self.release_export(export.txid)?;
            }
        }
        Ok(())
    }
}
