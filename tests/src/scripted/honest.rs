//! What an honest node answers on one connection.

use std::collections::HashSet;
use std::net::{Ipv4Addr, SocketAddr};

use bitcoin::hashes::Hash;
use bitcoin::p2p::message::NetworkMessage;
use bitcoin::p2p::message_blockdata::{GetHeadersMessage, Inventory};
use bitcoin::p2p::message_network::VersionMessage;
use bitcoin::p2p::{Address, ServiceFlags};
use bitcoin::{Block, BlockHash, MerkleBlock, Transaction, Txid, Witness};
use bloomlight_filter::BloomFilter;

use super::World;
use crate::{Chain, unix_time};

const PROTOCOL_VERSION: u32 = 70016;
const MAX_HEADERS: usize = 2000;
pub(super) const MSG_FILTERED_BLOCK: u32 = 3;

/// The services of a full node with Bloom filters.
pub fn full_node() -> ServiceFlags {
    ServiceFlags::NETWORK | ServiceFlags::WITNESS | ServiceFlags::BLOOM
}

/// The proof of those transactions of `block` that are in `txids`.
pub fn merkle_block(block: &Block, txids: &[Txid]) -> MerkleBlock {
    let txids: HashSet<_> = txids.iter().collect();
    MerkleBlock::from_block_with_predicate(block, |txid| txids.contains(txid))
}

/// The block that `item` asks for in filtered form.
pub(super) fn filtered_block(item: &Inventory) -> Option<BlockHash> {
    match *item {
        Inventory::Unknown { inv_type: MSG_FILTERED_BLOCK, hash } => {
            Some(BlockHash::from_byte_array(hash))
        }
        _ => None,
    }
}

/// What a node remembers about one client.
#[derive(Default)]
pub(super) struct Session {
    filter: Option<BloomFilter>,
    relay: bool,
}

impl Session {
    pub(super) fn answer(
        &mut self,
        request: &NetworkMessage,
        world: &World,
    ) -> Vec<NetworkMessage> {
        match request {
            NetworkMessage::Version(theirs) => {
                self.relay = theirs.relay;
                let services = world.services.unwrap_or_else(full_node);
                return vec![version(&world.chain, services), NetworkMessage::Verack];
            }
            NetworkMessage::Ping(nonce) => return vec![NetworkMessage::Pong(*nonce)],
            NetworkMessage::GetHeaders(request) => return vec![headers(request, &world.chain)],
            NetworkMessage::GetData(items) => {
                return items.iter().flat_map(|item| self.serve(item, world)).collect();
            }
            NetworkMessage::GetCFHeaders(request) => {
                return world.index.headers(request, &world.chain);
            }
            NetworkMessage::GetCFilters(request) => {
                return world.index.filters(request, &world.chain);
            }
            NetworkMessage::MemPool => return self.announce(world.mempool.values()),
            NetworkMessage::FilterLoad(load) => {
                self.filter = Some(load.clone().try_into().expect("a filter within the limits"));
                self.relay = true;
            }
            NetworkMessage::FilterAdd(add) => {
                let filter = self.filter.as_mut().expect("a filter to add to");
                filter.insert(&add.data).expect("an element within the limit");
            }
            NetworkMessage::FilterClear => *self = Self { filter: None, relay: true },
            _ => {}
        }
        Vec::new()
    }

    /// Announces newly arrived transactions, if the client wants any.
    pub(super) fn relay(&mut self, txs: &[Transaction]) -> Vec<NetworkMessage> {
        if self.relay { self.announce(txs) } else { Vec::new() }
    }

    fn announce<'a>(
        &mut self,
        txs: impl IntoIterator<Item = &'a Transaction>,
    ) -> Vec<NetworkMessage> {
        let items: Vec<_> = (txs.into_iter().filter(|tx| self.matches(tx)))
            .map(|tx| Inventory::Transaction(tx.compute_txid()))
            .collect();
        items.chunks(1000).map(|chunk| NetworkMessage::Inv(chunk.to_vec())).collect()
    }

    fn matches(&mut self, tx: &Transaction) -> bool {
        self.filter.as_mut().is_none_or(|filter| filter.matches_and_update(tx))
    }

    /// As on a real node, an unknown block gets silence and an unknown transaction `notfound`.
    fn serve(&mut self, item: &Inventory, world: &World) -> Vec<NetworkMessage> {
        let pooled = |txid, form: fn(&Transaction) -> Transaction| {
            let tx = world.mempool.get(txid).map(form);
            vec![tx.map_or_else(|| NetworkMessage::NotFound(vec![*item]), NetworkMessage::Tx)]
        };
        let whole = |hash, form: fn(&Transaction) -> Transaction| {
            Vec::from_iter(world.chain.find(hash).map(|block| {
                let txdata = block.txdata.iter().map(form).collect();
                NetworkMessage::Block(Block { header: block.header, txdata })
            }))
        };
        match item {
            Inventory::Transaction(txid) => pooled(txid, stripped),
            Inventory::WitnessTransaction(txid) => pooled(txid, Transaction::clone),
            Inventory::Block(hash) => whole(*hash, stripped),
            Inventory::WitnessBlock(hash) => whole(*hash, Transaction::clone),
            _ => (filtered_block(item).and_then(|hash| world.chain.find(hash)))
                .filter(|_| self.filter.is_some())
                .map_or_else(Vec::new, |block| self.filter_block(block)),
        }
    }

    fn filter_block(&mut self, block: &Block) -> Vec<NetworkMessage> {
        let matched: Vec<_> = block.txdata.iter().filter(|tx| self.matches(tx)).collect();
        let txids: Vec<_> = matched.iter().map(|tx| tx.compute_txid()).collect();
        let proof = NetworkMessage::MerkleBlock(merkle_block(block, &txids));
        [proof]
            .into_iter()
            .chain(matched.into_iter().map(stripped).map(NetworkMessage::Tx))
            .collect()
    }
}

pub(super) fn version(chain: &Chain, services: ServiceFlags) -> NetworkMessage {
    let nowhere = Address::new(&SocketAddr::from((Ipv4Addr::UNSPECIFIED, 0)), ServiceFlags::NONE);
    NetworkMessage::Version(VersionMessage {
        version: PROTOCOL_VERSION,
        services,
        timestamp: unix_time().into(),
        receiver: nowhere.clone(),
        sender: nowhere,
        nonce: rand::random(),
        user_agent: "/scripted/".to_owned(),
        start_height: chain.height().cast_signed(),
        relay: true,
    })
}

/// The headers after the locator's fork, up to and including the stop hash. An empty locator asks
/// for the stop header alone.
fn headers(request: &GetHeadersMessage, chain: &Chain) -> NetworkMessage {
    if request.locator_hashes.is_empty() {
        let only = chain.find(request.stop_hash).map(|block| block.header);
        return NetworkMessage::Headers(only.into_iter().collect());
    }
    let fork = request.locator_hashes.iter().find_map(|&hash| chain.height_of(hash)).unwrap_or(0);
    let stop = chain.height_of(request.stop_hash).filter(|&stop| stop > fork);
    let heights = (fork + 1..=stop.unwrap_or(chain.height())).take(MAX_HEADERS);
    NetworkMessage::Headers(heights.map(|height| chain.block(height).header).collect())
}

fn stripped(tx: &Transaction) -> Transaction {
    let mut tx = tx.clone();
    tx.input.iter_mut().for_each(|input| input.witness = Witness::new());
    tx
}
