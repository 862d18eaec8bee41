//! The initiator's side of the BIP324 handshake, which also finds out what else may have answered.

use bitcoin::Network;
use bitcoin::p2p::Magic;
use bitcoin::secp256k1::ellswift::{ElligatorSwift, Party};
use bitcoin::secp256k1::{self, Secp256k1, SecretKey};
use tokio::io::{AsyncRead, AsyncWrite};

use super::cipher::{Cipher, SessionKeys};
use super::v2::{self, Deframer, Packet};
use super::{HTTP_PREFIX, ReadBuffer};
use crate::Error;
use crate::writer::write_flushed;

const KEY_BYTES: usize = 64;
const MAX_GARBAGE_BYTES: usize = 4095;
/// This keeps our first flight within one TCP segment.
const MAX_OWN_GARBAGE_BYTES: usize = 1024;
/// Core sends no decoys before its version packet, and nobody needs many.
const MAX_EARLY_DECOYS: usize = 1_000;
const NETWORKS: [Network; 5] =
    [Network::Bitcoin, Network::Testnet, Network::Testnet4, Network::Signet, Network::Regtest];

/// Agrees on keys in one round trip. Whatever follows the handshake is left in `buffer`.
pub(crate) async fn initiate(
    stream: &mut (impl AsyncRead + AsyncWrite + Unpin),
    buffer: &mut ReadBuffer,
    magic: Magic,
) -> Result<(Deframer, Cipher), Error> {
    let secret = SecretKey::new(&mut secp256k1::rand::thread_rng());
    let our_key = ElligatorSwift::from_seckey(&Secp256k1::new(), secret, Some(rand::random()));
    let our_garbage = garbage();
    write_flushed(stream, &[&our_key.to_array()[..], &our_garbage].concat()).await?;

    let their_key = read_key(stream, buffer).await?;
    let shared = ElligatorSwift::shared_secret(our_key, their_key, secret, Party::Initiator, None);
    let keys = SessionKeys::new(shared.as_secret_bytes(), magic);
    let (mut sending, [our_terminator, _]) = (keys.sending(), keys.terminators());
    let mut flight = our_terminator.to_vec();
    // The version packet, which is empty in this version.
    v2::packet(&mut sending, &[], &our_garbage, &mut flight);
    write_flushed(stream, &flight).await?;

    let their_garbage = read_garbage(stream, buffer, shared.as_secret_bytes(), magic).await?;
    let mut deframer = Deframer::new(keys.receiving(), their_garbage);
    read_version(stream, buffer, &mut deframer).await?;
    Ok((deframer, sending))
}

fn garbage() -> Vec<u8> {
    let length = rand::random_range(1..=MAX_OWN_GARBAGE_BYTES);
    let mut garbage = vec![0; length];
    rand::fill(&mut garbage[..]);
    // An HTTP server, such as a node's RPC port, stays silent until it has a line to refuse.
    garbage[rand::random_range(0..length)] = b'\n';
    garbage
}

async fn read_key(
    stream: &mut (impl AsyncRead + Unpin),
    buffer: &mut ReadBuffer,
) -> Result<ElligatorSwift, Error> {
    buffer.fill(stream, HTTP_PREFIX.len()).await?;
    if buffer.unread().starts_with(HTTP_PREFIX) {
        return Err(Error::Http);
    }
    buffer.fill(stream, KEY_BYTES).await?;
    let key = buffer.take(KEY_BYTES).and_then(|bytes| bytes.first_chunk().copied());
    key.map(ElligatorSwift::from_array).ok_or(Error::Closed)
}

/// Consumes the peer's garbage and its terminator, and returns the garbage.
///
/// The magic is never sent, only mixed into the keys, so nodes of different networks would each
/// wait for a terminator that never comes. Recognising theirs ends the wait and names the network.
async fn read_garbage(
    stream: &mut (impl AsyncRead + Unpin),
    buffer: &mut ReadBuffer,
    shared_secret: &[u8; 32],
    magic: Magic,
) -> Result<Vec<u8>, Error> {
    let terminator_on = |magic| SessionKeys::new(shared_secret, magic).terminators()[1];
    let terminator = terminator_on(magic);
    let others = NETWORKS.map(|network| (network, terminator_on(network.magic())));
    loop {
        let unread = buffer.unread();
        let find = |wanted: &[u8]| {
            unread.windows(wanted.len()).take(MAX_GARBAGE_BYTES + 1).position(|at| at == wanted)
        };
        if let Some(length) = find(&terminator) {
            let garbage = unread[..length].to_vec();
            buffer.take(length + terminator.len());
            return Ok(garbage);
        }
        if let Some(&(network, _)) = others.iter().find(|(_, other)| find(other).is_some()) {
            return Err(Error::WrongNetwork(network));
        }
        if unread.len() >= MAX_GARBAGE_BYTES + terminator.len() {
            return Err(Error::NotBitcoin);
        }
        buffer.fill(stream, unread.len() + 1).await?;
    }
}

/// Consumes the version packet, whose contents are for later versions.
async fn read_version(
    stream: &mut (impl AsyncRead + Unpin),
    buffer: &mut ReadBuffer,
    deframer: &mut Deframer,
) -> Result<(), Error> {
    let mut decoys = 0;
    while decoys <= MAX_EARLY_DECOYS {
        match deframer.next_packet(buffer)? {
            Packet::Contents(_) => return Ok(()),
            Packet::Decoy => decoys += 1,
            Packet::Needs(bytes) => buffer.fill(stream, bytes).await?,
        }
    }
    Err(Error::HandshakeSilent)
}
