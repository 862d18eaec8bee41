//! The link to one peer: what is waiting to be sent, and which requests are open.
//!
//! A node answers in order and meets many requests with silence, so each request is followed by a
//! ping. Its pong is a fence: what has not come by then is not coming.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use bitcoin::Txid;
use bitcoin::p2p::ServiceFlags;
use bloomlight_p2p::{Outgoing, PeerAddress, PeerVersion};

use super::pace::Pace;
use super::{Fault, Now, PeerId, Trust};

/// How long a peer may leave its oldest request without any progress.
const NAMED_STALL: Duration = Duration::from_secs(45);
const STRANGER_STALL: Duration = Duration::from_secs(20);
/// The bytes of an unfinished answer that count as progress, which takes 1.6 kB/s of a stranger.
const STEP_BYTES: usize = 32_000;
/// The steps in the largest block. No bytes beyond those keep a peer connected.
const MAX_STEPS: usize = 4_000_000 / STEP_BYTES;
/// How often an idle peer is pinged, so that a dead link shows.
const PING_INTERVAL: Duration = Duration::from_secs(15);
/// Blocks and filters that nobody asked for, beyond which a peer is dropped.
const MAX_UNSOLICITED: u32 = 1_000;
/// A node that is still syncing asks for about 9,000 sat/vB, so as to be sent nothing.
const SYNCING_FEE_FILTER: u64 = 5_000_000;

/// What a request asks for, and so which manager gets its answers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Topic {
    Nothing,
    Headers,
    /// The headers between two checkpoints.
    Stretch,
    /// What shows that a signet's new headers are signed.
    Signature,
    Blocks,
    CompactFilters,
    Transactions,
    /// Pending transactions, to see whether the peer still has them.
    Poll,
    /// Those that are being broadcast, to see whether it has them yet.
    Probe,
    FeeBlocks,
}

/// An open request.
pub(super) struct Fence {
    nonce: u64,
    pub(super) topic: Topic,
    pub(super) sent: Duration,
    /// The transactions that were asked for and have not come.
    pub(super) missing: BTreeSet<Txid>,
    /// How many of its blocks or compact filters have not come.
    answers: u32,
}

/// Who a peer is. None of it changes while the connection lasts.
pub(super) struct Identity {
    pub(super) id: PeerId,
    pub(super) address: PeerAddress,
    pub(super) version: PeerVersion,
    /// Whether the user named it.
    pub(super) is_named: bool,
    pub(super) trust: Trust,
    /// Whether it serves Bloom filters, and the scan mode allows them.
    pub(super) uses_bloom: bool,
    pub(super) connected: Now,
}

pub(super) struct Peer {
    identity: Identity,
    outbox: Vec<Outgoing>,
    /// The ping to answer. Only the newest counts, so a flood of them queues nothing.
    pong: Option<u64>,
    fences: VecDeque<Fence>,
    last_nonce: u64,
    last_progress: Duration,
    /// The steps that an unfinished message has come since then, and the time of the last.
    steps: usize,
    last_step: Duration,
    unsolicited: u32,
    pace: Pace,
    fee_filter: Option<u64>,
    was_syncing: bool,
    fault: Option<Fault>,
}

/// Lets every manager read the identity, and none write it.
impl std::ops::Deref for Peer {
    type Target = Identity;

    fn deref(&self) -> &Identity {
        &self.identity
    }
}

impl Peer {
    pub(super) fn new(identity: Identity) -> Self {
        let now = identity.connected;
        let mut peer = Self {
            identity,
            outbox: Vec::new(),
            pong: None,
            fences: VecDeque::new(),
            last_nonce: 0,
            last_progress: now.uptime,
            steps: 0,
            last_step: now.uptime,
            unsolicited: 0,
            pace: Pace::default(),
            fee_filter: None,
            was_syncing: false,
            fault: None,
        };
        peer.request([Outgoing::SendHeaders], Topic::Nothing, now);
        peer
    }

    pub(super) fn offers(&self, service: ServiceFlags) -> bool {
        self.version.services.has(service)
    }

    /// Whether it is btcd, which bans for listing its mempool often.
    pub(super) fn is_btcd(&self) -> bool {
        self.version.user_agent.contains("/btcd:")
    }

    /// Whether it answers a request for a transaction. We ask for no relay in the handshake, and a
    /// node without Bloom filters then ignores such requests for good.
    pub(super) fn shows_transactions(&self) -> bool {
        self.version.relays && self.offers(ServiceFlags::BLOOM)
    }

    pub(super) fn fee_filter(&self) -> Option<u64> {
        self.fee_filter
    }

    pub(super) fn set_fee_filter(&mut self, sat_per_kvb: u64) {
        self.fee_filter = Some(sat_per_kvb);
        self.was_syncing |= self.is_syncing();
    }

    pub(super) fn is_syncing(&self) -> bool {
        self.fee_filter.is_some_and(|rate| rate >= SYNCING_FEE_FILTER)
    }

    /// Whether it has ever said that it is syncing, so that the height in its handshake says little.
    pub(super) fn was_syncing(&self) -> bool {
        self.was_syncing
    }

    /// The lowest fee rate that it takes, in sat/kvB.
    pub(super) fn fee_floor(&self) -> Option<u64> {
        self.fee_filter.filter(|_| !self.is_syncing())
    }

    pub(super) fn pace(&self) -> &Pace {
        &self.pace
    }

    /// It has sent a block or a compact filter that its oldest request asks for.
    pub(super) fn note_answer(&mut self, now: Now) {
        self.note_progress(now);
        if let Some(fence) = self.fences.front_mut() {
            fence.answers = fence.answers.saturating_sub(1);
            self.pace.observe(fence, now.uptime);
        }
    }

    pub(super) fn send(&mut self, message: Outgoing) {
        self.outbox.push(message);
    }

    pub(super) fn answer_ping(&mut self, nonce: u64) {
        self.pong = Some(nonce);
    }

    /// Sends `messages` with a fence after them.
    pub(super) fn request(
        &mut self,
        messages: impl IntoIterator<Item = Outgoing>,
        topic: Topic,
        now: Now,
    ) {
        if self.is_idle() {
            self.last_progress = now.uptime;
        }
        self.last_nonce += 1;
        let (nonce, mut missing) = (self.last_nonce, BTreeSet::new());
        for message in messages.into_iter().chain([Outgoing::Ping(nonce)]) {
            if let Outgoing::GetTransactions(txids) = &message {
                missing.extend(txids);
            }
            self.outbox.push(message);
        }
        self.fences.push_back(Fence { nonce, topic, sent: now.uptime, missing, answers: 0 });
    }

    /// Notes that the newest request asks for so many blocks or compact filters.
    pub(super) fn expect_answers(&mut self, count: usize) {
        if let Some(fence) = self.fences.back_mut() {
            fence.answers = count as u32;
        }
    }

    /// The blocks or compact filters that it has yet to send.
    pub(super) fn in_flight(&self, topic: Topic) -> u32 {
        self.fences.iter().filter(|fence| fence.topic == topic).map(|fence| fence.answers).sum()
    }

    pub(super) fn has_unsent_request(&self) -> bool {
        self.outbox.iter().any(|message| matches!(message, Outgoing::Ping(_)))
    }

    pub(super) fn take_outbox(&mut self) -> Option<Vec<Outgoing>> {
        self.outbox.extend(self.pong.take().map(Outgoing::Pong));
        (!self.outbox.is_empty()).then(|| std::mem::take(&mut self.outbox))
    }

    /// Whether it has no request open.
    pub(super) fn is_idle(&self) -> bool {
        self.fences.is_empty()
    }

    /// Whether any of its open requests is about `topic`.
    pub(super) fn owes(&self, topic: Topic) -> bool {
        self.fences.iter().any(|fence| fence.topic == topic)
    }

    /// How many of its open requests are about `topic`.
    pub(super) fn owed(&self, topic: Topic) -> usize {
        self.fences.iter().filter(|fence| fence.topic == topic).count()
    }

    /// Whether its oldest request, which its messages answer now, is about `topic`.
    pub(super) fn is_answering(&self, topic: Topic) -> bool {
        self.fences.front().is_some_and(|fence| fence.topic == topic)
    }

    /// Takes the oldest request if the pong with `nonce` ends it.
    pub(super) fn pass_fence(&mut self, nonce: u64, now: Now) -> Option<Fence> {
        let is_ours = nonce <= self.last_nonce;
        let fence = self.fences.pop_front_if(|fence| is_ours && fence.nonce <= nonce)?;
        self.note_progress(now);
        self.pace.observe_round_trip(now.uptime.saturating_sub(fence.sent));
        Some(fence)
    }

    /// It has sent a transaction. Returns whether that was asked for.
    pub(super) fn note_transaction(&mut self, txid: Txid, now: Now) -> bool {
        let was_asked = self.fences.front_mut().is_some_and(|fence| fence.missing.remove(&txid));
        if was_asked {
            self.note_progress(now);
        }
        was_asked
    }

    pub(super) fn note_progress(&mut self, now: Now) {
        self.last_progress = self.last_progress.max(now.uptime);
        self.steps = 0;
    }

    /// So many `bytes` of its next message have come. Returns whether that is a step further.
    pub(super) fn note_unfinished(&mut self, bytes: usize, now: Now) -> bool {
        // Only the longest message counts until one proves to be an answer, so junk buys no more time.
        let steps = (bytes / STEP_BYTES).min(MAX_STEPS);
        let is_further = steps > self.steps && !self.is_idle();
        if is_further {
            (self.steps, self.last_step) = (steps, now.uptime);
        }
        is_further
    }

    pub(super) fn is_in_mid_answer(&self) -> bool {
        self.steps > 0
    }

    /// We were not listening for that long, which is not held against it.
    pub(super) fn excuse(&mut self, absence: Duration, now: Now) {
        self.last_progress = (self.last_progress + absence).min(now.uptime);
        self.last_step = (self.last_step + absence).min(now.uptime);
    }

    pub(super) fn note_unsolicited(&mut self) {
        self.unsolicited += 1;
        if self.unsolicited > MAX_UNSOLICITED {
            self.dismiss(Fault::Floods);
        }
    }

    /// How long it has kept us waiting since it last sent something that we asked for.
    pub(super) fn silence(&self, now: Now) -> Duration {
        if self.is_idle() { Duration::ZERO } else { now.uptime.saturating_sub(self.last_progress) }
    }

    pub(super) fn check_stall(&mut self, now: Now) {
        let standstill = self.silence(now).min(now.uptime.saturating_sub(self.last_step));
        if standstill > if self.is_named { NAMED_STALL } else { STRANGER_STALL } {
            self.dismiss(Fault::Stalled);
        } else if self.is_idle() && now.uptime >= self.last_progress + PING_INTERVAL {
            self.request([], Topic::Nothing, now);
        }
    }

    /// Marks it to be disconnected. The first reason stands.
    pub(super) fn dismiss(&mut self, fault: Fault) {
        self.fault.get_or_insert(fault);
    }

    pub(super) fn fault(&self) -> Option<&Fault> {
        self.fault.as_ref()
    }

    /// Who it was and why it goes, if it was dismissed.
    pub(super) fn into_dismissed(self) -> Option<(Identity, Fault)> {
        Some((self.identity, self.fault?))
    }
}
