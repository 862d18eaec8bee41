//! How users name a transaction, a coin or an address.

use std::fmt;
use std::str::FromStr;

use bitcoin::{Address, Network, Txid};

use super::{AddressError, PaymentUri, UriError};

/// The fewest digits that name a transaction.
const SHORTEST_PREFIX: usize = 4;
const TXID_DIGITS: usize = 64;

/// Why text names no transaction, coin or address.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum ReferenceError {
    /// It is neither an id nor the start of one.
    #[error(
        "a transaction id is {TXID_DIGITS} hexadecimal digits, of which the first {SHORTEST_PREFIX} or more will do"
    )]
    Transaction,
    /// It is not an id and an index.
    #[error("a coin is a transaction id, a colon and the output's number, as in 4a5e1e4b:0")]
    Coin,
    /// It looks like an address or a URI, but is not a usable one.
    #[error(transparent)]
    Address(#[from] UriError),
    /// It is none of the three.
    #[error("this is not a transaction id, a coin (TXID:VOUT) or a valid address")]
    Unknown,
}

/// A transaction id, or the start of one.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TxRef {
    /// In lower case.
    digits: String,
}

impl TxRef {
    /// The id, if all of it is given.
    pub fn whole(&self) -> Option<Txid> {
        self.digits.parse().ok()
    }

    pub(crate) fn matches(&self, txid: Txid) -> bool {
        txid.to_string().starts_with(&self.digits)
    }

    /// The last two bytes of the id in wire order, which are written first.
    pub(crate) fn last_bytes(&self) -> [u8; 2] {
        u16::from_str_radix(&self.digits[..SHORTEST_PREFIX], 16).unwrap_or_default().to_le_bytes()
    }
}

impl FromStr for TxRef {
    type Err = ReferenceError;

    fn from_str(text: &str) -> Result<Self, ReferenceError> {
        let digits = super::trim(text).trim_end_matches(['.', '…']).to_ascii_lowercase();
        let is_valid = (SHORTEST_PREFIX..=TXID_DIGITS).contains(&digits.len())
            && digits.bytes().all(|digit| digit.is_ascii_hexdigit());
        is_valid.then_some(Self { digits }).ok_or(ReferenceError::Transaction)
    }
}

impl From<Txid> for TxRef {
    fn from(txid: Txid) -> Self {
        Self { digits: txid.to_string() }
    }
}

impl fmt::Display for TxRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.digits.fmt(f)
    }
}

/// An output, whose transaction may be named by the start of its id.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct CoinRef {
    /// Its transaction.
    pub transaction: TxRef,
    /// Its index there.
    pub vout: u32,
}

impl FromStr for CoinRef {
    type Err = ReferenceError;

    fn from_str(text: &str) -> Result<Self, ReferenceError> {
        let read = |(id, vout): (&str, &str)| {
            Some(Self { transaction: id.parse().ok()?, vout: super::trim(vout).parse().ok()? })
        };
        text.split_once(':').and_then(read).ok_or(ReferenceError::Coin)
    }
}

impl From<bitcoin::OutPoint> for CoinRef {
    fn from(coin: bitcoin::OutPoint) -> Self {
        Self { transaction: coin.txid.into(), vout: coin.vout }
    }
}

/// Anything that can have a label.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Reference {
    /// A transaction.
    Transaction(TxRef),
    /// An output.
    Coin(CoinRef),
    /// An address, ours or not.
    Address(Address),
}

impl Reference {
    /// Tells the three apart by their form.
    pub fn parse(text: &str, network: Network) -> Result<Self, ReferenceError> {
        match PaymentUri::parse(text, network) {
            Ok(uri) => Ok(Self::Address(uri.address)),
            Err(UriError::Address(AddressError::Invalid)) => {
                let transaction = text.parse().map(Self::Transaction);
                let either = transaction.or_else(|_| text.parse().map(Self::Coin));
                either.map_err(|_| ReferenceError::Unknown)
            }
            Err(error) => Err(error.into()),
        }
    }
}
