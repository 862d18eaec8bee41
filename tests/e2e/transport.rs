//! BIP324 and its fallback, and what `status` shows of each peer.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::thread;
use std::time::Duration;

use bloomlight_tests::{Bitcoind, Bloomlight, Chain, Listener, Payee, Peer, Port, ScriptedPeer};

use crate::support::{invented, our_key, watching_one_key};

/// Requires a payment to arrive over a connection that both ends describe as `transport`.
#[track_caller]
fn assert_speaks(node: &Bitcoind, transport: &str) {
    let (light, key) = watching_one_key(node);
    let _watch = light.watch();
    node.pay(&key, 50_000);
    node.mine(1);
    light.wait_until_matches(node);
    let [theirs] = node.peers().try_into().unwrap();
    let [ours] = light.status().peer_details.try_into().unwrap();
    assert_eq!(theirs["transport_protocol_type"], transport);
    assert_eq!(ours["encrypted"], transport == "v2");
}

#[test]
fn connections_are_encrypted_by_default() {
    assert_speaks(&Bitcoind::start(), "v2");
}

#[test]
fn a_node_that_cannot_encrypt_is_spoken_to_in_clear() {
    assert_speaks(&Bitcoind::builder().without_v2().start(), "v1");
}

#[test]
fn status_shows_each_peer_and_why_it_waits() {
    let (node, absent) = (Bitcoind::start(), Port::reserve());
    let light = Bloomlight::new(&node).and_peer(&absent).with(&["--cross-check"]);
    light.add(&our_key());
    let _watch = light.spawn(&["watch"]);
    let status = light.wait_for_status("both peers to be tried", |status| {
        status.says_of(&node, "at our tip") && status.says_of(&absent, "refused")
    });
    assert_eq!(status.peers, 1);
    light.wait_for_status("the reason", |status| status.waits_for("second"));

    let text = light.run(&["status"]).ok().stdout;
    let (present, absent) = (node.address().to_string(), absent.address().to_string());
    for words in [&present, "/Satoshi:", &absent, "refused", "second, independent peer"] {
        assert!(text.contains(words), "no {words:?} in:\n{text}");
    }
    light.run(&["sync"]).exits_with(1).says("second").says("--cross-check");
}

#[test]
fn a_sync_waits_while_the_bytes_of_one_block_keep_coming() {
    let mut chain = Chain::default();
    chain.mine_only([invented(0, [our_key().script(), vec![0x6a; 600_000].into()])]);
    let peer = ScriptedPeer::serve(&chain);
    let address = peer.address();
    let slow_link = Listener::concurrent(move |client| {
        let node = TcpStream::connect(address).unwrap();
        thread::scope(|scope| {
            scope.spawn(|| io::copy(&mut &client, &mut &node));
            let mut bytes = [0; 10_000];
            while let Ok(count @ 1..) = (&node).read(&mut bytes) {
                (&client).write_all(&bytes[..count]).ok();
                // At 100 kB/s the block takes six seconds, which is longer than the timeout.
                thread::sleep(Duration::from_micros(10 * count as u64));
            }
            client.shutdown(Shutdown::Both).ok();
        });
    });
    let (light, _) = watching_one_key(&slow_link);
    light.run(&["sync", "--timeout", "4s"]).ok();
    assert_eq!(light.balance().confirmed_sat, 1_000);
}
