//! How far ahead of its last used address a descriptor's branch is watched.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use bitcoin::ScriptBuf;
use miniscript::descriptor::DescriptorType;

use crate::db::row_id;
use crate::input::{Branch, ChildKeys, DeriveError};
use crate::{Result, StoreError};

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
    pub(crate) branch: Arc<Branch>,
    pub(crate) is_change: bool,
    pub(crate) gap: u32,
    /// One past the highest index that was paid or handed out.
    pub(crate) used: u32,
    /// One past the highest index that was paid in a block.
    pub(crate) paid: u32,
    pub(crate) derived: u32,
    /// One past the highest index that an unconfirmed transaction pays. It widens what is watched, but
    /// is never stored, so an invented payment does not raise `used`. `receive` does skip the addresses
    /// that pending transactions pay, so that none is used twice; it finds those in the ledger.
    pub(crate) unproven: u32,
}

impl Lookahead {
    pub(crate) fn at(&self, index: u32) -> Derivation {
        Derivation { branch_id: self.id, branch: Arc::clone(&self.branch), index }
    }

    pub(crate) fn script_type(&self) -> DescriptorType {
        self.branch.descriptor().desc_type()
    }

    /// How many scripts must be watched.
    pub(crate) fn due(&self) -> u32 {
        if self.branch.is_ranged() { self.used.saturating_add(self.gap) } else { 1 }
    }

    /// The indexes that [`Self::top_up`] will derive.
    pub(crate) fn lacking(&self) -> Range<u32> {
        let busy_slack = self.used.saturating_mul(16).max(self.gap / 10);
        let slack = if self.branch.is_ranged() { busy_slack.min(MAX_SLACK) } else { 0 };
        let unproven =
            if self.branch.is_ranged() { self.unproven.saturating_sub(self.used) } else { 0 };
        let reach = self.due().saturating_add(unproven);
        let is_low = self.derived < reach.saturating_add(slack / 2);
        self.derived..if is_low { reach.saturating_add(slack) } else { self.derived }
    }

    /// Derives the scripts that are lacking, and returns them with their indexes. Those that
    /// `derived` has are taken from there.
    pub(crate) fn top_up(&mut self, derived: &mut DerivedScripts) -> Result<Vec<(u32, ScriptBuf)>> {
        let lacking = self.lacking();
        if lacking.is_empty() {
            return Ok(Vec::new());
        }
        let scripts = derived.derive(&self.branch, lacking.clone())?.to_vec();
        self.derived = lacking.end;
        Ok(lacking.zip(scripts).collect())
    }
}

/// Where one of our scripts comes from.
#[derive(Debug, Clone)]
pub(crate) struct Derivation {
    pub(crate) branch_id: BranchId,
    /// The branch, shared by all of its coins.
    pub(crate) branch: Arc<Branch>,
    pub(crate) index: u32,
}

impl Derivation {
    pub(crate) fn script(&self) -> Result<ScriptBuf, DeriveError> {
        Ok(self.branch.at(self.index)?.script_pubkey())
    }
}

impl PartialEq for Derivation {
    fn eq(&self, other: &Self) -> bool {
        (self.branch_id, self.index) == (other.branch_id, other.index)
    }
}

/// Scripts that were derived ahead of the write that stores them.
#[derive(Default)]
pub(crate) struct DerivedScripts {
    scripts: HashMap<(String, Range<u32>), Vec<ScriptBuf>>,
    keys: ChildKeys,
}

impl DerivedScripts {
    pub(crate) fn has(&self, branch: &Branch, indexes: &Range<u32>) -> bool {
        indexes.is_empty() || self.scripts.contains_key(&(branch.to_string(), indexes.clone()))
    }

    pub(crate) fn derive(&mut self, branch: &Branch, indexes: Range<u32>) -> Result<&[ScriptBuf]> {
        let scripts = self.scripts.entry((branch.to_string(), indexes.clone())).or_default();
        if scripts.len() < indexes.len() {
            *scripts = branch
                .scripts_sharing(indexes, &mut self.keys)
                .map_err(|error| unusable(&error))?;
        }
        Ok(scripts)
    }
}

/// A descriptor is checked before it is stored, so a failure later means that the text was damaged.
pub(crate) fn unusable(error: &dyn std::error::Error) -> StoreError {
    StoreError::Damaged(format!("a stored descriptor is unusable: {error}"))
}
