//! The task that owns one peer's socket.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::time::{Duration, Instant};

use bloomlight_p2p::{Dialer, Error, Incoming, Outgoing, PeerAddress};
use tokio::sync::{Semaphore, mpsc};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use super::Input;
use crate::machine::PeerId;

/// The batches of one peer that may await the machine. Beyond that its socket is not read.
const QUEUED_READS: usize = 2;
/// The batches that may await one peer's socket. Beyond that it has stopped reading.
const QUEUED_WRITES: usize = 256;
/// How often the machine hears how far a slow message has come.
const REPORT_INTERVAL: Duration = Duration::from_secs(1);
/// After so few bytes of filtered blocks, more are left to gather for a moment. Waking for each
/// empty block takes more of the processor than reading it does.
const SMALL_READ: usize = 16_000;
const GATHERING: Duration = Duration::from_millis(1);

/// Dropping it closes the socket.
pub(super) struct Connection {
    outbox: mpsc::Sender<Vec<Outgoing>>,
    task: JoinHandle<()>,
}

impl Connection {
    pub(super) fn open(
        dialer: Dialer,
        peer: PeerId,
        address: PeerAddress,
        inputs: Sender<Input>,
    ) -> Self {
        let (outbox, queued) = mpsc::channel(QUEUED_WRITES);
        let task = tokio::spawn(async move {
            let Err(error) = converse(&dialer, peer, &address, &inputs, queued).await;
            inputs.send(Input::Closed(peer, error)).ok();
        });
        Self { outbox, task }
    }

    /// Returns false if the peer is too far behind with reading.
    pub(super) fn send(&self, messages: Vec<Outgoing>) -> bool {
        !matches!(self.outbox.try_send(messages), Err(mpsc::error::TrySendError::Full(_)))
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn converse(
    dialer: &Dialer,
    peer: PeerId,
    address: &PeerAddress,
    inputs: &Sender<Input>,
    mut queued: mpsc::Receiver<Vec<Outgoing>>,
) -> Result<Infallible, Error> {
    let connection = dialer.dial(address).await?;
    inputs.send(Input::Connected(peer, connection.version().clone())).ok();
    let (mut reader, mut writer) = connection.into_split();

    // A node stops reading while its replies pile up, so we read while we write.
    let reading = async {
        let permits = Arc::new(Semaphore::new(QUEUED_READS));
        loop {
            let _permit =
                permits.clone().acquire_owned().await.expect("the semaphore is never closed");
            let mut messages = Vec::new();
            let input = match timeout(REPORT_INTERVAL, reader.recv_batch(&mut messages)).await {
                Ok(bytes) => {
                    Input::Received { peer, messages, bytes: bytes?, at: Instant::now(), _permit }
                }
                Err(_) if reader.unfinished_bytes() == 0 => continue,
                Err(_) => Input::Unfinished { peer, bytes: reader.unfinished_bytes(), _permit },
            };
            let is_trickle = matches!(&input, Input::Received { messages, bytes, .. }
                if *bytes < SMALL_READ && matches!(messages.last(), Some(Incoming::FilteredBlock(_))));
            inputs.send(input).ok();
            if is_trickle {
                sleep(GATHERING).await;
            }
            // A socket that is always readable must not keep the others waiting.
            tokio::task::yield_now().await;
        }
    };
    let writing = async {
        while let Some(messages) = queued.recv().await {
            writer.send_all(&messages).await?;
        }
        std::future::pending().await
    };
    tokio::select! {
        biased;
        ended = writing => ended,
        ended = reading => ended,
    }
}
