//! The HTTP API, over real sockets.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use bloomlight_tests::EventType::{Confirmed, Seen};
use bloomlight_tests::{
    Account, Bitcoind, Bloomlight, Key, Kind, Payee, Peer, Port, Spend, wait_for, wait_until,
};
use serde_json::{Value, json};

use crate::support::api::Api;
use crate::support::watching_one_key;

/// A whole list, read two at a time. The `keys` of an entry make up the next `after`.
fn read_pages(api: &Api, list: &str, keys: &[&str]) -> Vec<Value> {
    let (mut whole, mut after) = (Vec::new(), String::new());
    loop {
        let page = api.json(&format!("GET /{list}?limit=2{after}"), "");
        let page = page.as_array().unwrap();
        let Some(last) = page.last() else { return whole };
        let name = |entry: &Value| {
            Vec::from_iter(keys.iter().map(|key| entry[key].to_string().replace('"', ""))).join(":")
        };
        assert!(page.iter().skip(1).all(|entry| name(entry) == name(last)), "{page:?}");
        assert!(!whole.contains(last), "{last} came twice");
        after = format!("&after={}", name(last));
        whole.extend_from_slice(page);
    }
}

#[test]
fn a_shop_adds_a_descriptor_takes_an_address_and_reads_what_the_commands_print() {
    let node = Bitcoind::start();
    let (light, _) = watching_one_key(&node);
    let (mut api, account) = (Api::start(&light), Account::new(1));
    let watch = json!({ "target": account.descriptor(Kind::P2wpkh), "label": "shop", "gap": 20 });
    assert_eq!(api.json("POST /watches", &watch.to_string())[0]["new"], true);
    let (status, invoice) = wait_for("the scan", || {
        Some(api.call("POST /receive", r#"{"label": "order 7"}"#)).filter(|answer| answer.0 != 409)
    });
    let key = account.key(Kind::P2wpkh, 0, 0);
    assert!(status == 200 && invoice.contains(&key.address()), "{invoice}");

    let txid = (0..5).map(|n| node.pay(&key, 10_000 + n).txid()).last().unwrap();
    light.wait_for_tip(node.mine(1));
    assert_eq!(api.watch.event(Confirmed, txid).outputs[0].label.as_deref(), Some("order 7"));
    api.wait_for_health(200);
    assert_eq!(api.json("GET /balance?watch=shop", "")["confirmed_sat"], 50_010);
    assert_eq!(api.json("GET /status", "")["best_block"], json!(node.tip()));
    assert_eq!(api.json("GET /coins", ""), light.json::<Value>(&["coins"]));
    assert_eq!(api.json("GET /watches", ""), light.json::<Value>(&["list"]));
    let proof = api.json(&format!("GET /proof/{txid}"), "");
    assert_eq!(node.call("verifytxoutproof", json!([proof["proof"]])), json!([txid]));

    assert_eq!(read_pages(&api, "history", &["txid"]), light.json::<Vec<Value>>(&["history"]));

    let (id, address) = (&txid.to_string()[..8], key.address());
    api.json(&format!("PUT /labels/{id}"), r#"{"label": "tea"}"#);
    let details = api.json(&format!("GET /tx/{id}"), "");
    assert_eq!((&details["label"], &details), (&json!("tea"), &light.json(&["tx", id])));
    api.json(&format!("PUT /frozen/{id}:{}", details["outputs"][0]["vout"]), "");
    let labels = api.json("GET /labels", "");
    api.json(&format!("DELETE /frozen/{id}:{}", details["outputs"][0]["vout"]), "");
    assert_eq!(api.json("POST /labels", &labels.to_string())["frozen"], 1);
    let report = api.json(&format!("GET /addresses/{address}"), "");
    assert_eq!(
        (&report["received_sat"], &report),
        (&json!(50_010), &light.json(&["address", &address]))
    );
    assert_eq!(api.json("GET /addresses", ""), json!([report]));
    assert_eq!(api.json("GET /history?to=2010-01-01", ""), json!([]));

    api.json("DELETE /watches/shop", "");
    assert_eq!(api.json("GET /balance", "")["confirmed_sat"], 0);
}

#[test]
fn coins_addresses_and_labels_come_in_pages() {
    let node = Bitcoind::start();
    let (light, keys) = (Bloomlight::new(&node), Vec::from_iter((0..101).map(Key::segwit)));
    light.add_all(&keys);
    let payment = keys.iter().fold(Spend::of(&node.faucet()), |spend, key| spend.pay(key, 1_000));
    let payment = payment.sign();
    node.mine_only([payment.clone()]);
    node.mine_payment(&keys[7], 2_000);
    let api = Api::start(&light);

    let label = |kind, reference: String, origin: &str| json!({ "type": kind, "ref": reference, "origin": origin, "label": "a" });
    let mut records = Vec::from_iter(keys.iter().map(|key| label("addr", key.address(), "")));
    let coin = |vout| format!("{}:{vout}", payment.compute_txid());
    records.extend(["a", "b", "c"].map(|origin| label("output", coin(0), origin)));
    records.extend([label("input", coin(0), ""), label("output", coin(1), "")]);
    api.json("POST /labels", &json!(records).to_string());

    let exported = light.run(&["labels", "export"]).ok().stdout;
    let exported = exported.lines().map(|line| serde_json::from_str(line).unwrap());
    let [coins, addresses] = ["coins", "addresses"].map(|list| light.json::<Vec<Value>>(&[list]));
    for (list, keys, whole, length, by_default) in [
        ("coins", &["txid", "vout"][..], coins.clone(), 102, 102),
        ("addresses", &["address"], addresses, 101, 100),
        ("labels", &["type", "ref"], exported.collect(), 106, 100),
    ] {
        assert_eq!(whole.len(), length);
        assert_eq!(read_pages(&api, list, keys), whole);
        assert_eq!(api.json(&format!("GET /{list}"), ""), json!(whole[..by_default]));
        for bad in ["limit=0", "limit=1001", "after=nonsense"] {
            assert_eq!(api.call(&format!("GET /{list}?{bad}"), "").0, 400, "{list}?{bad}");
        }
    }

    // An empty page would pass for the end of the list.
    let (txid, address) = ("0".repeat(64), Key::stranger().address());
    let pages = [("coins", format!("{txid}:0")), ("history", txid), ("addresses", address.clone())];
    let answers = pages.map(|(list, after)| {
        let (status, text) = api.call(&format!("GET /{list}?after={after}"), "");
        (status, text.contains("store_unknown_cursor"))
    });
    assert_eq!(answers, [(404, true); 3]);
    // Labels are sorted by their cursor, so one that is gone still has its place.
    let rest = api.json(&format!("GET /labels?limit=1000&after=addr:{address}"), "");
    assert_eq!(rest.as_array().unwrap().last().unwrap()["ref"], coin(1));

    light.wait_for_tip(node.mine_only([keys[0].coin(&payment).sweep()]));
    let after_spent = api.json(&format!("GET /coins?limit=1&after={}", coin(0)), "");
    assert_eq!(after_spent[0]["address"], coins[1]["address"]);
}

#[test]
fn bad_requests_are_refused_and_change_nothing() {
    let node = Bitcoind::start();
    let (light, _) = watching_one_key(&node);
    let api = Api::start(&light);
    let mode = fs::metadata(light.datadir().join("api.token")).unwrap().permissions().mode();
    assert_eq!(mode & 0o777, 0o600);
    let watches = api.json("GET /watches", "");

    let (short, long) = (&api.bearer[..api.bearer.len() - 1], format!("{}0", api.bearer));
    for line in
        ["GET /balance", "GET /events", "GET /invoices", "GET /metrics", "DELETE /watches/1"]
    {
        assert_eq!(api.send(line, &[], "").status(), 401, "{line}");
        for wrong in ["Bearer", short, &long] {
            assert_eq!(api.send(line, &[("authorization", wrong)], "").status(), 401, "{line}");
        }
    }

    let oversized = " ".repeat((1 << 20) + 1);
    let unknown_proof = format!("GET /proof/{}", "0".repeat(64));
    for (line, body, expected) in [
        ("POST /watches", oversized.as_str(), 413),
        ("POST /watches", "{", 400),
        ("POST /watches", r#"{"target": "no address"}"#, 400),
        ("POST /receive", "{}", 400),
        ("GET /history?limit=1001", "", 400),
        ("GET /balance?wach=1", "", 400),
        ("GET /proof/12", "", 400),
        ("GET /history?from=yesterday", "", 400),
        ("POST /labels", "{}", 400),
        ("GET /tx/abcd", "", 404),
        ("GET /balance?watch=nobody", "", 404),
        ("DELETE /watches/nobody", "", 404),
        (&unknown_proof, "", 404),
        ("POST /send", "{}", 404),
        ("GET /events?after=9000000000000000", "", 409),
    ] {
        let (status, text) = api.call(line, body);
        assert_eq!(status, expected, "{line}: {text}");
        let failure: Value = serde_json::from_str(&text).unwrap();
        assert!(failure["error"].is_string() && failure["code"].is_string(), "{text}");
        assert_eq!(failure["code"] == "unknown_watch", line.ends_with("nobody"), "{text}");
    }
    let padding = "x".repeat(40 << 10);
    let padded = [("authorization", api.bearer.as_str()), ("padding", &padding)];
    assert_eq!(api.send("GET /status", &padded, "").status(), 431);

    assert_eq!(api.json("GET /watches", ""), watches);
    assert!(!api.watch.terminate().ok().stderr.contains(&api.bearer["Bearer ".len()..]));
}

#[test]
fn the_event_stream_is_live_and_resumes_after_a_restart() {
    let node = Bitcoind::start();
    let (light, key) = watching_one_key(&node);
    let api = Api::start(&light);
    let mut live = api.events("", None);
    let txid = node.pay(&key, 50_000).txid();
    let seen = live.next().unwrap();
    assert_eq!((seen.kind, seen.txid), (Seen, txid));
    api.watch.terminate().ok();

    node.mine(1);
    let api = Api::start(&light);
    // A browser reconnects to its first URL, so the header must win.
    let mut resumed = api.events("?after=0", Some(&seen.id.to_string()));
    let missed = resumed.next().unwrap();
    node.pay(&key, 60_000);
    let events = [seen, missed, resumed.next().unwrap()];
    assert_eq!(light.events(), events);
    assert_eq!(Vec::from_iter(api.events("", None).take(3)), events);
    let query = format!("?after={}", events[1].id);
    assert_eq!(api.events(&query, None).next().as_ref(), Some(&events[2]));
}

#[test]
fn health_and_metrics_follow_the_node() {
    let mut node = Bitcoind::start();
    let (light, key) = watching_one_key(&node);
    node.pay(&key, 50_000);
    node.mine(1);
    let api = Api::start(&light);
    let assert_metrics = |expected: &[&str]| {
        let (_, text) = api.call("GET /metrics", "");
        for metric in expected {
            assert!(text.contains(&format!("\nbloomlight_{metric}\n")), "no {metric} in {text}");
        }
    };
    assert_metrics(&["height 103", "synced 1", "peers 1", "confirmed_sat 50000", "events_total 1"]);

    node.stop();
    api.wait_for_health(503);
    assert_metrics(&["peers 0", "confirmed_sat 50000"]);
    node.resume();
    api.wait_for_health(200);
}

#[test]
fn the_token_can_come_from_a_file_and_health_needs_none() {
    let port = Port::reserve();
    let (light, _) = watching_one_key(&port);
    let listen = Port::reserve();
    let address = listen.address().to_string();
    let watch =
        |file: &str| light.spawn(&["watch", "--listen", &address, "--api-token-file", file]);
    for bad in ["short", "a token of\ntwo lines"] {
        watch(&light.file("bad", bad)).finish().exits_with(2).says("--api-token-file");
    }
    let mut watch = watch(&light.file("token", "a-token-from-a-file\n"));
    watch.wait_until_it_says("listening on");
    let api = Api { watch, port: listen, bearer: "Bearer a-token-from-a-file".into() };
    assert!(!light.datadir().join("api.token").exists());

    let peer = port.address().to_string();
    wait_until("the peer to be blamed", || api.call("GET /health", "").1.contains(&peer));
    let mut public = api.send("GET /health", &[], "");
    let body: Value = serde_json::from_reader(public.body_mut().as_reader()).unwrap();
    let due = json!({ "healthy": false, "synced": false, "peers": 0 });
    assert_eq!((public.status().as_u16(), body), (503, due));
    assert_eq!(api.send("GET /health", &[("authorization", "Bearer no")], "").status(), 401);
}
