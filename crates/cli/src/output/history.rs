//! The readable form of transactions and addresses, and a history of any length in each format.

use std::io::{self, Write};

use anyhow::Result;
use bloomlight_node::Error;
use bloomlight_node::bitcoin::{Address, Amount};
use bloomlight_node::wallet::{
    AddressReport, Entries, EventOutput, HistoryEntry, Payout, TxDetails, TxStatus,
};
use console::style;

use super::csv::HistoryCsv;
use super::layout::{field, heading, id_width, or_dash, remark, row, short_id, signed, state};
use super::{Btc, Escaped, Render, stdout_error, timestamp};

/// Room for the amounts of all but the largest wallets.
const AMOUNT: usize = 14;
/// Leaves room for a taproot address in 80 columns.
const ITEM_AMOUNT: usize = 13;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Format {
    Text,
    Json,
    Csv,
}

/// Writes each entry as it is read, and returns how many there were.
pub(crate) fn write_history(
    out: &mut dyn Write,
    entries: Entries<'_>,
    format: Format,
) -> Result<usize> {
    let mut count = 0;
    let mut each = |write: &mut dyn FnMut(&HistoryEntry, bool) -> io::Result<()>| {
        for entry in &mut *entries {
            write(&entry.map_err(Error::from)?, count == 0).map_err(stdout_error)?;
            count += 1;
        }
        anyhow::Ok(())
    };
    match format {
        Format::Text => each(&mut |entry, is_first| write_row(out, entry, is_first))?,
        Format::Json => {
            out.write_all(b"[").map_err(stdout_error)?;
            each(&mut |entry, is_first| {
                out.write_all(if is_first { b"" } else { b"," })?;
                Ok(serde_json::to_writer(&mut *out, entry)?)
            })?;
            out.write_all(b"]\n").map_err(stdout_error)?;
        }
        Format::Csv => {
            let mut csv = HistoryCsv::new(out).map_err(stdout_error)?;
            each(&mut |entry, _| csv.write(entry))?;
            csv.finish().map_err(stdout_error)?;
        }
    }
    out.flush().map_err(stdout_error)?;
    Ok(count)
}

fn status_name(entry: &HistoryEntry) -> &'static str {
    if entry.queued { "queued" } else { entry.status.name() }
}

fn btc(amount: Amount) -> String {
    format!("{:>AMOUNT$}", Btc(amount.to_sat()))
}

fn address(address: Option<&Address>) -> String {
    address.map_or_else(|| "(no address)".to_owned(), Address::to_string)
}

/// The transaction, and below it each payment that its label does not stand for.
fn write_row(out: &mut dyn Write, entry: &HistoryEntry, is_first: bool) -> io::Result<()> {
    if is_first {
        let (time, id) = ("TIME (UTC)", id_width());
        heading(
            out,
            format!("{time:16}  {:9}  {:>AMOUNT$}  {:id$}  LABEL", "STATUS", "BTC", "TXID"),
        )?;
    }
    let minute = entry.time.map(|time| timestamp(time)[..16].replace('T', " "));
    let label = entry.label.as_deref();
    let (time, status) = (format!("{:16}", or_dash(minute)), state(status_name(entry), 9));
    let sat = entry.net.to_sat();
    // What was replaced or dropped has moved no money, and has paid nobody.
    if matches!(entry.status, TxStatus::Replaced | TxStatus::Dropped) {
        let net = style(format!("{:>+AMOUNT$}", Btc(sat))).dim().to_string();
        return row(out, &[&time, &status, &net, &short_id(entry.txid), &remark(label)]);
    }
    row(out, &[&time, &status, &signed(sat, AMOUNT), &short_id(entry.txid), &remark(label)])?;

    let mut item = |amount: String, what: &str, own: Option<&str>| {
        row(out, &[&amount, what, &remark(own.filter(|own| Some(*own) != label))])
    };
    let loss = |amount: Amount| signed(amount.to_sat().cast_signed().saturating_neg(), ITEM_AMOUNT);
    let received = Vec::from_iter(entry.outputs.iter().filter(|output| !output.change));
    if received.len() > 1 || !entry.recipients.is_empty() || entry.is_fee_ours() {
        for EventOutput { value, address: to, label, .. } in received {
            let (sat, to) = (value.to_sat().cast_signed(), address(to.as_ref()));
            // What we pay ourselves is neither a gain nor a loss.
            let amount = if entry.is_fee_ours() {
                format!("{:>ITEM_AMOUNT$}", format!("({})", Btc(sat)))
            } else {
                signed(sat, ITEM_AMOUNT)
            };
            item(amount, &format!("to {to}"), label.as_deref())?;
        }
    }
    for Payout { value, address: to, label, .. } in &entry.recipients {
        item(loss(*value), &format!("to {}", address(to.as_ref())), label.as_deref())?;
    }
    if let Some(fee) = entry.fee.filter(|_| entry.is_fee_ours()) {
        item(loss(fee), "fee", None)?;
    }
    let replace = |txid| row(out, &["  is to replace", &short_id(txid)]);
    entry.replaces.iter().copied().try_for_each(replace)
}

impl Render for TxDetails {
    fn render(&self, out: &mut dyn Write) -> io::Result<()> {
        let Self { entry, inputs, vsize, raw } = self;
        field(out, "txid", &[&entry.txid.to_string()])?;
        let depth = entry
            .height
            .map(|height| format!("in block {height}, confirmations: {}", entry.confirmations));
        field(out, "status", &[&state(status_name(entry), 0), &depth.unwrap_or_default()])?;
        if let Some(rival) = entry.replaced_by {
            field(out, "by", &[&rival.to_string()])?;
        }
        entry.replaces.iter().try_for_each(|old| field(out, "to replace", &[&old.to_string()]))?;
        let mined = entry.time.filter(|_| entry.status == TxStatus::Confirmed);
        for (name, time) in [("first seen", entry.first_seen), ("mined", mined)] {
            time.map_or(Ok(()), |time| field(out, name, &[&timestamp(time)]))?;
        }
        if let Some(label) = &entry.label {
            field(out, "label", &[&Escaped(label).to_string()])?;
        }
        field(out, "amount", &[&format!("{} BTC", signed(entry.net.to_sat(), 0))])?;
        if let Some(fee) = entry.fee {
            let rate =
                vsize.map(|vsize| format!("{:.1} sat/vB", fee.to_sat() as f64 / f64::from(vsize)));
            field(out, "fee", &[&format!("{} BTC", Btc(fee.to_sat())), &rate.unwrap_or_default()])?;
        }

        heading(out, "\ninputs")?;
        if inputs.is_empty() {
            writeln!(out, "  newly mined coins")?;
        }
        for input in inputs {
            let value = format!("{:>18}", or_dash(input.value.map(|value| Btc(value.to_sat()))));
            let coin = format!("{}:{}", short_id(input.txid), input.vout);
            let from = input.address.as_ref().map(Address::to_string).unwrap_or_default();
            row(out, &[&value, &coin, if input.mine { "(ours)" } else { "" }, &from])?;
        }
        heading(out, "\noutputs")?;
        for (vout, output) in (0..).zip(&raw.output) {
            let ours = entry.outputs.iter().find(|it| it.vout == vout).map(|it| {
                (
                    it.address.as_ref(),
                    if it.change { "(change)" } else { "(ours)" },
                    &it.label,
                    &None,
                )
            });
            let paid = entry.recipients.iter().find(|it| it.vout == vout);
            let paid = paid.map(|it| (it.address.as_ref(), "", &it.label, &it.message));
            let value = format!("{vout:>3} {}", btc(output.value));
            match ours.or(paid) {
                Some((to, whose, label, message)) => {
                    let (label, message) = (remark(label.as_deref()), remark(message.as_deref()));
                    row(out, &[&value, &address(to), whose, &label, &message])?;
                }
                None => row(out, &[&value, "(not the wallet's)"])?,
            }
        }
        Ok(())
    }
}

impl Render for [AddressReport] {
    fn render(&self, out: &mut dyn Write) -> io::Result<()> {
        if !self.is_empty() {
            heading(out, format!("{:>AMOUNT$}  {:>AMOUNT$}  ADDRESS", "RECEIVED", "BALANCE"))?;
        }
        self.iter().try_for_each(|it| {
            let pending = (it.pending > Amount::ZERO)
                .then(|| format!("{} pending", Btc(it.pending.to_sat())));
            let note = if it.change { "(change)".to_owned() } else { remark(it.label.as_deref()) };
            let (address, pending) = (it.address.to_string(), pending.unwrap_or_default());
            row(out, &[&btc(it.received), &btc(it.balance), &address, &note, &pending])
        })
    }
}

impl Render for AddressReport {
    fn render(&self, out: &mut dyn Write) -> io::Result<()> {
        field(
            out,
            "address",
            &[&self.address.to_string(), if self.change { "(change)" } else { "" }],
        )?;
        if let Some(label) = &self.label {
            field(out, "label", &[&Escaped(label).to_string()])?;
        }
        for (name, sum) in
            [("received", self.received), ("pending", self.pending), ("balance", self.balance)]
        {
            field(out, name, &[&format!("{} BTC", btc(sum))])?;
        }
        if !self.payments.is_empty() {
            heading(out, format!("\n{:>10}  {:>AMOUNT$}  TXID", "HEIGHT", "BTC"))?;
        }
        self.payments.iter().try_for_each(|payment| {
            let height = payment.height.map_or_else(|| "pending".to_owned(), |it| it.to_string());
            row(out, &[&format!("{height:>10}"), &btc(payment.value), &short_id(payment.txid)])
        })
    }
}
