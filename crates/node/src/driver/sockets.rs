//! The thread that all sockets run on.

use tokio::runtime;
use tokio::sync::oneshot;
use tokio::task::AbortHandle;

use crate::Error;

/// Dropping it ends the thread and closes its sockets.
pub(super) struct Sockets {
    runtime: runtime::Handle,
    _stop: oneshot::Sender<()>,
}

impl Sockets {
    pub(super) fn start() -> Result<Self, Error> {
        let runtime =
            runtime::Builder::new_current_thread().enable_all().build().map_err(Error::Start)?;
        let (stop, stopped) = oneshot::channel();
        let sockets = Self { runtime: runtime.handle().clone(), _stop: stop };
        let run = move || {
            runtime.block_on(stopped).ok();
            // A name look-up cannot be cancelled, and is not worth waiting for.
            runtime.shutdown_background();
        };
        std::thread::Builder::new()
            .name("bloomlight-net".into())
            .spawn(run)
            .map_err(Error::Start)?;
        Ok(sockets)
    }

    pub(super) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) -> AbortHandle {
        self.runtime.spawn(task).abort_handle()
    }
}
