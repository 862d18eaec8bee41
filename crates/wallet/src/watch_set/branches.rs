//! Growing the look-ahead in memory, and storing that with the next commit.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use bitcoin::ScriptBuf;

use super::Generation;
use crate::lookahead::Lookahead;
use crate::{BranchId, Result, Store, db};

/// How far unconfirmed payments, which a peer can invent, may move a look-ahead.
const MAX_UNPROVEN_GROWTH: u32 = 1_000;

/// The descriptor branches of all scans.
#[derive(Debug, Default)]
pub(super) struct Branches {
    lookaheads: BTreeMap<BranchId, Lookahead>,
    /// How many scripts each had at each generation.
    sizes: BTreeMap<BranchId, Vec<(u32, Generation)>>,
    /// Those whose use has grown since the last save, with the scripts that were derived.
    unsaved: BTreeMap<BranchId, Vec<(u32, ScriptBuf)>>,
}

impl Branches {
    /// Makes sure that `branch` is known as far as `index`, which another process may have derived.
    pub(super) fn load(
        &mut self,
        store: &Store,
        branch: BranchId,
        index: u32,
        generation: Generation,
    ) -> Result<()> {
        let lookahead = match self.lookaheads.entry(branch) {
            Entry::Occupied(known) if index < known.get().derived => return Ok(()),
            Entry::Occupied(known) => {
                let (known, stored) = (known.into_mut(), db::branches::lookahead(store, branch)?);
                (known.used, known.derived) = (known.used.max(stored.used), stored.derived);
                known
            }
            Entry::Vacant(slot) => slot.insert(db::branches::lookahead(store, branch)?),
        };
        self.sizes.entry(branch).or_default().push((lookahead.derived, generation));
        Ok(())
    }

    /// Notes a proven payment to `child`, and returns whether the branch may now lack scripts.
    pub(super) fn note_paid(&mut self, branch: BranchId, child: u32) -> bool {
        let lookahead = self.lookaheads.get_mut(&branch).filter(|it| child >= it.paid);
        lookahead.map(|it| (it.paid, it.used) = (child + 1, it.used.max(child + 1))).is_some()
    }

    /// The same for a payment that rests on a peer's word.
    pub(super) fn note_unproven(&mut self, branch: BranchId, child: u32) -> bool {
        let is_within_reach = |it: &&mut Lookahead| {
            (it.unproven..it.due().saturating_add(MAX_UNPROVEN_GROWTH)).contains(&child)
        };
        let lookahead = self.lookaheads.get_mut(&branch).filter(is_within_reach);
        lookahead.map(|it| it.unproven = child + 1).is_some()
    }

    /// Derives the scripts that `branch` lacks, as part of `generation`.
    pub(super) fn top_up(
        &mut self,
        branch: BranchId,
        generation: Generation,
    ) -> Result<Vec<(u32, ScriptBuf)>> {
        let Some(lookahead) = self.lookaheads.get_mut(&branch) else { return Ok(Vec::new()) };
        let scripts = lookahead.top_up(&mut Default::default())?;
        if !scripts.is_empty() {
            self.sizes.entry(branch).or_default().push((lookahead.derived, generation));
        }
        self.unsaved.entry(branch).or_default().extend_from_slice(&scripts);
        Ok(scripts)
    }

    /// The oldest generation that holds the look-ahead after `child`.
    pub(super) fn generation_covering(&self, branch: BranchId, child: u32) -> Option<Generation> {
        let lookahead = self.lookaheads.get(&branch)?;
        // Blocks are sighted in any order, so a later payment must not raise what this one needs.
        let due = child.saturating_add(1).saturating_add(lookahead.gap).min(lookahead.due());
        self.sizes.get(&branch)?.iter().find(|(size, _)| *size >= due).map(|size| size.1)
    }

    pub(super) fn save(&mut self, store: &Store) -> Result<()> {
        for (branch, scripts) in std::mem::take(&mut self.unsaved) {
            db::branches::save_lookahead(store, &self.lookaheads[&branch], &scripts)?;
        }
        Ok(())
    }
}
