//! Whom to dial and when: named peers always, with back-off, and strangers when discovery is on.

mod dials;
mod discovery;

use std::collections::{BTreeMap, BTreeSet};
use std::hash::BuildHasher;
use std::time::Duration;

use bitcoin::Network;
use bitcoin::p2p::ServiceFlags;
use bloomlight_chain::Params;
use bloomlight_p2p::{PeerAddress, PeerVersion};
use rustc_hash::FxBuildHasher;

use self::dials::Dials;
use self::discovery::Discovery;
use super::{Action, Fault, Identity, Now, Peer, PeerChains, PeerId, Peers, Trust};
use crate::address_book::network_group;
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
#[derive(Default)]
struct Named {
    last_fault: Option<Fault>,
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

pub(super) struct Dialer {
    named: BTreeMap<PeerAddress, Named>,
    discovery: Discovery,
    dials: Dials,
    /// Why the proxy failed, until it has worked again.
    proxy_fault: Option<Fault>,
    /// Whether no peer is connected, as when our own network is down.
    is_alone: bool,
    network: Network,
    scan: ScanMode,
    cross_check: bool,
}

impl Dialer {
    pub(super) fn new(config: &Config, params: &Params, seed: u64) -> Self {
        Self {
            named: config.peers.iter().map(|peer| (peer.clone(), Named::default())).collect(),
            discovery: Discovery::new(config, params, seed),
            dials: Dials::default(),
            proxy_fault: None,
            is_alone: true,
            network: params.network(),
            scan: config.scan,
            cross_check: config.cross_check,
        }
    }

    pub(super) fn discovery(&self) -> &Discovery {
        &self.discovery
    }

    pub(super) fn discovery_mut(&mut self) -> &mut Discovery {
        &mut self.discovery
    }

    pub(super) fn poll_action(&mut self) -> Option<Action> {
        self.dials.poll_action()
    }

    /// Dials whoever is due. `poor` are the peers that the scan would rather do without.
    pub(super) fn plan(
        &mut self,
        peers: &mut Peers,
        peer_chains: &PeerChains,
        poor: &BTreeSet<PeerId>,
        now: Now,
    ) {
        self.is_alone = peers.is_empty();
        for (address, named) in self.named.iter_mut().filter(|(_, named)| named.link.is_none()) {
            let delay =
                if named.is_unfit() && !self.is_alone { LONG_RETRY } else { Duration::ZERO };
            if now.uptime >= named.retry_at + delay {
                named.link = Some(self.dials.start(address.clone(), now));
            }
        }
        let has_poor = self.discovery.review(peers, peer_chains, poor, now);
        self.discovery.plan(peers, has_poor, &mut self.dials, now);
    }

    /// Gives the named peers a fresh start, now, because somebody has just asked for a result.
    pub(super) fn hurry(&mut self, now: Now) {
        for named in self.named.values_mut() {
            (named.retry_at, named.failures, named.last_fault) = (now.uptime, 0, None);
        }
    }

    /// The peer that a dial has become, unless it is kept only for the addresses that it knows.
    pub(super) fn connected(&mut self, id: PeerId, version: PeerVersion, now: Now) -> Option<Peer> {
        let address = self.dials.end(id)?;
        tracing::debug!(peer = %address, agent = version.user_agent, encrypted = version.encrypted, "connected");
        self.proxy_fault = None;
        let is_named = self.named_mut(id).is_some();
        let trust = match (is_named, self.cross_check) {
            (true, false) => Trust::Trusted,
            // Whoever names two peers in one network vouches for their independence.
            (true, true) => Trust::Stranger { group: FxBuildHasher.hash_one(&address) },
            (false, _) => {
                Trust::Stranger { group: FxBuildHasher.hash_one(network_group(&address)) }
            }
        };
        let uses_bloom =
            self.scan != ScanMode::Compact && version.services.has(ServiceFlags::BLOOM);
        let identity =
            Identity { id, address, version, is_named, trust, uses_bloom, connected: now };
        let mut peer = Peer::new(identity);
        if let Some(fault) = objection_to(peer.version.services, self.network, self.scan) {
            peer.dismiss(fault);
        }
        self.discovery.meet(peer, &mut self.dials, now)
    }

    /// A connection ended that never became a peer.
    pub(super) fn dial_failed(&mut self, id: PeerId, fault: Fault, now: Now) {
        self.discovery.forget(id);
        if let Some(address) = self.dials.end(id) {
            tracing::debug!(peer = %address, "cannot connect: {fault}");
            self.note_fault(id, &address, fault, now);
        }
    }

    pub(super) fn disconnect(
        &mut self,
        peer: &Identity,
        fault: Fault,
        sent_blocks: bool,
        now: Now,
    ) {
        tracing::debug!(peer = %peer.address, "disconnected: {fault}");
        self.dials.act(Action::Disconnect(peer.id));
        self.discovery.forget(peer.id);
        let has_served = sent_blocks || now.uptime >= peer.connected.uptime + STABLE;
        if has_served && let Some(named) = self.named_mut(peer.id) {
            named.has_served = true;
            if !fault.is_lasting() {
                named.failures = 0;
            }
        }
        self.note_fault(peer.id, &peer.address, fault, now);
    }

    fn named_mut(&mut self, link: PeerId) -> Option<&mut Named> {
        self.named.values_mut().find(|named| named.link == Some(link))
    }

    fn note_fault(&mut self, id: PeerId, address: &PeerAddress, fault: Fault, now: Now) {
        if let Some(named) = self.named_mut(id) {
            named.retry_at =
                now.uptime + LAST_RETRY.min(FIRST_RETRY * (1 << named.failures.min(8)));
            (named.link, named.failures, named.last_fault) =
                (None, named.failures.saturating_add(1), Some(fault));
            return;
        }
        let is_proxy = matches!(fault, Fault::Connection(bloomlight_p2p::Error::Proxy { .. }));
        let may_be_ours = is_proxy || self.is_alone && matches!(fault, Fault::Connection(_));
        self.discovery.note_fault(address, &fault, may_be_ours, now);
        if is_proxy {
            self.proxy_fault = Some(fault);
        }
    }

    /// When the oldest dial that is still under way began, not counting retries.
    pub(super) fn dialling_since(&self) -> Option<Duration> {
        let is_retry =
            |id| self.named.values().any(|named| named.link == Some(id) && named.failures > 0);
        self.dials.iter().filter(|(id, ..)| !is_retry(*id)).map(|(.., began)| began).min()
    }

    /// Whether it is time to make do with the peers that we have.
    pub(super) fn has_tried_enough(&self, peers: &Peers, now: Now) -> bool {
        self.is_exhausted(peers) || now.uptime >= STABLE && self.discovery.is_on()
    }

    /// Whether waiting is unlikely to bring any peer beyond those connected.
    pub(super) fn is_exhausted(&self, peers: &Peers) -> bool {
        let is_connected = |id| peers.get(id).is_some();
        self.named.values().all(|named| named.is_hopeless() || named.link.is_some_and(is_connected))
            && self.discovery.is_exhausted(&self.dials)
    }

    /// The named peers that are not connected, each with what last went wrong.
    pub(super) fn absent(
        &self,
        peers: &Peers,
    ) -> impl Iterator<Item = (&PeerAddress, Option<&Fault>)> {
        let named = self.named.iter().map(|(address, named)| (address, named.last_fault.as_ref()));
        named.filter(|(address, _)| peers.iter().all(|peer| peer.address != **address))
    }

    /// What has gone wrong with those and with the proxy, in words.
    pub(super) fn faults(&self, peers: &Peers) -> Vec<String> {
        let named = self.absent(peers);
        let named =
            named.filter_map(|(address, fault)| Some(format!("peer {address}: {}", fault?)));
        named.chain(self.proxy_fault.iter().map(ToString::to_string)).collect()
    }
}

/// Why a node with these services is of no use to us.
fn objection_to(services: ServiceFlags, network: Network, scan: ScanMode) -> Option<Fault> {
    let has_split = matches!(network, Network::Bitcoin | Network::Testnet4);
    let has_blocks =
        services.has(ServiceFlags::NETWORK) || services.has(ServiceFlags::NETWORK_LIMITED);
    let (bloom, compact) =
        (services.has(ServiceFlags::BLOOM), services.has(ServiceFlags::COMPACT_FILTERS));
    match scan {
        _ if has_split && services.to_u64() & SPLIT_CHAIN_BITS != 0 => Some(Fault::OtherChain),
        _ if !has_blocks => Some(Fault::NoBlocks),
        ScanMode::Auto if !bloom && !compact => Some(Fault::NoBloomFilters),
        ScanMode::Bloom if !bloom => Some(Fault::NoBloomFilters),
        ScanMode::Compact if !compact => Some(Fault::NoCompactFilters),
        _ => None,
    }
}
