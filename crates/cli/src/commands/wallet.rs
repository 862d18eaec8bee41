//! `wallet create` and `wallet restore`.

mod restore;

use std::io;
use std::path::PathBuf;

use anyhow::{Context as _, Result};
use bloomlight_node::wallet::input::Target;
use bloomlight_node::wallet::keys::{AccountKind, SeedFile, SeedFileError, SeedWords};
use clap::{Args, Subcommand};
use serde::Serialize;
use zeroize::Zeroizing;

use super::seed;
use crate::context::Context;
use crate::failure::bad_input;
use crate::logging;
use crate::prompt::{self, Secret};

#[derive(Debug, Subcommand)]
pub(crate) enum Wallet {
    /// Make a wallet from twelve new words
    Create(Keys),
    /// Bring a wallet back from its words or its seed file
    Restore(restore::Restore),
    /// Show the seed words again
    Words(seed::Passphrase),
    /// Encrypt the seed under another passphrase
    ChangePassphrase(seed::ChangePassphrase),
}

#[derive(Debug, Args)]
pub(crate) struct Keys {
    /// Hand out taproot addresses (BIP86) instead of native segwit ones (BIP84)
    #[arg(long)]
    taproot: bool,
    #[command(flatten)]
    passphrase: seed::Passphrase,
    /// Ask for a BIP39 passphrase, which gives another wallet from the same words
    #[arg(long, conflicts_with = "bip39_passphrase_file")]
    ask_bip39_passphrase: bool,
    /// Read a BIP39 passphrase from this file
    #[arg(long, value_name = "FILE")]
    bip39_passphrase_file: Option<PathBuf>,
}

impl Keys {
    fn kind(&self) -> AccountKind {
        if self.taproot { AccountKind::Bip86 } else { AccountKind::Bip84 }
    }

    fn new_passphrase(&self) -> Result<Secret> {
        if let Some(given) = self.passphrase.read()? {
            return Ok(given);
        }
        prompt::require_terminal("--passphrase-file")?;
        prompt::ask_new_secret("Passphrase to encrypt the seed with")
    }

    fn bip39_passphrase(&self) -> Result<Secret> {
        if self.ask_bip39_passphrase {
            prompt::require_terminal("--bip39-passphrase-file")?;
            return prompt::ask_new_secret("BIP39 passphrase");
        }
        let Some(file) = &self.bip39_passphrase_file else { return Ok(Secret::default()) };
        let passphrase = prompt::read_secret(file)?;
        if passphrase.contains(['\r', '\n']) || passphrase.trim() != *passphrase {
            return Err(bad_input(format!(
                "the BIP39 passphrase in {} has a line break inside or white space at an end, which \
                 gives another wallet; remove it or, if it is meant, type the passphrase at the \
                 prompt of --ask-bip39-passphrase",
                file.display()
            )));
        }
        Ok(passphrase)
    }
}

impl Wallet {
    pub(crate) fn run(self, context: &Context) -> Result<()> {
        match self {
            Self::Words(passphrase) => seed::words(context, &passphrase),
            Self::ChangePassphrase(change) => change.run(context),
            Self::Create(keys) => create(context, &keys),
            Self::Restore(restore) => restore.run(context),
        }
    }
}

fn create(context: &Context, keys: &Keys) -> Result<()> {
    let network = context.network()?;
    let file = SeedFile::in_directory(&context.datadir);
    if file.exists() {
        return Err(bad_input(SeedFileError::Exists(file.path())));
    }
    let words = SeedWords::generate()?;
    let seed = words.to_seed(&keys.bip39_passphrase()?);
    let passphrase = keys.new_passphrase()?;
    let client = context.writer()?;
    logging::insist("Write these words on paper, in order. Whoever has them has the coins, and");
    logging::insist("without them or a backup, nobody can bring the wallet back.");
    // A wallet whose words nobody has seen must not come into being.
    show_words(&words, &seed.account(keys.kind(), network)?, context.is_json())
        .context("cannot show the seed words, so no wallet was created")?;
    client.create_wallet(&seed, &passphrase, keys.kind())?;
    tracing::info!("wallet created; next, `bloomlight receive` gives you an address to be paid at");
    Ok(())
}

fn show_words(words: &SeedWords, account: &Target, is_json: bool) -> io::Result<()> {
    #[derive(Serialize)]
    struct Created<'a> {
        mnemonic: &'a str,
        descriptor: String,
    }
    let mnemonic = Zeroizing::new(words.reveal().collect::<Vec<_>>().join(" "));
    let created = Created { mnemonic: &mnemonic, descriptor: account.to_string() };
    seed::print_words(&mnemonic, is_json.then_some(&created))
}
