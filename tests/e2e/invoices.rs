//! Invoices, paid through a real node.

use bloomlight_tests::{Bitcoind, Key, Payee, Spend, unix_time, wait_until};
use serde_json::{Value, json};

use crate::support::api::Api;
use crate::support::shop::{script, send, shop};

fn outline(invoice: &Value) -> String {
    let fields =
        ["order", "status", "received_sat", "pending_sat"].map(|it| invoice[it].to_string());
    fields.join(" ").replace('"', "") + if invoice["late"] == true { " late" } else { "" }
}

#[test]
fn invoices_follow_parts_bumps_cancellations_reorgs_and_the_clock() {
    let node = Bitcoind::start();
    let light = shop(&node, &["--gap", "20"]);
    let api = Api::start(&light);
    let mut events = api.events("", None).filter_map(|event| event.invoice);
    let mut expect = |due: &[&str]| {
        assert_eq!(Vec::from_iter(events.by_ref().take(due.len()).map(|it| outline(&it))), due);
    };
    let create = |body: Value| api.json("POST /invoices", &body.to_string());
    let first = create(json!({ "amount_sat": 20_000, "order": 1, "label": "Tea" }));
    let second: Value = light.json(&["invoice", "create", "--amount", "30000sat", "--order", "2"]);
    assert_eq!(create(json!({ "amount_sat": 30_000, "order": "2" })), second);
    let (status, refusal) = api.call("POST /invoices", r#"{"amount_sat": 999, "order": "2"}"#);
    assert!(status == 409 && refusal.contains("order_conflict"), "{refusal}");
    expect(&["1 new 0 0", "2 new 0 0"]);

    let (one, two) = (script(&first), script(&second));
    let part = Spend::of(&node.faucet()).pay(&one, 5_000).sign();
    node.send(&part);
    expect(&["1 new 0 5000"]);
    let coin = node.faucet();
    let batch = |fee| Spend::of(&coin).pay(&one, 15_000).pay(&two, 31_000).fee(fee).sign();
    for fee in [1_000, 2_000] {
        node.send(&batch(fee));
        expect(&["1 processing 0 20000", "2 processing 0 31000"]);
    }
    let cancelling = Spend::of(&coin).pay(&one, 15_000).fee(3_000).sign();
    node.send(&cancelling);
    expect(&["1 processing 0 20000", "2 new 0 0"]);
    node.mine(1);
    expect(&["1 processing 20000 0"]);
    node.mine(1);
    expect(&["1 settled 20000 0"]);
    let path = format!("GET /invoices/{}", first["id"].as_str().unwrap());
    assert_eq!(api.json(&path, ""), light.json::<Value>(&["invoice", "show", "--order", "1"]));
    assert_eq!(api.json("GET /invoices?order=1", ""), api.json("GET /invoices?status=settled", ""));
    assert_eq!(api.json("GET /invoices", ""), light.json::<Value>(&["invoice", "list"]));
    node.reorg(2, []);
    expect(&["1 processing 0 20000"]);

    let third = create(json!({ "amount_sat": 10_000, "order": 3, "expires": 1 }));
    expect(&["3 new 0 0", "3 expired 0 0"]);
    send(&node, &third, 10_000);
    expect(&["3 expired 0 10000 late"]);
}

#[test]
fn payments_made_while_nothing_ran_are_judged_by_their_blocks() {
    let start = unix_time() - 600;
    let node = Bitcoind::builder().arg(format!("-mocktime={start}")).start();
    let light = shop(&node, &["--gap", "20"]);
    let [timely, late, unpaid] = ["timely", "late", "unpaid"].map(|order| {
        let terms = ["--amount", "10000sat", "--expires", "1s", "--order", order];
        light.json::<Value>(&[&["invoice", "create"], &terms[..]].concat())
    });
    node.mine_payment(&script(&timely), 10_000);
    wait_until("the deadline", || unpaid["expires_at"].as_u64() < Some(unix_time().into()));
    node.call("setmocktime", json!([0]));
    node.mine_payment(&script(&late), 10_000);
    light.run(&["invoice", "show", "--order", "timely"]).ok().says("stays `new`");

    light.sync();
    let listed: Vec<Value> = light.json(&["invoice", "list"]);
    let due = ["unpaid expired 0 0", "late expired 10000 0 late", "timely settled 10000 0"];
    assert_eq!(Vec::from_iter(listed.iter().map(outline)), due);
    let told = light.events().into_iter().filter_map(|event| event.invoice);
    assert!(told.filter(|it| it["order"] == "timely").all(|it| it["status"] != "expired"));
}

#[test]
fn a_sync_that_listens_to_a_silent_mempool_expires_an_invoice() {
    let node = Bitcoind::start();
    let light = shop(&node, &["--gap", "20"]);
    let made: Value = light.json(&["invoice", "create", "--amount=9000sat", "--expires=1s"]);
    wait_until("the deadline", || made["expires_at"].as_u64() < Some(unix_time().into()));
    light.run(&["sync", "--mempool-wait", "2s"]).ok();
    assert_eq!(light.json::<Value>(&["invoice", "list"])[0]["status"], "expired");
}

#[test]
fn new_watches_do_not_put_off_an_expiry() {
    let node = Bitcoind::start();
    let light = shop(&node, &["--gap", "20"]);
    light.run(&["invoice", "create", "--amount=9000sat", "--expires=1s"]).ok();
    let api = Api::start_with(&light, &["--mempool-wait", "3s"]);
    let mut keys = (1..).map(Key::segwit);
    wait_until("the first to expire", || {
        // The mempool is listed again for each, and the node stays silent.
        light.run(&["add", &keys.next().unwrap().address(), "--since", "now"]).ok();
        api.json("GET /invoices?status=expired", "") != json!([])
    });
}
