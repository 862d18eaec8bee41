//! Handing out addresses, each only once and each watched before it is shown.

use std::sync::Arc;

use bitcoin::{Address, Script};

use super::SpendError;
use super::coin::Derivation;
use crate::lookahead::DerivedScripts;
use crate::watches::checked_label;
use crate::{BranchId, Ledger, MAX_GAP, Store, StoreError, WatchId};

/// BIP44's gap limit: most wallets stop looking after this many unused addresses.
pub const COMMON_GAP: u32 = 20;
/// How many addresses are left out after one that was given out elsewhere: by a wallet that keeps to
/// [`COMMON_GAP`], and must still find ours; and at least by a shop, which does not.
const WALLET_MARGIN: u32 = COMMON_GAP / 2;
const SHOP_MARGIN: u32 = 500;
/// A shop's open orders are taken to run this many times as far as its unpaid ones ever have.
const SHOP_FACTOR: u32 = 4;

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
    /// How many were left out before it, since they may have been given out elsewhere.
    pub skipped: u32,
}

impl FreshAddress {
    /// Whether another wallet with the same keys might not find a payment to this address.
    pub fn is_past_common_gap(&self) -> bool {
        self.unused > COMMON_GAP
    }
}

impl Store {
    /// Hands out the next address of `watch`, or else of the wallet or the only descriptor.
    ///
    /// After a restore, that lies beyond those that may have been handed out before.
    pub fn receive(
        &self,
        watch: Option<WatchId>,
        label: Option<&str>,
        now: u64,
    ) -> Result<FreshAddress, SpendError> {
        self.give_address(watch, None, label, now)
    }

    /// As [`Self::receive`], but hands out the address at `index`, and goes on from there.
    ///
    /// If that is beyond those that were looked for, the watch is scanned again.
    pub fn receive_at(
        &self,
        watch: Option<WatchId>,
        index: u32,
        label: Option<&str>,
        now: u64,
    ) -> Result<FreshAddress, SpendError> {
        self.give_address(watch, Some(index), label, now)
    }

    fn give_address(
        &self,
        watch: Option<WatchId>,
        index: Option<u32>,
        label: Option<&str>,
        now: u64,
    ) -> Result<FreshAddress, SpendError> {
        let label = checked_label(label)?;
        let watch = watch.map_or_else(|| self.receiving_watch(), Ok)?;
        let branch = self.receiving_branch(watch)?;
        // A long skip takes many scripts, which are derived without holding the lock.
        let (mut derived, mut ahead) = (DerivedScripts::default(), self.lookahead(branch)?);
        ahead.used = self.next_to_give(branch, index)?.0.index + 1;
        derived.derive(&ahead.branch, ahead.derived..ahead.wanted())?;

        self.write(now, |ledger| {
            let is_new = "SELECT EXISTS (SELECT 1 FROM accounts WHERE watch = ? AND is_new)";
            if index.is_none() && !self.value::<bool>(is_new, [watch])? {
                self.require_scanned(watch)?;
            }
            let (next, skipped) = self.next_to_give(branch, index)?;
            if index.is_some_and(|index| index > ahead.derived) {
                ledger.rescan_watch(watch)?;
            }
            let address = Address::from_script(&next.script()?, self.network())
                .map_err(|_| SpendError::NotRanged(watch))?;
            ledger.hand_out(branch, &next, label, &mut derived)?;
            let last_paid = self.last_paid_below(branch, next.index)?;
            let unused = last_paid.map_or(next.index + 1, |paid| next.index - paid);
            self.note_addresses_given(branch, unused)?;
            Ok(FreshAddress { address, watch, index: next.index, unused, skipped })
        })
    }

    /// The address to give, at `index` if there is one, and how many are left out for safety.
    fn next_to_give(
        &self,
        id: BranchId,
        index: Option<u32>,
    ) -> Result<(Derivation, u32), SpendError> {
        let lookahead = self.lookahead(id)?;
        let at = |index| Derivation { branch: Arc::new(lookahead.branch.clone()), index };
        let first = lookahead.used.max(self.last_pending(id)?.map_or(0, |index| index + 1));
        if let Some(index) = index {
            let least = self.first_unseen(at(lookahead.used))?.index;
            let most = least + MAX_GAP;
            if !(least..=most).contains(&index) {
                return Err(SpendError::SkipTo { least, most });
            }
            return Ok((self.first_unseen(at(index))?, 0));
        }
        let is_copy = self.is_copy_for(id)?;
        let is_given_elsewhere =
            is_copy || first > 0 && !self.was_handed_out(&at(first - 1).script()?)?;
        let margin = match is_given_elsewhere.then(|| self.longest_unpaid_run(id)).transpose()? {
            None => 0,
            Some(..=COMMON_GAP) if !is_copy || self.has_synced_here()? => WALLET_MARGIN,
            Some(run) => SHOP_MARGIN.max(run.saturating_mul(SHOP_FACTOR)),
        };
        // Beyond the look-ahead, nothing says that an address is unpaid.
        let margin = margin.min(lookahead.due().saturating_sub(first + 1));
        Ok((self.first_unseen(at(first + margin))?, margin))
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
        let is_ranged = lookahead.branch.is_ranged();
        let at = |index| Derivation { branch: Arc::new(lookahead.branch), index };
        if is_ranged { self.first_unseen(at(lookahead.used)) } else { Ok(at(0)) }
    }

    /// An overlapping or removed watch may have gone further than this branch knows.
    fn first_unseen(&self, mut next: Derivation) -> Result<Derivation, SpendError> {
        let is_seen = "SELECT EXISTS (SELECT 1 FROM handed_out WHERE script = ?1)
                           OR EXISTS (SELECT 1 FROM outputs WHERE script = ?1)";
        while self.value(is_seen, [next.script()?.as_bytes()])? {
            next.index += 1;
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
        derived: &mut DerivedScripts,
    ) -> Result<(), SpendError> {
        let script = derivation.script()?;
        let sql = "INSERT OR IGNORE INTO handed_out VALUES (?, ?)";
        self.store.run(sql, (script.as_bytes(), label))?;
        Ok(self.use_branch(branch, derivation.index + 1, derived)?)
    }
}
