//! Starting the Electrum server, and the names of its methods.

use bitcoin::Txid;
use bloomlight_tests::{Bloomlight, ElectrumClient, Payee, Peer, Port, Process, script_hash};
use serde_json::{Value, json};

pub(crate) const SUBSCRIBE: &str = "blockchain.scripthash.subscribe";
pub(crate) const HISTORY: &str = "blockchain.scripthash.get_history";
pub(crate) const TIP: &str = "blockchain.headers.subscribe";
pub(crate) const BROADCAST: &str = "blockchain.transaction.broadcast";
pub(crate) const TRANSACTION: &str = "blockchain.transaction.get";

/// Starts `watch --electrum` with a bare port, and without the wait for an empty mempool.
pub(crate) fn serve(light: &Bloomlight) -> (Process, Port) {
    let port = Port::reserve();
    let number = port.address().port().to_string();
    let mut watch = light.spawn(&["--json", "watch", "--electrum", &number, "--mempool-wait=0s"]);
    watch.wait_until_it_says(&format!("Electrum protocol on {}", port.address()));
    (watch, port)
}

/// The parameters of a call about the script of `payee`.
pub(crate) fn about(payee: &impl Payee) -> Value {
    json!([script_hash(payee)])
}

/// The ids and heights in the history of `payee`.
#[track_caller]
pub(crate) fn history(client: &mut ElectrumClient, payee: &impl Payee) -> Vec<(Txid, i64)> {
    let entry = |it: &Value| {
        (it["tx_hash"].as_str().unwrap().parse().unwrap(), it["height"].as_i64().unwrap())
    };
    client.call(HISTORY, about(payee)).as_array().unwrap().iter().map(entry).collect()
}
