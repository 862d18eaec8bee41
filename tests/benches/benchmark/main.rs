//! Bloomlight's benchmark: `cargo benchmark --help`.
//!
//! It times the release binary against real nodes on loopback, and prints Markdown tables. Every
//! result is checked, and a wrong one ends the run with a panic, as in the harness.

mod chart;
mod fixture;
mod generate;
mod kyoto;
mod link;
mod measure;
mod node_wallet;
mod options;
mod purse;
mod report;
mod shape;
mod suites;
mod watch;
mod wire;
mod wire_limit;

use std::path::Path;
use std::{env, fs};

use anyhow::Result;
use bloomlight_tests::Bloomlight;
use clap::Parser;

use crate::fixture::Fixture;
use crate::options::{Options, Suite};
use crate::shape::Standard;

fn main() -> Result<()> {
    if env::args().nth(1).as_deref() == Some(measure::STOPWATCH) {
        return measure::stopwatch(env::args_os().skip(2));
    }
    let options = Options::parse();
    // The system's temporary directory may be in memory, where a durable commit costs nothing.
    let scratch = fixture::cache().join("scratch");
    fs::create_dir_all(&scratch)?;
    tempfile::env::override_temp_dir(&scratch).expect("the only override");

    if options.prepare {
        for &chain in options.chains(Standard::COMMON) {
            Fixture::open(options.shape(chain));
        }
        return Ok(());
    }
    eprintln!("finding or building the binary");
    eprintln!("timing {}", Bloomlight::binary().display());
    let mut panels = Vec::new();
    for suite in &options.suites {
        match suite {
            Suite::Scan => panels.extend(suites::scan::common(&options)),
            Suite::Bloom => panels.extend(suites::scan::bloom(&options)),
            Suite::LongList => suites::scan::long_list(&options),
            Suite::Mempool => suites::mempool::run(&options),
            Suite::Send => suites::send::run(&options),
            Suite::List => suites::scan::list(&options),
            Suite::Kyoto => suites::scan::kyoto(&options),
            Suite::Wallet => suites::wallet::run(&options),
            Suite::Payment => suites::payment::run(&options),
            Suite::Headers => suites::headers::run(&options),
            Suite::Electrum => suites::electrum::run(&options),
            Suite::Invoices => suites::invoices::run(&options),
            Suite::Http => suites::http::run(&options),
        }
    }
    if let Some(file) = &options.chart {
        let project = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
        fs::write(project.join(file), chart::svg(&panels))?;
    }
    Ok(())
}
