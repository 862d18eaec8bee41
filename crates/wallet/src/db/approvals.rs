//! How far the chain was known when the user agreed to each payment.

use bitcoin::{Transaction, Txid};

use super::sql::{Columns, Sql, Wire};
use crate::spend::unsigned_id;
use crate::{Result, Store};

pub(crate) fn record(store: &Store, payment: &Transaction) -> Result<()> {
    let sql = "INSERT OR REPLACE INTO approvals (txid, height) SELECT ?, tip_height FROM wallet";
    store.run(sql, [Wire(unsigned_id(payment))])
}

pub(crate) fn forget(store: &Store, payment: &Transaction) -> Result<()> {
    store.run("DELETE FROM approvals WHERE txid = ?", [Wire(unsigned_id(payment))])
}

pub(crate) fn set_twin(store: &Store, payment: &Transaction, twin: Txid) -> Result<()> {
    store.run(
        "UPDATE approvals SET twin = ? WHERE txid = ?",
        (Wire(twin), Wire(unsigned_id(payment))),
    )
}

pub(crate) fn twin(store: &Store, payment: &Transaction) -> Result<Option<Txid>> {
    let sql = "SELECT twin FROM approvals WHERE txid = ? AND twin IS NOT NULL";
    store.first(sql, [Wire(unsigned_id(payment))], |row| row.wire(0))
}

/// The spends of our coins that other programs have made since `payment` was recorded: those that
/// were mined, and the pending ones whose signatures we have verified.
pub(crate) fn foreign_spends_since(
    store: &Store,
    payment: &Transaction,
) -> Result<Vec<(Txid, Transaction)>> {
    let sql = "SELECT t.txid, raw FROM approvals a CROSS JOIN transactions t ON place > a.height
               WHERE a.txid = ? AND net_sat < 0 AND NOT is_local
                   AND (status = 'confirmed' OR status = 'pending' AND fee_sat IS NOT NULL)";
    store.all(sql, [Wire(unsigned_id(payment))], |row| Ok((row.wire(0)?, row.wire(1)?)))
}
