//! Webhooks: every event, in order, at least once, from a cursor in the store.

mod receiver;
mod signature;

use std::time::Duration;

use bloomlight_node::p2p::PeerAddress;
use bloomlight_node::wallet::{Event, Store, StoreError};
use bloomlight_node::{Client, Error, unix_time};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use self::receiver::Receiver;
pub use self::signature::Secret;

const SETTING: &str = "webhook";
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

#[derive(Debug, Default, Serialize, Deserialize)]
struct Cursor {
    /// The last event that was delivered or passed over.
    done: u64,
    /// Why the next one has not been delivered.
    error: Option<String>,
}

impl Cursor {
    /// Returns the id of the newest event.
    async fn save(self, client: &Client) -> Result<u64, Error> {
        let save = move |store: &Store| {
            store.set_setting(SETTING, &self)?;
            store.last_event_id()
        };
        client.with_store(save).await
    }
}

/// What the receiver has yet to take.
#[derive(Debug, Serialize, ToSchema)]
pub struct Backlog {
    /// How many events.
    #[serde(rename = "webhook_backlog")]
    pub events: u64,
    /// Why it has not taken the next one.
    #[serde(rename = "webhook_error")]
    pub error: Option<String>,
}

impl Backlog {
    /// `None` if this data directory never had a webhook.
    pub(crate) fn read(store: &Store) -> Result<Option<Self>, StoreError> {
        let Some(Cursor { done, error }) = store.setting(SETTING)? else { return Ok(None) };
        Ok(Some(Self { events: store.count_events(done)?, error }))
    }
}

/// Where to deliver events.
pub struct Webhook {
    receiver: Receiver,
    /// Whether to deliver also the events that were mined before their watch was added.
    pub sends_historical: bool,
}

impl Webhook {
    /// Checks the settings, and sends nothing. The PEM `authorities` replace the public ones.
    pub fn new(
        url: &str,
        proxy: Option<&PeerAddress>,
        authorities: Option<&[u8]>,
    ) -> Result<Self, crate::Error> {
        Ok(Self { receiver: Receiver::new(url, proxy, authorities)?, sends_historical: false })
    }

    /// Returns the work of delivering, which ends when the node does.
    pub async fn start(
        self,
        client: Client,
        secret: Secret,
    ) -> Result<impl Future<Output = Result<(), Error>>, Error> {
        let read = |store: &Store| {
            Ok::<_, Error>((store.setting(SETTING)?.unwrap_or_default(), store.instance()?))
        };
        let (Cursor { done, .. }, instance) = client.with_store(read).await?;
        Cursor { done, error: None }.save(&client).await?;
        let courier = Courier { webhook: self, secret, instance, client };
        Ok(courier.deliver_after(done))
    }
}

struct Courier {
    webhook: Webhook,
    secret: Secret,
    /// Keeps the ids of a rebuilt data directory apart from the old ones.
    instance: String,
    client: Client,
}

impl Courier {
    async fn deliver_after(self, done: u64) -> Result<(), Error> {
        let mut events = self.client.events(done);
        let mut newest = done;
        while let Some(event) = events.next().await? {
            let is_wanted = self.webhook.sends_historical || !event.historical;
            if is_wanted {
                self.deliver(&event).await?;
            }
            // A run of events that are passed over costs one commit.
            if is_wanted || event.id >= newest {
                newest = Cursor { done: event.id, error: None }.save(&self.client).await?;
            }
        }
        Ok(())
    }

    /// Returns once the receiver has taken `event`.
    async fn deliver(&self, event: &Event) -> Result<(), Error> {
        let id = format!("evt_{}_{}", self.instance, event.id);
        let body =
            serde_json::to_string(event).map_err(|error| StoreError::Damaged(error.to_string()))?;
        let (mut pause, mut last_error) = (FIRST_PAUSE, None);
        loop {
            let headers = self.secret.headers(&id, unix_time(), &body);
            let (receiver, body) = (self.webhook.receiver.clone(), body.clone());
            let sent = tokio::task::spawn_blocking(move || receiver.post(headers, &body))
                .await
                .map_err(|_| Error::Stopped)?;
            let Err(error) = sent else { return Ok(()) };
            if last_error.replace(error.clone()).as_ref() != Some(&error) {
                tracing::warn!("the webhook did not take event {}: {error}; retrying", event.id);
                Cursor { done: event.id - 1, error: Some(error) }.save(&self.client).await?;
            }
            tokio::time::sleep(pause).await;
            pause = LONGEST_PAUSE.min(2 * pause);
        }
    }
}
