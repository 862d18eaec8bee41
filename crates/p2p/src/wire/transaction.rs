//! Decoding transactions and blocks in bounded memory.
//!
//! The `bitcoin` crate's decoder lets 4 MB of empty outputs or witness items grow to tens of
//! megabytes. Here one message may hold no more inputs and outputs than a valid block could.

use bitcoin::absolute::LockTime;
use bitcoin::transaction::Version;
use bitcoin::{Amount, OutPoint, ScriptBuf, Sequence, Transaction, TxIn, TxOut, Witness};

use super::{Command, Cursor, MAX_BLOCK_TRANSACTIONS, MAX_PAYLOAD_BYTES, MAX_STRIPPED_BYTES};
use crate::Error;

const MIN_TRANSACTION_BYTES: usize = 10;
const MIN_INPUT_BYTES: usize = 41;
const MIN_OUTPUT_BYTES: usize = 9;
/// What follows the version when a transaction has witnesses (BIP144).
const WITNESS_MARKER: [u8; 2] = [0, 1];
/// Consensus allows eight times as many, so witnesses past this are skipped rather than refused.
const MAX_WITNESS_ITEMS: usize = 500_000;
/// More than the inputs of a transaction that nodes relay usually have together.
const MAX_LONE_WITNESS_ITEMS: usize = 20_000;

pub(crate) fn block_transactions(bytes: &[u8]) -> Result<Vec<Transaction>, Error> {
    let mut cursor = Cursor::new(Command::Block, bytes);
    let mut allowance = Allowance::ONE_BLOCK;
    let transactions = cursor.list(MAX_BLOCK_TRANSACTIONS, MIN_TRANSACTION_BYTES, |cursor| {
        allowance.transaction(cursor)
    })?;
    cursor.finish()?;
    Ok(transactions)
}

pub(super) fn lone(cursor: &mut Cursor<'_>) -> Result<Transaction, Error> {
    Allowance { witness_items: MAX_LONE_WITNESS_ITEMS, ..Allowance::ONE_BLOCK }.transaction(cursor)
}

/// What the rest of a message may still hold.
struct Allowance {
    stripped_bytes: usize,
    witness_items: usize,
}

impl Allowance {
    const ONE_BLOCK: Self =
        Self { stripped_bytes: MAX_STRIPPED_BYTES, witness_items: MAX_WITNESS_ITEMS };

    fn transaction(&mut self, cursor: &mut Cursor<'_>) -> Result<Transaction, Error> {
        let version = Version(cursor.array().map(i32::from_le_bytes)?);
        let has_witnesses = cursor.rest().starts_with(&WITNESS_MARKER);
        if has_witnesses {
            cursor.bytes(WITNESS_MARKER.len())?;
        }
        let mut input = self.list(cursor, MIN_INPUT_BYTES, input)?;
        if input.is_empty() {
            return Err(cursor.malformed("a transaction has no inputs"));
        }
        let output = self.list(cursor, MIN_OUTPUT_BYTES, output)?;
        if has_witnesses {
            for input in &mut input {
                input.witness = self.witness(cursor)?;
            }
        }
        let lock_time = LockTime::from_consensus(cursor.u32()?);
        Ok(Transaction { version, lock_time, input, output })
    }

    fn list<'a, T>(
        &mut self,
        cursor: &mut Cursor<'a>,
        item_bytes: usize,
        item: impl FnMut(&mut Cursor<'a>) -> Result<T, Error>,
    ) -> Result<Vec<T>, Error> {
        let items = cursor.list(self.stripped_bytes / item_bytes, item_bytes, item)?;
        self.stripped_bytes -= items.len() * item_bytes;
        Ok(items)
    }

    fn witness(&mut self, cursor: &mut Cursor<'_>) -> Result<Witness, Error> {
        let mut start = cursor.clone();
        let items = cursor.count(MAX_PAYLOAD_BYTES, 1)?;
        for _ in 0..items {
            cursor.prefixed_bytes(MAX_PAYLOAD_BYTES)?;
        }
        let fits = items <= self.witness_items;
        self.witness_items = self.witness_items.saturating_sub(items);
        if fits { start.decode() } else { Ok(Witness::new()) }
    }
}

fn input(cursor: &mut Cursor<'_>) -> Result<TxIn, Error> {
    Ok(TxIn {
        previous_output: OutPoint { txid: cursor.hash()?, vout: cursor.u32()? },
        script_sig: script(cursor)?,
        sequence: Sequence(cursor.u32()?),
        witness: Witness::new(),
    })
}

fn output(cursor: &mut Cursor<'_>) -> Result<TxOut, Error> {
    Ok(TxOut { value: Amount::from_sat(cursor.u64()?), script_pubkey: script(cursor)? })
}

fn script(cursor: &mut Cursor<'_>) -> Result<ScriptBuf, Error> {
    Ok(ScriptBuf::from_bytes(cursor.prefixed_bytes(MAX_STRIPPED_BYTES)?.to_vec()))
}
