//! Sums of outputs, fees, and the limits on both.

use std::iter::Sum;

use bitcoin::{Amount, FeeRate, Transaction, TxOut};

use super::SpendError;

/// One sat/vB in the unit of [`FeeRate`], which is satoshis per 1,000 weight units.
pub(super) const SAT_PER_VB: u64 = 250;
/// Core's `-maxtxfee`.
pub(super) const MAX_FEE: Amount = Amount::from_sat(10_000_000);
/// Above all but a few blocks ever, and low enough to catch a rate given per kilobyte.
pub(super) const MAX_FEE_RATE: FeeRate = FeeRate::from_sat_per_kwu(1_000 * SAT_PER_VB);
/// What a replacement pays for its own relay (BIP125 rule 4), at the strictest default in use.
pub(super) const INCREMENTAL_FEE_RATE: FeeRate = FeeRate::from_sat_per_kwu(SAT_PER_VB);

/// A tenth of a sat/vB, which is how people give rates.
pub(super) const RATE_STEP: u64 = SAT_PER_VB / 10;

/// The fee and size of a transaction, or of several together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Cost {
    pub(crate) fee: Amount,
    pub(crate) vsize: u64,
}

impl Cost {
    /// That of a signed transaction which spends `spent`, unless its amounts are impossible.
    pub(crate) fn of(signed: &Transaction, spent: &[TxOut]) -> Option<Self> {
        Some(Self { fee: fee_of(signed, spent).ok()?, vsize: signed.vsize() as u64 })
    }

    pub(crate) fn rate(self) -> FeeRate {
        FeeRate::from_sat_per_kwu(self.fee.to_sat() * SAT_PER_VB / self.vsize.max(1))
    }

    /// The lowest round rate that gives this fee, which was itself rounded up.
    pub(super) fn rate_asked(self) -> FeeRate {
        let below = Self { fee: Amount::from_sat(self.fee.to_sat().saturating_sub(1)), ..self };
        FeeRate::from_sat_per_kwu((below.rate().to_sat_per_kwu() + 1).next_multiple_of(RATE_STEP))
    }

    /// The satoshis by which it falls short of `rate`.
    pub(super) fn shortfall(self, rate: FeeRate) -> u64 {
        fee_at(rate, self.vsize).saturating_sub(self.fee.to_sat())
    }
}

impl Sum for Cost {
    fn sum<I: Iterator<Item = Self>>(costs: I) -> Self {
        costs.fold(Self::default(), |sum, cost| Self {
            fee: (sum.fee + cost.fee).min(Amount::MAX_MONEY),
            vsize: sum.vsize + cost.vsize,
        })
    }
}

/// What the fee of `transaction` is paid for: what the recipients are `paid` or, if that is nothing,
/// what comes back.
pub(super) fn moved(transaction: &Transaction, paid: Amount) -> Amount {
    if paid > Amount::ZERO { paid } else { transaction.output.iter().map(|it| it.value).sum() }
}

/// Whether `fee` is so large a part of that as to be worth a second look.
pub(super) fn is_high_fee(fee: Amount, moved: Amount) -> bool {
    fee > moved / 10
}

/// The satoshis that `vsize` costs at `rate`, rounded up.
pub(super) fn fee_at(rate: FeeRate, vsize: u64) -> u64 {
    rate.fee_vb(vsize).unwrap_or(Amount::MAX_MONEY).to_sat()
}

/// The most that `transaction` plausibly pays, where its fee cannot be seen.
pub(super) fn highest_fee(transaction: &Transaction) -> Amount {
    Amount::from_sat(fee_at(MAX_FEE_RATE, transaction.vsize() as u64))
}

/// The fee of `transaction`, given the outputs that it spends.
pub(super) fn fee_of<'a>(
    transaction: &Transaction,
    spent: impl IntoIterator<Item = &'a TxOut>,
) -> Result<Amount, SpendError> {
    let fee = total(spent)?.checked_sub(total(&transaction.output)?);
    fee.ok_or(SpendError::Malformed("it pays out more than it spends"))
}

/// The value of `outputs`, unless it is more than can exist.
pub(crate) fn total<'a>(
    outputs: impl IntoIterator<Item = &'a TxOut>,
) -> Result<Amount, SpendError> {
    outputs
        .into_iter()
        .try_fold(Amount::ZERO, |sum, output| sum.checked_add(output.value))
        .filter(|sum| *sum <= Amount::MAX_MONEY)
        .ok_or(SpendError::Malformed("its amounts exceed 21 million bitcoins"))
}

/// `rate` as people read it.
pub fn sat_per_vb(rate: FeeRate) -> f64 {
    rate.to_sat_per_kwu() as f64 / SAT_PER_VB as f64
}
