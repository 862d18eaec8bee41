//! Signets: only signed blocks count, and a custom one is known by its challenge.

use bitcoin::consensus::encode::serialize_hex;
use bitcoin::constants::genesis_block;
use bitcoin::p2p::ServiceFlags;
use bitcoin::p2p::message::NetworkMessage;
use bitcoin::{Address, CompactTarget, Network, Txid};
use bloomlight_node::chain::Params;
use bloomlight_node::{Config, ScanMode};
use bloomlight_tests::{
    Bitcoind, Bloomlight, Chain, EventType, Key, Kind, Payee, Peer, ScriptedPeer, wait_until,
};
use serde_json::{Value, json};

use crate::support::embedded::{Embedded, naming};
use crate::support::{invented, nowhere, our_key};

/// Regtest's difficulty, since a block at signet's takes seconds to mine.
const EASY: u32 = 0x207f_ffff;

fn signer() -> Key {
    Key::new(Kind::P2wsh, 9)
}

fn challenge(signer: Key) -> String {
    signer.script().to_hex_string()
}

fn easy_chain(signer: Key) -> Chain {
    let mut chain = Chain::signet(signer, CompactTarget::from_consensus(EASY));
    chain.mine(3);
    chain
}

/// A user who names the challenge once, and watches [`our_key`] from `since`.
fn user(peer: &impl Peer, signer: Key, since: &str) -> Bloomlight {
    let light = Bloomlight::new(peer).on(Network::Signet);
    let address = Address::from_script(&our_key().script(), Network::Signet).unwrap().to_string();
    light.run(&["--signet-challenge", &challenge(signer), "add", &address, "--since", since]).ok();
    light
}

fn start(light: &Bloomlight, signer: Key, config: Config) -> Embedded {
    let params = Params::signet(challenge(signer).parse().unwrap());
    let params = params.with_pow_limit(CompactTarget::from_consensus(EASY));
    Embedded::start(light, |builder| builder.params(params).config(config))
}

fn pay(chain: &mut Chain, n: u32) -> Txid {
    let others = (1..5).map(|other| invented(100 * n + other, [Key::stranger().script()]));
    let payment = invented(100 * n, [our_key().script()]);
    chain.mine_only([payment].into_iter().chain(others)).txdata[1].compute_txid()
}

/// Every transaction that has ever had an event.
fn told(light: &Bloomlight) -> Vec<Txid> {
    let mut txids = Vec::from_iter(light.events().iter().map(|event| event.txid));
    txids.dedup();
    txids
}

#[test]
fn a_real_node_with_a_challenge_of_its_own_is_followed() {
    let options = Bitcoind::builder().network(Network::Signet).compact_filters();
    let node = options.arg(format!("-signetchallenge={}", challenge(signer()))).start();
    let mut chain = Chain::signet(signer(), genesis_block(Network::Signet).header.bits);
    let mut mine = || {
        let block = chain.mine_to(&our_key(), []);
        assert_eq!(node.call("submitblock", json!([serialize_hex(block)])), Value::Null);
        node.wait_for_indexes();
        block.txdata[0].compute_txid()
    };
    let first = mine();
    let lights =
        ["bloom", "compact"].map(|scan| user(&node, signer(), "0").with(&["--scan", scan]));
    let watches = lights.each_ref().map(Bloomlight::watch);
    let second = mine();
    for (light, mut watch) in lights.iter().zip(watches) {
        watch.event(EventType::Confirmed, second);
        assert_eq!(told(light), [first, second]);
    }
}

#[test]
fn strangers_with_a_heavier_unsigned_chain_confirm_nothing() {
    let thief = Key::new(Kind::P2wsh, 10);
    for (forger, scan) in [(None, ScanMode::Bloom), (Some(thief), ScanMode::Compact)] {
        let mut chain = easy_chain(signer());
        let mut fake = chain.clone();
        let real = pay(&mut chain, 1);
        fake.sign_with(forger);
        pay(&mut fake, 2);
        fake.mine(20);
        let filters = ServiceFlags::BLOOM | ServiceFlags::COMPACT_FILTERS;
        let peers =
            [&fake, &fake, &chain, &chain].map(|it| ScriptedPeer::serve(it).offering(filters));
        let light = user(&peers[0], signer(), "0");
        let _node = start(&light, signer(), Config { cross_check: true, scan, ..naming(&peers) });

        let status = light.wait_for_status("the sync", |status| status.synced);
        assert_eq!((status.best_block, told(&light)), (chain.tip(), vec![real]));
        light.wait_for_status("the verdict", |status| status.says_of(&peers[0], "signature"));
        assert!(scan != ScanMode::Compact || peers.iter().all(|peer| peer.filters().is_empty()));
    }
}

#[test]
fn unsigned_headers_on_top_of_ours_settle_nothing_however_they_are_sent() {
    let mut chain = easy_chain(signer());
    let real = pay(&mut chain, 1);
    let mut fake = chain.clone();
    fake.sign_with(None);
    fake.mine(10);
    let peers = [(); 3].map(|()| ScriptedPeer::serve(&chain));
    let [honest, withholder, splicer] = &peers;
    let light = user(honest, signer(), "0");
    let _node = start(&light, signer(), naming(&peers));
    light.wait_for_status("the sync", |status| {
        status.synced && peers.iter().all(|peer| status.says_of(peer, "at our tip"))
    });

    // Neither has the blocks, and one ends its message with a header that is signed.
    let mut headers = Vec::from_iter(fake.blocks().skip(4).map(|(_, block)| block.header));
    withholder.send(&NetworkMessage::Headers(headers.clone()));
    headers.push(chain.block(4).header);
    splicer.send(&NetworkMessage::Headers(headers));
    let status = light.wait_for_status("the verdict", |status| {
        let is_dropped = |peer| status.says_of(peer, "not connected");
        status.best_block != chain.tip() || is_dropped(withholder) && is_dropped(splicer)
    });
    assert_eq!((status.best_block, light.story(real)), (chain.tip(), vec![EventType::Confirmed]));
}

#[test]
fn each_kind_of_challenge_is_followed_and_the_mempool_still_seen() {
    for kind in [Kind::P2pkh, Kind::P2shP2wpkh, Kind::P2wpkh] {
        let (signer, pending) = (Key::new(kind, 9), invented(7, [our_key().script()]));
        let mut chain = easy_chain(signer);
        let peer = ScriptedPeer::serve(&chain);
        let light = user(&peer, signer, "0");
        let _node = start(&light, signer, naming([&peer]));
        light.wait_for_status("the sync", |status| status.synced);
        let paid = pay(&mut chain, 1);
        peer.follow(&chain);
        light.wait_for_tip(chain.tip());
        peer.relay(std::slice::from_ref(&pending));
        wait_until("both payments", || told(&light) == [paid, pending.compute_txid()]);
    }
}

#[test]
fn a_long_chain_is_followed_even_from_a_pruned_peer() {
    let mut chain = easy_chain(signer());
    chain.mine(2_005);
    let paid = pay(&mut chain, 1);
    for is_pruned in [false, true] {
        let (peer, deep) = (ScriptedPeer::serve(&chain), chain.hash(2_000));
        peer.on(move |exchange| {
            exchange.hang_up = is_pruned && exchange.filtered_block() == Some(deep);
            if let (true, [NetworkMessage::Version(version), ..]) =
                (is_pruned, &mut exchange.replies[..])
            {
                version.services = ServiceFlags::NETWORK_LIMITED | ServiceFlags::BLOOM;
            }
        });
        let light = user(&peer, signer(), "2005");
        let _node = start(&light, signer(), naming([&peer]));
        light.wait_for_tip(chain.tip());
        assert_eq!((told(&light), peer.handshakes()), (vec![paid], 1));
    }
}

#[test]
fn a_new_wallet_does_not_start_at_the_public_signets_checkpoint() {
    let light = user(&nowhere(), signer(), "0");
    let passphrase = light.file("passphrase", "correct horse");
    light.run(&["wallet", "create", "--passphrase-file", &passphrase]).ok();
    let receipt: Value = light.json(&["receive"]);
    let address: Address<_> = receipt["address"].as_str().unwrap().parse().unwrap();

    let mut chain = easy_chain(signer());
    let payment = invented(1, [address.assume_checked().script_pubkey()]);
    let paid = chain.mine_only([payment]).txdata[1].compute_txid();
    let peer = ScriptedPeer::serve(&chain);
    let _node = start(&light, signer(), naming([&peer]));
    light.wait_for_status("the sync", |status| status.synced);
    assert_eq!(told(&light), [paid]);
}

#[test]
fn a_challenge_is_fixed_with_the_data_directory_and_must_be_checkable() {
    let light = user(&nowhere(), signer(), "0");
    light.run(&["--signet-challenge", "51", "list"]).exits_with(2).says("another challenge");
    let file = light.file("other.toml", "signet-challenge = '51'");
    light.run(&["--config", &file, "list"]).exits_with(2).says("another challenge");
    let by_variable = light.command(&["list"]).env("BLOOMLIGHT_SIGNET_CHALLENGE", "51").output();
    assert_eq!(by_variable.unwrap().status.code(), Some(2));

    let taproot = challenge(Key::new(Kind::P2tr, 9));
    for (text, cause) in
        [("5", "in hex"), ("935387", "cannot be checked"), (&taproot, "cannot be checked")]
    {
        light.run(&["--signet-challenge", text, "list"]).exits_with(2).says(cause);
    }
    let regtest = Bloomlight::new(&nowhere());
    regtest.run(&["--signet-challenge", "51", "list"]).exits_with(2).says("signet alone");
}
