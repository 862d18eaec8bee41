//! The sending half of a connection.

use std::fmt;

use tokio::io::{AsyncWrite, AsyncWriteExt, WriteHalf};
use tokio::net::TcpStream;

use crate::transport::Framer;
use crate::wire::encode;
use crate::{Error, Outgoing};

/// The sending half of a [`Connection`](crate::Connection).
///
/// Sending is not cancel-safe: drop the connection after an interrupted or failed call.
pub struct Writer<S = TcpStream> {
    stream: WriteHalf<S>,
    framer: Framer,
}

impl<S: AsyncWrite> Writer<S> {
    pub(crate) fn new(stream: WriteHalf<S>, framer: Framer) -> Self {
        Self { stream, framer }
    }

    /// Sends one message.
    pub async fn send(&mut self, message: &Outgoing) -> Result<(), Error> {
        self.send_all(std::slice::from_ref(message)).await
    }

    /// Sends messages in order, in one write.
    pub async fn send_all(&mut self, messages: &[Outgoing]) -> Result<(), Error> {
        let mut bytes = Vec::new();
        for message in messages {
            encode(message, |command, payload| self.framer.frame(command, payload, &mut bytes));
        }
        write_flushed(&mut self.stream, &bytes).await
    }
}

pub(crate) async fn write_flushed(
    stream: &mut (impl AsyncWrite + Unpin),
    bytes: &[u8],
) -> Result<(), Error> {
    stream.write_all(bytes).await?;
    Ok(stream.flush().await?)
}

impl<S> fmt::Debug for Writer<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Writer").finish_non_exhaustive()
    }
}
