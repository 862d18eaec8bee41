//! Changes to the wallet, all inside one SQLite transaction.
//!
//! A change touches only the transaction at hand, the rival spenders of its inputs and their
//! descendants. Among rivals a proof beats everything, our own transaction beats a peer's
//! while the network has it, and otherwise the newcomer wins.

mod announce;
pub(crate) mod blocks;
pub(crate) mod confirm;
pub(crate) mod conflicts;
mod presence;
mod record;
pub(crate) mod share;
pub(crate) mod unconfirmed;

use serde::Serialize;

pub use self::presence::{PollAnswers, Presence};
pub(crate) use self::record::{OwnedOutput, PENDING_PLACE, Record, spent_by};
use crate::db::event_log::EventLog;
use crate::db::outputs::OutputWriter;
use crate::db::proofs::ProofWriter;
use crate::{Result, Store};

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

/// The state of one [`Store::write`], which the rules in this module's children work on.
pub(crate) struct Ledger<'a> {
    pub(crate) store: &'a Store,
    pub(crate) now: i64,
    pub(crate) tip_height: u32,
    events: EventLog,
    pub(crate) outputs: OutputWriter<'a>,
    proofs: ProofWriter<'a>,
}

impl<'a> Ledger<'a> {
    pub(crate) fn new(store: &'a Store, now: u64) -> Result<Self> {
        Ok(Self {
            store,
            now: now.cast_signed(),
            tip_height: store.tip_height()?,
            events: EventLog::read(store, store.least_event_id)?,
            outputs: OutputWriter::new(store),
            proofs: ProofWriter::new(store),
        })
    }

    /// Stores what was kept in memory, just before the commit.
    pub(crate) fn finish(self) -> Result<()> {
        self.outputs.finish()
    }
}

/// The confirmations of a block at `height`.
pub(crate) fn confirmations(height: u32, tip_height: u32) -> u32 {
    tip_height.saturating_sub(height) + 1
}
