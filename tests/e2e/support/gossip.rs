//! Addresses, as peers pass them on.

use bitcoin::p2p::address::{AddrV2, AddrV2Message};
use bitcoin::p2p::message::NetworkMessage;
use bloomlight_tests::{ScriptedPeer, full_node, unix_time};

/// A key that nobody holds, and the onion address that it stands for.
pub(crate) const ONION_KEY: [u8; 32] = [0x01; 32];
pub(crate) const ONION: &str =
    "aeaqcaibaeaqcaibaeaqcaibaeaqcaibaeaqcaibaeaqcaibaea37ead.onion:18444";

/// Has `peer` answer `getaddr` with `reply`.
pub(crate) fn gossip(peer: &ScriptedPeer, reply: NetworkMessage) {
    peer.on(move |exchange| {
        if exchange.request == NetworkMessage::GetAddr {
            exchange.replies.push(reply.clone());
        }
    });
}

/// The entry of a full node that was heard from just now.
pub(crate) fn addrv2(addr: AddrV2, port: u16) -> AddrV2Message {
    AddrV2Message { time: unix_time(), services: full_node(), addr, port }
}
