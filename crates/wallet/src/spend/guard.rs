//! One intent, one payment, and no payment cancelled unasked.
//!
//! These checks look at the coins that a transaction really spends, however they were chosen, and
//! refuse whatever they cannot show to be safe.

use std::collections::HashSet;

use bitcoin::{OutPoint, Txid};

use super::{Consent, OpenPayment, OpenPayments, Recipient, SpendError, Stage};
use crate::ledger::spent_by;

/// A payment about to be made, held against those that are open.
pub(super) struct Guard<'a> {
    pub(super) open: &'a OpenPayments,
    pub(super) recipients: &'a [Recipient],
    pub(super) consent: &'a Consent,
}

impl<'a> Guard<'a> {
    /// The transactions that the user has named for replacement.
    pub(super) fn named(&self) -> Result<Vec<&'a OpenPayment>, SpendError> {
        let find = |&txid| {
            let is_live = |it: &&OpenPayment| matches!(it.stage, Stage::Pending | Stage::Offered);
            self.open.get(txid).filter(is_live).ok_or(SpendError::NothingToReplace(txid))
        };
        self.consent.replace.iter().map(find).collect()
    }

    /// Whether `payment` is named for replacement, or is outdone by or the same as one that is.
    pub(super) fn may_replace(&self, payment: &OpenPayment) -> bool {
        let stands_for_it = |named: &&OpenPayment| {
            named.txid == payment.txid
                || named.stage == Stage::Offered
                || named.is_paid_by(&payment.transaction)
        };
        let mut sharers = self.open.holders(payment.inputs()).into_iter().filter(stands_for_it);
        sharers.any(|named| self.consent.replace.contains(&named.txid))
    }

    /// Refuses what is being paid already.
    pub(super) fn check_repeat(&self) -> Result<(), SpendError> {
        let first = self.repeated().next().filter(|_| !self.consent.again);
        first.map_or(Ok(()), |first| Err(SpendError::Repeated(first.txid)))
    }

    /// Refuses what another program is paying already. Even a bump keeps to this, unless the network
    /// has its original.
    pub(super) fn check_not_paid_elsewhere(&self) -> Result<(), SpendError> {
        let twin = self.repeated().find(|it| !it.is_local);
        twin.map_or(Ok(()), |twin| Err(SpendError::PaidElsewhere(twin.txid)))
    }

    fn repeated(&self) -> impl Iterator<Item = &OpenPayment> {
        self.open.iter().filter(|it| {
            it.stage != Stage::Lost
                && (it.is_local || it.spends_ours)
                && self.recipients.iter().any(|to| it.is_repeated_by(to))
                && !self.may_replace(it)
        })
    }

    /// Returns the transactions that spending `inputs` conflicts with, if each may be cancelled.
    ///
    /// A descendant goes with them, unless it is a payment of ours: one from a coin that `is_wallet_coin`.
    pub(super) fn check_conflicts(
        &self,
        inputs: &[OutPoint],
        is_wallet_coin: impl Fn(&OutPoint) -> bool,
    ) -> Result<Vec<&'a OpenPayment>, SpendError> {
        let mut rivals = self.open.holders(inputs.iter().copied());
        if let Some(rival) = rivals.iter().find(|rival| !self.may_replace(rival)) {
            return Err(SpendError::Conflicts(rival.txid));
        }
        rivals.retain(|rival| rival.stage != Stage::Exported);
        let evicted = self.open.with_descendants(&rivals);
        let is_payment = |it: &OpenPayment| {
            it.has_recipients() && (it.is_local || it.inputs().any(|coin| is_wallet_coin(&coin)))
        };
        match evicted.iter().find(|it| is_payment(it) && !self.may_replace(it)) {
            Some(child) => Err(SpendError::HasChild(child.txid)),
            None => Ok(rivals),
        }
    }

    /// Adds to `inputs` a free coin of each lost payment, so that it cannot confirm as well.
    pub(super) fn rule_out_lost(
        &self,
        inputs: &mut HashSet<OutPoint>,
        is_free: impl Fn(&OutPoint) -> bool,
    ) {
        for lost in self.lost() {
            let is_due = self.is_owed(&lost) || lost.payment.is_local && lost.rivals.is_empty();
            if is_due && !lost.coins.iter().any(|coin| inputs.contains(coin)) {
                inputs.extend(lost.coins.iter().find(|coin| is_free(coin)));
            }
        }
    }

    /// Refuses `inputs` that could confirm beside a lost payment to one of the recipients.
    pub(super) fn check_lost(
        &self,
        inputs: &HashSet<OutPoint>,
        is_free: impl Fn(&OutPoint) -> bool,
    ) -> Result<(), SpendError> {
        let is_ruled_out =
            |lost: &LostPayment<'_>| lost.coins.iter().any(|coin| inputs.contains(coin));
        let owed = self.lost().find(|lost| self.is_owed(lost) && !is_ruled_out(lost));
        let Some(lost) = owed.filter(|_| !self.consent.again) else { return Ok(()) };
        Err(match (lost.coins.iter().find(|coin| is_free(coin)), lost.rivals.first()) {
            (Some(&coin), _) => SpendError::MustReuse(coin),
            (None, Some(rival)) => SpendError::AwaitRival(rival.txid),
            (None, None) => SpendError::CouldStillConfirm(lost.payment.txid),
        })
    }

    fn lost(&self) -> impl Iterator<Item = LostPayment<'a>> {
        let open = self.open;
        open.iter().filter(|payment| payment.stage == Stage::Lost).map(move |payment| {
            let ancestors = open.ancestors(payment.inputs(), Stage::Lost);
            let inherited = ancestors.iter().flat_map(|ancestor| ancestor.inputs());
            let coins: Vec<_> = payment.inputs().chain(inherited).collect();
            LostPayment { payment, rivals: open.holders(coins.iter().copied()), coins }
        })
    }

    /// Whether the new payment may be meant as a resend of `lost`.
    ///
    /// Another amount to the same address may be, too, unless that has been resent or bumped.
    fn is_owed(&self, lost: &LostPayment<'_>) -> bool {
        let successors = self.open.holders(lost.payment.inputs());
        self.recipients.iter().any(|to| {
            let is_succeeded = successors.iter().any(|successor| successor.pays(&to.script));
            lost.payment.is_repeated_by(to) || lost.payment.pays(&to.script) && !is_succeeded
        })
    }
}

/// A payment that was given up, but could still confirm.
struct LostPayment<'a> {
    payment: &'a OpenPayment,
    /// Its inputs, then those of its lost ancestors. Spending any of them conflicts with it.
    coins: Vec<OutPoint>,
    /// The payments that hold one of `coins`.
    rivals: Vec<&'a OpenPayment>,
}

/// The open payments that `signed` pays over again from the same coins, as a bump does.
pub(super) fn bumped_by(signed: &bitcoin::Transaction, open: &OpenPayments) -> Vec<Txid> {
    let rivals = open.holders(spent_by(signed)).into_iter();
    rivals.filter(|rival| rival.is_paid_by(signed)).map(|rival| rival.txid).collect()
}
