//! Describes a draft to signers, as a BIP174 PSBT.

use bitcoin::{Psbt, Transaction};
use miniscript::DescriptorPublicKey;
use miniscript::psbt::{PsbtExt, PsbtInputExt};

use super::signed::finalize;
use super::{Coin, Draft, SpendError};
use crate::keys::Seed;
use crate::{Store, db};

/// The PSBT for an outside signer, with previous transactions, scripts and key origins.
pub(super) fn export(draft: &Draft, store: &Store) -> Result<Psbt, SpendError> {
    // Devices check even a segwit input's amount against the transaction that made it.
    describe(draft, store, |_| true)
}

/// Signs with `seed`, and checks each signature against its script.
pub(super) fn sign(draft: &Draft, store: &Store, seed: &Seed) -> Result<Transaction, SpendError> {
    let mut psbt = describe(draft, store, |coin| !coin.is_segwit())?;
    seed.sign(&mut psbt)?;
    finalize(psbt)
}

fn describe(
    draft: &Draft,
    store: &Store,
    needs_previous: impl Fn(&Coin) -> bool,
) -> Result<Psbt, SpendError> {
    let mut psbt = Psbt::from_unsigned_tx(draft.transaction.clone())
        .map_err(|_| SpendError::Malformed("a draft has no signatures"))?;
    for (input, coin) in psbt.inputs.iter_mut().zip(&draft.coins) {
        if needs_previous(coin) {
            let txid = coin.facts.outpoint.txid;
            let previous =
                db::transactions::record(store, txid)?.ok_or(SpendError::MissingPrevious(txid))?;
            input.non_witness_utxo = Some(previous.transaction);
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
    if let Some((position, change)) = &draft.change {
        psbt.update_output_with_descriptor(*position, &change.branch.at(change.index)?)
            .map_err(SpendError::descriptor)?;
    }
    Ok(psbt)
}
