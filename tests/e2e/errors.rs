//! Mistakes: each gets a message with its cause and remedy, and changes nothing.

use bloomlight_tests::{Bloomlight, Key, Payee, Process};

use crate::support::{nowhere, watches, watching_one_key};

const MAINNET_ADDRESS: &str = "bc1qw508d6qejxtdg4y5r3zarvary0c5xw7kv8f3t4";

#[test]
fn a_bad_or_foreign_address_spoils_the_whole_command() {
    let (light, _) = watching_one_key(&nowhere());
    let before = watches(&light);
    let good = Key::segwit(2).address();
    let cut_short = &good[..good.len() - 1];

    for command in ["add", "watch"] {
        light.run(&[command, &good, cut_short]).exits_with(2).says("not a valid address");
        light.run(&[command, &good, MAINNET_ADDRESS]).exits_with(2).says("mainnet").says("regtest");
    }
    assert_eq!(watches(&light), before);
}

#[test]
fn an_unknown_configuration_key_is_named() {
    let light = Bloomlight::new(&nowhere());
    let config = light.file("typo.toml", "netwrok = \"regtest\"\n");
    let add = light.run(&["--config", &config, "add", &Key::segwit(1).address()]);
    add.exits_with(2).says("netwrok").says("network").says("typo.toml");
    assert!(!light.datadir().exists());
}

#[test]
fn a_data_directory_keeps_to_its_network() {
    let (light, _) = watching_one_key(&nowhere());
    let list = |options: &[&str]| {
        let mut command = light.bare_command();
        command.env("BLOOMLIGHT_DATADIR", light.datadir()).args(options).arg("list");
        Process::spawn(command, b"").finish()
    };
    list(&[]).ok();
    list(&["--network", "signet"]).exits_with(2).says("regtest").says("signet");
}
