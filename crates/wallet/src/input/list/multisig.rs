//! Coldcard's multisig setup file, which other signers and coordinators write too.
//!
//! ```text
//! Name: vault
//! Policy: 2 of 3
//! Format: P2WSH
//! Derivation: m/48'/0'/0'/2'
//! 0F056943: xpub...
//! ```
//!
//! A derivation holds for the keys below it.

use super::shape::{MAX_PREAMBLE, is_comment, statements};
use super::{LineError, ListError, NewWatch, with_origin};
use crate::input::secret::refuse_secrets;
use crate::input::spelling::RECEIVE_AND_CHANGE;
use crate::input::{TargetReader, trim};

const P2SH: &str = "sh(SCRIPT)";

pub(super) fn recognises(text: &str) -> bool {
    let mut settings = statements(text).take(MAX_PREAMBLE).filter_map(|(_, line)| setting(line));
    settings.any(|(name, value)| match &*name {
        "policy" => policy(value).is_some(),
        name => is_fingerprint(name) && value.get(1..4) == Some("pub"),
    })
}

pub(super) fn parse(text: &str, targets: &mut TargetReader) -> Result<Vec<NewWatch>, ListError> {
    let (mut label, mut quorum, mut format, mut derivation) = (None, None, None, None);
    let mut keys = Vec::new();
    for (number, line) in (1..).zip(text.lines().map(trim)) {
        let expected = |what| LineError::Expected(what).at(number);
        // Some wallets give each key's derivation as a comment.
        let setting = setting(line.trim_start_matches('#'));
        if line.is_empty()
            || is_comment(line) && setting.as_ref().is_none_or(|it| it.0 != "derivation")
        {
            continue;
        }
        refuse_secrets(line).map_err(|cause| LineError::from(cause).at(number))?;
        match setting.as_ref().map(|(name, value)| (name.as_str(), *value)) {
            Some(("name", value)) => label = Some(value.to_owned()),
            Some(("policy", value)) if quorum.is_none() => {
                quorum = Some(policy(value).ok_or_else(|| expected("a policy such as 2 of 3"))?);
            }
            Some(("format", value)) if format.is_none() => format = Some(template(value)?),
            Some(("derivation", value)) => derivation = Some(value),
            Some((name, key)) if is_fingerprint(name) && key.chars().all(char::is_alphanumeric) => {
                let key = derivation.map_or(key.to_owned(), |path| with_origin(name, path, key));
                keys.push(key + RECEIVE_AND_CHANGE);
            }
            _ => {
                return Err(expected(
                    "Name, Derivation, FINGERPRINT: KEY, or one Policy and Format",
                ));
            }
        }
    }

    let (needed, signers) = quorum.ok_or(ListError::Incomplete("its Policy"))?;
    if keys.len() != signers {
        return Err(ListError::Incomplete("as many keys as its Policy names"));
    }
    // P2SH goes without saying, but BIP48's keys are never used for it.
    let is_bip48 = derivation.is_some_and(|path| path.contains("48"));
    let format =
        format.or((!is_bip48).then_some(P2SH)).ok_or(ListError::Incomplete("its Format"))?;
    let script = format!("sortedmulti({needed},{})", keys.join(","));
    Ok(vec![NewWatch { label, ..targets.parse(&format.replace("SCRIPT", &script))?.into() }])
}

/// A line's name, in lower case, and its value.
fn setting(line: &str) -> Option<(String, &str)> {
    line.split_once(':').map(|(name, value)| (trim(name).to_lowercase(), trim(value)))
}

fn is_fingerprint(name: &str) -> bool {
    name.len() == 8 && name.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// The two numbers of `2 of 3` or `2/3`.
fn policy(value: &str) -> Option<(usize, usize)> {
    let mut numbers = value.split(|c: char| !c.is_ascii_digit()).filter(|it| !it.is_empty());
    let policy = (numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?);
    numbers.next().is_none().then_some(policy)
}

fn template(format: &str) -> Result<&'static str, ListError> {
    match &*format.to_uppercase().replace('_', "-") {
        "P2SH" => Ok(P2SH),
        "P2WSH" => Ok("wsh(SCRIPT)"),
        "P2SH-P2WSH" | "P2WSH-P2SH" => Ok("sh(wsh(SCRIPT))"),
        _ => Err(ListError::Unsupported("a Format other than P2WSH, P2SH-P2WSH or P2SH")),
    }
}
