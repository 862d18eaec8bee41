//! A shop's data directory, and its invoices.

use bitcoin::ScriptBuf;
use bloomlight_tests::{Account, Bitcoind, Bloomlight, Kind, Peer, Spend};
use serde_json::Value;

use super::hot_wallet::script_of;

/// Watches one descriptor, added with `options`, and settles at two confirmations.
pub(crate) fn shop(node: &impl Peer, options: &[&str]) -> Bloomlight {
    let light = Bloomlight::new(node).with(&["--confirmations", "2"]);
    light.run(&[&["add", &Account::new(1).descriptor(Kind::P2wpkh)], options].concat()).ok();
    light.sync();
    light
}

/// Where `invoice` is to be paid.
pub(crate) fn script(invoice: &Value) -> ScriptBuf {
    script_of(invoice["address"].as_str().unwrap())
}

/// Puts a payment to `invoice` in the mempool.
pub(crate) fn send(node: &Bitcoind, invoice: &Value, sat: u64) {
    node.send(&Spend::of(&node.faucet()).pay(&script(invoice), sat).sign());
}
