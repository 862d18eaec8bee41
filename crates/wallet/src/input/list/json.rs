//! JSON: an array of targets, or what Bitcoin Core, Specter and Coldcard export.
//!
//! Timestamps and heights are left unread: for an imported key they are whatever the importer claimed.

use serde::Deserialize;
use serde_json::Value;

use super::{LineError, ListError, NewWatch, starts_at, with_origin};
use crate::input::target::Meaning;
use crate::input::{TargetReader, trim};

/// An entry of `listdescriptors` or `importdescriptors`.
#[derive(Deserialize)]
struct CoreDescriptor {
    desc: String,
    label: Option<String>,
    next_index: Option<u32>,
    next: Option<u32>,
    range: Option<CoreRange>,
}

/// Both forms include their end.
#[derive(Deserialize)]
#[serde(untagged)]
enum CoreRange {
    End(u32),
    Span([u32; 2]),
}

/// Specter's export or wallet file. Without a second descriptor, the first stands for the whole wallet.
#[derive(Deserialize)]
struct Specter {
    descriptor: Option<String>,
    recv_descriptor: Option<String>,
    change_descriptor: Option<String>,
    /// The last index of each branch that was handed out.
    address_index: Option<u32>,
    change_index: Option<u32>,
    label: Option<String>,
    name: Option<String>,
}

/// An account in Coldcard's generic export.
#[derive(Deserialize)]
struct ColdcardAccount {
    deriv: String,
    xpub: String,
    first: Option<String>,
}

/// The single-key accounts of that export. Its multisig keys are of no use without the other signers.
const COLDCARD_ACCOUNTS: [(&str, &str); 4] = [
    ("bip84", "wpkh(KEY)"),
    ("bip86", "tr(KEY)"),
    ("bip49", "sh(wpkh(KEY))"),
    ("bip44", "pkh(KEY)"),
];

const UNKNOWN: ListError = ListError::Unsupported(
    "JSON other than an array of targets or Bitcoin Core's, Specter's or Coldcard's",
);

pub(super) fn recognises(text: &str) -> bool {
    let text = trim(text);
    // A key origin also opens with a bracket.
    text.strip_prefix('[')
        .map_or(text.starts_with('{'), |rest| rest.trim_start().starts_with(['{', '"', ']']))
}

pub(super) fn parse(text: &str, targets: &mut TargetReader) -> Result<Vec<NewWatch>, ListError> {
    let values = serde_json::Deserializer::from_str(text).into_iter::<Value>().take(2);
    let values = values.collect::<Result<Vec<_>, _>>();
    let [json] = <[_; 1]>::try_from(values.map_err(|error| LineError::Json.at(error.line()))?)
        .map_err(|_| ListError::Unsupported("a series of JSON records, as in a label file,"))?;
    if let Some(entries) =
        json.get("descriptors").or(json.get("addresses")).unwrap_or(&json).as_array()
    {
        array(entries, targets)
    } else if json.get("desc").is_some() {
        array(&[json], targets)
    } else if let Some(fingerprint) = json.get("xfp").and_then(Value::as_str) {
        coldcard(&json, fingerprint, targets)
    } else {
        specter(Specter::deserialize(json).map_err(|_| UNKNOWN)?, targets)
    }
}

fn specter(export: Specter, targets: &mut TargetReader) -> Result<Vec<NewWatch>, ListError> {
    let receiving = export.descriptor.or(export.recv_descriptor).ok_or(UNKNOWN)?;
    let label = export.label.or(export.name);
    // Where change is the usual second branch, both are read as the same wallet, and merge.
    let change = export.change_descriptor.map(|it| (it, export.change_index));
    let read = |(descriptor, last): (String, Option<u32>)| {
        let target = targets.parse_as(&descriptor, Meaning::Wallet)?;
        Ok(NewWatch { label: label.clone(), range_end: last, ..target.into() })
    };
    [(receiving, export.address_index)].into_iter().chain(change).map(read).collect()
}

/// Each entry is a target as text, or a descriptor of Core's.
fn array(entries: &[Value], targets: &mut TargetReader) -> Result<Vec<NewWatch>, ListError> {
    let read = |(number, entry): (usize, &Value)| {
        let refuse = |cause| ListError::Entry { number, cause };
        if let Some(text) = entry.as_str() {
            return Ok(targets.parse(text).map_err(refuse)?.into());
        }
        entry.get("desc").ok_or(UNKNOWN)?;
        let damaged = |_| ListError::Incomplete("a usable desc, label, next_index or range");
        let entry = CoreDescriptor::deserialize(entry).map_err(damaged)?;
        let target = targets.parse_as(&entry.desc, Meaning::Literal);
        Ok(NewWatch {
            label: entry.label,
            min_index: entry.next_index.or(entry.next).unwrap_or(0),
            range_end: entry.range.map(|(CoreRange::End(end) | CoreRange::Span([_, end]))| end),
            ..target.map_err(refuse)?.into()
        })
    };
    (1..).zip(entries).map(read).collect()
}

fn coldcard(
    json: &Value,
    fingerprint: &str,
    targets: &mut TargetReader,
) -> Result<Vec<NewWatch>, ListError> {
    let mut watches = Vec::new();
    for (name, template) in COLDCARD_ACCOUNTS {
        let Some(account) = json.get(name) else { continue };
        let ColdcardAccount { deriv, xpub, first } =
            Deserialize::deserialize(account).map_err(|_| UNKNOWN)?;
        let descriptor = template.replace("KEY", &with_origin(fingerprint, &deriv, &xpub));
        let target = targets.parse_as(&descriptor, Meaning::Wallet)?;
        if !first.map_or(Ok(true), |first| starts_at(&target, &first, targets.network()))? {
            return Err(ListError::FirstAddress);
        }
        watches.push(target.into());
    }
    if watches.is_empty() {
        Err(ListError::Unsupported("an export with no BIP44, BIP49, BIP84 or BIP86 account"))
    } else {
        Ok(watches)
    }
}
