//! The commands on a small wallet, and on one of 100,000 scripts and 100,000 transactions.

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::{Duration, Instant};

use bitcoin::consensus::encode::serialize_hex;
use bitcoin::constants::COINBASE_MATURITY;
use bloomlight_tests::{
    Bitcoind, Bloomlight, Event, EventType, Key, Kind, Payee, Peer, usage, wait_until,
};
use serde_json::{Value, json};

use crate::fixture::Fixture;
use crate::measure::{self, Cost, median};
use crate::options::Options;
use crate::report::{self, Table, duration, size, verdict};
use crate::shape::Shape;

const IDLE_TIME: Duration = Duration::from_secs(10);
const IDLE_TARGET_PERCENT: f64 = 0.5;
const EVENT_TARGET: Duration = Duration::from_millis(50);
const FIRST_SYNC_MEMORY: u64 = 100_000_000;
const BLOCKS_PER_RUN: u32 = 4;

/// One measurement of one wallet.
struct Row {
    what: &'static str,
    value: String,
    peak_bytes: u64,
    verdict: String,
}

pub(crate) fn run(options: &Options) {
    let shapes = [Shape::small_wallet(options.seed), Shape::large_wallet(options.seed)];
    let [small, large] = shapes.map(|shape| {
        eprintln!("timing the commands on {} addresses", shape.addresses);
        measure_wallet(options, &Fixture::open(shape))
    });
    let table = Table::new(
        "A small wallet, and one of 100,000 scripts and 100,000 transactions",
        &["Command               ", "Small", "Large", "Target       ", "Peak memory, large"],
    );
    for (small, large) in small.into_iter().zip(large) {
        let memory = size(large.peak_bytes);
        table.row(&[large.what, &small.value, &large.value, &large.verdict, &memory]);
    }
}

fn measure_wallet(options: &Options, fixture: &Fixture) -> Vec<Row> {
    let (_datadir, node) = fixture.disposable_node();
    let fresh = || options.client(&[node.address()]);
    let once = |client: &Bloomlight, args: &[&str]| {
        measure::run(&client.command(&[&["--json"], args].concat()), options.limit()).0
    };
    let add = ["add", "--file", &fixture.list()];
    let mut rows = vec![timed("add", options.typical(|| once(&fresh(), &add)), Some(2_000))];

    let client = fresh();
    once(&client, &add);
    let first = once(&client, &["sync"]);
    let memory = verdict(size(FIRST_SYNC_MEMORY), first.peak_bytes <= FIRST_SYNC_MEMORY);
    rows.push(Row { verdict: memory, ..timed("first sync", first, None) });
    fixture.check(&client);

    let txid = fixture.truth.ledger.history.first().expect("a payment").txid.to_string();
    let proof: Value = client.json(&["proof", &txid]);
    let address = fixture.account().key(Kind::P2wpkh, 0, 0).address();
    let commands: [(_, &[&str], _); _] = [
        ("sync, when up to date", &["sync"], Some(1_000)),
        ("status", &["status"], Some(20)),
        ("balance", &["balance"], Some(20)),
        ("balance of one watch", &["balance", "--watch", &address], None),
        ("history --limit 100", &["history", "--limit", "100"], Some(20)),
        ("tx", &["tx", &txid[..12]], Some(20)),
        ("address", &["address", &address], Some(20)),
        ("addresses", &["addresses"], None),
        ("history", &["history"], None),
        ("coins", &["coins"], None),
        ("events", &["events"], None),
        ("list", &["list"], None),
        ("filter", &["filter"], None),
        ("proof", &["proof", &txid], None),
        ("verify-proof", &["verify-proof", proof["proof"].as_str().expect("a proof")], None),
        ("add, already watched", &["add", &address], None),
    ];
    for (what, args, target) in commands {
        rows.push(timed(what, options.typical(|| once(&client, args)), target));
    }
    fixture.check(&client);
    rows.extend(follow(options, &client, &node, &address));

    // These change the wallet, so each runs once.
    let passphrase = client.file("passphrase", "benchmark");
    let changes: [(_, &[&str]); _] = [
        ("wait, already paid", &["wait", &address, "--since", "0"]),
        ("rescan", &["rescan"]),
        ("remove", &["remove", &address]),
        ("wallet create", &["wallet", "create", "--passphrase-file", &passphrase]),
        ("receive", &["receive"]),
    ];
    rows.extend(changes.map(|(what, args)| timed(what, once(&client, args), None)));
    let watched = fixture.account().key(Kind::P2wpkh, 0, 1);
    rows.extend(spend(options, &client, &node, &passphrase, &watched));
    rows
}

/// Times a payment with the wallet's own keys, its bump, and one that `watched` signs elsewhere.
/// Each is the whole process, which lasts until the node is seen to have taken it.
fn spend(
    options: &Options,
    client: &Bloomlight,
    node: &Bitcoind,
    passphrase: &str,
    watched: &Key,
) -> [Row; 3] {
    // This node has no faucet, so block rewards are the funds.
    let invoice: Value = client.json(&["receive"]);
    node.call("generatetoaddress", json!([1, invoice["address"]]));
    let sweep = watched.coin(&node.mine_to(watched)).sweep();
    node.mine(COINBASE_MATURITY);
    client.sync();

    let publish = |what, args: &[&str]| {
        let command = client.command(&[&["--json"], args].concat());
        let (cost, output) = measure::run(&command, options.limit());
        let sent: Value = serde_json::from_str(&output).expect("a verdict within the time limit");
        let txid = sent["txid"].as_str().expect("a txid").to_owned();
        assert_eq!(sent["broadcast"], "accepted");
        assert!(node.mempool_ids().iter().any(|id| id.to_string() == txid), "{what} went nowhere");
        (timed(what, cost, None), txid)
    };
    let sign = |what, args: &[&str]| {
        publish(what, &[args, &["--yes", "--passphrase-file", passphrase]].concat())
    };
    let payee = Key::stranger().address();
    let (send, txid) =
        sign("send", &["send", &payee, "10000sat", "--fee-rate", "2", "--mempool-wait=0s"]);
    let (bump, _) = sign("bump", &["bump", &txid, "--fee-rate", "5"]);
    let file = client.file("signed", serialize_hex(&sweep));
    let (broadcast, _) = publish("broadcast", &["broadcast", &file]);
    [send, bump, broadcast]
}

fn timed(what: &'static str, cost: Cost, target_millis: Option<u64>) -> Row {
    let verdict =
        target_millis.map(|millis| report::within(Duration::from_millis(millis), cost.time));
    Row {
        what,
        value: report::time(cost),
        peak_bytes: cost.peak_bytes,
        verdict: verdict.unwrap_or_default(),
    }
}

/// Measures a `watch` that has caught up: first idle, then as blocks pay `address`.
fn follow(options: &Options, client: &Bloomlight, node: &Bitcoind, address: &str) -> [Row; 2] {
    let watch = Watch::start(client);
    let pid = watch.child.id();
    // The clock starts before the node even mines, so the figure errs on the high side.
    let pay = || {
        let start = Instant::now();
        let [block] = node.rpc("generatetoaddress", json!([1, address]));
        loop {
            let (time, event) = watch.events.recv_timeout(options.limit()).expect("an event");
            if event.kind == EventType::Confirmed && event.block_hash == Some(block) {
                return time - start;
            }
        }
    };
    // Once this has been reported, starting up is over.
    pay();

    let before = usage::cpu_time(pid);
    thread::sleep(IDLE_TIME);
    let percent = 100.0 * (usage::cpu_time(pid) - before).div_duration_f64(IDLE_TIME);
    let idle = Row {
        what: "idle watch, of a core",
        value: format!("{percent:.1}%"),
        peak_bytes: usage::peak_bytes(pid),
        verdict: verdict(format!("{IDLE_TARGET_PERCENT}%"), percent < IDLE_TARGET_PERCENT),
    };
    let latency = median((0..options.runs * BLOCKS_PER_RUN).map(|_| pay()));
    let event = Row {
        what: "from block to event",
        value: duration(latency),
        peak_bytes: usage::peak_bytes(pid),
        verdict: report::within(EVENT_TARGET, latency),
    };
    [idle, event]
}

/// A `watch` whose events are stamped the moment that they are printed. It is killed on drop.
struct Watch {
    child: Child,
    events: Receiver<(Instant, Event)>,
}

impl Watch {
    fn start(client: &Bloomlight) -> Self {
        let mut command = client.command(&["--json", "watch"]);
        command.stdout(Stdio::piped()).stderr(Stdio::null());
        let mut child = command.spawn().expect("the binary runs");
        let lines = BufReader::new(child.stdout.take().expect("a pipe")).lines();
        let (sender, events) = mpsc::channel();
        thread::spawn(move || {
            let stamp =
                |line: String| (Instant::now(), serde_json::from_str(&line).expect("an event"));
            lines.map_while(Result::ok).map(stamp).try_for_each(|event| sender.send(event).ok())
        });
        let watch = Self { child, events };
        wait_until("watch to connect", || client.status().peers > 0);
        watch
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        // Both fail only if the process has already gone.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
