//! The scripts and coins of one scan's watches.

use std::collections::BTreeMap;
use std::collections::hash_map::Entry;

use bitcoin::{OutPoint, Script, ScriptBuf};
use rustc_hash::FxHashMap;

use super::Generation;
use crate::BranchId;
use crate::db::outputs::StoredCoin;

/// How a script is watched.
#[derive(Clone, Debug)]
pub(super) struct Watched {
    pub(super) since: Generation,
    /// Below this height it is scanned already, or its birthday has not come.
    pub(super) first_height: u32,
    /// Whether it may have coins from before its birthday.
    pub(super) is_partial: bool,
    /// Its indexes in descriptor branches.
    pub(super) children: Vec<(BranchId, u32)>,
}

#[derive(Debug, Default)]
pub(super) struct Targets {
    scripts: FxHashMap<ScriptBuf, Watched>,
    /// The same scripts end to end, with their lengths. Every compact filter goes through them all,
    /// which in the map's order would miss the processor's cache at each.
    packed: Vec<u8>,
    lengths: Vec<u32>,
    /// Each coin with the height from which its spend is looked for.
    coins: FxHashMap<OutPoint, u32>,
    /// Each branch with the `first_height` of its scripts.
    branches: BTreeMap<BranchId, u32>,
}

impl Targets {
    pub(super) fn scripts(&self) -> impl Iterator<Item = &Script> {
        let mut rest = &self.packed[..];
        let take = move |&length: &u32| rest.split_off(..length as usize).map(Script::from_bytes);
        self.lengths.iter().map_while(take)
    }

    pub(super) fn watched(&self, script: &Script, height: u32) -> Option<&Watched> {
        self.scripts.get(script).filter(|watched| watched.first_height <= height)
    }

    /// Watches a newly derived script, if its branch is among these.
    pub(super) fn watch_child(
        &mut self,
        script: &Script,
        child: (BranchId, u32),
        since: Generation,
    ) {
        if let Some(&first_height) = self.branches.get(&child.0) {
            let children = vec![child];
            self.watch(script.into(), Watched { since, first_height, is_partial: false, children });
        }
    }

    pub(super) fn watch(&mut self, script: ScriptBuf, mut new: Watched) {
        self.branches.extend(new.children.iter().map(|child| (child.0, new.first_height)));
        match self.scripts.entry(script) {
            Entry::Vacant(slot) => {
                self.packed.extend(slot.key().as_bytes());
                self.lengths.push(slot.key().len() as u32);
                slot.insert(new);
            }
            Entry::Occupied(known) => {
                let known = known.into_mut();
                known.first_height = known.first_height.min(new.first_height);
                known.is_partial &= new.is_partial;
                new.children.retain(|child| !known.children.contains(child));
                known.children.extend(new.children);
            }
        }
    }

    pub(super) fn has_coin(&self, coin: OutPoint) -> bool {
        self.coins.contains_key(&coin)
    }

    /// Returns whether the spend of `coin` was not yet looked for at `height`.
    pub(super) fn add_coin(&mut self, coin: OutPoint, height: u32) -> bool {
        let known = self.coins.entry(coin).or_insert(u32::MAX);
        height < std::mem::replace(known, height.min(*known))
    }

    /// Takes a confirmed `coin` if it pays one of these scripts, and returns whether it does.
    pub(super) fn restore_coin(&mut self, coin: &StoredCoin) -> bool {
        let is_watched = self.scripts.contains_key(&coin.output.script);
        self.coins.extend(coin.height.filter(|_| is_watched).map(|height| (coin.outpoint, height)));
        is_watched
    }

    pub(super) fn remove_coin(&mut self, coin: OutPoint) -> bool {
        self.coins.remove(&coin).is_some()
    }

    pub(super) fn absorb(&mut self, mut other: Self) {
        if other.scripts.len() > self.scripts.len() {
            std::mem::swap(&mut other, self);
        }
        other.scripts.into_iter().for_each(|(script, watched)| self.watch(script, watched));
        self.coins.extend(other.coins);
        self.branches.extend(other.branches);
    }

    pub(super) fn first_heights(&mut self) -> impl Iterator<Item = &mut u32> {
        let of_scripts = self.scripts.values_mut().map(|watched| &mut watched.first_height);
        of_scripts.chain(self.branches.values_mut())
    }
}
