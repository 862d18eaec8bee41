//! Each network's constants and checkpoints. The figures are those of Core's `chainparams.cpp`.

use std::sync::Arc;

use bitcoin::block::Header;
use bitcoin::constants::{DIFFCHANGE_INTERVAL, genesis_block};
use bitcoin::p2p::Magic;
use bitcoin::{Amount, BlockHash, CompactTarget, Network};

use crate::{BlockId, SignetChallenge, Stretch};

/// What sets one network apart from the others.
#[derive(Clone, Debug)]
pub struct Params {
    network: Network,
    challenge: Option<SignetChallenge>,
    genesis_header: Header,
    period: u32,
    /// Ascending, and starting with genesis.
    checkpoints: Arc<[BlockId]>,
}

impl Params {
    /// The rules and built-in checkpoints of `network`.
    pub fn new(network: Network) -> Self {
        let checkpoints = match network {
            Network::Bitcoin => include_str!("../checkpoints/mainnet.txt"),
            Network::Testnet => include_str!("../checkpoints/testnet3.txt"),
            Network::Testnet4 => include_str!("../checkpoints/testnet4.txt"),
            Network::Signet => include_str!("../checkpoints/signet.txt"),
            Network::Regtest => "",
        };
        let checkpoints = checkpoints
            .lines()
            .filter(|line| !line.starts_with('#'))
            .map(|line| parse_checkpoint(line).expect("built-in checkpoints are well formed"))
            .collect();
        let genesis_header = genesis_block(network).header;
        let challenge = (network == Network::Signet).then(SignetChallenge::default);
        let period = DIFFCHANGE_INTERVAL;
        Self { network, challenge, genesis_header, period, checkpoints: Arc::default() }
            .with_checkpoints(checkpoints)
    }

    /// The rules of the signet with this challenge. Only the public one has checkpoints and seeds.
    pub fn signet(challenge: SignetChallenge) -> Self {
        let params = Self { challenge: Some(challenge), ..Self::new(Network::Signet) };
        if params.is_custom_signet() { params.with_checkpoints(Vec::new()) } else { params }
    }

    /// Replaces the checkpoints. They may come in any order; genesis is implied.
    #[must_use]
    pub fn with_checkpoints(mut self, mut checkpoints: Vec<BlockId>) -> Self {
        checkpoints.insert(0, BlockId { height: 0, hash: self.genesis_header.block_hash() });
        checkpoints.sort_by_key(|checkpoint| checkpoint.height);
        checkpoints.dedup_by_key(|checkpoint| checkpoint.height);
        self.checkpoints = checkpoints.into();
        self
    }

    /// For tests: the same rules with another lowest difficulty, so that headers can be mined.
    ///
    /// Genesis takes these bits and so gets a new hash, and the checkpoints are dropped.
    #[must_use]
    pub fn with_pow_limit(mut self, bits: CompactTarget) -> Self {
        self.genesis_header.bits = bits;
        self.with_checkpoints(Vec::new())
    }

    /// For tests: the same rules with a difficulty period of `blocks` instead of 2016.
    ///
    /// # Panics
    /// If `blocks` is not between 2 and 2016.
    #[must_use]
    pub fn with_period(mut self, blocks: u32) -> Self {
        assert!(
            (2..=DIFFCHANGE_INTERVAL).contains(&blocks),
            "a difficulty period has 2 to 2016 blocks"
        );
        self.period = blocks;
        self
    }

    /// The network that these rules belong to.
    pub fn network(&self) -> Network {
        self.network
    }

    /// What the blocks of a signet must satisfy.
    pub fn challenge(&self) -> Option<&SignetChallenge> {
        self.challenge.as_ref()
    }

    fn is_custom_signet(&self) -> bool {
        self.challenge().is_some_and(|challenge| *challenge != SignetChallenge::default())
    }

    /// The four bytes that open each of the network's messages.
    pub fn magic(&self) -> Magic {
        self.challenge().map_or(self.network.magic(), SignetChallenge::magic)
    }

    /// The port on which nodes listen for peers by default.
    pub fn port(&self) -> u16 {
        match self.network {
            Network::Bitcoin => 8333,
            Network::Testnet => 18333,
            Network::Testnet4 => 48333,
            Network::Signet => 38333,
            Network::Regtest => 18444,
        }
    }

    /// Host names that resolve to nodes of the network.
    pub fn dns_seeds(&self) -> &'static [&'static str] {
        match self.network {
            Network::Bitcoin => &[
                "dnsseed.bluematt.me",
                "seed.bitcoin.jonasschnelli.ch",
                "seed.btc.petertodd.net",
                "seed.bitcoin.sprovoost.nl",
                "dnsseed.emzy.de",
                "seed.bitcoin.wiz.biz",
                "seed.mainnet.achownodes.xyz",
            ],
            Network::Testnet => &[
                "testnet-seed.bitcoin.jonasschnelli.ch",
                "seed.tbtc.petertodd.net",
                "seed.testnet.bitcoin.sprovoost.nl",
                "testnet-seed.bluematt.me",
                "seed.testnet.achownodes.xyz",
            ],
            Network::Testnet4 => &["seed.testnet4.bitcoin.sprovoost.nl", "seed.testnet4.wiz.biz"],
            Network::Signet if self.is_custom_signet() => &[],
            Network::Signet => &["seed.signet.bitcoin.sprovoost.nl", "seed.signet.achownodes.xyz"],
            Network::Regtest => &[],
        }
    }

    /// The first block.
    pub fn genesis(&self) -> BlockId {
        self.checkpoints[0]
    }

    /// The first block's header.
    pub fn genesis_header(&self) -> Header {
        self.genesis_header
    }

    /// Every checkpoint in ascending order, starting with genesis.
    pub(crate) fn checkpoints(&self) -> &[BlockId] {
        &self.checkpoints
    }

    /// The newest checkpoint, or genesis if there is none.
    ///
    /// Each built-in one lies above the block at which its network reaches Core's minimum chain
    /// work, so a chain that passes it has that work.
    pub fn last_checkpoint(&self) -> BlockId {
        self.checkpoints[self.checkpoints.len() - 1]
    }

    /// The new coins that the block at `height` may create.
    pub fn block_subsidy(&self, height: u32) -> Amount {
        let halving_interval = if self.network == Network::Regtest { 150 } else { 210_000 };
        let first = Amount::from_int_btc(50).to_sat();
        Amount::from_sat(first.checked_shr(height / halving_interval).unwrap_or(0))
    }

    /// The number of blocks between changes of difficulty.
    pub(crate) fn period(&self) -> u32 {
        self.period
    }

    /// The lowest difficulty, which on every network is that of genesis.
    pub(crate) fn pow_limit(&self) -> CompactTarget {
        self.genesis_header.bits
    }

    pub(crate) fn stretches(&self) -> impl Iterator<Item = Stretch> {
        self.checkpoints.array_windows().map(|&[after, end]| Stretch { after, end })
    }

    /// The index of the first checkpoint at or above `height`, or their number if there is none.
    pub(crate) fn stretch_index(&self, height: u32) -> usize {
        self.checkpoints.partition_point(|checkpoint| checkpoint.height < height)
    }

    pub(crate) fn checkpoint_at_or_below(&self, height: u32) -> BlockId {
        self.checkpoints[self.stretch_index(height.saturating_add(1)) - 1]
    }

    pub(crate) fn checkpoint_at(&self, height: u32) -> Option<BlockHash> {
        let checkpoint = self.checkpoint_at_or_below(height);
        (checkpoint.height == height).then_some(checkpoint.hash)
    }
}

fn parse_checkpoint(line: &str) -> Option<BlockId> {
    let (height, hash) = line.split_once(' ')?;
    Some(BlockId { height: height.parse().ok()?, hash: hash.parse().ok()? })
}
