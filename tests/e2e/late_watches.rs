//! What is added or handed out while `watch` runs is followed at once.

use bloomlight_tests::EventType::{Confirmed, Seen, Settled};
use bloomlight_tests::{Account, Bitcoind, Bloomlight, Chain, Key, Kind, Payee, ScriptedPeer};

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
    // They prove nothing, so they do not move the addresses that are handed out.
    let fresh: serde_json::Value = light.json(&["receive"]);
    assert_eq!(fresh["address"], account.key(Kind::P2wpkh, 0, 0).address());
}
