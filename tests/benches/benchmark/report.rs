//! Markdown tables, printed row by row as results come in.

use std::time::Duration;

use crate::measure::Cost;

const NARROWEST_COLUMN: usize = 9;
/// For every watch but a long list.
pub(crate) const MEMORY_TARGET: u64 = 48_000_000;

pub(crate) struct Table {
    widths: Vec<usize>,
}

impl Table {
    /// Prints the title and the head. A heading may be padded to widen its column.
    pub(crate) fn new(title: &str, headings: &[&str]) -> Self {
        let widths = headings.iter().map(|heading| heading.len().max(NARROWEST_COLUMN)).collect();
        let table = Self { widths };
        println!("\n### {title}\n");
        table.row(headings);
        table.row(&Vec::from_iter(table.widths.iter().map(|&width| "-".repeat(width))));
        table
    }

    pub(crate) fn row(&self, cells: &[impl AsRef<str>]) {
        let pad = |(cell, &width): (&str, &usize)| format!(" {cell:width$} |");
        let line: String = cells.iter().map(AsRef::as_ref).zip(&self.widths).map(pad).collect();
        println!("|{line}");
    }
}

pub(crate) fn duration(time: Duration) -> String {
    match time.as_secs_f64() {
        seconds @ 1.0.. => format!("{seconds:.2} s"),
        seconds @ 0.1.. => format!("{:.0} ms", seconds * 1e3),
        seconds => format!("{:.1} ms", seconds * 1e3),
    }
}

pub(crate) fn time(cost: Cost) -> String {
    if cost.cut_short { format!("over {} s", cost.time.as_secs()) } else { duration(cost.time) }
}

pub(crate) fn size(bytes: u64) -> String {
    match bytes as f64 {
        bytes @ 1e6.. => format!("{:.1} MB", bytes / 1e6),
        bytes => format!("{:.0} kB", bytes / 1e3),
    }
}

/// A size, and whether it keeps to the target, if there is one.
pub(crate) fn size_within(target: Option<u64>, bytes: u64) -> String {
    match target {
        Some(target) => verdict(format!("{} of {}", size(bytes), size(target)), bytes <= target),
        None => size(bytes),
    }
}

/// A target, and whether it holds.
pub(crate) fn verdict(target: impl std::fmt::Display, is_met: bool) -> String {
    format!("{target} {}", if is_met { "met" } else { "MISSED" })
}

pub(crate) fn within(target: Duration, time: Duration) -> String {
    verdict(format!("{} ms", target.as_millis()), time <= target)
}
