//! Splitting one line of CSV into its cells.

use std::collections::HashMap;

use csv_core::{ReadFieldResult, Reader, ReaderBuilder};

use super::LineError;
use crate::input::trim;

/// Keeps a reader for each delimiter, since building one costs many times what a line does.
#[derive(Default)]
pub(super) struct CellReader(HashMap<char, Reader>);

impl CellReader {
    /// Reads `line` as a record. A cell cannot span lines, lest a stray quote swallow watches.
    pub(super) fn read(&mut self, line: &str, delimiter: char) -> Result<Vec<String>, LineError> {
        let build = || ReaderBuilder::new().delimiter(delimiter as u8).build();
        let reader = self.0.entry(delimiter).or_insert_with(build);
        reader.reset();

        // People type spaces before an opening quote, which CSV would take for part of the cell.
        let close_up = |(index, part)| {
            let bare = str::trim_end_matches(part, ' ');
            if index % 2 == 0 && bare.ends_with(delimiter) { bare } else { part }
        };
        let parts = line.trim_start_matches(' ').split('"').enumerate().map(close_up);
        let line = Vec::from_iter(parts).join("\"") + "\n";

        let (mut rest, mut cell, mut cells) = (line.as_bytes(), vec![0; line.len()], Vec::new());
        // The newline ends the record, unless a quote is still open.
        while let (ReadFieldResult::Field { record_end }, read, written) =
            reader.read_field(rest, &mut cell)
        {
            cells.push(trim(&String::from_utf8_lossy(&cell[..written])).to_owned());
            if record_end {
                return Ok(cells);
            }
            rest = &rest[read..];
        }
        Err(LineError::UnclosedQuote)
    }
}
