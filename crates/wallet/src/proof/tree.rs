//! The verified part of a block's Merkle tree.

use bitcoin::consensus::deserialize;
use bitcoin::hashes::Hash;
use bitcoin::{MerkleBlock, Transaction, TxMerkleNode, Txid};

use super::{ProofError, append};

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
        let width = proof.txn.num_transactions();
        if !(1..=MAX_TRANSACTIONS).contains(&width) {
            return Err(ProofError::Malformed);
        }
        let mut walk = Walk {
            tree: Self { width, levels: Vec::new() },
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
        } else if walk.is_ambiguous {
            Err(ProofError::Ambiguous)
        } else {
            Ok((walk.tree, walk.matches))
        }
    }

    /// Builds the whole tree over `txids` and checks it against `root`.
    pub(super) fn from_leaves(
        txids: impl Iterator<Item = Txid>,
        root: TxMerkleNode,
    ) -> Result<Self, ProofError> {
        let mut level: Vec<_> =
            (0..).zip(txids.map(|txid| TxMerkleNode::from(txid.to_raw_hash()))).collect();
        let mut tree = Self { width: level.len() as u32, levels: Vec::new() };
        while level.len() > 1 {
            let parent = |(position, pair): (u32, &[(u32, TxMerkleNode)])| {
                Ok((
                    position,
                    TxMerkleNode::hash(&join(pair[0].1, pair.get(1).map(|right| right.1))?),
                ))
            };
            let parents = (0..).zip(level.chunks(2)).map(parent).collect::<Result<_, _>>()?;
            tree.levels.push(std::mem::replace(&mut level, parents));
        }
        if level != [(0, root)] {
            return Err(ProofError::WrongRoot);
        }
        tree.levels.push(level);
        Ok(tree)
    }

    pub(super) fn width(&self) -> u32 {
        self.width
    }

    /// The id at `position` in a tree that was built from all its leaves.
    pub(super) fn txid_at(&self, position: u32) -> Txid {
        self.levels[0][position as usize].1.to_raw_hash().into()
    }

    /// Appends the partial tree that marks the verified leaf at `position` and nothing else.
    pub(super) fn write_proof_of(&self, position: u32, bytes: &mut Vec<u8>) {
        let mut flags = Vec::with_capacity(2 * self.depth() + 1);
        let mut hashes = Vec::with_capacity(self.depth() + 1);
        self.describe(self.depth(), 0, position, &mut flags, &mut hashes);
        let pack = |bits: &[bool]| bits.iter().rfold(0, |byte, &bit| byte << 1 | u8::from(bit));
        bytes.reserve_exact(size_of_val(&hashes[..]) + 16);
        append(bytes, &self.width);
        append(bytes, &hashes);
        append(bytes, &flags.chunks(8).map(pack).collect::<Vec<u8>>());
    }

    fn describe(
        &self,
        level: usize,
        at: u32,
        leaf: u32,
        flags: &mut Vec<bool>,
        hashes: &mut Vec<TxMerkleNode>,
    ) {
        let is_above_leaf = leaf >> level == at;
        flags.push(is_above_leaf);
        if level == 0 || !is_above_leaf {
            let nodes = &self.levels[level];
            hashes.push(nodes[nodes.partition_point(|node| node.0 < at)].1);
            return;
        }
        for child in (2 * at..=2 * at + 1).filter(|&child| child < self.width_at(level - 1)) {
            self.describe(level - 1, child, leaf, flags, hashes);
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

impl Walk<'_> {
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
