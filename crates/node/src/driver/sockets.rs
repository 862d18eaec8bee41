//! The thread that all sockets run on.
//!
//! A node sends each filtered block by itself, and being woken for each costs more than verifying
//! it. So while answers are streaming in, this thread naps instead of waiting on the sockets.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::runtime;
use tokio::sync::oneshot;
use tokio::task::AbortHandle;

use crate::Error;

/// Well below the least work that a peer is given to go on with.
const NAP: Duration = Duration::from_micros(900);

/// Dropping it ends the thread and closes its sockets.
pub(super) struct Sockets {
    runtime: runtime::Handle,
    stream: Stream,
    _stop: oneshot::Sender<()>,
}

/// Lets a connection say that more answers are right behind those that it has read.
#[derive(Clone, Default)]
pub(super) struct Stream(Arc<AtomicBool>);

impl Stream {
    pub(super) fn expect_more(&self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

impl Sockets {
    pub(super) fn start() -> Result<Self, Error> {
        let stream = Stream::default();
        let Stream(is_streaming) = stream.clone();
        let nap = move || {
            if is_streaming.swap(false, Ordering::Relaxed) {
                std::thread::sleep(NAP);
            }
        };
        let runtime =
            runtime::Builder::new_current_thread().enable_all().on_thread_park(nap).build();
        let runtime = runtime.map_err(|_| Error::Stopped)?;
        let (stop, stopped) = oneshot::channel();
        let sockets = Self { runtime: runtime.handle().clone(), stream, _stop: stop };
        let run = move || {
            runtime.block_on(stopped).ok();
            // A name look-up cannot be cancelled, and is not worth waiting for.
            runtime.shutdown_background();
        };
        std::thread::Builder::new()
            .name("bloomlight-net".into())
            .spawn(run)
            .map_err(|_| Error::Stopped)?;
        Ok(sockets)
    }

    pub(super) fn spawn<F: Future<Output = ()> + Send + 'static>(
        &self,
        task: impl FnOnce(Stream) -> F,
    ) -> AbortHandle {
        self.runtime.spawn(task(self.stream.clone())).abort_handle()
    }
}
