//! `backup` and `restore`.

use std::collections::{BTreeMap, HashSet};
use std::fmt::Display;
use std::fs;
use std::os::unix::fs::PermissionsExt as _;
use std::path::Path;

use bitcoin::Transaction;
use bloomlight_tests::{Bitcoind, Bloomlight, Coin, Key, Spend, TxStatus, unix_time, wait_until};
use serde_json::{Value, json};

use crate::support::api::Api;
use crate::support::hot_wallet::{HotWallet, Sent, queued, receive};
use crate::support::nowhere;
use crate::support::shop::{script, send, shop};

fn beside(light: &Bloomlight, name: &str) -> String {
    light.datadir().with_file_name(name).display().to_string()
}

fn invoice(api: &Api, order: impl Display) -> Value {
    let terms = json!({ "amount_sat": 10_000, "order": format!("{order}") });
    api.json("POST /invoices", &terms.to_string())
}

#[test]
fn a_shop_that_loses_its_directory_ends_every_order_right_and_repeats_no_address() {
    let node = Bitcoind::start();
    let light = shop(&node, &[]);
    let api = Api::start(&light);
    let orders = ["before", "after", "meanwhile", "half", "pending", "never"];
    let saved = orders.map(|order| invoice(&api, order));
    let pay = |invoice: &Value, sat| node.mine_payment(&script(invoice), sat);
    pay(&saved[0], 10_000);
    pay(&saved[3], 4_000);
    light.wait_for_tip(node.tip());
    let file = beside(&light, "shop.backup");
    let summary: Value = light.json(&["backup", &file]);
    assert_eq!((&summary["invoices"], &summary["restore_gap"]), (&json!(6), &Value::Null));

    // The backup knows nothing of these, and only the first is paid.
    let unsaved = Vec::from_iter((0..15).map(|order| invoice(&api, order)));
    pay(&saved[1], 10_000);
    light.wait_for_tip(node.tip());
    let (last_handled, bearer) = (light.events().last().unwrap().id, api.bearer.clone());
    api.watch.kill();
    fs::remove_dir_all(light.datadir()).unwrap();
    pay(&saved[2], 10_000);
    pay(&saved[3], 6_000);
    pay(&unsaved[0], 10_000);
    node.mine(1);
    send(&node, &saved[4], 10_000);

    light.run(&["restore", &file]).ok();
    let restored_events = light.events().len();
    light.run(&["invoice", "create", "--amount", "10000sat"]).exits_with(1).says("run `sync`");
    light.run(&["receive"]).exits_with(1).says("run `sync`");
    let api = Api::start(&light);
    assert_eq!(api.bearer, bearer, "the shop's token still works");
    wait_until("the mempool", || invoice(&api, "pending")["status"] == "processing");
    let now = orders.map(|order| invoice(&api, order));
    let statuses = now.each_ref().map(|it| it["status"].as_str().unwrap());
    assert_eq!(statuses, ["settled", "settled", "settled", "settled", "processing", "new"]);
    assert!(
        now.iter().zip(&saved).all(|(now, then)| now["checkout_path"] == then["checkout_path"])
    );
    let lost = format!("GET /addresses/{}", unsaved[0]["address"].as_str().unwrap());
    assert_eq!(api.json(&lost, "")["received_sat"], 10_000);
    assert_eq!(light.balance().confirmed_sat, 50_000);

    let later = Vec::from_iter((100..115).map(|order| invoice(&api, order)));
    let mut addresses = HashSet::new();
    for invoice in saved.iter().chain(&unsaved).chain(&later) {
        assert!(addresses.insert(script(invoice)), "given twice: {invoice}");
    }
    assert!(light.events()[restored_events..].iter().all(|event| event.id > last_handled));
}

/// An invoice whose payment was relayed before its deadline, which is only seconds away, and the payer's coin.
fn paid_just_in_time(node: &Bitcoind, api: &Api, order: &str) -> (Value, Coin) {
    let attempt = |seconds: u64| {
        let terms = json!({ "amount_sat": 10_000, "order": format!("{order} {seconds}"), "expires": seconds });
        let made = api.json("POST /invoices", &terms.to_string());
        let coin = node.faucet();
        node.send(&Spend::of(&coin).pay(&script(&made), 10_000).sign());
        let now = || api.json(&format!("GET /invoices/{}", made["id"].as_str().unwrap()), "");
        wait_until("the payment", || now()["pending_sat"] == 10_000);
        Some(now()).filter(|it| it["status"] == "processing").zip(Some(coin))
    };
    [2, 8, 32].into_iter().find_map(attempt).expect("a payment in time")
}

/// Asserts that `now` is the same invoice as `then`, under a newer event.
#[track_caller]
fn assert_told_again(mut now: Value, then: &Value) {
    assert!(now["event_id"].as_u64() > then["event_id"].as_u64());
    now["event_id"] = then["event_id"].clone();
    assert_eq!(&now, then);
}

#[test]
fn a_log_of_events_brings_back_later_orders_and_when_they_were_paid() {
    let node = Bitcoind::builder().compact_filters().start();
    let light = shop(&node, &["--gap", "20"]);
    let api = Api::start(&light);
    let (saved, file) = (invoice(&api, "saved"), beside(&light, "shop.backup"));
    light.run(&["backup", &file]).ok();
    // More go unpaid than the restore's look-ahead or its margin would cover.
    let unpaid = Vec::from_iter((0..60).map(|order| invoice(&api, order)));
    let [(slow, _), (stuck, _), (cancelled, coin)] =
        ["slow", "stuck", "cancelled"].map(|order| paid_just_in_time(&node, &api, order));
    let brief = api.json("POST /invoices", r#"{"amount_sat": 10000, "expires": 1}"#);
    let log = light.run(&["events", "--json"]).ok().stdout;
    let log = [log.as_bytes(), b"{\"label\": \"Gr\xc3"].concat();
    api.watch.kill();
    fs::remove_dir_all(light.datadir()).unwrap();

    let deadline =
        [&slow, &stuck, &cancelled, &brief].map(|it| it["expires_at"].as_u64()).into_iter().max();
    wait_until("the deadlines", || deadline.flatten() < Some(unix_time().into()));
    send(&node, &unpaid[59], 10_000);
    let sent = |invoice: &Value| {
        let pays =
            |it: &Transaction| it.output.iter().any(|out| out.script_pubkey == script(invoice));
        node.mempool().into_iter().find(pays).unwrap()
    };
    let cancelling = Spend::of(&coin).pay(&Key::stranger(), 10_000).sign();
    node.mine_only([sent(&slow), sent(&unpaid[59]), cancelling]);
    node.mine_only([]);

    light.run(&["restore", &file]).ok().says("invoice import");
    let import = light.run(&["invoice", "import", "--json", &light.file("log", log)]).ok();
    assert_eq!(import.says("is not whole JSON").json::<Value>()["known"], 1);
    light.sync();
    let now =
        |then: &Value| light.json::<Value>(&["invoice", "show", then["id"].as_str().unwrap()]);
    let orders = [&saved, &unpaid[0], &unpaid[59], &slow, &stuck, &brief];
    let due = ["new", "new", "settled", "settled", "processing", "expired"];
    assert_eq!(orders.map(|it| now(it)["status"].clone()), due);
    // Compact filters show no mempool, and a node that has just started may still be loading its own.
    let compact = light.spawn(&["watch", "--scan", "compact", "--drop-after", "0s"]);
    wait_until("the watch", || light.status().peers > 0);
    light.wait_for_tip(node.mine_only([]));
    assert_eq!(now(&cancelled)["status"], "processing");
    compact.kill();
    light.run(&["sync", "--scan", "auto", "--mempool-wait", "0s"]).ok();
    assert_eq!(now(&cancelled)["status"], "processing");
    let _watch = light.spawn(&["watch", "--drop-after", "1s"]);
    wait_until("the mempool", || now(&cancelled)["status"] == "expired");
    assert_told_again(now(&stuck), &stuck);
    let told = light.events().into_iter().filter_map(|event| event.invoice);
    let mut told = told.filter(|it| it["id"] == slow["id"] || it["id"] == stuck["id"]);
    assert!(told.all(|it| it["status"] == "processing" || it["status"] == "settled"));

    let create = |order| {
        light.json::<Value>(&["invoice", "create", "--amount", "10000sat", "--order", order])
    };
    assert_told_again(create("0"), &unpaid[0]);
    let next = script(&create("next"));
    assert!(unpaid.iter().chain(orders).all(|it| script(it) != next));
}

#[test]
fn a_restore_sends_no_payment_that_the_network_lacks() {
    let mut node = Bitcoind::builder().arg("-persistmempool=0").start();
    let (mut wallet, _) = HotWallet::holding(&node, [500_000, 500_000]);
    let evicted = wallet.send("20000sat --fee-rate 2").json::<Sent>().txid;
    wallet.switch_to(&nowhere());
    let unsent = queued(wallet.send("30000sat --fee-rate 2"));
    let file = beside(&wallet, "backup");
    wallet.run(&["backup", &file]).ok();
    node.restart();

    // The original may have abandoned both by now.
    let copy = Bloomlight::new(&node);
    let restored: Value = copy.json(&["restore", &file]);
    assert_eq!(copy.status_of(evicted), Some(TxStatus::Pending));
    copy.sync();
    assert!(node.mempool_ids().is_empty());
    assert_eq!(restored["abandoned"], json!([unsent]));
    assert_eq!([evicted, unsent].map(|it| copy.status_of(it)), [Some(TxStatus::Dropped); 2]);
}

#[test]
fn a_restore_sends_no_payment_to_a_node_that_cannot_be_asked_for_it() {
    let node = Bitcoind::start();
    let (wallet, _) = HotWallet::holding(&node, [500_000, 500_000]);
    let blind = Bitcoind::builder().empty().without_bloom_filters().compact_filters().start();
    blind.submit(&node.chain());
    blind.wait_for_indexes();
    wallet.send("20000sat --fee-rate 2").ok();
    let file = beside(&wallet, "backup");
    wallet.run(&["backup", &file]).ok();

    let copy = Bloomlight::new(&blind);
    copy.run(&["restore", &file]).ok();
    let _watch = copy.watch();
    for _ in 0..2 {
        copy.wait_for_tip(blind.mine_only([]));
    }
    assert_eq!(blind.mempool_ids(), []);
}

#[test]
fn a_backup_from_before_the_first_invoice_repeats_no_address_in_an_invoice() {
    let node = Bitcoind::start();
    let (light, copy) = (shop(&node, &[]), Bloomlight::new(&node));
    let file = beside(&light, "backup");
    let config = light.file("config.toml", "api-token-file = 'own.token'");
    let saved = light.run(&["backup", &file, "--config", &config]).ok();
    let api = Api::start(&light);
    let lost = Vec::from_iter((0..15).map(|order| script(&invoice(&api, order))));

    copy.run(&["restore", &file]).ok();
    copy.sync();
    receive(&copy);
    assert!(!lost.contains(&script(&copy.json(&["invoice", "create", "--amount", "10000sat"]))));
    saved.says("own.token is not in the backup");
}

fn contents(directory: &Path) -> BTreeMap<String, Vec<u8>> {
    let files = fs::read_dir(directory).into_iter().flatten().map(Result::unwrap);
    files.map(|it| (it.file_name().into_string().unwrap(), fs::read(it.path()).unwrap())).collect()
}

#[test]
fn no_slip_overwrites_anything_and_the_keys_come_back() {
    let node = Bitcoind::start();
    let (light, other) = (Bloomlight::new(&node), Bloomlight::new(&node));
    let (file, passphrase) = (beside(&light, "backup"), light.file("passphrase", "open sesame"));
    light.run(&["backup", &file]).exits_with(1).says("no wallet");
    let created: Value = light.json(&["wallet", "create", "--passphrase-file", &passphrase]);
    light.run(&["receive", "--skip-to", "1001"]).ok();
    assert!(light.run(&["backup", &file]).ok().stdout.contains("needs --gap 2000"));
    assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o077, 0);

    let (bytes, before) = (fs::read(&file).unwrap(), contents(&light.datadir()));
    let own = |name| light.datadir().join(name).display().to_string();
    light.run(&["backup", &file]).exits_with(2).says("exists");
    light.run(&["backup", &own("wallet.sqlite-journal")]).exits_with(2).says("lost with it");
    fs::create_dir(own("backups")).unwrap();
    light.run(&["backup", &own("backups/first")]).exits_with(2).says("lost with it");
    fs::remove_dir(own("backups")).unwrap();
    light.run(&["backup", &own("")]).exits_with(2).says("is a folder");
    light.run(&["restore", &file]).exits_with(2).says("never replaces");
    assert!((fs::read(&file).unwrap(), contents(&light.datadir())) == (bytes.clone(), before));

    let mut flipped = bytes.clone();
    flipped[bytes.len() / 2] ^= 1;
    for damaged in [&flipped, &bytes[..bytes.len() - 1], &bytes[..25]] {
        other.run(&["restore", &other.file("damaged", damaged)]).exits_with(2).says("damaged");
    }
    other.run(&["restore", &own("wallet.seed")]).exits_with(2).says("wallet restore");
    other.run(&["restore", &file, "--network", "signet"]).exits_with(2).says("is for regtest");
    assert!(!other.datadir().exists());

    fs::create_dir(other.datadir()).unwrap();
    fs::write(other.datadir().join("wallet.seed"), "other keys").unwrap();
    let before = contents(&other.datadir());
    other.run(&["restore", &file]).exits_with(2).says("wallet.seed exists");
    assert_eq!(contents(&other.datadir()), before);

    // As if an earlier restore had been cut off.
    fs::copy(own("wallet.seed"), other.datadir().join("wallet.seed")).unwrap();
    other.run(&["restore", &file]).ok();
    let third = Bloomlight::new(&node);
    third.run(&["restore", &file]).ok();
    let words: Value = third.json(&["wallet", "words", "--passphrase-file", &passphrase]);
    assert_eq!(words["mnemonic"], created["mnemonic"]);
}
