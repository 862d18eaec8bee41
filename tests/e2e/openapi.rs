//! Every route's real answers against the OpenAPI document, in the course of a payment by PSBT.

use std::collections::BTreeSet;

use bitcoin::Txid;
use bloomlight_tests::{Account, Bitcoind, Key, Kind, Payee, Spend, wait_until};
use serde_json::{Value, json};

use crate::psbts::{sign, watching};
use crate::support::api::Api;
use crate::support::schema::validate;
use crate::support::shop::script;

/// A client that holds each request and answer to the document.
struct Checked {
    api: Api,
    document: Value,
    /// The operations that have yet to succeed, as `METHOD /path/{variable}`.
    untried: BTreeSet<String>,
}

impl Checked {
    fn new(api: Api) -> Self {
        let mut served = api.send("GET /openapi.json", &[], "");
        let document: Value = serde_json::from_reader(served.body_mut().as_reader()).unwrap();
        let mut untried = BTreeSet::new();
        for (path, item) in document["paths"].as_object().unwrap() {
            let methods = item.as_object().unwrap().keys();
            untried.extend(methods.map(|method| format!("{} {path}", method.to_uppercase())));
        }
        Self { api, document, untried }
    }

    /// Calls `operation` with `variable` in its path, or else as its query.
    #[track_caller]
    fn call(&mut self, status: u16, operation: &str, variable: &str, body: &Value) -> Value {
        let (method, path) = operation.split_once(' ').unwrap();
        let line = format!("{}{variable}", operation.split('{').next().unwrap());
        let described = &self.document["paths"][path][method.to_lowercase()];
        let check = |part: &Value, kind: &str, value: &Value| {
            let verdict = validate(&self.document, &part["content"][kind]["schema"], value);
            verdict.unwrap_or_else(|why| panic!("{line}: {why}"));
        };
        let sent = if body.is_null() { String::new() } else { body.to_string() };
        let mut response = self.api.send(&line, &[("authorization", &self.api.bearer)], &sent);
        let kind = response.body().mime_type().unwrap().to_owned();
        let text = response.body_mut().read_to_string().unwrap();
        assert_eq!(response.status(), status, "{line}: {text}");
        assert!(status == 200 || !text.contains(" --"), "{line} speaks of a flag: {text}");

        let answer = serde_json::from_str(&text).unwrap_or(text.into());
        let responses = &described["responses"];
        let due = responses.get(status.to_string()).unwrap_or(&responses["default"]);
        assert!(due["description"].is_string(), "OpenAPI demands a description of {line}");
        check(due, &kind, &answer);
        if status == 200 {
            self.untried.remove(operation);
            if !body.is_null() {
                check(&described["requestBody"], "application/json", body);
            }
        }
        answer
    }

    #[track_caller]
    fn ask(&mut self, operation: &str, variable: &str) -> Value {
        self.call(200, operation, variable, &Value::Null)
    }

    #[track_caller]
    fn post(&mut self, operation: &str, body: &Value) -> Value {
        self.call(200, operation, "", body)
    }
}

#[test]
fn a_payment_goes_out_by_psbt_and_every_route_answers_as_documented() {
    let (node, account) = (Bitcoind::start(), Account::new(1));
    let light = watching(&node, &account.descriptor(Kind::P2wpkh));
    let mut api = Checked::new(Api::start(&light));
    let text = |value: &Value| value.as_str().unwrap().to_owned();

    let address = text(&api.post("POST /receive", &json!({ "label": "a" }))["address"]);
    let invoice = api.post("POST /invoices", &json!({ "amount_sat": 9_000, "expires": "5m" }));
    let payer = node.faucet();
    for fee in [500, 1_500] {
        let txid = node.send(&Spend::of(&payer).pay(&script(&invoice), 9_000).fee(fee).sign());
        api.api.watch.event(bloomlight_tests::EventType::Seen, txid);
    }
    assert_eq!(api.ask("GET /invoices/{id}", &text(&invoice["id"]))["status"], "processing");

    let coin = format!("{}:0", text(&api.ask("GET /coins", "")[0]["txid"]));
    let recipient = |sat| json!([{ "address": Key::stranger().address(), "amount_sat": sat }]);
    let payment = json!({ "recipients": recipient(200_000), "fee_rate": 2.5, "label": "rent" });
    api.ask("PUT /frozen/{coin}", &coin);
    assert_eq!(api.call(409, "POST /psbts", "", &payment)["code"], "insufficient_funds");
    api.ask("DELETE /frozen/{coin}", &coin);
    let first = text(&api.post("POST /psbts", &payment)["txid"]);
    assert_eq!(api.call(409, "POST /psbts", "", &payment)["code"], "repeated");
    assert_eq!(api.ask("GET /status", "")["open_psbts"], json!([first]));
    assert_eq!(api.ask("GET /coins", "")[0]["reason"], "reserved");
    api.ask("DELETE /psbts/{txid}", &first);

    let exported = api.post("POST /psbts", &payment);
    let unsigned = api.call(400, "POST /broadcast", "", &json!({ "psbt": exported["psbt"] }));
    assert_eq!(unsigned["code"], "unsigned");
    let private = Kind::P2wpkh.descriptor(&format!("{}/<0;1>/*", account.tprv()));
    let signed = json!({ "psbt": sign(&node, &text(&exported["psbt"]), &private) });
    let sent = api.post("POST /broadcast", &signed);
    assert_eq!((&sent["txid"], &sent["broadcast"]), (&exported["txid"], &json!("accepted")));
    let txid = text(&sent["txid"]);
    assert!(node.mempool_ids().contains(&txid.parse::<Txid>().unwrap()));
    api.call(404, "DELETE /psbts/{txid}", &txid, &Value::Null);
    node.mine(1);
    wait_until("the block", || api.ask("GET /tx/{txid}", &txid)["status"] == "confirmed");
    api.api.wait_for_health(200);

    api.ask("GET /proof/{txid}", &txid);
    api.ask("GET /addresses/{address}", &address);
    api.call(200, "PUT /labels/{reference}", &address, &json!({ "label": "b" }));
    let labels = api.ask("GET /labels", "");
    api.post("POST /labels", &labels);
    for path in ["balance", "history", "addresses", "watches", "invoices", "health", "metrics"] {
        api.ask(&format!("GET /{path}"), "");
    }
    let log = api.ask("GET /events", "?limit=1000");
    let page = api.ask("GET /events", &format!("?limit=2&after={}", log[0]["id"]));
    assert_eq!(page.as_array().unwrap()[..], log.as_array().unwrap()[1..3]);
    let other = Account::new(2).descriptor(Kind::P2wpkh);
    api.post("POST /watches", &json!({ "target": other, "since": "now", "gap": 5, "label": "c" }));
    api.ask("DELETE /watches/{watch}", "c");
    assert_eq!(api.untried, BTreeSet::new());

    let schema = &api.document["components"]["schemas"]["Invoice"];
    for (name, wrong) in [("status", json!("paid")), ("amount_sat", json!("1")), ("x", json!(1))] {
        let mut invoice = invoice.clone();
        invoice[name] = wrong;
        assert!(validate(&api.document, schema, &invoice).is_err(), "a wrong {name} passed");
    }
}
