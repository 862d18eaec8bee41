//! BIP39 mnemonics.

use std::fmt;

use bip39::{Language, Mnemonic};
use rand::TryRng;
use rand::rngs::SysRng;
use zeroize::Zeroizing;

use super::{Backup, KeyError, Seed, normalise};

/// The English words from which a wallet can be restored.
pub struct SeedWords(Mnemonic);

/// Why seed words were refused.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum WordsError {
    /// There are too few or too many words.
    #[error("a seed has 12, 15, 18, 21 or 24 words, not {0}; check for a missing or repeated one")]
    Count(usize),
    /// The word at this position, counted from 1, is not in the list.
    #[error("word {0} is not in the English BIP39 list; check its spelling")]
    UnknownWord(usize),
    /// Each word exists, but together they are no mnemonic.
    #[error(
        "the words fail their BIP39 checksum; check each word and their order (Electrum and LND \
         seeds are not BIP39)"
    )]
    Checksum,
}

impl SeedWords {
    /// Draws twelve words from the operating system's randomness.
    pub fn generate() -> Result<Self, KeyError> {
        let mut entropy = Zeroizing::new([0; 16]);
        SysRng.try_fill_bytes(&mut *entropy)?;
        Ok(Self(Mnemonic::from_entropy(&*entropy).expect("BIP39 takes 128 bits")))
    }

    /// Parses words in any case, ignoring the numbering and punctuation around them.
    pub fn parse(text: &str) -> Result<Self, WordsError> {
        let mut words = normalise(text);
        words.make_ascii_lowercase();
        // Sized once, so that growing leaves no copy behind.
        let mut spaced = Zeroizing::new(String::with_capacity(words.len()));
        spaced.extend(words.chars().map(|c| if c.is_alphabetic() { c } else { ' ' }));
        match Mnemonic::parse_in_normalized(Language::English, &spaced) {
            Ok(mnemonic) => Ok(Self(mnemonic)),
            Err(bip39::Error::BadWordCount(count)) => Err(WordsError::Count(count)),
            Err(bip39::Error::UnknownWord(index)) => Err(WordsError::UnknownWord(index + 1)),
            Err(_) => Err(WordsError::Checksum),
        }
    }

    /// The words, in order, for the user to write down.
    pub fn reveal(&self) -> impl Iterator<Item = &'static str> + '_ {
        self.0.words()
    }

    /// The seed under a BIP39 passphrase, which is usually empty. Each gives another wallet.
    pub fn to_seed(&self, bip39_passphrase: &str) -> Seed {
        let words = Zeroizing::new(self.reveal().collect::<Vec<_>>().join(" "));
        Seed {
            bytes: Zeroizing::new(self.0.to_seed_normalized(&normalise(bip39_passphrase))),
            backup: Backup::new(words, !bip39_passphrase.is_empty()),
        }
    }
}

impl fmt::Debug for SeedWords {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SeedWords").finish_non_exhaustive()
    }
}
