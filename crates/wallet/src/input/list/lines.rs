//! Lists with a watch on each line: plain text, or a spreadsheet's CSV.

use bitcoin::Network;

use super::cells::CellReader;
use super::{LineError, ListError, NewWatch};
use crate::input::secret::refuse_secrets;
use crate::input::{Target, TargetReader, trim};

const DELIMITERS: [char; 3] = [',', ';', '\t'];
const TARGET_HEADINGS: [&str; 7] =
    ["address", "addresses", "bitcoin address", "target", "descriptor", "xpub", "uri"];
const LABEL_HEADINGS: [&str; 5] = ["label", "name", "description", "note", "comment"];
/// No address in use is shorter.
const SHORTEST_ADDRESS: usize = 26;

pub(super) fn parse(text: &str, network: Network) -> Result<Vec<NewWatch>, ListError> {
    let mut watches = Vec::new();
    let mut columns = None;
    let (mut cells, mut targets) = (CellReader::default(), TargetReader::new(network));
    for (number, raw) in (1..).zip(text.lines().flat_map(|line| line.split('\r'))) {
        let line = trim(raw);
        if line.starts_with('#') || line.starts_with("//") || line.chars().all(is_separator) {
            if columns.as_ref().is_some_and(|it: &Columns| it.target > 0)
                && holds_target(line, network)
            {
                return Err(ListError::Line { number, cause: LineError::CommentOrRow });
            }
            continue;
        }
        if watches.is_empty() && is_delimiter_hint(line) {
            continue;
        }
        if watches.is_empty()
            && let Some(header) = Columns::from_header(line, &mut cells)
        {
            columns = Some(header).filter(Columns::differ_from_plain_lines);
            continue;
        }
        let watch = parse_line(raw, columns.as_ref(), &mut cells, &mut targets, network);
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
struct Fields {
    target: String,
    label: String,
    /// What follows the last column that the header names.
    surplus: Vec<String>,
}

fn parse_line(
    line: &str,
    columns: Option<&Columns>,
    cells: &mut CellReader,
    targets: &mut TargetReader,
    network: Network,
) -> Result<NewWatch, LineError> {
    // Exports of private keys put each key where a label would be.
    refuse_secrets(line)?;
    let Fields { target, label, surplus } = match columns {
        Some(columns) => columns.split(line, cells)?,
        None => split_plain(trim(line), cells)?,
    };
    let mut watch = NewWatch::from(targets.parse(&target)?);
    if surplus.iter().chain([&label]).any(|text| holds_target(text, network)) {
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

/// Splits `target [separator label] [# comment]`. The target and the label may each be quoted.
fn split_plain(line: &str, cells: &mut CellReader) -> Result<Fields, LineError> {
    let (target, rest) = match line.strip_prefix('"') {
        Some(quoted) => quoted.split_once('"').ok_or(LineError::UnclosedQuote)?,
        None => {
            let mut depth = 0;
            let end = line.find(|c| {
                depth = bracket_depth(depth, c);
                depth == 0 && is_separator(c)
            });
            line.split_at(end.unwrap_or(line.len()))
        }
    };
    let is_blank = |text: &str| text.trim_start().chars().next().is_none_or(|c| c == '#');
    let text = if is_blank(rest) { "" } else { rest.trim_matches(is_separator) };
    // "Invoice #42" is a label, so a comment's mark stands alone.
    let mut label = trim(text.split_once(" # ").map_or(text, |(label, _)| label)).to_owned();
    // A label with more than a comment after its quotes stays as it was typed.
    if text.starts_with('"')
        && let Some(last_quote) = text.rfind('"')
        && let [unquoted] = &cells.read(&text[..=last_quote], delimiter_in(rest))?[..]
        && is_blank(&text[last_quote + 1..])
    {
        label.clone_from(unquoted);
    }
    Ok(Fields { target: target.to_owned(), label, surplus: Vec::new() })
}

/// How many brackets are open after `next`. A target's own commas and semicolons are inside them.
fn bracket_depth(depth: usize, next: char) -> usize {
    match next {
        '(' | '<' => depth + 1,
        ')' | '>' => depth.saturating_sub(1),
        _ => depth,
    }
}

fn delimiter_in(text: &str) -> char {
    text.chars().find(|c| DELIMITERS.contains(c)).unwrap_or(' ')
}

/// The layout that a header row announces.
struct Columns {
    delimiter: char,
    count: usize,
    target: usize,
    label: Option<usize>,
}

impl Columns {
    fn from_header(line: &str, cells: &mut CellReader) -> Option<Self> {
        // A row of data may have "address" as its label, but it also holds a target, which is long.
        if has_long_word(line) {
            return None;
        }
        let delimiter = delimiter_in(line);
        let headings = cells.read(&line.to_lowercase(), delimiter).ok()?;
        let find = |names: &[&str]| headings.iter().position(|cell| names.contains(&cell.as_str()));
        let (target, label) = (find(&TARGET_HEADINGS)?, find(&LABEL_HEADINGS));
        Some(Self { delimiter, count: headings.len(), target, label })
    }

    fn differ_from_plain_lines(&self) -> bool {
        self.delimiter != ' ' && (self.target > 0 || self.count > 2)
    }

    fn split(&self, line: &str, cells: &mut CellReader) -> Result<Fields, LineError> {
        let mut cells = cells.read(line, self.delimiter)?.into_iter();
        let (mut target, mut label) = (String::new(), String::new());
        for column in 0..self.count {
            if column == self.target {
                // A descriptor that was typed without quotes has been cut at its own commas.
                let (mut parts, mut depth) = (Vec::new(), 0);
                for cell in cells.by_ref() {
                    depth = cell.chars().fold(depth, bracket_depth);
                    parts.push(cell);
                    if depth == 0 {
                        break;
                    }
                }
                target = parts.join(&self.delimiter.to_string());
            } else if let Some(cell) = cells.next().filter(|_| Some(column) == self.label) {
                label = cell;
            }
        }
        Ok(Fields { target, label, surplus: cells.collect() })
    }
}
