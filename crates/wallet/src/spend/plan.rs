//! From funds and a request to a draft. Nothing here does I/O.

use std::collections::{HashMap, HashSet};

use bitcoin::{Amount, FeeRate, OutPoint, Txid};
use rand::SeedableRng;
use rand::rngs::StdRng;

use super::builder::{Builder, is_sweep};
use super::fee::RATE_STEP;
use super::guard::Guard;
use super::package::{Eviction, has_room_for_child, lagging_ancestors};
use super::{
    Coin, Consent, Draft, Fee, Hindrance, OpenPayment, OpenPayments, Payment, Recipient,
    SendAmount, Signers, SpendError, Stage, hindrance,
};
use crate::Derivation;

/// All that a payment is planned from.
#[derive(Debug)]
pub(crate) struct Funds {
    pub(crate) tip_height: u32,
    /// The outputs of the watches to spend from that no confirmed transaction spends.
    pub(crate) coins: Vec<Coin>,
    pub(crate) open: OpenPayments,
    /// Whom the paths of the coins were chosen for.
    pub(crate) signers: Signers,
}

/// The choices that make a plan come out the same when it is made again.
#[derive(Clone, Copy, Debug)]
pub(super) struct PlanSeed {
    pub(super) seed: u64,
    /// The tip that the lock time is chosen from.
    pub(super) height: u32,
}

pub(super) struct Planner<'a> {
    funds: &'a Funds,
    plan_seed: PlanSeed,
    hindrances: HashMap<OutPoint, Option<Hindrance>>,
    /// What the payment would undo, and whose outputs it therefore cannot spend.
    evicted: HashSet<Txid>,
}

impl<'a> Planner<'a> {
    /// A planner for a payment that takes the place of the `replaced` ones, if any.
    pub(super) fn new(funds: &'a Funds, plan_seed: PlanSeed, replaced: &[Txid]) -> Self {
        let open = &funds.open;
        let contested =
            replaced.iter().filter_map(|&it| open.get(it)).flat_map(OpenPayment::inputs);
        let evicted: HashSet<_> =
            open.with_descendants(&open.holders(contested)).iter().map(|it| it.txid).collect();
        let judge = |coin: &Coin| {
            // BIP125 lets a replacement add only confirmed coins.
            let is_too_new = !replaced.is_empty() && coin.facts.height.is_none();
            let why = hindrance(&coin.facts, open, funds.tip_height);
            (coin.facts.outpoint, why.or(is_too_new.then_some(Hindrance::Unconfirmed)))
        };
        Self { funds, plan_seed, hindrances: funds.coins.iter().map(judge).collect(), evicted }
    }

    pub(super) fn pay(&self, payment: &Payment) -> Result<Draft, SpendError> {
        let Payment { recipients, fee, coins: chosen, consent, .. } = payment;
        let guard = Guard { open: &self.funds.open, recipients, consent };
        if recipients.is_empty() {
            return Err(SpendError::NoRecipient);
        }
        let named = guard.named()?;
        guard.check_repeat()?;
        let mut optional = self.free_coins();

        let mut required: HashSet<_> = chosen.iter().copied().collect();
        if chosen.is_empty() {
            let inputs = named.iter().flat_map(|it| it.inputs());
            required.extend(inputs.filter(|coin| self.has(coin) && !self.is_undone(coin)));
            guard.rule_out_lost(&mut required, |coin| self.is_free(coin));
        } else {
            chosen.iter().try_for_each(|&coin| self.check_chosen(coin, &guard))?;
            optional.clear();
        }
        let is_spared = |it: &&&OpenPayment| {
            !it.inputs().any(|coin| required.contains(&coin) || self.is_undone(&coin))
        };
        if let Some(spared) = named.iter().find(is_spared) {
            return Err(SpendError::NothingToReplace(spared.txid));
        }
        let takes_all = chosen.is_empty() && is_sweep(recipients);
        if let Some(spender) = self.spender_elsewhere(&required).filter(|_| takes_all) {
            return Err(SpendError::Conflicts(spender));
        }

        guard.check_lost(&required, |coin| self.is_free(coin))?;

        let mut draft = match self.build(&guard, &required, &optional, *fee, None) {
            Err(SpendError::InsufficientFunds { needed, available, .. }) if chosen.is_empty() => {
                // Say what money is there but cannot be spent.
                let withheld = self.sums_outside(&required, None);
                let shortfall = SpendError::InsufficientFunds { needed, available, withheld };
                return Err(self
                    .spender_elsewhere(&required)
                    .map_or(shortfall, SpendError::Conflicts));
            }
            result => result?,
        };
        if takes_all {
            let taken = draft.inputs().map(|(coin, _)| coin).collect();
            draft.left_behind = self.sums_outside(&taken, Some(Hindrance::Dust));
        }
        Ok(draft)
    }

    /// Plans a replacement with the same recipients. `change` is the owner of the original's.
    pub(super) fn bump(
        &self,
        original: &OpenPayment,
        change: Option<&Derivation>,
        fee: Fee,
    ) -> Result<Draft, SpendError> {
        let mut recipients: Vec<_> = original.recipients().collect();
        // Change that is no longer watched stays whole.
        if let Some(vout) = original.roles.change.filter(|_| change.is_none()) {
            let output = original.transaction.output[vout as usize].clone();
            let amount = SendAmount::Exactly(output.value);
            recipients.push(Recipient { script: output.script_pubkey, amount });
        }
        let draft = self.replace(original, &recipients, change, fee);
        // Another wallet does not say what it meant, but with no change and no coin left it swept.
        if let (Err(SpendError::InsufficientFunds { .. }), [only]) = (&draft, &mut recipients[..])
            && !original.is_local
            && original.transaction.output.len() == 1
            && self.free_coins().is_empty()
        {
            only.amount = SendAmount::All;
            return self.replace(original, &recipients, change, fee);
        }
        draft
    }

    /// Plans a replacement that pays nobody.
    pub(super) fn cancel(&self, original: &OpenPayment, fee: Fee) -> Result<Draft, SpendError> {
        self.replace(original, &[], None, fee)
    }

    /// Plans a spend of `coin` that pays nobody, and lifts the pending transaction that made it.
    pub(super) fn child(&self, coin: OutPoint, fee: Fee) -> Result<Draft, SpendError> {
        // With no recipient at stake, it does not matter that its parent may yet be undone.
        match *self.hindrances.get(&coin).ok_or(SpendError::UnknownCoin(coin))? {
            None | Some(Hindrance::Unconfirmed | Hindrance::Contested) => {}
            Some(why) => return Err(SpendError::Unspendable { coin, why }),
        }
        let open = &self.funds.open;
        if lagging_ancestors(open, &[coin], fee.rate.max(fee.floor)).vsize == 0 {
            return Err(SpendError::PaysEnough(fee.rate.max(fee.floor)));
        }
        let guard = Guard { open, recipients: &[], consent: &Consent::default() };
        self.build(&guard, &HashSet::from([coin]), &self.free_coins(), fee, None)
    }

    fn replace(
        &self,
        original: &OpenPayment,
        recipients: &[Recipient],
        change: Option<&Derivation>,
        fee: Fee,
    ) -> Result<Draft, SpendError> {
        let required: HashSet<_> = original.inputs().collect();
        if !required.iter().all(|coin| self.has(coin)) {
            return Err(SpendError::NotOurs(original.txid));
        }
        // The higher fee comes out of a recipient who pays it, or else out of the change and further coins.
        let optional = if is_sweep(recipients) { Vec::new() } else { self.free_coins() };
        let consent = Consent { replace: vec![original.txid], again: true };
        let guard = Guard { open: &self.funds.open, recipients, consent: &consent };
        self.build(&guard, &required, &optional, fee, change)
    }

    /// Builds the transaction at the rate asked for, or at the least above it that nodes take.
    fn build(
        &self,
        guard: &Guard<'_>,
        required: &HashSet<OutPoint>,
        optional: &[&Coin],
        fee: Fee,
        change: Option<&Derivation>,
    ) -> Result<Draft, SpendError> {
        let open = &self.funds.open;
        let is_required = |coin: &Coin| required.contains(&coin.facts.outpoint);
        let required: Vec<_> = self.funds.coins.iter().filter(|it| is_required(it)).collect();
        let optional: Vec<_> = optional.iter().copied().filter(|it| !is_required(it)).collect();
        // No other coin has a spender.
        let contested: Vec<_> = required.iter().map(|coin| coin.facts.outpoint).collect();
        let rivals = guard.check_conflicts(&contested, |coin| self.has(coin))?;
        let eviction = Eviction::of(open, &rivals);
        if let Some(&child) = eviction.unpriced.first().filter(|_| fee.may_rise) {
            return Err(SpendError::UnpricedChild(child));
        }

        let mut rate = if fee.may_rise { fee.rate.max(fee.floor) } else { fee.rate };
        let draft = loop {
            let builder = Builder { open, change, rate, lock_height: self.plan_seed.height };
            let rng = &mut StdRng::seed_from_u64(self.plan_seed.seed);
            let draft = builder.build(guard.recipients, &required, &optional, rng)?;
            let Some(needed) = eviction.rate_needed(draft.cost()) else { break draft };
            rate = needed.max(FeeRate::from_sat_per_kwu(rate.to_sat_per_kwu() + RATE_STEP));
        };
        if rate > fee.rate && !fee.may_rise {
            let child = open.with_descendants(&rivals).len() > rivals.len();
            return Err(SpendError::BumpTooLow { minimum: rate, evicts_child: child });
        }
        if draft.fee_rate() < fee.floor {
            return Err(SpendError::BelowFloor(fee.floor));
        }
        let ancestors = open.ancestors(draft.inputs().map(|(coin, _)| coin), Stage::Pending);
        if rivals.is_empty() && !has_room_for_child(open, &ancestors, draft.vsize) {
            return Err(SpendError::LongChain);
        }
        let replaces = rivals.iter().map(|rival| rival.txid).collect();
        Ok(Draft {
            replaces,
            unpriced: eviction.unpriced,
            signers: self.funds.signers.clone(),
            ..draft
        })
    }

    fn has(&self, coin: &OutPoint) -> bool {
        self.hindrances.contains_key(coin)
    }

    fn is_free(&self, coin: &OutPoint) -> bool {
        self.hindrances.get(coin) == Some(&None)
    }

    fn free_coins(&self) -> Vec<&'a Coin> {
        self.funds.coins.iter().filter(|coin| self.is_free(&coin.facts.outpoint)).collect()
    }

    fn is_undone(&self, coin: &OutPoint) -> bool {
        self.evicted.contains(&coin.txid)
    }

    fn check_chosen(&self, coin: OutPoint, guard: &Guard<'_>) -> Result<(), SpendError> {
        let holders = self.funds.open.holders([coin]);
        match *self.hindrances.get(&coin).ok_or(SpendError::UnknownCoin(coin))? {
            _ if self.is_undone(&coin) => {
                Err(SpendError::Unspendable { coin, why: Hindrance::Contested })
            }
            None => Ok(()),
            Some(_) if holders.iter().any(|holder| guard.may_replace(holder)) => Ok(()),
            Some(Hindrance::SpentElsewhere(spender)) => Err(SpendError::Conflicts(spender)),
            Some(why) => Err(SpendError::Unspendable { coin, why }),
        }
    }

    /// A transaction from elsewhere that spends one of our coins other than `inputs`.
    fn spender_elsewhere(&self, inputs: &HashSet<OutPoint>) -> Option<Txid> {
        self.sums_outside(inputs, None).into_iter().find_map(|(why, _)| match why {
            Hindrance::SpentElsewhere(spender) => Some(spender),
            _ => None,
        })
    }

    /// The value of the coins other than `inputs`, by hindrance. Those without one count as `if_free`.
    fn sums_outside(
        &self,
        inputs: &HashSet<OutPoint>,
        if_free: Option<Hindrance>,
    ) -> Vec<(Hindrance, Amount)> {
        let mut sums: Vec<(Hindrance, Amount)> = Vec::new();
        let stays = |coin: &OutPoint| !inputs.contains(coin) && !self.is_undone(coin);
        for coin in self.funds.coins.iter().filter(|it| stays(&it.facts.outpoint)) {
            let why = self.hindrances[&coin.facts.outpoint].or(if_free);
            let Some(why) = why.filter(|why| !matches!(why, Hindrance::Spent(_))) else { continue };
            match sums.iter_mut().find(|(known, _)| *known == why) {
                // Peers can invent any amounts.
                Some((_, sum)) => *sum = sum.checked_add(coin.output.value).unwrap_or(*sum),
                None => sums.push((why, coin.output.value)),
            }
        }
        sums
    }
}
