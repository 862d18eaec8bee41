//! What nodes ask of a transaction because of its unconfirmed ancestors and of what it evicts.

use bitcoin::{Amount, FeeRate, OutPoint, Txid};

use super::fee::{INCREMENTAL_FEE_RATE, RATE_STEP, fee_at};
use super::{Cost, OpenPayment, OpenPayments, Stage};

/// Core's limits on a transaction's ancestors and on its descendants, each counting itself.
const MAX_CHAIN: usize = 25;
const MAX_CHAIN_VSIZE: u64 = 101_000;

fn cost_of(payments: &[&OpenPayment]) -> Cost {
    payments.iter().filter_map(|payment| payment.cost).sum()
}

/// Whether nodes would relay a transaction of `vsize` that has these pending `ancestors`.
pub(super) fn has_room_for_child(
    open: &OpenPayments,
    ancestors: &[&OpenPayment],
    vsize: u64,
) -> bool {
    let has_room = |chain: &[&OpenPayment]| {
        chain.len() < MAX_CHAIN && cost_of(chain).vsize + vsize <= MAX_CHAIN_VSIZE
    };
    has_room(ancestors) && ancestors.iter().all(|&it| has_room(&open.with_descendants(&[it])))
}

/// The pending ancestors of `coins` that a miner who wants `rate` would take only for their child's sake.
pub(super) fn lagging_ancestors(open: &OpenPayments, coins: &[OutPoint], rate: FeeRate) -> Cost {
    let mut lagging = open.ancestors(coins.iter().copied(), Stage::Pending);
    loop {
        let package_of = |payment: &&OpenPayment| {
            let mut package = open.ancestors([OutPoint::new(payment.txid, 0)], Stage::Pending);
            package.retain(|member| lagging.iter().any(|it| it.txid == member.txid));
            package
        };
        let pays_its_way = |package: &Vec<&OpenPayment>| cost_of(package).shortfall(rate) == 0;
        let Some(mined) = lagging.iter().map(package_of).find(pays_its_way) else {
            return cost_of(&lagging);
        };
        lagging.retain(|payment| mined.iter().all(|it| it.txid != payment.txid));
    }
}

/// What a replacement must outbid (BIP125).
#[derive(Debug, Default)]
pub(super) struct Eviction {
    /// The fees of all that leaves a mempool for it.
    fee: Amount,
    /// The transactions that it conflicts with directly.
    rivals: Vec<Cost>,
    /// Those that leave with them, and whose fees cannot be known.
    pub(super) unpriced: Vec<Txid>,
}

impl Eviction {
    pub(super) fn of(open: &OpenPayments, rivals: &[&OpenPayment]) -> Self {
        // A mempool holds either the pending transactions or a replacement that we have offered.
        let (pending, offered): (Vec<_>, Vec<_>) =
            open.with_descendants(rivals).into_iter().partition(|it| it.stage == Stage::Pending);
        let offers = offered.iter().filter_map(|offer| offer.cost);
        let unpriced = pending.iter().filter(|it| it.cost.is_none()).map(|it| it.txid);
        Self {
            fee: offers.map(|offer| offer.fee).fold(cost_of(&pending).fee, Amount::max),
            rivals: rivals.iter().filter_map(|rival| rival.cost).collect(),
            unpriced: unpriced.filter(|txid| rivals.iter().all(|it| it.txid != *txid)).collect(),
        }
    }

    /// The rate that a replacement needs, if one of this `cost` would be refused.
    pub(super) fn rate_needed(&self, cost: Cost) -> Option<FeeRate> {
        let relay_fee = fee_at(INCREMENTAL_FEE_RATE, cost.vsize);
        let is_enough = cost.fee.to_sat() >= self.fee.to_sat() + relay_fee
            && self.rivals.iter().all(|rival| cost.rate() > rival.rate());
        if is_enough || self.rivals.is_empty() && self.fee == Amount::ZERO {
            return None;
        }
        let for_fees = Cost { fee: self.fee, ..cost }.rate_asked().to_sat_per_kwu()
            + INCREMENTAL_FEE_RATE.to_sat_per_kwu();
        let for_rivals = self.rivals.iter().map(|it| it.rate_asked().to_sat_per_kwu() + RATE_STEP);
        Some(FeeRate::from_sat_per_kwu(for_rivals.fold(for_fees, u64::max)))
    }
}
