//! One address over a 50 ms link, where a Bloom filter wears fastest. Each run has its own tweak.

use std::fs;

use bloomlight_tests::{CoinRow, Peer};
use serde_json::Value;

use crate::fixture::{Fixture, Service};
use crate::link::Link;
use crate::options::Options;
use crate::report::{self, Table, duration, verdict};
use crate::shape::Standard;
use crate::{measure, wire_limit};

const ADDRESSES: usize = 10;
const RATIO_TARGET: f64 = 1.15;
const BYTES_TARGET: u64 = 1_000_000;

pub(crate) fn run(options: &Options) {
    let fixture = Fixture::open(Standard::Full.shape(options.seed));
    let nodes = fixture.nodes(1, Service::Bloom);
    let link = Link::HOME.to(&nodes[0]);
    let columns = ["Coins", "Sync     ", "Wire limit", "Ratio      ", "Received      "];
    let table = Table::new("One address, BIP37 alone, one node over the home link", &columns);
    let list = fs::read_to_string(fixture.list()).expect("a complete cache entry");
    let coins_of = |address: &str| -> Vec<CoinRow> {
        let coins = fixture.truth.ledger.coins.iter();
        coins.filter(|coin| coin.address.as_deref() == Some(address)).cloned().collect()
    };
    // Half of them have a coin to find.
    let (paid, others): (Vec<_>, Vec<_>) = list.lines().partition(|it| !coins_of(it).is_empty());
    for address in paid.into_iter().take(ADDRESSES / 2).chain(others).take(ADDRESSES) {
        let limit = wire_limit::time(&[link.address()], fixture.truth.tip);
        let client = options.client(&[link.address()]).with(&["--scan", "bloom"]);
        client.run(&["add", address]).ok();
        let (sync, status) = measure::run(&client.command(&["--json", "sync"]), options.limit());
        assert_eq!(client.coins(), coins_of(address));
        let status: Value = serde_json::from_str(&status).expect("a status");
        let bytes = status["bytes_received"].as_u64().expect("a count of bytes");
        let ratio = sync.time.div_duration_f64(limit);
        table.row(&[
            client.coins().len().to_string(),
            report::time(sync),
            duration(limit),
            verdict(format!("{ratio:.3}"), ratio <= RATIO_TARGET),
            verdict(format!("{} kB", bytes / 1_000), bytes < BYTES_TARGET),
        ]);
    }
}
