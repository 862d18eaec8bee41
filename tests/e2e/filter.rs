//! The filter that peers are given: reloading it loses nothing, and it neither decays nor varies.

use std::sync::mpsc;
use std::{iter, thread};

use bitcoin::p2p::message::NetworkMessage;
use bloomlight_filter::BloomFilter;
use bloomlight_tests::{Bloomlight, Chain, Key, ScriptedPeer, wait_for};

use crate::support::{invented, keyless_script, our_key, watching_one_key};

/// Runs `story` for each height from a payment to the block after its sweep, side by side.
fn at_each_point_around_a_sweep(story: impl Fn(&Chain, u32) + Sync) {
    let mut chain = Chain::funded();
    let coin = chain.pay(&our_key(), 50_000);
    let paid = chain.height();
    chain.mine(2);
    chain.mine_only([coin.sweep()]);
    chain.mine(1);
    thread::scope(|scope| {
        for height in paid..=chain.height() {
            let (story, chain) = (&story, &chain);
            scope.spawn(move || story(chain, height));
        }
    });
}

#[test]
fn a_sweep_is_found_wherever_a_reconnect_reloads_the_filter() {
    at_each_point_around_a_sweep(|chain, height| {
        let peer = ScriptedPeer::serve(chain);
        let gate = peer.hold(chain.hash(height));
        let (light, _) = watching_one_key(&peer);
        let _watch = light.spawn(&["watch"]);
        gate.wait_until_reached();
        peer.hang_up();
        gate.open();

        light.wait_for_tip(chain.tip());
        light.assert_matches(chain);
        assert!(peer.filters().len() >= 2);
    });
}

#[test]
fn a_sweep_is_found_wherever_new_watches_change_the_filter() {
    let many: Vec<_> = (0..2_000).map(keyless_script).collect();
    at_each_point_around_a_sweep(|chain, height| {
        let peer = ScriptedPeer::serve(chain);
        let gate = peer.hold(chain.hash(height));
        let (light, _) = watching_one_key(&peer);
        let _watch = light.spawn(&["watch"]);
        gate.wait_until_reached();
        // Too many for the loaded filter to take, so it has to be replaced.
        light.add_all(&many);
        gate.open();

        light.wait_for_tip(chain.tip());
        light.assert_matches(chain);
        assert!(peer.filters().len() >= 2);
    });
}

#[test]
fn a_filter_that_false_matches_have_filled_is_reloaded() {
    const TXS_PER_BLOCK: u32 = 100;
    let mut chain = Chain::funded();
    let peer = ScriptedPeer::serve(&chain);
    let (light, key) = (Bloomlight::new(&peer).with(&["--fp-rate", "0.01"]), our_key());
    // Enough elements that the filter has false positives to be found.
    light.add_all(&Vec::from_iter((1..=300).map(Key::segwit)));
    let coin = chain.pay(&key, 50_000);
    peer.follow(&chain);
    let _watch = light.watch();

    // Every payment to a busy address that happens to match adds an outpoint at the peer.
    let loaded = BloomFilter::try_from(peer.filters().pop().unwrap()).unwrap();
    let mut scripts = (0..1_000_000).map(keyless_script);
    let busy = scripts.find(|script| loaded.contains(&script.as_bytes()[2..])).unwrap();
    let mut payouts = Some(invented(0, iter::repeat_n(busy, 10_000)));

    let (report, reports) = mpsc::channel();
    peer.on(move |exchange| {
        if exchange.filtered_block().is_some() {
            let sent =
                exchange.replies.iter().filter(|reply| matches!(reply, NetworkMessage::Tx(_)));
            report.send(sent.count() as u32).unwrap();
        }
    });
    for block in 1..=20 {
        let numbers = block * TXS_PER_BLOCK..(block + 1) * TXS_PER_BLOCK;
        let unrelated = numbers.map(|n| invented(n, [keyless_script(u32::MAX - n)]));
        chain.mine_only(payouts.take().into_iter().chain(unrelated));
        peer.follow(&chain);
        light.wait_for_tip(chain.tip());
    }
    peer.behave();
    let matches: Vec<_> = reports.try_iter().collect();
    assert!(matches.iter().any(|&sent| sent > TXS_PER_BLOCK / 2), "no decay: {matches:?}");
    assert!(matches.iter().rev().take(10).all(|&sent| sent < TXS_PER_BLOCK / 4), "{matches:?}");

    chain.mine_only([coin.sweep()]);
    peer.follow(&chain);
    light.wait_until_matches(&chain);
}

#[test]
fn a_restart_loads_the_very_same_filter() {
    let mut chain = Chain::funded();
    chain.pay(&our_key(), 50_000);
    chain.mine(10);
    let first_filter = |light: &mut Bloomlight| {
        let peer = ScriptedPeer::serve(&chain);
        light.switch_to(&peer);
        let watch = light.watch();
        let filter = wait_for("a filter", || peer.filters().into_iter().next());
        watch.interrupt().ok();
        filter
    };
    let synced = || {
        let peer = ScriptedPeer::serve(&chain);
        let (light, _) = watching_one_key(&peer);
        light.sync();
        light
    };

    let mut light = synced();
    let filter = first_filter(&mut light);
    assert_eq!(first_filter(&mut light), filter);
    assert_ne!(first_filter(&mut synced()).tweak, filter.tweak, "each wallet has its own tweak");
}
