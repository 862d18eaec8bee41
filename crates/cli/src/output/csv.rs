//! The history as CSV, whose amounts add up to the balance, and in which a label stays text.

use std::io::{self, Write};

use bloomlight_node::wallet::{HistoryEntry, HistoryPart, TxStatus};

use super::{Btc, Escaped, timestamp};

const HEADINGS: [&str; 11] = [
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
];

pub(crate) fn write_history_csv(out: &mut dyn Write, history: &[HistoryEntry]) -> io::Result<()> {
    let mut csv = csv::Writer::from_writer(out);
    let mut write_rows = || {
        csv.write_record(HEADINGS)?;
        let mut parts = history
            .iter()
            .flat_map(|entry| entry.parts().into_iter().map(move |part| (entry, part)));
        parts.try_for_each(|(entry, part)| {
            let (sat, label, output) = match part {
                HistoryPart::Received(output) => {
                    (output.value.to_sat().cast_signed(), &output.label, Some(output))
                }
                HistoryPart::Spent(amount) => (
                    amount.to_sat(),
                    entry
                        .outputs
                        .iter()
                        .find(|output| output.change)
                        .map_or(&None, |change| &change.label),
                    None,
                ),
            };
            let is_lost = matches!(entry.status, TxStatus::Replaced | TxStatus::Dropped);
            let sat = if is_lost { 0 } else { sat };
            csv.serialize((
                entry.txid.to_string(),
                entry.status.name(),
                entry.height,
                entry.confirmations,
                sat,
                Btc(sat).to_string(),
                entry.time.map(timestamp),
                label.as_deref().map(as_text),
                output.map(|output| output.vout),
                output.map(|output| &output.address),
                entry.queued,
            ))
        })
    };
    // The crate's own conversion would hide that a pipe was closed.
    write_rows().map_err(|error| match error.into_kind() {
        csv::ErrorKind::Io(error) => error,
        other => io::Error::other(format!("{other:?}")),
    })?;
    csv.flush()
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
