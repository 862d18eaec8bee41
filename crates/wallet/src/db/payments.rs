//! What is kept about the payments made here: PSBTs, and signed transactions outside the ledger.

use bitcoin::{Amount, OutPoint, Transaction, TxOut, Txid};
use rusqlite::Row;

use super::outputs::{self, StoredCoin};
use super::sql::{Columns, Json, Sql, Wire, json_array};
use super::transactions;
use crate::ledger::spent_by;
use crate::spend::{Consent, Cost, Roles, Signers, unsigned_id, without_script_sigs};
use crate::{Result, Store, WatchId};

/// Reads the columns `fee_sat` and `vsize`, which begin at `first`.
pub(crate) fn read_cost(row: &Row<'_>, first: usize) -> rusqlite::Result<Option<Cost>> {
    let (fee, vsize): (Option<i64>, Option<u32>) = (row.get(first)?, row.get(first + 1)?);
    let fee = fee.map(|sat| Amount::from_sat(sat.cast_unsigned()));
    Ok(fee.zip(vsize).map(|(fee, vsize)| Cost { fee, vsize: vsize.into() }))
}

fn cost_columns(cost: Option<Cost>) -> (Option<i64>, Option<i64>) {
    cost.map(|cost| (cost.fee.to_sat().cast_signed(), cost.vsize.cast_signed())).unzip()
}

/// The first cost that is known stays.
pub(crate) fn set_cost(store: &Store, txid: Txid, cost: Cost) -> Result<()> {
    let (fee, vsize) = cost_columns(Some(cost));
    let sql = "UPDATE transactions SET fee_sat = ?, vsize = ? WHERE txid = ? AND fee_sat IS NULL";
    store.run(sql, (fee, vsize, Wire(txid)))
}

/// Notes the size that a peer has shown, where the fee is unknown and no signature vouches for it.
pub(crate) fn set_size(store: &Store, txid: Txid, vsize: usize) -> Result<()> {
    let sql = "UPDATE transactions SET vsize = min(?1, coalesce(vsize, ?1))
               WHERE txid = ?2 AND fee_sat IS NULL";
    store.run(sql, (vsize as i64, Wire(txid)))
}

/// The cost of a transaction whose signatures need no check, if all that it spends is stored.
pub(crate) fn cost_of_local(store: &Store, signed: &Transaction) -> Result<Option<Cost>> {
    Ok(spent_outputs(store, signed)?.and_then(|spent| Cost::of(signed, &spent)))
}

/// The output that each input spends, if all their transactions are stored.
pub(crate) fn spent_outputs(
    store: &Store,
    transaction: &Transaction,
) -> Result<Option<Vec<TxOut>>> {
    let outputs = spent_by(transaction).map(|coin| output(store, coin).transpose());
    outputs.collect::<Option<Result<_, _>>>().transpose()
}

/// Any output of a stored transaction.
pub(crate) fn output(store: &Store, coin: OutPoint) -> Result<Option<TxOut>> {
    if let Some(StoredCoin { output, .. }) = outputs::coin(store, coin)? {
        let value = Amount::from_sat(output.value_sat.cast_unsigned());
        return Ok(Some(TxOut { value, script_pubkey: output.script }));
    }
    let parent = transactions::record(store, coin.txid)?;
    Ok(parent.and_then(|parent| parent.transaction.output.into_iter().nth(coin.vout as usize)))
}

pub(crate) fn record_roles(
    store: &Store,
    unsigned: &Transaction,
    roles: Roles,
    signers: &Signers,
) -> Result<()> {
    let sql = "INSERT OR IGNORE INTO payments (txid, change_vout, sweep_vout, asked_sat, signers) VALUES (?, ?, ?, ?, ?)";
    let asked = roles.asked.map(|amount| amount.to_sat().cast_signed());
    store.run(sql, (Wire(unsigned.compute_txid()), roles.change, roles.sweep, asked, Json(signers)))
}

/// Whom it was planned for, as far as is known.
pub(crate) fn signers(store: &Store, transaction: &Transaction) -> Result<Signers> {
    let sql = "SELECT signers FROM payments WHERE txid = ? AND signers IS NOT NULL";
    let found = store.first(sql, [Wire(unsigned_id(transaction))], |row| row.get(0))?;
    Ok(found.map(|Json(signers)| signers).unwrap_or_default())
}

/// The roles of its outputs, if it was built here.
pub(crate) fn roles(store: &Store, transaction: &Transaction) -> Result<Option<Roles>> {
    let sql = "SELECT change_vout, sweep_vout, asked_sat FROM payments WHERE txid = ?";
    store.first(sql, [Wire(unsigned_id(transaction))], |row| {
        let asked = row.get::<_, Option<i64>>(2)?.map(|sat| Amount::from_sat(sat.cast_unsigned()));
        Ok(Roles { change: row.get(0)?, sweep: row.get(1)?, asked })
    })
}

/// For one that was built elsewhere, takes the first output on a change branch for its change.
pub(crate) fn roles_or_guess(store: &Store, transaction: &Transaction) -> Result<Roles> {
    if let Some(roles) = roles(store, transaction)? {
        return Ok(roles);
    }
    let is_change = "SELECT EXISTS (SELECT 1 FROM scripts s JOIN branches b ON b.id = s.branch
                                    WHERE script = ? AND is_change)";
    for (vout, output) in (0..).zip(&transaction.output) {
        if store.value(is_change, [output.script_pubkey.as_bytes()])? {
            return Ok(Roles { change: Some(vout), ..Roles::default() });
        }
    }
    Ok(Roles::default())
}

/// Reserves the inputs of a payment whose roles are recorded.
pub(crate) fn record_export(
    store: &Store,
    unsigned: &Transaction,
    consent: &Consent,
) -> Result<()> {
    let sql = "UPDATE payments SET exported = ?, consent = ?, is_released = 0 WHERE txid = ?";
    store.run(sql, (Wire(unsigned), Json(consent), Wire(unsigned.compute_txid())))
}

/// Remembers a payment whose signatures we no longer have as an abandoned export.
pub(crate) fn keep_if_built_here(store: &Store, stripped: &Transaction) -> Result<()> {
    let sql =
        "UPDATE payments SET exported = ?, is_released = 1 WHERE txid = ? AND exported IS NULL";
    store.run(sql, (Wire(without_script_sigs(stripped)), Wire(unsigned_id(stripped))))
}

pub(crate) fn exported(store: &Store, id: Txid) -> Result<Option<Transaction>> {
    let sql = "SELECT exported FROM payments WHERE txid = ? AND exported IS NOT NULL";
    store.first(sql, [Wire(id)], |row| row.wire(0))
}

/// What the user allowed when exporting this.
pub(crate) fn consent_of(store: &Store, id: Txid) -> Result<Option<Consent>> {
    let sql = "SELECT consent FROM payments WHERE txid = ? AND consent IS NOT NULL";
    store.first(sql, [Wire(id)], |row| row.get(0).map(|Json(consent)| consent))
}

/// Frees the inputs of an export, and returns whether there is one with this id.
pub(crate) fn release_export(store: &Store, id: Txid) -> Result<bool> {
    let sql = "UPDATE payments SET is_released = 1 WHERE txid = ? AND exported IS NOT NULL";
    store.changes_any(sql, [Wire(id)])
}

/// Keeps a signed transaction that the ledger does not hold, to offer it or only to remember it.
pub(crate) fn keep_unrecorded(
    store: &Store,
    signed: &Transaction,
    cost: Option<Cost>,
    is_offered: bool,
) -> Result<()> {
    let (fee, vsize) = cost_columns(cost);
    let row = (Wire(signed.compute_txid()), Wire(signed), fee, vsize, is_offered);
    store.run("INSERT OR REPLACE INTO unrecorded VALUES (?, ?, ?, ?, ?)", row)
}

pub(crate) fn unrecorded(store: &Store, txid: Txid) -> Result<Option<Transaction>> {
    store.first("SELECT raw FROM unrecorded WHERE txid = ?", [Wire(txid)], |row| row.wire(0))
}

pub(crate) fn is_offered(store: &Store, txid: Txid) -> Result<bool> {
    let sql = "SELECT EXISTS (SELECT 1 FROM unrecorded WHERE txid = ? AND is_offered)";
    store.value(sql, [Wire(txid)])
}

/// Stops offering a replacement.
pub(crate) fn withdraw(store: &Store, txid: Txid) -> Result<()> {
    store.run("UPDATE unrecorded SET is_offered = 0 WHERE txid = ?", [Wire(txid)])
}

/// Stops offering the replacements that a block has beaten, so that no reorg revives them.
pub(crate) fn withdraw_beaten(store: &Store) -> Result<()> {
    let sql = "SELECT txid, raw FROM unrecorded WHERE is_offered";
    for (txid, offer) in store.all(sql, [], |row| Ok((row.wire(0)?, row.wire(1)?)))? {
        if super::funds::is_decided(store, &offer)? {
            withdraw(store, txid)?;
        }
    }
    Ok(())
}

/// Marks a transaction of the ledger as ours to broadcast, if it is pending or confirmed there.
pub(crate) fn set_local(store: &Store, signed: &Transaction) -> Result<bool> {
    let sql = "UPDATE transactions SET is_local = 1, source = NULL, raw = ?
               WHERE txid = ? AND status IN ('pending', 'confirmed')";
    let txid = Wire(signed.compute_txid());
    let is_claimed = store.changes_any(sql, (Wire(signed), &txid))?;
    store.run("DELETE FROM unrecorded WHERE txid = ? AND ?", (&txid, is_claimed))?;
    Ok(is_claimed)
}

pub(crate) fn set_accepted(store: &Store, txid: Txid, is_accepted: bool) -> Result<()> {
    let sql = "UPDATE transactions SET is_accepted = ? WHERE txid = ?";
    store.run(sql, (is_accepted, Wire(txid)))
}

/// Notes whether the user knows that this payment has gone out.
pub(crate) fn set_reported(store: &Store, txid: Txid, is_reported: bool) -> Result<()> {
    let sql = if is_reported {
        "DELETE FROM unreported WHERE txid = ?"
    } else {
        "INSERT OR IGNORE INTO unreported VALUES (?)"
    };
    store.run(sql, [Wire(txid)])
}

/// Forgets the PSBTs and unrecorded transactions that a settled block has decided.
pub(crate) fn forget_decided(store: &Store) -> Result<()> {
    let is_settled = "SELECT EXISTS (SELECT 1 FROM inputs i JOIN transactions t ON t.id = spender
                                     WHERE i.txid = ? AND vout = ? AND is_settled)";
    let sql = "SELECT txid, exported FROM payments WHERE exported IS NOT NULL
               UNION ALL SELECT txid, raw FROM unrecorded";
    for (txid, transaction) in store.all(sql, [], |row| Ok((row.wire::<Txid>(0)?, row.wire(1)?)))? {
        for coin in spent_by(&transaction) {
            if store.value(is_settled, (Wire(coin.txid), coin.vout))? {
                let sql = "UPDATE payments SET is_released = 1, exported = NULL WHERE txid = ?";
                store.run(sql, [Wire(txid)])?;
                store.run("DELETE FROM unrecorded WHERE txid = ?", [Wire(txid)])?;
            }
        }
    }
    Ok(())
}

pub(crate) fn forget_unrecorded(store: &Store) -> Result<()> {
    store.run("DELETE FROM unrecorded", [])
}

/// The transactions of ours that `txid` took the place of.
pub(crate) fn displaced_by(store: &Store, txid: Txid) -> Result<Vec<Txid>> {
    let sql = "SELECT txid FROM transactions
               WHERE status != 'confirmed' AND replaced_by = ? AND affects_wallet ORDER BY id";
    store.all(sql, [Wire(txid)], |row| row.wire(0))
}

/// Whether the keys of `watches` were made in this very file, and nothing else has ever used them.
pub(crate) fn are_keys_only_here(store: &Store, watches: &[WatchId]) -> Result<bool> {
    let sql = "SELECT NOT EXISTS (
                   SELECT 1 FROM json_each(?1) w LEFT JOIN accounts a ON a.watch = w.value
                   WHERE a.made_in IS NOT ?2 OR EXISTS (
                       SELECT 1 FROM scripts s CROSS JOIN outputs o ON o.script = s.script
                       CROSS JOIN transactions p ON p.id = o.tx
                       CROSS JOIN inputs i ON i.txid = p.txid AND i.vout = o.vout
                       CROSS JOIN transactions t ON t.id = i.spender
                       WHERE s.watch = w.value AND NOT t.is_local))";
    store.value(sql, (json_array(watches), store.file_id()))
}
