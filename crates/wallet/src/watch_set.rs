//! What to look for, in memory: the scripts and coins of each scan.
//!
//! The set runs ahead of the ledger. It learns coins and grows its look-ahead as soon as a proof
//! shows them, in any order, and lets go of a coin only when its spend is applied in order.

mod branches;
mod pending;
mod sighting;
mod targets;
mod view;

use std::collections::BTreeMap;
use std::ops::Range;

use bitcoin::{OutPoint, Script, ScriptBuf, Transaction};

use self::branches::Branches;
use self::pending::PendingSet;
pub use self::sighting::{Evidence, Match, NewCoin, Sighting};
use self::targets::{Targets, Watched};
use self::view::{View, could_be_valid};
use crate::db::scripts::StoredScript;
use crate::ledger::unconfirmed::Relayed;
use crate::proof::Leaf;
use crate::{BranchId, Pending, ProvenBlock, Result, Scan, ScanId, Store, db};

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

/// The scripts and outpoints to look for.
#[derive(Debug, Default)]
pub struct WatchSet {
    targets: BTreeMap<ScanId, Targets>,
    /// Lowest first.
    scans: Vec<Scan>,
    branches: Branches,
    pending: PendingSet,
    generation: Generation,
    changes: Vec<SetChange>,
    /// The store's count of removals and rescans when the set was built, once it has been.
    reload_count: Option<i64>,
    /// The id of the newest script that was read from the store.
    last_script: i64,
}

impl WatchSet {
    /// All that a node on `store` would look for.
    pub fn load(store: &Store) -> Result<Self> {
        let mut set = Self::default();
        store.snapshot(|| set.refresh(store))?;
        set.follow_pending(store)?;
        Ok(set)
    }

    /// The present generation.
    pub fn generation(&self) -> Generation {
        self.generation
    }

    /// Takes the changes made since the last call.
    pub fn take_changes(&mut self) -> Vec<SetChange> {
        std::mem::take(&mut self.changes)
    }

    /// The scripts that one scan looks for.
    pub fn scripts(&self, scan: ScanId) -> impl Iterator<Item = &Script> {
        self.view(scan, u32::MAX).into_targets().flat_map(Targets::scripts)
    }

    /// The first heights from `from` on that may hold a rival which no compact filter would show,
    /// if each pending transaction is [contested](Pending::contested_from) for `span` blocks.
    pub fn next_contested(&self, from: u32, span: u32) -> Option<Range<u32>> {
        self.pending.next_contested(from, span)
    }

    /// Whether an unconfirmed transaction pays us, spends from us, or is the rival, parent or child of a pending one.
    pub fn concerns(&self, transaction: &Transaction) -> bool {
        self.unconfirmed_vouts(transaction).is_some()
    }

    /// Picks out what concerns `scan` in `block`, learning its coins and growing the look-ahead.
    pub fn sight(&mut self, scan: ScanId, block: &ProvenBlock) -> Result<Sighting> {
        let (height, mut sighting) = (block.id().height, Sighting::default());
        // Growth in mid-block may bring in scripts that earlier outputs pay.
        let (leaves, reasons): (Vec<_>, Vec<_>) = loop {
            let generation = self.generation;
            let (mut found, mut from) = (Vec::new(), 0);
            while let Some(leaf) = block.next_leaf(from, &self.view(scan, height)) {
                from = leaf.position + 1;
                let view = self.view(scan, height);
                if let Some((vouts, cause)) = view.relevance(&leaf.transaction) {
                    sighting.needs_witnesses |= view.could_be_change(&leaf.transaction, &vouts)
                        || self.pending.spends_unknown(leaf.txid);
                    self.learn_outputs(scan, height, &leaf, &vouts, &mut sighting)?;
                    found.push((leaf, (vouts, cause)));
                }
            }
            if self.generation == generation {
                break found.into_iter().unzip();
            }
        };
        let proven = block.prove(leaves).into_iter().zip(reasons);
        sighting.matches =
            proven.map(|(proven, (vouts, cause))| Match::new(proven, vouts, cause)).collect();
        Ok(sighting)
    }

    fn learn_outputs(
        &mut self,
        scan: ScanId,
        height: u32,
        leaf: &Leaf,
        vouts: &[u32],
        sighting: &mut Sighting,
    ) -> Result<()> {
        for &vout in vouts {
            let script = &leaf.transaction.output[vout as usize].script_pubkey;
            let watched: Vec<_> = self.view(scan, height).watched(script).cloned().collect();
            let generation = watched[0].since;
            let outpoint = OutPoint { txid: leaf.txid, vout };
            if self.targets.entry(scan).or_default().add_coin(outpoint, height) {
                sighting.coins.push(NewCoin { outpoint, script: script.clone(), generation });
            }
            for (branch, child) in watched.into_iter().flat_map(|watched| watched.children) {
                if self.branches.note_paid(branch, child) {
                    self.top_up(branch)?;
                }
                let due = self.branches.generation_covering(branch, child);
                sighting.due = sighting.due.max(due.unwrap_or(self.generation));
            }
        }
        Ok(())
    }

    /// Lets go of the coins that `found` spends. Blocks must come here in order.
    pub(crate) fn apply(&mut self, scan: ScanId, found: &Match) {
        for outpoint in found.proven.transaction.input.iter().map(|input| input.previous_output) {
            if self.targets.get_mut(&scan).is_some_and(|it| it.remove_coin(outpoint)) {
                self.release_if_unwanted(outpoint);
            }
        }
    }

    /// Returns an unconfirmed transaction for the ledger if it concerns us.
    pub(crate) fn examine(&self, transaction: Transaction) -> Option<Relayed> {
        let vouts = self.unconfirmed_vouts(&transaction)?;
        Some(Relayed { transaction, vouts })
    }

    /// Looks for the rivals and children of `relayed` at once, until the next [`Self::follow_pending`].
    /// It also grows the look-ahead, as far as a peer's word may.
    pub(crate) fn watch_related(&mut self, relayed: &Relayed) -> Result<()> {
        let Relayed { transaction, vouts } = relayed;
        let scripts = vouts.iter().map(|&vout| &transaction.output[vout as usize].script_pubkey);
        let view = self.mempool_view();
        let watched = scripts.flat_map(|script| view.watched(script));
        let children: Vec<_> = watched.flat_map(|watched| &watched.children).copied().collect();
        for (branch, child) in children {
            if self.branches.note_unproven(branch, child) {
                self.top_up(branch)?;
            }
        }

        let txid = transaction.compute_txid();
        let inputs = transaction.input.iter().map(|input| input.previous_output);
        for outpoint in inputs.chain(vouts.iter().map(|&vout| OutPoint { txid, vout })) {
            if self.pending.add_provisional(outpoint) {
                self.changes.push(SetChange::Outpoint(outpoint));
            }
        }
        Ok(())
    }

    pub(crate) fn pending(&self) -> &[Pending] {
        self.pending.list()
    }

    /// Watches for the rivals and children of exactly the transactions that `store` has as pending.
    /// Returns whether those may have changed.
    pub(crate) fn follow_pending(&mut self, store: &Store) -> Result<bool> {
        let (is_changed, released) = self.pending.follow(store, &mut self.changes)?;
        released.into_iter().for_each(|outpoint| self.release_if_unwanted(outpoint));
        Ok(is_changed)
    }

    /// The scans as they were last noted or read.
    pub(crate) fn scans(&self) -> &[Scan] {
        &self.scans
    }

    /// Notes where the scans stand, lowest first, which decides whose live watches each looks for.
    pub(crate) fn set_scans(&mut self, scans: Vec<Scan>) {
        self.scans = scans;
    }

    /// Joins the watches of `from` to those of `into`, as [`db::scans::merge`] does in the store.
    pub(crate) fn merge(&mut self, from: &Scan, into: ScanId) {
        let Some(mut joining) = self.targets.remove(&from.id) else { return };
        let next = from.next_height().unwrap_or(0);
        joining.first_heights().for_each(|height| *height = next.max(*height));
        self.targets.entry(into).or_default().absorb(joining);
    }

    /// Stores the look-ahead's growth. The set must not be [outdated](Self::is_outdated).
    pub(crate) fn save_growth(&mut self, store: &Store) -> Result<()> {
        self.branches.save(store)
    }

    /// Whether watches were removed or moved since the last refresh, so that findings may not be committed.
    pub(crate) fn is_outdated(&self, store: &Store) -> Result<bool> {
        Ok(self.reload_count != Some(db::wallet::reload_count(store)?))
    }

    /// Catches up with the store. Call it inside [`Store::snapshot`], with the reads that must agree with it.
    ///
    /// Returns whether the set was built anew, in which case its changes list all of it.
    pub(crate) fn refresh(&mut self, store: &Store) -> Result<bool> {
        let scans = store.scans()?;
        if !self.is_outdated(store)? {
            self.scans = scans;
            self.load_scripts(store)?;
            return Ok(false);
        }
        *self = Self { generation: self.generation, scans, ..Self::default() };
        self.reload_count = Some(db::wallet::reload_count(store)?);
        self.load_scripts(store)?;
        for coin in db::outputs::unspent(store)? {
            self.targets.values_mut().for_each(|targets| _ = targets.restore_coin(&coin));
            self.changes.push(SetChange::Outpoint(coin.outpoint));
        }
        for scan in self.scans.clone() {
            if let Some(height) = scan.progress.height() {
                self.go_back(store, scan.id, height)?;
            }
        }
        Ok(true)
    }

    /// Has every watch looked for above `height` again, as [`db::scans::rewind`] does in the store.
    pub(crate) fn rewind(&mut self, store: &Store, height: u32) -> Result<()> {
        for targets in self.targets.values_mut() {
            targets.first_heights().for_each(|first| *first = (height + 1).min(*first));
        }
        self.scans.clone().iter().try_for_each(|scan| self.go_back(store, scan.id, height))
    }

    /// Watches again the coins that `scan` held at `height`, but that the ledger has as spent later.
    ///
    /// Call it when a scan gets its first position.
    pub(crate) fn go_back(&mut self, store: &Store, scan: ScanId, height: u32) -> Result<()> {
        let Some(targets) = self.targets.get_mut(&scan).filter(|_| height > 0) else {
            return Ok(());
        };
        for coin in db::outputs::spent_after(store, height)? {
            if targets.restore_coin(&coin) {
                self.changes.push(SetChange::Outpoint(coin.outpoint));
            }
        }
        Ok(())
    }

    fn load_scripts(&mut self, store: &Store) -> Result<()> {
        let since = Generation(self.generation.0 + 1);
        db::scripts::for_each_after(store, self.last_script, |stored| {
            let StoredScript { id, script, child, scan, first_height, is_partial } = stored;
            (self.last_script, self.generation) = (id, since);
            if let Some((branch, index)) = child {
                self.branches.load(store, branch, index, since)?;
            }
            let watched =
                Watched { since, first_height, is_partial, children: Vec::from_iter(child) };
            self.targets.entry(scan).or_default().watch(script.clone(), watched);
            self.changes.push(SetChange::Script(script));
            Ok(())
        })
    }

    /// Derives and watches the scripts that a branch now lacks.
    fn top_up(&mut self, branch: BranchId) -> Result<()> {
        let since = Generation(self.generation.0 + 1);
        for (child, script) in self.branches.top_up(branch, since)? {
            self.generation = since;
            for targets in self.targets.values_mut() {
                targets.watch_child(&script, (branch, child), since);
            }
            self.changes.push(SetChange::Script(script));
        }
        Ok(())
    }

    fn release_if_unwanted(&mut self, outpoint: OutPoint) {
        let is_coin = || self.targets.values().any(|targets| targets.has_coin(outpoint));
        if !self.pending.has_outpoint(outpoint) && !is_coin() {
            self.changes.push(SetChange::Release(outpoint));
        }
    }

    /// Like [`View::relevance`], but the parent of a pending transaction counts too.
    fn unconfirmed_vouts(&self, transaction: &Transaction) -> Option<Vec<u32>> {
        self.mempool_view().relevance(transaction).map(|(vouts, _)| vouts).or_else(|| {
            let is_parent = self.pending.has_output_of(transaction.compute_txid());
            (is_parent && could_be_valid(transaction)).then(Vec::new)
        })
    }

    /// What `scan` looks for at `height`: its own watches, and the live ones of the scans below it.
    fn view(&self, scan: ScanId, height: u32) -> View<'_> {
        let next = self.scans.iter().find(|it| it.id == scan).and_then(Scan::next_height);
        let is_live = |lower: &&Scan| {
            lower.next_height() < next && lower.live_from.is_some_and(|from| from <= height)
        };
        let live = self.scans.iter().filter(is_live).filter_map(|it| self.targets.get(&it.id));
        View::new(self.targets.get(&scan), live.collect(), &self.pending, height)
    }

    fn mempool_view(&self) -> View<'_> {
        View::new(None, self.targets.values().collect(), &self.pending, u32::MAX)
    }
}
