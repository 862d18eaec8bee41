//! Handing out addresses, each only once and each watched before it is shown.

use std::sync::Arc;

use bitcoin::{Address, Script};

use super::SpendError;
use super::coin::Derivation;
use crate::watches::checked_label;
use crate::{BranchId, Ledger, Store, StoreError, WatchId};

/// BIP44's gap limit: most wallets stop looking after this many unused addresses.
pub const COMMON_GAP: u32 = 20;

/// An address that was never handed out or paid before.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct FreshAddress {
    /// The address.
    pub address: Address,
    /// The watch that it belongs to.
    pub watch: WatchId,
    /// Its index in the receiving branch.
    pub index: u32,
    /// How many addresses in a row are now unpaid, counting this one.
    pub unused: u32,
}

impl FreshAddress {
    /// Whether another wallet with the same keys might not find a payment to this address.
    pub fn is_past_common_gap(&self) -> bool {
        self.unused > COMMON_GAP
    }
}

impl Store {
    /// Hands out the next address of `watch`, or else of the wallet or the only descriptor.
    pub fn receive(
        &self,
        watch: Option<WatchId>,
        label: Option<&str>,
        now: u64,
    ) -> Result<FreshAddress, SpendError> {
        let label = checked_label(label)?;
        self.write(now, |ledger| {
            let watch = watch.map_or_else(|| self.receiving_watch(), Ok)?;
            let branch = self.receiving_branch(watch)?;
            let is_new = "SELECT EXISTS (SELECT 1 FROM accounts WHERE watch = ? AND is_new)";
            if !self.value::<bool>(is_new, [watch])? {
                self.require_scanned(watch)?;
            }
            let next = self.next_unused(branch)?;
            let address = Address::from_script(&next.script()?, self.network())
                .map_err(|_| SpendError::NotRanged(watch))?;
            ledger.hand_out(branch, &next, label)?;
            let last_paid: Option<u32> = self.first(
                "SELECT child FROM scripts s WHERE watch = ? AND branch = ? AND child < ?
                     AND EXISTS (SELECT 1 FROM outputs WHERE script = s.script)
                 ORDER BY child DESC",
                (watch, branch, next.index),
                |row| row.get(0),
            )?;
            let unused = last_paid.map_or(next.index + 1, |paid| next.index - paid);
            Ok(FreshAddress { address, watch, index: next.index, unused })
        })
    }

    /// Whether `script` was unused when it was handed out here, as an address or as change.
    pub fn was_handed_out(&self, script: &Script) -> Result<bool, StoreError> {
        self.value("SELECT EXISTS (SELECT 1 FROM handed_out WHERE script = ?)", [script.as_bytes()])
    }

    fn receiving_watch(&self) -> Result<WatchId, SpendError> {
        if let Some(main) = self.accounts()?.first() {
            return Ok(*main);
        }
        let sql = "SELECT DISTINCT watch FROM branches WHERE NOT is_change LIMIT 2";
        match self.all(sql, [], |row| row.get(0))?[..] {
            [] => Err(SpendError::NoWallet),
            [watch] => Ok(watch),
            _ => Err(SpendError::ChooseWatch),
        }
    }

    fn receiving_branch(&self, watch: WatchId) -> Result<BranchId, SpendError> {
        let mut branches = self.branches_of(watch)?;
        branches.retain(|stored| !stored.is_change && stored.branch.is_ranged());
        let first = branches.first().ok_or(SpendError::NotRanged(watch))?;
        if branches.iter().any(|other| other.script_type() != first.script_type()) {
            return Err(SpendError::UnknownScriptType(watch));
        }
        Ok(first.id)
    }

    /// The next script of a branch that nobody has seen; an unranged branch has only its one.
    pub(super) fn next_unused(&self, id: BranchId) -> Result<Derivation, SpendError> {
        let lookahead = self.lookahead(id)?;
        let mut next = Derivation { branch: Arc::new(lookahead.branch), index: 0 };
        if next.branch.is_ranged() {
            next.index = lookahead.used;
            // An overlapping or removed watch may have gone further than this branch knows.
            let is_seen = "SELECT EXISTS (SELECT 1 FROM handed_out WHERE script = ?1)
                               OR EXISTS (SELECT 1 FROM outputs WHERE script = ?1)";
            while self.value(is_seen, [next.script()?.as_bytes()])? {
                next.index += 1;
            }
        }
        Ok(next)
    }
}

impl Ledger<'_> {
    /// Notes that a script has left here, and watches far enough beyond it.
    pub(super) fn hand_out(
        &mut self,
        branch: BranchId,
        derivation: &Derivation,
        label: Option<&str>,
    ) -> Result<(), SpendError> {
        let script = derivation.script()?;
        let sql = "INSERT OR IGNORE INTO handed_out VALUES (?, ?)";
        self.store.run(sql, (script.as_bytes(), label))?;
        Ok(self.use_branch(branch, derivation.index + 1)?)
    }
}
