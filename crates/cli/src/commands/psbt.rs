//! `psbt show`, `psbt sign` and `psbt combine`, none of which needs a peer.

mod text;

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context as _, Result, bail};
use bloomlight_node::bitcoin::{Network, Psbt};
use bloomlight_node::wallet::keys::{SeedFile, SeedFileError};
use bloomlight_node::wallet::spend::Review;
use bloomlight_node::{Client, Error};
use clap::{Args, Subcommand};
use serde::Serialize;

use super::seed::Passphrase;
use super::spend::Waivers;
use crate::context::Context;
use crate::output::Render;
use crate::{files, logging, prompt, psbt_file};

#[derive(Debug, Subcommand)]
pub(crate) enum Command {
    /// Show what a PSBT pays, and who has signed it
    Show {
        /// A file, - for standard input, or the PSBT itself in base64
        file: PathBuf,
    },
    /// Add the seed's signatures
    Sign(Sign),
    /// Merge the signers' copies of a PSBT
    Combine {
        /// Each a file, - for standard input, or a PSBT in base64
        #[arg(required = true, value_name = "FILE")]
        files: Vec<PathBuf>,
        #[command(flatten)]
        out: Out,
    },
}

#[derive(Debug, Args)]
pub(crate) struct Sign {
    /// A file, - for standard input, or the PSBT itself in base64
    file: PathBuf,
    #[command(flatten)]
    out: Out,
    /// Sign without asking
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    passphrase: Passphrase,
    #[command(flatten)]
    waivers: Waivers,
}

#[derive(Debug, Args)]
pub(crate) struct Out {
    /// Write the PSBT to this new file; - prints it in base64
    #[arg(long, short, value_name = "FILE")]
    out: PathBuf,
}

#[derive(Serialize)]
struct Report {
    #[serde(skip_serializing_if = "Option::is_none")]
    signed_inputs: Option<usize>,
    complete: bool,
    /// With `--out -`.
    #[serde(skip_serializing_if = "Option::is_none")]
    psbt: Option<String>,
}

impl Command {
    pub(crate) async fn run(self, context: &Context) -> Result<()> {
        match self {
            Self::Show { file } => {
                let copies = psbt_file::read_all(&[file])?;
                context.print(&context.reader()?.psbts().review(copies).await?)
            }
            Self::Sign(sign) => sign.run(context).await,
            Self::Combine { files, out } => {
                files::check_new(&out.out)?;
                let copies = psbt_file::read_all(&files)?;
                let client = match context.existing()? {
                    Some(client) => client.clone(),
                    // No address is shown, so any network will do.
                    None => Client::stand_in(&context.datadir, Network::Regtest)?,
                };
                let review = client.psbts().review(copies).await?;
                review.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
                psbt_file::save(&out.out, review.psbt())
                    .with_context(|| format!("cannot write {}", out.out.display()))?;
                out.report(context, &review, None)
            }
        }
    }
}

impl Sign {
    async fn run(self, context: &Context) -> Result<()> {
        files::check_new(&self.out.out)?;
        let (copies, passphrase) = (psbt_file::read_all(&[self.file])?, self.passphrase.read()?);
        let file = SeedFile::in_directory(&context.datadir);
        let client = context.existing()?.filter(|_| file.exists());
        let client = client.ok_or(Error::SeedFile(SeedFileError::Missing(file.path())))?;
        let psbts = client.psbts();
        let (review, consent) = (psbts.review(copies).await?, self.waivers.consent(client).await?);
        // A log level must not hide what the user agrees to.
        text::lines(&review).iter().for_each(|line| logging::insist(line));
        psbts.check(review.clone(), consent.clone()).await?;
        if !self.yes {
            prompt::require_terminal("--yes")?;
            if !prompt::confirm("Sign?")? {
                bail!("cancelled; nothing was signed");
            }
        }
        let (seed, out) = (prompt::unlock(&file, passphrase.as_ref())?, self.out.out.clone());
        let shown = review.warnings.clone();
        let save = move |psbt: &Psbt| psbt_file::save(&out, psbt);
        let signed = psbts.sign(review, seed.into(), consent, save).await?;
        signed
            .review
            .warnings
            .iter()
            .filter(|it| !shown.contains(it))
            .for_each(|warning| tracing::warn!("{warning}"));
        if signed.is_reserved {
            tracing::info!(
                "its coins are reserved until it is sent, or until `abandon {}`",
                signed.review.txid
            );
        }
        self.out.report(context, &signed.review, Some(signed.signed_inputs))
    }
}

impl Out {
    fn report(
        &self,
        context: &Context,
        review: &Review,
        signed_inputs: Option<usize>,
    ) -> Result<()> {
        let psbt = (self.out == *"-").then(|| review.psbt().to_string());
        context.print(&Report { signed_inputs, complete: review.is_complete, psbt })
    }
}

impl Render for Report {
    fn render(&self, out: &mut dyn Write) -> io::Result<()> {
        if let Some(psbt) = &self.psbt {
            return writeln!(out, "{psbt}");
        }
        match self.signed_inputs {
            Some(1) => write!(out, "signed 1 input; ")?,
            Some(count) => write!(out, "signed {count} inputs; ")?,
            None => write!(out, "combined; ")?,
        }
        writeln!(out, "{}", text::progress(self.complete))
    }
}
