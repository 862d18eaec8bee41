//! Changes that come at an awkward moment. Random networks reach these too rarely to guard them.

use std::time::Duration;

use bloomlight_node::bitcoin::Txid;
use bloomlight_node::bitcoin::p2p::ServiceFlags;
use bloomlight_node::wallet::EventKind::{Confirmed, Settled};
use bloomlight_node::wallet::input::Birthday;
use bloomlight_node::{Request, ScanMode};

use crate::network::{Network, Remote};
use crate::server::Conduct;
use crate::stories::{PATIENCE, story, sync, synced_with, watch};
use crate::world::World;

fn synced() -> Network {
    synced_with(Conduct::Slow, ServiceFlags::BLOOM)
}

/// Mines a payment to one of the addresses, and then `depth` more blocks.
fn bury_payment(network: &mut Network, address: usize, depth: usize) -> Txid {
    let payment = network.world.submit(&[], Some(address)).compute_txid();
    (0..=depth).for_each(|_| network.world.mine());
    payment
}

#[test]
fn a_new_watch_does_not_count_on_what_was_asked_before_it() {
    let mut network = synced();
    let height = network.world.best.len();
    let payment = bury_payment(&mut network, 2, 30);
    sync(&mut network);

    network.blocks_asked = [0; 2];
    watch(&mut network, 1, height);
    assert!(network.run(PATIENCE, |network| network.blocks_asked != [0; 2]));
    watch(&mut network, 2, height);
    sync(&mut network);
    assert_eq!(story(&network, payment), [Confirmed, Settled]);
}

#[test]
fn a_watch_added_between_two_looks_at_the_store_is_scanned_before_synced() {
    let mut network = synced();
    let height = network.world.best.len();
    let payment = bury_payment(&mut network, 1, 5);
    sync(&mut network);

    watch(&mut network, 1, height);
    assert!(network.run(PATIENCE, Network::is_at_tip));
    assert_eq!(story(&network, payment), [Confirmed, Settled]);
}

#[test]
fn a_reset_does_not_take_earlier_answers_for_the_end_of_the_chain() {
    for is_answer_under_way in [false, true] {
        let mut network = synced();
        let payment = bury_payment(&mut network, 0, 5);
        sync(&mut network);

        let mut request = |request: Request| {
            let ticket = request.submit(network.machine.store()).unwrap();
            network.machine.handle_store_change();
            network.run(Duration::from_millis(10), |_| false);
            ticket
        };
        if is_answer_under_way {
            request(Request::Sync);
        }
        let reset = request(Request::Reset);
        assert!(network.run(PATIENCE, |it| it.machine.status(it.now()).has_served(reset)));
        assert_eq!(story(&network, payment), [Confirmed, Settled], "{is_answer_under_way}");
    }
}

/// Replaces the last blocks by a longer branch with a payment, which a rescan from its tip must not skip.
#[track_caller]
fn rescan_across_a_reorg(mut network: Network, since: impl Fn(&World) -> Birthday) {
    network.world.best.truncate(network.world.best.len() - 5);
    let payment = bury_payment(&mut network, 0, 60);
    let since = since(&network.world);
    network.machine.store().rescan(Some(since)).unwrap();
    sync(&mut network);
    assert_eq!(story(&network, payment), [Confirmed, Settled]);
}

#[test]
fn a_rescan_that_waits_to_place_its_date_goes_back_with_a_reorg() {
    let tip_time = |world: &World| world.blocks[world.best.last().unwrap()].header.time;
    rescan_across_a_reorg(synced().crash(false), |world| Birthday::Time(tip_time(world)));
}

#[test]
fn a_rescan_that_waits_for_lost_headers_goes_back_with_a_reorg() {
    let tip_height = |world: &World| world.best.len() as u32 - 1;
    rescan_across_a_reorg(synced().crash(true), |world| Birthday::Height(tip_height(world)));
}

#[test]
fn a_disputed_block_is_still_fetched_after_honest_filters_have_cleared_it() {
    let mut network = synced_with(Conduct::Honest, ServiceFlags::COMPACT_FILTERS);
    let height = network.world.best.len();
    let payment = bury_payment(&mut network, 0, 120);
    // The liar comes last, so that the honest two screen the first blocks, and it disputes a later one.
    let conducts = [Conduct::Honest, Conduct::Honest, Conduct::Omitting];
    let remote =
        |(group, conduct)| Remote { ip: [11, group, 0, 1].into(), conduct, ..network.remotes[0] };
    network.remotes = (1..).zip(conducts).map(remote).collect();
    network.config.peers = network.remotes.iter().map(Remote::address).collect();
    (network.config.cross_check, network.config.scan) = (true, ScanMode::Compact);
    let mut network = network.crash(false);

    // The scan stays short of the disputed block while that comes and convicts the liar.
    network.world.unserved.insert(network.world.best[height]);
    let is_liar_dropped = |network: &Network| {
        let peers = network.machine.status(network.now()).peer_details;
        peers.iter().any(|peer| peer.state.contains("sent a compact filter that contradicts"))
    };
    assert!(network.run(PATIENCE, is_liar_dropped));
    assert_eq!(story(&network, payment), []);
    // Everything is screened and asked for again, and the filters come before any block does.
    network.world.unserved.extend(&network.world.best);
    network.run(Duration::from_millis(500), |_| false);
    network.world.unserved.clear();
    sync(&mut network);
    assert_eq!(story(&network, payment), [Confirmed, Settled]);
}
