//! A simulated full node's side of one connection, honest or not.

use std::collections::BTreeSet;

use bloomlight_node::bitcoin::bip158::{BlockFilter, FilterHash, FilterHeader};
use bloomlight_node::bitcoin::hashes::Hash;
use bloomlight_node::bitcoin::p2p::message_filter::{CFHeaders, CFilter};
use bloomlight_node::bitcoin::{Block, BlockHash, MerkleBlock, Transaction, Txid};
use bloomlight_node::filter::BloomFilter;
use bloomlight_node::p2p::{FilteredBlock, Incoming, Outgoing};
use rand::RngExt;
use rand::rngs::StdRng;

use crate::world::World;

const MAX_HEADERS: usize = 2_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Conduct {
    Honest,
    Slow,
    /// Hangs up at random.
    Vanishing,
    /// Stops answering at random, without hanging up.
    Freezing,
    /// Has only so many blocks.
    Lagging(usize),
    /// Follows a weaker chain with an invented payment.
    Forking,
    /// Leaves our transactions out of proofs and compact filters.
    Omitting,
    /// Names transactions without sending them.
    Withholding,
    /// Sends proofs that do not hold.
    Forging,
}

impl Conduct {
    pub(crate) fn is_lying(self) -> bool {
        matches!(self, Self::Omitting | Self::Withholding | Self::Forging)
    }
}

pub(crate) struct Server {
    conduct: Conduct,
    filter: Option<BloomFilter>,
    is_relaying: bool,
}

impl Server {
    pub(crate) fn new(conduct: Conduct) -> Self {
        Self { conduct, filter: None, is_relaying: false }
    }

    pub(crate) fn chain<'a>(&self, world: &'a World) -> &'a [BlockHash] {
        match self.conduct {
            Conduct::Forking => &world.fake,
            Conduct::Lagging(blocks) => &world.best[..blocks],
            _ => &world.best,
        }
    }

    /// Announces those of `transactions` that its filter matches.
    pub(crate) fn relay<'a>(
        &mut self,
        transactions: impl IntoIterator<Item = &'a Transaction>,
    ) -> Option<Incoming> {
        let matched = transactions.into_iter().filter(|transaction| {
            self.is_relaying
                && self.filter.as_mut().is_none_or(|filter| filter.matches_and_update(transaction))
        });
        let transactions: Vec<_> = matched.map(Transaction::compute_txid).collect();
        (!transactions.is_empty())
            .then_some(Incoming::Inventory { blocks: Vec::new(), transactions })
    }

    pub(crate) fn answer(
        &mut self,
        request: Outgoing,
        world: &World,
        rng: &mut StdRng,
    ) -> Vec<Incoming> {
        let chain = self.chain(world);
        // Like a node, it serves nothing of a branch that it has left, now and then.
        let serves_stale = rng.random_bool(0.5);
        let served = |hashes: Vec<BlockHash>| {
            hashes
                .into_iter()
                .filter(move |hash| serves_stale || world.height_in(chain, hash).is_some())
                .filter(|hash| !world.unserved.contains(hash))
                .filter_map(|hash| world.blocks.get(&hash))
        };
        match request {
            Outgoing::Ping(nonce) => vec![Incoming::Pong(nonce)],
            Outgoing::GetHeaders { locator, stop } => {
                let known = locator.iter().find_map(|it| world.height_in(chain, it)).unwrap_or(0);
                let rest = &chain[known + 1..];
                let end = rest
                    .iter()
                    .position(|hash| Some(*hash) == stop)
                    .map_or(rest.len(), |index| index + 1)
                    .min(MAX_HEADERS);
                vec![Incoming::Headers(
                    rest[..end].iter().map(|hash| world.blocks[hash].header).collect(),
                )]
            }
            Outgoing::FilterLoad(load) => {
                (self.filter, self.is_relaying) = (Some(load.try_into().unwrap()), true);
                Vec::new()
            }
            Outgoing::FilterAdd(element) => {
                self.filter
                    .as_mut()
                    .expect("a node bans for filteradd without a filter")
                    .insert(&element)
                    .unwrap();
                Vec::new()
            }
            Outgoing::FilterClear => {
                assert!(self.filter.is_some(), "btcd hangs up on filterclear without a filter");
                (self.filter, self.is_relaying) = (None, true);
                Vec::new()
            }
            Outgoing::GetFilteredBlocks(hashes) => {
                served(hashes).map(|block| self.filtered(block, world, rng)).collect()
            }
            Outgoing::GetBlocks { hashes, .. } => {
                served(hashes).map(|block| Incoming::Block(block.into())).collect()
            }
            Outgoing::Mempool => {
                self.relay(world.backlog.values().chain(&world.mempool)).into_iter().collect()
            }
            Outgoing::GetTransactions(txids) => {
                let pool = world
                    .mempool
                    .iter()
                    .filter(|transaction| txids.contains(&transaction.compute_txid()));
                let backlog = txids.iter().filter_map(|txid| world.backlog.get(txid));
                backlog.chain(pool).cloned().map(Incoming::Transaction).collect()
            }
            Outgoing::GetFilterHeaders { start_height, stop } => {
                let filters = self.compact_filters(start_height, stop, world);
                let hashes = filters.iter().map(|(it, _)| FilterHash::hash(&it.filter));
                vec![Incoming::FilterHeaders(CFHeaders {
                    filter_type: 0,
                    stop_hash: stop,
                    previous_filter_header: filters[0].1,
                    filter_hashes: hashes.collect(),
                })]
            }
            Outgoing::GetFilters { start_height, stop } => {
                let filters = self.compact_filters(start_height, stop, world);
                filters.into_iter().map(|(filter, _)| Incoming::Filter(filter)).collect()
            }
            _ => Vec::new(),
        }
    }

    fn filtered(&mut self, block: &Block, world: &World, rng: &mut StdRng) -> Incoming {
        let filter = self.filter.as_mut().expect("a node sends no filtered block without a filter");
        let mut transactions: Vec<_> = block
            .txdata
            .iter()
            .filter(|transaction| filter.matches_and_update(transaction))
            .cloned()
            .collect();
        let is_lying = self.conduct.is_lying() && rng.random_bool(0.4);
        if is_lying && self.conduct == Conduct::Omitting {
            transactions.retain(|transaction| {
                !world.is_ours(&transaction.output[0].script_pubkey) && rng.random_bool(0.5)
            });
        }
        let txids: BTreeSet<Txid> = transactions.iter().map(Transaction::compute_txid).collect();
        let mut proof = MerkleBlock::from_block_with_predicate(block, |txid| txids.contains(txid));
        match self.conduct {
            Conduct::Withholding if is_lying => drop(transactions.pop()),
            Conduct::Forging if is_lying && !transactions.is_empty() => {
                transactions[0].output[0].value += bloomlight_node::bitcoin::Amount::ONE_SAT;
                let forged = [transactions[0].compute_txid()];
                proof =
                    MerkleBlock::from_header_txids_with_predicate(&block.header, &forged, |_| true);
            }
            _ => {}
        }
        Incoming::FilteredBlock(FilteredBlock { proof, transactions })
    }

    /// The filters from the height `start` to `stop`, each with the filter header before it.
    fn compact_filters(
        &self,
        start: u32,
        stop: BlockHash,
        world: &World,
    ) -> Vec<(CFilter, FilterHeader)> {
        let is_false = self.conduct == Conduct::Omitting;
        let ancestors = || {
            let parent = |hash: &BlockHash| Some(world.blocks.get(hash)?.header.prev_blockhash);
            std::iter::successors(Some(stop), parent).take(world.height(&stop) + 1)
        };
        let mut cache = world.compact_filters.borrow_mut();
        let new =
            Vec::from_iter(ancestors().take_while(|&it| !cache.contains_key(&(it, is_false))));
        for hash in new.into_iter().rev() {
            let mut shown = world.blocks[&hash].clone();
            shown.txdata.truncate(if is_false { 1 } else { usize::MAX });
            if let Some(it) =
                shown.txdata.iter_mut().find(|it| world.half_hidden.as_ref() == Some(it))
            {
                it.output.remove(0);
            }
            let spent = |outpoint: &_| Ok(world.scripts_of[outpoint].clone());
            let filter = BlockFilter::new_script_filter(&shown, spent).unwrap().content;
            let parent = cache.get(&(shown.header.prev_blockhash, is_false));
            let before = parent.map_or(FilterHeader::all_zeros(), |(parent, before)| {
                FilterHash::hash(&parent.filter).filter_header(before)
            });
            let filter = CFilter { filter_type: 0, block_hash: hash, filter };
            cache.insert((hash, is_false), (filter, before));
        }
        let asked = ancestors().take(world.height(&stop) + 1 - start as usize);
        let mut filters = Vec::from_iter(asked.map(|hash| cache[&(hash, is_false)].clone()));
        filters.reverse();
        filters
    }
}
