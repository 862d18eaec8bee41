//! Recording unconfirmed transactions: those that peers relay, and those made here.

use bitcoin::{Transaction, Txid};

use super::record::{select_records, spent_by};
use super::share::Share;
use super::{Ledger, OwnedOutput, PENDING_PLACE, Record, TxStatus};
use crate::db::{funds, payments};
use crate::proof::without_witnesses;
use crate::spend::{Cost, is_validly_signed};
use crate::spent_script::{ShownCoins, shown_coins};
use crate::store::sql::Wire;
use crate::{EventKind, StoreError};

/// What one slot of a quota pays for: outpoints, which go into memory and every filter, or bytes on disk.
const OUTPOINTS_PER_SLOT: usize = 6;
const BYTES_PER_SLOT: usize = 10_000;

/// An unconfirmed transaction that concerns a watch, from [`WatchSet::examine`](crate::WatchSet::examine).
#[derive(Debug)]
pub struct Relayed {
    pub(crate) transaction: Transaction,
    pub(crate) vouts: Vec<u32>,
}

impl Relayed {
    /// What keeping it takes of its source's quota.
    pub fn slots(&self) -> u64 {
        slots(&self.transaction, self.vouts.len()) as u64
    }
}

fn slots(transaction: &Transaction, our_outputs: usize) -> usize {
    let outpoints = (transaction.input.len() + our_outputs).div_ceil(OUTPOINTS_PER_SLOT);
    outpoints.max(transaction.base_size().div_ceil(BYTES_PER_SLOT))
}

/// Whose word an unconfirmed transaction comes on.
#[derive(Clone, Copy)]
enum Origin<'a> {
    Here {
        is_accepted: bool,
    },
    Peer(&'a str),
    /// A peer that may store no more. Only what the transaction does to its rivals counts.
    PeerWithoutRoom,
}

impl Ledger<'_> {
    /// Takes a peer's word that a transaction is in its mempool, unless better knowledge says otherwise.
    /// Returns whether it became pending.
    pub fn record_relayed(&mut self, relayed: Relayed, source: &str) -> Result<bool, StoreError> {
        self.record_from_peer(relayed, Origin::Peer(source))
    }

    /// As [`Self::record_relayed`], but only displaces its rivals, and keeps nothing of it.
    pub fn record_displacement(&mut self, relayed: Relayed) -> Result<(), StoreError> {
        self.record_from_peer(relayed, Origin::PeerWithoutRoom).map(drop)
    }

    /// Whether `relayed` spends an input of another pending transaction.
    pub fn is_rival(&self, Relayed { transaction, .. }: &Relayed) -> Result<bool, StoreError> {
        let rivals = self.rivals(transaction.compute_txid(), transaction)?;
        Ok(rivals.iter().any(|rival| rival.status == TxStatus::Pending))
    }

    fn record_from_peer(
        &mut self,
        relayed: Relayed,
        origin: Origin<'_>,
    ) -> Result<bool, StoreError> {
        let Relayed { transaction, vouts } = relayed;
        let txid = transaction.compute_txid();
        // Whether the network has taken an offer is not for one peer to say.
        if payments::is_offered(self.store, txid)? {
            return Ok(false);
        }
        let spent = payments::spent_outputs(self.store, &transaction)?;
        let verified = spent.filter(|spent| is_validly_signed(&transaction, spent));
        let cost = verified.and_then(|spent| Cost::of(&transaction, &spent));
        let shown = shown_coins(&transaction);
        let stripped = without_witnesses(transaction);
        let is_pending = self.record_unconfirmed(&stripped, &vouts, shown, cost, origin)?;
        if is_pending && self.adopt(txid)? {
            payments::set_accepted(self.store, txid, true)?;
        }
        Ok(is_pending)
    }

    /// Recognises a transaction that has just entered the ledger as one that was signed here.
    pub(super) fn adopt(&mut self, txid: Txid) -> Result<bool, StoreError> {
        let Some(signed) = payments::unrecorded(self.store, txid)? else { return Ok(false) };
        self.pending_changed = true;
        payments::claim(self.store, &signed)
    }

    /// Stores a signed transaction made here, to be broadcast until it confirms. It displaces pending rivals.
    ///
    /// Returns false, changing nothing, if it cannot confirm: a confirmed transaction spends one of its
    /// inputs, or a parent was replaced or dropped.
    pub fn record_own(&mut self, transaction: &Transaction) -> Result<bool, StoreError> {
        self.record_local(transaction, false)
    }

    /// As [`Self::record_own`], but pending rivals stay until [`Self::mark_accepted`] says that the
    /// network has taken it in their place.
    pub(crate) fn offer(&mut self, signed: &Transaction) -> Result<bool, StoreError> {
        let rivals = self.rivals(signed.compute_txid(), signed)?;
        if rivals.iter().all(|rival| rival.status != TxStatus::Pending) {
            return self.record_own(signed);
        }
        let falling = self.with_descendants(&rivals)?;
        if funds::is_decided(self.store, signed)? || self.has_lost_parent(signed, &falling)? {
            return Ok(false);
        }
        self.pending_changed = true;
        payments::keep_unrecorded(self.store, signed, self.cost_of_own(signed)?, true)?;
        Ok(true)
    }

    /// Notes that the network has taken our own transaction.
    pub fn mark_accepted(&mut self, txid: Txid) -> Result<(), StoreError> {
        if let Some(offer) = payments::unrecorded(self.store, txid)?
            && !self.record_local(&offer, true)?
        {
            payments::withdraw(self.store, txid)?;
        }
        self.pending_changed = true;
        payments::set_accepted(self.store, txid, true)
    }

    /// Notes that no peer has our own transaction any more, which queues it again.
    pub fn mark_evicted(&mut self, txid: Txid) -> Result<(), StoreError> {
        self.pending_changed = true;
        payments::set_accepted(self.store, txid, false)
    }

    fn record_local(
        &mut self,
        signed: &Transaction,
        is_accepted: bool,
    ) -> Result<bool, StoreError> {
        let (shown, cost) = (shown_coins(signed), self.cost_of_own(signed)?);
        self.record_unconfirmed(signed, &[], shown, cost, Origin::Here { is_accepted })?;
        self.pending_changed = true;
        payments::claim(self.store, signed)
    }

    fn cost_of_own(&self, signed: &Transaction) -> Result<Option<Cost>, StoreError> {
        let spent = payments::spent_outputs(self.store, signed)?;
        Ok(spent.and_then(|spent| Cost::of(signed, &spent)))
    }

    /// `matched`, and the outputs that pay the watches of any other scan.
    fn paying_vouts(
        &self,
        transaction: &Transaction,
        matched: &[u32],
    ) -> Result<Vec<u32>, StoreError> {
        let mut vouts = Vec::new();
        for (vout, output) in (0..).zip(&transaction.output) {
            if matched.binary_search(&vout).is_ok()
                || self.store.is_watched(&output.script_pubkey)?
            {
                vouts.push(vout);
            }
        }
        Ok(vouts)
    }

    fn record_unconfirmed(
        &mut self,
        transaction: &Transaction,
        vouts: &[u32],
        mut shown: ShownCoins,
        cost: Option<Cost>,
        origin: Origin<'_>,
    ) -> Result<bool, StoreError> {
        let txid = transaction.compute_txid();
        let known = self.store.record(txid)?;
        let status = known.as_ref().map(|record| record.status);
        let children = self.children(txid)?;
        let has_child = |status| children.iter().any(|child| child.status == status);
        // With a confirmed child it is in a block too, if in one that no scan has come to.
        let is_mined = status == Some(TxStatus::Confirmed)
            || status.is_none() && has_child(TxStatus::Confirmed);
        if is_mined || transaction.is_coinbase() {
            return Ok(false);
        }
        if let Some(record) = &known {
            shown.extend(self.store.unknown_coins(record)?);
        }
        let is_relayed = !matches!(origin, Origin::Here { .. });
        let is_own = known.as_ref().is_some_and(|record| record.is_own);
        let vouts = self.paying_vouts(transaction, vouts)?;
        let (share, added) = self.share(transaction, known.as_ref(), &vouts, shown)?;
        if let Some(record) = known.filter(|record| record.status == TxStatus::Pending) {
            self.widen_pending(record, &share, &added)?;
            return Ok(false);
        }

        let mut rivals = self.rivals(txid, transaction)?;
        rivals.retain(|rival| matches!(rival.status, TxStatus::Pending | TxStatus::Confirmed));
        // The parent of a pending payment is kept, since a rival of either takes that payment back.
        let is_parent = has_child(TxStatus::Pending);
        // So is a payee's child, since a replacement of our payment must pay for it.
        let is_unrelated = is_relayed
            && share.is_empty()
            && rivals.is_empty()
            && !is_parent
            && !self.has_pending_parent(transaction)?;
        if is_unrelated || rivals.iter().any(|rival| rival.status == TxStatus::Confirmed) {
            return Ok(false);
        }
        let falling = self.with_descendants(&rivals)?;
        for loser in falling.iter().filter(|_| is_relayed) {
            let holds_its_place = if loser.is_own {
                // Only our own keys can undo a payment, and only one that the network does not have.
                cost.is_none() || !self.store.is_queued(loser.txid)?
            } else {
                // A replaced transaction waits for its rival to go, or two peers would take turns for ever.
                status == Some(TxStatus::Replaced) && !is_own
            };
            if holds_its_place {
                return Ok(false);
            }
        }
        if self.has_lost_parent(transaction, &falling)? {
            return Ok(false);
        }

        let replaces = self.displace(&rivals, transaction)?;
        let source = match origin {
            Origin::Here { .. } => None,
            Origin::Peer(source) => Some(source),
            Origin::PeerWithoutRoom => return Ok(false),
        };
        let mut record = self.store_pending(txid, transaction, &share, source)?;
        cost.map_or(Ok(()), |cost| payments::set_cost(self.store, txid, cost))?;
        self.store_unknown_coins(&mut record, &share)?;
        let early_spenders = self.add_outputs(record.id, txid, &added, None)?;
        if record.is_ours {
            let mut event = self.event(EventKind::Seen, &record, &share)?;
            event.replaces = replaces;
            event.queued = matches!(origin, Origin::Here { is_accepted: false });
            self.announce(event)?;
        }
        self.debit_spenders(early_spenders)?;
        Ok(true)
    }

    /// Stores a new transaction as pending, or revives a lost one, which costs its source again.
    fn store_pending(
        &mut self,
        txid: Txid,
        transaction: &Transaction,
        share: &Share,
        source: Option<&str>,
    ) -> Result<Record, StoreError> {
        let (is_ours, net_sat, raw) = (!share.is_empty(), share.net_sat(), Wire(transaction));
        let slots = slots(transaction, share.outputs.len()) as i64;
        let id = self.store.value(
            "INSERT INTO transactions (txid, status, place, is_ours, is_coinbase, net_sat,
                 seen_at, source, raw, seen_height, slots)
             VALUES (?1, 'pending', ?2, ?3, 0, ?4, ?5, ?6, ?7, ?8, ?9)
             ON CONFLICT (txid) DO UPDATE SET status = 'pending', place = ?2, is_ours = ?3, net_sat = ?4,
                 seen_at = ?5, seen_height = ?8, source = iif(is_own, NULL, ?6), replaced_by = NULL,
                 is_accepted = ?6 IS NOT NULL, presence = NULL, slots = slots + ?9
             RETURNING id",
            (Wire(txid), PENDING_PLACE, is_ours, net_sat, self.now, source, raw, self.tip_height, slots),
        )?;
        self.pending_changed = true;
        self.index_inputs(id, transaction)?;
        let record = self.store.first(select_records!("WHERE id = ?"), [id], Record::read)?;
        Ok(record.ok_or(rusqlite::Error::QueryReturnedNoRows)?)
    }

    /// Records the part in a pending transaction of the watches that were added since it came.
    fn widen_pending(
        &mut self,
        mut record: Record,
        share: &Share,
        added: &[OwnedOutput],
    ) -> Result<(), StoreError> {
        let Some(event) = self.event_for_new_part(EventKind::Seen, &record, share, added)? else {
            return Ok(());
        };
        let early_spenders = self.add_outputs(record.id, record.txid, added, None)?;
        self.store_share(&mut record, share)?;
        self.pending_changed = true;
        self.announce(event)?;
        self.debit_spenders(early_spenders)
    }

    fn has_pending_parent(&self, transaction: &Transaction) -> Result<bool, StoreError> {
        for coin in spent_by(transaction) {
            if self.store.status(coin.txid)? == Some(TxStatus::Pending) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Whether a parent is replaced or dropped, or is among those `falling` to this very transaction.
    fn has_lost_parent(
        &self,
        transaction: &Transaction,
        falling: &[Record],
    ) -> Result<bool, StoreError> {
        for parent in spent_by(transaction).map(|outpoint| outpoint.txid) {
            let is_lost =
                matches!(self.store.status(parent)?, Some(TxStatus::Replaced | TxStatus::Dropped));
            if is_lost || falling.iter().any(|loser| loser.txid == parent) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Debits transactions for coins that became known after they did.
    pub(super) fn debit_spenders(&mut self, mut spenders: Vec<Record>) -> Result<(), StoreError> {
        spenders.sort_by_key(|spender| spender.id);
        spenders.dedup_by_key(|spender| spender.id);
        for mut spender in spenders {
            let share = self.stored_share(&spender)?;
            let is_confirmed = spender.status == TxStatus::Confirmed;
            let kind = if is_confirmed { EventKind::Confirmed } else { EventKind::Seen };
            let event = self.event_for_new_part(kind, &spender, &share, &[])?;
            self.store_share(&mut spender, &share)?;
            self.pending_changed |= spender.status == TxStatus::Pending;
            if let Some(event) =
                event.filter(|_| is_confirmed || spender.status == TxStatus::Pending)
            {
                self.announce_settling(event, spender.is_settled)?;
            }
        }
        Ok(())
    }
}
