//! How far ahead of its last used address a descriptor's branch is watched.

use std::collections::HashMap;
use std::ops::Range;

use bitcoin::ScriptBuf;

use crate::db::row_id;
use crate::input::Branch;
use crate::{Result, Store, StoreError, db};

/// The look-ahead that Bitcoin Core's wallet uses.
pub const DEFAULT_GAP: u32 = 1_000;
/// The most scripts derived beyond the look-ahead.
const MAX_SLACK: u32 = 2_000;

row_id! {
    /// Names a branch of a watched descriptor.
    pub(crate) BranchId
}

/// A branch and how much of it is in use.
///
/// Some slack is derived beyond the gap, so that a new payment does not outdate every request in flight.
#[derive(Debug)]
pub(crate) struct Lookahead {
    pub(crate) id: BranchId,
    pub(crate) branch: Branch,
    pub(crate) gap: u32,
    /// One past the highest index that was paid or handed out.
    pub(crate) used: u32,
    pub(crate) derived: u32,
    /// One past the highest index that an unconfirmed transaction pays. It widens what is watched, but
    /// is never stored, so that an invented payment cannot move the addresses that are handed out.
    pub(crate) unproven: u32,
}

impl Lookahead {
    /// How many scripts must be watched.
    pub(crate) fn due(&self) -> u32 {
        if self.branch.is_ranged() { self.used.saturating_add(self.gap) } else { 1 }
    }

    /// How many scripts there will be after [`Self::top_up`].
    pub(crate) fn wanted(&self) -> u32 {
        let busy_slack = self.used.saturating_mul(16).max(self.gap / 10);
        let slack = if self.branch.is_ranged() { busy_slack.min(MAX_SLACK) } else { 0 };
        let unproven =
            if self.branch.is_ranged() { self.unproven.saturating_sub(self.used) } else { 0 };
        let reach = self.due().saturating_add(unproven);
        let is_low = self.derived < reach.saturating_add(slack / 2);
        if is_low { reach.saturating_add(slack) } else { self.derived }
    }

    /// How many scripts [`Self::top_up`] will derive.
    pub(crate) fn lacking(&self) -> u32 {
        self.wanted() - self.derived
    }

    /// Derives the scripts that are lacking, and returns them with their indexes. Those that
    /// `derived` has are taken from there.
    pub(crate) fn top_up(&mut self, derived: &mut DerivedScripts) -> Result<Vec<(u32, ScriptBuf)>> {
        let lacking = self.derived..self.wanted();
        if lacking.is_empty() {
            return Ok(Vec::new());
        }
        let scripts = derived.derive(&self.branch, lacking.clone())?.to_vec();
        self.derived = lacking.end;
        Ok(lacking.zip(scripts).collect())
    }
}

/// Scripts that were derived ahead of the write that stores them.
#[derive(Default)]
pub(crate) struct DerivedScripts(HashMap<(String, Range<u32>), Vec<ScriptBuf>>);

impl DerivedScripts {
    pub(crate) fn has(&self, branch: &Branch, indexes: &Range<u32>) -> bool {
        indexes.is_empty() || self.0.contains_key(&(branch.to_string(), indexes.clone()))
    }

    pub(crate) fn derive(&mut self, branch: &Branch, indexes: Range<u32>) -> Result<&[ScriptBuf]> {
        let scripts = self.0.entry((branch.to_string(), indexes.clone())).or_default();
        if scripts.len() < indexes.len() {
            *scripts = branch.scripts(indexes).map_err(|error| unusable(&error))?;
        }
        Ok(scripts)
    }
}

/// A descriptor is checked before it is stored, so a failure later means that the text was damaged.
pub(crate) fn unusable(error: &dyn std::error::Error) -> StoreError {
    StoreError::Damaged(format!("a stored descriptor is unusable: {error}"))
}

/// Counts the first `used` addresses of a branch as used, and watches far enough beyond them.
pub(crate) fn use_branch(
    store: &Store,
    id: BranchId,
    used: u32,
    derived: &mut DerivedScripts,
) -> Result<()> {
    let mut lookahead = db::branches::lookahead(store, id)?;
    lookahead.used = lookahead.used.max(used);
    let scripts = lookahead.top_up(derived)?;
    db::branches::save_lookahead(store, &lookahead, &scripts)
}
