//! The notice before a scan of nearly all of mainnet.

use bloomlight_node::bitcoin::Network;
use bloomlight_node::wallet::{Scan, ScanProgress, Since, Store};
use bloomlight_node::{Client, Error};

/// A scan from before this block, of May 2014, covers over 95% of the transactions.
const EARLY_HEIGHT: u32 = 300_000;
const EARLY_TIME: u32 = 1_399_700_000;

/// Says what the scans that lie ahead will cost, if one is that long.
///
/// The figures are on paper: 1.4 billion transactions at 1.2 µs, and 950,000 blocks at 0.5 kB.
pub(crate) async fn announce(client: &Client) -> Result<(), Error> {
    if client.network() == Network::Bitcoin
        && client.with_store(Store::scans).await?.iter().any(is_early)
    {
        tracing::info!(
            "scanning nearly all of mainnet takes about half an hour if the node has its blocks in \
             memory, and hours from disk; it downloads about 0.5 GB, or over 10 GB with compact \
             filters. `--since DATE` skips the years before an address was first used: `remove` \
             the watch and `add` it again with that, or give it to `wallet restore` in a new --datadir"
        );
    }
    Ok(())
}

fn is_early(scan: &Scan) -> bool {
    match scan.progress {
        ScanProgress::At(block) => block.height < EARLY_HEIGHT,
        ScanProgress::Before(Since { height, time }) => {
            height.is_some_and(|it| it < EARLY_HEIGHT) || time.is_some_and(|it| it < EARLY_TIME)
        }
    }
}
