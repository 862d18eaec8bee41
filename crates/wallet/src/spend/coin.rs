//! Coins, with what is needed to size and sign their inputs.

use std::sync::Arc;

use bdk_coin_select::Candidate;
use bitcoin::{OutPoint, ScriptBuf, TxIn, TxOut};

use super::SpendError;
use crate::input::Branch;

/// Where one of our scripts comes from.
#[derive(Debug, Clone)]
pub(super) struct Derivation {
    /// The branch, shared by all of its coins.
    pub(super) branch: Arc<Branch>,
    pub(super) index: u32,
}

impl Derivation {
    pub(super) fn script(&self) -> Result<ScriptBuf, SpendError> {
        Ok(self.branch.at(self.index)?.script_pubkey())
    }
}

/// An output of ours that a payment may spend.
#[derive(Debug, Clone)]
pub(super) struct Coin {
    pub(super) outpoint: OutPoint,
    pub(super) output: TxOut,
    pub(super) derivation: Derivation,
    /// Whether it is confirmed and uncontested. Other coins are used only when these fall short.
    pub(super) is_safe: bool,
}

impl Coin {
    pub(super) fn is_segwit(&self) -> bool {
        self.derivation.branch.descriptor().desc_type().segwit_version().is_some()
    }

    /// The coin as an input of the largest size that signing can give it.
    pub(super) fn candidate(&self) -> Result<Candidate, SpendError> {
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
