//! Checkpoints and birthdays: which headers are fetched, from whom, and when they are believed.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bitcoin::Network;
use bitcoin::p2p::message::NetworkMessage;
use bloomlight_node::Config;
use bloomlight_node::chain::{BlockId, Params};
use bloomlight_tests::{Bloomlight, Chain, Payee, ScriptedPeer, unix_time, wait_until};

use crate::support::embedded::{Embedded, naming};
use crate::support::{invented, our_key, watching_one_key};

/// 2024-01-01 at midnight, UTC.
const START: u32 = 1_704_067_200;
const HOUR: u32 = 3_600;
const CHECKPOINTS: [u32; 6] = [96, 192, 288, 384, 480, 576];
const TIP: u32 = 600;

/// A block an hour from [`START`], except where `hour_of` says otherwise, with payments at `paid`.
fn hourly_chain(paid: &[u32], hour_of: impl Fn(u32) -> u32) -> Chain {
    let mut chain = Chain::default();
    for height in 1..=TIP {
        chain.set_time(START + hour_of(height) * HOUR);
        chain.mine_only(paid.contains(&height).then(|| invented(height, [our_key().script()])));
    }
    chain
}

fn start(light: &Bloomlight, chain: &Chain, config: Config) -> Embedded {
    let checkpoints = CHECKPOINTS.map(|height| BlockId { height, hash: chain.hash(height) });
    let params = Params::new(Network::Regtest).with_checkpoints(checkpoints.into());
    Embedded::start(light, |builder| builder.params(params).config(config))
}

fn born(peer: &ScriptedPeer, since: &str) -> Bloomlight {
    let light = Bloomlight::new(peer);
    light.run(&["add", &our_key().address(), "--since", since]).ok();
    light.expect([&our_key()]);
    light
}

/// The heights of the payments found once it has caught up, lowest first.
#[track_caller]
fn found(light: &Bloomlight) -> Vec<u32> {
    light.sync();
    light.history().iter().rev().filter_map(|row| row.height).collect()
}

#[test]
fn payments_around_a_checkpoint_are_found_from_each_birthday_around_it() {
    let paid = [383, 384, 385, 575, 576, 577];
    let chain = hourly_chain(&paid, |height| height);
    let peer = ScriptedPeer::serve(&chain);
    for (index, birthday) in paid.into_iter().enumerate() {
        let light = born(&peer, &birthday.to_string());
        let _node = start(&light, &chain, naming([&peer]));
        assert!(found(&light).ends_with(&paid[index..]), "from {birthday}: {:?}", light.history());
    }
}

#[test]
fn a_block_stamped_an_hour_before_the_birthday_is_scanned() {
    // The birthday is the hour of the checkpoint at 384. Block 386 comes later, but is stamped earlier.
    let chain = hourly_chain(&[383, 386], |height| if height == 386 { 383 } else { height });
    let peer = ScriptedPeer::serve(&chain);
    let light = born(&peer, "2024-01-17T00:00:00Z");
    let _node = start(&light, &chain, naming([&peer]));
    assert_eq!(found(&light), [383, 386]);
}

#[test]
fn a_recent_birthday_skips_old_headers_and_a_lowered_one_fetches_them() {
    let chain = hourly_chain(&[1, 95, 96, 97, 500], |height| height);
    let peer = ScriptedPeer::serve(&chain);
    let lowest_sent = Arc::new(Mutex::new(TIP));
    let (lowest, served) = (Arc::clone(&lowest_sent), chain.clone());
    peer.on(move |exchange| {
        if let [NetworkMessage::Headers(headers)] = &exchange.replies[..] {
            let first = headers.first().and_then(|header| served.height_of(header.block_hash()));
            let mut lowest = lowest.lock().unwrap();
            *lowest = first.unwrap_or(TIP).min(*lowest);
        }
    });

    let light = born(&peer, "490");
    let _node = start(&light, &chain, naming([&peer]));
    assert_eq!(found(&light), [500]);
    let lowest = *lowest_sent.lock().unwrap();
    assert!((385..=490).contains(&lowest), "headers came from {lowest} on");

    light.run(&["rescan", "--since", "96"]).ok();
    assert!(found(&light).ends_with(&[96, 97, 500]));
    light.run(&["rescan", "--since", "2023-12-31"]).ok();
    light.assert_matches(&chain);
}

#[test]
fn stretches_between_checkpoints_come_from_several_peers_at_once() {
    let chain = hourly_chain(&[1, 300, TIP], |height| height);
    let peers = [(); 3].map(|()| ScriptedPeer::serve(&chain));
    let stretch_ends = Vec::from_iter(CHECKPOINTS[..5].iter().map(|&height| chain.hash(height)));
    let asked = Arc::new(Mutex::new(BTreeSet::new()));
    for peer in &peers {
        let (asked, stretch_ends) = (Arc::clone(&asked), stretch_ends.clone());
        // No stretch is answered until each peer has been asked for a different one.
        peer.on(move |exchange| {
            if let NetworkMessage::GetHeaders(request) = &exchange.request
                && stretch_ends.contains(&request.stop_hash)
            {
                asked.lock().unwrap().insert(request.stop_hash);
                wait_until("three stretches in flight", || asked.lock().unwrap().len() >= 3);
            }
        });
    }
    let (light, _) = watching_one_key(&peers[0]);
    let _node = start(&light, &chain, naming(&peers));
    light.run(&["sync", "--timeout", "10s"]).ok();
    light.assert_matches(&chain);
    assert!(asked.lock().unwrap().len() >= 3, "the headers were not asked for in stretches");
}

#[test]
fn strangers_whose_chain_misses_the_checkpoints_confirm_nothing() {
    let chain = hourly_chain(&[], |height| height);
    let mut fork = chain.clone();
    fork.rewind(TIP - 500);
    fork.mine_only([invented(0, [our_key().script()])]);
    fork.mine(200);
    let liars = [(); 2].map(|()| ScriptedPeer::serve(&fork));
    let (light, _) = watching_one_key(&liars[0]);
    let _node = start(&light, &chain, Config { cross_check: true, ..naming(&liars) });
    light.run(&["sync", "--timeout", "10s"]).exits_with(1).says("checkpoint");
    assert_eq!(light.events(), []);
}

#[test]
fn a_stale_tip_is_not_called_synced() {
    let mut chain = Chain::starting_at(unix_time() - 5 * HOUR - HOUR / 2);
    chain.mine_only([invented(0, [our_key().script()])]);
    let peer = ScriptedPeer::serve(&chain);
    let (light, _) = watching_one_key(&peer);
    let config = Config { max_tip_age: Some(Duration::from_secs(HOUR.into())), ..naming([&peer]) };
    let _node = Embedded::start(&light, |builder| builder.config(config));
    light.run(&["sync"]).exits_with(1).says("stale").says("5 hours");
    light.assert_matches(&chain);

    chain.set_time(unix_time());
    chain.mine(1);
    peer.follow(&chain);
    light.wait_for_status("the sync", |status| status.synced);
}
