//! Joining a `merkleblock` with the `tx` messages that follow it (BIP37).

use std::collections::HashSet;

use bitcoin::{MerkleBlock, Transaction, Txid, Witness};

use crate::wire::MAX_STRIPPED_BYTES;
use crate::{Error, FilteredBlock, Incoming};

/// Holds a filtered block back until its transactions, or some other message, have arrived.
#[derive(Default)]
pub(crate) struct Joiner {
    waiting: Option<Waiting>,
}

struct Waiting {
    block: FilteredBlock,
    missing: HashSet<Txid>,
    bytes: u64,
}

impl Joiner {
    /// Takes the next message, and appends to `ready` whatever it completes.
    pub(crate) fn push(
        &mut self,
        message: Incoming,
        ready: &mut Vec<Incoming>,
    ) -> Result<(), Error> {
        match (message, self.waiting.take()) {
            (Incoming::Transaction(transaction), Some(mut waiting)) => {
                if waiting.missing.remove(&transaction.compute_txid()) {
                    waiting.add(transaction)?;
                    self.hold_or_deliver(waiting, ready);
                } else {
                    ready.push(Incoming::FilteredBlock(waiting.block));
                    ready.push(Incoming::Transaction(transaction));
                }
            }
            (message, interrupted) => {
                if let Some(waiting) = interrupted {
                    ready.push(Incoming::FilteredBlock(waiting.block));
                }
                match message {
                    // Most blocks match nothing, which the root's flag shows without any hashing.
                    Incoming::FilteredBlock(block)
                        if block.proof.txn.bits().starts_with(&[true]) =>
                    {
                        let missing = matched_txids(&block.proof);
                        self.hold_or_deliver(Waiting { block, missing, bytes: 0 }, ready);
                    }
                    other => ready.push(other),
                }
            }
        }
        Ok(())
    }

    fn hold_or_deliver(&mut self, waiting: Waiting, ready: &mut Vec<Incoming>) {
        if waiting.missing.is_empty() {
            ready.push(Incoming::FilteredBlock(waiting.block));
        } else {
            self.waiting = Some(waiting);
        }
    }
}

impl Waiting {
    fn add(&mut self, mut transaction: Transaction) -> Result<(), Error> {
        self.bytes += transaction.base_size() as u64;
        Error::check_size("filtered block", self.bytes, MAX_STRIPPED_BYTES)?;
        transaction.input.iter_mut().for_each(|input| input.witness = Witness::new());
        self.block.transactions.push(transaction);
        Ok(())
    }
}

/// Empty if the tree is invalid.
fn matched_txids(proof: &MerkleBlock) -> HashSet<Txid> {
    let mut txids = Vec::new();
    match proof.extract_matches(&mut txids, &mut Vec::new()) {
        Ok(()) => txids.into_iter().collect(),
        Err(_) => HashSet::new(),
    }
}
