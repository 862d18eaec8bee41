//! A shop's data directory, and its invoices.

use bitcoin::{Address, ScriptBuf};
use bloomlight_tests::{Account, Bitcoind, Bloomlight, Kind, Spend};
use serde_json::Value;

/// Watches one descriptor, added with `options`, and settles at two confirmations.
pub(crate) fn shop(node: &Bitcoind, options: &[&str]) -> Bloomlight {
    let light = Bloomlight::new(node).with(&["--confirmations", "2"]);
    light.run(&[&["add", &Account::new(1).descriptor(Kind::P2wpkh)], options].concat()).ok();
    light.sync();
    light
}

/// Where `invoice` is to be paid.
pub(crate) fn script(invoice: &Value) -> ScriptBuf {
    let address: Address<_> = invoice["address"].as_str().unwrap().parse().unwrap();
    address.assume_checked().script_pubkey()
}

/// Puts a payment to `invoice` in the mempool.
pub(crate) fn send(node: &Bitcoind, invoice: &Value, sat: u64) {
    node.send(&Spend::of(&node.faucet()).pay(&script(invoice), sat).sign());
}
