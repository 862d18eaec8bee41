//! Joining a `merkleblock` with the `tx` messages that follow it (BIP37).

use std::collections::BTreeSet;

use bitcoin::{MerkleBlock, Txid, Witness};

use crate::wire::MAX_STRIPPED_BYTES;
use crate::{Error, FilteredBlock, Incoming};

/// Holds a filtered block back until its transactions, or some other message, have arrived.
#[derive(Default)]
pub(crate) struct Joiner {
    block: Option<FilteredBlock>,
    missing: BTreeSet<Txid>,
    bytes: u64,
}

impl Joiner {
    /// Takes the next message, and appends to `ready` whatever it completes.
    pub(crate) fn push(
        &mut self,
        message: Incoming,
        ready: &mut Vec<Incoming>,
    ) -> Result<(), Error> {
        match (message, &mut self.block) {
            (Incoming::Transaction(mut transaction), Some(block))
                if self.missing.remove(&transaction.compute_txid()) =>
            {
                self.bytes += transaction.base_size() as u64;
                Error::check_size("filtered block", self.bytes, MAX_STRIPPED_BYTES)?;
                transaction.input.iter_mut().for_each(|input| input.witness = Witness::new());
                block.transactions.push(transaction);
            }
            (Incoming::FilteredBlock(block), _) => {
                self.deliver(ready);
                (self.missing, self.block) = (matched_txids(&block.proof), Some(block));
            }
            (other, _) => {
                self.deliver(ready);
                ready.push(other);
            }
        }
        if self.missing.is_empty() {
            self.deliver(ready);
        }
        Ok(())
    }

    fn deliver(&mut self, ready: &mut Vec<Incoming>) {
        ready.extend(std::mem::take(self).block.map(Incoming::FilteredBlock));
    }
}

/// Empty if the tree is invalid.
fn matched_txids(proof: &MerkleBlock) -> BTreeSet<Txid> {
    let mut txids = Vec::new();
    // Most blocks match nothing, which the root's flag shows without any hashing.
    let has_matches = proof.txn.bits().starts_with(&[true])
        && proof.extract_matches(&mut txids, &mut Vec::new()).is_ok();
    txids.into_iter().filter(|_| has_matches).collect()
}
