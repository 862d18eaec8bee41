//! The two ways of framing messages on a stream: in clear (v1) and encrypted (v2, BIP324).

mod buffer;
pub(crate) mod key_exchange;
pub(crate) mod v1;
mod v2;

pub(crate) use buffer::ReadBuffer;

use crate::Error;
use crate::wire::Command;

/// How every HTTP response begins.
const HTTP_PREFIX: &[u8] = b"HTTP/";

/// What the front of the read buffer holds.
pub(crate) enum Frame<'a> {
    /// A whole message, which has now been consumed.
    Message(Command, &'a [u8]),
    /// A BIP324 packet without meaning, which has now been consumed.
    Decoy,
    /// Only part of a frame; nothing more can be done until this many bytes are buffered.
    Needs(usize),
}

/// The receiving side of either transport.
pub(crate) enum Deframer {
    V1(v1::Deframer),
    V2(v2::Deframer),
}

impl Deframer {
    pub(crate) fn next<'a>(&mut self, buffer: &'a mut ReadBuffer) -> Result<Frame<'a>, Error> {
        match self {
            Self::V1(deframer) => deframer.next(buffer),
            Self::V2(deframer) => deframer.next(buffer),
        }
    }
}

/// The sending side of either transport.
pub(crate) enum Framer {
    V1(bitcoin::p2p::Magic),
    V2(bip324::OutboundCipher),
}

impl Framer {
    /// Appends one framed message to `out`.
    pub(crate) fn frame(&mut self, command: Command, payload: &[u8], out: &mut Vec<u8>) {
        match self {
            Self::V1(magic) => v1::frame(*magic, command, payload, out),
            Self::V2(cipher) => v2::frame(cipher, command, payload, out),
        }
    }
}
