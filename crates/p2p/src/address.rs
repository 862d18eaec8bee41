//! Where a peer is: an IP address, a Tor onion service or a host name, and a port.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::str::FromStr;

use data_encoding::BASE32_NOPAD;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use sha3::{Digest, Sha3_256};

const ONION_SUFFIX: &str = ".onion";
const ONION_VERSION: u8 = 3;
/// The longest DNS name (RFC 1035).
const MAX_NAME_BYTES: usize = 253;

/// The host part of a [`PeerAddress`].
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, strum::Display)]
pub enum Host {
    /// An IPv4 or IPv6 address.
    #[strum(transparent)]
    Ip(IpAddr),
    /// A Tor v3 onion service, in lower case and with its `.onion` ending.
    #[strum(transparent)]
    Onion(String),
    /// A DNS name in lower case.
    #[strum(transparent)]
    Name(String),
}

/// A host and a port. Its text form parses back to the same value.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PeerAddress {
    /// The machine.
    pub host: Host,
    /// Its TCP port.
    pub port: u16,
}

/// Why text is not a peer's address. The text is not repeated, as a URL may hold a password.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum AddressError {
    /// There is no host.
    #[error("the host is missing: write HOST or HOST:PORT, such as 127.0.0.1:8333")]
    MissingHost,
    /// There is no port, and no default.
    #[error("the port is missing: write HOST:PORT, or [ADDRESS]:PORT for IPv6")]
    MissingPort,
    /// It has a scheme, a path or credentials.
    #[error("this is a URL: write only HOST:PORT, with no scheme, path, user name or password")]
    Url,
    /// The port is not a number in range.
    #[error("the port must be a number from 1 to 65535")]
    InvalidPort,
    /// The host is neither an IP address nor a name.
    #[error(
        "the host is not a valid IP address or host name: write it like 127.0.0.1:8333, \
         [::1]:8333 or node.example.com"
    )]
    InvalidHost,
    /// The onion name has the wrong length, version or checksum.
    #[error("this is not a valid v3 onion address: check the 56 characters before .onion")]
    InvalidOnion,
}

impl PeerAddress {
    /// Parses `host`, `host:port`, a bare IPv6 address, `[ipv6]` or `[ipv6]:port`.
    ///
    /// Nothing is looked up.
    pub fn parse(text: &str, default_port: u16) -> Result<Self, AddressError> {
        let (host, port) = parse_parts(text)?;
        Ok(Self { host, port: port.unwrap_or(default_port) })
    }
}

impl FromStr for PeerAddress {
    type Err = AddressError;

    /// As [`PeerAddress::parse`], but the port is required.
    fn from_str(text: &str) -> Result<Self, AddressError> {
        let (host, port) = parse_parts(text)?;
        Ok(Self { host, port: port.ok_or(AddressError::MissingPort)? })
    }
}

impl Serialize for PeerAddress {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for PeerAddress {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}

impl From<SocketAddr> for PeerAddress {
    fn from(address: SocketAddr) -> Self {
        Self { host: address.ip().into(), port: address.port() }
    }
}

impl From<IpAddr> for Host {
    /// An IPv4 address mapped into IPv6 becomes plain IPv4, so that one machine has one form.
    fn from(ip: IpAddr) -> Self {
        Self::Ip(ip.to_canonical())
    }
}

impl Host {
    /// The onion service with this public key (BIP155, appendix B).
    pub(crate) fn onion(key: &[u8; 32]) -> Self {
        let checksum = Sha3_256::digest([b".onion checksum", &key[..], &[ONION_VERSION]].concat());
        let label = BASE32_NOPAD.encode(&[key, &checksum[..2], &[ONION_VERSION]].concat());
        Self::Onion(label.to_ascii_lowercase() + ONION_SUFFIX)
    }
}

fn parse_parts(text: &str) -> Result<(Host, Option<u16>), AddressError> {
    let text = text.trim();
    if text.contains(['/', '@']) {
        return Err(AddressError::Url);
    }
    let ends_in_host = text.ends_with(']') || text.parse::<Ipv6Addr>().is_ok();
    match text.rsplit_once(':') {
        Some((host, port)) if !ends_in_host => {
            let host = parse_host(host)?;
            let port = port.parse().ok().filter(|&port| port != 0);
            Ok((host, Some(port.ok_or(AddressError::InvalidPort)?)))
        }
        _ => Ok((parse_host(text)?, None)),
    }
}

fn parse_host(text: &str) -> Result<Host, AddressError> {
    if text.is_empty() {
        return Err(AddressError::MissingHost);
    }
    let unbracketed = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
    if let Ok(ip) = unbracketed.unwrap_or(text).parse::<IpAddr>() {
        return Ok(ip.into());
    }
    let name = text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase();
    if let Some(label) = name.strip_suffix(ONION_SUFFIX) {
        let decoded = BASE32_NOPAD.decode(label.to_ascii_uppercase().as_bytes()).ok();
        let rebuilt = decoded.and_then(|bytes| bytes.first_chunk().map(Host::onion));
        return rebuilt.filter(|host| *host == Host::Onion(name)).ok_or(AddressError::InvalidOnion);
    }
    if is_host_name(&name) { Ok(Host::Name(name)) } else { Err(AddressError::InvalidHost) }
}

fn is_host_name(name: &str) -> bool {
    let is_label = |label: &str| {
        !label.is_empty() && label.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_".contains(&b))
    };
    // Digits alone are a port or a mistyped IP address, which a resolver might still accept.
    let is_numeric = name.bytes().all(|b| b.is_ascii_digit() || b == b'.');
    name.len() <= MAX_NAME_BYTES && name.split('.').all(is_label) && !is_numeric
}

impl fmt::Display for PeerAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.host {
            Host::Ip(ip) => SocketAddr::new(*ip, self.port).fmt(f),
            Host::Onion(name) | Host::Name(name) => f.pad(&format!("{name}:{}", self.port)),
        }
    }
}
