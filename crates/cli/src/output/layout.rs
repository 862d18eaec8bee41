//! Fitting text to the terminal. A pipe or a file gets whole ids, and a line for each row.

use std::fmt::Display;
use std::io::{self, Write};
use std::sync::LazyLock;

use bloomlight_node::bitcoin::Txid;
use bloomlight_node::wallet::spend::WALLET_LABEL;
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
    chosen.filter(|width| *width > 0).unwrap_or_else(|| width_of(&Term::stdout()))
});

fn width_of(stream: &Term) -> usize {
    let measured = || stream.size_checked().map_or(USUAL_WIDTH, |(_, width)| width.into());
    if stream.is_term() { measured() } else { usize::MAX }
}

/// `line`, broken between words if standard error is a terminal.
pub(crate) fn for_stderr(line: &str) -> String {
    wrap(line, width_of(&Term::stderr()))
}

/// What goes on below is indented, so that no label can pass for a line of its own.
fn wrap(line: &str, width: usize) -> String {
    if line.len() <= width {
        return line.to_owned();
    }
    let (mut text, mut column) = (String::new(), 0);
    for word in line.split_inclusive(' ') {
        let length = measure_text_width(word.trim_end());
        // A descriptor is left to the terminal, so that it can be copied.
        if column + length > width && (1..width).contains(&length) && column > INDENT {
            text.truncate(text.trim_end().len());
            column = INDENT.min(width - length);
            text.extend(["\n", &" ".repeat(column)]);
        }
        text += word;
        column += measure_text_width(word);
    }
    text
}

/// Writes cells two spaces apart, and goes on below, indented, where the next would not fit.
/// An address is never cut, so that it can be checked and copied.
pub(crate) fn row(out: &mut dyn Write, cells: &[&str]) -> io::Result<()> {
    let (mut line, mut column) = (String::new(), 0);
    for cell in cells.iter().filter(|cell| !cell.is_empty()) {
        let length = if *WIDTH == usize::MAX { 0 } else { measure_text_width(cell) };
        let mut gap = if line.is_empty() { 0 } else { GAP };
        if !line.trim().is_empty() && column + gap + length > *WIDTH {
            writeln!(out, "{}", wrap(line.trim_end(), *WIDTH))?;
            line.clear();
            (column, gap) = (0, INDENT.min(WIDTH.saturating_sub(length)));
        }
        line.extend([&" ".repeat(gap), *cell]);
        column += gap + length;
    }
    writeln!(out, "{}", wrap(line.trim_end(), *WIDTH))
}

pub(crate) fn heading(out: &mut dyn Write, text: impl Display) -> io::Result<()> {
    writeln!(out, "{}", style(text).bold())
}

/// A name and its values.
pub(crate) fn field(out: &mut dyn Write, name: &str, values: &[&str]) -> io::Result<()> {
    let (first, rest) = values.split_first().unwrap_or((&"", &[]));
    row(out, &[&[&*format!("{name:12}{first}")], rest].concat())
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

/// The same, unless it is only the name that every address of the wallet has.
pub(crate) fn remark(label: Option<&str>) -> String {
    quoted(label.filter(|label| *label != WALLET_LABEL))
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_breaks_between_words_and_never_inside_one() {
        let text = wrap("pay   1 BTC to an-address-as-wide-as 店店店 and more", 24);
        assert_eq!(text, "pay   1 BTC to\n   an-address-as-wide-as\n        店店店 and more");
        let descriptor = format!("   1  {}", "x".repeat(30));
        assert_eq!(wrap(&descriptor, 24), descriptor);
    }
}
