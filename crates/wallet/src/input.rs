//! What users type or save, turned into checked values.
//!
//! Nothing here does I/O. No error repeats text that may be a private key.

mod address;
mod amount;
mod bip329;
mod birthday;
mod branch;
mod descriptor;
mod level;
mod list;
mod period;
mod reference;
mod secret;
mod sorted;
pub(crate) mod spelling;
mod target;
mod uri;

pub use address::AddressError;
pub use amount::{AmountError, FeeRateError, parse_amount, parse_fee_rate};
pub use bip329::{
    LabelFileError, LabelRecord, MAX_LABEL_FILE_BYTES, RecordError, Subject, parse_labels,
};
pub(crate) use birthday::BLOCK_TIME_MARGIN;
pub use birthday::{Birthday, BirthdayError};
pub(crate) use branch::ChildKeys;
pub use branch::{Branch, DeriveError};
pub use list::{LineError, ListError, NewWatch, parse_list};
pub use period::{Period, PeriodError};
pub use reference::{CoinRef, Reference, ReferenceError, TxRef};
pub use target::{Target, TargetError, TargetReader, filter_element};
pub use uri::{PaymentUri, UriError};

/// Strips white space and the invisible characters that editors and web pages leave around text.
pub(crate) fn trim(text: &str) -> &str {
    text.trim_matches(|c: char| {
        c.is_whitespace() || matches!(c, '\u{feff}' | '\u{200b}'..='\u{200f}' | '\u{2060}')
    })
}

/// What follows `start` in `text`, whatever the case of its ASCII letters.
fn strip_start<'a>(text: &'a str, start: &str) -> Option<&'a str> {
    let (head, rest) = text.split_at_checked(start.len())?;
    head.eq_ignore_ascii_case(start).then_some(rest)
}

fn has_any_start(text: &str, starts: &[&str]) -> bool {
    starts.iter().any(|start| strip_start(text, start).is_some())
}

/// Replaces each run between boundaries for which `rewrite` has a replacement.
fn rewrite_tokens(
    text: &str,
    is_boundary: fn(char) -> bool,
    rewrite: impl Fn(&str) -> Option<String>,
) -> String {
    let mut result = String::with_capacity(text.len());
    for piece in text.split_inclusive(is_boundary) {
        let token = piece.trim_end_matches(is_boundary);
        result.push_str(rewrite(token).as_deref().unwrap_or(token));
        result.push_str(&piece[token.len()..]);
    }
    result
}
