//! What the wallet knew when the user agreed to each payment.

use bitcoin::{Transaction, Txid};

use super::sql::{Columns, Json, Sql, Wire};
use crate::spend::unsigned_id;
use crate::{Result, Store};

/// A spend of our coins that another program made.
pub(crate) struct ForeignSpend {
    pub(crate) txid: Txid,
    pub(crate) transaction: Transaction,
}

/// The user has agreed to `payment` as the chain stands now, and beside the pending `twins`.
pub(crate) fn record(store: &Store, payment: &Transaction, twins: &[Txid]) -> Result<()> {
    let sql = "INSERT OR REPLACE INTO approvals SELECT ?, tip_height, ? FROM wallet";
    store.run(sql, (Wire(unsigned_id(payment)), Json(twins)))
}

/// The height and the twins that [`record`] last stored for `payment`.
pub(crate) fn of(store: &Store, payment: &Transaction) -> Result<Option<(u32, Vec<Txid>)>> {
    let sql = "SELECT height, twins FROM approvals WHERE txid = ?";
    store.first(sql, [Wire(unsigned_id(payment))], |row| {
        Ok((row.get(0)?, row.get(1).map(|Json(twins)| twins)?))
    })
}

/// Those that were mined above `height`, or are pending with signatures that we have verified.
pub(crate) fn foreign_spends_above(store: &Store, height: u32) -> Result<Vec<ForeignSpend>> {
    let sql = "SELECT txid, raw FROM transactions
               WHERE place > ? AND net_sat < 0 AND NOT is_local
                   AND (status = 'confirmed' OR status = 'pending' AND fee_sat IS NOT NULL)";
    store.all(sql, [height], |row| {
        Ok(ForeignSpend { txid: row.wire(0)?, transaction: row.wire(1)? })
    })
}
