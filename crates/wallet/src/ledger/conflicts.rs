//! Rival spenders, and how a transaction is replaced or dropped with its descendants.

use std::collections::BTreeSet;

use bitcoin::{Amount, Transaction, Txid};

use super::record::spent_by;
use super::share::Share;
use super::{Ledger, Record, TxStatus, announce, share};
use crate::db::transactions;
use crate::{EventKind, Result, Store};

/// What ends a transaction.
#[derive(Clone, Copy)]
enum Ending<'a> {
    Replaced { rival: Txid, transaction: &'a Transaction },
    Dropped,
}

/// The other stored transactions that spend an input of this one.
pub(super) fn rivals_of(
    store: &Store,
    txid: Txid,
    transaction: &Transaction,
) -> Result<Vec<Record>> {
    let mut rivals = transactions::spenders(store, spent_by(transaction))?;
    rivals.retain(|rival| rival.txid != txid);
    Ok(rivals)
}

/// `ancestors` and their pending descendants: all that would be replaced with them.
pub(super) fn with_descendants(store: &Store, ancestors: &[Record]) -> Result<Vec<Record>> {
    let mut family = Vec::new();
    let mut met = BTreeSet::new();
    let mut next = ancestors.to_vec();
    while let Some(record) = next.pop() {
        if record.status == TxStatus::Pending && met.insert(record.id) {
            next.extend(transactions::children(store, record.txid)?);
            family.push(record);
        }
    }
    Ok(family)
}

/// Replaces `losers` and their descendants by `transaction`, and returns those that were ours.
pub(super) fn displace(
    ledger: &mut Ledger<'_>,
    losers: &[Record],
    transaction: &Transaction,
) -> Result<Vec<Txid>> {
    if losers.is_empty() {
        return Ok(Vec::new());
    }
    let ending = Ending::Replaced { rival: transaction.compute_txid(), transaction };
    end_with_descendants(ledger, losers.iter().map(|loser| loser.txid).collect(), ending)
}

/// Drops a pending transaction and its descendants. One that comes back is revived.
pub(crate) fn drop_transaction(ledger: &mut Ledger<'_>, txid: Txid) -> Result<()> {
    end_with_descendants(ledger, vec![txid], Ending::Dropped).map(drop)
}

/// Replaces or drops `evicted` and their descendants, and returns those that affect the wallet.
fn end_with_descendants(
    ledger: &mut Ledger<'_>,
    mut evicted: Vec<Txid>,
    ending: Ending<'_>,
) -> Result<Vec<Txid>> {
    let store = ledger.store;
    let mut ended = Vec::new();
    evicted.reverse();
    while let Some(txid) = evicted.pop() {
        let Some(record) = transactions::record(store, txid)? else { continue };
        let (status, kind, rival) = match (record.status, ending) {
            (TxStatus::Pending, Ending::Dropped) => (TxStatus::Dropped, EventKind::Dropped, None),
            (TxStatus::Pending | TxStatus::Dropped, Ending::Replaced { rival, .. }) => {
                (TxStatus::Replaced, EventKind::Replaced, Some(rival))
            }
            _ => continue,
        };
        // Dropping a foreign parent spares its children: peers may lack it only because it was mined.
        let children = if record.affects_wallet || rival.is_some() {
            transactions::children(store, txid)?
        } else {
            Vec::new()
        };
        evicted.extend(children.iter().map(|child| child.txid));
        // A foreign parent of our payment is kept, so that a lagging peer cannot bring the child back.
        if !record.affects_wallet && !children.iter().any(|child| child.affects_wallet) {
            share::delete(ledger, &record)?;
            continue;
        }
        transactions::set_lost(store, record.id, status, ledger.tip_height, rival)?;
        if !record.affects_wallet {
            continue;
        }
        let lost = share::stored_share(store, &record)?;
        let mut event = announce::event_about(ledger, kind, &record, &lost)?;
        if let Ending::Replaced { rival, transaction } = ending {
            event.replaced_by = Some(rival);
            event.still_paid = Some(paid_to_same_scripts(&lost, transaction));
        }
        ledger.emit(event)?;
        ended.push(txid);
    }
    Ok(ended)
}

/// Reads the rival itself, because the scan that met it may not be the one that follows these scripts.
fn paid_to_same_scripts(lost: &Share, rival: &Transaction) -> Amount {
    let scripts: BTreeSet<_> = lost.outputs.iter().map(|output| &output.script).collect();
    let kept = rival.output.iter().filter(|output| scripts.contains(&output.script_pubkey));
    kept.map(|output| output.value).sum()
}
