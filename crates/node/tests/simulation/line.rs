//! What answers cost: a node's time, and the bytes on an access line that all connections share.
//!
//! Blocks stay tiny, and only count as full. The costs are those that the benchmark's nodes show.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use bloomlight_node::bitcoin::BlockHash;
use bloomlight_node::machine::PeerId;
use bloomlight_node::p2p::Incoming;

use crate::network::Happening;

/// Connections take turns on the line, in lumps of this many seconds.
const LUMP: f64 = 0.002;

struct Queued {
    ready: Duration,
    bytes: usize,
    sent: usize,
    message: Incoming,
}

#[derive(Default)]
pub(crate) struct Line {
    bytes_per_second: f64,
    /// The blocks that count as having so many transactions.
    full: BTreeSet<BlockHash>,
    transactions: usize,
    queues: BTreeMap<PeerId, VecDeque<Queued>>,
    free_at: Duration,
    pub(crate) received: usize,
}

impl Line {
    pub(crate) fn new(bits_per_second: f64, full: &[BlockHash], transactions: usize) -> Self {
        let full = full.iter().copied().collect();
        Self { bytes_per_second: bits_per_second / 8.0, full, transactions, ..Self::default() }
    }

    /// The node's time for `message`, and its bytes.
    pub(crate) fn cost(&self, message: &Incoming) -> (Duration, usize) {
        let crowd = |hash| if self.full.contains(&hash) { self.transactions } else { 0 };
        let (nanoseconds, bytes) = match message {
            Incoming::FilteredBlock(block) => {
                let (crowd, ours) =
                    (crowd(block.proof.header.block_hash()), block.transactions.len());
                (15_000 + 1_150 * crowd, 140 + 400 * ours)
            }
            Incoming::Block(block) => {
                let crowd = crowd(block.header.block_hash());
                (15_000 + 500 * crowd, 300 + 200 * crowd)
            }
            Incoming::Filter(filter) => {
                let crowd = crowd(filter.block_hash);
                (8_000 + 20 * crowd, 60 + 8 * crowd)
            }
            Incoming::FilterHeaders(headers) => (10_000, 90 + 32 * headers.filter_hashes.len()),
            Incoming::Headers(headers) => (10_000, 20 + 81 * headers.len()),
            _ => (10_000, 30),
        };
        (Duration::from_nanos(nanoseconds as u64), bytes)
    }

    /// Queues a message. Returns whether the connection was idle, and so needs a turn when it is `ready`.
    pub(crate) fn push(&mut self, id: PeerId, ready: Duration, message: Incoming) -> bool {
        let (bytes, queue) = (self.cost(&message).1, self.queues.entry(id).or_default());
        queue.push_back(Queued { ready, bytes, sent: 0, message });
        queue.len() == 1
    }

    /// Sends a lump of one connection, and returns what comes of that and when.
    pub(crate) fn take_turn(
        &mut self,
        id: PeerId,
        latency: Duration,
        now: Duration,
    ) -> Vec<(Duration, Happening)> {
        let (queue, mut happenings) = (self.queues.entry(id).or_default(), Vec::new());
        let mut room = (self.bytes_per_second * LUMP) as usize;
        while let Some(first) = queue.front_mut().filter(|first| first.ready <= now && room > 0) {
            let bytes = room.min(first.bytes - first.sent);
            (first.sent, room) = (first.sent + bytes, room - bytes);
            self.received += bytes;
            self.free_at = self.free_at.max(now)
                + Duration::from_secs_f64(bytes as f64 / self.bytes_per_second);
            let whole = queue.pop_front_if(|first| first.sent == first.bytes);
            happenings
                .extend(whole.map(|it| (self.free_at + latency, Happening::Reply(it.message))));
        }
        // Like a router, the line queues one round trip's worth and no more.
        let turn = self.free_at.saturating_sub(2 * latency);
        happenings.extend(queue.front().map(|next| (turn.max(next.ready), Happening::Turn)));
        happenings
    }
}
