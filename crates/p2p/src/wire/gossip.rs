//! Decoding `addr` and `addrv2` (BIP155). An entry that cannot be dialled is skipped, not refused.

use std::net::{IpAddr, Ipv6Addr};

use super::{Cursor, MAX_ADDRESS_BYTES, MAX_ADDRESSES};
use crate::{Error, Gossip, Host, PeerAddress};

const IPV4: u8 = 1;
const IPV6: u8 = 2;
const TOR_V3: u8 = 4;
/// The IPv6 range in which `addr` carried Tor v2 services, which no longer exist.
const ONION_CAT: [u8; 6] = [0xfd, 0x87, 0xd8, 0x7e, 0xeb, 0x43];

pub(super) fn addr(cursor: &mut Cursor<'_>) -> Result<Vec<Gossip>, Error> {
    let entries = cursor.list(MAX_ADDRESSES, 30, |cursor| {
        let (time, services) = (cursor.decode()?, cursor.decode()?);
        let host = ipv6(cursor.decode()?);
        Ok(entry(time, services, host, cursor.decode()?))
    })?;
    Ok(entries.into_iter().flatten().collect())
}

pub(super) fn addr_v2(cursor: &mut Cursor<'_>) -> Result<Vec<Gossip>, Error> {
    let entries = cursor.list(MAX_ADDRESSES, 9, |cursor| {
        let (time, services) = (cursor.decode()?, cursor.compact_size()?);
        let (network, bytes) = (cursor.decode()?, cursor.prefixed_bytes(MAX_ADDRESS_BYTES)?);
        let host = match network {
            IPV4 => <[u8; 4]>::try_from(bytes).ok().map(|octets| Host::Ip(octets.into())),
            IPV6 => bytes.try_into().ok().and_then(ipv6),
            TOR_V3 => bytes.try_into().ok().map(Host::onion),
            _ => None,
        };
        Ok(entry(time, services, host, cursor.decode()?))
    })?;
    Ok(entries.into_iter().flatten().collect())
}

fn ipv6(octets: [u8; 16]) -> Option<Host> {
    (!octets.starts_with(&ONION_CAT)).then(|| IpAddr::V6(Ipv6Addr::from(octets)).into())
}

fn entry(time: u32, services: u64, host: Option<Host>, port: [u8; 2]) -> Option<Gossip> {
    let address = PeerAddress { host: host?, port: u16::from_be_bytes(port) };
    (address.port != 0).then(|| Gossip { address, services: services.into(), time })
}
