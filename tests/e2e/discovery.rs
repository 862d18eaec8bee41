//! Finding strangers through seeds, gossip and the stored address book.

use std::fs;
use std::net::Ipv4Addr;

use bitcoin::p2p::address::AddrV2;
use bitcoin::p2p::message::NetworkMessage;
use bitcoin::p2p::{Address, ServiceFlags};
use bloomlight_node::machine::AddressBook;
use bloomlight_tests::{
    Bitcoind, Bloomlight, Chain, Peer, ScriptedPeer, full_node, unix_time, wait_until,
};
use serde_json::{Value, json};

use crate::support::embedded::{Dns, Embedded, discovering};
use crate::support::gossip::{addrv2, gossip};
use crate::support::{nowhere, our_key, watching_one_key};

fn paying_chain() -> Chain {
    let mut chain = Chain::funded();
    chain.pay(&our_key(), 50_000);
    chain
}

fn user() -> Bloomlight {
    watching_one_key(&nowhere()).0
}

fn discover(light: &Bloomlight, dns: &Dns) -> Embedded {
    Embedded::start(light, |builder| builder.config(discovering()).resolver(dns.clone()))
}

#[track_caller]
fn assert_reaches(light: &Bloomlight, chain: &Chain) {
    light.wait_for_status("the sync", |status| status.synced && status.best_block == chain.tip());
    light.assert_matches(chain);
}

#[test]
fn seeds_are_asked_for_nodes_with_each_kind_of_filter() {
    let bloom = Bitcoind::start();
    bloom.pay(&our_key(), 50_000);
    bloom.mine(1);
    let compact = Bitcoind::builder().empty().without_bloom_filters().compact_filters().start();
    compact.connect(&bloom);
    compact.catch_up_with(&bloom);

    let dns = Dns::default().listing("xd.", &bloom).listing("x49.", &compact);
    let light = user();
    let _node = discover(&light, &dns);
    assert_reaches(&light, &bloom.chain());
    assert_eq!(dns.asked(), ["x49.seed.test.", "xd.seed.test."]);
    let peers = light.status().peer_details;
    assert_eq!(Vec::from_iter(peers.iter().map(|peer| &peer["named"])), [false, false]);
}

#[test]
fn a_seed_that_knows_no_prefixes_is_asked_by_its_bare_name() {
    let chain = paying_chain();
    let peers = [(); 2].map(|()| ScriptedPeer::serve(&chain));
    let dns = Dns::default().listing("", &peers[0]).listing("", &peers[1]);
    let light = user();
    let _node = discover(&light, &dns);
    assert_reaches(&light, &chain);
    assert_eq!(dns.asked(), ["seed.test.", "x49.seed.test.", "xd.seed.test."]);
}

#[test]
fn seeds_that_know_nobody_are_named_as_the_cause() {
    let light = user();
    let _node = discover(&light, &Dns::default());
    light.run(&["sync"]).exits_with(1).says("DNS seeds").says("--peer");
}

#[test]
fn a_lone_stranger_confirms_nothing_until_gossip_brings_a_second() {
    let chain = paying_chain();
    let [first, second] = [(); 2].map(|()| ScriptedPeer::serve(&chain));
    let light = user();
    let _node = discover(&light, &Dns::default().listing("xd.", &first));
    light.wait_for_status("the wait", |status| {
        status.says_of(&first, "at our tip") && status.waits_for("second")
    });
    assert_eq!(light.events(), []);

    let address = Address::new(&second.address(), full_node());
    first.send(&NetworkMessage::Addr(vec![(unix_time(), address)]));
    assert_reaches(&light, &chain);
}

#[test]
fn a_node_without_filters_is_still_asked_for_addresses() {
    let chain = paying_chain();
    let informant = ScriptedPeer::serve(&chain).offering(ServiceFlags::NONE);
    let peers = [(); 2].map(|()| ScriptedPeer::serve(&chain));
    let entry =
        |peer: &ScriptedPeer| addrv2(AddrV2::Ipv4(Ipv4Addr::LOCALHOST), peer.address().port());
    gossip(&informant, NetworkMessage::AddrV2(peers.iter().map(entry).collect()));

    let light = user();
    let _node = discover(&light, &Dns::default().listing("", &informant));
    assert_reaches(&light, &chain);
    assert!(informant.received().contains(&NetworkMessage::SendAddrV2));
    assert_eq!(informant.filters(), []);
}

#[test]
fn a_restart_finds_its_peers_without_the_seeds() {
    let mut chain = paying_chain();
    let peers = [(); 2].map(|()| ScriptedPeer::serve(&chain));
    let light = user();
    let dns = Dns::default().listing("xd.", &peers[0]).listing("xd.", &peers[1]);
    let node = discover(&light, &dns);
    assert_reaches(&light, &chain);
    drop(node);

    chain.pay(&our_key(), 60_000);
    peers.iter().for_each(|peer| peer.follow(&chain));
    let _node = discover(&light, &Dns::default());
    assert_reaches(&light, &chain);
}

#[test]
fn only_proven_misbehaviour_earns_a_ban_and_it_outlasts_a_restart() {
    let mut chain = paying_chain();
    let [cheat, quitter, first, second] = [(); 4].map(|()| ScriptedPeer::serve(&chain));
    let unlinked = NetworkMessage::Headers([1, 3].map(|height| chain.block(height).header).into());
    cheat.on(move |exchange| {
        if let NetworkMessage::GetHeaders(_) = exchange.request {
            exchange.replies = vec![unlinked.clone()];
        }
    });
    quitter.on(|exchange| {
        exchange.hang_up = matches!(exchange.request, NetworkMessage::GetHeaders(_));
    });
    let all = [&cheat, &quitter, &first, &second];
    let dns = all.iter().fold(Dns::default(), |dns, peer| dns.listing("xd.", *peer));

    let light = user();
    let node = discover(&light, &dns);
    assert_reaches(&light, &chain);
    wait_until("both to have come and gone", || {
        cheat.handshakes() > 0 && quitter.handshakes() > 0 && light.status().peers == 2
    });
    drop(node);
    let book = fs::read(light.datadir().join("peers.json")).unwrap();
    let book: AddressBook = serde_json::from_slice(&book).unwrap();
    let is_banned =
        |peer: &ScriptedPeer| book.is_banned(&peer.address().into(), unix_time().into());
    assert_eq!(all.map(is_banned), [true, false, false, false]);

    // The newcomer is needed, and is heard of only together with the cheat.
    drop(second);
    chain.pay(&our_key(), 60_000);
    first.follow(&chain);
    let newcomer = ScriptedPeer::serve(&chain);
    let _node = discover(&light, &Dns::default().listing("xd.", &cheat).listing("xd.", &newcomer));
    wait_until("the newcomer to be dialled", || newcomer.handshakes() > 0);
    assert_reaches(&light, &chain);
    assert_eq!(cheat.handshakes(), 1);
}

/// The stored entry of a stranger that hangs up on `request`, after one visit. It had failed once before.
fn entry_after_hanging_up(on: fn(&NetworkMessage) -> bool, services: ServiceFlags) -> Value {
    let chain = paying_chain();
    let [quitter, other] = [(); 2].map(|()| ScriptedPeer::serve(&chain));
    quitter.on(move |exchange| {
        if on(&exchange.request) {
            (exchange.replies, exchange.hang_up) = (Vec::new(), true);
        }
    });
    let (quitter, other) = (quitter.offering(services), other.offering(services));
    let (light, address) = (user(), quitter.address().to_string());
    let path = light.datadir().join("peers.json");
    let entry = json!({ "address": address, "failures": 1, "retry_at": 0 });
    let second = json!({ "address": other.address(), "failures": 0, "retry_at": 0 });
    fs::write(&path, json!({ "sources": { "a": [entry, second] }, "bans": {} }).to_string())
        .unwrap();

    let node = discover(&light, &Dns::default());
    wait_until("it to be asked", || quitter.received().iter().any(on));
    light.wait_for_status("it to leave", |status| status.peers == 1 && status.waits_for("second"));
    drop(node);
    let book: Value = serde_json::from_slice(&fs::read(path).unwrap()).unwrap();
    let sources = book["sources"].as_object().unwrap().values();
    let mut entries = sources.flat_map(|entries| entries.as_array().unwrap());
    entries.find(|entry| entry["address"] == address).unwrap().clone()
}

#[test]
fn a_stranger_at_its_upload_target_is_left_alone_for_hours() {
    let for_blocks = |request: &_| matches!(request, NetworkMessage::GetData(_));
    let entry = entry_after_hanging_up(for_blocks, ServiceFlags::BLOOM);
    assert!(entry["retry_at"].as_u64().unwrap() > u64::from(unix_time()) + 3_600, "{entry}");
}

#[test]
fn sending_headers_alone_does_not_wipe_out_a_strangers_failures() {
    let for_filters = |request: &_| {
        matches!(request, NetworkMessage::GetCFHeaders(_) | NetworkMessage::GetCFilters(_))
    };
    assert_eq!(entry_after_hanging_up(for_filters, ServiceFlags::COMPACT_FILTERS)["failures"], 2);
}
