//! Unconfirmed transactions: fetching and recording what peers announce.
//!
//! A peer announces what enters its mempool and matches our filter. What was there before, it only
//! shows when asked to *list* its mempool, so that is done whenever something may have been missed.
//!
//! No message reports a replacement. A rival shows up because the filter holds the payer's outpoints.

mod poll;
mod quota;
mod ration;
mod unrelated;

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use bitcoin::{Transaction, Txid, Weight};
use bloomlight_p2p::Outgoing;
use bloomlight_wallet::{Changes, RelayOutcome, Syncer};

use self::poll::Poller;
use self::quota::Quotas;
use self::ration::Ration;
use self::unrelated::Unrelated;
use super::filters::{Fingerprints, Subscription};
use super::{Now, Peer, PeerId, Peers, PerPeer, Topic};
use crate::{Config, Error, MEMPOOL_WAIT, ScanMode};

/// The announcements kept for one peer, which is as many as one `inv` can hold, twice.
const MAX_ANNOUNCED: usize = 100_000;
/// The same where the filter matches nearly everything: more than a node's default mempool holds.
const MAX_ANNOUNCED_IF_SPLIT: usize = 400_000;
/// The transactions in one request, and the requests open at once. Together they about fill a link
/// of 50 Mbit/s with a round trip of 50 ms.
const FETCH_BATCH: usize = 250;
const OPEN_FETCHES: usize = 4;
/// The largest transaction that nodes relay.
const MAX_TRANSACTION_WEIGHT: Weight = Weight::from_wu(400_000);
/// The least that a transaction takes in memory.
const LEAST_TRANSACTION_BYTES: usize = 250;
/// The bytes of one peer's transactions that may wait for the scan to reach the tip.
const MAX_INBOX_BYTES: usize = 2 << 20;
/// How long a request for the mempool waits for a peer whose announcements never end.
const LIST_PATIENCE: Duration = Duration::from_secs(10);
/// How long a stranger's backlog is waited for, once in each connection, since it can invent one.
const STRANGER_BACKLOG_LIMIT: Duration = Duration::from_secs(180);

/// The unconfirmed transactions coming from one peer.
#[derive(Default)]
struct Feed {
    /// Whether it has been set up to relay what concerns us.
    is_active: bool,
    /// When it last became active.
    active_since: Duration,
    /// Whether its mempool may hold something that it will not announce by itself.
    must_list: bool,
    ration: Ration,
    /// The [`Relay::list_round`] and [`Relay::widenings`] of its last listing, and when that round began.
    /// Zero makes it count as never listed.
    list_round: u64,
    widenings: u64,
    round_began: Duration,
    /// When it was first asked for what is watched now, in Unix seconds, until it has replied.
    unanswered_since: Option<u64>,
    /// Whether we have caught up with its announcements since its last reply to a listing.
    is_drained: bool,
    /// Whether some were passed over for lack of room, which only another listing mends.
    has_overflowed: bool,
    /// When it first had a backlog: more announced than one request fetches.
    backlog_since: Option<Duration>,
    /// Until when its reply is awaited, if it has been asked for the rest of that.
    rest_due_by: Duration,
    /// When it last replied to a listing, or sent a transaction that we were fetching.
    delivered_at: Duration,
    /// Announced and not asked for yet; and received and not recorded yet.
    wanted: VecDeque<Txid>,
    inbox: Vec<(Txid, Transaction)>,
    inbox_bytes: usize,
}

impl Feed {
    /// Whether its listing is still being worked through. One that never ends is not waited for.
    fn is_busy(&self, is_fetching: bool, now: Now) -> bool {
        self.has_work(is_fetching) && now.uptime < self.round_began + LIST_PATIENCE
    }

    /// Whether a backlog is being worked through, which is waited for as long as it keeps arriving.
    fn is_delivering(&self, peer: &Peer, now: Now) -> bool {
        let is_allowed = |since| peer.is_named || now.uptime < since + STRANGER_BACKLOG_LIMIT;
        self.backlog_since.is_some_and(is_allowed)
            && self.has_work(peer.owes(Topic::Transactions))
            && (now.uptime < self.delivered_at + LIST_PATIENCE || peer.is_in_mid_answer())
    }

    /// Whether a named peer's backlog needs another listing.
    fn has_rest(&self, peer: &Peer) -> bool {
        peer.is_named && self.must_list && self.backlog_since.is_some()
    }

    fn has_work(&self, is_fetching: bool) -> bool {
        is_fetching || !self.wanted.is_empty() || !self.inbox.is_empty()
    }

    /// Passes over the last of those wanted, as far as there is no room for them.
    fn trim(&mut self, is_split: bool) {
        let most = if is_split { MAX_ANNOUNCED_IF_SPLIT } else { MAX_ANNOUNCED };
        if self.wanted.len() > most {
            self.wanted.truncate(most);
            (self.must_list, self.has_overflowed) = (true, true);
        }
    }
}

#[derive(Default)]
pub(super) struct Relay {
    is_on: bool,
    is_private: bool,
    feeds: PerPeer<Feed>,
    poller: Poller,
    quotas: Quotas,
    /// The pending transactions that have been examined since the watch set last widened.
    examined: BTreeSet<Txid>,
    unrelated: Unrelated,
    /// The pending transactions that others have made from our payments.
    followers: BTreeSet<Txid>,
    pending_version: u64,
    /// Counts the times that every peer's mempool had to be listed.
    list_round: u64,
    /// Counts the times that this was because more is looked for.
    widenings: u64,
}

impl Relay {
    pub(super) fn new(config: &Config) -> Self {
        Self {
            is_on: config.mempool,
            is_private: config.scan == ScanMode::Compact,
            poller: Poller::new(config.drop_after),
            quotas: Quotas::new(config),
            list_round: 1,
            widenings: 1,
            ..Self::default()
        }
    }

    pub(super) fn is_on(&self) -> bool {
        self.is_on
    }

    /// Whether a payment is going unseen because a quota is full.
    pub(super) fn is_full(&self) -> bool {
        self.quotas.is_full()
    }

    /// Follows the peers' mempools from now on, and lists them.
    pub(super) fn switch_on(&mut self) {
        self.is_on = true;
        self.list_round += 1;
    }

    /// More is watched now, so even the transactions that we have may hold something new.
    pub(super) fn examine_again(&mut self) {
        self.examined.clear();
        self.widenings += 1;
        self.list_round += 1;
    }

    pub(super) fn request_poll(&mut self) {
        self.poller.request();
    }

    /// Whether the store holds the result of a poll that began after the last [`Self::request_poll`].
    pub(super) fn is_polled(&self) -> bool {
        self.poller.is_fresh()
    }

    /// Since when, in Unix seconds, a peer's mempool has been awaited. An empty one sends no reply.
    /// While a listing is held back, this is when it will be asked for.
    pub(super) fn awaited_since(&self, peers: &Peers, now: Now) -> Option<u64> {
        let since = |peer: &Peer| {
            let feed = Some(&self.feeds[peer.id]).filter(|feed| feed.is_active)?;
            if feed.widenings != self.widenings {
                return Some(now.unix + feed.ration.wait(peer, now).as_secs());
            }
            let is_busy = feed.is_busy(peer.owes(Topic::Transactions), now);
            if is_busy || feed.is_delivering(peer, now) {
                Some(now.unix)
            } else {
                feed.unanswered_since
            }
        };
        peers.iter().filter_map(since).max()
    }

    /// Whether a backlog is arriving, or the rest of a named peer's has yet to be listed.
    pub(super) fn has_backlog(&self, peers: &Peers, now: Now) -> bool {
        peers.iter().any(|peer| {
            let feed = &self.feeds[peer.id];
            let has_rest = feed.has_rest(peer) || now.uptime < feed.rest_due_by;
            feed.is_active && (has_rest || feed.is_delivering(peer, now))
        })
    }

    /// Whether the peers have shown their mempools, or have been silent for `wait`.
    pub(super) fn is_known(&self, peers: &Peers, wait: Duration, now: Now) -> bool {
        let is_over = |since| now.unix > u64::saturating_add(since, wait.as_secs());
        self.awaited_since(peers, now).is_none_or(is_over) && !self.is_unread(peers)
    }

    /// Whether enough peers have been relaying to us for `time`.
    pub(super) fn has_listened_for(&self, time: Duration, peers: &Peers, now: Now) -> bool {
        peers.suffice(|peer| {
            let feed = &self.feeds[peer.id];
            feed.is_active && now.uptime.saturating_sub(feed.active_since) >= time
        })
    }

    /// Whether a peer has announced more than we have fetched, and the others are too few to go by.
    pub(super) fn is_unread(&self, peers: &Peers) -> bool {
        self.are_too_few(peers, |feed| feed.is_drained && feed.widenings == self.widenings)
    }

    /// Whether the listings that came in the time `waited` have been fetched, as far as that is awaited.
    /// Others may be due, for newer scripts.
    pub(super) fn has_fetched(&self, peers: &Peers, waited: Duration, now: Now) -> bool {
        let is_drained = !self.are_too_few(peers, |feed| feed.is_drained);
        !self.has_backlog(peers, now) && (is_drained || waited > STRANGER_BACKLOG_LIMIT)
    }

    /// Whether a feed fails `test`, and those that pass it are too few to go by.
    fn are_too_few(&self, peers: &Peers, test: impl Fn(&Feed) -> bool) -> bool {
        let is_active = |peer: &Peer| self.feeds[peer.id].is_active;
        let is_read = |peer: &Peer| is_active(peer) && test(&self.feeds[peer.id]);
        peers.iter().any(|peer| is_active(peer) && !is_read(peer)) && !peers.suffice(is_read)
    }

    /// Whether every relaying peer has been asked for its mempool, and all that it announced is recorded.
    /// A backlog, or a listing that is held back, is left to [`Self::awaited_since`], since not everybody needs it.
    pub(super) fn is_quiet(&self, peers: &Peers, now: Now) -> bool {
        peers.iter().all(|peer| {
            let feed = &self.feeds[peer.id];
            !feed.is_active
                || feed.list_round != self.list_round && feed.ration.is_used_up(peer, now)
                || feed.list_round == self.list_round && !feed.is_busy(!peer.is_idle(), now)
        })
    }

    /// Takes a peer's announcements. Only with a filter that `is_split` may a stranger have a backlog.
    pub(super) fn announced(&mut self, peer: &Peer, txids: Vec<Txid>, is_split: bool, now: Now) {
        let feed = &mut self.feeds[peer.id];
        if !feed.is_active {
            return;
        }
        // A node sends its reply to a listing together with its next announcements.
        if feed.unanswered_since.take_if(|_| !txids.is_empty()).is_some() {
            (feed.delivered_at, feed.is_drained, feed.has_overflowed) = (now.uptime, false, false);
            feed.rest_due_by = Duration::ZERO;
        }
        feed.ration.note_announced(txids.len());
        let is_new = |txid: &Txid| !self.examined.contains(txid) && !self.unrelated.contains(txid);
        feed.wanted.extend(txids.into_iter().filter(is_new));
        feed.trim(is_split);
        // A long listing comes in several messages.
        feed.is_drained &= feed.wanted.len() <= FETCH_BATCH;
        if feed.wanted.len() > FETCH_BATCH && (peer.is_named || is_split) {
            feed.backlog_since.get_or_insert(now.uptime);
        }
    }

    /// The peer has sent a transaction that it was asked for.
    pub(super) fn note_sent(&mut self, peer: &Peer, txid: Txid, now: Now) {
        if peer.is_answering(Topic::Transactions) {
            self.feeds[peer.id].delivered_at = now.uptime;
        }
        self.poller.note_sent(peer, txid);
    }

    /// The peer has answered a poll, without sending these.
    pub(super) fn note_denied(&mut self, peer: &Peer, txids: &BTreeSet<Txid>, syncer: &Syncer) {
        // If one was replaced, its rival is in the mempool, and no announcement is coming.
        self.feeds[peer.id].must_list |= self.poller.note_denied(peer, txids, syncer.pending());
    }

    pub(super) fn wants(&self, txid: Txid, transaction: &Transaction) -> bool {
        let is_new = self.is_on && !self.is_private && !self.examined.contains(&txid);
        is_new && transaction.weight() <= MAX_TRANSACTION_WEIGHT
    }

    /// Keeps a wanted transaction until [`Self::record`]. A filter that `is_split` may match much of the mempool.
    pub(super) fn receive(&mut self, peer: PeerId, txid: Txid, sent: Transaction, is_split: bool) {
        if is_split {
            self.unrelated.note(txid, &sent);
        }
        let feed = &mut self.feeds[peer];
        if feed.inbox_bytes > MAX_INBOX_BYTES {
            (feed.must_list, feed.has_overflowed) = (true, true);
        } else {
            feed.inbox_bytes += sent.total_size().max(LEAST_TRANSACTION_BYTES);
            feed.inbox.push((txid, sent));
        }
    }

    /// Hands what `peer` has sent to the wallet, if any of it concerns us. The highest scan must be at the tip.
    pub(super) fn record(
        &mut self,
        peer: &Peer,
        syncer: &mut Syncer,
        now: Now,
    ) -> Result<Option<(RelayOutcome, Changes)>, Error> {
        self.feeds[peer.id].inbox_bytes = 0;
        let inbox = std::mem::take(&mut self.feeds[peer.id].inbox);
        let first = inbox.iter().position(|(_, sent)| syncer.watch_set().concerns(sent));
        let Some(first) = first else { return Ok(None) };
        let source = peer.address.to_string();
        let allowance = self.quotas.allowance(&source, syncer.store(), now)?;
        let (outcome, changes) =
            syncer.relay(inbox.into_iter().skip(first), &source, allowance, now.unix)?;
        if let Some(slots) = outcome.refused_slots {
            self.quotas.note_refusal(&source, slots);
        }
        Ok(Some((outcome, changes)))
    }

    /// Follows up on [`Self::record`], once its changes are applied.
    pub(super) fn note_recorded(
        &mut self,
        peer: PeerId,
        outcome: RelayOutcome,
        syncer: &Syncer,
        is_split: bool,
        now: Now,
    ) {
        if !outcome.parents.is_empty() {
            self.poller.note_new_transaction(now);
        }
        self.examined.extend(outcome.examined);
        self.track(syncer);
        // Replacing an unconfirmed parent takes a payment back too, and only its inputs show that.
        outcome.parents.iter().for_each(|txid| self.unrelated.forget(txid));
        let feed = &mut self.feeds[peer];
        let parents = outcome.parents.into_iter().filter(|txid| !self.examined.contains(txid));
        parents.rev().for_each(|txid| feed.wanted.push_front(txid));
        feed.trim(is_split);
    }

    /// Follows the ledger's pending transactions.
    fn track(&mut self, syncer: &Syncer) {
        let pending: BTreeSet<_> = syncer.pending().iter().map(|pending| pending.txid).collect();
        self.examined.retain(|txid| pending.contains(txid));
        let followers = syncer.pending().iter().filter(|it| it.follows_local).map(|it| it.txid);
        let former = std::mem::replace(&mut self.followers, followers.collect());
        // The children of a new one may be in the mempool already.
        if !self.followers.is_subset(&former) {
            self.widenings += 1;
            self.list_round += 1;
        }
        self.pending_version = syncer.pending_version();
    }

    /// Asks the peers after the pending transactions, and drops those that are gone.
    /// The highest scan must be at the tip, and all blocks from `unbroken_above` on scanned.
    pub(super) fn poll(
        &mut self,
        syncer: &mut Syncer,
        peers: &mut Peers,
        unbroken_above: u32,
        now: Now,
    ) -> Result<(), Error> {
        if self.poller.begin(syncer.pending(), peers, now) {
            let relieved = self.quotas.take_relieved(syncer.store(), now)?;
            for peer in peers.iter() {
                self.feeds[peer.id].must_list |= relieved.contains(&peer.address.to_string());
            }
        }
        if self.poller.conclude(syncer, peers, unbroken_above, now)? {
            // A rival that the dropped ones displaced may still be in a mempool.
            self.list_round += 1;
        }
        if self.pending_version != syncer.pending_version() {
            self.track(syncer);
        }
        Ok(())
    }

    /// Asks for mempools and announced transactions. The highest scan must be at the tip.
    pub(super) fn plan(
        &mut self,
        subscriptions: Vec<Subscription>,
        watched: &Fingerprints,
        peers: &mut Peers,
        now: Now,
    ) {
        let has_passed_over = self.unrelated.check(watched);
        for Subscription { peer, is_active, has_gap } in subscriptions {
            let feed = &mut self.feeds[peer];
            if !std::mem::replace(&mut feed.is_active, is_active) {
                feed.active_since = now.uptime;
            }
            feed.must_list |= has_passed_over;
            if has_gap {
                (feed.list_round, feed.widenings) = (0, 0);
            }
        }
        for peer in peers.iter_mut() {
            if self.feeds[peer.id].is_active {
                self.ask(peer, now);
            }
        }
    }

    fn ask(&mut self, peer: &mut Peer, now: Now) {
        let feed = &mut self.feeds[peer.id];
        let is_new_round = feed.list_round != self.list_round;
        // A stranger could make listings due for ever, and so hold up our payments.
        if (is_new_round || feed.must_list && peer.is_named) && feed.ration.is_used_up(peer, now) {
            feed.widenings = 0;
        }
        let is_rested = feed.ration.wait(peer, now).is_zero();
        if is_rested && (is_new_round || feed.must_list && feed.wanted.is_empty()) {
            if is_new_round || peer.is_named {
                (feed.list_round, feed.round_began) = (self.list_round, now.uptime);
            }
            if feed.widenings != self.widenings {
                (feed.widenings, feed.unanswered_since) = (self.widenings, Some(now.unix));
            }
            if feed.has_rest(peer) {
                feed.rest_due_by = now.uptime + MEMPOOL_WAIT;
            }
            if feed.has_overflowed || feed.has_rest(peer) {
                feed.unanswered_since = Some(now.unix);
            }
            feed.must_list = false;
            feed.ration.note_listing(now);
            peer.request([Outgoing::Mempool], Topic::Nothing, now);
        }
        feed.is_drained |= !feed.has_work(peer.owes(Topic::Transactions));
        feed.is_drained &= !feed.has_overflowed;
        while !feed.wanted.is_empty() && peer.owed(Topic::Transactions) < OPEN_FETCHES {
            // Another peer, or an earlier listing, may have brought some of them meanwhile.
            let wanted = std::iter::from_fn(|| feed.wanted.pop_front());
            let txids =
                wanted.filter(|it| !self.unrelated.contains(it)).take(FETCH_BATCH).collect();
            peer.request([Outgoing::GetTransactions(txids)], Topic::Transactions, now);
        }
    }

    pub(super) fn peer_left(&mut self, peer: PeerId) {
        self.feeds.remove(peer);
    }
}
