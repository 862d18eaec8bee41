//! Which way to a block is the cheaper, by rough costs and by what a peer's compact filters have shown.

use crate::machine::peer::Peer;

/// A node's seconds for a filtered block, and for each entry of that block's compact filter.
const BLOCK_COST: f64 = 20e-6;
const ENTRY_COST: f64 = 0.5e-6;
/// Our seconds for testing one script against a compact filter, and for each byte of a whole block.
const SCRIPT_COST: f64 = 20e-9;
const BYTE_COST: f64 = 8e-9;
/// The bytes for each entry: of the filter at BIP158's parameters, and of a typical block.
const FILTER_BYTES: f64 = 2.63;
const BLOCK_BYTES: f64 = 80.0;
/// Filtered blocks that are shared among peers must partly be asked again; compact filters need not.
const STALENESS: f64 = 1.5;
/// The share of hits from which screening only delays the fetching.
const CROWDED: f64 = 0.7;

/// The blocks that a peer has screened lately, their hits and their filters' bytes.
#[derive(Default)]
pub(super) struct Yield {
    blocks: f64,
    hits: f64,
    bytes: f64,
}

impl Yield {
    pub(super) fn observe(&mut self, blocks: usize, hits: usize, bytes: usize) {
        const MEMORY: f64 = 0.8;
        self.blocks = self.blocks * MEMORY + blocks as f64;
        self.hits = self.hits * MEMORY + hits as f64;
        self.bytes = self.bytes * MEMORY + bytes as f64;
    }

    fn entries(&self) -> f64 {
        self.bytes / self.blocks.max(1.0) / FILTER_BYTES
    }

    /// The seconds for one block through each of `shards` Bloom filters.
    fn filtering(&self, shards: usize) -> f64 {
        (BLOCK_COST + ENTRY_COST * self.entries()) * shards as f64
    }
}

/// The seconds that one of the peer's filters takes to arrive. Small transfers say little about the link.
fn transfer(peer: &Peer) -> f64 {
    peer.pace
        .compact_filters
        .per_block()
        .filter(|_| peer.scan.screening.recent.bytes > 1e6)
        .unwrap_or(0.0)
}

/// Whether screening with this peer, and then fetching the hits, beats fetching every block filtered.
pub(super) fn screening_pays(peer: &Peer, scripts: usize, shards: usize) -> bool {
    let recent = &peer.scan.screening.recent;
    let screening = transfer(peer).max(SCRIPT_COST * scripts as f64);
    let hit_rate = recent.hits / recent.blocks.max(1.0);
    hit_rate < CROWDED && screening < (1.0 - hit_rate) * STALENESS * recent.filtering(shards)
}

/// Whether one whole block from this peer costs less than that block through each Bloom filter.
pub(super) fn is_whole_cheaper(peer: &Peer, shards: usize) -> bool {
    let recent = &peer.scan.screening.recent;
    let decoding = BYTE_COST * BLOCK_BYTES * recent.entries();
    let whole = BLOCK_COST + decoding.max(transfer(peer) * BLOCK_BYTES / FILTER_BYTES);
    recent.blocks > 0.0 && whole < recent.filtering(shards)
}
