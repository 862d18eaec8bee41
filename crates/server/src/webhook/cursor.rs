//! How far deliveries have come. It is in the store, so the operator can move it from another process.

use bloomlight_node::Client;
use bloomlight_node::wallet::{Store, StoreError};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::Error;

const SETTING: &str = "webhook";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Cursor {
    /// The last event that was delivered or passed over.
    pub(super) done: u64,
    /// The event that the receiver has not taken.
    pub(super) refused: Option<u64>,
    /// Why not.
    pub(super) error: Option<String>,
    /// Counts the operator's moves, so that a delivery in flight cannot undo one.
    pub(super) moves: u64,
}

impl Cursor {
    pub(super) fn read(store: &Store) -> Result<Option<Self>, StoreError> {
        store.setting(SETTING)
    }

    /// Stores a cursor if there is none, and forgets what went wrong in an earlier run.
    pub(super) fn begin(store: &Store) -> Result<(), StoreError> {
        store.update_setting(SETTING, |it: &mut Self| *it = it.at(it.done))
    }

    pub(super) fn at(&self, done: u64) -> Self {
        Self { done, moves: self.moves, ..Self::default() }
    }

    /// Stores it and returns true, unless the operator has moved it since it was read.
    pub(super) fn save(self, store: &Store) -> Result<bool, StoreError> {
        store.update_setting(SETTING, |stored: &mut Self| {
            (stored.moves == self.moves).then(|| *stored = self).is_some()
        })
    }

    /// Moves it to where `choose` says, as the operator.
    fn shift(
        store: &Store,
        choose: impl FnOnce(&Self) -> Result<u64, Error>,
    ) -> Result<Backlog, Error> {
        Self::read(store)?.ok_or(Error::NoWebhook)?;
        let moved = store.update_setting(SETTING, |it: &mut Self| {
            *it = Self { moves: it.moves + 1, ..it.at(choose(it)?) };
            Ok::<_, Error>(it.clone())
        })??;
        Ok(moved.backlog(store)?)
    }

    fn backlog(self, store: &Store) -> Result<Backlog, StoreError> {
        let Self { done, refused, error, .. } = self;
        Ok(Backlog { events: store.count_events(done)?, refused, error })
    }
}

/// What the receiver has yet to take.
#[derive(Debug, Serialize, ToSchema)]
pub struct Backlog {
    /// How many events.
    #[serde(rename = "webhook_backlog")]
    pub events: u64,
    /// The id of the event that holds up the rest.
    #[serde(rename = "webhook_refused")]
    pub refused: Option<u64>,
    /// Why the receiver has not taken it.
    #[serde(rename = "webhook_error")]
    pub error: Option<String>,
}

impl Backlog {
    /// `None` if this data directory never had a webhook.
    pub(crate) fn read(store: &Store) -> Result<Option<Self>, StoreError> {
        Cursor::read(store)?.map(|cursor| cursor.backlog(store)).transpose()
    }

    /// Gives up on event `id`, which must be the one that the receiver refuses.
    pub async fn skip(client: &Client, id: u64) -> Result<Self, Error> {
        let choose = move |cursor: &Cursor| match cursor.refused {
            Some(refused) if refused == id => Ok(id),
            refused => Err(Error::NotRefused { refused }),
        };
        client.with_store(move |store| Ok::<_, StoreError>(Cursor::shift(store, choose))).await?
    }

    /// Has event `id` and all later ones delivered again, or with 0 all events. It never skips any.
    pub async fn replay(client: &Client, id: u64) -> Result<Self, Error> {
        let before = id.saturating_sub(1);
        let replay = move |store: &Store| {
            let exists = id == 0 || store.events(before, 1)?.iter().any(|event| event.id == id);
            Ok::<_, StoreError>(Cursor::shift(store, |cursor| {
                exists.then_some(cursor.done.min(before)).ok_or(Error::UnknownEvent(id))
            }))
        };
        client.with_store(replay).await?
    }
}
