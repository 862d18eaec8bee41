//! Parsers for the values that options and configuration keys share.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use bloomlight_node::bitcoin::bip32::Fingerprint;
use bloomlight_node::p2p::{AddressError, PeerAddress};

/// Tor's SOCKS port.
const DEFAULT_PROXY_PORT: u16 = 9050;
/// Longer than any real wait, and short enough to add to a clock.
const MAX_DURATION: Duration = Duration::from_hours(24 * 3650);

/// A length of time such as `90s` or `1h 30m`; a bare number is seconds.
pub(crate) fn duration(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.trim().parse().map(Duration::from_secs);
    let duration = seconds.or_else(|_| humantime::parse_duration(text)).ok();
    duration
        .filter(|duration| *duration <= MAX_DURATION)
        .ok_or("give a length of time such as 30s, 10m or 2h, up to ten years")
}

pub(crate) fn proxy(text: &str) -> Result<PeerAddress, AddressError> {
    PeerAddress::parse(text, DEFAULT_PROXY_PORT)
}

/// An address to listen on; a bare port is on loopback.
pub(crate) fn listen_address(text: &str) -> Result<SocketAddr, &'static str> {
    let port = text.strip_prefix("localhost:").unwrap_or(text).parse::<u16>();
    port.map(|port| (Ipv4Addr::LOCALHOST, port).into())
        .or_else(|_| text.parse())
        .map_err(|_| "give a port, or an IP address and a port such as 127.0.0.1:8380")
}

pub(crate) fn fingerprint(text: &str) -> Result<Fingerprint, &'static str> {
    text.trim().parse().map_err(|_| "a fingerprint is the 8 hex digits that a key's [origin] begins with; `list` shows them")
}
