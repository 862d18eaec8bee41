//! The original transport: magic, command, length and checksum, then the payload in clear.

use bitcoin::Network;
use bitcoin::consensus::serialize;
use bitcoin::hashes::{Hash, sha256d};
use bitcoin::p2p::Magic;

use super::{Frame, HTTP_PREFIX, ReadBuffer};
use crate::Error;
use crate::wire::{Command, Cursor};

const HEADER_BYTES: usize = 24;

pub(crate) struct Deframer {
    magic: Magic,
    seen_a_message: bool,
}

impl Deframer {
    pub(crate) fn new(magic: Magic) -> Self {
        Self { magic, seen_a_message: false }
    }

    pub(super) fn next<'a>(&mut self, buffer: &'a mut ReadBuffer) -> Result<Frame<'a>, Error> {
        let Some(header) = buffer.unread().get(..HEADER_BYTES) else {
            return Ok(Frame::Needs(HEADER_BYTES));
        };
        let (magic, name, length, declared_checksum): (Magic, _, u32, [u8; 4]) =
            Cursor::new(Command::Other, header).decode()?;
        if magic != self.magic {
            return Err(self.explain(magic, header));
        }
        let command = Command::from_padded_name(&name);
        let length = HEADER_BYTES + command.check_length(length.into())?;

        let Some(frame) = buffer.take(length) else {
            return Ok(Frame::Needs(length));
        };
        let payload = &frame[HEADER_BYTES..];
        if checksum(payload) != declared_checksum {
            return Err(Error::Corrupted);
        }
        self.seen_a_message = true;
        Ok(Frame::Message(command, payload))
    }

    /// What a header with the wrong magic says about the other end.
    fn explain(&self, magic: Magic, header: &[u8]) -> Error {
        if self.seen_a_message {
            Error::Corrupted
        } else if header.starts_with(HTTP_PREFIX) {
            Error::Http
        } else {
            Network::from_magic(magic).map_or(Error::NotBitcoin, Error::WrongNetwork)
        }
    }
}

pub(super) fn frame(magic: Magic, command: Command, payload: &[u8], out: &mut Vec<u8>) {
    out.extend(serialize(&(magic, command.padded_name(), payload.len() as u32, checksum(payload))));
    out.extend_from_slice(payload);
}

fn checksum(payload: &[u8]) -> [u8; 4] {
    let [a, b, c, d, ..] = sha256d::Hash::hash(payload).to_byte_array();
    [a, b, c, d]
}
