//! Chains that change under the wallet.

use bitcoin::p2p::ServiceFlags;
use bloomlight_tests::EventType::{Confirmed, Reorged, Seen};
use bloomlight_tests::{Bitcoind, Chain, ScriptedPeer, Spend, TxStatus};

use crate::support::{cross_checking, our_key, watching_one_key};

#[test]
fn a_payment_in_both_branches_is_credited_once() {
    let node = Bitcoind::start();
    let (light, key) = watching_one_key(&node);
    let mut watch = light.watch();
    let payment = Spend::of(&node.faucet()).pay(&key, 50_000).sign();
    let txid = node.send(&payment);
    watch.event(Seen, txid);
    node.mine(1);
    let first = watch.event(Confirmed, txid);

    node.reorg(1, [payment]);
    light.wait_until_matches(&node);
    assert_eq!(light.story(txid), [Seen, Confirmed, Reorged, Confirmed]);
    let blocks = [first.block_hash, light.events().pop().unwrap().block_hash];
    assert_ne!(blocks[0], blocks[1]);
    assert_eq!(light.balance().confirmed_sat, 50_000);
}

#[test]
fn a_reorg_between_runs_unconfirms_a_payment_and_restores_a_spent_coin() {
    let node = Bitcoind::start();
    let (light, key) = watching_one_key(&node);
    let coin = node.pay(&key, 50_000);
    node.mine(1);
    let (sweep, payment) = (node.send(&coin.sweep()), node.pay(&key, 70_000).txid());
    node.mine(3);
    light.sync();

    node.reorg(3, []);
    light.sync();
    light.assert_matches(&node);
    assert_eq!(light.balance().confirmed_sat, 50_000);
    for txid in [sweep, payment] {
        assert_eq!(light.story(txid), [Confirmed, Reorged]);
    }

    node.mine(1);
    light.sync();
    light.assert_matches(&node);
    assert_eq!(light.balance().confirmed_sat, 70_000);
}

#[test]
fn a_reorg_during_a_scan_is_followed_without_blaming_the_peer() {
    for serves_stale_blocks in [true, false] {
        let mut old = Chain::funded();
        let fork = old.height();
        old.mine(10);
        old.pay(&our_key(), 10_000);
        old.mine(10);
        let mut new = old.clone();
        new.rewind(old.height() - fork);
        new.pay(&our_key(), 20_000);
        new.mine(25);

        let peer = ScriptedPeer::serve(&old);
        let gate = peer.hold(old.hash(fork + 5));
        let (light, _) = watching_one_key(&peer);
        let _watch = light.spawn(&["watch"]);
        gate.wait_until_reached();
        peer.follow(&new);
        if !serves_stale_blocks {
            let best = new.clone();
            peer.on(move |exchange| {
                if exchange.filtered_block().is_some_and(|hash| best.height_of(hash).is_none()) {
                    exchange.replies.clear();
                }
            });
        }
        gate.open();

        light.wait_for_tip(new.tip());
        light.assert_confirmed_matches(&new);
        assert_eq!(peer.handshakes(), 1);
    }
}

#[test]
fn an_orphaned_coinbase_kills_its_spend_and_frees_the_other_input() {
    let node = Bitcoind::start();
    let (light, key) = watching_one_key(&node);
    let ordinary = node.pay(&key, 50_000);
    node.mine(1);
    let fork = node.height();
    let reward = key.coin(&node.mine_to(&key));
    node.mine(100);
    let spend = node.send(&Spend::of(&reward).and(&ordinary).sign());
    node.mine(1);
    light.sync();
    assert_eq!(light.coins(), []);

    node.reorg(node.height() - fork, []);
    light.sync();
    light.assert_matches(&node);
    assert_eq!(light.balance().confirmed_sat, 50_000);
    for txid in [reward.txid(), spend] {
        assert_eq!(light.status_of(txid), Some(TxStatus::Dropped));
    }
}

#[test]
fn a_tie_among_strangers_is_ordinary() {
    for (scan, services) in
        [("bloom", ServiceFlags::BLOOM), ("compact", ServiceFlags::COMPACT_FILTERS)]
    {
        let shared = Chain::funded();
        let mut chains = [shared.clone(), shared];
        for (chain, sat) in chains.iter_mut().zip([50_000, 60_000]) {
            chain.pay(&our_key(), sat);
            chain.pay(&our_key(), sat);
        }
        let peers = chains.each_ref().map(|chain| ScriptedPeer::serve(chain).offering(services));
        let light = cross_checking(&[&peers[0], &peers[1]]).with(&["--scan", scan]);
        let tip = light.sync().best_block;
        let first = chains.iter().position(|chain| chain.tip() == tip).unwrap();
        light.assert_matches(&chains[first]);

        let winner = &mut chains[1 - first];
        winner.mine(1);
        peers.iter().for_each(|peer| peer.follow(winner));
        light.sync();
        light.assert_matches(winner);
    }
}
