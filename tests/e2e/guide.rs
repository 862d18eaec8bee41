//! "Accept payments" works as it is written.

use std::os::unix::fs::symlink;
use std::process::Command;
use std::{env, fs};

use bloomlight_tests::{Account, Bitcoind, Bloomlight, Kind, Payee, Peer, Port, Process};
use serde_json::Value;

const GUIDE: &str = include_str!("../../docs/accept-payments.md");

/// The first block of code in `language` after `heading`.
fn block(heading: &str, language: &str) -> &'static str {
    let section = GUIDE.split_once(&format!("\n## {heading}")).unwrap().1;
    section.split_once(&format!("```{language}\n")).unwrap().1.split_once("```").unwrap().0
}

/// A reader who has taken the first step.
struct Reader {
    node: Bitcoind,
    light: Bloomlight,
    api: Port,
    shop: Port,
}

impl Reader {
    fn new() -> Self {
        let node = Bitcoind::start();
        let light = Bloomlight::new(&node);
        let bin = light.datadir().with_file_name("bin");
        fs::create_dir(&bin).unwrap();
        symlink(Bloomlight::binary(), bin.join("bloomlight")).unwrap();
        let reader = Self { node, light, api: Port::reserve(), shop: Port::reserve() };
        reader.shell(block("1.", "sh")).finish().ok();
        reader
    }

    fn shell(&self, script: &str) -> Process {
        let [home, bin] = ["", "bin"].map(|name| self.light.datadir().with_file_name(name));
        let mut shell = Command::new("sh");
        shell.args(["-euc", script]).current_dir(&home).env_clear().env("HOME", home).envs([
            ("PATH", format!("{}:{}", bin.display(), env::var("PATH").unwrap())),
            ("NETWORK", "regtest".to_owned()),
            ("NODE", self.node.address().to_string()),
            ("DESCRIPTOR", Account::new(1).descriptor(Kind::P2wpkh)),
            ("API_PORT", self.api.address().port().to_string()),
            ("SHOP_PORT", self.shop.address().port().to_string()),
        ]);
        Process::spawn(shell, b"")
    }

    /// Starts a step's one command in place of the shell, so that it ends with the test.
    fn serve(&self, heading: &str) -> Process {
        self.shell(&format!("exec {}", block(heading, "sh")))
    }
}

#[test]
fn the_receiver_ships_a_paid_order_once_and_cancels_an_unpaid_one() {
    let reader = Reader::new();
    let mut watch = reader.serve("2.");
    watch.wait_until_it_says("listening on");
    reader.light.file("shop.py", block("3.", "python"));
    let mut shop = reader.serve("3.");
    let invoice: Value = reader.shell(block("4.", "sh")).finish().json();
    let key = Account::new(1).key(Kind::P2wpkh, 0, 0);
    assert_eq!(invoice["address"], key.address());

    reader.node.mine_payment(&key, 15_000);
    reader.node.mine(1);
    shop.wait_for("the order to ship", |shop| shop.stdout().contains("ship").then_some(()));
    let forged = r#"{"type": "invoice", "invoice": {"order": "7", "status": "settled"}}"#;
    let agent = ureq::Agent::config_builder().proxy(None).build().new_agent();
    let refusal = agent.post(format!("http://{}", reader.shop.address())).send(forged);
    assert!(matches!(refusal, Err(ureq::Error::StatusCode(401))), "{refusal:?}");

    let again = reader.node.mine_payment(&key, 1_000).txid.to_string();
    watch.wait_for("the second payment", |watch| watch.stdout().contains(&again).then_some(()));
    reader.shell("bloomlight invoice create --amount 1btc --order 1043 --expires 1s").finish().ok();
    shop.wait_for("the expiry", |shop| shop.stdout().contains("1043\n").then_some(()));
    assert_eq!(shop.stdout(), "ship 1042\ncancel 1043\n");

    let elsewhere = Reader::new();
    let log = reader.light.datadir().with_file_name("events.jsonl");
    let import = elsewhere.shell(&format!("bloomlight --json invoice import {}", log.display()));
    assert_eq!(import.finish().json::<Value>()["added"], 2);
}

#[test]
fn a_script_waits_for_one_payment() {
    let reader = Reader::new();
    let mut shell = reader.shell(block("Without a server", "sh"));
    shell.wait_until_it_says("waiting for a payment");
    let key = Account::new(1).key(Kind::P2wpkh, 0, 0);
    assert!(shell.stdout().contains(&format!("Pay 15000 sat to {}\n", key.address())));
    let txid = reader.node.mine_payment(&key, 15_000).txid;
    assert!(shell.finish().ok().stdout.contains(&txid.to_string()));

    // A watch for each order would scan the whole chain each time.
    assert_eq!(reader.shell("bloomlight --json list").finish().json::<Vec<Value>>().len(), 1);
}
