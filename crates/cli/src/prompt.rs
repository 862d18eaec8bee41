//! Questions and secrets, from the terminal or from files. No secret is ever an argument.

use std::io::{self, IsTerminal as _, Write as _};
use std::path::Path;

use anyhow::{Context as _, Result};
use bloomlight_node::Error;
use bloomlight_node::wallet::keys::{Seed, SeedFile, SeedFileError};
use zeroize::Zeroizing;

use crate::failure::bad_input;
use crate::{files, logging, progress};

/// How often a passphrase is asked for.
const PASSPHRASE_TRIES: u32 = 3;

pub(crate) type Secret = Zeroizing<String>;

/// Fails unless somebody is there to ask; `option` is the way to answer without a terminal.
pub(crate) fn require_terminal(option: &str) -> Result<()> {
    if io::stdin().is_terminal() {
        return Ok(());
    }
    Err(bad_input(format!("there is no terminal to ask on; give {option}")))
}

pub(crate) fn confirm(question: &str) -> Result<bool> {
    progress::suspend(|| write!(io::stderr(), "{question} [y/N] "))?;
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    Ok(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
}

/// Asks without echo.
pub(crate) fn ask_secret(name: &str) -> Result<Secret> {
    let answer = rpassword::prompt_password(format!("{name}: "));
    answer.map(Zeroizing::new).context("cannot read from the terminal")
}

/// Asks twice, since a typing error here could not be undone.
pub(crate) fn ask_new_secret(name: &str) -> Result<Secret> {
    let secret = ask_secret(name)?;
    if secret.is_empty() || secret != ask_secret("Once more")? {
        return Err(bad_input(
            "the passphrase is empty, or was not typed the same twice; nothing was changed",
        ));
    }
    Ok(secret)
}

/// The file's text without the line ending that an editor adds. Spaces count.
pub(crate) fn read_secret(path: &Path) -> Result<Secret> {
    let mut secret = Zeroizing::new(files::read_text(path)?);
    let length = secret.trim_end_matches(['\r', '\n']).len();
    secret.truncate(length);
    if secret.is_empty() {
        return Err(bad_input(format!("{} is empty", files::name(path))));
    }
    Ok(secret)
}

/// The seed in `file`, under the passphrase that was `given` or else asked for.
pub(crate) fn unlock(file: &SeedFile, given: Option<&Secret>) -> Result<Seed> {
    Ok(unlock_with_passphrase(file, given)?.0)
}

/// The same, with the passphrase that opened it.
pub(crate) fn unlock_with_passphrase(
    file: &SeedFile,
    given: Option<&Secret>,
) -> Result<(Seed, Secret)> {
    if !file.exists() {
        return Err(Error::from(SeedFileError::Missing(file.path())).into());
    }
    if given.is_none() {
        require_terminal("--passphrase-file")?;
    }
    let mut tries_left = if given.is_some() { 1 } else { PASSPHRASE_TRIES };
    loop {
        tries_left -= 1;
        let passphrase = given.cloned().map_or_else(|| ask_secret("Passphrase"), Ok)?;
        match file.unlock(&passphrase) {
            Err(SeedFileError::WrongPassphrase) if tries_left > 0 => {
                logging::insist("wrong passphrase; try again");
            }
            unlocked => return Ok((unlocked.map_err(Error::from)?, passphrase)),
        }
    }
}
