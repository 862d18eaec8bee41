//! The connections through which a client reaches the store.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use bloomlight_wallet::Store;
use tokio::sync::Semaphore;

use super::link::lock;
use crate::Error;

/// The most connections in use at once; further calls wait their turn.
const CONNECTIONS: usize = 4;

#[derive(Debug)]
pub(crate) struct StorePool {
    /// `None` for a stand-in, whose only connection is in memory.
    directory: Option<PathBuf>,
    /// `None` once the node has stopped: an open connection keeps SQLite's log beside the file.
    idle: Mutex<Option<Vec<Store>>>,
    permits: Arc<Semaphore>,
}

impl StorePool {
    pub(crate) fn new(first: Store, directory: Option<PathBuf>) -> Arc<Self> {
        let permits = Arc::new(Semaphore::new(if directory.is_some() { CONNECTIONS } else { 1 }));
        Arc::new(Self { directory, idle: Mutex::new(Some(vec![first])), permits })
    }

    /// Runs `work` on the caller's thread.
    pub(crate) fn run_here<T, E: Into<Error>>(
        &self,
        work: impl FnOnce(&Store) -> Result<T, E>,
    ) -> Result<T, Error> {
        let idle = lock(&self.idle).as_mut().and_then(Vec::pop);
        let store = match idle {
            Some(store) => store,
            None => Store::open(self.directory.as_ref().ok_or(Error::Stopped)?)?,
        };
        let result = work(&store);
        if let Some(idle) = lock(&self.idle).as_mut() {
            idle.push(store);
        }
        result.map_err(Into::into)
    }

    /// Runs `work` without blocking the runtime.
    pub(crate) async fn run<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Store) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let permit = self.permits.clone().acquire_owned().await.map_err(|_| Error::Stopped)?;
        let pool = Arc::clone(self);
        let task = tokio::task::spawn_blocking(move || (pool.run_here(work), permit).0);
        task.await.map_err(|_| Error::Stopped)?
    }

    /// Closes the idle connections, and keeps none from now on.
    pub(crate) fn close(&self) {
        lock(&self.idle).take();
    }
}
