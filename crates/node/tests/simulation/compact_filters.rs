//! Which blocks are fetched, and how, when a peer offers both kinds of filter.

use std::time::Duration;

use bloomlight_node::ScanMode;
use bloomlight_node::bitcoin::p2p::ServiceFlags;
use bloomlight_node::bitcoin::{OutPoint, Txid};
use bloomlight_node::wallet::EventKind::{Replaced, Seen};
use bloomlight_node::wallet::{Page, Scope};

use crate::line::Line;
use crate::network::{Network, Remote};
use crate::server::Conduct;
use crate::stories::{PATIENCE, story, sync, synced_with, unstarted, watch};

fn synced() -> Network {
    synced_with(Conduct::Honest, ServiceFlags::BLOOM | ServiceFlags::COMPACT_FILTERS)
}

/// A machine that saw a payment pending, and now only catches up in `mode`. Also the coin that it spends.
fn after_a_pending_payment(mode: ScanMode) -> (Network, Txid, OutPoint) {
    let mut network = synced();
    let payment = network.world.submit(&[], Some(0));
    let txid = payment.compute_txid();
    network.announce_transaction(&payment);
    assert!(network.run(PATIENCE, |network| story(network, txid) == [Seen]));
    network.world.mempool.clear();
    network.config.drop_after = 10 * PATIENCE;
    (network.config.scan, network.config.mempool, network.blocks_asked) = (mode, false, [0; 2]);
    (network.crash(false), txid, payment.input[0].previous_output)
}

fn mine(network: &mut Network, blocks: usize) {
    (0..blocks).for_each(|_| network.world.mine());
}

#[test]
fn a_rival_is_found_below_a_newer_watch() {
    for mode in [ScanMode::Auto, ScanMode::Compact] {
        let (mut network, payment, coin) = after_a_pending_payment(mode);
        mine(&mut network, 5);
        network.world.submit(&[coin], None);
        mine(&mut network, 40);
        let tip = network.world.best.len() - 1;
        watch(&mut network, 1, tip);
        sync(&mut network);
        assert_eq!(story(&network, payment), [Seen, Replaced], "{mode}");
    }
}

#[test]
fn a_rescan_finds_the_rival_and_still_screens_what_came_before() {
    for mode in [ScanMode::Auto, ScanMode::Compact] {
        let (mut network, payment, coin) = after_a_pending_payment(mode);
        network.world.submit(&[coin], None);
        mine(&mut network, 300);
        network.machine.store().rescan(None).unwrap();
        sync(&mut network);
        assert_eq!(story(&network, payment), [Seen, Replaced], "{mode}");
        let asked: usize = network.blocks_asked.iter().sum();
        assert!(asked < network.world.best.len() - 100, "{mode}: {asked} blocks");
    }
}

#[test]
fn without_bloom_filters_a_forgotten_payment_costs_two_weeks_of_blocks_and_no_more() {
    let (mut network, ..) = after_a_pending_payment(ScanMode::Compact);
    for _ in 0..2 {
        mine(&mut network, 1_050);
        sync(&mut network);
        network = network.crash(false);
    }
    assert_eq!(network.blocks_asked, [2_016, 0]);
}

#[test]
fn blocks_never_come_whole_just_because_a_node_is_close() {
    let mut network = synced();
    for _ in 0..60 {
        for place in 0..40 {
            network.world.submit(&[], (place == 0).then_some(0));
        }
        network.world.mine();
    }
    let remote = &mut network.remotes[0];
    (remote.ip, remote.latency) = ([127, 0, 0, 1].into(), Duration::from_micros(50));
    network.config.peers = vec![remote.address()];
    let mut network = network.crash(false);
    sync(&mut network);
    assert_eq!(network.blocks_asked[0], 0);
}

/// A machine with five addresses, each in a Bloom filter of its own, on a new chain that pays each
/// once. Also those coins.
fn with_a_filter_for_each_address() -> (Network, Vec<OutPoint>) {
    let mut network =
        unstarted(Conduct::Honest, ServiceFlags::BLOOM | ServiceFlags::COMPACT_FILTERS);
    network.machine.set_filter_capacity(1);
    (1..5).for_each(|address| watch(&mut network, address, 0));
    network.world.best.truncate(1);
    let pay = |address| {
        let payment = network.world.submit(&[], Some(address));
        mine(&mut network, 20);
        OutPoint::new(payment.compute_txid(), 0)
    };
    let coins = (0..5).map(pay).collect();
    (network, coins)
}

#[test]
fn a_block_is_not_asked_for_through_bloom_filters_whose_scripts_it_lacks() {
    let (mut network, _) = with_a_filter_for_each_address();
    sync(&mut network);
    assert_eq!(network.machine.store().coins(&Scope::All).unwrap().len(), 5);
    // Each block goes through its script's filter, and at most through the five that the coins fill.
    assert!(network.blocks_asked[1] <= 5 * (1 + 5), "{:?}", network.blocks_asked);
}

#[test]
fn a_peer_is_not_blamed_for_a_block_that_a_bad_compact_filter_kept_from_it() {
    let (mut network, _) = with_a_filter_for_each_address();
    let payment = network.world.transaction(None, network.world.addresses[..2].to_vec());
    network.world.mempool.push(payment.clone());
    network.world.half_hidden = Some(payment);
    // From afar, one request spans the blocks on both sides of it.
    network.remotes[0].latency = Duration::from_millis(50);
    mine(&mut network, 20);
    network.world.submit(&[], Some(0));
    mine(&mut network, 20);
    sync(&mut network);
    assert!(network.dismissed.is_empty());
}

#[test]
fn a_spend_is_found_through_another_bloom_filter_than_that_of_its_script() {
    let (mut network, coins) = with_a_filter_for_each_address();
    // In one pass with the payment, the peer would add the coin to the script's filter by itself.
    sync(&mut network);
    for coin in coins {
        network.world.submit(&[coin], None);
        mine(&mut network, 20);
    }
    sync(&mut network);
    let history = network.machine.store().history(&Scope::All, Page::default()).unwrap();
    assert_eq!(history.len(), 10);
}

/// A distant peer with Bloom filters and one with compact filters, 700 blocks ahead of the machine.
fn one_peer_of_each_kind(conducts: [Conduct; 2]) -> Network {
    let mut network = unstarted(Conduct::Honest, ServiceFlags::BLOOM);
    mine(&mut network, 600);
    let kinds = [(1, ServiceFlags::BLOOM), (2, ServiceFlags::COMPACT_FILTERS)];
    let remote = |((last, kind), conduct)| Remote {
        ip: [11, last, 0, 1].into(),
        conduct,
        services: ServiceFlags::NETWORK | kind,
        latency: Duration::from_millis(50),
    };
    network.remotes = kinds.into_iter().zip(conducts).map(remote).collect();
    network.config.peers = network.remotes.iter().map(Remote::address).collect();
    network.crash(false)
}

#[test]
fn both_kinds_of_filter_share_a_scan() {
    let mut network = one_peer_of_each_kind([Conduct::Honest; 2]);
    network.line = Some(Line::new(50e6, &network.world.best, 2_000));
    sync(&mut network);
    let [whole, filtered] = network.blocks_asked;
    assert!(whole == 0 && (100..650).contains(&filtered), "{whole} whole, {filtered} filtered");
}

#[test]
fn a_peer_of_either_kind_that_lags_does_not_hold_up_the_other() {
    for blocks in [60, 150, 300] {
        let (lagging, honest) = (Conduct::Lagging(blocks), Conduct::Honest);
        for conducts in [[lagging, honest], [honest, lagging]] {
            let mut network = one_peer_of_each_kind(conducts);
            assert!(network.run(PATIENCE, |network| network.machine.is_synced()), "{conducts:?}");
        }
    }
}
