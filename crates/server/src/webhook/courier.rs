//! The loop that delivers events, and tries again.

use std::time::Duration;

use bloomlight_node::wallet::{Event, Store, StoreError};
use bloomlight_node::{Client, Error};

use super::cursor::Cursor;
use super::receiver::{Receiver, Refusal};
use super::signature::Secret;

const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// How often to look whether the operator has moved the cursor, while there is nothing else to do.
const LOOK_FOR_MOVE: Duration = Duration::from_millis(500);

/// Why the courier left off.
enum Halt {
    /// The operator has moved the cursor.
    Moved,
    Failed(Error),
}

impl From<Error> for Halt {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

pub(super) struct Courier {
    receiver: Receiver,
    secret: Secret,
    sends_historical: bool,
    /// Keeps the ids of a rebuilt data directory apart from the old ones.
    instance: String,
    client: Client,
}

impl Courier {
    pub(super) async fn new(
        client: Client,
        receiver: Receiver,
        secret: Secret,
        sends_historical: bool,
    ) -> Result<Self, Error> {
        client.with_store(Cursor::begin).await?;
        let instance = client.with_store(Store::instance).await?;
        Ok(Self { receiver, secret, sends_historical, instance, client })
    }

    /// Ends when the node does.
    pub(super) async fn run(self) -> Result<(), Error> {
        loop {
            match self.deliver_from(self.cursor().await?).await {
                Ok(()) => return Ok(()),
                Err(Halt::Moved) => tracing::info!("the webhook goes on from where it was moved"),
                Err(Halt::Failed(error)) => return Err(error),
            }
        }
    }

    async fn deliver_from(&self, mut cursor: Cursor) -> Result<(), Halt> {
        let mut events = self.client.events(cursor.done);
        let mut newest = cursor.done;
        while let Some(event) = self.unless_moved(&cursor, events.next()).await?? {
            let is_wanted = self.sends_historical || !event.historical;
            if is_wanted {
                self.deliver(&event, &cursor).await?;
            }
            cursor = cursor.at(event.id);
            // A run of events that are passed over costs one commit.
            if is_wanted || event.id >= newest {
                newest = self.save(cursor.clone()).await?;
            }
        }
        Ok(())
    }

    /// Returns once the receiver has taken `event`.
    async fn deliver(&self, event: &Event, cursor: &Cursor) -> Result<(), Halt> {
        let id = format!("evt_{}_{}", self.instance, event.id);
        let body = serde_json::to_string(event)
            .map_err(|error| Error::from(StoreError::Damaged(error.to_string())))?;
        let (mut pause, mut last_cause) = (FIRST_PAUSE, None);
        while let Err(refusal) = self.receiver.post(&self.secret, &id, &body).await {
            let Refusal { cause, retry_after } = refusal;
            let wait = pause.max(retry_after);
            if last_cause.replace(cause.clone()).as_ref() != Some(&cause) {
                let (id, wait) = (event.id, humantime::format_duration(wait));
                tracing::warn!("the webhook did not take event {id}: {cause}; retrying in {wait}");
                self.save(Cursor { refused: Some(id), error: Some(cause), ..cursor.clone() })
                    .await?;
            }
            self.unless_moved(cursor, tokio::time::sleep(wait)).await?;
            pause = LONGEST_PAUSE.min(2 * pause);
        }
        Ok(())
    }

    async fn cursor(&self) -> Result<Cursor, Error> {
        Ok(self.client.with_store(Cursor::read).await?.unwrap_or_default())
    }

    /// Returns the id of the newest event.
    async fn save(&self, cursor: Cursor) -> Result<u64, Halt> {
        let save = |store: &Store| cursor.save(store)?.then(|| store.last_event_id()).transpose();
        self.client.with_store(save).await?.ok_or(Halt::Moved)
    }

    async fn unless_moved<T>(
        &self,
        cursor: &Cursor,
        wait: impl Future<Output = T>,
    ) -> Result<T, Halt> {
        let mut wait = std::pin::pin!(wait);
        loop {
            if let Ok(result) = tokio::time::timeout(LOOK_FOR_MOVE, &mut wait).await {
                return Ok(result);
            }
            if self.cursor().await?.moves != cursor.moves {
                return Err(Halt::Moved);
            }
        }
    }
}
