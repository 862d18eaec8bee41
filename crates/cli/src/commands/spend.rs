//! `send`, `bump`, `broadcast` and `abandon`.

mod approval;
mod catch_up;
mod outcome;
mod preview;
mod recipients;

use std::path::PathBuf;

use anyhow::Result;
use bloomlight_node::Request;
use bloomlight_node::bitcoin::{FeeRate, OutPoint, Txid};
use bloomlight_node::wallet::input::parse_fee_rate;
use bloomlight_node::wallet::spend::{Consent, Fee, Payer, Payment, SpendError, decode_signed};
use bloomlight_node::wallet::{Store, TxStatus};
use clap::Args;
use serde_json::json;

use self::approval::Approval;
use self::catch_up::Patience;
use self::outcome::{Stored, store_and_announce};
use crate::args::values;
use crate::context::{Context, now};
use crate::failure::{OrBadInput, bad_input};
use crate::session::Session;
use crate::{files, operations, output};

#[derive(Debug, Args)]
struct Waivers {
    /// Cancel this pending transaction by spending its coins; repeatable
    #[arg(long, value_name = "TXID", value_parser = values::txid)]
    replace: Vec<Txid>,
    /// Pay even if the same payment has yet to confirm
    #[arg(long)]
    again: bool,
}

impl From<Waivers> for Consent {
    fn from(Waivers { replace, again }: Waivers) -> Self {
        Self { replace, again }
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
    waivers: Waivers,
    #[command(flatten)]
    approval: Approval,
    #[command(flatten)]
    patience: Patience,
}

impl Pay {
    pub(crate) fn run(self, context: &Context) -> Result<()> {
        let (recipients, labels) = recipients::parse(&self.recipients, context.network()?)?;
        let mut approver = self.approval.prepare(context, labels)?;
        let store = wallet_store(context)?;
        let payer = Payer::new(store);
        let payment = Payment {
            from: operations::watches_named(store, &self.watch)?,
            coins: self.coin,
            consent: self.waivers.into(),
            ..Payment::new(recipients, Fee::LEAST)
        };
        store_and_announce(context, store, self.patience.timeout, async |session| {
            let is_unsure =
                || Ok(!payment.consent.replace.is_empty() || payer.shares_keys(&payment)?);
            let fee = self.patience.fee(session, self.fee_rate, is_unsure).await?;
            if fee.may_rise && fee.rate == FeeRate::ZERO {
                return Err(bad_input(
                    "there is no basis for a fee estimate; give --fee-rate SAT_PER_VB",
                ));
            }
            approver.commit(store, || payer.prepare(Payment { fee, ..payment.clone() })).await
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
        let mut approver = self.approval.prepare(context, recipients::Labels::new())?;
        let store = wallet_store(context)?;
        store_and_announce(context, store, self.patience.timeout, async |session| {
            // The payee may have spent it already, and a replacement pays for that too.
            let is_out = || {
                Ok(store.status(self.txid)? == Some(TxStatus::Pending)
                    && !store.is_queued(self.txid)?)
            };
            let fee = self.patience.fee(session, self.fee_rate, is_out).await?;
            approver.commit(store, || Payer::new(store).prepare_bump(self.txid, fee)).await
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
    waivers: Waivers,
    #[command(flatten)]
    patience: Patience,
}

impl Broadcast {
    pub(crate) fn run(self, context: &Context) -> Result<()> {
        let signed = decode_signed(&files::read_bytes(&self.file)?).or_bad_input()?;
        let store = Session::open_store(context)?;
        store_and_announce(context, store, self.patience.timeout, async |session| {
            self.patience.catch_up(session, Request::Sync, || Ok(false)).await?;
            let outgoing = Payer::new(store).import(&signed, &self.waivers.into(), now())?;
            let fee_rate = outgoing.fee.map(|fee| fee / signed.weight());
            Ok(Stored::Signed { outgoing, fee_rate })
        })
    }
}

pub(crate) fn abandon(context: &Context, txid: Txid) -> Result<()> {
    let store = wallet_store(context)?;
    let queued = store.queued()?;
    let holders = Payer::new(store).abandon(txid, now())?;
    if holders.is_empty() {
        tracing::info!(
            "abandoned; the next payment spends one of its coins, so both cannot confirm"
        );
    }
    for holder in holders {
        tracing::warn!("abandoned, but {holder} still spends its coins; do not send again");
    }
    let left = store.queued()?;
    for other in queued.iter().filter(|other| **other != txid && !left.contains(other)) {
        tracing::warn!("payment {other} goes with it");
    }
    if !context.is_json() {
        return Ok(());
    }
    output::to_stdout(|out| writeln!(out, "{}", json!({ "txid": txid })))
}
