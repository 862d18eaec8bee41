//! What one scan looks for in one block, or what is looked for in the mempool.

use std::collections::BTreeSet;

use bitcoin::{OutPoint, Script, Transaction};

use super::pending::PendingSet;
use super::sighting::Cause;
use super::targets::{Targets, Watched};
use crate::proof::Matcher;
use crate::spend::total;

/// Picks out the transactions that matter at one height.
pub(super) struct View<'a> {
    /// The scan's own watches, whose history is whole up to this block.
    own: Option<&'a Targets>,
    /// The live watches of the scans below it.
    live: Vec<&'a Targets>,
    pending: &'a PendingSet,
    height: u32,
}

impl<'a> View<'a> {
    pub(super) fn new(
        own: Option<&'a Targets>,
        live: Vec<&'a Targets>,
        pending: &'a PendingSet,
        height: u32,
    ) -> Self {
        Self { own, live, pending, height }
    }

    pub(super) fn into_targets(self) -> impl Iterator<Item = &'a Targets> {
        self.own.into_iter().chain(self.live)
    }

    fn targets(&self) -> impl Iterator<Item = &'a Targets> {
        self.own.into_iter().chain(self.live.iter().copied())
    }

    /// How `script` is watched, by the scan's own watches first.
    pub(super) fn watched(&self, script: &Script) -> impl Iterator<Item = &'a Watched> {
        self.targets().filter_map(move |targets| targets.watched(script, self.height))
    }

    fn own_watched(&self, script: &Script) -> Option<&'a Watched> {
        self.own?.watched(script, self.height)
    }

    fn has_coin(&self, outpoint: OutPoint) -> bool {
        self.targets().any(|targets| targets.has_coin(outpoint))
    }

    /// The outputs that pay us and why the transaction matters, if it does.
    pub(super) fn relevance(&self, transaction: &Transaction) -> Option<(Vec<u32>, Cause)> {
        let outputs = || (0..).zip(&transaction.output);
        let paid = outputs().filter(|(_, output)| self.wants_payment_to(&output.script_pubkey));
        let vouts: Vec<_> = paid.map(|(vout, _)| vout).collect();
        let spent = || transaction.input.iter().map(|input| input.previous_output);
        if vouts.is_empty() && !spent().any(|outpoint| self.wants_spend_of(outpoint)) {
            return None;
        }
        let pays_own = outputs().find_map(|(vout, output)| {
            Some(Cause::Pays(vout, self.own_watched(&output.script_pubkey)?.since))
        });
        let is_own_coin = |coin: &OutPoint| self.own.is_some_and(|own| own.has_coin(*coin));
        let cause = pays_own.or_else(|| spent().find(is_own_coin).map(Cause::Spends));
        could_be_valid(transaction).then_some((vouts, cause.unwrap_or(Cause::Other)))
    }

    /// Whether what `transaction` pays at `vouts` could be change from a coin that is not known,
    /// and only its witnesses can tell.
    pub(super) fn could_be_change(&self, transaction: &Transaction, vouts: &[u32]) -> bool {
        let lacks_history = |&vout: &u32| {
            let script = &transaction.output[vout as usize].script_pubkey;
            self.own_watched(script).is_none_or(|watched| watched.is_partial)
        };
        let mut inputs = transaction.input.iter();
        vouts.iter().any(lacks_history)
            && inputs
                .any(|input| input.script_sig.is_empty() && !self.has_coin(input.previous_output))
    }
}

impl Matcher for View<'_> {
    fn wants_payment_to(&self, script: &Script) -> bool {
        self.watched(script).next().is_some()
    }

    fn wants_spend_of(&self, outpoint: OutPoint) -> bool {
        self.has_coin(outpoint) || self.pending.has_outpoint(outpoint)
    }
}

/// The consensus rules that need no other transaction, and that the ledger's sums rely on.
pub(super) fn could_be_valid(transaction: &Transaction) -> bool {
    let inputs: BTreeSet<_> = transaction.input.iter().map(|input| input.previous_output).collect();
    total(&transaction.output).is_ok()
        && inputs.len() == transaction.input.len()
        && (transaction.is_coinbase() || !inputs.is_empty() && !inputs.contains(&OutPoint::null()))
}
