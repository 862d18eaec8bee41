//! The readable form of each query's result.

use std::fmt::Display;
use std::io::{self, Write};

use bloomlight_node::bitcoin::Amount;
use bloomlight_node::wallet::spend::Hindrance;
use bloomlight_node::wallet::{Coin, Event, EventOutput, Watch};
use bloomlight_node::{AddedWatch, BalanceReport, FilterInfo, StatusReport, VerifiedProof};
use bloomlight_server::{Backlog, Proof, ServerStatus};
use console::style;
use indicatif::HumanBytes;

use super::layout::{self, heading, id_width, or_dash, quoted, row, short_id, signed, state};
use super::{Btc, Escaped, Render, timestamp};
use crate::remedy;

pub(super) fn field(out: &mut dyn Write, name: &str, value: impl Display) -> io::Result<()> {
    layout::field(out, name, &[&value.to_string()])
}

impl Render for Watch {
    fn render(&self, out: &mut dyn Write) -> io::Result<()> {
        let target = format!("{:>4}  {}", self.id, self.target);
        row(out, &[&target, &quoted(self.label.as_deref())])
    }
}

impl Render for [Watch] {
    fn render(&self, out: &mut dyn Write) -> io::Result<()> {
        self.iter().try_for_each(|watch| watch.render(out))
    }
}

impl Render for [AddedWatch] {
    fn render(&self, out: &mut dyn Write) -> io::Result<()> {
        self.iter().try_for_each(|added| {
            added.watch.render(out)?;
            added.first_addresses.iter().try_for_each(|address| writeln!(out, "        {address}"))
        })
    }
}

impl Render for ServerStatus {
    fn render(&self, out: &mut dyn Write) -> io::Result<()> {
        let StatusReport { node, open_psbts, queued, restore_gap } = &self.client;
        field(out, "network", &node.network)?;
        field(out, "height", node.height)?;
        field(out, "best block", node.best_block)?;
        field(out, "scanned to", node.scanned_height)?;
        field(out, "synced", if node.synced { "yes" } else { "no" })?;
        if let Some(cause) = &remedy::waiting(node) {
            field(out, "waiting", Escaped(cause))?;
        }
        if !node.running && node.updated_at > 0 {
            field(out, "as of", timestamp(node.updated_at))?;
        }
        field(out, "peers", node.peers)?;
        for peer in &node.peer_details {
            let origin = if peer.named { "named" } else { "discovered" };
            let mut cells =
                vec![format!("  {} ({origin}): {}", peer.address, Escaped(&peer.state))];
            if !peer.user_agent.is_empty() {
                let link = if peer.encrypted { "encrypted" } else { "not encrypted" };
                cells.push(format!(
                    "{link}, height {}, {}",
                    peer.height,
                    Escaped(&peer.user_agent)
                ));
            }
            row(out, &Vec::from_iter(cells.iter().map(String::as_str)))?;
        }
        self.webhook.iter().try_for_each(|backlog| backlog.render(out))?;
        if node.pending_quota_full {
            field(
                out,
                "warning",
                "the quota of unconfirmed payments is full; more show once mined",
            )?;
        }
        if let Some(gap) = *restore_gap {
            field(out, "warning", remedy::restore_gap(gap))?;
        }
        queued.iter().try_for_each(|txid| field(out, "queued", txid))?;
        open_psbts.iter().try_for_each(|txid| field(out, "open PSBT", txid))
    }
}

impl Render for Backlog {
    fn render(&self, out: &mut dyn Write) -> io::Result<()> {
        let plural = if self.events == 1 { "" } else { "s" };
        field(out, "webhook", format_args!("{} event{plural} to deliver", self.events))?;
        if let Some(error) = &self.error {
            field(out, "", Escaped(error))?;
        }
        self.refused.map_or(Ok(()), |id| {
            field(out, "", format_args!("`webhook skip {id}` gives up on that event"))
        })
    }
}

impl Render for BalanceReport {
    fn render(&self, out: &mut dyn Write) -> io::Result<()> {
        let Self { balance, spendable, watch_only, .. } = *self;
        let parts = [
            ("confirmed", i128::from(balance.confirmed.to_sat())),
            ("pending", balance.pending.to_sat().into()),
            ("immature", balance.immature.to_sat().into()),
        ];
        let line = |name: &str, sat: i128| format!("{name:12}{:>16} BTC", Btc(sat));
        parts.iter().try_for_each(|&(name, sat)| writeln!(out, "{}", line(name, sat)))?;
        heading(out, line("total", parts.iter().map(|(_, sat)| sat).sum()))?;
        let others = [
            ("spendable", spendable.map(Amount::to_sat)),
            ("watch-only", Some(watch_only.to_sat()).filter(|sat| *sat > 0)),
        ];
        let mut shown = others.into_iter().filter_map(|(name, sat)| Some(line(name, sat?.into())));
        shown.try_for_each(|line| writeln!(out, "{line}"))
    }
}

impl Render for [Coin] {
    fn render(&self, out: &mut dyn Write) -> io::Result<()> {
        let width = id_width() + 3;
        if !self.is_empty() {
            heading(out, format!("{:>7}  {:>12}  {:width$}  ADDRESS", "HEIGHT", "BTC", "COIN"))?;
        }
        self.iter().try_for_each(|coin| {
            let unconfirmed = || state(if coin.queued { "queued" } else { "pending" }, 7);
            let is_plain =
                |why: &Hindrance| matches!(why, Hindrance::NoDescriptor | Hindrance::Unconfirmed);
            let remark = coin.hindrance.filter(|why| !is_plain(why));
            row(
                out,
                &[
                    &coin.height.map_or_else(unconfirmed, |height| format!("{height:>7}")),
                    &format!("{:>12}", Btc(coin.value.to_sat())),
                    &format!("{:width$}", format!("{}:{}", short_id(coin.txid), coin.vout)),
                    &or_dash(coin.address.as_ref()),
                    &remark.map(|why| style(why).yellow().to_string()).unwrap_or_default(),
                    &quoted(coin.label.as_deref()),
                ],
            )
        })
    }
}

impl Render for Event {
    fn render(&self, out: &mut dyn Write) -> io::Result<()> {
        if let Some(invoice) = &self.invoice {
            return super::invoice::event(out, self.id, invoice);
        }
        let payee = |output: &EventOutput| {
            [format!("to {}", or_dash(output.address.as_ref())), quoted(output.label.as_deref())]
        };
        let (kind, net) = (state(self.kind.name(), 9), signed(self.net_sat, 14));
        let mut cells = vec![format!("{:>16}  {kind}  {net} BTC", self.id), short_id(self.txid)];
        cells.extend(self.height.map(|height| format!("block {height}")));
        cells.extend(self.replaced_by.map(|rival| {
            let still_paid = Btc(self.still_paid.unwrap_or_default().to_sat());
            format!("by {}, which pays {still_paid} BTC", short_id(rival))
        }));
        let mut payments = Vec::from_iter(self.outputs.iter().filter(|output| !output.change));
        if payments.len() == 1 {
            cells.extend(payments.drain(..).flat_map(payee));
        }
        let remarks = [
            (self.historical, "historical"),
            (self.correction, "correction"),
            (self.queued, "queued"),
            (self.returned_sat > 0, "our own change"),
            (!self.complete, "history incomplete"),
        ];
        cells.extend(
            remarks.iter().filter(|(applies, _)| *applies).map(|(_, it)| format!("({it})")),
        );
        row(out, &Vec::from_iter(cells.iter().map(String::as_str)))?;
        payments.into_iter().try_for_each(|output| {
            let [to, label] = payee(output);
            row(out, &[&signed(output.value.to_sat().cast_signed(), 27), &to, &label])
        })
    }
}

impl Render for FilterInfo {
    fn render(&self, out: &mut dyn Write) -> io::Result<()> {
        let rate = |rate: f64| format!("{rate:.2e}");
        let observed = or_dash(self.observed_fp_rate.map(rate));
        writeln!(out, "filters                       {}", self.filters)?;
        writeln!(out, "size                          {}", HumanBytes(self.bytes as u64))?;
        writeln!(out, "hash functions                {}", self.hash_functions)?;
        writeln!(out, "elements                      {}", self.elements)?;
        writeln!(out, "expected false-positive rate  {}", rate(self.expected_fp_rate))?;
        writeln!(out, "observed false-positive rate  {observed}")
    }
}

impl Render for Proof {
    fn render(&self, out: &mut dyn Write) -> io::Result<()> {
        writeln!(out, "{}", self.proof)
    }
}

impl Render for VerifiedProof {
    fn render(&self, out: &mut dyn Write) -> io::Result<()> {
        self.txids.iter().try_for_each(|txid| writeln!(out, "{txid} is in block {}", self.height))
    }
}
