//! The wallet's own keys: BIP39 or Electrum words, the seed they give, and the file that keeps it.
//!
//! Secrets are wiped when dropped, and appear in no `Debug` output or error.

mod account;
mod backup;
mod electrum;
mod file;
mod seed;
mod sign;
mod words;

use std::borrow::Cow;

use zeroize::Zeroizing;

pub use account::AccountKind;
pub use backup::Backup;
pub use file::{SeedFile, SeedFileError};
pub use seed::{KeyError, Seed, SeedFormat};
pub(crate) use sign::{named_keys, signing_keys};
pub use words::{SeedWords, WordsError};

/// Unicode NFKD, as BIP39 asks, so that a phrase typed on another keyboard is the same phrase.
fn normalise(secret: &str) -> Zeroizing<String> {
    let mut secret = Cow::Borrowed(secret);
    bip39::Mnemonic::normalize_utf8_cow(&mut secret);
    Zeroizing::new(secret.into_owned())
}
