//! How fast blocks go by, and how long the rest will take.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use indicatif::HumanDuration;

/// Older progress says little about the blocks and peers of now.
const WINDOW: Duration = Duration::from_secs(30);
const SAMPLE_EVERY: Duration = Duration::from_millis(500);
/// With fewer transactions a block, the pace is that of round trips and not of the node's work.
const FEW_TRANSACTIONS: f64 = 100.0;
/// Blocks a second. A node filters only some 200 full ones in that time, so these are nearly empty.
const EMPTY_PACE: f64 = 1_000.0;

/// What is known of the work that each height takes.
#[derive(Clone, Copy)]
pub(super) enum Load {
    /// It is the same for all, as for headers.
    Even,
    /// It follows the transactions, of which this many lie up to a height.
    Transactions(fn(u32) -> u64),
    /// Any block may be empty or full.
    Unknown,
}

pub(super) struct Pace {
    load: Load,
    /// Recent heights, oldest first.
    samples: VecDeque<(Instant, u32)>,
}

impl Pace {
    pub(super) fn new(load: Load) -> Self {
        Self { load, samples: VecDeque::new() }
    }

    pub(super) fn note(&mut self, now: Instant, height: u32) {
        // An older watch, or a reorg, sets the scan back.
        if self.samples.back().is_some_and(|&(_, before)| before > height) {
            self.samples.clear();
        }
        self.samples.retain(|&(time, _)| now - time <= WINDOW);
        if self.samples.back().is_none_or(|&(time, _)| now - time >= SAMPLE_EVERY) {
            self.samples.push_back((now, height));
        }
    }

    /// Blocks a second, and the time to `target` unless the recent blocks say nothing of it.
    fn estimate(&self, target: u32) -> Option<(f64, Option<Duration>)> {
        let (&(start, from), &(end, to)) = (self.samples.front()?, self.samples.back()?);
        let blocks = f64::from(to.checked_sub(from).filter(|&blocks| blocks > 0)?);
        let (seconds, target) = ((end - start).as_secs_f64(), target.max(to));
        let windows_left = match self.load {
            Load::Transactions(until) => {
                let done = (until(to) - until(from)) as f64;
                (done >= FEW_TRANSACTIONS * blocks)
                    .then(|| (until(target) - until(to)) as f64 / done)
            }
            Load::Unknown if blocks > EMPTY_PACE * seconds => None,
            Load::Even | Load::Unknown => Some(f64::from(target - to) / blocks),
        };
        let left = windows_left.and_then(|it| Duration::try_from_secs_f64(it * seconds).ok());
        Some((blocks / seconds, left))
    }

    pub(super) fn describe(&self, target: u32) -> String {
        let hedge = if matches!(self.load, Load::Unknown) { " at this pace" } else { "" };
        match self.estimate(target) {
            None => String::new(),
            Some((rate, None)) => format!("{rate:.0} blocks/s"),
            Some((rate, Some(left))) => {
                format!("{rate:.0} blocks/s  {:#} left{hedge}", HumanDuration(left))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TIP: u32 = 400_000;

    /// Blocks are empty up to 200,000, and then fill up to 4,000 transactions at the tip.
    fn transactions_until(height: u32) -> u64 {
        u64::from(height) + u64::from(height.saturating_sub(200_000)).pow(2) / 100
    }

    /// When a node that takes 0.2 ms a block and 1.2 µs a transaction reaches `height`.
    fn time_to(height: u32) -> Duration {
        Duration::from_nanos(u64::from(height) * 200_000 + transactions_until(height) * 1_200)
    }

    /// Scans up to `height`, and returns the time left as a multiple of the true one.
    fn error_at(load: Load, height: u32) -> Option<f64> {
        let (mut pace, start) = (Pace::new(load), Instant::now());
        (0..=height).step_by(100).for_each(|it| pace.note(start + time_to(it), it));
        let left = pace.estimate(TIP).unwrap().1?;
        Some(left.as_secs_f64() / (time_to(TIP) - time_to(height)).as_secs_f64())
    }

    #[test]
    fn known_blocks_are_weighed_by_their_transactions() {
        let load = Load::Transactions(transactions_until);
        assert_eq!(error_at(load, 150_000), None);
        for height in (240_000..TIP).step_by(20_000) {
            let error = error_at(load, height).unwrap();
            assert!((0.9..1.5).contains(&error), "{error} at {height}");
        }
        assert!(error_at(Load::Even, 150_000).unwrap() < 0.1);
        assert!(error_at(Load::Even, 240_000).unwrap() < 0.3);
    }

    #[test]
    fn unknown_blocks_promise_nothing_while_empty_and_then_follow_the_recent_pace() {
        assert_eq!(error_at(Load::Unknown, 150_000), None);
        assert!((0.85..1.0).contains(&error_at(Load::Unknown, 380_000).unwrap()));
    }

    #[test]
    fn a_stall_or_a_setback_withdraws_the_estimate() {
        for (second, height) in [(60, 100), (11, 40)] {
            let (mut pace, start) = (Pace::new(Load::Unknown), Instant::now());
            pace.note(start, 50);
            pace.note(start + Duration::from_secs(10), 100);
            assert_eq!(pace.describe(200), "5 blocks/s  20s left at this pace");
            pace.note(start + Duration::from_secs(second), height);
            assert_eq!(pace.describe(200), "");
        }
    }
}
