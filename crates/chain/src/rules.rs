//! The rules that a header must pass, given its ancestors.
//!
//! They are those of Core's `CheckProofOfWork`, `GetNextWorkRequired` and
//! `ContextualCheckBlockHeader`.

use bitcoin::block::Header;
use bitcoin::{BlockHash, CompactTarget, Network};

use crate::pow::{self, SPACING};
use crate::{BlockId, Error, Params};

/// The number of blocks whose median time a header must pass.
pub(crate) const MEDIAN_SPAN: u32 = 11;
/// The seconds by which a header may be ahead of our clock.
const MAX_FUTURE: u64 = 2 * 60 * 60;
/// The seconds by which a period's first header may precede its parent (BIP94).
const MAX_TIME_WARP: i64 = 600;

/// A header with its hash, so that the hash is computed once.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Hashed {
    pub(crate) header: Header,
    pub(crate) hash: BlockHash,
}

impl Hashed {
    pub(crate) fn new(header: Header) -> Self {
        Self { header, hash: header.block_hash() }
    }

    /// This header's id, if it follows `parent`.
    pub(crate) fn id_after(&self, parent: BlockId) -> Result<BlockId, Error> {
        let block = BlockId { height: parent.height + 1, hash: self.hash };
        if self.header.prev_blockhash == parent.hash {
            Ok(block)
        } else {
            Err(Error::NotLinked(block))
        }
    }
}

/// All that the rules need to know about a chain to judge its next header.
#[derive(Clone, Debug)]
pub(crate) struct Context {
    tip: BlockId,
    tip_header: Header,
    /// The newest timestamps, each at its height modulo the length.
    times: [u32; MEDIAN_SPAN as usize],
    period_start: Header,
    /// The newest bits other than the minimum that testnets allow after 20 minutes without a block.
    real_bits: CompactTarget,
}

impl Context {
    /// The lowest height whose header bears on the block after `height`.
    pub(crate) fn first_needed(height: u32, params: &Params) -> u32 {
        let median_start = height.saturating_sub(MEDIAN_SPAN - 1);
        match params.network() {
            Network::Regtest => median_start,
            _ => median_start.min(height - height % params.period()),
        }
    }

    /// The context after `run`, which starts at `start` and reaches back to [`Self::first_needed`].
    pub(crate) fn after(start: u32, run: &[Hashed], params: &Params) -> Option<Self> {
        let (&Hashed { header, hash }, rest) = run.split_first()?;
        let mut context = Self {
            tip: BlockId { height: start, hash },
            tip_header: header,
            times: [header.time; _],
            period_start: header,
            real_bits: header.bits,
        };
        rest.iter().for_each(|next| context.advance(next, params));
        Some(context)
    }

    pub(crate) fn tip(&self) -> BlockId {
        self.tip
    }

    pub(crate) fn tip_header(&self) -> &Header {
        &self.tip_header
    }

    /// Moves on to `next` if it passes every rule.
    pub(crate) fn extend(&mut self, next: &Hashed, now: u64, params: &Params) -> Result<(), Error> {
        let block = next.id_after(self.tip)?;
        let header = &next.header;
        let expected = self.expected_bits(header.time, params);
        if header.bits != expected {
            return Err(Error::WrongDifficulty { block, expected, found: header.bits });
        }
        pow::check_claim(header, block, params)?;
        if !self.is_after_median(header.time) {
            return Err(Error::TimeTooOld(block));
        }
        if params.network() == Network::Testnet4
            && block.height.is_multiple_of(params.period())
            && seconds_since(&self.tip_header, header.time) < -MAX_TIME_WARP
        {
            return Err(Error::TimeWarp(block));
        }
        if header.version.to_consensus() < lowest_version(block.height, params.network()) {
            return Err(Error::ObsoleteVersion(block));
        }
        // Checked last: our clock may be the cause, so this error alone does not count against the peer.
        if u64::from(header.time) > now.saturating_add(MAX_FUTURE) {
            return Err(Error::TimeTooNew(block));
        }
        self.advance(next, params);
        Ok(())
    }

    fn advance(&mut self, &Hashed { header, hash }: &Hashed, params: &Params) {
        let height = self.tip.height + 1;
        self.tip = BlockId { height, hash };
        self.tip_header = header;
        self.times[(height % MEDIAN_SPAN) as usize] = header.time;
        let opens_period = height.is_multiple_of(params.period());
        if opens_period {
            self.period_start = header;
        }
        if opens_period || header.bits != params.pow_limit() {
            self.real_bits = header.bits;
        }
    }

    fn expected_bits(&self, time: u32, params: &Params) -> CompactTarget {
        let parent = &self.tip_header;
        let opens_period = (self.tip.height + 1).is_multiple_of(params.period());
        let span = seconds_since(&self.period_start, parent.time);
        match (params.network(), opens_period) {
            (Network::Regtest, _) | (Network::Bitcoin | Network::Signet, false) => parent.bits,
            (Network::Testnet4, true) => pow::retarget(self.period_start.bits, span, params),
            (_, true) => pow::retarget(parent.bits, span, params),
            (_, false) if seconds_since(parent, time) > 2 * SPACING => params.pow_limit(),
            (_, false) => self.real_bits,
        }
    }

    fn is_after_median(&self, time: u32) -> bool {
        let known = &self.times[..MEDIAN_SPAN.min(self.tip.height + 1) as usize];
        known.iter().filter(|&&earlier| earlier < time).count() > known.len() / 2
    }
}

fn seconds_since(header: &Header, time: u32) -> i64 {
    i64::from(time) - i64::from(header.time)
}

fn lowest_version(height: u32, network: Network) -> i32 {
    let [bip34, bip66, bip65] = match network {
        Network::Bitcoin => [227_931, 363_725, 388_381],
        Network::Testnet => [21_111, 330_776, 581_885],
        Network::Testnet4 | Network::Signet | Network::Regtest => [1; 3],
    };
    match height {
        _ if height >= bip65 => 4,
        _ if height >= bip66 => 3,
        _ if height >= bip34 => 2,
        _ => i32::MIN,
    }
}
