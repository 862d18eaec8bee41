//! Reading back the invoices that were told to a shop, which may be newer than any backup.

use std::cmp::Reverse;
use std::collections::HashMap;

use serde::Deserialize as _;
use serde_json::{Deserializer, Value};

use super::{Invoice, InvoicePayment};

/// The invoices in a run of JSON values: events, invoices, or lists of them.
#[derive(Debug, Default)]
pub struct InvoiceLog {
    invoices: Vec<LoggedInvoice>,
    places: HashMap<String, usize>,
    flaws: Vec<LogFlaw>,
}

/// All that a log says of one invoice.
#[derive(Debug)]
pub(crate) struct LoggedInvoice {
    /// Any of its states, for what they all share.
    pub(super) terms: Invoice,
    /// Newest first, once the log has been taken apart.
    pub(super) states: Vec<LoggedState>,
}

#[derive(Debug)]
pub(super) struct LoggedState {
    pub(super) event_id: u64,
    pub(super) payments: Vec<InvoicePayment>,
}

/// A part of a log that was left out.
#[derive(Debug, thiserror::Error)]
pub enum LogFlaw {
    /// This line, counted from 1, starts no whole JSON value.
    #[error("line {0} is not whole JSON")]
    NotJson(usize),
    /// The value that starts on this line has an invoice with a bad field.
    #[error("line {0} has a damaged invoice: {1}")]
    BadInvoice(usize, serde_json::Error),
}

impl InvoiceLog {
    /// Reads what it can of `text`, since the crash that calls for a log may have cut a line of it short.
    pub fn parse(text: &str) -> Self {
        let (mut log, mut rest, mut line) = (Self::default(), text, 1);
        loop {
            let start = rest.trim_start();
            line += rest[..rest.len() - start.len()].matches('\n').count();
            let mut values = Deserializer::from_str(start).into_iter();
            let length = match values.next() {
                None => return log,
                Some(Ok(value)) => {
                    log.take(&value, line);
                    values.byte_offset()
                }
                Some(Err(_)) => {
                    log.flaws.push(LogFlaw::NotJson(line));
                    start.find('\n').unwrap_or(start.len())
                }
            };
            line += start[..length].matches('\n').count();
            rest = &start[length..];
        }
    }

    /// Whether it holds no invoice.
    pub fn is_empty(&self) -> bool {
        self.invoices.is_empty()
    }

    /// What was left out, in order.
    pub fn flaws(&self) -> &[LogFlaw] {
        &self.flaws
    }

    pub(super) fn into_oldest_first(mut self) -> Vec<LoggedInvoice> {
        self.invoices.sort_by_key(|invoice| invoice.terms.created_at);
        for LoggedInvoice { states, .. } in &mut self.invoices {
            // Logs may have been joined in any order.
            states.sort_by_key(|state| Reverse(state.event_id));
        }
        self.invoices
    }

    fn take(&mut self, value: &Value, line: usize) {
        if let Some(list) = value.as_array() {
            return list.iter().for_each(|value| self.take(value, line));
        }
        let is_bare = value.get("checkout_path").is_some();
        match Option::<Invoice>::deserialize(if is_bare { value } else { &value["invoice"] }) {
            Ok(Some(invoice)) => self.add(invoice),
            Ok(None) => {}
            Err(cause) => self.flaws.push(LogFlaw::BadInvoice(line, cause)),
        }
    }

    fn add(&mut self, mut invoice: Invoice) {
        let payments = std::mem::take(&mut invoice.payments);
        let state = LoggedState { event_id: invoice.event_id, payments };
        let place = *self.places.entry(invoice.id.clone()).or_insert_with(|| {
            self.invoices.push(LoggedInvoice { terms: invoice, states: Vec::new() });
            self.invoices.len() - 1
        });
        self.invoices[place].states.push(state);
    }
}
