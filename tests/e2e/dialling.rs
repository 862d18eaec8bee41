//! Whom the state machine would dial on a public network. It has no sockets, so nobody is.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use bitcoin::Network;
use bitcoin::p2p::ServiceFlags;
use bloomlight_node::Config;
use bloomlight_node::chain::{Chain, Params};
use bloomlight_node::machine::{Action, Machine, Now, PeerId};
use bloomlight_node::p2p::{Error, Gossip, Incoming, PeerAddress, PeerVersion};
use bloomlight_node::wallet::Store;
use bloomlight_tests::full_node;

use crate::support::embedded::discovering;
use crate::support::gossip::ONION;

/// Where the first peer of each test is.
const FIRST: &str = "5.5.5.5:8333";
const UNREACHABLE: [&str; 12] = [
    "127.0.0.1:8333",
    "10.0.0.1:8333",
    "172.16.0.1:8333",
    "192.168.1.1:8333",
    "169.254.1.1:8333",
    "100.64.0.1:8333",
    "0.0.0.0:8333",
    "224.0.0.1:8333",
    "[::1]:8333",
    "[fd00::1]:8333",
    "[fe80::1]:8333",
    "[::ffff:10.0.0.2]:8333",
];

/// A machine, and a clock that moves only when told to.
struct Rig {
    machine: Machine,
    now: Now,
    /// What the seeds answer.
    seeded: Vec<SocketAddr>,
    lookups: usize,
    disconnected: Vec<PeerId>,
}

impl Rig {
    fn new(network: Network, config: Config, seeded: &[&str]) -> Self {
        let now = Now { uptime: Duration::ZERO, unix: 1_800_000_000 };
        let (store, chain) = (Store::in_memory(network, 0), Chain::in_memory(Params::new(network)));
        let machine = Machine::new(config, store.unwrap(), chain, 1, now).unwrap();
        let seeded = seeded.iter().map(|address| address.parse().unwrap()).collect();
        Self { machine, now, seeded, lookups: 0, disconnected: Vec::new() }
    }

    /// A machine that has connected to [`FIRST`], which offers `services`.
    fn connected(network: Network, config: Config, services: ServiceFlags) -> (Self, PeerId) {
        let mut rig = Self::new(network, config, &[FIRST]);
        let [(peer, _)] = rig.dials().try_into().unwrap();
        rig.accept(peer, services);
        (rig, peer)
    }

    fn accept(&mut self, peer: PeerId, services: ServiceFlags) {
        let user_agent = String::new();
        let version = PeerVersion {
            services,
            height: 0,
            time: None,
            user_agent,
            relays: true,
            encrypted: true,
        };
        self.machine.handle_connected(peer, version, self.now);
    }

    fn gossip(&mut self, peer: PeerId, services: ServiceFlags, addresses: &[impl ToString]) {
        let time = self.now.unix as u32;
        let entry = |text: String| Gossip { address: text.parse().unwrap(), services, time };
        let entries = addresses.iter().map(ToString::to_string).map(entry).collect();
        self.machine.handle_message(peer, Incoming::Addresses(entries), self.now).unwrap();
    }

    fn wait(&mut self, seconds: u64) {
        self.now.uptime += Duration::from_secs(seconds);
        self.now.unix += seconds;
    }

    /// Advances until nothing more happens, and returns the dials that were begun.
    fn dials(&mut self) -> Vec<(PeerId, PeerAddress)> {
        let mut dials = Vec::new();
        loop {
            self.machine.advance(self.now).unwrap();
            let actions = Vec::from_iter(std::iter::from_fn(|| self.machine.poll_action()));
            if actions.is_empty() {
                return dials;
            }
            for action in actions {
                match action {
                    Action::Dial { peer, address } => dials.push((peer, address)),
                    Action::Resolve { name, .. } => {
                        self.lookups += 1;
                        self.machine.handle_resolved(&name, &self.seeded);
                    }
                    Action::Disconnect(peer) => self.disconnected.push(peer),
                    Action::Send { .. } => {}
                }
            }
        }
    }

    /// Fails every dial until no more come, and returns where they went, in order.
    fn refuse_all(&mut self) -> Vec<String> {
        let mut refused = Vec::new();
        while let dials = self.dials()
            && !dials.is_empty()
        {
            for (peer, address) in dials {
                self.machine.handle_closed(peer, Error::TimedOut, self.now);
                refused.push(address.to_string());
            }
        }
        refused
    }

    fn is_banned(&self, address: &str) -> bool {
        self.machine.address_book().is_banned(&address.parse().unwrap(), self.now.unix)
    }
}

fn split_chain() -> ServiceFlags {
    full_node() | ServiceFlags::from(1 << 28)
}

#[test]
fn gossiped_private_addresses_are_dialled_on_regtest_alone() {
    for network in [Network::Bitcoin, Network::Testnet, Network::Testnet4, Network::Signet] {
        let (mut rig, peer) = Rig::connected(network, discovering(), full_node());
        rig.gossip(peer, full_node(), &UNREACHABLE);
        rig.gossip(peer, full_node(), &["6.6.6.6:8333"]);
        assert_eq!(rig.refuse_all(), ["6.6.6.6:8333"], "on {network}");
    }
    let (mut rig, peer) = Rig::connected(Network::Regtest, discovering(), full_node());
    rig.gossip(peer, full_node(), &UNREACHABLE[..1]);
    assert_eq!(rig.refuse_all(), UNREACHABLE[..1]);
}

#[test]
fn a_gossiped_onion_is_left_alone_without_a_proxy() {
    let (mut rig, peer) = Rig::connected(Network::Testnet4, discovering(), full_node());
    rig.gossip(peer, full_node(), &[ONION, "6.6.6.6:8333"]);
    assert_eq!(rig.refuse_all(), ["6.6.6.6:8333"]);
}

#[test]
fn with_a_named_peer_nothing_else_is_dialled_or_looked_up() {
    let config = Config { peers: vec![FIRST.parse().unwrap()], ..Config::default() };
    let (mut rig, peer) = Rig::connected(Network::Testnet4, config, full_node());
    rig.gossip(peer, full_node(), &["6.6.6.6:8333"]);
    rig.machine.handle_closed(peer, Error::Closed, rig.now);
    assert!(rig.dials().is_empty());
    for _ in 0..20 {
        rig.wait(60);
        assert_eq!(rig.refuse_all(), [FIRST]);
    }
    assert_eq!(rig.lookups, 0);
}

#[test]
fn strangers_come_from_different_network_groups() {
    let seeded = [
        "6.6.1.1:8333",
        "6.6.2.2:8333",
        "6.6.3.3:8334",
        "7.7.1.1:8333",
        "7.7.2.2:8333",
        "8.9.1.1:8333",
    ];
    let dials = Rig::new(Network::Testnet4, discovering(), &seeded).dials();
    let mut groups = Vec::from_iter(dials.iter().map(|dial| dial.1.to_string()[..3].to_owned()));
    groups.sort();
    assert_eq!(groups, ["6.6", "7.7", "8.9"]);
}

#[test]
fn one_source_can_neither_fill_the_address_book_nor_crowd_out_another() {
    let mut rig = Rig::new(Network::Testnet4, discovering(), &[FIRST, "6.6.6.6:8333"]);
    let [(loud, _), (quiet, _)] = rig.dials().try_into().unwrap();
    rig.accept(loud, full_node());
    rig.accept(quiet, full_node());
    rig.gossip(quiet, full_node(), &["7.7.7.7:8333"]);
    for round in 0..10 {
        let address =
            |n: u32| SocketAddr::from((Ipv4Addr::from((20 << 24) + (n << 16) + round), 8333));
        rig.gossip(loud, full_node(), &Vec::from_iter((0..1_000).map(address)));
    }
    let dialled = rig.refuse_all();
    assert!(dialled.len() < 1_000, "{} addresses were kept", dialled.len());
    assert!(dialled[..20].contains(&"7.7.7.7:8333".to_owned()), "{dialled:?}");
}

#[test]
fn a_node_of_a_split_chain_is_dropped_unheard_but_not_banned() {
    for network in [Network::Bitcoin, Network::Testnet4] {
        let (mut rig, peer) = Rig::connected(network, discovering(), split_chain());
        assert!(rig.dials().is_empty());
        assert_eq!(rig.disconnected, [peer]);
        rig.gossip(peer, full_node(), &["6.6.6.6:8333"]);
        rig.wait(600);
        assert_eq!(rig.refuse_all(), [""; 0]);
        assert!(!rig.is_banned(FIRST));
    }
}

#[test]
fn a_named_node_of_a_split_chain_is_said_to_be_one() {
    let config = Config { peers: vec![FIRST.parse().unwrap()], ..Config::default() };
    let (mut rig, _) = Rig::connected(Network::Bitcoin, config, split_chain());
    rig.dials();
    let status = rig.machine.status(rig.now);
    assert!(status.stuck && status.waiting.as_ref().unwrap().contains("split"), "{status:?}");
}

#[test]
fn nodes_said_to_be_of_a_split_chain_are_not_dialled() {
    let (mut rig, peer) = Rig::connected(Network::Testnet4, discovering(), full_node());
    rig.gossip(peer, split_chain(), &["7.7.7.7:8333"]);
    rig.gossip(peer, full_node(), &["6.6.6.6:8333"]);
    assert_eq!(rig.refuse_all(), ["6.6.6.6:8333"]);
}

#[test]
fn a_silent_stranger_is_dropped_but_not_banned() {
    let (mut rig, peer) = Rig::connected(Network::Testnet4, discovering(), full_node());
    rig.wait(5);
    rig.dials();
    assert_eq!(rig.disconnected, []);
    rig.wait(60);
    rig.dials();
    assert_eq!(rig.disconnected, [peer]);
    assert!(!rig.is_banned(FIRST));
}
