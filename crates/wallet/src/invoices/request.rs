//! Making an invoice, once for each order.

use std::time::Duration;

use bitcoin::Amount;
use bitcoin::hex::DisplayHex as _;

use super::stored::{Progress, StoredInvoice};
use super::{Invoice, InvoiceError, InvoiceKey};
use crate::ledger::invoicing;
use crate::spend::SpendError;
use crate::spend::receive::{Handout, Purpose};
use crate::watches::checked_label;
use crate::{MAX_LABEL_BYTES, Store, WatchId, db};

/// The time to pay, unless another is asked for.
pub const DEFAULT_EXPIRY: Duration = Duration::from_hours(1);
/// The longest time to pay.
pub const MAX_EXPIRY: Duration = Duration::from_hours(24 * 366);
/// The longest order, which must also do as a label.
pub const MAX_ORDER_BYTES: usize = MAX_LABEL_BYTES;

/// An order that a wrong encoding has garbled would not be recognised, and so get a second invoice.
pub(super) fn is_valid_order(order: &str) -> bool {
    !order.trim().is_empty()
        && order.len() <= MAX_ORDER_BYTES
        && !order.contains(char::REPLACEMENT_CHARACTER)
}

/// What an invoice is to ask for.
#[derive(Clone, Debug, Default)]
pub struct InvoiceRequest {
    /// The amount.
    pub amount: Amount,
    /// The time to pay, if not [`DEFAULT_EXPIRY`].
    pub expires: Option<Duration>,
    /// The shop's own name for it. The same order again gives the same invoice.
    pub order: Option<String>,
    /// What it is for. The payer sees this.
    pub label: Option<String>,
    /// The descriptor to take its address from, if not the wallet or the only one.
    pub watch: Option<WatchId>,
}

impl InvoiceRequest {
    pub(crate) fn fulfil(&self, store: &Store, now: u64) -> Result<Invoice, InvoiceError> {
        let Self { amount, order, .. } = self;
        let label = checked_label(self.label.as_deref()).map_err(SpendError::from)?;
        let expires = self.expires.unwrap_or(DEFAULT_EXPIRY);
        if expires.as_secs() == 0 || expires > MAX_EXPIRY {
            return Err(InvoiceError::BadExpiry);
        }
        if !order.as_deref().is_none_or(is_valid_order) {
            return Err(InvoiceError::BadOrder);
        }
        if let Some(earlier) = self.earlier(store)? {
            return Ok(earlier);
        }
        let handout = Handout::prepare(store, self.watch, Purpose::Invoice)?;
        store.write(now, |ledger| {
            // Another request for the order may have had the lock first.
            if let Some(earlier) = self.earlier(store)? {
                return Ok(earlier);
            }
            let address = handout.give(store, label.or(order.as_deref()))?.address;
            let least = address.script_pubkey().minimal_non_dust();
            if !(least..=Amount::MAX_MONEY).contains(amount) {
                return Err(InvoiceError::BadAmount { least });
            }
            let invoice = StoredInvoice {
                id: rand::random::<[u8; 8]>().to_lower_hex_string(),
                token: rand::random::<[u8; 16]>().to_lower_hex_string(),
                order: order.clone(),
                label: label.map(str::to_owned),
                address,
                amount: *amount,
                created_at: now,
                expires_at: now + expires.as_secs(),
                created_height: Some(store.locator()?.first().map_or(0, |block| block.height)),
                newest_watch: store.newest_watch()?,
                progress: Progress::default(),
            };
            Ok(invoicing::add(ledger, invoice)?)
        })
    }

    /// The invoice that the order already has.
    fn earlier(&self, store: &Store) -> Result<Option<Invoice>, InvoiceError> {
        let Some(order) = self.order.clone() else { return Ok(None) };
        let Some(found) = db::invoices::find(store, &InvoiceKey::Order(order))? else {
            return Ok(None);
        };
        if let Some(watch) = self.watch
            && !db::invoices::is_of_watch(store, &found.address.script_pubkey(), watch)?
        {
            return Err(InvoiceError::OrderOfOtherWatch { id: found.id });
        }
        if found.amount != self.amount {
            let Invoice { id, amount, .. } = found;
            return Err(InvoiceError::OrderConflict { id, stored: amount, asked: self.amount });
        }
        Ok(Some(found))
    }
}
