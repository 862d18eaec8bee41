//! How fast a peer answers, and so how much to ask of it at once.
//!
//! The scanner's constants name cells of the benchmark, such as `full`, home. The figures beside
//! them are from the simulation of those cells, `tests/simulation/cells.rs`.

use std::time::Duration;

use super::{Fence, Topic};

/// A pace is that of the last so many seconds of work, so that empty blocks are soon forgotten
/// among full ones. With ten times as much, `long`, far takes 12% longer.
const MEMORY_SECONDS: f64 = 0.05;
/// But it is of so many answers at least, or one delay makes a peer late: `full`, far then fetches
/// 5% more with `--scan compact`.
const MEMORY_ANSWERS: f64 = 16.0;
/// The most seconds that one block counts for, or four times the pace if that is more. Blocks that queue
/// behind compact filters would otherwise make the lead late, and `full`, far a quarter slower with real nodes.
const LONGEST_DELAY: f64 = 0.01;
/// But so many seconds are more than a window of filters takes, and show a large block or a slow peer.
const SLOW_BLOCK: f64 = 1.0;

/// The pace of one kind of answer.
#[derive(Debug, Default)]
pub(super) struct Speed {
    seconds: f64,
    blocks: f64,
    answered: u32,
}

impl Speed {
    /// The seconds that each block takes once requests are queued, if known.
    pub(super) fn per_block(&self) -> Option<f64> {
        (self.answered > 0).then(|| self.seconds / self.blocks)
    }

    /// The same, but no fewer than `seconds`.
    pub(super) fn at_least(&self, seconds: f64) -> f64 {
        self.per_block().map_or(seconds, |shown| shown.max(seconds))
    }

    /// The blocks that make `seconds` of work. The next may be far fuller than the last, so they
    /// are at most `first`, and `growth` more for each that has been answered.
    pub(super) fn window(&self, seconds: f64, first: f64, growth: f64) -> u32 {
        let limit = first + growth * f64::from(self.answered);
        (limit.min(seconds / self.at_least(0.0)).ceil() as u32).max(2)
    }
}

/// What has been measured of one peer. Managers can only read it.
#[derive(Debug, Default)]
pub(super) struct Pace {
    pub(super) blocks: Speed,
    pub(super) compact_filters: Speed,
    round_trip: Option<Duration>,
    last_answer: Duration,
}

impl Pace {
    /// The shortest round trip seen, in seconds.
    pub(super) fn round_trip(&self) -> f64 {
        self.round_trip.unwrap_or_default().as_secs_f64()
    }

    pub(super) fn observe_round_trip(&mut self, sample: Duration) {
        self.round_trip = Some(self.round_trip.map_or(sample, |known| known.min(sample)));
    }

    /// Notes a block or compact filter that has come `now`, for the request behind `fence`.
    pub(super) fn observe(&mut self, fence: &Fence, now: Duration) {
        // The peer could not start before the request reached it, nor before it was done with the last.
        let started = self.last_answer.max(fence.sent + self.round_trip.unwrap_or_default());
        self.last_answer = now;
        let speed =
            if fence.topic == Topic::Blocks { &mut self.blocks } else { &mut self.compact_filters };
        let mut seconds = now.saturating_sub(started).as_secs_f64();
        if fence.topic == Topic::Blocks && speed.answered > 0 && seconds < SLOW_BLOCK {
            seconds = seconds.min(LONGEST_DELAY.max(4.0 * speed.at_least(0.0)));
        }
        let weight = (-seconds / MEMORY_SECONDS.max(MEMORY_ANSWERS * speed.at_least(0.0))).exp();
        speed.seconds = speed.seconds * weight + seconds;
        speed.blocks = speed.blocks * weight + 1.0;
        speed.answered = speed.answered.saturating_add(1);
    }
}
