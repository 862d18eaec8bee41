//! Blocks that take longer to arrive than a peer may stay silent.

use std::cell::Cell;
use std::time::Duration;

use bloomlight_node::bitcoin::p2p::ServiceFlags;
use bloomlight_node::p2p::Outgoing;

use crate::network::Network;
use crate::server::Conduct;
use crate::stories::{PATIENCE, story, synced_among, synced_with, unstarted, watch};

#[test]
fn a_large_block_on_a_slow_link_is_progress_until_it_has_come() {
    let named = synced_with(Conduct::Honest, ServiceFlags::COMPACT_FILTERS);
    for mut network in [named, synced_among(60, ServiceFlags::BLOOM)] {
        let payment = network.world.submit_large(700_000, Some(0));
        network.world.mempool[0].input[0].witness.push(vec![0; 1_000_000]);
        network.world.mine();
        network.speed = Some(30_000);
        network.announce_tip();
        let moved = Cell::new((0, Duration::ZERO));
        let has_come = network.run(Duration::from_secs(130), |network| {
            let (now, progress) = (network.now(), network.machine.status(network.now()).progress);
            if progress != moved.get().0 {
                moved.set((progress, now.uptime));
            }
            assert!(now.uptime < moved.get().1 + Duration::from_secs(5), "progress stands still");
            network.is_at_tip()
        });
        assert!(has_come && !story(&network, payment).is_empty());
    }
}

#[test]
fn a_peer_that_trickles_is_dropped() {
    let has_no_peer = |network: &Network| network.machine.status(network.now()).peers == 0;
    // Too slowly, and for longer than any block lasts.
    for (bytes, speed) in [(100_000, 300), (30_000_000, 30_000)] {
        let mut network = synced_with(Conduct::Honest, ServiceFlags::BLOOM);
        network.world.submit_large(bytes, Some(0));
        network.world.mine();
        network.speed = Some(speed);
        network.announce_tip();
        assert!(network.run(PATIENCE / 3, has_no_peer));
    }
}

#[test]
fn bytes_before_a_pong_are_no_progress() {
    let mut network = synced_among(3, ServiceFlags::BLOOM);
    network.run(Duration::from_secs(5), |_| false);
    network.trickles_at = Some(|request| matches!(request, Outgoing::Ping(_)));
    let progress = network.machine.status(network.now()).progress;
    assert!(!network.run(PATIENCE / 10, |it| it.machine.status(it.now()).progress != progress));
    assert!(network.trickles_at.is_none());
}

#[test]
fn a_pass_with_each_of_several_filters_is_progress() {
    for kind in [ServiceFlags::BLOOM, ServiceFlags::COMPACT_FILTERS] {
        let mut network = unstarted(Conduct::Slow, kind);
        network.machine.set_filter_capacity(2);
        (1..5).for_each(|address| watch(&mut network, address, 0));
        while network.now().uptime < Duration::from_secs(20) && !network.is_at_tip() {
            let progress = |it: &Network| it.machine.status(it.now()).progress;
            let before = progress(&network);
            let has_moved = |it: &Network| it.is_at_tip() || progress(it) != before;
            assert!(network.run(Duration::from_secs(10), has_moved), "{kind}");
        }
    }
}
