//! The dimensions of the chains.

use std::fmt;

use clap::ValueEnum;

/// The chains that the targets are set for.
#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub(crate) enum Standard {
    /// A week of mainnet
    Full,
    /// A test network
    Long,
    /// A merchant
    Busy,
}

impl Standard {
    pub(crate) fn shape(self, seed: u64) -> Shape {
        let (blocks, others, addresses, payments) = match self {
            Self::Full => (1_000, 2_000, 100, 20),
            Self::Long => (200_000, 0, 100, 200),
            Self::Busy => (2_000, 100, 5_000, 10_000),
        };
        Shape { blocks, others, addresses, payments, spends: payments / 2, seed }
    }
}

/// Everything that decides a chain's contents.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Shape {
    /// Not counting the 102 that make the first coins spendable.
    pub(crate) blocks: u32,
    /// Other people's transactions in each block.
    pub(crate) others: u32,
    pub(crate) addresses: u32,
    /// They fall on random blocks, or one on each if there are just as many.
    pub(crate) payments: u32,
    pub(crate) spends: u32,
    pub(crate) seed: u64,
}

impl Shape {
    pub(crate) fn small_wallet(seed: u64) -> Self {
        Self { blocks: 2_000, others: 0, addresses: 100, payments: 55, spends: 45, seed }
    }

    pub(crate) fn large_wallet(seed: u64) -> Self {
        Self { addresses: 100_000, payments: 55_000, spends: 45_000, ..Self::small_wallet(seed) }
    }

    pub(crate) fn many_coins(seed: u64) -> Self {
        Self { addresses: 10_000, payments: 10_000, spends: 0, ..Self::small_wallet(seed) }
    }

    pub(crate) fn quarter(self) -> Self {
        Self {
            blocks: self.blocks / 4,
            addresses: self.addresses / 4,
            payments: self.payments / 4,
            spends: self.spends / 4,
            ..self
        }
    }

    pub(crate) fn paid_in_every_block(self) -> Self {
        Self { payments: self.blocks, spends: self.blocks / 2, ..self }
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { blocks, others, addresses, payments, spends, seed } = self;
        write!(f, "{blocks}x{others}-a{addresses}-p{payments}-s{spends}-seed{seed}")
    }
}
