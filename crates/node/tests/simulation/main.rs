//! A seeded simulation of the real state machine among honest, slow, vanishing, forking and lying peers.
//!
//! Whenever each block's answers must include an honest one, it has to reach exactly the ledger of
//! the honest chain, in every scan mode, and ban no honest peer.
//! `BLOOMLIGHT_SIMULATION_SEEDS=0..10000` runs other seeds than the usual few. A seed changes its
//! meaning with the generator, so a fault that one finds is kept as a story, such as those in [`races`].

mod cells;
mod compact_filters;
mod fees;
mod line;
mod mempools;
mod network;
mod races;
mod server;
mod slow_links;
mod stories;
mod turns;
mod world;

use std::collections::BTreeMap;
use std::time::Duration;

use bloomlight_node::bitcoin::p2p::ServiceFlags;
use bloomlight_node::bitcoin::{Network as Bitcoin, OutPoint, Txid};
use bloomlight_node::chain::{BlockId, Chain, Params};
use bloomlight_node::filter::FalsePositiveRate;
use bloomlight_node::wallet::input::{Birthday, NewWatch, Target};
use bloomlight_node::wallet::{AddOptions, EventKind, Page, Scope, Store, TxStatus};
use bloomlight_node::{Config, ScanMode};
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};

use self::network::{Network, Remote};
use self::server::Conduct;
use self::world::{GAP, Ledger, World};

#[test]
fn random_networks_end_with_the_exact_ledger() {
    let range = std::env::var("BLOOMLIGHT_SIMULATION_SEEDS").unwrap_or("0..60".into());
    let (first, end) = range.split_once("..").expect("a range such as 0..100");
    let seeds = first.parse::<u64>().unwrap()..end.parse().unwrap();
    assert!(!seeds.is_empty(), "{range} holds no seed");
    let failed: Vec<_> =
        seeds.filter(|&seed| std::panic::catch_unwind(|| simulate(seed)).is_err()).collect();
    assert!(failed.is_empty(), "failed seeds: {failed:?}");
}

fn simulate(seed: u64) {
    let mut rng = StdRng::seed_from_u64(seed);
    let world = World::new(StdRng::seed_from_u64(rng.random()), seed % 8 == 3);
    let (config, remotes) = cast(&mut rng);
    let about = format!("seed {seed}: {config:?} {remotes:?}");
    let checkpoints = [3, 5].map(|height| BlockId { height, hash: world.best[height as usize] });
    let checkpoints = if rng.random_bool(0.3) { checkpoints.to_vec() } else { Vec::new() };
    let chain = Chain::in_memory(Params::new(Bitcoin::Regtest).with_checkpoints(checkpoints));
    let store = Store::in_memory(Bitcoin::Regtest, rng.random()).unwrap();
    let mut late = world.targets.clone();
    late.shuffle(&mut rng);
    add(&store, late.split_off(rng.random_range(0..3)));
    let capacity = rng.random_bool(0.25).then(|| rng.random_range(20..60));
    let mut network = Network::new(
        config,
        capacity,
        (store, chain),
        world,
        remotes,
        StdRng::seed_from_u64(rng.random()),
    );

    for _ in 0..rng.random_range(2..14) {
        let pause = *[3, 20, 100, 600, 5_000].choose(&mut rng).unwrap();
        network.run(Duration::from_millis(rng.random_range(0..pause)), |_| false);
        network = disturb(network, &mut late, &mut rng);
    }
    add(network.machine.store(), late);
    network.machine.handle_store_change();
    // A payment to a watch that has only just been added.
    network.world.transact();
    network.world.mine();
    network.announce_tip();
    network.is_calm = true;

    let has_synced = network.run(Duration::from_secs(3_600), Network::is_at_tip);
    assert!(has_synced, "{about}\n{:#?}", network.machine.status(network.now()));
    check(&network, &about);
    check_pending(network, &mut rng, &about);
}

/// Has payments come and go in the mempool, between short runs, and requires the ledger to follow.
fn check_pending(mut network: Network, rng: &mut StdRng, about: &str) {
    let has_bloom = |remote: &Remote| remote.services.has(ServiceFlags::BLOOM);
    if network.config.scan == ScanMode::Compact || !network.remotes.iter().all(has_bloom) {
        return;
    }
    for _ in 0..rng.random_range(1..8) {
        let news = if rng.random_bool(0.7) {
            network.world.transact();
            network.world.mempool.last().cloned()
        } else {
            network.world.evict(rng.random())
        };
        news.iter().for_each(|transaction| network.announce_transaction(transaction));
        network.run(Duration::from_millis(rng.random_range(0..1_500)), |_| false);
        if rng.random_bool(0.3) {
            network = network.crash(false);
        }
    }
    let pending = |network: &Network| -> BTreeMap<Txid, i64> {
        let history = network.machine.store().history(&Scope::All, Page::default()).unwrap();
        let pending = history.iter().filter(|entry| entry.status == TxStatus::Pending);
        pending.map(|entry| (entry.txid, entry.net.to_sat())).collect()
    };
    let expected = network.world.expected_pending();
    for _ in 0..60 {
        if pending(&network) == expected {
            break;
        }
        network.run(Duration::from_secs(3), |_| false);
    }
    assert_eq!(pending(&network), expected, "{about}");

    // A consumer that has only the events arrives at the same.
    let mut told = BTreeMap::new();
    for event in network.machine.store().events(0, u32::MAX).unwrap() {
        match event.kind {
            EventKind::Seen => *told.entry(event.txid).or_default() += event.net_sat,
            EventKind::Reorged => drop(told.insert(event.txid, event.net_sat)),
            _ => drop(told.remove(&event.txid)),
        }
    }
    assert_eq!(told, expected, "the events do not give what is pending; {about}");
}

/// Picks the settings and the nodes. Liars are all of one network group, so any two answers have an honest one.
fn cast(rng: &mut StdRng) -> (Config, Vec<Remote>) {
    let scan = *[ScanMode::Auto, ScanMode::Bloom, ScanMode::Compact].choose(rng).unwrap();
    let (discover, cross_check) =
        *[(false, false), (false, true), (true, false)].choose(rng).unwrap();
    let has_strangers = discover || cross_check;
    let mut conducts = vec![Conduct::Honest; if has_strangers { 2 } else { 1 }];
    if !has_strangers && rng.random_bool(0.3) {
        conducts[0] =
            *[Conduct::Vanishing, Conduct::Freezing, Conduct::Withholding].choose(rng).unwrap();
    }
    let others =
        [Conduct::Honest, Conduct::Slow, Conduct::Vanishing, Conduct::Freezing, Conduct::Forking];
    conducts.extend((0..rng.random_range(0..3)).map(|_| *others.choose(rng).unwrap()));
    let liars = [Conduct::Omitting, Conduct::Withholding, Conduct::Forging];
    let liar_count = rng.random_range(0..=usize::from(has_strangers) + usize::from(discover));
    conducts.extend((0..liar_count).map(|_| *liars.choose(rng).unwrap()));
    conducts.shuffle(rng);

    let (bloom, compact) = (ServiceFlags::BLOOM, ServiceFlags::COMPACT_FILTERS);
    let common = *[bloom, compact, bloom | compact].choose(rng).unwrap();
    let remote = |(index, conduct): (u8, Conduct)| {
        let filters = match scan {
            ScanMode::Auto => common | *[common, bloom, compact].choose(rng).unwrap(),
            ScanMode::Bloom | ScanMode::Compact => bloom | compact,
        };
        Remote {
            ip: [11, if conduct.is_lying() { 0 } else { index }, 0, index].into(),
            conduct,
            services: ServiceFlags::NETWORK | ServiceFlags::WITNESS | filters,
            latency: Duration::from_micros(*[50, 2_000, 25_000].choose(rng).unwrap()),
        }
    };
    let remotes: Vec<_> = (1..).zip(conducts).map(remote).collect();
    let config = Config {
        peers: remotes.iter().filter(|_| !discover).map(Remote::address).collect(),
        seeds: Some(vec!["seed.invalid".into()]),
        false_positive_rate: FalsePositiveRate::new(*[0.00001, 0.01].choose(rng).unwrap()).unwrap(),
        discover,
        cross_check,
        scan,
        drop_after: Duration::from_secs(4),
        ..Config::default()
    };
    (config, remotes)
}

fn add(store: &Store, targets: Vec<Target>) {
    let watches: Vec<NewWatch> = targets.into_iter().map(Into::into).collect();
    let options = AddOptions { gap: Some(GAP), ..AddOptions::default() };
    store.add_watches(&watches, &options, world::EPOCH).unwrap();
}

fn disturb(mut network: Network, late: &mut Vec<Target>, rng: &mut StdRng) -> Network {
    match rng.random_range(0..15) {
        0..3 => {
            network.world.mine();
            network.announce_tip();
        }
        3..5 => {
            network.world.reorganise();
            network.announce_tip();
        }
        5..7 => {
            network.world.transact();
            let transaction = network.world.mempool.last().unwrap().clone();
            network.announce_transaction(&transaction);
        }
        7..9 => add(network.machine.store(), late.pop().into_iter().collect()),
        9 | 10 => {
            let height = rng.random_range(0..network.world.best.len() as u32);
            let time = network.world.blocks[&network.world.best[height as usize]].header.time;
            let since = *[None, Some(Birthday::Height(height)), Some(Birthday::Time(time))]
                .choose(rng)
                .unwrap();
            network.machine.store().rescan(since).unwrap();
        }
        11 | 12 => {
            if let Some(rival) = network.world.evict(rng.random()) {
                network.announce_transaction(&rival);
            }
        }
        _ => return network.crash(rng.random_bool(0.3)),
    }
    network.machine.handle_store_change();
    network
}

fn check(network: &Network, about: &str) {
    let store = network.machine.store();
    let history = store.history(&Scope::All, Page::default()).unwrap();
    let confirmed = history.iter().filter(|entry| entry.status == TxStatus::Confirmed);
    let coins = store.coins(&Scope::All).unwrap();
    let confirmed_coins = coins.iter().filter(|coin| coin.height.is_some());
    let found = Ledger {
        history: confirmed
            .map(|entry| (entry.txid, (entry.height.unwrap(), entry.net.to_sat())))
            .collect(),
        coins: confirmed_coins
            .map(|coin| (OutPoint { txid: coin.txid, vout: coin.vout }, coin.value.to_sat()))
            .collect(),
    };
    let expected = network.world.expected();
    let wrong: Vec<_> = (expected.history.keys().chain(found.history.keys()))
        .map(|txid| (txid, expected.history.get(txid), found.history.get(txid)))
        .filter(|(_, expected, found)| expected != found)
        .collect();
    assert!(found == expected, "{about}\n(txid, expected, found): {wrong:?}");

    let total: u64 = expected.coins.values().sum();
    assert_eq!(store.balance(&Scope::All).unwrap().confirmed.to_sat(), total, "{about}");
    let told = store.events(0, u32::MAX).unwrap().into_iter().map(|event| match event.kind {
        EventKind::Confirmed => event.net_sat,
        EventKind::Reorged => -event.net_sat,
        _ => 0,
    });
    assert_eq!(told.sum::<i64>(), total.cast_signed(), "the events do not add up; {about}");

    // A named node is never banned, only dialled again.
    let is_wronged =
        |remote: &Remote| remote.conduct == Conduct::Honest && !network.config.discover;
    assert!(
        !network.dismissed.iter().any(is_wronged),
        "{:?} were dropped; {about}",
        network.dismissed
    );
    for remote in network.remotes.iter().filter(|remote| !remote.conduct.is_lying()) {
        assert!(
            !network.machine.address_book().is_banned(&remote.address(), network.now().unix),
            "{remote:?} is banned; {about}"
        );
    }
}
