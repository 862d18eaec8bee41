//! Unconfirmed transactions: fetching and recording what peers announce.
//!
//! No message reports a replacement. A rival shows up because the filter holds the payer's outpoints.

mod poll;
mod quota;

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use bitcoin::{Transaction, Txid, Weight};
use bloomlight_p2p::Outgoing;
use bloomlight_wallet::{Changes, RelayOutcome, Syncer};

use self::poll::Poller;
use self::quota::Quotas;
use super::Now;
use super::filters::Loaded;
use super::peer::{Expect, Peer, Peers};
use crate::{Config, Error, MEMPOOL_WAIT, ScanMode};

/// The announcements kept for one peer, which is as many as one `inv` can hold, twice.
const MAX_ANNOUNCED: usize = 100_000;
/// The transactions asked for at once.
const FETCH_BATCH: usize = 250;
/// The largest transaction that nodes relay.
const MAX_TRANSACTION_WEIGHT: Weight = Weight::from_wu(400_000);
/// The least that a transaction takes in memory.
const LEAST_TRANSACTION_BYTES: usize = 250;
/// The bytes of one peer's transactions that may wait for the scan to reach the tip.
const MAX_INBOX_BYTES: usize = 2 << 20;
/// The least time between two requests for a peer's mempool, filtered and unfiltered.
const LIST_INTERVAL: Duration = Duration::from_millis(500);
const FULL_LIST_INTERVAL: Duration = Duration::from_secs(60);
/// How long a request for the mempool waits for a peer whose announcements never end.
const LIST_PATIENCE: Duration = Duration::from_secs(10);

/// The exchange of unconfirmed transactions with one peer.
#[derive(Default)]
pub(super) struct Relay {
    /// Whether it has been set up to relay what concerns us.
    pub(super) is_listening: bool,
    /// Whether its mempool may hold something that it will not announce by itself.
    pub(super) must_list: bool,
    listed_at: Option<Duration>,
    list_round: u64,
    round_began: Duration,
    /// When it was first asked for what is watched now, in Unix seconds, until it has replied.
    unanswered_since: Option<u64>,
    /// The [`Mempool::widenings`] that it has been asked about.
    widenings: u64,
    wanted: VecDeque<Txid>,
    inbox: Vec<(Txid, Transaction)>,
    inbox_bytes: usize,
}

impl Peer {
    pub(super) fn ask_for_transactions(&mut self, txids: Vec<Txid>, now: Now) {
        let expected = Expect::Transactions(txids.iter().copied().collect());
        self.request([Outgoing::GetTransactions(txids)], expected, now.uptime);
    }

    pub(super) fn is_fetching_transactions(&self) -> bool {
        self.awaited().any(|expected| matches!(expected, Expect::Transactions(_)))
    }
}

pub(super) struct Mempool {
    is_on: bool,
    is_private: bool,
    pub(super) poller: Poller,
    /// The pending transactions that have been examined since the watch set last widened.
    examined: BTreeSet<Txid>,
    pending_version: u64,
    quotas: Quotas,
    /// Counts the times that every peer's mempool had to be listed.
    list_round: u64,
    /// Counts the times that this was because more is looked for.
    widenings: u64,
    /// The pending transactions that others have made from our payments.
    followers: BTreeSet<Txid>,
}

impl Mempool {
    pub(super) fn new(config: &Config) -> Self {
        Self {
            is_on: config.mempool,
            is_private: config.scan == ScanMode::Compact,
            poller: Poller::new(config.drop_after),
            examined: BTreeSet::new(),
            pending_version: 0,
            quotas: Quotas::new(config),
            list_round: 1,
            widenings: 1,
            followers: BTreeSet::new(),
        }
    }

    pub(super) fn is_on(&self) -> bool {
        self.is_on
    }

    /// Whether a payment is going unseen because a quota is full.
    pub(super) fn is_full(&self) -> bool {
        self.quotas.is_full()
    }

    pub(super) fn switch_on(&mut self) {
        self.is_on = true;
        self.ask_again();
    }

    fn ask_again(&mut self) {
        self.list_round += 1;
    }

    /// More is watched now, so even the transactions that we have may hold something new.
    pub(super) fn examine_again(&mut self) {
        self.examined.clear();
        self.widenings += 1;
        self.ask_again();
    }

    /// Since when, in Unix seconds, a peer's mempool has been awaited. An empty one sends no reply.
    pub(super) fn awaited_since(&self, peers: &Peers, now: Now) -> Option<u64> {
        let since = |peer: &Peer| {
            let relay = &peer.relay;
            let is_fetching = !relay.wanted.is_empty()
                || !relay.inbox.is_empty()
                || peer.is_fetching_transactions();
            let is_busy = relay.widenings != self.widenings
                || is_fetching && now.uptime < relay.round_began + LIST_PATIENCE;
            if is_busy { Some(now.unix) } else { relay.unanswered_since }
        };
        peers.iter().filter(|peer| peer.relay.is_listening).filter_map(since).max()
    }

    /// Whether the peers have shown their mempools, or have had the time to.
    pub(super) fn is_known(&self, peers: &Peers, now: Now) -> bool {
        self.awaited_since(peers, now).is_none_or(|since| now.unix > since + MEMPOOL_WAIT.as_secs())
    }

    /// Whether every listening peer has been asked for its mempool, and all that it announced is recorded.
    pub(super) fn is_quiet(&self, peers: &Peers, now: Now) -> bool {
        peers.iter().filter(|peer| peer.relay.is_listening).all(|peer| {
            let relay = &peer.relay;
            let is_drained = relay.wanted.is_empty()
                && relay.inbox.is_empty()
                && peer.awaited().next().is_none();
            let is_overdue = relay.round_began + LIST_PATIENCE <= now.uptime;
            relay.list_round == self.list_round && (is_drained || is_overdue)
        })
    }

    pub(super) fn announced(&mut self, peer: &mut Peer, txids: Vec<Txid>) {
        if !self.is_on || !peer.relay.is_listening {
            return;
        }
        // A node sends the reply together with its next announcements.
        peer.relay.unanswered_since.take_if(|_| !txids.is_empty());
        for txid in txids.into_iter().filter(|txid| !self.examined.contains(txid)) {
            if peer.relay.wanted.len() < MAX_ANNOUNCED {
                peer.relay.wanted.push_back(txid);
            } else {
                peer.relay.must_list = true;
            }
        }
    }

    pub(super) fn received(
        &mut self,
        peer: &mut Peer,
        txid: Txid,
        transaction: Transaction,
        now: Now,
    ) {
        if let Some(Expect::Transactions(missing) | Expect::Poll(missing)) = peer.answering()
            && missing.remove(&txid)
        {
            peer.note_progress(now);
            self.poller.note_sent(peer, txid);
        }
        let is_wanted = self.is_on && !self.is_private && !self.examined.contains(&txid);
        if !is_wanted || transaction.weight() > MAX_TRANSACTION_WEIGHT {
            return;
        }
        peer.note_relay(&transaction);
        if peer.relay.inbox_bytes > MAX_INBOX_BYTES {
            peer.relay.must_list = true;
            return;
        }
        peer.relay.inbox_bytes += transaction.total_size().max(LEAST_TRANSACTION_BYTES);
        peer.relay.inbox.push((txid, transaction));
    }

    /// Hands what `peer` has sent to the wallet, if any of it concerns us. The highest scan must be at the tip.
    pub(super) fn record(
        &mut self,
        peer: &mut Peer,
        syncer: &mut Syncer,
        now: Now,
    ) -> Result<Option<(RelayOutcome, Changes)>, Error> {
        peer.relay.inbox_bytes = 0;
        let inbox = std::mem::take(&mut peer.relay.inbox);
        let first = inbox.iter().position(|(_, sent)| syncer.watch_set().concerns(sent));
        let Some(first) = first else { return Ok(None) };
        let source = peer.address.to_string();
        let allowance = self.quotas.allowance(&source, syncer.store(), now)?;
        Ok(Some(syncer.relay(inbox.into_iter().skip(first), &source, allowance, now.unix)?))
    }

    /// Follows up on [`Self::record`], once its changes are applied.
    pub(super) fn note_recorded(
        &mut self,
        peer: &mut Peer,
        outcome: RelayOutcome,
        syncer: &Syncer,
        now: Now,
    ) {
        if let Some(slots) = outcome.refused_slots {
            self.quotas.note_refusal(&peer.address.to_string(), slots);
        }
        if outcome.has_new {
            self.poller.note_new_transaction(now);
        }
        self.examined.extend(outcome.examined);
        self.track(syncer);
        // Replacing an unconfirmed parent takes a payment back too, and only its inputs show that.
        let room = MAX_ANNOUNCED.saturating_sub(peer.relay.wanted.len());
        let parents = outcome.parents.into_iter().filter(|txid| !self.examined.contains(txid));
        peer.relay.wanted.extend(parents.take(room));
    }

    /// Lets go of what is no longer pending.
    fn track(&mut self, syncer: &Syncer) {
        let pending: BTreeSet<_> = syncer.pending().iter().map(|pending| pending.txid).collect();
        self.examined.retain(|txid| pending.contains(txid));
        let followers = syncer.pending().iter().filter(|it| it.follows_local).map(|it| it.txid);
        let former = std::mem::replace(&mut self.followers, followers.collect());
        // The children of a new one may be in the mempool already.
        if !self.followers.is_subset(&former) {
            self.widenings += 1;
            self.ask_again();
        }
        self.pending_version = syncer.pending_version();
        self.quotas.forget_loads();
    }

    /// Asks the peers after the pending transactions, and drops those that are gone.
    /// The highest scan must be at the tip, and all blocks from `unbroken_above` on scanned.
    pub(super) fn poll(
        &mut self,
        syncer: &mut Syncer,
        peers: &mut Peers,
        may_ask: impl Fn(&Peer) -> bool,
        unbroken_above: u32,
        now: Now,
    ) -> Result<(), Error> {
        if self.poller.begin(syncer.pending(), peers, may_ask, now) {
            let relieved = self.quotas.take_relieved(syncer.store(), now)?;
            for peer in peers.iter_mut() {
                peer.relay.must_list |= relieved.contains(&peer.address.to_string());
            }
        }
        if self.poller.conclude(syncer, peers, unbroken_above, now)? {
            // What they displaced may still be there.
            self.ask_again();
        }
        if self.pending_version != syncer.pending_version() {
            self.track(syncer);
        }
        Ok(())
    }

    /// Asks for mempools and announced transactions. The highest scan must be at the tip.
    pub(super) fn plan(&mut self, peers: &mut Peers, now: Now) {
        for peer in peers.iter_mut().filter(|peer| peer.relay.is_listening) {
            self.list_if_due(peer, now);
            if !peer.relay.wanted.is_empty() && !peer.is_fetching_transactions() {
                let count = peer.relay.wanted.len().min(FETCH_BATCH);
                let txids = peer.relay.wanted.drain(..count).collect();
                peer.ask_for_transactions(txids, now);
            }
        }
    }

    /// Asks for the peer's mempool if that may hold something new, and it was not just asked.
    fn list_if_due(&self, peer: &mut Peer, now: Now) {
        let is_unfiltered = matches!(peer.loaded, Loaded::Cleared);
        let interval = if is_unfiltered { FULL_LIST_INTERVAL } else { LIST_INTERVAL };
        let relay = &mut peer.relay;
        let is_rested = relay.listed_at.is_none_or(|then| now.uptime >= then + interval);
        let is_new_round = relay.list_round != self.list_round;
        if is_rested && (is_new_round || relay.must_list && relay.wanted.is_empty()) {
            if is_new_round {
                relay.round_began = now.uptime;
            }
            if std::mem::replace(&mut relay.widenings, self.widenings) != self.widenings {
                relay.unanswered_since = Some(now.unix);
            }
            (relay.must_list, relay.list_round, relay.listed_at) =
                (false, self.list_round, Some(now.uptime));
            peer.request([Outgoing::Mempool], Expect::Nothing, now.uptime);
        }
    }
}
