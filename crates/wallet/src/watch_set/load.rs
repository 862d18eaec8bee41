//! Filling the watch set from the store, and following what other processes change there.

use std::collections::btree_map::Entry;

use bitcoin::{OutPoint, ScriptBuf};

use super::{Growing, SetChange, WatchSet, Watched};
use crate::lookahead::BranchId;
use crate::store::sql::Columns;
use crate::{ScanId, Store, StoreError};

/// How much of the store is in memory.
#[derive(Debug, Default)]
pub(super) struct Progress {
    pub(super) basis: Basis,
    last_script: i64,
}

/// The store's count of removals and rescans when the set was built, once it has been.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Basis(Option<i64>);

impl Basis {
    fn read(store: &Store) -> Result<Self, StoreError> {
        store.value("SELECT reshuffles FROM wallet", []).map(Self)
    }

    pub(super) fn is_outdated(self, store: &Store) -> Result<bool, StoreError> {
        Ok(self != Self::read(store)?)
    }
}

/// What [`WatchSet::refresh`] found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refresh {
    /// Nothing was removed or moved; scripts may have been added.
    Extended,
    /// The set was built anew, and its changes now list all of it.
    Rebuilt,
}

struct StoredCoin {
    outpoint: OutPoint,
    script: ScriptBuf,
    height: u32,
}

macro_rules! select_coins {
    ($rest:literal) => {
        concat!(
            "SELECT txid, vout, script, height FROM outputs JOIN transactions ON id = tx WHERE height IS NOT NULL AND ",
            $rest
        )
    };
}

impl StoredCoin {
    fn read(row: &rusqlite::Row<'_>) -> rusqlite::Result<Self> {
        let outpoint = OutPoint { txid: row.wire(0)?, vout: row.get(1)? };
        Ok(Self { outpoint, script: row.script(2)?, height: row.get(3)? })
    }
}

impl WatchSet {
    /// Whether watches were removed or moved since the last refresh, so that findings may not be committed.
    pub fn is_outdated(&self, store: &Store) -> Result<bool, StoreError> {
        self.loaded.basis.is_outdated(store)
    }

    /// Catches up with the store. Call it inside [`Store::snapshot`], with the reads that must agree with it.
    pub fn refresh(&mut self, store: &Store) -> Result<Refresh, StoreError> {
        let scans = store.scans()?;
        if !self.is_outdated(store)? {
            self.scans = scans;
            self.load_scripts(store)?;
            return Ok(Refresh::Extended);
        }
        *self = Self { generation: self.generation, scans, ..Self::default() };
        self.loaded.basis = Basis::read(store)?;
        self.load_scripts(store)?;
        for coin in store.all(select_coins!("spent_height IS NULL"), [], StoredCoin::read)? {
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
        Ok(Refresh::Rebuilt)
    }

    /// Has every watch looked for above `height` again, as [`Ledger::rewind_scans`](crate::Ledger::rewind_scans) does.
    pub fn rewind(&mut self, store: &Store, height: u32) -> Result<(), StoreError> {
        for group in self.groups.values_mut() {
            group.first_heights().for_each(|first| *first = (height + 1).min(*first));
        }
        self.scans.clone().iter().try_for_each(|scan| self.go_back(store, scan.id, height))
    }

    /// Watches again the coins that `scan` held at `height`, but that the ledger has as spent later.
    ///
    /// Call it when a scan gets its first position.
    pub fn go_back(&mut self, store: &Store, scan: ScanId, height: u32) -> Result<(), StoreError> {
        let Some(group) = self.groups.get_mut(&scan).filter(|_| height > 0) else { return Ok(()) };
        for coin in store.all(
            select_coins!("spent_height > ?1 AND height <= ?1"),
            [height],
            StoredCoin::read,
        )? {
            if group.scripts.contains_key(&coin.script) {
                group.coins.insert(coin.outpoint, coin.height);
                self.changes.push(SetChange::Outpoint(coin.outpoint));
            }
        }
        Ok(())
    }

    fn load_scripts(&mut self, store: &Store) -> Result<(), StoreError> {
        let mut statement = store.db.prepare_cached(
            "SELECT s.id, script, branch, child, scan, first_height, is_partial
             FROM scripts s JOIN watches w ON w.id = watch WHERE s.id > ? ORDER BY s.id",
        )?;
        let mut rows = statement.query([self.loaded.last_script])?;
        let generation = super::Generation(self.generation.0 + 1);
        while let Some(row) = rows.next()? {
            self.loaded.last_script = row.get(0)?;
            self.generation = generation;
            let script = row.script(1)?;
            let child =
                Option::zip(row.get::<_, Option<BranchId>>(2)?, row.get::<_, Option<u32>>(3)?);
            if let Some((branch, index)) = child {
                self.load_branch(store, branch, index)?;
            }
            let (group, first_height) = (self.groups.entry(row.get(4)?).or_default(), row.get(5)?);
            group.branches.extend(child.map(|(branch, _)| (branch, first_height)));
            let (is_partial, children) = (row.get(6)?, Vec::from_iter(child));
            group.watch(
                script.clone(),
                Watched { since: generation, first_height, is_partial, children },
            );
            self.changes.push(SetChange::Script(script));
        }
        Ok(())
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
                let (growing, stored) = (known.into_mut(), store.lookahead(branch)?);
                growing.lookahead.used = growing.lookahead.used.max(stored.used);
                growing.lookahead.derived = stored.derived;
                growing
            }
            Entry::Vacant(slot) => {
                slot.insert(Growing { lookahead: store.lookahead(branch)?, extents: Vec::new() })
            }
        };
        growing.extents.push((growing.lookahead.derived, self.generation));
        Ok(())
    }
}
