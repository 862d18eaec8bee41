//! Finding every confirmed payment and spend, whatever happens to the connection or the filter.

use bitcoin::p2p::message::NetworkMessage;
use bloomlight_tests::EventType::{Confirmed, Seen, Settled};
use bloomlight_tests::{
    Bitcoind, Bloomlight, Chain, Key, Kind, Payee, ScriptedPeer, Spend, wait_until,
};

use crate::support::{our_key, watching_one_key};

#[test]
fn every_address_type_is_exact_across_restarts() {
    let mut node = Bitcoind::start();
    let keys = Kind::ALL.map(|kind| Key::new(kind, 1));
    let light = Bloomlight::new(&node);
    light.add_all(&keys);
    let mine_and_check = |node: &Bitcoind| {
        node.mine(1);
        light.sync();
        light.assert_matches(node);
    };

    let coins = keys.map(|key| node.pay(&key, 900_000));
    mine_and_check(&node);

    let change = keys.iter().zip(&coins).map(|(key, coin)| {
        let spend = Spend::of(coin).pay(&Key::stranger(), 200_000).rest_to(key);
        node.send(&spend);
        key.coin(&spend)
    });
    let change: Vec<_> = change.collect();
    mine_and_check(&node);

    node.restart();
    for coin in &change {
        node.send(&coin.sweep());
    }
    mine_and_check(&node);
    assert_eq!((light.history().len(), light.coins().len()), (15, 0));
}

#[test]
fn a_payment_is_seen_confirmed_and_settled() {
    let node = Bitcoind::start();
    let (light, key) = (Bloomlight::new(&node), our_key());
    light.run(&["add", &key.address(), "--label", "shop"]).ok();
    let mut watch = light.watch();

    let coin = node.pay(&key, 150_000);
    let seen = watch.event(Seen, coin.txid());
    assert_eq!((seen.net_sat, seen.height, seen.confirmations), (150_000, None, 0));

    let block = node.mine(1);
    let confirmed = watch.event(Confirmed, coin.txid());
    assert_eq!((confirmed.height, confirmed.block_hash), (Some(node.height()), Some(block)));
    assert_eq!((confirmed.confirmations, confirmed.historical), (1, false));
    let [output] = &confirmed.outputs[..] else { panic!("one output is ours: {confirmed:?}") };
    assert_eq!((output.vout, output.value_sat, output.change), (0, 150_000, false));
    assert_eq!((&output.address, output.label.as_deref()), (&Some(key.address()), Some("shop")));

    light.wait_for_tip(node.mine(4));
    assert_eq!(light.story(coin.txid()), [Seen, Confirmed]);
    node.mine(1);
    assert_eq!(watch.event(Settled, coin.txid()).confirmations, 6);
    assert_eq!(watch.events(), light.events());
}

#[test]
fn a_coinbase_matures_when_a_full_nodes_wallet_says_so() {
    let node = Bitcoind::builder().empty().start();
    let (light, key) = watching_one_key(&node);
    node.mine_to(&key);
    for (blocks, is_mature) in [(99, false), (1, true)] {
        node.mine(blocks);
        light.sync();
        light.assert_matches(&node);
        assert_eq!(light.balance().confirmed_sat > 0, is_mature);
    }
}

#[test]
fn a_sweep_is_found_through_a_peer_that_never_saw_the_payment() {
    let mut first = Bitcoind::start();
    let second = first.follower();
    let keys = Kind::ALL.map(|kind| Key::new(kind, 1));
    let mut light = Bloomlight::new(&first);
    light.add_all(&keys);
    let coins = keys.map(|key| first.pay(&key, 50_000));
    first.mine(1);
    light.sync();
    second.catch_up_with(&first);
    first.stop();

    light.switch_to(&second);
    second.mine_only(coins.map(|coin| coin.sweep()));
    light.sync();
    light.assert_matches(&second);
    assert_eq!(light.coins(), []);
}

#[test]
fn swept_change_is_found_across_reconnects() {
    let node = Bitcoind::start();
    let (light, key) = watching_one_key(&node);
    let _watch = light.watch();

    let payment = Spend::of(&node.faucet()).pay(&key, 500_000).sign();
    let spend = Spend::of(&key.coin(&payment)).pay(&Key::stranger(), 100_000).rest_to(&key);
    let sweep = key.coin(&spend).sweep();
    for tx in [payment, spend, sweep] {
        node.disconnect_all();
        node.mine_only([tx]);
        light.wait_until_matches(&node);
    }
    assert_eq!(light.history().len(), 3);
}

#[test]
fn swept_change_is_found_within_the_block_of_the_payment() {
    let node = Bitcoind::start();
    let (light, key) = watching_one_key(&node);
    let payment = Spend::of(&node.faucet()).pay(&key, 500_000).sign();
    let spend = Spend::of(&key.coin(&payment)).pay(&Key::stranger(), 100_000).rest_to(&key);
    let sweep = key.coin(&spend).sweep();
    node.mine_only([payment, spend, sweep]);

    light.sync();
    light.assert_matches(&node);
    assert_eq!(light.history().len(), 3);
}

#[test]
fn a_block_whose_transaction_never_follows_its_proof_holds_the_scan() {
    let mut chain = Chain::funded();
    let coin = chain.pay(&our_key(), 50_000);
    let (height, block) = (chain.height(), chain.tip());
    chain.mine(3);
    let peer = ScriptedPeer::serve(&chain);
    peer.on(|exchange| exchange.replies.retain(|reply| !matches!(reply, NetworkMessage::Tx(_))));
    let whole_block = peer.hold_whole(block);

    let (light, _) = watching_one_key(&peer);
    let sync = light.spawn(&["sync"]);
    whole_block.wait_until_reached();
    let status = light.status();
    assert!(!status.synced && status.scanned_height < Some(height), "{status:?}");

    whole_block.open();
    sync.finish().ok();
    light.assert_matches(&chain);
    assert_eq!(light.story(coin.txid()), [Confirmed]);
}

#[test]
fn blocks_announced_only_by_inv_are_followed() {
    let mut chain = Chain::funded();
    let peer = ScriptedPeer::serve(&chain);
    let (light, key) = watching_one_key(&peer);
    let mut watch = light.watch();

    for blocks_before in [0, 0, 12] {
        chain.mine(blocks_before);
        let coin = chain.pay(&key, 50_000);
        peer.follow(&chain);
        watch.event(Confirmed, coin.txid());
    }
    light.wait_until_matches(&chain);
    assert_eq!(peer.handshakes(), 1);
}

#[test]
fn a_birthday_skips_older_blocks_until_a_rescan_lowers_it() {
    let node = Bitcoind::start();
    let (light, key) = (Bloomlight::new(&node), our_key());
    node.pay(&key, 10_000);
    node.mine(1);
    let recent = node.pay(&key, 20_000);
    node.mine(1);

    light.run(&["add", &key.address(), "--since", &node.height().to_string()]).ok();
    light.expect([&key]);
    light.sync();
    assert_eq!(light.balance().confirmed_sat, 20_000);

    light.run(&["rescan", "--since", "0"]).ok();
    light.assert_matches(&node);
    assert_eq!(light.story(recent.txid()), [Confirmed]);
}

#[test]
fn watch_outlasts_a_node_that_is_down() {
    let mut node = Bitcoind::start();
    let (light, key) = watching_one_key(&node);
    let mut watch = light.watch();
    node.stop();
    wait_until("the loss to be noticed", || light.status().peers == 0);
    assert!(!light.status().synced);

    node.resume();
    let coin = node.pay(&key, 50_000);
    node.mine(1);
    watch.event(Confirmed, coin.txid());
}
