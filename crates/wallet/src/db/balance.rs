//! The balance.

use bitcoin::{Amount, SignedAmount};
use serde::Serialize;
use utoipa::ToSchema;

use super::scope::WITH_MINE;
use super::sql::{Sql, json_array};
use crate::ledger::PENDING_PLACE;
use crate::spend::COINBASE_CONFIRMATIONS;
use crate::{Result, Scope, Store};

/// What the watches hold.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, ToSchema)]
pub struct Balance {
    /// Confirmed, mature coins that no confirmed transaction spends.
    #[serde(rename = "confirmed_sat")]
    #[schema(value_type = u64)]
    pub confirmed: Amount,
    /// The signed net effect of the pending transactions.
    #[serde(rename = "pending_sat", with = "bitcoin::amount::serde::as_sat")]
    #[schema(value_type = i64)]
    pub pending: SignedAmount,
    /// Coinbase outputs that cannot be spent yet.
    #[serde(rename = "immature_sat")]
    #[schema(value_type = u64)]
    pub immature: Amount,
}

pub(crate) fn balance(store: &Store, scope: &Scope) -> Result<Balance> {
    store.snapshot(|| {
        let last_mature = i64::from(store.tip_height()?) + 1 - i64::from(COINBASE_CONFIRMATIONS);
        let ((unspent, immature), pending) = match scope {
            Scope::All => sums_of_all(store, last_mature)?,
            Scope::Watches(watches) => sums_of(store, &json_array(watches), last_mature)?,
        };
        Ok(Balance {
            confirmed: Amount::from_sat((unspent - immature).cast_unsigned()),
            // Peers can invent any amounts.
            pending: SignedAmount::from_sat(pending.into_iter().fold(0, i64::saturating_add)),
            immature: Amount::from_sat(immature.cast_unsigned()),
        })
    })
}

/// What is confirmed and unspent with the immature part of that, and each pending gain or loss.
type Sums = ((i64, i64), Vec<i64>);

fn sums_of_all(store: &Store, last_mature: i64) -> Result<Sums> {
    let immature = "SELECT coalesce(sum(value_sat), 0) FROM transactions CROSS JOIN outputs ON tx = id
                    WHERE place > ? AND is_coinbase AND height IS NOT NULL AND spent_height IS NULL";
    let unspent = store.value("SELECT unspent_sat FROM wallet", [])?;
    let pending =
        store.values("SELECT net_sat FROM transactions WHERE place = ?", [PENDING_PLACE])?;
    Ok(((unspent, store.value(immature, [last_mature])?), pending))
}

fn sums_of(store: &Store, watches: &str, last_mature: i64) -> Result<Sums> {
    let sums = "SELECT coalesce(sum(value_sat), 0), coalesce(sum(value_sat * (is_coinbase AND height > ?2)), 0)
                FROM mine JOIN transactions ON id = tx WHERE height IS NOT NULL AND spent_height IS NULL";
    let flows = "SELECT value_sat * ((t.status = 'pending') - EXISTS (
                     SELECT 1 FROM inputs i CROSS JOIN transactions s ON s.id = i.spender
                     WHERE i.txid = t.txid AND i.vout = o.vout AND s.status = 'pending')) AS flow
                 FROM mine o CROSS JOIN transactions t ON t.id = o.tx WHERE spent_height IS NULL AND flow != 0";
    let sums =
        store.first(&[WITH_MINE, sums].concat(), (watches, last_mature), |row| row.try_into())?;
    Ok((sums.unwrap_or_default(), store.values(&[WITH_MINE, flows].concat(), [watches])?))
}
