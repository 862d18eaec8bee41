//! The async runtime of the commands that wait, and the signals that stop them.

use std::io;

use anyhow::Result;
use tokio::runtime::{Builder, Runtime};

/// Each may hold a database connection and its cache.
const BLOCKING_THREADS: usize = 8;

pub(crate) fn new() -> io::Result<Runtime> {
    Builder::new_current_thread().max_blocking_threads(BLOCKING_THREADS).enable_all().build()
}

/// Runs `command` to its end, without then waiting for a stalled look-up or write.
pub(crate) fn block_on<T>(command: impl AsyncFnOnce(Stop) -> Result<T>) -> Result<T> {
    let runtime = new()?;
    let result = runtime.block_on(async { command(Stop::listen()?).await });
    runtime.shutdown_background();
    result
}

/// Ctrl-C and SIGTERM, caught from the moment this is made.
pub(crate) struct Stop {
    #[cfg(unix)]
    signals: [tokio::signal::unix::Signal; 2],
}

#[cfg(unix)]
impl Stop {
    fn listen() -> io::Result<Self> {
        use tokio::signal::unix::{SignalKind, signal};
        Ok(Self { signals: [signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?] })
    }

    pub(crate) async fn requested(&mut self) {
        let [interrupt, terminate] = &mut self.signals;
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    }
}

#[cfg(not(unix))]
impl Stop {
    fn listen() -> io::Result<Self> {
        Ok(Self {})
    }

    pub(crate) async fn requested(&mut self) {
        if tokio::signal::ctrl_c().await.is_err() {
            std::future::pending().await
        }
    }
}
