//! What the store has to spend: which coins are free, and which are taken.

use std::collections::HashSet;
use std::sync::Arc;

use bitcoin::{Amount, OutPoint, TxOut, Txid};

use super::SpendError;
use super::coin::{Coin, Derivation};
use super::owners::StoredBranch;
use crate::ledger::spent_by;
use crate::query::COINBASE_CONFIRMATIONS;
use crate::store::sql::{Columns, Wire};
use crate::{Store, StoreError, WatchId};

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

impl Store {
    pub(super) fn require_scanned(&self, watch: WatchId) -> Result<(), SpendError> {
        let tip = self.tip_height()?.max(self.least_tip());
        let is_scanned = self.watch(watch)?.scanned_height >= Some(tip);
        if is_scanned { Ok(()) } else { Err(SpendError::Unscanned(watch)) }
    }

    /// An output of a stored transaction.
    pub(super) fn output(&self, outpoint: OutPoint) -> Result<Option<TxOut>, StoreError> {
        self.first(
            "SELECT value_sat, script FROM transactions JOIN outputs ON tx = id WHERE txid = ? AND vout = ?",
            (Wire(outpoint.txid), outpoint.vout),
            |row| Ok(TxOut { value: Amount::from_sat(row.unsigned(0)?), script_pubkey: row.script(1)? }),
        )
    }

    /// The coins of `watches` that a new payment may spend.
    pub(super) fn free_coins(&self, watches: &[WatchId]) -> Result<Vec<Coin>, SpendError> {
        let last_mature = i64::from(self.tip_height()?) + 1 - i64::from(COINBASE_CONFIRMATIONS);
        let reserved = self.reserved_coins()?;
        let mut taken = reserved.clone();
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
                        && (coin.is_safe || self.can_have_child(coin.outpoint.txid, &reserved)?)
                    {
                        coins.push(coin);
                    }
                }
            }
        }
        Ok(coins)
    }

    /// Whether a child of `txid` would be relayed, and would not fall to a bump that is out for signing.
    fn can_have_child(&self, txid: Txid, reserved: &HashSet<OutPoint>) -> Result<bool, StoreError> {
        if let Some(parent) = self.record(txid)?
            && spent_by(&parent.transaction).any(|coin| reserved.contains(&coin))
        {
            return Ok(false);
        }
        self.value(
            "WITH RECURSIVE chain (id) AS (
                 SELECT id FROM transactions WHERE txid = ? AND status = 'pending'
                 UNION SELECT t.id FROM chain JOIN inputs i ON i.spender = chain.id
                 JOIN transactions t ON t.txid = i.txid AND t.status = 'pending')
             SELECT count(*) < ? FROM chain",
            (Wire(txid), MAX_UNCONFIRMED_CHAIN),
        )
    }

    /// Whether a confirmed transaction spends one of `coins`.
    pub(super) fn is_any_spent(
        &self,
        coins: impl Iterator<Item = OutPoint>,
    ) -> Result<bool, StoreError> {
        self.has_spender(coins, false)
    }

    /// Whether a confirmed transaction, or a pending one of ours, spends one of `coins`.
    pub(super) fn is_any_taken(
        &self,
        coins: impl Iterator<Item = OutPoint>,
    ) -> Result<bool, StoreError> {
        self.has_spender(coins, true)
    }

    fn has_spender(
        &self,
        coins: impl Iterator<Item = OutPoint>,
        or_own_pending: bool,
    ) -> Result<bool, StoreError> {
        let sql = "SELECT EXISTS (
                       SELECT 1 FROM inputs i JOIN transactions t ON t.id = spender
                       WHERE i.txid = ? AND vout = ?
                         AND (status = 'confirmed' OR ? AND status = 'pending' AND is_own))";
        for OutPoint { txid, vout } in coins {
            if self.value(sql, (Wire(txid), vout, or_own_pending))? {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
