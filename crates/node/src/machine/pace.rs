//! How fast a peer answers, and so how much to ask of it at once.
//!
//! Here and in the scanner, a tuned constant says what another value costs in one cell: a chain and a
//! link, such as "`full`, home", in the default scan mode unless another is named. The figures are
//! from `tests/simulation/cells.rs`, unless they say that they are from real nodes.

use std::time::Duration;

use super::{Fence, Topic};

/// A pace averages the last so many seconds of work, so that empty blocks are soon forgotten among
/// full ones. With ten times as much, `long`, far takes 11% longer with `--scan compact`.
const MEMORY_SECONDS: f64 = 0.05;
/// It also averages at least so many answers, however long they take. If one delay could wipe it,
/// `full`, far would take a quarter longer with real nodes. With 256, `steady`, slow first takes 83% longer.
const MEMORY_ANSWERS: f64 = 32.0;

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

    /// [`Self::per_block`], or `seconds` if that is more or the pace is unknown.
    pub(super) fn at_least(&self, seconds: f64) -> f64 {
        self.per_block().map_or(seconds, |shown| shown.max(seconds))
    }

    fn observe(&mut self, seconds: f64) {
        let kept = (-seconds / MEMORY_SECONDS).exp().max(1.0 - MEMORY_ANSWERS.recip());
        self.seconds = self.seconds * kept + seconds;
        self.blocks = self.blocks * kept + 1.0;
        self.answered = self.answered.saturating_add(1);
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
        speed.observe(now.saturating_sub(started).as_secs_f64());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The pace after `answers` that took `seconds` each, from a peer that took 2 ms before.
    fn pace_after(answers: usize, seconds: f64) -> f64 {
        let mut speed = Speed::default();
        (0..500).for_each(|_| speed.observe(0.002));
        (0..answers).for_each(|_| speed.observe(seconds));
        speed.per_block().unwrap()
    }

    #[test]
    fn one_delay_is_spread_over_many_answers_and_lasting_slowness_is_not() {
        assert!(pace_after(1, 0.3) < 0.015);
        assert!(pace_after(100, 0.3) > 0.25);
    }
}
