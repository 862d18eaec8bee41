//! Seed words: BIP39's in each of its languages, and Electrum's.

mod layout;

use std::cmp::Reverse;
use std::fmt;

use bip39::{Language, Mnemonic};
use rand::TryRng;
use rand::rngs::SysRng;
use zeroize::Zeroizing;

use self::layout::Layout;
use super::seed::Root;
use super::{Backup, KeyError, Seed, SeedFormat, electrum, normalise};

/// Many times the longest phrase with its numbers.
const MAX_BYTES: usize = 10_000;
/// More than any format has.
const MAX_WORDS: usize = 33;
/// BIP39's lists are made so that this many letters tell a word.
const SHORTEST_PREFIX: usize = 4;

/// The words from which a wallet can be restored.
pub struct SeedWords {
    language: Language,
    /// The place of each word in that language's list.
    places: Zeroizing<Vec<u16>>,
    /// The formats that they are valid in, the likeliest first.
    formats: Vec<SeedFormat>,
}

/// Why seed words were refused.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum WordsError {
    /// There are too few or too many words.
    #[error(
        "a seed has 12, 15, 18, 21 or 24 words, not {0}; check for a missing or repeated one, and \
         give nothing but the words"
    )]
    Count(usize),
    /// The word at this position, counted from 1, is not in the list that has most of the others.
    #[error(
        "word {0} is not in the BIP39 list; check its spelling (seeds of Electrum before 2.0 are \
         not supported)"
    )]
    UnknownWord(usize),
    /// Each word exists, but together they are no seed.
    #[error(
        "the words fail the checksums of BIP39 and Electrum; check each word and their order \
         (LND's seeds are not supported)"
    )]
    Checksum,
    /// The numbers do not give each word one place.
    #[error(
        "the numbers and the words do not match: one is missing or repeated; give each word its \
         own number, or write them in order without any"
    )]
    Numbering,
    /// The words stand in a grid without numbers, and are a seed when read downwards.
    #[error(
        "the words could be meant across the rows or down the columns; number them, or write them \
         on one line"
    )]
    Columns,
    /// Shortened words, or words without accents, are a seed in several languages.
    #[error("the words fit several languages; write them in full, with their accents")]
    Language,
    /// The words are of a format that cannot be restored here.
    #[error("{0} are not supported; use the wallet that made them to move the coins")]
    Unsupported(&'static str),
    /// The text is longer than any seed.
    #[error("seed words take at most {MAX_BYTES} bytes; give nothing but the words")]
    TooLong,
}

impl SeedWords {
    /// Draws twelve English BIP39 words from the operating system's randomness.
    pub fn generate() -> Result<Self, KeyError> {
        loop {
            let mut entropy = Zeroizing::new([0; 16]);
            SysRng.try_fill_bytes(&mut *entropy)?;
            let mnemonic = Mnemonic::from_entropy(&*entropy).expect("BIP39 takes 128 bits");
            let places = Zeroizing::new(mnemonic.word_indices().map(|it| it as u16).collect());
            // One phrase in 215 is Electrum's as well, and would leave a restore in doubt.
            match Self::checked(Language::English, places) {
                Ok(words) if electrum::format_of(&words.phrase()) == Ok(None) => return Ok(words),
                _ => {}
            }
        }
    }

    /// Parses words in any case and language, with or without accents, or cut to four letters.
    ///
    /// Numbered words are read by their numbers.
    pub fn parse(text: &str) -> Result<Self, WordsError> {
        if text.len() > MAX_BYTES {
            return Err(WordsError::TooLong);
        }
        let text = Zeroizing::new(normalise(text).to_lowercase());
        let Layout { words, by_column } = Layout::of(&text)?;
        if words.len() > MAX_WORDS {
            return Err(WordsError::Count(words.len()));
        }
        // The wrong order passes BIP39's checksum one time in 16.
        if by_column.is_some_and(|words| Self::in_any_language(&words).is_ok()) {
            return Err(WordsError::Columns);
        }
        Self::in_any_language(&words).map_err(|error| match (error, words.len()) {
            (WordsError::Unsupported(_), _) => error,
            (WordsError::UnknownWord(_), 20 | 33) => {
                WordsError::Unsupported("seeds of 20 or 33 words (SLIP39)")
            }
            (_, 12 | 15 | 18 | 21 | 24) => error,
            (_, count) => WordsError::Count(count),
        })
    }

    fn in_any_language(typed: &[&str]) -> Result<Self, WordsError> {
        let mut readings = Vec::new();
        for &language in Language::ALL {
            let exact = typed.iter().filter(|word| language.find_word(word).is_some()).count();
            let places = Zeroizing::new(Vec::from_iter(typed.iter().map(|it| find(language, it))));
            let reading = match places.iter().position(Option::is_none) {
                Some(unknown) => Err(WordsError::UnknownWord(unknown + 1)),
                None => Self::checked(
                    language,
                    Zeroizing::new(places.iter().flatten().copied().collect()),
                ),
            };
            // Words that are all in one list as they stand are never shortened words of another.
            let fit = (places.iter().flatten().count(), exact == typed.len());
            readings.push(((fit, reading.is_ok()), reading));
        }
        readings.sort_by_key(|(rank, _)| Reverse(*rank));
        let (best_rank, best) = readings.remove(0);
        let best = best?;
        let rivals = readings.iter().filter(|(rank, _)| *rank == best_rank);
        let is_clear = rivals.flat_map(|(_, rival)| rival).all(|it| it.reveal().eq(best.reveal()));
        if is_clear { Ok(best) } else { Err(WordsError::Language) }
    }

    /// The words at `places`, if they are valid in some format.
    fn checked(language: Language, places: Zeroizing<Vec<u16>>) -> Result<Self, WordsError> {
        use SeedFormat::{Bip39, ElectrumSegwit};
        let mut words = Self { language, places, formats: Vec::new() };
        words.formats = match (words.mnemonic(), electrum::format_of(&words.phrase())) {
            // By chance BIP39 words pass for this format one time in 4,096, and the reverse one in 16.
            (Some(_), Ok(Some(ElectrumSegwit))) => vec![ElectrumSegwit, Bip39],
            (Some(_), Ok(Some(legacy))) => vec![Bip39, legacy],
            (Some(_), _) => vec![Bip39],
            (None, electrum) => vec![electrum?.ok_or(WordsError::Checksum)?],
        };
        Ok(words)
    }

    /// Whether these BIP39 words are also one of Electrum's two-factor seeds, whose coins are not found.
    pub fn may_be_two_factor(&self) -> bool {
        electrum::format_of(&self.phrase()).is_err()
    }

    /// The words, in order, for the user to write down.
    pub fn reveal(&self) -> impl Iterator<Item = &'static str> + '_ {
        self.places.iter().map(|place| self.language.word_list()[usize::from(*place)])
    }

    /// The seed under a BIP39 passphrase, which is usually empty. Each gives another wallet.
    pub fn to_seed(&self, bip39_passphrase: &str) -> Seed {
        let phrase = self.phrase();
        let root = |&format| {
            let bytes = match self.mnemonic().filter(|_| format == SeedFormat::Bip39) {
                Some(it) => Zeroizing::new(it.to_seed_normalized(&normalise(bip39_passphrase))),
                None => electrum::stretch(&phrase, bip39_passphrase),
            };
            Root { format, bytes }
        };
        let roots = self.formats.iter().map(root).collect();
        Seed { roots, backup: Backup::new(phrase, !bip39_passphrase.is_empty()) }
    }

    fn phrase(&self) -> Zeroizing<String> {
        Zeroizing::new(Vec::from_iter(self.reveal()).join(" "))
    }

    fn mnemonic(&self) -> Option<Mnemonic> {
        Mnemonic::parse_in_normalized(self.language, &self.phrase()).ok()
    }
}

/// The place of the one word that `typed` is, or is the start of, apart from Latin accents.
fn find(language: Language, typed: &str) -> Option<u16> {
    fn letters(word: &str) -> impl Iterator<Item = char> {
        word.chars().filter(|c| !('\u{300}'..='\u{36f}').contains(c))
    }
    let only = |fits: &dyn Fn(&str) -> bool| {
        let places = (0..).zip(language.word_list());
        let mut found = places
            .filter(|(_, word)| word.as_bytes().first() == typed.as_bytes().first() && fits(word));
        found.next().filter(|_| found.next().is_none()).map(|(place, _)| place)
    };
    let length = letters(typed).count();
    let starts_so = |word: &str| letters(word).take(length).eq(letters(typed));
    (language.find_word(typed))
        .or_else(|| only(&|word| letters(word).eq(letters(typed))))
        .or_else(|| only(&starts_so).filter(|_| length >= SHORTEST_PREFIX))
}

impl fmt::Debug for SeedWords {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SeedWords").finish_non_exhaustive()
    }
}
