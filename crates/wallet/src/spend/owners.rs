//! Which watch and branch a script or coin belongs to, and where its change goes.

use std::collections::BTreeSet;
use std::sync::Arc;

use bitcoin::{OutPoint, Script};
use miniscript::descriptor::DescriptorType;

use super::{Change, Derivation, Hindrance, SpendError};
use crate::db::payments;
use crate::input::Branch;
use crate::{BranchId, Store, StoreError, WatchId};

pub(crate) struct StoredBranch {
    pub(crate) id: BranchId,
    pub(crate) branch: Arc<Branch>,
    pub(crate) is_change: bool,
}

impl StoredBranch {
    pub(crate) fn script_type(&self) -> DescriptorType {
        self.branch.descriptor().desc_type()
    }
}

/// The watch and branch that derive a script.
pub(crate) struct Owner {
    pub(crate) watch: WatchId,
    pub(crate) branch: BranchId,
    pub(crate) derivation: Derivation,
}

impl Store {
    pub(crate) fn branches_of(&self, watch: WatchId) -> Result<Vec<StoredBranch>, SpendError> {
        self.watch(watch)?;
        let sql = "SELECT id, is_change FROM branches WHERE watch = ? ORDER BY id";
        let rows: Vec<(BranchId, bool)> = self.all(sql, [watch], |row| row.try_into())?;
        if rows.is_empty() {
            return Err(SpendError::NotADescriptor(watch));
        }
        let load = |(id, is_change)| {
            Ok(StoredBranch { id, branch: Arc::new(self.lookahead(id)?.branch), is_change })
        };
        rows.into_iter().map(load).collect()
    }

    /// Among overlapping watches, prefers one that can sign, and then one that knows key origins.
    pub(crate) fn owner(&self, script: &Script) -> Result<Option<Owner>, StoreError> {
        let row = self.first(
            "SELECT s.watch, s.branch, s.child
             FROM scripts s JOIN branches b ON b.id = s.branch WHERE script = ?
             ORDER BY s.watch NOT IN (SELECT watch FROM accounts), instr(b.descriptor, '[') = 0, s.id",
            [script.as_bytes()],
            |row| row.try_into(),
        )?;
        let Some((watch, branch, index)) = row else { return Ok(None) };
        let derivation = Derivation { branch: Arc::new(self.lookahead(branch)?.branch), index };
        Ok(Some(Owner { watch, branch, derivation }))
    }

    fn owner_of(&self, coin: OutPoint) -> Result<Owner, SpendError> {
        let script =
            payments::output(self, coin)?.ok_or(SpendError::UnknownCoin(coin))?.script_pubkey;
        match self.owner(&script)? {
            Some(owner) => Ok(owner),
            None if self.is_watched(&script)? => {
                Err(SpendError::Unspendable { coin, why: Hindrance::NoDescriptor })
            }
            None => Err(SpendError::UnknownCoin(coin)),
        }
    }

    pub(crate) fn require_scanned(&self, watch: WatchId) -> Result<(), SpendError> {
        let tip = self.tip_height()?.max(self.least_tip());
        let is_scanned = self.watch(watch)?.scanned_height >= Some(tip);
        if is_scanned { Ok(()) } else { Err(SpendError::Unscanned(watch)) }
    }

    /// The watches that own `coins`, each once.
    pub(crate) fn sources_of(
        &self,
        coins: impl Iterator<Item = OutPoint>,
    ) -> Result<Vec<WatchId>, SpendError> {
        let watches = coins.map(|coin| self.owner_of(coin).map(|owner| owner.watch));
        Ok(watches.collect::<Result<BTreeSet<_>, _>>()?.into_iter().collect())
    }

    /// The wallet's accounts, or else every descriptor if all have the same signers.
    pub(crate) fn default_sources(&self) -> Result<Vec<WatchId>, SpendError> {
        let accounts = self.accounts()?;
        if !accounts.is_empty() {
            return Ok(accounts);
        }
        let watches = self.all("SELECT DISTINCT watch FROM branches", [], |row| row.get(0))?;
        let mut signers = None;
        for &watch in &watches {
            let branches = self.branches_of(watch)?;
            let keys = branches[0].branch.descriptor().iter_pk();
            let masters: BTreeSet<_> = keys.map(|key| key.master_fingerprint()).collect();
            if *signers.get_or_insert_with(|| masters.clone()) != masters {
                return Err(SpendError::ChooseWatch);
            }
        }
        if watches.is_empty() { Err(SpendError::NoWallet) } else { Ok(watches) }
    }

    /// Where the change from the seed file's coins goes, if there is one.
    pub(crate) fn wallet_change(&self) -> Result<Option<Change>, SpendError> {
        let Some(&main) = self.accounts()?.first() else { return Ok(None) };
        let branch = self.branches_of(main)?.into_iter().find(|branch| branch.is_change);
        branch.map(|branch| self.next_change(branch.id)).transpose()
    }

    /// Where the change from a watch-only coin on `source` goes.
    pub(crate) fn change_beside(
        &self,
        watch: WatchId,
        source: &StoredBranch,
    ) -> Result<Change, SpendError> {
        let mut siblings = self.branches_of(watch)?.into_iter();
        let sibling = siblings.find(|it| it.is_change && it.script_type() == source.script_type());
        // Core exports the two branches of an account as separate descriptors.
        let twin = format!("{:#}#", source.branch.descriptor()).replace("/0/*", "/1/*");
        let sql = "SELECT id FROM branches WHERE instr(descriptor, ?) = 1";
        let twin = self.first(sql, [twin], |row| row.get(0))?;
        self.next_change(sibling.map(|sibling| sibling.id).or(twin).unwrap_or(source.id))
    }

    fn next_change(&self, branch: BranchId) -> Result<Change, SpendError> {
        Ok(Change { branch, derivation: self.next_unused(branch)? })
    }
}
