//! Keeping invoices in step with the ledger.
//!
//! Each change to a transaction is an event, and marks the invoices that the transaction pays.
//! Those are worked out again once, at the end of the write, so a replacement is a single step.

use bitcoin::Txid;
use bitcoin::hashes::Hash as _;

use super::Ledger;
use crate::db::invoices::{self, InvoiceRow};
use crate::invoices::log::LoggedInvoice;
use crate::invoices::stored::{Occasion, StoredInvoice};
use crate::{Event, EventKind, Invoice, Result, db};

/// Stores a new invoice, as it stands with the transactions that pay it.
pub(crate) fn add(ledger: &mut Ledger<'_>, mut invoice: StoredInvoice) -> Result<Invoice> {
    work_out(ledger, &mut invoice)?;
    invoice.progress.event_id = ledger.next_event.id;
    invoices::insert(ledger.store, &invoice)?;
    let shown = invoice.shown(ledger.tip_height);
    announce(ledger, shown.clone())?;
    Ok(shown)
}

/// Works out the invoice in `row` from the transactions that pay it.
pub(super) fn follow(ledger: &mut Ledger<'_>, row: InvoiceRow) -> Result<()> {
    update(ledger, row, work_out)
}

/// Gives the invoice in `row` what a log says of its payments.
pub(crate) fn recall(
    ledger: &mut Ledger<'_>,
    row: InvoiceRow,
    logged: &LoggedInvoice,
) -> Result<()> {
    update(ledger, row, |ledger, invoice| {
        invoice.recall(logged);
        work_out(ledger, invoice)
    })
}

/// Notes that the network lacks the payments that only a log shows for the invoice in `row`.
pub(crate) fn forget_logged(ledger: &mut Ledger<'_>, row: InvoiceRow) -> Result<()> {
    update(ledger, row, |_, invoice| {
        invoice.forget_logged();
        Ok(())
    })
}

/// Notes that the invoice in `row` can no longer be paid in time.
pub(crate) fn close(ledger: &mut Ledger<'_>, row: InvoiceRow) -> Result<()> {
    update(ledger, row, |_, invoice| {
        invoice.progress.is_overdue = true;
        Ok(())
    })
}

fn work_out(ledger: &Ledger<'_>, invoice: &mut StoredInvoice) -> Result<()> {
    let (store, now, fork) = (ledger.store, ledger.now.cast_unsigned(), ledger.fork);
    let occasion = Occasion { now, chain_time: db::wallet::tip(store)?.time, fork };
    invoice.follow(&invoices::paying(store, invoice)?, occasion);
    Ok(())
}

fn update(
    ledger: &mut Ledger<'_>,
    row: InvoiceRow,
    change: impl FnOnce(&Ledger<'_>, &mut StoredInvoice) -> Result<()>,
) -> Result<()> {
    let mut invoice = invoices::at(ledger.store, row)?;
    let before = invoice.shown(ledger.tip_height);
    change(ledger, &mut invoice)?;
    let after = invoice.shown(ledger.tip_height);
    if after != before {
        let event_id = ledger.next_event.id;
        invoice.progress.event_id = event_id;
        announce(ledger, Invoice { event_id, ..after })?;
    }
    invoices::save_progress(ledger.store, row, &invoice)
}

/// The event has every field of a transaction's, empty, so that a consumer which knows no
/// invoices finds nothing missing and nothing to count.
fn announce(ledger: &mut Ledger<'_>, invoice: Invoice) -> Result<()> {
    ledger.append(Event {
        id: 0,
        kind: EventKind::Invoice,
        time: Some(ledger.now.cast_unsigned()),
        invoice: Some(Box::new(invoice)),
        txid: Txid::all_zeros(),
        net_sat: 0,
        returned_sat: 0,
        height: None,
        block_hash: None,
        confirmations: 0,
        historical: false,
        complete: true,
        correction: false,
        queued: false,
        outputs: Vec::new(),
        replaced_by: None,
        still_paid: None,
        replaces: Vec::new(),
    })
}
