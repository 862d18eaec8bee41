//! Our part in a transaction, and the rows that follow from it: inputs, outputs and their total.

use std::collections::{HashMap, HashSet};

use bitcoin::{OutPoint, Script, Transaction, Txid};

use super::{Ledger, OwnedOutput, Record, TxStatus, conflicts, spent_by};
use crate::db::outputs::StoredCoin;
use crate::db::payments;
use crate::db::transactions;
use crate::spent_script::ShownCoins;
use crate::{Result, Store, db};

/// Our part in a transaction.
pub(crate) struct Share {
    pub(crate) outputs: Vec<OwnedOutput>,
    /// Those of `outputs` that are not stored yet.
    pub(super) added: Vec<OwnedOutput>,
    pub(crate) coins: Vec<StoredCoin>,
    /// The coins of ours that it shows that it spends, but that no scan has found.
    pub(crate) unknown_coins: ShownCoins,
}

impl Share {
    pub(crate) fn is_empty(&self) -> bool {
        self.outputs.is_empty() && self.coins.is_empty()
    }

    /// Whether what it pays to `script` is only that script's own money coming back.
    pub(super) fn returns_to(&self, script: &Script) -> bool {
        let value =
            |output: &OwnedOutput| if output.script == *script { output.value_sat } else { 0 };
        let spent: i64 =
            self.coins.iter().map(|coin| value(&coin.output)).fold(0, i64::saturating_add);
        spent > 0 && spent >= self.outputs.iter().map(value).fold(0, i64::saturating_add)
            || self.unknown_coins.iter().any(|(_, shown)| shown == script)
    }

    pub(crate) fn net_sat(&self) -> i64 {
        let paid = self.outputs.iter().map(|output| output.value_sat);
        paid.chain(self.coins.iter().map(|coin| -coin.output.value_sat))
            .fold(0, i64::saturating_add)
    }
}

/// Our part in `transaction`: the outputs at `vouts`, those already known, and the coins that it spends.
pub(super) fn share_of(
    store: &Store,
    transaction: &Transaction,
    known: Option<&Record>,
    vouts: &[u32],
    shown: ShownCoins,
) -> Result<Share> {
    let mut outputs =
        known.map_or(Ok(Vec::new()), |record| db::outputs::of_transaction(store, record))?;
    let mut added = OwnedOutput::of(transaction, vouts);
    added.retain(|new| outputs.binary_search_by_key(&new.vout, |output| output.vout).is_err());
    outputs.extend_from_slice(&added);
    outputs.sort_by_key(|output| output.vout);
    let coins = db::outputs::spent_coins(store, transaction)?;
    let found: HashSet<_> = coins.iter().map(|coin| coin.outpoint).collect();
    let mut unknown_coins = Vec::new();
    for (coin, script) in shown {
        if !found.contains(&coin) && store.is_watched(&script)? {
            unknown_coins.push((coin, script));
        }
    }
    Ok(Share { outputs, added, coins, unknown_coins })
}

pub(super) fn stored_share(store: &Store, record: &Record) -> Result<Share> {
    let shown = transactions::unknown_coins(store, record)?;
    share_of(store, &record.transaction, Some(record), &[], shown)
}

/// Stores outputs that are newly known to be ours, and returns their spenders that arrived first.
pub(super) fn add_outputs(
    ledger: &mut Ledger<'_>,
    record: &Record,
    share: &Share,
    height: Option<u32>,
) -> Result<Vec<Record>> {
    let coin = |output: &OwnedOutput| OutPoint::new(record.txid, output.vout);
    let early_spenders = transactions::spenders(ledger.store, share.added.iter().map(coin))?;
    let mut spent_heights = HashMap::new();
    for Record { transaction, inclusion, .. } in &early_spenders {
        spent_heights.extend(
            spent_by(transaction).filter_map(|coin| Some((coin, (*inclusion)?.block.height))),
        );
    }
    for output in &share.added {
        ledger.outputs.add(record.id, output, height, spent_heights.get(&coin(output)).copied())?;
    }
    Ok(early_spenders)
}

/// Brings the stored effect of `txid` in line after outputs were removed, and forgets it if it no
/// longer matters.
pub(crate) fn reassess(ledger: &mut Ledger<'_>, txid: Txid) -> Result<()> {
    let store = ledger.store;
    let Some(mut record) = transactions::record(store, txid)? else { return Ok(()) };
    let share = stored_share(store, &record)?;
    if !share.is_empty() || rules_out_ours(store, &record)? {
        return transactions::store_share(store, &mut record, &share);
    }
    // A payment can still confirm without its watch, so a resend must take it into account.
    match record.status {
        TxStatus::Confirmed => {}
        _ if record.is_local => payments::keep_unrecorded(store, &record.transaction, None, false)?,
        _ => payments::keep_if_built_here(store, &record.transaction)?,
    }
    delete(ledger, &record)
}

/// Whether `record` is the proof that keeps a peer from bringing back a transaction of ours.
fn rules_out_ours(store: &Store, record: &Record) -> Result<bool> {
    if record.status != TxStatus::Confirmed {
        return Ok(false);
    }
    for rival in conflicts::rivals_of(store, record.txid, &record.transaction)? {
        if !stored_share(store, &rival)?.is_empty() {
            return Ok(true);
        }
    }
    Ok(false)
}

pub(super) fn delete(ledger: &mut Ledger<'_>, record: &Record) -> Result<()> {
    ledger.proofs.release(record)?;
    ledger.outputs.delete_all(record.id)?;
    transactions::delete(ledger.store, record.id)
}
