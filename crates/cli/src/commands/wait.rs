//! `wait`: block until an address has been paid.

use std::io::{self, Write};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};
use bloomlight_node::bitcoin::Amount;
use bloomlight_node::wallet::Receipt;
use bloomlight_node::wallet::input::{Birthday, PaymentUri, Target, parse_amount};
use bloomlight_node::{News, Order, Paid, Waiter};
use clap::Args;

use crate::args::values;
use crate::context::Context;
use crate::failure::{Failure, OrBadInput, bad_input};
use crate::output::{self, Btc, Render};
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

impl Render for Paid {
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
        Target::parse(&self.address, network).or_bad_input()?;
        let uri = PaymentUri::parse(&self.address, network)
            .map_err(|_| bad_input("`wait` takes one address or bitcoin: URI"))?;
        let depth = self.depth.unwrap_or(1);
        if depth == 0 {
            context.require_mempool()?;
        }
        // As a birthday `now` reaches back by a margin, which here would let old payments count.
        let since = self.since.filter(|since| !since.trim().eq_ignore_ascii_case("now"));
        let birthday = since.as_deref().map(str::parse::<Birthday>).transpose();
        birthday.context("--since").or_bad_input()?;
        let order = Order {
            amount: self.amount.or(uri.amount).unwrap_or_default(),
            address: uri.address,
            confirmations: depth,
            since: since.as_deref().map(Birthday::parse_exact).transpose().or_bad_input()?,
        };

        let store = Session::open_store(context)?;
        if order.since.is_none() && !store.is_watched(&order.address.script_pubkey())? {
            tracing::info!("watching the address from now on; its earlier history is not scanned");
        }
        let mut waiter = Waiter::start(store, order.clone())?;
        let mut narrator = Narrator { order, received_sat: None };
        let paid = Session::run(context, store, Follow::BlocksAndMempool, async |session| {
            let limit = self.timeout.unwrap_or(Duration::MAX);
            let paid = await_payment(session, &mut waiter, &mut narrator);
            tokio::time::timeout(limit, paid).await.ok().transpose()
        })?;
        context.print(&paid.ok_or_else(|| narrator.time_out())?)
    }
}

async fn await_payment(
    session: &mut Session<'_>,
    waiter: &mut Waiter,
    narrator: &mut Narrator,
) -> Result<Paid> {
    let mut synced_at = Instant::now();
    loop {
        let status = session.next_status().await?;
        if status.synced {
            synced_at = Instant::now();
        }
        if status.synced || status.stuck || synced_at.elapsed() >= EXPLAIN_AFTER {
            session.progress.explain(&status);
        }
        let Some(news) = waiter.look(session.store, &status)? else { continue };
        narrator.tell(&news);
        if let Some(paid) = news.paid {
            return Ok(paid);
        }
    }
}

/// Tells on standard error how the order fares.
struct Narrator {
    order: Order,
    /// What was last said to have arrived, once the peers have been heard.
    received_sat: Option<u64>,
}

impl Narrator {
    fn tell(&mut self, news: &News) {
        if self.received_sat.is_none() {
            let period = match self.order.since {
                Some(Birthday::Height(height)) => format!("since block {height}"),
                Some(Birthday::Time(time)) => format!("since {}", output::timestamp(time.into())),
                None => format!("after block {}", news.start_height),
            };
            tracing::info!("waiting for a payment to {} {period}", self.order.address);
        }
        if let Some(height) = news.left_out.first().and_then(|oldest| oldest.height) {
            tracing::warn!(
                "leaving out {} BTC that was confirmed earlier; --since {height} would count it",
                Btc(Receipt::total(&news.left_out))
            );
        }
        if self.received_sat.replace(news.received_sat).unwrap_or(0) != news.received_sat {
            tracing::info!("{} BTC has arrived so far", Btc(news.received_sat));
        }
    }

    fn time_out(&self) -> Failure {
        Failure::TimedOut(match self.received_sat.map(Btc) {
            Some(received) => format!(
                "timed out before the payment was complete; {received} BTC has arrived, counting \
                 what lacks confirmations"
            ),
            None => "timed out before the peers had shown their newest blocks".to_owned(),
        })
    }
}
