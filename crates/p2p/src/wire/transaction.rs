//! Decoding transactions and blocks in bounded memory.
//!
//! The `bitcoin` crate's decoder lets 4 MB of empty outputs or witness items grow to tens of
//! megabytes. So `bitcoin_slices`, which allocates nothing, first counts what a transaction holds,
//! and one message may hold no more inputs and outputs than a valid block could.

use bitcoin::Transaction;
use bitcoin::consensus::deserialize;
use bitcoin_slices::{Visit, Visitor, bsl};

use super::{Command, Cursor, MAX_BLOCK_TRANSACTIONS, MAX_STRIPPED_BYTES};
use crate::Error;

const MIN_TRANSACTION_BYTES: usize = 10;
const MIN_INPUT_BYTES: usize = 41;
const MIN_OUTPUT_BYTES: usize = 9;
/// Consensus allows eight times as many, so witnesses past this are skipped rather than refused.
const MAX_BLOCK_WITNESS_ITEMS: usize = 500_000;
/// More than the inputs of a transaction that nodes relay usually have together.
const MAX_TX_WITNESS_ITEMS: usize = 20_000;

/// Decodes what follows a block's header.
pub(crate) fn block_transactions(bytes: &[u8]) -> Result<Vec<Transaction>, Error> {
    let mut cursor = Cursor::new(Command::Block, bytes);
    let mut budget =
        Budget { stripped_bytes: MAX_STRIPPED_BYTES, witness_items: MAX_BLOCK_WITNESS_ITEMS };
    let transactions = cursor
        .list(MAX_BLOCK_TRANSACTIONS, MIN_TRANSACTION_BYTES, |cursor| budget.decode(cursor))?;
    cursor.finish()?;
    Ok(transactions)
}

/// Decodes a `tx` message.
pub(super) fn single(cursor: &mut Cursor<'_>) -> Result<Transaction, Error> {
    Budget { stripped_bytes: MAX_STRIPPED_BYTES, witness_items: MAX_TX_WITNESS_ITEMS }
        .decode(cursor)
}

/// What the rest of a message may still hold.
struct Budget {
    stripped_bytes: usize,
    witness_items: usize,
}

impl Budget {
    /// Decodes the next transaction, without its witnesses if they have too many items.
    fn decode(&mut self, cursor: &mut Cursor<'_>) -> Result<Transaction, Error> {
        let mut counts = Counts::default();
        let visited = bsl::Transaction::visit(cursor.rest(), &mut counts);
        for (count, size) in [(counts.inputs, MIN_INPUT_BYTES), (counts.outputs, MIN_OUTPUT_BYTES)]
        {
            cursor.check_size(count as u64, self.stripped_bytes / size)?;
            self.stripped_bytes -= count * size;
        }
        let visited = visited.map_err(|_| cursor.misencoded())?;
        if counts.inputs == 0 {
            return Err(cursor.malformed("a transaction has no inputs"));
        }
        let stripped = <[_; 3]>::from(visited.parsed().txid_preimage());
        let stripped_bytes = stripped.iter().map(|part| part.len() as u64).sum();
        cursor.check_size(stripped_bytes, MAX_STRIPPED_BYTES)?;

        let whole = cursor.bytes(visited.consumed())?;
        let fits = counts.witness_items <= self.witness_items;
        self.witness_items = self.witness_items.saturating_sub(counts.witness_items);
        let decoded = if fits { deserialize(whole) } else { deserialize(&stripped.concat()) };
        decoded.map_err(|_| cursor.misencoded())
    }
}

/// What a transaction claims to hold, as far as it could be read.
#[derive(Default)]
struct Counts {
    inputs: usize,
    outputs: usize,
    witness_items: usize,
}

impl Visitor for Counts {
    fn visit_tx_ins(&mut self, count: usize) {
        self.inputs = count;
    }

    fn visit_tx_outs(&mut self, count: usize) {
        self.outputs = count;
    }

    fn visit_witness_total_element(&mut self, count: usize) {
        self.witness_items = self.witness_items.saturating_add(count);
    }
}
