//! The Electrum server's answers, and that it gives an error where it has no true one.

use std::time::Duration;

use bitcoin::consensus::encode::serialize_hex;
use bitcoin::hashes::{Hash, sha256};
use bitcoin::{Network, Transaction, Txid};
use bloomlight_node::Config;
use bloomlight_node::chain::{BlockId, Params};
use bloomlight_server::ElectrumLimits;
use bloomlight_tests::{
    Account, Bitcoind, Bloomlight, Chain, ElectrumClient, Key, Kind, Payee, Peer, Port,
    ScriptedPeer, Spend, script_hash, wait_until,
};
use serde_json::{Value, json};

use crate::support::electrum::{
    BROADCAST, HISTORY, SUBSCRIBE, TIP, TRANSACTION, about, history, serve,
};
use crate::support::embedded::{Embedded, naming};
use crate::support::{invented, keep_away, our_key, watching_one_key};

const MERKLE: &str = "blockchain.transaction.get_merkle";

/// Reads notifications until one gives `key` the status of these entries.
#[track_caller]
fn await_status(client: &mut ElectrumClient, key: &Key, entries: &[(Txid, i64)]) {
    let text: String = entries.iter().map(|(txid, height)| format!("{txid}:{height}:")).collect();
    let status = (!text.is_empty()).then(|| sha256::Hash::hash(text.as_bytes()));
    while client.notification(SUBSCRIBE) != json!([script_hash(key), status]) {}
    assert_eq!(history(client, key), entries);
}

#[test]
fn a_subscriber_follows_payments_through_the_mempool_blocks_and_a_reorg() {
    let node = Bitcoind::start();
    // A node serves the transactions of its last block as if they were pending, and the faucet's is there.
    node.mine(1);
    let (light, key) = watching_one_key(&node);
    let (_watch, port) = serve(&light);
    let client = &mut ElectrumClient::connect(&port);
    let height = i64::from(node.height());
    assert_eq!(client.call(TIP, json!([]))["height"], height);
    assert_eq!(client.call(SUBSCRIBE, about(&key)), Value::Null);

    let source = node.faucet();
    let payment = Spend::of(&source).pay(&key, 50_000).sign();
    let paid = node.send(&payment);
    await_status(client, &key, &[(paid, 0)]);
    // Nothing in a spend without change shows the script.
    let spent = node.send(&Spend::of(&key.coin(&payment)).fee(700).sign());
    await_status(client, &key, &[(paid, 0), (spent, -1)]);
    let mempool = client.call("blockchain.scripthash.get_mempool", about(&key));
    assert_eq!((&mempool[0]["fee"], &mempool[1]["fee"]), (&json!(0), &json!(700)));

    let block = node.mine_only([payment]);
    assert_eq!(
        client.notification(TIP)[0]["hex"],
        node.call("getblockheader", json!([block, false]))
    );
    wait_until("the block", || history(client, &key) == [(paid, height + 1), (spent, 0)]);
    let balance = client.call("blockchain.scripthash.get_balance", about(&key));
    assert_eq!(balance, json!({"confirmed": 50_000, "unconfirmed": -50_000}));
    assert_eq!(client.call("blockchain.scripthash.listunspent", about(&key)), json!([]));
    let verbose = client.call(TRANSACTION, json!({"tx_hash": paid, "verbose": true}));
    assert_eq!((&verbose["blockhash"], &verbose["confirmations"]), (&json!(block), &json!(1)));
    client.assert_fails(MERKLE, json!([paid, height]), "no proof");
    client.assert_fails(MERKLE, json!([spent, height + 1]), "no proof");
    client.assert_fails(TRANSACTION, json!([source.txid()]), "No such mempool or blockchain");

    node.reorg(1, [Spend::of(&source).fee(9_000).sign()]);
    await_status(client, &key, &[]);
    client.assert_fails(TRANSACTION, json!([paid]), "No such");
    client.assert_fails(MERKLE, json!([paid, height + 1]), "no proof");

    // One that is first seen in a block.
    let coin = node.mine_payment(&key, 7_000);
    await_status(client, &key, &[(coin.txid, height + 3)]);
    assert_eq!(
        client.call("blockchain.scripthash.listunspent", about(&key)),
        json!([{"tx_hash": coin.txid, "tx_pos": 0, "height": height + 3, "value": 7_000}])
    );
    assert_eq!(client.call("blockchain.scripthash.unsubscribe", about(&key)), true);
    assert_eq!(client.call("blockchain.scripthash.unsubscribe", about(&key)), false);
}

#[test]
fn the_version_decides_the_form_of_headers_and_a_batch_is_answered_as_one() {
    let chain = Chain::funded();
    let (peer, port) = (ScriptedPeer::serve(&chain), Port::reserve());
    let (light, key) = watching_one_key(&peer);
    let config = light.file("config.toml", format!("electrum = {}", port.address().port()));
    let mut watch = light.spawn(&["--config", &config, "watch", "--mempool-wait=0s"]);
    watch.wait_until_it_says("Electrum protocol");
    let headers = [101, 102].map(|height| serialize_hex(&chain.block(height).header));

    let old = &mut ElectrumClient::connect(&port);
    let sparrow = json!({"client_name": "Sparrow", "protocol_version": ["1.3", "1.4.2"]});
    assert_eq!(old.call("server.version", sparrow)[1], "1.4.2");
    let answer = old.call("blockchain.block.headers", json!([101, 5_000]));
    assert_eq!(answer, json!({"count": 2, "hex": headers.concat(), "max": 2016}));

    let new = &mut ElectrumClient::connect(&port);
    assert_eq!(new.call("server.version", json!(["", ["1.4", "1.6"], "ignored"]))[1], "1.6");
    let answer = new.call("blockchain.block.headers", json!([101, 2]));
    assert_eq!(answer, json!({"count": 2, "headers": headers, "max": 2016}));
    assert_eq!(new.call("blockchain.block.headers", json!([u32::MAX, 9]))["count"], 0);
    assert_eq!(new.call("server.features", json!([]))["genesis_hash"], json!(chain.hash(0)));
    new.assert_fails("blockchain.block.header", json!([103]), "does not reach");
    new.assert_fails("blockchain.block.header", json!([5, 8]), "cannot prove");

    // Wait for the scan first, since an answer that has to wait would come last in its batch.
    history(new, &key);
    new.send(&json!([
        ElectrumClient::request(1, HISTORY, about(&key)),
        ElectrumClient::request(2, HISTORY, json!(["abc"])),
        ElectrumClient::request(3, "blockchain.headers.mine", json!([])),
        {"method": "server.ping"},
        7,
    ]));
    let answers = new.receive().unwrap();
    let codes = Vec::from_iter(
        answers.as_array().unwrap().iter().map(|it| json!([it["id"], it["error"]["code"]])),
    );
    assert_eq!(json!(codes), json!([[1, null], [2, -32_602], [3, -32_601], [null, -32_600]]));

    let ancient = &mut ElectrumClient::connect(&port);
    ancient.assert_fails("server.version", json!(["", "1.2"]), "1.4 to 1.6");
    assert_eq!(ancient.receive(), None);
}

fn impatient() -> ElectrumLimits {
    ElectrumLimits { patience: Duration::from_millis(500), ..ElectrumLimits::default() }
}

#[test]
fn a_history_that_is_unwatched_or_unfinished_is_never_given() {
    let (mut chain, account) = (Chain::funded(), Account::new(3));
    let late = account.key(Kind::P2wpkh, 0, 0);
    let (first, held) = (chain.pay(&late, 10_000), chain.pay(&late, 20_000));
    chain.mine(3);
    let peer = ScriptedPeer::serve(&chain);
    let (light, key) = watching_one_key(&peer);
    let node = Embedded::start(&light, |builder| builder.config(naming([&peer])));
    let patient = &mut ElectrumClient::connect(&node.electrum(ElectrumLimits::default()));
    let hasty = &mut ElectrumClient::connect(&node.electrum(impatient()));
    for method in [HISTORY, SUBSCRIBE, "blockchain.scripthash.get_balance"] {
        patient.assert_fails(method, about(&late), "`bloomlight add` with the wallet's descriptor");
    }

    let gate = peer.hold(chain.hash(104));
    light.run(&["add", &account.descriptor(Kind::P2wpkh)]).ok();
    gate.wait_until_reached();
    hasty.assert_fails(HISTORY, about(&late), "has not caught up");
    // The waiting call holds up neither that client nor a watch whose history is whole.
    patient.send(&ElectrumClient::request(1, HISTORY, about(&late)));
    assert_eq!(history(patient, &key), []);
    gate.open();
    let expected =
        json!([{"tx_hash": first.txid(), "height": 103}, {"tx_hash": held.txid(), "height": 104}]);
    assert_eq!(patient.receive().unwrap()["result"], expected);

    let awaited = Key::segwit(9);
    light.run(&["wait", &awaited.address(), "--timeout", "1ms"]).exits_with(124);
    patient.assert_fails(HISTORY, about(&awaited), "only waited for a payment");
}

#[test]
fn a_history_waits_for_the_mempool_but_not_for_a_listing_that_concerns_other_scripts() {
    let mut chain = Chain::funded();
    let coin = chain.pay(&our_key(), 90_000);
    let peer = ScriptedPeer::serve(&chain);
    let (light, key) = watching_one_key(&peer);
    let config = Config { mempool_wait: Duration::from_hours(1), ..naming([&peer]) };
    let node = Embedded::start(&light, |builder| builder.config(config));
    let hasty = &mut ElectrumClient::connect(&node.electrum(impatient()));
    light.sync();
    hasty.assert_fails(HISTORY, about(&key), "mempool");

    // A node's reply to a listing is an ordinary announcement.
    let spend = Spend::of(&coin).sign();
    let expected = [(coin.txid(), 103), (spend.compute_txid(), 0)];
    peer.relay(std::slice::from_ref(&spend));
    let patient = &mut ElectrumClient::connect(&node.electrum(ElectrumLimits::default()));
    assert_eq!(history(patient, &key), expected);

    peer.on(|exchange| exchange.replies.retain(|reply| reply.cmd() != "inv"));
    let added = Key::segwit(2);
    light.add(&added);
    light.sync();
    hasty.assert_fails(HISTORY, about(&added), "mempool");
    assert_eq!(history(hasty, &key), expected);

    // Anything may have happened between two connections.
    let handshakes = peer.handshakes();
    peer.hang_up();
    wait_until("a new connection", || peer.handshakes() > handshakes);
    light.sync();
    hasty.assert_fails(HISTORY, about(&key), "mempool");
}

#[test]
fn a_history_that_spends_a_coin_from_before_its_birthday_is_not_given() {
    // A spend shows whose coin it takes only outside the witness.
    let (mut chain, key) = (Chain::funded(), Key::new(Kind::P2pkh, 1));
    let coin = chain.pay(&key, 90_000);
    chain.mine_only([Spend::of(&coin).rest_to(&key)]);
    let peer = ScriptedPeer::serve(&chain);
    let light = Bloomlight::new(&peer);
    light.run(&["add", &key.address(), "--since", "104"]).ok();
    let (_watch, port) = serve(&light);
    let client = &mut ElectrumClient::connect(&port);
    client.assert_fails(HISTORY, about(&key), "rescan --since");
    light.run(&["rescan", "--since", "103"]).ok();
    assert_eq!(history(client, &key).len(), 2);
}

/// Subscribes to `key` as soon as that can be done.
fn subscriber(server: &impl Peer, key: &Key) -> ElectrumClient {
    let mut client = ElectrumClient::connect(server);
    wait_until("the scan", || client.try_call(SUBSCRIBE, about(key)).is_ok());
    client
}

#[test]
fn a_subscriber_is_disconnected_when_a_block_cannot_be_scanned() {
    let mut chain = Chain::funded();
    let peer = ScriptedPeer::serve(&chain);
    let (light, key) = watching_one_key(&peer);
    let node = Embedded::start(&light, |builder| builder.config(naming([&peer])));
    let mut client = subscriber(&node.electrum(impatient()), &key);
    client.call(TIP, json!([]));
    chain.pay(&key, 5_000);
    let _gate = peer.hold(chain.tip());
    peer.follow(&chain);
    assert_eq!(client.receive(), None);
    assert!(!client.was_notified(), "it was told of a tip without its payment");
}

#[test]
fn a_broadcast_holds_up_no_notification_and_has_its_verdict_before_a_hang_up() {
    let mut chain = Chain::funded();
    let signed = Spend::of(&chain.faucet()).sign();
    let peer = ScriptedPeer::serve(&chain);
    let (light, key) = watching_one_key(&peer);
    light.add(&Key::segwit(2));
    let node = Embedded::start(&light, |builder| builder.config(naming([&peer])));
    let serve = |limits| {
        node.electrum(ElectrumLimits { broadcast_time: Duration::from_hours(1), ..limits })
    };
    let mut single = subscriber(&serve(impatient()), &key);
    let mut batched = subscriber(&serve(ElectrumLimits::default()), &key);
    let broadcast = ElectrumClient::request(1, BROADCAST, json!([serialize_hex(&signed)]));
    single.send(&broadcast);
    batched.send(&json!([ElectrumClient::request(2, "server.ping", json!([])), broadcast]));
    // Lines are taken in order.
    for client in [&mut single, &mut batched] {
        client.call("server.ping", json!([]));
    }

    chain.pay(&key, 5_000);
    peer.follow(&chain);
    batched.notification(SUBSCRIBE);

    // One that waits longer shows when the first has been given up.
    let patience = Duration::from_secs(2);
    let mut idle = subscriber(&serve(ElectrumLimits { patience, ..impatient() }), &key);
    light.run(&["remove", &key.address()]).ok();
    assert_eq!(idle.receive(), None);
    peer.relay(std::slice::from_ref(&signed));
    let txid = json!(signed.compute_txid());
    assert_eq!(single.receive().expect("a verdict")["result"], txid);
    assert_eq!(batched.receive().expect("a verdict")[1]["result"], txid);
    assert_eq!(single.receive(), None);
}

#[test]
fn a_subscriber_that_cannot_be_kept_up_to_date_is_disconnected() {
    let peer = ScriptedPeer::serve(&Chain::funded());
    let (light, key) = watching_one_key(&peer);
    let removed = Key::segwit(2);
    light.add(&removed);
    let node = Embedded::start(&light, |builder| builder.config(naming([&peer])));
    let server = node.electrum(impatient());

    let mut client = subscriber(&server, &removed);
    light.run(&["remove", &removed.address()]).ok();
    assert_eq!(client.receive(), None);

    let mut client = subscriber(&server, &key);
    keep_away(&peer);
    peer.hang_up();
    assert_eq!(client.receive(), None);
    ElectrumClient::connect(&server).assert_fails(HISTORY, about(&key), "has not caught up");
}

#[test]
fn headers_below_the_last_checkpoint_are_fetched_when_asked_for() {
    let mut chain = Chain::funded();
    chain.mine(500);
    let checkpoints =
        [96, 192, 288, 384, 480, 576].map(|height| BlockId { height, hash: chain.hash(height) });
    let params = Params::new(Network::Regtest).with_checkpoints(checkpoints.into());
    let peer = ScriptedPeer::serve(&chain);
    let light = Bloomlight::new(&peer);
    light.run(&["add", &Key::segwit(1).address(), "--since", "590"]).ok();
    let node =
        Embedded::start(&light, |builder| builder.params(params.clone()).config(naming([&peer])));
    let is_held = |height| {
        let stored = bloomlight_node::chain::Chain::open_read_only(
            light.datadir().join("headers.dat"),
            params.clone(),
        );
        stored.unwrap().held_until(height) > height
    };
    let client = &mut ElectrumClient::connect(&node.electrum(ElectrumLimits::default()));
    assert_eq!(client.call(TIP, json!([]))["height"], 602);
    assert!(!is_held(100));

    let expected: String =
        (150..250).map(|height| serialize_hex(&chain.block(height).header)).collect();
    assert_eq!(client.call("blockchain.block.headers", json!([150, 100]))["hex"], expected);
    assert!(!is_held(50) && !is_held(300));
}

#[test]
fn every_position_in_a_block_has_a_branch_that_leads_to_its_root() {
    let (mut chain, key) = (Chain::funded(), Key::segwit(1));
    chain.mine_to(&key, []);
    for count in [1, 4, 10] {
        chain.mine_to(&key, (0..count).map(|n| invented(100 * count + n, [key.script()])));
    }
    let peer = ScriptedPeer::serve(&chain);
    let (light, _) = watching_one_key(&peer);
    let (_watch, port) = serve(&light);
    let client = &mut ElectrumClient::connect(&port);
    for (height, block) in chain.blocks().filter(|(height, _)| *height > 102) {
        for (position, txid) in block.txdata.iter().map(Transaction::compute_txid).enumerate() {
            let proof = serde_json::from_value(client.call(MERKLE, json!([txid, height]))).unwrap();
            let is_valid = bdk_electrum::electrum_client::utils::validate_merkle_proof;
            assert!(is_valid(&txid, &block.header.merkle_root, &proof) && proof.pos == position);
        }
    }
}
