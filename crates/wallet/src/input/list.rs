//! Lists as people save them, and wallets as other programs export them.
//!
//! Each format has a reader that yields [`NewWatch`]es.

mod bsms;
mod json;
mod lines;
mod multisig;
mod shape;
mod table;

use std::borrow::Cow;
use std::collections::HashMap;
use std::collections::hash_map::Entry;

use bitcoin::Network;

use super::address::parse_address;
use super::{Target, TargetError, TargetReader};

/// Room for the most keys that a list may have, each as long as a key may be.
const MAX_EXPORT_BYTES: usize = 16 << 20;

/// A watch that is yet to be stored.
#[derive(Debug, Clone)]
pub struct NewWatch {
    /// What to watch.
    pub target: Target,
    /// The user's name for it.
    pub label: Option<String>,
    /// Indexes below this were already handed out, so the look-ahead starts here.
    pub min_index: u32,
    /// The highest index that is watched from the start, however far that is.
    pub range_end: Option<u32>,
}

impl From<Target> for NewWatch {
    fn from(target: Target) -> Self {
        let label = target.label().map(str::to_owned);
        Self { target, label, min_index: 0, range_end: None }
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
    /// A line of short words stands right above the first watch.
    #[error("line {number}: {cause}; if this line is a title, remove it or start it with #")]
    Title {
        /// Counted from 1.
        number: usize,
        /// Why it is no watch.
        cause: LineError,
    },
    /// A target in a JSON list is invalid.
    #[error("entry {number}: {cause}")]
    Entry {
        /// Counted from 1.
        number: usize,
        /// What is wrong with it.
        cause: TargetError,
    },
    /// The text is refused as a whole, or a descriptor that is put together from several of its lines is.
    #[error(transparent)]
    Wallet(#[from] TargetError),
    /// An export does not say all that it must.
    #[error("the export lacks {0}; export it again")]
    Incomplete(&'static str),
    /// An export names a first address that its keys do not give.
    #[error("the export's keys do not give the first address that it names; export it again")]
    FirstAddress,
    /// The text is of a format that is not read.
    #[error("{0} is not supported; export the wallet's output descriptor instead")]
    Unsupported(&'static str),
    /// An export is longer than any real one.
    #[error("a wallet's export has at most {} MiB; split it", MAX_EXPORT_BYTES >> 20)]
    TooLarge,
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
    /// Nothing says whether the targets in this further column, counted from 1, are the user's.
    #[error(
        "column {0} has a target too, but only one column is read; delete that column, and add its \
         targets separately if they are to be watched"
    )]
    SecondColumn(usize),
    /// A spreadsheet's row can begin like a comment, as with `#N/A`.
    #[error("this row has a target but begins like a comment; delete it, or change its first cell")]
    CommentOrRow,
    /// A quoted field does not end.
    #[error("a quotation mark is not closed; close it before the next row")]
    UnclosedQuote,
    /// The text starts as JSON but is not.
    #[error("the JSON is cut or damaged; export it again")]
    Json,
    /// A line of an export is not what the format has there.
    #[error("expected {0}")]
    Expected(&'static str),
}

impl LineError {
    fn at(self, number: usize) -> ListError {
        ListError::Line { number, cause: self }
    }
}

/// Parses a whole list or export, merging duplicates and keeping the order.
pub fn parse_list(text: &str, network: Network) -> Result<Vec<NewWatch>, ListError> {
    let mut text = Cow::from(text.trim_start_matches('\u{feff}'));
    if text.contains('\r') {
        text = text.replace("\r\n", "\n").replace('\r', "\n").into();
    }
    let mut targets = TargetReader::new(network);
    let watches = match export_reader(&text) {
        Some(_) if text.len() > MAX_EXPORT_BYTES => return Err(ListError::TooLarge),
        Some(read) => read(&text, &mut targets)?,
        None => table::parse(&text, &mut targets)
            .unwrap_or_else(|| lines::parse(&text, &mut targets))?,
    };
    if watches.is_empty() { Err(ListError::Empty) } else { Ok(merge_duplicates(watches)) }
}

type Reader = fn(&str, &mut TargetReader) -> Result<Vec<NewWatch>, ListError>;

fn export_reader(text: &str) -> Option<Reader> {
    if json::recognises(text) {
        Some(json::parse)
    } else if bsms::recognises(text) {
        Some(bsms::parse)
    } else if multisig::recognises(text) {
        Some(multisig::parse)
    } else if super::strip_start(super::trim(text), "ur:").is_some() {
        Some(|_, _| Err(ListError::Unsupported("the text of a UR code")))
    } else {
        None
    }
}

/// Whether `address` is the first that `target` gives, as its export claims.
fn starts_at(target: &Target, address: &str, network: Network) -> Result<bool, TargetError> {
    let claimed = parse_address(address, network)?.script_pubkey();
    let first = target.branches().first().and_then(|branch| branch.scripts(0..1).ok());
    Ok(first == Some(vec![claimed]))
}

/// A key expression from the parts that exports list, such as `0F056943` and `m/48'/0'/0'/2'`.
fn with_origin(fingerprint: &str, derivation: &str, key: &str) -> String {
    let derivation = derivation.to_lowercase().replace(['\u{2019}', 'p'], "h");
    let steps = derivation.split('/').map(str::trim).filter(|step| !["m", ""].contains(step));
    format!("[{fingerprint}{}]{key}", String::from_iter(steps.flat_map(|step| ["/", step])))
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
                first.range_end = first.range_end.max(watch.range_end);
            }
        }
    }
    merged
}
