//! How large a Bloom filter is and how many hash functions it uses.

use std::f64::consts::LN_2;

use crate::FalsePositiveRate;

/// The largest filter that a node accepts (BIP37).
pub const MAX_FILTER_BYTES: usize = 36_000;

/// The most hash functions that a node accepts (BIP37).
pub const MAX_HASH_FUNCTIONS: u32 = 50;

/// A filter's size and number of hash functions, both within BIP37's caps.
///
/// Neither is ever zero, because a node takes such a filter to match everything.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Shape {
    bytes: usize,
    hash_functions: u32,
}

impl Shape {
    /// The shape that BIP37's formulas give for `elements` at `rate`, rounded as Core rounds.
    ///
    /// The size cap may put `rate` out of reach; [`Shape::expected_rate`] tells.
    pub fn optimal(elements: usize, rate: FalsePositiveRate) -> Self {
        let elements = elements.max(1);
        let bits = -1.0 / (LN_2 * LN_2) * elements as f64 * rate.get().ln();
        let bytes = (bits as usize / 8).clamp(1, MAX_FILTER_BYTES);
        let bits_per_element = bytes * 8 / elements;
        Self::clamped(bytes, (bits_per_element as f64 * LN_2) as u32)
    }

    /// The permitted shape nearest to the given one.
    pub fn clamped(bytes: usize, hash_functions: u32) -> Self {
        Self {
            bytes: bytes.clamp(1, MAX_FILTER_BYTES),
            hash_functions: hash_functions.clamp(1, MAX_HASH_FUNCTIONS),
        }
    }

    /// The size of the bit field in bytes.
    pub fn bytes(self) -> usize {
        self.bytes
    }

    /// How many bits each element sets.
    pub fn hash_functions(self) -> u32 {
        self.hash_functions
    }

    /// The false-positive rate to expect once `elements` distinct elements are inserted.
    pub fn expected_rate(self, elements: usize) -> f64 {
        let draws_per_bit = f64::from(self.hash_functions) * elements as f64 / self.bits() as f64;
        self.rate_at_fill(1.0 - (-draws_per_bit).exp())
    }

    /// How many distinct elements it takes to bring the false-positive rate up to `rate`.
    pub fn capacity(self, rate: f64) -> f64 {
        let functions = f64::from(self.hash_functions);
        -(self.bits() as f64) / functions * (-rate.powf(functions.recip())).ln_1p()
    }

    pub(crate) fn rate_at_fill(self, fill: f64) -> f64 {
        fill.powf(f64::from(self.hash_functions))
    }

    pub(crate) fn bits(self) -> usize {
        self.bytes * 8
    }
}
