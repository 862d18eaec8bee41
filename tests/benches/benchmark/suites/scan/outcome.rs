//! The figures of one cell, as a table's rows and a chart's bar.

use std::time::Duration;

use super::Goal;
use super::cell::Cell;
use crate::chart::Bar;
use crate::measure::{Cost, median, percentile};
use crate::options::{Mode, name};
use crate::report::{self, MEMORY_TARGET, duration, size_within, verdict};

/// The most time for the default mode, as a multiple of the better of the other two.
const MODE_TARGET: f64 = 1.15;

pub(super) const HEADINGS: &[&str] = &[
    "Chain",
    "Link",
    "Watch     ",
    "Scan",
    "Time",
    "Yardstick                    ",
    "Ratio               ",
    "To the better mode ",
    "Most received            ",
    "Peak memory              ",
    "Fastest, slowest",
    "CPU",
    "Add",
];

/// One `add` and `sync`.
pub(super) struct Run {
    pub(super) cost: Cost,
    pub(super) add: Duration,
    pub(super) received: u64,
}

/// What the runs of one cell measured.
pub(super) struct Outcome {
    pub(super) cell: Cell,
    pub(super) goal: Goal,
    pub(super) yardstick: Vec<Cost>,
    pub(super) scans: Vec<(Mode, Vec<Run>)>,
}

impl Outcome {
    /// Nothing, if `mode` was left out.
    pub(super) fn cost(&self, mode: Mode) -> Option<Cost> {
        self.scans.iter().find(|(it, _)| *it == mode).map(|(_, runs)| typical(runs))
    }

    pub(super) fn bar(&self) -> Option<Bar> {
        let Cell { chain, route, watch } = &self.cell;
        let cost = self.cost(Mode::Auto)?;
        let ratio = cost.time.div_duration_f64(self.yardstick()?.time);
        let label = [name(chain), name(route), name(watch)].join(", ");
        Some(Bar { label, ratio, note: format!("{ratio:.2}, {}", report::time(cost)) })
    }

    /// One for each mode. Only the default's is judged.
    pub(super) fn rows(&self) -> impl Iterator<Item = [String; HEADINGS.len()]> {
        self.scans.iter().map(|(mode, runs)| self.row(*mode, runs))
    }

    fn row(&self, mode: Mode, runs: &[Run]) -> [String; HEADINGS.len()] {
        let Cell { chain, route, watch } = &self.cell;
        let is_default = mode == Mode::Auto;
        let goal = if is_default { self.goal } else { Goal::default() };
        let cost = typical(runs);
        let yardstick = goal.yardstick.zip(self.yardstick());
        let better = self.better_mode().filter(|_| is_default);
        // Each run draws its own filter tweak, and an unlucky one must not hide behind a median.
        let received = runs.iter().map(|run| run.received).max().unwrap_or(0);
        let memory_target = (is_default && !watch.is_long()).then_some(MEMORY_TARGET);
        let [fastest, slowest] = [0, 100]
            .map(|percent| duration(percentile(percent, runs.iter().map(|run| run.cost.time))));
        [
            name(chain),
            name(route),
            name(watch),
            name(&mode),
            report::time(cost),
            yardstick.map(|(it, cost)| format!("{}, {it}", report::time(cost))).unwrap_or_default(),
            self.yardstick().map(|other| ratio(cost, other, goal.ratio)).unwrap_or_default(),
            better.map(|other| ratio(cost, other, Some(MODE_TARGET))).unwrap_or_default(),
            size_within(goal.received, received),
            size_within(memory_target, cost.peak_bytes),
            format!("{fastest}, {slowest}"),
            duration(cost.cpu),
            duration(median(runs.iter().map(|run| run.add))),
        ]
    }

    fn yardstick(&self) -> Option<Cost> {
        (!self.yardstick.is_empty()).then(|| Cost::typical(&self.yardstick))
    }

    fn better_mode(&self) -> Option<Cost> {
        let (bloom, compact) = self.cost(Mode::Bloom).zip(self.cost(Mode::Compact))?;
        Some(if bloom.time < compact.time { bloom } else { compact })
    }
}

fn typical(runs: &[Run]) -> Cost {
    Cost::typical(&Vec::from_iter(runs.iter().map(|run| run.cost)))
}

/// Our time as a multiple of the other's, which is only a bound if either was cut short.
fn ratio(ours: Cost, other: Cost, target: Option<f64>) -> String {
    let ratio = ours.time.div_duration_f64(other.time);
    let figure = match (ours.cut_short, other.cut_short) {
        (false, false) => format!("{ratio:.3}"),
        (false, true) => format!("under {ratio:.3}"),
        (true, false) => format!("over {ratio:.3}"),
        (true, true) => "unknown".to_owned(),
    };
    let Some(target) = target else { return figure };
    let is_met = ratio <= target && !ours.cut_short;
    if !is_met && other.cut_short && !ours.cut_short {
        return format!("{figure} of {target} open");
    }
    verdict(format!("{figure} of {target}"), is_met)
}
