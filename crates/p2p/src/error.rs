//! Why a connection could not be made or has ended.

use std::io;

use bitcoin::Network;

use crate::PeerAddress;

/// Why a connection could not be made or has ended. Every error is final for its connection.
///
/// The messages leave it to the caller to say which peer they are about.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// No connection could be opened.
    #[error(
        "unreachable: {reason}; check the address and port, and that the node is running and \
         accepts connections (-listen=1)"
    )]
    Unreachable {
        /// The class of failure.
        kind: io::ErrorKind,
        /// What the system or the proxy said.
        reason: String,
    },
    /// The attempt to connect got no answer in time.
    #[error("timed out while connecting; check the address and port, and any firewall on the way")]
    TimedOut,
    /// An onion service was dialled without a proxy.
    #[error("an onion address is reachable only through Tor; set a proxy, such as 127.0.0.1:9050")]
    OnionNeedsProxy,
    /// The proxy itself failed, which says nothing about the peer.
    #[error(
        "the proxy at {proxy} failed: {reason}; check that it is running and speaks SOCKS5 \
         (Tor listens on port 9050, Tor Browser on 9150)"
    )]
    Proxy {
        /// The proxy's address.
        proxy: PeerAddress,
        /// What went wrong.
        reason: String,
    },
    /// The other end is an HTTP server.
    #[error(
        "answers in HTTP, so this is probably the node's RPC port; give its peer-to-peer port \
         instead (mainnet 8333, testnet3 18333, testnet4 48333, signet 38333, regtest 18444)"
    )]
    Http,
    /// The peer belongs to another Bitcoin network.
    #[error("is on another network, {}; choose that network or another peer", name(*.0))]
    WrongNetwork(Network),
    /// The first bytes were of no known Bitcoin network.
    #[error("does not speak this network's peer-to-peer protocol; check the port and the network")]
    NotBitcoin,
    /// The peer hung up before the handshake was complete.
    #[error(
        "closed the connection during the handshake; most likely it is on another network, so \
         check the network and port, or else it has no free slot or has banned this address"
    )]
    HandshakeClosed,
    /// The peer accepted the connection but did not complete the handshake in time.
    #[error(
        "accepted the connection but timed out during the handshake; check that this is the \
         peer-to-peer port of a node on the same network, and that the node has finished starting"
    )]
    HandshakeSilent,
    /// The peer hung up.
    #[error("closed the connection")]
    Closed,
    /// Reading or writing failed.
    #[error("the connection failed: {reason}")]
    Io {
        /// The class of failure.
        kind: io::ErrorKind,
        /// What the system said.
        reason: String,
    },
    /// A checksum, magic or authentication tag was wrong, which anyone on the path can cause.
    #[error("a message was damaged or altered on its way; if this recurs, use another peer")]
    Corrupted,
    /// A length or count was beyond what the protocol allows.
    #[error("sent an oversized {what} ({size}, where the limit is {limit}); use another peer")]
    Oversized {
        /// The command, or the part of a message.
        what: &'static str,
        /// The length or count that it declared.
        size: u64,
        /// The most that is allowed.
        limit: u64,
    },
    /// A message did not have the form that its command requires.
    #[error("sent a malformed {what} message ({reason}); use another peer")]
    Malformed {
        /// The command.
        what: &'static str,
        /// What was wrong.
        reason: &'static str,
    },
}

impl Error {
    /// Whether the peer broke the protocol, as opposed to being absent, slow or misaddressed.
    pub fn is_violation(&self) -> bool {
        matches!(self, Self::Oversized { .. } | Self::Malformed { .. })
    }

    /// Refuses a declared length or count that is over its limit.
    pub(crate) fn check_size(what: &'static str, size: u64, limit: usize) -> Result<usize, Self> {
        let limit = limit as u64;
        if size <= limit { Ok(size as usize) } else { Err(Self::Oversized { what, size, limit }) }
    }

    pub(crate) fn during_handshake(self) -> Self {
        if self == Self::Closed { Self::HandshakeClosed } else { self }
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        use io::ErrorKind::{BrokenPipe, ConnectionAborted, ConnectionReset, UnexpectedEof};
        match error.kind() {
            BrokenPipe | ConnectionAborted | ConnectionReset | UnexpectedEof => Self::Closed,
            kind => Self::Io { kind, reason: error.to_string() },
        }
    }
}

fn name(network: Network) -> String {
    match network {
        Network::Bitcoin => "mainnet".to_owned(),
        Network::Testnet => "testnet3".to_owned(),
        other => other.to_string(),
    }
}
