//! How the balance came about, in few enough points to draw.

use bitcoin::Amount;
use bitcoin::block::Header;
use serde::Serialize;

use super::sql::{Columns, Sql};
use crate::{Result, Store};

/// The balance after a block that changed it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct BalancePoint {
    /// The block's height.
    pub height: u32,
    /// Its timestamp, in Unix seconds.
    pub time: u32,
    /// What all watches then held, confirmed or immature.
    #[serde(rename = "balance_sat")]
    pub balance: Amount,
}

pub(crate) fn read(store: &Store, most: u32) -> Result<Vec<BalancePoint>> {
    let balances = "SELECT height, sum(sum(flow)) OVER (ORDER BY height) FROM (
                        SELECT height, value_sat AS flow FROM outputs WHERE height IS NOT NULL
                        UNION ALL SELECT spent_height, -value_sat FROM outputs
                        WHERE height IS NOT NULL AND spent_height IS NOT NULL)
                    GROUP BY height ORDER BY height";
    let header =
        "SELECT header FROM transactions JOIN proofs p ON p.id = proof WHERE place = ? LIMIT 1";
    store.snapshot(|| {
        let all: Vec<(u32, _)> =
            store.all(balances, [], |row| Ok((row.get(0)?, row.amount(1)?)))?;
        let step = all.len().div_ceil(most.max(1) as usize).max(1);
        let mut points = Vec::new();
        for (height, balance) in all.into_iter().rev().step_by(step).rev() {
            let header = store.first(header, [height], |row| row.wire::<Header>(0))?;
            points.extend(header.map(|Header { time, .. }| BalancePoint { height, time, balance }));
        }
        Ok(points)
    })
}
