//! The whole `sync` process from a data directory that holds only the watches, beside a yardstick.

use std::net::SocketAddr;
use std::time::Duration;

use bloomlight_tests::{Bitcoind, Listener, Peer, Status, wait_until};
use serde_json::{Value, json};

use crate::chart::{Bar, Panel};
use crate::fixture::{Fixture, Service};
use crate::link::Link;
use crate::measure::{self, Cost, median};
use crate::options::{Options, Route, Variant, name};
use crate::report::{self, Table, duration, megabytes, verdict};
use crate::shape::{Shape, Standard};
use crate::{kyoto, wire_limit};

const BLOOM_ROUTES: &[Route] = &[Route::One, Route::Two, Route::Home];
const COMPACT_ROUTES: &[Route] = &[Route::One, Route::Home];
const MEMORY_TARGET: u64 = 48_000_000;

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

    let mut bars = Vec::new();
    for job in jobs {
        let fixture = Fixture::open(job.shape);
        let nodes = fixture.nodes(if job.routes == [Route::One] { 1 } else { 2 }, service);
        for &route in job.routes {
            let cell = Cell::new(options, &fixture, &nodes, route);
            let runs = cell.measure(service, job.as_descriptor);
            let mut row = vec![job.label.clone(), name(&route)];
            row.extend(runs.columns(target(service, route, job.judged_as)));
            table.row(&row);
            bars.extend(runs.bar(format!("{}, {}", job.label, describe(route))));
        }
    }
    bars
}

fn describe(route: Route) -> &'static str {
    match route {
        Route::One => "one node",
        Route::Two => "two nodes",
        Route::Home => "home link",
        Route::Slow => "slow peer",
    }
}

/// One chain, reached over one route.
struct Cell<'a> {
    options: &'a Options,
    fixture: &'a Fixture,
    nodes: &'a [Bitcoind],
    route: Route,
    peers: Vec<SocketAddr>,
    _relays: Vec<Listener>,
}

impl<'a> Cell<'a> {
    fn new(
        options: &'a Options,
        fixture: &'a Fixture,
        nodes: &'a [Bitcoind],
        route: Route,
    ) -> Self {
        let (direct, relays) = match route {
            Route::One => (&nodes[..1], Vec::new()),
            Route::Two => (nodes, Vec::new()),
            Route::Home => (&nodes[..0], nodes.iter().map(|node| Link::HOME.to(node)).collect()),
            Route::Slow => (&nodes[..1], vec![Link::SLOW.to(&nodes[1])]),
        };
        let peers = direct.iter().map(Peer::address).chain(relays.iter().map(Peer::address));
        Self { options, fixture, nodes, route, peers: peers.collect(), _relays: relays }
    }

    /// Takes turns with the yardstick, so that both meet the same conditions.
    fn measure(&self, service: Service, as_descriptor: bool) -> Runs {
        let Self { options, fixture, route, peers, .. } = self;
        let mut runs = Runs::default();
        for turn in 0..options.repeats {
            match service {
                _ if options.alone => {}
                Service::Bloom => {
                    let time = |peers| wire_limit::time(peers, fixture.truth.tip);
                    runs.wire_limits.push(time(&peers[..1]));
                    if matches!(route, Route::Two | Route::Home) {
                        runs.splits.push(time(peers));
                    }
                }
                // Round trips decide Kyoto's time here, which is long and steady.
                Service::BloomAndCompact if turn > 0 && *route == Route::Home => {}
                Service::BloomAndCompact => {
                    runs.kyotos.push(kyoto::scan(fixture, peers, options.limit()));
                }
            }
            self.sync(as_descriptor, &mut runs);
            if runs.sync().cut_short {
                break;
            }
        }
        runs
    }

    fn sync(&self, as_descriptor: bool, runs: &mut Runs) {
        let client = self.options.client(&self.peers);
        let run = |args: &[&str]| measure::run(&client.command(args), self.options.limit());
        let (add, _) = if as_descriptor {
            run(&["add", &self.fixture.descriptor()])
        } else {
            run(&["add", "--file", &self.fixture.list()])
        };
        let before = self.bytes_sent();
        let (sync, status) = run(&["--json", "sync"]);
        runs.received.push(self.bytes_sent() - before);
        if !sync.cut_short {
            let status: Status = serde_json::from_str(&status).expect("a status");
            assert!(status.synced, "sync succeeded with {status:?}");
            self.fixture.check(&client);
        }
        runs.adds.push(add.time);
        runs.syncs.push(sync);
    }

    /// By the nodes' own count, once they have no client left to work for.
    fn bytes_sent(&self) -> u64 {
        let sent = |node: &Bitcoind| {
            node.disconnect_all();
            wait_until("the node to fall idle", || node.peers().is_empty());
            node.rpc::<Value>("getnettotals", json!([]))["totalbytessent"].as_u64()
        };
        self.nodes.iter().map(sent).sum::<Option<u64>>().expect("a count of bytes")
    }
}

/// What the runs of one cell measured.
#[derive(Default)]
struct Runs {
    syncs: Vec<Cost>,
    adds: Vec<Duration>,
    received: Vec<u64>,
    wire_limits: Vec<Duration>,
    splits: Vec<Duration>,
    kyotos: Vec<Cost>,
}

impl Runs {
    fn sync(&self) -> Cost {
        Cost::typical(&self.syncs)
    }

    fn kyoto(&self) -> Option<Cost> {
        (!self.kyotos.is_empty()).then(|| Cost::typical(&self.kyotos))
    }

    fn ratio(&self) -> Option<f64> {
        let yardstick = self.kyoto().map(|cost| cost.time).or(typical(&self.wire_limits))?;
        (!self.sync().cut_short).then(|| self.sync().time.div_duration_f64(yardstick))
    }

    fn bar(&self, label: String) -> Option<Bar> {
        let ratio = self.ratio()?;
        Some(Bar { label, ratio, note: format!("{ratio:.2}, {}", report::time(self.sync())) })
    }

    fn columns(&self, target: Option<f64>) -> [String; 10] {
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
