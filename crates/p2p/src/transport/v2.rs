//! BIP324 packets: an encrypted length, then an authenticated header byte, command and payload.

use bip324::{
    DECOY_BYTE, InboundCipher, NUM_HEADER_BYTES, NUM_LENGTH_BYTES, OutboundCipher, PacketType,
};

use super::{Frame, ReadBuffer};
use crate::Error;
use crate::wire::{Command, MAX_PAYLOAD_BYTES, NAME_BYTES};

/// In place of a short id: the command's name follows.
const NAMED: u8 = 0;
const TAG_BYTES: usize = 16;
const MAX_PACKET_BYTES: usize = NUM_HEADER_BYTES + 1 + NAME_BYTES + MAX_PAYLOAD_BYTES + TAG_BYTES;

pub(crate) struct Deframer {
    cipher: InboundCipher,
    /// The length of the packet being received, which can be decrypted only once.
    length: Option<usize>,
}

impl Deframer {
    pub(crate) fn new(cipher: InboundCipher) -> Self {
        Self { cipher, length: None }
    }

    pub(super) fn next<'a>(&mut self, buffer: &'a mut ReadBuffer) -> Result<Frame<'a>, Error> {
        let length = match (self.length, buffer.unread().first_chunk()) {
            (Some(length), _) => length,
            (None, Some(prefix)) => check_length(self.cipher.decrypt_packet_len(*prefix))?,
            (None, None) => return Ok(Frame::Needs(NUM_LENGTH_BYTES)),
        };
        let Some(packet) = buffer.take(NUM_LENGTH_BYTES + length) else {
            self.length = Some(length);
            return Ok(Frame::Needs(NUM_LENGTH_BYTES + length));
        };
        self.length = None;

        let (_, plaintext) = self
            .cipher
            .decrypt_in_place(&mut packet[NUM_LENGTH_BYTES..], None)
            .map_err(|_| Error::Corrupted)?;
        let (command, payload) = match plaintext {
            [header, ..] if header & DECOY_BYTE != 0 => return Ok(Frame::Decoy),
            [_, NAMED, rest @ ..] => match rest.split_first_chunk() {
                Some((name, payload)) => (Command::from_padded_name(name), payload),
                None => (Command::Other, rest),
            },
            [_, id, payload @ ..] => (Command::from_short_id(*id), payload),
            _ => (Command::Other, plaintext),
        };
        // The command is encrypted with the payload, so its own limit cannot be applied sooner.
        command.check_length(payload.len() as u64)?;
        Ok(Frame::Message(command, payload))
    }
}

/// Refuses a packet too long for any message, before it is buffered.
pub(super) fn check_length(length: usize) -> Result<usize, Error> {
    Error::check_size("packet", length as u64, MAX_PACKET_BYTES)
}

pub(super) fn frame(
    cipher: &mut OutboundCipher,
    command: Command,
    payload: &[u8],
    out: &mut Vec<u8>,
) {
    let contents = match command.short_id() {
        Some(id) => [&[id], payload].concat(),
        None => [&[NAMED][..], &command.padded_name(), payload].concat(),
    };
    out.append(&mut cipher.encrypt_to_vec(&contents, PacketType::Genuine, None));
}
