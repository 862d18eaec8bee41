//! Which watched descriptor a script of a PSBT belongs to.
//!
//! A PSBT's key origins only suggest where to look. A script is a watch's if the watch derives it.

use std::collections::BTreeSet;

use bitcoin::Script;
use bitcoin::bip32::{ChildNumber, KeySource};

use crate::input::spelling;
use crate::{Derivation, Lookahead, Result, Store, WatchId, db};

/// The keys of one script nearly always share their last step, so few are worth trying.
const INDEXES_TRIED: usize = 4;

#[derive(Clone, Debug)]
pub(super) struct Owner {
    pub(super) watch: WatchId,
    pub(super) derivation: Derivation,
    /// Whether a scan looks as far as this script.
    pub(super) is_in_reach: bool,
    /// Whether change may go to its branch.
    pub(super) takes_change: bool,
    /// The same for all watches of one wallet: nothing for the accounts, or else a descriptor.
    pub(super) wallet: Option<String>,
}

pub(super) struct Owners<'a> {
    store: &'a Store,
    accounts: Vec<WatchId>,
    /// The branches of every descriptor, once they are needed.
    all: Option<Vec<(WatchId, Lookahead)>>,
}

impl<'a> Owners<'a> {
    pub(super) fn new(store: &'a Store) -> Result<Self> {
        Ok(Self { store, accounts: store.accounts()?, all: None })
    }

    /// The owner of `script`, whose keys the PSBT says come from `sources`.
    pub(super) fn find(
        &mut self,
        script: &Script,
        sources: &[&KeySource],
    ) -> Result<Option<Owner>> {
        let stored = db::scripts::derivation(self.store, script)?;
        let found = if stored.is_some() { stored } else { self.derive(script, sources)? };
        let Some((watch, id, index)) = found else { return Ok(None) };
        let branches = db::branches::of_watch(self.store, watch)?;
        let Some(own) = branches.iter().find(|it| it.id == id) else { return Ok(None) };
        // Core exports the two branches of an account as separate descriptors.
        let descriptor = spelling::whole(&branches[0].branch.to_string());
        Ok(Some(Owner {
            watch,
            derivation: own.at(index),
            is_in_reach: stored.is_some(),
            takes_change: own.is_change || branches.iter().all(|it| !it.is_change),
            wallet: Some(descriptor).filter(|_| !self.accounts.contains(&watch)),
        }))
    }

    /// Looks beyond the stored scripts, which a wallet that never syncs does not add to.
    fn derive(
        &mut self,
        script: &Script,
        sources: &[&KeySource],
    ) -> Result<Option<(WatchId, crate::BranchId, u32)>> {
        let last_step = |(_, path): &&KeySource| match path.as_ref().last() {
            Some(ChildNumber::Normal { index }) => Some(*index),
            _ => None,
        };
        let indexes: BTreeSet<_> = sources.iter().filter_map(last_step).collect();
        for index in indexes.into_iter().take(INDEXES_TRIED) {
            for (watch, stored) in self.ranged_branches()? {
                if stored.at(index).script().is_ok_and(|derived| derived == *script) {
                    return Ok(Some((*watch, stored.id, index)));
                }
            }
        }
        Ok(None)
    }

    fn ranged_branches(&mut self) -> Result<&[(WatchId, Lookahead)]> {
        if self.all.is_none() {
            let mut all = Vec::new();
            for watch in db::branches::descriptor_watches(self.store)? {
                let branches = db::branches::of_watch(self.store, watch)?.into_iter();
                all.extend(branches.filter(|it| it.branch.is_ranged()).map(|it| (watch, it)));
            }
            self.all = Some(all);
        }
        Ok(self.all.as_deref().unwrap_or_default())
    }
}
