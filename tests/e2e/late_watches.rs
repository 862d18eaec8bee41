//! What is added or handed out while `watch` runs is followed at once.

use std::time::Duration;
use std::{slice, thread};

use bloomlight_tests::EventType::{Confirmed, Seen, Settled};
use bloomlight_tests::{
    Account, Bitcoind, Bloomlight, Chain, Key, Kind, Payee, ScriptedPeer, Spend,
};

use crate::support::watching_one_key;

#[test]
fn a_watch_added_while_running_gets_its_history_and_mempool() {
    let node = Bitcoind::start();
    let (light, early) = watching_one_key(&node);
    let late = Key::segwit(2);
    let (known, old) = (node.pay(&early, 10_000), node.pay(&late, 20_000));
    node.mine(50);
    let waiting = node.pay(&late, 30_000);
    let mut watch = light.watch();

    light.add(&late);
    assert!(watch.event(Confirmed, old.txid()).historical);
    watch.event(Seen, waiting.txid());
    light.wait_until_matches(&node);
    assert_eq!(light.story(known.txid()), [Confirmed, Settled]);
    assert_eq!(light.story(old.txid()), [Confirmed, Settled]);
}

#[test]
fn a_late_watchs_coin_is_swept_while_its_history_is_being_scanned() {
    let late = Key::segwit(2);
    let mut chain = Chain::funded();
    chain.mine(3_000);
    let coin = chain.pay(&late, 50_000);
    chain.mine(10);
    let peer = ScriptedPeer::serve(&chain);
    let (light, _) = watching_one_key(&peer);
    let _watch = light.watch();

    let early_history = peer.hold(chain.hash(5));
    light.add(&late);
    early_history.wait_until_reached();
    chain.mine_only([coin.sweep()]);
    peer.follow(&chain);
    early_history.open();

    light.wait_until_matches(&chain);
    assert_eq!((light.history().len(), light.coins().len()), (2, 0));
}

#[test]
fn a_payment_is_told_at_once_while_history_is_far_from_scanned() {
    let mut chain = Chain::starting_at(1_700_000_000);
    chain.fund();
    chain.mine(3_000);
    let peer = ScriptedPeer::serve(&chain);
    // A node that would take minutes over the history.
    let history = chain.clone();
    peer.on(move |exchange| {
        if exchange.filtered_block().is_some_and(|hash| history.height_of(hash).is_some()) {
            thread::sleep(Duration::from_millis(50));
        }
    });
    let (light, first) = watching_one_key(&peer);
    let mut watch = light.spawn(&["--json", "watch"]);
    chain.set_time(bloomlight_tests::unix_time());

    for key in [first, Key::segwit(2)] {
        light.add(&key);
        let payment = Spend::of(&chain.faucet()).pay(&key, 50_000).sign();
        peer.relay(slice::from_ref(&payment));
        assert_eq!(watch.event(Seen, payment.compute_txid()).complete, Some(false));
        chain.mine_only([payment.clone()]);
        peer.clear_mempool();
        peer.follow(&chain);
        assert!(!watch.event(Confirmed, payment.compute_txid()).historical);
    }
    assert!(light.status().scanned_height < Some(1_500));
    peer.behave();
    light.wait_for_tip(chain.tip());
    light.assert_matches(&chain);
    assert_eq!(light.events().len(), 4);
}

#[test]
fn payments_are_recorded_while_another_process_derives_a_huge_descriptor() {
    let node = Bitcoind::start();
    let (light, key) = watching_one_key(&node);
    let mut watch = light.watch();
    let keys = Vec::from_iter((1..=15).map(|n| format!("{}/<0;1>/*", Account::new(n).tpub())));
    let mut add =
        light.spawn(&["add", &format!("wsh(multi(11,{}))", keys.join(",")), "--gap", "100000"]);
    for _ in 0..10 {
        watch.event(Confirmed, node.mine_payment(&key, 10_000).txid);
    }
    assert!(add.is_running());
}

#[test]
fn a_second_watch_gets_new_payments_from_a_pruned_node() {
    let node = Bitcoind::builder().pruned().start();
    node.mine(300);
    let (light, _) = watching_one_key(&node);
    let mut watch = light.spawn(&["--json", "watch"]);
    light.wait_for_status("the gap", |status| status.waits_for("pruned"));

    let late = Key::segwit(2);
    let before = node.pay(&late, 10_000).txid();
    node.mine(1);
    light.run(&["add", &format!("bitcoin:{}?label=till", late.address())]).ok();
    watch.event(Confirmed, before);
    let after = node.pay(&late, 20_000).txid();
    watch.event(Seen, after);
}

#[test]
fn unconfirmed_payments_move_the_look_ahead() {
    let node = Bitcoind::start();
    let (light, account) = (Bloomlight::new(&node), Account::new(1));
    light.run(&["add", &account.descriptor(Kind::P2wpkh), "--gap", "5"]).ok();
    let mut watch = light.watch();
    for index in [4, 9, 14] {
        let payment = node.pay(&account.key(Kind::P2wpkh, 0, index), 10_000);
        watch.event(Seen, payment.txid());
    }
    // Somebody else hands these out, so ours lie beyond.
    let fresh: serde_json::Value = light.json(&["receive"]);
    assert_eq!(fresh["index"], 15);
}
