//! Bitcoin header validation, fork choice and storage for light clients.

mod block_id;
mod network;
mod params;

pub use bitcoin;

pub use block_id::BlockId;
pub use network::{UnknownNetwork, network_name, parse_network};
pub use params::Params;
