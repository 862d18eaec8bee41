//! Filling the watch set from the store, and following what other processes change there.

use std::collections::btree_map::Entry;

use super::{Growing, SetChange, WatchSet, Watched};
use crate::db::scripts::StoredScript;
use crate::lookahead::BranchId;
use crate::{ScanId, Store, StoreError, db};

impl WatchSet {
    /// All that a node on `store` would look for.
    pub fn load(store: &Store) -> Result<Self, StoreError> {
        let mut set = Self::default();
        store.snapshot(|| set.refresh(store))?;
        set.follow_pending(store)?;
        Ok(set)
    }

    /// Whether watches were removed or moved since the last refresh, so that findings may not be committed.
    pub(crate) fn is_outdated(&self, store: &Store) -> Result<bool, StoreError> {
        Ok(self.reload_count != Some(db::wallet::reload_count(store)?))
    }

    /// Catches up with the store. Call it inside [`Store::snapshot`], with the reads that must agree with it.
    ///
    /// Returns whether the set was built anew, in which case its changes list all of it.
    pub(crate) fn refresh(&mut self, store: &Store) -> Result<bool, StoreError> {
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
            for group in
                self.groups.values_mut().filter(|group| group.scripts.contains_key(&coin.script))
            {
                group.coins.insert(coin.outpoint, coin.height);
            }
            self.changes.push(SetChange::Outpoint(coin.outpoint));
        }
        for scan in self.scans.clone() {
            if let Some(height) = scan.position.height() {
                self.go_back(store, scan.id, height)?;
            }
        }
        Ok(true)
    }

    /// Has every watch looked for above `height` again, as [`db::scans::rewind`] does in the store.
    pub(crate) fn rewind(&mut self, store: &Store, height: u32) -> Result<(), StoreError> {
        for group in self.groups.values_mut() {
            group.first_heights().for_each(|first| *first = (height + 1).min(*first));
        }
        self.scans.clone().iter().try_for_each(|scan| self.go_back(store, scan.id, height))
    }

    /// Watches again the coins that `scan` held at `height`, but that the ledger has as spent later.
    ///
    /// Call it when a scan gets its first position.
    pub(crate) fn go_back(
        &mut self,
        store: &Store,
        scan: ScanId,
        height: u32,
    ) -> Result<(), StoreError> {
        let Some(group) = self.groups.get_mut(&scan).filter(|_| height > 0) else { return Ok(()) };
        for coin in db::outputs::spent_after(store, height)? {
            if group.scripts.contains_key(&coin.script) {
                group.coins.insert(coin.outpoint, coin.height);
                self.changes.push(SetChange::Outpoint(coin.outpoint));
            }
        }
        Ok(())
    }

    fn load_scripts(&mut self, store: &Store) -> Result<(), StoreError> {
        let generation = super::Generation(self.generation.0 + 1);
        db::scripts::for_each_after(store, self.last_script, |stored| {
            let StoredScript { id, script, child, scan, first_height, is_partial } = stored;
            self.last_script = id;
            self.generation = generation;
            if let Some((branch, index)) = child {
                self.load_branch(store, branch, index)?;
            }
            let group = self.groups.entry(scan).or_default();
            group.branches.extend(child.map(|(branch, _)| (branch, first_height)));
            let children = Vec::from_iter(child);
            group.watch(
                script.clone(),
                Watched { since: generation, first_height, is_partial, children },
            );
            self.changes.push(SetChange::Script(script));
            Ok(())
        })
    }

    /// Makes sure that `branch` is known as far as `index`, which another process may have derived.
    fn load_branch(
        &mut self,
        store: &Store,
        branch: BranchId,
        index: u32,
    ) -> Result<(), StoreError> {
        let growing = match self.branches.entry(branch) {
            Entry::Occupied(known) if index < known.get().lookahead.derived => return Ok(()),
            Entry::Occupied(known) => {
                let (growing, stored) = (known.into_mut(), db::branches::lookahead(store, branch)?);
                growing.lookahead.used = growing.lookahead.used.max(stored.used);
                growing.lookahead.derived = stored.derived;
                growing
            }
            Entry::Vacant(slot) => slot.insert(Growing {
                lookahead: db::branches::lookahead(store, branch)?,
                extents: Vec::new(),
            }),
        };
        growing.extents.push((growing.lookahead.derived, self.generation));
        Ok(())
    }
}
