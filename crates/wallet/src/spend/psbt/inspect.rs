//! Works out a [`Review`]. Whoever made the PSBT may be lying, about amounts and about change.

use std::collections::{BTreeMap, BTreeSet};

use bitcoin::bip32::Fingerprint;
use bitcoin::psbt::{Input, PsbtSighashType};
use bitcoin::{Amount, Psbt, TapSighashType, TxOut, Weight};
use miniscript::psbt::PsbtInputExt;

use super::complete::{Verifier, complete_change, complete_inputs, input_sources, output_sources};
use super::owner::{Owner, Owners};
use super::{PsbtError, Review, ReviewedInput, ReviewedOutput, Warning, is_final};
use crate::events::address_of;
use crate::keys::{named_keys, signing_keys};
use crate::spend::fee::fee_of;
use crate::spend::signed::{assemble, check_outline};
use crate::spend::{Cost, PathFinder, SeedNames, Signers, SpendError, timelock};
use crate::{DEFAULT_GAP, Store};

pub(super) fn review(store: &Store, mut psbt: Psbt) -> Result<Review, SpendError> {
    check_outline(&psbt.unsigned_tx)?;
    if (psbt.inputs.len(), psbt.outputs.len())
        != (psbt.unsigned_tx.input.len(), psbt.unsigned_tx.output.len())
    {
        return Err(super::read::damaged("it does not describe each input and output").into());
    }
    let mut owners = Owners::new(store)?;
    let funders = complete_inputs(&mut psbt, store, &mut owners)?;
    let seed = SeedNames::of(store)?.fingerprints();
    let mut inspection =
        Inspection { store, psbt, funders, seed, warnings: Vec::new(), refusal: None };
    let inputs = inspection.inputs()?;
    let outputs = inspection.outputs(&mut owners, &inputs)?;
    inspection.conclude(inputs, outputs)
}

struct Inspection<'a> {
    store: &'a Store,
    psbt: Psbt,
    /// The owner of each input.
    funders: Vec<Option<Owner>>,
    seed: BTreeSet<Fingerprint>,
    warnings: Vec<Warning>,
    refusal: Option<PsbtError>,
}

impl Inspection<'_> {
    fn inputs(&mut self) -> Result<Vec<ReviewedInput>, SpendError> {
        let (mut verifier, are_claims_binding) =
            (Verifier::new(&self.psbt), self.are_claims_binding());
        let mut inputs = Vec::new();
        for index in 0..self.psbt.inputs.len() {
            let coin = self.psbt.unsigned_tx.input[index].previous_output;
            let watch = self.funders[index].as_ref().map(|owner| owner.watch);
            if watch.is_some()
                && !is_final(&self.psbt.inputs[index])
                && verifier.drop_invalid(&mut self.psbt, index)
            {
                self.warnings.push(PsbtError::BadSignature(coin).into());
            }
            let input = &self.psbt.inputs[index];
            let is_known = input.non_witness_utxo.is_some() || are_claims_binding;
            let value = self.psbt.spend_utxo(index).ok().filter(|_| is_known).map(|it| it.value);
            inputs.push(ReviewedInput {
                coin,
                value,
                watch,
                signed_by: signers(input, self.funders[index].as_ref())?,
                is_final: is_final(input),
            });
            if let Some(kind) = unusual_sighash(input) {
                self.refuse(PsbtError::UnusualSighash(coin, kind));
            }
        }
        let is_undescribed =
            |index: &usize| !inputs[*index].is_final && self.psbt.spend_utxo(*index).is_err();
        if let Some(index) = (0..inputs.len()).find(is_undescribed) {
            self.refuse(PsbtError::Undescribed(inputs[index].coin));
        } else if let Some(unknown) = inputs.iter().find(|input| input.value.is_none()) {
            self.refuse(PsbtError::UnknownFee(unknown.coin));
        }
        Ok(inputs)
    }

    /// Whether a false amount would make every signature worthless, so that the PSBT's word will do.
    ///
    /// A taproot signature covers the amounts of all inputs. An older segwit one covers only its own,
    /// so with several inputs, two requests to sign could each lie about another and be joined.
    fn are_claims_binding(&self) -> bool {
        let is_taproot = |input: &Input| {
            input.witness_utxo.as_ref().is_some_and(|it| it.script_pubkey.is_p2tr())
        };
        match (&self.psbt.inputs[..], &self.funders[..]) {
            ([_], [Some(owner)]) => {
                owner.derivation.branch.descriptor().desc_type().segwit_version().is_some()
            }
            ([Input { witness_utxo: Some(coin), .. }], _) => {
                coin.script_pubkey.is_witness_program()
            }
            (inputs, _) => inputs.iter().all(is_taproot),
        }
    }

    fn outputs(
        &mut self,
        owners: &mut Owners<'_>,
        inputs: &[ReviewedInput],
    ) -> Result<Vec<ReviewedOutput>, SpendError> {
        // What each wallet puts in.
        let mut funds = BTreeMap::<_, u64>::new();
        let mut signers = self.seed.clone();
        for ((owner, input), described) in self.funders.iter().zip(inputs).zip(&self.psbt.inputs) {
            let Some(owner) = owner else { continue };
            let sum = funds.entry(owner.wallet.clone()).or_default();
            *sum = sum.saturating_add(input.value.map_or(0, Amount::to_sat));
            signers.extend(input_sources(described).iter().map(|(name, _)| *name));
        }
        let (mut outputs, has_scanned) = (Vec::new(), self.store.tip_height()? > 0);
        for (vout, TxOut { value, script_pubkey: script }) in
            (0..).zip(self.psbt.unsigned_tx.output.clone())
        {
            let sources = output_sources(&self.psbt.outputs[vout as usize]);
            let names = |keys: &BTreeSet<_>| sources.iter().any(|(name, _)| keys.contains(name));
            let (names_seed, names_signer) = (names(&self.seed), names(&signers));
            let mut owner = owners.find(&script, &sources)?;
            if owner.is_none() && names_seed {
                self.refuse(PsbtError::FalseChange(vout));
            } else if owner.is_none() && names_signer {
                // It may as well be a payment to a cosigner's own wallet.
                self.warnings.push(PsbtError::FalseChange(vout).into());
            }
            // A wallet that never syncs can only go by the inputs for how far a branch is used.
            let is_lost = |owner: &mut Owner| {
                let inputs = self.funders.iter().flatten().map(|it| &it.derivation);
                let used = inputs.filter(|it| it.branch_id == owner.derivation.branch_id);
                let reach = used.map(|it| it.index).max().unwrap_or(0).saturating_add(DEFAULT_GAP);
                !owner.is_in_reach && (has_scanned || owner.derivation.index >= reach)
            };
            if let Some(lost) = owner.take_if(is_lost) {
                self.warnings.push(Warning::OutOfReach(vout, lost.derivation.index));
            }
            // More than a wallet puts in is a payment to it, however it is dressed.
            let change = owner.as_ref().filter(|owner| {
                let funds = funds
                    .get_mut(&owner.wallet)
                    .filter(|sum| owner.takes_change && **sum >= value.to_sat());
                funds.map(|sum| *sum -= value.to_sat()).is_some()
            });
            if let Some(change) = change {
                complete_change(&mut self.psbt.outputs[vout as usize], &change.derivation)?;
            }
            let (address, is_change) =
                (address_of(&script, self.store.network()), change.is_some());
            outputs.push(ReviewedOutput {
                value,
                address,
                script,
                watch: owner.map(|it| it.watch),
                is_change,
            });
        }
        Ok(outputs)
    }

    fn conclude(
        mut self,
        inputs: Vec<ReviewedInput>,
        outputs: Vec<ReviewedOutput>,
    ) -> Result<Review, SpendError> {
        let transaction = &self.psbt.unsigned_tx;
        let txid = transaction.compute_txid();
        let is_known = inputs.iter().all(|input| input.value.is_some());
        let fee = is_known
            .then(|| fee_of(transaction, self.psbt.iter_funding_utxos().flatten()))
            .transpose()?;
        if let Some((coin, unlock)) = timelock::awaited(self.store, transaction)? {
            self.warnings.push(Warning::Timelocked(coin, unlock));
        } else if let Some(unlock) = timelock::postponement(self.store, transaction)? {
            self.warnings.push(Warning::Postponed(unlock));
        }
        let finished = assemble(self.psbt.clone()).ok();
        let vsize = match &finished {
            Some(psbt) => Some(psbt.clone().extract_tx_unchecked_fee_rate().vsize() as u64),
            None => {
                self.check_paths(&inputs)?;
                self.largest_weight().map(Weight::to_vbytes_ceil)
            }
        };
        Ok(Review {
            txid,
            inputs,
            outputs,
            fee,
            fee_rate: fee.zip(vsize).map(|(fee, vsize)| Cost { fee, vsize }.rate()),
            is_complete: finished.is_some(),
            warnings: self.warnings,
            psbt: finished.unwrap_or(self.psbt),
            refusal: self.refusal,
        })
    }

    /// Warns of signatures that would do, had the transaction been made for their path.
    fn check_paths(&mut self, inputs: &[ReviewedInput]) -> Result<(), SpendError> {
        let transaction = &self.psbt.unsigned_tx;
        for ((owner, input), spending) in self.funders.iter().zip(inputs).zip(&transaction.input) {
            let Some(owner) = owner.as_ref().filter(|_| !input.signed_by.is_empty()) else {
                continue;
            };
            let paths =
                PathFinder::new(&owner.derivation.branch, &Signers::Any, &SeedNames::default())?;
            if paths.is_barred(&input.signed_by, spending.sequence, transaction.lock_time) {
                self.warnings.push(PsbtError::WrongPath(input.coin).into());
                break;
            }
        }
        Ok(())
    }

    /// The most that the signed transaction can weigh, if every input has a descriptor.
    fn largest_weight(&self) -> Option<Weight> {
        let satisfaction = |owner: &Option<Owner>| {
            owner.as_ref()?.derivation.branch.descriptor().max_weight_to_satisfy().ok()
        };
        let signatures: Weight = self.funders.iter().map(satisfaction).sum::<Option<_>>()?;
        // The segwit marker and flag, and each witness's count.
        Some(
            self.psbt.unsigned_tx.weight()
                + signatures
                + Weight::from_wu_usize(2 + self.funders.len()),
        )
    }

    fn refuse(&mut self, fault: PsbtError) {
        self.refusal.get_or_insert_with(|| fault.clone());
        self.warnings.push(fault.into());
    }
}

/// Goes by the descriptor's names for the keys, if there is one, since a signer can write any.
fn signers(input: &Input, owner: Option<&Owner>) -> Result<BTreeSet<Fingerprint>, SpendError> {
    let mut described = Input::default();
    if let Some(Owner { derivation, .. }) = owner {
        let descriptor = derivation.branch.at(derivation.index)?;
        described.update_with_descriptor_unchecked(&descriptor).map_err(SpendError::descriptor)?;
    }
    let signed: BTreeSet<_> = signing_keys(input).filter(|_| !is_final(input)).collect();
    let names = named_keys(if owner.is_some() { &described } else { input });
    Ok(names.filter(|(key, _)| signed.contains(key)).map(|(_, (name, _))| *name).collect())
}

/// A type, asked for or used, that signs less than the whole transaction.
fn unusual_sighash(input: &Input) -> Option<PsbtSighashType> {
    let ecdsa = input.partial_sigs.values().map(|it| it.sighash_type.into());
    let schnorr =
        input.tap_script_sigs.values().chain(&input.tap_key_sig).map(|it| it.sighash_type.into());
    let usual = [TapSighashType::Default, TapSighashType::All].map(PsbtSighashType::from);
    input.sighash_type.into_iter().chain(ecdsa).chain(schnorr).find(|kind| !usual.contains(kind))
}
