//! Puts back into a PSBT what the store knows, and takes out the signatures that are wrong.

use std::mem;

use bitcoin::bip32::KeySource;
use bitcoin::psbt::{Input, Output, PsbtSighashType};
use bitcoin::secp256k1::{Secp256k1, VerifyOnly};
use bitcoin::sighash::SighashCache;
use bitcoin::{Psbt, TapLeafHash, Transaction, XOnlyPublicKey};
use miniscript::psbt::{PsbtExt, PsbtInputExt, PsbtOutputExt};

use super::owner::{Owner, Owners};
use super::read::check_coins;
use super::{add_signers, is_final};
use crate::keys::named_keys;
use crate::spend::SpendError;
use crate::{Derivation, Store, db};

/// Adds previous transactions, scripts and key origins. Returns the owner of each input.
pub(super) fn complete_inputs(
    psbt: &mut Psbt,
    store: &Store,
    owners: &mut Owners<'_>,
) -> Result<Vec<Option<Owner>>, SpendError> {
    for (input, spending) in psbt.inputs.iter_mut().zip(&psbt.unsigned_tx.input) {
        if input.non_witness_utxo.is_none() {
            let record = db::transactions::record(store, spending.previous_output.txid)?;
            input.non_witness_utxo = record.map(|record| record.transaction);
        }
    }
    check_coins(psbt)?;
    let mut found = Vec::new();
    for index in 0..psbt.inputs.len() {
        let (coin, input) = (psbt.spend_utxo(index).ok().cloned(), &mut psbt.inputs[index]);
        let owner =
            coin.as_ref().map(|coin| owners.find(&coin.script_pubkey, &input_sources(input)));
        let owner = owner.transpose()?.flatten();
        if let Some(Owner { derivation, .. }) = owner.as_ref().filter(|_| !is_final(input)) {
            describe_input(input, derivation)?;
            let descriptor = derivation.branch.descriptor();
            if descriptor.desc_type().segwit_version().is_some() {
                input.witness_utxo = coin;
            }
            // Cosigners have each other's extended keys. Nobody else should get one from us.
            if descriptor.iter_pk().count() > 1 {
                add_signers(psbt, &derivation.branch);
            }
        }
        found.push(owner);
    }
    Ok(found)
}

/// Replaces the scripts and keys of `input` with those of its descriptor.
fn describe_input(input: &mut Input, derivation: &Derivation) -> Result<(), SpendError> {
    let (ecdsa, schnorr) =
        (mem::take(&mut input.bip32_derivation), mem::take(&mut input.tap_key_origins));
    (input.redeem_script, input.witness_script, input.tap_scripts) = Default::default();
    input
        .update_with_descriptor_unchecked(&derivation.branch.at(derivation.index)?)
        .map_err(SpendError::descriptor)?;
    // A watch may lack an origin that the PSBT has, and that another signer needs.
    let keep_longer = |ours: &mut KeySource, given: Option<&KeySource>| {
        if let Some(given) = given.filter(|given| given.1.len() > ours.1.len()) {
            ours.clone_from(given);
        }
    };
    input.bip32_derivation.iter_mut().for_each(|(key, ours)| keep_longer(ours, ecdsa.get(key)));
    input
        .tap_key_origins
        .iter_mut()
        .for_each(|(key, (_, ours))| keep_longer(ours, schnorr.get(key).map(|it| &it.1)));
    // Some write the taproot default on other inputs too, where it is no valid type.
    input.sighash_type = input.sighash_type.filter(|kind| kind.to_u32() != 0);
    Ok(())
}

/// Lets the next signer recognise change, unless it can already.
pub(super) fn complete_change(
    output: &mut Output,
    derivation: &Derivation,
) -> Result<(), SpendError> {
    if output_sources(output).is_empty() {
        output
            .update_with_descriptor_unchecked(&derivation.branch.at(derivation.index)?)
            .map_err(SpendError::descriptor)?;
    }
    Ok(())
}

pub(super) fn input_sources(input: &Input) -> Vec<&KeySource> {
    named_keys(input).map(|(_, source)| source).collect()
}

pub(super) fn output_sources(output: &Output) -> Vec<&KeySource> {
    output
        .bip32_derivation
        .values()
        .chain(output.tap_key_origins.values().map(|it| &it.1))
        .collect()
}

/// Checks the signatures of one PSBT's inputs.
pub(super) struct Verifier {
    secp: Secp256k1<VerifyOnly>,
    hashes: SighashCache<Transaction>,
}

impl Verifier {
    pub(super) fn new(psbt: &Psbt) -> Self {
        Self {
            secp: Secp256k1::verification_only(),
            hashes: SighashCache::new(psbt.unsigned_tx.clone()),
        }
    }

    /// Takes the wrong signatures out of a completed input, so that they hide no right ones.
    /// Returns whether there were any.
    pub(super) fn drop_invalid(&mut self, psbt: &mut Psbt, index: usize) -> bool {
        let input = &mut psbt.inputs[index];
        let asked = input.sighash_type;
        let (mut ecdsa, mut leaves) =
            (mem::take(&mut input.partial_sigs), mem::take(&mut input.tap_script_sigs));
        let mut key_path = input.tap_key_sig.take();
        let count = ecdsa.len() + leaves.len() + key_path.iter().len();
        ecdsa.retain(|key, _| input.bip32_derivation.contains_key(&key.inner));
        leaves.retain(|(key, leaf), _| {
            input.tap_key_origins.get(key).is_some_and(|it| it.0.contains(leaf))
        });
        let script = psbt.spend_utxo(index).map(|coin| coin.script_pubkey.as_bytes());
        let output_key =
            script.ok().and_then(|script| XOnlyPublicKey::from_slice(script.get(2..)?).ok());

        // Where something is missing to check a signature by, it stays.
        let Self { secp, hashes } = self;
        let mut message = |kind: PsbtSighashType, leaf: Option<TapLeafHash>| {
            psbt.inputs[index].sighash_type = Some(kind);
            psbt.sighash_msg(index, hashes, leaf).ok().map(|it| it.to_secp_msg())
        };
        ecdsa.retain(|key, it| {
            message(it.sighash_type.into(), None)
                .is_none_or(|hash| secp.verify_ecdsa(&hash, &it.signature, &key.inner).is_ok())
        });
        let mut is_valid = |it: &bitcoin::taproot::Signature, key, leaf| {
            message(it.sighash_type.into(), leaf)
                .is_none_or(|hash| secp.verify_schnorr(&it.signature, &hash, &key).is_ok())
        };
        leaves.retain(|(key, leaf), it| is_valid(it, *key, Some(*leaf)));
        key_path = key_path.filter(|it| output_key.is_some_and(|key| is_valid(it, key, None)));

        let has_dropped = ecdsa.len() + leaves.len() + key_path.iter().len() < count;
        let input = &mut psbt.inputs[index];
        (input.partial_sigs, input.tap_script_sigs, input.tap_key_sig) = (ecdsa, leaves, key_path);
        input.sighash_type = asked;
        has_dropped
    }
}
