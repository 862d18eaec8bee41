//! What the two ends tell each other in their `version` messages.

use std::net::{Ipv6Addr, SocketAddr};

use bitcoin::consensus::serialize;
use bitcoin::p2p::message_network::VersionMessage;
use bitcoin::p2p::{Address, Magic, ServiceFlags};

use crate::Error;
use crate::wire::{Command, Cursor};

/// The first version with `sendaddrv2` (BIP155).
pub(crate) const PROTOCOL_VERSION: u32 = 70016;
/// Core's `MAX_SUBVERSION_LENGTH`.
const MAX_USER_AGENT_BYTES: usize = 256;
/// Two addresses and a nonce, none of which a client needs.
const UNUSED_FIELD_BYTES: usize = 2 * 26 + 8;

/// How we present ourselves to peers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Config {
    /// The network.
    pub magic: Magic,
    /// The software's name in BIP14's form; nodes refuse more than 256 bytes.
    pub user_agent: String,
}

impl Config {
    /// A configuration with Bloomlight's own user agent.
    pub fn new(magic: Magic) -> Self {
        Self { magic, user_agent: concat!("/Bloomlight:", env!("CARGO_PKG_VERSION"), "/").into() }
    }

    /// Our `version` payload. It gives no address, clock or height that could mark this client.
    pub(crate) fn version_payload(&self) -> Vec<u8> {
        let nowhere =
            Address::new(&SocketAddr::from((Ipv6Addr::UNSPECIFIED, 0)), ServiceFlags::NONE);
        serialize(&VersionMessage {
            version: PROTOCOL_VERSION,
            services: ServiceFlags::WITNESS,
            timestamp: 0,
            receiver: nowhere.clone(),
            sender: nowhere,
            nonce: rand::random(),
            user_agent: self.user_agent.clone(),
            start_height: 0,
            // No transactions are announced until a filter is loaded.
            relay: false,
        })
    }
}

/// What a peer said of itself in the handshake.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PeerVersion {
    /// What it offers on this connection.
    pub services: ServiceFlags,
    /// The height of its best block when we connected.
    pub height: u32,
    /// Its clock when we connected, in Unix seconds, if it gave one.
    pub time: Option<u64>,
    /// Its software's name: at most 256 printable ASCII characters, safe to show on a terminal.
    pub user_agent: String,
    /// Whether it takes transactions; a blocks-only node disconnects those who offer one.
    pub relays: bool,
    /// Whether the connection uses BIP324.
    pub encrypted: bool,
}

impl PeerVersion {
    /// Also returns the peer's protocol version. Fields of later versions are ignored.
    pub(crate) fn decode(payload: &[u8], encrypted: bool) -> Result<(u32, Self), Error> {
        let mut cursor = Cursor::new(Command::Version, payload);
        let protocol = cursor.decode()?;
        let services = cursor.decode()?;
        let time = Some(cursor.decode::<u64>()?).filter(|&time| time.cast_signed() > 0);
        cursor.bytes(UNUSED_FIELD_BYTES)?;
        let user_agent = cursor
            .prefixed_bytes(payload.len())?
            .iter()
            .filter(|byte| matches!(byte, b' '..=b'~'))
            .take(MAX_USER_AGENT_BYTES)
            .map(|&byte| char::from(byte))
            .collect();
        let height = cursor.decode::<i32>()?.try_into().unwrap_or(0);
        // BIP37 added this field, and its absence means yes.
        let relays = cursor.rest().first() != Some(&0);
        Ok((protocol, Self { services, height, time, user_agent, relays, encrypted }))
    }
}
