//! Chooses the coins of a payment.
//!
//! `bdk_coin_select` does the search and the weights. Fees are computed here in integers, because
//! its `f32` arithmetic can fall short of the rate asked for.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use bdk_coin_select::float::Ordf32;
use bdk_coin_select::{BnbMetric, Candidate, CoinSelector, DrainWeights, TargetOutputs};
use bitcoin::policy::MAX_STANDARD_TX_WEIGHT;
use bitcoin::{Amount, FeeRate, Script, TxOut};

use super::fee::fee_at;
use super::{Cost, SpendError};

/// To avoid change, the fee may be raised by one part in this many.
const OVERPAYMENT_PARTS: u64 = 100;
/// The search for a payment without change looks at this many coins, for this many steps.
const SEARCH_COINS: usize = 128;
const SEARCH_ROUNDS: usize = 1000;

/// What the inputs must pay for.
pub(super) struct Goal {
    /// The outputs of fixed value.
    outputs: TargetOutputs,
    /// The output that takes what is left: change, or the recipient of `all`.
    remainder: DrainWeights,
    dust_limit: u64,
    fee_rate: FeeRate,
    /// What unconfirmed ancestors lack of that rate.
    ancestors_shortfall: u64,
    /// Whether the fee comes out of `outputs` rather than on top of them.
    deducts_fee: bool,
}

/// The coins chosen, by their position among the candidates, and where their value goes.
pub(super) struct Selection {
    pub(super) coins: BTreeSet<usize>,
    pub(super) remainder: Option<Amount>,
    pub(super) fee: Amount,
    /// The part of the fee that must come out of the outputs.
    pub(super) deducted: Amount,
    pub(super) vsize: u64,
}

impl Goal {
    /// The total of `outputs` must not exceed the money supply.
    pub(super) fn new(
        outputs: &[TxOut],
        remainder: &Script,
        fee_rate: FeeRate,
        ancestors: Cost,
        deducts_fee: bool,
    ) -> Self {
        let fixed = outputs.iter().map(|output| (output.weight().to_wu(), output.value.to_sat()));
        let remainder = TxOut { value: Amount::ZERO, script_pubkey: remainder.into() };
        let output_weight = remainder.weight().to_wu();
        Self {
            outputs: TargetOutputs::fund_outputs(fixed),
            remainder: DrainWeights { output_weight, spend_weight: 0, n_outputs: 1 },
            dust_limit: remainder.script_pubkey.minimal_non_dust().to_sat(),
            fee_rate,
            ancestors_shortfall: ancestors.shortfall(fee_rate),
            deducts_fee,
        }
    }

    /// Spends the first `required` candidates, and as few others as it can.
    pub(super) fn select(
        &self,
        candidates: &[Candidate],
        required: usize,
    ) -> Result<Selection, SpendError> {
        let everything = self.everything(candidates, required);
        // A transaction needs an output, so without recipients there must be change.
        let (weights, least) = match self.outputs.n_outputs {
            0 => (self.remainder, self.dust_limit),
            _ => (DrainWeights::NONE, 0),
        };
        if self.surplus(&everything, weights) < Some(least) {
            return Err(self.shortfall(&everything, weights, least));
        }
        let mut useful: Vec<usize> =
            everything.selected_indices().range(required..).copied().collect();
        useful.sort_by_key(|&coin| candidates[coin].value);

        let mut selector = CoinSelector::new(candidates);
        for coin in 0..required {
            selector.select(coin);
        }
        // Largest first, until one more coin can finish the job; then the smallest that does.
        while !self.is_paid(&selector)
            && !self.is_too_large(&selector)
            && let Some(&largest) = useful.last()
        {
            let mut finishes = |coin| {
                selector.select(coin);
                let paid = self.is_paid(&selector);
                selector.deselect(coin);
                paid
            };
            let smallest = finishes(largest).then(|| useful.partition_point(|&c| !finishes(c)));
            let coin = smallest.and_then(|i| useful.get(i).copied()).filter(|&c| finishes(c));
            selector.select(coin.unwrap_or(largest));
            useful.pop();
        }
        let selection = self.settle(&selector)?;
        if required == 0 && !self.deducts_fee && selection.remainder.is_some() {
            return Ok(self.search_without_change(candidates, &selection).unwrap_or(selection));
        }
        Ok(selection)
    }

    /// Spends the first `required` candidates and every other that pays for its own input.
    pub(super) fn sweep(
        &self,
        candidates: &[Candidate],
        required: usize,
    ) -> Result<Selection, SpendError> {
        let everything = self.everything(candidates, required);
        match self.remainder(&everything) {
            Some(_) => self.settle(&everything),
            None => Err(self.shortfall(&everything, self.remainder, self.dust_limit)),
        }
    }

    fn everything<'a>(&self, candidates: &'a [Candidate], required: usize) -> CoinSelector<'a> {
        let mut selector = CoinSelector::new(candidates);
        for (index, candidate) in candidates.iter().enumerate() {
            if index < required || self.is_worth_spending(candidate) {
                selector.select(index);
            }
        }
        selector
    }

    fn is_worth_spending(&self, coin: &Candidate) -> bool {
        coin.value > fee_at(self.fee_rate, coin.weight.div_ceil(4))
    }

    /// Looks for coins that match the amount, at no more than `rival` and its change would cost.
    fn search_without_change(
        &self,
        candidates: &[Candidate],
        rival: &Selection,
    ) -> Option<Selection> {
        let spending_change = candidates[*rival.coins.first()?].weight.div_ceil(4);
        let max_fee = rival.fee.to_sat() + fee_at(self.fee_rate, spending_change);
        let mut pool: Vec<usize> = (0..candidates.len())
            .filter(|&coin| self.is_worth_spending(&candidates[coin]))
            .filter(|&coin| candidates[coin].value <= self.outputs.value_sum + max_fee)
            .collect();
        pool.sort_by_key(|&coin| Reverse(candidates[coin].value));
        pool.truncate(SEARCH_COINS);

        let pooled: Vec<Candidate> = pool.iter().map(|&coin| candidates[coin]).collect();
        let mut selector = CoinSelector::new(&pooled);
        selector.run_bnb(WithoutChange { goal: self, max_fee }, SEARCH_ROUNDS).ok()?;
        let mut selection = self.settle(&selector).ok()?;
        selection.coins = selection.coins.iter().map(|&coin| pool[coin]).collect();
        Some(selection)
    }

    fn settle(&self, selector: &CoinSelector) -> Result<Selection, SpendError> {
        if self.is_too_large(selector) {
            return Err(SpendError::TooLarge);
        }
        // As in Core, what is too small to be change goes to the miner.
        let remainder = self.remainder(selector);
        let weights = if remainder.is_some() { self.remainder } else { DrainWeights::NONE };
        let left = selector.selected_value() - self.outputs.value_sum - remainder.unwrap_or(0);
        let fee = left.max(self.fee(selector, weights));
        Ok(Selection {
            coins: selector.selected_indices().iter().copied().collect(),
            remainder: remainder.map(Amount::from_sat),
            fee: Amount::from_sat(fee),
            deducted: Amount::from_sat(fee - left),
            vsize: selector.weight(self.outputs, weights).div_ceil(4),
        })
    }

    /// Whether the goal is met without raising the fee noticeably.
    fn is_paid(&self, selector: &CoinSelector) -> bool {
        // Most selections fall short, which needs no weighing to see.
        selector.selected_value() >= self.outputs.value_sum
            && (self.remainder(selector).is_some() || self.matches_closely(selector))
    }

    fn matches_closely(&self, selector: &CoinSelector) -> bool {
        self.surplus(selector, DrainWeights::NONE).is_some_and(|surplus| {
            self.outputs.n_outputs > 0
                && surplus <= self.fee(selector, DrainWeights::NONE) / OVERPAYMENT_PARTS
        })
    }

    fn is_too_large(&self, selector: &CoinSelector) -> bool {
        selector.weight(self.outputs, self.remainder) > u64::from(MAX_STANDARD_TX_WEIGHT)
    }

    fn remainder(&self, selector: &CoinSelector) -> Option<u64> {
        self.surplus(selector, self.remainder).filter(|value| *value >= self.dust_limit)
    }

    fn surplus(&self, selector: &CoinSelector, remainder: DrainWeights) -> Option<u64> {
        selector.selected_value().checked_sub(self.cost(selector, remainder))
    }

    fn cost(&self, selector: &CoinSelector, remainder: DrainWeights) -> u64 {
        self.outputs.value_sum + if self.deducts_fee { 0 } else { self.fee(selector, remainder) }
    }

    fn fee(&self, selector: &CoinSelector, remainder: DrainWeights) -> u64 {
        let vsize = selector.weight(self.outputs, remainder).div_ceil(4);
        fee_at(self.fee_rate, vsize) + self.ancestors_shortfall
    }

    fn shortfall(
        &self,
        selector: &CoinSelector,
        remainder: DrainWeights,
        extra: u64,
    ) -> SpendError {
        SpendError::InsufficientFunds {
            needed: Amount::from_sat(self.cost(selector, remainder) + extra),
            available: Amount::from_sat(selector.selected_value()),
            withheld: Vec::new(),
        }
    }
}

/// Steers branch and bound towards the first selection that needs no change.
struct WithoutChange<'a> {
    goal: &'a Goal,
    max_fee: u64,
}

impl BnbMetric for WithoutChange<'_> {
    fn score(&mut self, selector: &CoinSelector) -> Option<Ordf32> {
        self.goal.matches_closely(selector).then_some(Ordf32(0.0))
    }

    /// What is still missing, so that the nearest selection is extended first.
    fn bound(&mut self, selector: &CoinSelector) -> Option<Ordf32> {
        let fee = self.goal.fee(selector, DrainWeights::NONE);
        if fee > self.max_fee {
            return None;
        }
        match (self.goal.outputs.value_sum + fee).saturating_sub(selector.selected_value()) {
            0 => self.score(selector),
            missing => Some(Ordf32(missing as f32)),
        }
    }
}
