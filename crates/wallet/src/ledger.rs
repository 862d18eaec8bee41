//! Changes to the wallet, all inside one SQLite transaction.
//!
//! A change touches only the transaction at hand, the rival spenders of its inputs and their
//! descendants. Among rivals a proof beats everything, our own transaction beats a peer's
//! while the network has it, and otherwise the newcomer wins.

mod announce;
pub(crate) mod blocks;
pub(crate) mod confirm;
pub(crate) mod conflicts;
pub(crate) mod invoicing;
mod presence;
mod record;
pub(crate) mod share;
pub(crate) mod unconfirmed;

use std::collections::BTreeSet;

use serde::Serialize;
use strum::{EnumString, IntoStaticStr};
use utoipa::ToSchema;

pub use self::presence::{PollAnswers, Presence};
pub(crate) use self::record::{OwnedOutput, PENDING_PLACE, Record, spent_by};
use crate::db::event_log::{self, LogPosition};
use crate::db::invoices::{self, InvoiceRow};
use crate::db::outputs::OutputWriter;
use crate::db::proofs::ProofWriter;
use crate::{Event, EventKind, Result, Store};

/// Where a transaction stands.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, ToSchema, EnumString, IntoStaticStr,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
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
    pub(crate) fn is_lost(self) -> bool {
        matches!(self, Self::Replaced | Self::Dropped)
    }

    /// The status as it is written in JSON.
    pub fn name(self) -> &'static str {
        self.into()
    }
}

/// The state of one [`Store::write`], which the rules in this module's children work on.
pub(crate) struct Ledger<'a> {
    pub(crate) store: &'a Store,
    pub(crate) now: i64,
    pub(crate) tip_height: u32,
    /// Where the next event goes.
    next_event: LogPosition,
    pub(crate) outputs: OutputWriter<'a>,
    proofs: ProofWriter<'a>,
    /// The invoices whose payments have changed; `None` spares a wallet without invoices the search.
    outdated_invoices: Option<BTreeSet<InvoiceRow>>,
    /// The height above which this write has taken blocks off the chain.
    fork: Option<u32>,
}

impl<'a> Ledger<'a> {
    pub(crate) fn new(store: &'a Store, least_event_id: u64, now: u64) -> Result<Self> {
        let last = event_log::last_up_to(store, u64::MAX)?;
        Ok(Self {
            store,
            now: now.cast_signed(),
            tip_height: store.tip_height()?,
            next_event: LogPosition {
                id: least_event_id.max(last.id + 1),
                number: last.number + 1,
            },
            outputs: OutputWriter::new(store),
            proofs: ProofWriter::new(store),
            outdated_invoices: invoices::exist(store)?.then(BTreeSet::new),
            fork: None,
        })
    }

    /// Stores what follows from the changes, just before the commit.
    pub(crate) fn finish(mut self) -> Result<()> {
        for row in self.outdated_invoices.take().into_iter().flatten() {
            invoicing::follow(&mut self, row)?;
        }
        self.outputs.finish()
    }

    /// Tells of a change to a transaction, whose outputs must be stored.
    fn emit(&mut self, event: Event) -> Result<()> {
        if let Some(outdated) = &mut self.outdated_invoices {
            outdated.extend(invoices::paid_by(self.store, event.txid)?);
        }
        self.append(event)
    }

    /// Gives `event` its id, and appends it to the log.
    fn append(&mut self, event: Event) -> Result<()> {
        let LogPosition { id, number } = self.next_event;
        self.next_event = LogPosition { id: id + 1, number: number + 1 };
        event_log::insert(self.store, number, &Event { id, ..event })
    }

    /// Appends `event` to the log and, if it `settles`, once more as `Settled`.
    fn emit_settling(&mut self, event: Event, settles: bool) -> Result<()> {
        let settled = settles.then(|| Event { kind: EventKind::Settled, ..event.clone() });
        self.emit(event)?;
        settled.map_or(Ok(()), |settled| self.append(settled))
    }
}

/// The confirmations of a block at `height`.
pub(crate) fn confirmations(height: u32, tip_height: u32) -> u32 {
    tip_height.saturating_sub(height) + 1
}
