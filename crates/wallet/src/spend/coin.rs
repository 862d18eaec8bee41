//! Coins, with what is needed to size and sign their inputs.

use std::sync::Arc;

use bdk_coin_select::Candidate;
use bitcoin::{TxIn, TxOut};

use super::{CoinFacts, SpendPath};
use crate::Derivation;

/// An output that one of our descriptors derives.
#[derive(Debug, Clone)]
pub(crate) struct Coin {
    pub(crate) facts: CoinFacts,
    pub(crate) output: TxOut,
    pub(crate) derivation: Derivation,
    pub(crate) path: Arc<SpendPath>,
    /// The next change address of its owner.
    pub(crate) change: Derivation,
}

impl Coin {
    pub(crate) fn is_segwit(&self) -> bool {
        self.derivation.branch.descriptor().desc_type().segwit_version().is_some()
    }

    /// The coin as an input of the largest size that signing can give it.
    pub(crate) fn candidate(&self) -> Candidate {
        let is_segwit = self.is_segwit();
        let empty = TxIn::default();
        let empty = if is_segwit { empty.segwit_weight() } else { empty.legacy_weight() };
        Candidate {
            value: self.output.value.to_sat(),
            weight: (empty + self.path.weight).to_wu(),
            input_count: 1,
            is_segwit,
        }
    }
}
