//! Merkle proofs: the only way for a transaction to count as confirmed.
//!
//! A [`ProvenTransaction`] comes from a [`ProvenBlock`] alone, and that from verification alone.

mod tree;

use bitcoin::block::Header;
use bitcoin::consensus::{self, Decodable, Encodable};
use bitcoin::{Block, MerkleBlock, Transaction, Txid};
use bloomlight_chain::BlockId;

use self::tree::Tree;

/// Why a proof shows nothing.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ProofError {
    /// The header is not that of the block in question.
    #[error("the proof is for another block")]
    WrongBlock,
    /// The counts, flags and hashes do not describe a tree.
    #[error("the proof's Merkle tree is malformed")]
    Malformed,
    /// Trailing transactions were repeated, which keeps the root (CVE-2012-2459).
    #[error("the proof repeats a transaction to imitate another tree")]
    DuplicateLeaf,
    /// The tree does not hash to the header's root.
    #[error("the proof does not lead to its block's Merkle root")]
    WrongRoot,
    /// Some 64 bytes could be either a transaction or an inner node (CVE-2017-12842).
    #[error(
        "the proof has a node that is also a 64-byte transaction, so only the whole block can tell"
    )]
    Ambiguous,
    /// A transaction that the proof names did not come with it.
    #[error("the proof names transaction {0}, which was not sent")]
    MissingTransaction(Txid),
}

impl ProofError {
    /// Whether an honest peer can cause this, in which case the whole block settles the matter.
    pub fn needs_whole_block(&self) -> bool {
        matches!(self, Self::Ambiguous | Self::MissingTransaction(_))
    }
}

/// The txids that `proof` ties to its own header. The caller must find that header in the chain.
pub fn proven_txids(proof: &MerkleBlock) -> Result<Vec<Txid>, ProofError> {
    Ok(Tree::from_partial(proof)?.1.into_iter().map(|(_, txid)| txid).collect())
}

/// Transactions shown to be in a block of the best chain.
#[derive(Debug)]
pub struct ProvenBlock {
    id: BlockId,
    header: Header,
    tree: Tree,
    leaves: Vec<Leaf>,
}

/// One transaction of a [`ProvenBlock`].
#[derive(Debug)]
pub(crate) struct Leaf {
    position: u32,
    pub(crate) txid: Txid,
    pub(crate) transaction: Transaction,
}

impl ProvenBlock {
    /// Verifies a `merkleblock` and its transactions against `id`, a block of the best chain.
    pub fn from_filtered(
        id: BlockId,
        proof: &MerkleBlock,
        transactions: Vec<Transaction>,
    ) -> Result<Self, ProofError> {
        if proof.header.block_hash() != id.hash {
            return Err(ProofError::WrongBlock);
        }
        let (tree, matched) = Tree::from_partial(proof)?;
        let mut sent: std::collections::BTreeMap<_, _> = transactions
            .into_iter()
            .map(|transaction| (transaction.compute_txid(), transaction))
            .collect();
        let leaves = matched
            .into_iter()
            .map(|(position, txid)| match sent.remove(&txid) {
                None => Err(ProofError::MissingTransaction(txid)),
                Some(transaction) if transaction.base_size() == 64 => Err(ProofError::Ambiguous),
                Some(transaction) => Ok(Leaf { position, txid, transaction }),
            })
            .collect::<Result<_, _>>()?;
        Ok(Self { id, header: proof.header, tree, leaves })
    }

    /// Verifies a whole block against `id`, a block of the best chain.
    pub fn from_whole(id: BlockId, block: Block) -> Result<Self, ProofError> {
        if block.block_hash() != id.hash {
            return Err(ProofError::WrongBlock);
        }
        // A real coinbase in first place fixes the tree's depth, so 64-byte transactions are harmless.
        if !block.txdata.first().is_some_and(Transaction::is_coinbase) {
            return Err(ProofError::Malformed);
        }
        let leaves: Vec<_> = (0..)
            .zip(block.txdata)
            .map(|(position, transaction)| Leaf {
                position,
                txid: transaction.compute_txid(),
                transaction,
            })
            .collect();
        let tree =
            Tree::from_leaves(leaves.iter().map(|leaf| leaf.txid), block.header.merkle_root)?;
        Ok(Self { id, header: block.header, tree, leaves })
    }

    /// The block's height and hash.
    pub fn id(&self) -> BlockId {
        self.id
    }

    /// How many transactions the block is said to have.
    pub fn total_transactions(&self) -> u32 {
        self.tree.width()
    }

    /// The proven transactions, in block order.
    pub fn transactions(&self) -> impl ExactSizeIterator<Item = &Transaction> {
        self.leaves.iter().map(|leaf| &leaf.transaction)
    }

    pub(crate) fn leaves(&self) -> &[Leaf] {
        &self.leaves
    }

    pub(crate) fn prove(&self, leaf: &Leaf) -> ProvenTransaction {
        // No proof covers witnesses, so they are not kept.
        let mut transaction = leaf.transaction.clone();
        transaction.input.iter_mut().for_each(|input| input.witness.clear());
        let mut proof = consensus::serialize(&self.header);
        self.tree.write_proof_of(leaf.position, &mut proof);
        ProvenTransaction {
            txid: leaf.txid,
            transaction,
            inclusion: Inclusion { block: self.id, time: self.header.time },
            position: leaf.position,
            proof,
        }
    }
}

/// A transaction with its verified place in a block.
#[derive(Clone, Debug)]
pub(crate) struct ProvenTransaction {
    pub(crate) txid: Txid,
    pub(crate) transaction: Transaction,
    pub(crate) inclusion: Inclusion,
    pub(crate) position: u32,
    /// In `gettxoutproof` format, marking this transaction only.
    proof: Vec<u8>,
}

impl ProvenTransaction {
    pub(crate) fn proof(&self) -> &[u8] {
        &self.proof
    }
}

/// The block that holds a transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Inclusion {
    pub(crate) block: BlockId,
    pub(crate) time: u32,
}

impl Inclusion {
    /// Reads the block back from a stored proof, which opens with the header.
    pub(crate) fn read(
        row: &rusqlite::Row<'_>,
        place: usize,
        proof: usize,
    ) -> rusqlite::Result<Option<Self>> {
        let Some(mut proof) = row.get_ref(proof)?.as_blob_or_null()? else { return Ok(None) };
        let header =
            Header::consensus_decode(&mut proof).map_err(rusqlite::types::FromSqlError::other)?;
        Ok(Some(Self {
            block: BlockId { height: row.get(place)?, hash: header.block_hash() },
            time: header.time,
        }))
    }
}

fn append(bytes: &mut Vec<u8>, value: &impl Encodable) {
    value.consensus_encode(bytes).expect("writing to a vector cannot fail");
}
