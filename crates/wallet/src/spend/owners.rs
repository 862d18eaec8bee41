//! Which watch and branch a script or coin belongs to, and where its change goes.

use std::collections::BTreeSet;
use std::sync::Arc;

use bitcoin::{OutPoint, Script, TxOut};
use miniscript::descriptor::DescriptorType;

use super::SpendError;
use super::coin::Derivation;
use crate::input::Branch;
use crate::{BranchId, Store, StoreError, WatchId};

pub(super) struct StoredBranch {
    pub(super) id: BranchId,
    pub(super) branch: Arc<Branch>,
    pub(super) is_change: bool,
}

impl StoredBranch {
    pub(super) fn script_type(&self) -> DescriptorType {
        self.branch.descriptor().desc_type()
    }
}

/// The watch and branch that derive a script.
pub(super) struct Owner {
    pub(super) watch: WatchId,
    pub(super) branch: BranchId,
    pub(super) derivation: Derivation,
    pub(super) is_change: bool,
    /// Whether the seed file holds its keys.
    pub(super) is_account: bool,
}

impl Store {
    pub(super) fn branches_of(&self, watch: WatchId) -> Result<Vec<StoredBranch>, SpendError> {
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
    pub(super) fn owner(&self, script: &Script) -> Result<Option<Owner>, StoreError> {
        let row = self.first(
            "SELECT s.watch, s.branch, s.child, b.is_change, s.watch IN (SELECT watch FROM accounts) AS signs
             FROM scripts s JOIN branches b ON b.id = s.branch WHERE script = ?
             ORDER BY signs DESC, instr(b.descriptor, '[') = 0, s.id",
            [script.as_bytes()],
            |row| row.try_into(),
        )?;
        let Some((watch, branch, index, is_change, is_account)) = row else { return Ok(None) };
        let derivation = Derivation { branch: Arc::new(self.lookahead(branch)?.branch), index };
        Ok(Some(Owner { watch, branch, derivation, is_change, is_account }))
    }

    /// The output at `coin` and its owner, if it is stored and a descriptor derives its script.
    pub(super) fn owned_output(
        &self,
        coin: OutPoint,
    ) -> Result<Option<(TxOut, Owner)>, StoreError> {
        let Some(output) = self.output(coin)? else { return Ok(None) };
        Ok(self.owner(&output.script_pubkey)?.map(|owner| (output, owner)))
    }

    pub(super) fn owner_of(&self, coin: OutPoint) -> Result<Owner, SpendError> {
        self.owned_output(coin)?.map(|(_, owner)| owner).ok_or(SpendError::Unspendable(coin))
    }

    /// The watches that own `coins`, each once.
    pub(super) fn sources_of(
        &self,
        coins: impl Iterator<Item = OutPoint>,
    ) -> Result<Vec<WatchId>, SpendError> {
        let watches = coins.map(|coin| self.owner_of(coin).map(|owner| owner.watch));
        Ok(watches.collect::<Result<BTreeSet<_>, _>>()?.into_iter().collect())
    }

    /// The wallet's accounts, or else every descriptor if all have the same signers.
    pub(super) fn default_sources(&self) -> Result<Vec<WatchId>, SpendError> {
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

    /// Where the change from a coin of `owner` goes.
    pub(super) fn change_branch(&self, owner: &Owner) -> Result<BranchId, SpendError> {
        let main = self.accounts()?.first().copied().filter(|_| owner.is_account);
        let script_type = owner.derivation.branch.descriptor().desc_type();
        let mut siblings = self.branches_of(main.unwrap_or(owner.watch))?.into_iter();
        if let Some(sibling) =
            siblings.find(|b| b.is_change && (main.is_some() || b.script_type() == script_type))
        {
            return Ok(sibling.id);
        }
        // Core exports the two branches of an account as separate descriptors.
        let twin = format!("{:#}#", owner.derivation.branch.descriptor()).replace("/0/*", "/1/*");
        let sql = "SELECT id FROM branches WHERE instr(descriptor, ?) = 1";
        Ok(self.first(sql, [twin], |row| row.get(0))?.unwrap_or(owner.branch))
    }
}
