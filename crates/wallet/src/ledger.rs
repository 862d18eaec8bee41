//! Changes to the wallet, all inside one SQLite transaction.
//!
//! A change touches only the transaction at hand, the rival spenders of its inputs and their
//! descendants. Among rivals a proof beats everything, our own transaction beats a peer's
//! while the network has it, and otherwise the newcomer wins.

mod announce;
mod blocks;
mod confirm;
mod conflicts;
mod presence;
mod record;
mod share;
mod unconfirmed;

use std::sync::Arc;

use serde::Serialize;

pub use self::presence::{PollAnswers, Presence};
pub(crate) use self::record::{OwnedOutput, PENDING_PLACE, Record, spent_by};
pub use self::unconfirmed::Relayed;
use crate::db::EventLog;
use crate::proof::SharedProof;
use crate::{Store, StoreError};

/// Where a transaction stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum TxStatus {
    /// Unconfirmed, with no known rival ahead of it.
    Pending,
    /// Proved into the best chain.
    Confirmed,
    /// Displaced by a rival.
    Replaced,
    /// Forgotten by the network, or abandoned.
    Dropped,
}

impl TxStatus {
    /// The status as it is written in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Confirmed => "confirmed",
            Self::Replaced => "replaced",
            Self::Dropped => "dropped",
        }
    }
}

impl rusqlite::ToSql for TxStatus {
    fn to_sql(&self, target: rusqlite::types::Assign) -> rusqlite::Result<()> {
        self.name().to_sql(target)
    }
}

impl rusqlite::types::FromSql for TxStatus {
    fn column_result(value: rusqlite::types::ValueRef<'_>) -> rusqlite::types::FromSqlResult<Self> {
        let name = value.as_str()?;
        [Self::Confirmed, Self::Pending, Self::Replaced, Self::Dropped]
            .into_iter()
            .find(|status| status.name() == name)
            .ok_or(rusqlite::types::FromSqlError::InvalidType)
    }
}

/// Write access to a [`Store`], lent by [`Store::write`].
#[derive(Debug)]
pub struct Ledger<'a> {
    pub(crate) store: &'a Store,
    pub(crate) now: i64,
    pub(crate) tip_height: u32,
    events: EventLog,
    pub(crate) pending_changed: bool,
    /// What is to be added to the stored sum of unspent outputs.
    unspent_change: i64,
    /// The proofs stored for the block at hand, with their rows: one for each answer about it.
    block_proofs: Vec<(Arc<SharedProof>, i64)>,
}

impl<'a> Ledger<'a> {
    pub(crate) fn new(store: &'a Store, now: u64) -> Result<Self, StoreError> {
        Ok(Self {
            store,
            now: now.cast_signed(),
            tip_height: store.tip_height()?,
            events: EventLog::read(store, store.least_event_id)?,
            pending_changed: false,
            unspent_change: 0,
            block_proofs: Vec::new(),
        })
    }

    /// Stores what was kept in memory, just before the commit.
    pub(crate) fn finish(self) -> Result<(), StoreError> {
        self.store
            .run(
                "UPDATE wallet SET unspent_sat = unspent_sat + ?1 WHERE ?1 != 0",
                [self.unspent_change],
            )
            .map(drop)
    }

    /// Whether [`Store::pending`] has changed in this transaction.
    pub fn pending_changed(&self) -> bool {
        self.pending_changed
    }
}

/// The confirmations of a block at `height`.
pub(crate) fn confirmations(height: u32, tip_height: u32) -> u32 {
    tip_height.saturating_sub(height) + 1
}
