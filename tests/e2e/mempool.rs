//! Unconfirmed payments: noticed at once, never trusted, and followed until they settle or fall.

use std::time::Duration;
use std::{slice, thread};

use bitcoin::p2p::message::NetworkMessage;
use bitcoin::p2p::message_blockdata::Inventory;
use bitcoin::{Transaction, Witness};
use bloomlight_tests::EventType::{Confirmed, Dropped, Replaced, Seen};
use bloomlight_tests::{
    Bitcoind, Bloomlight, Chain, Key, Output, Payee, ScriptedPeer, Spend, TxStatus, wait_for,
    wait_until,
};

use crate::support::{invented, keyless_script, our_key, watching_one_key};

/// A payment to our key, and a rival with a higher fee that pays us nothing.
fn payment_and_cancellation(node: &Bitcoind) -> (Transaction, Transaction) {
    let spend = Spend::of(&node.faucet());
    (spend.clone().pay(&our_key(), 50_000).sign(), spend.fee(5_000).sign())
}

fn count_pending(light: &Bloomlight) -> usize {
    light.history().iter().filter(|row| row.status == TxStatus::Pending).count()
}

#[test]
fn what_is_in_the_mempool_on_connecting_is_found() {
    let node = Bitcoind::start();
    let (light, key) = watching_one_key(&node);
    let coin = node.pay(&key, 50_000);
    light.run(&["sync", "--mempool"]).ok();
    light.assert_matches(&node);

    // A reconnect is not news.
    let mut watch = light.watch();
    watch.event(Seen, node.pay(&key, 60_000).txid());
    assert_eq!(light.story(coin.txid()), [Seen]);
}

#[test]
fn a_payment_is_seen_through_a_node_that_grants_no_favours() {
    let node = Bitcoind::builder().without_noban().start();
    let (light, key) = watching_one_key(&node);
    let mut watch = light.watch();
    watch.event(Seen, node.pay(&key, 50_000).txid());
    light.assert_matches(&node);
}

#[test]
fn a_child_announced_before_its_parent_is_counted_once() {
    let mut chain = Chain::funded();
    let peer = ScriptedPeer::serve(&chain);
    let (light, key) = watching_one_key(&peer);
    let mut watch = light.watch();
    let parent = Spend::of(&chain.faucet()).pay(&key, 500_000).sign();
    let child = Spend::of(&key.coin(&parent)).pay(&Key::stranger(), 100_000).rest_to(&key);

    for tx in [&child, &parent] {
        peer.relay(slice::from_ref(tx));
        watch.event(Seen, tx.compute_txid());
    }
    light.wait_until_matches(&peer);

    let parent_txid = parent.compute_txid();
    peer.clear_mempool();
    chain.mine_only([parent, child]);
    peer.follow(&chain);
    light.wait_until_matches(&chain);
    assert_eq!(light.story(parent_txid), [Seen, Confirmed]);
}

#[test]
fn a_flood_of_invented_payments_is_bounded_and_expires() {
    const QUOTA: usize = 5_000;
    let mut chain = Chain::funded();
    let key = our_key();
    chain.pay(&key, 50_000);
    let (liar, honest) = (ScriptedPeer::serve(&chain), ScriptedPeer::serve(&chain));
    let light = Bloomlight::new(&liar).and_peer(&honest).with(&["--drop-after", "1s"]);
    light.add(&key);
    let mut watch = light.watch();
    wait_until("both peers to have a filter", || {
        [&liar, &honest].iter().all(|peer| !peer.filters().is_empty())
    });

    let script = key.script();
    liar.relay(&Vec::from_iter((0..10_000).map(|n| invented(n, [script.clone()]))));
    wait_until("the flood to arrive", || count_pending(&light) >= QUOTA / 5);
    let real = Spend::of(&chain.faucet()).pay(&key, 70_000).sign();
    honest.relay(slice::from_ref(&real));
    watch.event(Seen, real.compute_txid());
    assert_eq!(light.balance().confirmed_sat, 50_000);

    liar.clear_mempool();
    light.wait_until_matches(&honest);
    assert!(light.history().len() <= QUOTA + 2);
}

#[test]
fn an_unsigned_spend_of_our_coin_takes_nothing_away() {
    let mut chain = Chain::funded();
    let coin = chain.pay(&our_key(), 50_000);
    let peer = ScriptedPeer::serve(&chain);
    let (light, _) = watching_one_key(&peer);
    let mut watch = light.watch();
    let before = light.ledger();

    let mut forged = Spend::of(&coin).fee(9_000).sign();
    forged.input[0].witness = Witness::new();
    let txid = forged.compute_txid();
    peer.relay(&[forged]);
    watch.event(Seen, txid);
    light.ledger().confirmed().assert_is(&before);

    peer.clear_mempool();
    chain.mine_only([coin.sweep()]);
    peer.follow(&chain);
    assert_eq!(watch.event(Replaced, txid).replaced_by, Some(coin.sweep().compute_txid()));
    light.wait_until_matches(&chain);
}

#[test]
fn a_cancellation_in_the_mempool_takes_back_the_payment_and_its_child() {
    let node = Bitcoind::start();
    let (light, key) = watching_one_key(&node);
    let mut watch = light.watch();
    let (payment, cancellation) = payment_and_cancellation(&node);
    let txid = node.send(&payment);
    let child = node.send(&Spend::of(&key.coin(&payment)).rest_to(&key));
    watch.event(Seen, child);

    let rival = node.send(&cancellation);
    let replaced = watch.event(Replaced, txid);
    assert_eq!((replaced.replaced_by, replaced.still_paid_sat), (Some(rival), Some(0)));
    light.wait_until_matches(&node);
    assert_eq!(light.balance().pending_sat, 0);
    assert_eq!(light.status_of(txid), Some(TxStatus::Replaced));
}

#[test]
fn a_cancellation_mined_between_runs_takes_back_the_payment() {
    let node = Bitcoind::start();
    let (light, _) = watching_one_key(&node);
    let (payment, cancellation) = payment_and_cancellation(&node);
    let txid = node.send(&payment);
    light.spawn(&["--json", "watch"]).event(Seen, txid);

    let rival = node.send(&cancellation);
    node.mine(3);
    light.sync();
    light.assert_matches(&node);
    assert_eq!(light.story(txid), [Seen, Replaced]);
    assert_eq!(light.events().pop().unwrap().replaced_by, Some(rival));
}

#[test]
fn a_cancellation_in_a_reorg_takes_back_a_confirmed_payment() {
    let node = Bitcoind::start();
    let (light, _) = watching_one_key(&node);
    let (payment, cancellation) = payment_and_cancellation(&node);
    let (txid, rival) = (payment.compute_txid(), cancellation.compute_txid());
    node.mine_only([payment]);
    let mut watch = light.watch();
    assert_eq!(light.balance().confirmed_sat, 50_000);

    node.reorg(1, [cancellation]);
    assert_eq!(watch.event(Replaced, txid).replaced_by, Some(rival));
    light.wait_until_matches(&node);
    assert_eq!(light.coins(), []);
}

#[test]
fn fee_bumps_keep_one_pending_amount_and_the_original_can_still_win() {
    let node = Bitcoind::start();
    let (light, key) = watching_one_key(&node);
    let mut watch = light.watch();
    let spend = Spend::of(&node.faucet()).pay(&key, 50_000);
    let original = spend.clone().sign();
    let mut latest = node.send(&original);
    watch.event(Seen, latest);

    for fee in [2_000, 4_000, 6_000] {
        let bump = node.send(&spend.clone().fee(fee).sign());
        assert_eq!(watch.event(Seen, bump).replaces, [latest]);
        let replaced = watch.event(Replaced, latest);
        assert_eq!((replaced.replaced_by, replaced.still_paid_sat), (Some(bump), Some(50_000)));
        assert_eq!(light.balance().pending_sat, 50_000);
        latest = bump;
    }

    let txid = original.compute_txid();
    node.mine_only([original]);
    assert_eq!(watch.event(Confirmed, txid).replaces, [latest]);
    assert_eq!(watch.event(Replaced, latest).replaced_by, Some(txid));
    light.wait_until_matches(&node);
}

#[test]
fn an_evicted_payment_is_dropped_and_revived_when_it_returns() {
    let mut node = Bitcoind::builder().arg("-persistmempool=0").start();
    let (light, _) = watching_one_key(&node);
    let light = light.with(&["--drop-after", "1s"]);
    let mut watch = light.watch();
    let (payment, _) = payment_and_cancellation(&node);
    let txid = node.send(&payment);
    watch.event(Seen, txid);

    node.restart();
    watch.event(Dropped, txid);
    light.assert_matches(&node);

    node.send(&payment);
    light.wait_until_matches(&node);
    assert_eq!(light.story(txid), [Seen, Dropped, Seen]);
}

#[test]
fn short_commands_alone_notice_an_eviction() {
    let mut node = Bitcoind::builder().arg("-persistmempool=0").without_noban().start();
    let (light, key) = watching_one_key(&node);
    let light = light.with(&["--drop-after", "2s"]);
    let txid = node.pay(&key, 50_000).txid();
    let wait = |timeout| {
        light.run(&["wait", &key.address(), "--confirmations", "0", "--timeout", timeout])
    };
    wait("80s").ok();
    light.sync();
    wait("80s").ok();

    node.restart();
    // On a busy machine, a second may pass before it has heard the node.
    let has_heard = |output: &Output| output.stderr.contains("waiting for a payment");
    wait_for("a wait that hears the node", || Some(wait("1s").exits_with(124)).filter(has_heard))
        .says("0.00000000 BTC has arrived");
    wait_until("the payment to be dropped", || {
        light.sync();
        light.story(txid) == [Seen, Dropped]
    });
}

#[test]
fn large_payouts_leave_room_and_a_full_quota_hides_no_rival() {
    let peer = ScriptedPeer::serve(&Chain::funded());
    let (light, key) = watching_one_key(&peer);
    let mut watch = light.watch();
    let script = key.script();
    let payout = |n| invented(n, (0..3_000).map(keyless_script).chain([script.clone()]));
    peer.relay(&Vec::from_iter((0..15).map(payout)));
    let payment = invented(15, [script.clone()]);
    peer.relay(slice::from_ref(&payment));
    watch.event(Seen, payment.compute_txid());
    assert_eq!(count_pending(&light), 16);

    let is_full = || light.json::<serde_json::Value>(&["status"])["pending_quota_full"] == true;
    assert!(!is_full());
    peer.relay(&Vec::from_iter((16..70).map(|n| invented(n, vec![script.clone(); 599]))));
    peer.relay(&Vec::from_iter((70..170).map(|n| invented(n, [script.clone()]))));
    wait_until("the quota to show", is_full);
    let cancellation = invented(15, [keyless_script(0)]);
    peer.relay(slice::from_ref(&cancellation));
    let replaced = watch.event(Replaced, payment.compute_txid());
    assert_eq!(replaced.replaced_by, Some(cancellation.compute_txid()));
}

#[test]
fn replacing_the_payers_unconfirmed_parent_takes_back_the_payment() {
    let node = Bitcoind::start();
    let (light, key) = watching_one_key(&node);
    let (funds, payer) = (node.faucet(), Key::segwit(9));
    let parent = Spend::of(&funds).rest_to(&payer);
    node.send(&parent);
    let mut watch = light.watch();
    let payment = node.send(&Spend::of(&payer.coin(&parent)).rest_to(&key));
    watch.event(Seen, payment);
    // The peer answers in order, so by the time that this is seen the parent has been fetched.
    watch.event(Seen, node.pay(&key, 10_000).txid());

    let rival = node.send(&Spend::of(&funds).fee(20_000).rest_to(&Key::stranger()));
    assert_eq!(watch.event(Replaced, payment).replaced_by, Some(rival));
    light.wait_until_matches(&node);
}

#[test]
fn a_sync_listens_for_as_long_as_a_mempool_keeps_arriving() {
    let peer = ScriptedPeer::serve(&Chain::funded());
    let (light, key) = watching_one_key(&peer);
    let payee = |n| if n < 4_000 { keyless_script(n) } else { key.script() };
    let mempool = Vec::from_iter((0..=4_000).map(|n| invented(n, [payee(n)])));
    let listing =
        Vec::from_iter(mempool.iter().map(|it| Inventory::Transaction(it.compute_txid())));
    peer.relay(&mempool);
    // A link on which the whole takes 16 s, as if the filter matched everything.
    peer.on(move |exchange| match &exchange.request {
        NetworkMessage::MemPool => exchange.replies = vec![NetworkMessage::Inv(listing.clone())],
        NetworkMessage::GetData(_) => thread::sleep(Duration::from_millis(4)),
        _ => {}
    });
    light.run(&["sync", "--mempool-wait", "1s"]).ok();
    assert_eq!(light.balance().pending_sat, 1_000);
}
