//! Saying afterwards whom a payment went to and why, and waiting for one transaction.

use bitcoin::Amount;
use bloomlight_tests::{Account, Bitcoind, Bloomlight, Key, Payee, Process, Spend};
use serde_json::{Value, json};

use crate::psbts;
use crate::support::hot_wallet::{HotWallet, Sent, accepted, inputs};
use crate::support::watching_one_key;

fn sat(btc: &Value) -> u64 {
    Amount::from_btc(btc.as_f64().unwrap()).unwrap().to_sat()
}

#[test]
fn a_payment_keeps_its_fee_recipients_and_labels_through_a_bump_and_a_reset() {
    let node = Bitcoind::start();
    let (wallet, [frozen, free]) = HotWallet::holding(&node, [900_000, 400_000]);
    let short_coin = format!("{}:{}", &frozen.txid.to_string()[..10], frozen.vout);
    wallet.run(&["freeze", &short_coin]).ok();
    wallet
        .send(&format!("1000sat --fee-rate 2 --coin {short_coin}"))
        .exits_with(2)
        .says("unfreeze");

    let payee = Key::segwit(7).address();
    let uri = format!("bitcoin:{payee}?amount=0.001&label=%3DAlice%1B%5B2J&message=Order%2012");
    let original =
        accepted(&node, wallet.send(&format!("50000sat {uri} --fee-rate 2 --label rent")), 2.0);
    let bump = accepted(
        &node,
        wallet
            .spawn_unlocked(&[
                "bump",
                "--yes",
                &original.compute_txid().to_string()[..10],
                "--fee-rate=6",
            ])
            .finish(),
        6.0,
    );
    assert_eq!(inputs(&bump), [free]);
    let (txid, block) = (bump.compute_txid().to_string(), node.mine(1));
    wallet.run(&["rescan", "--reset"]).ok();

    let truth = node.call("getblock", json!([block, 2]))["tx"][1].clone();
    let ours: Value = wallet.json(&["tx", &txid[..8]]);
    assert_eq!((&ours["txid"], &ours["label"]), (&truth["txid"], &json!("rent")));
    assert_eq!((&ours["fee_sat"], &ours["raw"]), (&json!(sat(&truth["fee"])), &truth["hex"]));
    let recipients = ours["recipients"].as_array().unwrap();
    assert_eq!(recipients.len(), 2);
    for recipient in recipients {
        let output = &truth["vout"][recipient["vout"].as_u64().unwrap() as usize];
        assert_eq!(recipient["address"], output["scriptPubKey"]["address"]);
        assert_eq!(recipient["value_sat"], sat(&output["value"]));
        assert_eq!(recipient["message"] == "Order 12", recipient["address"] == payee);
    }

    let csv = wallet.run(&["history", "--csv"]).ok().stdout;
    let sum = |kind: &str| -> i64 {
        let rows = csv.lines().skip(1).map(|line| Vec::from_iter(line.split(',')));
        rows.filter(|row| row[11].contains(kind)).map(|row| row[4].parse::<i64>().unwrap()).sum()
    };
    let expected = [wallet.balance().confirmed_sat, -150_000, -sat(&truth["fee"]).cast_signed()];
    assert_eq!([sum(""), sum("sent"), sum("fee")], expected, "{csv}");
    assert!(csv.contains(r",'=Alice\u{1b}[2J,"), "{csv}");

    let mut screen = String::new();
    for args in
        [&["history"][..], &["tx", &txid], &["coins"], &["addresses"], &["events"], &["balance"]]
    {
        let mut command = wallet.command(args);
        command.env("COLUMNS", "80");
        screen += &Process::spawn(command, b"").finish().ok().stdout;
    }
    assert!(screen.lines().all(|line| line.chars().count() <= 80), "{screen}");
    assert!(
        screen.contains(&payee) && screen.contains("frozen") && !screen.contains('\x1b'),
        "{screen}"
    );

    // The words and the label file bring all of it back.
    let file = wallet.file("labels.jsonl", wallet.run(&["labels", "export"]).ok().stdout);
    let (restored, _) = HotWallet::restore(Bloomlight::new(&node), &wallet.words, &[]);
    restored.run(&["labels", "import", &file]).ok();
    restored.sync();
    let theirs: Value = restored.json(&["tx", &txid]);
    ["label", "fee_sat", "recipients", "inputs"]
        .iter()
        .for_each(|it| assert_eq!(theirs[it], ours[it]));
    assert_eq!(restored.json::<Value>(&["coins"]), wallet.json::<Value>(&["coins"]));
}

#[test]
fn history_shows_a_payment_to_ourselves_as_neither_gain_nor_loss() {
    let node = Bitcoind::start();
    let (wallet, _) = HotWallet::holding(&node, [900_000]);
    let receive: Value = wallet.json(&["receive"]);
    let own = receive["address"].as_str().unwrap();
    accepted(&node, wallet.send(&format!("1000sat {own} 70000sat --fee-rate 2")), 2.0);
    let history = wallet.run(&["history"]).ok().stdout;
    assert!(history.contains(&format!("(0.00070000)  to {own}")), "{history}");
}

#[test]
fn a_label_follows_a_psbt_whose_id_changes_when_it_is_signed() {
    let (node, account) = (Bitcoind::start(), Account::new(1));
    let descriptor = |key: String| format!("sh(wpkh({key}/<0;1>/*))");
    let light = psbts::watching(&node, &descriptor(account.tpub().to_string()));
    let payee = Key::stranger().address();
    let send = [
        "send",
        &payee,
        "9000sat",
        "--fee-rate=2",
        "--label=rent",
        "--psbt=-",
        "--mempool-wait=0s",
    ];
    let exported: Sent = light.json(&send);
    let signed =
        psbts::sign(&node, &exported.psbt.unwrap(), &descriptor(account.tprv().to_string()));
    let sent: Sent = light.json(&["broadcast", "--mempool-wait=0s", &light.file("signed", signed)]);

    assert_ne!(sent.txid, exported.txid);
    assert_eq!(light.json::<Value>(&["tx", &sent.txid.to_string()])["label"], "rent");
}

#[test]
fn a_wait_for_a_transaction_ends_at_its_depth_or_once_a_block_rules_it_out() {
    let node = Bitcoind::start();
    let (light, key) = watching_one_key(&node);
    let _watch = light.watch();
    let payment = Spend::of(&node.faucet()).pay(&key, 10_000);
    let (original, bump) = (payment.clone().sign(), payment.fee(9_000).sign());
    let wait = |txid: &str, depth| light.spawn(&["--json", "wait", txid, "--confirmations", depth]);

    let first = node.send(&original).to_string();
    assert_eq!(wait(&first, "0").finish().json::<Value>()["status"], "pending");
    let (lost, deep) = (wait(&first[..8], "1"), wait(&bump.compute_txid().to_string(), "2"));
    let second = node.send(&bump).to_string();
    light.run(&["wait", &second, "--timeout", "1"]).exits_with(124);

    node.mine(1);
    lost.finish().exits_with(1).says(r#""code":"replaced""#).says(&second);
    node.mine(1);
    assert_eq!(deep.finish().json::<Value>()["confirmations"], 2);
}
