//! The readable form of invoices.

use std::io::{self, Write};

use bloomlight_node::bitcoin::Amount;
use bloomlight_node::wallet::{Invoice, InvoiceImport};

use super::layout::{field, heading, quoted, row, short_id, state};
use super::{Btc, Render, timestamp};

fn btc(amount: Amount) -> String {
    format!("{} BTC", Btc(amount.to_sat()))
}

fn late(is_late: bool) -> &'static str {
    if is_late { "(paid late)" } else { "" }
}

fn name(invoice: &Invoice) -> String {
    quoted(invoice.order.as_deref().or(invoice.label.as_deref()))
}

impl Render for Invoice {
    fn render(&self, out: &mut dyn Write) -> io::Result<()> {
        field(out, "invoice", &[&self.id])?;
        for (name, text) in [("order", &self.order), ("label", &self.label)] {
            text.iter().try_for_each(|text| field(out, name, &[&quoted(Some(text))]))?;
        }
        field(out, "status", &[&state(self.status.name(), 0), late(self.late)])?;
        field(out, "amount", &[&btc(self.amount)])?;
        field(out, "received", &[&btc(self.received)])?;
        field(out, "pending", &[&btc(self.pending)])?;
        field(out, "expires", &[&timestamp(self.expires_at)])?;
        field(out, "address", &[&self.address.to_string()])?;
        field(out, "uri", &[&self.uri])?;
        field(out, "checkout", &[&self.checkout_path])?;
        self.payments.iter().try_for_each(|it| {
            let block = it.height.map_or_else(|| state("pending", 0), |at| format!("block {at}"));
            field(out, "payment", &[&btc(it.value), &short_id(it.txid), &block, late(it.late)])
        })
    }
}

impl Render for [Invoice] {
    fn render(&self, out: &mut dyn Write) -> io::Result<()> {
        if !self.is_empty() {
            let titles = format!("{:16}  {:10}  {:>12}  {:>12}", "ID", "STATUS", "BTC", "RECEIVED");
            heading(out, titles + "  ORDER")?;
        }
        self.iter().try_for_each(|it| {
            let [amount, received] =
                [it.amount, it.received].map(|sum| format!("{:>12}", Btc(sum.to_sat())));
            let status = state(it.status.name(), 10);
            row(out, &[&it.id, &status, &amount, &received, &name(it), late(it.late)])
        })
    }
}

impl Render for InvoiceImport {
    fn render(&self, out: &mut dyn Write) -> io::Result<()> {
        field(out, "added", &[&self.added.to_string()])?;
        field(out, "known", &[&self.known.to_string()])?;
        self.refused.iter().try_for_each(|it| {
            let name = quoted(it.order.as_deref().or(Some(&it.id)));
            field(out, "refused", &[&name, &it.address.to_string(), &it.reason.to_string()])
        })
    }
}

pub(super) fn event(out: &mut dyn Write, id: u64, it: &Invoice) -> io::Result<()> {
    let start = format!("{id:>16}  invoice    {:>14} BTC", Btc(it.amount.to_sat()));
    let paid = format!("{} received, {} pending", btc(it.received), btc(it.pending));
    row(out, &[&start, &it.id, &state(it.status.name(), 0), &paid, &name(it), late(it.late)])
}
