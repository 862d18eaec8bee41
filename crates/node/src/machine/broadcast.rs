//! Getting our own transactions to the network, and finding out whether it took them.
//!
//! No node says that it refused one. So one peer is told nothing, and is asked for the transaction
//! until it has it; a lone peer is asked itself.
//!
//! While we were away, another program with the same keys may have spent a payment's coins or paid
//! its recipient. So it is *held* until a peer shows that it has it, or the mempools are known,
//! and it is never offered beside a twin: see [`Payer::twin_of`].
//!
//! Another wallet's transaction is offered in the same way, but only for a while and from memory:
//! once its sender has been told that it failed, nothing may send it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bitcoin::{FeeRate, Transaction, Txid};
use bloomlight_p2p::Outgoing;
use bloomlight_wallet::spend::Payer;
use bloomlight_wallet::{LocalPayment, PendingUpdate, Syncer};

use super::{Now, Peer, PeerId, Peers, Topic};
use crate::Error;

const PROBE_INTERVAL: Duration = Duration::from_millis(250);
/// The same once a transaction has gone unaccepted for [`REPEAT_UNACCEPTED`].
const SLOW_PROBE_INTERVAL: Duration = Duration::from_secs(10);
/// How long the peer that was told nothing gets, before the word of the others will do.
const RELAY_PATIENCE: Duration = Duration::from_secs(15);
const REPEAT_UNACCEPTED: Duration = Duration::from_secs(60);
/// One mempool may evict what another keeps, so even an accepted transaction is offered again.
const REPEAT_ACCEPTED: Duration = Duration::from_secs(15 * 60);

fn would_take(peer: &Peer, payment: &LocalPayment) -> bool {
    let sat_per_kvb = payment.fee_rate.map_or(u64::MAX, |rate| rate.to_sat_per_kwu() * 4 + 3);
    peer.version.relays && peer.fee_filter().is_none_or(|floor| floor <= sat_per_kvb)
}

#[derive(Default)]
struct Attempt {
    is_accepted: bool,
    is_held: bool,
    /// It has a twin, or came from a backup, after which the user may have given it up.
    is_withheld: bool,
    /// When each peer was last told, and whether it has asked for the transaction since.
    told: BTreeMap<PeerId, (Duration, Delivery)>,
    started: Option<Duration>,
    probe_due: Duration,
    /// The peers that have sent it to us.
    echoes: BTreeSet<PeerId>,
}

/// A transaction is sent once for each announcement, however often it is asked for.
enum Delivery {
    NotAsked,
    Asked,
    Sent,
}

/// Another wallet's transaction.
struct Foreign {
    txid: Txid,
    payment: LocalPayment,
    attempt: Attempt,
    deadline: Duration,
}

/// The transactions to ask each peer for.
type Probes = BTreeMap<PeerId, Vec<Txid>>;

#[derive(Default)]
pub(super) struct Broadcast {
    attempts: BTreeMap<Txid, Attempt>,
    /// Oldest first, so that parents go first.
    foreign: Vec<Foreign>,
    /// Whether the network took each of those that have ended.
    verdicts: Vec<(Txid, bool)>,
    /// The pending transactions' version and the last event, as of the last look at the ledger.
    tracked: (u64, u64),
    /// Whether we have caught up with the peers since we last had none.
    is_informed: bool,
}

impl Broadcast {
    pub(super) fn requested(&mut self, peer: PeerId, txids: &[Txid]) {
        for &txid in txids {
            for attempt in self.attempts_at(txid) {
                if let Some((_, delivery @ Delivery::NotAsked)) = attempt.told.get_mut(&peer) {
                    *delivery = Delivery::Asked;
                }
            }
        }
    }

    pub(super) fn echoed(&mut self, peer: PeerId, txid: Txid) {
        for attempt in self.attempts_at(txid) {
            attempt.echoes.insert(peer);
            attempt.is_held = false;
        }
    }

    fn attempts_at(&mut self, txid: Txid) -> impl Iterator<Item = &mut Attempt> {
        let foreign = self.foreign.iter_mut().filter(move |it| it.txid == txid);
        self.attempts.get_mut(&txid).into_iter().chain(foreign.map(|it| &mut it.attempt))
    }

    /// Offers another wallet's transaction until `deadline`. A repeat prolongs it, and both get one verdict.
    pub(super) fn pass_on(
        &mut self,
        transaction: Transaction,
        fee_rate: Option<FeeRate>,
        deadline: Duration,
    ) {
        let txid = transaction.compute_txid();
        if let Some(first) = self.foreign.iter_mut().find(|it| it.txid == txid) {
            first.deadline = first.deadline.max(deadline);
        } else {
            let payment =
                LocalPayment { transaction, fee_rate, is_accepted: false, is_superseded: false };
            self.foreign.push(Foreign { txid, payment, attempt: Attempt::default(), deadline });
        }
    }

    pub(super) fn poll_verdict(&mut self) -> Option<(Txid, bool)> {
        self.verdicts.pop()
    }

    /// Whether a queued payment waits for the peers' mempools to be known.
    pub(super) fn is_holding(&self) -> bool {
        self.attempts.values().any(|attempt| attempt.is_held && !attempt.is_accepted)
    }

    /// The mempools are known. An accepted payment still waits for the poll that asks after it.
    pub(super) fn release(&mut self) {
        self.attempts.values_mut().for_each(|attempt| attempt.is_held &= attempt.is_accepted);
    }

    pub(super) fn advance(
        &mut self,
        syncer: &mut Syncer,
        peers: &mut Peers,
        is_at_tip: bool,
        now: Now,
    ) -> Result<(), Error> {
        self.track(syncer)?;
        self.is_informed = !peers.is_empty() && (self.is_informed || is_at_tip);
        let can_poll = peers.iter().any(Peer::shows_transactions);
        for attempt in self.attempts.values_mut() {
            if peers.is_empty() {
                attempt.hold();
            } else if attempt.is_accepted && is_at_tip && !can_poll {
                attempt.is_held = false;
            }
        }
        let expired = self.foreign.extract_if(.., |it| now.uptime >= it.deadline);
        self.verdicts.extend(expired.map(|it| (it.txid, false)));
        let is_idle = self.attempts.is_empty() && self.foreign.is_empty();
        if is_idle || !peers.iter().any(|peer| peer.version.relays) {
            return Ok(());
        }
        let (mut accepted, mut probes) = (Vec::new(), Probes::new());
        // In the order in which they were made, so that parents go first.
        for pending in syncer.pending() {
            let txid = pending.txid;
            let attempt = self.attempts.get_mut(&txid).filter(|attempt| !attempt.is_held);
            let (Some(attempt), Some(payment)) = (attempt, &pending.local) else { continue };
            if attempt.advance(txid, payment, peers, &mut probes, now) {
                accepted.push((txid, PendingUpdate::Accepted));
            }
        }
        let is_taken =
            |it: &mut Foreign| it.attempt.advance(it.txid, &it.payment, peers, &mut probes, now);
        for Foreign { txid, payment, .. } in self.foreign.extract_if(.., is_taken) {
            accepted.push((txid, PendingUpdate::PassedOn(payment.transaction)));
            self.verdicts.push((txid, true));
        }
        for (id, txids) in probes {
            if let Some(peer) = peers.get_mut(id).filter(|peer| !peer.owes(Topic::Probe)) {
                peer.request([Outgoing::GetTransactions(txids)], Topic::Probe, now);
            }
        }
        if !accepted.is_empty() {
            syncer.update_pending(accepted, now.unix)?;
        }
        Ok(())
    }

    /// Follows the ledger's pending transactions that are ours to broadcast.
    fn track(&mut self, syncer: &Syncer) -> Result<(), Error> {
        let version = (syncer.pending_version(), syncer.last_event_id());
        if std::mem::replace(&mut self.tracked, version) == version {
            return Ok(());
        }
        let mut former = std::mem::take(&mut self.attempts);
        for pending in syncer.pending() {
            let Some(LocalPayment { is_accepted, ref transaction, .. }) = pending.local else {
                continue;
            };
            let new = || Attempt { is_held: !self.is_informed, ..Attempt::default() };
            let mut attempt = former.remove(&pending.txid).unwrap_or_else(new);
            if attempt.is_accepted && !is_accepted {
                attempt.hold();
            }
            let is_withheld = syncer.is_from_backup(pending.txid)?
                || Payer::new(syncer.store()).twin_of(transaction)?.is_some();
            self.attempts.insert(pending.txid, Attempt { is_accepted, is_withheld, ..attempt });
        }
        Ok(())
    }
}

impl Attempt {
    /// Starts afresh, after an eviction or with other peers.
    fn hold(&mut self) {
        let Self { is_accepted, is_withheld, .. } = *self;
        *self = Self { is_accepted, is_withheld, is_held: true, ..Self::default() };
    }

    /// Tells and asks whoever is due. Returns whether it has just turned out that the network has it.
    fn advance(
        &mut self,
        txid: Txid,
        payment: &LocalPayment,
        peers: &mut Peers,
        probes: &mut Probes,
        now: Now,
    ) -> bool {
        let checker = self.checker(payment, peers, now);
        let is_told = |peer: &Peer| peer.version.relays && Some(peer.id) != checker;
        let is_offered = !payment.is_superseded && !self.is_withheld;
        for peer in peers.iter_mut().filter(|peer| is_offered && is_told(peer)) {
            self.tell(peer, txid, payment, now);
        }
        if payment.is_accepted {
            return false;
        }
        let able = peers.iter().filter(|peer| peer.shows_transactions()).map(|peer| peer.id);
        let probed = Vec::from_iter(able.filter(|&id| checker.is_none_or(|only| only == id)));
        let is_shown = self.is_shown(&probed, peers);
        if !is_shown && self.take_probe(now) {
            probed.into_iter().for_each(|peer| probes.entry(peer).or_default().push(txid));
        }
        is_shown
    }

    /// The peer that is told nothing, so that it shows whether the others relay the transaction.
    fn checker(&mut self, payment: &LocalPayment, peers: &Peers, now: Now) -> Option<PeerId> {
        self.told.retain(|id, _| peers.get(*id).is_some());
        let is_overdue = now.uptime >= *self.started.get_or_insert(now.uptime) + RELAY_PATIENCE;
        let takers = || peers.iter().filter(|peer| would_take(peer, payment));
        let untold =
            takers().filter(|it| it.shows_transactions() && !self.told.contains_key(&it.id));
        let needs_checker = !payment.is_accepted && takers().count() > 1 && !is_overdue;
        untold.last().filter(|_| needs_checker).map(|peer| peer.id)
    }

    /// Whether the peers that have sent it back show that the network has it.
    fn is_shown(&self, probed: &[PeerId], peers: &Peers) -> bool {
        let has_echoed = |peer: &Peer| self.echoes.contains(&peer.id);
        match probed {
            [only] => self.echoes.contains(only),
            // A stranger that was told could keep it to itself.
            _ => {
                peers.iter().any(|peer| has_echoed(peer) && !self.told.contains_key(&peer.id))
                    || peers.suffice(has_echoed)
            }
        }
    }

    /// Sends the transaction if `peer` has asked for it, or offers it if that is due.
    fn tell(&mut self, peer: &mut Peer, txid: Txid, payment: &LocalPayment, now: Now) {
        let repeat = if payment.is_accepted { REPEAT_ACCEPTED } else { REPEAT_UNACCEPTED };
        match self.told.get_mut(&peer.id) {
            Some((_, delivery @ Delivery::Asked)) => {
                *delivery = Delivery::Sent;
                peer.send(Outgoing::Transaction(payment.transaction.clone()));
            }
            Some((told_at, _)) if now.uptime < *told_at + repeat => {}
            // A node waits two seconds before it asks for what we announce.
            _ if peer.is_named => {
                self.told.insert(peer.id, (now.uptime, Delivery::Sent));
                peer.send(Outgoing::Transaction(payment.transaction.clone()));
            }
            _ => {
                self.told.insert(peer.id, (now.uptime, Delivery::NotAsked));
                peer.send(Outgoing::Announce(vec![txid]));
            }
        }
    }

    /// Whether it is time to ask again whether the peers have it.
    fn take_probe(&mut self, now: Now) -> bool {
        let is_due = now.uptime >= self.probe_due;
        if is_due {
            let is_young = self.started.is_some_and(|since| now.uptime < since + REPEAT_UNACCEPTED);
            self.probe_due =
                now.uptime + if is_young { PROBE_INTERVAL } else { SLOW_PROBE_INTERVAL };
        }
        is_due
    }
}
