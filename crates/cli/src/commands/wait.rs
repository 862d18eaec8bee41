//! `wait`: block until an address has been paid.
//!
//! Last month's payment must not settle today's order. So each payment is judged once, when it is
//! first met, and a reorg cannot turn an old one into a new one.

use std::collections::HashMap;
use std::io::{self, Write};
use std::time::{Duration, Instant};

use anyhow::Result;
use bloomlight_node::bitcoin::{Amount, Txid};
use bloomlight_node::wallet::input::{Birthday, PaymentUri, Target, parse_amount};
use bloomlight_node::wallet::{Receipt, Store};
use bloomlight_node::{Request, ScanMode};
use clap::Args;
use serde::Serialize;

use crate::args::values;
use crate::context::{Context, now};
use crate::failure::{Failure, OrBadInput, bad_input};
use crate::operations;
use crate::output::{Btc, Render};
use crate::session::{EXPLAIN_AFTER, Follow, Session};

/// How far a block's timestamp may be ahead of the clock (Core's `MAX_FUTURE_BLOCK_TIME`).
const MAX_FUTURE_BLOCK_TIME: u64 = 2 * 60 * 60;
/// The seconds after which a first catch-up may hold blocks that were mined since the start.
const LATE_CATCH_UP: u64 = 10;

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
        if depth == 0 && context.options.scan == Some(ScanMode::Compact) {
            return Err(bad_input("--scan compact cannot see unconfirmed payments"));
        }
        // As a birthday `now` reaches back by a margin, which here would let old payments count.
        let since = self.since.filter(|since| !since.trim().eq_ignore_ascii_case("now"));
        let birthday = since.as_deref().map(str::parse::<Birthday>).transpose().or_bad_input()?;
        let since = since.as_deref().map(Birthday::parse_exact).transpose().or_bad_input()?;
        let mut order = Order {
            wanted_sat: self.amount.or(uri.amount).map_or(1, Amount::to_sat).max(1),
            depth,
            since,
            started_at: now(),
            caught_up_at: 0,
            counts: HashMap::new(),
            received_sat: 0,
        };

        let store = Session::open_store(context)?;
        watch(&store, target, birthday)?;
        let payment = Session::run(context, &store, Follow::BlocksAndMempool, async |session| {
            let limit = self.timeout.unwrap_or(Duration::MAX);
            tokio::time::timeout(limit, order.await_payment(session, &uri)).await.ok().transpose()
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

struct Order {
    wanted_sat: u64,
    depth: u32,
    since: Option<Birthday>,
    started_at: u64,
    caught_up_at: u64,
    /// The verdict on each payment met so far.
    counts: HashMap<Txid, bool>,
    received_sat: u64,
}

impl Order {
    async fn await_payment(
        &mut self,
        session: &mut Session<'_>,
        uri: &PaymentUri,
    ) -> Result<Payment> {
        let ticket = session.submit(Request::Sync)?;
        let script = uri.address.script_pubkey();
        let (mut start_height, mut synced_at) = (None, Instant::now());
        loop {
            let status = session.next_status().await?;
            if status.synced {
                synced_at = Instant::now();
            }
            if status.synced || status.stuck || synced_at.elapsed() >= EXPLAIN_AFTER {
                session.progress.explain(&status);
            }
            if start_height.is_none() && status.has_served(ticket) {
                tracing::info!(
                    "waiting for a payment to {} after block {}",
                    uri.address,
                    status.height
                );
                (start_height, self.caught_up_at) = (Some(status.height), now());
            }
            let Some(start_height) = start_height else { continue };
            let parts = self.deep_parts(session.store.receipts(&script)?, start_height);
            if let Some(last) = parts.last().filter(|_| total(&parts) >= self.wanted_sat) {
                return Ok(Payment {
                    address: uri.address.to_string(),
                    txid: last.txid,
                    value_sat: total(&parts),
                    height: last.height,
                    confirmations: last.confirmations,
                    parts,
                });
            }
        }
    }

    /// The `receipts` that count and have enough confirmations.
    fn deep_parts(&mut self, mut receipts: Vec<Receipt>, start_height: u32) -> Vec<Receipt> {
        let mut left_out = Vec::new();
        for receipt in &receipts {
            if !self.counts.contains_key(&receipt.txid) {
                let counts = self.is_recent(receipt, start_height);
                self.counts.insert(receipt.txid, counts);
                left_out.extend((!counts).then(|| receipt.clone()));
            }
        }
        if let Some(height) = left_out.first().and_then(|oldest| oldest.height) {
            tracing::warn!(
                "leaving out {} BTC that was confirmed earlier; --since {height} would count it",
                Btc(total(&left_out))
            );
        }
        receipts.retain(|receipt| self.counts[&receipt.txid]);
        let received = total(&receipts);
        if std::mem::replace(&mut self.received_sat, received) != received {
            tracing::info!("{} BTC has arrived so far", Btc(received));
        }
        receipts.retain(|receipt| receipt.confirmations >= self.depth);
        receipts
    }

    fn is_recent(&self, receipt: &Receipt, start_height: u32) -> bool {
        let (Some(height), Some(time)) = (receipt.height, receipt.block_time) else { return true };
        match self.since {
            Some(Birthday::Height(since)) => height >= since,
            Some(Birthday::Time(since)) => {
                // A block that came while we waited may bear an earlier time.
                time >= since || (height > start_height && u64::from(since) <= self.started_at)
            }
            None => {
                // The start height is learnt late if the peers were out of reach at first.
                let is_late = self.caught_up_at > self.started_at + LATE_CATCH_UP;
                let margin = if is_late { 0 } else { MAX_FUTURE_BLOCK_TIME };
                height > start_height || u64::from(time) > self.started_at + margin
            }
        }
    }
}

/// Saturates, since a peer can invent any unconfirmed amount.
fn total(receipts: &[Receipt]) -> u64 {
    receipts.iter().map(|receipt| receipt.value_sat).fold(0, u64::saturating_add)
}

#[cfg(test)]
mod tests {
    use bloomlight_node::bitcoin::hashes::Hash as _;

    use super::*;

    const START_HEIGHT: u32 = 100;

    fn order(since: Option<Birthday>) -> Order {
        let counts = HashMap::new();
        Order {
            wanted_sat: 1,
            depth: 1,
            since,
            started_at: 5000,
            caught_up_at: 5001,
            counts,
            received_sat: 0,
        }
    }

    fn receipt(value_sat: u8, height: Option<u32>) -> Receipt {
        Receipt {
            txid: Txid::from_byte_array([value_sat; 32]),
            value_sat: value_sat.into(),
            height,
            confirmations: height.is_some().into(),
            block_time: height.map(|_| 5000),
        }
    }

    fn paid(order: &mut Order, receipts: &[Receipt]) -> u64 {
        total(&order.deep_parts(receipts.to_vec(), START_HEIGHT))
    }

    #[test]
    fn earlier_payments_count_only_with_since() {
        let receipts = [receipt(1, Some(99)), receipt(2, Some(100)), receipt(4, Some(101))];
        assert_eq!(paid(&mut order(None), &receipts), 4);
        assert_eq!(paid(&mut order(Some(Birthday::Height(100))), &receipts), 6);
    }

    #[test]
    fn a_reorg_makes_no_old_payment_new_and_no_new_one_old() {
        let mut order = order(None);
        assert_eq!(paid(&mut order, &[receipt(1, Some(100)), receipt(2, None)]), 0);
        assert_eq!(paid(&mut order, &[receipt(2, Some(100)), receipt(1, Some(101))]), 2);
    }

    #[test]
    fn a_time_counts_without_the_margins_of_a_birthday() {
        // The block is stamped 01:23:20.
        for (since, sat) in [
            ("1970-01-01", 1),
            ("1970-01-01 01:23:20", 1),
            ("1970-01-01 01:23:21", 0),
            ("1970-01-01T02:23:20Z", 0),
            ("1970-01-01T02:23:20+01:00", 1),
        ] {
            let mut order = order(Some(Birthday::parse_exact(since).unwrap()));
            assert_eq!(paid(&mut order, &[receipt(1, Some(99))]), sat, "{since}");
        }
    }

    #[test]
    fn a_block_stamped_after_the_start_counts_if_the_first_catch_up_was_late() {
        let receipts =
            [receipt(1, Some(99)), Receipt { block_time: Some(5005), ..receipt(2, Some(100)) }];
        assert_eq!(paid(&mut order(None), &receipts), 0);
        assert_eq!(paid(&mut Order { caught_up_at: 5011, ..order(None) }, &receipts), 2);
    }
}
