//! The unencrypted (v1) framing of messages, on blocking sockets.

use std::io::{self, Read, Write};

use bitcoin::consensus::{deserialize, serialize};
use bitcoin::p2p::Magic;
use bitcoin::p2p::message::{MAX_MSG_SIZE, NetworkMessage, RawNetworkMessage};

const HEADER_LEN: usize = 24;

/// Reads one message. A BIP324 opening lacks the magic, and so is an error.
pub(super) fn read(mut stream: impl Read, magic: Magic) -> io::Result<NetworkMessage> {
    let mut frame = vec![0; HEADER_LEN];
    stream.read_exact(&mut frame)?;
    let length = u32::from_le_bytes([frame[16], frame[17], frame[18], frame[19]]) as usize;
    if frame[..4] != magic.to_bytes() || length > MAX_MSG_SIZE {
        return Err(io::ErrorKind::InvalidData.into());
    }
    frame.resize(HEADER_LEN + length, 0);
    stream.read_exact(&mut frame[HEADER_LEN..])?;
    deserialize(&frame).map(RawNetworkMessage::into_payload).map_err(io::Error::other)
}

/// Writes one message.
pub(super) fn write(
    mut stream: impl Write,
    magic: Magic,
    message: NetworkMessage,
) -> io::Result<()> {
    stream.write_all(&serialize(&RawNetworkMessage::new(magic, message)))
}
