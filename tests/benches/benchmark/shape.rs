//! The dimensions of the chains.

use std::fmt;

use clap::ValueEnum;

/// The chains that the targets are set for.
#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub(crate) enum Standard {
    /// A week of half-full blocks
    Full,
    /// Nearly empty blocks, then ones as full and as mixed as mainnet's
    Mainnet,
    /// A test network
    Long,
    /// A merchant
    Busy,
    /// A merchant who is paid once in every block
    Steady,
}

impl Standard {
    /// Those of the headline cells.
    pub(crate) const COMMON: &[Self] = &[Self::Full, Self::Mainnet];
    /// Those of the address-list cells.
    pub(crate) const LISTS: &[Self] = &[Self::Full, Self::Long, Self::Busy];

    pub(crate) fn shape(self, seed: u64) -> Shape {
        let (blocks, others, addresses, payments) = match self {
            Self::Full => (1_000, 2_000, 100, 20),
            Self::Mainnet => (250, 4_000, 100, 10),
            Self::Long => (200_000, 0, 100, 200),
            Self::Busy => (2_000, 100, 5_000, 10_000),
            Self::Steady => (500, 100, 1_250, 500),
        };
        let is_mixed = self == Self::Mainnet;
        let early_blocks = if is_mixed { 3_000 } else { 0 };
        let spends = payments / 2;
        Shape { early_blocks, blocks, others, is_mixed, addresses, payments, spends, seed }
    }
}

/// Everything that decides a chain's contents.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Shape {
    /// Nearly empty ones, which follow the 102 that make the first coins spendable.
    pub(crate) early_blocks: u32,
    /// Those after the early ones.
    pub(crate) blocks: u32,
    /// Other people's transactions in each block.
    pub(crate) others: u32,
    /// Whether those vary in their script types and their number of outputs.
    pub(crate) is_mixed: bool,
    pub(crate) addresses: u32,
    /// They fall on random blocks, or one on each if there are just as many.
    pub(crate) payments: u32,
    pub(crate) spends: u32,
    pub(crate) seed: u64,
}

impl Shape {
    pub(crate) fn small_wallet(seed: u64) -> Self {
        Self { blocks: 2_000, payments: 55, spends: 45, ..Standard::Long.shape(seed) }
    }

    pub(crate) fn large_wallet(seed: u64) -> Self {
        Self { addresses: 100_000, payments: 55_000, spends: 45_000, ..Self::small_wallet(seed) }
    }

    pub(crate) fn many_coins(seed: u64) -> Self {
        Self { addresses: 10_000, payments: 10_000, spends: 0, ..Self::small_wallet(seed) }
    }

    /// Changes the length of the chain and the size of the wallet, but not what a block holds.
    pub(crate) fn scaled(self, scale: impl Fn(u32) -> u32) -> Self {
        Self {
            early_blocks: scale(self.early_blocks),
            blocks: scale(self.blocks),
            addresses: scale(self.addresses),
            payments: scale(self.payments),
            spends: scale(self.spends),
            ..self
        }
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { early_blocks, blocks, others, is_mixed, addresses, payments, spends, seed } =
            self;
        let mixed = if *is_mixed { "mixed" } else { "" };
        write!(f, "{early_blocks}+{blocks}x{others}{mixed}-")?;
        write!(f, "a{addresses}-p{payments}-s{spends}-seed{seed}")
    }
}
