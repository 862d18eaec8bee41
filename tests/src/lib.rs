//! Everything needed to test Bloomlight from the outside, on loopback.
//!
//! - [`Bitcoind`] runs a real node, and [`ScriptedPeer`] plays one that can be told to misbehave.
//! - [`Key`], [`Account`], [`Spend`] and [`Chain`] make transactions and blocks without a wallet.
//! - [`Bloomlight`] runs the real binary, and compares its [`Ledger`] with the one a node implies.
//!
//! A test typically starts a node, has [`Bloomlight::add`] watch a key, pays it with
//! [`Bitcoind::pay`], mines, syncs and ends with [`Bloomlight::assert_matches`].
//!
//! The harness panics when something fails, so that tests read as plain sequences of steps. Every
//! process and listener stops when its handle is dropped.

mod bitcoind;
mod chain;
mod electrum;
mod keys;
mod listener;
mod oracle;
mod port;
mod product;
mod proxy;
mod receiver;
mod scripted;
mod spend;
mod time;
pub mod usage;

use std::net::SocketAddr;

pub use bitcoind::{Bitcoind, BitcoindBuilder, branches};
pub use chain::Chain;
pub use electrum::{ElectrumClient, script_hash};
pub use keys::{Account, Key, Kind, Payee};
pub use listener::Listener;
pub use oracle::{Ledger, Oracle};
pub use port::Port;
pub use product::{
    Balance, Bloomlight, CoinRow, Event, EventOutput, EventType, HistoryRow, Output, Process,
    Status, TxStatus,
};
pub use proxy::Proxy;
pub use receiver::{Delivery, Receiver};
pub use scripted::{Exchange, Gate, ScriptedPeer, full_node, merkle_block};
pub use spend::{Coin, Spend};
pub use time::{unix_time, wait_for, wait_until};

/// Anything that Bloomlight can be pointed at with `--peer`.
pub trait Peer {
    /// Where it listens.
    fn address(&self) -> SocketAddr;
}
