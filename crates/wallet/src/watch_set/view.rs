//! What one scan looks for in one block, or what is looked for in the mempool.

use std::collections::BTreeSet;

use bitcoin::{Amount, OutPoint, Script, Transaction};

use super::sighting::Cause;
use super::{Group, WatchSet, Watched};
use crate::proof::Sieve;
use crate::{Scan, ScanId};

pub(super) struct View<'a> {
    set: &'a WatchSet,
    height: u32,
    /// The scan's own watches, whose history is whole up to this block.
    own: Option<&'a Group>,
    /// The live watches of the scans below it.
    live: Vec<&'a Group>,
}

impl<'a> View<'a> {
    pub(super) fn of_scan(set: &'a WatchSet, id: ScanId, height: u32) -> Self {
        let next = set.scans.iter().find(|scan| scan.id == id).and_then(Scan::next_height);
        let is_followed = |lower: &&Scan| {
            lower.next_height() < next && lower.live_from.is_some_and(|from| from <= height)
        };
        let live =
            set.scans.iter().filter(is_followed).filter_map(|lower| set.groups.get(&lower.id));
        Self { set, height, own: set.groups.get(&id), live: live.collect() }
    }

    pub(super) fn of_mempool(set: &'a WatchSet) -> Self {
        Self { set, height: u32::MAX, own: None, live: set.groups.values().collect() }
    }

    pub(super) fn into_groups(self) -> impl Iterator<Item = &'a Group> {
        self.own.into_iter().chain(self.live)
    }

    fn groups(&self) -> impl Iterator<Item = &'a Group> {
        self.own.into_iter().chain(self.live.iter().copied())
    }

    fn watched_in(&self, group: &'a Group, script: &Script) -> Option<&'a Watched> {
        group.scripts.get(script).filter(|watched| watched.first_height <= self.height)
    }

    /// How `script` is watched, by the scan's own watches first.
    pub(super) fn watched(&self, script: &Script) -> impl Iterator<Item = &'a Watched> {
        self.groups().filter_map(move |group| self.watched_in(group, script))
    }

    fn own_watched(&self, script: &Script) -> Option<&'a Watched> {
        self.watched_in(self.own?, script)
    }

    fn has_coin(&self, outpoint: OutPoint) -> bool {
        self.groups().any(|group| group.coins.contains_key(&outpoint))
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
        let is_own_coin =
            |coin: &OutPoint| self.own.is_some_and(|own| own.coins.contains_key(coin));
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

impl Sieve for View<'_> {
    fn wants_payment_to(&self, script: &Script) -> bool {
        self.watched(script).next().is_some()
    }

    fn wants_spend_of(&self, outpoint: OutPoint) -> bool {
        self.has_coin(outpoint) || self.set.pending.has_outpoint(outpoint)
    }
}

/// The consensus rules that need no other transaction, and that the ledger's sums rely on.
pub(super) fn could_be_valid(transaction: &Transaction) -> bool {
    let total = transaction
        .output
        .iter()
        .try_fold(Amount::ZERO, |total, output| total.checked_add(output.value));
    let inputs: BTreeSet<_> = transaction.input.iter().map(|input| input.previous_output).collect();
    total.is_some_and(|total| total <= Amount::MAX_MONEY)
        && inputs.len() == transaction.input.len()
        && (transaction.is_coinbase() || !inputs.is_empty() && !inputs.contains(&OutPoint::null()))
}
