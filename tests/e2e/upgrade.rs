//! A data directory of release 0.1.0 gives the same answers, and carries on.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use bitcoin::consensus::encode::deserialize_hex;
use bloomlight_tests::{Bitcoind, Bloomlight, Event, Peer, Port, Receiver, wait_for};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::support::hot_wallet::{PASSPHRASE, accepted};
use crate::support::{copy_directory, nowhere, run_limited};

const FIXTURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/v0.1.0");

fn read<T: DeserializeOwned>(name: &str) -> T {
    serde_json::from_slice(&fs::read(Path::new(FIXTURE).join(name)).unwrap()).unwrap()
}

fn released_directory(peer: &impl Peer) -> Bloomlight {
    let light = Bloomlight::new(peer);
    copy_directory(&Path::new(FIXTURE).join("data"), &light.datadir());
    light
}

/// Requires `new` to have all that `old` has; it may have gained fields.
#[track_caller]
fn assert_keeps(new: &Value, old: &Value) {
    match old {
        // One label no longer stands for outputs that have several.
        Value::Object(fields) if new["label"].is_null() && new["outputs"][1].is_object() => {
            let others = fields.iter().filter(|(name, _)| *name != "label");
            others.for_each(|(name, old)| assert_keeps(&new[name], old));
        }
        Value::Object(fields) => {
            fields.iter().for_each(|(name, old)| assert_keeps(&new[name], old));
        }
        Value::Array(items) => {
            assert_eq!(new.as_array().map(Vec::len), Some(items.len()));
            items.iter().enumerate().for_each(|(index, old)| assert_keeps(&new[index], old));
        }
        _ => assert_eq!(new, old),
    }
}

fn assert_same_answers(light: &Bloomlight) {
    for (command, old) in read::<BTreeMap<String, Value>>("answers.json") {
        // Where there are keys, these now leave out watch-only money unless asked.
        let all = ["balance", "history", "coins"].contains(&&*command).then_some("--all");
        let output =
            light.run(&Vec::from_iter(command.split(' ').chain(["--json"]).chain(all))).ok();
        let values = output.stdout.lines().map(|line| serde_json::from_str(line).unwrap());
        let new = Value::Array(values.collect());
        assert_keeps(if command == "events" { &new } else { &new[0] }, &old);
    }
}

#[test]
fn it_gives_the_same_answers_delivers_its_backlog_and_spends() {
    let node = Bitcoind::builder().empty().start();
    let network: BTreeMap<String, Vec<String>> = read("network.json");
    for block in &network["blocks"] {
        node.call("submitblock", json!([block]));
    }
    for tx in &network["mempool"] {
        node.send(&deserialize_hex(tx).unwrap());
    }
    let light = released_directory(&node);
    assert_same_answers(&light);

    let (old_events, status) = (light.events(), light.json::<Value>(&["status"]));
    let undelivered =
        &old_events[old_events.len() - status["webhook_backlog"].as_u64().unwrap() as usize..];
    assert!(!undelivered.is_empty(), "the backlog was lost");
    let port = Port::reserve();
    let receiver = Receiver::start(&port, []);
    let _watch = light.spawn(&["watch", "--webhook", &format!("http://{}", port.address())]);
    let deliveries = wait_for("the backlog", || {
        Some(receiver.deliveries()).filter(|all| all.len() >= undelivered.len())
    });
    let delivered = deliveries.iter().map(|it| serde_json::from_str::<Event>(&it.body).unwrap());
    assert_eq!(Vec::from_iter(delivered), undelivered);

    let pending = light.balance().pending_sat;
    let confirmed = light.balance().confirmed_sat;
    light.wait_for_tip(node.mine(1));
    assert_eq!(light.balance().confirmed_sat, confirmed + pending);
    let order: Value = light.json(&["receive", "--watch", "shop", "--skip-to", "3"]);
    let passphrase = light.file("passphrase", PASSPHRASE);
    let send = [
        "send",
        "--mempool-wait=0s",
        order["address"].as_str().unwrap(),
        "1000sat",
        "--fee-rate",
        "2",
        "--yes",
        "--json",
    ];
    accepted(&node, light.run(&[&send[..], &["--passphrase-file", &passphrase]].concat()), 2.0);
}

#[test]
fn a_kill_at_any_write_leaves_a_directory_that_upgrades() {
    let mut kills = 0;
    // The system kills a process that writes beyond this many blocks of a file.
    for blocks in (64..).step_by(96) {
        let light = released_directory(&nowhere());
        let limits = format!("ulimit -c 0; ulimit -f {blocks}");
        let is_killed = run_limited(&limits, &light.command(&["list"])).code.is_none();
        assert_same_answers(&light);
        if !is_killed {
            break;
        }
        kills += 1;
    }
    assert!(kills >= 10, "only {kills} kills landed");
}
