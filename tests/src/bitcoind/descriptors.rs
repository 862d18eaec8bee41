//! Descriptors as a real node reads them, which is what Bloomlight must agree with.

use bitcoin::{Address, ScriptBuf};
use serde_json::json;

use super::Bitcoind;

impl Bitcoind {
    /// `descriptor` as it is written, followed by its checksum.
    #[track_caller]
    pub fn with_checksum(&self, descriptor: &str) -> String {
        let info = self.call("getdescriptorinfo", json!([descriptor]));
        format!("{descriptor}#{}", info["checksum"].as_str().expect("a checksum"))
    }

    /// The first `count` scripts of each of the [`branches`] of a ranged `descriptor`, in turn.
    #[track_caller]
    pub fn derive(&self, descriptor: &str, count: u32) -> Vec<ScriptBuf> {
        let addresses = |branch: &String| -> Vec<Address<_>> {
            self.rpc("deriveaddresses", json!([self.with_checksum(branch), count - 1]))
        };
        (branches(descriptor).iter().flat_map(addresses))
            .map(|address| address.assume_checked().script_pubkey())
            .collect()
    }
}

/// The two halves of a `<0;1>` descriptor, or any other as it is, without checksums.
pub fn branches(descriptor: &str) -> Vec<String> {
    let bare = descriptor.split_once('#').map_or(descriptor, |(bare, _)| bare);
    let mut branches = Vec::from(["0", "1"].map(|step| bare.replace("<0;1>", step)));
    branches.dedup();
    branches
}
