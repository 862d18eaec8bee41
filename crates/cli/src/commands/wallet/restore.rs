//! `wallet restore`.

use std::io::{self, IsTerminal as _};
use std::path::PathBuf;

use anyhow::Result;
use bloomlight_node::Error;
use bloomlight_node::wallet::input::Birthday;
use bloomlight_node::wallet::keys::SeedFileError::{Damaged, Missing};
use bloomlight_node::wallet::keys::{AccountKind, Seed, SeedFile, SeedFormat, SeedWords};
use clap::{Args, ValueEnum};

use super::Keys;
use crate::context::Context;
use crate::failure::{OrBadInput, bad_input};
use crate::prompt::{self, Secret};

#[derive(Debug, Args)]
pub(crate) struct Restore {
    /// Read the words from this file instead of asking
    #[arg(long, value_name = "FILE")]
    mnemonic_file: Option<PathBuf>,
    /// Restore from a copy of wallet.seed, under its own passphrase, instead of from words
    #[arg(long, value_name = "FILE")]
    #[arg(conflicts_with_all = ["mnemonic_file", "ask_bip39_passphrase", "bip39_passphrase_file"])]
    seed_file: Option<PathBuf>,
    /// Whose addresses to hand out, if the words are valid in both formats
    #[arg(long, value_name = "FORMAT", conflicts_with = "taproot")]
    seed_format: Option<Format>,
    /// Where history starts: a height or a date [default: the start of the chain]
    #[arg(long, value_name = "WHEN")]
    since: Option<Birthday>,
    #[command(flatten)]
    keys: Keys,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Format {
    Bip39,
    Electrum,
}

impl Format {
    fn of(kind: AccountKind) -> Self {
        if kind.format() == SeedFormat::Bip39 { Self::Bip39 } else { Self::Electrum }
    }
}

impl Restore {
    pub(crate) fn run(self, context: &Context) -> Result<()> {
        context.network()?;
        let own_file = SeedFile::in_directory(&context.datadir);
        let (seed, passphrase) = match self.words(&own_file)? {
            Some(words) => {
                let words = SeedWords::parse(&words).or_bad_input()?;
                if words.may_be_two_factor() {
                    tracing::warn!(
                        "the words are read as BIP39's, but also pass as one of Electrum's two-factor \
                         seeds; if they are that, no coins will show here, so use Electrum"
                    );
                }
                (words.to_seed(&self.keys.bip39_passphrase()?), self.keys.new_passphrase()?)
            }
            None => {
                let file = self.seed_file.as_ref().map_or(own_file, SeedFile::at);
                let unlocked =
                    prompt::unlock_with_passphrase(&file, self.keys.passphrase.read()?.as_ref());
                unlocked.map_err(|error| match error.downcast_ref() {
                    Some(Error::SeedFile(Missing(path) | Damaged(path)))
                        if self.seed_file.is_some() =>
                    {
                        let path = path.display();
                        bad_input(format!("{path} is missing, or is no whole copy of wallet.seed"))
                    }
                    _ => error,
                })?
            }
        };
        let (kind, since) = (self.main_kind(&seed)?, self.since.unwrap_or_default());
        let accounts = context.writer()?.restore_wallet(&seed, &passphrase, kind, since)?;
        match (seed.formats().len(), Format::of(kind)) {
            (1, Format::Bip39) => {}
            (1, Format::Electrum) => tracing::warn!(
                "these are Electrum's seed words; if they come from another wallet, one of them is wrong"
            ),
            (_, format) => tracing::warn!(
                "the words are valid for both Electrum and BIP39, so the coins of both are found; new \
                 addresses are {format:?}'s, unless you restore again with another --seed-format"
            ),
        }
        if seed.formats() != [SeedFormat::Bip39] {
            tracing::warn!(
                "the words of an Electrum multisig wallet look the same, and show no coins by \
                 themselves; if yours is one, `add` its descriptor too"
            );
        }
        tracing::info!("wallet restored; run `bloomlight sync` to find its coins");
        context.print(accounts.as_slice())
    }

    /// The words as they were typed or saved, or none if a seed file stands in for them.
    fn words(&self, own_file: &SeedFile) -> Result<Option<Secret>> {
        if self.seed_file.is_some() {
            return Ok(None);
        }
        let Keys { ask_bip39_passphrase, bip39_passphrase_file, .. } = &self.keys;
        let needs_words = self.mnemonic_file.is_some()
            || *ask_bip39_passphrase
            || bip39_passphrase_file.is_some();
        let has_stand_in = own_file.exists() && !needs_words;
        if has_stand_in && !io::stdin().is_terminal() {
            return Ok(None);
        }
        if own_file.exists() {
            let path = own_file.path();
            tracing::warn!(
                "{} exists, so only its own words and passphrase will do",
                path.display()
            );
        }
        if let Some(file) = &self.mnemonic_file {
            if file.extension().is_some_and(|it| it == "seed") && prompt::read_secret(file).is_err()
            {
                return Err(bad_input("to restore from a seed file, give it as --seed-file"));
            }
            return prompt::read_secret(file).map(Some);
        }
        prompt::require_terminal("--mnemonic-file or --seed-file")?;
        let words = ask_words(if has_stand_in {
            "Seed words, or Enter to use that file"
        } else {
            "Seed words"
        })?;
        Ok((!has_stand_in || !words.is_empty()).then_some(words))
    }

    /// The kind of account that gives the addresses.
    fn main_kind(&self, seed: &Seed) -> Result<AccountKind> {
        let is_wanted = |kind: &AccountKind| match self.seed_format {
            Some(format) => Format::of(*kind) == format,
            None => !self.keys.taproot || *kind == AccountKind::Bip86,
        };
        seed.kinds().into_iter().find(is_wanted).ok_or_else(|| match self.seed_format {
            Some(_) => {
                bad_input("the words are not of that --seed-format; check each and their order")
            }
            None => bad_input("these are Electrum's seed words, which have no --taproot account"),
        })
    }
}

/// Takes further lines unless the first is a whole seed, lest pasted ones end up in the shell's history.
fn ask_words(question: &str) -> Result<Secret> {
    let mut lines = vec![prompt::ask_secret(question)?];
    if SeedWords::parse(&lines[0]).is_err() {
        while lines.last().is_some_and(|line| !line.trim().is_empty()) {
            lines.push(prompt::ask_secret("More words, or Enter if that is all")?);
        }
    }
    Ok(Vec::from_iter(lines.iter().map(|line| line.as_str())).join("\n").into())
}
