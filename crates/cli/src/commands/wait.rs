//! `wait`: block until an address has been paid.

mod order;

use std::io::{self, Write};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};
use bloomlight_node::Request;
use bloomlight_node::bitcoin::{Address, Amount, Txid};
use bloomlight_node::wallet::input::{Birthday, PaymentUri, Target, parse_amount};
use bloomlight_node::wallet::{Receipt, Store};
use clap::Args;
use serde::Serialize;

use self::order::{CaughtUp, Order, total};
use crate::args::values;
use crate::context::{Context, now};
use crate::failure::{Failure, OrBadInput, bad_input};
use crate::operations;
use crate::output::{Btc, Render};
use crate::session::{EXPLAIN_AFTER, Follow, Session};

#[derive(Debug, Args)]
pub(crate) struct Wait {
    /// An address or a bitcoin: URI
    address: String,
    /// The total to wait for, such as 0.01btc or 15000sat [default: the URI's, or else any]
    #[arg(long, value_parser = parse_amount)]
    amount: Option<Amount>,
    /// The confirmations that each part needs; 0 takes a peer's word [default: 1]
    #[arg(long = "confirmations", value_name = "N")]
    pub(crate) depth: Option<u32>,
    /// Also count what was confirmed since this height, or date or time (UTC by default)
    #[arg(long, value_name = "WHEN")]
    since: Option<String>,
    /// Exit with 124 after this long, such as 30s or 2h [default: never]
    #[arg(long, value_name = "DURATION", value_parser = values::duration)]
    timeout: Option<Duration>,
}

#[derive(Debug, Serialize)]
struct Payment {
    address: String,
    /// The part that came last.
    txid: Txid,
    value_sat: u64,
    height: Option<u32>,
    confirmations: u32,
    parts: Vec<Receipt>,
}

impl Render for Payment {
    fn render(&self, out: &mut dyn Write) -> io::Result<()> {
        writeln!(out, "{} has received {} BTC", self.address, Btc(self.value_sat))?;
        self.parts.iter().try_for_each(|part| {
            let Receipt { txid, value_sat, confirmations, .. } = part;
            writeln!(out, "  {} BTC  {txid}  confirmations: {confirmations}", Btc(*value_sat))
        })
    }
}

impl Wait {
    pub(crate) fn run(self, context: &Context) -> Result<()> {
        let network = context.network()?;
        let target = Target::parse(&self.address, network).or_bad_input()?;
        let uri = PaymentUri::parse(&self.address, network)
            .map_err(|_| bad_input("`wait` takes one address or bitcoin: URI"))?;
        let depth = self.depth.unwrap_or(1);
        if depth == 0 {
            context.require_mempool()?;
        }
        // As a birthday `now` reaches back by a margin, which here would let old payments count.
        let since = self.since.filter(|since| !since.trim().eq_ignore_ascii_case("now"));
        let birthday = since.as_deref().map(str::parse::<Birthday>).transpose();
        let birthday = birthday.context("--since").or_bad_input()?;
        let since = since.as_deref().map(Birthday::parse_exact).transpose().or_bad_input()?;
        let wanted_sat = self.amount.or(uri.amount).map_or(1, Amount::to_sat).max(1);
        let mut order = Order::new(wanted_sat, depth, since, now());

        let store = Session::open_store(context)?;
        watch(store, target, birthday)?;
        let payment = Session::run(context, store, Follow::BlocksAndMempool, async |session| {
            let limit = self.timeout.unwrap_or(Duration::MAX);
            let payment = await_payment(session, &uri.address, &mut order);
            tokio::time::timeout(limit, payment).await.ok().transpose()
        })?;
        let timed_out = || {
            let received = Btc(order.received_sat);
            Failure::TimedOut(format!(
                "timed out before the payment was complete; {received} BTC has arrived, counting \
                 what lacks confirmations"
            ))
        };
        context.print(&payment.ok_or_else(timed_out)?)
    }
}

/// Makes sure that `target` is scanned from `since`, or else from now.
fn watch(store: &Store, target: Target, since: Option<Birthday>) -> Result<()> {
    // An address from `receive` has no past to scan for, however early `since` is.
    if let Some(script) = target.script()
        && store.is_watched(script)?
        && (since.is_none() || store.was_handed_out(script)?)
    {
        return Ok(());
    }
    let birthday = match since {
        Some(since) => since,
        None => {
            tracing::info!("watching the address from now on; its earlier history is not scanned");
            "now".parse()?
        }
    };
    Ok(store.write(now(), |ledger| operations::add_with_short_history(ledger, target, birthday))?)
}

async fn await_payment(
    session: &mut Session<'_>,
    address: &Address,
    order: &mut Order,
) -> Result<Payment> {
    let ticket = session.submit(Request::Sync)?;
    let script = address.script_pubkey();
    let (mut start, mut synced_at) = (None, Instant::now());
    loop {
        let status = session.next_status().await?;
        if status.synced {
            synced_at = Instant::now();
        }
        if status.synced || status.stuck || synced_at.elapsed() >= EXPLAIN_AFTER {
            session.progress.explain(&status);
        }
        if start.is_none() && status.has_served(ticket) {
            let height = status.height;
            tracing::info!("waiting for a payment to {address} {}", order.period(height));
            start = Some(CaughtUp { height, at: now() });
        }
        let Some(start) = start else { continue };
        let parts = order.deep_parts(session.store.receipts(&script)?, start);
        if let Some(last) = parts.last().filter(|_| total(&parts) >= order.wanted_sat) {
            return Ok(Payment {
                address: address.to_string(),
                txid: last.txid,
                value_sat: total(&parts),
                height: last.height,
                confirmations: last.confirmations,
                parts,
            });
        }
    }
}
