//! Sums of outputs, fees, and the limits on both.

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

/// The satoshis that `vsize` costs at `rate`, rounded up.
pub(super) fn fee_at(rate: FeeRate, vsize: u64) -> u64 {
    rate.fee_vb(vsize).unwrap_or(Amount::MAX_MONEY).to_sat()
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
pub(super) fn total<'a>(
    outputs: impl IntoIterator<Item = &'a TxOut>,
) -> Result<Amount, SpendError> {
    outputs
        .into_iter()
        .try_fold(Amount::ZERO, |sum, output| sum.checked_add(output.value))
        .filter(|sum| *sum <= Amount::MAX_MONEY)
        .ok_or(SpendError::Malformed("its amounts exceed 21 million bitcoins"))
}
