//! What a node is told to do.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use bloomlight_filter::FalsePositiveRate;
use bloomlight_p2p::PeerAddress;

/// The settings of a node. The default dials nothing.
#[derive(Clone, Debug)]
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
    pub confirmations: u32,
    /// How long peers must deny a pending transaction before it is dropped.
    pub drop_after: Duration,
    /// Whether to follow unconfirmed transactions.
    pub mempool: bool,
    /// The DNS seeds, in place of the network's own.
    pub seeds: Option<Vec<String>>,
    /// The age at which a tip cannot be current, in place of a day (or, on regtest, of no limit).
    pub max_tip_age: Option<Duration>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            peers: Vec::new(),
            discover: false,
            proxy: None,
            cross_check: false,
            false_positive_rate: FalsePositiveRate::default(),
            scan: ScanMode::default(),
            confirmations: 6,
            drop_after: Duration::from_secs(10 * 60),
            mempool: true,
            seeds: None,
            max_tip_age: None,
        }
    }
}

impl Config {
    /// Whether some peers' word needs a second opinion.
    pub(crate) fn has_strangers(&self) -> bool {
        self.discover || self.cross_check
    }
}

/// Which kinds of filter a scan uses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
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

impl FromStr for ScanMode {
    type Err = UnknownScanMode;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_named = |mode: &Self| mode.to_string().eq_ignore_ascii_case(text);
        [Self::Auto, Self::Bloom, Self::Compact].into_iter().find(is_named).ok_or(UnknownScanMode)
    }
}

impl fmt::Display for ScanMode {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::Auto => "auto",
            Self::Bloom => "bloom",
            Self::Compact => "compact",
        })
    }
}
