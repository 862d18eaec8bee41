//! `wallet words` and `wallet change-passphrase`, which need nothing but the seed file.

use std::io::{self, IsTerminal as _, Write as _};
use std::path::PathBuf;

use anyhow::{Result, bail};
use bloomlight_node::Error;
use bloomlight_node::wallet::keys::SeedFile;
use clap::Args;
use serde::Serialize;
use serde_json::json;
use zeroize::Zeroizing;

use crate::context::Context;
use crate::prompt::{self, Secret};
use crate::{logging, output};

#[derive(Debug, Args)]
pub(crate) struct Passphrase {
    /// Read the seed's passphrase from this file instead of asking
    #[arg(long, env = "BLOOMLIGHT_PASSPHRASE_FILE", value_name = "FILE")]
    passphrase_file: Option<PathBuf>,
}

impl Passphrase {
    pub(crate) fn read(&self) -> Result<Option<Secret>> {
        self.passphrase_file.as_deref().map(prompt::read_secret).transpose()
    }
}

pub(crate) fn words(context: &Context, passphrase: &Passphrase) -> Result<()> {
    #[derive(Serialize)]
    struct Words<'a> {
        mnemonic: &'a str,
        needs_bip39_passphrase: bool,
    }
    let file = SeedFile::in_directory(&context.datadir);
    let seed = prompt::unlock(&file, passphrase.read()?.as_ref())?;
    let Some(backup) = seed.backup() else {
        bail!(
            "{} was written by release 0.1.0, which kept the seed but not its words; a copy of it \
             is a backup too, and `wallet restore` with the words adds them",
            file.path().display()
        );
    };
    logging::insist("whoever sees these words can take the coins");
    let needs_bip39_passphrase = backup.needs_passphrase();
    if needs_bip39_passphrase {
        logging::insist("a restore also needs the BIP39 passphrase, which is not kept");
    }
    let words = Words { mnemonic: backup.reveal(), needs_bip39_passphrase };
    print_words(words.mnemonic, context.is_json().then_some(&words)).map_err(output::stdout_error)
}

/// Prints `json` if there is any, and else the words. The buffer never grows, so no copy of them stays behind.
pub(super) fn print_words(words: &str, json: Option<&impl Serialize>) -> io::Result<()> {
    let mut text = Zeroizing::new(Vec::with_capacity(4096));
    if let Some(json) = json {
        serde_json::to_writer(&mut *text, json)?;
    } else if io::stdout().is_terminal() {
        for (number, word) in (1..).zip(words.split_whitespace()) {
            write!(text, "\n{number:>4}. {word}")?;
        }
        text.push(b'\n');
    } else {
        text.extend_from_slice(words.as_bytes());
    }
    text.push(b'\n');
    io::stdout().write_all(&text)
}

#[derive(Debug, Args)]
pub(crate) struct ChangePassphrase {
    #[command(flatten)]
    old: Passphrase,
    /// Read the new passphrase from this file instead of asking
    #[arg(long, value_name = "FILE")]
    new_passphrase_file: Option<PathBuf>,
}

impl ChangePassphrase {
    pub(crate) fn run(self, context: &Context) -> Result<()> {
        let file = SeedFile::in_directory(&context.datadir);
        let (_, old) = prompt::unlock_with_passphrase(&file, self.old.read()?.as_ref())?;
        let new = match &self.new_passphrase_file {
            Some(path) => prompt::read_secret(path)?,
            None => {
                prompt::require_terminal("--new-passphrase-file")?;
                prompt::ask_new_secret("New passphrase")?
            }
        };
        file.change_passphrase(&old, &new).map_err(Error::from)?;
        tracing::info!(
            "passphrase changed; earlier copies of the seed file still open with the old one"
        );
        if !context.is_json() {
            return Ok(());
        }
        output::to_stdout(|out| writeln!(out, "{}", json!({ "changed": true })))
    }
}
