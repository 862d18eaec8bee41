//! Reading back the invoices that were told to a shop, which may be newer than any backup.

use std::collections::HashMap;

use serde::Deserialize as _;
use serde_json::{Deserializer, Value};

use super::{Invoice, InvoiceStatus};

/// The invoices in a run of JSON values: events, invoices, or lists of them.
#[derive(Debug, Default)]
pub struct InvoiceLog {
    /// Each has the payments of all its states, and is expired if one of them was.
    invoices: Vec<Invoice>,
    places: HashMap<String, usize>,
    unreadable_lines: Vec<usize>,
}

impl InvoiceLog {
    /// Reads what it can of `text`, since the crash that calls for a log may have cut a line of it short.
    pub fn parse(text: &str) -> Self {
        let (mut log, mut rest, mut line) = (Self::default(), text, 1);
        loop {
            let start = rest.trim_start();
            line += rest[..rest.len() - start.len()].matches('\n').count();
            let mut values = Deserializer::from_str(start).into_iter();
            let Some(value) = values.next() else { break };
            let length = if value.and_then(|value| log.take(&value)).is_ok() {
                values.byte_offset()
            } else {
                log.unreadable_lines.push(line);
                start.find('\n').unwrap_or(start.len())
            };
            line += start[..length].matches('\n').count();
            rest = &start[length..];
        }
        log
    }

    /// Whether it holds no invoice.
    pub fn is_empty(&self) -> bool {
        self.invoices.is_empty()
    }

    /// The lines, counted from 1, that start neither a whole invoice nor other JSON.
    pub fn unreadable_lines(&self) -> &[usize] {
        &self.unreadable_lines
    }

    pub(super) fn into_oldest_first(mut self) -> Vec<Invoice> {
        self.invoices.sort_by_key(|invoice| invoice.created_at);
        self.invoices
    }

    fn take(&mut self, value: &Value) -> serde_json::Result<()> {
        if let Some(list) = value.as_array() {
            return list.iter().try_for_each(|value| self.take(value));
        }
        let is_bare = value.get("checkout_path").is_some();
        let found = if is_bare { value } else { &value["invoice"] };
        if let Some(invoice) = Option::<Invoice>::deserialize(found)? {
            self.merge(invoice);
        }
        Ok(())
    }

    fn merge(&mut self, invoice: Invoice) {
        let next = self.invoices.len();
        let place = *self.places.entry(invoice.id.clone()).or_insert(next);
        let Some(known) = self.invoices.get_mut(place) else { return self.invoices.push(invoice) };
        if invoice.status == InvoiceStatus::Expired {
            known.status = invoice.status;
        }
        known.payments.extend(invoice.payments);
    }
}
