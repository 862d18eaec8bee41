//! Matching scripts against BIP158 basic block filters.
//!
//! A filter is decoded once into sorted values and a coarse bitmap of them. A script then costs one
//! SipHash and, nearly always, one bit test, so the query is never sorted or stored.
//!
//! ```
//! use bloomlight_filter::bitcoin::{Network, constants::genesis_block};
//! use bloomlight_filter::compact::Matcher;
//!
//! let block = genesis_block(Network::Testnet);
//! let filter = [0x01, 0x9d, 0xfc, 0xa8];
//! let script = block.txdata[0].output[0].script_pubkey.as_bytes();
//!
//! let mut matcher = Matcher::default();
//! assert!(matcher.matches_any(block.block_hash(), &filter, [script])?);
//! # Ok::<(), bloomlight_filter::compact::MalformedFilter>(())
//! ```

use bitcoin::consensus::deserialize_partial;
use bitcoin::hashes::Hash;
use bitcoin::{Block, BlockHash, VarInt};
use siphasher::sip::SipHasher24;

/// The bits in a Golomb-Rice remainder (BIP158's `P`).
const REMAINDER_BITS: u32 = 19;
/// The shortest code: the zero that ends an empty quotient, and a remainder.
const MIN_CODE_BITS: u32 = 1 + REMAINDER_BITS;
/// The inverse of the false-positive rate (BIP158's `M`).
const RANGE_PER_ENTRY: u64 = 784_931;
/// The bits left of an eight-byte load after aligning it to any bit.
const WINDOW_BITS: u32 = 57;
/// Values share a bit of the bitmap when they agree above this bit, which sets about 2% of them.
const BUCKET_SHIFT: u32 = 14;

/// Bytes that are not a BIP158 filter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the compact filter is not a valid Golomb-coded set")]
pub struct MalformedFilter;

/// Matches scripts against one filter after another, reusing its buffers.
///
/// It holds at most six bytes for each byte of the largest filter that it has seen.
#[derive(Clone, Debug, Default)]
pub struct Matcher {
    values: Vec<u64>,
    buckets: Vec<u64>,
}

impl Matcher {
    /// Whether the filter of `block` holds any of `scripts`, stopping at the first that it does.
    ///
    /// Each script matches falsely once in 784,931 filters. The whole filter is always checked, so
    /// whether it is refused does not depend on the scripts.
    pub fn matches_any<'a>(
        &mut self,
        block: BlockHash,
        filter: &[u8],
        scripts: impl IntoIterator<Item = &'a [u8]>,
    ) -> Result<bool, MalformedFilter> {
        Ok(self.matching(block, filter, scripts)?.next().is_some())
    }

    /// Those of `scripts` that the filter of `block` holds, as [`Self::matches_any`] finds them.
    pub fn matching<'a>(
        &mut self,
        block: BlockHash,
        filter: &[u8],
        scripts: impl IntoIterator<Item = &'a [u8]>,
    ) -> Result<impl Iterator<Item = &'a [u8]>, MalformedFilter> {
        let set = self.decode(block, filter)?;
        let worth_testing = if set.values.is_empty() { 0 } else { usize::MAX };
        Ok(scripts.into_iter().take(worth_testing).filter(move |script| set.contains(script)))
    }

    fn decode(&mut self, block: BlockHash, filter: &[u8]) -> Result<Set<'_>, MalformedFilter> {
        let (VarInt(count), prefix) = deserialize_partial(filter).map_err(|_| MalformedFilter)?;
        let codes = &filter[prefix..];
        if count > codes.len() as u64 * 8 / u64::from(MIN_CODE_BITS) {
            return Err(MalformedFilter);
        }
        let range = count * RANGE_PER_ENTRY;

        reset_to_zeros(&mut self.values, count as usize);
        let bits_read = decode_values(codes, &mut self.values);
        let in_range = self.values.last().is_none_or(|&largest| largest < range);
        if bits_read.div_ceil(8) != codes.len() as u64 || !in_range {
            return Err(MalformedFilter);
        }

        reset_to_zeros(&mut self.buckets, bucket(range).0 + 1);
        for &value in &self.values {
            let (word, mask) = bucket(value);
            self.buckets[word] |= mask;
        }

        let key = std::array::from_fn(|index| block.as_byte_array()[index]);
        let hasher = SipHasher24::new_with_key(&key);
        Ok(Set { hasher, range, values: &self.values, buckets: &self.buckets })
    }
}

/// Whether `filter` is provably not the filter of `block`: it is malformed, or lacks an output
/// script that BIP158 requires.
///
/// `false` does not prove a filter right, since a block does not show the scripts that it spends.
pub fn omits_an_output(block: &Block, filter: &[u8]) -> bool {
    let mut matcher = Matcher::default();
    let Ok(set) = matcher.decode(block.block_hash(), filter) else {
        return true;
    };
    let outputs = block.txdata.iter().flat_map(|transaction| &transaction.output);
    outputs
        .map(|output| &output.script_pubkey)
        .filter(|script| !script.is_empty() && !script.is_op_return())
        .any(|script| !set.contains(script.as_bytes()))
}

/// One decoded filter.
struct Set<'a> {
    hasher: SipHasher24,
    range: u64,
    values: &'a [u64],
    buckets: &'a [u64],
}

impl Set<'_> {
    #[inline]
    fn contains(&self, script: &[u8]) -> bool {
        let value = ((u128::from(self.hasher.hash(script)) * u128::from(self.range)) >> 64) as u64;
        let (word, mask) = bucket(value);
        self.buckets[word] & mask != 0 && self.values.binary_search(&value).is_ok()
    }
}

/// The word of the bitmap, and the bit within it, that covers `value`.
#[inline]
fn bucket(value: u64) -> (usize, u64) {
    let bucket = value >> BUCKET_SHIFT;
    ((bucket / 64) as usize, 1 << (bucket % 64))
}

fn reset_to_zeros(buffer: &mut Vec<u64>, len: usize) {
    buffer.clear();
    buffer.reserve_exact(len);
    buffer.resize(len, 0);
}

/// Fills `values` with the running sums of Golomb-Rice codes and returns the bits read, which
/// exceed those of `codes` if it ran out.
fn decode_values(codes: &[u8], values: &mut [u64]) -> u64 {
    let (mut position, mut sum) = (0, 0);
    // Two codes nearly always fit one window, so loading once a pair avoids a mispredicted branch.
    for pair in values.chunks_mut(2) {
        let (mut window, mut valid) = (window_at(codes, position), WINDOW_BITS);
        for value in pair {
            let mut quotient = window.leading_ones();
            while quotient + MIN_CODE_BITS > valid {
                let ones = quotient.min(valid);
                sum += u64::from(ones) << REMAINDER_BITS;
                position += u64::from(ones);
                (window, valid) = (window_at(codes, position), WINDOW_BITS);
                quotient = window.leading_ones();
            }
            let remainder = (window << quotient) >> (64 - MIN_CODE_BITS);
            sum += (u64::from(quotient) << REMAINDER_BITS) + remainder;
            *value = sum;

            let length = quotient + MIN_CODE_BITS;
            position += u64::from(length);
            window <<= length;
            valid -= length;
        }
    }
    position
}

/// The bits from `position` on, most significant first, with zeros past the end.
#[inline]
fn window_at(codes: &[u8], position: u64) -> u64 {
    let rest = codes.get((position / 8) as usize..).unwrap_or_default();
    let bytes = rest.first_chunk().copied().unwrap_or_else(|| {
        let mut padded = [0; 8];
        padded[..rest.len()].copy_from_slice(rest);
        padded
    });
    u64::from_be_bytes(bytes) << (position % 8)
}
