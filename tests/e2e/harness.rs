//! The harness itself, held against a real node, since every other test leans on it.

use std::collections::BTreeSet;

use bitcoin::Network;
use bloomlight_tests::{
    Account, Balance, Bitcoind, Chain, Key, Kind, Oracle, Payee, ScriptedPeer, Spend, wait_until,
};
use serde_json::json;

#[test]
fn a_node_accepts_signatures_of_every_kind_and_agrees_with_the_oracle() {
    let node = Bitcoind::start();
    let keys = Kind::ALL.map(|kind| Key::new(kind, 1));
    let scripts: BTreeSet<_> = keys.iter().map(Key::script).collect();
    let coins = keys.map(|key| node.pay(&key, 100_000));
    node.mine_to(&keys[0]);
    let all = coins[1..].iter().fold(Spend::of(&coins[0]), Spend::and);
    let spend = all.pay(&keys[1], 70_000).sign();
    node.send(&spend);

    let ledger = node.ledger(&scripts);
    assert_eq!((ledger.history.len(), ledger.coins.len()), (7, 7));
    let reward = 5_000_000_000 + 5 * 500;
    let balance = Balance { confirmed_sat: 500_000, pending_sat: -430_000, immature_sat: reward };
    assert_eq!(ledger.balance, balance);

    node.mine(99);
    let balance = Balance { confirmed_sat: 70_000, pending_sat: 0, immature_sat: reward };
    assert_eq!(node.ledger(&scripts).balance, balance);
    node.mine(1);
    assert_eq!(node.ledger(&scripts).balance.confirmed_sat, 70_000 + reward);
}

#[test]
fn accounts_derive_what_the_node_derives() {
    let node = Bitcoind::builder().empty().start();
    let account = Account::new(1);
    for kind in Kind::ALL {
        let keys = [(0, 0), (0, 1), (1, 0), (1, 1)]
            .map(|(branch, index)| account.key(kind, branch, index));
        assert_eq!(node.derive(&account.descriptor(kind), 2), keys.map(|key| key.script()));
    }
}

#[test]
fn a_reorg_reaches_a_follower_and_survives_a_restart() {
    let mut node = Bitcoind::start();
    let follower = node.follower();
    let coin = node.pay(&Key::segwit(1), 50_000);
    let stale = node.mine(2);
    node.reorg(2, []);
    follower.catch_up_with(&node);
    node.restart();

    assert_eq!((node.height(), node.chain().height_of(stale)), (105, None));
    assert_eq!(node.mempool_ids(), [coin.txid()]);
    node.wipe();
    assert_eq!((node.height(), node.chain().height()), (0, 0));
}

#[test]
fn a_node_accepts_a_generated_chain_by_rpc_and_from_a_scripted_peer() {
    let mut chain = Chain::funded();
    let coin = chain.pay(&Key::segwit(1), 50_000);
    chain.mine(60);
    chain.mine_only([coin.sweep()]);
    let node = Bitcoind::builder().empty().start();
    node.submit(&chain);

    chain.rewind(1);
    chain.mine(2);
    node.submit(&chain);

    // The node opens with BIP324, so this also shows that the peer makes a client fall back.
    chain.pay(&Key::segwit(1), 60_000);
    let peer = ScriptedPeer::serve(&chain);
    node.connect(&peer);
    wait_until("the node to fetch the last block", || node.tip() == chain.tip());
}

#[test]
fn options_change_what_a_node_offers() {
    let offers = |node: &Bitcoind, service: &str| {
        let services = &node.call("getnetworkinfo", json!([]))["localservicesnames"];
        services.as_array().unwrap().contains(&json!(service))
    };
    let node = Bitcoind::builder().empty().compact_filters().start();
    let services = ["BLOOM", "P2P_V2", "NETWORK", "COMPACT_FILTERS"];
    assert_eq!(services.map(|service| offers(&node, service)), [true; 4]);

    let plain = Bitcoind::builder().without_bloom_filters().without_v2().pruned();
    let node = plain.network(Network::Testnet4).start();
    assert_eq!(services.map(|service| offers(&node, service)), [false; 4]);
    assert_eq!(node.call("getblockchaininfo", json!([]))["chain"], "testnet4");
}
