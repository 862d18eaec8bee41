//! Loopback ports for programs that must be told their port before they start.

use std::net::{Ipv4Addr, SocketAddr, TcpListener, UdpSocket};
use std::ops::Range;

use crate::Peer;

/// Below the ports that systems give to outgoing connections, so that none takes ours by chance.
const CANDIDATES: Range<u16> = 20_000..32_000;

/// A TCP port on 127.0.0.1 that no other test uses, in this process or another.
///
/// Nothing listens on it at first, so it also serves as an unreachable peer.
#[derive(Debug)]
pub struct Port {
    /// Holding the UDP port of the same number is the claim, which ends with the process.
    claim: UdpSocket,
}

impl Port {
    /// Claims a free port.
    pub fn reserve() -> Self {
        CANDIDATES
            .map(|_| (Ipv4Addr::LOCALHOST, rand::random_range(CANDIDATES)))
            .find_map(|address| {
                let claim = UdpSocket::bind(address).ok()?;
                TcpListener::bind(address).is_ok().then_some(Self { claim })
            })
            .expect("a free loopback port")
    }
}

impl Peer for Port {
    fn address(&self) -> SocketAddr {
        self.claim.local_addr().expect("a bound socket has an address")
    }
}

impl Peer for SocketAddr {
    fn address(&self) -> SocketAddr {
        *self
    }
}
