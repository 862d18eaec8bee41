//! BIP329 label files, which hold one JSON record a line.

use bitcoin::{Address, Network, OutPoint, Txid};
use serde::{Serialize, Serializer};
use serde_json::{Map, Value};
use utoipa::ToSchema;

use super::{PaymentUri, Target, TargetError, UriError};

/// The largest label file.
pub const MAX_LABEL_FILE_BYTES: usize = 32 << 20;
/// Enough for the 255 characters that BIP329 suggests, in any script.
const MAX_IMPORTED_LABEL_BYTES: usize = 1024;
const MAX_RECORD_BYTES: usize = 64 << 10;

/// What a label is about.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Subject {
    /// A transaction.
    Transaction(Txid),
    /// An address.
    Address(Address),
    /// An output.
    Coin(OutPoint),
    /// A key, an input or a later type. It means nothing here, and is kept for the next export.
    Other {
        /// Its `type`.
        kind: String,
        /// Its `ref`.
        reference: String,
    },
}

impl Subject {
    /// Its `type`.
    pub fn kind(&self) -> &str {
        match self {
            Self::Transaction(_) => "tx",
            Self::Address(_) => "addr",
            Self::Coin(_) => "output",
            Self::Other { kind, .. } => kind,
        }
    }

    /// Its `ref`.
    pub fn reference(&self) -> String {
        match self {
            Self::Transaction(txid) => txid.to_string(),
            Self::Address(address) => address.to_string(),
            Self::Coin(coin) => coin.to_string(),
            Self::Other { reference, .. } => reference.clone(),
        }
    }

    /// Reads a `type` and a `ref`.
    pub fn parse(kind: &str, reference: &str, network: Network) -> Result<Self, RecordError> {
        let (kind, reference) = (super::trim(kind).to_lowercase(), super::trim(reference));
        let bad = RecordError::Reference;
        Ok(match kind.as_str() {
            "tx" => Self::Transaction(reference.parse().map_err(|_| bad("a transaction id"))?),
            "output" => Self::Coin(reference.parse().map_err(|_| bad("TXID:VOUT"))?),
            "addr" => Self::Address(PaymentUri::parse(reference, network)?.address),
            _ if matches!(Target::parse(reference, network), Err(TargetError::PrivateKey)) => {
                return Err(RecordError::PrivateKey);
            }
            _ => Self::Other { kind, reference: reference.to_owned() },
        })
    }
}

impl Serialize for Subject {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        WrittenSubject { r#type: self.kind(), r#ref: &self.reference() }.serialize(serializer)
    }
}

/// What a record is about, as BIP329 writes it.
#[derive(Serialize, ToSchema)]
struct WrittenSubject<'a> {
    r#type: &'a str,
    r#ref: &'a str,
}

/// One record. As JSON, it is a line of a label file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, ToSchema)]
pub struct LabelRecord {
    /// What it is about.
    #[serde(flatten)]
    #[schema(value_type = WrittenSubject, inline)]
    pub subject: Subject,
    /// The label.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub label: Option<String>,
    /// The account that it belongs to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub origin: Option<String>,
    /// False for a frozen coin.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub spendable: Option<bool>,
    /// Any further fields, such as an exchange rate.
    #[serde(flatten)]
    #[schema(value_type = std::collections::BTreeMap<String, Value>)]
    pub(crate) rest: Map<String, Value>,
}

/// Why a label file was refused.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum LabelFileError {
    /// It passes [`MAX_LABEL_FILE_BYTES`].
    #[error("a label file may be at most {} MiB; split it between lines", MAX_LABEL_FILE_BYTES >> 20)]
    TooLarge,
    /// A record cannot be used.
    #[error("line {line}: {cause}")]
    Record {
        /// Where it starts, from 1.
        line: usize,
        /// What is wrong with it.
        cause: RecordError,
    },
}

/// What is wrong with one record.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum RecordError {
    /// It is not a JSON object with the two fields that BIP329 requires.
    #[error("not a whole JSON object with `type` and `ref`; only BIP329 (.jsonl) is supported")]
    Form,
    /// A field holds another kind of value than BIP329 says.
    #[error("`{0}` must be {1}")]
    Field(&'static str, &'static str),
    /// The reference does not fit the type.
    #[error("`ref` is not {0}")]
    Reference(&'static str),
    /// The address is invalid or of another network.
    #[error(transparent)]
    Address(#[from] UriError),
    /// The wallet's file is no place for a secret.
    #[error("`ref` is a private key; remove that line")]
    PrivateKey,
    /// Ignoring this would leave coins spendable that were meant to be frozen.
    #[error("only an output can be frozen with `spendable`")]
    NotACoin,
    /// The label or the record is too long.
    #[error(
        "a label may be at most {MAX_IMPORTED_LABEL_BYTES} bytes long, and a record {} KiB",
        MAX_RECORD_BYTES >> 10
    )]
    TooLong,
}

/// Reads all records, or none. They may also span lines, or stand in a JSON array.
pub fn parse_labels(text: &str, network: Network) -> Result<Vec<LabelRecord>, LabelFileError> {
    if text.len() > MAX_LABEL_FILE_BYTES {
        return Err(LabelFileError::TooLarge);
    }
    let is_between = |c: char| c.is_whitespace() || matches!(c, '[' | ',' | ']' | '\u{feff}');
    let (mut records, mut rest) = (Vec::new(), text.trim_start_matches(is_between));
    while !rest.is_empty() {
        let (record, length) = first_record(rest, network).map_err(|cause| {
            let line = 1 + text[..text.len() - rest.len()].matches('\n').count();
            LabelFileError::Record { line, cause }
        })?;
        records.push(record);
        rest = rest[length..].trim_start_matches(is_between);
    }
    Ok(records)
}

/// The record at the start of `text`, and its length.
fn first_record(text: &str, network: Network) -> Result<(LabelRecord, usize), RecordError> {
    let start = &text.as_bytes()[..text.len().min(MAX_RECORD_BYTES)];
    let mut objects = serde_json::Deserializer::from_slice(start).into_iter::<Map<_, _>>();
    let mut fields = match objects.next() {
        Some(Ok(fields)) => fields,
        Some(Err(error)) if error.is_eof() && start.len() < text.len() => {
            return Err(RecordError::TooLong);
        }
        _ => return Err(RecordError::Form),
    };
    let mut take = |name| take_text(&mut fields, name);
    let (kind, reference) = take("type")?.zip(take("ref")?).ok_or(RecordError::Form)?;
    let subject = Subject::parse(&kind, &reference, network)?;
    let (label, origin) = (take("label")?, take("origin")?);
    let spendable = take("spendable")?.map(|word| word.to_lowercase().parse()).transpose();
    let spendable = spendable.map_err(|_| RecordError::Field("spendable", "true or false"))?;
    if spendable == Some(false) && !matches!(subject, Subject::Coin(_)) {
        return Err(RecordError::NotACoin);
    }
    if label.as_ref().is_some_and(|label| label.len() > MAX_IMPORTED_LABEL_BYTES) {
        return Err(RecordError::TooLong);
    }
    Ok((LabelRecord { subject, label, origin, spendable, rest: fields }, objects.byte_offset()))
}

/// Removes a field, however its name is capitalised. One that is empty counts as left out.
fn take_text(
    fields: &mut Map<String, Value>,
    name: &'static str,
) -> Result<Option<String>, RecordError> {
    let mut keys = fields.keys().filter(|key| key.trim().eq_ignore_ascii_case(name)).cloned();
    let (key, None) = (keys.next(), keys.next()) else {
        return Err(RecordError::Field(name, "given once"));
    };
    match key.and_then(|key| fields.remove(&key)) {
        None | Some(Value::Null) => Ok(None),
        Some(Value::String(text)) => Ok(Some(text).filter(|text| !text.is_empty())),
        Some(plain @ (Value::Bool(_) | Value::Number(_))) => Ok(Some(plain.to_string())),
        Some(_) => Err(RecordError::Field(name, "a single value")),
    }
}
