//! What ties a client to the store, and to whichever node runs on it.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc};
use std::time::{Duration, Instant};

use bloomlight_wallet::Store;
use tokio::sync::{oneshot, watch};

use super::StorePool;
use crate::driver::Input;
use crate::{Error, Request, Status};

/// Callers have deadlines to check even while the status stands still.
const LONGEST_SILENCE: Duration = Duration::from_millis(200);
/// Another process's verdict may be from before it saw our request, for about this long.
const OTHERS_DELAY: Duration = Duration::from_secs(2);

/// The node's end of a [`Link`]. Once it is dropped, clients know that the node has stopped.
pub(crate) type StatusSender = watch::Sender<Status>;

#[derive(Debug)]
pub(crate) struct Link {
    pub(crate) directory: PathBuf,
    pub(crate) stores: Arc<StorePool>,
    status: watch::Receiver<Status>,
    /// Until a node takes it.
    sender: Mutex<Option<StatusSender>>,
    /// While a node runs in this process.
    own_node: Mutex<Option<mpsc::Sender<Input>>>,
    is_stopping: AtomicBool,
}

pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Link {
    pub(super) fn new(directory: PathBuf, stores: Arc<StorePool>, status: Status) -> Self {
        let (sender, status) = watch::channel(status);
        Self {
            directory,
            stores,
            status,
            sender: Mutex::new(Some(sender)),
            own_node: Mutex::new(None),
            is_stopping: AtomicBool::new(false),
        }
    }

    pub(crate) fn take_status_sender(&self) -> Result<StatusSender, Error> {
        lock(&self.sender).take().ok_or(Error::SecondNode)
    }

    /// Whether a node has been made, and so tells of new events.
    pub(super) fn has_node(&self) -> bool {
        lock(&self.sender).is_none()
    }

    pub(crate) fn set_own_node(&self, inputs: Option<mpsc::Sender<Input>>) {
        *lock(&self.own_node) = inputs;
        if self.is_stopping() {
            self.shutdown();
        }
    }

    pub(super) fn tell_own_node(&self, input: Input) {
        lock(&self.own_node).as_ref().and_then(|inputs| inputs.send(input).ok());
    }

    pub(super) fn shutdown(&self) {
        self.is_stopping.store(true, Ordering::SeqCst);
        self.step_aside();
    }

    /// Stops our own node for now.
    pub(crate) fn step_aside(&self) {
        self.tell_own_node(Input::Shutdown);
    }

    pub(super) fn is_stopping(&self) -> bool {
        self.is_stopping.load(Ordering::SeqCst)
    }

    pub(super) fn statuses(&self) -> watch::Receiver<Status> {
        self.status.clone()
    }

    /// The status of our own node, or else what the data directory says.
    pub(super) fn status(&self, store: &Store) -> Result<Status, Error> {
        if lock(&self.own_node).is_some() {
            return Ok(self.status.borrow().clone());
        }
        Status::read(&self.directory, store)
    }

    pub(super) async fn with_store<T: Send + 'static, E: Into<Error> + Send + 'static>(
        &self,
        work: impl FnOnce(&Store) -> Result<T, E> + Send + 'static,
    ) -> Result<T, Error> {
        let work = |store: &Store| {
            let before = store.own_version();
            Ok::<_, Error>((work(store), store.own_version() != before))
        };
        let (result, has_written) = self.stores.run(work).await?;
        if has_written {
            let (done, looked) = oneshot::channel();
            self.tell_own_node(Input::StoreChanged(done));
            looked.await.ok();
        }
        result.map_err(Into::into)
    }

    /// Has `state` look at the store whenever the status changes, and every so often, until `conclude`
    /// makes a result of what it saw. Fails if the node stops first.
    pub(super) async fn poll<S: Send + 'static, Seen: Send + 'static, T>(
        &self,
        mut state: S,
        look: fn(&mut S, &Store, &Status) -> Result<Option<Seen>, Error>,
        mut conclude: impl FnMut(Seen) -> Option<T>,
    ) -> Result<T, Error> {
        let mut statuses = self.statuses();
        let mut status = statuses.borrow_and_update().clone();
        loop {
            let work = move |store: &Store| {
                store.snapshot(|| look(&mut state, store, &status)).map(|seen| (state, seen))
            };
            let seen;
            (state, seen) = self.with_store(work).await?;
            if let Some(result) = seen.and_then(&mut conclude) {
                return Ok(result);
            }
            status = next_status(&mut statuses).await?;
        }
    }

    /// Has `request` served. Fails if no peer can, or if nothing moves for as long as `patience`.
    pub(super) async fn serve(
        &self,
        request: Request,
        patience: Duration,
    ) -> Result<Status, Error> {
        self.serve_with(request, |_| patience).await
    }

    /// The same, with a patience that depends on the node, which may not have started yet.
    pub(super) async fn serve_with(
        &self,
        request: Request,
        patience: impl Fn(&Status) -> Duration,
    ) -> Result<Status, Error> {
        let ticket = self.with_store(move |store| request.submit(store)).await?;
        let (asked_at, mut statuses) = (Instant::now(), self.statuses());
        let (mut progress, mut moved_at) = (None, asked_at);
        loop {
            let status = next_status(&mut statuses).await?;
            if status.has_served(ticket) && status.synced {
                return Ok(status);
            }
            if progress.replace(status.progress) != Some(status.progress) {
                moved_at = Instant::now();
            }
            let is_current = lock(&self.own_node).is_some() || asked_at.elapsed() >= OTHERS_DELAY;
            let (is_stuck, patience) = (status.stuck && is_current, patience(&status));
            if is_stuck || moved_at.elapsed() >= patience {
                let cause = status.waiting.unwrap_or("the peers do not answer".into());
                let reason = status.wait_reason;
                return Err(if is_stuck {
                    Error::Stuck { cause, reason }
                } else {
                    Error::NoProgress { patience, cause, reason }
                });
            }
        }
    }
}

/// The status once it changes, or after a short while. Fails once the node has stopped.
pub(super) async fn next_status(statuses: &mut watch::Receiver<Status>) -> Result<Status, Error> {
    if let Ok(Err(_)) = tokio::time::timeout(LONGEST_SILENCE, statuses.changed()).await {
        return Err(Error::Stopped);
    }
    Ok(statuses.borrow_and_update().clone())
}
