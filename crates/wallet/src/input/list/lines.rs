//! Plain lists: a target on each line, and perhaps a label after it or a `Name:` before it.

use std::borrow::Cow;

use super::shape::{
    DELIMITERS, bracket_depth, holds_target, is_comment, is_like_target, is_separator,
    is_target_heading,
};
use super::{LineError, ListError, NewWatch};
use crate::MAX_LABEL_BYTES;
use crate::input::secret::refuse_secrets;
use crate::input::{TargetError, TargetReader, trim};
use crate::keys::SeedWords;

const CHECKSUM_LENGTH: usize = 8;

pub(super) fn parse(text: &str, targets: &mut TargetReader) -> Result<Vec<NewWatch>, ListError> {
    let mut watches = Vec::new();
    // A line of short words is a title only if something sets it apart from the list.
    let mut stray_title = None;
    let mut lines = (1..).zip(text.lines());
    while let Some((number, line)) = lines.next() {
        if is_comment(line) || trim(line).chars().all(is_separator) {
            stray_title = None;
            continue;
        }
        // Exports of private keys put each key where a label would be.
        refuse_secrets(line).map_err(|cause| LineError::from(cause).at(number))?;
        if watches.is_empty() && !is_like_target(trim(line)) {
            stray_title = stray_title.or(Some((number, line))).filter(|_| !ends_titles(trim(line)));
            continue;
        }
        let watch = parse_record(line, &mut lines.by_ref().map(|(_, line)| line), targets);
        watches.push(watch.map_err(|cause| cause.at(number))?);
        if stray_title.is_some() {
            break;
        }
    }
    if watches.is_empty() && SeedWords::parse(text).is_ok() {
        return Err(TargetError::SeedWords.into());
    }
    let Some((number, line)) = stray_title else { return Ok(watches) };
    Err(match targets.parse(line).err() {
        None | Some(TargetError::Unrecognised) => {
            ListError::Title { number, cause: TargetError::Unrecognised.into() }
        }
        Some(cause) => LineError::from(cause).at(number),
    })
}

/// Whether this is a header, a line such as "Savings:", or the `sep=,` by which Excel names a delimiter.
fn ends_titles(line: &str) -> bool {
    line.ends_with(':')
        || line.split(is_separator).chain(line.split(DELIMITERS)).any(is_target_heading)
        || line.trim_matches('"').trim_end_matches(DELIMITERS).eq_ignore_ascii_case("sep=")
}

/// Reads `line`, and those `following` lines into which a quoted label runs on.
fn parse_record<'a>(
    line: &'a str,
    following: &mut impl Iterator<Item = &'a str>,
    targets: &mut TargetReader,
) -> Result<NewWatch, LineError> {
    let network = targets.network();
    let (name, line) = split_name(trim(line));
    let line = unwrap_descriptor(line, following);
    if let Cow::Owned(joined) = &line {
        refuse_secrets(joined)?;
    }
    let (target, rest) = split_target(&line)?;
    let mut watch = NewWatch::from(targets.parse(target.trim_end_matches(':'))?);
    let mut rest = Cow::from(rest);
    let label = loop {
        if let Some(label) = read_label(&rest) {
            break label;
        }
        // A stray quote must not swallow watches.
        let is_label = |more: &&str| rest.len() <= MAX_LABEL_BYTES && !holds_target(more, network);
        let more = following.next().filter(is_label).ok_or(LineError::UnclosedQuote)?;
        refuse_secrets(more)?;
        rest.to_mut().extend(["\n", more]);
    };
    if holds_target(&label, network) {
        return Err(LineError::SeveralTargets);
    }
    let label = [name, &label].join(" ");
    watch.label = Some(label.trim().to_owned()).filter(|label| !label.is_empty()).or(watch.label);
    Ok(watch)
}

/// Splits `Name: TARGET`. A heading such as "Address:" is no name.
fn split_name(line: &str) -> (&str, &str) {
    match line.split_once(": ").filter(|(name, _)| !is_like_target(name)) {
        Some((name, rest)) => (if is_target_heading(name) { "" } else { name }, trim(rest)),
        None => ("", line),
    }
}

/// `line`, joined with those `following` lines over which its descriptor is wrapped.
///
/// A descriptor that never ends is left as its first line, which is then refused.
fn unwrap_descriptor<'a>(
    line: &'a str,
    following: &mut impl Iterator<Item = &'a str>,
) -> Cow<'a, str> {
    if !line.trim_start_matches(|c: char| c.is_ascii_lowercase() || c == '"').starts_with('(') {
        return line.into();
    }
    let (mut joined, mut part, mut depth) = (Cow::from(line), line, 0);
    let lacks_digits = |(_, checksum): (&str, &str)| checksum.len() < CHECKSUM_LENGTH;
    while target_end(part, &mut depth).is_none()
        && (depth > 0 || joined.rsplit_once(")#").is_some_and(lacks_digits))
    {
        let Some(next) = following.next() else { return line.into() };
        part = trim(next);
        joined.to_mut().push_str(part);
    }
    joined
}

/// The first separator outside brackets, of which `depth` are open where `text` begins.
fn target_end(text: &str, depth: &mut usize) -> Option<usize> {
    text.find(|c| {
        *depth = bracket_depth(*depth, c);
        *depth == 0 && is_separator(c)
    })
}

/// Splits off the target, which may be quoted.
pub(super) fn split_target(line: &str) -> Result<(&str, &str), LineError> {
    if let Some(quoted) = line.strip_prefix('"') {
        return quoted.split_once('"').ok_or(LineError::UnclosedQuote);
    }
    Ok(line.split_at(target_end(line, &mut 0).unwrap_or(line.len())))
}

/// The label in `[separator label] [# comment]`, unless it opens a quote that it does not close.
fn read_label(rest: &str) -> Option<String> {
    let is_blank = |text: &str| text.trim_start().chars().next().is_none_or(|c| c == '#');
    let text = if is_blank(rest) { "" } else { rest.trim_matches(is_separator) };
    if let Some(quoted) = text.strip_prefix('"') {
        // Two quotes in a row stand for one.
        let end = quoted.replace("\"\"", "__").find('"')?;
        // A label with more than a comment after its quotes stays as it was typed.
        if is_blank(&quoted[end + 1..]) {
            return Some(trim(&quoted[..end]).replace("\"\"", "\""));
        }
    }
    // "Invoice #42" is a label, so a comment's mark stands alone.
    Some(trim(text.split_once(" # ").map_or(text, |(label, _)| label)).to_owned())
}
