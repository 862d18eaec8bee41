//! Describes a draft to signers, as a BIP174 PSBT.

use std::collections::HashMap;

use bitcoin::{Psbt, Transaction, Txid};
use miniscript::DescriptorPublicKey;
use miniscript::psbt::{PsbtExt, PsbtInputExt};

use super::signed::finalize;
use super::{Coin, Draft, SpendError};
use crate::keys::Seed;

/// The transactions that made a draft's coins.
pub type PreviousTransactions = HashMap<Txid, Transaction>;

impl Draft {
    /// The PSBT for an outside signer, with previous transactions, scripts and key origins.
    pub fn to_psbt(&self, previous: &PreviousTransactions) -> Result<Psbt, SpendError> {
        // Devices check even a segwit input's amount against the transaction that made it.
        self.describe(previous, |_| true)
    }

    /// Signs with `seed`, and checks each signature against its script.
    pub fn sign(
        &self,
        previous: &PreviousTransactions,
        seed: &Seed,
    ) -> Result<Transaction, SpendError> {
        let mut psbt = self.describe(previous, |coin| !coin.is_segwit())?;
        seed.sign(&mut psbt)?;
        finalize(psbt)
    }

    fn describe(
        &self,
        previous: &PreviousTransactions,
        needs_previous: impl Fn(&Coin) -> bool,
    ) -> Result<Psbt, SpendError> {
        let mut psbt = Psbt::from_unsigned_tx(self.transaction.clone())
            .map_err(|_| SpendError::Malformed("a draft has no signatures"))?;
        for (input, coin) in psbt.inputs.iter_mut().zip(&self.coins) {
            if needs_previous(coin) {
                let txid = coin.outpoint.txid;
                let transaction = previous.get(&txid).ok_or(SpendError::MissingPrevious(txid))?;
                input.non_witness_utxo = Some(transaction.clone());
            }
            input.witness_utxo = coin.is_segwit().then(|| coin.output.clone());

            let branch = &coin.derivation.branch;
            let derived = input
                .update_with_descriptor_unchecked(&branch.at(coin.derivation.index)?)
                .map_err(SpendError::descriptor)?;
            if derived.script_pubkey() != coin.output.script_pubkey {
                return Err(SpendError::descriptor("it does not derive the coin's script"));
            }
            // A device recognises a multisig wallet, and so its change, by the signers' keys.
            for key in branch.descriptor().iter_pk() {
                if let DescriptorPublicKey::XPub(key) = key
                    && let Some(origin) = key.origin
                    && origin.1.len() == usize::from(key.xkey.depth)
                {
                    psbt.xpub.insert(key.xkey, origin);
                }
            }
        }
        if let Some((position, change)) = &self.change {
            psbt.update_output_with_descriptor(*position, &change.branch.at(change.index)?)
                .map_err(SpendError::descriptor)?;
        }
        Ok(psbt)
    }
}
