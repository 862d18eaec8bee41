//! A connected peer, and the requests that it has yet to answer.
//!
//! A node answers in order and meets many requests with silence, so each request is followed by a
//! ping. Its pong is a fence: what has not come by then is not coming.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;
use std::time::Duration;

use bitcoin::Txid;
use bitcoin::p2p::ServiceFlags;
use bloomlight_chain::{BlockId, Chain};
use bloomlight_p2p::{Outgoing, PeerAddress, PeerVersion};

use super::filters::Loaded;
use super::headers::HeaderSync;
use super::mempool::Relay;
use super::pace::Pace;
use super::scanner::{BlockAsk, ScanRecord, ScreenAsk};
use super::{Fault, Now};

/// How long a peer may leave its oldest request without any progress.
const NAMED_STALL: Duration = Duration::from_secs(45);
const STRANGER_STALL: Duration = Duration::from_secs(20);
/// How often an idle peer is pinged, so that a dead link shows.
const PING_INTERVAL: Duration = Duration::from_secs(15);
/// The blocks that a pruned node promises to keep (BIP159).
const PRUNED_DEPTH: u32 = 288;
/// Blocks and filters that nobody asked for, beyond which a peer is dropped.
const MAX_UNSOLICITED: u32 = 1_000;
/// A node that is still syncing asks for about 9,000 sat/vB, so as to be sent nothing.
const SYNCING_FEE_FILTER: u64 = 5_000_000;

/// Names one connection. A reconnect gets a new one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PeerId(pub(super) u64);

/// How much a peer's word on what a block does not hold is worth.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Witness {
    /// Enough alone.
    Trusted,
    /// Enough together with that of a stranger with another number.
    Stranger(u64),
}

impl Witness {
    /// Whether these words together are enough.
    pub(super) fn suffice(witnesses: impl IntoIterator<Item = Self>) -> bool {
        let mut first = None;
        witnesses
            .into_iter()
            .any(|witness| witness == Self::Trusted || *first.get_or_insert(witness) != witness)
    }
}

/// What a request is to bring.
pub(super) enum Expect {
    Nothing,
    Headers {
        is_answered: bool,
    },
    Stretch {
        is_answered: bool,
    },
    Blocks(BlockAsk),
    Screening(Box<ScreenAsk>),
    /// Each holds those that have not come yet.
    Transactions(BTreeSet<Txid>),
    Poll(BTreeSet<Txid>),
    FeeBlocks(VecDeque<BlockId>),
}

pub(super) struct Awaited {
    nonce: u64,
    pub(super) sent: Duration,
    pub(super) what: Expect,
}

pub(super) struct Peer {
    pub(super) id: PeerId,
    pub(super) address: PeerAddress,
    pub(super) is_named: bool,
    pub(super) witness: Witness,
    pub(super) version: PeerVersion,
    pub(super) connected_at: Duration,
    /// The seconds by which our clock was ahead of its clock.
    pub(super) clock_lead: u32,
    pub(super) fee_filter: Option<u64>,
    /// Whether it has ever said that it is syncing, so that the height that it gave says little.
    pub(super) was_syncing: bool,
    /// The ping to answer. Only the newest counts, so a flood of them queues nothing.
    pub(super) pong: Option<u64>,
    pub(super) fault: Option<Fault>,
    pub(super) headers: HeaderSync,
    pub(super) pace: Pace,
    pub(super) loaded: Loaded,
    pub(super) scan: ScanRecord,
    pub(super) relay: Relay,
    outbox: Vec<Outgoing>,
    awaited: VecDeque<Awaited>,
    last_nonce: u64,
    last_progress: Duration,
    unsolicited: u32,
}

impl Peer {
    pub(super) fn new(
        id: PeerId,
        address: PeerAddress,
        is_named: bool,
        witness: Witness,
        version: PeerVersion,
        now: Now,
    ) -> Self {
        let lead = version.time.map_or(0, |time| now.unix.saturating_sub(time));
        let mut peer = Self {
            id,
            address,
            is_named,
            witness,
            clock_lead: lead.try_into().unwrap_or(u32::MAX),
            was_syncing: false,
            version,
            connected_at: now.uptime,
            fee_filter: None,
            pong: None,
            fault: None,
            headers: HeaderSync::default(),
            pace: Pace::default(),
            loaded: Loaded::Nothing,
            scan: ScanRecord::default(),
            relay: Relay::default(),
            outbox: Vec::new(),
            awaited: VecDeque::new(),
            last_nonce: 0,
            last_progress: now.uptime,
            unsolicited: 0,
        };
        peer.request([Outgoing::SendHeaders], Expect::Nothing, now.uptime);
        peer
    }

    pub(super) fn offers(&self, service: ServiceFlags) -> bool {
        self.version.services.has(service)
    }

    /// The heights of our chain whose blocks it can be asked for.
    pub(super) fn holds(&self, chain: &Chain) -> Range<u32> {
        let shown = chain.shared_height(&self.headers.follower);
        let pruned_below = shown.max(self.version.height).saturating_sub(PRUNED_DEPTH - 1);
        (if self.offers(ServiceFlags::NETWORK) { 0 } else { pruned_below })..shown + 1
    }

    pub(super) fn set_fee_filter(&mut self, rate: u64) {
        self.fee_filter = Some(rate);
        self.was_syncing |= self.is_syncing();
    }

    pub(super) fn is_syncing(&self) -> bool {
        self.fee_filter.is_some_and(|rate| rate >= SYNCING_FEE_FILTER)
    }

    /// The lowest fee rate that it takes, in sat/kvB.
    pub(super) fn fee_floor(&self) -> Option<u64> {
        self.fee_filter.filter(|_| !self.is_syncing())
    }

    pub(super) fn send(&mut self, message: Outgoing) {
        self.outbox.push(message);
    }

    /// Sends `messages` with a fence after them.
    pub(super) fn request(
        &mut self,
        messages: impl IntoIterator<Item = Outgoing>,
        what: Expect,
        now: Duration,
    ) {
        if self.awaited.is_empty() {
            self.last_progress = now;
        }
        self.last_nonce += 1;
        self.outbox.extend(messages);
        self.outbox.push(Outgoing::Ping(self.last_nonce));
        self.awaited.push_back(Awaited { nonce: self.last_nonce, sent: now, what });
    }

    pub(super) fn has_unsent_request(&self) -> bool {
        self.outbox.iter().any(|message| matches!(message, Outgoing::Ping(_)))
    }

    pub(super) fn take_outbox(&mut self) -> Option<Vec<Outgoing>> {
        self.outbox.extend(self.pong.take().map(Outgoing::Pong));
        (!self.outbox.is_empty()).then(|| std::mem::take(&mut self.outbox))
    }

    /// The open requests, oldest first.
    pub(super) fn awaited(&self) -> impl Iterator<Item = &Expect> {
        self.awaited.iter().map(|awaited| &awaited.what)
    }

    /// The request that it is answering now.
    pub(super) fn answering(&mut self) -> Option<&mut Expect> {
        self.awaited.front_mut().map(|awaited| &mut awaited.what)
    }

    pub(super) fn expects_fee_block(&self) -> bool {
        matches!(self.awaited().next(), Some(Expect::FeeBlocks(_)))
    }

    /// Takes the oldest request if the pong with `nonce` ends it.
    pub(super) fn pass_fence(&mut self, nonce: u64, now: Now) -> Option<Awaited> {
        let is_ours = nonce <= self.last_nonce;
        let done = self.awaited.pop_front_if(|awaited| is_ours && awaited.nonce <= nonce)?;
        self.note_progress(now);
        Some(done)
    }

    pub(super) fn note_progress(&mut self, now: Now) {
        self.last_progress = self.last_progress.max(now.uptime);
    }

    /// We were not listening for that long, which is not held against it.
    pub(super) fn excuse(&mut self, absence: Duration, now: Now) {
        self.last_progress = (self.last_progress + absence).min(now.uptime);
    }

    pub(super) fn note_unsolicited(&mut self) {
        self.unsolicited += 1;
        if self.unsolicited > MAX_UNSOLICITED {
            self.dismiss(Fault::Floods);
        }
    }

    /// How long it has kept us waiting since it last sent something that we asked for.
    pub(super) fn silence(&self, now: Now) -> Duration {
        if self.awaited.is_empty() {
            Duration::ZERO
        } else {
            now.uptime.saturating_sub(self.last_progress)
        }
    }

    /// How long ago its oldest open request was sent.
    pub(super) fn oldest_wait(&self, now: Now) -> Duration {
        self.awaited.front().map_or(Duration::ZERO, |oldest| now.uptime.saturating_sub(oldest.sent))
    }

    pub(super) fn check_stall(&mut self, now: Now) {
        if self.silence(now) > if self.is_named { NAMED_STALL } else { STRANGER_STALL } {
            self.dismiss(Fault::Stalled);
        } else if self.awaited.is_empty() && now.uptime >= self.last_progress + PING_INTERVAL {
            self.request([], Expect::Nothing, now.uptime);
        }
    }

    /// Marks it to be disconnected. The first reason stands.
    pub(super) fn dismiss(&mut self, fault: Fault) {
        self.fault.get_or_insert(fault);
    }

    pub(super) fn explain_closing(&self, error: bloomlight_p2p::Error) -> Fault {
        let was_asked = self.awaited().any(|expected| matches!(expected, Expect::Blocks(_)));
        if was_asked && self.scan.blocks_served == 0 && error == bloomlight_p2p::Error::Closed {
            Fault::HangsUpOnBlocks
        } else {
            Fault::Connection(error)
        }
    }
}

/// The connected peers, oldest first.
#[derive(Default)]
pub(super) struct Peers(BTreeMap<PeerId, Peer>);

impl Peers {
    pub(super) fn insert(&mut self, peer: Peer) {
        self.0.insert(peer.id, peer);
    }

    pub(super) fn get(&self, id: PeerId) -> Option<&Peer> {
        self.0.get(&id)
    }

    pub(super) fn get_mut(&mut self, id: PeerId) -> Option<&mut Peer> {
        self.0.get_mut(&id)
    }

    pub(super) fn ids(&self) -> Vec<PeerId> {
        self.iter().map(|peer| peer.id).collect()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.iter().next().is_none()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Peer> + Clone {
        self.0.values().filter(|peer| peer.fault.is_none())
    }

    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = &mut Peer> {
        self.0.values_mut().filter(|peer| peer.fault.is_none())
    }

    /// Whether the peers that are `able` together have a word that is enough.
    pub(super) fn suffice(&self, able: impl Fn(&Peer) -> bool) -> bool {
        Witness::suffice(self.iter().filter(|peer| able(peer)).map(|peer| peer.witness))
    }

    /// The lowest block that enough peers hold, if they are pruned.
    pub(super) fn lowest_held(&self, chain: &Chain) -> Option<u32> {
        let floors = self.iter().map(|peer| peer.holds(chain).start);
        let is_enough = |&floor: &u32| self.suffice(|peer| peer.holds(chain).start <= floor);
        floors.filter(is_enough).min().filter(|&floor| floor > 1)
    }

    pub(super) fn dismiss(&mut self, id: PeerId, fault: Fault) {
        if let Some(peer) = self.get_mut(id) {
            peer.dismiss(fault);
        }
    }

    pub(super) fn take_faulty(&mut self) -> Option<(Peer, Fault)> {
        let (_, mut peer) = self.0.extract_if(.., |_, peer| peer.fault.is_some()).next()?;
        let fault = peer.fault.take()?;
        Some((peer, fault))
    }
}
