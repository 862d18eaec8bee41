//! Stopping, crashing, and several commands on one data directory.

use std::thread;
use std::time::{Duration, Instant};

use bloomlight_tests::EventType::{Confirmed, Seen};
use bloomlight_tests::{Bitcoind, Bloomlight, Chain, Payee, Process, ScriptedPeer};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::support::{our_key, watching_one_key};

#[test]
fn watch_stops_cleanly_on_a_signal_and_carries_on_from_there() {
    let node = Bitcoind::start();
    let (light, key) = (Bloomlight::new(&node), our_key());
    light.expect([&key]);
    for stop in [Process::interrupt, Process::terminate] {
        let txid = node.pay(&key, 50_000).txid();
        node.mine(1);
        let mut watch = light.spawn(&["--json", "watch", &key.address()]);
        watch.event(Confirmed, txid);
        let events = stop(watch).ok().events();
        assert!(events.iter().all(|event| event.txid == txid), "old news: {events:?}");
        light.assert_matches(&node);
    }
}

#[test]
fn a_second_watch_is_refused_with_the_first_ones_process_id() {
    let node = Bitcoind::start();
    let (light, key) = watching_one_key(&node);
    let mut first = light.watch();
    light.run(&["watch"]).exits_with(1).says(&first.id().to_string());
    first.event(Seen, node.pay(&key, 50_000).txid());
}

#[test]
fn sync_waits_on_a_running_watch_instead_of_connecting() {
    let mut chain = Chain::funded();
    chain.pay(&our_key(), 50_000);
    let peer = ScriptedPeer::serve(&chain);
    let gate = peer.hold(chain.tip());
    let (light, _) = watching_one_key(&peer);
    let mut watch = light.spawn(&["watch"]);
    gate.wait_until_reached();

    let mut sync = light.spawn(&["sync"]);
    sync.wait_until_it_says("following its progress");
    gate.open();
    sync.finish().ok();
    light.assert_matches(&chain);
    assert!(watch.is_running());
    assert_eq!(peer.handshakes(), 1);
}

#[test]
fn sync_takes_over_from_a_watch_that_dies() {
    let mut chain = Chain::funded();
    chain.pay(&our_key(), 50_000);
    let peer = ScriptedPeer::serve(&chain);
    let gate = peer.hold(chain.tip());
    let (light, _) = watching_one_key(&peer);
    let watch = light.spawn(&["watch"]);
    gate.wait_until_reached();

    let mut sync = light.spawn(&["sync"]);
    sync.wait_until_it_says("following its progress");
    assert!(!light.status().synced && sync.is_running());
    watch.kill();
    gate.open();
    sync.finish().ok();
    light.assert_matches(&chain);
}

#[test]
fn a_hundred_kills_lose_and_repeat_nothing() {
    let mut rng = StdRng::seed_from_u64(1);
    let mut chain = Chain::funded();
    let peer = ScriptedPeer::serve(&chain);
    let (light, key) = watching_one_key(&peer);

    // Each round brings new work. Half of the kills fall anywhere in a run as long as the last, and
    // half just after the newest block is served, when there is most to commit. A kill counts only
    // if it ends the process, so rounds go on until enough of each kind have landed.
    let (mut anywhere, mut after_block) = (0, 0);
    let (mut last_run, mut last_stretch) = (Duration::ZERO, Duration::from_millis(20));
    for round in 0.. {
        if anywhere >= 50 && after_block >= 50 {
            break;
        }
        assert!(round < 300, "only {anywhere} + {after_block} kills landed");
        let coin = chain.pay(&key, 10_000 + round);
        chain.mine_only(rng.random_bool(0.5).then(|| coin.sweep()));
        peer.follow(&chain);
        let newest_block = peer.hold(chain.tip());
        let (start, sync) = (Instant::now(), light.spawn(&["sync"]));
        let is_after_block = after_block <= anywhere;
        let window = if is_after_block {
            newest_block.wait_until_reached();
            last_run = start.elapsed();
            last_stretch
        } else {
            last_run
        };
        newest_block.open();
        thread::sleep(window.mul_f64(rng.random()));
        let output = sync.kill();
        assert!(matches!(output.code, None | Some(0)), "{output:?}");

        let has_landed = output.code.is_none();
        if is_after_block {
            after_block += u32::from(has_landed);
            // The window settles a little beyond the end of the run, however fast the machine is.
            last_stretch = last_stretch.mul_f64(if has_landed { 1.05 } else { 0.8 });
        } else {
            anywhere += u32::from(has_landed);
            // The run that was timed may have been held up. The next one timed replaces this.
            last_run /= 2;
        }
    }
    light.sync();
    light.assert_matches(&chain);

    let (unbroken, _) = watching_one_key(&peer);
    unbroken.sync();
    let [broken, unbroken] = [light, unbroken].map(|light| {
        let mut events = light.events();
        events.sort_by_key(|event| event.txid);
        Vec::from_iter(events.iter().map(|event| (event.txid, event.kind, event.net_sat)))
    });
    assert_eq!(broken, unbroken);
}
