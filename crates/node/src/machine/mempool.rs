//! Unconfirmed transactions: fetching what peers announce, and noticing what they no longer have.
//!
//! No message reports a replacement or an eviction. A rival shows up because the filter holds the
//! payer's outpoints; an eviction shows only when we ask for the transaction and are denied.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use bitcoin::{Transaction, Txid};
use bloomlight_p2p::Outgoing;
use bloomlight_wallet::{ScanId, SourceLoad};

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
const MAX_TRANSACTION_BYTES: usize = 100_000;
/// The bytes of one peer's transactions that may wait for the scan to reach the tip.
const MAX_INBOX_BYTES: usize = 2 << 20;
/// The least that a transaction counts for in memory and in a quota.
const UNIT_BYTES: u64 = 250;
/// The pending transactions stored on the word of a stranger, of all strangers, and of a named peer.
const STRANGER_QUOTA: u64 = 1_000 * UNIT_BYTES;
const ALL_STRANGERS_QUOTA: u64 = 2_000 * UNIT_BYTES;
const NAMED_QUOTA: u64 = 5_000 * UNIT_BYTES;
/// How many quotas of transactions that came to nothing a source may run up in a day.
const DAILY_QUOTAS: u64 = 4;
/// The least time between two requests for a peer's mempool, filtered and unfiltered.
const LIST_INTERVAL: Duration = Duration::from_millis(500);
const FULL_LIST_INTERVAL: Duration = Duration::from_secs(60);
/// How long a request for the mempool waits for a peer whose announcements never end.
const LIST_PATIENCE: Duration = Duration::from_secs(10);
/// How soon a new transaction is first asked after, in case it was replaced before we watched its inputs.
const FIRST_POLL: Duration = Duration::from_secs(2);
/// How many times the usual wait a transaction gets when no peer that had it can be asked.
const ABSENCE_FACTOR: u32 = 12;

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

/// A pending transaction that came from the network.
struct Tracked {
    /// The peers known to have had it.
    holders: BTreeSet<String>,
    affirmed_at: Duration,
    denied: Option<Denial>,
    /// The round of the watch set that it was last examined against.
    examined: Option<u64>,
}

struct Denial {
    since: Duration,
    latest: Duration,
}

pub(super) struct Mempool {
    is_on: bool,
    is_private: bool,
    drop_after: Duration,
    tracked: BTreeMap<Txid, Tracked>,
    pending_version: u64,
    loads: Option<BTreeMap<String, SourceLoad>>,
    named: BTreeSet<String>,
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
            loads: None,
            named: config.peers.iter().map(ToString::to_string).collect(),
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
        if matches!(peer.answering(), Some(Expect::Transactions(missing)) if missing.contains(&txid))
        {
            peer.note_progress(now);
        }
        if let Some(Expect::Transactions(missing)) = peer.answering() {
            missing.remove(&txid);
        }
        if let Some(tracked) = self.tracked.get_mut(&txid) {
            tracked.add_holder(peer);
            (tracked.affirmed_at, tracked.denied) = (now.uptime, None);
            if tracked.examined == Some(self.examine_round) {
                return;
            }
        }
        let bytes = transaction.base_size();
        if !self.is_on || self.is_private || bytes > MAX_TRANSACTION_BYTES {
            return;
        }
        peer.note_relay(&transaction);
        if peer.relay.inbox_bytes > MAX_INBOX_BYTES {
            peer.relay.must_list = true;
            return;
        }
        peer.relay.inbox_bytes += bytes.max(UNIT_BYTES as usize);
        peer.relay.inbox.push((txid, transaction));
    }

    /// The peer did not send these when asked.
    pub(super) fn denied(&mut self, peer: &mut Peer, txids: &BTreeSet<Txid>, now: Now) {
        let address = peer.address.to_string();
        for txid in txids {
            let Some(tracked) = self.tracked.get_mut(txid) else { continue };
            if tracked.holders.is_empty() || tracked.holders.contains(&address) {
                // If it was replaced, the rival is in the mempool, and no announcement is coming.
                peer.relay.must_list |= tracked.denied.is_none();
                tracked
                    .denied
                    .get_or_insert(Denial { since: now.uptime, latest: now.uptime })
                    .latest = now.uptime;
            }
        }
    }

    /// Follows the ledger's pending transactions.
    pub(super) fn track(&mut self, books: &Books, now: Now) {
        if std::mem::replace(&mut self.pending_version, books.pending_version)
            == books.pending_version
        {
            return;
        }
        let mut former = std::mem::take(&mut self.tracked);
        for pending in books.pending.iter().filter(|pending| pending.own.is_none()) {
            let tracked = former.remove(&pending.txid).unwrap_or_else(|| {
                self.poll_due = self
                    .poll_due
                    .min((now.uptime + FIRST_POLL).max(self.last_poll + 2 * FIRST_POLL));
                let holders = pending.source.iter().cloned().collect();
                Tracked { holders, affirmed_at: now.uptime, denied: None, examined: None }
            });
            self.tracked.insert(pending.txid, tracked);
        }
        self.loads = None;
    }

    /// Records what has arrived, and drops what is gone. `scan` must be at the tip.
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
        let mut allowance = self.allowance(source, books, now)?;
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
                let cost = UNIT_BYTES.max(transaction.base_size() as u64);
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

    /// The bytes that may still be stored on the word of `source`.
    fn allowance(&mut self, source: &str, books: &Books, now: Now) -> Result<u64, Error> {
        let loads = match &mut self.loads {
            Some(loads) => loads,
            empty => empty.insert(
                books.store.lock().source_loads(now.unix, UNIT_BYTES as u32)?.into_iter().collect(),
            ),
        };
        let left = |quota: u64, load: SourceLoad| {
            quota
                .saturating_sub(load.pending)
                .min((DAILY_QUOTAS * quota).saturating_sub(load.recent))
        };
        let own = loads.get(source).copied().unwrap_or_default();
        if self.named.contains(source) {
            return Ok(left(NAMED_QUOTA, own));
        }
        let strangers =
            loads.iter().filter(|(source, _)| !self.named.contains(*source)).map(|(_, load)| load);
        let add = |sum: SourceLoad, load: &SourceLoad| SourceLoad {
            pending: sum.pending + load.pending,
            recent: sum.recent + load.recent,
        };
        Ok(left(STRANGER_QUOTA, own)
            .min(left(ALL_STRANGERS_QUOTA, strangers.fold(SourceLoad::default(), add))))
    }

    /// Asks for mempools and transactions. The highest scan must be at the tip.
    pub(super) fn plan(
        &mut self,
        books: &mut Books,
        peers: &mut Peers,
        now: Now,
    ) -> Result<(), Error> {
        let is_polling = now.uptime >= self.poll_due;
        if is_polling {
            let interval =
                (self.drop_after / 8).clamp(Duration::from_millis(200), Duration::from_secs(30));
            // Time without a peer to ask is not time that a transaction has gone unconfirmed by anybody.
            let pause = now.uptime.saturating_sub(self.last_poll).saturating_sub(2 * interval);
            self.tracked.values_mut().for_each(|tracked| {
                tracked.affirmed_at = (tracked.affirmed_at + pause).min(now.uptime);
            });
            (self.poll_due, self.last_poll) = (now.uptime + interval, now.uptime);
            self.loads = None;
            if books.is_followed_to_tip() {
                self.drop_forgotten(books, now)?;
            } else {
                // It may be in a block that its watch has yet to scan.
                for tracked in self.tracked.values_mut() {
                    tracked.affirmed_at = now.uptime;
                    tracked.denied.iter_mut().for_each(|denial| denial.since = now.uptime);
                }
            }
        }
        for peer in peers.iter_mut().filter(|peer| peer.relay.is_listening) {
            let interval = if matches!(peer.loaded, Loaded::Cleared) {
                FULL_LIST_INTERVAL
            } else {
                LIST_INTERVAL
            };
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

    fn drop_forgotten(&mut self, books: &mut Books, now: Now) -> Result<(), Error> {
        let is_forgotten = |tracked: &Tracked| {
            tracked
                .denied
                .as_ref()
                .is_some_and(|denial| denial.latest >= denial.since + self.drop_after)
                || now.uptime
                    >= tracked.affirmed_at + self.drop_after.saturating_mul(ABSENCE_FACTOR)
        };
        let forgotten: Vec<_> = self
            .tracked
            .iter()
            .filter(|(_, tracked)| is_forgotten(tracked))
            .map(|(txid, _)| *txid)
            .collect();
        if !forgotten.is_empty() {
            books.write(now, |ledger| {
                forgotten.iter().try_for_each(|&txid| ledger.drop_transaction(txid))
            })?;
            // What they displaced, or what a quota kept out, may still be there.
            self.ask_again();
            self.track(books, now);
        }
        Ok(())
    }
}

impl Tracked {
    fn add_holder(&mut self, peer: &Peer) {
        const MAX_HOLDERS: usize = 16;
        if self.holders.len() < MAX_HOLDERS {
            self.holders.insert(peer.address.to_string());
        }
    }
}
