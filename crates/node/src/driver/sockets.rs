//! The thread that all sockets run on.
//!
//! A node sends each filtered block by itself, and being woken for each costs more than verifying
//! it. So while answers are streaming in, this thread naps instead of waiting on the sockets.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use bloomlight_p2p::Incoming;
use tokio::runtime;
use tokio::sync::oneshot;
use tokio::task::AbortHandle;

use crate::Error;

/// Well below the least work that a peer is given to go on with, in blocks and in compact filters.
const BLOCK_NAP: Duration = Duration::from_micros(900);
const FILTER_NAP: Duration = Duration::from_millis(3);
/// A young connection has been asked for little, so it allows only this fraction of its age.
const AGE_PER_NAP: u32 = 100;
/// With more than this to read at once, a long nap would leave the peer waiting for room.
const TRICKLE_BYTES: usize = 32 << 10;

/// Dropping it ends the thread and closes its sockets.
pub(super) struct Sockets {
    runtime: runtime::Handle,
    nap: Nap,
    _stop: oneshot::Sender<()>,
}

/// The nap that the connections allow before they are read again.
#[derive(Clone, Default)]
pub(super) struct Nap(Arc<Mutex<Option<Duration>>>);

impl Nap {
    /// Each request ends with a pong, so a batch that ends with an answer has more right behind it.
    pub(super) fn allow_after(&self, batch: &[Incoming], bytes: usize, age: Duration) {
        let allowed = match batch.last() {
            Some(Incoming::Filter(_)) if bytes < TRICKLE_BYTES => FILTER_NAP,
            Some(Incoming::Filter(_) | Incoming::FilteredBlock(_) | Incoming::Block(_)) => {
                BLOCK_NAP
            }
            _ => return,
        };
        let allowed = allowed.min(age / AGE_PER_NAP);
        let mut nap = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        *nap = Some(nap.map_or(allowed, |nap| nap.min(allowed)));
    }

    fn sleep(&self) {
        let nap = self.0.lock().unwrap_or_else(PoisonError::into_inner).take();
        nap.into_iter().for_each(std::thread::sleep);
    }
}

impl Sockets {
    pub(super) fn start() -> Result<Self, Error> {
        let nap = Nap::default();
        let allowed = nap.clone();
        let runtime = runtime::Builder::new_current_thread()
            .enable_all()
            .on_thread_park(move || allowed.sleep())
            .build();
        let runtime = runtime.map_err(Error::Start)?;
        let (stop, stopped) = oneshot::channel();
        let sockets = Self { runtime: runtime.handle().clone(), nap, _stop: stop };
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

    pub(super) fn spawn<F: Future<Output = ()> + Send + 'static>(
        &self,
        task: impl FnOnce(Nap) -> F,
    ) -> AbortHandle {
        self.runtime.spawn(task(self.nap.clone())).abort_handle()
    }
}
