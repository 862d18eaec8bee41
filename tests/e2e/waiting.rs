//! `wait`.

use bitcoin::Txid;
use bloomlight_tests::{
    Bitcoind, Bloomlight, Chain, Key, Payee, Process, ScriptedPeer, Spend, unix_time,
};
use serde::Deserialize;
use serde_json::Value;

use crate::support::our_key;

#[derive(Debug, Deserialize)]
struct Payment {
    txid: Txid,
    value_sat: u64,
    confirmations: u32,
    parts: Vec<Value>,
}

/// Starts `wait`, and returns once it has caught up.
fn start(light: &Bloomlight, args: &[&str]) -> Process {
    let mut wait = light.spawn(&[&["--json", "wait"], args].concat());
    wait.wait_until_it_says("waiting for a payment");
    wait
}

fn parts_add_up_and_a_replaced_one_stops_counting(node: &Bitcoind, light: &Bloomlight) {
    let key = our_key();
    let uri = format!("bitcoin:{}?amount=0.0005", key.address());
    let mut wait = start(light, &[&uri, "--confirmations", "2"]);
    let spend = Spend::of(&node.faucet());
    node.send(&spend.clone().pay(&key, 30_000).sign());
    wait.wait_until_it_says("0.00030000 BTC has arrived");
    node.send(&spend.fee(5_000).pay(&key, 1_000).sign());
    wait.wait_until_it_says("0.00001000 BTC has arrived");
    node.pay(&key, 20_000);
    node.mine(2);
    wait.wait_until_it_says("0.00021000 BTC has arrived");

    let last = node.pay(&key, 29_000).txid();
    light.wait_for_tip(node.mine(1));
    wait.wait_until_it_says("0.00050000 BTC has arrived");
    node.mine(1);
    let paid: Payment = wait.finish().json();
    assert_eq!((paid.txid, paid.value_sat, paid.confirmations), (last, 50_000, 2));
    assert_eq!(paid.parts.len(), 3);
}

#[test]
fn alone_it_adds_up_parts_and_discounts_a_replaced_one() {
    let node = Bitcoind::start();
    parts_add_up_and_a_replaced_one_stops_counting(&node, &Bloomlight::new(&node));
}

#[test]
fn beside_watch_it_adds_up_parts_and_discounts_a_replaced_one() {
    let node = Bitcoind::start();
    let light = Bloomlight::new(&node);
    light.add(&Key::segwit(2));
    let mut watch = light.watch();
    parts_add_up_and_a_replaced_one_stops_counting(&node, &light);
    assert!(watch.is_running());
}

#[test]
fn an_earlier_payment_counts_only_with_since() {
    let node = Bitcoind::start();
    let (light, key) = (Bloomlight::new(&node), our_key());
    let address = key.address();
    let old = node.mine_payment(&key, 50_000).txid;
    let [at, after] = [0, 1].map(|offset| (node.height() + offset).to_string());
    node.mine(3);
    assert_eq!(light.json::<Payment>(&["wait", &address, "--since", &at]).txid, old);
    light.run(&["wait", &address, "--since", &after, "--timeout", "1s"]).exits_with(124);

    let wait = start(&light, &[&address, "--confirmations", "0"]);
    let new = node.pay(&key, 700).txid();
    let paid: Payment = wait.finish().says(&format!("--since {at} would count it")).json();
    assert_eq!((paid.txid, paid.value_sat, paid.confirmations), (new, 700, 0));
}

#[test]
fn it_does_not_wait_for_another_watchs_history() {
    let node = Bitcoind::builder().pruned().start();
    node.mine(300);
    let (light, key) = (Bloomlight::new(&node), our_key());
    light.add(&Key::segwit(2));
    let txid = node.mine_payment(&key, 50_000).txid;
    let since = node.height().to_string();
    let paid: Payment = light.json(&["wait", &key.address(), "--since", &since]);
    assert_eq!(paid.txid, txid);
}

#[test]
fn what_is_new_goes_by_the_height_at_its_start_however_blocks_are_stamped() {
    let (mut chain, key) = (Chain::funded(), our_key());
    chain.set_time(unix_time() + 7_000);
    chain.pay(&key, 50_000);
    let peer = ScriptedPeer::serve(&chain);
    let headers = peer.hold_headers();
    let light = Bloomlight::new(&peer);
    let wait = light.spawn(&["--json", "wait", &key.address()]);
    headers.wait_until_reached();
    chain.set_time(unix_time() - 60);
    let new = chain.pay(&key, 700).txid();
    peer.follow(&chain);
    headers.open();
    let paid: Payment = wait.finish().json();
    assert_eq!((paid.txid, paid.value_sat), (new, 700));
}

#[test]
fn it_carries_on_when_a_watch_comes_and_goes() {
    let node = Bitcoind::start();
    let (light, key) = (Bloomlight::new(&node), our_key());
    let mut wait = start(&light, &[&key.address()]);
    let watch = light.spawn(&["watch"]);
    wait.wait_until_it_says("another process");
    watch.kill();
    let txid = node.mine_payment(&key, 50_000).txid;
    assert_eq!(wait.finish().json::<Payment>().txid, txid);
}
