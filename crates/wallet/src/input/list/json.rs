//! Bitcoin Core's descriptor JSON.

use bitcoin::Network;
use serde::Deserialize;

use super::{LineError, ListError, NewWatch};
use crate::input::{TargetReader, trim};

/// An entry of `listdescriptors` or `importdescriptors`.
///
/// Its `timestamp` is left unread: for an imported key it is whatever the importer claimed.
#[derive(Deserialize)]
struct CoreDescriptor {
    desc: String,
    label: Option<String>,
    next_index: Option<u32>,
    next: Option<u32>,
}

pub(super) fn parse(text: &str, network: Network) -> Result<Vec<NewWatch>, ListError> {
    #[derive(Deserialize)]
    struct Wallet {
        descriptors: Vec<CoreDescriptor>,
    }

    let json = text.trim_start_matches('\u{feff}');
    let entries = if trim(json).starts_with('[') {
        serde_json::from_str(json)
    } else {
        serde_json::from_str(json).map(|wallet: Wallet| wallet.descriptors)
    };
    let entries = entries
        .map_err(|error| ListError::Line { number: error.line(), cause: LineError::Json })?;
    let mut targets = TargetReader::new(network);
    (1..)
        .zip(entries)
        .map(|(number, entry)| {
            let target = targets
                .parse(&entry.desc)
                .map_err(|cause| ListError::Descriptor { number, cause })?;
            let min_index = entry.next_index.or(entry.next).unwrap_or(0);
            Ok(NewWatch { target, label: entry.label, birthday: None, min_index })
        })
        .collect()
}
