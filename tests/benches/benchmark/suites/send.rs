//! `send` to a named node that grants no favours, until the payment is in its mempool.

use std::thread;
use std::time::{Duration, Instant};

use bitcoin::{Address, Amount, TxOut};
use bloomlight_tests::{Bitcoind, Bloomlight, Key, Payee, Peer};
use serde_json::Value;

use crate::link::Route;
use crate::measure::{self, Cost, median};
use crate::options::{Options, name};
use crate::report::{self, Table, duration, size};

const TARGET: Duration = Duration::from_millis(300);
const FUNDS_SAT: u64 = 10_000_000;
const PAYMENT: Amount = Amount::from_sat(10_000);
const POLL_INTERVAL: Duration = Duration::from_millis(2);

pub(crate) fn run(options: &Options) {
    let table = Table::new(
        "A payment, until a named node has it",
        &["Link", "Time", "Unlocking", "The rest", "Target       ", "Whole process", "Peak memory"],
    );
    let nodes = [Bitcoind::builder().without_noban().start()];
    for route in options.routes(&[Route::Local, Route::Home]) {
        let peers = route.to(&nodes);
        let (mut unlocks, mut arrivals) = (Vec::new(), Vec::new());
        let whole = options.typical(|| {
            let client = options.client(&peers.addresses);
            let passphrase = client.file("passphrase", "benchmark");
            unlocks.push(create(options, &client, &nodes[0], &passphrase));
            let (arrival, cost) = send(options, &client, &nodes[0], &passphrase);
            arrivals.push(arrival);
            cost
        });
        let (arrival, unlock) = (median(arrivals), median(unlocks));
        let rest = arrival.saturating_sub(unlock);
        let [arrival, unlock, beyond] = [arrival, unlock, rest].map(duration);
        let (verdict, memory) = (report::within(TARGET, rest), size(whole.peak_bytes));
        table.row(&[name(route), arrival, unlock, beyond, verdict, report::time(whole), memory]);
    }
}

/// Makes a funded wallet, and returns the time that its passphrase costs: that of `wallet create`,
/// less that of watching the same descriptor without keys.
fn create(options: &Options, client: &Bloomlight, node: &Bitcoind, passphrase: &str) -> Duration {
    let create = client.command(&["--json", "wallet", "create", "--passphrase-file", passphrase]);
    let (with_keys, created) = measure::run(&create, options.limit());
    let created: Value = serde_json::from_str(&created).expect("a new wallet");
    let descriptor = created["descriptor"].as_str().expect("a descriptor");
    let watcher = options.client(&[node.address()]);
    let (without, _) = measure::run(&watcher.command(&["add", descriptor]), options.limit());

    let invoice: Value = client.json(&["receive"]);
    let address: Address<_> =
        serde_json::from_value(invoice["address"].clone()).expect("an address");
    node.mine_payment(&address.assume_checked().script_pubkey(), FUNDS_SAT);
    client.sync();
    with_keys.time.saturating_sub(without.time)
}

/// Returns how long the payment took to reach the node, and what the whole process cost.
fn send(
    options: &Options,
    client: &Bloomlight,
    node: &Bitcoind,
    passphrase: &str,
) -> (Duration, Cost) {
    let payee = Key::stranger();
    let mut command =
        client.command(&["send", &payee.address(), &format!("{}sat", PAYMENT.to_sat())]);
    command.args(["--fee-rate=2", "--mempool-wait=0s", "--yes", "--passphrase-file", passphrase]);
    let timed = thread::scope(|scope| {
        let start = Instant::now();
        let process = scope.spawn(|| measure::run(&command, options.limit()).0);
        while node.mempool_ids().is_empty() && !process.is_finished() {
            thread::sleep(POLL_INTERVAL);
        }
        (start.elapsed(), process.join().expect("send succeeds"))
    });
    let payment = TxOut { value: PAYMENT, script_pubkey: payee.script() };
    let mempool = node.mempool();
    assert!(matches!(&mempool[..], [tx] if tx.output.contains(&payment)), "it has {mempool:?}");
    node.mine(1);
    timed
}
