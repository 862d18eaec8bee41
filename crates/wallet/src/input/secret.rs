//! Recognises secrets by their shape, so that a mistyped one is caught as well.

use bip39::Language;

use super::{TargetError, rewrite_tokens};

const SHORTEST_MNEMONIC: usize = 12;

/// Refuses text that holds a private key or seed words.
pub(super) fn refuse_secrets(text: &str) -> Result<(), TargetError> {
    if tokens(text).any(is_private_key) {
        Err(TargetError::PrivateKey)
    } else if has_seed_words(text) {
        Err(TargetError::SeedWords)
    } else {
        Ok(())
    }
}

/// Removes whatever is long enough to be key material from another crate's error message.
pub(super) fn redact(message: &str) -> String {
    rewrite_tokens(message, is_boundary, |token| (token.len() > 16).then(|| "...".to_owned()))
}

pub(super) fn is_boundary(c: char) -> bool {
    !c.is_ascii_alphanumeric()
}

fn tokens(text: &str) -> impl Iterator<Item = &str> {
    text.split(is_boundary).filter(|token| !token.is_empty())
}

fn is_private_key(token: &str) -> bool {
    // The first letter matters, since a Base58 address can start with `1Prv`.
    let extended = token.len() >= 20
        && token.starts_with(|c: char| "xyztuv".contains(c.to_ascii_lowercase()))
        && token[1..4].eq_ignore_ascii_case("prv");
    // WIF has 51 or 52 characters, more than any Base58 address and fewer than any public key.
    let wif = (48..=55).contains(&token.len())
        && token.starts_with(['5', 'K', 'L', '9', 'c'])
        && !token.bytes().all(|byte| byte.is_ascii_hexdigit());
    extended || wif
}

/// Whether a run of words is from the BIP39 list, allowing for one typing error and for numbering.
fn has_seed_words(text: &str) -> bool {
    let words = || tokens(text).filter(|token| token.bytes().all(|b| b.is_ascii_alphabetic()));
    if words().count() < SHORTEST_MNEMONIC {
        return false;
    }
    let listed: Vec<bool> = words()
        .map(|word| Language::English.find_word(&word.to_ascii_lowercase()).is_some())
        .collect();
    listed.windows(SHORTEST_MNEMONIC).any(|run| run.iter().filter(|listed| !**listed).count() <= 1)
}
