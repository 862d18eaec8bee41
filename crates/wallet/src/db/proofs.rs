//! The stored Merkle proofs.

use std::sync::Arc;

use bitcoin::block::Header;
use bitcoin::{MerkleBlock, TxMerkleNode, Txid};
use bloomlight_chain::BlockId;
use rusqlite::Row;

use super::sql::{Columns, Sql, Wire};
use crate::ledger::Record;
use crate::proof::{Inclusion, SharedProof, narrow};
use crate::{Result, Store, StoreError};

/// Reads the block at `place`, if the row has a `header`.
pub(super) fn read_inclusion(
    row: &Row<'_>,
    place: usize,
    header: usize,
) -> rusqlite::Result<Option<Inclusion>> {
    let Some(header) = row.optional_wire::<Header>(header)? else { return Ok(None) };
    let block = BlockId { height: row.get(place)?, hash: header.block_hash() };
    Ok(Some(Inclusion { block, time: header.time }))
}

/// Stores and deletes proofs during one write, so that transactions found together share a row.
#[derive(Debug)]
pub(crate) struct ProofWriter<'a> {
    store: &'a Store,
    /// The proofs stored for the block at hand, with their rows: one for each answer about it.
    block_proofs: Vec<(Arc<SharedProof>, i64)>,
}

impl<'a> ProofWriter<'a> {
    pub(crate) fn new(store: &'a Store) -> Self {
        Self { store, block_proofs: Vec::new() }
    }

    /// Returns the proof's row, which an earlier transaction of the block has usually made.
    pub(crate) fn insert(&mut self, proof: &Arc<SharedProof>) -> Result<i64> {
        self.block_proofs.retain(|(stored, _)| stored.header == proof.header);
        if let Some(&(_, id)) =
            self.block_proofs.iter().find(|(stored, _)| Arc::ptr_eq(stored, proof))
        {
            return Ok(id);
        }
        let sql = "INSERT INTO proofs (header, tree) VALUES (?, ?)";
        let id = self.store.insert(sql, (Wire(proof.header), &proof.tree))?;
        self.block_proofs.push((proof.clone(), id));
        Ok(id)
    }

    /// Deletes the proof of a transaction that is about to lose it, unless another one shares it.
    pub(crate) fn release(&mut self, record: &Record) -> Result<()> {
        if record.inclusion.is_none() {
            return Ok(());
        }
        self.block_proofs.clear();
        let sql = "DELETE FROM proofs WHERE id = (
                       SELECT proof FROM transactions t WHERE id = ? AND NOT EXISTS (
                           SELECT 1 FROM transactions other
                           WHERE other.place = t.place AND other.proof = t.proof AND other.id != t.id))";
        self.store.run(sql, [record.id])
    }
}

/// Where a confirmed transaction and its proof are.
pub(crate) struct Location {
    pub(crate) row: i64,
    pub(crate) root: TxMerkleNode,
    pub(crate) height: u32,
    pub(crate) position: u32,
}

pub(crate) fn locate(store: &Store, txid: Txid) -> Result<Option<Location>> {
    let sql =
        "SELECT proof, header, place, position FROM transactions JOIN proofs p ON p.id = proof
               WHERE txid = ?";
    store.first(sql, [Wire(txid)], |row| {
        let root = row.wire::<Header>(1)?.merkle_root;
        Ok(Location { row: row.get(0)?, root, height: row.get(2)?, position: row.get(3)? })
    })
}

/// The proof that `txid` shares with the transactions that were found with it.
pub(crate) fn shared(store: &Store, txid: Txid) -> Result<Option<MerkleBlock>> {
    let sql = "SELECT header, tree FROM transactions JOIN proofs p ON p.id = proof WHERE txid = ?";
    let read =
        |row: &rusqlite::Row<'_>| Ok(MerkleBlock { header: row.wire(0)?, txn: row.wire(1)? });
    store.first(sql, [Wire(txid)], read)
}

pub(crate) fn proof(store: &Store, txid: Txid) -> Result<Option<MerkleBlock>> {
    let Some(shared) = shared(store, txid)? else { return Ok(None) };
    let damaged = || StoreError::Damaged(format!("the stored proof does not show {txid}"));
    narrow(&shared, txid).map(Some).ok_or_else(damaged)
}
