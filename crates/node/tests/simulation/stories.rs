//! Particular histories on the simulated network, where a slow peer makes the order of events certain.

use std::time::Duration;

use bloomlight_node::Config;
use bloomlight_node::bitcoin::p2p::ServiceFlags;
use bloomlight_node::bitcoin::{Amount, Network as Bitcoin, OutPoint, Txid};
use bloomlight_node::chain::{Chain, Params};
use bloomlight_node::wallet::input::Birthday;
use bloomlight_node::wallet::{AddOptions, EventKind, InvoiceRequest, InvoiceStatus, Scope, Store};
use rand::SeedableRng;
use rand::rngs::StdRng;

use crate::network::{Network, Remote};
use crate::server::Conduct;
use crate::world::{EPOCH, World};

pub(crate) const PATIENCE: Duration = Duration::from_secs(600);

/// A machine that watches the first address, synced with one slow peer.
fn synced() -> Network {
    synced_with(Conduct::Slow, ServiceFlags::BLOOM)
}

/// The same with any one peer.
pub(crate) fn synced_with(conduct: Conduct, filters: ServiceFlags) -> Network {
    let mut network = unstarted(conduct, filters);
    sync(&mut network);
    network
}

/// The same among so many honest strangers.
pub(crate) fn synced_among(strangers: u8, filters: ServiceFlags) -> Network {
    let mut network = unstarted(Conduct::Honest, filters);
    let stranger = |index| Remote { ip: [11, index, 0, 1].into(), ..network.remotes[0].clone() };
    network.remotes = (0..strangers).map(stranger).collect();
    network.config =
        Config { discover: true, seeds: Some(vec!["seed.invalid".into()]), ..Config::default() };
    let mut network = network.crash(false);
    sync(&mut network);
    network
}

/// A machine that watches the first address, and has yet to dial its one peer.
pub(crate) fn unstarted(conduct: Conduct, filters: ServiceFlags) -> Network {
    let mut world = World::new(StdRng::seed_from_u64(0), false);
    world.busyness = 0.0;
    (0..100).for_each(|_| world.mine());
    let services = ServiceFlags::NETWORK | filters;
    let remote =
        Remote { ip: [11, 0, 0, 1].into(), conduct, services, latency: Duration::from_millis(1) };
    let config = Config {
        peers: vec![remote.address()],
        drop_after: Duration::from_secs(1),
        ..Config::default()
    };
    let storage = (
        Store::in_memory(Bitcoin::Regtest, 0).unwrap(),
        Chain::in_memory(Params::new(Bitcoin::Regtest)),
    );
    let mut network =
        Network::new(config, None, storage, world, vec![remote], StdRng::seed_from_u64(0));
    watch(&mut network, 0, 0);
    network
}

pub(crate) fn watch(network: &mut Network, address: usize, since: usize) {
    let watches = [network.world.targets[address].clone().into()];
    let options =
        AddOptions { since: Some(Birthday::Height(since as u32)), ..AddOptions::default() };
    network.machine.store().add_watches(&watches, &options, EPOCH).unwrap();
    network.machine.handle_store_change();
}

#[track_caller]
pub(crate) fn sync(network: &mut Network) {
    network.announce_tip();
    assert!(network.run(PATIENCE, Network::is_at_tip));
}

pub(crate) fn story(network: &Network, txid: Txid) -> Vec<EventKind> {
    let events = network.machine.store().events(0, u32::MAX).unwrap();
    events.iter().filter(|event| event.txid == txid).map(|event| event.kind).collect()
}

#[test]
fn a_new_watch_does_not_wait_for_another_watchs_history() {
    let mut network = synced();
    let tip = network.world.best.len() - 1;
    watch(&mut network, 1, 0);
    network.run(Duration::from_secs(1), |_| false);
    watch(&mut network, 2, tip - 2);
    let payment = network.world.submit(&[], Some(2)).compute_txid();
    network.world.mine();
    network.announce_tip();

    assert!(
        network.run(PATIENCE, |network| story(network, payment).contains(&EventKind::Confirmed))
    );
    assert!(network.machine.store().scanned_height().unwrap() < Some(tip as u32 / 2));
}

#[test]
fn a_mined_payment_is_not_dropped_while_its_watch_catches_up() {
    let mut network = synced();
    let payment = network.world.submit(&[], Some(0));
    network.announce_transaction(&payment);
    assert!(network.run(PATIENCE, |network| !story(network, payment.compute_txid()).is_empty()));

    let mut network = network.crash(false);
    network.world.mempool.clear();
    (0..80).for_each(|_| network.world.mine());
    network.world.mempool.push(payment.clone());
    (0..3).for_each(|_| network.world.mine());
    let next = network.world.best.len();
    watch(&mut network, 1, next);
    sync(&mut network);
    assert_eq!(story(&network, payment.compute_txid()), [EventKind::Seen, EventKind::Confirmed]);
}

#[test]
fn a_coin_freed_by_a_reorg_is_watched_by_a_scan_that_starts_after_it() {
    let mut network = synced();
    let coin = OutPoint::new(network.world.submit(&[], Some(0)).compute_txid(), 0);
    let foreign = OutPoint::new(network.world.submit(&[], None).compute_txid(), 0);
    (0..5).for_each(|_| network.world.mine());
    network.world.submit(&[coin, foreign], None);
    network.world.mine();
    sync(&mut network);

    let mut network = network.crash(false);
    network.world.best.pop();
    network.world.submit(&[foreign], None);
    (0..60).for_each(|_| network.world.mine());
    network.world.submit(&[coin], None);
    network.world.mine();
    let since =
        Birthday::Time(network.world.blocks[network.world.best.last().unwrap()].header.time);
    network.machine.store().rescan(Some(since)).unwrap();
    sync(&mut network);
    assert!(
        network
            .machine
            .store()
            .coins(&Scope::All)
            .unwrap()
            .iter()
            .all(|found| found.txid != coin.txid)
    );
}

#[test]
fn a_node_that_passes_over_a_new_block_for_some_seconds_is_kept() {
    let mut network = synced_with(Conduct::Honest, ServiceFlags::BLOOM);
    network.world.mine();
    network.world.unserved.extend(network.world.best.last());
    network.announce_tip();
    let is_dropped = |network: &Network| network.machine.status(network.now()).peers == 0;
    assert!(!network.run(Duration::from_secs(5), is_dropped));
    network.world.unserved.clear();
    assert!(network.run(Duration::from_secs(5), Network::is_at_tip));
}

#[test]
fn a_link_that_falls_silent_soon_stops_counting_as_synced() {
    let mut network = synced();
    assert!(!network.run(PATIENCE, |network| !network.machine.is_synced()));
    network.cut_links();
    assert!(network.run(Duration::from_secs(30), |network| !network.machine.is_synced()));
}

#[test]
fn a_spend_that_is_pending_before_its_coin_is_found_is_seen() {
    let mut network = synced_with(Conduct::Honest, ServiceFlags::BLOOM);
    network.run(Duration::from_secs(5), |_| false);
    let coin = OutPoint::new(network.world.submit(&[], Some(0)).compute_txid(), 0);
    network.world.mine();
    let spend = network.world.submit(&[coin], None);
    network.announce_transaction(&spend);
    network.announce_tip();
    let is_seen = |network: &Network| story(network, spend.compute_txid()) == [EventKind::Seen];
    assert!(network.run(PATIENCE, is_seen));
}

#[test]
fn an_invoice_expires_only_once_the_peers_were_asked_after_its_deadline() {
    use InvoiceStatus::{Expired, New, Processing};
    let mut network = synced();
    let descriptor = network.world.targets.len() - 1;
    watch(&mut network, descriptor, 0);
    sync(&mut network);
    let expires = Some(Duration::from_secs(60));
    let request = InvoiceRequest { amount: Amount::from_sat(1_000), expires, ..Default::default() };
    let create = || network.machine.store().create_invoice(&request, network.now().unix).unwrap();
    let [paid, unpaid] = [create(), create()];
    network.machine.handle_store_change();
    network.run(Duration::from_secs(5), |_| false);

    let payment = network.world.transaction(None, vec![paid.address.script_pubkey()]);
    network.world.mempool.push(payment);
    network.world.mine();
    network.suspend(Duration::from_secs(61));
    let told = |network: &Network, id: &str| {
        let events = network.machine.store().events(0, u32::MAX).unwrap();
        let invoices = events.into_iter().filter_map(|event| event.invoice);
        Vec::from_iter(invoices.filter(|it| it.id == id).map(|it| it.status))
    };
    assert!(network.run(PATIENCE, |network| told(network, &unpaid.id) == [New, Expired]));
    assert_eq!(told(&network, &paid.id), [New, Processing]);
}
