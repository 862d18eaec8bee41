//! Watch lists as people save them: plain lines, CSV, or Bitcoin Core's descriptor JSON.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use bitcoin::Network;
use serde::Deserialize;

use super::secret::refuse_secrets;
use super::{Birthday, Target, TargetError, trim};

const DELIMITERS: [char; 3] = [',', ';', '\t'];
const TARGET_HEADINGS: [&str; 7] =
    ["address", "addresses", "bitcoin address", "target", "descriptor", "xpub", "uri"];
const LABEL_HEADINGS: [&str; 5] = ["label", "name", "description", "note", "comment"];
/// No address in use is shorter.
const SHORTEST_ADDRESS: usize = 26;

/// A watch that is yet to be stored.
#[derive(Debug, Clone)]
pub struct NewWatch {
    /// What to watch.
    pub target: Target,
    /// The user's name for it.
    pub label: Option<String>,
    /// Where its history starts, if known.
    pub birthday: Option<Birthday>,
    /// Indexes below this were already handed out, so the look-ahead starts here.
    pub min_index: u32,
}

impl From<Target> for NewWatch {
    fn from(target: Target) -> Self {
        Self { label: target.label().map(str::to_owned), target, birthday: None, min_index: 0 }
    }
}

/// Why a list was refused.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum ListError {
    /// A line is invalid.
    #[error("line {number}: {cause}")]
    Line {
        /// Counted from 1.
        number: usize,
        /// What is wrong with it.
        cause: LineError,
    },
    /// A line of short words stands before the first watch.
    #[error("line {number}: {cause}; if this line is a title, remove it or start it with #")]
    Title {
        /// Counted from 1.
        number: usize,
        /// Why it is no watch.
        cause: LineError,
    },
    /// A descriptor in a JSON list is invalid.
    #[error("descriptor {number}: {cause}")]
    Descriptor {
        /// Counted from 1.
        number: usize,
        /// What is wrong with it.
        cause: TargetError,
    },
    /// There are no targets at all.
    #[error("the list holds nothing to watch; put one address or descriptor on each line")]
    Empty,
}

/// What is wrong with one line of a list.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum LineError {
    /// The target is invalid.
    #[error(transparent)]
    Target(#[from] TargetError),
    /// Taking a second target for a label would leave it unwatched.
    #[error("there are several targets on this line; put each on a line of its own")]
    SeveralTargets,
    /// A quoted field does not end.
    #[error("a quotation mark is not closed; close it on the same line")]
    UnclosedQuote,
    /// The text starts as JSON but is not a list of descriptors.
    #[error("not the JSON that `bitcoin-cli listdescriptors` prints; export it again")]
    Json,
}

/// Parses a whole list, merging duplicates and keeping the order.
pub fn parse_list(text: &str, network: Network) -> Result<Vec<NewWatch>, ListError> {
    let start = trim(text);
    // A key origin also opens with a bracket.
    let is_json = start.strip_prefix('[').unwrap_or(start).trim_start().starts_with('{');
    let watches = if is_json { parse_json(text, network)? } else { parse_lines(text, network)? };
    if watches.is_empty() { Err(ListError::Empty) } else { Ok(merge_duplicates(watches)) }
}

fn merge_duplicates(watches: Vec<NewWatch>) -> Vec<NewWatch> {
    let mut positions = HashMap::with_capacity(watches.len());
    let mut merged: Vec<NewWatch> = Vec::with_capacity(watches.len());
    for watch in watches {
        // Encoding an address costs as much as parsing it, so compare scripts where there are any.
        let script = watch.target.script().map(ToOwned::to_owned);
        match positions.entry(script.ok_or_else(|| watch.target.to_string())) {
            Entry::Vacant(entry) => {
                entry.insert(merged.len());
                merged.push(watch);
            }
            Entry::Occupied(entry) => {
                let first = &mut merged[*entry.get()];
                first.label = first.label.take().or(watch.label);
                first.min_index = first.min_index.max(watch.min_index);
            }
        }
    }
    merged
}

/// An entry of `listdescriptors` or `importdescriptors`.
///
/// Its `timestamp` is left unread: for an imported key it is whatever the importer claimed.
#[derive(Deserialize)]
struct CoreDescriptor {
    desc: String,
    label: Option<String>,
    next_index: Option<u32>,
    next: Option<u32>,
}

fn parse_json(text: &str, network: Network) -> Result<Vec<NewWatch>, ListError> {
    #[derive(Deserialize)]
    struct Wallet {
        descriptors: Vec<CoreDescriptor>,
    }

    let json = text.trim_start_matches('\u{feff}');
    let entries = if trim(json).starts_with('[') {
        serde_json::from_str(json)
    } else {
        serde_json::from_str(json).map(|wallet: Wallet| wallet.descriptors)
    };
    let entries = entries
        .map_err(|error| ListError::Line { number: error.line(), cause: LineError::Json })?;
    (1..)
        .zip(entries)
        .map(|(number, entry)| {
            let target = Target::parse(&entry.desc, network)
                .map_err(|cause| ListError::Descriptor { number, cause })?;
            let min_index = entry.next_index.or(entry.next).unwrap_or(0);
            Ok(NewWatch { target, label: entry.label, birthday: None, min_index })
        })
        .collect()
}

fn parse_lines(text: &str, network: Network) -> Result<Vec<NewWatch>, ListError> {
    let mut watches = Vec::new();
    let mut columns = None;
    for (number, raw) in (1..).zip(text.lines().flat_map(|line| line.split('\r'))) {
        let line = trim(raw);
        if line.starts_with('#') || line.starts_with("//") || line.chars().all(is_separator) {
            continue;
        }
        if watches.is_empty() && is_delimiter_hint(line) {
            continue;
        }
        if watches.is_empty()
            && let Some(header) = Columns::from_header(line)
        {
            columns = Some(header).filter(Columns::differ_from_plain_lines);
            continue;
        }
        let watch = parse_line(raw, columns.as_ref(), network);
        watches.push(watch.map_err(|cause| {
            if watches.is_empty() && !has_long_word(line) && refuse_secrets(line).is_ok() {
                ListError::Title { number, cause }
            } else {
                ListError::Line { number, cause }
            }
        })?);
    }
    Ok(watches)
}

/// Whether this is the `sep=,` line by which Excel names a file's delimiter.
fn is_delimiter_hint(line: &str) -> bool {
    line.trim_matches('"').trim_end_matches(DELIMITERS).eq_ignore_ascii_case("sep=")
}

/// Whether a word is long enough to be a target.
fn has_long_word(line: &str) -> bool {
    line.split(is_separator).any(|word| word.len() >= SHORTEST_ADDRESS)
}

/// The parts of a line.
struct Fields<'a> {
    target: String,
    label: String,
    /// What follows the last column that the header names.
    surplus: &'a str,
}

fn parse_line(
    line: &str,
    columns: Option<&Columns>,
    network: Network,
) -> Result<NewWatch, LineError> {
    // Exports of private keys put each key where a label would be.
    refuse_secrets(line)?;
    let Fields { target, label, surplus } = match columns {
        Some(columns) => columns.split(line)?,
        None => split_plain(trim(line))?,
    };
    let mut watch = NewWatch::from(Target::parse(&target, network)?);
    if holds_target(&label, network) || holds_target(surplus, network) {
        return Err(LineError::SeveralTargets);
    }
    if !label.is_empty() {
        watch.label = Some(label);
    }
    Ok(watch)
}

fn holds_target(text: &str, network: Network) -> bool {
    let is_target = |word: &str| {
        word.len() >= SHORTEST_ADDRESS && Target::parse(word.trim_matches('"'), network).is_ok()
    };
    is_target(text) || text.split(is_separator).any(is_target)
}

fn is_separator(c: char) -> bool {
    c.is_whitespace() || DELIMITERS.contains(&c)
}

/// Splits `target [separator label] [# comment]`.
fn split_plain(line: &str) -> Result<Fields<'_>, LineError> {
    let (target, rest) = take_field(line, true, is_separator)?;
    let rest = rest.trim_start();
    if rest.starts_with('#') {
        return Ok(Fields { target, label: String::new(), surplus: "" });
    }
    let rest = rest.trim_matches(is_separator);
    if rest.starts_with('"') {
        let (label, after) = take_field(rest, false, is_separator)?;
        // More than a comment after the quotes stays in the label, where it is checked.
        if after.is_empty() || after.trim_start().starts_with('#') {
            return Ok(Fields { target, label, surplus: "" });
        }
    }
    // "Invoice #42" is a label, so a comment's mark stands alone.
    let label = rest.split_once(" # ").map_or(rest, |(label, _)| label.trim_end());
    Ok(Fields { target, label: label.to_owned(), surplus: "" })
}

/// Takes a field, quoted as in CSV or running up to a delimiter, and returns it with the rest.
///
/// A target's own commas and semicolons are inside brackets, and do not end it.
fn take_field(
    text: &str,
    is_target: bool,
    is_delimiter: impl Fn(char) -> bool,
) -> Result<(String, &str), LineError> {
    if let Some(mut rest) = text.trim_start_matches(' ').strip_prefix('"') {
        let mut field = String::new();
        loop {
            let (part, after) = rest.split_once('"').ok_or(LineError::UnclosedQuote)?;
            field.push_str(part);
            let Some(after) = after.strip_prefix('"') else { return Ok((field, after)) };
            field.push('"');
            rest = after;
        }
    }
    let mut depth = 0_usize;
    let end = text.find(|c| {
        match c {
            '(' | '<' if is_target => depth += 1,
            ')' | '>' => depth = depth.saturating_sub(1),
            _ => {}
        }
        depth == 0 && is_delimiter(c)
    });
    let (field, rest) = text.split_at(end.unwrap_or(text.len()));
    Ok((trim(field).to_owned(), rest))
}

/// The layout that a header row announces.
struct Columns {
    delimiter: char,
    count: usize,
    target: usize,
    label: Option<usize>,
}

impl Columns {
    fn from_header(line: &str) -> Option<Self> {
        // A row of data can hold the word "address" too, but also something as long as one.
        if has_long_word(line) {
            return None;
        }
        let delimiter = line.chars().find(|c| DELIMITERS.contains(c)).unwrap_or(' ');
        let headings: Vec<String> = line
            .split(delimiter)
            .map(|cell| cell.trim().trim_matches('"').to_lowercase())
            .collect();
        let find = |names: &[&str]| headings.iter().position(|cell| names.contains(&cell.as_str()));
        let (target, label) = (find(&TARGET_HEADINGS)?, find(&LABEL_HEADINGS));
        Some(Self { delimiter, count: headings.len(), target, label })
    }

    fn differ_from_plain_lines(&self) -> bool {
        self.delimiter != ' ' && (self.target > 0 || self.count > 2)
    }

    fn split<'a>(&self, mut rest: &'a str) -> Result<Fields<'a>, LineError> {
        let (mut target, mut label) = (String::new(), String::new());
        for column in 0..self.count {
            let (field, after) = take_field(rest, column == self.target, |c| c == self.delimiter)?;
            rest = after.split_once(self.delimiter).map_or("", |(_, rest)| rest);
            if column == self.target {
                target = field;
            } else if Some(column) == self.label {
                label = field;
            }
        }
        Ok(Fields { target, label, surplus: rest })
    }
}
