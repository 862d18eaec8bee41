//! Unconfirmed transactions: fetching and recording what peers announce.
//!
//! No message reports a replacement. A rival shows up because the filter holds the payer's outpoints.

mod quota;
mod tracking;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use bitcoin::{Transaction, Txid};
use bloomlight_p2p::Outgoing;
use bloomlight_wallet::ScanId;

use self::quota::{Quotas, cost};
use self::tracking::Tracked;
use super::books::Books;
use super::filters::Loaded;
use super::peer::{Expect, Peer, Peers};
use super::{Now, PeerId};
use crate::{Config, Error, ScanMode};

/// The announcements kept for one peer, which is as many as one `inv` can hold, twice.
const MAX_ANNOUNCED: usize = 100_000;
/// The transactions asked for at once.
const FETCH_BATCH: usize = 250;
/// The largest transaction that nodes relay, without its witness.
const MAX_TRANSACTION_BYTES: u64 = 100_000;
/// The bytes of one peer's transactions that may wait for the scan to reach the tip.
const MAX_INBOX_BYTES: u64 = 2 << 20;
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
    wanted: VecDeque<Txid>,
    inbox: Vec<(Txid, Transaction)>,
    inbox_bytes: u64,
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
    drop_after: Duration,
    tracked: BTreeMap<Txid, Tracked>,
    pending_version: u64,
    quotas: Quotas,
    /// Counts the times that every peer's mempool had to be listed, and that the watch set widened.
    list_round: u64,
    examine_round: u64,
    poll_due: Duration,
    last_poll: Duration,
}

impl Mempool {
    pub(super) fn new(config: &Config) -> Self {
        Self {
            is_on: config.mempool,
            is_private: config.scan == ScanMode::Compact,
            drop_after: config.drop_after,
            tracked: BTreeMap::new(),
            pending_version: 0,
            quotas: Quotas::new(config),
            list_round: 1,
            examine_round: 0,
            poll_due: Duration::ZERO,
            last_poll: Duration::ZERO,
        }
    }

    pub(super) fn is_on(&self) -> bool {
        self.is_on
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
        self.examine_round += 1;
        self.ask_again();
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
        for txid in txids {
            match self.tracked.get_mut(&txid) {
                Some(tracked) if tracked.examined == Some(self.examine_round) => {
                    tracked.add_holder(peer);
                }
                _ if peer.relay.wanted.len() < MAX_ANNOUNCED => peer.relay.wanted.push_back(txid),
                _ => peer.relay.must_list = true,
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
        if let Some(Expect::Transactions(missing)) = peer.answering()
            && missing.remove(&txid)
        {
            peer.note_progress(now);
        }
        if let Some(tracked) = self.tracked.get_mut(&txid) {
            tracked.affirm(peer, now);
            if tracked.examined == Some(self.examine_round) {
                return;
            }
        }
        let bytes = cost(&transaction);
        if !self.is_on || self.is_private || bytes > MAX_TRANSACTION_BYTES {
            return;
        }
        peer.note_relay(&transaction);
        if peer.relay.inbox_bytes > MAX_INBOX_BYTES {
            peer.relay.must_list = true;
            return;
        }
        peer.relay.inbox_bytes += bytes;
        peer.relay.inbox.push((txid, transaction));
    }

    /// Records what has arrived. `scan` must be at the tip.
    pub(super) fn record(
        &mut self,
        scan: ScanId,
        books: &mut Books,
        peers: &mut Peers,
        now: Now,
    ) -> Result<(), Error> {
        let ids: Vec<PeerId> =
            peers.iter().filter(|peer| !peer.relay.inbox.is_empty()).map(|peer| peer.id).collect();
        for id in ids {
            let Some(peer) = peers.get_mut(id) else { continue };
            peer.relay.inbox_bytes = 0;
            let inbox = std::mem::take(&mut peer.relay.inbox);
            let parents = self.record_inbox(scan, inbox, &peer.address.to_string(), books, now)?;
            // Replacing an unconfirmed parent takes a payment back too, and only its inputs show that.
            let room = MAX_ANNOUNCED.saturating_sub(peer.relay.wanted.len());
            peer.relay.wanted.extend(
                parents.into_iter().filter(|txid| !self.tracked.contains_key(txid)).take(room),
            );
        }
        Ok(())
    }

    /// Returns the parents of the transactions that became pending.
    fn record_inbox(
        &mut self,
        scan: ScanId,
        inbox: Vec<(Txid, Transaction)>,
        source: &str,
        books: &mut Books,
        now: Now,
    ) -> Result<BTreeSet<Txid>, Error> {
        let mut parents = BTreeSet::new();
        let Some(first) =
            inbox.iter().position(|(_, transaction)| books.watch_set.concerns(scan, transaction))
        else {
            return Ok(parents);
        };
        let mut allowance = self.quotas.allowance(source, books, now)?;
        if allowance == 0 {
            return Ok(parents);
        }
        let mut examined = Vec::new();
        let (generation, round) = (books.watch_set.generation(), self.examine_round);
        books.write_with(now, |ledger, store, watch_set| {
            if watch_set.is_outdated(store)? {
                return Ok(());
            }
            for (txid, transaction) in inbox.into_iter().skip(first) {
                let cost = cost(&transaction);
                let spent: Vec<_> =
                    transaction.input.iter().map(|input| input.previous_output.txid).collect();
                let Some(relayed) =
                    watch_set.examine(scan, transaction).filter(|_| cost <= allowance)
                else {
                    continue;
                };
                watch_set.expect_kin(scan, &relayed)?;
                if ledger.record_relayed(relayed, source)? {
                    allowance -= cost;
                    parents.extend(spent);
                }
                examined.push(txid);
            }
            // The set was found current above, within this same transaction.
            watch_set.take_unsaved().save(ledger).map(drop)
        })?;
        if books.watch_set.generation() != generation {
            self.examine_again();
        }
        books.watch_set.set_pending(&books.pending);
        self.track(books, now);
        for txid in examined {
            self.tracked.entry(txid).and_modify(|tracked| tracked.examined = Some(round));
        }
        Ok(parents)
    }

    /// Asks for mempools and transactions. The highest scan must be at the tip.
    pub(super) fn plan(
        &mut self,
        books: &mut Books,
        peers: &mut Peers,
        now: Now,
    ) -> Result<(), Error> {
        let is_polling = self.begin_poll(books, now)?;
        for peer in peers.iter_mut().filter(|peer| peer.relay.is_listening) {
            self.list_if_due(peer, now);
            if is_polling && peer.relay.wanted.len() < self.tracked.len().max(FETCH_BATCH) {
                peer.relay.wanted.extend(self.tracked.keys());
            }
            if !peer.relay.wanted.is_empty() && !peer.is_fetching_transactions() {
                let count = peer.relay.wanted.len().min(FETCH_BATCH);
                let txids = peer.relay.wanted.drain(..count).collect();
                peer.ask_for_transactions(txids, now);
            }
        }
        Ok(())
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
            (relay.must_list, relay.list_round, relay.listed_at) =
                (false, self.list_round, Some(now.uptime));
            peer.request([Outgoing::Mempool], Expect::Nothing, now.uptime);
        }
    }
}
