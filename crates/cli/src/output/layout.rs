//! Fitting text to the terminal. A pipe or a file gets whole ids, and a line for each row.

use std::fmt::Display;
use std::io::{self, IsTerminal as _, Write};
use std::sync::LazyLock;

use bloomlight_node::bitcoin::Txid;
use console::{Term, measure_text_width, style, truncate_str};

use super::{Btc, Escaped};

/// For a terminal that does not tell its size.
const USUAL_WIDTH: usize = 80;
/// From this width on, tables have room for whole ids.
const WIDE: usize = 160;
/// Enough that two ids of a large wallet hardly ever start alike.
const SHORT_ID: usize = 10;
/// What a label leaves of a line for its indent and quotes.
const LABEL_MARGIN: usize = 12;
const GAP: usize = 2;
const INDENT: usize = 8;

static WIDTH: LazyLock<usize> = LazyLock::new(|| {
    let chosen = std::env::var("COLUMNS").ok().and_then(|columns| columns.parse().ok());
    let measured = || Term::stdout().size_checked().map_or(USUAL_WIDTH, |(_, width)| width.into());
    let width =
        chosen.filter(|width| *width > 0).or_else(|| io::stdout().is_terminal().then(measured));
    width.unwrap_or(usize::MAX)
});

/// Writes cells two spaces apart, and goes on below, indented, where the next would not fit.
/// An address is never cut, so that it can be checked and copied.
pub(crate) fn row(out: &mut dyn Write, cells: &[&str]) -> io::Result<()> {
    let (mut line, mut column) = (String::new(), 0);
    for cell in cells.iter().filter(|cell| !cell.is_empty()) {
        let length = if *WIDTH == usize::MAX { 0 } else { measure_text_width(cell) };
        let mut gap = if line.is_empty() { 0 } else { GAP };
        if !line.trim().is_empty() && column + gap + length > *WIDTH {
            writeln!(out, "{}", line.trim_end())?;
            line.clear();
            (column, gap) = (0, INDENT.min(WIDTH.saturating_sub(length)));
        }
        line.extend([&" ".repeat(gap), *cell]);
        column += gap + length;
    }
    writeln!(out, "{}", line.trim_end())
}

pub(crate) fn heading(out: &mut dyn Write, text: impl Display) -> io::Result<()> {
    writeln!(out, "{}", style(text).bold())
}

/// A name and its values.
pub(crate) fn field(out: &mut dyn Write, name: &str, values: &[&str]) -> io::Result<()> {
    row(out, &[&[&*format!("{name:10}")], values].concat())
}

/// How many digits of an id a table shows.
pub(crate) fn id_width() -> usize {
    if *WIDTH < WIDE { SHORT_ID } else { 64 }
}

/// An id for a table. Every command takes one that is shortened so.
pub(crate) fn short_id(txid: Txid) -> String {
    txid.to_string()[..id_width()].to_owned()
}

/// A label in quotes, cut to a line, or nothing.
pub(crate) fn quoted(label: Option<&str>) -> String {
    let quote = |label| {
        let text = Escaped(label).to_string();
        let cut = truncate_str(&text, WIDTH.saturating_sub(LABEL_MARGIN).max(LABEL_MARGIN), "…");
        style(format!("\"{cut}\"")).cyan().to_string()
    };
    label.map(quote).unwrap_or_default()
}

/// A gain in green or a loss in red, `width` wide.
pub(crate) fn signed(sat: i64, width: usize) -> String {
    let text = style(format!("{:>+width$}", Btc(sat)));
    match sat {
        ..0 => text.red(),
        0 => text,
        1.. => text.green(),
    }
    .to_string()
}

/// The name of a state, `width` wide: yellow while it is open, and red if it went wrong.
pub(crate) fn state(name: &str, width: usize) -> String {
    let text = style(format!("{name:width$}"));
    match name {
        "confirmed" | "settled" => text,
        "pending" | "seen" | "queued" | "new" | "processing" => text.yellow(),
        _ => text.red(),
    }
    .to_string()
}

pub(crate) fn or_dash(value: Option<impl Display>) -> String {
    value.map_or_else(|| "-".to_owned(), |value| value.to_string())
}
