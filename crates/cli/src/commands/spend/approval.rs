//! From a draft to a stored payment: showing it, asking, and signing or exporting it.

use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use bloomlight_node::bitcoin::{Address, Network, Psbt, TxOut};
use bloomlight_node::wallet::Store;
use bloomlight_node::wallet::keys::{Seed, SeedFile};
use bloomlight_node::wallet::spend::{Draft, Prepared, SpendError};
use clap::Args;
use tokio::task::spawn_blocking;

use super::outcome::Stored;
use crate::context::{Context, now};
use crate::failure::bad_input;
use crate::files;
use crate::output::{self, Btc};
use crate::prompt::{self, Secret};

#[derive(Debug, Args)]
pub(crate) struct Approval {
    /// Send nothing, but write an unsigned PSBT to this new file; - prints it in base64
    #[arg(long, value_name = "FILE")]
    psbt: Option<PathBuf>,
    /// Send without asking
    #[arg(long, short)]
    yes: bool,
    /// Read the seed's passphrase from this file instead of asking
    #[arg(long, env = "BLOOMLIGHT_PASSPHRASE_FILE", value_name = "FILE")]
    passphrase_file: Option<PathBuf>,
}

pub(super) enum Approver {
    Export(PathBuf),
    Sign(Signer),
}

pub(super) struct Signer {
    asks: bool,
    file: SeedFile,
    passphrase: Option<Secret>,
}

impl Approval {
    /// Checks that the payment could be approved, before any work is done for it.
    pub(super) fn prepare(self, context: &Context) -> Result<Approver> {
        if let Some(path) = self.psbt {
            if path != *"-" && path.exists() {
                return Err(bad_input(format!("{} exists; name a new file", path.display())));
            }
            if !path.with_file_name(".").is_dir() {
                return Err(bad_input(format!("the folder of {} does not exist", path.display())));
            }
            return Ok(Approver::Export(path));
        }
        if !self.yes {
            prompt::require_terminal("--yes")?;
        }
        Ok(Approver::Sign(Signer {
            asks: !self.yes,
            file: SeedFile::in_directory(&context.datadir),
            passphrase: self.passphrase_file.as_deref().map(prompt::read_secret).transpose()?,
        }))
    }
}

impl Approver {
    /// Stores what `prepare` drafts. If another process takes its coins first, it drafts again.
    pub(super) async fn commit(
        &self,
        store: &Store,
        prepare: impl Fn() -> Result<Prepared, SpendError>,
    ) -> Result<Stored> {
        loop {
            let prepared = prepare()?;
            show(prepared.draft(), store.network());
            let stored = match self {
                Self::Export(path) => export(store, &prepared, path),
                Self::Sign(signer) => {
                    let seed = signer.approve(&prepared).await?;
                    let fee_rate = Some(prepared.draft().fee_rate());
                    let outgoing = store.commit_signed(&prepared, &seed, now());
                    outgoing.map(|outgoing| Stored::Signed { outgoing, fee_rate })
                }
            };
            match stored {
                Err(SpendError::Changed) => tracing::info!("the coins changed; drafting again"),
                stored => return Ok(stored?),
            }
        }
    }
}

impl Signer {
    /// Asks on another thread, so that the peers are served and Ctrl-C works meanwhile.
    async fn approve(&self, prepared: &Prepared) -> Result<Seed> {
        if !prepared.can_sign() {
            return Err(SpendError::WatchOnly.into());
        }
        if self.passphrase.is_none() {
            prompt::require_terminal("--passphrase-file")?;
        }
        let (asks, file, passphrase) = (self.asks, self.file.clone(), self.passphrase.clone());
        let ask = move || {
            if asks && !prompt::confirm("Send?")? {
                bail!("cancelled; nothing was sent");
            }
            let passphrase = passphrase.map_or_else(|| prompt::ask_secret("Passphrase"), Ok)?;
            Ok(file.unlock(&passphrase).map_err(SpendError::from)?)
        };
        spawn_blocking(ask).await?
    }
}

fn export(store: &Store, prepared: &Prepared, path: &Path) -> Result<Stored, SpendError> {
    let (mut psbt, is_saved) = (String::new(), path != "-");
    let deliver = |unsigned: &Psbt| -> io::Result<()> {
        psbt = unsigned.to_string();
        if is_saved { files::write_whole(path, &unsigned.serialize()) } else { Ok(()) }
    };
    let outgoing = store.commit_psbt(prepared, now(), deliver)?;
    Ok(Stored::Exported { outgoing, psbt, is_saved })
}

/// A log level must not hide what the user is asked to agree to.
fn show(draft: &Draft, network: Network) {
    let line = |name: &str, output: &TxOut| {
        let script = &output.script_pubkey;
        let to =
            Address::from_script(script, network).map_or(script.to_string(), |to| to.to_string());
        format!("{name:<7}{:>16} BTC  to {to}", Btc(output.value.to_sat()))
    };
    let rate = output::fee_rate(draft.fee_rate());
    let fee = format!("{:<7}{:>16} BTC  at {rate}", "fee", Btc(draft.fee.to_sat()));
    let change = draft.change_output().map(|change| line("change", change));
    let payments = draft.payments().map(|payment| line("pay", payment));
    payments.chain([fee]).chain(change).for_each(|line| crate::logging::insist(&line));
}
