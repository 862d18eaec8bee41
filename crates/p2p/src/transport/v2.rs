//! BIP324 packets: an encrypted length, then an authenticated header byte, command and payload.

use bip324::{
    DECOY_BYTE, InboundCipher, NUM_HEADER_BYTES, NUM_LENGTH_BYTES, OutboundCipher, PacketType,
};

use super::{Frame, ReadBuffer};
use crate::Error;
use crate::wire::{Command, MAX_PAYLOAD_BYTES, NAME_BYTES};

/// In place of a short id: the command's name follows.
const NAMED: u8 = 0;
const MAX_CONTENTS_BYTES: usize = 1 + NAME_BYTES + MAX_PAYLOAD_BYTES;

pub(crate) struct Deframer {
    cipher: InboundCipher,
    /// The length of a packet that has only partly arrived. It can be decrypted only once.
    length: Option<usize>,
}

impl Deframer {
    pub(super) fn new(cipher: InboundCipher) -> Self {
        Self { cipher, length: None }
    }

    pub(super) fn next<'a>(&mut self, buffer: &'a mut ReadBuffer) -> Result<Frame<'a>, Error> {
        let length = match (self.length, buffer.unread().first_chunk()) {
            (Some(length), _) => length,
            (None, Some(&prefix)) => packet_length(self.cipher.decrypt_packet_len(prefix))?,
            (None, None) => return Ok(Frame::Needs(NUM_LENGTH_BYTES)),
        };
        let packet = buffer.take(length);
        self.length = packet.is_none().then_some(length);
        let Some(packet) = packet else { return Ok(Frame::Needs(length)) };

        let opened = self.cipher.decrypt_in_place(&mut packet[NUM_LENGTH_BYTES..], None);
        let contents = match opened.map_err(|_| Error::Corrupted)? {
            // The library misses a decoy whose header has other bits set too.
            (_, [header, contents @ ..]) if header & DECOY_BYTE == 0 => contents,
            _ => return Ok(Frame::Decoy),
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
}

/// The length of a whole packet, given that of what follows its prefix, if it is within our limit.
pub(super) fn packet_length(after_prefix: usize) -> Result<usize, Error> {
    let contents = InboundCipher::decryption_buffer_len(after_prefix) - NUM_HEADER_BYTES;
    Error::check_size("packet", contents as u64, MAX_CONTENTS_BYTES)?;
    Ok(NUM_LENGTH_BYTES + after_prefix)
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
    out.extend(cipher.encrypt_to_vec(&contents, PacketType::Genuine, None));
}
