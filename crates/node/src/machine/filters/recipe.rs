//! How one Bloom filter is made, so that it wears slowly.
//!
//! A peer adds to its copy the outpoint of every output that matches, falsely or not, so false
//! matches breed. A filter of a few elements is ruined by its first few. Ours always has the largest
//! size, and is topped up to its rate with decoys: then one address wears like thousands.

use bloomlight_filter::{
    BloomFilter, FalsePositiveRate, MAX_FILTER_BYTES, MAX_HASH_FUNCTIONS, Shape, Update,
};
use bloomlight_wallet::{Store, StoreError};

/// With fewer, a filter wears out sooner. More only cost the node time.
const LEAST_HASH_FUNCTIONS: u32 = 3;
/// The highest rate at which a filter lasts through one listing of a full mempool.
const HIGHEST_RATE: f64 = 0.01;

pub(super) struct Recipe {
    tweak: u32,
    rate: f64,
    /// What the decoys are made from. A peer that knew it could tell them from our elements.
    secret: String,
}

impl Recipe {
    pub(super) fn new(store: &Store, rate: FalsePositiveRate) -> Result<Self, StoreError> {
        if rate.get() > HIGHEST_RATE {
            tracing::warn!(
                "using a false-positive rate of {HIGHEST_RATE}, since a filter above that soon \
                 matches everything"
            );
        }
        let rate = rate.get().min(HIGHEST_RATE);
        Ok(Self { tweak: store.filter_tweak()?, rate, secret: store.instance()? })
    }

    /// The fewest hash functions that reach the rate, or else those that come closest.
    pub(super) fn shape(&self, elements: usize) -> Shape {
        let shape = |functions| Shape::clamped(MAX_FILTER_BYTES, functions);
        let rate = |shape: &Shape| shape.expected_rate(elements).max(self.rate);
        let shapes = (LEAST_HASH_FUNCTIONS..=MAX_HASH_FUNCTIONS).map(shape);
        shapes.min_by(|a, b| rate(a).total_cmp(&rate(b))).expect("the range is not empty")
    }

    /// The false-positive rate of a fresh filter of so many elements.
    pub(super) fn expected_rate(&self, elements: usize) -> f64 {
        self.shape(elements).expected_rate(elements + self.decoys(elements))
    }

    fn decoys(&self, elements: usize) -> usize {
        (self.shape(elements).capacity(self.rate) as usize).saturating_sub(elements)
    }

    pub(super) fn make<'a>(
        &self,
        elements: impl ExactSizeIterator<Item = &'a [u8]>,
    ) -> BloomFilter {
        let mut filter = BloomFilter::new(self.shape(elements.len()), self.tweak, Update::All);
        let mut decoy = [&[0; 4], self.secret.as_bytes()].concat();
        for number in 0..self.decoys(elements.len()) as u32 {
            decoy[..4].copy_from_slice(&number.to_le_bytes());
            filter.insert(&decoy).ok();
        }
        for element in elements {
            filter.insert(element).ok();
        }
        filter
    }

    /// The false-positive rate at which a filter that began as `fresh` is loaded again.
    pub(super) fn worn_rate(&self, fresh: &BloomFilter) -> f64 {
        (10.0 * self.rate).min(self.rate + 0.05).max(2.0 * fresh.false_positive_rate())
    }
}
