//! Puts together the transaction that pays some recipients from some coins.

use bitcoin::absolute::LockTime;
use bitcoin::transaction::Version;
use bitcoin::{Amount, FeeRate, Transaction, TxIn, TxOut};
use rand::seq::SliceRandom;
use rand::{Rng, RngExt};

use super::draft::FeePayer;
use super::fee::{MAX_FEE, MAX_FEE_RATE, total};
use super::package::lagging_ancestors;
use super::select::{Goal, Selection};
use super::{Coin, Cost, Draft, Hindrance, OpenPayments, Recipient, SendAmount, SpendError};
use crate::Derivation;

pub(super) struct Builder<'a> {
    pub(super) open: &'a OpenPayments,
    /// Where change must go. Otherwise it returns to the owner of the largest input.
    pub(super) change: Option<&'a Derivation>,
    /// What the transaction pays together with its unconfirmed ancestors.
    pub(super) rate: FeeRate,
    pub(super) lock_height: u32,
}

/// What depends on the coins that are chosen, and in turn decides what they must pay for.
#[derive(Clone, Copy, PartialEq)]
struct Terms<'a> {
    change: Option<&'a Derivation>,
    lagging: Cost,
}

impl<'a> Builder<'a> {
    /// Spends `required`, and of `optional` only confirmed coins if they suffice.
    pub(super) fn build(
        &self,
        recipients: &[Recipient],
        required: &[&'a Coin],
        optional: &[&'a Coin],
        rng: &mut impl Rng,
    ) -> Result<Draft, SpendError> {
        if self.rate > MAX_FEE_RATE {
            return Err(SpendError::AbsurdFee);
        }
        let confirmed: Vec<_> =
            optional.iter().copied().filter(|coin| coin.facts.height.is_some()).collect();
        if !is_sweep(recipients) && confirmed.len() < optional.len() {
            match self.build_from(recipients, required.to_vec(), confirmed, rng) {
                Err(SpendError::InsufficientFunds { .. } | SpendError::TooLarge) => {}
                result => return result,
            }
        }
        self.build_from(recipients, required.to_vec(), optional.to_vec(), rng)
    }

    fn build_from(
        &self,
        recipients: &[Recipient],
        mut inputs: Vec<&'a Coin>,
        mut spare: Vec<&'a Coin>,
        rng: &mut impl Rng,
    ) -> Result<Draft, SpendError> {
        let (mut outputs, mut fee_payer) = fixed_outputs(recipients)?;
        let sweep = fee_payer.filter(|(_, amount)| *amount == SendAmount::All).map(|(it, _)| it);
        let deducts_fee = fee_payer.is_some() && sweep.is_none();
        let mut terms = self.terms(&inputs);
        terms.change = terms.change.or(spare.first().map(|coin| &coin.change));
        // Coins are only ever added, so this ends.
        let (script_pubkey, Selection { remainder, fee, deducted, vsize, .. }) = loop {
            let script_pubkey = match (sweep, terms.change) {
                (Some(position), _) => recipients[position].script.clone(),
                (None, Some(change)) => change.script()?,
                // Without coins there is only the shortfall to work out.
                (None, None) => recipients[0].script.clone(),
            };
            let goal = Goal::new(&outputs, &script_pubkey, self.rate, terms.lagging, deducts_fee);
            let coins: Vec<_> = inputs.iter().chain(&spare).copied().collect();
            let candidates: Vec<_> = coins.iter().map(|coin| coin.candidate()).collect();
            let selection = match sweep {
                Some(_) => goal.sweep(&candidates, inputs.len())?,
                None => goal.select(&candidates, inputs.len())?,
            };
            inputs = selection.coins.iter().map(|&index| coins[index]).collect();
            let unchosen = (0..coins.len()).filter(|index| !selection.coins.contains(index));
            spare = unchosen.map(|index| coins[index]).collect();
            if std::mem::replace(&mut terms, self.terms(&inputs)) == terms {
                break (script_pubkey, selection);
            }
        };
        if fee > MAX_FEE {
            return Err(SpendError::AbsurdFee);
        }

        if let Some((position, _)) = fee_payer.filter(|_| deducts_fee) {
            let output = &mut outputs[position];
            output.value = output.value.checked_sub(deducted).unwrap_or(Amount::ZERO);
            check_not_dust(output)?;
        }

        // Random positions keep an observer from telling which output is change.
        let mut change = None;
        if let Some(value) = remainder {
            let position = sweep.unwrap_or_else(|| rng.random_range(0..=outputs.len()));
            outputs.insert(position, TxOut { value, script_pubkey });
            if let Some((payer, _)) = fee_payer.as_mut().filter(|_| deducts_fee) {
                *payer += usize::from(position <= *payer);
            }
            change = terms.change.filter(|_| sweep.is_none()).map(|it| (position, it.clone()));
        }
        inputs.shuffle(rng);
        let transaction = Transaction {
            version: Version::TWO,
            lock_time: fit_lock_time(self.lock_time(rng), &inputs)?,
            input: inputs.iter().copied().map(input_for).collect::<Result<_, _>>()?,
            output: outputs,
        };
        let (coins, lagging) = (inputs.into_iter().cloned().collect(), terms.lagging);
        let (replaces, unpriced, left_behind, signers) = Default::default();
        Ok(Draft {
            transaction,
            fee,
            vsize,
            replaces,
            unpriced,
            left_behind,
            coins,
            change,
            fee_payer,
            lagging,
            signers,
        })
    }

    fn terms(&self, inputs: &[&'a Coin]) -> Terms<'a> {
        let largest = inputs.iter().max_by_key(|coin| (coin.output.value, coin.facts.outpoint));
        let outpoints: Vec<_> = inputs.iter().map(|coin| coin.facts.outpoint).collect();
        Terms {
            change: self.change.or(largest.map(|coin| &coin.change)),
            lagging: lagging_ancestors(self.open, &outpoints, self.rate),
        }
    }

    /// Core's `DiscourageFeeSniping`: the tip, and now and then earlier to cover slow signers.
    fn lock_time(&self, rng: &mut impl Rng) -> LockTime {
        let earlier = if rng.random_ratio(1, 10) { rng.random_range(0..100) } else { 0 };
        let height = self.lock_height.saturating_sub(earlier);
        // Bitcoin Knots takes 21 for the mark of a token protocol, and relays no such transaction.
        LockTime::from_height(if height == 21 { 20 } else { height }).unwrap_or(LockTime::ZERO)
    }
}

pub(super) fn is_sweep(recipients: &[Recipient]) -> bool {
    recipients.iter().any(|recipient| recipient.amount == SendAmount::All)
}

/// The outputs other than that of `all`, and the recipient who pays the fee, if any.
fn fixed_outputs(recipients: &[Recipient]) -> Result<(Vec<TxOut>, Option<FeePayer>), SpendError> {
    let (mut outputs, mut fee_payer) = (Vec::new(), None);
    for (position, Recipient { script, amount }) in recipients.iter().enumerate() {
        let pays_fee = !matches!(amount, SendAmount::Exactly(_));
        if pays_fee && fee_payer.replace((position, *amount)).is_some() {
            return Err(SpendError::SeveralSweeps);
        }
        if let SendAmount::Exactly(value) | SendAmount::LessFee(value) = *amount {
            outputs.push(TxOut { value, script_pubkey: script.clone() });
        }
    }
    outputs.iter().try_for_each(check_not_dust)?;
    total(&outputs)?;
    Ok((outputs, fee_payer))
}

fn check_not_dust(output: &TxOut) -> Result<(), SpendError> {
    let (amount, minimum) = (output.value, output.script_pubkey.minimal_non_dust());
    if amount < minimum { Err(SpendError::Dust { amount, minimum }) } else { Ok(()) }
}

/// The lock time nearest to `preferred` that the path of every input allows.
fn fit_lock_time(preferred: LockTime, inputs: &[&Coin]) -> Result<LockTime, SpendError> {
    let needed: Vec<_> = inputs.iter().filter_map(|coin| coin.path.lock_time()).collect();
    // A lock time is a height or a time, and every time is a larger number than any height.
    let latest = needed.iter().copied().chain([preferred]).max_by_key(|it| it.to_consensus_u32());
    let fits = |latest: &LockTime| needed.iter().all(|it| it.is_implied_by(*latest));
    latest.filter(fits).ok_or(SpendError::MixedLockTimes)
}

fn input_for(coin: &Coin) -> Result<TxIn, SpendError> {
    let previous_output = coin.facts.outpoint;
    // A replacement takes the coins of its original, whatever hinders them.
    if let Some(unlock) = coin.facts.unlock {
        return Err(SpendError::Unspendable {
            coin: previous_output,
            why: Hindrance::Timelocked(unlock),
        });
    }
    Ok(TxIn { previous_output, sequence: coin.path.sequence(), ..TxIn::default() })
}
