//! The balance.

use serde::Serialize;

use super::scope::with_my_outputs;
use super::sql::{Sql, json_array};
use crate::ledger::PENDING_PLACE;
use crate::spend::COINBASE_CONFIRMATIONS;
use crate::{Scope, Store, StoreError};

/// What the watches hold.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Balance {
    /// Confirmed, mature coins that no confirmed transaction spends.
    pub confirmed_sat: u64,
    /// The signed net effect of the pending transactions.
    pub pending_sat: i64,
    /// Coinbase outputs that cannot be spent yet.
    pub immature_sat: u64,
}

/// The parts of a balance, as stored.
struct Sums {
    unspent: i64,
    immature: i64,
    pending: Vec<i64>,
}

pub(crate) fn balance(store: &Store, scope: &Scope) -> Result<Balance, StoreError> {
    let Sums { unspent, immature, pending } = store.snapshot(|| {
        let last_mature = i64::from(store.tip_height()?) + 1 - i64::from(COINBASE_CONFIRMATIONS);
        match scope {
            Scope::All => sums_of_all(store, last_mature),
            Scope::Watches(watches) => sums_of(store, &json_array(watches), last_mature),
        }
    })?;
    Ok(Balance {
        confirmed_sat: (unspent - immature).cast_unsigned(),
        // Peers can invent any amounts.
        pending_sat: pending.into_iter().fold(0, i64::saturating_add),
        immature_sat: immature.cast_unsigned(),
    })
}

fn sums_of_all(store: &Store, last_mature: i64) -> Result<Sums, StoreError> {
    let immature = "SELECT coalesce(sum(value_sat), 0) FROM transactions CROSS JOIN outputs ON tx = id
                    WHERE place > ? AND is_coinbase AND height IS NOT NULL AND spent_height IS NULL";
    let pending = "SELECT net_sat FROM transactions WHERE place = ?";
    Ok(Sums {
        unspent: store.value("SELECT unspent_sat FROM wallet", [])?,
        immature: store.value(immature, [last_mature])?,
        pending: store.all(pending, [PENDING_PLACE], |row| row.get(0))?,
    })
}

fn sums_of(store: &Store, watches: &str, last_mature: i64) -> Result<Sums, StoreError> {
    let sums = with_my_outputs!(
        "SELECT coalesce(sum(value_sat), 0), coalesce(sum(value_sat * (is_coinbase AND height > ?2)), 0)
         FROM mine JOIN transactions ON id = tx WHERE height IS NOT NULL AND spent_height IS NULL"
    );
    let flows = with_my_outputs!(
        "SELECT value_sat * ((t.status = 'pending') - EXISTS (
                 SELECT 1 FROM inputs i CROSS JOIN transactions s ON s.id = i.spender
                 WHERE i.txid = t.txid AND i.vout = o.vout AND s.status = 'pending')) AS flow
             FROM mine o CROSS JOIN transactions t ON t.id = o.tx WHERE spent_height IS NULL AND flow != 0"
    );
    let (unspent, immature) =
        store.first(sums, (watches, last_mature), |row| row.try_into())?.unwrap_or_default();
    Ok(Sums { unspent, immature, pending: store.all(flows, [watches], |row| row.get(0))? })
}
