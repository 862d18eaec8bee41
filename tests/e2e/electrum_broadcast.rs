//! Transactions that a desktop wallet hands to the Electrum server.

use std::time::Duration;

use bitcoin::Transaction;
use bitcoin::consensus::encode::serialize_hex;
use bitcoin::p2p::ServiceFlags;
use bitcoin::p2p::message::NetworkMessage;
use bloomlight_server::ElectrumLimits;
use bloomlight_tests::{
    Bitcoind, Bloomlight, Chain, ElectrumClient, Key, Output, Peer, ScriptedPeer, Spend, TxStatus,
    wait_until,
};
use serde_json::{Value, json};

use crate::support::electrum::{BROADCAST, SUBSCRIBE, TRANSACTION, about, history, serve};
use crate::support::embedded::{Embedded, naming};
use crate::support::{our_key, watching_one_key};

fn hex(signed: &Transaction) -> Value {
    json!([serialize_hex(signed)])
}

/// Connects, and waits until the server has caught up.
fn ready(server: &impl Peer) -> ElectrumClient {
    let mut client = ElectrumClient::connect(server);
    history(&mut client, &our_key());
    client
}

fn brief() -> ElectrumLimits {
    ElectrumLimits { broadcast_time: Duration::from_millis(500), ..ElectrumLimits::default() }
}

/// Makes `signed` a payment of Bloomlight's own.
fn import(light: &Bloomlight, signed: &Transaction, timeout: &str) -> Output {
    let file = light.file("signed", serialize_hex(signed));
    light.run(&["broadcast", &file, "--mempool-wait=0s", "--timeout", timeout])
}

fn times_sent(peer: &ScriptedPeer, signed: &Transaction) -> usize {
    let message = NetworkMessage::Tx(signed.clone());
    peer.received().iter().filter(|it| **it == message).count()
}

#[test]
fn a_wallet_may_repeat_and_cancel_what_it_sees_and_hears_what_the_node_refuses() {
    let node = Bitcoind::start();
    let (light, key) = watching_one_key(&node);
    let coins = [(); 2].map(|()| node.pay(&key, 500_000));
    node.mine(1);
    let embedded = Embedded::start(&light, |builder| builder.config(naming([&node])));
    let client = &mut ready(&embedded.electrum(ElectrumLimits::default()));
    let pay = |coin, fee| Spend::of(coin).pay(&Key::segwit(7), 100_000).fee(fee).rest_to(&key);

    let ours = pay(&coins[0], 1_000);
    import(&light, &ours, "60s").ok();
    assert!(history(client, &key).contains(&(ours.compute_txid(), 0)));
    let again = pay(&coins[1], 1_000);
    let cancel = Spend::of(&coins[0]).fee(5_000).rest_to(&key);
    for signed in [&again, &cancel, &cancel] {
        let txid = signed.compute_txid();
        assert_eq!(client.call(BROADCAST, hex(signed)), json!(txid));
        assert!(node.mempool_ids().contains(&txid) && history(client, &key).contains(&(txid, 0)));
        assert_eq!(client.call(TRANSACTION, json!([txid])), hex(signed)[0]);
    }
    assert_eq!(light.status_of(ours.compute_txid()), Some(TxStatus::Replaced));
    // Bloomlight's own payments are guarded against the wallet's.
    import(&light, &Spend::of(&coins[1]).fee(9_000).sign(), "60s")
        .exits_with(2)
        .says("spends coins");

    let cheap_rival = pay(&coins[1], 900);
    ready(&embedded.electrum(brief())).assert_fails(BROADCAST, hex(&cheap_rival), "no peer showed");
    assert_eq!(light.status_of(cheap_rival.compute_txid()), None);
    client.assert_fails(BROADCAST, hex(&pay(&coins[1], 1)), "min relay fee not met");
    let mut forged = pay(&coins[1], 9_000);
    forged.output.swap(0, 1);
    client.assert_fails(BROADCAST, hex(&forged), "sign");
    client.assert_fails(BROADCAST, json!(["00"]), "raw_tx");

    // One that concerns no watch is passed on, and not kept.
    let unrelated = Spend::of(&node.faucet()).sign();
    assert_eq!(client.call(BROADCAST, hex(&unrelated)), json!(unrelated.compute_txid()));
    client.assert_fails(TRANSACTION, json!([unrelated.compute_txid()]), "No such");

    light.wait_for_tip(node.mine(1));
    client.assert_fails(BROADCAST, hex(&ours), "missingorspent");
    assert_eq!(client.call(BROADCAST, hex(&cancel)), json!(cancel.compute_txid()));
    light.assert_matches(&node);
}

#[test]
fn a_broadcast_that_failed_or_was_cut_off_is_never_sent_again() {
    let mut chain = Chain::funded();
    let [cut_off, failed, last] =
        [(); 3].map(|()| Spend::of(&chain.pay(&our_key(), 90_000)).sign());
    // It takes no transaction into its mempool.
    let peer = ScriptedPeer::serve(&chain);
    let (light, key) = watching_one_key(&peer);

    let (watch, port) = serve(&light);
    ready(&port).send(&ElectrumClient::request(1, BROADCAST, hex(&cut_off)));
    wait_until("the transaction", || times_sent(&peer, &cut_off) == 1);
    watch.kill();

    let embedded = Embedded::start(&light, |builder| builder.config(naming([&peer])));
    ready(&embedded.electrum(brief())).assert_fails(BROADCAST, hex(&failed), "no longer offered");
    // A new connection is offered all that is open, oldest first.
    let handshakes = peer.handshakes();
    peer.hang_up();
    wait_until("a new connection", || peer.handshakes() > handshakes);
    light.sync();
    let client = &mut ready(&embedded.electrum(ElectrumLimits::default()));
    client.send(&ElectrumClient::request(1, BROADCAST, hex(&last)));
    wait_until("the last transaction", || times_sent(&peer, &last) == 1);
    assert_eq!([&cut_off, &failed].map(|it| times_sent(&peer, it)), [1, 1]);
    assert_eq!((history(client, &key).len(), light.history().len()), (3, 3));

    peer.relay(std::slice::from_ref(&last));
    assert_eq!(client.receive().unwrap()["result"], json!(last.compute_txid()));
}

#[test]
fn a_queued_payment_is_hidden_from_a_wallet_and_guarded_against_it() {
    let mut chain = Chain::funded();
    let coins = [(); 2].map(|()| chain.pay(&our_key(), 90_000));
    let peer = ScriptedPeer::serve(&chain);
    let (light, key) = watching_one_key(&peer);
    let (_watch, port) = serve(&light);
    let client = &mut ready(&port);
    let [queued, twin] =
        coins.each_ref().map(|coin| Spend::of(coin).pay(&Key::segwit(7), 20_000).rest_to(&key));
    import(&light, &queued, "1s").exits_with(3);

    assert_eq!(history(client, &key).len(), 2);
    client.assert_fails(TRANSACTION, json!([queued.compute_txid()]), "No such");
    let rival = Spend::of(&coins[0]).sign();
    for signed in [&twin, &rival] {
        client.assert_fails(BROADCAST, hex(signed), "queued in Bloomlight");
        assert_eq!(times_sent(&peer, signed), 0);
    }

    let before = client.call(SUBSCRIBE, about(&key));
    peer.relay(std::slice::from_ref(&queued));
    assert_ne!(client.notification(SUBSCRIBE)[1], before);
    assert_eq!(history(client, &key)[2], (queued.compute_txid(), 0));
}

#[test]
fn nothing_is_sent_where_no_peer_could_show_that_it_arrived() {
    let mut chain = Chain::funded();
    let signed = Spend::of(&chain.pay(&our_key(), 90_000)).sign();
    let peer = ScriptedPeer::serve(&chain).offering(ServiceFlags::COMPACT_FILTERS);
    let (light, _) = watching_one_key(&peer);
    let (_watch, port) = serve(&light);
    ready(&port).assert_fails(BROADCAST, hex(&signed), "nothing was sent");
    assert_eq!(times_sent(&peer, &signed), 0);
}
