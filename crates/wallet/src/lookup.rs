//! Finding the transaction or coin that a user means.

use bitcoin::{OutPoint, Txid};

use crate::input::{CoinRef, TxRef};
use crate::{Store, StoreError, WatchError, db};

/// Why a transaction, coin or address could not be found or labelled.
#[derive(Debug, thiserror::Error, strum::IntoStaticStr, strum::VariantNames)]
#[strum(serialize_all = "snake_case")]
pub enum LookupError {
    /// No transaction of ours has such an id.
    #[error("no transaction of this wallet has that id")]
    UnknownTransaction,
    /// The ids of several start alike.
    #[error("the ids of {0} transactions start with those digits; give more of them")]
    AmbiguousTransaction(usize),
    /// The transaction has no such output, or no unspent one of ours.
    #[error("coin {0} is unknown or spent")]
    UnknownCoin(OutPoint),
    /// Nothing is known about an address that is not watched.
    #[error("that address is not watched")]
    UnknownAddress,
    /// The label is too long.
    #[error(transparent)]
    #[strum(transparent)]
    Watch(#[from] WatchError),
    /// The store failed.
    #[error(transparent)]
    #[strum(transparent)]
    Store(#[from] StoreError),
}

/// The one transaction of ours that `reference` fits.
pub(crate) fn known_txid(store: &Store, reference: &TxRef) -> Result<Txid, LookupError> {
    match db::transactions::starting_with(store, reference)?[..] {
        [] => Err(LookupError::UnknownTransaction),
        [txid] => Ok(txid),
        ref several => Err(LookupError::AmbiguousTransaction(several.len())),
    }
}

/// As [`known_txid`], but a whole id stands for itself.
pub(crate) fn txid(store: &Store, reference: &TxRef) -> Result<Txid, LookupError> {
    reference.whole().map_or_else(|| known_txid(store, reference), Ok)
}

pub(crate) fn outpoint(store: &Store, coin: &CoinRef) -> Result<OutPoint, LookupError> {
    Ok(OutPoint { txid: txid(store, &coin.transaction)?, vout: coin.vout })
}
