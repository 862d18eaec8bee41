//! The spends of our coins that no block has decided, and how they hang together.

use std::collections::{BTreeSet, HashMap};

use bitcoin::{Amount, OutPoint, Script, Transaction, TxIn, Txid};

use super::fee::highest_fee;
use super::{Cost, Recipient, SendAmount};
use crate::ledger::spent_by;

/// How far an undecided transaction has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stage {
    /// A PSBT that is out for signing.
    Exported,
    /// A replacement that the network has yet to take. What it replaces stays pending until then.
    Offered,
    /// Pending in the ledger.
    Pending,
    /// Abandoned, dropped or replaced, but it could still confirm from somebody's copy.
    Lost,
    /// Confirmed lately, though the last that the user heard was otherwise. It holds no coins.
    Unreported,
}

/// The outputs of a payment that a higher fee may come out of.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Roles {
    pub(crate) change: Option<u32>,
    /// The recipient who pays the fee, by getting all that is left or else `asked` less the fee.
    pub(crate) sweep: Option<u32>,
    pub(crate) asked: Option<Amount>,
}

impl Roles {
    /// The outputs of `transaction` other than change, as they were asked for.
    pub(crate) fn recipients(self, transaction: &Transaction) -> impl Iterator<Item = Recipient> {
        let outputs = (0..).zip(&transaction.output);
        outputs.filter(move |(vout, _)| self.change != Some(*vout)).map(move |(vout, output)| {
            let amount = match self.sweep == Some(vout) {
                true => self.asked.map_or(SendAmount::All, SendAmount::LessFee),
                false => SendAmount::Exactly(output.value),
            };
            Recipient { script: output.script_pubkey.clone(), amount }
        })
    }
}

/// A transaction that spends our coins, or a pending descendant of one.
#[derive(Clone, Debug)]
pub(crate) struct OpenPayment {
    /// For a PSBT, the id before signing.
    pub(crate) txid: Txid,
    pub(crate) transaction: Transaction,
    pub(crate) stage: Stage,
    /// Whether it was made or broadcast here.
    pub(crate) is_local: bool,
    /// Whether it spends a watched coin, which a payee's child does not.
    pub(crate) spends_ours: bool,
    /// Whether each of its inputs is a confirmed coin of ours, or the change of a local payment.
    pub(crate) is_self_funded: bool,
    /// Whether its signatures are ours or were verified.
    pub(crate) is_verified: bool,
    /// Known only then, or as the least that a parent pays whom a child is to lift.
    pub(crate) cost: Option<Cost>,
    pub(crate) roles: Roles,
}

impl OpenPayment {
    pub(crate) fn inputs(&self) -> impl Iterator<Item = OutPoint> {
        spent_by(&self.transaction)
    }

    pub(crate) fn recipients(&self) -> impl Iterator<Item = Recipient> {
        self.roles.recipients(&self.transaction)
    }

    /// Whether it pays anybody, which a cancellation or a lifting child does not.
    pub(crate) fn has_recipients(&self) -> bool {
        self.recipients().next().is_some()
    }

    pub(crate) fn is_abandoned_psbt(&self) -> bool {
        let is_unsigned = |input: &TxIn| input.script_sig.is_empty() && input.witness.is_empty();
        self.stage == Stage::Lost && self.is_local && self.transaction.input.iter().all(is_unsigned)
    }

    pub(crate) fn pays(&self, script: &Script) -> bool {
        self.recipients().any(|recipient| recipient.script == *script)
    }

    /// Whether `other` pays all its recipients the same, as another version of it does.
    pub(crate) fn is_paid_by(&self, other: &Transaction) -> bool {
        // Without change, a higher fee can only come out of what is paid.
        let may_differ = self.transaction.output.len() == 1 && other.output.len() == 1;
        let fee = highest_fee(other);
        let swept = self.roles.sweep.and_then(|vout| self.transaction.output.get(vout as usize));
        let is_paid = |to: Recipient| {
            let is_due = |value: Amount| match (to.amount, swept) {
                _ if may_differ => true,
                (SendAmount::All, Some(ours)) => ours.value.checked_sub(value) <= Some(fee),
                (amount, _) => amount.may_be(value, fee),
            };
            other.output.iter().any(|it| it.script_pubkey == to.script && is_due(it.value))
        };
        self.has_recipients() && self.recipients().all(is_paid)
    }

    /// Whether paying `recipient` would be this payment over again.
    pub(crate) fn is_repeated_by(&self, recipient: &Recipient) -> bool {
        (0..).zip(&self.transaction.output).any(|(vout, output)| {
            let is_same_amount = match recipient.amount {
                // Another wallet does not tell us what it meant, but a sweep has no change.
                SendAmount::All if self.is_local => self.roles.sweep == Some(vout),
                SendAmount::All => self.roles.change.is_none(),
                amount => {
                    let asked = self.roles.asked.filter(|_| self.roles.sweep == Some(vout));
                    let fee = self.cost.map_or(highest_fee(&self.transaction), |cost| cost.fee);
                    asked.into_iter().chain([output.value]).any(|value| amount.may_be(value, fee))
                }
            };
            output.script_pubkey == recipient.script && is_same_amount
        })
    }
}

/// Every [`OpenPayment`], oldest first.
#[derive(Clone, Debug, Default)]
pub(crate) struct OpenPayments {
    payments: Vec<OpenPayment>,
    by_id: HashMap<Txid, usize>,
    by_input: HashMap<OutPoint, Vec<usize>>,
}

impl OpenPayments {
    pub(crate) fn new(payments: Vec<OpenPayment>) -> Self {
        let (mut by_id, mut by_input) = (HashMap::new(), HashMap::<_, Vec<_>>::new());
        let undecided = payments.iter().enumerate().filter(|(_, it)| it.stage != Stage::Unreported);
        for (index, payment) in undecided {
            by_id.insert(payment.txid, index);
            payment.inputs().for_each(|coin| by_input.entry(coin).or_default().push(index));
        }
        Self { payments, by_id, by_input }
    }

    pub(crate) fn without(self, is_left_out: impl Fn(&OpenPayment) -> bool) -> Self {
        Self::new(self.payments.into_iter().filter(|payment| !is_left_out(payment)).collect())
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &OpenPayment> {
        self.payments.iter()
    }

    pub(crate) fn get(&self, txid: Txid) -> Option<&OpenPayment> {
        self.by_id.get(&txid).map(|&index| &self.payments[index])
    }

    /// Those that spend `coin`, at any stage.
    pub(crate) fn spenders(&self, coin: OutPoint) -> impl Iterator<Item = &OpenPayment> {
        self.by_input.get(&coin).into_iter().flatten().map(|&index| &self.payments[index])
    }

    /// Those that spend one of `coins` and are not lost, each once.
    pub(crate) fn holders(&self, coins: impl IntoIterator<Item = OutPoint>) -> Vec<&OpenPayment> {
        let mut met = BTreeSet::new();
        let spenders = coins.into_iter().flat_map(|coin| self.spenders(coin));
        spenders.filter(|it| it.stage != Stage::Lost && met.insert(it.txid)).collect()
    }

    /// `roots` and their descendants that are not lost.
    pub(crate) fn with_descendants<'a>(
        &'a self,
        roots: &[&'a OpenPayment],
    ) -> Vec<&'a OpenPayment> {
        closure(roots.to_vec(), |parent| {
            let vouts = 0..parent.transaction.output.len() as u32;
            self.holders(vouts.map(|vout| OutPoint::new(parent.txid, vout)))
        })
    }

    /// The transactions at `stage` that made `coins`, and their ancestors at that stage.
    pub(crate) fn ancestors(
        &self,
        coins: impl IntoIterator<Item = OutPoint>,
        stage: Stage,
    ) -> Vec<&OpenPayment> {
        let maker = |coin: OutPoint| self.get(coin.txid).filter(|it| it.stage == stage);
        let parents = coins.into_iter().filter_map(maker).collect();
        closure(parents, |child| child.inputs().filter_map(maker).collect())
    }
}

/// `start` and all that `next` leads to, each once.
fn closure<'a>(
    mut start: Vec<&'a OpenPayment>,
    next: impl Fn(&'a OpenPayment) -> Vec<&'a OpenPayment>,
) -> Vec<&'a OpenPayment> {
    let (mut found, mut met) = (Vec::new(), BTreeSet::new());
    start.reverse();
    while let Some(payment) = start.pop() {
        if met.insert(payment.txid) {
            start.extend(next(payment));
            found.push(payment);
        }
    }
    found
}
