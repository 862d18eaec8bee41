//! The benchmark's command line.

use std::path::PathBuf;
use std::time::Duration;

use bloomlight_tests::{Bloomlight, Peer};
use clap::{Parser, ValueEnum};

use crate::measure::Cost;
use crate::shape::Standard;

/// Times the release binary against real nodes. Without arguments it runs everything.
#[derive(Debug, Parser)]
#[command(bin_name = "cargo benchmark", after_help = AFTER_HELP)]
pub(crate) struct Options {
    /// What to measure
    #[arg(value_enum, default_values_t = Suite::value_variants().to_vec())]
    pub(crate) suites: Vec<Suite>,
    /// Only these chains
    #[arg(long = "chain", value_delimiter = ',')]
    chains: Vec<Standard>,
    /// Only these links
    #[arg(long = "link", value_delimiter = ',')]
    links: Vec<Route>,
    /// Only these shapes, in the shapes suite
    #[arg(long = "shape", value_delimiter = ',')]
    shapes: Vec<Variant>,
    /// What the chains are generated from
    #[arg(long, default_value_t = 1)]
    pub(crate) seed: u64,
    /// How many runs each median is taken from
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    pub(crate) repeats: u32,
    /// Stop any one process after this many seconds
    #[arg(long, default_value_t = 150, value_name = "SECONDS")]
    limit: u64,
    /// Time Bloomlight without the wire limit or Kyoto
    #[arg(long)]
    pub(crate) alone: bool,
    /// Give Bloomlight an option, as in --with=--scan=bloom
    #[arg(long, allow_hyphen_values = true, value_name = "OPTION")]
    with: Vec<String>,
    /// Draw the bloom and compact suites as SVG, at a path from the project's root
    #[arg(long, value_name = "FILE")]
    pub(crate) chart: Option<PathBuf>,
    /// Only generate and cache the standard chains
    #[arg(long)]
    pub(crate) prepare: bool,
    /// Cargo passes this to every benchmark.
    #[arg(long, hide = true)]
    bench: bool,
}

const AFTER_HELP: &str = "\
One cell:  cargo benchmark bloom --chain busy --link two --repeats 3

Chains are kept in bloomlight/bench in the user's cache directory, which is safe to delete.
Nodes run on them in place, so two runs cannot use one chain at the same time.
BLOOMLIGHT_EXE names another binary to time, and BITCOIND_EXE another node.";

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub(crate) enum Suite {
    /// BIP37 alone, against the wire limit
    Bloom,
    /// One address over the home link, ten times, against the wire limit
    Address,
    /// Nodes that also serve compact filters, against Kyoto
    Compact,
    /// BIP37 alone, on variations of the standard chains
    Shapes,
    /// The commands, on a small wallet and a large one
    Wallet,
    /// Building a payment from 10,000 coins
    Payment,
    /// 200,000 headers against 2 million
    Headers,
    /// Event streams and `balance` over HTTP
    Http,
}

/// The peers that a client is given.
#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub(crate) enum Route {
    /// One node on loopback
    One,
    /// Two nodes on loopback
    Two,
    /// Two nodes, each at 50 Mbit/s with a round trip of 50 ms
    Home,
    /// One node on loopback, and one at 100 kbit/s with a round trip of a second
    Slow,
}

/// A departure from a standard chain.
#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub(crate) enum Variant {
    /// A descriptor instead of a list
    Descriptor,
    /// A quarter of the size
    Quarter,
    /// A quarter of the size, with one payment in every block
    EveryBlock,
    /// The next seed
    Seed,
    /// One very slow peer beside a good one
    SlowPeer,
}

impl Options {
    pub(crate) fn chains(&self) -> &[Standard] {
        chosen(&self.chains, Standard::value_variants())
    }

    pub(crate) fn routes<'a>(&'a self, usual: &'a [Route]) -> &'a [Route] {
        chosen(&self.links, usual)
    }

    pub(crate) fn variants(&self) -> &[Variant] {
        chosen(&self.shapes, Variant::value_variants())
    }

    pub(crate) fn limit(&self) -> Duration {
        Duration::from_secs(self.limit)
    }

    /// Repeats `run` as often as asked.
    pub(crate) fn typical(&self, mut run: impl FnMut() -> Cost) -> Cost {
        Cost::typical(&Vec::from_iter((0..self.repeats).map(|_| run())))
    }

    /// Bloomlight with an empty data directory.
    pub(crate) fn client(&self, peers: &[impl Peer]) -> Bloomlight {
        let with: Vec<_> = self.with.iter().map(String::as_str).collect();
        peers[1..].iter().fold(Bloomlight::new(&peers[0]), Bloomlight::and_peer).with(&with)
    }
}

fn chosen<'a, T>(given: &'a [T], usual: &'a [T]) -> &'a [T] {
    if given.is_empty() { usual } else { given }
}

/// How the command line spells `value`.
pub(crate) fn name(value: &impl ValueEnum) -> String {
    value.to_possible_value().expect("no value is hidden").get_name().to_owned()
}
