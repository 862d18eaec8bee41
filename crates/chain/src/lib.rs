#![doc = include_str!("../README.md")]

mod block_id;
mod branch;
mod chain;
mod error;
mod exchange;
mod file;
mod follower;
mod locator;
mod network;
mod params;
mod pow;
mod reorg_log;
mod rules;
mod search;
mod signet;
mod stretch;
#[cfg(test)]
mod tests;
mod volume;

pub use bitcoin;

pub use block_id::BlockId;
pub use chain::Chain;
pub use error::{Error, StoreError};
pub use exchange::{Accepted, Change, HeaderRequest, Reach, Standing};
pub use follower::Follower;
pub use network::{UnknownNetwork, network_name, parse_network};
pub use params::Params;
pub use signet::{ChallengeError, SignatureError, SignetChallenge};
pub use stretch::{Stretch, StretchDownload, StretchProgress};
pub use volume::mainnet_transactions;

/// The most headers that a node sends in one message (Core's `MAX_HEADERS_RESULTS`).
pub const FULL_BATCH: usize = 2000;
