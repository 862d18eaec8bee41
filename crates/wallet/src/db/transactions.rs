//! The stored transactions and their inputs.

use std::collections::BTreeSet;

use bitcoin::{OutPoint, Transaction, Txid};
use bloomlight_chain::BlockId;
use rusqlite::Params;

use super::changed;
use super::proofs::read_inclusion;
use super::sql::{Columns, Sql, Wire};
use crate::input::TxRef;
use crate::ledger::share::Share;
use crate::ledger::{PENDING_PLACE, Record, spent_by};
use crate::proof::ProvenTransaction;
use crate::spent_script::ShownCoins;
use crate::{Result, Store, TxStatus};

/// The records that `clauses` select from `transactions AS t`.
fn records(store: &Store, clauses: &str, params: impl Params) -> Result<Vec<Record>> {
    let select = "SELECT t.id, t.txid, t.status, t.place, t.affects_wallet, t.is_local, t.is_settled,
                      t.seen_at IS NOT NULL, t.net_sat, t.raw, (SELECT header FROM proofs WHERE id = proof),
                      t.replaced_by, EXISTS (SELECT 1 FROM unknown_coins u WHERE u.spender = t.id)
                  FROM transactions t ";
    store.all(&[select, clauses].concat(), params, |row| {
        Ok(Record {
            id: row.get(0)?,
            txid: row.wire(1)?,
            status: row.get(2)?,
            inclusion: read_inclusion(row, 3, 10)?,
            affects_wallet: row.get(4)?,
            is_local: row.get(5)?,
            is_settled: row.get(6)?,
            was_seen: row.get(7)?,
            net_sat: row.get(8)?,
            transaction: row.wire(9)?,
            replaced_by: row.optional_wire(11)?,
            spends_unknown: row.get(12)?,
        })
    })
}

/// The confirmed transactions at or below `height` that have yet to settle, oldest first.
pub(crate) fn unsettled_up_to(store: &Store, height: i64) -> Result<Vec<Record>> {
    let due = "INDEXED BY transactions_to_settle
               WHERE status = 'confirmed' AND NOT is_settled AND place <= ? ORDER BY place, position";
    records(store, due, [height])
}

pub(crate) fn unconfirmed(store: &Store) -> Result<Vec<Record>> {
    records(store, "WHERE status != 'confirmed'", [])
}

pub(crate) fn set_settled(store: &Store, id: i64) -> Result<()> {
    store.run("UPDATE transactions SET is_settled = 1 WHERE id = ?", [id])
}

/// Stores the witnesses of a transaction that a peer relayed first. One made here keeps its own.
pub(crate) fn keep_witnesses(store: &Store, signed: &Transaction) -> Result<()> {
    let sql =
        "UPDATE transactions SET raw = ? WHERE txid = ? AND status = 'pending' AND NOT is_local";
    store.run(sql, (Wire(signed), Wire(signed.compute_txid())))
}

/// Caps the height at which pending transactions were last seen.
pub(crate) fn lower_seen_heights(store: &Store, height: u32) -> Result<()> {
    let sql = "UPDATE transactions SET seen_height = ?1 WHERE place = ?2 AND seen_height > ?1";
    store.run(sql, (height, PENDING_PLACE))
}

/// Makes a confirmed transaction pending, as if seen at `now` with the chain at `height`.
pub(crate) fn unconfirm(store: &Store, id: i64, now: i64, height: u32) -> Result<()> {
    let sql = "UPDATE transactions SET status = 'pending', place = ?1, position = 0, is_settled = 0,
                   is_accepted = 0, proof = NULL, presence = NULL, seen_at = ?2, time = ?2, seen_height = ?3
               WHERE id = ?4";
    store.run(sql, (PENDING_PLACE, now, height, id))
}

/// Marks a transaction as replaced or dropped, with the chain at `height`.
pub(crate) fn set_lost(
    store: &Store,
    id: i64,
    status: TxStatus,
    height: u32,
    rival: Option<Txid>,
) -> Result<()> {
    let sql = "UPDATE transactions SET status = ?, place = ?, replaced_by = ? WHERE id = ?";
    store.run(sql, (status, height, rival.map(Wire), id))
}

/// Deletes a transaction with its inputs. Its outputs and proof must be gone already.
pub(crate) fn delete(store: &Store, id: i64) -> Result<()> {
    store.run("DELETE FROM inputs WHERE spender = ?", [id])?;
    store.run("DELETE FROM unknown_coins WHERE spender = ?", [id])?;
    store.run("DELETE FROM transactions WHERE id = ?", [id])
}

/// When an unconfirmed transaction was seen, and by whose word.
#[derive(Clone, Copy)]
pub(crate) struct Seen<'a> {
    pub(crate) time: i64,
    pub(crate) height: u32,
    /// The peer that relayed it, unless it was made here.
    pub(crate) source: Option<&'a str>,
    /// What it takes of that peer's quota.
    pub(crate) slots: i64,
}

/// The blocks above `height` that hold stored transactions, lowest first.
pub(crate) fn blocks_above(store: &Store, height: u32) -> Result<Vec<BlockId>> {
    let records = confirmed_above(store, height)?.into_iter().rev();
    let mut blocks: Vec<_> = records.filter_map(|record| Some(record.inclusion?.block)).collect();
    blocks.dedup();
    Ok(blocks)
}

pub(crate) fn confirmed_above(store: &Store, height: u32) -> Result<Vec<Record>> {
    let sql = "WHERE place > ? AND status = 'confirmed' ORDER BY place DESC, position DESC";
    records(store, sql, [height])
}

/// Stores a transaction as confirmed, which was unconfirmed if it is `known` at all.
pub(crate) fn store_confirmed(
    store: &Store,
    proven: ProvenTransaction,
    proof: i64,
    known: Option<&Record>,
    share: &Share,
    is_settled: bool,
) -> Result<Record> {
    let ProvenTransaction { txid, transaction, inclusion, position, .. } = proven;
    let (height, time) = (inclusion.block.height, inclusion.time);
    let (affects_wallet, net_sat) = (!share.is_empty(), share.net_sat());
    let id = if let Some(&Record { id, .. }) = known {
        store.run(
            "UPDATE transactions SET status = 'confirmed', place = ?, position = ?, affects_wallet = ?,
                 is_settled = ?, net_sat = ?, proof = ?, time = ?, replaced_by = NULL, source = NULL
             WHERE id = ?",
            (height, position, affects_wallet, is_settled, net_sat, proof, time, id),
        )?;
        id
    } else {
        let (is_coinbase, raw) = (transaction.is_coinbase(), Wire(&transaction));
        let id = store.insert(
            "INSERT INTO transactions
                 (txid, status, place, position, affects_wallet, is_coinbase, is_settled, net_sat, raw, proof, time)
             VALUES (?, 'confirmed', ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            (Wire(txid), height, position, affects_wallet, is_coinbase, is_settled, net_sat, raw, proof, time),
        )?;
        index_inputs(store, id, &transaction)?;
        id
    };
    let mut record = Record {
        id,
        txid,
        status: TxStatus::Confirmed,
        inclusion: Some(inclusion),
        affects_wallet,
        is_local: known.is_some_and(|record| record.is_local),
        is_settled,
        was_seen: known.is_some_and(|record| record.was_seen),
        net_sat,
        spends_unknown: known.is_some_and(|record| record.spends_unknown),
        replaced_by: None,
        transaction,
    };
    store_unknown_coins(store, &mut record, share)?;
    Ok(record)
}

pub(crate) fn children(store: &Store, parent: Txid) -> Result<Vec<Record>> {
    let sql = "WHERE id IN (SELECT spender FROM inputs WHERE txid = ?)";
    records(store, sql, [Wire(parent)])
}

pub(crate) fn record(store: &Store, txid: Txid) -> Result<Option<Record>> {
    Ok(records(store, "WHERE txid = ?", [Wire(txid)])?.pop())
}

/// The ids that start with `prefix`: of our transactions, and of the PSBTs and signed payments outside the ledger.
pub(crate) fn starting_with(store: &Store, prefix: &TxRef) -> Result<Vec<Txid>> {
    let sql =
        "SELECT txid FROM transactions WHERE substr(txid, 31) = ?1 AND (affects_wallet OR is_local)
               UNION SELECT txid FROM unrecorded WHERE substr(txid, 31) = ?1
               UNION SELECT txid FROM payments INDEXED BY payments_exported
                   WHERE exported IS NOT NULL AND substr(txid, 31) = ?1";
    let found = store.all(sql, [prefix.last_bytes()], |row| row.wire(0))?;
    Ok(found.into_iter().filter(|txid| prefix.matches(*txid)).collect())
}

/// Every stored transaction that spends one of `coins`, whatever its status, each once and oldest first.
pub(crate) fn spenders(
    store: &Store,
    coins: impl IntoIterator<Item = OutPoint>,
) -> Result<Vec<Record>> {
    let sql = "SELECT spender FROM inputs WHERE txid = ? AND vout = ?";
    let mut ids = BTreeSet::new();
    for coin in coins {
        ids.extend(store.values::<i64>(sql, (Wire(coin.txid), coin.vout))?);
    }
    let read = |id| records(store, "WHERE id = ?", [id]).map(|mut one| one.pop()).transpose();
    ids.into_iter().filter_map(read).collect()
}

pub(crate) fn unknown_coins(store: &Store, spender: &Record) -> Result<ShownCoins> {
    if !spender.spends_unknown {
        return Ok(Vec::new());
    }
    let sql = "SELECT txid, vout, script FROM unknown_coins WHERE spender = ?";
    store.all(sql, [spender.id], |row| Ok((row.outpoint(0)?, row.script(2)?)))
}

fn index_inputs(store: &Store, id: i64, transaction: &Transaction) -> Result<()> {
    for outpoint in spent_by(transaction) {
        store.run(
            "INSERT OR IGNORE INTO inputs VALUES (?, ?, ?)",
            (Wire(outpoint.txid), outpoint.vout, id),
        )?;
    }
    Ok(())
}

pub(crate) fn store_share(store: &Store, record: &mut Record, share: &Share) -> Result<()> {
    (record.net_sat, record.affects_wallet) = (share.net_sat(), !share.is_empty());
    let sql = "UPDATE transactions SET net_sat = ?, affects_wallet = ? WHERE id = ?";
    store.run(sql, (record.net_sat, record.affects_wallet, record.id))?;
    store_unknown_coins(store, record, share)
}

fn store_unknown_coins(store: &Store, record: &mut Record, share: &Share) -> Result<()> {
    if record.spends_unknown {
        store.run("DELETE FROM unknown_coins WHERE spender = ?", [record.id])?;
    }
    record.spends_unknown = !share.unknown_coins.is_empty();
    for (OutPoint { txid, vout }, script) in &share.unknown_coins {
        let row = (record.id, Wire(txid), vout, script.as_bytes());
        store.run("INSERT OR IGNORE INTO unknown_coins VALUES (?, ?, ?, ?)", row)?;
    }
    Ok(())
}

/// Stores a new transaction as pending, or revives a lost one, which costs its source again.
pub(crate) fn store_pending(
    store: &Store,
    txid: Txid,
    transaction: &Transaction,
    share: &Share,
    seen: Seen<'_>,
) -> Result<Record> {
    let (affects_wallet, net_sat, raw) = (!share.is_empty(), share.net_sat(), Wire(transaction));
    let Seen { time, height, source, slots } = seen;
    let id = store.value(
        "INSERT INTO transactions (txid, status, place, affects_wallet, is_coinbase, net_sat,
             seen_at, source, raw, seen_height, slots, first_seen, time)
         VALUES (?1, 'pending', ?2, ?3, 0, ?4, ?5, ?6, ?7, ?8, ?9, ?5, ?5)
         ON CONFLICT (txid) DO UPDATE SET status = 'pending', place = ?2, affects_wallet = ?3, net_sat = ?4,
             seen_at = ?5, time = ?5, seen_height = ?8, source = iif(is_local, NULL, ?6), replaced_by = NULL,
             is_accepted = ?6 IS NOT NULL, presence = NULL, slots = slots + ?9
         RETURNING id",
        (Wire(txid), PENDING_PLACE, affects_wallet, net_sat, time, source, raw, height, slots),
    )?;
    index_inputs(store, id, transaction)?;
    changed::note(store, txid)?;
    let mut record = record(store, txid)?.ok_or(rusqlite::Error::QueryReturnedNoRows)?;
    store_unknown_coins(store, &mut record, share)?;
    Ok(record)
}
