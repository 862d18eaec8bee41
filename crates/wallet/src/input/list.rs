//! Watch lists as people save them: plain lines, CSV, or Bitcoin Core's descriptor JSON.

mod cells;
mod json;
mod lines;

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use bitcoin::Network;

use super::{Birthday, Target, TargetError, trim};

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
    /// A spreadsheet's row can begin like a comment, as with `#N/A`.
    #[error("this row has a target but begins like a comment; delete it, or change its first cell")]
    CommentOrRow,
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
    let watches = if is_json { json::parse(text, network)? } else { lines::parse(text, network)? };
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
