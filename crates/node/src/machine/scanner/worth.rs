//! Which way to a block is the cheaper, by rough costs and by what a peer's answers have shown.
//!
//! A block's size is counted in the entries of its compact filter, and costs are in seconds.

use crate::machine::peer::Peer;

/// A node's time for a filtered block, and for each of its entries.
const BLOCK_COST: f64 = 20e-6;
const ENTRY_COST: f64 = 0.5e-6;
/// Our time for testing one script against a compact filter.
const SCRIPT_COST: f64 = 20e-9;
/// The time for a byte of a whole block, at best.
const BYTE_COST: f64 = 8e-9;
/// What a whole block must save to be worth its data.
const WHOLE_MARGIN: f64 = 20e-6;
/// The bytes for each entry: of the filter at BIP158's parameters, and of a typical block.
const FILTER_BYTES: f64 = 2.63;
const BLOCK_BYTES: f64 = 80.0;
/// Filtered blocks that are shared among peers must partly be asked again; compact filters need not.
const STALENESS: f64 = 1.5;
/// The share of hits from which screening only delays the fetching.
const CROWDED: f64 = 0.7;
/// The seconds that screening may lose before it is paused. Every chain opens with empty blocks.
const TOLERATED_LOSS: f64 = 0.05;
/// What earlier observations still weigh after each new one.
const MEMORY: f64 = 0.8;

/// The blocks that a peer has screened lately, their hits and their filters' bytes.
#[derive(Default)]
pub(super) struct Yield {
    blocks: f64,
    hits: f64,
    bytes: f64,
    /// All blocks since the last pause.
    total_blocks: f64,
}

impl Yield {
    pub(super) fn observe(&mut self, blocks: usize, hits: usize, bytes: usize) {
        self.blocks = self.blocks * MEMORY + blocks as f64;
        self.total_blocks += blocks as f64;
        self.hits = self.hits * MEMORY + hits as f64;
        self.bytes = self.bytes * MEMORY + bytes as f64;
    }

    fn block_size(&self) -> BlockSize {
        BlockSize { entries: self.bytes / self.blocks.max(1.0) / FILTER_BYTES }
    }
}

/// How large blocks have lately been.
#[derive(Clone, Copy)]
struct BlockSize {
    entries: f64,
}

impl BlockSize {
    /// The time for one such block through each of `shards` Bloom filters.
    fn filtering(self, shards: usize) -> f64 {
        (BLOCK_COST + ENTRY_COST * self.entries) * shards as f64
    }
}

/// The time that one of the peer's filters takes to arrive. Small transfers say little about the link.
fn transfer(peer: &Peer) -> f64 {
    let is_telling = peer.scan.screening.recent.bytes > 1e6;
    peer.pace.compact_filters.per_block().filter(|_| is_telling).unwrap_or(0.0)
}

/// Whether screening with this peer, and then fetching the hits, beats fetching every block filtered.
pub(super) fn screening_pays(peer: &Peer, scripts: usize, shards: usize) -> bool {
    let recent = &peer.scan.screening.recent;
    let screening = transfer(peer).max(SCRIPT_COST * scripts as f64);
    let hit_rate = recent.hits / recent.blocks.max(1.0);
    let saving = (1.0 - hit_rate) * STALENESS * recent.block_size().filtering(shards);
    hit_rate < CROWDED && (screening - saving) * recent.total_blocks < TOLERATED_LOSS
}

/// Whether one whole block from this peer costs less than that block through each Bloom filter.
pub(super) fn is_whole_cheaper(peer: &Peer, shards: usize) -> bool {
    let size = peer.scan.screening.recent.block_size();
    let by_filters = transfer(peer) * BLOCK_BYTES / FILTER_BYTES;
    let cost = by_filters.max(BYTE_COST * BLOCK_BYTES * size.entries);
    size.entries > 0.0 && BLOCK_COST + cost + WHOLE_MARGIN < size.filtering(shards)
}
