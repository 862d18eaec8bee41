//! BIP324 packets: an encrypted length, then an authenticated header byte, command and payload.

use super::cipher::{Cipher, LENGTH_BYTES, TAG_BYTES};
use super::{Frame, ReadBuffer};
use crate::Error;
use crate::wire::{Command, MAX_PAYLOAD_BYTES, NAME_BYTES};

const HEADER_BYTES: usize = 1;
/// The header bit of a packet that is to be ignored.
const DECOY: u8 = 0x80;
/// In place of a short id: the command's name follows.
const NAMED: u8 = 0;
const MAX_CONTENTS_BYTES: usize = 1 + NAME_BYTES + MAX_PAYLOAD_BYTES;

pub(crate) struct Deframer {
    cipher: Cipher,
    /// The peer's garbage, which its first packet authenticates.
    garbage: Vec<u8>,
}

impl Deframer {
    pub(super) fn new(cipher: Cipher, garbage: Vec<u8>) -> Self {
        Self { cipher, garbage }
    }

    pub(super) fn next<'a>(&mut self, buffer: &'a mut ReadBuffer) -> Result<Frame<'a>, Error> {
        let contents = match self.next_packet(buffer)? {
            Packet::Contents(contents) => contents,
            Packet::Decoy => return Ok(Frame::Decoy),
            Packet::Needs(bytes) => return Ok(Frame::Needs(bytes)),
        };
        let (command, payload) = match contents {
            [NAMED, rest @ ..] => match rest.split_first_chunk() {
                Some((name, payload)) => (Command::from_padded_name(name), payload),
                None => (Command::Other, rest),
            },
            [id, payload @ ..] => (Command::from_short_id(*id), payload),
            [] => (Command::Other, contents),
        };
        // The command is encrypted with the payload, so its own limit cannot be applied sooner.
        command.check_length(payload.len() as u64)?;
        Ok(Frame::Message(command, payload))
    }

    pub(super) fn next_packet<'a>(
        &mut self,
        buffer: &'a mut ReadBuffer,
    ) -> Result<Packet<'a>, Error> {
        let Some(&prefix) = buffer.unread().first_chunk() else {
            return Ok(Packet::Needs(LENGTH_BYTES));
        };
        let [low, middle, high] = self.cipher.mask(prefix);
        let declared = u32::from_le_bytes([low, middle, high, 0]);
        let contents = Error::check_size("packet", declared.into(), MAX_CONTENTS_BYTES)?;
        let length = LENGTH_BYTES + HEADER_BYTES + contents + TAG_BYTES;
        let Some(packet) = buffer.take(length) else { return Ok(Packet::Needs(length)) };

        let garbage = std::mem::take(&mut self.garbage);
        Ok(match self.cipher.open(&mut packet[LENGTH_BYTES..], &garbage)? {
            [header, contents @ ..] if header & DECOY == 0 => Packet::Contents(contents),
            _ => Packet::Decoy,
        })
    }
}

/// Like [`Frame`], but before the contents are read as a message.
pub(super) enum Packet<'a> {
    Contents(&'a [u8]),
    Decoy,
    Needs(usize),
}

pub(super) fn frame(cipher: &mut Cipher, command: Command, payload: &[u8], out: &mut Vec<u8>) {
    match command.short_id() {
        Some(id) => packet(cipher, &[&[id], payload], &[], out),
        None => packet(cipher, &[&[NAMED], &command.padded_name(), payload], &[], out),
    }
}

/// Appends a packet whose contents are `parts`, and which authenticates `garbage` too.
pub(super) fn packet(cipher: &mut Cipher, parts: &[&[u8]], garbage: &[u8], out: &mut Vec<u8>) {
    let length: usize = parts.iter().map(|part| part.len()).sum();
    let [low, middle, high, ..] = length.to_le_bytes();
    out.extend(cipher.mask([low, middle, high]));
    let start = out.len();
    out.extend([0; HEADER_BYTES]);
    parts.iter().for_each(|part| out.extend_from_slice(part));
    let tag = cipher.seal(&mut out[start..], garbage);
    out.extend_from_slice(tag.as_ref());
}
