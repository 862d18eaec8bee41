//! Invoices: an address, an amount and a deadline, and what has been paid towards them.

pub(crate) mod credit;
pub(crate) mod import;
pub(crate) mod log;
mod request;
pub(crate) mod stored;

use bitcoin::{Address, Amount, Txid};
use serde::{Deserialize, Serialize};
use strum::{EnumString, IntoStaticStr, VariantNames};
use utoipa::ToSchema;

pub use self::import::{ImportRefusal, InvoiceImport, RefusedInvoice};
pub use self::log::{InvoiceLog, LogFlaw};
pub use self::request::{DEFAULT_EXPIRY, InvoiceRequest, MAX_EXPIRY, MAX_ORDER_BYTES};
use crate::StoreError;
use crate::spend::SpendError;

/// What an invoice's `checkout_path` starts with. Its token follows.
pub const CHECKOUT_PREFIX: &str = "/pay/";

/// A request for a payment, and how it stands.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Invoice {
    /// A random name, which a restored backup never gives to another invoice.
    pub id: String,
    /// The shop's own name for it.
    pub order: Option<String>,
    /// What it is for. The payer sees this.
    pub label: Option<String>,
    /// Where to pay. No other invoice has it.
    #[serde(deserialize_with = "crate::events::stored_address")]
    #[schema(value_type = String)]
    pub address: Address,
    /// The address, the amount and the label as a BIP21 URI.
    pub uri: String,
    /// What is asked for.
    #[serde(rename = "amount_sat")]
    #[schema(value_type = u64)]
    pub amount: Amount,
    /// The sum of its confirmed payments, late ones included.
    #[serde(rename = "received_sat")]
    #[schema(value_type = u64)]
    pub received: Amount,
    /// The sum of its unconfirmed payments, late ones included.
    #[serde(rename = "pending_sat")]
    #[schema(value_type = u64)]
    pub pending: Amount,
    /// How it stands.
    pub status: InvoiceStatus,
    /// Whether it is expired and has a late payment.
    pub late: bool,
    /// When it was made, in Unix seconds.
    pub created_at: u64,
    /// The last second in which a payment is in time.
    pub expires_at: u64,
    /// Its pending and confirmed payments, oldest first, up to 100.
    pub payments: Vec<InvoicePayment>,
    /// The path of its checkout page, which cannot be guessed.
    pub checkout_path: String,
    /// The event that told its last change. Of two copies, the newer has the higher id.
    pub event_id: u64,
}

impl Invoice {
    /// What is still to be paid, counting unconfirmed payments.
    pub fn due(&self) -> Amount {
        let rest = self.amount.checked_sub(self.received);
        rest.and_then(|rest| rest.checked_sub(self.pending)).unwrap_or_default()
    }
}

/// How an invoice stands. It can go back, when a payment is cancelled or loses its block.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Hash,
    Serialize,
    Deserialize,
    ToSchema,
    EnumString,
    IntoStaticStr,
    VariantNames,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum InvoiceStatus {
    /// Not fully paid, and there may still be time.
    New,
    /// Fully paid in time, but not yet with the configured number of confirmations.
    Processing,
    /// Fully paid in time, with those confirmations.
    Settled,
    /// Not fully paid in time.
    Expired,
}

impl InvoiceStatus {
    /// The status as it is written in JSON.
    pub fn name(self) -> &'static str {
        self.into()
    }
}

/// What one transaction pays to an invoice.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct InvoicePayment {
    /// The transaction.
    #[schema(value_type = String)]
    pub txid: Txid,
    /// The sum of its outputs to the invoice's address.
    #[serde(rename = "value_sat")]
    #[schema(value_type = u64)]
    pub value: Amount,
    /// The height of its block, or `None` while pending.
    pub height: Option<u32>,
    /// Zero while pending.
    pub confirmations: u32,
    /// Whether it has reached the configured number of confirmations.
    pub settled: bool,
    /// When we learned of it, or its block's timestamp if that is earlier, in Unix seconds.
    pub first_seen: u64,
    /// Whether any of it came too late. A fee bump is as timely as what it replaces.
    pub late: bool,
}

/// Why a payment to an address no longer counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum PaymentLoss {
    /// A rival that pays the address nothing took its place.
    Cancelled,
    /// The peers forgot it. It can still confirm.
    Dropped,
}

/// A way to find one invoice.
#[derive(Clone, Debug)]
pub enum InvoiceKey {
    /// Its id.
    Id(String),
    /// Its order.
    Order(String),
    /// What follows [`CHECKOUT_PREFIX`] in its `checkout_path`.
    CheckoutToken(String),
}

/// Which invoices to list.
#[derive(Clone, Debug, Default)]
pub struct InvoicePage {
    /// Only those that stand so.
    pub status: Option<InvoiceStatus>,
    /// Only those that are older than the one with this id.
    pub after: Option<String>,
    /// At most so many.
    pub limit: Option<u32>,
}

/// Why an invoice could not be made or found.
#[derive(Debug, thiserror::Error, IntoStaticStr, VariantNames)]
#[strum(serialize_all = "snake_case")]
pub enum InvoiceError {
    /// Nothing has that key.
    #[error("there is no such invoice")]
    UnknownInvoice,
    /// The order already has an invoice, for another amount.
    #[error("that order already has invoice {id}, for {} sat and not {} sat", stored.to_sat(), asked.to_sat())]
    OrderConflict {
        /// That invoice.
        id: String,
        /// Its amount.
        stored: Amount,
        /// The amount that was asked for now.
        asked: Amount,
    },
    /// The order already has an invoice, whose address is not the named watch's.
    #[error("that order already has invoice {id}, at an address of another watch")]
    #[strum(serialize = "order_conflict")]
    OrderOfOtherWatch {
        /// That invoice.
        id: String,
    },
    /// The order is blank, has a character that could not be decoded, or passes [`MAX_ORDER_BYTES`].
    #[error(
        "an order must not be blank, garbled by a wrong encoding, or longer than {MAX_ORDER_BYTES} bytes"
    )]
    BadOrder,
    /// Nodes would not relay the payment, or there are not so many bitcoins.
    #[error("an invoice's amount must be between {} sat and 21 million bitcoins", least.to_sat())]
    BadAmount {
        /// The least that can be paid to its address.
        least: Amount,
    },
    /// The time to pay is under a second, or passes [`MAX_EXPIRY`].
    #[error("an invoice must expire after between a second and a year")]
    BadExpiry,
    /// No address could be handed out, or the store failed.
    #[error(transparent)]
    #[strum(transparent)]
    Spend(#[from] SpendError),
}

impl From<StoreError> for InvoiceError {
    fn from(error: StoreError) -> Self {
        Self::Spend(error.into())
    }
}
