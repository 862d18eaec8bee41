//! What the checkout page and the dashboard give to whom, without a browser.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use bloomlight_tests::{
    Account, Bitcoind, Chain, Key, Kind, Payee, Peer, ScriptedPeer, Spend, unix_time, wait_until,
};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::{Value, json};

use crate::support::api::Api;
use crate::support::shop::{script, send, shop};

const PATIENCE: Duration = Duration::from_secs(90);

/// A connection on which `path` has been asked for, with these header lines, and answered.
fn ask(api: &Api, path: &str, headers: &str) -> BufReader<TcpStream> {
    let mut stream = TcpStream::connect(api.port.address()).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.write_all(format!("GET {path} HTTP/1.0\r\n{headers}\r\n").as_bytes()).unwrap();
    let (mut reader, mut status) = (BufReader::new(stream), String::new());
    reader.read_line(&mut status).unwrap();
    assert!(status.contains("200 OK"), "{path}: {status}");
    reader
}

/// The lines of a stream, for a limited time: its keep-alives would put off a read timeout for ever.
fn lines(stream: &mut impl BufRead) -> impl Iterator<Item = String> {
    let deadline = Instant::now() + PATIENCE;
    let in_time = move |_: &String| assert!(Instant::now() < deadline, "the stream went on");
    stream.lines().map(Result::unwrap).inspect(in_time)
}

fn next_data(stream: &mut impl BufRead) -> Value {
    let data = lines(stream).find_map(|line| Some(line.strip_prefix("data: ")?.to_owned()));
    serde_json::from_str(&data.expect("an open stream")).unwrap()
}

#[test]
fn a_visitor_sees_one_invoice_and_nothing_else() {
    let node = Bitcoind::start();
    let light = shop(&node, &["--gap", "20"]);
    let api = Api::start(&light);
    let terms = json!({ "amount_sat": 20_000, "order": "private-order", "label": "<b>Tea" });
    let invoice = api.json("POST /invoices", &terms.to_string());
    let (path, id) = (invoice["checkout_path"].as_str().unwrap(), invoice["id"].as_str().unwrap());
    let visit = |path: &str, status: u16| {
        let mut answer = api.send(&format!("GET {path}"), &[], "");
        assert_eq!(answer.status(), status, "{path}");
        (answer.body_mut().read_to_string().unwrap(), answer.headers().clone())
    };
    let (page, headers) = visit(path, 200);
    assert!(
        page.contains(&format!("0.0002 BTC to <code>{}", invoice["address"].as_str().unwrap()))
    );
    assert!(headers["content-security-policy"].to_str().unwrap().starts_with("default-src 'none'"));
    assert_eq!(headers["referrer-policy"], "no-referrer");
    assert_eq!(visit(&format!("{path}/"), 200).0.len(), page.len());
    visit(&path[..path.len() - 1], 404);
    visit(&format!("/pay/{id}"), 404);
    visit(&format!("/pay/{id}/events"), 404);
    for private in ["/dashboard/status", "/dashboard/balances", "/dashboard/filters", "/pay/", "/"]
    {
        visit(private, 401);
    }
    assert_eq!(api.call("GET /", ""), (200, visit("/", 401).0));

    let mut views = ask(&api, &format!("{path}/events"), "");
    let shown = next_data(&mut views).to_string() + &page;
    assert!(!shown.contains("private-order") && !shown.contains(id), "{shown}");
    send(&node, &invoice, 19_999);
    let view = next_data(&mut views);
    assert_eq!(
        [&view["paid_sat"], &view["request"]["amount_sat"]],
        [19_999, 294],
        "no less is relayed"
    );

    node.mine(1);
    let key = Account::new(1).key(Kind::P2wpkh, 0, 1);
    let coin = node.pay(&key, 50_000);
    node.mine(1);
    node.send(&Spend::of(&coin).pay(&Key::stranger(), 40_000).sign());
    node.mine(1);
    light.wait_for_tip(node.tip());
    let points = api.json("GET /dashboard/balances", "");
    let balances = Vec::from_iter(points.as_array().unwrap().iter().map(|it| &it["balance_sat"]));
    assert_eq!(balances, [19_999, 69_999, light.balance().confirmed_sat]);
}

#[test]
fn a_page_asks_for_money_only_while_a_payment_would_be_seen_and_says_why_one_is_gone() {
    let mut node = Bitcoind::builder().arg("-persistmempool=0").start();
    let light = shop(&node, &["--gap", "20"]).with(&["--drop-after", "1s"]);
    let api = Api::start_with(&light, &["--mempool-wait", "0s"]);
    let invoice = api.json("POST /invoices", r#"{"amount_sat": 20000}"#);
    let path = invoice["checkout_path"].as_str().unwrap();
    let mut views = ask(&api, &format!("{path}/events"), "");
    let mut next = || {
        let view = next_data(&mut views);
        json!([view["request"]["amount_sat"], view["loss"]])
    };
    assert_eq!(next(), json!([20_000, null]));

    let coin = node.faucet();
    let pay = |to, sat, fee| node.send(&Spend::of(&coin).pay(&to, sat).fee(fee).sign());
    pay(script(&invoice), 15_000, 1_000);
    assert_eq!(next(), json!([5_000, null]));
    pay(script(&invoice), 14_000, 2_000);
    assert_eq!(next(), json!([6_000, null]), "a bump from the amount cancels nothing");
    pay(Key::stranger().script(), 13_000, 3_000);
    assert_eq!(next(), json!([20_000, "cancelled"]));
    node.mine(1);
    send(&node, &invoice, 5_000);
    assert_eq!(next()[0], 15_000);

    node.stop();
    assert_eq!(next()[0], Value::Null);
    assert!(api.call(&format!("GET {path}"), "").1.contains("do not pay again"));
    node.resume();
    while next() != json!([20_000, "dropped"]) {}
    light.run(&["remove", "1"]).ok().says("will see no payment");
    assert_eq!(next()[0], Value::Null);
}

#[test]
fn after_a_restart_nothing_is_asked_for_or_expired_before_the_mempool_is_read() {
    let mut chain = Chain::funded();
    let peer = ScriptedPeer::serve(&chain);
    let light = shop(&peer, &["--gap", "20"]);
    let create =
        |time| light.json::<Value>(&["invoice", "create", "--amount=9000sat", "--expires", time]);
    let [open, brief] = ["1h", "1s"].map(create);
    wait_until("the deadline", || brief["expires_at"].as_u64() < Some(unix_time().into()));

    // The peer is silent about its mempool so far.
    let api = Api::start_with(&light, &["--mempool-wait", "1h"]);
    light.sync();
    let mut views = ask(&api, &format!("{}/events", open["checkout_path"].as_str().unwrap()), "");
    assert_eq!(next_data(&mut views)["request"], Value::Null);
    peer.relay(&[Spend::of(&chain.faucet()).pay(&script(&brief), 9_000).sign()]);
    assert_eq!(next_data(&mut views)["request"]["amount_sat"], 9_000);
    let mut told = api.events("?after=0", None).filter_map(|event| event.invoice);
    assert_eq!(told.find(|it| it["status"] == "expired").unwrap()["late"], true);
}

#[test]
fn visitors_give_way_to_the_api() {
    /// More than there are connections.
    const VISITORS: usize = 800;
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.current.max(Some(2_048)), ..files })
        .unwrap();
    let node = Bitcoind::start();
    let light = shop(&node, &["--gap", "20"]);
    let api = Api::start(&light);
    let invoice = api.json("POST /invoices", r#"{"amount_sat": 20000}"#);
    let page = format!("{}/events", invoice["checkout_path"].as_str().unwrap());
    let bearer = format!("Authorization: {}\r\n", api.bearer);
    let mut oldest_of_all = ask(&api, "/events", &bearer);
    assert_eq!(next_data(&mut oldest_of_all)["type"], "invoice");

    let mut visitors = Vec::from_iter((0..VISITORS).map(|_| ask(&api, &page, "")));
    assert_eq!(api.json("POST /invoices", r#"{"amount_sat": 30000}"#)["status"], "new");
    // The oldest visitor is dismissed.
    lines(&mut visitors[0]).for_each(drop);
    assert_eq!(next_data(&mut oldest_of_all)["invoice"]["amount_sat"], 30_000);

    let newest = visitors.last_mut().unwrap();
    assert_eq!(next_data(newest)["status"], "new");
    send(&node, &invoice, 20_000);
    assert_eq!(next_data(newest)["status"], "processing");
}
