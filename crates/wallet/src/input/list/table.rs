//! CSV as spreadsheets and wallets write it: one column has the targets, and one may have labels.

use std::borrow::Cow;

use bitcoin::Network;

use super::lines::split_target;
use super::shape::{
    self, MAX_PREAMBLE, bracket_depth, holds_target, is_comment, is_like_target, is_target_heading,
};
use super::{LineError, ListError, NewWatch};
use crate::input::secret::refuse_secrets;
use crate::input::{Target, TargetError, TargetReader, trim};

const DELIMITERS: [char; 4] = [',', ';', '\t', '|'];
/// What the line below a Markdown table's header is drawn with.
const RULE: [char; 2] = ['-', ':'];
const LABEL_HEADINGS: [&str; 7] =
    ["label", "name", "description", "note", "notes", "comment", "memo"];
const FOOTERS: [&str; 4] = ["total", "totals", "sum", "grand total"];

/// Reads `text`, unless it is no table but a plain list.
pub(super) fn parse(
    text: &str,
    targets: &mut TargetReader,
) -> Option<Result<Vec<NewWatch>, ListError>> {
    let (text, network) = (close_up(text), targets.network());
    let (delimiter, columns) = DELIMITERS
        .into_iter()
        .find_map(|delimiter| Some((delimiter, Columns::find(rows(&text, delimiter), network)?)))?;
    if columns.heads_pairs() && !rows(&text, delimiter).all(|row| row.is_pair()) {
        return None;
    }
    let read =
        |row: Row| columns.read(&row, targets).map_err(|cause| cause.at(row.number)).transpose();
    Some(rows(&text, delimiter).filter_map(read).collect())
}

/// Removes the spaces that people type before an opening quote, which CSV would take for part of the cell.
fn close_up(text: &str) -> Cow<'_, str> {
    if !text.contains(" \"") {
        return text.into();
    }
    let close_part = |(index, part)| {
        let bare = str::trim_end_matches(part, ' ');
        let is_cell_start = bare.ends_with(shape::DELIMITERS) || bare.is_empty() && index == 0;
        if index % 2 == 0 && is_cell_start { bare } else { part }
    };
    let close_line =
        |line| Vec::from_iter(str::split(line, '"').enumerate().map(close_part)).join("\"");
    String::from_iter(text.split_inclusive('\n').map(close_line)).into()
}

struct Row {
    /// The line on which it starts.
    number: usize,
    cells: Vec<String>,
    is_comment: bool,
}

/// The rows that are not blank.
fn rows(text: &str, delimiter: char) -> impl Iterator<Item = Row> {
    let mut builder = csv::ReaderBuilder::new();
    builder.delimiter(delimiter as u8).has_headers(false).flexible(true);
    // Text in memory that is split at ASCII characters cannot fail to be read.
    let records = builder.from_reader(text.as_bytes()).into_records().map_while(Result::ok);
    records.filter_map(move |record| {
        let position = record.position()?;
        let source = text.get(position.byte() as usize..)?;
        let line = source.trim_start_matches('\n');
        let number = position.line() as usize + source.len() - line.len();

        let (mut cells, mut depth) = (Vec::<String>::new(), 0);
        for cell in record.iter().map(trim) {
            match cells.last_mut() {
                // A descriptor that was typed without quotes has been cut at its own commas.
                Some(last) if depth > 0 => last.extend([delimiter].into_iter().chain(cell.chars())),
                _ => cells.push(cell.to_owned()),
            }
            if depth > 0 || cell.contains(['(', '<']) && !cell.contains(' ') && is_like_target(cell)
            {
                depth = cell.chars().fold(depth, bracket_depth);
            }
        }
        let is_comment = is_comment(line.lines().next().unwrap_or_default());
        let is_blank = cells.iter().all(|cell| cell.trim_matches(RULE).is_empty());
        (!is_blank).then_some(Row { number, cells, is_comment })
    })
}

impl Row {
    fn column(&self, fits: impl Fn(&str) -> bool) -> Option<usize> {
        self.cells.iter().position(|cell| fits(cell))
    }

    fn cell(&self, column: usize) -> &str {
        self.cells.get(column).map_or("", String::as_str)
    }

    /// Whether it has no more than a target and a label, each in a cell of its own.
    fn is_pair(&self) -> bool {
        let runs_on = |cell| split_target(cell).is_ok_and(|(_, rest)| !rest.is_empty());
        self.is_comment
            || !is_like_target(self.cell(0))
            || !runs_on(self.cell(0)) && self.cells.iter().skip(2).all(String::is_empty)
    }

    fn label_column(&self) -> Option<usize> {
        let is_heading = |word: &str| LABEL_HEADINGS.contains(&&*word.to_lowercase());
        let has_heading = |cell: &str| cell.split(|c: char| !c.is_alphabetic()).any(is_heading);
        self.column(is_heading).or_else(|| self.column(has_heading))
    }

    fn has_known_heading(&self) -> bool {
        self.column(is_target_heading).or(self.label_column()).is_some()
    }
}

/// Which column is which.
struct Columns {
    /// The line from which on rows are data.
    first_line: usize,
    header: Vec<String>,
    target: usize,
    label: Option<usize>,
    /// How many headings there are, if one of them names the column of the targets.
    named: usize,
}

impl Columns {
    /// Judges by the header and the first row that has something like a target.
    fn find(rows: impl Iterator<Item = Row>, network: Network) -> Option<Self> {
        let mut header: Option<Row> = None;
        for row in rows.take(MAX_PREAMBLE) {
            // "#" may also head the row numbers.
            if row.is_comment && row.cell(0) != "#" {
                continue;
            }
            if row.column(is_like_target).is_some() {
                return Self::of(header, &row, network);
            }
            let rank =
                |row: &Row| (row.column(is_target_heading).is_some(), row.has_known_heading());
            if row.cells.len() > 1 && header.as_ref().is_none_or(|other| rank(&row) >= rank(other))
            {
                header = Some(row);
            }
        }
        None
    }

    fn of(header: Option<Row>, first: &Row, network: Network) -> Option<Self> {
        let header =
            header.filter(|it| it.has_known_heading() || it.cells.len() == first.cells.len());
        let headed = header.as_ref().and_then(|header| header.column(is_target_heading));
        // A target that is refused for a reason still marks its column.
        let found = first.column(|cell| {
            is_like_target(cell)
                && !cell.contains(' ')
                && Target::parse(cell, network).err() != Some(TargetError::Unrecognised)
        });
        // "Address" may be a postal one.
        let target = headed.filter(|it| is_like_target(first.cell(*it))).or(found).or(headed)?;
        let is_two = |row: &Row| row.cells.len() == 2;
        let other = (is_two(header.as_ref().unwrap_or(first)) && target < 2).then(|| 1 - target);

        let Some(header) = header else {
            let is_table = target > 0 && !first.cells[..target].iter().any(|it| is_like_target(it));
            let columns = Self {
                first_line: first.number,
                header: Vec::new(),
                target,
                label: other,
                named: 0,
            };
            return is_table.then_some(columns);
        };
        Some(Self {
            first_line: header.number + 1,
            target,
            label: header
                .label_column()
                .filter(|it| *it != target)
                .or(other.filter(|_| headed.is_none() || target == 0)),
            named: if headed == Some(target) { header.cells.len() } else { 0 },
            header: header.cells,
        })
    }

    /// Whether the header is like `address,label`, which people also put above a plain list.
    fn heads_pairs(&self) -> bool {
        self.target == 0 && self.named == 2
    }

    fn read(&self, row: &Row, targets: &mut TargetReader) -> Result<Option<NewWatch>, LineError> {
        let network = targets.network();
        let holds_target = |text: &str| holds_target(text, network);
        let mut later_lines = row.cells.iter().filter_map(|cell| cell.split_once('\n'));
        if later_lines.any(|(_, later)| holds_target(later)) {
            return Err(LineError::UnclosedQuote);
        }
        let has_target = || row.cells.iter().any(|cell| holds_target(cell));
        if row.is_comment {
            let is_row = self.target > 0 && row.number >= self.first_line && has_target();
            return if is_row { Err(LineError::CommentOrRow) } else { Ok(None) };
        }
        // Exports of private keys have a column of them.
        refuse_secrets(&row.cells.join(" "))?;
        let text = row.cell(self.target);
        let is_footer = FOOTERS.contains(&text.trim_end_matches(':').to_lowercase().as_str());
        if row.number < self.first_line || row.cells == self.header {
            return Ok(None);
        }
        if (text.is_empty() || is_footer) && row.column(is_like_target).is_none() {
            return Ok(None);
        }
        let mut watch = NewWatch::from(targets.parse(text)?);
        // A URI beside its own address is no second target.
        let is_same = |cell| {
            let script = watch.target.script();
            script.is_some() && Target::parse(cell, network).is_ok_and(|it| it.script() == script)
        };
        for (column, cell) in row.cells.iter().enumerate() {
            if column != self.target && holds_target(cell) && !is_same(cell) {
                let is_own_column = column < self.named && Some(column) != self.label;
                return Err(match is_own_column {
                    true => LineError::SecondColumn(column + 1),
                    false => LineError::SeveralTargets,
                });
            }
        }
        let label = self.label.map(|column| row.cell(column)).filter(|label| !label.is_empty());
        watch.label = label.map(str::to_owned).or(watch.label);
        Ok(Some(watch))
    }
}
