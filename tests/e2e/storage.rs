//! A full disk and damaged files.

use std::fs;

use bloomlight_tests::{Bitcoind, Bloomlight, Chain, EventType, Output, Payee, ScriptedPeer};

use crate::support::{invented, our_key, run_limited, watches, watching_one_key};

/// A way to spoil a file's bytes.
type Damage = (&'static str, fn(&mut Vec<u8>));

const DAMAGE: [Damage; 4] = [
    ("cut short", |bytes| bytes.truncate(bytes.len() / 2 + 7)),
    ("emptied", Vec::clear),
    ("zeroed", |bytes| bytes.fill(0)),
    ("zeroed but for its start", |bytes| bytes[4_096..].fill(0)),
];

/// Runs `sync` where no file can grow past `kib`, so that writes fail as on a full disk.
fn sync_with_room(light: &Bloomlight, kib: u32) -> Output {
    run_limited(&format!("trap '' XFSZ; ulimit -f {}", 2 * kib), &light.command(&["sync"]))
}

#[test]
fn a_full_disk_stops_the_sync_with_its_cause_and_loses_nothing() {
    let mut chain = Chain::default();
    let peer = ScriptedPeer::serve(&chain);
    let (light, key) = watching_one_key(&peer);
    chain.mine_only([invented(0, [key.script()])]);
    peer.follow(&chain);
    light.sync();
    for block in 1..=20 {
        chain.mine_only((0..20).map(|n| invented(block * 20 + n, [key.script()])));
    }
    peer.follow(&chain);

    for kib in [4, 32, 64, 128] {
        sync_with_room(&light, kib).exits_with(1).says("free space");
        let mut scanned = chain.clone();
        scanned.rewind(chain.height() - light.status().scanned_height.unwrap());
        let confirmed =
            light.events().into_iter().filter(|event| event.kind == EventType::Confirmed);
        assert_eq!(confirmed.count(), light.coins().len(), "with {kib} KiB");
        assert_eq!(light.coins().len() as u32, 1 + 20 * (scanned.height() - 1), "with {kib} KiB");
    }
    light.sync();
    light.assert_matches(&chain);
    let confirmed = light.events().into_iter().filter(|event| event.kind == EventType::Confirmed);
    assert_eq!(confirmed.count(), 401);
}

#[test]
fn a_damaged_wallet_is_reported_and_never_replaced() {
    let mut chain = Chain::funded();
    chain.pay(&our_key(), 50_000);
    let peer = ScriptedPeer::serve(&chain);
    let (light, key) = watching_one_key(&peer);
    light.sync();
    let path = light.datadir().join("wallet.sqlite");
    let backup = fs::read(&path).unwrap();

    for (name, damage) in DAMAGE {
        println!("{name}");
        let mut damaged = backup.clone();
        damage(&mut damaged);
        fs::write(&path, &damaged).unwrap();
        for command in [&["balance"][..], &["sync"], &["add", &key.address()], &["watch"]] {
            light.run(command).exits_with(1).says("wallet.sqlite").says("damaged").says("backup");
            assert!(fs::read(&path).unwrap() == damaged, "{command:?} changed the file");
        }
    }
    fs::write(&path, backup).unwrap();
    light.sync();
    light.assert_matches(&chain);
}

#[test]
fn lost_headers_are_fetched_again_and_never_taken_for_a_reorg() {
    let node = Bitcoind::start();
    let (light, key) = watching_one_key(&node);
    let path = light.datadir().join("headers.dat");
    node.pay(&key, 10_000);
    node.mine(1);
    light.sync();
    let assert_recovers = || {
        node.pay(&key, 20_000);
        node.mine(1);
        light.sync();
        light.assert_matches(&node);
    };

    for (name, damage) in DAMAGE {
        println!("{name}");
        let mut bytes = fs::read(&path).unwrap();
        damage(&mut bytes);
        fs::write(&path, bytes).unwrap();
        assert_recovers();
    }
    fs::remove_file(&path).unwrap();
    assert_recovers();

    let [watch] = watches(&light).try_into().unwrap();
    assert_eq!(watch["target"], key.address());
    let mut events = light.events();
    events.retain(|event| event.kind != EventType::Settled);
    assert_eq!(Vec::from_iter(events.iter().map(|event| event.kind)), [EventType::Confirmed; 6]);
}

#[test]
fn keys_outlast_the_headers() {
    let peer = ScriptedPeer::serve(&Chain::funded());
    let light = Bloomlight::new(&peer);
    light
        .run(&["wallet", "create", "--passphrase-file", &light.file("pass", "correct horse")])
        .ok();
    light.sync();
    let keys = || (fs::read(light.datadir().join("wallet.seed")).unwrap(), watches(&light));
    let before = keys();
    fs::remove_file(light.datadir().join("headers.dat")).unwrap();
    assert_eq!(light.sync().height, 102);
    assert!(keys() == before);
}
