//! Asking things of the node that holds the lock, from any process. Requests travel through the store.

use std::time::Duration;

use bloomlight_wallet::{Store, StoreError};
use serde::{Deserialize, Serialize};

const SETTING: &str = "requests";

/// How long to wait for a mempool. A node answers on a timer with a mean of 5 s; 98% of replies come by then.
pub const MEMPOOL_WAIT: Duration = Duration::from_secs(20);

/// Something to ask of whichever node runs, now or next. Each includes a fresh catch-up with the peers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Request {
    /// Only catch up.
    Sync,
    /// Also ask for the peers' mempools, and follow them from then on.
    Mempool,
    /// First forget the chain, so as to follow peers that are on a weaker one.
    Reset,
    /// Also estimate a fee rate.
    Fees,
}

/// The receipt for a [`Request`]; see [`Status::has_served`](crate::Status::has_served).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Ticket(u64);

impl Request {
    /// Leaves the request in the store.
    pub fn submit(self, store: &Store) -> Result<Ticket, StoreError> {
        store.update_setting(SETTING, |requests: &mut Requests| {
            requests.newest.0 += 1;
            match self {
                Self::Sync => {}
                Self::Mempool => requests.mempool = Some(requests.newest),
                Self::Reset => requests.reset = Some(requests.newest),
                Self::Fees => requests.fees = Some(requests.newest),
            }
            requests.newest
        })
    }
}

/// The newest ticket, and the newest of each kind that needs more than a catch-up and is still open.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Requests {
    pub(crate) newest: Ticket,
    pub(crate) mempool: Option<Ticket>,
    pub(crate) reset: Option<Ticket>,
    pub(crate) fees: Option<Ticket>,
}

impl Requests {
    pub(crate) fn read(store: &Store) -> Result<Self, StoreError> {
        Ok(store.setting(SETTING)?.unwrap_or_default())
    }

    /// Closes the requests that `done` holds, but none that were made since.
    pub(crate) fn close(store: &Store, done: Self) -> Result<(), StoreError> {
        store.update_setting(SETTING, |open: &mut Self| {
            open.mempool.take_if(|ticket| Some(*ticket) == done.mempool);
            open.reset.take_if(|ticket| Some(*ticket) == done.reset);
            open.fees.take_if(|ticket| Some(*ticket) == done.fees);
        })
    }
}
