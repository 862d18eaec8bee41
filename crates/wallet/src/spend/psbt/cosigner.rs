//! Showing and signing PSBTs, wherever they were made. Nothing here needs a peer or a scan.

use std::io;

use bitcoin::psbt::Input;
use bitcoin::{Psbt, Transaction};

use super::complete::input_sources;
use super::{PsbtError, Review, ReviewedInput, inspect};
use crate::db::{funds, payments};
use crate::keys::Seed;
use crate::ledger::spent_by;
use crate::spend::fee::{MAX_FEE, MAX_FEE_RATE};
use crate::spend::{
    Consent, OpenPayment, Payer, SeedNames, Signers, SpendError, Stage, imported, twins,
    unsigned_id,
};
use crate::{Store, TxStatus};

/// The outcome of signing.
#[derive(Clone, Debug)]
pub struct Signed {
    /// How many inputs now have a signature of the seed's.
    pub signed_inputs: usize,
    /// The PSBT as it now stands.
    pub review: Review,
    /// Whether its coins are known here, and so are now reserved for it.
    pub is_reserved: bool,
}

/// A [`Store`]'s side of a PSBT.
#[derive(Clone, Copy, Debug)]
pub struct Cosigner<'a> {
    store: &'a Store,
}

impl<'a> Cosigner<'a> {
    /// Checks PSBTs against the watches of `store`.
    pub fn new(store: &'a Store) -> Self {
        Self { store }
    }

    /// Completes `psbt` with what the store knows, and works out what it would do.
    pub fn review(&self, psbt: Psbt) -> Result<Review, SpendError> {
        self.store.snapshot(|| inspect::review(self.store, psbt))
    }

    /// Fails as [`Self::sign`] would, as far as that can be told without the seed.
    pub fn check(&self, review: &Review, consent: &Consent) -> Result<(), SpendError> {
        if review.is_complete {
            return Err(PsbtError::AlreadySigned.into());
        }
        let seed = SeedNames::of(self.store)?.fingerprints();
        let has_key = |(input, described): (&ReviewedInput, &Input)| {
            is_signable(input)
                && input_sources(described).iter().any(|(name, _)| seed.contains(name))
        };
        // Without a coin's description, there is no telling whether it is the seed's.
        let is_unsure = matches!(review.refusal, Some(PsbtError::Undescribed(_)));
        if !is_unsure && !review.inputs.iter().zip(&review.psbt.inputs).any(has_key) {
            return Err(PsbtError::NothingToSign.into());
        }
        if let Some(fault) = &review.refusal {
            return Err(fault.clone().into());
        }
        // Twice the limit on drafts, as for a transaction that comes back signed.
        if review.fee > Some(MAX_FEE) || review.fee_rate > MAX_FEE_RATE.checked_mul(2) {
            return Err(SpendError::AbsurdFee);
        }
        self.store.snapshot(|| self.guard(&review.psbt.unsigned_tx, consent))
    }

    /// Adds the signatures of `seed` for the inputs of watched descriptors, and hands the result to `deliver`.
    ///
    /// From then on it could confirm without our help. So if its coins are known here, it must
    /// pass the guards of any payment, and reserves them as an exported PSBT does.
    pub fn sign(
        &self,
        review: &Review,
        seed: &Seed,
        consent: &Consent,
        now: u64,
        deliver: impl FnOnce(&Psbt) -> io::Result<()>,
    ) -> Result<Signed, SpendError> {
        self.check(review, consent)?;
        let (psbt, signed_inputs) = self.with_signatures(review, seed)?;
        let review = self.review(psbt)?;
        self.store.write(now, |_| {
            self.guard(&review.psbt.unsigned_tx, consent)?;
            let is_reserved = self.reserve(&review.psbt.unsigned_tx, consent)?;
            deliver(&review.psbt).map_err(SpendError::Export)?;
            Ok(Signed { signed_inputs, review, is_reserved })
        })
    }

    fn guard(&self, unsigned: &Transaction, consent: &Consent) -> Result<(), SpendError> {
        if self.store.status(unsigned.compute_txid())? == Some(TxStatus::Confirmed) {
            return Err(SpendError::NotPending(TxStatus::Confirmed));
        }
        if funds::is_decided(self.store, unsigned)? {
            return Err(SpendError::Superseded);
        }
        imported::check(self.store, unsigned, consent.clone())
    }

    /// Treats `unsigned` as exported here, and returns true, if one of its coins is known. A wallet
    /// that never syncs would not see the others spent.
    fn reserve(&self, unsigned: &Transaction, consent: &Consent) -> Result<bool, SpendError> {
        let (store, id) = (self.store, unsigned.compute_txid());
        let known = spent_by(unsigned).find_map(|coin| payments::output(store, coin).transpose());
        let is_known = known.transpose()?.is_some();
        let is_live =
            |it: &OpenPayment| it.stage != Stage::Lost && unsigned_id(&it.transaction) == id;
        if is_known && !funds::open_payments(store)?.iter().any(is_live) {
            let roles = payments::roles_or_guess(store, unsigned)?;
            payments::record_roles(store, unsigned, roles, &Signers::Any)?;
            Payer::new(store).record_export(unsigned, consent)?;
            twins::approve(store, unsigned, consent.again)?;
        }
        Ok(is_known)
    }

    fn with_signatures(&self, review: &Review, seed: &Seed) -> Result<(Psbt, usize), SpendError> {
        // An input that no watch vouches for could be anything, even a coin on another network.
        let is_foreign = |index: &usize| !is_signable(&review.inputs[*index]);
        let foreign: Vec<_> = (0..review.inputs.len()).filter(is_foreign).collect();
        let mut psbt = review.psbt.clone();
        for &index in &foreign {
            psbt.inputs[index].bip32_derivation.clear();
            psbt.inputs[index].tap_key_origins.clear();
        }
        let names = SeedNames::of(self.store)?;
        let mut signed = seed.sign_where_possible(&mut psbt, |source| names.path_to(source))?;
        for index in foreign {
            (psbt.inputs[index], signed[index]) = (review.psbt.inputs[index].clone(), false);
        }
        match signed.into_iter().filter(|is_signed| *is_signed).count() {
            0 => Err(PsbtError::NothingToSign.into()),
            count => Ok((psbt, count)),
        }
    }
}

fn is_signable(input: &ReviewedInput) -> bool {
    input.watch.is_some() && !input.is_final
}
