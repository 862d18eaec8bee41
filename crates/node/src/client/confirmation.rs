//! Waiting for one transaction to confirm.

use bitcoin::Transaction;
use bloomlight_wallet::input::TxRef;
use bloomlight_wallet::{LookupError, Store, TxDetails, TxStatus};

use super::Selection;
use crate::{Error, Request, Status, Ticket};

/// The state of one such wait.
pub(super) struct Confirmation {
    reference: TxRef,
    depth: u32,
    ticket: Ticket,
    /// The transaction, once it was found. A replacement that loses is not stored for good.
    known: Option<Transaction>,
    has_looked: bool,
}

impl Confirmation {
    pub(super) fn start(store: &Store, reference: TxRef, depth: u32) -> Result<Self, Error> {
        let ticket = Request::Mempool.submit(store)?;
        Ok(Self { reference, depth, ticket, known: None, has_looked: false })
    }

    /// The transaction if it is deep enough, once the node of `status` has heard from its peers.
    pub(super) fn look(
        &mut self,
        store: &Store,
        status: &Status,
    ) -> Result<Option<TxDetails>, Error> {
        if status.at_tip < self.ticket {
            return Ok(None);
        }
        let found = match Selection::Mine.transaction(store, &self.reference) {
            // It may yet arrive, or be found by a scan that is under way.
            Err(Error::Lookup(LookupError::UnknownTransaction))
                if self.reference.whole().is_some() || !status.synced =>
            {
                None
            }
            found => Some(found?),
        };
        if !std::mem::replace(&mut self.has_looked, true) && found.is_none() {
            tracing::warn!(
                "the transaction is not known yet, and will be only if it touches a watch"
            );
        }
        if let Some(TxDetails { entry, raw, .. }) = &found {
            (self.reference, self.known) = (entry.txid.into(), Some(raw.clone()));
            if matches!(entry.status, TxStatus::Pending | TxStatus::Confirmed) && !entry.queued {
                let is_deep = entry.confirmations >= self.depth;
                return Ok(found.filter(|_| is_deep));
            }
        }
        match &self.known {
            Some(lost) if store.is_decided(lost)? => {
                Err(Error::Replaced(found.and_then(|found| found.entry.replaced_by)))
            }
            _ => Ok(None),
        }
    }
}
