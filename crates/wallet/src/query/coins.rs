//! Unspent outputs, and the payments to one script.

use bitcoin::{Script, Txid};
use serde::Serialize;

use super::{COINBASE_CONFIRMATIONS, Scope, address_of, json_array, with_my_outputs};
use crate::ledger::confirmations;
use crate::proof::Inclusion;
use crate::store::sql::{Columns, Json};
use crate::{Presence, Store, StoreError};

/// An unspent output.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Coin {
    /// The transaction that made it.
    pub txid: Txid,
    /// Its index there.
    pub vout: u32,
    /// Its value.
    pub value_sat: u64,
    /// Its address, if its script has one.
    pub address: Option<String>,
    /// The height of its block, or `None` while pending.
    pub height: Option<u32>,
    /// Zero while pending.
    pub confirmations: u32,
    /// Whether it is a coinbase output that cannot be spent yet.
    pub immature: bool,
}

/// What one pending or confirmed transaction pays to one script.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Receipt {
    /// The transaction.
    pub txid: Txid,
    /// The sum of its outputs to the script, less what it spends from it.
    pub value_sat: u64,
    /// The height of its block, or `None` while pending.
    pub height: Option<u32>,
    /// Zero while pending.
    pub confirmations: u32,
    /// The timestamp of its block.
    #[serde(skip)]
    pub block_time: Option<u32>,
    /// Whether it is pending, and no peer had it when they were last asked.
    #[serde(skip)]
    pub is_missing: bool,
}

impl Receipt {
    /// Their sum. It saturates, since a peer can invent any unconfirmed amount.
    pub fn total(receipts: &[Self]) -> u64 {
        receipts.iter().map(|receipt| receipt.value_sat).fold(0, u64::saturating_add)
    }
}

/// A peer's unconfirmed spend hides a pending output, but only our own hides a confirmed one.
macro_rules! select_coins_from {
    ($outputs:literal) => {
        concat!(
            "SELECT t.txid, o.vout, o.value_sat, o.script, o.height, t.is_coinbase FROM ",
            $outputs,
            " o JOIN transactions t ON t.id = o.tx
             WHERE o.spent_height IS NULL AND (o.height IS NOT NULL OR t.status = 'pending') AND NOT EXISTS (
                 SELECT 1 FROM inputs i JOIN transactions s ON s.id = i.spender
                 WHERE i.txid = t.txid AND i.vout = o.vout AND s.status = 'pending' AND (s.is_own OR o.height IS NULL))
             ORDER BY t.place, t.position, t.id, o.vout"
        )
    };
}

impl Store {
    /// The unspent outputs of `scope`, oldest first, with immature and pending ones.
    pub fn coins(&self, scope: &Scope) -> Result<Vec<Coin>, StoreError> {
        self.snapshot(|| {
            let tip_height = self.tip_height()?;
            let read = |row: &rusqlite::Row<'_>| {
                let height: Option<u32> = row.get(4)?;
                let confirmations = height.map_or(0, |height| confirmations(height, tip_height));
                Ok(Coin {
                    txid: row.wire(0)?,
                    vout: row.get(1)?,
                    value_sat: row.unsigned(2)?,
                    address: address_of(&row.script(3)?, self.network()),
                    height,
                    confirmations,
                    immature: row.get::<_, bool>(5)? && confirmations < COINBASE_CONFIRMATIONS,
                })
            };
            match scope {
                Scope::All => self.all(select_coins_from!("outputs"), [], read),
                Scope::Watches(watches) => self.all(
                    with_my_outputs!(select_coins_from!("mine")),
                    [json_array(watches)],
                    read,
                ),
            }
        })
    }

    /// The pending and confirmed payments to `script`, oldest first. Change that returns to it is no payment.
    pub fn receipts(&self, script: &Script) -> Result<Vec<Receipt>, StoreError> {
        self.snapshot(|| {
            let tip_height = self.tip_height()?;
            self.all(
                "WITH flows AS (
                     SELECT tx, value_sat FROM outputs WHERE script = ?1
                     UNION ALL
                     SELECT i.spender, -o.value_sat FROM outputs o JOIN transactions t ON t.id = o.tx
                     JOIN inputs i ON i.txid = t.txid AND i.vout = o.vout WHERE o.script = ?1)
                 SELECT txid, CAST(total(value_sat) AS INTEGER) AS paid, place, (SELECT header FROM proofs WHERE id = proof),
                     presence, is_own AND NOT is_accepted
                 FROM flows JOIN transactions ON id = tx
                 WHERE status IN ('pending', 'confirmed')
                     AND NOT EXISTS (SELECT 1 FROM unknown_coins WHERE spender = id AND script = ?1)
                 GROUP BY id HAVING paid > 0 ORDER BY place, position, id",
                [script.as_bytes()],
                |row| {
                    let inclusion = Inclusion::read(row, 2, 3)?;
                    let height = inclusion.map(|inclusion| inclusion.block.height);
                    let Json::<Presence>(presence) = row.get::<_, Option<_>>(4)?.unwrap_or_default();
                    Ok(Receipt {
                        is_missing: height.is_none() && (presence.is_missing() || row.get(5)?),
                        txid: row.wire(0)?,
                        value_sat: row.unsigned(1)?,
                        height,
                        confirmations: height.map_or(0, |height| confirmations(height, tip_height)),
                        block_time: inclusion.map(|inclusion| inclusion.time),
                    })
                },
            )
        })
    }

    /// Whether some watch holds `script`.
    pub fn is_watched(&self, script: &Script) -> Result<bool, StoreError> {
        self.value("SELECT EXISTS (SELECT 1 FROM scripts WHERE script = ?)", [script.as_bytes()])
    }
}
