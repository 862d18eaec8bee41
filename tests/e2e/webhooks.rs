//! Webhooks: every event, in order and signed, whatever the receiver does.

use std::fs;

use bitcoin::Network;
use bitcoin::base64::prelude::{BASE64_STANDARD, Engine};
use bitcoin::hashes::{Hash, HashEngine, Hmac, HmacEngine, sha256};
use bloomlight_node::wallet::input::{Birthday, Target};
use bloomlight_node::wallet::{AddOptions, Store};
use bloomlight_tests::EventType::{Confirmed, Reorged, Seen};
use bloomlight_tests::{
    Bitcoind, Bloomlight, Delivery, Event, Payee, Peer, Port, Receiver, unix_time, wait_for,
    wait_until,
};
use serde_json::{Value, json};

use crate::support::{our_key, watching_one_key};

/// The id and the event of a delivery that is signed with `secret`.
#[track_caller]
fn verified(delivery: &Delivery, secret: &str) -> (String, Event) {
    (signed_id(delivery, secret), serde_json::from_str(&delivery.body).unwrap())
}

#[track_caller]
fn signed_id(delivery: &Delivery, secret: &str) -> String {
    let [id, timestamp, signature] =
        ["id", "timestamp", "signature"].map(|name| &delivery.headers[&format!("webhook-{name}")]);
    let key = BASE64_STANDARD.decode(secret.trim().strip_prefix("whsec_").unwrap()).unwrap();
    let mut engine = HmacEngine::<sha256::Hash>::new(&key);
    engine.input(format!("{id}.{timestamp}.{}", delivery.body).as_bytes());
    let expected = BASE64_STANDARD.encode(Hmac::from_engine(engine).to_byte_array());
    assert_eq!(*signature, format!("v1,{expected}"));
    assert!(unix_time().abs_diff(timestamp.parse().unwrap()) < 300);
    id.clone()
}

fn backlog(light: &Bloomlight) -> (Option<u64>, bool) {
    let status: Value = light.json(&["status"]);
    (status["webhook_backlog"].as_u64(), status["webhook_error"].is_string())
}

#[test]
fn a_receiver_that_was_down_gets_every_event_in_order_under_its_own_id() {
    let node = Bitcoind::start();
    let (light, key) = watching_one_key(&node);
    let port = Port::reserve();
    let url = format!("http://{}/hook", port.address());
    let start = || light.spawn(&["--json", "watch", "--webhook", &url]);

    let mut watch = start();
    let txid = node.pay(&key, 50_000).txid();
    watch.event(Seen, txid);
    node.mine(1);
    watch.event(Confirmed, txid);
    node.reorg(1, []);
    watch.event(Reorged, txid);
    wait_until("the backlog to show", || backlog(&light) == (Some(3), true));
    watch.kill();
    node.mine(1);
    light.sync();
    assert_eq!(light.story(txid), [Seen, Confirmed, Reorged, Confirmed]);

    let receiver = Receiver::start(&port, [500]);
    let watch = start();
    wait_until("the backlog to clear", || backlog(&light) == (Some(0), false));
    watch.terminate().ok();
    // What was taken is not sent again after a restart.
    let _watch = start();
    node.pay(&key, 60_000);
    let deliveries =
        wait_for("the news", || Some(receiver.deliveries()).filter(|all| all.len() > 5));

    let secret = fs::read_to_string(light.datadir().join("webhook.secret")).unwrap();
    let all: Vec<_> = deliveries.iter().map(|delivery| verified(delivery, &secret)).collect();
    assert_eq!(all[0], all[1], "the refused event comes again under the same id");
    let (mut ids, events): (Vec<_>, Vec<_>) = all.into_iter().skip(1).unzip();
    assert_eq!(events, light.events());
    ids.sort();
    ids.dedup();
    assert_eq!(ids.len(), events.len());
}

#[test]
fn history_is_delivered_on_request_and_a_rebuilt_directory_reuses_no_id() {
    let yesterday = unix_time() - 24 * 60 * 60;
    let node = Bitcoind::builder().arg(format!("-mocktime={yesterday}")).start();
    let secret = format!("whsec_{}", BASE64_STANDARD.encode([7; 32]));
    let old = node.mine_payment(&our_key(), 50_000).txid;
    let directories = [(); 3].map(|()| watching_one_key(&node).0);
    node.call("setmocktime", json!([0]));
    let new = node.mine_payment(&our_key(), 60_000).txid;
    let first_delivery = |light: &Bloomlight, options: &[&str]| {
        let port = Port::reserve();
        let receiver = Receiver::start(&port, []);
        let (url, file) = (format!("http://{}", port.address()), light.file("secret", &secret));
        let args =
            [&["watch", "--webhook", &url, "--webhook-secret-file", &file], options].concat();
        let delivery =
            light.spawn(&args).wait_for("a delivery", |_| receiver.deliveries().into_iter().next());
        verified(&delivery, &secret)
    };

    assert_eq!(first_delivery(&directories[0], &[]).1.txid, new);
    let [(id, event), (other_id, same_event)] =
        [1, 2].map(|n| first_delivery(&directories[n], &["--webhook-historical"]));
    assert!(event.txid == old && event.historical);
    assert_eq!(Event { id: event.id, time: event.time, ..same_event }, event);
    assert_ne!(id, other_id);
}

#[test]
fn the_operator_tests_skips_and_replays_beside_a_watch_that_a_file_configures() {
    let node = Bitcoind::start();
    let (light, key) = watching_one_key(&node);
    let [port, api_port] = [(); 2].map(|()| Port::reserve());
    let receiver = Receiver::with_headers(&port, [500, 200, 429], "Retry-After: 86400\r\n");
    light.run(&["webhook", "test"]).exits_with(2).says("--webhook URL");
    light.run(&["webhook", "replay", "0"]).exits_with(2).says("never had a webhook");
    let secret = format!("whsec_{}", BASE64_STANDARD.encode([7; 32]));
    let (hook, listen) = (port.address(), api_port.address().port());
    let keys = format!("listen = {listen}\nwebhook = 'http://{hook}'\nwebhook-secret-file = 'key'");
    fs::write(light.datadir().join("config.toml"), keys).unwrap();
    fs::write(light.datadir().join("key"), &secret).unwrap();

    light.run(&["webhook", "test"]).exits_with(1).says("answered 500");
    let tested: Value = light.json(&["webhook", "test"]);
    let test = &receiver.deliveries()[1];
    assert_eq!(tested["webhook_id"], signed_id(test, &secret));
    assert_eq!(serde_json::from_str::<Value>(&test.body).unwrap()["type"], "test");

    let mut watch = light.watch();
    watch.wait_until_it_says(&format!("listening on http://{}", api_port.address()));
    let [first, second] = [50_000, 60_000].map(|sat| watch.event(Seen, node.pay(&key, sat).txid()));
    watch.wait_until_it_says("answered 429 Too Many Requests; retrying in 1h");
    wait_until("the refusal", || light.json::<Value>(&["status"])["webhook_refused"] == first.id);
    let delivered = |count: usize| {
        let all =
            wait_for("news", || Some(receiver.deliveries()).filter(|it| it.len() >= 2 + count));
        Vec::from_iter(all[2..].iter().map(|delivery| verified(delivery, &secret)))
    };
    let [first_id, second_id] = [&first, &second].map(|event| event.id.to_string());
    light.run(&["webhook", "skip", &second_id]).exits_with(2).says(&first_id);
    light.run(&["webhook", "skip", &first_id]).ok();
    light.run(&["webhook", "skip", &first_id]).exits_with(2).says("no event");
    let before = delivered(2);
    assert_eq!([&before[0].1, &before[1].1], [&first, &second]);

    light.run(&["webhook", "replay", &first_id[1..]]).exits_with(2).says("no event has");
    light.run(&["webhook", "replay", &before[0].0]).ok();
    assert_eq!(delivered(4)[2..], before);
    wait_until("the backlog to clear", || backlog(&light) == (Some(0), false));
}

const HOUR: u32 = 3_600;

#[test]
fn a_clock_that_is_ahead_hides_no_payment() {
    let time = unix_time() - 12 * HOUR;
    let node = Bitcoind::builder().arg(format!("-mocktime={time}")).start();
    let light = Bloomlight::new(&node);
    light.run(&["add", &our_key().address(), "--since", "now"]).ok();
    let txid = node.mine_payment(&our_key(), 50_000).txid;
    light.sync();
    assert!(matches!(&light.events()[..], [event] if event.txid == txid && !event.historical));
}

#[test]
fn a_clock_that_was_ahead_during_add_hides_no_payment() {
    // It is put right before the time that it showed has come, or only after that.
    for (added, error) in [(3 * HOUR, 9 * HOUR), (12 * HOUR, 9 * HOUR)] {
        let time = unix_time() - added;
        let node = Bitcoind::builder().arg(format!("-mocktime={time}")).start();
        let light = Bloomlight::new(&node);
        let clock = u64::from(time + error);
        let options =
            AddOptions { since: Birthday::parse("now", clock).ok(), ..AddOptions::default() };
        let watch = Target::parse(&our_key().address(), Network::Regtest).unwrap().into();
        let store = Store::open_or_create(&light.datadir(), Network::Regtest).unwrap();
        store.add_watches(&[watch], &options, clock).unwrap();

        let txid = node.mine_payment(&our_key(), 50_000).txid;
        node.call("setmocktime", json!([0]));
        node.mine(1);
        let port = Port::reserve();
        let receiver = Receiver::start(&port, []);
        let mut watch = light.spawn(&["watch", "--webhook", &format!("http://{}", port.address())]);
        let delivery = watch.wait_for("a delivery", |_| receiver.deliveries().into_iter().next());
        assert_eq!(serde_json::from_str::<Event>(&delivery.body).unwrap().txid, txid);
    }
}
