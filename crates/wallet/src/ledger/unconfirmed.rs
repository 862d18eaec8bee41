//! Recording unconfirmed transactions: those that peers relay, and those made here.

use bitcoin::{OutPoint, Transaction, Txid};

use super::record::spent_by;
use super::share::Share;
use super::{Ledger, Record, TxStatus, announce, conflicts, share};
use crate::db::transactions::{self, Seen};
use crate::db::{funds, payments};
use crate::proof::without_witnesses;
use crate::spend::{Cost, Stage, is_validly_signed};
use crate::spent_script::{ShownCoins, shown_coins};
use crate::{EventKind, Result, Store};

/// What one slot of a quota pays for: outpoints, which go into memory and every filter, or bytes on disk.
const OUTPOINTS_PER_SLOT: usize = 6;
const BYTES_PER_SLOT: usize = 10_000;
/// The most that an unverified witness counts for, since a peer can pad it. A 7-of-12 takes about this.
const WITNESS_VBYTES: usize = 250;

/// An unconfirmed transaction that concerns a watch, with the outputs that pay one.
pub(crate) struct Relayed {
    pub(crate) transaction: Transaction,
    pub(crate) vouts: Vec<u32>,
}

impl Relayed {
    /// What keeping it takes of its source's quota.
    pub(crate) fn slots(&self) -> u64 {
        slots(&self.transaction, self.vouts.len()) as u64
    }
}

fn slots(transaction: &Transaction, our_outputs: usize) -> usize {
    let outpoints = (transaction.input.len() + our_outputs).div_ceil(OUTPOINTS_PER_SLOT);
    outpoints.max(transaction.base_size().div_ceil(BYTES_PER_SLOT))
}

/// Where an unconfirmed transaction comes from.
#[derive(Clone, Copy)]
pub(crate) enum Origin<'a> {
    Here {
        is_accepted: bool,
    },
    /// Another wallet, for which we have seen the network take it.
    PassedOn,
    Peer(&'a str),
    /// A peer that may store no more. Only what the transaction does to its rivals counts.
    PeerWithoutRoom,
}

/// Whether `relayed` spends an input of another pending transaction.
pub(crate) fn is_rival(store: &Store, relayed: &Relayed) -> Result<bool> {
    let Relayed { transaction, .. } = relayed;
    let rivals = conflicts::rivals_of(store, transaction.compute_txid(), transaction)?;
    Ok(rivals.iter().any(|rival| rival.status == TxStatus::Pending))
}

/// Takes a peer's word that a transaction is in its mempool, unless better knowledge says otherwise.
/// Returns whether it became pending.
pub(crate) fn record_from_peer(
    ledger: &mut Ledger<'_>,
    relayed: Relayed,
    origin: Origin<'_>,
) -> Result<bool> {
    let store = ledger.store;
    let Relayed { transaction, vouts } = relayed;
    let txid = transaction.compute_txid();
    // One peer relaying our replacement does not show that the network took it; the broadcast decides.
    if payments::is_offered(store, txid)? {
        return Ok(false);
    }
    let spent = payments::spent_outputs(store, &transaction)?;
    let verified = spent.filter(|spent| is_validly_signed(&transaction, spent));
    let cost = verified.and_then(|spent| Cost::of(&transaction, &spent));
    if cost.is_some() {
        give_way_to(ledger, txid, &transaction)?;
    }
    let shown = shown_coins(&transaction);
    let plausible = transaction.base_size() + transaction.input.len() * WITNESS_VBYTES;
    let vsize = transaction.vsize().min(plausible);
    let stripped = without_witnesses(transaction);
    let is_pending = record_unconfirmed(ledger, &stripped, &vouts, shown, cost, origin)?;
    payments::set_size(store, txid, vsize)?;
    if is_pending && recognise_local(store, txid)? {
        payments::set_accepted(store, txid, true)?;
    }
    Ok(is_pending)
}

/// Withdraws the offers that would cancel a validly signed payment which is news to us.
fn give_way_to(ledger: &mut Ledger<'_>, txid: Txid, payment: &Transaction) -> Result<()> {
    let store = ledger.store;
    // What is pending was replaced knowingly.
    if funds::offers(store)?.is_empty() || store.status(txid)? == Some(TxStatus::Pending) {
        return Ok(());
    }
    let open = funds::open_payments(store)?;
    // Replacing the transaction whose change it spends would cancel it too.
    let is_change =
        |coin: &OutPoint| open.get(coin.txid).is_some_and(|it| it.roles.change == Some(coin.vout));
    let ancestors = open.ancestors(spent_by(payment).filter(is_change), Stage::Pending);
    let needed = spent_by(payment).chain(ancestors.iter().flat_map(|it| it.inputs()));
    for offer in open.holders(needed).iter().filter(|it| it.stage == Stage::Offered) {
        // Another version of the offer, or of what that replaces, is no loss.
        if !open.holders(offer.inputs()).iter().any(|it| it.is_paid_by(payment)) {
            payments::withdraw(store, offer.txid)?;
        }
    }
    Ok(())
}

/// Recognises a transaction that has just entered the ledger as one that was signed here.
pub(super) fn recognise_local(store: &Store, txid: Txid) -> Result<bool> {
    let Some(signed) = payments::unrecorded(store, txid)? else { return Ok(false) };
    payments::set_local(store, &signed)
}

/// As [`record_local`], but pending rivals stay until [`mark_accepted`] says that the
/// network has taken it in their place.
pub(crate) fn offer(ledger: &mut Ledger<'_>, signed: &Transaction) -> Result<bool> {
    let store = ledger.store;
    let rivals = conflicts::rivals_of(store, signed.compute_txid(), signed)?;
    if rivals.iter().all(|rival| rival.status != TxStatus::Pending) {
        return record_local(ledger, signed, false);
    }
    let evicted = conflicts::with_descendants(store, &rivals)?;
    if funds::is_decided(store, signed)? || has_lost_parent(store, signed, &evicted)? {
        return Ok(false);
    }
    payments::keep_unrecorded(store, signed, payments::cost_of_local(store, signed)?, true)?;
    Ok(true)
}

/// Notes that the network has taken a transaction made here.
pub(crate) fn mark_accepted(ledger: &mut Ledger<'_>, txid: Txid) -> Result<()> {
    if let Some(offer) = payments::unrecorded(ledger.store, txid)?
        && !record_local(ledger, &offer, true)?
    {
        payments::withdraw(ledger.store, txid)?;
    }
    payments::set_accepted(ledger.store, txid, true)
}

/// Records another wallet's transaction that the network has taken from us. That is more than a
/// peer's word, so it displaces even a payment made here. It does not become ours to offer again.
pub(crate) fn record_passed_on(ledger: &mut Ledger<'_>, signed: &Transaction) -> Result<()> {
    let (txid, cost) = (signed.compute_txid(), payments::cost_of_local(ledger.store, signed)?);
    give_way_to(ledger, txid, signed)?;
    record_unconfirmed(ledger, signed, &[], shown_coins(signed), cost, Origin::PassedOn)?;
    transactions::keep_witnesses(ledger.store, signed)?;
    mark_accepted(ledger, txid)
}

/// See [`Store::record_own`].
pub(crate) fn record_local(
    ledger: &mut Ledger<'_>,
    signed: &Transaction,
    is_accepted: bool,
) -> Result<bool> {
    let (shown, cost) = (shown_coins(signed), payments::cost_of_local(ledger.store, signed)?);
    record_unconfirmed(ledger, signed, &[], shown, cost, Origin::Here { is_accepted })?;
    payments::set_local(ledger.store, signed)
}

/// `matched`, and the outputs that pay the watches of any other scan.
fn paying_vouts(store: &Store, transaction: &Transaction, matched: &[u32]) -> Result<Vec<u32>> {
    let mut vouts = Vec::new();
    for (vout, output) in (0..).zip(&transaction.output) {
        if matched.binary_search(&vout).is_ok() || store.is_watched(&output.script_pubkey)? {
            vouts.push(vout);
        }
    }
    Ok(vouts)
}

fn record_unconfirmed(
    ledger: &mut Ledger<'_>,
    transaction: &Transaction,
    vouts: &[u32],
    mut shown: ShownCoins,
    cost: Option<Cost>,
    origin: Origin<'_>,
) -> Result<bool> {
    let store = ledger.store;
    let txid = transaction.compute_txid();
    let known = transactions::record(store, txid)?;
    let status = known.as_ref().map(|record| record.status);
    let children = transactions::children(store, txid)?;
    let has_child = |status| children.iter().any(|child| child.status == status);
    // The parent of a confirmed transaction is mined too, even if no scan has found its block.
    let is_mined =
        status == Some(TxStatus::Confirmed) || status.is_none() && has_child(TxStatus::Confirmed);
    if is_mined || transaction.is_coinbase() {
        return Ok(false);
    }
    if let Some(record) = &known {
        shown.extend(transactions::unknown_coins(store, record)?);
    }
    let is_relayed = !matches!(origin, Origin::Here { .. });
    let is_local = known.as_ref().is_some_and(|record| record.is_local);
    let vouts = paying_vouts(store, transaction, vouts)?;
    let share = share::share_of(store, transaction, known.as_ref(), &vouts, shown)?;
    if let Some(record) = known.filter(|record| record.status == TxStatus::Pending) {
        // One that a reorg has put back was proven without its witnesses, so its size is news.
        cost.map_or(Ok(()), |cost| payments::set_cost(ledger.store, txid, cost))?;
        widen_pending(ledger, record, &share)?;
        return Ok(false);
    }

    let mut rivals = conflicts::rivals_of(store, txid, transaction)?;
    rivals.retain(|rival| matches!(rival.status, TxStatus::Pending | TxStatus::Confirmed));
    // The parent of a pending payment is kept, since a rival of either takes that payment back.
    let is_parent = has_child(TxStatus::Pending);
    // So is a payee's child, since a replacement of our payment must pay for it.
    let is_unrelated = is_relayed
        && share.is_empty()
        && rivals.is_empty()
        && !is_parent
        && !has_pending_parent(store, transaction)?;
    if is_unrelated || rivals.iter().any(|rival| rival.status == TxStatus::Confirmed) {
        return Ok(false);
    }
    let evicted = conflicts::with_descendants(store, &rivals)?;
    for loser in evicted.iter().filter(|_| is_relayed && !matches!(origin, Origin::PassedOn)) {
        let keeps_its_place = if is_lifting_child(store, loser, &rivals)? {
            false
        } else if loser.is_local {
            // Only our own keys can undo a payment, and only one that the network does not have.
            cost.is_none() || !store.is_queued(loser.txid)?
        } else {
            // A replaced transaction waits for its rival to go, or two peers would take turns for ever.
            status == Some(TxStatus::Replaced) && !is_local
        };
        if keeps_its_place {
            return Ok(false);
        }
    }
    if has_lost_parent(store, transaction, &evicted)? {
        return Ok(false);
    }

    let replaces = conflicts::displace(ledger, &rivals, transaction)?;
    let source = match origin {
        Origin::Here { .. } | Origin::PassedOn => None,
        Origin::Peer(source) => Some(source),
        Origin::PeerWithoutRoom => return Ok(false),
    };
    let slots = slots(transaction, share.outputs.len()) as i64;
    let seen = Seen { time: ledger.now, height: ledger.tip_height, source, slots };
    let record = transactions::store_pending(store, txid, transaction, &share, seen)?;
    cost.map_or(Ok(()), |cost| payments::set_cost(store, txid, cost))?;
    let early_spenders = share::add_outputs(ledger, &record, &share, None)?;
    if record.affects_wallet {
        let mut event = announce::event_about(ledger, EventKind::Seen, &record, &share)?;
        event.replaces = replaces;
        event.queued = matches!(origin, Origin::Here { is_accepted: false });
        ledger.emit(event)?;
    }
    debit_spenders(ledger, early_spenders)?;
    Ok(true)
}

/// Whether `loser` is a child of ours that pays nobody, and so must not keep a payer's transaction in place.
fn is_lifting_child(store: &Store, loser: &Record, rivals: &[Record]) -> Result<bool> {
    if !loser.is_local || rivals.iter().any(|rival| rival.id == loser.id) {
        return Ok(false);
    }
    let roles = payments::roles_or_guess(store, &loser.transaction)?;
    Ok(roles.recipients(&loser.transaction).next().is_none())
}

/// Records the part in a pending transaction of the watches that were added since it came.
fn widen_pending(ledger: &mut Ledger<'_>, mut record: Record, share: &Share) -> Result<()> {
    let Some(event) = announce::event_for_new_part(ledger, EventKind::Seen, &record, share)? else {
        return Ok(());
    };
    let early_spenders = share::add_outputs(ledger, &record, share, None)?;
    transactions::store_share(ledger.store, &mut record, share)?;
    ledger.emit(event)?;
    debit_spenders(ledger, early_spenders)
}

fn has_pending_parent(store: &Store, transaction: &Transaction) -> Result<bool> {
    for coin in spent_by(transaction) {
        if store.status(coin.txid)? == Some(TxStatus::Pending) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Whether a parent is replaced or dropped, or is among those `evicted` by this very transaction.
fn has_lost_parent(store: &Store, transaction: &Transaction, evicted: &[Record]) -> Result<bool> {
    for parent in spent_by(transaction).map(|outpoint| outpoint.txid) {
        let is_lost = store.status(parent)?.is_some_and(TxStatus::is_lost);
        if is_lost || evicted.iter().any(|loser| loser.txid == parent) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Debits transactions for coins that became known after they did.
pub(super) fn debit_spenders(ledger: &mut Ledger<'_>, spenders: Vec<Record>) -> Result<()> {
    for mut spender in spenders {
        let share = share::stored_share(ledger.store, &spender)?;
        let is_confirmed = spender.status == TxStatus::Confirmed;
        let kind = if is_confirmed { EventKind::Confirmed } else { EventKind::Seen };
        let event = announce::event_for_new_part(ledger, kind, &spender, &share)?;
        transactions::store_share(ledger.store, &mut spender, &share)?;
        if let Some(event) = event.filter(|_| is_confirmed || spender.status == TxStatus::Pending) {
            ledger.emit_settling(event, spender.is_settled)?;
        }
    }
    Ok(())
}
