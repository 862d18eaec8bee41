//! From a draft to a stored payment: showing it, asking, and signing or exporting it.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, bail};
use bloomlight_node::bitcoin::Psbt;
use bloomlight_node::bitcoin::bip32::Fingerprint;
use bloomlight_node::wallet::keys::{Seed, SeedFile};
use bloomlight_node::wallet::spend::{Prepared, Signers, SpendError};
use bloomlight_node::{Client, Error, Patience};
use clap::Args;
use tokio::task::spawn_blocking;

use super::outcome::Stored;
use super::preview;
use super::recipients::Labels;
use crate::commands::seed::Passphrase;
use crate::context::Context;
use crate::prompt::{self, Secret};
use crate::session::Session;
use crate::{files, logging, psbt_file};

#[derive(Debug, Args)]
pub(crate) struct Approval {
    /// Send nothing, but write an unsigned PSBT to this new file; - prints it in base64
    #[arg(long, value_name = "FILE")]
    psbt: Option<PathBuf>,
    /// A key that will sign, which decides the script path; repeatable [default: the seed; with --psbt, any]
    #[arg(long, value_name = "FINGERPRINT", value_delimiter = ',', value_parser = crate::values::fingerprint)]
    signer: Vec<Fingerprint>,
    /// Send without asking
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    passphrase: Passphrase,
}

pub(super) struct Approver {
    way: Way,
    labels: Labels,
}

enum Way {
    Export(PathBuf),
    Sign(Signer),
}

struct Signer {
    asks: bool,
    file: SeedFile,
    passphrase: Option<Secret>,
    seed: Option<Arc<Seed>>,
}

impl Approval {
    pub(super) fn signers(&self) -> Signers {
        match &self.psbt {
            _ if !self.signer.is_empty() => Signers::Keys(self.signer.iter().copied().collect()),
            Some(_) => Signers::Any,
            None => Signers::Seed,
        }
    }

    /// Checks that the payment could be approved, before any work is done for it.
    pub(super) fn prepare(self, context: &Context, labels: Labels) -> Result<Approver> {
        if let Some(path) = self.psbt {
            files::check_new(&path)?;
            return Ok(Approver { way: Way::Export(path), labels });
        }
        if !self.yes {
            prompt::require_terminal("--yes")?;
        }
        let signer = Signer {
            asks: !self.yes,
            file: SeedFile::in_directory(&context.datadir),
            passphrase: self.passphrase.read()?,
            seed: None,
        };
        Ok(Approver { way: Way::Sign(signer), labels })
    }
}

impl Approver {
    /// Stores `prepared`. If another process takes its coins first, it is drafted again.
    ///
    /// A signal can end the questions, but not the storing, whose outcome must be told.
    pub(super) async fn commit(
        mut self,
        session: &mut Session,
        client: &Client,
        mut prepared: Prepared,
        patience: Patience,
    ) -> Result<Stored> {
        if matches!(self.way, Way::Export(_)) && prepared.draft().lacks_origin() {
            logging::insist(
                "warning: a key of this watch has no origin, so most signers will not recognise the \
                 PSBT; `add` the descriptor with [FINGERPRINT/PATH] before the key, `abandon` this \
                 PSBT, and send again",
            );
        }
        let is_attended = matches!(&self.way, Way::Sign(it) if it.asks || it.passphrase.is_none());
        loop {
            let (draft, labels) = (prepared.draft().clone(), self.labels.clone());
            let lines =
                client.with_store(move |store| preview::lines(&draft, store, &labels)).await?;
            // A log level must not hide what the user agrees to.
            let show = || lines.iter().for_each(|line| logging::insist(line));
            if is_attended {
                show();
            }
            let stored = match &mut self.way {
                Way::Export(path) => export(client, &prepared, path).await,
                Way::Sign(signer) => {
                    let seed = session.unless_stopped(signer.approve(&prepared)).await?;
                    client.payments().sign(&prepared, seed, patience).await.map(Stored::Signed)
                }
            };
            match stored {
                Err(Error::Spend(SpendError::Changed)) => {
                    tracing::info!("the coins changed; drafting again");
                    prepared = client.payments().prepare_again(prepared).await?;
                }
                Err(error) => return Err(error.into()),
                Ok(stored) => {
                    // With nobody to ask, only the draft that was stored is worth printing.
                    if !is_attended {
                        show();
                    }
                    return Ok(stored);
                }
            }
        }
    }
}

impl Signer {
    /// Asks on another thread, so that the peers are served and Ctrl-C works meanwhile.
    async fn approve(&mut self, prepared: &Prepared) -> Result<Arc<Seed>> {
        prepared.draft().check_can_sign().map_err(Error::Spend)?;
        if self.passphrase.is_none() {
            prompt::require_terminal("--passphrase-file")?;
        }
        if self.asks && !spawn_blocking(|| prompt::confirm("Send?")).await?? {
            bail!("cancelled; nothing was sent");
        }
        let (file, passphrase) = (self.file.clone(), self.passphrase.clone());
        let seed = match self.seed.take() {
            Some(seed) => seed,
            None => {
                spawn_blocking(move || prompt::unlock(&file, passphrase.as_ref())).await??.into()
            }
        };
        Ok(Arc::clone(self.seed.insert(seed)))
    }
}

async fn export(client: &Client, prepared: &Prepared, path: &Path) -> Result<Stored, Error> {
    let (file, is_saved) = (path.to_owned(), path != "-");
    let deliver = move |psbt: &Psbt| psbt_file::save(&file, psbt);
    let (outgoing, psbt) = client.payments().export(prepared, deliver).await?;
    Ok(Stored::Exported { outgoing, psbt: psbt.to_string(), is_saved })
}
