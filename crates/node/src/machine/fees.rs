//! Estimating a fee rate from what recent blocks provably paid.
//!
//! A coinbase claims its block's fees. Spread over a full block they give its mean rate, and next to
//! nothing for a block with room, which would have taken anything above the peers' floor.
//! Proof of work backs the fees, so no peer can raise them; a floor counts as far as several agree on it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bitcoin::p2p::ServiceFlags;
use bitcoin::{BlockHash, Transaction};
use bloomlight_chain::{BlockId, Chain, Params};
use bloomlight_p2p::{FilteredBlock, Outgoing};
use bloomlight_wallet::ProvenBlock;

use super::{
    Fault, Filters, Now, Peer, PeerChains, PeerId, Peers, Topic, Trust, lower_median, read_blocks,
};
use crate::{Error, FeeEstimate};

/// The newest blocks looked at, and the same where they must be fetched whole.
const BLOCKS: u32 = 6;
const WHOLE_BLOCKS: u32 = 3;
/// The size of a full block, in kvB.
const FULL_BLOCK: u64 = 1_000;
/// The lowest and the highest floor that nodes have by default, in sat/kvB.
const LOWEST_FLOOR: u64 = 100;
const USUAL_FLOOR: u64 = 1_000;
/// The requests made before making do with the blocks that came.
const ATTEMPTS: u32 = 3;
/// How long a request may stay open before another peer is asked as well.
const PATIENCE: Duration = Duration::from_secs(5);

pub(super) struct Fees {
    params: Params,
    estimate: Option<FeeEstimate>,
    /// Each block's fees over the size of a full one, in sat/kvB.
    rates: BTreeMap<BlockHash, u64>,
    /// The blocks of the open requests that have not come, and when the last request was made.
    asked: Vec<(PeerId, BlockId)>,
    asked_at: Duration,
    /// Set while an estimate is wanted.
    attempts_left: Option<u32>,
}

impl Fees {
    pub(super) fn new(params: &Params) -> Self {
        let (estimate, rates, asked, asked_at, attempts_left) = Default::default();
        Self { params: params.clone(), estimate, rates, asked, asked_at, attempts_left }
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
        filters: &mut Filters,
        chain: &mut Chain,
        now: Now,
    ) -> Result<(), Error> {
        let (Some(attempts_left), Some(tip)) = (self.attempts_left, chain.tip()) else {
            return Ok(());
        };
        let holds_tip = |peer: &Peer| peer_chains[peer.id].held.contains(&tip.height);
        let has_bloom = |peer: &Peer| peer.offers(ServiceFlags::BLOOM);
        let prefers_bloom = peers.iter().any(|peer| holds_tip(peer) && has_bloom(peer));
        let count = if prefers_bloom { BLOCKS } else { WHOLE_BLOCKS };
        let heights = (tip.height + 1).saturating_sub(count).max(1)..tip.height + 1;
        let mut recent = read_blocks(heights, chain)?;
        let blocks = recent.len();
        self.rates.retain(|hash, _| recent.iter().any(|block| block.hash == *hash));
        recent.retain(|block| !self.rates.contains_key(&block.hash));

        let is_owing = |peer: &Peer| peer.owes(Topic::FeeBlocks);
        self.asked.retain(|(id, _)| peers.get(*id).is_some_and(is_owing));
        let is_awaited = !recent.is_empty() && peers.iter().any(is_owing);
        let mut able: Vec<_> =
            peers.iter_mut().filter(|it| holds_tip(it) && !is_owing(it)).collect();
        let can_ask = !recent.is_empty() && attempts_left > 0 && !able.is_empty();
        if is_awaited && (!can_ask || now.uptime < self.asked_at + PATIENCE) {
            return Ok(());
        }
        if !can_ask {
            (self.estimate, self.attempts_left) = (self.conclude(peers, blocks), None);
            return Ok(());
        }

        // Whole blocks cost the most, and an overfull filter matches much of each block.
        // The last attempt goes to the costliest kind of peer, in case the others withhold.
        let cost = |peer: &Peer| (!has_bloom(peer), filters.is_overfull_at(peer.id));
        let costs = able.iter().map(|peer| cost(peer));
        let chosen = if attempts_left == 1 { costs.max() } else { costs.min() };
        able.retain(|peer| Some(cost(peer)) == chosen);
        let peer = able.swap_remove((attempts_left as usize - 1) % able.len());
        (self.attempts_left, self.asked_at) = (Some(attempts_left - 1), now.uptime);
        self.asked.extend(recent.iter().map(|&block| (peer.id, block)));
        let hashes = recent.iter().map(|block| block.hash).collect();
        let request = if has_bloom(peer) {
            filters.match_coinbases(peer);
            Outgoing::GetFilteredBlocks(hashes)
        } else {
            Outgoing::GetBlocks { hashes, witness: false }
        };
        peer.request([request], Topic::FeeBlocks, now);
        Ok(())
    }

    /// Returns whether the block was asked for.
    pub(super) fn receive(&mut self, peer: &mut Peer, block: FilteredBlock, now: Now) -> bool {
        let hash = block.proof.header.block_hash();
        let is_it = |(asked, id): &mut (PeerId, BlockId)| *asked == peer.id && id.hash == hash;
        let Some((_, id)) = self.asked.extract_if(.., is_it).next() else {
            peer.note_unsolicited();
            return false;
        };
        peer.note_progress(now);
        match ProvenBlock::from_filtered(id, &block.proof, block.transactions) {
            Ok(proven) => self.note_coinbase(id, proven.filtered_transactions().next()),
            Err(error) if error.needs_whole_block() => {}
            Err(error) => peer.dismiss(Fault::Proof(error)),
        }
        true
    }

    /// Takes the `first` transaction that was proved to be in a block, unless the coinbase was left out.
    fn note_coinbase(&mut self, block: BlockId, first: Option<&Transaction>) {
        let Some(coinbase) = first.filter(|first| first.is_coinbase()) else { return };
        let claimed =
            coinbase.output.iter().map(|it| it.value.to_sat()).fold(0, u64::saturating_add);
        let fees = claimed.saturating_sub(self.params.block_subsidy(block.height).to_sat());
        self.rates.insert(block.hash, fees / FULL_BLOCK);
    }

    fn conclude(&self, peers: &Peers, blocks: usize) -> Option<FeeEstimate> {
        // A block that did not come counts as empty, so that withholding cheap ones raises nothing.
        let rates = self.rates.values().copied().chain(std::iter::repeat(0)).take(blocks);
        let paid = lower_median(rates).filter(|_| 2 * self.rates.len() > blocks)?;
        let floors = peers.iter().filter_map(|peer| Some((peer.fee_floor()?, peer.trust)));
        let sat_per_kvb = raise_to_floor(paid, floors)?.max(LOWEST_FLOOR);
        let source = if sat_per_kvb > paid {
            "the least that the peers relay, since recent blocks had room or paid less".into()
        } else {
            format!("the median of the mean rates that the last {blocks} blocks paid")
        };
        Some(FeeEstimate { sat_per_kvb, source })
    }
}

/// What blocks `paid`, or the peers' floor if that is higher.
///
/// On one word alone, an unusually high floor gives no rate: it may be a lie, and yet less may not be relayed.
fn raise_to_floor(paid: u64, floors: impl IntoIterator<Item = (u64, Trust)>) -> Option<u64> {
    let mut floors: Vec<_> = floors.into_iter().collect();
    floors.sort_unstable_by_key(|(floor, _)| *floor);
    let mut strangers = BTreeSet::new();
    floors.retain(|(_, trust)| match trust {
        Trust::Trusted => true,
        Trust::Stranger { group } => strangers.insert(*group),
    });
    let floor = lower_median(floors.iter().map(|(floor, _)| *floor)).unwrap_or(USUAL_FLOOR);
    (floors.len() > 1 || floor <= paid.max(USUAL_FLOOR)).then_some(paid.max(floor))
}

#[cfg(test)]
mod tests {
    use super::Trust::Trusted;
    use super::*;

    #[test]
    fn only_independent_peers_together_raise_the_estimate() {
        let stranger = |group| Trust::Stranger { group };
        let raise = |floors: &[(u64, Trust)]| raise_to_floor(5_000, floors.iter().copied());
        assert_eq!(raise(&[]), Some(5_000));
        assert_eq!(raise(&[(1_000, Trusted)]), Some(5_000));
        assert_eq!(raise(&[(300_000, Trusted)]), None);
        assert_eq!(raise(&[(300_000, stranger(1)), (300_000, stranger(1))]), None);
        assert_eq!(raise(&[(300_000, Trusted), (1_000, stranger(1))]), Some(5_000));
        assert_eq!(raise(&[(300_000, stranger(1)), (9_000, stranger(2))]), Some(9_000));
    }

    #[test]
    fn after_empty_blocks_one_peer_can_only_lower_the_usual_floor() {
        let stranger = Trust::Stranger { group: 1 };
        assert_eq!(raise_to_floor(0, []), Some(USUAL_FLOOR));
        assert_eq!(raise_to_floor(0, [(100, stranger)]), Some(100));
        assert_eq!(raise_to_floor(0, [(USUAL_FLOOR + 1, stranger)]), None);
    }
}
