//! The ledger by script, as the network sees it: what is in a block or in the mempools.
//!
//! Queued, replaced and dropped transactions are left out, since the network does not have them.

use std::collections::HashMap;

use bitcoin::block::Header;
use bitcoin::{Amount, Script, ScriptBuf, Transaction, Txid};

use super::sql::{Columns, Sql, Wire};
use super::{changed, payments, scripts};
use crate::ledger::PENDING_PLACE;
use crate::spend::Cost;
use crate::{Result, Revision, Store};

/// The condition that the network has the transaction `t`.
const IS_PUBLIC: &str =
    "(t.status = 'confirmed' OR t.status = 'pending' AND (t.is_accepted OR NOT t.is_local))";

/// Where the network has a transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Place {
    /// In the best chain.
    Block {
        /// The block's height.
        height: u32,
        /// Its index there.
        position: u32,
    },
    /// In the mempools.
    Mempool {
        /// Whether a parent that touches the wallet is there too. Of any other we cannot tell, since
        /// a node that is asked for a parent also sends one from its newest block.
        has_pending_parent: bool,
        /// Its fee, if all that it spends is stored.
        fee: Option<Amount>,
    },
}

/// A transaction that the network has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Placed {
    /// Its id.
    pub txid: Txid,
    /// Where it is.
    pub place: Place,
}

/// An output that pays a script.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ScriptOutput {
    /// The transaction that has it.
    pub funding: Placed,
    /// Its index there.
    pub vout: u32,
    /// Its amount.
    pub value: Amount,
    /// The transaction that spends it.
    pub spend: Option<Placed>,
}

/// The whole of a transaction that the network has.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PublicTransaction {
    /// It lacks its witnesses if it came from a peer.
    pub transaction: Transaction,
    /// The height and header of its block, if it is confirmed.
    pub block: Option<(u32, Header)>,
}

/// How much of a script's history is known.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extent {
    /// Nothing, because no watch holds it.
    Unwatched,
    /// Only what followed a wait for a payment to it.
    Partial,
    /// All from its birthday up to this height, once its scan has started.
    UpTo(Option<u32>),
}

/// Reads a [`Store`] as an address index.
#[derive(Clone, Copy, Debug)]
pub struct ScriptIndex<'a>(&'a Store);

impl<'a> ScriptIndex<'a> {
    /// Reads `store`. Calls agree with each other only within one [`Store::snapshot`].
    pub fn new(store: &'a Store) -> Self {
        Self(store)
    }

    /// Visits the scripts that were stored after `cursor`, which starts at zero, and moves it on.
    pub fn visit_new_scripts(
        self,
        cursor: &mut i64,
        mut visit: impl FnMut(ScriptBuf),
    ) -> Result<()> {
        scripts::for_each_after(self.0, *cursor, |stored| {
            *cursor = stored.id;
            visit(stored.script);
            Ok(())
        })
    }

    /// How much of the history of `script` is known. Any watch that is behind may find more of it.
    pub fn extent(self, script: &Script) -> Result<Extent> {
        let sql = "SELECT is_provisional, scans.height
                   FROM scripts s JOIN watches w ON w.id = s.watch JOIN scans ON scans.id = w.scan
                   WHERE s.script = ? ORDER BY is_provisional, scans.height";
        let read = |row: &rusqlite::Row<'_>| {
            Ok(if row.get(0)? { Extent::Partial } else { Extent::UpTo(row.get(1)?) })
        };
        Ok(self.0.first(sql, [script.as_bytes()], read)?.unwrap_or(Extent::Unwatched))
    }

    /// Whether a block spends a coin of `script` that was not found, and an earlier birthday could find it.
    pub fn starts_too_late(self, script: &Script) -> Result<bool> {
        let sql = "SELECT EXISTS (
                       SELECT 1 FROM unknown_coins u CROSS JOIN transactions t ON t.id = spender
                       WHERE u.script = ?1 AND t.status = 'confirmed')
                   AND NOT EXISTS (
                       SELECT 1 FROM scripts s JOIN watches w ON w.id = s.watch
                       WHERE s.script = ?1 AND birthday_height = 0)";
        self.0.value(sql, [script.as_bytes()])
    }

    /// The outputs that pay `script`, in no order.
    pub fn outputs(self, script: &Script) -> Result<Vec<ScriptOutput>> {
        let sql = format!(
            "SELECT o.vout, o.value_sat, t.txid, t.place, t.position, s.txid, s.place, s.position
             FROM outputs o CROSS JOIN transactions t ON t.id = o.tx
             LEFT JOIN transactions s ON s.id = (
                 SELECT spender FROM inputs i
                 WHERE i.txid = t.txid AND i.vout = o.vout
                     AND EXISTS (SELECT 1 FROM transactions t WHERE t.id = spender AND {IS_PUBLIC}))
             WHERE o.script = ? AND {IS_PUBLIC}"
        );
        let rows = self.0.all(&sql, [script.as_bytes()], |row| {
            let located = |first| -> rusqlite::Result<_> {
                Ok((row.wire(first)?, row.get(first + 1)?, row.get(first + 2)?))
            };
            let spend = row.optional_wire::<Txid>(5)?.map(|_| located(5)).transpose()?;
            Ok((row.get(0)?, row.amount(1)?, located(2)?, spend))
        })?;
        let mut pending = HashMap::new();
        let mut placed = |(txid, height, position)| -> Result<_> {
            let place = match pending.get(&txid) {
                _ if height != PENDING_PLACE => Place::Block { height, position },
                Some(&place) => place,
                None => *pending.entry(txid).or_insert(self.place_in_mempool(txid)?),
            };
            Ok(Placed { txid, place })
        };
        let output = |(vout, value, funding, spend): (_, _, _, Option<_>)| {
            let spend = spend.map(&mut placed).transpose()?;
            Ok(ScriptOutput { funding: placed(funding)?, vout, value, spend })
        };
        rows.into_iter().map(output).collect()
    }

    fn place_in_mempool(self, txid: Txid) -> Result<Place> {
        let sql = "SELECT raw, EXISTS (
                       SELECT 1 FROM inputs i CROSS JOIN transactions p ON p.txid = i.txid
                       WHERE i.spender = t.id AND p.status = 'pending' AND p.affects_wallet)
                   FROM transactions t WHERE txid = ?";
        let row = self.0.first(sql, [Wire(txid)], |row| Ok((row.wire(0)?, row.get(1)?)))?;
        let (transaction, has_pending_parent) = row.ok_or(rusqlite::Error::QueryReturnedNoRows)?;
        let spent = payments::spent_outputs(self.0, &transaction)?;
        let fee = spent.and_then(|spent| Cost::of(&transaction, &spent)).map(|cost| cost.fee);
        Ok(Place::Mempool { has_pending_parent, fee })
    }

    /// A stored transaction, if the network has it.
    pub fn transaction(self, txid: Txid) -> Result<Option<PublicTransaction>> {
        let sql = format!(
            "SELECT raw, place, (SELECT header FROM proofs WHERE id = proof)
             FROM transactions t WHERE txid = ? AND {IS_PUBLIC}"
        );
        self.0.first(&sql, [Wire(txid)], |row| {
            let block = Some(row.get(1)?).zip(row.optional_wire(2)?);
            Ok(PublicTransaction { transaction: row.wire(0)?, block })
        })
    }

    /// The scripts whose outputs may have changed since `revision`, or `None` if any may have.
    pub fn changed_since(self, revision: Revision) -> Result<Option<Vec<ScriptBuf>>> {
        let Some(txids) = changed::since(self.0, revision)? else { return Ok(None) };
        // A child's place says whether its parents are pending.
        let sql = "WITH touched (id) AS (
                       SELECT id FROM transactions WHERE txid = ?1
                       UNION SELECT spender FROM inputs WHERE txid = ?1)
                   SELECT script FROM touched CROSS JOIN outputs ON tx = touched.id
                   UNION SELECT script FROM touched CROSS JOIN inputs i ON i.spender = touched.id
                   CROSS JOIN transactions p ON p.txid = i.txid
                   CROSS JOIN outputs o ON o.tx = p.id AND o.vout = i.vout";
        let mut scripts = Vec::new();
        for txid in txids {
            scripts.extend(self.0.all(sql, [Wire(txid)], |row| row.script(0))?);
        }
        Ok(Some(scripts))
    }
}
