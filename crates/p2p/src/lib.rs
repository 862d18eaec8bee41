#![doc = include_str!("../README.md")]

mod address;
mod connection;
mod dial;
mod error;
#[doc(hidden)]
pub mod fuzz;
mod join;
mod message;
mod reader;
mod transport;
mod version;
mod wire;
mod writer;

pub use bitcoin;

pub use address::{AddressError, Host, PeerAddress};
pub use connection::Connection;
pub use dial::Dialer;
pub use error::Error;
pub use message::{FilteredBlock, Gossip, Incoming, Outgoing, RawBlock};
pub use reader::Reader;
pub use version::{Config, PeerVersion};
pub use writer::Writer;
