//! `status` and `/health` say what is so, and a command's safeguards hold beside another process.

use std::fs;

use bloomlight_tests::{Bitcoind, Key, Payee};

use crate::support::api::Api;
use crate::support::{nowhere, watches, watching_one_key};

#[test]
fn a_killed_watch_does_not_leave_synced_behind() {
    let node = Bitcoind::start();
    let (light, _) = watching_one_key(&node);
    light.watch().kill();
    assert!(light.status().waits_for("cut off"), "{:?}", light.status());
    light.watch().terminate().ok();
    assert!(light.status().synced);
}

#[test]
fn a_deleted_wallet_is_unhealthy_and_is_not_made_anew() {
    let node = Bitcoind::start();
    let (light, key) = watching_one_key(&node);
    let api = Api::start(&light);
    fs::remove_file(light.datadir().join("wallet.sqlite")).unwrap();
    api.wait_for_health(503);
    assert!(api.call("GET /health", "").1.contains("deleted"));
    light.run(&["add", &key.address()]).exits_with(1).says("deleted");
}

#[test]
fn nothing_is_stored_beside_a_watch_that_lacks_a_safeguard() {
    let node = Bitcoind::start();
    let (light, _) = watching_one_key(&node);
    let _watch = light.watch();
    let secret = Key::segwit(2).address();
    for command in ["add", "wait"] {
        for [option, value] in [["--proxy", &nowhere().to_string()], ["--scan", "compact"]] {
            light.run(&[command, &secret, option, value]).exits_with(1).says(option);
        }
    }
    assert_eq!(watches(&light).len(), 1);
    // Nor are the options remembered.
    light.run(&["add", &secret]).ok();
}
