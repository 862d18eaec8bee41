//! What to look for, in memory: the scripts and coins of each scan.
//!
//! The set runs ahead of the ledger. It learns coins and grows its look-ahead as soon as a proof
//! shows them, in any order, and lets go of a coin only when its spend is applied in order.

mod growth;
mod load;
mod pending;
mod sighting;
mod unconfirmed;
mod view;

use std::collections::BTreeMap;
use std::collections::hash_map::Entry;

use bitcoin::{OutPoint, Script, ScriptBuf};
use rustc_hash::FxHashMap;

use self::growth::Growing;
use self::pending::PendingSet;
pub use self::sighting::{Evidence, Match, NewCoin, Sighting};
use self::view::View;
use crate::lookahead::BranchId;
use crate::{Scan, ScanId};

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
    /// Below this height it is scanned already, or not born yet.
    first_height: u32,
    /// Whether it may have coins from before its birthday.
    is_partial: bool,
    /// Its indexes in descriptor branches.
    children: Vec<(BranchId, u32)>,
}

/// The watches of one scan.
#[derive(Debug, Default)]
struct Group {
    scripts: FxHashMap<ScriptBuf, Watched>,
    /// Each coin with the height from which it is due.
    coins: FxHashMap<OutPoint, u32>,
    /// Each branch with the `first_height` of its scripts.
    branches: BTreeMap<BranchId, u32>,
}

/// The scripts and outpoints to look for.
#[derive(Debug, Default)]
pub struct WatchSet {
    groups: BTreeMap<ScanId, Group>,
    /// Lowest first.
    scans: Vec<Scan>,
    branches: BTreeMap<BranchId, Growing>,
    /// Branches whose use has grown since the last save, with the scripts that were derived.
    unsaved: BTreeMap<BranchId, Vec<(u32, ScriptBuf)>>,
    pending: PendingSet,
    generation: Generation,
    changes: Vec<SetChange>,
    /// The store's count of removals and rescans when the set was built, once it has been.
    reload_count: Option<i64>,
    /// The id of the newest script that was read from the store.
    last_script: i64,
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

    /// Notes where the scans stand, lowest first, and so which look out for which.
    pub(crate) fn set_scans(&mut self, scans: Vec<Scan>) {
        self.scans = scans;
    }

    /// The scans as they were last noted or read.
    pub(crate) fn scans(&self) -> &[Scan] {
        &self.scans
    }

    /// The scripts that one scan looks for.
    pub fn scripts(&self, scan: ScanId) -> impl Iterator<Item = &Script> {
        let groups = View::of_scan(self, scan, u32::MAX).into_groups();
        groups.flat_map(|group| group.scripts.keys().map(ScriptBuf::as_script))
    }

    /// How many scripts one scan looks for.
    pub fn script_count(&self, scan: ScanId) -> usize {
        View::of_scan(self, scan, u32::MAX).into_groups().map(|group| group.scripts.len()).sum()
    }

    /// Lets go of the coins that `found` spends. Blocks must come here in order.
    pub(crate) fn apply(&mut self, scan: ScanId, found: &Match) {
        for outpoint in found.proven.transaction.input.iter().map(|input| input.previous_output) {
            if self.groups.get_mut(&scan).and_then(|group| group.coins.remove(&outpoint)).is_some()
            {
                self.release_if_unwanted(outpoint);
            }
        }
    }

    /// Joins the watches of `from` to those of `into`, as `db::scans::merge` does in the store.
    pub(crate) fn merge(&mut self, from: &Scan, into: ScanId) {
        let Some(mut joining) = self.groups.remove(&from.id) else { return };
        let next = from.next_height().unwrap_or(0);
        joining.first_heights().for_each(|height| *height = next.max(*height));
        let into = self.groups.entry(into).or_default();
        if joining.scripts.len() > into.scripts.len() {
            std::mem::swap(&mut joining, into);
        }
        for (script, watched) in joining.scripts {
            into.watch(script, watched);
        }
        into.coins.extend(joining.coins);
        into.branches.extend(joining.branches);
    }

    fn release_if_unwanted(&mut self, outpoint: OutPoint) {
        let is_coin = || self.groups.values().any(|group| group.coins.contains_key(&outpoint));
        if !self.pending.has_outpoint(outpoint) && !is_coin() {
            self.changes.push(SetChange::Release(outpoint));
        }
    }
}

impl Group {
    fn watch(&mut self, script: ScriptBuf, new: Watched) {
        let known = match self.scripts.entry(script) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(slot) => {
                slot.insert(new);
                return;
            }
        };
        known.first_height = known.first_height.min(new.first_height);
        known.is_partial &= new.is_partial;
        for child in new.children {
            if !known.children.contains(&child) {
                known.children.push(child);
            }
        }
    }

    fn first_heights(&mut self) -> impl Iterator<Item = &mut u32> {
        let of_scripts = self.scripts.values_mut().map(|watched| &mut watched.first_height);
        of_scripts.chain(self.branches.values_mut())
    }
}
