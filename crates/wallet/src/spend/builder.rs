//! Builds unsigned payments and replacements from coins. Nothing here does I/O.

use bitcoin::absolute::LockTime;
use bitcoin::transaction::Version;
use bitcoin::{Amount, FeeRate, ScriptBuf, Sequence, Transaction, TxIn, TxOut};
use rand::seq::SliceRandom;
use rand::{Rng, RngExt};

use super::coin::{Coin, Derivation};
use super::fee::{INCREMENTAL_FEE_RATE, MAX_FEE, MAX_FEE_RATE, SAT_PER_VB, fee_of, total};
use super::select::{self, Goal, Selection};
use super::{Draft, SpendError};

/// One output of a payment.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Recipient {
    /// Where to pay.
    pub script: ScriptBuf,
    /// How much to pay.
    pub amount: SendAmount,
}

/// How much a recipient gets.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SendAmount {
    /// This much, with the fee on top.
    Exactly(Amount),
    /// All that the other recipients and the fee leave.
    All,
}

/// What a payment is built from.
pub(super) struct Builder<'a> {
    /// Coins that must be spent.
    pub(super) required: &'a [Coin],
    /// Further coins, spent as needed.
    pub(super) optional: &'a [Coin],
    pub(super) change: &'a Derivation,
    /// The least rate to pay.
    pub(super) fee_rate: FeeRate,
    pub(super) tip_height: u32,
}

impl Builder<'_> {
    /// Builds a payment to `recipients`, from safe coins alone if they suffice.
    pub(super) fn pay(
        &self,
        recipients: &[Recipient],
        rng: &mut impl Rng,
    ) -> Result<Draft, SpendError> {
        let safe: Vec<&Coin> = self.optional.iter().filter(|coin| coin.is_safe).collect();
        if !is_sweep(recipients) && safe.len() < self.optional.len() {
            match self.build(recipients, safe, None, rng) {
                Err(SpendError::InsufficientFunds { .. } | SpendError::TooLarge) => {}
                result => return result,
            }
        }
        self.build(recipients, self.optional.iter().collect(), None, rng)
    }

    /// Builds a replacement for `original`, whose coins are the required ones.
    ///
    /// `recipients` are the outputs to keep. The higher fee comes out of a recipient of `all`, or
    /// else out of the change and further coins, which BIP125 wants confirmed.
    pub(super) fn replace(
        &self,
        original: &Transaction,
        recipients: &[Recipient],
        rng: &mut impl Rng,
    ) -> Result<Draft, SpendError> {
        let minimum = minimum_bump_rate(original, self.required)?;
        if self.fee_rate < minimum {
            return Err(SpendError::BumpTooLow { minimum });
        }
        let sweeps = is_sweep(recipients);
        let optional = self.optional.iter().filter(|coin| coin.is_safe && !sweeps).collect();
        let replaced_fee = fee_of(original, self.required.iter().map(|coin| &coin.output))?;
        self.build(recipients, optional, Some(replaced_fee), rng)
    }

    fn build(
        &self,
        recipients: &[Recipient],
        optional: Vec<&Coin>,
        replaced_fee: Option<Amount>,
        rng: &mut impl Rng,
    ) -> Result<Draft, SpendError> {
        if self.fee_rate > MAX_FEE_RATE {
            return Err(SpendError::AbsurdFee);
        }
        let (mut outputs, sweep) = fixed_outputs(recipients)?;
        let script_pubkey = match sweep {
            Some(position) => recipients[position].script.clone(),
            None => self.change.script()?,
        };
        let remainder = TxOut { value: Amount::ZERO, script_pubkey };

        let coins: Vec<&Coin> = self.required.iter().chain(optional).collect();
        let candidates =
            coins.iter().map(|coin| coin.candidate()).collect::<Result<Vec<_>, _>>()?;
        let goal = Goal::new(&outputs, &remainder, self.fee_rate, replaced_fee);
        let Selection { coins: chosen, remainder: left, fee, vsize } = match sweep {
            Some(_) => goal.sweep(&candidates, self.required.len())?,
            None => goal.select(&candidates, self.required.len())?,
        };
        if fee > MAX_FEE {
            return Err(SpendError::AbsurdFee);
        }

        // Random positions keep an observer from telling which output is change.
        let mut change = None;
        if let Some(value) = left {
            let position = sweep.unwrap_or_else(|| rng.random_range(0..=outputs.len()));
            outputs.insert(position, TxOut { value, ..remainder });
            change = sweep.is_none().then(|| (position, self.change.clone()));
        }
        let mut coins: Vec<Coin> = chosen.into_iter().map(|coin| coins[coin].clone()).collect();
        coins.shuffle(rng);
        let transaction = Transaction {
            version: Version::TWO,
            lock_time: self.lock_time(rng),
            input: coins.iter().map(replaceable_input).collect(),
            output: outputs,
        };
        Ok(Draft { transaction, coins, change, sweep, fee, vsize })
    }

    /// Core's `DiscourageFeeSniping`: the tip, and now and then earlier to cover slow signers.
    fn lock_time(&self, rng: &mut impl Rng) -> LockTime {
        let earlier = if rng.random_ratio(1, 10) { rng.random_range(0..100) } else { 0 };
        let height = self.tip_height.saturating_sub(earlier);
        LockTime::from_height(height).unwrap_or(LockTime::ZERO)
    }
}

fn is_sweep(recipients: &[Recipient]) -> bool {
    recipients.iter().any(|recipient| recipient.amount == SendAmount::All)
}

/// The outputs of fixed value, and the position of the recipient of `all`.
fn fixed_outputs(recipients: &[Recipient]) -> Result<(Vec<TxOut>, Option<usize>), SpendError> {
    if recipients.is_empty() {
        return Err(SpendError::NoRecipient);
    }
    let (mut outputs, mut sweep) = (Vec::new(), None);
    for (position, Recipient { script, amount }) in recipients.iter().enumerate() {
        let minimum = script.minimal_non_dust();
        match *amount {
            SendAmount::All if sweep.is_some() => return Err(SpendError::SeveralSweeps),
            SendAmount::All => sweep = Some(position),
            SendAmount::Exactly(amount) if amount < minimum => {
                return Err(SpendError::Dust { amount, minimum });
            }
            SendAmount::Exactly(value) => {
                outputs.push(TxOut { value, script_pubkey: script.clone() });
            }
        }
    }
    total(&outputs)?;
    Ok((outputs, sweep))
}

fn replaceable_input(coin: &Coin) -> TxIn {
    let sequence = Sequence::ENABLE_RBF_NO_LOCKTIME;
    TxIn { previous_output: coin.outpoint, sequence, ..TxIn::default() }
}

/// The lowest rate at which `original`, which spends `coins`, can be replaced.
pub(super) fn minimum_bump_rate(
    original: &Transaction,
    coins: &[Coin],
) -> Result<FeeRate, SpendError> {
    let inputs = coins.iter().map(Coin::candidate).collect::<Result<Vec<_>, _>>()?;
    // The fee was rounded up, so this is the lowest rate that could have given it.
    let fee = fee_of(original, coins.iter().map(|coin| &coin.output))?.to_sat();
    let paid = fee.saturating_sub(1) * SAT_PER_VB / select::vsize(&inputs, &original.output) + 1;
    // To a tenth of a sat/vB, which is how people give rates.
    let minimum = paid.next_multiple_of(SAT_PER_VB / 10) + INCREMENTAL_FEE_RATE.to_sat_per_kwu();
    Ok(FeeRate::from_sat_per_kwu(minimum))
}
