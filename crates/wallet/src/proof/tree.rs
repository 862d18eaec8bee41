//! The verified part of a block's Merkle tree.

use bitcoin::consensus::{deserialize, serialize};
use bitcoin::hashes::Hash;
use bitcoin::{MerkleBlock, Transaction, TxMerkleNode, Txid};
use bitcoin_hashes::sha256d;

use super::ProofError;

/// The most transactions that fit in a block: its weight limit over the least weight of one.
pub(super) const MAX_TRANSACTIONS: u32 = 16_666;

#[derive(Debug)]
pub(super) struct Tree {
    width: u32,
    /// The known nodes by level, leaves first, each level in order of position.
    levels: Vec<Vec<(u32, TxMerkleNode)>>,
}

impl Tree {
    /// Verifies a BIP37 partial tree, and returns it with the position and txid of each match.
    pub(super) fn from_partial(
        proof: &MerkleBlock,
    ) -> Result<(Self, Vec<(u32, Txid)>), ProofError> {
        let walk = Walk::over(proof)?;
        if walk.is_ambiguous { Err(ProofError::Ambiguous) } else { Ok((walk.tree, walk.matches)) }
    }

    /// Narrows a proof that we stored to the one that marks only `txid`, if that is among its own.
    ///
    /// It may be ambiguous, if it was the whole block that settled the matter.
    pub(super) fn narrow(proof: &MerkleBlock, txid: Txid) -> Option<Vec<u8>> {
        let Walk { tree, matches, .. } = Walk::over(proof).ok()?;
        let (position, _) = matches.into_iter().find(|found| found.1 == txid)?;
        Some(tree.encode_marking(&[position]))
    }

    /// The tree of a proof that we stored.
    pub(super) fn from_stored(proof: &MerkleBlock) -> Option<Self> {
        Some(Walk::over(proof).ok()?.tree)
    }

    /// The nodes that the leaf at `position` is paired with, deepest first, if that leaf is `txid`.
    pub(super) fn siblings(&self, position: u32, txid: Txid) -> Option<Vec<TxMerkleNode>> {
        let node = |level: usize, at: u32| {
            let nodes = self.levels.get(level)?;
            Some(nodes[nodes.binary_search_by_key(&at, |node| node.0).ok()?].1)
        };
        node(0, position).filter(|leaf| leaf.to_raw_hash() == txid.to_raw_hash())?;
        // A last odd node is paired with itself.
        let sibling = |level| node(level, ((position >> level) ^ 1).min(self.width_at(level) - 1));
        (0..self.depth()).map(sibling).collect()
    }

    pub(super) fn nodes(&self) -> usize {
        self.levels.iter().map(Vec::len).sum()
    }

    /// Builds the whole tree over `txids` and checks it against `root`.
    pub(super) fn from_leaves(txids: &[Txid], root: TxMerkleNode) -> Result<Self, ProofError> {
        let mut tree = Self { width: txids.len() as u32, levels: Vec::new() };
        let mut level: Vec<_> = txids.iter().map(|txid| txid.to_byte_array()).collect();
        loop {
            let nodes = level.iter().copied().map(TxMerkleNode::from_byte_array);
            tree.levels.push((0..).zip(nodes).collect());
            if level.len() <= 1 {
                break;
            }
            let (pairs, odd) = level.as_chunks::<2>();
            if pairs.iter().any(|[left, right]| left == right) {
                return Err(ProofError::DuplicateLeaf);
            }
            level.extend(odd.first().copied());
            let mut parents = vec![[0; 32]; level.len() / 2];
            sha256d::Hash::hash_64_many(&mut parents, level.as_flattened().as_chunks().0);
            level = parents;
        }
        if level == [root.to_byte_array()] { Ok(tree) } else { Err(ProofError::WrongRoot) }
    }

    pub(super) fn width(&self) -> u32 {
        self.width
    }

    /// The id at `position` in a tree that was built from all its leaves.
    pub(super) fn txid_at(&self, position: u32) -> Txid {
        self.levels[0][position as usize].1.to_raw_hash().into()
    }

    /// Encodes the partial tree that marks the verified leaves at `positions`, which are in order.
    pub(super) fn encode_marking(&self, positions: &[u32]) -> Vec<u8> {
        let (mut flags, mut hashes) = (Vec::new(), Vec::new());
        self.describe(self.depth(), 0, positions, &mut flags, &mut hashes);
        let pack = |bits: &[bool]| bits.iter().rfold(0, |byte, &bit| byte << 1 | u8::from(bit));
        serialize(&(self.width, hashes, flags.chunks(8).map(pack).collect::<Vec<u8>>()))
    }

    /// `marked` are the positions to mark beneath the node at `level` and `at`.
    fn describe(
        &self,
        level: usize,
        at: u32,
        marked: &[u32],
        flags: &mut Vec<bool>,
        hashes: &mut Vec<TxMerkleNode>,
    ) {
        flags.push(!marked.is_empty());
        if level == 0 || marked.is_empty() {
            let nodes = &self.levels[level];
            hashes.push(nodes[nodes.partition_point(|node| node.0 < at)].1);
            return;
        }
        let (left, right) = (2 * at, 2 * at + 1);
        let middle = marked.partition_point(|&leaf| leaf >> (level - 1) == left);
        self.describe(level - 1, left, &marked[..middle], flags, hashes);
        if right < self.width_at(level - 1) {
            self.describe(level - 1, right, &marked[middle..], flags, hashes);
        }
    }

    fn depth(&self) -> usize {
        self.width.next_power_of_two().ilog2() as usize
    }

    fn width_at(&self, level: usize) -> u32 {
        self.width.div_ceil(1 << level)
    }
}

/// A depth-first pass over a partial tree.
struct Walk<'a> {
    tree: Tree,
    flags: std::slice::Iter<'a, bool>,
    hashes: std::slice::Iter<'a, TxMerkleNode>,
    matches: Vec<(u32, Txid)>,
    is_ambiguous: bool,
}

impl<'a> Walk<'a> {
    fn over(proof: &'a MerkleBlock) -> Result<Self, ProofError> {
        let width = proof.txn.num_transactions();
        if !(1..=MAX_TRANSACTIONS).contains(&width) {
            return Err(ProofError::Malformed);
        }
        let mut walk = Self {
            tree: Tree { width, levels: Vec::new() },
            flags: proof.txn.bits().iter(),
            hashes: proof.txn.hashes().iter(),
            matches: Vec::new(),
            is_ambiguous: false,
        };
        let root = walk.node(walk.tree.depth(), 0)?;
        // Flags come in whole bytes, so up to seven are padding.
        if walk.hashes.len() > 0 || walk.flags.len() >= 8 {
            Err(ProofError::Malformed)
        } else if root != proof.header.merkle_root {
            Err(ProofError::WrongRoot)
        } else {
            Ok(walk)
        }
    }

    fn node(&mut self, level: usize, position: u32) -> Result<TxMerkleNode, ProofError> {
        let is_flagged = *self.flags.next().ok_or(ProofError::Malformed)?;
        // Most answers match nothing, and then no node is worth keeping.
        if is_flagged && self.tree.levels.is_empty() {
            self.tree.levels.resize(level + 1, Vec::new());
        }
        let hash = if level > 0 && is_flagged {
            let left = self.node(level - 1, 2 * position)?;
            let has_right = 2 * position + 1 < self.tree.width_at(level - 1);
            let right = has_right.then(|| self.node(level - 1, 2 * position + 1)).transpose()?;
            let children = join(left, right)?;
            self.is_ambiguous |= parses_as_transaction(&children);
            TxMerkleNode::hash(&children)
        } else {
            *self.hashes.next().ok_or(ProofError::Malformed)?
        };
        if level == 0 && is_flagged {
            self.matches.push((position, Txid::from(hash.to_raw_hash())));
        }
        if let Some(nodes) = self.tree.levels.get_mut(level) {
            nodes.push((position, hash));
        }
        Ok(hash)
    }
}

/// The bytes that hash to a parent. A last odd node pairs with itself; no other may.
fn join(left: TxMerkleNode, right: Option<TxMerkleNode>) -> Result<[u8; 64], ProofError> {
    if right == Some(left) {
        return Err(ProofError::DuplicateLeaf);
    }
    let mut children = [0; 64];
    children[..32].copy_from_slice(left.as_ref());
    children[32..].copy_from_slice(right.unwrap_or(left).as_ref());
    Ok(children)
}

fn parses_as_transaction(bytes: &[u8; 64]) -> bool {
    // The input count follows the version, and exactly one input fits.
    bytes[4] == 1 && deserialize::<Transaction>(bytes).is_ok()
}
