//! Reading what a payment is planned from.

use std::collections::{HashMap, HashSet};

use bitcoin::block::Header;
use bitcoin::{OutPoint, Transaction, TxOut, Txid};
use rusqlite::Row;

use super::labels::is_output_frozen;
use super::payments::{read_cost, roles_or_guess};
use super::sql::{Columns, Sql, Wire};
use crate::ledger::spent_by;
use crate::spend::{
    Coin, CoinFacts, Funds, Moment, OpenPayment, OpenPayments, PathFinder, Roles, SeedNames,
    Signers, SpendError, Stage, Unlock, owners,
};
use crate::{Result, Store, TxStatus, WatchId};

/// For how many blocks, about a week, a payment that confirmed unknown to the user is not repeated.
const UNREPORTED_BLOCKS: u32 = 1_008;

/// The funds of `watches`, which must be fully scanned.
pub(crate) fn load(
    store: &Store,
    watches: &[WatchId],
    signers: &Signers,
    open: OpenPayments,
) -> Result<Funds, SpendError> {
    let sql = concat!("SELECT t.txid, o.vout, o.value_sat, o.script, o.height, t.is_coinbase, s.child,
                   EXISTS (SELECT 1 FROM scripts JOIN accounts USING (watch) WHERE script = o.script), ", is_output_frozen!(), ",
                   iif(?, (SELECT header FROM proofs WHERE id = t.proof), NULL)
               FROM scripts s CROSS JOIN outputs o ON o.script = s.script AND o.spent_height IS NULL
               JOIN transactions t ON t.id = o.tx
               WHERE s.watch = ? AND s.branch = ? AND (o.height IS NOT NULL OR t.status = 'pending')");
    let (wallet_change, seed) = (owners::wallet_change(store)?, SeedNames::of(store)?);
    let (tip, mut coins, mut met) = (super::wallet::tip(store)?, Vec::new(), HashSet::new());
    for &watch in watches {
        let branches = owners::branches_of(store, watch)?;
        owners::require_scanned(store, watch)?;
        for stored in &branches {
            let watch_change = owners::change_beside(store, stored, &branches)?;
            let mut paths = PathFinder::new(&stored.branch, signers, &seed)?;
            let found = store.all(sql, (paths.has_timelocks(), watch, stored.id), |row| {
                let outpoint = row.outpoint(0)?;
                let (height, is_coinbase, is_wallet) = (row.get(4)?, row.get(5)?, row.get(7)?);
                let change = wallet_change.as_ref().filter(|_| is_wallet).unwrap_or(&watch_change);
                let output = TxOut { value: row.amount(2)?, script_pubkey: row.script(3)? };
                let (derivation, is_frozen) = (stored.at(row.get(6)?), row.get(8)?);
                Ok(paths.find(read_moment(row, 4, 9)?, tip).map(|(path, unlock)| Coin {
                    facts: CoinFacts {
                        outpoint,
                        height,
                        is_coinbase,
                        has_descriptor: true,
                        is_frozen,
                        unlock,
                    },
                    output,
                    derivation,
                    path,
                    change: change.clone(),
                }))
            })?;
            let found = found.into_iter().collect::<Result<Vec<_>, _>>()?;
            coins.extend(found.into_iter().filter(|coin| met.insert(coin.facts.outpoint)));
        }
    }
    Ok(Funds { tip_height: tip.height, coins, open, signers: signers.clone() })
}

/// The coins that no key can spend yet, and from when one can.
pub(crate) fn timelocked(store: &Store) -> Result<HashMap<OutPoint, Unlock>> {
    let branches =
        "SELECT id FROM branches WHERE instr(descriptor, 'older(') OR instr(descriptor, 'after(')";
    let sql = "SELECT t.txid, o.vout, o.height, (SELECT header FROM proofs WHERE id = t.proof)
               FROM branches b CROSS JOIN scripts s ON s.watch = b.watch AND s.branch = b.id
               CROSS JOIN outputs o ON o.script = s.script AND o.spent_height IS NULL
               JOIN transactions t ON t.id = o.tx WHERE b.id = ?";
    let (tip, mut locked) = (super::wallet::tip(store)?, HashMap::new());
    for id in store.values(branches, [])? {
        let branch = super::branches::lookahead(store, id)?.branch;
        // A descriptor that cannot be spent from at all says so when that is tried.
        let Ok(mut paths) = PathFinder::new(&branch, &Signers::Any, &SeedNames::default()) else {
            continue;
        };
        for (coin, block) in
            store.all(sql, [id], |row| Ok((row.outpoint(0)?, read_moment(row, 2, 3)?)))?
        {
            locked
                .extend(paths.find(block, tip).ok().and_then(|(_, unlock)| Some((coin, unlock?))));
        }
    }
    Ok(locked)
}

/// Reads the block at `height`, if the row has a `header`.
fn read_moment(row: &Row<'_>, height: usize, header: usize) -> rusqlite::Result<Option<Moment>> {
    let block = Option::zip(row.get(height)?, row.optional_wire::<Header>(header)?);
    Ok(block.map(|(height, header)| Moment { height, time: header.time }))
}

/// Every spend of our coins that is undecided, or that the user believes to be, and its pending descendants.
pub(crate) fn open_payments(store: &Store) -> Result<OpenPayments> {
    open_beside(store, recorded(store)?)
}

/// The same with `txid` and its pending ancestors, whoever made them. A fee that cannot be seen counts as none.
///
/// An ancestor that does not touch the wallet is left out, since we would not know if it was mined.
pub(crate) fn open_payments_with_ancestors(store: &Store, txid: Txid) -> Result<OpenPayments> {
    let sql = "WITH RECURSIVE line (id) AS (
                   SELECT id FROM transactions WHERE txid = ? AND status = 'pending'
                   UNION SELECT p.id FROM line CROSS JOIN inputs i ON i.spender = line.id
                   CROSS JOIN transactions p ON p.txid = i.txid
                   WHERE p.status = 'pending' AND p.affects_wallet)
               SELECT txid, raw, coalesce(fee_sat, 0), coalesce(vsize, length(raw)), TRUE
               FROM line CROSS JOIN transactions USING (id)";
    let mut payments = recorded(store)?;
    for found in store.all(sql, [Wire(txid)], |row| read_local(row, Stage::Pending))? {
        match payments.iter_mut().find(|known| known.txid == found.txid) {
            Some(known) => known.cost = found.cost,
            None => payments.push(OpenPayment {
                is_local: false,
                spends_ours: false,
                is_verified: false,
                ..found
            }),
        }
    }
    open_beside(store, payments)
}

fn open_beside(store: &Store, mut payments: Vec<OpenPayment>) -> Result<OpenPayments> {
    payments.extend(unrecorded(store)?);
    payments.extend(exports(store)?);
    payments.extend(unreported(store)?);
    // A PSBT may share its id with its signed form, and then the one that is not lost counts.
    let mut met = HashSet::new();
    payments.sort_by_key(|payment| payment.stage == Stage::Lost);
    payments.retain(|payment| met.insert(payment.txid));
    for payment in payments.iter_mut().filter(|it| it.is_local || it.spends_ours) {
        payment.roles = roles_or_guess(store, &payment.transaction)?;
    }
    Ok(OpenPayments::new(payments))
}

/// What a mined rival has replaced stays for good, so the query leaves that out unread.
fn recorded(store: &Store) -> Result<Vec<OpenPayment>> {
    let sql = "WITH RECURSIVE
                   spends AS NOT MATERIALIZED (
                       SELECT spender, p.is_local OR o.height IS NOT NULL AS is_sound
                       FROM inputs i CROSS JOIN transactions p ON p.txid = i.txid
                       CROSS JOIN outputs o ON o.tx = p.id AND o.vout = i.vout),
                   open (id, txid, status) AS (
                       SELECT id, txid, status FROM transactions t
                       WHERE status != 'confirmed' AND (status = 'pending' OR NOT EXISTS (
                               SELECT 1 FROM inputs i CROSS JOIN inputs rival USING (txid, vout)
                               CROSS JOIN transactions r ON r.id = rival.spender
                               WHERE i.spender = t.id AND r.id != t.id AND r.status = 'confirmed'))
                           AND (is_local OR EXISTS (SELECT 1 FROM spends WHERE spender = t.id))
                       UNION SELECT t.id, t.txid, t.status FROM open
                       CROSS JOIN inputs i ON i.txid = open.txid CROSS JOIN transactions t ON t.id = spender
                       WHERE open.status = 'pending' AND t.status = 'pending')
               SELECT t.txid, raw, fee_sat, vsize, t.status = 'pending', is_local,
                   EXISTS (SELECT 1 FROM spends WHERE spender = t.id),
                   (SELECT count(*) FROM spends WHERE spender = t.id AND is_sound)
                       = (SELECT count(*) FROM inputs WHERE spender = t.id)
               FROM open CROSS JOIN transactions t ON t.id = open.id ORDER BY t.id";
    let found = store.all(sql, [], |row| {
        Ok(OpenPayment {
            is_local: row.get(5)?,
            spends_ours: row.get(6)?,
            is_self_funded: row.get(7)?,
            ..read_local(row, Stage::Pending)?
        })
    })?;
    undecided(store, found)
}

fn unreported(store: &Store) -> Result<Vec<OpenPayment>> {
    let sql =
        "SELECT txid, raw, NULL, NULL, TRUE FROM unreported CROSS JOIN transactions USING (txid)
               WHERE status = 'confirmed' AND place + ? > ?";
    store.all(sql, (UNREPORTED_BLOCKS, store.tip_height()?), |row| {
        read_local(row, Stage::Unreported)
    })
}

/// The PSBTs that could still be signed and confirm.
pub(crate) fn exports(store: &Store) -> Result<Vec<OpenPayment>> {
    let sql = "SELECT txid, exported, NULL, NULL, NOT is_released FROM payments WHERE exported IS NOT NULL";
    undecided(store, store.all(sql, [], |row| read_local(row, Stage::Exported))?)
}

/// The replacements that wait for the network to take them.
pub(crate) fn offers(store: &Store) -> Result<Vec<OpenPayment>> {
    let mut offers = unrecorded(store)?;
    offers.retain(|payment| payment.stage == Stage::Offered);
    Ok(offers)
}

fn unrecorded(store: &Store) -> Result<Vec<OpenPayment>> {
    let sql = "SELECT txid, raw, fee_sat, vsize, is_offered FROM unrecorded ORDER BY rowid";
    let mut found = store.all(sql, [], |row| read_local(row, Stage::Offered))?;
    for payment in &mut found {
        if !lost_parents(store, &payment.transaction)?.is_empty() {
            payment.stage = Stage::Lost;
        }
    }
    undecided(store, found)
}

/// Reads a payment made here from its id, its bytes, its fee, its size, and whether it is still at
/// `stage`. If not, it is lost.
fn read_local(row: &Row<'_>, stage: Stage) -> rusqlite::Result<OpenPayment> {
    let (txid, transaction, cost) = (row.wire(0)?, row.wire(1)?, read_cost(row, 2)?);
    let stage = if row.get(4)? { stage } else { Stage::Lost };
    let (is_local, spends_ours, is_self_funded, roles) = (true, true, false, Roles::default());
    Ok(OpenPayment {
        txid,
        transaction,
        stage,
        is_local,
        spends_ours,
        is_self_funded,
        is_verified: cost.is_some(),
        cost,
        roles,
    })
}

/// Leaves out those that a block has confirmed or ruled out.
fn undecided(store: &Store, payments: Vec<OpenPayment>) -> Result<Vec<OpenPayment>> {
    let mut open = Vec::new();
    for payment in payments {
        if payment.stage == Stage::Pending || !is_decided(store, &payment.transaction)? {
            open.push(payment);
        }
    }
    Ok(open)
}

/// Whether a confirmed transaction spends an input of `transaction`, or of a lost ancestor.
pub(crate) fn is_decided(store: &Store, transaction: &Transaction) -> Result<bool> {
    let is_spent = "SELECT EXISTS (SELECT 1 FROM inputs i JOIN transactions t ON t.id = spender
                                   WHERE i.txid = ? AND vout = ? AND status = 'confirmed')";
    let (mut unchecked, mut met) = (vec![transaction.clone()], HashSet::new());
    while let Some(next) = unchecked.pop() {
        for coin in spent_by(&next) {
            if store.value(is_spent, (Wire(coin.txid), coin.vout))? {
                return Ok(true);
            }
        }
        let parents = lost_parents(store, &next)?.into_iter();
        unchecked.extend(parents.filter(|parent| met.insert(parent.compute_txid())));
    }
    Ok(false)
}

/// The parents that were dropped or replaced, or that left the ledger with their watch.
fn lost_parents(store: &Store, child: &Transaction) -> Result<Vec<Transaction>> {
    let sql = "SELECT raw FROM transactions WHERE txid = ?1 AND status IN (?2, ?3)
               UNION ALL SELECT raw FROM unrecorded WHERE txid = ?1 AND NOT is_offered";
    let find = |coin: OutPoint| {
        let parameters = (Wire(coin.txid), TxStatus::Dropped, TxStatus::Replaced);
        store.first(sql, parameters, |row| row.wire(0)).transpose()
    };
    spent_by(child).filter_map(find).collect()
}
