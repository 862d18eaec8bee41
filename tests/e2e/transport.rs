//! BIP324 and its fallback, and what `status` shows of each peer.

use bloomlight_tests::{Bitcoind, Bloomlight, Peer, Port};

use crate::support::{our_key, watching_one_key};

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
