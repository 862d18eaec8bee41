//! A node of the user's own that cannot serve: the cause and the setting are named.

use bitcoin::{Address, Network};
use bloomlight_tests::{Bitcoind, Bloomlight, EventType, Payee, Peer, TxStatus};
use serde_json::{Value, json};

use crate::support::{nowhere, our_key, watches, watching_one_key};

/// Requires `sync` to fail with `words`, and nothing to call itself synced afterwards.
#[track_caller]
fn assert_refuses(light: &Bloomlight, words: &[&str]) {
    let refusal = light.run(&["sync"]).exits_with(1);
    assert_eq!(words.iter().fold(refusal, |output, words| output.says(words)).stdout, "");
    for query in ["status", "balance"] {
        assert_eq!(light.json::<Value>(&[query])["synced"], false);
    }
}

/// The same for a `peer` that gives nothing at all, so that not even a scan position changes.
#[track_caller]
fn assert_serves_nothing(peer: &impl Peer, words: &[&str]) {
    let (light, _) = watching_one_key(peer);
    let before = watches(&light);
    assert_refuses(&light, words);
    assert_eq!(watches(&light), before);
}

#[test]
fn an_unreachable_peer_is_named() {
    assert_serves_nothing(&nowhere(), &[&nowhere().to_string(), "refused"]);
}

#[test]
fn an_rpc_port_given_as_a_peer_is_recognised() {
    let node = Bitcoind::builder().empty().start();
    assert_serves_nothing(&node.rpc_address(), &["RPC", "port"]);
}

#[test]
fn a_node_without_bloom_filters_is_told_which_setting_it_needs() {
    let node = Bitcoind::builder().without_bloom_filters().start();
    assert_serves_nothing(&node, &["peerbloomfilters=1"]);
}

#[test]
fn a_pruned_node_serves_what_it_has_and_the_gap_is_named() {
    let node = Bitcoind::builder().pruned().start();
    let lost = node.pay(&our_key(), 10_000).txid();
    node.mine(500);
    let kept = node.pay(&our_key(), 20_000).txid();
    node.mine(1);
    node.call("pruneblockchain", json!([node.height()]));
    assert!(node.call("getblockchaininfo", json!([]))["pruneheight"].as_u64() > Some(103));
    let first_held = node.height() - 287;

    let (light, key) = watching_one_key(&node);
    let gap = format!("1 to {}", first_held - 1);
    assert_refuses(&light, &["-prune", &gap, &format!("--since {first_held}")]);
    assert_eq!([lost, kept].map(|txid| light.status_of(txid)), [None, Some(TxStatus::Confirmed)]);

    let mut watch = light.spawn(&["--json", "watch"]);
    let new = node.pay(&key, 30_000).txid();
    watch.event(EventType::Seen, new);
    node.mine(1);
    watch.event(EventType::Confirmed, new);
    let status = light.wait_for_status("the gap", |status| status.waits_for("pruned"));
    assert!(status.says_of(&node, "pruned"), "{status:?}");

    let recent = Bloomlight::new(&node);
    recent.run(&["add", &key.address(), "--since", &(first_held + 1).to_string()]).ok();
    recent.sync();
    assert_eq!(recent.balance().confirmed_sat, 50_000);
}

#[test]
fn a_node_at_its_upload_limit_is_recognised() {
    let node = Bitcoind::builder().without_noban().arg("-maxuploadtarget=1").start();
    assert_refuses(&watching_one_key(&node).0, &["-maxuploadtarget"]);
}

#[test]
fn a_node_below_the_last_checkpoint_is_still_syncing() {
    // Not testnet4, where a Knots node is first of all on a chain of its own.
    let node = Bitcoind::builder().network(Network::Signet).start();
    let light = Bloomlight::new(&node).on(Network::Signet);
    let address = Address::from_script(&our_key().script(), Network::Signet).unwrap();
    light.run(&["add", &address.to_string()]).ok();
    assert_refuses(&light, &["still syncing", "checkpoint"]);
}

#[test]
fn a_node_that_is_behind_us_is_still_syncing() {
    let (ahead, behind) = (Bitcoind::start(), Bitcoind::builder().empty().start());
    behind.submit(&ahead.chain());
    ahead.mine(5);
    let (mut light, _) = watching_one_key(&ahead);
    light.sync();
    light.switch_to(&behind);
    light.run(&["sync"]).exits_with(1).says("still syncing").says("102");

    behind.submit(&ahead.chain());
    assert_eq!(light.sync().height, 107);
}

#[test]
fn a_node_of_another_network_is_recognised() {
    let node = Bitcoind::builder().network(Network::Testnet4).start();
    assert_serves_nothing(&node, &["another network"]);
}

#[test]
fn a_node_without_the_chosen_kind_of_filter_is_told_its_setting() {
    let compact = Bitcoind::builder().without_bloom_filters().compact_filters().start();
    let light = watching_one_key(&compact).0.with(&["--scan", "bloom"]);
    assert_refuses(&light, &["-peerbloomfilters=1"]);

    let bloom = Bitcoind::start();
    let light = watching_one_key(&bloom).0.with(&["--scan", "compact"]);
    assert_refuses(&light, &["-blockfilterindex=1", "-peerblockfilters=1"]);
}
