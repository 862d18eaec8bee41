//! Kyoto, the compact-filter client to compare with. `tests/kyoto` holds its program.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::time::Duration;

use crate::fixture::{self, Fixture};
use crate::measure::{self, Cost};

static PROGRAM: LazyLock<PathBuf> = LazyLock::new(|| {
    let target = fixture::cache().join("kyoto");
    let built = Command::new(env!("CARGO"))
        .args(["build", "--release", "--locked", "--quiet", "--target-dir"])
        .arg(&target)
        .current_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("kyoto"))
        .status();
    assert!(built.is_ok_and(|status| status.success()), "cannot build Kyoto");
    target.join("release/kyoto-scan")
});

/// Times one scan, which must find exactly the wallet's transactions.
pub(crate) fn scan(fixture: &Fixture, peers: &[SocketAddr], limit: Duration) -> Cost {
    let mut command = Command::new(&*PROGRAM);
    command.arg(fixture.list()).args(peers.iter().map(ToString::to_string));
    let (cost, output) = measure::run(&command, limit);
    if !cost.cut_short {
        let found: BTreeSet<_> = output.lines().map(|txid| txid.parse().expect("a txid")).collect();
        let expected = fixture.truth.ledger.history.iter().map(|row| row.txid).collect();
        assert!(found == expected, "Kyoto found other transactions, {} in all", found.len());
    }
    cost
}
