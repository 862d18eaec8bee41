//! Synchronous entries to the decoders, for fuzz targets. No input may make them panic.

use std::pin::pin;
use std::task::{Context, Poll, Waker};

use bitcoin::p2p::Magic;

use crate::connection::Link;
use crate::wire::{self, Command};
use crate::{Config, Error, Incoming, PeerVersion};

/// Frames, decodes and joins what a v1 peer sends after the handshake.
///
/// Returns the messages and what ended them, which is [`Error::Closed`] if the bytes ran out.
pub fn v1_stream(magic: Magic, bytes: &[u8]) -> (Vec<Incoming>, Error) {
    let stream = tokio::io::join(bytes, tokio::io::sink());
    let (mut reader, _) = Link::v1(stream, &Config::new(magic)).split();
    let mut messages = Vec::new();
    let mut context = Context::from_waker(Waker::noop());
    loop {
        let outcome = pin!(reader.recv_batch(&mut messages)).poll(&mut context);
        if let Poll::Ready(Err(error)) = outcome {
            return (messages, error);
        }
    }
}

/// Decodes the payload of the command with this BIP324 short id.
pub fn payload(short_id: u8, payload: &[u8]) -> Result<Incoming, Error> {
    let command = Command::from_short_id(short_id);
    command.check_length(payload.len() as u64)?;
    wire::decode(command, payload)
}

/// Decodes the payload of a `version` message.
pub fn version(payload: &[u8]) -> Result<PeerVersion, Error> {
    PeerVersion::decode(payload, false).map(|(_, version)| version)
}
