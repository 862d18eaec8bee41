//! What a checkout page rests on.

use bloomlight_node::Error;
use bloomlight_node::bitcoin::Amount;
use bloomlight_node::wallet::{Invoice, InvoiceKey, InvoiceStatus, PaymentLoss, Store};

#[derive(PartialEq)]
pub(super) struct Facts {
    pub(super) invoice: Invoice,
    pub(super) loss: Option<PaymentLoss>,
    /// Whether a payment to it would be seen. If not, it may be paid already.
    is_followed: bool,
}

impl Facts {
    pub(super) fn read(
        store: &Store,
        key: &InvoiceKey,
        hears_since: Option<u64>,
    ) -> Result<Self, Error> {
        let invoice = store.invoice(key)?;
        let script = invoice.address.script_pubkey();
        // These matter only while money is asked for, so elsewhere they must make no news.
        let is_new = invoice.status == InvoiceStatus::New;
        let loss = if is_new { store.payment_loss(&script)? } else { None };
        let is_heard = hears_since.is_some_and(|since| since <= invoice.created_at);
        let is_followed = is_new && is_heard && store.is_searched_for(&invoice)?;
        Ok(Self { invoice, loss, is_followed })
    }

    /// Whether there is still time to pay it.
    pub(super) fn is_open(&self, now: u64) -> bool {
        self.invoice.status == InvoiceStatus::New && now < self.invoice.expires_at
    }

    /// What is still due, raised to the least that a node would relay.
    pub(super) fn amount_to_ask(&self, now: u64) -> Option<Amount> {
        let least = self.invoice.address.script_pubkey().minimal_non_dust();
        (self.is_open(now) && self.is_followed).then(|| self.invoice.due().max(least))
    }
}
