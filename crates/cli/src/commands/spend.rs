//! `send`, `bump`, `cancel`, `broadcast` and `abandon`.

mod approval;
mod outcome;
pub(super) mod preview;
mod recipients;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use bloomlight_node::bitcoin::FeeRate;
use bloomlight_node::wallet::Store;
use bloomlight_node::wallet::input::{CoinRef, TxRef, parse_fee_rate};
use bloomlight_node::wallet::spend::{Consent, Fee, FollowUp, Notes, Payment, SpendError};
use bloomlight_node::{Client, Error, Patience, Selection};
use clap::Args;
use serde_json::json;

use self::approval::Approval;
use self::outcome::{Stored, store_and_announce};
use crate::context::Context;
use crate::{output, psbt_file, values};

#[derive(Debug, Args)]
struct Waits {
    /// How long to wait for the network to take the transaction before saying `queued`
    #[arg(long, value_name = "DURATION", default_value = "60s", value_parser = values::duration)]
    timeout: Duration,
    /// How long to wait for the peers' mempools first [default: 20s if they may hold a surprise]
    #[arg(long, value_name = "DURATION", value_parser = values::duration)]
    mempool_wait: Option<Duration>,
}

impl From<Waits> for Patience {
    fn from(Waits { timeout, mempool_wait }: Waits) -> Self {
        Self { timeout, mempool_wait }
    }
}

#[derive(Debug, Args)]
pub(super) struct Waivers {
    /// Cancel this pending transaction by spending its coins; repeatable
    #[arg(long, value_name = "TXID")]
    replace: Vec<TxRef>,
    /// Pay even if the same payment has yet to confirm
    #[arg(long)]
    again: bool,
}

impl Waivers {
    pub(super) async fn consent(self, client: &Client) -> Result<Consent> {
        Ok(Consent { replace: client.find_txids(self.replace).await?, again: self.again })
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
    /// Take the fee out of the first recipient's amount, instead of paying it on top
    #[arg(long)]
    subtract_fee: bool,
    /// Spend from this watch; repeatable [default: the wallet, or else the only descriptor]
    #[arg(long)]
    watch: Vec<String>,
    /// Spend exactly these coins; repeatable
    #[arg(long, value_name = "TXID:VOUT")]
    coin: Vec<CoinRef>,
    /// What the payment is for [default: a URI's message]
    #[arg(long, allow_hyphen_values = true)]
    label: Option<String>,
    #[command(flatten)]
    waivers: Waivers,
    #[command(flatten)]
    approval: Approval,
    #[command(flatten)]
    waits: Waits,
}

impl Pay {
    pub(crate) async fn run(self, context: &Context) -> Result<()> {
        let (mut recipients, requests) = recipients::parse(&self.recipients, context.network()?)?;
        if let Some(first) = recipients.first_mut().filter(|_| self.subtract_fee) {
            first.subtract_fee();
        }
        let signers = self.approval.signers();
        let approver = self.approval.prepare(context, recipients::labels(&requests))?;
        let (client, patience) = (wallet(context)?, Patience::from(self.waits));
        let payment = Payment {
            from: client.find_watches(self.watch).await?,
            coins: client.find_coins(self.coin).await?,
            notes: Notes { label: self.label, requests },
            signers,
            consent: self.waivers.consent(client).await?,
            ..Payment::new(recipients, self.fee_rate.map_or(Fee::LEAST, Fee::from))
        };
        let is_from_wallet = payment.from.is_empty() && payment.coins.is_empty();
        store_and_announce(context, client, patience.timeout, async |session| {
            let prepared =
                session.attend_offline(client.payments().prepare(payment, patience)).await;
            if let Some(error) = prepared.as_ref().err().filter(|_| is_from_wallet) {
                mention_other_watches(client, error).await;
            }
            approver.commit(session, client, prepared?, patience).await
        })
        .await
    }
}

/// The money that the wallet lacks may be in a watch that the seed also signs for.
async fn mention_other_watches(client: &Client, error: &anyhow::Error) {
    if let Some(Error::Spend(SpendError::InsufficientFunds { .. })) = error.downcast_ref()
        && let Ok(report) = client.balance(Selection::Mine).await
        && report.watch_only.to_sat() > 0
    {
        tracing::info!(
            "other watches hold {} sat, which are spent only with --watch",
            report.watch_only.to_sat()
        );
    }
}

/// The client of a data directory that has a wallet already.
fn wallet(context: &Context) -> Result<&Client> {
    context.existing()?.ok_or(Error::Spend(SpendError::NoWallet))?;
    context.writer()
}

#[derive(Debug, Args)]
pub(crate) struct Bump {
    /// Add a child that pays for both, instead of replacing it; this also speeds up a payment to us
    #[arg(long)]
    child: bool,
    #[command(flatten)]
    pending: Pending,
}

impl Bump {
    pub(crate) async fn run(self, context: &Context) -> Result<()> {
        let how = if self.child { FollowUp::Child } else { FollowUp::Bump };
        self.pending.follow_up(how, context).await
    }
}

#[derive(Debug, Args)]
pub(crate) struct Pending {
    /// A pending transaction
    txid: TxRef,
    /// The new fee rate [default: the estimate, or the least that nodes take if that is more]
    #[arg(long, value_name = "SAT_PER_VB", value_parser = parse_fee_rate)]
    fee_rate: Option<FeeRate>,
    #[command(flatten)]
    approval: Approval,
    #[command(flatten)]
    waits: Waits,
}

impl Pending {
    pub(crate) async fn follow_up(self, how: FollowUp, context: &Context) -> Result<()> {
        let signers = self.approval.signers();
        let approver = self.approval.prepare(context, recipients::Labels::new())?;
        let (client, patience) = (wallet(context)?, Patience::from(self.waits));
        let txid = client.find_txid(self.txid).await?;
        let fee = self.fee_rate.map_or(Fee::LEAST, Fee::from);
        store_and_announce(context, client, patience.timeout, async |session| {
            let prepared = session
                .attend_offline(
                    client.payments().prepare_follow_up(how, txid, fee, signers, patience),
                )
                .await?;
            approver.commit(session, client, prepared, patience).await
        })
        .await
    }
}

#[derive(Debug, Args)]
pub(crate) struct Broadcast {
    /// A signed PSBT or each signer's copy of it, or a raw transaction: a file, - for standard input, or base64
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Changes nothing: a signed transaction is sent without asking
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    waivers: Waivers,
    #[command(flatten)]
    waits: Waits,
}

impl Broadcast {
    pub(crate) async fn run(self, context: &Context) -> Result<()> {
        let copies = psbt_file::read_all(&self.files)?;
        let review = context.peek()?.psbts().review(copies).await?;
        let signed = review.into_transaction().map_err(Error::Spend)?;
        let (client, patience) = (context.writer_with_peers()?, Patience::from(self.waits));
        store_and_announce(context, client, patience.timeout, async |session| {
            session.attend_offline(client.payments().catch_up(&signed, patience)).await?;
            Ok(Stored::Signed(
                client.payments().import(signed, self.waivers.consent(client).await?).await?,
            ))
        })
        .await
    }
}

pub(crate) async fn abandon(context: &Context, id: TxRef) -> Result<()> {
    let client = wallet(context)?;
    let txid = client.find_txid(id).await?;
    let queued = client.with_store(Store::queued).await?;
    let holders = client.payments().abandon(txid).await?;
    if holders.is_empty() {
        tracing::info!(
            "abandoned; the next payment spends one of its coins, so both cannot confirm"
        );
    }
    for holder in holders {
        tracing::warn!("abandoned, but {holder} still spends its coins; do not send again");
    }
    let left = client.with_store(Store::queued).await?;
    for other in queued.iter().filter(|other| **other != txid && !left.contains(other)) {
        tracing::warn!("payment {other} goes with it");
    }
    if !context.is_json() {
        return Ok(());
    }
    output::to_stdout(|out| writeln!(out, "{}", json!({ "txid": txid })))
}
