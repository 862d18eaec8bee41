//! How fast a peer answers, and so how much to ask of it at once.

use std::time::Duration;

/// What earlier measurements still weigh after each new one, and again after each such stretch of
/// work, so that a run of empty blocks is soon forgotten among full ones.
const MEMORY: f64 = 0.9;
const MEMORY_SECONDS: f64 = 0.005;
/// No node answers faster than this, in seconds a block, whatever a burst of arrivals suggests.
const FASTEST: f64 = 2e-6;
/// The window before any answer, and how much it may grow for each block answered.
const FIRST_WINDOW: u32 = 32;
const WINDOW_GROWTH: u32 = 8;
const MAX_WINDOW: u32 = 16_384;

/// The speed of one kind of request.
#[derive(Debug, Default)]
pub(super) struct Speed {
    seconds: f64,
    blocks: f64,
    total_blocks: u32,
}

impl Speed {
    /// The seconds that each block takes once requests are queued, if known.
    pub(super) fn per_block(&self) -> Option<f64> {
        (self.blocks > 0.0).then(|| (self.seconds / self.blocks).max(FASTEST))
    }

    /// A window that grows by half each round trip, since the next blocks may be far fuller than the last.
    pub(super) fn cautious_limit(&self) -> u32 {
        self.total_blocks / 2 + FIRST_WINDOW
    }

    /// The blocks to keep in flight so that the peer has `seconds` of work.
    pub(super) fn window(&self, seconds: f64) -> u32 {
        let limit = self.total_blocks.min(MAX_WINDOW) * WINDOW_GROWTH + FIRST_WINDOW;
        let limit = limit.min(MAX_WINDOW);
        self.per_block()
            .map_or(limit, |per_block| ((seconds / per_block).ceil() as u32).clamp(2, limit))
    }
}

/// The two kinds of request that go by the block.
#[derive(Clone, Copy)]
pub(super) enum Work {
    Blocks,
    CompactFilters,
}

/// What has been measured of one peer. Managers can only read it.
#[derive(Debug, Default)]
pub(super) struct Pace {
    pub(super) blocks: Speed,
    pub(super) compact_filters: Speed,
    round_trip: Option<Duration>,
    /// When the last request for blocks or filters was completed, and how long it took.
    pub(super) last_completion: Duration,
    pub(super) last_duration: Duration,
}

impl Pace {
    /// The shortest round trip seen, in seconds.
    pub(super) fn round_trip(&self) -> f64 {
        self.round_trip.unwrap_or_default().as_secs_f64()
    }

    /// The blocks a second that it has shown, or that its window allows while that is still growing.
    pub(super) fn rate(&self, work: Work) -> f64 {
        let speed = match work {
            Work::Blocks => &self.blocks,
            Work::CompactFilters => &self.compact_filters,
        };
        let by_window = self.round_trip() / f64::from(speed.window(f64::INFINITY));
        1.0 / by_window.max(speed.per_block().unwrap_or(FASTEST))
    }

    pub(super) fn observe_round_trip(&mut self, sample: Duration) {
        self.round_trip = Some(self.round_trip.map_or(sample, |known| known.min(sample)));
    }

    /// Notes that a request for `blocks` was sent and completed at these times.
    pub(super) fn observe(&mut self, work: Work, blocks: u32, sent: Duration, completed: Duration) {
        self.last_duration = completed.saturating_sub(sent);
        // The peer could not start before the request reached it, nor before it was done with the last.
        let started = self.last_completion.max(sent + self.round_trip.unwrap_or_default());
        self.last_completion = completed;
        let speed = match work {
            Work::Blocks => &mut self.blocks,
            Work::CompactFilters => &mut self.compact_filters,
        };
        let seconds = completed.saturating_sub(started).as_secs_f64();
        let memory = MEMORY.powf(1.0 + seconds / MEMORY_SECONDS);
        speed.seconds = speed.seconds * memory + seconds;
        speed.blocks = speed.blocks * memory + f64::from(blocks);
        speed.total_blocks = speed.total_blocks.saturating_add(blocks);
    }
}
