//! The BIP37 Bloom filter as a set of byte strings, a node's matching, and the `filterload` form.

use std::fmt;

use bitcoin::hashes::Hash;
use bitcoin::p2p::message_bloom::{BloomFlags, FilterLoad};
use bitcoin::{OutPoint, Script, Transaction};
use murmur3::murmur3_32_of_slice;

use crate::bare_keys::pays_bare_keys;
use crate::{MAX_FILTER_BYTES, MAX_HASH_FUNCTIONS, Shape};

/// The largest element that `filteradd` may carry, which is also the largest script push (BIP37).
const MAX_ELEMENT_BYTES: usize = 520;

/// The distance between the seeds of consecutive hash functions (BIP37).
const SEED_STEP: u32 = 0xfba4_c795;

/// Which outpoints a node adds to the filter when an output's script matches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Update {
    /// None: the filter never changes.
    None,
    /// All of them, so that their spends match too. Each false positive then fills the filter further.
    All,
    /// Only those of pay-to-pubkey and bare multisig outputs.
    PubkeyOnly,
}

impl Update {
    fn adds_outpoint_of(self, script: &Script) -> bool {
        match self {
            Self::None => false,
            Self::All => true,
            Self::PubkeyOnly => pays_bare_keys(script),
        }
    }
}

/// An element longer than BIP37's 520 bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a filter element has {bytes} bytes, but BIP37 allows at most {MAX_ELEMENT_BYTES}")]
pub struct ElementTooLarge {
    /// The element's length.
    pub bytes: usize,
}

/// A `filterload` whose size or number of hash functions is zero or over BIP37's cap.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "a filter needs 1 to {MAX_FILTER_BYTES} bytes and 1 to {MAX_HASH_FUNCTIONS} hash functions, \
     not {bytes} and {hash_functions}"
)]
pub struct InvalidShape {
    /// The size that was given.
    pub bytes: usize,
    /// The number of hash functions that was given.
    pub hash_functions: u32,
}

/// A BIP37 Bloom filter: a set that may report false positives, but never false negatives.
#[derive(Clone, PartialEq, Eq)]
pub struct BloomFilter {
    bits: Vec<u8>,
    bits_set: u32,
    shape: Shape,
    tweak: u32,
    update: Update,
}

impl BloomFilter {
    /// An empty filter. The `tweak` (BIP37's `nTweak`) selects the hash functions.
    pub fn new(shape: Shape, tweak: u32, update: Update) -> Self {
        Self { bits: vec![0; shape.bytes()], bits_set: 0, shape, tweak, update }
    }

    /// The size and number of hash functions.
    pub fn shape(&self) -> Shape {
        self.shape
    }

    /// Adds a txid in wire order, or one data push of a script.
    pub fn insert(&mut self, element: &[u8]) -> Result<(), ElementTooLarge> {
        if element.len() > MAX_ELEMENT_BYTES {
            return Err(ElementTooLarge { bytes: element.len() });
        }
        self.set_bits(element);
        Ok(())
    }

    /// Whether `element` was inserted or is a false positive.
    pub fn contains(&self, element: &[u8]) -> bool {
        (0..self.shape.hash_functions()).all(|function| {
            let (byte, mask) = self.locate(function, element);
            self.bits[byte] & mask != 0
        })
    }

    /// Whether a node holding this filter would send `transaction`, adding outpoints as it would.
    ///
    /// Tested are the txid, each data push of each output script and, only if none of those
    /// matched, each spent outpoint and each data push of each input script. Witnesses are not.
    /// This is Core's `IsRelevantAndUpdate`.
    pub fn matches_and_update(&mut self, transaction: &Transaction) -> bool {
        let txid = transaction.compute_txid();
        let mut matched = self.contains(txid.as_byte_array());
        for (vout, output) in (0..).zip(&transaction.output) {
            if self.contains_a_push(&output.script_pubkey) {
                matched = true;
                if self.update.adds_outpoint_of(&output.script_pubkey) {
                    self.set_bits(&outpoint_element(OutPoint { txid, vout }));
                }
            }
        }
        matched
            || transaction.input.iter().any(|input| {
                self.contains(&outpoint_element(input.previous_output))
                    || self.contains_a_push(&input.script_sig)
            })
    }

    /// The share of bits that are set, from 0 to 1.
    pub fn fill(&self) -> f64 {
        f64::from(self.bits_set) / self.shape.bits() as f64
    }

    /// The chance that an unrelated element matches, given the present fill.
    pub fn false_positive_rate(&self) -> f64 {
        self.shape.rate_at_fill(self.fill())
    }

    /// Pushes before a script's first parse error still count.
    fn contains_a_push(&self, script: &Script) -> bool {
        script.instructions().map_while(Result::ok).any(|instruction| {
            instruction
                .push_bytes()
                .is_some_and(|data| !data.is_empty() && self.contains(data.as_bytes()))
        })
    }

    fn set_bits(&mut self, element: &[u8]) {
        for function in 0..self.shape.hash_functions() {
            let (byte, mask) = self.locate(function, element);
            self.bits_set += u32::from(self.bits[byte] & mask == 0);
            self.bits[byte] |= mask;
        }
    }

    /// The byte, and the bit within it, that one hash function gives to `element`.
    fn locate(&self, function: u32, element: &[u8]) -> (usize, u8) {
        let seed = function.wrapping_mul(SEED_STEP).wrapping_add(self.tweak);
        let bit = murmur3_32_of_slice(element, seed) % self.shape.bits() as u32;
        (bit as usize / 8, 1 << (bit % 8))
    }
}

/// The element that stands for an outpoint: the txid in wire order, then the little-endian index.
pub fn outpoint_element(outpoint: OutPoint) -> [u8; 36] {
    let mut element = [0; 36];
    element[..32].copy_from_slice(outpoint.txid.as_byte_array());
    element[32..].copy_from_slice(&outpoint.vout.to_le_bytes());
    element
}

/// Leaves out the bits and the tweak, which would tell a log's reader what is watched.
impl fmt::Debug for BloomFilter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BloomFilter")
            .field("shape", &self.shape)
            .field("update", &self.update)
            .field("fill", &self.fill())
            .finish_non_exhaustive()
    }
}

impl From<&BloomFilter> for FilterLoad {
    fn from(filter: &BloomFilter) -> Self {
        Self {
            filter: filter.bits.clone(),
            hash_funcs: filter.shape.hash_functions(),
            tweak: filter.tweak,
            flags: match filter.update {
                Update::None => BloomFlags::None,
                Update::All => BloomFlags::All,
                Update::PubkeyOnly => BloomFlags::PubkeyOnly,
            },
        }
    }
}

impl TryFrom<FilterLoad> for BloomFilter {
    type Error = InvalidShape;

    fn try_from(load: FilterLoad) -> Result<Self, InvalidShape> {
        let (bytes, hash_functions) = (load.filter.len(), load.hash_funcs);
        let shape = Shape::clamped(bytes, hash_functions);
        if (shape.bytes(), shape.hash_functions()) != (bytes, hash_functions) {
            return Err(InvalidShape { bytes, hash_functions });
        }
        let update = match load.flags {
            BloomFlags::None => Update::None,
            BloomFlags::All => Update::All,
            BloomFlags::PubkeyOnly => Update::PubkeyOnly,
        };
        let bits_set = load.filter.iter().map(|byte| byte.count_ones()).sum();
        Ok(Self { bits: load.filter, bits_set, shape, tweak: load.tweak, update })
    }
}
