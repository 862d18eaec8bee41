//! The initiator's side of the BIP324 handshake, which also finds out what else may have answered.

use bip324::{
    CipherSession, FillBytes, GarbageResult, Handshake, Initialized, NUM_LENGTH_BYTES,
    ReceivedGarbage, ReceivedKey, Role, SentKey, SentVersion, VersionResult,
};
use bitcoin::Network;
use bitcoin::p2p::Magic;
use bitcoin::secp256k1::Secp256k1;
use tokio::io::{AsyncRead, AsyncWrite};

use super::{HTTP_PREFIX, ReadBuffer, v2};
use crate::Error;
use crate::writer::write_flushed;

const KEY_BYTES: usize = 64;
/// BIP324 allows 4,095; this keeps our first flight within one TCP segment.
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
) -> Result<CipherSession, Error> {
    let opening = Opening::random();
    let (handshake, first_flight) = opening.send_key(magic)?;
    write_flushed(stream, &first_flight).await?;

    buffer.fill(stream, HTTP_PREFIX.len()).await?;
    if buffer.unread().starts_with(HTTP_PREFIX) {
        return Err(Error::Http);
    }
    let their_key = read_array(stream, buffer).await?;
    let (mut handshake, second_flight) = send_version(handshake, their_key)?;
    write_flushed(stream, &second_flight).await?;

    let mut other_networks = None;
    loop {
        let garbage = buffer.unread().to_vec();
        match handshake.receive_garbage(&garbage) {
            Ok(GarbageResult::FoundGarbage { handshake, consumed_bytes }) => {
                buffer.take(consumed_bytes);
                return receive_version(stream, buffer, handshake).await;
            }
            unterminated => {
                other_networks
                    .get_or_insert_with(|| OtherNetworks::new(&opening, magic, their_key))
                    .rule_out(&garbage)?;
                let Ok(GarbageResult::NeedMoreData(waiting)) = unterminated else {
                    return Err(Error::NotBitcoin);
                };
                handshake = waiting;
            }
        }
        buffer.fill(stream, garbage.len() + 1).await?;
    }
}

/// Our secret key and garbage, from which the handshake can be run for any network.
struct Opening {
    secret: Secret,
    garbage: Vec<u8>,
}

#[derive(Clone, Copy)]
struct Secret([u8; 32]);

impl FillBytes for Secret {
    fn fill_bytes(&mut self, destination: &mut [u8; 32]) {
        *destination = self.0;
    }
}

impl Opening {
    fn random() -> Self {
        let length = rand::random_range(1..=MAX_OWN_GARBAGE_BYTES);
        let mut garbage = vec![0; length];
        rand::fill(&mut garbage[..]);
        // An HTTP server, such as a node's RPC port, stays silent until it has a line to refuse.
        garbage[rand::random_range(0..length)] = b'\n';
        Self { secret: Secret(rand::random()), garbage }
    }

    fn send_key(&self, magic: Magic) -> Result<(Handshake<SentKey<'_>>, Vec<u8>), Error> {
        let (mut secret, curve) = (self.secret, Secp256k1::signing_only());
        let garbage = Some(&self.garbage[..]);
        let mut flight = vec![0; Handshake::<Initialized>::send_key_len(garbage)];
        Handshake::new_with_rng(magic.to_bytes(), Role::Initiator, &mut secret, &curve)
            .and_then(|handshake| handshake.send_key(garbage, &mut flight))
            .map(|handshake| (handshake, flight))
            .map_err(|error| std::io::Error::other(error).into())
    }
}

fn send_version(
    handshake: Handshake<SentKey<'_>>,
    their_key: [u8; KEY_BYTES],
) -> Result<(Handshake<SentVersion>, Vec<u8>), Error> {
    let mut flight = vec![0; Handshake::<ReceivedKey<'_>>::send_version_len(None)];
    handshake
        .receive_key(their_key)
        .and_then(|handshake| handshake.send_version(&mut flight, None))
        .map(|handshake| (handshake, flight))
        .map_err(|_| Error::NotBitcoin)
}

async fn receive_version(
    stream: &mut (impl AsyncRead + Unpin),
    buffer: &mut ReadBuffer,
    mut handshake: Handshake<ReceivedGarbage<'_>>,
) -> Result<CipherSession, Error> {
    for _ in 0..=MAX_EARLY_DECOYS {
        let prefix = read_array::<NUM_LENGTH_BYTES>(stream, buffer).await?;
        let length = handshake.decrypt_packet_len(prefix).map_err(|_| Error::Corrupted)?;
        buffer.fill(stream, v2::check_length(length)?).await?;
        let packet = buffer.take(length).ok_or(Error::Closed)?;
        match handshake.receive_version(packet).map_err(|_| Error::Corrupted)? {
            VersionResult::Complete { cipher } => return Ok(cipher),
            VersionResult::Decoy(next) => handshake = next,
        }
    }
    Err(Error::HandshakeSilent)
}

async fn read_array<const N: usize>(
    stream: &mut (impl AsyncRead + Unpin),
    buffer: &mut ReadBuffer,
) -> Result<[u8; N], Error> {
    buffer.fill(stream, N).await?;
    buffer.take(N).and_then(|bytes| bytes.first_chunk().copied()).ok_or(Error::Closed)
}

/// The same handshake as it would stand on each other network.
///
/// The magic is never sent, only mixed into the keys, so nodes of different networks would each
/// wait for a garbage terminator that never comes. Recognising theirs ends the wait and names it.
struct OtherNetworks(Vec<(Network, Handshake<SentVersion>)>);

impl OtherNetworks {
    fn new(opening: &Opening, own: Magic, their_key: [u8; KEY_BYTES]) -> Self {
        let replay = |network: Network| {
            let (handshake, _) = opening.send_key(network.magic()).ok()?;
            Some((network, send_version(handshake, their_key).ok()?.0))
        };
        Self(NETWORKS.into_iter().filter(|other| other.magic() != own).filter_map(replay).collect())
    }

    fn rule_out(&mut self, garbage: &[u8]) -> Result<(), Error> {
        for (network, handshake) in std::mem::take(&mut self.0) {
            match handshake.receive_garbage(garbage) {
                Ok(GarbageResult::FoundGarbage { .. }) => return Err(Error::WrongNetwork(network)),
                Ok(GarbageResult::NeedMoreData(handshake)) => self.0.push((network, handshake)),
                Err(_) => {}
            }
        }
        Ok(())
    }
}
