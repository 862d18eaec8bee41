//! The benchmark's cells on the simulated clock, which no other work on the computer disturbs.
//!
//! `cargo test -p bloomlight-node --test simulation cells::print -- --ignored --nocapture` prints them.

use std::time::Duration;

use bloomlight_node::bitcoin::p2p::ServiceFlags;
use bloomlight_node::bitcoin::{Network as Bitcoin, OutPoint};
use bloomlight_node::chain::{Chain, Params};
use bloomlight_node::wallet::{Scope, Store};
use bloomlight_node::{Config, ScanMode};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::line::Line;
use crate::network::{Network, Remote};
use crate::server::Conduct;
use crate::stories::{PATIENCE, watch};
use crate::world::World;

/// Empty blocks, then `full` ones of so many `transactions`. One block in `paid_every` pays us.
#[derive(Clone, Copy)]
struct Shape {
    empty: usize,
    full: usize,
    transactions: usize,
    paid_every: u32,
    /// Whether the watches are a list that takes several Bloom filters.
    is_list: bool,
}

const FULL: Shape =
    Shape { empty: 102, full: 1_000, transactions: 2_000, paid_every: 50, is_list: false };
const MAINNET: Shape =
    Shape { empty: 3_102, full: 250, transactions: 4_000, paid_every: 325, ..FULL };
const LONG: Shape = Shape { empty: 15_000, full: 0, transactions: 0, paid_every: 1_000, ..FULL };
const STEADY: Shape = Shape { empty: 102, full: 500, transactions: 100, paid_every: 1, ..FULL };
const LIST: Shape = Shape { is_list: true, paid_every: 5_000, ..LONG };

/// The bits a second, and each node's round trip in microseconds with its conduct.
type Route = (f64, &'static [(u64, Conduct)]);

const LOCAL: Route = (2e9, &[(100, Conduct::Honest)]);
const PAIR: Route = (2e9, &[(100, Conduct::Honest); 2]);
const HOME: Route = (50e6, &[(50_000, Conduct::Honest); 2]);
const FAR: Route = (10e6, &[(300_000, Conduct::Honest); 2]);
const FAR_ALONE: Route = (10e6, &[(300_000, Conduct::Honest)]);
const UNEVEN: Route = (2e9, &[(100, Conduct::Honest), (1_000_000, Conduct::Honest)]);
const SLOW_FIRST: Route = (50e6, &[(40_000, Conduct::Slow), (50_000, Conduct::Honest)]);

/// A chain, and the scans of it.
struct Bench {
    shape: Shape,
    world: Option<World>,
}

impl Bench {
    fn new(shape: Shape) -> Self {
        let mut rng = StdRng::seed_from_u64(0);
        let mut world = World::new(StdRng::seed_from_u64(0), false);
        world.best.truncate(1);
        world.busyness = 0.0;
        let mut coins = Vec::new();
        for height in 1..=shape.empty + shape.full {
            if height > 102 && rng.random_ratio(1, shape.paid_every) {
                coins.push(OutPoint::new(world.submit(&[], Some(0)).compute_txid(), 0));
            }
            if !coins.is_empty() && rng.random_ratio(1, 2 * shape.paid_every) {
                world.submit(&[coins.swap_remove(rng.random_range(0..coins.len()))], None);
            }
            world.mine();
        }
        Self { shape, world: Some(world) }
    }

    /// The seconds and megabytes of a first sync.
    fn scan(&mut self, (speed, nodes): Route, scan: ScanMode) -> (f64, f64) {
        let remote = |(index, &(round_trip, conduct))| Remote {
            ip: [11, index, 0, 1].into(),
            conduct,
            services: ServiceFlags::NETWORK | ServiceFlags::BLOOM | ServiceFlags::COMPACT_FILTERS,
            latency: Duration::from_micros(round_trip) / 2,
        };
        let remotes = Vec::from_iter((0..).zip(nodes).map(remote));
        let peers = remotes.iter().map(Remote::address).collect();
        let config = Config { peers, scan, mempool: false, ..Config::default() };
        let store = Store::in_memory(Bitcoin::Regtest, 0).unwrap();
        let storage = (store, Chain::in_memory(Params::new(Bitcoin::Regtest)));
        let world = self.world.take().unwrap();
        let line = Line::new(speed, &world.best[self.shape.empty + 1..], self.shape.transactions);
        let (addresses, capacity) = if self.shape.is_list { (5, Some(3)) } else { (1, None) };
        let mut network =
            Network::new(config, capacity, storage, world, remotes, StdRng::seed_from_u64(0));
        network.line = Some(line);
        (0..addresses).for_each(|address| watch(&mut network, address, 0));
        assert!(network.run(PATIENCE, Network::is_at_tip));

        let balance = network.machine.store().balance(&Scope::All).unwrap().confirmed;
        assert_eq!(balance.to_sat(), network.world.expected().coins.values().sum::<u64>());
        let seconds = network.now().uptime.as_secs_f64();
        self.world = Some(network.world);
        (seconds, network.line.unwrap().received as f64 / 1e6)
    }
}

#[test]
fn compact_filters_that_a_slow_link_holds_up_are_not_asked_for_twice() {
    let shape = Shape { empty: 600, ..MAINNET };
    let mut bench = Bench::new(shape);
    let [(_, near), (_, far)] = [LOCAL, FAR].map(|route| bench.scan(route, ScanMode::Compact));
    assert!(far < 1.1 * near, "{far} MB against {near}");
}

#[test]
fn empty_blocks_do_not_make_the_default_slower_than_bloom_filters_alone() {
    let mut bench = Bench::new(MAINNET);
    let [(auto, _), (bloom, _)] = [ScanMode::Auto, ScanMode::Bloom].map(|it| bench.scan(FAR, it));
    assert!(auto < 1.15 * bloom, "{auto} s against {bloom}");
}

#[test]
fn compact_filters_are_not_awaited_behind_the_blocks_of_a_slow_node() {
    let (seconds, _) = Bench::new(FULL).scan(SLOW_FIRST, ScanMode::Auto);
    assert!(seconds < 4.0, "{seconds} s");
}

#[test]
#[ignore = "prints figures to tune the scanner by"]
fn print() {
    let routes = [
        ("local", LOCAL),
        ("pair", PAIR),
        ("home", HOME),
        ("far", FAR),
        ("far, one", FAR_ALONE),
        ("uneven", UNEVEN),
        ("slow first", SLOW_FIRST),
    ];
    println!("Seconds and megabytes by default, with --scan bloom and with --scan compact");
    let chains =
        [("full", FULL), ("mainnet", MAINNET), ("long", LONG), ("steady", STEADY), ("list", LIST)];
    for (chain, shape) in chains {
        let mut bench = Bench::new(shape);
        for (link, route) in routes {
            let modes = [ScanMode::Auto, ScanMode::Bloom, ScanMode::Compact];
            let costs = modes.map(|mode| bench.scan(route, mode));
            let costs = costs.map(|(seconds, megabytes)| format!("{seconds:7.2} {megabytes:5.1}"));
            println!("{chain:8}{link:11}{}", costs.join(" |"));
        }
    }
}
