//! Finding strangers through DNS seeds and gossip, and trading poor ones for better.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::time::Duration;

use bitcoin::Network;
use bitcoin::p2p::ServiceFlags;
use bloomlight_chain::{Params, Standing};
use bloomlight_p2p::{Gossip, Host, Outgoing, PeerAddress};
use rand::SeedableRng;
use rand::rngs::StdRng;

use super::dials::Dials;
use super::objection_to;
use crate::address_book::{AddressBook, is_public, network_group};
use crate::machine::{Action, Fault, Now, Peer, PeerChains, PeerId, Peers};
use crate::{Config, ScanMode};

/// The strangers to keep connected.
const STRANGERS: usize = 4;
/// The peers with Bloom filters to look for, since only they show the mempool.
const WITH_BLOOM: usize = 2;
/// Most addresses are dead or unfit, so more are dialled than are needed.
const MAX_DIALS: usize = 8;
/// How long a stranger that proved unfit or dishonest is left alone.
const SHUN_SECONDS: u64 = 6 * 60 * 60;
/// The addresses taken from one connection: a full `getaddr` reply and some gossip.
const GOSSIP_ALLOWANCE: usize = 1_200;
/// How long a new stranger has to reach our tip.
const PROBATION: Duration = Duration::from_secs(30);
/// How long an unfit node is kept for its addresses.
const GOSSIP_WAIT: Duration = Duration::from_secs(10);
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

pub(crate) struct Discovery {
    is_on: bool,
    book: AddressBook,
    network: Network,
    scan: ScanMode,
    port: u16,
    has_proxy: bool,
    /// The network groups of the named peers, in which no stranger is dialled.
    named_groups: BTreeSet<String>,
    seeds: Vec<String>,
    /// Names to look up next, and those being looked up.
    queued: Vec<String>,
    resolving: BTreeSet<String>,
    seeded_at: Option<Duration>,
    sources: BTreeMap<PeerId, Source>,
    pick_due: Duration,
    rotation_due: Duration,
    is_exhausted: bool,
    rng: StdRng,
}

impl Discovery {
    pub(super) fn new(config: &Config, params: &Params, seed: u64) -> Self {
        let own_seeds = || params.dns_seeds().iter().map(ToString::to_string).collect();
        // The final dot keeps a resolver from trying the name under local search domains.
        let absolute = |seed: &String| format!("{}.", seed.trim_end_matches('.'));
        Self {
            is_on: config.discover,
            book: AddressBook::default(),
            network: params.network(),
            scan: config.scan,
            port: params.port(),
            has_proxy: config.proxy.is_some(),
            named_groups: config.peers.iter().map(network_group).collect(),
            seeds: config.seeds.clone().unwrap_or_else(own_seeds).iter().map(absolute).collect(),
            queued: Vec::new(),
            resolving: BTreeSet::new(),
            seeded_at: None,
            sources: BTreeMap::new(),
            pick_due: Duration::ZERO,
            rotation_due: ROTATION_INTERVAL,
            is_exhausted: false,
            rng: StdRng::seed_from_u64(seed),
        }
    }

    pub(super) fn is_on(&self) -> bool {
        self.is_on
    }

    /// Whether no further stranger will come: every seed has answered and every address was tried.
    pub(super) fn is_exhausted(&self, dials: &Dials) -> bool {
        !self.is_on || self.is_exhausted && dials.iter().len() == 0
    }

    pub(crate) fn book(&self) -> &AddressBook {
        &self.book
    }

    pub(crate) fn book_mut(&mut self) -> &mut AddressBook {
        &mut self.book
    }

    /// Holds a fault against a stranger, unless it `may_be_ours`, as when our network is down.
    pub(super) fn note_fault(
        &mut self,
        address: &PeerAddress,
        fault: &Fault,
        may_be_ours: bool,
        now: Now,
    ) {
        if fault.is_misbehaviour() {
            self.book.ban(address, now.unix);
        } else if may_be_ours {
            self.book.excuse(address, now.unix);
        } else {
            // An upload target lasts for a day. Only a named peer's owner may soon lift it for us.
            let is_lasting = fault.is_lasting() || matches!(fault, Fault::HangsUpOnBlocks);
            self.book.postpone(address, now.unix, if is_lasting { SHUN_SECONDS } else { 0 });
        }
    }

    pub(super) fn forget(&mut self, id: PeerId) {
        self.sources.remove(&id);
        self.pick_due = Duration::ZERO;
    }

    /// Notes the strangers that have served us, and lets the worst go while there are too many.
    /// Returns whether any of the rest is poor: to the scan, by lagging, or by showing no mempool.
    pub(super) fn review(
        &mut self,
        peers: &mut Peers,
        chains: &PeerChains,
        poor: &BTreeSet<PeerId>,
        now: Now,
    ) -> bool {
        // Having served wipes out earlier failures, so headers, which cost nothing, are not enough.
        let has_served = |peer: &&Peer| {
            let has_stayed = now.uptime >= peer.connected.uptime + PROBATION;
            chains[peer.id].has_answered && (has_stayed || peer.pace().blocks.per_block().is_some())
        };
        for peer in strangers(peers).filter(has_served) {
            if let Some(source) = self.sources.get_mut(&peer.id).filter(|it| !it.is_proven) {
                source.is_proven = true;
                self.book.prove(&peer.address);
            }
        }
        let is_poor = |peer: &Peer, peers: &Peers| {
            let has_bloom = |peer: &&Peer| peer.offers(ServiceFlags::BLOOM);
            let needs_bloom =
                self.scan == ScanMode::Auto && peers.iter().filter(has_bloom).count() < WITH_BLOOM;
            let lags =
                chains[peer.id].is_lagging && now.uptime >= peer.connected.uptime + PROBATION;
            poor.contains(&peer.id) || lags || needs_bloom && !has_bloom(&peer)
        };
        // Nobody goes before all have been heard, since the last to come may be the only honest one.
        let is_crowded = strangers(peers).count() > STRANGERS
            && strangers(peers).all(|peer| !chains[peer.id].is_unfinished);
        let ranks = strangers(peers).filter(|_| is_crowded).map(|peer| {
            (is_poor(peer, peers), chains[peer.id].standing != Standing::Level, peer.id)
        });
        if let Some((.., worst)) = ranks.max() {
            peers.dismiss(worst, Fault::Replaced);
        }
        strangers(peers).any(|peer| is_poor(peer, peers))
    }

    /// Dials strangers and asks the seeds, while we have too few strangers or a poor one.
    pub(super) fn plan(&mut self, peers: &Peers, has_poor: bool, dials: &mut Dials, now: Now) {
        let has_expired =
            |_: &_, it: &mut Source| it.until.is_some_and(|until| now.uptime >= until);
        for (id, _) in self.sources.extract_if(.., has_expired) {
            dials.act(Action::Disconnect(id));
        }
        let is_full = strangers(peers).count() >= STRANGERS;
        let is_content = is_full && !has_poor || !self.is_on;
        // The first seed to answer must not get to choose all our peers.
        let awaits_seeds = !self.resolving.is_empty()
            && self.seeded_at.is_some_and(|then| now.uptime < then + SEED_PATIENCE);
        let is_due = now.uptime >= if is_full { self.rotation_due } else { self.pick_due };
        self.is_exhausted &= !is_content;
        if !is_content && is_due && !awaits_seeds {
            self.pick_due = now.uptime + PICK_INTERVAL;
            self.rotation_due = now.uptime + ROTATION_INTERVAL;
            let is_dry = self.dial_strangers(peers, dials, now);
            let rest = if peers.is_empty() { LONELY_SEED_INTERVAL } else { SEED_INTERVAL };
            if (is_dry || now.uptime >= SEED_DELAY)
                && self.seeded_at.is_none_or(|then| now.uptime >= then + rest)
            {
                self.queue_seeds(now);
            }
            let awaits_gossip = self.sources.values().any(|source| source.until.is_some())
                || peers.iter().any(|peer| now.uptime < peer.connected.uptime + GOSSIP_WAIT);
            self.is_exhausted =
                is_dry && !awaits_gossip && self.queued.is_empty() && self.resolving.is_empty();
        }
        for name in self.queued.drain(..) {
            if self.has_proxy {
                dials.start(PeerAddress { host: Host::Name(name), port: self.port }, now);
            } else if self.resolving.insert(name.clone()) {
                dials.act(Action::Resolve { name, port: self.port });
            }
        }
    }

    /// Dials addresses of network groups that we are not in touch with. Returns whether none is left.
    fn dial_strangers(&mut self, peers: &Peers, dials: &mut Dials, now: Now) -> bool {
        while dials.iter().len() < MAX_DIALS {
            let dialled = dials.iter().map(|(_, address, _)| address);
            let in_use = peers.iter().map(|peer| &peer.address).chain(dialled).map(network_group);
            let groups: BTreeSet<_> = in_use.chain(self.named_groups.iter().cloned()).collect();
            let is_wanted = |address: &PeerAddress| {
                (self.has_proxy || !matches!(address.host, Host::Onion(_)))
                    && !is_bad_port(address.port)
                    && !groups.contains(&network_group(address))
            };
            let Some(address) = self.book.pick(now.unix, &mut self.rng, is_wanted) else {
                return true;
            };
            dials.start(address, now);
        }
        false
    }

    /// The first labels that ask a seed for NETWORK and WITNESS, with BLOOM or with COMPACT_FILTERS.
    fn prefixes(&self) -> &'static [&'static str] {
        match self.scan {
            ScanMode::Auto => &["xd", "x49"],
            ScanMode::Bloom => &["xd"],
            ScanMode::Compact => &["x49"],
        }
    }

    fn queue_seeds(&mut self, now: Now) {
        self.seeded_at = Some(now.uptime);
        let prefixed = |seed| self.prefixes().iter().map(move |prefix| format!("{prefix}.{seed}"));
        // Through a proxy a name gives just one node, and any node can tell us of others.
        self.queued = if self.has_proxy {
            self.seeds.clone()
        } else {
            self.seeds.iter().flat_map(prefixed).collect()
        };
    }

    /// Asks a new connection for addresses. Gives the peer back, unless that is all that it is good for.
    pub(super) fn meet(&mut self, mut peer: Peer, dials: &mut Dials, now: Now) -> Option<Peer> {
        self.pick_due = Duration::ZERO;
        let is_seed = !peer.is_named && matches!(peer.address.host, Host::Name(_));
        let is_unfit = !peer.is_named && peer.fault().is_some();
        if !self.is_on
            || matches!(peer.fault(), Some(Fault::OtherChain))
            || is_unfit && !is_seed && self.book.len() >= THIN_BOOK
        {
            return Some(peer);
        }
        let until = (is_seed || is_unfit).then_some(now.uptime + GOSSIP_WAIT);
        let (group, allowance) = (network_group(&peer.address), GOSSIP_ALLOWANCE);
        self.sources.insert(peer.id, Source { group, allowance, is_proven: false, until });
        if until.is_some() {
            self.book.postpone(&peer.address, now.unix, SHUN_SECONDS);
            dials.act(Action::Send { peer: peer.id, messages: vec![Outgoing::GetAddresses] });
            return None;
        }
        peer.send(Outgoing::GetAddresses);
        Some(peer)
    }

    pub(crate) fn resolved(&mut self, name: &str, found: &[SocketAddr]) {
        if !self.resolving.remove(name) {
            return;
        }
        self.pick_due = Duration::ZERO;
        let prefixed = name.split_once('.').filter(|(prefix, _)| self.prefixes().contains(prefix));
        let bare = prefixed.map(|(_, seed)| seed);
        // A seed that does not know a prefix answers with nothing.
        if found.is_empty() && name.starts_with(self.prefixes()[0]) {
            self.queued.extend(bare.map(str::to_owned));
        }
        for address in found {
            let address = PeerAddress { host: Host::Ip(address.ip()), port: address.port() };
            self.book.learn(bare.unwrap_or(name), address);
        }
    }

    pub(crate) fn gossip(&mut self, id: PeerId, mut gossip: Vec<Gossip>) {
        let Some(source) = self.sources.get_mut(&id) else { return };
        gossip.truncate(source.allowance);
        source.allowance -= gossip.len();
        // One address alone is the node announcing itself, ahead of its reply.
        if gossip.len() > 1 && source.until.is_some() {
            source.until = Some(Duration::ZERO);
        }
        for Gossip { address, services, .. } in gossip {
            let is_dialable = match address.host {
                Host::Ip(ip) => is_public(ip) || self.network == Network::Regtest,
                Host::Onion(_) => true,
                Host::Name(_) => false,
            };
            let is_fit = objection_to(services, self.network, self.scan).is_none();
            if is_dialable && is_fit && !is_bad_port(address.port) {
                self.book.learn(&source.group, address);
                self.pick_due = Duration::ZERO;
            }
        }
    }
}

fn strangers(peers: &Peers) -> impl Iterator<Item = &Peer> {
    peers.iter().filter(|peer| !peer.is_named)
}

/// Whether gossip about this port could turn us on another service: Core's `IsBadPort`, widened to
/// every privileged port but the web's, on which nodes listen to get past firewalls.
fn is_bad_port(port: u16) -> bool {
    const SERVICES: [u16; 22] = [
        1719, 1720, 1723, 2049, 3306, 3389, 3659, 4045, 5060, 5061, 5432, 5900, 6000, 6566, 6665,
        6666, 6667, 6668, 6669, 6697, 10080, 27017,
    ];
    port < 1024 && !matches!(port, 80 | 443) || SERVICES.contains(&port)
}
