//! Growing the look-ahead in memory, and storing that with the next commit.

use super::{Generation, SetChange, WatchSet, Watched};
use crate::lookahead::{BranchId, Lookahead};
use crate::{Store, StoreError, db};

/// How far unconfirmed payments, which a peer can invent, may move a look-ahead.
const MAX_UNPROVEN_GROWTH: u32 = 1_000;

#[derive(Debug)]
pub(super) struct Growing {
    pub(super) lookahead: Lookahead,
    /// How many scripts had been derived at each generation.
    pub(super) extents: Vec<(u32, Generation)>,
}

impl WatchSet {
    /// Stores the growth since the last call. The set must not be [outdated](Self::is_outdated).
    pub(crate) fn save_growth(&mut self, store: &Store) -> Result<(), StoreError> {
        for (id, scripts) in std::mem::take(&mut self.unsaved) {
            db::branches::save_lookahead(store, &self.branches[&id].lookahead, &scripts)?;
        }
        Ok(())
    }

    /// Marks an index as used, and returns the oldest generation that holds the look-ahead after it.
    pub(super) fn use_child(
        &mut self,
        branch: BranchId,
        child: u32,
    ) -> Result<Generation, StoreError> {
        if let Some(growing) =
            self.branches.get_mut(&branch).filter(|growing| child >= growing.lookahead.used)
        {
            growing.lookahead.used = child + 1;
            self.top_up(branch)?;
        }
        let Some(Growing { lookahead, extents }) = self.branches.get(&branch) else {
            return Ok(Generation::default());
        };
        // Blocks are sighted in any order, so this is what this block asks for, not the branch as a whole.
        let due = child.saturating_add(1).saturating_add(lookahead.gap).min(lookahead.due());
        let extent = extents.iter().find(|(derived, _)| *derived >= due);
        Ok(extent.map_or(self.generation, |(_, generation)| *generation))
    }

    /// Watches beyond an index that a peer says was paid.
    pub(super) fn rumour_child(&mut self, branch: BranchId, child: u32) -> Result<(), StoreError> {
        if let Some(Growing { lookahead, .. }) = self.branches.get_mut(&branch)
            && (lookahead.rumoured..lookahead.due().saturating_add(MAX_UNPROVEN_GROWTH))
                .contains(&child)
        {
            lookahead.rumoured = child + 1;
            self.top_up(branch)?;
        }
        Ok(())
    }

    /// Derives and watches the scripts that a branch now lacks.
    fn top_up(&mut self, branch: BranchId) -> Result<(), StoreError> {
        let Some(Growing { lookahead, extents }) = self.branches.get_mut(&branch) else {
            return Ok(());
        };
        let scripts = lookahead.top_up()?;
        if !scripts.is_empty() {
            self.generation.0 += 1;
            extents.push((lookahead.derived, self.generation));
        }
        for group in self.groups.values_mut() {
            let Some(&first_height) = group.branches.get(&branch) else { continue };
            for (child, script) in &scripts {
                let (since, children) = (self.generation, vec![(branch, *child)]);
                group.watch(
                    script.clone(),
                    Watched { since, first_height, is_partial: false, children },
                );
            }
        }
        self.changes.extend(scripts.iter().map(|(_, script)| SetChange::Script(script.clone())));
        self.unsaved.entry(branch).or_default().extend(scripts);
        Ok(())
    }
}
