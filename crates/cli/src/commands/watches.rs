//! `add`, `list` and `remove`.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use bloomlight_node::wallet::AddOptions;
use bloomlight_node::wallet::input::{Birthday, NewWatch, parse_list};
use bloomlight_node::{Error, check_watches, parse_targets};
use clap::Args;

use crate::context::Context;
use crate::failure::{OrBadInput, bad_input};
use crate::{files, scan_cost};

#[derive(Debug, Args)]
pub(crate) struct Add {
    /// An address, bitcoin: URI, descriptor or extended public key; - reads a list from standard input
    #[arg(value_name = "TARGET")]
    targets: Vec<String>,
    /// A list of targets, one a line with an optional label; a CSV; or another wallet's export
    #[arg(long)]
    file: Vec<PathBuf>,
    /// Where history starts: a height, a date (YYYY-MM-DD) or now [default: the start of the chain]
    #[arg(long, value_name = "WHEN")]
    since: Option<Birthday>,
    /// How many unused addresses of each branch to look ahead [default: 1000]
    #[arg(long, value_name = "N")]
    gap: Option<u32>,
    /// A name for the targets, unless a list gives them their own
    #[arg(long, allow_hyphen_values = true)]
    label: Option<String>,
}

impl Add {
    /// Reads and checks every target, storing nothing.
    pub(crate) fn prepare(mut self, context: &Context) -> Result<(Vec<NewWatch>, AddOptions)> {
        let network = context.network()?;
        self.file.extend(self.targets.extract_if(.., |target| target == "-").map(PathBuf::from));
        let has_options = self.since.is_some() || self.gap.is_some() || self.label.is_some();
        let options = AddOptions { since: self.since, gap: self.gap, label: self.label };
        let mut watches = parse_targets(&self.targets, network, &options).map_err(|error| {
            match self.targets.iter().find(|target| Path::new(target).is_file()) {
                Some(file) => bad_input(format!("{file} is a file; give it as --file {file}")),
                None => error.into(),
            }
        })?;
        for file in &self.file {
            let list = parse_list(&files::read_text(file)?, network);
            watches.extend(list.with_context(|| files::name(file)).or_bad_input()?);
        }
        if watches.is_empty() && has_options {
            return Err(bad_input("--since, --gap and --label need a TARGET or --file"));
        }
        check_watches(&watches, &options).map_err(Error::from)?;
        if watches.iter().any(|watch| watch.target.is_ambiguous()) {
            tracing::info!(
                "a bare extended key does not say its script type, so all four are watched (P2PKH, \
                 P2SH-P2WPKH, P2WPKH and P2TR); give a descriptor to watch one"
            );
        }
        Ok((watches, options))
    }

    pub(crate) async fn run(self, context: &Context) -> Result<()> {
        let (watches, options) = self.prepare(context)?;
        if watches.is_empty() {
            return Err(bad_input("there is nothing to add; give a TARGET or --file"));
        }
        let client = context.writer()?;
        let mut added = client.add_watches(watches, options).await?;
        // The branches of one wallet are one watch.
        let mut shown = HashSet::new();
        added.retain(|added| added.first_addresses.is_empty() || shown.insert(added.watch.id));
        match added.iter().filter(|added| !added.is_new).count() {
            0 => {}
            repeats => tracing::info!("{repeats} of {} already watched", added.len()),
        }
        // A running node starts the scan at once.
        if client.statuses().borrow().running {
            scan_cost::announce(client).await?;
        }
        context.print(added.as_slice())
    }
}

pub(crate) async fn list(context: &Context) -> Result<()> {
    context.print_list(&context.reader()?.watches().await?, "no watches")
}

pub(crate) async fn remove(context: &Context, name: String) -> Result<()> {
    let removed = context.reader()?.remove_watch(name).await?;
    tracing::info!("removed watch {}", removed.id);
    context.print(&[removed][..])
}
