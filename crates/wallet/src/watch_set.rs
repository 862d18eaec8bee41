//! What to look for, in memory: the scripts and coins of each scan.
//!
//! The set runs ahead of the ledger. It learns coins and grows its look-ahead as soon as a proof
//! shows them, in any order, and lets go of a coin only when its spend is applied in order.

mod growth;
mod load;
mod sighting;
mod unconfirmed;

use std::collections::{BTreeMap, BTreeSet};

use bitcoin::{Amount, OutPoint, Script, ScriptBuf, Transaction};
use rustc_hash::FxHashMap;

use self::growth::Growing;
pub use self::growth::Unsaved;
pub use self::load::Refresh;
use self::sighting::Cause;
pub use self::sighting::{Evidence, Match, NewCoin, Sighting};
use crate::ScanId;
use crate::lookahead::BranchId;

/// Counts the times that scripts were added. A filter built at one generation holds all earlier ones.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Generation(u32);

/// A change that the Bloom filter must follow.
#[derive(Debug, PartialEq, Eq)]
pub enum SetChange {
    /// A script is now watched.
    Script(ScriptBuf),
    /// An outpoint is now watched.
    Outpoint(OutPoint),
    /// An outpoint is of no more interest.
    Release(OutPoint),
}

#[derive(Clone, Debug, Default)]
struct Watched {
    since: Generation,
    /// Its indexes in descriptor branches.
    children: Vec<(BranchId, u32)>,
}

/// The watches of one scan.
#[derive(Debug, Default)]
struct Group {
    scripts: FxHashMap<ScriptBuf, Watched>,
    /// Each coin with the height from which it is due.
    coins: FxHashMap<OutPoint, u32>,
    branches: BTreeSet<BranchId>,
}

/// The scripts and outpoints to look for.
#[derive(Debug, Default)]
pub struct WatchSet {
    groups: BTreeMap<ScanId, Group>,
    branches: BTreeMap<BranchId, Growing>,
    /// Branches whose use has grown since the last save, with the scripts that were derived.
    unsaved: BTreeMap<BranchId, Vec<(u32, ScriptBuf)>>,
    /// The inputs of pending transactions, and their outputs to us.
    unconfirmed: BTreeSet<OutPoint>,
    /// The heights from which pending transactions are contested.
    contested: BTreeSet<u32>,
    generation: Generation,
    changes: Vec<SetChange>,
    loaded: load::Progress,
}

impl WatchSet {
    /// The present generation.
    pub fn generation(&self) -> Generation {
        self.generation
    }

    /// Takes the changes made since the last call.
    pub fn take_changes(&mut self) -> Vec<SetChange> {
        std::mem::take(&mut self.changes)
    }

    /// The scripts of one scan.
    pub fn scripts(&self, scan: ScanId) -> impl Iterator<Item = &Script> {
        self.groups
            .get(&scan)
            .into_iter()
            .flat_map(|group| group.scripts.keys().map(ScriptBuf::as_script))
    }

    /// How many scripts one scan has.
    pub fn script_count(&self, scan: ScanId) -> usize {
        self.groups.get(&scan).map_or(0, |group| group.scripts.len())
    }

    /// Lets go of the coins that `found` spends. Blocks must come here in order.
    pub fn apply(&mut self, scan: ScanId, found: &Match) {
        for outpoint in found.proven.transaction.input.iter().map(|input| input.previous_output) {
            if self.groups.get_mut(&scan).and_then(|group| group.coins.remove(&outpoint)).is_some()
            {
                self.release_if_unwanted(outpoint);
            }
        }
    }

    /// Joins the watches of `from` to those of `into`.
    pub fn merge(&mut self, from: ScanId, into: ScanId) {
        let Some(mut from) = self.groups.remove(&from) else { return };
        let into = self.groups.entry(into).or_default();
        if from.scripts.len() > into.scripts.len() {
            std::mem::swap(&mut from, into);
        }
        for (script, watched) in from.scripts {
            into.watch(script, watched.since, &watched.children);
        }
        into.coins.extend(from.coins);
        into.branches.extend(from.branches);
    }

    fn relevance(&self, scan: ScanId, transaction: &Transaction) -> Option<(Vec<u32>, Cause)> {
        let group = self.groups.get(&scan)?;
        let paid: Vec<_> = (0..)
            .zip(&transaction.output)
            .filter_map(|(vout, output)| {
                Some((vout, group.scripts.get(&output.script_pubkey)?.since))
            })
            .collect();
        let spent = || transaction.input.iter().map(|input| input.previous_output);
        let cause = (paid.first().map(|&(vout, since)| Cause::Pays(vout, since)))
            .or_else(|| {
                spent().find(|outpoint| group.coins.contains_key(outpoint)).map(Cause::Spends)
            })
            .or_else(|| {
                spent()
                    .any(|outpoint| self.unconfirmed.contains(&outpoint))
                    .then_some(Cause::Contests)
            })?;
        could_be_valid(transaction)
            .then(|| (paid.into_iter().map(|(vout, _)| vout).collect(), cause))
    }

    fn release_if_unwanted(&mut self, outpoint: OutPoint) {
        let is_coin = || self.groups.values().any(|group| group.coins.contains_key(&outpoint));
        if !self.unconfirmed.contains(&outpoint) && !is_coin() {
            self.changes.push(SetChange::Release(outpoint));
        }
    }
}

impl Group {
    fn watch(&mut self, script: ScriptBuf, since: Generation, children: &[(BranchId, u32)]) {
        let watched = self.scripts.entry(script).or_insert(Watched { since, children: Vec::new() });
        for child in children {
            if !watched.children.contains(child) {
                watched.children.push(*child);
            }
        }
    }
}

/// The consensus rules that need no other transaction, and that the ledger's sums rely on.
fn could_be_valid(transaction: &Transaction) -> bool {
    let total = transaction
        .output
        .iter()
        .try_fold(Amount::ZERO, |total, output| total.checked_add(output.value));
    let inputs: BTreeSet<_> = transaction.input.iter().map(|input| input.previous_output).collect();
    total.is_some_and(|total| total <= Amount::MAX_MONEY)
        && inputs.len() == transaction.input.len()
        && (transaction.is_coinbase() || !inputs.is_empty() && !inputs.contains(&OutPoint::null()))
}
