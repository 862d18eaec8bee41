//! What a node tells of itself, to its own process and through a file to others.

use std::path::Path;
use std::time::Duration;

use bitcoin::hashes::Hash as _;
use bitcoin::{BlockHash, FeeRate, Network};
use bloomlight_chain::{BlockId, Params, network_name};
use bloomlight_wallet::{ScannedScripts, Store};
use serde::{Deserialize, Serialize};
use smart_default::SmartDefault;
use utoipa::ToSchema;

use crate::files::{self, Lock};
use crate::{Error, ScanMode, Ticket, WaitReason, unix_time};

/// An unchanged status is still written now and then, so that its time tells how current it is.
pub(crate) const HEARTBEAT_SECONDS: u64 = 60;

/// A status as it is kept for other processes.
#[derive(Serialize, Deserialize)]
struct StatusFile {
    #[serde(flatten)]
    status: Status,
    /// Whether its node had yet to stop. Release 0.1.0 left `running` true for good.
    #[serde(default)]
    is_open: bool,
    wait_reason: Option<WaitReason>,
}

/// The state of a node, or the last state of one that has stopped.
#[derive(Clone, Debug, PartialEq, SmartDefault, Serialize, Deserialize, ToSchema)]
pub struct Status {
    /// The network's name.
    pub network: String,
    /// The height of the best header.
    pub height: u32,
    /// Its hash.
    #[default(BlockHash::all_zeros())]
    #[schema(value_type = String)]
    pub best_block: BlockHash,
    /// The height up to which every watch is scanned.
    pub scanned_height: u32,
    /// Whether the ledger is complete up to the peers' tip.
    pub synced: bool,
    /// The number of connected peers.
    pub peers: usize,
    /// Those peers, and the named ones that are not connected.
    pub peer_details: Vec<PeerStatus>,
    /// Why it is not synced.
    pub waiting: Option<String>,
    /// The same for a program to match on, if a node gave the reason.
    #[serde(skip)]
    pub wait_reason: Option<WaitReason>,
    /// Whether every peer has been tried and none can take it further.
    pub stuck: bool,
    /// Grows for as long as headers or blocks come in, also in the middle of a large one.
    pub progress: u64,
    /// The height that the peers claim.
    pub target_height: u32,
    /// Whether a node is running.
    pub running: bool,
    /// When this was last true, in Unix seconds.
    pub updated_at: u64,
    /// The bytes received from peers in this run.
    pub bytes_received: u64,
    /// The share of other people's transactions that Bloom filters matched.
    pub observed_fp_rate: Option<f64>,
    /// The lowest fee rate that any peer says it takes.
    pub fee_floor_sat_per_kvb: Option<u64>,
    /// The answer to the last [`Request::Fees`](crate::Request::Fees), if there was a basis for one.
    pub fee_estimate: Option<FeeEstimate>,
    /// The kinds of filter that the node scans with.
    pub scan: ScanMode,
    /// Whether its named peers answer in pairs.
    pub cross_check: bool,
    /// Its proxy.
    pub proxy: Option<String>,
    /// The newest request that has been dealt with.
    #[schema(value_type = u64)]
    pub served: Ticket,
    /// The newest request since which new blocks have been scanned and pending transactions asked
    /// after, whatever history is still missing.
    #[serde(default)]
    #[schema(value_type = u64)]
    pub at_tip: Ticket,
    /// Where the network stood at the newest request for which that is known.
    #[serde(default)]
    pub request_start: Option<TipReport>,
    /// Whether unconfirmed payments are going unseen, because a peer has sent too many.
    #[serde(default)]
    pub pending_quota_full: bool,
    /// Since when a peer's mempool has been asked for without a reply, in Unix seconds. No reply
    /// comes if it holds nothing of ours. It lies in the future while a peer may not be asked yet.
    #[serde(default)]
    pub mempool_awaited_since: Option<u64>,
    /// Whether a peer has listed much of its mempool, and that is still being fetched.
    #[serde(default)]
    pub mempool_backlog: bool,
    /// Whether too few peers' listings have been fetched to their end to rule out a payment.
    #[serde(default)]
    pub mempool_unread: bool,
    /// Whether some peer can show that it has taken a transaction.
    #[serde(default)]
    pub can_verify_broadcast: bool,
    /// The id of the newest committed event.
    #[serde(skip)]
    pub last_event: u64,
    /// Whether the peers agree that the chain ends at `best_block`, however far the scans have come.
    /// Only the node's own process is told.
    #[serde(skip)]
    pub has_network_tip: bool,
    /// The scripts for which the peers' mempools have been read, as far as they can be. It stands
    /// while they are listed again for others. Only the node's own process is told.
    #[serde(skip)]
    pub mempool_read: ScannedScripts,
    /// While new blocks are scanned up to that tip: the Unix time since which no payment has gone
    /// unheard, or zero once the mempools have been read. Only the node's own process is told.
    #[serde(skip)]
    pub hears_since: Option<u64>,
}

/// Where the network stood when a request was made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct TipReport {
    /// The request.
    #[schema(value_type = u64)]
    pub ticket: Ticket,
    /// The first height that the peers gave after it.
    pub height: u32,
}

/// One peer.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct PeerStatus {
    /// Its host and port.
    pub address: String,
    /// What it is doing, or why it is not connected.
    pub state: String,
    /// What it calls itself; empty while not connected.
    pub user_agent: String,
    /// The height of our chain that it has shown.
    pub height: u32,
    /// Whether the connection uses BIP324.
    pub encrypted: bool,
    /// Whether the user named it.
    pub named: bool,
}

/// A fee rate, and what it rests on.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct FeeEstimate {
    /// Satoshis per 1,000 virtual bytes.
    pub sat_per_kvb: u64,
    /// Its basis, in words.
    pub source: String,
}

impl Status {
    /// How long until every peer has been asked for its mempool.
    pub(crate) fn mempool_delay(&self) -> Duration {
        Duration::from_secs(self.mempool_awaited_since.unwrap_or(0).saturating_sub(unix_time()))
    }

    /// The lowest fee rate that any peer takes, if `rate` is below that.
    pub(crate) fn floor_above(&self, rate: Option<FeeRate>) -> Option<FeeRate> {
        let floor = FeeRate::from_sat_per_kwu(self.fee_floor_sat_per_kvb? / 4);
        (rate? < floor).then_some(floor)
    }

    /// The status of a node that has stopped at `tip` and knows nothing else.
    pub fn at(network: Network, tip: BlockId) -> Self {
        Self {
            network: network_name(network).into(),
            height: tip.height,
            best_block: tip.hash,
            target_height: tip.height,
            ..Self::default()
        }
    }

    /// The status of the data directory that `store` belongs to, whether or not a node is running.
    pub fn read(directory: &Path, store: &Store) -> Result<Self, Error> {
        // The lock comes first, since a node writes its last status before it lets go.
        let is_running = Lock::is_held(directory);
        // Until a new holder has signed, the file is still that of the last one.
        let is_current = Lock::holder(directory).is_some();
        let (mut status, is_open) = match files::read_json(directory, files::STATUS) {
            Some(StatusFile { status, is_open, wait_reason }) => {
                (Self { wait_reason, ..status }, is_open)
            }
            None => {
                let genesis = Params::new(store.network()).genesis();
                let tip = store.locator()?.first().copied().unwrap_or(genesis);
                (Self::at(store.network(), tip), false)
            }
        };
        (status.running, status.last_event) = (is_running, store.last_event_id()?);
        let is_frozen = unix_time().saturating_sub(status.updated_at) > 3 * HEARTBEAT_SECONDS;
        if is_open && (!is_current || is_frozen) {
            let cause = if is_current { "does not respond" } else { "was cut off" };
            status.waiting = Some(format!("the process that last talked to the peers {cause}"));
            (status.synced, status.wait_reason) = (false, None);
        }
        if !is_current {
            (status.peers, status.stuck) = (0, false);
            status.peer_details.clear();
        }
        // Watches may have been added since the file was written.
        let scanned_height = store.scanned_height()?;
        status.scanned_height = scanned_height.unwrap_or(0);
        status.synced &= scanned_height.is_some_and(|height| height >= status.height);
        if !status.synced && status.waiting.is_none() {
            status.waiting = Some("the chain has not been scanned for every watch yet".into());
        }
        Ok(status)
    }

    pub(crate) fn write(&self, directory: &Path) -> Result<(), Error> {
        let (is_open, wait_reason) = (self.running, self.wait_reason);
        let file = StatusFile { status: self.clone(), is_open, wait_reason };
        files::write_json(directory, files::STATUS, &file)
    }

    /// Whether the request behind `ticket` has been dealt with, after it was made.
    pub fn has_served(&self, ticket: Ticket) -> bool {
        self.served >= ticket
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Client;
    use crate::files::Tenure;

    #[test]
    fn another_process_is_told_the_reason() {
        let directory = tempfile::tempdir().unwrap();
        let store = Store::open_or_create(directory.path(), Network::Regtest).unwrap();
        let wait_reason = Some(WaitReason::Pruned { first: 1, last: 9 });
        Status { wait_reason, ..Status::default() }.write(directory.path()).unwrap();
        assert_eq!(Status::read(directory.path(), &store).unwrap().wait_reason, wait_reason);
    }

    #[test]
    fn the_last_status_is_not_taken_for_that_of_a_node_that_is_starting() {
        let directory = tempfile::tempdir().unwrap();
        let directory = directory.path();
        let client = Client::open_or_create(directory, Network::Regtest).unwrap();
        let store = Store::open(directory).unwrap();
        let start = Status::at(Network::Regtest, client.params().genesis());
        let busy = Status { running: true, peers: 1, updated_at: unix_time(), ..start };
        let peers = || Status::read(directory, &store).unwrap().peers;

        let killed = Lock::take(directory).unwrap().sign(Tenure::Lasting).unwrap();
        busy.write(directory).unwrap();
        assert_eq!(peers(), 1);
        drop(killed);
        let _next = Lock::take(directory).unwrap();
        assert_eq!(peers(), 0);
    }
}
