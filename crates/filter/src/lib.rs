#![doc = include_str!("../README.md")]

mod bare_keys;
mod bloom;
pub mod compact;
mod rate;
mod shape;

pub use bitcoin;

pub use bloom::{BloomFilter, ElementTooLarge, InvalidShape, Update, outpoint_element};
pub use rate::{FalsePositiveRate, InvalidRate};
pub use shape::{MAX_FILTER_BYTES, MAX_HASH_FUNCTIONS, Shape};
