//! The receiving half of a connection.

use std::collections::VecDeque;
use std::fmt;

use tokio::io::{AsyncRead, ReadHalf};
use tokio::net::TcpStream;

use crate::join::Joiner;
use crate::transport::{Deframer, Frame, ReadBuffer};
use crate::wire::decode;
use crate::{Error, Incoming};

/// The receiving half of a [`Connection`](crate::Connection).
///
/// Receiving is cancel-safe. An error is returned only after all that preceded it has been
/// delivered, and from then on by every call.
pub struct Reader<S = TcpStream> {
    stream: ReadHalf<S>,
    buffer: ReadBuffer,
    deframer: Deframer,
    joiner: Joiner,
    /// Decoded by [`Self::recv`] and not yet returned.
    ready: VecDeque<Incoming>,
    failure: Option<Error>,
}

impl<S: AsyncRead> Reader<S> {
    pub(crate) fn new(stream: ReadHalf<S>, buffer: ReadBuffer, deframer: Deframer) -> Self {
        let (joiner, ready) = Default::default();
        Self { stream, buffer, deframer, joiner, ready, failure: None }
    }

    /// Waits for the next message.
    pub async fn recv(&mut self) -> Result<Incoming, Error> {
        loop {
            if let Some(message) = self.ready.pop_front() {
                return Ok(message);
            }
            let mut batch = Vec::new();
            self.recv_batch(&mut batch).await?;
            self.ready = batch.into();
        }
    }

    /// Waits for a message, then appends it and every other complete one already received.
    ///
    /// Returns how many bytes of the stream the call consumed: up to about 256 kB beyond one large
    /// message or filtered block. An error appends nothing.
    pub async fn recv_batch(&mut self, messages: &mut Vec<Incoming>) -> Result<usize, Error> {
        let before = messages.len();
        messages.extend(self.ready.drain(..));
        while messages.len() == before {
            if let Some(failure) = &self.failure {
                return Err(failure.clone());
            }
            self.failure = match self.decode_buffered(messages) {
                Ok(needed) if messages.len() == before => {
                    self.buffer.fill(&mut self.stream, needed).await.err()
                }
                outcome => outcome.err(),
            };
        }
        Ok(self.buffer.take_consumed())
    }

    /// How many bytes have arrived of the next message, or of a filtered block and its transactions.
    pub fn unfinished_bytes(&self) -> usize {
        self.buffer.unreported()
    }

    /// Decodes every whole frame in the buffer, and returns how many bytes the next one needs.
    fn decode_buffered(&mut self, messages: &mut Vec<Incoming>) -> Result<usize, Error> {
        loop {
            match self.deframer.next(&mut self.buffer)? {
                Frame::Message(command, payload) => {
                    self.joiner.push(decode(command, payload)?, messages)?;
                }
                // A decoy may come anywhere, so it does not end a filtered block.
                Frame::Decoy => messages.push(Incoming::Ignored),
                Frame::Needs(bytes) => return Ok(bytes),
            }
        }
    }
}

impl<S> fmt::Debug for Reader<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reader").field("failure", &self.failure).finish_non_exhaustive()
    }
}
