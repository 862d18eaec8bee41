//! Merkle branches, the form of proof that Electrum's protocol uses.

use std::collections::HashMap;

use bitcoin::{TxMerkleNode, Txid};

use super::tree::Tree;
use crate::{Result, Store, StoreError, db};

/// About 20 MB of them.
const MAX_NODES: usize = 400_000;

/// The path from a confirmed transaction to its block's Merkle root.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MerkleBranch {
    /// The block's height.
    pub height: u32,
    /// The transaction's index there.
    pub position: u32,
    /// The hashes that it is paired with, deepest first.
    pub siblings: Vec<TxMerkleNode>,
}

/// Reads branches from the stored proofs. A proof that many transactions share is hashed once.
#[derive(Debug, Default)]
pub struct MerkleBranches {
    /// By the proof's row and root, since a row can be used again after a reorg.
    trees: HashMap<(i64, TxMerkleNode), Tree>,
    nodes: usize,
}

impl MerkleBranches {
    /// The branch of `txid`, if it is confirmed.
    pub fn read(&mut self, store: &Store, txid: Txid) -> Result<Option<MerkleBranch>> {
        store.snapshot(|| {
            let Some(at) = db::proofs::locate(store, txid)? else { return Ok(None) };
            let (key, height, position) = ((at.row, at.root), at.height, at.position);
            let branch = |tree: &Tree| {
                Some(MerkleBranch { height, position, siblings: tree.siblings(position, txid)? })
            };
            if let Some(known) = self.trees.get(&key).and_then(branch) {
                return Ok(Some(known));
            }
            let damaged = || StoreError::Damaged(format!("the stored proof does not show {txid}"));
            let tree = db::proofs::shared(store, txid)?.as_ref().and_then(Tree::from_stored);
            let tree = tree.ok_or_else(damaged)?;
            let found = branch(&tree).ok_or_else(damaged)?;
            if self.nodes > MAX_NODES {
                *self = Self::default();
            }
            self.nodes += tree.nodes();
            self.trees.insert(key, tree);
            Ok(Some(found))
        })
    }
}
