//! Finding strangers through DNS seeds and gossip, and trading poor ones for better.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::net::SocketAddr;
use std::time::Duration;

use bitcoin::Network;
use bitcoin::p2p::ServiceFlags;
use bloomlight_chain::Params;
use bloomlight_p2p::{Gossip, Host, Outgoing, PeerAddress};

use super::Connections;
use crate::address_book::{is_public, network_group};
use crate::machine::peer::{Peer, Peers};
use crate::machine::{Action, Fault, Now, PeerId};
use crate::{Config, ScanMode};

/// The strangers to keep connected.
const STRANGERS: usize = 4;
/// The peers with Bloom filters to look for, since only they show the mempool.
const WITH_BLOOM: usize = 2;
/// Most addresses are dead or unfit, so more are dialled than are needed.
const MAX_DIALS: usize = 8;
/// How long a stranger that proved unfit or dishonest is left alone.
pub(super) const SHUN_SECONDS: u64 = 6 * 60 * 60;
/// The addresses taken from one connection: a full `getaddr` reply and some gossip.
const GOSSIP_ALLOWANCE: usize = 1_200;
/// How long an unfit node is kept for its addresses.
const INFORMANT_TIME: Duration = Duration::from_secs(10);
/// The book's size below which unfit nodes are worth asking.
const THIN_BOOK: usize = 200;
/// How long the stored addresses get before seeds are asked, and how long seeds are then left alone.
const SEED_DELAY: Duration = Duration::from_secs(10);
const SEED_INTERVAL: Duration = Duration::from_secs(5 * 60);
const LONELY_SEED_INTERVAL: Duration = Duration::from_secs(30);
/// How long the slower seeds are waited for.
const SEED_PATIENCE: Duration = Duration::from_secs(2);
const PICK_INTERVAL: Duration = Duration::from_secs(1);
/// How often more strangers are tried when we have enough, but some are poor.
const ROTATION_INTERVAL: Duration = Duration::from_secs(10);

/// A connection whose gossip we take.
struct Source {
    group: String,
    allowance: usize,
    is_proven: bool,
    /// Set for a node that is of use only for its addresses: when to hang up.
    until: Option<Duration>,
}

pub(super) struct Discovery {
    /// Whether every seed has answered and no address is left to try.
    pub(super) is_exhausted: bool,
    seeds: Vec<String>,
    port: u16,
    has_proxy: bool,
    /// The service bits to ask seeds for, as a name's first label.
    prefixes: &'static [&'static str],
    /// Names to look up next, and those being looked up.
    queued: Vec<String>,
    resolving: BTreeSet<String>,
    seeded_at: Option<Duration>,
    sources: BTreeMap<PeerId, Source>,
    pick_due: Duration,
    rotation_due: Duration,
}

impl Discovery {
    pub(super) fn new(config: &Config, params: &Params) -> Self {
        let own_seeds = || params.dns_seeds().iter().map(ToString::to_string).collect();
        Self {
            is_exhausted: false,
            seeds: config.seeds.clone().unwrap_or_else(own_seeds),
            port: params.port(),
            has_proxy: config.proxy.is_some(),
            // NETWORK and WITNESS, with BLOOM or with COMPACT_FILTERS.
            prefixes: match config.scan {
                ScanMode::Auto => &["xd", "x49"],
                ScanMode::Bloom => &["xd"],
                ScanMode::Compact => &["x49"],
            },
            queued: Vec::new(),
            resolving: BTreeSet::new(),
            seeded_at: None,
            sources: BTreeMap::new(),
            pick_due: Duration::ZERO,
            rotation_due: ROTATION_INTERVAL,
        }
    }

    pub(super) fn forget(&mut self, id: PeerId) {
        self.sources.remove(&id);
        self.pick_due = Duration::ZERO;
    }

    fn queue_seeds(&mut self, now: Now) {
        self.seeded_at = Some(now.uptime);
        // A proxy gives us one node for a name, which any node can serve as well as a filtered one.
        let prefixed = |seed| self.prefixes.iter().map(move |prefix| format!("{prefix}.{seed}"));
        self.queued = if self.has_proxy {
            self.seeds.clone()
        } else {
            self.seeds.iter().flat_map(prefixed).collect()
        };
    }
}

impl Connections {
    pub(super) fn discover(&mut self, peers: &mut Peers, now: Now, actions: &mut VecDeque<Action>) {
        let Some(mut discovery) = self.discovery.take() else { return };
        for (id, _) in discovery
            .sources
            .extract_if(.., |_, source| source.until.is_some_and(|until| now.uptime >= until))
        {
            actions.push_back(Action::Disconnect(id));
        }
        self.review_strangers(&mut discovery, peers);
        let strangers = || peers.iter().filter(|peer| !peer.is_named);
        let is_full = strangers().count() >= STRANGERS;
        let is_content = is_full && !strangers().any(|peer| self.is_poor(peer, peers));
        // The first seed to answer must not get to choose all our peers.
        let awaits_seeds = !discovery.resolving.is_empty()
            && discovery.seeded_at.is_some_and(|then| now.uptime < then + SEED_PATIENCE);
        let is_due =
            now.uptime >= if is_full { discovery.rotation_due } else { discovery.pick_due };
        discovery.is_exhausted &= !is_content;
        if !is_content && is_due && !awaits_seeds {
            (discovery.pick_due, discovery.rotation_due) =
                (now.uptime + PICK_INTERVAL, now.uptime + ROTATION_INTERVAL);
            let is_dry = self.dial_strangers(&discovery, peers, now, actions);
            let rest = if self.is_alone { LONELY_SEED_INTERVAL } else { SEED_INTERVAL };
            if (is_dry || now.uptime >= SEED_DELAY)
                && discovery.seeded_at.is_none_or(|then| now.uptime >= then + rest)
            {
                discovery.queue_seeds(now);
            }
            let is_listening = discovery.sources.values().any(|source| source.until.is_some())
                || peers.iter().any(|peer| now.uptime < peer.connected_at + INFORMANT_TIME);
            discovery.is_exhausted = is_dry
                && !is_listening
                && discovery.queued.is_empty()
                && discovery.resolving.is_empty();
        }
        for name in std::mem::take(&mut discovery.queued) {
            if discovery.has_proxy {
                self.dial(
                    PeerAddress { host: Host::Name(name), port: discovery.port },
                    now,
                    actions,
                );
            } else if discovery.resolving.insert(name.clone()) {
                actions.push_back(Action::Resolve { name, port: discovery.port });
            }
        }
        self.discovery = Some(discovery);
    }

    /// Notes the strangers that have served us, and lets the worst go while there are too many.
    fn review_strangers(&mut self, discovery: &mut Discovery, peers: &mut Peers) {
        let strangers = || peers.iter().filter(|peer| !peer.is_named);
        for peer in strangers().filter(|peer| peer.headers.has_answered) {
            if discovery
                .sources
                .get_mut(&peer.id)
                .is_some_and(|source| !std::mem::replace(&mut source.is_proven, true))
            {
                self.book.prove(&peer.address);
            }
        }
        // Nobody goes before all have been heard, since the last to come may be the only honest one.
        let is_crowded = strangers().count() > STRANGERS
            && strangers().all(|peer| !peer.headers.is_unfinished(true));
        let worst = strangers()
            .filter(|_| is_crowded)
            .max_by_key(|peer| (self.is_poor(peer, peers), !peer.headers.is_level, peer.id));
        if let Some(id) = worst.map(|peer| peer.id) {
            peers.dismiss(id, Fault::Replaced);
        }
    }

    /// Whether the scan or the header sync has found a peer wanting, or it shows no mempool and few others do.
    fn is_poor(&self, peer: &Peer, peers: &Peers) -> bool {
        let has_bloom = |peer: &&Peer| peer.offers(ServiceFlags::BLOOM);
        let needs_bloom =
            self.scan == ScanMode::Auto && peers.iter().filter(has_bloom).count() < WITH_BLOOM;
        peer.scan.is_poor || peer.headers.is_poor || needs_bloom && !has_bloom(&peer)
    }

    /// Dials addresses of network groups that we are not in touch with. Returns whether none is left.
    fn dial_strangers(
        &mut self,
        discovery: &Discovery,
        peers: &Peers,
        now: Now,
        actions: &mut VecDeque<Action>,
    ) -> bool {
        while self.dials.len() < MAX_DIALS {
            let in_use = (peers.iter().map(|peer| &peer.address))
                .chain(self.dials.values().map(|dial| &dial.address))
                .chain(self.named.iter().map(|named| &named.address));
            let groups: BTreeSet<_> = in_use.map(network_group).collect();
            let is_wanted = |address: &PeerAddress| {
                (discovery.has_proxy || !matches!(address.host, Host::Onion(_)))
                    && !groups.contains(&network_group(address))
            };
            let Some(address) = self.book.pick(now.unix, &mut self.rng, is_wanted) else {
                return true;
            };
            self.dial(address, now, actions);
        }
        false
    }

    /// Asks a new connection for addresses. Returns false if that is all that it is good for.
    pub(super) fn meet(
        &mut self,
        peer: &mut Peer,
        now: Now,
        actions: &mut VecDeque<Action>,
    ) -> bool {
        let Some(discovery) = &mut self.discovery else { return true };
        discovery.pick_due = Duration::ZERO;
        let mut source = Source {
            group: network_group(&peer.address),
            allowance: GOSSIP_ALLOWANCE,
            is_proven: false,
            until: None,
        };
        let is_seed = !peer.is_named && matches!(peer.address.host, Host::Name(_));
        let is_unfit = !peer.is_named && peer.fault.is_some();
        if matches!(peer.fault, Some(Fault::OtherChain))
            || is_unfit && !is_seed && self.book.len() >= THIN_BOOK
        {
            return true;
        }
        if is_seed || is_unfit {
            self.book.postpone(&peer.address, now.unix, SHUN_SECONDS);
            source.until = Some(now.uptime + INFORMANT_TIME);
            discovery.sources.insert(peer.id, source);
            actions
                .push_back(Action::Send { peer: peer.id, messages: vec![Outgoing::GetAddresses] });
            return false;
        }
        discovery.sources.insert(peer.id, source);
        peer.send(Outgoing::GetAddresses);
        true
    }

    pub(in crate::machine) fn resolved(&mut self, name: &str, addresses: &[SocketAddr]) {
        let Some(discovery) =
            self.discovery.as_mut().filter(|discovery| discovery.resolving.contains(name))
        else {
            return;
        };
        discovery.resolving.remove(name);
        discovery.pick_due = Duration::ZERO;
        let bare = name
            .split_once('.')
            .filter(|(prefix, _)| discovery.prefixes.contains(prefix))
            .map(|(_, seed)| seed);
        // A seed that does not know a prefix answers with nothing.
        if addresses.is_empty() && name.starts_with(discovery.prefixes[0]) {
            discovery.queued.extend(bare.map(str::to_owned));
        }
        for address in addresses {
            self.book.learn(
                bare.unwrap_or(name),
                PeerAddress { host: Host::Ip(address.ip()), port: address.port() },
            );
        }
    }

    pub(in crate::machine) fn gossip(&mut self, id: PeerId, mut gossip: Vec<Gossip>) {
        let Some(source) =
            self.discovery.as_mut().and_then(|discovery| discovery.sources.get_mut(&id))
        else {
            return;
        };
        gossip.truncate(source.allowance);
        source.allowance -= gossip.len();
        // One address alone is the node announcing itself, ahead of its reply.
        if gossip.len() > 1 && source.until.is_some() {
            source.until = Some(Duration::ZERO);
        }
        let group = source.group.clone();
        for Gossip { address, services, .. } in gossip {
            let is_dialable = match address.host {
                Host::Ip(ip) => is_public(ip) || self.network == Network::Regtest,
                Host::Onion(_) => true,
                Host::Name(_) => false,
            };
            if is_dialable && address.port != 0 && self.objection_to(services).is_none() {
                self.book.learn(&group, address);
                self.discovery.iter_mut().for_each(|discovery| discovery.pick_due = Duration::ZERO);
            }
        }
    }
}
