//! The figures of one cell, as a table's columns and a chart's bar.

use std::time::Duration;

use crate::chart::Bar;
use crate::measure::{self, Cost, median};
use crate::report::{self, duration, megabytes, verdict};

const MEMORY_TARGET: u64 = 48_000_000;

/// What the runs of one cell measured.
#[derive(Default)]
pub(super) struct Runs {
    pub(super) syncs: Vec<Cost>,
    pub(super) adds: Vec<Duration>,
    pub(super) received: Vec<u64>,
    pub(super) wire_limits: Vec<Duration>,
    pub(super) splits: Vec<Duration>,
    pub(super) kyotos: Vec<Cost>,
}

impl Runs {
    pub(super) fn sync(&self) -> Cost {
        Cost::typical(&self.syncs)
    }

    fn kyoto(&self) -> Option<Cost> {
        (!self.kyotos.is_empty()).then(|| Cost::typical(&self.kyotos))
    }

    fn ratio(&self) -> Option<f64> {
        let yardstick = self.kyoto().map(|cost| cost.time).or(typical(&self.wire_limits))?;
        (!self.sync().cut_short).then(|| self.sync().time.div_duration_f64(yardstick))
    }

    pub(super) fn bar(&self, label: String) -> Option<Bar> {
        let ratio = self.ratio()?;
        Some(Bar { label, ratio, note: format!("{ratio:.2}, {}", report::time(self.sync())) })
    }

    pub(super) fn columns(&self, target: Option<f64>) -> [String; 10] {
        let sync = self.sync();
        let [fastest, slowest] = [0, 100].map(|percent| {
            duration(measure::percentile(percent, self.syncs.iter().map(|run| run.time)))
        });
        let [yardstick, aside] = match self.kyoto() {
            Some(kyoto) => [report::time(kyoto), megabytes(kyoto.peak_bytes)],
            None => [&self.wire_limits, &self.splits]
                .map(|times| typical(times).map(duration).unwrap_or_default()),
        };
        let is_bound = self.kyoto().is_some_and(|kyoto| kyoto.cut_short);
        let bound = if is_bound { "under " } else { "" };
        let judged = match (target, self.ratio()) {
            (Some(target), Some(ratio)) if is_bound && ratio > target => format!("{target} open"),
            (Some(target), Some(ratio)) => verdict(target, ratio <= target),
            (Some(target), None) if sync.cut_short => verdict(target, false),
            _ => String::new(),
        };
        [
            report::time(sync),
            format!("{fastest}, {slowest}"),
            yardstick,
            aside,
            self.ratio().map(|ratio| format!("{bound}{ratio:.3}")).unwrap_or_default(),
            judged,
            verdict(megabytes(sync.peak_bytes), sync.peak_bytes <= MEMORY_TARGET),
            duration(sync.cpu),
            megabytes(*median(&self.received)),
            duration(*median(&self.adds)),
        ]
    }
}

fn typical(times: &[Duration]) -> Option<Duration> {
    (!times.is_empty()).then(|| *median(times))
}
