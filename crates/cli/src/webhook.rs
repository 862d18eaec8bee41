//! Webhooks: every event, in order, at least once, from a cursor in the store.

mod receiver;
mod signature;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use bloomlight_node::Handle;
use bloomlight_node::p2p::PeerAddress;
use bloomlight_node::wallet::{Event, Store, StoreError};
use clap::Args;
use serde::{Deserialize, Serialize};

use self::receiver::Receiver;
use self::signature::Secret;
use crate::context::{Context, now};
use crate::files;

const SETTING: &str = "webhook";
const SECRET_FILE: &str = "webhook.secret";
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

#[derive(Debug, Args)]
pub(crate) struct Settings {
    /// POST each event to this URL, signed with webhook.secret in the data directory
    #[arg(long, env = "BLOOMLIGHT_WEBHOOK", hide_env_values = true, value_name = "URL")]
    webhook: Option<String>,
    /// Sign with the secret in this file instead
    #[arg(long, env = "BLOOMLIGHT_WEBHOOK_SECRET_FILE", value_name = "FILE", requires = "webhook")]
    webhook_secret_file: Option<PathBuf>,
    /// Trust the certificates in this PEM file instead of the public authorities
    #[arg(long, env = "BLOOMLIGHT_WEBHOOK_CA_FILE", value_name = "FILE", requires = "webhook")]
    webhook_ca_file: Option<PathBuf>,
    /// Also deliver events that were mined before their watch was added
    #[arg(long, requires = "webhook")]
    webhook_historical: bool,
}

impl Settings {
    /// Checks the settings, sending and storing nothing.
    pub(crate) fn prepare(self, proxy: Option<&PeerAddress>) -> Result<Option<Webhook>> {
        let Some(url) = self.webhook else { return Ok(None) };
        let read_secret = |path: PathBuf| Secret::parse(&files::read_text(&path)?);
        Ok(Some(Webhook {
            receiver: Receiver::new(&url, proxy, self.webhook_ca_file.as_deref())?,
            secret: self.webhook_secret_file.map(read_secret).transpose()?,
            sends_historical: self.webhook_historical,
        }))
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
struct Cursor {
    /// The last event that was delivered or passed over.
    done: u64,
    /// Why the next one has not been delivered.
    error: Option<String>,
}

impl Cursor {
    /// Returns the id of the newest event.
    async fn save(self, handle: &Handle) -> Result<u64> {
        let save = move |store: &Store| {
            store.set_setting(SETTING, &self)?;
            store.last_event_id()
        };
        Ok(handle.with_store(save).await??)
    }
}

/// What the receiver has yet to take.
#[derive(Debug, Serialize)]
pub(crate) struct Backlog {
    #[serde(rename = "webhook_backlog")]
    pub(crate) events: u64,
    #[serde(rename = "webhook_error")]
    pub(crate) error: Option<String>,
}

impl Backlog {
    /// `None` if this data directory never had a webhook.
    pub(crate) fn read(store: &Store) -> Result<Option<Self>, StoreError> {
        let Some(Cursor { done, error }) = store.setting(SETTING)? else { return Ok(None) };
        Ok(Some(Self { events: store.count_events(done)?, error }))
    }
}

pub(crate) struct Webhook {
    receiver: Receiver,
    secret: Option<Secret>,
    sends_historical: bool,
}

impl Webhook {
    /// The work of delivering, which ends when the node does.
    pub(crate) fn start(
        self,
        context: &Context,
        store: &Store,
        handle: &Handle,
    ) -> Result<impl Future<Output = Result<()>> + use<>> {
        let secret = match self.secret {
            Some(secret) => secret,
            None => {
                let path = context.datadir.join(SECRET_FILE);
                tracing::info!("signing webhooks with the secret in {}", path.display());
                Secret::parse(&files::secret(&path, Secret::encode)?)?
            }
        };
        let Cursor { done, .. } = store.setting(SETTING)?.unwrap_or_default();
        store.set_setting(SETTING, &Cursor { done, error: None })?;
        let courier = Courier {
            receiver: Arc::new(self.receiver),
            secret,
            instance: store.instance()?,
            handle: handle.clone(),
        };
        Ok(courier.deliver_after(done, self.sends_historical))
    }
}

struct Courier {
    receiver: Arc<Receiver>,
    secret: Secret,
    /// Keeps the ids of a rebuilt data directory apart from the old ones.
    instance: String,
    handle: Handle,
}

impl Courier {
    async fn deliver_after(self, done: u64, sends_historical: bool) -> Result<()> {
        let mut events = self.handle.events(done);
        let mut newest = done;
        while let Some(event) = events.next().await? {
            let is_wanted = sends_historical || !event.historical;
            if is_wanted {
                self.deliver(&event).await?;
            }
            // A run of events that are passed over costs one commit.
            if is_wanted || event.id >= newest {
                newest = Cursor { done: event.id, error: None }.save(&self.handle).await?;
            }
        }
        Ok(())
    }

    /// Returns once the receiver has taken `event`.
    async fn deliver(&self, event: &Event) -> Result<()> {
        let id = format!("evt_{}_{}", self.instance, event.id);
        let body = serde_json::to_string(event)?;
        let (mut pause, mut last_error) = (FIRST_PAUSE, None);
        loop {
            let headers = self.secret.headers(&id, now(), &body);
            let (receiver, body) = (Arc::clone(&self.receiver), body.clone());
            let sent = tokio::task::spawn_blocking(move || receiver.post(headers, &body)).await?;
            let Err(error) = sent else { return Ok(()) };
            if last_error.replace(error.clone()).as_ref() != Some(&error) {
                tracing::warn!("the webhook did not take event {}: {error}; retrying", event.id);
                Cursor { done: event.id - 1, error: Some(error) }.save(&self.handle).await?;
            }
            tokio::time::sleep(pause).await;
            pause = LONGEST_PAUSE.min(2 * pause);
        }
    }
}
