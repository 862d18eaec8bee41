//! The store, shared between the machine and the one commit that may be under way.
//!
//! Whoever needs the store meanwhile waits for that commit, or makes it if nobody has begun to, so
//! the store is always seen in the order in which things were decided.

use std::fmt;
use std::ops::Deref;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use bloomlight_wallet::{Store, StoreError};

use super::commit::{Changes, Outcome};

/// A write to the store that can be made on another thread.
pub struct Commit(Weak<Mutex<Slot>>);

impl Commit {
    /// Makes the write, unless the machine has had to make it itself, or is gone.
    pub fn run(self) {
        if let Some(slot) = self.0.upgrade() {
            drop(SharedStore(slot).lock());
        }
    }
}

impl fmt::Debug for Commit {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Commit").finish_non_exhaustive()
    }
}

pub(in crate::machine) struct SharedStore(Arc<Mutex<Slot>>);

struct Slot {
    store: Store,
    waiting: Option<Changes>,
    outcome: Option<Result<Outcome, StoreError>>,
}

impl SharedStore {
    pub(super) fn new(store: Store) -> Self {
        Self(Arc::new(Mutex::new(Slot { store, waiting: None, outcome: None })))
    }

    /// The store, after waiting for the outstanding commit or making it.
    pub(in crate::machine) fn lock(&self) -> StoreGuard<'_> {
        let mut slot = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(changes) = slot.waiting.take() {
            slot.outcome = Some(changes.write(&slot.store));
        }
        StoreGuard(slot)
    }

    /// Leaves `changes` to be written by the returned commit, or by whoever needs the store first.
    pub(super) fn submit(&self, changes: Changes) -> Commit {
        self.lock().0.waiting = Some(changes);
        Commit(Arc::downgrade(&self.0))
    }

    /// What came of the last changes, or `None` if the thread that was writing them has panicked.
    pub(super) fn take_outcome(&self) -> Option<Result<Outcome, StoreError>> {
        self.lock().0.outcome.take()
    }

    /// Gives up the store without making a commit that is waiting. `None` while one is being made.
    pub(in crate::machine) fn into_inner(self) -> Option<Store> {
        Some(Arc::into_inner(self.0)?.into_inner().ok()?.store)
    }
}

pub(in crate::machine) struct StoreGuard<'a>(MutexGuard<'a, Slot>);

impl Deref for StoreGuard<'_> {
    type Target = Store;

    fn deref(&self) -> &Store {
        &self.0.store
    }
}
