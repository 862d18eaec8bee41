//! The false-positive rate that a Bloom filter is sized for.

use std::fmt;
use std::str::FromStr;

/// The chance that a filter matches an element that was never inserted: above 0 and below 1.
///
/// A node tests several elements of each transaction, so the share of transactions that match
/// falsely is a few times this.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub struct FalsePositiveRate(f64);

/// A value that is not a false-positive rate.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a false-positive rate: give a number above 0 and below 1, such as 0.0001")]
pub struct InvalidRate(String);

impl FalsePositiveRate {
    /// Accepts a rate above 0 and below 1.
    pub fn new(rate: f64) -> Result<Self, InvalidRate> {
        if rate > 0.0 && rate < 1.0 { Ok(Self(rate)) } else { Err(InvalidRate(rate.to_string())) }
    }

    /// The rate as a fraction.
    pub fn get(self) -> f64 {
        self.0
    }
}

impl Default for FalsePositiveRate {
    /// One in 100,000.
    fn default() -> Self {
        Self(0.00001)
    }
}

impl FromStr for FalsePositiveRate {
    type Err = InvalidRate;

    fn from_str(text: &str) -> Result<Self, InvalidRate> {
        let rate = text.trim().parse().ok().and_then(|rate| Self::new(rate).ok());
        rate.ok_or_else(|| InvalidRate(text.to_owned()))
    }
}

impl fmt::Display for FalsePositiveRate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
