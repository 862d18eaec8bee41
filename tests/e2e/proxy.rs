//! `--proxy`, and the peers and proxy that a data directory remembers.

use std::thread;
use std::time::Duration;

use bitcoin::p2p::address::AddrV2;
use bitcoin::p2p::message::NetworkMessage;
use bloomlight_node::Config;
use bloomlight_tests::{
    Account, Bitcoind, Bloomlight, Chain, Kind, Payee, Peer, Port, Proxy, ScriptedPeer, Status,
};

use crate::support::embedded::{Dns, Embedded, SEED, discovering};
use crate::support::gossip::{ONION, ONION_KEY, addrv2, gossip};
use crate::support::{our_key, watching_one_key};

const PORT: u16 = 18444;

/// A user whose commands all go through `proxy`, and who has named no peer yet.
fn behind(proxy: &Proxy) -> Bloomlight {
    let light = Bloomlight::new(proxy).without_peers();
    let light = light.with(&["--proxy", &proxy.address().to_string()]);
    light.add(&our_key());
    light
}

#[test]
fn an_onion_peer_is_reached_through_the_proxy_and_encrypted() {
    let node = Bitcoind::start();
    let proxy = Proxy::start().route(ONION, &node);
    let light = behind(&proxy).with(&["--peer", ONION]);
    let _watch = light.watch();
    node.pay(&our_key(), 50_000);
    light.wait_until_matches(&node);
    assert_eq!(proxy.take_requests(), [ONION]);
    assert_eq!(node.peers()[0]["transport_protocol_type"], "v2");
}

#[test]
fn a_name_is_left_to_the_proxy_to_look_up() {
    let [behind_proxy, direct] =
        [Chain::funded(), Chain::default()].map(|chain| ScriptedPeer::serve(&chain));
    let name = format!("localhost:{}", direct.address().port());
    let proxy = Proxy::start().route(&name, &behind_proxy);
    assert_eq!(behind(&proxy).with(&["--peer", &name]).sync().height, 102);
    assert_eq!(proxy.take_requests(), [name]);
    assert_eq!(direct.connections(), 0);
}

#[test]
fn a_proxy_that_is_down_is_named_and_never_bypassed() {
    let (peer, down) = (ScriptedPeer::serve(&Chain::funded()), Port::reserve());
    let proxy = down.address().to_string();
    let (light, _) = watching_one_key(&peer);
    light.run(&["--proxy", &proxy, "sync"]).exits_with(1).says("proxy").says(&proxy);
    light.run(&["sync"]).exits_with(1).says(&proxy);
    assert_eq!(peer.connections(), 0);
}

#[test]
fn through_a_proxy_sync_waits_for_every_named_peer() {
    let stale = Chain::funded();
    let mut current = stale.clone();
    current.pay(&our_key(), 50_000);
    let [quick, slow] = [&stale, &current].map(ScriptedPeer::serve);
    let handshake = slow.hold_handshake();

    // Without a proxy, the quicker peer is enough.
    assert_eq!(watching_one_key(&quick).0.and_peer(&slow).sync().best_block, stale.tip());

    let proxy = Proxy::start().route("quick.test:1", &quick).route("slow.test:1", &slow);
    let light = behind(&proxy).with(&["--peer", "quick.test:1", "--peer", "slow.test:1"]);
    let mut sync = light.spawn(&["--json", "sync"]);
    light.wait_for_status("the quicker peer's chain", |status| status.best_block == stale.tip());
    // A second `sync` follows the first, for four times as long as a direct peer is waited for.
    light.run(&["sync", "--timeout", "2s"]).exits_with(1).says("no progress");
    assert!(sync.is_running() && !light.status().synced);

    handshake.open();
    let status: Status = sync.finish().json();
    assert_eq!((status.synced, status.best_block), (true, current.tip()));
    light.assert_matches(&current);
}

#[test]
fn discovery_behind_a_proxy_looks_nothing_up_and_follows_gossip_to_onions() {
    let mut chain = Chain::funded();
    chain.pay(&our_key(), 50_000);
    let [seed, first, second] = [(); 3].map(|()| ScriptedPeer::serve(&chain));
    gossip(
        &seed,
        NetworkMessage::AddrV2(vec![
            addrv2(AddrV2::TorV3(ONION_KEY), PORT),
            addrv2(AddrV2::Ipv4([127, 0, 0, 1].into()), second.address().port()),
        ]),
    );
    let seed_name = format!("{SEED}.:{PORT}");
    let proxy = Proxy::start().route(&seed_name, &seed);
    // Onion addresses are all one network group, so the second witness must be of another kind.
    let second_name = second.address().to_string();
    let proxy = proxy.route(ONION, &first).route(&second_name, &second);

    let (light, dns) = (behind(&proxy), Dns::default());
    let config = Config { proxy: Some(proxy.address().into()), ..discovering() };
    let _node = Embedded::start(&light, |builder| builder.config(config).resolver(dns.clone()));
    light.wait_for_status("the sync", |status| status.synced);
    light.assert_matches(&chain);
    assert_eq!(proxy.take_requests(), [&second_name, ONION, &seed_name]);
    assert_eq!(dns.asked(), [""; 0]);
}

#[test]
fn gossip_does_not_lead_to_the_ports_of_other_services() {
    let chain = Chain::funded();
    let [seed, first, second] = [(); 3].map(|()| ScriptedPeer::serve(&chain));
    // The proxy connects only where it has a route, so no such port is really touched.
    let entries = [22, 25, 5432, 6667, 443, PORT]
        .map(|port| addrv2(AddrV2::Ipv4([127, 0, 0, 1].into()), port));
    gossip(&seed, NetworkMessage::AddrV2(entries.into()));
    let (good, seed_name) = (["127.0.0.1:18444", "127.0.0.1:443"], format!("{SEED}.:{PORT}"));
    let proxy = Proxy::start().route(good[0], &first).route(good[1], &second);
    let proxy = proxy.route(&seed_name, &seed).route(&format!("{SEED}:{PORT}"), &seed);

    let light = behind(&proxy);
    let config = Config { proxy: Some(proxy.address().into()), ..discovering() };
    let _node = Embedded::start(&light, |builder| builder.config(config));
    light.wait_for_status("the sync", |status| status.synced);
    assert_eq!(proxy.take_requests(), [good[0], good[1], &seed_name]);
}

#[test]
fn send_waits_for_a_slow_dial_through_the_proxy() {
    let (account, mut chain) = (Account::new(1), Chain::funded());
    chain.pay(&account.key(Kind::P2wpkh, 0, 0), 50_000);
    let peer = ScriptedPeer::serve(&chain);
    peer.on(|exchange| {
        if let NetworkMessage::Version(_) = exchange.request {
            // Longer than a payment waits for a peer that is dialled directly.
            thread::sleep(Duration::from_secs(12));
        }
    });
    let proxy = Proxy::start().route(ONION, &peer);
    let light = Bloomlight::new(&proxy).without_peers();
    let light = light.with(&["--proxy", &proxy.address().to_string(), "--peer", ONION]);
    light.run(&["add", &account.descriptor(Kind::P2wpkh), "--gap", "5"]).ok();
    let options = ["--fee-rate", "2", "--mempool-wait", "1s", "--psbt", "out.psbt", "--yes"];
    light.run(&[&["send", &our_key().address(), "20000sat"], &options[..]].concat()).ok();
}

#[test]
fn the_proxy_is_remembered_until_it_is_turned_off() {
    let peer = ScriptedPeer::serve(&Chain::funded());
    let target = peer.address().to_string();
    let proxy = Proxy::start().route(&target, &peer);
    let (light, _) = watching_one_key(&peer);
    let is_proxied = |options: &[&str]| {
        light.run(&[options, &["sync"]].concat()).ok();
        proxy.take_requests() == [target.as_str()]
    };
    assert!(is_proxied(&["--proxy", &proxy.address().to_string()]));
    assert!(is_proxied(&[]));
    assert!(!is_proxied(&["--no-proxy"]));
    assert!(!is_proxied(&[]));
}

#[test]
fn named_peers_are_remembered_until_others_serve() {
    let peer = ScriptedPeer::serve(&Chain::funded());
    let [old, new, mistyped] = ["old.test:1", "new.test:1", "mistyped.test:1"];
    let proxy = Proxy::start().route(old, &peer).route(new, &peer);
    let light = behind(&proxy);
    let dialled = |options: &[&str], code| {
        light.run(&[options, &["sync"]].concat()).exits_with(code);
        proxy.take_requests()
    };
    assert_eq!(dialled(&["--peer", old], 0), [old]);
    assert_eq!(dialled(&[], 0), [old]);
    assert_eq!(dialled(&["--peer", mistyped], 1), [mistyped]);
    assert_eq!(dialled(&[], 0), [old]);
    assert_eq!(dialled(&["--peer", new], 0), [new]);
    assert_eq!(dialled(&[], 0), [new]);
}
