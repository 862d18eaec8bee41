//! Unspent outputs, and the payments to one script.

use bitcoin::{Address, Amount, OutPoint, Script, Txid};
use serde::Serialize;
use utoipa::ToSchema;

use super::funds;
use super::labels::{is_output_frozen, label_of};
use super::proofs::read_inclusion;
use super::scope::{NETS, outputs_in};
use super::sql::{Columns, Json, Sql, Wire};
use crate::events::address_of;
use crate::ledger::confirmations;
use crate::spend::{CoinFacts, Hindrance, hindrance};
use crate::{Page, Presence, Result, Scope, Store, StoreError, WatchId};

/// An unspent output.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, ToSchema)]
pub struct Coin {
    /// The transaction that made it.
    #[schema(value_type = String)]
    pub txid: Txid,
    /// Its index there.
    pub vout: u32,
    /// Its value.
    #[serde(rename = "value_sat")]
    #[schema(value_type = u64)]
    pub value: Amount,
    /// Its address, if its script has one.
    #[schema(value_type = Option<String>)]
    pub address: Option<Address>,
    /// Its label, or else its address's, or else its transaction's.
    pub label: Option<String>,
    /// The height of its block, or `None` while pending.
    pub height: Option<u32>,
    /// Zero while pending.
    pub confirmations: u32,
    /// Whether it is a coinbase output that cannot be spent yet.
    pub immature: bool,
    /// Whether it is the change of a payment that no peer has shown.
    pub queued: bool,
    /// Whether a new payment may spend it, by PSBT if its keys are elsewhere.
    pub spendable: bool,
    /// Why not.
    #[serde(flatten)]
    pub hindrance: Option<Hindrance>,
}

/// The watch that holds a script.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Holder {
    /// The watch.
    pub watch: WatchId,
    /// The label of the address, or else of the watch.
    pub label: Option<String>,
    /// Whether the seed file holds its key.
    pub has_key: bool,
}

/// What one pending or confirmed transaction pays to one script.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, ToSchema)]
pub struct Receipt {
    /// The transaction.
    #[schema(value_type = String)]
    pub txid: Txid,
    /// The sum of its outputs to the script, less what it spends from it.
    #[serde(rename = "value_sat")]
    #[schema(value_type = u64)]
    pub value: Amount,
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
    pub fn total(receipts: &[Self]) -> Amount {
        let add = |sum: Amount, it: &Self| sum.checked_add(it.value).unwrap_or(Amount::MAX);
        receipts.iter().fold(Amount::ZERO, add)
    }
}

pub(crate) fn coins(store: &Store, scope: &Scope, page: Page<OutPoint>) -> Result<Vec<Coin>> {
    let (mine, watches) = outputs_in(scope);
    let sql = concat!(
        "SELECT t.txid, o.vout, o.value_sat, o.script, o.height, t.is_coinbase,
                   t.status = 'pending' AND t.is_local AND NOT t.is_accepted,
                   (SELECT max(iif(watch IN (SELECT watch FROM accounts), 2, branch IS NOT NULL))
                    FROM scripts WHERE script = o.script), ",
        is_output_frozen!(),
        ", coalesce(",
        label_of!(output "t.txid", "o.vout"),
        ", ",
        label_of!(addr "o.script"),
        ", ",
        label_of!(tx "t.txid"),
        ")
               FROM mine o JOIN transactions t ON t.id = o.tx
               WHERE o.spent_height IS NULL AND (o.height IS NOT NULL OR t.status = 'pending')
                   AND (?2 IS NULL OR (t.place, t.position, t.id, o.vout)
                       > (SELECT place, position, id, ?3 FROM transactions WHERE txid = ?2))
               ORDER BY t.place, t.position, t.id, o.vout"
    );
    store.snapshot(|| {
        if let Some(last) = page.after {
            store.status(last.txid)?.ok_or(StoreError::UnknownCursor)?;
        }
        let (tip_height, open) = (store.tip_height()?, funds::open_payments(store)?);
        let timelocked = funds::timelocked(store)?;
        let read = |row: &rusqlite::Row<'_>| {
            let outpoint = row.outpoint(0)?;
            let (height, keys): (Option<u32>, u8) = (row.get(4)?, row.get(7)?);
            let (has_descriptor, has_key) = (keys >= 1, keys == 2);
            let unlock = timelocked.get(&outpoint).copied();
            let (is_coinbase, is_frozen) = (row.get(5)?, row.get(8)?);
            let facts =
                CoinFacts { outpoint, height, is_coinbase, has_descriptor, is_frozen, unlock };
            let hindrance = hindrance(&facts, &open, tip_height);
            match hindrance {
                Some(Hindrance::Spent(_)) => return Ok(None),
                Some(Hindrance::SpentElsewhere(_)) if has_key || height.is_none() => {
                    return Ok(None);
                }
                _ => {}
            }
            Ok(Some(Coin {
                txid: outpoint.txid,
                vout: outpoint.vout,
                value: row.amount(2)?,
                address: address_of(&row.script(3)?, store.network()),
                label: row.get(9)?,
                height,
                confirmations: height.map_or(0, |height| confirmations(height, tip_height)),
                immature: facts.is_immature(tip_height),
                queued: row.get(6)?,
                spendable: hindrance.is_none(),
                hindrance,
            }))
        };
        let (txid, vout) = page.after.map(|coin| (Wire(coin.txid), coin.vout)).unzip();
        let mut statement = store.connection().prepare_cached(&[mine, sql].concat())?;
        let coins = statement.query_map((watches, txid, vout), read)?.filter_map(Result::transpose);
        Ok(coins.take(page.size()).collect::<Result<_, _>>()?)
    })
}

pub(crate) fn receipts(store: &Store, script: &Script) -> Result<Vec<Receipt>> {
    let sql = format!(
        "WITH mine AS (SELECT * FROM outputs WHERE script = ?1) {NETS}
         SELECT txid, net, place, (SELECT header FROM proofs WHERE id = proof), presence,
             is_local AND NOT is_accepted
         FROM nets CROSS JOIN transactions ON id = tx WHERE net > 0 AND status IN ('pending', 'confirmed')
             AND NOT EXISTS (SELECT 1 FROM unknown_coins WHERE spender = id AND script = ?1)
         ORDER BY place, position, id"
    );
    store.snapshot(|| {
        let tip_height = store.tip_height()?;
        store.all(&sql, [script.as_bytes()], |row| {
            let inclusion = read_inclusion(row, 2, 3)?;
            let height = inclusion.map(|inclusion| inclusion.block.height);
            let Json::<Presence>(presence) = row.get::<_, Option<_>>(4)?.unwrap_or_default();
            Ok(Receipt {
                is_missing: height.is_none() && (presence.is_missing() || row.get(5)?),
                txid: row.wire(0)?,
                value: row.amount(1)?,
                height,
                confirmations: height.map_or(0, |height| confirmations(height, tip_height)),
                block_time: inclusion.map(|inclusion| inclusion.time),
            })
        })
    })
}
