//! The commands that only read the store. They dial nobody.

use std::time::Duration;

use anyhow::Result;
use bloomlight_node::bitcoin::MerkleBlock;
use bloomlight_node::bitcoin::consensus::encode::deserialize_hex;
use bloomlight_node::wallet::input::{PaymentUri, Period, TxRef};
use bloomlight_node::wallet::{Entries, Page, Store};
use bloomlight_node::{Client, Error, Selection, unix_time};
use bloomlight_server::{Proof, ServerStatus};
use clap::Args;

use crate::context::Context;
use crate::failure::{OrBadInput, bad_input};
use crate::output::Format;
use crate::{files, output};

/// About two blocks.
const STALE_AFTER: Duration = Duration::from_mins(20);

/// Which watches a query is about.
#[derive(Debug, Args)]
pub(crate) struct Only {
    /// Only this watch: an id, a label or a target; repeatable
    #[arg(long)]
    watch: Vec<String>,
    /// Every watch, also where there is a wallet with keys
    #[arg(long, conflicts_with = "watch")]
    all: bool,
}

impl From<Only> for Selection {
    fn from(Only { watch, all }: Only) -> Self {
        Self::new(watch, all)
    }
}

/// Says when an answer from `client` may be out of date.
pub(super) async fn warn_if_behind(client: &Client) -> Result<()> {
    let status = client.statuses().borrow().clone();
    let age = Duration::from_secs(unix_time().saturating_sub(status.updated_at));
    let remedy = if status.running { "a scan is under way" } else { "run `bloomlight sync`" };
    if !client.with_store(Store::has_watches).await? {
        tracing::warn!("nothing is watched; start with `bloomlight add TARGET`");
    } else if !status.synced {
        match client.with_store(Store::scanned_height).await? {
            Some(height) => tracing::warn!("not synced, scanned to block {height}; {remedy}"),
            None => tracing::warn!("not synced, a watch is not scanned yet; {remedy}"),
        }
    } else if !status.running && age > STALE_AFTER {
        tracing::warn!("stale, last synced {} ago; {remedy}", indicatif::HumanDuration(age));
    }
    Ok(())
}

/// Puts `query` to the wallet, and says if the answer may be out of date.
pub(super) async fn ask<T>(
    context: &Context,
    query: impl AsyncFnOnce(&Client) -> Result<T, Error>,
) -> Result<T> {
    let client = context.reader()?;
    let answer = query(&client).await?;
    warn_if_behind(&client).await?;
    Ok(answer)
}

pub(crate) async fn status(context: &Context) -> Result<()> {
    context.print(&ServerStatus::read(&context.reader()?).await?)
}

pub(crate) async fn balance(context: &Context, only: Only) -> Result<()> {
    context.print(&ask(context, async |client| client.balance(only.into()).await).await?)
}

pub(crate) async fn coins(context: &Context, only: Only) -> Result<()> {
    let coins =
        ask(context, async |client| client.coins(only.into(), Page::default()).await).await?;
    context.print_list(&coins, "no coins")
}

#[derive(Debug, Args)]
pub(crate) struct History {
    #[command(flatten)]
    only: Only,
    /// Only from this day on, as YYYY-MM-DD in UTC, or from an ISO 8601 time
    #[arg(long, value_name = "DATE")]
    from: Option<String>,
    /// Only up to the end of this day, or up to this time
    #[arg(long, value_name = "DATE")]
    to: Option<String>,
    /// Only the newest N transactions
    #[arg(long, value_name = "N")]
    limit: Option<u32>,
    /// Print CSV, with a row for each payment and fee
    #[arg(long, conflicts_with = "json")]
    csv: bool,
}

impl History {
    pub(crate) async fn run(self, context: &Context) -> Result<()> {
        let page = Page { after: None, limit: self.limit };
        let period = Period::parse(self.from.as_deref(), self.to.as_deref()).or_bad_input()?;
        let format = match (self.csv, context.is_json()) {
            (true, _) => Format::Csv,
            (false, true) => Format::Json,
            (false, false) => Format::Text,
        };
        let write = move |entries: Entries<'_>| {
            output::write_history(&mut output::buffered_stdout(), entries, format)
        };
        let read = async |client: &Client| {
            client.read_history(self.only.into(), period, page, write).await
        };
        if ask(context, read).await?? == 0 && format == Format::Text {
            tracing::info!("no transactions");
        }
        Ok(())
    }
}

pub(crate) async fn transaction(context: &Context, id: TxRef, only: Only) -> Result<()> {
    context.print(&ask(context, async |client| client.transaction(only.into(), id).await).await?)
}

pub(crate) async fn addresses(context: &Context, only: Only) -> Result<()> {
    let addresses =
        ask(context, async |client| client.addresses(only.into(), Page::default()).await).await?;
    context.print_list(&addresses, "no address was handed out or paid yet")
}

pub(crate) async fn address(context: &Context, text: &str) -> Result<()> {
    let address = PaymentUri::parse(text, context.network()?).or_bad_input()?.address;
    context.print(&ask(context, async |client| client.address(address).await).await?)
}

pub(crate) async fn filter(context: &Context) -> Result<()> {
    let rate = context.options.fp_rate.unwrap_or_default();
    context.print(&context.reader()?.filter(rate).await?)
}

pub(crate) async fn proof(context: &Context, id: TxRef) -> Result<()> {
    let client = context.reader()?;
    context.print(&Proof::read(&client, client.find_txid(id).await?).await?)
}

pub(crate) async fn verify_proof(context: &Context, hex: String) -> Result<()> {
    let hex = if hex == "-" { files::read_text("-".as_ref())? } else { hex };
    let hex: String = hex.split_whitespace().collect();
    let proof: MerkleBlock = deserialize_hex(&hex).map_err(|_| {
        bad_input("this is not a Merkle proof; give the hex that `proof` or gettxoutproof prints")
    })?;
    context.print(&context.reader()?.verify_proof(proof).await?)
}
