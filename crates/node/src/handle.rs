//! Talking to a running node from its own process.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError, mpsc};

use bloomlight_wallet::input::NewWatch;
use bloomlight_wallet::{AddOptions, Added, Event, Store};
use tokio::sync::{Semaphore, watch};

use crate::clock::unix_time;
use crate::driver::Input;
use crate::{Error, Status};

/// The most store connections in use at once; further calls wait their turn.
const CONNECTIONS: usize = 4;
/// The most events that a stream holds in memory.
const EVENT_PAGE: u32 = 128;

/// A cloneable way to query, steer and stop a [`Node`](crate::Node).
#[derive(Clone, Debug)]
pub struct Handle(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    directory: PathBuf,
    inputs: mpsc::Sender<Input>,
    status: watch::Receiver<Status>,
    last_event: watch::Receiver<u64>,
    idle_stores: Mutex<Vec<Store>>,
    store_permits: Arc<Semaphore>,
}

impl Handle {
    pub(crate) fn new(
        directory: PathBuf,
        inputs: mpsc::Sender<Input>,
        status: watch::Receiver<Status>,
        last_event: watch::Receiver<u64>,
    ) -> Self {
        let store_permits = Arc::new(Semaphore::new(CONNECTIONS));
        Self(Arc::new(Shared {
            directory,
            inputs,
            status,
            last_event,
            idle_stores: Mutex::default(),
            store_permits,
        }))
    }

    /// Asks the node to commit what it has and stop.
    pub fn shutdown(&self) {
        self.0.inputs.send(Input::Shutdown).ok();
    }

    /// Has the node look at the store now, rather than within a quarter of a second.
    pub fn wake(&self) {
        self.0.inputs.send(Input::StoreChanged).ok();
    }

    /// The node's status, and word of each change.
    pub fn status(&self) -> watch::Receiver<Status> {
        self.0.status.clone()
    }

    /// The events with ids above `after`: first the stored ones, then new ones as they are committed.
    pub fn events(&self, after: u64) -> EventStream {
        EventStream {
            handle: self.clone(),
            last_event: self.0.last_event.clone(),
            after,
            page: VecDeque::new(),
        }
    }

    /// A connection of one's own to the node's store.
    pub fn open_store(&self) -> Result<Store, Error> {
        Ok(Store::open(&self.0.directory)?)
    }

    /// Runs `work` on the store without blocking the runtime, then has the node look at what changed.
    pub async fn with_store<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Store) -> T + Send + 'static,
    ) -> Result<T, Error> {
        let result = self.read(work).await;
        self.wake();
        result
    }

    /// Stores watches, all or none, and starts scanning for them.
    pub async fn add_watches(
        &self,
        watches: Vec<NewWatch>,
        options: AddOptions,
    ) -> Result<Vec<Added>, Error> {
        let add = move |store: &Store| {
            store.write(unix_time(), |ledger| ledger.add_watches(&watches, &options))
        };
        Ok(self.with_store(add).await??)
    }

    async fn read<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Store) -> T + Send + 'static,
    ) -> Result<T, Error> {
        let permit =
            self.0.store_permits.clone().acquire_owned().await.map_err(|_| Error::Stopped)?;
        let handle = self.clone();
        let task = tokio::task::spawn_blocking(move || {
            let idle_stores =
                || handle.0.idle_stores.lock().unwrap_or_else(PoisonError::into_inner);
            let idle = idle_stores().pop();
            let store = idle.map_or_else(|| handle.open_store(), Ok)?;
            let result = work(&store);
            idle_stores().push(store);
            drop(permit);
            Ok(result)
        });
        task.await.map_err(|_| Error::Stopped)?
    }
}

/// Events in order, read from the store at the consumer's own pace.
#[derive(Debug)]
pub struct EventStream {
    handle: Handle,
    last_event: watch::Receiver<u64>,
    /// The id of the last event fetched.
    after: u64,
    page: VecDeque<Event>,
}

impl EventStream {
    /// The next event, or `None` once the node has stopped and none is left. Cancel-safe.
    pub async fn next(&mut self) -> Result<Option<Event>, Error> {
        if self.page.is_empty() {
            let after = self.after;
            if self.last_event.wait_for(|&newest| newest > after).await.is_err() {
                return Ok(None);
            }
            self.page =
                self.handle.read(move |store| store.events(after, EVENT_PAGE)).await??.into();
            self.after = self.page.back().map_or(after, |event| event.id);
        }
        Ok(self.page.pop_front())
    }
}
