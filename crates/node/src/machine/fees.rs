//! Estimating a fee rate from what recent blocks provably paid.
//!
//! A coinbase claims its block's fees, and the whole block gives their weight. Proof of work backs
//! both, so no peer can raise the result; a floor counts only as far as several peers agree on it.

use std::collections::{BTreeMap, BTreeSet};

use bitcoin::p2p::ServiceFlags;
use bitcoin::{Amount, Block};
use bloomlight_chain::{BlockId, Chain, Params};
use bloomlight_p2p::{Outgoing, RawBlock};
use bloomlight_wallet::ProvenBlock;

use super::{Fault, Now, Peer, PeerChains, Peers, Topic, Trust, lower_median, read_blocks};
use crate::{Error, FeeEstimate};

/// The newest blocks looked at, and how many of them must hold payments.
const BLOCKS: u32 = 6;
const MIN_SAMPLES: usize = 2;
/// The requests made before making do with the blocks that came.
const ATTEMPTS: u32 = 3;

pub(super) struct Fees {
    params: Params,
    estimate: Option<FeeEstimate>,
    /// Each block's mean rate in sat/kvB, or none if it holds only its coinbase.
    rates: BTreeMap<bitcoin::BlockHash, Option<u64>>,
    /// The blocks of the open request that have not come.
    asked: Vec<BlockId>,
    /// Set while an estimate is wanted.
    attempts_left: Option<u32>,
}

impl Fees {
    pub(super) fn new(params: &Params) -> Self {
        let (estimate, rates, asked, attempts_left) = Default::default();
        Self { params: params.clone(), estimate, rates, asked, attempts_left }
    }

    pub(super) fn estimate(&self) -> Option<FeeEstimate> {
        self.estimate.clone()
    }

    pub(super) fn start(&mut self) {
        self.attempts_left = Some(ATTEMPTS);
    }

    pub(super) fn is_busy(&self) -> bool {
        self.attempts_left.is_some()
    }

    pub(super) fn plan(
        &mut self,
        peers: &mut Peers,
        peer_chains: &PeerChains,
        chain: &mut Chain,
        now: Now,
    ) -> Result<(), Error> {
        let (Some(attempts_left), Some(tip)) = (self.attempts_left, chain.tip()) else {
            return Ok(());
        };
        if peers.iter().any(|peer| peer.owes(Topic::FeeBlocks)) {
            return Ok(());
        }
        let heights = (tip.height + 1).saturating_sub(BLOCKS).max(1)..tip.height + 1;
        let mut recent = read_blocks(heights, chain)?;
        self.rates.retain(|hash, _| recent.iter().any(|block| block.hash == *hash));
        recent.retain(|block| !self.rates.contains_key(&block.hash));
        self.asked = recent;

        let is_able = |peer: &&mut Peer| {
            peer.offers(ServiceFlags::WITNESS) && peer_chains[peer.id].held.contains(&tip.height)
        };
        let mut able: Vec<_> = peers.iter_mut().filter(is_able).collect();
        if self.asked.is_empty() || attempts_left == 0 || able.is_empty() {
            (self.estimate, self.attempts_left) = (self.conclude(peers), None);
            return Ok(());
        }
        self.attempts_left = Some(attempts_left - 1);
        let turn = attempts_left as usize % able.len();
        let hashes = self.asked.iter().map(|block| block.hash).collect();
        able[turn].request([Outgoing::GetBlocks { hashes, witness: true }], Topic::FeeBlocks, now);
        Ok(())
    }

    pub(super) fn block(&mut self, peer: &mut Peer, raw: &RawBlock, now: Now) {
        let hash = raw.header.block_hash();
        let Some(id) = self.asked.extract_if(.., |id| id.hash == hash).next() else {
            return peer.note_unsolicited();
        };
        peer.note_progress(now);
        let block = match raw.decode_exactly() {
            Ok(Some(block)) => block,
            Ok(None) => return,
            Err(error) => return peer.dismiss(Fault::Connection(error)),
        };
        // Leaving out witnesses would shrink the weight and inflate the rate.
        let rate = mean_rate(&block, self.params.block_subsidy(id.height));
        match ProvenBlock::from_witnessed(id, block) {
            Ok(_) => drop(self.rates.insert(hash, rate)),
            Err(error) => peer.dismiss(Fault::Proof(error)),
        }
    }

    fn conclude(&self, peers: &Peers) -> Option<FeeEstimate> {
        let rates: Vec<_> = self.rates.values().flatten().copied().collect();
        let samples = rates.len();
        let paid = lower_median(rates).filter(|_| samples >= MIN_SAMPLES)?;
        let floors = peers.iter().filter_map(|peer| Some((peer.fee_floor()?, peer.trust)));
        let sat_per_kvb = raise_to_floor(paid, floors)?;
        let source = if sat_per_kvb > paid {
            "the least that the peers relay, which is more than recent blocks paid".into()
        } else {
            format!("the median of the mean rates that {samples} of the last {BLOCKS} blocks paid")
        };
        Some(FeeEstimate { sat_per_kvb, source })
    }
}

/// What blocks `paid`, or the peers' floor if that is higher.
///
/// A higher floor on one word alone gives no rate: it may be a lie, and yet less may not be relayed.
fn raise_to_floor(paid: u64, floors: impl IntoIterator<Item = (u64, Trust)>) -> Option<u64> {
    let mut floors: Vec<_> = floors.into_iter().collect();
    floors.sort_unstable_by_key(|(floor, _)| *floor);
    let mut strangers = BTreeSet::new();
    floors.retain(|(_, trust)| match trust {
        Trust::Trusted => true,
        Trust::Stranger { group } => strangers.insert(*group),
    });
    match lower_median(floors.iter().map(|(floor, _)| *floor)) {
        Some(floor) if floor > paid => (floors.len() > 1).then_some(floor),
        _ => Some(paid),
    }
}

fn mean_rate(block: &Block, subsidy: Amount) -> Option<u64> {
    let mut transactions = block.txdata.iter();
    let claimed = transactions
        .next()?
        .output
        .iter()
        .try_fold(Amount::ZERO, |sum, output| sum.checked_add(output.value))?;
    let vsize: u64 = transactions.map(|transaction| transaction.vsize() as u64).sum();
    claimed
        .checked_sub(subsidy)?
        .to_sat()
        .checked_mul(1_000)?
        .checked_div(vsize)
        .filter(|&rate| rate > 0)
}

#[cfg(test)]
mod tests {
    use super::Trust::Trusted;
    use super::*;

    #[test]
    fn only_independent_peers_together_raise_the_estimate() {
        let stranger = |group| Trust::Stranger { group };
        assert_eq!(raise_to_floor(5, []), Some(5));
        assert_eq!(raise_to_floor(5, [(1, Trusted)]), Some(5));
        assert_eq!(raise_to_floor(5, [(300, Trusted)]), None);
        assert_eq!(raise_to_floor(5, [(300, stranger(1)), (300, stranger(1))]), None);
        assert_eq!(raise_to_floor(5, [(300, Trusted), (1, stranger(1))]), Some(5));
        assert_eq!(raise_to_floor(5, [(300, stranger(1)), (9, stranger(2))]), Some(9));
    }
}
