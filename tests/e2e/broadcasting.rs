//! Getting a payment to the network, and what becomes of one that it does not take.

use bitcoin::p2p::message::NetworkMessage;
use bitcoin::p2p::message_blockdata::Inventory;
use bitcoin::{Transaction, Txid};
use bloomlight_tests::{Bitcoind, Bloomlight, Output, ScriptedPeer, TxStatus, wait_until};
use serde_json::{Value, json};

use crate::support::embedded::{Dns, Embedded, discovering};
use crate::support::hot_wallet::{HotWallet, Sent, accepted, confirm, inputs, queued, receive};
use crate::support::nowhere;

/// A peer with the node's blocks, which asks for every transaction that it hears of and drops it.
fn black_hole(node: &Bitcoind) -> ScriptedPeer {
    let peer = ScriptedPeer::serve(&node.chain());
    peer.on(|exchange| {
        if let NetworkMessage::Inv(items) = &exchange.request {
            let with_witness = items.iter().map(|item| match *item {
                Inventory::Transaction(txid) => Inventory::WitnessTransaction(txid),
                other => other,
            });
            exchange.replies.push(NetworkMessage::GetData(with_witness.collect()));
        }
    });
    peer
}

fn swallowed(peer: &ScriptedPeer) -> Option<Transaction> {
    peer.received().into_iter().find_map(|message| match message {
        NetworkMessage::Tx(tx) => Some(tx),
        _ => None,
    })
}

fn abandon(light: &Bloomlight, txid: Txid) -> Output {
    light.run(&["abandon", &txid.to_string()])
}

#[test]
fn a_payment_made_without_peers_is_queued_and_goes_out_with_the_next_sync() {
    let node = Bitcoind::start();
    let (mut wallet, _) = HotWallet::holding(&node, [500_000]);
    wallet.switch_to(&nowhere());
    let parent = queued(wallet.send("20000sat --fee-rate 2"));
    let child = queued(wallet.send("30000sat --fee-rate 2"));

    wallet.switch_to(&node);
    wallet.sync();
    let pooled = node.mempool_ids();
    assert!(pooled.contains(&parent) && pooled.contains(&child), "{pooled:?}");
    abandon(&wallet, child).exits_with(1).says("bump");
    confirm(&node, &wallet);
}

#[test]
fn a_named_node_is_handed_payments_unasked_and_parents_first() {
    let node = Bitcoind::start();
    let (mut wallet, _) = HotWallet::holding(&node, [500_000]);
    wallet.switch_to(&nowhere());
    let made =
        ["20000sat", "30000sat"].map(|it| queued(wallet.send(&format!("{it} --fee-rate 2"))));

    let peer = ScriptedPeer::serve(&node.chain());
    wallet.switch_to(&peer);
    let offers = || {
        let offers = peer.received().into_iter().filter_map(|message| match message {
            NetworkMessage::Tx(tx) => Some(Ok(tx.compute_txid())),
            NetworkMessage::Inv(items) => Some(Err(items)),
            _ => None,
        });
        Some(Vec::from_iter(offers.take(2))).filter(|offers| offers.len() == 2)
    };
    assert_eq!(wallet.spawn(&["watch"]).wait_for("two offers", |_| offers()), made.map(Ok));
}

#[test]
fn a_stranger_is_sent_a_payment_once_it_asks() {
    let node = Bitcoind::start();
    let (mut wallet, _) = HotWallet::holding(&node, [500_000]);
    wallet.switch_to(&nowhere());
    let txid = queued(wallet.send("20000sat --fee-rate 2"));

    // One stranger could hide that the payment has been made from elsewhere meanwhile.
    let peers = [black_hole(&node), black_hole(&node)];
    let dns = Dns::default().listing("", &peers[0]).listing("", &peers[1]);
    let _node = Embedded::start(&wallet, |builder| builder.config(discovering()).resolver(dns));
    let sent_to = || peers.iter().find(|peer| swallowed(peer).is_some());
    wait_until("the payment to be sent", || sent_to().is_some());
    let announcement = NetworkMessage::Inv(vec![Inventory::Transaction(txid)]);
    assert!(sent_to().unwrap().received().contains(&announcement));
}

#[test]
fn a_send_waits_for_a_listing_that_btcd_does_not_allow_yet() {
    let node = Bitcoind::start();
    let (mut wallet, _) = HotWallet::holding(&node, [500_000]);
    let btcd = ScriptedPeer::serve(&node.chain());
    btcd.on(|exchange| {
        if let Some(NetworkMessage::Version(version)) = exchange.replies.first_mut() {
            version.user_agent = "/btcwire:0.5.0/btcd:0.24.2/".into();
        }
    });
    wallet.switch_to(&btcd);
    let _watch = wallet.watch();
    let listings = || btcd.received().iter().filter(|it| **it == NetworkMessage::MemPool).count();
    wait_until("the first listing", || listings() > 0);
    wait_until("the three listings that btcd allows", || {
        wallet.run(&["sync", "--mempool-wait", "0s"]).ok();
        listings() >= 3
    });

    let mut send = wallet.start_sending("20000sat --fee-rate 2 --mempool-wait 1s");
    send.wait_until_it_says("for the peers' mempools");
    assert_eq!((listings(), swallowed(&btcd)), (3, None));
}

#[test]
fn a_rate_below_the_relay_fee_is_refused_or_else_queued_until_it_is_bumped() {
    let node = Bitcoind::builder().arg("-minrelaytxfee=0.00005").start();
    let (mut wallet, _) = HotWallet::holding(&node, [500_000]);
    wallet.send("20000sat --fee-rate 2").exits_with(2).says("below 5 sat/vB");
    assert_eq!(wallet.history().len(), 1);

    wallet.switch_to(&nowhere());
    let txid = queued(wallet.send("20000sat --fee-rate 2"));
    wallet.switch_to(&node);
    accepted(&node, wallet.bump(txid, &["--fee-rate", "6"]), 6.0);
    confirm(&node, &wallet);
    assert_eq!(wallet.status_of(txid), Some(TxStatus::Replaced));
}

#[test]
fn a_payment_that_a_peer_drops_can_be_abandoned_and_its_resend_rules_it_out() {
    let node = Bitcoind::start();
    let (mut wallet, [coin]) = HotWallet::holding(&node, [500_000]);
    let peer = black_hole(&node);
    wallet.switch_to(&peer);
    let txid = queued(wallet.send("20000sat --fee-rate 2 --timeout 1s"));
    let lost = wallet.spawn(&["watch"]).wait_for("the payment to be sent", |_| swallowed(&peer));
    assert!(lost.compute_txid() == txid && !lost.input[0].witness.is_empty());
    abandon(&wallet, txid).ok();
    assert_eq!(wallet.status_of(txid), Some(TxStatus::Dropped));
    assert_eq!(wallet.balance().pending_sat, 0);

    // Left to itself, coin selection would prefer this one.
    node.mine_payment(&receive(&wallet), 30_000);
    wallet.switch_to(&node);
    let resent = accepted(&node, wallet.send("20000sat --fee-rate 3"), 3.0);
    assert_eq!(inputs(&resent), [coin]);

    // The peer kept a copy after all.
    node.mine_only([lost]);
    confirm(&node, &wallet);
    assert_eq!(wallet.status_of(resent.compute_txid()), Some(TxStatus::Replaced));
}

#[test]
fn a_send_that_is_killed_has_stored_either_nothing_or_all() {
    let node = Bitcoind::start();
    let (mut wallet, _) = HotWallet::holding(&node, [500_000]);
    let tip = node.mine(1);
    let peer = black_hole(&node);
    wallet.switch_to(&peer);
    let gate = peer.hold(tip);
    let early = wallet.start_sending("20000sat --fee-rate 2");
    gate.wait_until_reached();
    early.kill();
    gate.open();
    assert_eq!(wallet.history().len(), 1);

    let mut late = wallet.start_sending("20000sat --fee-rate 2");
    let txid = late.wait_for("the payment to be sent", |_| swallowed(&peer)).compute_txid();
    late.kill();
    assert_eq!(wallet.status_of(txid), Some(TxStatus::Pending));
    wallet.switch_to(&node);
    wallet.sync();
    assert_eq!(node.mempool_ids(), [txid]);
    confirm(&node, &wallet);
}

#[test]
fn with_two_peers_a_payment_is_accepted_only_once_it_has_passed_between_them() {
    // Nodes relay at once only to peers that they favour.
    let options = Bitcoind::builder().arg("-whitelist=noban,in,out@127.0.0.1");
    let (first, second) = (options.clone().start(), options.empty().start());
    let wallet = HotWallet::create(&first, Bloomlight::new(&first).and_peer(&second), &[]);
    let [a, b] = [(); 2].map(|()| first.mine_payment(&receive(&wallet), 100_000));
    second.submit(&first.chain());
    let _watch = wallet.watch();
    wait_until("both peers to connect", || wallet.status().peers == 2);
    let holders =
        |txid| [&first, &second].iter().filter(|node| node.mempool_ids().contains(&txid)).count();

    let stranded = queued(wallet.send(&format!("20000sat --coin {a} --fee-rate 2 --timeout 1s")));
    wait_until("a peer to take the payment", || holders(stranded) > 0);
    assert_eq!(holders(stranded), 1);

    second.connect(&first);
    let relayed: Sent = wallet.send(&format!("21000sat --coin {b} --fee-rate 2")).json();
    assert_eq!((relayed.broadcast.as_deref(), holders(relayed.txid)), (Some("accepted"), 2));
}

#[test]
fn peers_that_cannot_give_a_verdict_are_not_asked_for_one() {
    let options = Bitcoind::builder().arg("-whitelist=noban,in,out@127.0.0.1").compact_filters();
    let first = options.clone().start();
    let second = options.clone().empty().start();
    second.connect(&first);
    for odd in [options.clone().without_bloom_filters(), options.arg("-minrelaytxfee=0.0001")] {
        let mut newest = odd.empty().start();
        newest.stop();
        let light = Bloomlight::new(&first).and_peer(&second).and_peer(&newest);
        let wallet = HotWallet::create(&first, light, &[]);
        first.mine_payment(&receive(&wallet), 100_000);
        second.catch_up_with(&first);
        let _watch = wallet.watch();
        wait_until("two peers to connect", || wallet.status().peers == 2);
        newest.resume();
        newest.connect(&first);
        newest.catch_up_with(&first);
        wait_until("the third to connect", || wallet.status().peers == 3);
        // Shorter than the 15 s after which a peer that gives no verdict is passed over anyway.
        accepted(&first, wallet.send("20000sat --fee-rate 2 --timeout 12s"), 2.0);
    }
}

#[test]
fn evicted_payments_are_queued_again_and_free_to_abandon() {
    let mut node = Bitcoind::builder().arg("-persistmempool=0").start();
    let (mut wallet, _) = HotWallet::holding(&node, [500_000]);
    let [parent, child] = ["20000sat", "30000sat"].map(|amount| {
        accepted(&node, wallet.send(&format!("{amount} --fee-rate 2")), 2.0).compute_txid()
    });
    let mut watch = wallet.watch();
    node.restart();
    watch.wait_for("both to be offered again", |_| (node.mempool_ids().len() == 2).then_some(()));

    drop(watch);
    let peer = black_hole(&node);
    wallet.switch_to(&peer);
    let is_noticed = || wallet.json::<Value>(&["status"])["queued"] == json!([parent, child]);
    wallet.watch().wait_for("the eviction to show", |_| is_noticed().then_some(()));
    abandon(&wallet, parent).ok().says(&child.to_string());
    assert_eq!(wallet.balance().pending_sat, 0);
}
