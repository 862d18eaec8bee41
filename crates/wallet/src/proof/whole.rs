//! A whole block's transactions, read where they lie. Few concern us, and only those are decoded.

use std::ops::ControlFlow;

use bitcoin::consensus::{deserialize, deserialize_partial};
use bitcoin::hashes::{Hash, HashEngine};
use bitcoin::{OutPoint, Script, Transaction, Txid, VarInt};
use bitcoin_slices::{Parse, Visit, Visitor, bsl};

use super::ProofError;
use super::tree::MAX_TRANSACTIONS;

/// The most that a block holds, not counting witnesses (BIP141).
const MAX_STRIPPED_BYTES: usize = 1_000_000;

/// What may make a transaction worth decoding.
pub(crate) trait Matcher {
    fn wants_payment_to(&self, script: &Script) -> bool;
    fn wants_spend_of(&self, outpoint: OutPoint) -> bool;
}

/// Well-formed transactions, each with at least one input.
#[derive(Debug)]
pub(super) struct RawTransactions {
    bytes: Vec<u8>,
    starts: Vec<usize>,
}

impl RawTransactions {
    /// Checks the form of what follows a block's header, and returns the txids too.
    pub(super) fn parse(bytes: Vec<u8>) -> Result<(Self, Vec<Txid>), ProofError> {
        let (VarInt(count), mut start) =
            deserialize_partial(&bytes).map_err(|_| ProofError::Malformed)?;
        if count > MAX_TRANSACTIONS.into() {
            return Err(ProofError::Malformed);
        }
        let (mut starts, mut txids, mut stripped_bytes) = (Vec::new(), Vec::new(), 0);
        for _ in 0..count {
            let (parts, length) = stripped(&bytes[start..]).ok_or(ProofError::Malformed)?;
            let mut engine = Txid::engine();
            parts.iter().for_each(|part| engine.input(part));
            stripped_bytes += engine.n_bytes_hashed();
            txids.push(Txid::from_engine(engine));
            starts.push(start);
            start += length;
        }
        if start != bytes.len() || stripped_bytes > MAX_STRIPPED_BYTES {
            return Err(ProofError::Malformed);
        }
        Ok((Self { bytes, starts }, txids))
    }

    /// The first position from `from` on whose transaction `matcher` wants.
    pub(super) fn find(&self, from: u32, matcher: &impl Matcher) -> Option<u32> {
        // The form was checked, so only the visitor can end a visit early.
        let is_wanted = |&start: &usize| {
            bsl::Transaction::visit(&self.bytes[start..], &mut Matching(matcher)).is_err()
        };
        let offset = self.starts.get(from as usize..)?.iter().position(is_wanted)?;
        Some(from + offset as u32)
    }

    /// The transaction at `position`, without its witnesses.
    pub(super) fn decode(&self, position: u32) -> Option<Transaction> {
        let (parts, _) = stripped(&self.bytes[*self.starts.get(position as usize)?..])?;
        deserialize(&parts.concat()).ok()
    }
}

/// The parts of the leading transaction that its id covers, and its whole length.
fn stripped(bytes: &[u8]) -> Option<([&[u8]; 3], usize)> {
    let parsed = bsl::Transaction::parse(bytes).ok()?;
    let (first, middle, last) = parsed.parsed().txid_preimage();
    // Without inputs, its stripped form would read as a witness marker. `middle` opens with the
    // input count, or is empty if there is no marker, in which case that count is not zero.
    (middle.first() != Some(&0)).then_some(([first, middle, last], parsed.consumed()))
}

/// Stops at the first input or output that the matcher wants.
struct Matching<'a, S>(&'a S);

impl<S: Matcher> Visitor for Matching<'_, S> {
    fn visit_tx_in(&mut self, _: usize, input: &bsl::TxIn<'_>) -> ControlFlow<()> {
        let txid = Txid::from_slice(input.prevout().txid()).expect("32 bytes");
        stop_if(self.0.wants_spend_of(OutPoint { txid, vout: input.prevout().vout() }))
    }

    fn visit_tx_out(&mut self, _: usize, output: &bsl::TxOut<'_>) -> ControlFlow<()> {
        stop_if(self.0.wants_payment_to(Script::from_bytes(output.script_pubkey())))
    }
}

fn stop_if(is_wanted: bool) -> ControlFlow<()> {
    if is_wanted { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
}
