//! The unconfirmed transactions, as a node and a sender need to know them.

use std::collections::{BTreeMap, HashSet};

use bitcoin::{FeeRate, OutPoint, Transaction, Txid};

use super::funds;
use super::payments::read_cost;
use super::sql::{Columns, Json, Sql, Wire, json_array};
use crate::ledger::{PENDING_PLACE, spent_by};
use crate::spend::{Cost, OpenPayment};
use crate::{Presence, Result, Store};

/// How long a replaced or dropped transaction still counts against its source.
const LOAD_MEMORY_SECONDS: i64 = 24 * 60 * 60;

/// A pending transaction, as a node needs to follow it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pending {
    /// Its id.
    pub txid: Txid,
    /// The outpoints whose spend reveals a rival or a child: its inputs, and its outputs to us, or
    /// all of them if it is ours to replace.
    pub outpoints: Vec<OutPoint>,
    /// The first block that may hold a rival which touches none of our scripts. There is none if it
    /// spends only our own coins.
    pub contested_from: Option<u32>,
    /// The chain's height when it was last seen to be unconfirmed.
    pub seen_height: u32,
    /// What peers have said of it.
    pub presence: Presence,
    /// Whether it was shown to spend a coin of ours that no scan has found.
    pub spends_unknown: bool,
    /// Whether somebody else made it from the outputs of a pending payment of ours.
    pub follows_local: bool,
    /// What it takes to broadcast it, if it was made here.
    pub local: Option<LocalPayment>,
    /// Its row in `transactions`, which an offered replacement does not have.
    pub(crate) row: Option<i64>,
}

/// A transaction that is ours to broadcast.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LocalPayment {
    /// The transaction with its witness.
    pub transaction: Transaction,
    /// Its rate, if all that it spends is known.
    pub fee_rate: Option<FeeRate>,
    /// Whether a peer has shown that the network has it.
    pub is_accepted: bool,
    /// Whether a replacement is being offered in its place.
    pub is_superseded: bool,
}

/// The slots of the unconfirmed transactions that one peer has relayed.
#[derive(Clone, Copy, Debug, Default)]
pub struct SourceLoad {
    /// Those still pending.
    pub pending: u64,
    /// Those, and the ones replaced or dropped that came within the last day.
    pub recent: u64,
}

/// What a reader must read again, besides our own payments and their descendants.
pub(crate) struct Outdated {
    /// What changed after this entry of `changed`.
    pub(crate) after: i64,
    pub(crate) rows: Vec<i64>,
}

/// The pending transactions, or only the `outdated` ones, oldest first; then the offered replacements.
pub(crate) fn read(store: &Store, outdated: Option<Outdated>) -> Result<Vec<Pending>> {
    let sql = "WITH RECURSIVE family (id, txid) AS (
                   SELECT id, txid FROM transactions WHERE is_local AND status = 'pending'
                   UNION SELECT t.id, t.txid FROM family CROSS JOIN inputs i ON i.txid = family.txid
                   CROSS JOIN transactions t ON t.id = spender WHERE status = 'pending'),
               wanted (id) AS (
                   SELECT id FROM transactions WHERE ?2 IS NULL AND place = ?1
                   UNION ALL SELECT t.id FROM changed c CROSS JOIN transactions t USING (txid) WHERE c.id > ?2
                   UNION ALL SELECT value FROM json_each(?3) UNION ALL SELECT id FROM family)
               SELECT id, txid, seen_height, source, presence,
                   iif(id IN (SELECT id FROM family), raw, NULL), is_local, is_accepted, fee_sat, vsize,
                   EXISTS (SELECT 1 FROM unknown_coins WHERE spender = t.id),
                   iif(EXISTS (SELECT 1 FROM inputs i WHERE spender = t.id AND NOT EXISTS (
                       SELECT 1 FROM transactions p JOIN outputs o ON o.tx = p.id
                       WHERE p.txid = i.txid AND o.vout = i.vout)), seen_height + 1, NULL)
               FROM transactions t WHERE id IN wanted AND +place = ?1 ORDER BY id";
    let (after, rows) = outdated.map(|it| (it.after, json_array(&it.rows))).unzip();
    let offers = funds::offers(store)?;
    let offered: HashSet<_> = offers.iter().flat_map(OpenPayment::inputs).collect();
    let mut found = store.all(sql, (PENDING_PLACE, after, rows), |row| {
        let Json::<Presence>(mut presence) = row.get::<_, Option<_>>(4)?.unwrap_or_default();
        presence.holders.extend(row.get::<_, Option<String>>(3)?);
        let (txid, in_family) = (row.wire(1)?, row.optional_wire::<Transaction>(5)?);
        let (is_local, is_accepted, cost) =
            (row.get::<_, bool>(6)?, row.get(7)?, read_cost(row, 8)?);
        let vouts = 0..in_family.as_ref().map_or(0, |it| it.output.len() as u32);
        Ok(Pending {
            txid,
            row: row.get(0)?,
            outpoints: vouts.map(|vout| OutPoint { txid, vout }).collect(),
            contested_from: row.get(11)?,
            seen_height: row.get(2)?,
            presence,
            spends_unknown: row.get(10)?,
            follows_local: in_family.is_some() && !is_local,
            local: in_family.filter(|_| is_local).map(|transaction| {
                let is_superseded = spent_by(&transaction).any(|coin| offered.contains(&coin));
                LocalPayment {
                    fee_rate: cost.map(Cost::rate),
                    is_accepted,
                    is_superseded,
                    transaction,
                }
            }),
        })
    })?;
    for pending in &mut found {
        let sql = "SELECT txid, vout FROM inputs WHERE spender = ?1
                   UNION ALL SELECT ?2, vout FROM outputs WHERE tx = ?1";
        pending
            .outpoints
            .extend(store.all(sql, (pending.row, Wire(pending.txid)), |row| row.outpoint(0))?);
    }
    found.extend(offers.into_iter().map(Pending::of_offer));
    Ok(found)
}

/// Those of our payments that the network has yet to take, without reading everybody else's.
pub(crate) fn queued_payments(store: &Store) -> Result<Vec<(Txid, LocalPayment)>> {
    let ours = read(store, Some(Outdated { after: i64::MAX, rows: Vec::new() }))?.into_iter();
    Ok(ours.filter_map(|it| Some((it.txid, it.local.filter(|own| !own.is_accepted)?))).collect())
}

pub(crate) fn source_loads(store: &Store, now: u64) -> Result<BTreeMap<String, SourceLoad>> {
    let sql = "SELECT source, sum(slots * (status = 'pending')), sum(slots)
               FROM transactions
               WHERE source IS NOT NULL AND id IN (
                   SELECT id FROM transactions WHERE place = ?1
                   UNION ALL SELECT id FROM transactions WHERE source IS NOT NULL AND seen_at > ?2)
               GROUP BY source";
    let since = now.cast_signed() - LOAD_MEMORY_SECONDS;
    let loads = store.all(sql, (PENDING_PLACE, since), |row| {
        Ok((row.get(0)?, SourceLoad { pending: row.unsigned(1)?, recent: row.unsigned(2)? }))
    })?;
    Ok(loads.into_iter().collect())
}

pub(crate) fn queued(store: &Store) -> Result<Vec<Txid>> {
    let sql = "SELECT txid FROM transactions
               WHERE is_local AND status = 'pending' AND NOT is_accepted ORDER BY id";
    let mut queued = store.all(sql, [], |row| row.wire(0))?;
    queued.extend(funds::offers(store)?.iter().map(|offer| offer.txid));
    Ok(queued)
}

impl Pending {
    fn of_offer(offer: OpenPayment) -> Self {
        Self {
            txid: offer.txid,
            row: None,
            outpoints: offer.inputs().collect(),
            contested_from: None,
            seen_height: 0,
            presence: Presence::default(),
            spends_unknown: false,
            follows_local: false,
            local: Some(LocalPayment {
                transaction: offer.transaction,
                fee_rate: offer.cost.map(Cost::rate),
                is_accepted: false,
                is_superseded: false,
            }),
        }
    }
}

pub(crate) fn set_presence(store: &Store, txid: Txid, presence: &Presence) -> Result<()> {
    let sql = "UPDATE transactions SET presence = ? WHERE txid = ? AND status = 'pending'";
    store.run(sql, (Json(presence), Wire(txid)))
}
