//! The history as CSV, whose amounts add up to the balance, and in which a label stays text.

use std::io::{self, Write};

use bloomlight_node::wallet::{HistoryEntry, TxStatus};

use super::{Btc, Escaped, timestamp};

const HEADINGS: [&str; 14] = [
    "txid",
    "status",
    "height",
    "confirmations",
    "net_sat",
    "net_btc",
    "time",
    "label",
    "vout",
    "address",
    "queued",
    "kind",
    "output_label",
    "first_seen",
];

pub(super) struct HistoryCsv<'a>(csv::Writer<&'a mut dyn Write>);

impl<'a> HistoryCsv<'a> {
    pub(super) fn new(out: &'a mut dyn Write) -> io::Result<Self> {
        let mut csv = csv::Writer::from_writer(out);
        csv.write_record(HEADINGS).map_err(io_error)?;
        Ok(Self(csv))
    }

    pub(super) fn write(&mut self, entry: &HistoryEntry) -> io::Result<()> {
        let is_lost = matches!(entry.status, TxStatus::Replaced | TxStatus::Dropped);
        let mut rows = entry.parts().into_iter().map(|part| {
            let sat = if is_lost { 0 } else { part.amount.to_sat() };
            (
                entry.txid.to_string(),
                entry.status.name(),
                entry.height,
                entry.confirmations,
                sat,
                Btc(sat).to_string(),
                entry.time.map(timestamp),
                part.label.map(as_text),
                part.vout,
                part.address,
                entry.queued,
                part.kind,
                part.output_label.map(as_text),
                entry.first_seen.map(timestamp),
            )
        });
        rows.try_for_each(|row| self.0.serialize(row)).map_err(io_error)
    }

    pub(super) fn finish(mut self) -> io::Result<()> {
        self.0.flush()
    }
}

/// The crate's own conversion would hide that a pipe was closed.
fn io_error(error: csv::Error) -> io::Error {
    match error.into_kind() {
        csv::ErrorKind::Io(error) => error,
        other => io::Error::other(format!("{other:?}")),
    }
}

/// Puts an apostrophe wherever a formula could start, also for a reader that splits at semicolons.
fn as_text(label: &str) -> String {
    let defuse = |cell: &str| {
        let start = cell.trim_start_matches(|c: char| c.is_whitespace() || c == '"');
        let mark = if start.starts_with(['=', '+', '-', '@']) { "'" } else { "" };
        format!("{mark}{}", Escaped(cell))
    };
    label.split_inclusive(';').map(defuse).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_label_becomes_a_formula() {
        for (label, cell) in [
            ("order 12, paid", "order 12, paid"),
            ("=1+1", "'=1+1"),
            (" @SUM(A1)", "' @SUM(A1)"),
            ("a;-1+2", "a;'-1+2"),
            ("a\n=1", r"a\n=1"),
        ] {
            assert_eq!(as_text(label), cell);
        }
    }
}
