//! `add` and `sync` together, from an empty data directory, beside a yardstick.

mod cell;
mod outcome;
mod yardstick;

use clap::ValueEnum;

use self::cell::{Cell, Rig};
use self::outcome::Outcome;
use self::yardstick::Yardstick;
use crate::chart::Panel;
use crate::fixture::{Fixture, Service};
use crate::link::Route;
use crate::options::{Mode, Options, name};
use crate::report::{Table, verdict};
use crate::shape::Standard;
use crate::watch::Watch;

/// How many times longer the longer list is.
const LIST_GROWTH: f64 = 4.0;
const BLOOM_BYTES_PER_BLOCK: u64 = 1_000;
/// The most that one of the wallet's transactions takes in a message.
const BYTES_PER_TRANSACTION: u64 = 260;

/// The cells of one table, where the command line does not choose others.
struct Plan<'a> {
    title: &'static str,
    service: Service,
    most_nodes: usize,
    chains: &'a [Standard],
    routes: &'a [Route],
    watches: &'a [Watch],
    modes: &'a [Mode],
    goal: fn(Cell, &Fixture) -> Goal,
}

/// What the default scan mode is held to.
#[derive(Clone, Copy, Default)]
struct Goal {
    yardstick: Option<Yardstick>,
    /// The most time, as a multiple of the yardstick's.
    ratio: Option<f64>,
    received: Option<u64>,
}

impl Goal {
    fn new(yardstick: Yardstick, ratio: Option<f64>) -> Self {
        Self { yardstick: Some(yardstick), ratio, received: None }
    }
}

pub(crate) fn common(options: &Options) -> Vec<Panel> {
    let plan = Plan {
        title: "Bloom and compact filters",
        service: Service::BloomAndCompact,
        most_nodes: 2,
        chains: Standard::COMMON,
        routes: Route::COMMON,
        watches: options.watches(Watch::COMMON),
        modes: Mode::value_variants(),
        goal: |Cell { chain, route, watch }, _| {
            let is_common = Watch::COMMON.contains(&watch);
            let (yardstick, ratio) = match route {
                Route::Local if is_common => (Yardstick::NodeWallet, Some(0.5)),
                Route::Home => (Yardstick::WireLimit, Some(0.6)),
                Route::Far => (Yardstick::WireLimit, Some(1.0)),
                Route::Local | Route::Pair | Route::Uneven => (Yardstick::WireLimit, None),
            };
            Goal::new(yardstick, ratio.filter(|_| is_common && chain == Standard::Full))
        },
    };
    plan.panels(&plan.run(options))
}

pub(crate) fn bloom(options: &Options) -> Vec<Panel> {
    let plan = Plan {
        title: "Bloom filters only, one node",
        service: Service::Bloom,
        most_nodes: 1,
        chains: Standard::COMMON,
        routes: Route::COMMON,
        watches: options.watches(Watch::COMMON),
        modes: &[Mode::Auto],
        goal: |cell, Fixture { truth, .. }| {
            let ours = truth.ledger_of(cell.watch).history.len() as u64 * BYTES_PER_TRANSACTION;
            let received = Some(u64::from(truth.height) * BLOOM_BYTES_PER_BLOCK + ours);
            Goal { received, ..Goal::new(Yardstick::WireLimit, Some(1.15)) }
        },
    };
    plan.panels(&plan.run(options))
}

pub(crate) fn list(options: &Options) {
    let plan = Plan {
        title: "A list of addresses, Bloom filters only",
        service: Service::Bloom,
        most_nodes: 2,
        chains: Standard::LISTS,
        routes: &[Route::Local, Route::Pair, Route::Home],
        watches: &[Watch::List],
        modes: &[Mode::Auto],
        goal: |cell, _| {
            let is_merchant = matches!(cell.chain, Standard::Busy | Standard::Steady);
            Goal::new(Yardstick::WireLimit, Some(if is_merchant { 2.5 } else { 1.1 }))
        },
    };
    plan.run(options);
}

pub(crate) fn kyoto(options: &Options) {
    let plan = Plan {
        title: "A list of addresses, Bloom and compact filters",
        service: Service::BloomAndCompact,
        most_nodes: 2,
        chains: Standard::LISTS,
        routes: &[Route::Local, Route::Home],
        watches: &[Watch::List],
        modes: &[Mode::Auto],
        goal: |cell, _| {
            let ratio = match cell.route {
                Route::Local | Route::Pair => Some(1.0),
                Route::Home => Some(0.5),
                Route::Far | Route::Uneven => None,
            };
            Goal::new(Yardstick::Kyoto, ratio)
        },
    };
    plan.run(options);
}

pub(crate) fn long_list(options: &Options) {
    let plan = Plan {
        title: "Long lists, Bloom and compact filters",
        service: Service::BloomAndCompact,
        most_nodes: 2,
        chains: Standard::COMMON,
        routes: &[Route::Local],
        watches: &[Watch::List50k, Watch::List200k],
        modes: &[Mode::Auto],
        goal: |_, _| Goal::default(),
    };
    let outcomes = plan.run(options);
    let table = Table::new(
        "Growth with a list that is four times as long",
        &["Chain", "Link", "Time            ", "Peak memory     "],
    );
    for [short, long] in outcomes.as_chunks().0 {
        let Cell { chain, route, .. } = long.cell;
        let Some((short, long)) = short.cost(Mode::Auto).zip(long.cost(Mode::Auto)) else { return };
        let time = long.time.div_duration_f64(short.time);
        let memory = long.peak_bytes as f64 / short.peak_bytes as f64;
        let [time, memory] = [time, memory].map(|growth| {
            let is_met = growth <= LIST_GROWTH && !long.cut_short;
            verdict(format!("{growth:.2} of {LIST_GROWTH}"), is_met)
        });
        table.row(&[name(&chain), name(&route), time, memory]);
    }
}

impl Plan<'_> {
    /// Measures and prints every cell.
    fn run(&self, options: &Options) -> Vec<Outcome> {
        let table = Table::new(self.title, outcome::HEADINGS);
        let routes = options.routes(self.routes);
        let mut modes = options.modes(self.modes).to_vec();
        modes.retain(|&mode| mode != Mode::Compact || self.service == Service::BloomAndCompact);
        let mut outcomes = Vec::new();
        for &chain in options.chains(self.chains) {
            let fixture = Fixture::open(options.shape(chain));
            let count = if routes == [Route::Local] { 1 } else { self.most_nodes };
            let nodes = fixture.nodes(count, self.service);
            for &route in routes {
                let rig = Rig::new(options, &fixture, &nodes, route);
                for &watch in self.watches {
                    let cell = Cell { chain, route, watch };
                    let outcome = rig.measure(cell, (self.goal)(cell, &fixture), &modes);
                    outcome.rows().for_each(|row| table.row(&row));
                    outcomes.push(outcome);
                }
            }
        }
        outcomes
    }

    /// One for each yardstick in use.
    fn panels(&self, outcomes: &[Outcome]) -> Vec<Panel> {
        let panel = |yardstick: Yardstick| {
            let beside = outcomes.iter().filter(|it| it.goal.yardstick == Some(yardstick));
            let title = format!("{}: time against {yardstick} (the line)", self.title);
            Panel { title, bars: beside.filter_map(Outcome::bar).collect() }
        };
        let panels = [Yardstick::NodeWallet, Yardstick::WireLimit].map(panel);
        panels.into_iter().filter(|panel| !panel.bars.is_empty()).collect()
    }
}
