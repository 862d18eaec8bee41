//! The benchmark's command line.

use std::path::PathBuf;
use std::time::Duration;

use bloomlight_tests::{Bloomlight, Peer};
use clap::{Parser, ValueEnum};

use crate::link::Route;
use crate::measure::Cost;
use crate::shape::{Shape, Standard};
use crate::watch::Watch;

/// Times the release binary against real nodes. Without arguments it runs everything.
#[derive(Debug, Parser)]
#[command(bin_name = "cargo benchmark", after_help = AFTER_HELP)]
pub(crate) struct Options {
    /// What to measure
    #[arg(value_enum, default_values_t = Suite::value_variants().to_vec())]
    pub(crate) suites: Vec<Suite>,
    /// These chains, instead of the suite's
    #[arg(long = "chain", value_delimiter = ',')]
    chains: Vec<Standard>,
    /// These links, instead of the suite's
    #[arg(long = "link", value_delimiter = ',')]
    links: Vec<Route>,
    /// These watches, in the scan, bloom and mempool suites
    #[arg(long = "watch", value_delimiter = ',')]
    watches: Vec<Watch>,
    /// These scan modes, in the suites that time `add` and `sync`
    #[arg(long = "scan", value_delimiter = ',')]
    modes: Vec<Mode>,
    /// What the chains are generated from
    #[arg(long, default_value_t = 1)]
    pub(crate) seed: u64,
    /// Scale the chains of --chain, their wallets, the long lists, the mempool and the invoices
    #[arg(long, default_value_t = 100, value_name = "PERCENT")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=MAX_SIZE))]
    size: u32,
    /// How many runs each median is taken from
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    pub(crate) runs: u32,
    /// Stop any one process after this many seconds
    #[arg(long, default_value_t = 150, value_name = "SECONDS")]
    limit: u64,
    /// Idle this many seconds beside the full mempool
    #[arg(long, default_value_t = 60, value_name = "SECONDS")]
    #[arg(value_parser = clap::value_parser!(u64).range(1..))]
    pub(crate) idle: u64,
    /// Time Bloomlight without a yardstick
    #[arg(long)]
    pub(crate) alone: bool,
    /// Give Bloomlight an option, as in --with=--cross-check
    #[arg(long, allow_hyphen_values = true, value_name = "OPTION")]
    with: Vec<String>,
    /// Draw the scan and bloom suites as SVG, at a path from the project's root
    #[arg(long, value_name = "FILE")]
    pub(crate) chart: Option<PathBuf>,
    /// Only generate and cache the chains of --chain, by default full and mainnet
    #[arg(long)]
    pub(crate) prepare: bool,
    /// Cargo passes this to every benchmark.
    #[arg(long, hide = true)]
    bench: bool,
}

/// On longer chains the strangers would run out of money.
const MAX_SIZE: i64 = 300;

const AFTER_HELP: &str = "\
The headline cells, once:  cargo benchmark scan bloom --runs 1
One cell:  cargo benchmark scan --chain full --link home --watch xpub --scan auto --runs 3

Chains are kept in bloomlight/bench in the user's cache directory, which is safe to delete.
Nodes run on them in place, so two runs cannot use one chain at the same time.
BLOOMLIGHT_EXE names another binary to time, and BITCOIND_EXE another node.";

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub(crate) enum Suite {
    /// An address, a descriptor and an xpub in each scan mode, against the node's wallet or the
    /// wire limit
    Scan,
    /// The same watches from one node that has only BIP37, against the wire limit
    Bloom,
    /// 50,000 addresses against 200,000
    LongList,
    /// Watching beside a mempool of 130,000 transactions
    Mempool,
    /// A payment, until a named node has it
    Send,
    /// A list of addresses from nodes that have only BIP37, against the wire limit
    List,
    /// A list of addresses from nodes that also have compact filters, against Kyoto
    Kyoto,
    /// The commands, on a small wallet and a large one
    Wallet,
    /// Building a payment from 10,000 coins
    Payment,
    /// 200,000 headers against 2 million
    Headers,
    /// Making, reading and paying an invoice, beside 100,000 others
    Invoices,
    /// Event streams and `balance` over HTTP
    Http,
    /// Loading a large wallet over the Electrum protocol, and pushing a payment to it
    Electrum,
}

/// A value of Bloomlight's `--scan`.
#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub(crate) enum Mode {
    /// The default, so no option is given
    Auto,
    Bloom,
    Compact,
}

impl Options {
    pub(crate) fn chains<'a>(&'a self, usual: &'a [Standard]) -> &'a [Standard] {
        chosen(&self.chains, usual)
    }

    pub(crate) fn routes<'a>(&'a self, usual: &'a [Route]) -> &'a [Route] {
        chosen(&self.links, usual)
    }

    pub(crate) fn watches<'a>(&'a self, usual: &'a [Watch]) -> &'a [Watch] {
        chosen(&self.watches, usual)
    }

    pub(crate) fn modes<'a>(&'a self, usual: &'a [Mode]) -> &'a [Mode] {
        chosen(&self.modes, usual)
    }

    pub(crate) fn shape(&self, chain: Standard) -> Shape {
        chain.shape(self.seed).scaled(|count| self.scale(count))
    }

    pub(crate) fn scale(&self, count: u32) -> u32 {
        (count * self.size).div_ceil(100)
    }

    pub(crate) fn limit(&self) -> Duration {
        Duration::from_secs(self.limit)
    }

    /// Repeats `run` as often as asked.
    pub(crate) fn typical(&self, mut run: impl FnMut() -> Cost) -> Cost {
        Cost::typical(&Vec::from_iter((0..self.runs).map(|_| run())))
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
