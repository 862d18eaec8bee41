//! Turning a stream into a connection: the choice of transport, then the version handshake.

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;

use crate::transport::{Deframer, Frame, Framer, ReadBuffer, key_exchange, v1};
use crate::version::PROTOCOL_VERSION;
use crate::wire::Command;
use crate::writer::write_flushed;
use crate::{Config, Error, PeerVersion, Reader, Writer};

/// A node sends four or five messages up to its `verack`; this leaves room for decoys.
const MAX_HANDSHAKE_FRAMES: usize = 1_000;

/// A connection to a peer, with the handshake complete.
///
/// The constructors wait as long as the peer takes; [`Dialer`](crate::Dialer) adds a time limit.
#[derive(Debug)]
pub struct Connection<S = TcpStream> {
    version: PeerVersion,
    reader: Reader<S>,
    writer: Writer<S>,
}

impl<S: AsyncRead + AsyncWrite + Unpin> Connection<S> {
    /// Shakes hands over the original, unencrypted transport, in one round trip.
    pub async fn v1(stream: S, config: &Config) -> Result<Self, Error> {
        Link::v1(stream, config).shake_hands(config).await
    }

    /// Shakes hands over the encrypted transport of BIP324, in two round trips.
    pub async fn v2(stream: S, config: &Config) -> Result<Self, Error> {
        Link::v2(stream, config).await?.shake_hands(config).await
    }
}

impl<S> Connection<S> {
    /// What the peer said of itself.
    pub fn version(&self) -> &PeerVersion {
        &self.version
    }

    /// The two halves, which may go to separate tasks. The stream closes once both are dropped.
    pub fn into_split(self) -> (Reader<S>, Writer<S>) {
        (self.reader, self.writer)
    }
}

/// A stream with its transport set up, before any message has been sent.
pub(crate) struct Link<S> {
    stream: S,
    buffer: ReadBuffer,
    deframer: Deframer,
    framer: Framer,
}

impl<S: AsyncRead + AsyncWrite + Unpin> Link<S> {
    pub(crate) fn v1(stream: S, config: &Config) -> Self {
        Self {
            stream,
            buffer: ReadBuffer::default(),
            deframer: Deframer::V1(v1::Deframer::new(config.magic)),
            framer: Framer::V1(config.magic),
        }
    }

    pub(crate) async fn v2(mut stream: S, config: &Config) -> Result<Self, Error> {
        let mut buffer = ReadBuffer::default();
        let session = key_exchange::initiate(&mut stream, &mut buffer, config.magic).await;
        let (deframer, cipher) = session.map_err(Error::during_handshake)?;
        Ok(Self { stream, buffer, deframer: Deframer::V2(deframer), framer: Framer::V2(cipher) })
    }

    pub(crate) async fn shake_hands(mut self, config: &Config) -> Result<Connection<S>, Error> {
        let version = self.exchange_versions(config).await.map_err(Error::during_handshake)?;
        let (reader, writer) = self.split();
        Ok(Connection { version, reader, writer })
    }

    pub(crate) fn split(mut self) -> (Reader<S>, Writer<S>) {
        // The handshake's bytes belong to no batch of messages.
        self.buffer.take_consumed();
        let (read, write) = tokio::io::split(self.stream);
        (Reader::new(read, self.buffer, self.deframer), Writer::new(write, self.framer))
    }

    async fn exchange_versions(&mut self, config: &Config) -> Result<PeerVersion, Error> {
        let encrypted = matches!(self.framer, Framer::V2(_));
        let mut hello = Vec::new();
        self.framer.frame(Command::Version, &config.version_payload(), &mut hello);
        write_flushed(&mut self.stream, &hello).await?;

        let (mut version, mut acknowledged, mut frames) = (None, false, 0);
        while frames < MAX_HANDSHAKE_FRAMES {
            match self.deframer.next(&mut self.buffer)? {
                Frame::Needs(bytes) => {
                    self.buffer.fill(&mut self.stream, bytes).await?;
                    continue;
                }
                Frame::Message(Command::Version, payload) if version.is_none() => {
                    let (protocol, decoded) = PeerVersion::decode(payload, encrypted)?;
                    version = Some(decoded);
                    self.acknowledge(protocol).await?;
                }
                Frame::Message(Command::Verack, _) => acknowledged = true,
                Frame::Message(..) | Frame::Decoy => {}
            }
            if let Some(version) = version.take_if(|_| acknowledged) {
                return Ok(version);
            }
            frames += 1;
        }
        Err(Error::HandshakeSilent)
    }

    /// `wtxidrelay` is left out, because Bloom filters and Merkle proofs go by txid.
    async fn acknowledge(&mut self, protocol: u32) -> Result<(), Error> {
        let mut reply = Vec::new();
        if protocol >= PROTOCOL_VERSION {
            self.framer.frame(Command::SendAddrV2, &[], &mut reply);
        }
        self.framer.frame(Command::Verack, &[], &mut reply);
        write_flushed(&mut self.stream, &reply).await
    }
}
