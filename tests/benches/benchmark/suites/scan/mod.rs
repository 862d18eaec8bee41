//! The whole `sync` process from a data directory that holds only the watches, beside a yardstick.

mod cell;
mod runs;

use std::time::Duration;

use self::cell::Cell;
use crate::chart::{Bar, Panel};
use crate::fixture::{Fixture, Service};
use crate::measure::Cost;
use crate::options::{Options, Route, Variant, name};
use crate::report::{self, Table, verdict};
use crate::shape::{Shape, Standard};

const BLOOM_ROUTES: &[Route] = &[Route::One, Route::Two, Route::Home];
const COMPACT_ROUTES: &[Route] = &[Route::One, Route::Home];
/// Two times count as equal if they are within this share of the first, or within [`NOISE`].
const NOISE_PERCENT: u32 = 5;
const NOISE: Duration = Duration::from_millis(10);

/// The most time allowed, as a multiple of the yardstick's.
fn target(service: Service, route: Route, chain: Standard) -> Option<f64> {
    let full_long_busy = match (service, route) {
        (Service::Bloom, Route::One | Route::Slow) => [1.05, 1.1, 2.0],
        (Service::Bloom, Route::Two) => [0.65, 0.75, 2.0],
        (Service::Bloom, Route::Home) => [0.8, 0.75, 3.0],
        (Service::BloomAndCompact, Route::One) => [0.5, 0.75, 0.5],
        (Service::BloomAndCompact, Route::Home) => [0.3, 0.22, 0.02],
        (Service::BloomAndCompact, Route::Two | Route::Slow) => return None,
    };
    Some(full_long_busy[chain as usize])
}

pub(crate) fn prepare(options: &Options) {
    for chain in options.chains() {
        Fixture::open(chain.shape(options.seed));
    }
}

pub(crate) fn bloom(options: &Options) -> Panel {
    let jobs = standard_jobs(options, BLOOM_ROUTES);
    let bars = run(options, "BIP37 alone", Service::Bloom, jobs);
    Panel { title: "BIP37: sync time against the one-node wire limit (the line)", bars }
}

pub(crate) fn compact(options: &Options) -> Panel {
    let jobs = standard_jobs(options, COMPACT_ROUTES);
    let bars = run(options, "With compact filters", Service::BloomAndCompact, jobs);
    Panel { title: "With compact filters: sync time against Kyoto's (the line)", bars }
}

pub(crate) fn shapes(options: &Options) {
    let vary = |&variant| standard_jobs(options, BLOOM_ROUTES).map(move |job| job.vary(variant));
    run(
        options,
        "Other shapes, BIP37 alone",
        Service::Bloom,
        options.variants().iter().flat_map(vary),
    );
}

/// One wallet on one chain.
struct Job<'a> {
    label: String,
    shape: Shape,
    /// The chain whose targets apply.
    judged_as: Standard,
    as_descriptor: bool,
    routes: &'a [Route],
}

fn standard_jobs<'a>(options: &'a Options, usual: &'a [Route]) -> impl Iterator<Item = Job<'a>> {
    options.chains().iter().map(move |&chain| Job {
        label: name(&chain),
        shape: chain.shape(options.seed),
        judged_as: chain,
        as_descriptor: false,
        routes: options.routes(usual),
    })
}

impl Job<'_> {
    fn vary(mut self, variant: Variant) -> Self {
        self.label = format!("{}, {}", self.label, name(&variant));
        match variant {
            Variant::Descriptor => self.as_descriptor = true,
            Variant::Quarter => self.shape = self.shape.quarter(),
            Variant::EveryBlock => {
                self.shape = self.shape.quarter().paid_in_every_block();
                self.judged_as = Standard::Busy;
            }
            Variant::Seed => self.shape.seed += 1,
            Variant::SlowPeer => self.routes = &[Route::Slow],
        }
        self
    }
}

fn run<'a>(
    options: &Options,
    title: &str,
    service: Service,
    jobs: impl Iterator<Item = Job<'a>>,
) -> Vec<Bar> {
    let yardstick = match service {
        Service::Bloom => ["Wire limit", "Split in two"],
        Service::BloomAndCompact => ["Kyoto     ", "Kyoto's memory"],
    };
    let ours = ["Chain            ", "Link", "Sync", "Fastest, slowest  "];
    let rest = ["Ratio", "Target     ", "Peak memory   ", "CPU", "Received", "Add"];
    let table = Table::new(title, &[&ours[..], &yardstick, &rest].concat());

    let (mut bars, mut pairs) = (Vec::new(), Vec::new());
    for job in jobs {
        let fixture = Fixture::open(job.shape);
        let nodes = fixture.nodes(if job.routes == [Route::One] { 1 } else { 2 }, service);
        let (mut one, mut two) = (None, None);
        for &route in job.routes {
            let cell = Cell::new(options, &fixture, &nodes, route);
            let runs = cell.measure(service, job.as_descriptor);
            let mut row = vec![job.label.clone(), name(&route)];
            row.extend(runs.columns(target(service, route, job.judged_as)));
            table.row(&row);
            bars.extend(runs.bar(format!("{}, {}", job.label, describe(route))));
            match route {
                Route::One => one = Some(runs.sync()),
                Route::Two => two = Some(runs.sync()),
                Route::Home | Route::Slow => {}
            }
        }
        pairs.extend(one.zip(two).map(|(one, two)| (job.label, one, two)));
    }
    if !pairs.is_empty() {
        judge_second_node(&pairs);
    }
    bars
}

/// Takes each job's label with its sync from one node and from two.
fn judge_second_node(pairs: &[(String, Cost, Cost)]) {
    let title = format!(
        "Two nodes are no slower than one, allowing {NOISE_PERCENT}% or {} ms for noise, \
         whichever is more",
        NOISE.as_millis()
    );
    let table =
        Table::new(&title, &["Chain            ", "One node", "Two nodes", "At most        "]);
    for (label, one, two) in pairs {
        let most = one.time + NOISE.max(one.time * NOISE_PERCENT / 100);
        let judged = verdict(report::duration(most), two.time <= most && !two.cut_short);
        table.row(&[label, &report::time(*one), &report::time(*two), &judged]);
    }
}

fn describe(route: Route) -> &'static str {
    match route {
        Route::One => "one node",
        Route::Two => "two nodes",
        Route::Home => "home link",
        Route::Slow => "slow peer",
    }
}
