//! `label`, `labels`, `freeze` and `unfreeze`.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context as _, Result};
use bloomlight_node::wallet::input::{CoinRef, LabelRecord, Reference, parse_labels};
use bloomlight_node::wallet::{Imported, Page};
use clap::{Args, Subcommand};

use crate::context::Context;
use crate::failure::{OrBadInput, bad_input};
use crate::files;
use crate::output::layout::{quoted, row};
use crate::output::{self, Render};

#[derive(Debug, Args)]
pub(crate) struct Label {
    /// An address, a transaction id or the start of one, or a coin as TXID:VOUT
    #[arg(value_name = "REF")]
    reference: String,
    /// The label; "" removes it
    #[arg(required = true, allow_negative_numbers = true)]
    text: Vec<String>,
}

impl Label {
    pub(crate) async fn run(self, context: &Context) -> Result<()> {
        let reference = Reference::parse(&self.reference, context.network()?).or_bad_input()?;
        context.print(&context.stored()?.label(reference, self.text.join(" ")).await?)
    }
}

#[derive(Debug, Subcommand)]
pub(crate) enum Labels {
    /// Print every label and freeze as BIP329, which other wallets read
    Export,
    /// Read a BIP329 file, all or nothing; its labels replace ours
    Import {
        /// The file, or - for standard input
        file: PathBuf,
    },
}

impl Labels {
    pub(crate) async fn run(self, context: &Context) -> Result<()> {
        let Self::Import { file } = self else {
            let records = context.reader()?.export_labels(Page::default()).await?;
            return output::to_stdout(|out| {
                records.iter().try_for_each(|record| output::write(out, record, true))
            });
        };
        let records = parse_labels(&files::read_text(&file)?, context.network()?);
        let records = records.with_context(|| files::name(&file)).or_bad_input()?;
        if records.is_empty() {
            return Err(bad_input(format!("{} holds no labels", files::name(&file))));
        }
        context.print(&context.created()?.import_labels(records).await?)
    }
}

pub(crate) async fn set_frozen(
    context: &Context,
    coins: Vec<CoinRef>,
    is_frozen: bool,
) -> Result<()> {
    context.print(context.stored()?.set_frozen(coins, is_frozen).await?.as_slice())
}

impl Render for LabelRecord {
    fn render(&self, out: &mut dyn Write) -> io::Result<()> {
        let state = match self.spendable {
            Some(false) => "frozen",
            Some(true) => "not frozen",
            None if self.label.is_none() => "no label",
            None => "",
        };
        row(out, &[&self.subject.reference(), &quoted(self.label.as_deref()), state])
    }
}

impl Render for [LabelRecord] {
    fn render(&self, out: &mut dyn Write) -> io::Result<()> {
        self.iter().try_for_each(|record| record.render(out))
    }
}

impl Render for Imported {
    fn render(&self, out: &mut dyn Write) -> io::Result<()> {
        let Self { records, unused, replaced, frozen, unfrozen } = self;
        writeln!(out, "records imported  {records}")?;
        if *unused > 0 {
            writeln!(out, "kept but unused   {unused}, whose type is not tx, addr or output")?;
        }
        writeln!(out, "labels replaced   {replaced}")?;
        writeln!(out, "coins frozen      {frozen}\ncoins unfrozen    {unfrozen}")
    }
}
