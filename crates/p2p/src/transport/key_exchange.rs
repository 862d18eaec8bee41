//! The initiator's side of the BIP324 handshake, which also finds out what else may have answered.

use bip324::{
    CipherSession, GarbageResult, Handshake, NUM_LENGTH_BYTES, OutboundCipher, ReceivedGarbage,
    ReceivedKey, Role, SentKey, SentVersion, VersionResult,
};
use bitcoin::Network;
use bitcoin::p2p::Magic;
use bitcoin::secp256k1::Secp256k1;
use bitcoin::secp256k1::rand::SeedableRng;
use bitcoin::secp256k1::rand::rngs::StdRng;
use tokio::io::{AsyncRead, AsyncWrite};

use super::v2::{self, Deframer};
use super::{HTTP_PREFIX, ReadBuffer};
use crate::Error;
use crate::writer::write_flushed;

const KEY_BYTES: usize = 64;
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
) -> Result<(Deframer, OutboundCipher), Error> {
    let (seed, our_garbage) = (rand::random(), garbage());
    let (handshake, flight) = offer_key(seed, magic, &our_garbage);
    write_flushed(stream, &flight).await?;

    let their_key = read_key(stream, buffer).await?;
    let (handshake, flight) = offer_version(handshake, their_key)?;
    write_flushed(stream, &flight).await?;

    // The magic is never sent, only mixed into the keys, so nodes of different networks would each
    // wait for a terminator that never comes. Recognising theirs ends the wait and names the network.
    let on_network = |network: Network| {
        let (handshake, _) = offer_key(seed, network.magic(), &[]);
        Some((network, offer_version(handshake, their_key).ok()?.0))
    };
    let others = NETWORKS.into_iter().filter(|other| other.magic() != magic).filter_map(on_network);
    let session = read_garbage_and_version(stream, buffer, handshake, others.collect()).await?;
    let (receiving, sending) = session.into_split();
    Ok((Deframer::new(receiving), sending))
}

/// Begins a handshake, and returns our first flight. A seed gives the same key on every network.
fn offer_key(seed: [u8; 32], magic: Magic, garbage: &[u8]) -> (Handshake<SentKey<'_>>, Vec<u8>) {
    let (mut rng, curve) = (StdRng::from_seed(seed), Secp256k1::signing_only());
    let mut flight = vec![0; KEY_BYTES + garbage.len()];
    let handshake = Handshake::new_with_rng(magic.to_bytes(), Role::Initiator, &mut rng, &curve)
        .and_then(|handshake| handshake.send_key(Some(garbage), &mut flight));
    (handshake.expect("a random key is valid, and our garbage is short"), flight)
}

/// Derives the keys, and returns our second flight: the garbage terminator and the version packet.
fn offer_version(
    handshake: Handshake<SentKey<'_>>,
    their_key: [u8; KEY_BYTES],
) -> Result<(Handshake<SentVersion>, Vec<u8>), Error> {
    let mut flight = vec![0; Handshake::<ReceivedKey>::send_version_len(None)];
    // Only a "key" that begins with the magic is refused: that peer has opened in v1.
    let handshake = handshake.receive_key(their_key).map_err(|_| Error::HandshakeClosed)?;
    let handshake = handshake.send_version(&mut flight, None).expect("the flight has room");
    Ok((handshake, flight))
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
) -> Result<[u8; KEY_BYTES], Error> {
    buffer.fill(stream, HTTP_PREFIX.len()).await?;
    if buffer.unread().starts_with(HTTP_PREFIX) {
        return Err(Error::Http);
    }
    buffer.fill(stream, KEY_BYTES).await?;
    let key = buffer.take(KEY_BYTES).and_then(|bytes| bytes.first_chunk().copied());
    key.ok_or(Error::Closed)
}

/// Consumes the rest of the peer's handshake, unless it turns out to be that of one of `others`.
async fn read_garbage_and_version(
    stream: &mut (impl AsyncRead + Unpin),
    buffer: &mut ReadBuffer,
    mut handshake: Handshake<SentVersion>,
    mut others: Vec<(Network, Handshake<SentVersion>)>,
) -> Result<CipherSession, Error> {
    loop {
        // A copy, because the handshake borrows the garbage until a packet has authenticated it.
        let unread = buffer.unread().to_vec();
        let waiting = match handshake.receive_garbage(&unread) {
            Ok(GarbageResult::FoundGarbage { handshake, consumed_bytes }) => {
                buffer.take(consumed_bytes);
                return read_version(stream, buffer, handshake).await;
            }
            Ok(GarbageResult::NeedMoreData(waiting)) => Some(waiting),
            Err(_) => None,
        };
        for (network, other) in std::mem::take(&mut others) {
            match other.receive_garbage(&unread) {
                Ok(GarbageResult::FoundGarbage { .. }) => return Err(Error::WrongNetwork(network)),
                Ok(GarbageResult::NeedMoreData(other)) => others.push((network, other)),
                Err(_) => {}
            }
        }
        handshake = waiting.ok_or(Error::NotBitcoin)?;
        buffer.fill(stream, unread.len() + 1).await?;
    }
}

/// Consumes the version packet, whose contents are for later versions.
async fn read_version(
    stream: &mut (impl AsyncRead + Unpin),
    buffer: &mut ReadBuffer,
    mut handshake: Handshake<ReceivedGarbage<'_>>,
) -> Result<CipherSession, Error> {
    for _ in 0..=MAX_EARLY_DECOYS {
        buffer.fill(stream, NUM_LENGTH_BYTES).await?;
        let prefix = *buffer.unread().first_chunk().ok_or(Error::Closed)?;
        let after_prefix = handshake.decrypt_packet_len(prefix).map_err(|_| Error::Corrupted)?;
        let length = v2::packet_length(after_prefix)?;
        buffer.fill(stream, length).await?;
        let packet = &mut buffer.take(length).ok_or(Error::Closed)?[NUM_LENGTH_BYTES..];
        match handshake.receive_version(packet).map_err(|_| Error::Corrupted)? {
            VersionResult::Complete { cipher } => return Ok(cipher),
            VersionResult::Decoy(next) => handshake = next,
        }
    }
    Err(Error::HandshakeSilent)
}
