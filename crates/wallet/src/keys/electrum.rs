//! Electrum's seeds since its version 2.0. They use BIP39's word lists, but neither its checksum nor its salt.

use bitcoin::hashes::{Hash, HashEngine, Hmac, HmacEngine, sha512};
use pbkdf2::sha2::Sha512;
use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::canonical_combining_class;
use zeroize::Zeroizing;

use super::seed::SEED_LENGTH;
use super::{SeedFormat, WordsError};

/// What Electrum has written over the years, at its usual strength and at twice that.
const WORD_COUNTS: [usize; 4] = [12, 13, 24, 25];
const ROUNDS: u32 = 2048;

/// The format that a hash of `phrase` announces, if any.
pub(super) fn format_of(phrase: &str) -> Result<Option<SeedFormat>, WordsError> {
    if !WORD_COUNTS.contains(&phrase.split(' ').count()) {
        return Ok(None);
    }
    let mut engine = HmacEngine::<sha512::Hash>::new(b"Seed version");
    engine.input(normalise("", phrase).as_bytes());
    let hash = Hmac::from_engine(engine);
    match (hash[0], hash[1] >> 4) {
        (0x01, _) => Ok(Some(SeedFormat::ElectrumLegacy)),
        (0x10, 0) => Ok(Some(SeedFormat::ElectrumSegwit)),
        (0x10, 1 | 2) => Err(WordsError::Unsupported("Electrum's two-factor seeds")),
        _ => Ok(None),
    }
}

/// The BIP32 seed of `phrase`, extended by what Electrum calls custom words.
pub(super) fn stretch(phrase: &str, passphrase: &str) -> Zeroizing<[u8; SEED_LENGTH]> {
    let (phrase, salt) = (normalise("", phrase), normalise("electrum", passphrase));
    let mut seed = Zeroizing::new([0; SEED_LENGTH]);
    pbkdf2::pbkdf2_hmac::<Sha512>(phrase.as_bytes(), salt.as_bytes(), ROUNDS, &mut *seed);
    seed
}

/// `prefix`, then `text` in lower case without accents, with single spaces and none within CJK text.
fn normalise(prefix: &str, text: &str) -> Zeroizing<String> {
    let lower = Zeroizing::new(super::normalise(text).to_lowercase());
    let mut result = Zeroizing::new(String::with_capacity(prefix.len() + lower.len()));
    result.push_str(prefix);
    let (mut previous, mut follows_space) = (None, false);
    for next in lower.nfkd().filter(|c| canonical_combining_class(*c) == 0) {
        if !next.is_whitespace() {
            if follows_space && previous.is_some_and(|last| !(is_cjk(last) && is_cjk(next))) {
                result.push(' ');
            }
            result.push(next);
            previous = Some(next);
        }
        follows_space = next.is_whitespace();
    }
    result
}

/// Ideographs, kana and Hangul, as they are after NFKD.
fn is_cjk(c: char) -> bool {
    matches!(c,
        '\u{1100}'..='\u{11ff}' | '\u{3040}'..='\u{30ff}' | '\u{3400}'..='\u{4dbf}'
        | '\u{4e00}'..='\u{9fff}' | '\u{20000}'..='\u{2a6df}')
}
