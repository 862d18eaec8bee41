//! Making, reading and paying an invoice over HTTP, beside a few others and beside 100,000.

use std::io::{self, BufRead};
use std::time::{Duration, Instant};

use bitcoin::Amount;
use bloomlight_node::unix_time;
use bloomlight_node::wallet::{Invoice, InvoiceRequest, Store};
use bloomlight_tests::{Account, Bitcoind, Kind, Peer, Spend, usage};
use serde_json::{Value, json};

use super::http::Api;
use crate::measure::percentile;
use crate::options::Options;
use crate::report::{self, Table, duration, size};

const FEW: u32 = 100;
const MANY: u32 = 100_000;
const PRICE: u64 = 10_000;
const REQUESTS: usize = 200;
const OPEN_PAGES: usize = 250;
const REQUEST_TARGET: Duration = Duration::from_millis(10);
const BLOCK_TARGET: Duration = Duration::from_millis(100);

pub(crate) fn run(options: &Options) {
    let table = Table::new(
        "Invoices, all open and unpaid",
        &[
            "Invoices",
            "What                  ",
            "Median",
            "Slowest",
            "Target       ",
            "Peak memory",
        ],
    );
    for count in [FEW, options.scale(MANY)] {
        measure(count, options, &table).expect("the API answers");
    }
}

fn measure(count: u32, options: &Options, table: &Table) -> io::Result<()> {
    let node = Bitcoind::start();
    let client = options.client(&[node.address()]);
    client.run(&["add", &Account::new(1).descriptor(Kind::P2wpkh)]).ok();
    client.sync();
    let store = Store::open(&client.datadir()).expect("a wallet");
    let invoices = fill(&store, count);
    let spread = |samples: usize| invoices.iter().step_by(invoices.len().div_ceil(samples));

    let api = Api::start(&client, options);
    client.wait_for_tip(node.mine(1));
    let row = |what: &str, target, times: &[Duration]| {
        let [median, slowest] = [50, 100].map(|percent| *percentile(percent, times));
        let (verdict, memory) = (report::within(target, median), usage::peak_bytes(api.watch.id()));
        let figures = [duration(median), duration(slowest), verdict, size(memory)];
        table.row(&[&[count.to_string(), what.to_owned()], &figures[..]].concat());
    };
    let mut connection = api.connect()?;
    let mut time_each = |what, requests: &mut dyn Iterator<Item = (String, String)>| {
        let mut times = Vec::new();
        for (line, body) in requests {
            let start = Instant::now();
            let answer = api.call(&mut connection, &line, &body)?;
            times.push(start.elapsed());
            assert_eq!(answer.get(0).unwrap_or(&answer)["amount_sat"], PRICE);
        }
        row(what, REQUEST_TARGET, &times);
        io::Result::Ok(())
    };
    let order = |n| json!({ "amount_sat": PRICE, "order": format!("new {n}") }).to_string();
    time_each("Make one", &mut (0..REQUESTS).map(|n| ("POST /invoices".into(), order(n))))?;
    let get = |path: &str, it: &Invoice| (format!("GET /invoices{path}{}", it.id), String::new());
    time_each("Read one", &mut spread(REQUESTS).map(|it| get("/", it)))?;
    time_each("List ten", &mut spread(REQUESTS).skip(1).map(|it| get("?limit=10&after=", it)))?;

    // Each block changes one invoice, while the pages of many others are open too.
    let open = |invoice: &Invoice| api.stream(&format!("{}/events", invoice.checkout_path));
    let _others = spread(OPEN_PAGES).map(open).collect::<io::Result<Vec<_>>>()?;
    let mut events = messages(api.subscribe(store.last_event_id().expect("a readable wallet"))?);
    let (mut until_event, mut until_page) = (Vec::new(), Vec::new());
    // Fewer blocks than it takes to settle.
    for invoice in spread(5) {
        let mut page = messages(open(invoice)?);
        assert_eq!(page.next().expect("a view")["status"], "new");
        let payment = Spend::of(&node.faucet()).pay(&invoice.address.script_pubkey(), PRICE).sign();
        let start = Instant::now();
        node.mine_only([payment]);
        let told = &events.find(|event| event["type"] == "invoice").expect("an event")["invoice"];
        until_event.push(start.elapsed());
        assert_eq!((&told["id"], &told["status"]), (&json!(invoice.id), &json!("processing")));
        assert_eq!(page.next().expect("a view")["confirmations"], 1);
        until_page.push(start.elapsed());
    }
    row("Block, until its event", BLOCK_TARGET, &until_event);
    row("Block, until its page", BLOCK_TARGET, &until_page);
    Ok(())
}

fn messages(stream: impl BufRead) -> impl Iterator<Item = Value> {
    stream.lines().filter_map(|line| {
        serde_json::from_str(line.expect("an open stream").strip_prefix("data: ")?).ok()
    })
}

fn fill(store: &Store, count: u32) -> Vec<Invoice> {
    eprintln!("making {count} invoices");
    let create = |order: u32| {
        let request = InvoiceRequest {
            amount: Amount::from_sat(PRICE),
            expires: Some(Duration::from_hours(24)),
            order: Some(order.to_string()),
            ..InvoiceRequest::default()
        };
        store.create_invoice(&request, unix_time()).expect("an invoice")
    };
    (0..count).map(create).collect()
}
