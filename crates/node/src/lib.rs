#![doc = include_str!("../README.md")]

mod address_book;
mod builder;
mod client;
mod clock;
mod config;
mod driver;
mod error;
mod files;
mod inspect;
pub mod machine;
mod requests;
mod resolver;
mod status;
mod wait_reason;

pub use bitcoin;
pub use bloomlight_chain as chain;
pub use bloomlight_filter as filter;
pub use bloomlight_p2p as p2p;
pub use bloomlight_wallet as wallet;

pub use self::builder::Builder;
pub use self::client::{
    AddedWatch, AddressRequest, BalanceReport, Client, EventStream, HeaderReader, NewAddress, News,
    Order, Paid, Patience, Payments, PeerOptions, Psbts, Safeguard, Selection, SharedNode,
    StatusReport, Submitted, check_watches, parse_targets,
};
pub use self::clock::unix_time;
pub use self::config::{Config, ScanMode, UnknownScanMode};
pub use self::driver::Node;
pub use self::error::{Error, ErrorKind, describe, holds_secret};
pub use self::inspect::{FilterInfo, OneFilter, VerifiedProof};
pub use self::requests::{MEMPOOL_WAIT, Request, Ticket};
pub use self::resolver::Resolver;
pub use self::status::{FeeEstimate, PeerStatus, Status, TipReport};
pub use self::wait_reason::WaitReason;
