//! What passes between the machine and its driver, beside messages.

use std::time::Duration;

use bloomlight_p2p::{Outgoing, PeerAddress};

/// Names one connection. A reconnect gets a new one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PeerId(pub(super) u64);

/// A moment, by two clocks.
#[derive(Clone, Copy, Debug, Default)]
pub struct Now {
    /// Monotonic time since any fixed start.
    pub uptime: Duration,
    /// The wall clock, in Unix seconds.
    pub unix: u64,
}

/// Something for the machine's driver to do.
#[derive(Debug)]
pub enum Action {
    /// Connect, and then call [`Machine::handle_connected`](super::Machine::handle_connected) or [`Machine::handle_closed`](super::Machine::handle_closed).
    Dial {
        /// The name of the new connection.
        peer: PeerId,
        /// Where to.
        address: PeerAddress,
    },
    /// Send messages, in order.
    Send {
        /// The connection.
        peer: PeerId,
        /// The messages.
        messages: Vec<Outgoing>,
    },
    /// Close a connection. Whatever it still delivers is ignored.
    Disconnect(PeerId),
    /// Look up a DNS seed, and then call [`Machine::handle_resolved`](super::Machine::handle_resolved).
    Resolve {
        /// The name to look up.
        name: String,
        /// The network's port.
        port: u16,
    },
}
