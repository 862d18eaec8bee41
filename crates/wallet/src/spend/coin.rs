//! Coins, with what is needed to size and sign their inputs.

use bdk_coin_select::Candidate;
use bitcoin::{TxIn, TxOut};

use super::{CoinFacts, SpendError};
use crate::Derivation;

/// An output that one of our descriptors derives.
#[derive(Debug, Clone)]
pub(crate) struct Coin {
    pub(crate) facts: CoinFacts,
    pub(crate) output: TxOut,
    pub(crate) derivation: Derivation,
    /// Whether the seed file holds its key.
    pub(crate) has_key: bool,
    /// The next change address of its owner.
    pub(crate) change: Derivation,
}

impl Coin {
    pub(crate) fn is_segwit(&self) -> bool {
        self.derivation.branch.descriptor().desc_type().segwit_version().is_some()
    }

    /// The coin as an input of the largest size that signing can give it.
    pub(crate) fn candidate(&self) -> Result<Candidate, SpendError> {
        let descriptor = self.derivation.branch.descriptor();
        let satisfaction = descriptor.max_weight_to_satisfy().map_err(SpendError::descriptor)?;
        let is_segwit = self.is_segwit();
        let empty = TxIn::default();
        let empty = if is_segwit { empty.segwit_weight() } else { empty.legacy_weight() };
        Ok(Candidate {
            value: self.output.value.to_sat(),
            weight: (empty + satisfaction).to_wu(),
            input_count: 1,
            is_segwit,
        })
    }
}
