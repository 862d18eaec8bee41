//! What a node is told to do.

use std::time::Duration;

use bloomlight_filter::FalsePositiveRate;
use bloomlight_p2p::PeerAddress;
use serde::{Deserialize, Serialize};
use smart_default::SmartDefault;
use strum::{Display, EnumString};
use utoipa::ToSchema;

use crate::MEMPOOL_WAIT;

/// The settings of a node. The default dials nothing.
#[derive(Clone, Debug, SmartDefault)]
pub struct Config {
    /// Peers to keep connected. They are trusted not to omit transactions.
    pub peers: Vec<PeerAddress>,
    /// Whether to find strangers through DNS seeds and gossip. Each block then needs two answers.
    pub discover: bool,
    /// A SOCKS5 proxy for every connection. With one, no name is looked up locally.
    pub proxy: Option<PeerAddress>,
    /// Whether named peers, too, must answer in pairs.
    pub cross_check: bool,
    /// The share of other people's data that a freshly loaded Bloom filter may match.
    pub false_positive_rate: FalsePositiveRate,
    /// Which kinds of filter to scan with.
    pub scan: ScanMode,
    /// The confirmations at which a transaction is settled.
    #[default = 6]
    pub confirmations: u32,
    /// How long peers must deny a pending transaction before it is dropped.
    #[default(Duration::from_mins(10))]
    pub drop_after: Duration,
    /// Whether to follow unconfirmed transactions.
    #[default = true]
    pub mempool: bool,
    /// How long a peer's silence about its mempool holds back [`Status::mempool_read`](crate::Status::mempool_read).
    #[default(MEMPOOL_WAIT)]
    pub mempool_wait: Duration,
    /// The DNS seeds, in place of the network's own.
    pub seeds: Option<Vec<String>>,
    /// The age at which a tip cannot be current, in place of a day (or, on regtest, of no limit).
    pub max_tip_age: Option<Duration>,
}

impl Config {
    /// Whether some peers' word needs a second opinion.
    pub(crate) fn has_strangers(&self) -> bool {
        self.discover || self.cross_check
    }
}

/// Which kinds of filter a scan uses.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Display,
    EnumString,
    Serialize,
    Deserialize,
    ToSchema,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
#[strum(parse_err_ty = UnknownScanMode, parse_err_fn = unknown_scan_mode)]
pub enum ScanMode {
    /// Screens blocks with compact filters where that pays, and otherwise uses Bloom filters.
    #[default]
    Auto,
    /// Bloom filters alone, which use the least data.
    Bloom,
    /// Compact filters and whole blocks alone: peers get no addresses, and we get no mempool.
    Compact,
}

/// The text named no [`ScanMode`].
#[derive(Clone, Debug, thiserror::Error)]
#[error("the scan mode must be auto, bloom or compact")]
pub struct UnknownScanMode;

fn unknown_scan_mode(_: &str) -> UnknownScanMode {
    UnknownScanMode
}
