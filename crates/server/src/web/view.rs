//! All that a payer is told of an invoice. Its id and order are the shop's own.

use std::fmt::Write as _;

use bloomlight_node::bitcoin::{Address, Amount, Network};
use bloomlight_node::chain::network_name;
use bloomlight_node::wallet::input::PaymentUri;
use bloomlight_node::wallet::{Invoice, InvoiceStatus, PaymentLoss};
use qrcode::{Color, EcLevel, QrCode};
use serde::Serialize;

use super::facts::Facts;

/// A longer URI makes a code too fine for a phone's camera, so its label is left out.
const LONGEST_QR_TEXT: usize = 200;

#[derive(Serialize)]
pub(super) struct View<'a> {
    network: &'static str,
    label: Option<&'a str>,
    address: &'a Address,
    status: InvoiceStatus,
    late: bool,
    amount_sat: Amount,
    /// Confirmed or not.
    paid_sat: u64,
    /// Those of the payment that has the fewest.
    confirmations: u32,
    /// By our clock, since the payer's may be wrong.
    seconds_left: u64,
    loss: Option<PaymentLoss>,
    /// `None` while nothing should be sent.
    request: Option<Request>,
}

impl<'a> View<'a> {
    pub(super) fn new(facts: &'a Facts, network: Network, now: u64) -> Self {
        let invoice = &facts.invoice;
        Self {
            network: network_name(network),
            label: invoice.label.as_deref(),
            address: &invoice.address,
            status: invoice.status,
            late: invoice.late,
            amount_sat: invoice.amount,
            paid_sat: invoice.received.to_sat().saturating_add(invoice.pending.to_sat()),
            confirmations: invoice.payments.iter().map(|it| it.confirmations).min().unwrap_or(0),
            seconds_left: invoice.expires_at.saturating_sub(now),
            loss: facts.loss,
            request: facts.amount_to_ask(now).map(|amount| Request::new(invoice, amount)),
        }
    }
}

#[derive(Serialize)]
struct Request {
    amount_sat: Amount,
    uri: String,
    qr: Option<Qr>,
}

impl Request {
    fn new(invoice: &Invoice, amount: Amount) -> Self {
        let bare = PaymentUri { amount: Some(amount), ..invoice.address.clone().into() };
        let uri = PaymentUri { label: invoice.label.clone(), ..bare.clone() }.to_string();
        let qr =
            if uri.len() > LONGEST_QR_TEXT { Qr::new(&bare.to_string()) } else { Qr::new(&uri) };
        Self { amount_sat: amount, uri, qr }
    }
}

#[derive(Serialize)]
struct Qr {
    /// In modules, without the margin.
    width: usize,
    /// The dark modules, as an SVG path.
    path: String,
}

impl Qr {
    fn new(text: &str) -> Option<Self> {
        let code = QrCode::with_error_correction_level(text, EcLevel::M).ok()?;
        let (width, mut path) = (code.width(), String::new());
        for (place, _) in code.to_colors().iter().enumerate().filter(|(_, it)| **it == Color::Dark)
        {
            write!(path, "M{} {}h1v1h-1z", place % width, place / width).ok()?;
        }
        Some(Self { width, path })
    }
}
