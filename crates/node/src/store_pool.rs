//! The connections through which handles reach the store.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bloomlight_wallet::Store;
use tokio::sync::Semaphore;

use crate::Error;

/// The most connections in use at once; further calls wait their turn.
const CONNECTIONS: usize = 4;

#[derive(Debug)]
pub(crate) struct StorePool {
    directory: PathBuf,
    /// `None` once the node has stopped: an open connection keeps SQLite's log beside the file.
    idle: Mutex<Option<Vec<Store>>>,
    permits: Arc<Semaphore>,
}

impl StorePool {
    pub(crate) fn new(directory: PathBuf) -> Arc<Self> {
        let permits = Arc::new(Semaphore::new(CONNECTIONS));
        Arc::new(Self { directory, idle: Mutex::new(Some(Vec::new())), permits })
    }

    pub(crate) fn open(&self) -> Result<Store, Error> {
        Ok(Store::open(&self.directory)?)
    }

    /// Runs `work` without blocking the runtime.
    pub(crate) async fn run<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Store) -> T + Send + 'static,
    ) -> Result<T, Error> {
        let permit = self.permits.clone().acquire_owned().await.map_err(|_| Error::Stopped)?;
        let pool = Arc::clone(self);
        let task = tokio::task::spawn_blocking(move || {
            let idle = pool.idle().as_mut().and_then(Vec::pop);
            let store = idle.map_or_else(|| pool.open(), Ok)?;
            let result = work(&store);
            if let Some(idle) = pool.idle().as_mut() {
                idle.push(store);
            }
            drop(permit);
            Ok(result)
        });
        task.await.map_err(|_| Error::Stopped)?
    }

    /// Closes the idle connections, and keeps none from now on.
    pub(crate) fn close(&self) {
        self.idle().take();
    }

    fn idle(&self) -> MutexGuard<'_, Option<Vec<Store>>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
