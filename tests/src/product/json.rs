//! The JSON that scripts rely on, declared apart from the product so that a renamed field fails.

use bitcoin::{BlockHash, OutPoint, Txid};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Peer;

/// The output of `status`, `sync` and `rescan`.
#[derive(Clone, Debug, Deserialize)]
pub struct Status {
    /// The height of the best header.
    pub height: u32,
    /// The hash of the best header.
    pub best_block: BlockHash,
    /// How far every watch has been scanned, if at all.
    pub scanned_height: Option<u32>,
    /// Whether the scan has caught up with the peers.
    pub synced: bool,
    /// How many peers are connected.
    pub peers: usize,
    /// One entry for each peer.
    pub peer_details: Vec<Value>,
    /// Why it is not synced.
    pub waiting: Option<String>,
}

impl Status {
    /// Whether it says that it is waiting for a reason that includes `words`.
    pub fn waits_for(&self, words: &str) -> bool {
        !self.synced && self.waiting.as_ref().is_some_and(|reason| reason.contains(words))
    }

    /// Whether the state that it gives for `peer` includes `words`.
    pub fn says_of(&self, peer: &impl Peer, words: &str) -> bool {
        self.peer_details.iter().any(|entry| {
            entry["address"] == peer.address().to_string()
                && entry["state"].as_str().is_some_and(|state| state.contains(words))
        })
    }
}

/// The amounts of `balance`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
pub struct Balance {
    /// Confirmed and mature coins.
    pub confirmed_sat: i64,
    /// The net effect of pending transactions.
    pub pending_sat: i64,
    /// Coinbase outputs that cannot be spent yet.
    pub immature_sat: i64,
}

/// Where a transaction stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum TxStatus {
    /// Not in a block.
    Pending,
    /// In a block of the best chain.
    Confirmed,
    /// Displaced by a rival.
    Replaced,
    /// Gone, with no rival known.
    Dropped,
}

/// An entry of `history`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
pub struct HistoryRow {
    /// The transaction.
    pub txid: Txid,
    /// Where it stands.
    pub status: TxStatus,
    /// The height of its block, if confirmed.
    pub height: Option<u32>,
    /// Its depth, or zero.
    pub confirmations: u32,
    /// What it pays us, less what it spends of ours.
    pub net_sat: i64,
}

/// An entry of `coins`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
pub struct CoinRow {
    /// The transaction that made it.
    pub txid: Txid,
    /// Its index there.
    pub vout: u32,
    /// Its value.
    pub value_sat: u64,
    /// Its address, if its script has one.
    pub address: Option<String>,
    /// The height of its block, if confirmed.
    pub height: Option<u32>,
}

impl CoinRow {
    pub(crate) fn outpoint(&self) -> OutPoint {
        OutPoint::new(self.txid, self.vout)
    }
}

/// What happened to a transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum EventType {
    /// It appeared in a mempool.
    Seen,
    /// It was mined.
    Confirmed,
    /// It reached the wanted depth.
    Settled,
    /// Its block left the best chain.
    Reorged,
    /// A rival displaced it.
    Replaced,
    /// It is gone.
    Dropped,
    /// An invoice changed instead.
    Invoice,
}

/// A line of `watch` or `events`.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub struct Event {
    /// Its place in the log.
    pub id: u64,
    /// What happened.
    #[serde(rename = "type")]
    pub kind: EventType,
    /// When it was recorded.
    pub time: Option<u32>,
    /// The invoice that changed.
    pub invoice: Option<serde_json::Value>,
    /// To which transaction.
    pub txid: Txid,
    /// What that pays us, less what it spends of ours.
    pub net_sat: i64,
    /// The height of its block.
    pub height: Option<u32>,
    /// The hash of its block.
    pub block_hash: Option<BlockHash>,
    /// Its depth, or zero.
    pub confirmations: u32,
    /// Whether it was mined before its watch was added.
    pub historical: bool,
    /// Whether the history before it was known.
    pub complete: Option<bool>,
    /// Whether it adds to an earlier event.
    #[serde(default)]
    pub correction: bool,
    /// What comes back from unknown coins of ours.
    #[serde(default)]
    pub returned_sat: i64,
    /// Its outputs that are ours.
    pub outputs: Vec<EventOutput>,
    /// The rival that displaced it.
    pub replaced_by: Option<Txid>,
    /// What that rival pays us.
    pub still_paid_sat: Option<i64>,
    /// The transactions that it displaced.
    #[serde(default)]
    pub replaces: Vec<Txid>,
}

/// One of our outputs in an [`Event`].
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub struct EventOutput {
    /// Its index.
    pub vout: u32,
    /// Its address, if its script has one.
    pub address: Option<String>,
    /// Its value.
    pub value_sat: u64,
    /// The id of its watch.
    pub watch: Option<u64>,
    /// The label of its watch.
    pub label: Option<String>,
    /// Whether it is change.
    pub change: bool,
}
