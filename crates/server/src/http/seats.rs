//! Who may keep a connection.
//!
//! A connection is a visitor's unless its latest request had the token. Anyone may take a free
//! seat. When none is left, the visitor who asked longest ago gives way, so that visitors can
//! never keep the token's bearers below their share. An open checkout page just connects again.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};

/// What visitors keep, however busy the API is.
const VISITOR_SEATS: usize = 256;

pub(super) struct Seats {
    free: Arc<Semaphore>,
    visitors: Arc<Visitors>,
}

impl Seats {
    pub(super) fn new(for_bearers: usize) -> Self {
        let free = Arc::new(Semaphore::new(for_bearers + VISITOR_SEATS));
        Self { free, visitors: Arc::default() }
    }

    /// Waits only while the token's bearers have their whole share.
    pub(super) async fn take(&self) -> Option<Arc<Seat>> {
        if self.free.available_permits() == 0 {
            self.visitors.dismiss_one();
        }
        let seat = Seat {
            _permit: Arc::clone(&self.free).acquire_owned().await.ok()?,
            visitors: Arc::clone(&self.visitors),
            turn: AtomicU64::new(0),
            dismissal: Arc::default(),
        };
        seat.mark_visitor();
        Some(Arc::new(seat))
    }
}

/// How to dismiss each visitor, by turn. Turns count from 1.
#[derive(Default)]
struct Visitors {
    queue: Mutex<BTreeMap<u64, Arc<Notify>>>,
    last_turn: AtomicU64,
}

impl Visitors {
    fn queue(&self) -> MutexGuard<'_, BTreeMap<u64, Arc<Notify>>> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn join(&self, dismissal: Arc<Notify>) -> u64 {
        let turn = self.last_turn.fetch_add(1, Ordering::Relaxed) + 1;
        self.queue().insert(turn, dismissal);
        turn
    }

    fn dismiss_one(&self) {
        let mut queue = self.queue();
        if queue.len() > VISITOR_SEATS
            && let Some((_, dismissal)) = queue.pop_first()
        {
            dismissal.notify_one();
        }
    }
}

/// One connection's right to stay open.
pub(super) struct Seat {
    _permit: OwnedSemaphorePermit,
    visitors: Arc<Visitors>,
    turn: AtomicU64,
    dismissal: Arc<Notify>,
}

impl Seat {
    /// Puts it at the back of the visitors' queue.
    pub(super) fn mark_visitor(&self) {
        self.leave_queue();
        self.turn.store(self.visitors.join(Arc::clone(&self.dismissal)), Ordering::Relaxed);
    }

    /// It cannot be dismissed from now on.
    pub(super) fn leave_queue(&self) {
        self.visitors.queue().remove(&self.turn.load(Ordering::Relaxed));
    }

    pub(super) async fn dismissed(&self) {
        self.dismissal.notified().await;
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.leave_queue();
    }
}
