//! Talking to a running node from its own process.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use bloomlight_wallet::input::NewWatch;
use bloomlight_wallet::{AddOptions, Added, Event, Store};
use tokio::sync::{oneshot, watch};

use crate::clock::unix_time;
use crate::driver::Input;
use crate::store_pool::StorePool;
use crate::{Error, Order, Paid, Status, Waiter};

/// How often a wait looks at the store without having been told of a change.
const WAIT_POLL: Duration = Duration::from_millis(200);
/// The most events that a stream holds in memory.
const EVENT_PAGE: u32 = 128;

/// A cloneable way to query, steer and stop a [`Node`](crate::Node).
#[derive(Clone, Debug)]
pub struct Handle(Arc<Shared>);

#[derive(Debug)]
pub(crate) struct Shared {
    pub(crate) stores: Arc<StorePool>,
    pub(crate) inputs: mpsc::Sender<Input>,
    pub(crate) has_started: Arc<AtomicBool>,
    pub(crate) status: watch::Receiver<Status>,
    pub(crate) last_event: watch::Receiver<u64>,
}

impl Handle {
    pub(crate) fn new(shared: Shared) -> Self {
        Self(Arc::new(shared))
    }

    /// Asks the node to commit what it has and stop.
    pub fn shutdown(&self) {
        self.0.inputs.send(Input::Shutdown).ok();
    }

    /// Has the node look at the store now, rather than within a quarter of a second.
    pub fn wake(&self) {
        self.0.inputs.send(Input::StoreChanged(None)).ok();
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
        self.0.stores.open()
    }

    /// Runs `work` on the store without blocking the runtime. If it writes, this returns once
    /// [`Self::status`] takes that into account.
    pub async fn with_store<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Store) -> T + Send + 'static,
    ) -> Result<T, Error> {
        let work = |store: &Store| {
            let before = store.own_version();
            (work(store), store.own_version() != before)
        };
        let (result, has_written) = self.0.stores.run(work).await?;
        if has_written && self.0.has_started.load(Ordering::SeqCst) {
            let (done, looked) = oneshot::channel();
            self.0.inputs.send(Input::StoreChanged(Some(done))).ok();
            looked.await.ok();
        }
        Ok(result)
    }

    /// Waits until `order` has been paid. Fails with [`Error::Stopped`] if the node stops first.
    pub async fn wait_for(&self, order: Order) -> Result<Paid, Error> {
        let mut waiter = self.with_store(|store| Waiter::start(store, order)).await??;
        let mut statuses = self.status();
        loop {
            let status = statuses.borrow_and_update().clone();
            let look = move |store: &Store| waiter.look(store, &status).map(|news| (waiter, news));
            let news;
            (waiter, news) = self.0.stores.run(look).await??;
            if let Some(paid) = news.and_then(|news| news.paid) {
                return Ok(paid);
            }
            if let Ok(Err(_)) = tokio::time::timeout(WAIT_POLL, statuses.changed()).await {
                return Err(Error::Stopped);
            }
        }
    }

    /// Stores watches, all or none, and starts scanning for them.
    pub async fn add_watches(
        &self,
        watches: Vec<NewWatch>,
        options: AddOptions,
    ) -> Result<Vec<Added>, Error> {
        let add = move |store: &Store| store.add_watches(&watches, &options, unix_time());
        Ok(self.with_store(add).await??)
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
            self.page = self
                .handle
                .0
                .stores
                .run(move |store| store.events(after, EVENT_PAGE))
                .await??
                .into();
            self.after = self.page.back().map_or(after, |event| event.id);
        }
        Ok(self.page.pop_front())
    }
}
