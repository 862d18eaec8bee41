//! Screening with compact filters, in each `--scan` mode.

use bitcoin::p2p::ServiceFlags;
use bitcoin::p2p::message::NetworkMessage;
use bloomlight_tests::{
    Account, Bitcoind, Bloomlight, Chain, Coin, EventType, Key, Kind, ScriptedPeer, Spend, wait_for,
};

use crate::support::{cross_checking, keep_away, our_key, watching_one_key};

const BLOOM_MESSAGES: [&str; 4] = ["filterload", "filteradd", "filterclear", "mempool"];

/// The kinds of message that the node has had from its one client.
fn heard_by(node: &Bitcoind) -> Vec<String> {
    let [client] = wait_for("earlier clients to leave", || node.peers().try_into().ok());
    client["bytesrecv_per_msg"].as_object().unwrap().keys().cloned().collect()
}

/// Pays a key of each kind and sweeps half of the coins, with empty blocks between.
fn make_history(node: &Bitcoind) -> Vec<Key> {
    let keys = Kind::ALL.map(|kind| Key::new(kind, 1));
    for key in &keys {
        let [_kept, swept] = [10_000, 20_000].map(|sat| node.pay(key, sat));
        node.mine(4);
        node.send(&swept.sweep());
        node.mine(4);
    }
    node.wait_for_indexes();
    keys.into()
}

/// Requires the history and a new block to be found, and returns what the node was sent for that.
#[track_caller]
fn scan(node: &Bitcoind, keys: &[Key], mode: &str) -> Vec<String> {
    let light = Bloomlight::new(node).with(&["--scan", mode]);
    light.add_all(keys);
    let _watch = light.watch();
    light.assert_matches(node);
    node.pay(&keys[0], 30_000);
    light.wait_for_tip(node.mine(1));
    light.assert_matches(node);
    heard_by(node)
}

fn has(heard: &[String], message: &str) -> bool {
    heard.iter().any(|kind| kind == message)
}

#[test]
fn each_mode_finds_the_same_ledger_with_its_own_kinds_of_filter() {
    let node = Bitcoind::builder().compact_filters().start();
    let keys = make_history(&node);
    let [auto, bloom, compact] = ["auto", "bloom", "compact"].map(|mode| scan(&node, &keys, mode));
    assert!(has(&auto, "getcfilters") && has(&auto, "filterload"), "{auto:?}");
    assert!(!has(&bloom, "getcfilters") && !has(&bloom, "getcfheaders"), "{bloom:?}");
    assert!(has(&compact, "getcfilters"), "{compact:?}");
    assert!(!BLOOM_MESSAGES.iter().any(|message| has(&compact, message)), "{compact:?}");
}

#[test]
fn a_node_with_only_bloom_filters_is_never_asked_for_compact_ones() {
    let node = Bitcoind::start();
    let keys = make_history(&node);
    for mode in ["auto", "bloom"] {
        let heard = scan(&node, &keys, mode);
        assert!(!has(&heard, "getcfilters") && !has(&heard, "getcfheaders"), "{heard:?}");
    }
}

#[test]
fn a_node_with_only_compact_filters_is_never_sent_a_bloom_filter() {
    let node = Bitcoind::builder().without_bloom_filters().compact_filters().start();
    let keys = make_history(&node);
    for mode in ["auto", "compact"] {
        let heard = scan(&node, &keys, mode);
        assert!(has(&heard, "getcfilters"), "{heard:?}");
        assert!(!BLOOM_MESSAGES.iter().any(|message| has(&heard, message)), "{heard:?}");
    }
}

#[test]
fn compact_mode_keeps_the_addresses_to_itself_through_reorgs_and_new_watches() {
    let mut chain = Chain::funded();
    chain.pay(&our_key(), 50_000);
    let peer =
        ScriptedPeer::serve(&chain).offering(ServiceFlags::BLOOM | ServiceFlags::COMPACT_FILTERS);
    let light = watching_one_key(&peer).0.with(&["--scan", "compact"]);
    let _watch = light.watch();
    light.run(&["sync", "--mempool"]).exits_with(2).says("--scan auto");

    chain.rewind(1);
    chain.pay(&Key::segwit(2), 60_000);
    chain.mine(1);
    peer.follow(&chain);
    light.wait_for_tip(chain.tip());
    light.add(&Key::segwit(2));
    light.sync();
    light.assert_confirmed_matches(&chain);
    let heard = Vec::from_iter(peer.received().iter().map(|message| message.cmd().to_owned()));
    assert!(!BLOOM_MESSAGES.iter().any(|message| has(&heard, message)), "{heard:?}");
}

/// Has a pending payment replaced while nobody watches, and buried under `blocks`.
#[track_caller]
fn check_rival_is_found(mode: &str, blocks: u32) {
    let node = Bitcoind::builder().compact_filters().start();
    let (light, key) = watching_one_key(&node);
    let spend = Spend::of(&node.faucet());
    let mut watch = light.watch();
    let payment = node.send(&spend.clone().pay(&key, 50_000).sign());
    watch.event(EventType::Seen, payment);
    watch.interrupt();

    let rival = spend.fee(50_000).sign();
    node.send(&rival);
    for _ in 0..20 {
        node.mine_only([]);
    }
    node.mine(blocks);
    node.wait_for_indexes();
    light.run(&["sync", "--scan", mode]).ok();
    light.assert_matches(&node);
    let last = light.events().pop().unwrap();
    assert_eq!((last.kind, last.replaced_by), (EventType::Replaced, Some(rival.compute_txid())));
}

#[test]
fn the_rival_of_a_pending_payment_is_found_though_no_compact_filter_shows_it() {
    check_rival_is_found("auto", 40);
}

#[test]
fn without_bloom_filters_a_rival_is_found_days_later() {
    check_rival_is_found("compact", 400);
}

#[test]
fn a_busy_wallet_is_exact_whether_its_full_blocks_come_whole_or_filtered() {
    let node = Bitcoind::builder().compact_filters().start();
    let keys = Vec::from_iter((1..=4).map(Key::segwit));
    let (stranger, mut kept) = (Key::segwit(9), Vec::new());
    let mut funds = node.pay(&stranger, 2_000_000);
    node.mine(1);
    for key in keys.iter().cycle().take(24) {
        let mut block = Vec::from_iter(kept.pop().as_ref().map(Coin::sweep));
        for place in 0..50 {
            let spend = Spend::of(&funds).fee(200);
            let is_ours = place % 20 == 0;
            let tx = if is_ours { spend.pay(key, 10_000) } else { spend }.rest_to(&stranger);
            funds = stranger.coin(&tx);
            kept.extend(is_ours.then(|| key.coin(&tx)));
            block.push(tx);
            // A coin that is made and spent within one block.
            block.extend(kept.pop_if(|_| place == 20).as_ref().map(Coin::sweep));
        }
        node.mine_only(block);
    }
    node.wait_for_indexes();
    for mode in ["auto", "bloom", "compact"] {
        scan(&node, &keys, mode);
    }
}

#[test]
fn blocks_are_screened_again_when_the_look_ahead_grows() {
    const GAP: u32 = 5;
    let node = Bitcoind::builder().compact_filters().start();
    let account = Account::new(1);
    // Each key is the last that the payment before it brings into view.
    let keys = Vec::from_iter((1..=12).map(|n| account.key(Kind::P2wpkh, 0, n * GAP - 1)));
    for (key, blocks) in keys.iter().zip([0, 1, 7].into_iter().cycle()) {
        node.pay(key, 10_000);
        node.mine(blocks);
    }
    node.wait_for_indexes();

    for mode in ["auto", "compact"] {
        let light = Bloomlight::new(&node).with(&["--scan", mode]);
        light.run(&["add", &account.descriptor(Kind::P2wpkh), "--gap", &GAP.to_string()]).ok();
        light.expect(&keys);
        let _watch = light.watch();
        light.assert_matches(&node);
        assert!(has(&heard_by(&node), "getcfilters"));
    }
}

/// A chain of 300 blocks with payments at heights 103 and 200.
fn long_chain() -> Chain {
    let mut chain = Chain::funded();
    for blocks in [96, 100] {
        chain.pay(&our_key(), 50_000);
        chain.mine(blocks);
    }
    chain
}

#[test]
fn a_lagging_filter_index_is_made_up_for_with_bloom_filters() {
    let chain = long_chain();
    let peer =
        ScriptedPeer::serve(&chain).offering(ServiceFlags::BLOOM | ServiceFlags::COMPACT_FILTERS);
    for height in [0, 150, chain.height() - 1] {
        peer.index_up_to(height);
        let (light, _) = watching_one_key(&peer);
        light.run(&["sync", "--timeout", "10s"]).ok();
        light.assert_matches(&chain);
    }
    assert!(
        peer.received().iter().any(|message| matches!(message, NetworkMessage::GetCFilters(_)))
    );
}

#[test]
fn compact_mode_says_that_it_waits_for_the_index_and_then_goes_on() {
    let mut chain = long_chain();
    // Too far behind for whole blocks to make up for it.
    chain.mine(200);
    let peer = ScriptedPeer::serve(&chain).offering(ServiceFlags::COMPACT_FILTERS);
    peer.index_up_to(150);
    let light = watching_one_key(&peer).0.with(&["--scan", "compact"]);
    let _watch = light.spawn(&["watch"]);
    light.wait_for_status("the reason", |status| status.waits_for("-blockfilterindex"));

    // An index is often a block behind, which holds nothing up.
    peer.index_up_to(chain.height() - 1);
    light.wait_for_status("the sync", |status| status.synced);
    light.assert_matches(&chain);
}

#[test]
fn a_peer_whose_filter_hides_a_payment_is_dropped() {
    let chain = long_chain();
    // Either of the two may be the one that is asked for filters, and the other for their hashes.
    for (mode, liar_index) in [("compact", 0), ("compact", 1), ("auto", 0), ("auto", 1)] {
        let both = ServiceFlags::BLOOM | ServiceFlags::COMPACT_FILTERS;
        let mut peers = [(); 3].map(|()| ScriptedPeer::serve(&chain).offering(both));
        peers.sort_by_key(bloomlight_tests::Peer::address);
        let (liar, spare) = (&peers[liar_index], &peers[2]);
        liar.forge_filter(chain.hash(200));
        keep_away(spare);

        let light = cross_checking(&peers.each_ref()).with(&["--scan", mode]);
        let _watch = light.spawn(&["watch"]);
        let status =
            light.wait_for_status("the verdict", |status| status.says_of(liar, "contradicts"));
        assert!(status.says_of(&peers[1 - liar_index], "at our tip"), "{status:?}");
        spare.behave();
        light.wait_for_status("the sync", |status| status.synced);
        light.assert_matches(&chain);
    }
}

#[test]
fn a_descriptor_beside_a_local_node_is_scanned_without_whole_blocks() {
    let node = Bitcoind::builder().compact_filters().start();
    let account = Account::new(1);
    let kind = Kind::P2wpkh;
    let mut chain = node.chain();
    for _ in 0..60 {
        // Blocks are judged by their number of transactions, so each has a long chain of them.
        let (mut coin, mut txs) = (node.faucet(), Vec::new());
        for _ in 0..40 {
            txs.push(Spend::of(&coin).sign());
            coin = Key::stranger().coin(&txs[txs.len() - 1]);
        }
        chain.mine_only(txs);
    }
    node.submit(&chain);
    node.mine_payment(&account.key(kind, 0, 0), 50_000);
    node.wait_for_indexes();

    let light = Bloomlight::new(&node);
    light.run(&["add", &account.descriptor(kind)]).ok();
    let _watch = light.watch();
    assert_eq!(light.balance().confirmed_sat, 50_000);
    let sent = &node.peers()[0]["bytessent_per_msg"];
    assert!(sent["headers"].is_u64() && sent["block"].is_null(), "{sent}");
}
