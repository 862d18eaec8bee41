//! The commands that only read the store. They start no runtime and dial nobody.

use std::time::Duration;

use anyhow::Result;
use bloomlight_node::bitcoin::consensus::encode::deserialize_hex;
use bloomlight_node::bitcoin::{MerkleBlock, Txid};
use bloomlight_node::wallet::{Page, Scope, Store};
use bloomlight_node::{FilterInfo, Status};
use clap::Args;

use crate::context::{Context, now};
use crate::failure::bad_input;
use crate::operations::Selection;
use crate::{files, operations, output};

/// About two blocks.
const STALE_AFTER: Duration = Duration::from_mins(20);

fn open<'a>(context: &'a Context, selection: &Selection) -> Result<(&'a Store, Scope, Status)> {
    let store = context.read_store()?;
    let scope = selection.scope(store)?;
    Ok((store, scope, warn_if_behind(context, store)?))
}

/// Says when an answer from `store` may be out of date.
pub(crate) fn warn_if_behind(context: &Context, store: &Store) -> Result<Status> {
    let status = context.status(store)?;
    let age = Duration::from_secs(now().saturating_sub(status.updated_at));
    let remedy = if status.running { "a scan is under way" } else { "run `bloomlight sync`" };
    if !store.has_watches()? {
        tracing::warn!("nothing is watched; start with `bloomlight add TARGET`");
    } else if !status.synced {
        match store.scanned_height()? {
            Some(height) => tracing::warn!("not synced, scanned to block {height}; {remedy}"),
            None => tracing::warn!("not synced, a watch is not scanned yet; {remedy}"),
        }
    } else if !status.running && age > STALE_AFTER {
        tracing::warn!("stale, last synced {} ago; {remedy}", indicatif::HumanDuration(age));
    }
    Ok(status)
}

pub(crate) fn status(context: &Context) -> Result<()> {
    let store = context.read_store()?;
    context.print(&operations::status(store, context.status(store)?)?)
}

pub(crate) fn balance(context: &Context, selection: &Selection) -> Result<()> {
    let (store, _, status) = open(context, selection)?;
    context.print(&operations::balance(store, selection, &status)?)
}

pub(crate) fn coins(context: &Context, selection: &Selection) -> Result<()> {
    let (store, scope, _) = open(context, selection)?;
    context.print(store.coins(&scope)?.as_slice())
}

#[derive(Debug, Args)]
pub(crate) struct History {
    #[command(flatten)]
    selection: Selection,
    /// Only the newest N transactions
    #[arg(long, value_name = "N")]
    limit: Option<u32>,
    /// Print CSV for a spreadsheet
    #[arg(long, conflicts_with = "json")]
    csv: bool,
}

impl History {
    pub(crate) fn run(self, context: &Context) -> Result<()> {
        let (store, scope, _) = open(context, &self.selection)?;
        let history = store.history(&scope, Page { after: None, limit: self.limit })?;
        if self.csv {
            output::to_stdout(|out| output::write_history_csv(out, &history))
        } else {
            context.print(history.as_slice())
        }
    }
}

pub(crate) fn filter(context: &Context) -> Result<()> {
    let rate = context.options.fp_rate.unwrap_or_default();
    context.print(&FilterInfo::read(&context.datadir, context.read_store()?, rate)?)
}

pub(crate) fn proof(context: &Context, txid: Txid) -> Result<()> {
    context.print(&operations::proof(context.read_store()?, txid)?)
}

pub(crate) fn verify_proof(context: &Context, hex: String) -> Result<()> {
    let hex = if hex == "-" { files::read_text("-".as_ref())? } else { hex };
    let hex: String = hex.split_whitespace().collect();
    let proof: MerkleBlock = deserialize_hex(&hex).map_err(|_| {
        bad_input("this is not a Merkle proof; give the hex that `proof` or gettxoutproof prints")
    })?;
    let store = context.read_store()?;
    context.print(&bloomlight_node::verify_proof(&context.datadir, store, &proof)?)
}
