//! The filter that peers are given: reloading it loses nothing, and it neither decays nor varies.

use std::sync::mpsc;
use std::{iter, thread};

use bitcoin::hashes::Hash;
use bitcoin::p2p::message::NetworkMessage;
use bitcoin::{ScriptBuf, WPubkeyHash};
use bloomlight_filter::BloomFilter;
use bloomlight_tests::{
    Bloomlight, Chain, EventType, Key, Payee, ScriptedPeer, wait_for, wait_until,
};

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

/// Somebody else's script that the peer's newest filter matches.
fn false_positive(peer: &ScriptedPeer) -> ScriptBuf {
    let loaded = BloomFilter::try_from(wait_for("a filter", || peer.filters().pop())).unwrap();
    let mut scripts = (0..1_000_000).map(keyless_script);
    scripts.find(|script| loaded.contains(&script.as_bytes()[2..])).unwrap()
}

#[test]
fn one_address_is_sent_next_to_nothing_of_a_million_other_outputs() {
    let stranger = |n: u32| {
        let mut hash = [0; 20];
        hash[..4].copy_from_slice(&n.to_le_bytes());
        ScriptBuf::new_p2wpkh(&WPubkeyHash::from_byte_array(hash))
    };
    let mut chain = Chain::funded();
    for block in 0..40 {
        let payout = |n: u32| invented(n, (250 * n..250 * (n + 1)).map(stranger));
        chain.mine_only((100 * block..100 * (block + 1)).map(payout));
    }
    let peer = ScriptedPeer::serve(&chain);
    let (report, reports) = mpsc::channel();
    peer.on(move |exchange| {
        let sent = exchange.replies.iter().filter(|reply| matches!(reply, NetworkMessage::Tx(_)));
        report.send(sent.count()).unwrap();
    });
    watching_one_key(&peer).0.sync();
    let sent: usize = reports.try_iter().sum();
    assert!(sent < 40, "{sent} of 4,000 transactions, where about 10 are due");
}

#[test]
fn a_mempool_that_wears_the_filter_out_is_listed_once() {
    let peer = ScriptedPeer::serve(&Chain::funded());
    let light = Bloomlight::new(&peer).with(&["--fp-rate", "0.01"]);
    light.add_all(&Vec::from_iter((1..=300).map(Key::segwit)));
    light.sync();
    let busy = false_positive(&peer);
    peer.relay(&Vec::from_iter((0..10).map(|n| invented(n, iter::repeat_n(busy.clone(), 3_000)))));

    let mut watch = light.spawn(&["--json", "watch"]);
    wait_until("a reload", || peer.filters().len() > 2);
    // A second listing would be due half a second after the first, and a payment is polled later.
    let payment = invented(10, [our_key().script()]);
    peer.relay(std::slice::from_ref(&payment));
    watch.event(EventType::Seen, payment.compute_txid());
    let requests = peer.received().len();
    wait_until("a poll", || {
        let is_poll =
            |message: &_| matches!(message, NetworkMessage::GetData(items) if items.len() == 1);
        peer.received()[requests..].iter().filter(|message| is_poll(message)).count() > 1
    });
    let listings =
        peer.received().into_iter().filter(|message| *message == NetworkMessage::MemPool);
    assert_eq!(listings.count(), 1);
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
    let mut payouts = Some(invented(0, iter::repeat_n(false_positive(&peer), 30_000)));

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
        let unrelated = numbers
            .map(|n| invented(n, (0..12).map(|vout| keyless_script(u32::MAX - 12 * n - vout))));
        chain.mine_only(payouts.take().into_iter().chain(unrelated));
        peer.follow(&chain);
        light.wait_for_tip(chain.tip());
    }
    peer.behave();
    let matches: Vec<_> = reports.try_iter().collect();
    assert!(matches.iter().any(|&sent| sent > TXS_PER_BLOCK / 2), "no decay: {matches:?}");
    assert!(matches.iter().rev().take(10).all(|&sent| sent < TXS_PER_BLOCK / 3), "{matches:?}");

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
