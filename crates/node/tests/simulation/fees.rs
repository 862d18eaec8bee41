//! What a fee estimate rests on, and what it costs.

use std::time::Duration;

use bloomlight_node::bitcoin::p2p::ServiceFlags;
use bloomlight_node::bitcoin::{Amount, Network as Bitcoin};
use bloomlight_node::chain::Params;
use bloomlight_node::filter::BloomFilter;
use bloomlight_node::p2p::Outgoing;
use bloomlight_node::{Request, ScanMode};

use crate::network::Network;
use crate::server::Conduct;
use crate::stories::{PATIENCE, sync, synced_among, synced_with};

/// Mines blocks of so many bytes, each with the fees that a full block has at that rate.
fn mine(network: &mut Network, bytes: usize, sat_per_vb: [u64; 6]) {
    for rate in sat_per_vb {
        let subsidy = Params::new(Bitcoin::Regtest).block_subsidy(network.world.best.len() as u32);
        network.world.reward = Some(subsidy + Amount::from_sat(rate * 1_000_000));
        network.world.submit_large(bytes, None);
        network.world.mine();
    }
    sync(network);
    network.run(Duration::from_secs(30), |_| false);
    (network.block_bytes, network.requests) = (0, Vec::new());
}

fn estimate(network: &mut Network) -> Option<u64> {
    let ticket = Request::Fees.submit(network.machine.store()).unwrap();
    network.machine.handle_store_change();
    assert!(network.run(PATIENCE, |it| it.machine.status(it.now()).has_served(ticket)));
    network.machine.status(network.now()).fee_estimate.map(|estimate| estimate.sat_per_kvb)
}

const RATES: [u64; 6] = [900, 0, 40, 20, 12, 30];

#[test]
fn an_estimate_takes_only_coinbases_and_leaves_the_mempool_known() {
    let mut network = synced_with(Conduct::Honest, ServiceFlags::BLOOM | ServiceFlags::WITNESS);
    mine(&mut network, 990_000, RATES);
    let estimate = estimate(&mut network);
    assert!(network.block_bytes < 10_000, "{} bytes", network.block_bytes);
    assert_eq!(estimate, Some(20_000));

    network.run(Duration::from_secs(5), |_| false);
    assert!(network.requests.iter().all(|(_, request)| *request != Outgoing::Mempool));
    let mut changes = network.requests.iter().map(|(_, request)| request);
    let last = changes.rfind(|it| matches!(it, Outgoing::FilterLoad(_) | Outgoing::FilterAdd(_)));
    assert!(matches!(last, Some(Outgoing::FilterLoad(_))), "it still matches every coinbase");
}

#[test]
fn an_estimate_in_compact_mode_sends_no_filter_but_that_for_coinbases() {
    let filters = ServiceFlags::BLOOM | ServiceFlags::COMPACT_FILTERS | ServiceFlags::WITNESS;
    let mut network = synced_with(Conduct::Honest, filters);
    network.config.scan = ScanMode::Compact;
    let mut network = network.crash(false);
    mine(&mut network, 990_000, RATES);
    assert_eq!(estimate(&mut network), Some(20_000));
    assert!(network.block_bytes < 10_000, "{} bytes", network.block_bytes);
    for (_, request) in network.requests {
        assert!(!matches!(request, Outgoing::FilterAdd(_)));
        if let Outgoing::FilterLoad(load) = request {
            assert_eq!(load.tweak, 0);
            assert!(!BloomFilter::try_from(load).unwrap().contains(&[1; 20]));
        }
    }
}

#[test]
fn without_bloom_filters_an_estimate_takes_three_whole_blocks() {
    let filters = ServiceFlags::COMPACT_FILTERS | ServiceFlags::WITNESS;
    let mut network = synced_with(Conduct::Honest, filters);
    mine(&mut network, 990_000, RATES);
    network.speed = Some(125_000);
    assert_eq!(estimate(&mut network), Some(20_000));
    assert!(network.block_bytes < 3_000_000);
}

#[test]
fn where_blocks_have_room_the_floor_will_do_and_no_one_stranger_raises_it() {
    let mut network = synced_among(2, ServiceFlags::BLOOM | ServiceFlags::WITNESS);
    mine(&mut network, 100, [0, 0, 3, 0, 0, 0]);
    for (floors, expected) in [([100, 100], 100), ([90_000, 1_000], 1_000), ([3_000, 4_000], 3_000)]
    {
        network.announce_floors(&floors);
        network.run(Duration::from_secs(1), |_| false);
        assert_eq!(estimate(&mut network), Some(expected));
    }
}

#[test]
fn blocks_that_are_withheld_do_not_pass_for_empty() {
    let mut network = synced_with(Conduct::Honest, ServiceFlags::BLOOM | ServiceFlags::WITNESS);
    mine(&mut network, 100, RATES);
    network.world.unserved = network.world.best.iter().rev().take(4).copied().collect();
    assert_eq!(estimate(&mut network), None);
}

#[test]
fn a_stranger_that_trickles_does_not_hold_up_an_estimate() {
    let mut network = synced_among(3, ServiceFlags::BLOOM | ServiceFlags::WITNESS);
    mine(&mut network, 100, RATES);
    network.trickles_at = Some(|request| matches!(request, Outgoing::GetFilteredBlocks(_)));
    let start = network.now().uptime;
    assert_eq!(estimate(&mut network), Some(20_000));
    assert!(network.trickles_at.is_none());
    assert!(network.now().uptime < start + Duration::from_secs(10));

    let progress = network.machine.status(network.now()).progress;
    assert!(!network.run(PATIENCE / 10, |it| it.machine.status(it.now()).progress != progress));
}
