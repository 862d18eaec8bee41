//! The node's own wallet, which reads the filter index and the blocks straight from its disk.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use bitcoin::Txid;
use bloomlight_tests::{Bitcoind, Ledger, branches};
use serde::Deserialize;
use serde_json::{Value, json};
use tempfile::TempDir;

/// Bloomlight's default look-ahead.
const SCRIPTS_PER_BRANCH: u32 = 1_000;

#[derive(Deserialize)]
struct Entry {
    txid: Txid,
}

/// Times `importdescriptors` in a new wallet, which must find exactly the history of `expected`.
pub(crate) fn import(node: &Bitcoind, descriptors: &[String], expected: &Ledger) -> Duration {
    // A path for a name keeps the wallet out of the cached data directory.
    let dir = TempDir::new().expect("a temporary directory");
    let name = dir.path().join("wallet");
    node.call("createwallet", json!({ "wallet_name": name, "disable_private_keys": true }));
    let request = |branch: String| {
        let mut request = json!({ "desc": node.with_checksum(&branch), "timestamp": 0 });
        if branch.contains('*') {
            request["range"] = json!(SCRIPTS_PER_BRANCH - 1);
        }
        request
    };
    let requests: Vec<_> = descriptors.iter().flat_map(|it| branches(it)).map(request).collect();

    let start = Instant::now();
    let results: Vec<Value> = node.rpc("importdescriptors", json!([requests]));
    let elapsed = start.elapsed();

    assert!(results.iter().all(|result| result["success"] == true), "{results:?}");
    let entries: Vec<Entry> = node.rpc("listtransactions", json!({ "count": i32::MAX }));
    let found: BTreeSet<_> = entries.iter().map(|entry| entry.txid).collect();
    let expected = expected.history.iter().map(|row| row.txid).collect();
    assert!(found == expected, "the node found other transactions, {} in all", found.len());
    node.call("unloadwallet", json!([name]));
    elapsed
}
