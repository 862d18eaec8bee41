//! How time and memory grow with the length of the chain.

use bloomlight_tests::{Chain, Key, Oracle, Payee, Peer, ScriptedPeer};

use crate::generate::FIRST_BLOCK_TIME;
use crate::measure::{self, Cost};
use crate::options::Options;
use crate::report::{self, Table, duration, size, verdict};

const SHORT: u32 = 200_000;
const LONG: u32 = 10 * SHORT;
const MOST_TIME_RATIO: f64 = 12.0;
/// How much two runs of the same length differ in peak memory.
const MEMORY_NOISE: u64 = 1_000_000;

pub(crate) fn run(options: &Options) {
    let table = Table::new(
        "Ten times the headers, from a scripted peer",
        &["Headers", "Sync           ", "CPU", "Peak memory    "],
    );
    let mut chain = Chain::starting_at(FIRST_BLOCK_TIME);
    chain.fund();
    let [short, long] = [SHORT, LONG].map(|height| {
        let cost = sync_to(height, &mut chain, options);
        let memory = size(cost.peak_bytes);
        table.row(&[height.to_string(), report::time(cost), duration(cost.cpu), memory]);
        cost
    });
    let time = long.time.div_duration_f64(short.time);
    let cpu = long.cpu.div_duration_f64(short.cpu);
    let memory = long.peak_bytes as f64 / short.peak_bytes as f64;
    table.row(&[
        "Ratio".to_owned(),
        verdict(
            format!("{time:.1} of {MOST_TIME_RATIO}"),
            time <= MOST_TIME_RATIO && !long.cut_short,
        ),
        format!("{cpu:.1}"),
        verdict(format!("{memory:.2}"), long.peak_bytes <= short.peak_bytes + MEMORY_NOISE),
    ]);
}

/// Only the last block is scanned, and holds a payment, so that headers are all the work.
fn sync_to(height: u32, chain: &mut Chain, options: &Options) -> Cost {
    let key = Key::segwit(height.into());
    chain.mine(height - 1 - chain.height());
    chain.pay(&key, 10_000);
    let expected = chain.ledger(&[key.script()].into());
    let peer = ScriptedPeer::serve(chain);
    options.typical(|| {
        let client = options.client(&[peer.address()]);
        client.run(&["add", &key.address(), "--since", &height.to_string()]).ok();
        let (cost, _) = measure::run(&client.command(&["sync"]), options.limit());
        if !cost.cut_short {
            assert_eq!(client.status().best_block, chain.tip(), "the wrong tip");
            client.ledger().assert_is(&expected);
        }
        cost
    })
}
