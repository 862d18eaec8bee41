//! Merkle proofs: the only way for a transaction to count as confirmed.
//!
//! A [`ProvenTransaction`] comes from a [`ProvenBlock`] alone, and that from verification alone.

mod branches;
mod tree;
mod whole;

use std::collections::BTreeMap;
use std::sync::Arc;

use bitcoin::block::Header;
use bitcoin::consensus::deserialize;
use bitcoin::{Block, MerkleBlock, Transaction, Txid};
use bloomlight_chain::BlockId;

pub use self::branches::{MerkleBranch, MerkleBranches};
use self::tree::Tree;
pub(crate) use self::whole::Matcher;
use self::whole::RawTransactions;
use crate::spent_script::{ShownCoins, shown_coins};

/// Why a proof shows nothing.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ProofError {
    /// The header is not that of the block in question.
    #[error("the proof is for another block")]
    WrongBlock,
    /// The counts, flags and hashes do not describe a tree, or the bytes do not make a block.
    #[error("the proof or block is malformed")]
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
    /// The witnesses are not those that the coinbase commits to (BIP141).
    #[error("the block has other witnesses than it commits to")]
    WrongWitnesses,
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
    body: Body,
}

#[derive(Debug)]
enum Body {
    /// The matches, in block order.
    Filtered(Vec<Leaf>),
    Whole(RawTransactions),
    /// Every transaction, with its witnesses.
    Witnessed(Vec<Leaf>),
}

/// One transaction of a [`ProvenBlock`].
#[derive(Clone, Debug)]
pub(crate) struct Leaf {
    pub(crate) position: u32,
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
        let mut sent: BTreeMap<_, _> = transactions
            .into_iter()
            .map(|transaction| (transaction.compute_txid(), without_witnesses(transaction)))
            .collect();
        let leaves = matched
            .into_iter()
            .map(|(position, txid)| match sent.remove(&txid) {
                None => Err(ProofError::MissingTransaction(txid)),
                Some(transaction) if transaction.base_size() == 64 => Err(ProofError::Ambiguous),
                Some(transaction) => Ok(Leaf { position, txid, transaction }),
            })
            .collect::<Result<_, _>>()?;
        Ok(Self { id, header: proof.header, tree, body: Body::Filtered(leaves) })
    }

    /// Verifies a header and the encoded `transactions` that follow it against `id`, a block of
    /// the best chain.
    pub fn from_whole(
        id: BlockId,
        header: Header,
        transactions: Vec<u8>,
    ) -> Result<Self, ProofError> {
        if header.block_hash() != id.hash {
            return Err(ProofError::WrongBlock);
        }
        let (transactions, txids) = RawTransactions::parse(transactions)?;
        // A real coinbase in first place fixes the tree's depth, so 64-byte transactions are harmless.
        if !transactions.decode(0).is_some_and(|first| first.is_coinbase()) {
            return Err(ProofError::Malformed);
        }
        let tree = Tree::from_leaves(&txids, header.merkle_root)?;
        Ok(Self { id, header, tree, body: Body::Whole(transactions) })
    }

    /// Verifies `block` and its witnesses against `id`, a block of the best chain.
    pub fn from_witnessed(id: BlockId, block: Block) -> Result<Self, ProofError> {
        if block.block_hash() != id.hash {
            return Err(ProofError::WrongBlock);
        }
        let coinbase = block.coinbase().filter(|first| first.is_coinbase());
        let coinbase = coinbase.ok_or(ProofError::Malformed)?;
        let txids: Vec<_> = block.txdata.iter().map(Transaction::compute_txid).collect();
        let tree = Tree::from_leaves(&txids, block.header.merkle_root)?;
        // The library passes a block from which all witnesses were stripped.
        let is_stripped = commits_to_witnesses(coinbase) && coinbase.input[0].witness.is_empty();
        if is_stripped || !block.check_witness_commitment() {
            return Err(ProofError::WrongWitnesses);
        }
        let leaf = |(position, (txid, transaction))| Leaf { position, txid, transaction };
        let leaves = (0..).zip(txids.into_iter().zip(block.txdata)).map(leaf).collect();
        Ok(Self { id, header: block.header, tree, body: Body::Witnessed(leaves) })
    }

    /// The block's height and hash.
    pub fn id(&self) -> BlockId {
        self.id
    }

    /// How many transactions the block is said to have.
    pub fn total_transactions(&self) -> u32 {
        self.tree.width()
    }

    /// The transactions that a filtered block came with, in block order. A whole block has none.
    pub fn filtered_transactions(&self) -> impl ExactSizeIterator<Item = &Transaction> {
        let leaves = if let Body::Filtered(leaves) = &self.body { &leaves[..] } else { &[] };
        leaves.iter().map(|leaf| &leaf.transaction)
    }

    /// The first proven transaction from position `from` on that `matcher` may want.
    pub(crate) fn next_leaf(&self, from: u32, matcher: &impl Matcher) -> Option<Leaf> {
        match &self.body {
            Body::Filtered(leaves) | Body::Witnessed(leaves) => {
                leaves.get(leaves.partition_point(|leaf| leaf.position < from)).cloned()
            }
            Body::Whole(transactions) => {
                let position = transactions.find(from, matcher)?;
                let transaction = transactions.decode(position).expect("its form was checked");
                Some(Leaf { position, txid: self.tree.txid_at(position), transaction })
            }
        }
    }

    /// Proves `leaves`, which are in block order, with one proof for all.
    pub(crate) fn prove(&self, leaves: Vec<Leaf>) -> Vec<ProvenTransaction> {
        if leaves.is_empty() {
            return Vec::new();
        }
        let positions: Vec<_> = leaves.iter().map(|leaf| leaf.position).collect();
        let tree = self.tree.encode_marking(&positions);
        let proof = Arc::new(SharedProof { header: self.header, tree });
        let prove = |Leaf { position, txid, transaction }| ProvenTransaction {
            txid,
            shown_coins: shown_coins(&transaction),
            has_witnesses: matches!(self.body, Body::Witnessed(_)),
            transaction: without_witnesses(transaction),
            inclusion: Inclusion { block: self.id, time: self.header.time },
            position,
            proof: proof.clone(),
        };
        leaves.into_iter().map(prove).collect()
    }
}

/// A transaction with its verified place in a block.
#[derive(Clone, Debug)]
pub(crate) struct ProvenTransaction {
    pub(crate) txid: Txid,
    pub(crate) transaction: Transaction,
    pub(crate) shown_coins: ShownCoins,
    /// Whether its witnesses were seen and verified, so that `shown_coins` is all that it shows.
    pub(crate) has_witnesses: bool,
    pub(crate) inclusion: Inclusion,
    pub(crate) position: u32,
    proof: Arc<SharedProof>,
}

impl ProvenTransaction {
    pub(crate) fn proof(&self) -> &Arc<SharedProof> {
        &self.proof
    }
}

/// The proof of all our transactions in one answer, since their paths have most hashes in common.
#[derive(Debug)]
pub(crate) struct SharedProof {
    pub(crate) header: Header,
    /// A partial Merkle tree, in BIP37's encoding.
    pub(crate) tree: Vec<u8>,
}

/// The part of a stored proof that marks `txid` and no other transaction.
pub(crate) fn narrow(proof: &MerkleBlock, txid: Txid) -> Option<MerkleBlock> {
    Some(MerkleBlock { header: proof.header, txn: deserialize(&Tree::narrow(proof, txid)?).ok()? })
}

/// The block that holds a transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Inclusion {
    pub(crate) block: BlockId,
    pub(crate) time: u32,
}

fn commits_to_witnesses(coinbase: &Transaction) -> bool {
    /// `OP_RETURN`, a 36-byte push, and BIP141's tag.
    const COMMITMENT: [u8; 6] = [0x6a, 0x24, 0xaa, 0x21, 0xa9, 0xed];
    coinbase.output.iter().any(|output| output.script_pubkey.as_bytes().starts_with(&COMMITMENT))
}

/// Nothing vouches for the witnesses that a peer sends, so they are never stored.
pub(crate) fn without_witnesses(mut transaction: Transaction) -> Transaction {
    transaction.input.iter_mut().for_each(|input| input.witness.clear());
    transaction
}
