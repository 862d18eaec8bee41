//! The readable form of each query's result.

use std::fmt::Display;
use std::io::{self, Write};

use bloomlight_node::wallet::spend::Hindrance;
use bloomlight_node::wallet::{Coin, Event, EventOutput, HistoryEntry, Watch};
use bloomlight_node::{AddedWatch, BalanceReport, FilterInfo, StatusReport, VerifiedProof};
use bloomlight_server::{Proof, ServerStatus};
use indicatif::HumanBytes;

use super::{Btc, Escaped, Render, timestamp};

fn or_dash(value: Option<impl Display>) -> String {
    value.map_or_else(|| "-".to_owned(), |value| value.to_string())
}

/// A label in quotes after two spaces, or nothing.
fn suffix(label: Option<&str>) -> String {
    label.map(|label| format!("  \"{}\"", Escaped(label))).unwrap_or_default()
}

fn payments(outputs: &[EventOutput]) -> Vec<&EventOutput> {
    outputs.iter().filter(|output| !output.change).collect()
}

fn payee(output: &EventOutput) -> String {
    format!("to {}{}", or_dash(output.address.as_ref()), suffix(output.label.as_deref()))
}

/// A line for each payment, if there are several, with its amount ending at `column`.
fn itemise(out: &mut dyn Write, column: usize, outputs: &[EventOutput]) -> io::Result<()> {
    match &payments(outputs)[..] {
        [_] => Ok(()),
        several => several.iter().try_for_each(|output| {
            writeln!(out, "{:>+column$}  {}", Btc(output.value.to_sat()), payee(output))
        }),
    }
}

fn field(out: &mut dyn Write, name: &str, value: impl Display) -> io::Result<()> {
    writeln!(out, "{name:<12}{value}")
}

impl Render for Watch {
    fn render(&self, out: &mut dyn Write) -> io::Result<()> {
        writeln!(out, "{:>4}  {}{}", self.id, self.target, suffix(self.label.as_deref()))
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
        if let Some(cause) = &node.waiting {
            field(out, "waiting", Escaped(cause))?;
        }
        if !node.running && node.updated_at > 0 {
            field(out, "as of", timestamp(node.updated_at))?;
        }
        field(out, "peers", node.peers)?;
        for peer in &node.peer_details {
            let origin = if peer.named { "named" } else { "discovered" };
            write!(out, "  {} ({origin}): {}", peer.address, Escaped(&peer.state))?;
            if !peer.user_agent.is_empty() {
                let link = if peer.encrypted { "encrypted" } else { "not encrypted" };
                write!(out, "; {link}, height {}, {}", peer.height, Escaped(&peer.user_agent))?;
            }
            writeln!(out)?;
        }
        if let Some(webhook) = &self.webhook {
            field(out, "webhook", format_args!("{} events to deliver", webhook.events))?;
            if let Some(error) = &webhook.error {
                field(out, "", Escaped(error))?;
            }
        }
        if node.pending_quota_full {
            field(
                out,
                "warning",
                "the quota of unconfirmed payments is full; more show once mined",
            )?;
        }
        if let Some(gap) = *restore_gap {
            field(out, "warning", StatusReport::restore_advice(gap))?;
        }
        queued.iter().try_for_each(|txid| field(out, "queued", txid))?;
        open_psbts.iter().try_for_each(|txid| field(out, "open PSBT", txid))
    }
}

impl Render for BalanceReport {
    fn render(&self, out: &mut dyn Write) -> io::Result<()> {
        let Self { balance, spendable_sat, watch_only_sat, .. } = *self;
        let lines = [
            ("confirmed", Some(i128::from(balance.confirmed.to_sat()))),
            ("pending", Some(balance.pending.to_sat().into())),
            ("immature", Some(balance.immature.to_sat().into())),
            ("spendable", spendable_sat.map(Into::into)),
            ("watch-only", (watch_only_sat > 0).then_some(watch_only_sat.into())),
        ];
        let mut shown = lines.into_iter().filter_map(|(name, sat)| Some((name, sat?)));
        shown.try_for_each(|(name, sat)| field(out, name, format_args!("{:>16} BTC", Btc(sat))))
    }
}

impl Render for [HistoryEntry] {
    fn render(&self, out: &mut dyn Write) -> io::Result<()> {
        if !self.is_empty() {
            writeln!(out, "{:20}  {:9}  {:>7}  {:>16}  TXID", "TIME", "STATUS", "HEIGHT", "BTC")?;
        }
        self.iter().try_for_each(|entry| {
            writeln!(
                out,
                "{:20}  {:9}  {:>7}  {:>+16}  {}{}",
                or_dash(entry.time.map(timestamp)),
                if entry.queued { "queued" } else { entry.status.name() },
                or_dash(entry.height),
                Btc(entry.net.to_sat()),
                entry.txid,
                suffix(entry.label.as_deref()),
            )?;
            entry
                .replaces
                .iter()
                .try_for_each(|txid| writeln!(out, "{:>58}  {txid}", "is to replace"))?;
            itemise(out, 58, &entry.outputs)
        })
    }
}

impl Render for [Coin] {
    fn render(&self, out: &mut dyn Write) -> io::Result<()> {
        if !self.is_empty() {
            writeln!(out, "{:>7}  {:>16}  {:68}  ADDRESS", "HEIGHT", "BTC", "COIN")?;
        }
        self.iter().try_for_each(|coin| {
            let unconfirmed = if coin.queued { "queued" } else { "pending" };
            let is_plain =
                |why: &Hindrance| matches!(why, Hindrance::NoDescriptor | Hindrance::Unconfirmed);
            let remark = coin.hindrance.filter(|why| !is_plain(why)).map(|why| format!("  {why}"));
            writeln!(
                out,
                "{:>7}  {:>16}  {}:{:<3}  {}{}",
                coin.height.map_or_else(|| unconfirmed.to_owned(), |height| height.to_string()),
                Btc(coin.value.to_sat()),
                coin.txid,
                coin.vout,
                or_dash(coin.address.as_ref()),
                remark.unwrap_or_default(),
            )
        })
    }
}

impl Render for Event {
    fn render(&self, out: &mut dyn Write) -> io::Result<()> {
        let kind = self.kind.name();
        write!(out, "{:>16}  {kind:9}  {:>+14} BTC  {}", self.id, Btc(self.net_sat), self.txid)?;
        if let Some(height) = self.height {
            write!(out, "  block {height}")?;
        }
        if let Some(rival) = self.replaced_by {
            let still_paid = Btc(self.still_paid.unwrap_or_default().to_sat());
            write!(out, "  by {rival}, which pays {still_paid} BTC")?;
        }
        if let [output] = payments(&self.outputs)[..] {
            write!(out, "  {}", payee(output))?;
        }
        let remarks = [
            (self.historical, "historical"),
            (self.correction, "correction"),
            (self.queued, "queued"),
            (self.returned_sat > 0, "our own change"),
            (!self.complete, "history incomplete"),
        ];
        for (_, remark) in remarks.iter().filter(|(applies, _)| *applies) {
            write!(out, "  ({remark})")?;
        }
        writeln!(out)?;
        itemise(out, 43, &self.outputs)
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
