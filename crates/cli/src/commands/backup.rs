//! `backup` and `restore`.

use std::path::{Path, PathBuf};

use anyhow::Result;
use bloomlight_node::Client;

use crate::config::Options;
use crate::context::Context;
use crate::failure::bad_input;
use crate::files;

pub(crate) async fn backup(context: &Context, file: PathBuf) -> Result<()> {
    refuse_pipe(&file)?;
    if file.is_dir() || file.as_os_str().as_encoded_bytes().ends_with(b"/") {
        return Err(bad_input(format!("{} is a folder; name a new file in it", file.display())));
    }
    files::check_new(&file)?;
    let summary = context.stored()?.back_up(file.clone()).await?;
    let Options { api_token_file, webhook_secret_file, webhook_ca_file, .. } = &context.options;
    let saved =
        Vec::from_iter(summary.files.iter().map(|it| context.datadir.join(it).canonicalize().ok()));
    for named in [api_token_file, webhook_secret_file, webhook_ca_file].into_iter().flatten() {
        if !saved.contains(&named.canonicalize().ok()) {
            tracing::warn!("{} is not in the backup; keep a copy of it too", named.display());
        }
    }
    tracing::info!("wrote {}; keep it private, and on another disk", file.display());
    context.print(&summary)
}

pub(crate) fn restore(context: &Context, file: &Path) -> Result<()> {
    refuse_pipe(file)?;
    let restored = Client::restore(file, &context.datadir, context.options.network)?;
    for name in &restored.kept {
        tracing::warn!("kept the {name} that was there, which differs from the backup's");
    }
    for txid in &restored.abandoned {
        tracing::warn!(
            "gave up the queued payment {txid}; if it is still due and `history` shows it as dropped after a `sync`, send it again"
        );
    }
    tracing::info!(
        "restored into {}; take back any later invoices with `invoice import LOG`, then run `watch` with the options that it had, and back up again after the next address",
        context.datadir.display()
    );
    context.print(&restored)
}

fn refuse_pipe(file: &Path) -> Result<()> {
    if file == "-" { Err(bad_input("a backup cannot be piped; name a file")) } else { Ok(()) }
}
