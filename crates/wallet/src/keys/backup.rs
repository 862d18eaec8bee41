//! The words that a seed was made from, as the seed file keeps them.

use std::fmt;

use zeroize::Zeroizing;

/// A flag and the words, padded with zeros so that the file's size says nothing about them.
pub(super) const BACKUP_LENGTH: usize = 1024;

/// What restores a wallet.
pub struct Backup {
    words: Zeroizing<String>,
    needs_passphrase: bool,
}

impl Backup {
    /// None for words that are too long to keep, as no word list makes them.
    pub(super) fn new(words: Zeroizing<String>, needs_passphrase: bool) -> Option<Self> {
        (words.len() < BACKUP_LENGTH).then_some(Self { words, needs_passphrase })
    }

    /// The words, in order and separated by spaces.
    pub fn reveal(&self) -> &str {
        &self.words
    }

    /// Whether a restore also needs a BIP39 passphrase, which is not kept.
    pub fn needs_passphrase(&self) -> bool {
        self.needs_passphrase
    }

    pub(super) fn encode(&self) -> Zeroizing<Vec<u8>> {
        let mut bytes = Zeroizing::new(vec![0; BACKUP_LENGTH]);
        bytes[0] = self.needs_passphrase.into();
        bytes[1..=self.words.len()].copy_from_slice(self.words.as_bytes());
        bytes
    }

    pub(super) fn decode(bytes: &[u8]) -> Option<Self> {
        let (flag, words) = bytes.split_first()?;
        let words = str::from_utf8(words).ok()?.trim_end_matches('\0');
        Self::new(Zeroizing::new(words.to_owned()), *flag != 0)
    }
}

impl fmt::Debug for Backup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Backup").finish_non_exhaustive()
    }
}
