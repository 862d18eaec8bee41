//! Whom to dial and when: named peers always, with back-off, and strangers when discovery is on.

mod discovery;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::hash::BuildHasher;
use std::time::Duration;

use bitcoin::Network;
use bitcoin::p2p::ServiceFlags;
use bloomlight_chain::Params;
use bloomlight_p2p::{PeerAddress, PeerVersion};
use rand::SeedableRng;
use rand::rngs::StdRng;
use rustc_hash::FxBuildHasher;

use self::discovery::Discovery;
use super::peer::{Peer, Peers, Witness};
use super::{Action, Fault, Now, PeerId};
use crate::address_book::{AddressBook, network_group};
use crate::{Config, ScanMode};

const FIRST_RETRY: Duration = Duration::from_millis(250);
const LAST_RETRY: Duration = Duration::from_secs(8);
/// The wait after a named peer has proved unfit or dishonest, when another is connected meanwhile.
const LONG_RETRY: Duration = Duration::from_secs(60);
/// A connection that lasts this long wipes out earlier failures.
const STABLE: Duration = Duration::from_secs(30);
/// The failures in a row at which a named peer is out of reach: one that has worked gets time to restart.
const HOPELESS_FAILURES: u32 = 2;
const HOPELESS_FAILURES_AFTER_SERVICE: u32 = 6;
/// Set by nodes whose chain has split from Bitcoin's: bit 28 for BLAKE2b, bit 27 for BIP110.
const SPLIT_CHAIN_BITS: u64 = 0b11 << 27;

/// A peer that the user named.
pub(super) struct Named {
    pub(super) address: PeerAddress,
    pub(super) last_fault: Option<Fault>,
    link: Option<PeerId>,
    retry_at: Duration,
    failures: u32,
    has_served: bool,
}

impl Named {
    fn is_unfit(&self) -> bool {
        self.last_fault.as_ref().is_some_and(Fault::is_lasting)
    }

    fn is_hopeless(&self) -> bool {
        let allowed =
            if self.has_served { HOPELESS_FAILURES_AFTER_SERVICE } else { HOPELESS_FAILURES };
        self.failures >= allowed || self.is_unfit()
    }
}

struct Dial {
    address: PeerAddress,
    started: Duration,
}

pub(super) struct Connections {
    pub(super) named: Vec<Named>,
    pub(super) book: AddressBook,
    /// Why the proxy failed, until it has worked again.
    pub(super) proxy_fault: Option<Fault>,
    /// Whether no peer is connected, as when our own network is down.
    is_alone: bool,
    discovery: Option<Discovery>,
    dials: BTreeMap<PeerId, Dial>,
    last_id: u64,
    network: Network,
    scan: ScanMode,
    cross_check: bool,
    rng: StdRng,
}

impl Connections {
    pub(super) fn new(config: &Config, params: &Params, seed: u64) -> Self {
        let addresses: BTreeSet<_> = config.peers.iter().cloned().collect();
        let named = |address| Named {
            address,
            last_fault: None,
            link: None,
            retry_at: Duration::ZERO,
            failures: 0,
            has_served: false,
        };
        Self {
            named: addresses.into_iter().map(named).collect(),
            book: AddressBook::default(),
            proxy_fault: None,
            is_alone: true,
            discovery: config.discover.then(|| Discovery::new(config, params)),
            dials: BTreeMap::new(),
            last_id: 0,
            network: params.network(),
            scan: config.scan,
            cross_check: config.cross_check,
            rng: StdRng::seed_from_u64(seed),
        }
    }

    pub(super) fn plan(&mut self, peers: &mut Peers, now: Now, actions: &mut VecDeque<Action>) {
        self.is_alone = peers.is_empty();
        for index in 0..self.named.len() {
            let named = &self.named[index];
            let due = named.retry_at
                + if named.is_unfit() && !self.is_alone { LONG_RETRY } else { Duration::ZERO };
            if named.link.is_none() && now.uptime >= due {
                self.named[index].link = Some(self.dial(named.address.clone(), now, actions));
            }
        }
        self.discover(peers, now, actions);
    }

    /// Tries the named peers again now, because somebody has just asked for a result.
    pub(super) fn hurry(&mut self, now: Now) {
        for named in self.named.iter_mut().filter(|named| named.link.is_none()) {
            (named.retry_at, named.failures, named.last_fault) = (now.uptime, 0, None);
        }
    }

    fn dial(&mut self, address: PeerAddress, now: Now, actions: &mut VecDeque<Action>) -> PeerId {
        self.last_id += 1;
        let peer = PeerId(self.last_id);
        self.dials.insert(peer, Dial { address: address.clone(), started: now.uptime });
        actions.push_back(Action::Dial { peer, address });
        peer
    }

    pub(super) fn connected(
        &mut self,
        id: PeerId,
        version: PeerVersion,
        peers: &mut Peers,
        now: Now,
        actions: &mut VecDeque<Action>,
    ) {
        let Some(Dial { address, .. }) = self.dials.remove(&id) else { return };
        tracing::debug!(peer = %address, agent = version.user_agent, encrypted = version.encrypted, "connected");
        self.proxy_fault = None;
        let is_named = self.named.iter().any(|named| named.link == Some(id));
        let fault = self.objection_to(version.services);
        let witness = match (is_named, self.cross_check) {
            (true, false) => Witness::Trusted,
            // Whoever names two peers in one network vouches for their independence.
            (true, true) => Witness::Stranger(FxBuildHasher.hash_one(&address)),
            (false, _) => Witness::Stranger(FxBuildHasher.hash_one(network_group(&address))),
        };
        let mut peer = Peer::new(id, address, is_named, witness, version, now);
        peer.fault = fault;
        if self.meet(&mut peer, now, actions) {
            peers.insert(peer);
        }
    }

    /// Why a node with these services is of no use to us.
    fn objection_to(&self, services: ServiceFlags) -> Option<Fault> {
        let has_split = matches!(self.network, Network::Bitcoin | Network::Testnet4);
        let has_blocks =
            services.has(ServiceFlags::NETWORK) || services.has(ServiceFlags::NETWORK_LIMITED);
        let (bloom, compact) =
            (services.has(ServiceFlags::BLOOM), services.has(ServiceFlags::COMPACT_FILTERS));
        match self.scan {
            _ if has_split && services.to_u64() & SPLIT_CHAIN_BITS != 0 => Some(Fault::OtherChain),
            _ if !has_blocks => Some(Fault::NoBlocks),
            ScanMode::Auto if !bloom && !compact => Some(Fault::NoBloomFilters),
            ScanMode::Bloom if !bloom => Some(Fault::NoBloomFilters),
            ScanMode::Compact if !compact => Some(Fault::NoCompactFilters),
            _ => None,
        }
    }

    /// A connection ended that never became a peer.
    pub(super) fn dial_failed(&mut self, id: PeerId, fault: Fault, now: Now) {
        self.discovery.iter_mut().for_each(|discovery| discovery.forget(id));
        if let Some(Dial { address, .. }) = self.dials.remove(&id) {
            tracing::debug!(peer = %address, "cannot connect: {fault}");
            self.note_fault(id, &address, fault, now);
        }
    }

    pub(super) fn left(&mut self, peer: &Peer, fault: Fault, now: Now) {
        self.discovery.iter_mut().for_each(|discovery| discovery.forget(peer.id));
        let has_served = peer.scan.blocks_served > 0 || now.uptime >= peer.connected_at + STABLE;
        if let Some(named) =
            self.named.iter_mut().find(|named| has_served && named.link == Some(peer.id))
        {
            named.has_served = true;
            if !fault.is_lasting() {
                named.failures = 0;
            }
        }
        self.note_fault(peer.id, &peer.address, fault, now);
    }

    fn note_fault(&mut self, id: PeerId, address: &PeerAddress, fault: Fault, now: Now) {
        if let Some(named) = self.named.iter_mut().find(|named| named.link == Some(id)) {
            named.retry_at =
                now.uptime + LAST_RETRY.min(FIRST_RETRY * (1 << named.failures.min(8)));
            (named.link, named.failures, named.last_fault) =
                (None, named.failures.saturating_add(1), Some(fault));
        } else if fault.is_misbehaviour() {
            self.book.ban(address, now.unix);
        } else if matches!(fault, Fault::Connection(bloomlight_p2p::Error::Proxy { .. })) {
            self.book.excuse(address, now.unix);
            self.proxy_fault = Some(fault);
        } else if self.is_alone && matches!(fault, Fault::Connection(_)) {
            self.book.excuse(address, now.unix);
        } else {
            self.book.postpone(
                address,
                now.unix,
                if fault.is_lasting() { discovery::SHUN_SECONDS } else { 0 },
            );
        }
    }

    /// Whether a first attempt that began by `time` is still under way.
    pub(super) fn is_dialling_since(&self, time: Duration) -> bool {
        let is_retry =
            |id| self.named.iter().any(|named| named.link == Some(id) && named.failures > 0);
        self.dials.iter().any(|(&id, dial)| dial.started <= time && !is_retry(id))
    }

    /// Whether it is time to make do with the peers that we have.
    pub(super) fn has_tried_enough(&self, peers: &Peers, now: Now) -> bool {
        self.is_exhausted(peers) || now.uptime >= STABLE && self.discovery.is_some()
    }

    /// Whether waiting is unlikely to bring any peer beyond those connected.
    pub(super) fn is_exhausted(&self, peers: &Peers) -> bool {
        let is_connected = |id| peers.get(id).is_some();
        self.named.iter().all(|named| named.is_hopeless() || named.link.is_some_and(is_connected))
            && self
                .discovery
                .as_ref()
                .is_none_or(|discovery| discovery.is_exhausted && self.dials.is_empty())
    }

    pub(super) fn is_discovering(&self) -> bool {
        self.discovery.is_some()
    }
}
