//! Helpers that several topics share.

pub(crate) mod api;
pub(crate) mod browser;
pub(crate) mod electrum;
pub(crate) mod embedded;
pub(crate) mod gossip;
pub(crate) mod hot_wallet;
pub(crate) mod schema;
pub(crate) mod shop;

use std::fs;
use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;

use bitcoin::absolute::LockTime;
use bitcoin::hashes::Hash;
use bitcoin::transaction::Version;
use bitcoin::{Amount, OutPoint, ScriptBuf, Transaction, TxIn, TxOut, Txid, WPubkeyHash};
use bloomlight_tests::{Bloomlight, Key, Output, Peer, Port, Process, ScriptedPeer};
use serde_json::Value;

/// A new Bloomlight that talks to `peer`, and the one key that it watches.
pub(crate) fn watching_one_key(peer: &impl Peer) -> (Bloomlight, Key) {
    let light = Bloomlight::new(peer);
    light.add(&our_key());
    (light, our_key())
}

/// The key of [`watching_one_key`], for paying it beforehand.
pub(crate) fn our_key() -> Key {
    Key::segwit(1)
}

/// Where nothing listens. The port stays reserved, so that no other test's node turns up there.
pub(crate) fn nowhere() -> SocketAddr {
    static PORT: LazyLock<Port> = LazyLock::new(Port::reserve);
    PORT.address()
}

/// Runs `command` to its end under the `limits` that these shell commands set.
pub(crate) fn run_limited(limits: &str, command: &Command) -> Output {
    let script = format!("{limits}; exec \"$@\"");
    let mut shell = Command::new("/bin/sh");
    shell.env_clear().args(["-c", &script, "sh"]);
    shell.arg(command.get_program()).args(command.get_args());
    Process::spawn(shell, b"").finish()
}

/// The output of `list`.
pub(crate) fn watches(light: &Bloomlight) -> Vec<Value> {
    light.json(&["list"])
}

/// The `n`th of an endless supply of scripts whose keys nobody has.
pub(crate) fn keyless_script(n: u32) -> ScriptBuf {
    ScriptBuf::new_p2wpkh(&WPubkeyHash::hash(&n.to_le_bytes()))
}

/// The `n`th unsigned transaction, which pays `scripts` from a coin that does not exist. Only a
/// scripted peer will pass it on.
pub(crate) fn invented(n: u32, scripts: impl IntoIterator<Item = ScriptBuf>) -> Transaction {
    let previous_output = OutPoint::new(Txid::hash(&n.to_le_bytes()), 0);
    let output = |script_pubkey| TxOut { value: Amount::from_sat(1_000), script_pubkey };
    Transaction {
        version: Version::TWO,
        lock_time: LockTime::ZERO,
        input: vec![TxIn { previous_output, ..TxIn::default() }],
        output: scripts.into_iter().map(output).collect(),
    }
}

/// Has `peer` hang up on every caller, until it is told to behave.
pub(crate) fn keep_away(peer: &ScriptedPeer) {
    peer.on(|exchange| (exchange.replies, exchange.hang_up) = (Vec::new(), true));
}

/// A user who names `peers` and trusts none of them alone.
pub(crate) fn cross_checking(peers: &[&ScriptedPeer]) -> Bloomlight {
    let light =
        peers[1..].iter().fold(Bloomlight::new(peers[0]), |light, peer| light.and_peer(*peer));
    light.add(&our_key());
    light.with(&["--cross-check"])
}

/// Makes `to` a copy of the data directory `from`, whatever it held before.
pub(crate) fn copy_directory(from: &Path, to: &Path) {
    fs::remove_dir_all(to).ok();
    fs::create_dir(to).unwrap();
    for file in fs::read_dir(from).unwrap().map(Result::unwrap) {
        fs::copy(file.path(), to.join(file.file_name())).unwrap();
    }
}
