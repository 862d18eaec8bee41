//! PSBTs (BIP174): describing a draft to signers, and reading, checking and signing what others describe.

mod complete;
mod cosigner;
mod error;
mod inspect;
mod owner;
mod read;
mod review;
mod version_2;

use std::collections::BTreeMap;

use bitcoin::psbt::Input;
use bitcoin::{Psbt, Transaction};
use miniscript::DescriptorPublicKey;
use miniscript::psbt::{PsbtExt, PsbtInputExt};

pub use self::cosigner::{Cosigner, Signed};
pub use self::error::PsbtError;
pub(super) use self::read::check_coins;
pub use self::read::{MAX_PSBT_BYTES, combine_psbts, is_encoded_psbt, read_psbt};
pub use self::review::{Review, ReviewedInput, ReviewedOutput, Warning};
use super::signed::finalize;
use super::{Coin, Draft, SeedNames, SpendError};
use crate::input::Branch;
use crate::keys::{KeyError, Seed};
use crate::{Store, db};

/// The PSBT for an outside signer, with previous transactions, scripts and key origins.
pub(super) fn export(draft: &Draft, store: &Store) -> Result<Psbt, SpendError> {
    // Devices check even a segwit input's amount against the transaction that made it.
    describe(draft, store, |_| true)
}

/// Signs with `seed`, and checks each signature against its script.
pub(super) fn sign(draft: &Draft, store: &Store, seed: &Seed) -> Result<Transaction, SpendError> {
    let mut psbt = describe(draft, store, |coin| !coin.is_segwit())?;
    let names = SeedNames::of(store)?;
    let signed = seed.sign_where_possible(&mut psbt, |source| names.path_to(source))?;
    if let Some(input) = signed.iter().position(|is_signed| !is_signed) {
        return Err(KeyError::CannotSign(input).into());
    }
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
    }
    let branches: BTreeMap<_, _> =
        draft.coins.iter().map(|it| (it.derivation.branch_id, &it.derivation.branch)).collect();
    branches.values().for_each(|branch| add_signers(&mut psbt, branch));
    if let Some((position, change)) = &draft.change {
        psbt.update_output_with_descriptor(*position, &change.branch.at(change.index)?)
            .map_err(SpendError::descriptor)?;
    }
    Ok(psbt)
}

/// A device recognises a multisig wallet, and so its change, by the signers' extended keys.
fn add_signers(psbt: &mut Psbt, branch: &Branch) {
    for key in branch.descriptor().iter_pk() {
        if let DescriptorPublicKey::XPub(key) = key
            && let Some(origin) = key.origin
            && origin.1.len() == usize::from(key.xkey.depth)
        {
            psbt.xpub.insert(key.xkey, origin);
        }
    }
}

/// Whether the signatures of `input` have been assembled.
pub(super) fn is_final(input: &Input) -> bool {
    input.final_script_sig.is_some() || input.final_script_witness.is_some()
}
