//! Lists with a watch on each line: plain text, or a spreadsheet's CSV.

use bitcoin::Network;

use super::{LineError, ListError, NewWatch};
use crate::input::secret::refuse_secrets;
use crate::input::{Target, trim};

const DELIMITERS: [char; 3] = [',', ';', '\t'];
const TARGET_HEADINGS: [&str; 7] =
    ["address", "addresses", "bitcoin address", "target", "descriptor", "xpub", "uri"];
const LABEL_HEADINGS: [&str; 5] = ["label", "name", "description", "note", "comment"];
/// No address in use is shorter.
const SHORTEST_ADDRESS: usize = 26;

pub(super) fn parse(text: &str, network: Network) -> Result<Vec<NewWatch>, ListError> {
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
