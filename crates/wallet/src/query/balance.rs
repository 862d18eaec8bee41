//! The balance.

use serde::Serialize;

use super::{COINBASE_CONFIRMATIONS, Scope, json_array, with_my_outputs};
use crate::ledger::PENDING_PLACE;
use crate::{Store, StoreError};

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

impl Store {
    /// The balance of `scope`.
    pub fn balance(&self, scope: &Scope) -> Result<Balance, StoreError> {
        self.snapshot(|| {
            let last_mature = i64::from(self.tip_height()?) + 1 - i64::from(COINBASE_CONFIRMATIONS);
            let (unspent, immature, pending): (i64, i64, Vec<i64>) = match scope {
                Scope::All => (
                    self.value("SELECT unspent_sat FROM wallet", [])?,
                    self.value(
                        "SELECT coalesce(sum(value_sat), 0) FROM transactions CROSS JOIN outputs ON tx = id
                         WHERE place > ? AND is_coinbase AND height IS NOT NULL AND spent_height IS NULL",
                        [last_mature],
                    )?,
                    self.all("SELECT net_sat FROM transactions WHERE place = ?", [PENDING_PLACE], |row| row.get(0))?,
                ),
                Scope::Watches(watches) => {
                    let sums = with_my_outputs!(
                        "SELECT coalesce(sum(value_sat), 0), coalesce(sum(value_sat * (is_coinbase AND height > ?2)), 0)
                         FROM mine JOIN transactions ON id = tx WHERE height IS NOT NULL AND spent_height IS NULL"
                    );
                    let (unspent, immature) =
                        self.first(sums, (json_array(watches), last_mature), |row| row.try_into())?.unwrap_or((0, 0));
                    let flows = with_my_outputs!(
                        "SELECT value_sat * ((t.status = 'pending') - EXISTS (
                             SELECT 1 FROM inputs i CROSS JOIN transactions s ON s.id = i.spender
                             WHERE i.txid = t.txid AND i.vout = o.vout AND s.status = 'pending')) AS flow
                         FROM mine o CROSS JOIN transactions t ON t.id = o.tx WHERE spent_height IS NULL AND flow != 0"
                    );
                    (unspent, immature, self.all(flows, [json_array(watches)], |row| row.get(0))?)
                }
            };
            Ok(Balance {
                confirmed_sat: (unspent - immature).cast_unsigned(),
                // Peers can invent any amounts.
                pending_sat: pending.into_iter().fold(0, i64::saturating_add),
                immature_sat: immature.cast_unsigned(),
            })
        })
    }
}
