//! What the store has to spend: whose coins, which of them are free, and where their change goes.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use bitcoin::{Amount, OutPoint, Script, Transaction, TxOut, Txid};
use miniscript::descriptor::DescriptorType;

use super::{Coin, Derivation, SpendError};
use crate::input::Branch;
use crate::ledger::spent_by;
use crate::store::sql::{Columns, Wire};
use crate::{BranchId, COINBASE_CONFIRMATIONS, Store, StoreError, TxStatus, WatchId};

/// Core's `-limitancestorcount`, which counts the new transaction too.
const MAX_UNCONFIRMED_CHAIN: u32 = 25;

/// The unspent outputs of a branch that are mature and not spent by a transaction of ours.
///
/// An unconfirmed one counts if we made it from our own coins and it has no rival, as in Core.
/// A peer's word that a coin is spent locks nothing, but makes it the last resort.
const FREE_COINS: &str = "
    SELECT t.txid, o.vout, o.value_sat, o.script, s.child, o.height IS NOT NULL AND NOT EXISTS (
        SELECT 1 FROM inputs i JOIN transactions x ON x.id = i.spender
        WHERE i.txid = t.txid AND i.vout = o.vout AND x.status = 'pending')
    FROM scripts s CROSS JOIN outputs o ON o.script = s.script AND o.spent_height IS NULL
    JOIN transactions t ON t.id = o.tx
    WHERE s.watch = ?1 AND s.branch = ?2
      AND NOT EXISTS (
        SELECT 1 FROM inputs i JOIN transactions x ON x.id = i.spender
        WHERE i.txid = t.txid AND i.vout = o.vout AND x.status = 'pending' AND x.is_own)
      AND iif(o.height IS NOT NULL, NOT t.is_coinbase OR o.height <= ?3,
        t.status = 'pending' AND t.is_own AND NOT EXISTS (
          SELECT 1 FROM inputs i WHERE i.spender = t.id AND (
            EXISTS (SELECT 1 FROM inputs r WHERE r.txid = i.txid AND r.vout = i.vout AND r.spender != t.id)
            OR NOT EXISTS (SELECT 1 FROM transactions p JOIN outputs ON tx = p.id
                           WHERE p.txid = i.txid AND outputs.vout = i.vout))))";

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
    pub(super) is_account: bool,
}

/// A PSBT that left here unsigned.
pub(super) struct Export {
    pub(super) txid: Txid,
    pub(super) transaction: Transaction,
    pub(super) is_released: bool,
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

    pub(super) fn require_scanned(&self, watch: WatchId) -> Result<(), SpendError> {
        let tip = self.tip_height()?.max(self.least_tip());
        let is_scanned = self.watch(watch)?.scanned_height >= Some(tip);
        if is_scanned { Ok(()) } else { Err(SpendError::Unscanned(watch)) }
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

    /// An output of a stored transaction.
    pub(super) fn output(&self, outpoint: OutPoint) -> Result<Option<TxOut>, StoreError> {
        self.first(
            "SELECT value_sat, script FROM transactions JOIN outputs ON tx = id WHERE txid = ? AND vout = ?",
            (Wire(outpoint.txid), outpoint.vout),
            |row| Ok(TxOut { value: Amount::from_sat(row.unsigned(0)?), script_pubkey: row.script(1)? }),
        )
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

    /// The coins of `watches` that a new payment may spend.
    pub(super) fn free_coins(&self, watches: &[WatchId]) -> Result<Vec<Coin>, SpendError> {
        let last_mature = i64::from(self.tip_height()?) + 1 - i64::from(COINBASE_CONFIRMATIONS);
        let mut taken = self.reserved()?;
        let mut coins = Vec::new();
        for &watch in watches {
            let branches = self.branches_of(watch)?;
            self.require_scanned(watch)?;
            for StoredBranch { id, branch, .. } in branches {
                let found = self.all(FREE_COINS, (watch, id, last_mature), |row| {
                    let value = Amount::from_sat(row.unsigned(2)?);
                    Ok(Coin {
                        outpoint: OutPoint { txid: row.wire(0)?, vout: row.get(1)? },
                        output: TxOut { value, script_pubkey: row.script(3)? },
                        derivation: Derivation { branch: Arc::clone(&branch), index: row.get(4)? },
                        is_safe: row.get(5)?,
                    })
                })?;
                for coin in found {
                    if taken.insert(coin.outpoint)
                        && (coin.is_safe || self.can_have_child(coin.outpoint.txid)?)
                    {
                        coins.push(coin);
                    }
                }
            }
        }
        Ok(coins)
    }

    fn can_have_child(&self, txid: Txid) -> Result<bool, StoreError> {
        self.value(
            "WITH RECURSIVE chain (id) AS (
                 SELECT id FROM transactions WHERE txid = ? AND status = 'pending'
                 UNION SELECT t.id FROM chain JOIN inputs i ON i.spender = chain.id
                 JOIN transactions t ON t.txid = i.txid AND t.status = 'pending')
             SELECT count(*) < ? FROM chain",
            (Wire(txid), MAX_UNCONFIRMED_CHAIN),
        )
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

    /// Each export, and whether a confirmed transaction has yet to spend any of its inputs.
    pub(super) fn exports(&self) -> Result<Vec<(Export, bool)>, StoreError> {
        let sql = "SELECT txid, exported, is_released FROM payments WHERE exported IS NOT NULL";
        let exports = self.all(sql, [], |row| {
            Ok(Export { txid: row.wire(0)?, transaction: row.wire(1)?, is_released: row.get(2)? })
        })?;
        let with_state = |export: Export| {
            let is_open = !self.has_spender(spent_by(&export.transaction), false)?;
            Ok((export, is_open))
        };
        exports.into_iter().map(with_state).collect()
    }

    /// The exports that reserve their inputs.
    pub(super) fn reserving_exports(&self) -> Result<impl Iterator<Item = Export>, StoreError> {
        let exports = self.exports()?.into_iter();
        Ok(exports.filter(|(export, is_open)| *is_open && !export.is_released).map(|(e, _)| e))
    }

    fn reserved(&self) -> Result<HashSet<OutPoint>, StoreError> {
        let inputs = self.reserving_exports()?.flat_map(|export| export.transaction.input);
        Ok(inputs.map(|input| input.previous_output).collect())
    }

    /// Whether one of `coins` is spent by a confirmed transaction or, if asked, a pending one of ours.
    pub(super) fn has_spender(
        &self,
        coins: impl Iterator<Item = OutPoint>,
        or_own: bool,
    ) -> Result<bool, StoreError> {
        let sql = "SELECT EXISTS (SELECT 1 FROM inputs i JOIN transactions t ON t.id = spender
                   WHERE i.txid = ? AND vout = ? AND (status = ? OR ? AND status = ? AND is_own))";
        for OutPoint { txid, vout } in coins {
            if self
                .value(sql, (Wire(txid), vout, TxStatus::Confirmed, or_own, TxStatus::Pending))?
            {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
