//! `wait`: block until an address has been paid, or a transaction has confirmed.

use std::io::{self, Write};
use std::time::Duration;

use anyhow::{Context as _, Result};
use bloomlight_node::bitcoin::Amount;
use bloomlight_node::wallet::Receipt;
use bloomlight_node::wallet::input::{Birthday, PaymentUri, Target, TxRef, parse_amount};
use bloomlight_node::{Client, Error, News, Order, Paid};
use clap::Args;

use crate::context::Context;
use crate::failure::{Failure, OrBadInput, bad_input};
use crate::output::layout::short_id;
use crate::output::{self, Btc, Render};
use crate::session::{Follow, Session};
use crate::values;

#[derive(Debug, Args)]
pub(crate) struct Wait {
    /// An address or a bitcoin: URI; or a transaction id, or the start of one
    #[arg(value_name = "ADDRESS|TXID")]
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
        writeln!(out, "{} has received {} BTC", self.address, Btc(self.value.to_sat()))?;
        self.parts.iter().try_for_each(|part| {
            let Receipt { txid, value, confirmations, .. } = part;
            let (value, txid) = (Btc(value.to_sat()), short_id(*txid));
            writeln!(out, "  {value} BTC  {txid}  confirmations: {confirmations}")
        })
    }
}

impl Wait {
    pub(crate) async fn run(self, context: &Context) -> Result<()> {
        let network = context.network()?;
        let depth = self.depth.unwrap_or(1);
        if depth == 0 {
            context.require_mempool()?;
        }
        if let Ok(id) = self.address.parse() {
            return self.for_transaction(context, id, depth).await;
        }
        Target::parse(&self.address, network).or_bad_input()?;
        let uri = PaymentUri::parse(&self.address, network)
            .map_err(|_| bad_input("`wait` takes one address, bitcoin: URI or transaction id"))?;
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

        let client = context.writer_with_peers()?;
        let mut narrator = Narrator { order: order.clone(), received_sat: None };
        let paid = client.follow_order(order, |news| narrator.tell(news)).await?;
        let paid = wait_for(paid, self.timeout, context, client).await?;
        context.print(&paid.ok_or_else(|| narrator.time_out())?)
    }

    async fn for_transaction(self, context: &Context, id: TxRef, depth: u32) -> Result<()> {
        if self.amount.is_some() || self.since.is_some() {
            return Err(bad_input("--amount and --since are for an address, not a transaction"));
        }
        context.stored()?;
        let client = context.writer_with_peers()?;
        tracing::info!("waiting for transaction {id}");
        let confirmed = client.wait_for_transaction(id, depth);
        let found = wait_for(confirmed, self.timeout, context, client).await?;
        let late =
            || Failure::TimedOut("timed out before the transaction had its confirmations".into());
        context.print(&found.ok_or_else(late)?)
    }
}

/// Runs a node until `outcome` comes, or gives `None` at the `timeout`.
async fn wait_for<T>(
    outcome: impl Future<Output = Result<T, Error>>,
    timeout: Option<Duration>,
    context: &Context,
    client: &Client,
) -> Result<Option<T>> {
    let limit = timeout.unwrap_or(Duration::MAX);
    let in_time = async { tokio::time::timeout(limit, outcome).await.ok().transpose() };
    Session::start(context, client, Follow::BlocksAndMempool)?.finish(in_time).await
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
                Btc(Receipt::total(&news.left_out).to_sat())
            );
        }
        if self.received_sat.replace(news.received.to_sat()).unwrap_or(0) != news.received.to_sat()
        {
            tracing::info!("{} BTC has arrived so far", Btc(news.received.to_sat()));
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
