//! `send`, `bump`, `broadcast` and `abandon`.

mod approval;
mod outcome;
mod recipients;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use bloomlight_node::bitcoin::{FeeRate, OutPoint, Txid};
use bloomlight_node::wallet::input::parse_fee_rate;
use bloomlight_node::wallet::spend::{Payment, SpendError, decode_signed};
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
struct Patience {
    /// How long to wait for the network to take the transaction before saying `queued`
    #[arg(long, value_name = "DURATION", default_value = "60s", value_parser = values::duration)]
    timeout: Duration,
}

impl Patience {
    /// Tries to get the newest blocks. A payment can also be made, and queued, without them.
    async fn catch_up(&self, session: &mut Session<'_>) {
        try_serve(session, Request::Sync, self.timeout.min(CATCH_UP_PATIENCE)).await;
    }

    /// Catches up, and returns the `given` fee rate or else an estimate, if there is one.
    async fn fee_rate(&self, session: &mut Session<'_>, given: Option<FeeRate>) -> Option<FeeRate> {
        if given.is_some() {
            self.catch_up(session).await;
            return given;
        }
        let estimate = try_serve(session, Request::Fees, self.timeout).await?.fee_estimate?;
        let rate = FeeRate::from_sat_per_kwu(estimate.sat_per_kvb.div_ceil(4));
        tracing::info!("estimated {} from {}", output::fee_rate(rate), estimate.source);
        Some(rate)
    }
}

async fn try_serve(session: &mut Session<'_>, request: Request, limit: Duration) -> Option<Status> {
    let served = session.serve(request, limit).await;
    served.inspect_err(|error| tracing::warn!("{}", failure::describe(error))).ok()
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
        let recipients = recipients::parse(&self.recipients, context.network()?)?;
        let approver = self.approval.prepare(context)?;
        let store = wallet_store(context)?;
        let from = match operations::scope(store, &self.watch)? {
            Scope::Watches(watches) => watches,
            Scope::All => Vec::new(),
        };
        store_and_announce(context, store, self.patience.timeout, async |session| {
            let fee_rate =
                self.patience.fee_rate(session, self.fee_rate).await.ok_or_else(|| {
                    bad_input("there is no basis for a fee estimate; give --fee-rate SAT_PER_VB")
                })?;
            let payment = Payment { recipients, fee_rate, from, coins: self.coin };
            approver.commit(store, || store.prepare_payment(payment.clone())).await
        })
    }
}

/// The store of a data directory that has one already.
fn wallet_store(context: &Context) -> Result<&Store> {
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
        store_and_announce(context, store, self.patience.timeout, async |session| {
            let fee_rate = self.patience.fee_rate(session, self.fee_rate).await;
            let prepare = || match store.prepare_bump(self.txid, fee_rate) {
                Err(SpendError::BumpTooLow { .. }) if self.fee_rate.is_none() => {
                    store.prepare_bump(self.txid, None)
                }
                prepared => prepared,
            };
            approver.commit(store, prepare).await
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
        store_and_announce(context, store, self.patience.timeout, async |session| {
            self.patience.catch_up(session).await;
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
