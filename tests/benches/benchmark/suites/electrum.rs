//! A wallet of 10,000 scripts and 10,000 transactions over the Electrum protocol.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use bitcoin::constants::COINBASE_MATURITY;
use bitcoin::p2p::message::NetworkMessage;
use bloomlight_tests::{ElectrumClient, Key, Kind, Payee, Peer, Port, Spend, script_hash, usage};
use serde_json::{Value, json};

use crate::fixture::Fixture;
use crate::measure::median;
use crate::options::Options;
use crate::report::{Table, duration, size, within};
use crate::shape::Shape;
use crate::wire::Wire;

const LOAD_TARGET: Duration = Duration::from_secs(2);
const PUSH_TARGET: Duration = Duration::from_millis(100);
/// As Sparrow's batches.
const BATCH: usize = 100;
const PAYMENTS_PER_RUN: u32 = 4;
const SUBSCRIBE: &str = "blockchain.scripthash.subscribe";

pub(crate) fn run(options: &Options) {
    let shape = Shape::many_coins(options.seed).scaled(|count| options.scale(count));
    let fixture = Fixture::open(shape);
    let (_datadir, node) = fixture.disposable_node();
    let light = options.client(&[node.address()]);
    light.run(&["add", "--file", &fixture.list()]).ok();
    light.sync();
    fixture.check(&light);
    let keys =
        Vec::from_iter((0..shape.addresses).map(|n| fixture.account().key(Kind::P2wpkh, 0, n)));
    let scripts = Vec::from_iter(keys.iter().map(|key| json!([script_hash(key)])));
    let payer = Key::segwit(options.seed);
    let mut coin = payer.coin(&node.mine_to(&payer));
    let tip = node.mine(COINBASE_MATURITY);

    // Each load meets a new process, whose caches are empty.
    let (mut loads, mut last) = (Vec::new(), None);
    for _ in 0..options.runs {
        drop(last.take());
        let port = Port::reserve();
        let address = port.address().to_string();
        let mut watch = light.spawn(&["watch", "--electrum", &address, "--mempool-wait=0s"]);
        watch.wait_until_it_says("Electrum protocol");
        light.wait_for_tip(tip);
        let mut client = ElectrumClient::connect(&port);
        // The first answer waits for the node's mempool, which is not our time.
        client.call("blockchain.scripthash.get_balance", scripts[0].clone());
        let (start, cpu_before) = (Instant::now(), usage::cpu_time(watch.id()));
        let count = load(&mut client, &scripts);
        loads.push((start.elapsed(), usage::cpu_time(watch.id()) - cpu_before));
        assert_eq!(count, fixture.truth.ledger.history.len());
        last = Some((watch, client));
    }
    let (watch, mut client) = last.expect("a run");

    // The clocks start before the node has the payment or the block, so the figures err on the high side.
    let wire = Wire::connect(node.address()).expect("a connection");
    let (mut pending, mut mined) = (Vec::new(), Vec::new());
    for (key, script) in keys.iter().zip(&scripts).take((options.runs * PAYMENTS_PER_RUN) as usize)
    {
        let mut pushed = |cause: &dyn Fn()| {
            let start = Instant::now();
            cause();
            assert_eq!(client.notification(SUBSCRIBE)[0], script[0]);
            start.elapsed()
        };
        let payment = Spend::of(&coin).pay(key, 10_000).rest_to(&payer);
        coin = payer.coin(&payment);
        // The node announces on its next pass over its peers, which only a message brings on at once.
        let messages = [NetworkMessage::Tx(payment), NetworkMessage::Ping(0)];
        pending.push(pushed(&|| {
            messages.iter().for_each(|it| wire.send(it.clone()).expect("a node"));
        }));
        mined.push(pushed(&|| {
            drop(node.call("generatetoaddress", json!([1, Key::stranger().address()])));
        }));
    }

    let title =
        format!("Electrum, {} scripts and {} transactions", shape.addresses, shape.payments);
    let table =
        Table::new(&title, &["What                              ", "Time", "Target        "]);
    let rows = [
        ("loading it, with the client's time", median(loads.iter().map(|it| it.0)), LOAD_TARGET),
        ("of which our processor time", median(loads.iter().map(|it| it.1)), LOAD_TARGET),
        ("from payment to notification", median(pending), PUSH_TARGET),
        ("from block to notification", median(mined), PUSH_TARGET),
    ];
    for (what, time, target) in rows {
        table.row(&[what, &duration(time), &within(target, time)]);
    }
    table.row(&["peak memory", &size(usage::peak_bytes(watch.id())), ""]);
}

/// Asks for all that a wallet needs to show and verify its history. Returns its transactions' number.
fn load(client: &mut ElectrumClient, scripts: &[Value]) -> usize {
    let mut ask = |method, parameters: &[Value]| {
        let mut results = Vec::new();
        for batch in parameters.chunks(BATCH) {
            let requests = batch.iter().enumerate();
            client.send(&Value::from_iter(
                requests.map(|(id, it)| ElectrumClient::request(id, method, it.clone())),
            ));
            let Some(Value::Array(answers)) = client.receive() else { panic!("{method} failed") };
            let result = |mut answer: Value| answer.get_mut("result").expect("a result").take();
            results.extend(answers.into_iter().map(result));
        }
        results
    };
    ask(SUBSCRIBE, scripts);
    let histories = ask("blockchain.scripthash.get_history", scripts);
    let entries = histories.iter().flat_map(|history| history.as_array().expect("a list"));
    let placed =
        BTreeSet::from_iter(entries.map(|it| (it["tx_hash"].as_str(), it["height"].as_u64())));
    ask("blockchain.transaction.get", &Vec::from_iter(placed.iter().map(|it| json!([it.0]))));
    ask("blockchain.transaction.get_merkle", &Vec::from_iter(placed.iter().map(|it| json!(it))));
    let heights = BTreeSet::from_iter(placed.iter().map(|it| it.1));
    ask("blockchain.block.header", &Vec::from_iter(heights.iter().map(|it| json!([it]))));
    placed.len()
}
