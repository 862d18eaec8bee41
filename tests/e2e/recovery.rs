//! Copies of a data directory, and descriptors that are restored without one.

use std::fs;

use bloomlight_tests::EventType::Seen;
use bloomlight_tests::{Account, Bitcoind, Bloomlight, Key, Kind, Peer, Port, Receiver, wait_for};
use serde_json::Value;

use crate::support::api::Api;
use crate::support::{copy_directory, watching_one_key};

fn shop(node: &Bitcoind) -> Bloomlight {
    let light = Bloomlight::new(node);
    light.run(&["add", &Account::new(1).descriptor(Kind::P2wpkh)]).ok();
    light.run(&["sync", "--mempool-wait", "1s"]).ok();
    light
}

fn order(index: u32) -> Key {
    Account::new(1).key(Kind::P2wpkh, 0, index)
}

fn next_index(light: &Bloomlight) -> u64 {
    light.json::<Value>(&["receive"])["index"].as_u64().unwrap()
}

#[test]
fn a_clean_stop_leaves_one_whole_file() {
    let node = Bitcoind::start();
    let (light, key) = watching_one_key(&node);
    let mut api = Api::start(&light);
    api.json("GET /balance", "");
    api.watch.event(Seen, node.pay(&key, 50_000).txid());
    api.watch.terminate().ok();
    assert!(!light.datadir().join("wallet.sqlite-wal").exists());

    let copy = Bloomlight::new(&node);
    fs::create_dir(copy.datadir()).unwrap();
    fs::copy(light.datadir().join("wallet.sqlite"), copy.datadir().join("wallet.sqlite")).unwrap();
    assert_eq!((copy.balance().pending_sat, copy.events()), (50_000, light.events()));
}

#[test]
fn no_consumer_loses_an_event_to_a_restore() {
    let node = Bitcoind::start();
    let (light, key) = watching_one_key(&node);
    light.sync();
    let backup = light.datadir().with_file_name("backup");
    copy_directory(&light.datadir(), &backup);
    let port = Port::reserve();
    let receiver = Receiver::start(&port, []);
    let deliver_a_payment = || {
        let mut watch =
            light.spawn(&["--json", "watch", "--webhook", &format!("http://{}", port.address())]);
        let txid = node.pay(&key, 50_000).txid();
        let event = watch.event(Seen, txid);
        let is_about_it =
            |delivery: &bloomlight_tests::Delivery| delivery.body.contains(&txid.to_string());
        wait_for("a delivery", || receiver.deliveries().into_iter().find(is_about_it));
        watch.terminate().ok();
        event
    };
    let last_handled = deliver_a_payment().id.to_string();
    let handled = receiver.deliveries().len();

    node.mine(1);
    copy_directory(&backup, &light.datadir());
    let api = Api::start(&light);
    assert_eq!(api.events("", Some(&last_handled)).next(), light.events().first().cloned());
    drop(api);
    deliver_a_payment();
    let resumed = light.run(&["--json", "events", "--after", &last_handled]).ok().events();
    assert_eq!(resumed, light.events());
    let ids =
        Vec::from_iter(receiver.deliveries().iter().map(|it| it.headers["webhook-id"].clone()));
    assert!(ids[handled..].iter().all(|id| !ids[..handled].contains(id)), "{ids:?}");
}

#[test]
fn a_shops_descriptor_is_restored_with_default_settings() {
    let node = Bitcoind::start();
    for index in [1_400, 3] {
        node.mine_payment(&order(index), 10_000);
    }
    node.pay(&order(1_450), 5_000);
    let light = shop(&node);
    let balance = light.balance();
    assert_eq!((balance.confirmed_sat, balance.pending_sat), (20_000, 5_000));
    let first = next_index(&light);
    assert!(first >= 1_950, "{first}");
    assert_eq!(next_index(&light), first + 1);
}

#[test]
fn a_restored_copy_goes_on_beyond_what_its_original_handed_out() {
    let node = Bitcoind::start();
    let light = shop(&node);
    assert_eq!(next_index(&light), 0);
    let backup = light.datadir().with_file_name("backup");
    copy_directory(&light.datadir(), &backup);
    assert_eq!([(); 3].map(|()| next_index(&light)), [1, 2, 3]);
    copy_directory(&backup, &light.datadir());
    assert_eq!(next_index(&light), 501, "before a sync, nothing says how far the original came");
    copy_directory(&backup, &light.datadir());
    light.sync();
    assert_eq!([(); 2].map(|()| next_index(&light)), [11, 12]);
}

#[test]
fn the_gap_that_a_restore_needs_is_said_and_is_enough() {
    let node = Bitcoind::start();
    let light = shop(&node);
    assert_eq!(light.json::<Value>(&["status"])["restore_gap"], Value::Null);
    node.mine_payment(&order(4_000), 20_000);
    light.sync();
    light.run(&["receive", "--skip-to", "4500"]).ok().says("--gap 5000");
    light.run(&["receive", "--skip-to", "4500"]).exits_with(2).says("between 4501");
    node.mine_payment(&order(4_500), 10_000);

    let api = Api::start(&light);
    assert_eq!(light.balance().confirmed_sat, 30_000);
    assert_eq!(api.json("GET /health", "")["restore_gap"], 5_000);
    assert!(api.call("GET /metrics", "").1.contains("\nbloomlight_restore_gap 5000\n"));
    assert!(light.run(&["status"]).stdout.contains("--gap 5000"));

    let restored = Bloomlight::new(&node);
    restored.run(&["add", &Account::new(1).descriptor(Kind::P2wpkh), "--gap", "5000"]).ok();
    restored.sync();
    assert_eq!(restored.balance(), light.balance());
}
