//! `send`, `bump`, `broadcast` and `abandon`.

mod approval;
mod outcome;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use bloomlight_node::bitcoin::{FeeRate, Network, OutPoint, Txid};
use bloomlight_node::wallet::input::{PaymentUri, parse_amount, parse_fee_rate};
use bloomlight_node::wallet::spend::{Payment, Recipient, SendAmount, SpendError, decode_signed};
use bloomlight_node::wallet::{Scope, Store};
use bloomlight_node::{Request, Status};
use clap::Args;
use serde_json::json;

use self::approval::Approval;
use self::outcome::{Stored, store_and_announce};
use crate::args::values;
use crate::context::{Context, now};
use crate::failure::{self, OrBadInput, bad_input};
use crate::session::Session;
use crate::{files, operations, output};

/// How long silent peers may hold up a payment that needs nothing from them.
const CATCH_UP_PATIENCE: Duration = Duration::from_secs(10);

#[derive(Debug, Args)]
pub(crate) struct Patience {
    /// How long to wait for the network to take the transaction before saying `queued`
    #[arg(long, value_name = "DURATION", default_value = "60s", value_parser = values::duration)]
    timeout: Duration,
}

impl Patience {
    /// Tries to get the newest blocks. A payment can also be made, and queued, without them.
    async fn catch_up(&self, session: &mut Session<'_>, request: Request) -> Option<Status> {
        let limit = if request == Request::Fees { Duration::MAX } else { CATCH_UP_PATIENCE };
        let served = session.serve(request, self.timeout.min(limit)).await;
        served.inspect_err(|error| tracing::warn!("{}", failure::describe(error))).ok()
    }
}

#[derive(Debug, Args)]
pub(crate) struct Pay {
    /// Each address or bitcoin: URI, then its amount (0.01btc, 15000sat or all) unless the URI has one
    #[arg(required = true, value_name = "ADDRESS AMOUNT")]
    recipients: Vec<String>,
    /// The fee rate [default: an estimate from recent blocks]
    #[arg(long, value_name = "SAT_PER_VB", value_parser = parse_fee_rate)]
    fee_rate: Option<FeeRate>,
    /// Spend from this watch; repeatable [default: the wallet, or else the only descriptor]
    #[arg(long)]
    watch: Vec<String>,
    /// Spend exactly these coins; repeatable
    #[arg(long, value_name = "TXID:VOUT")]
    coin: Vec<OutPoint>,
    #[command(flatten)]
    approval: Approval,
    #[command(flatten)]
    patience: Patience,
}

impl Pay {
    pub(crate) fn run(self, context: &Context) -> Result<()> {
        let recipients = parse_recipients(&self.recipients, context.network()?)?;
        let approver = self.approval.prepare(context)?;
        let store = wallet_store(context)?;
        let from = match operations::scope(&store, &self.watch)? {
            Scope::Watches(watches) => watches,
            Scope::All => Vec::new(),
        };
        store_and_announce(context, &store, self.patience.timeout, async |session| {
            let request = if self.fee_rate.is_some() { Request::Sync } else { Request::Fees };
            let status = self.patience.catch_up(session, request).await;
            let fee_rate = self.fee_rate.or_else(|| estimate(status)).ok_or_else(|| {
                bad_input("there is no basis for a fee estimate; give --fee-rate SAT_PER_VB")
            })?;
            let payment = Payment { recipients, fee_rate, from, coins: self.coin };
            approver.commit(&store, || store.prepare_payment(payment.clone())).await
        })
    }
}

fn parse_recipients(words: &[String], network: Network) -> Result<Vec<Recipient>> {
    // No address is so short.
    let is_amount = |word: &&String| word.len() < 26;
    let mut words = words.iter().peekable();
    let mut recipients = Vec::new();
    while let Some(word) = words.next() {
        let refuse = |cause: &dyn std::fmt::Display| {
            bad_input(format!("recipient {}: {cause}", recipients.len() + 1))
        };
        let uri = PaymentUri::parse(word, network).map_err(|error| refuse(&error))?;
        let typed = words.next_if(is_amount).map(|word| match word.to_lowercase().as_str() {
            "all" => Ok(SendAmount::All),
            amount => parse_amount(amount).map(SendAmount::Exactly).map_err(|error| refuse(&error)),
        });
        let amount = match (typed.transpose()?, uri.amount.map(SendAmount::Exactly)) {
            (Some(typed), Some(asked)) if typed != asked => {
                return Err(refuse(&"the URI asks for another amount; give only one of the two"));
            }
            (typed, asked) => typed.or(asked).ok_or_else(|| {
                refuse(&"the amount is missing; write it as 0.01btc, 15000sat or all")
            })?,
        };
        recipients.push(Recipient { script: uri.address.script_pubkey(), amount });
    }
    Ok(recipients)
}

fn estimate(status: Option<Status>) -> Option<FeeRate> {
    let estimate = status?.fee_estimate?;
    let rate = FeeRate::from_sat_per_kwu(estimate.sat_per_kvb.div_ceil(4));
    tracing::info!("estimated {} from {}", output::fee_rate(rate), estimate.source);
    Some(rate)
}

/// The store of a data directory that has one already.
fn wallet_store(context: &Context) -> Result<Store> {
    context.existing_store()?.ok_or(SpendError::NoWallet)?;
    context.write_store()
}

#[derive(Debug, Args)]
pub(crate) struct Bump {
    /// A pending payment made here
    #[arg(value_parser = values::txid)]
    txid: Txid,
    /// The new fee rate [default: the estimate, or the least that nodes take if that is more]
    #[arg(long, value_name = "SAT_PER_VB", value_parser = parse_fee_rate)]
    fee_rate: Option<FeeRate>,
    #[command(flatten)]
    approval: Approval,
    #[command(flatten)]
    patience: Patience,
}

impl Bump {
    pub(crate) fn run(self, context: &Context) -> Result<()> {
        let approver = self.approval.prepare(context)?;
        let store = wallet_store(context)?;
        store_and_announce(context, &store, self.patience.timeout, async |session| {
            let request = if self.fee_rate.is_some() { Request::Sync } else { Request::Fees };
            let status = self.patience.catch_up(session, request).await;
            let fee_rate = self.fee_rate.or_else(|| estimate(status));
            let prepare = || match store.prepare_bump(self.txid, fee_rate) {
                Err(SpendError::BumpTooLow { .. }) if self.fee_rate.is_none() => {
                    store.prepare_bump(self.txid, None)
                }
                prepared => prepared,
            };
            approver.commit(&store, prepare).await
        })
    }
}

#[derive(Debug, Args)]
pub(crate) struct Broadcast {
    /// A signed PSBT or a raw transaction, as binary or text; - for standard input
    file: PathBuf,
    /// Changes nothing: a signed transaction is sent without asking
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    patience: Patience,
}

impl Broadcast {
    pub(crate) fn run(self, context: &Context) -> Result<()> {
        let signed = decode_signed(&files::read_bytes(&self.file)?).or_bad_input()?;
        let store = Session::open_store(context)?;
        store_and_announce(context, &store, self.patience.timeout, async |session| {
            self.patience.catch_up(session, Request::Sync).await;
            let outgoing = store.import_signed(&signed, now())?;
            let fee_rate = outgoing.fee.map(|fee| fee / signed.weight());
            Ok(Stored::Signed { outgoing, fee_rate })
        })
    }
}

pub(crate) fn abandon(context: &Context, txid: Txid) -> Result<()> {
    let revived = wallet_store(context)?.abandon(txid, now())?;
    if revived.is_empty() {
        tracing::info!(
            "abandoned; the next payment spends one of its coins, so both cannot confirm"
        );
    }
    for original in revived {
        tracing::warn!(
            "abandoned, but {original}, which it replaced, is pending again; do not send again"
        );
    }
    if !context.is_json() {
        return Ok(());
    }
    output::to_stdout(|out| writeln!(out, "{}", json!({ "txid": txid })))
}

#[cfg(test)]
mod tests {
    use bloomlight_node::bitcoin::Amount;

    use super::*;

    fn amounts(line: &str) -> Result<Vec<SendAmount>, String> {
        let line = line.replace('A', "bc1qw508d6qejxtdg4y5r3zarvary0c5xw7kv8f3t4");
        let words: Vec<String> = line.split(' ').map(str::to_owned).collect();
        let recipients = parse_recipients(&words, Network::Bitcoin).map_err(|e| e.to_string())?;
        Ok(recipients.into_iter().map(|recipient| recipient.amount).collect())
    }

    #[test]
    fn each_recipient_gets_the_amount_after_it_or_in_its_uri() {
        let sat = |sat| SendAmount::Exactly(Amount::from_sat(sat));
        assert_eq!(
            amounts("A 600sat bitcoin:A?amount=0.001 A all"),
            Ok(vec![sat(600), sat(100_000), SendAmount::All])
        );
    }

    #[test]
    fn a_missing_bare_or_contradicting_amount_is_refused() {
        for (line, cause) in [
            ("A A 1btc", "recipient 1: the amount is missing"),
            ("A 1btc A 1", "recipient 2: the amount needs a unit"),
            ("bitcoin:A?amount=1 2btc", "another amount"),
        ] {
            assert!(amounts(line).unwrap_err().contains(cause), "{line}");
        }
    }
}
