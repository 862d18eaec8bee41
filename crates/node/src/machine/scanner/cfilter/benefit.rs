//! Whether compact filters save a scan anything over Bloom filters alone.

/// The share of matching blocks from which compact filters only delay the fetching.
const MAX_HIT_RATE: f64 = 0.7;
/// We test every script against each compact filter, however small its block, while a node's work
/// on a filtered block follows its size. So with more scripts than this for each byte, the node is faster.
const MAX_SCRIPTS_PER_BYTE: f64 = 100.0;
/// The blocks before their size is judged, since every chain opens with empty ones.
const SIZE_SAMPLE: usize = 1_000;
/// What earlier replies still weigh after each new one.
const MEMORY: f64 = 0.8;

/// The compact filters that a scan has tested lately: their number, matches and size.
#[derive(Default)]
pub(super) struct Benefit {
    blocks: f64,
    hits: f64,
    bytes: f64,
    total_blocks: usize,
}

impl Benefit {
    pub(super) fn observe(&mut self, blocks: usize, hits: usize, bytes: usize) {
        self.blocks = self.blocks * MEMORY + blocks as f64;
        self.hits = self.hits * MEMORY + hits as f64;
        self.bytes = self.bytes * MEMORY + bytes as f64;
        self.total_blocks += blocks;
    }

    /// Whether most blocks match anyway, or they are tiny beside the `scripts` of one Bloom filter.
    pub(super) fn is_lacking(&self, scripts: usize) -> bool {
        let are_tiny = scripts as f64 * self.blocks > MAX_SCRIPTS_PER_BYTE * self.bytes;
        self.hits >= MAX_HIT_RATE * self.blocks || are_tiny && self.total_blocks >= SIZE_SAMPLE
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_lacking(blocks: usize, hits: usize, bytes_each: usize, scripts: usize) -> bool {
        let mut benefit = Benefit::default();
        benefit.observe(blocks, hits, blocks * bytes_each);
        benefit.is_lacking(scripts)
    }

    #[test]
    fn compact_filters_are_given_up_for_busy_wallets_and_for_long_runs_of_empty_blocks() {
        assert!(is_lacking(32, 30, 20_000, 100));
        assert!(is_lacking(1_000, 0, 4, 15_000));
        assert!(!is_lacking(200, 0, 4, 15_000));
        assert!(!is_lacking(1_000, 0, 4, 100));
        assert!(!is_lacking(1_000, 300, 20_000, 15_000));
    }
}
