//! Labels and freezes: what they attach to, what they outlast, and BIP329.

use bitcoin::{Network, OutPoint, Transaction};
use bloomlight_wallet::input::{LabelFileError, PaymentUri, Reference, parse_labels};
use bloomlight_wallet::keys::AccountKind::Bip84;
use bloomlight_wallet::spend::{Hindrance, Notes, Payment, SpendError};
use bloomlight_wallet::{AddOptions, Imported, Labels, LookupError, Scope, WatchError};
use serde_json::{Value, json};

use crate::history::{address_of, entry};
use crate::rig::{Rig, STRANGER, address, foreign, output, pay, script};
use crate::spending::{accept, assert_refused, bump, payment, rate, seed, send, sweep, wallet};

fn label(rig: &Rig, reference: impl std::fmt::Display, text: &str) -> Result<(), LookupError> {
    let reference = Reference::parse(&reference.to_string(), Network::Regtest).unwrap();
    Labels::new(rig.store()).set(&reference, text).map(drop)
}

fn freeze(rig: &Rig, coins: &[OutPoint], is_frozen: bool) -> Result<(), LookupError> {
    let coins = Vec::from_iter(coins.iter().map(|&coin| coin.into()));
    Labels::new(rig.store()).set_frozen(&coins, is_frozen).map(drop)
}

fn import(rig: &Rig, records: &[Value]) -> Imported {
    let file: String = records.iter().map(|record| format!("{record}\n")).collect();
    Labels::new(rig.store()).import(&parse_labels(&file, Network::Regtest).unwrap()).unwrap()
}

fn export(rig: &Rig) -> Vec<Value> {
    Labels::new(rig.store()).export().unwrap().iter().map(|record| json!(record)).collect()
}

fn coins(rig: &Rig) -> Vec<(OutPoint, Option<Hindrance>)> {
    let coins = rig.store().coins(&Scope::All).unwrap().into_iter();
    coins.map(|coin| (OutPoint::new(coin.txid, coin.vout), coin.hindrance)).collect()
}

#[test]
fn the_nearest_label_is_shown_and_an_empty_one_removes_it() {
    let mut rig = Rig::watching(&[1]);
    let funding = pay(&[foreign(0)], &[(1, 500)]);
    rig.mine(&[&funding]);
    let shown = |rig: &Rig| {
        let coin = rig.store().coins(&Scope::All).unwrap().remove(0);
        [entry(rig, &funding).label, coin.label].map(Option::unwrap_or_default)
    };
    label(&rig, address_of(1), "address").unwrap();
    assert_eq!(shown(&rig), ["address", "address"]);
    label(&rig, output(&funding, 0), "coin").unwrap();
    label(&rig, &funding.compute_txid().to_string()[..6], "payment").unwrap();
    assert_eq!(shown(&rig), ["payment", "coin"]);
    label(&rig, funding.compute_txid(), "").unwrap();
    label(&rig, output(&funding, 0), "").unwrap();
    assert_eq!((shown(&rig), export(&rig).len()), (["address"; 2].map(String::from), 1));

    rig.news();
    rig.relay(&pay(&[foreign(1)], &[(1, 7)]));
    assert_eq!(rig.news()[0].outputs[0].label.as_deref(), Some("address"));

    assert_refused!(label(&rig, foreign(5).txid, "typo"), LookupError::UnknownTransaction);
    assert_refused!(label(&rig, output(&funding, 1), "typo"), LookupError::UnknownCoin(_));
    let long = label(&rig, address_of(1), &"x".repeat(501));
    assert_refused!(long, LookupError::Watch(WatchError::LabelTooLong));
}

#[test]
fn a_frozen_coin_is_not_spent_even_by_name_or_by_a_bump() {
    let mut rig = wallet(Bip84, &[90_000, 30_000]);
    let [large, small] = [0, 1].map(|place| coins(&rig)[place].0);
    assert_refused!(freeze(&rig, &[small, foreign(9)], true), LookupError::UnknownCoin(_));
    freeze(&rig, &[large], true).unwrap();
    assert_eq!(coins(&rig), [(large, Some(Hindrance::Frozen)), (small, None)]);

    assert_refused!(rig.payer().prepare(payment(50_000, 2)), SpendError::InsufficientFunds { .. });
    let named = rig.payer().prepare(Payment { coins: vec![large], ..payment(1_000, 2) });
    assert_refused!(named, SpendError::Unspendable { why: Hindrance::Frozen, .. });
    let all = rig.payer().prepare(sweep(2)).unwrap();
    assert!(all.draft().inputs().map(|(coin, _)| coin).eq([small]));

    let sent = send(&mut rig, payment(29_000, 2));
    let dear = |rig: &Rig| rig.prepare_bump(sent.compute_txid(), rate(50).into());
    assert_refused!(dear(&rig), SpendError::InsufficientFunds { .. });
    freeze(&rig, &[large], false).unwrap();
    let prepared = dear(&rig).unwrap();
    // A freeze also stops what was planned before it.
    freeze(&rig, &[large], true).unwrap();
    let commit = rig.payer().commit_signed(&prepared, &seed(""), 0);
    assert_refused!(commit, SpendError::InsufficientFunds { .. });
}

#[test]
fn labels_and_freezes_outlast_a_reorg_a_rescan_and_their_watch() {
    let mut rig = Rig::watching(&[1]);
    let funding = pay(&[foreign(0)], &[(1, 500)]);
    rig.mine(&[&funding]);
    label(&rig, funding.compute_txid(), "gift").unwrap();
    freeze(&rig, &[output(&funding, 0)], true).unwrap();

    rig.reorg(0);
    rig.mine(&[&funding]);
    rig.rescan();
    rig.catch_up();
    rig.remove(rig.store().newest_watch().unwrap());
    assert_eq!(coins(&rig), []);
    rig.add_one(&address(&script(1)), &AddOptions::default());
    rig.catch_up();
    assert_eq!(entry(&rig, &funding).label.as_deref(), Some("gift"));
    assert_eq!(coins(&rig), [(output(&funding, 0), Some(Hindrance::Frozen))]);
}

#[test]
fn what_is_known_about_a_payment_follows_its_bump() {
    let mut rig = wallet(Bip84, &[100_000]);
    let uri = format!("bitcoin:{}?label=Alice&message=Order%2012", address_of(STRANGER));
    let requests = vec![PaymentUri::parse(&uri, Network::Regtest).unwrap()];
    let notes = Notes { label: Some("rent".into()), requests: requests.clone() };
    let original = send(&mut rig, Payment { notes, ..payment(20_000, 2) });
    accept(&mut rig, &original);
    freeze(&rig, &[coins(&rig)[0].0], true).unwrap();
    let bumped = bump(&mut rig, &original, 9);
    rig.mine(&[&bumped]);

    let said = |rig: &Rig, payment: &Transaction| {
        let mut entry = entry(rig, payment);
        let payee = entry.recipients.remove(0);
        [entry.label, payee.label, payee.message].map(Option::unwrap_or_default)
    };
    assert_eq!(said(&rig, &bumped), ["rent", "Alice", "Order 12"]);
    let [(change, Some(Hindrance::Frozen))] = coins(&rig)[..] else { panic!("the change thawed") };

    // A URI does not rename an address, and its message stands in for a label.
    freeze(&rig, &[change], false).unwrap();
    label(&rig, address_of(STRANGER), "landlord").unwrap();
    let next =
        send(&mut rig, Payment { notes: Notes { label: None, requests }, ..payment(30_000, 2) });
    assert_eq!(said(&rig, &next), ["Order 12", "landlord", "Order 12"]);
}

#[test]
fn a_round_trip_loses_nothing() {
    let (txid, coin) = (foreign(0).txid, foreign(0).to_string());
    let records = [
        json!({"type": "addr", "ref": address_of(1), "label": "店 \"a\"\n=1", "heights": []}),
        json!({"type": "input", "ref": coin, "label": "in"}),
        json!({"type": "later", "ref": "anything", "label": "new"}),
        json!({"type": "output", "ref": coin, "spendable": false, "fmv": {"USD": 12.5}}),
        json!({"type": "output", "ref": foreign(0).txid.to_string() + ":1", "spendable": true}),
        json!({"type": "tx", "ref": txid, "label": "in", "origin": "wpkh([0badf00d/84'/0'/1'])"}),
        json!({"type": "tx", "ref": txid, "label": "out", "origin": "wpkh([0badf00d/84'/0'/0'])"}),
    ];
    let rig = Rig::new();
    assert_eq!(import(&rig, &records).frozen, 1);
    assert_eq!(export(&rig), records);
    assert_eq!(import(&rig, &records), Imported { records: 7, unused: 2, ..Imported::default() });
    assert_eq!(export(&rig), records);
}

#[test]
fn accounts_that_share_a_coin_keep_their_records_and_the_last_word_on_it_counts() {
    let rig = Rig::new();
    let record = |account: &str, spendable: bool| json!({"type": "output", "ref": foreign(0), "origin": account, "spendable": spendable});
    import(&rig, &[record("b", true), record("a", true)]);
    assert_eq!(export(&rig), [record("b", true), record("a", true)]);
    import(&rig, &[record("b", false)]);
    assert_eq!(import(&rig, &[record("a", true)]).unfrozen, 1);
    assert_eq!(export(&rig), [record("b", true), record("a", true)]);
}

#[test]
fn an_import_changes_only_what_it_states() {
    let mut rig = Rig::new();
    let named = AddOptions { label: Some("shop".into()), ..AddOptions::default() };
    rig.add_one(&address(&script(1)), &named);
    rig.catch_up();
    let funding = pay(&[foreign(0)], &[(1, 500)]);
    rig.mine(&[&funding]);
    let coin = output(&funding, 0);
    label(&rig, coin, "old").unwrap();
    freeze(&rig, &[coin], true).unwrap();
    let before = export(&rig);
    assert_eq!(before[0], json!({"type": "addr", "ref": address_of(1), "label": "shop"}));

    import(&rig, &[json!({"type": "output", "ref": coin, "label": ""})]);
    assert_eq!(export(&rig), before);
    let renamed = json!({"type": "output", "ref": coin, "label": "new", "origin": "tr([0badf00d])", "spendable": true});
    let imported = import(&rig, std::slice::from_ref(&renamed));
    assert_eq!(imported, Imported { records: 1, unused: 0, replaced: 1, frozen: 0, unfrozen: 1 });
    assert_eq!(export(&rig)[1..], [renamed]);
}

#[test]
fn a_label_file_is_read_however_it_is_laid_out_or_refused_by_its_line() {
    let parse =
        |text: &str| parse_labels(&text.replace('@', &foreign(0).to_string()), Network::Regtest);
    let plain = r#"{"type":"output","ref":"@","label":"12","spendable":false}"#;
    let untidy = "\u{feff}[\r\n{\"Type\": \"Output\",\r\n \"ref\": \" @\", \"LABEL\": 12, \"spendable\": \"False\"},\r\n]";
    assert_eq!(parse(untidy).unwrap(), parse(plain).unwrap());

    let long = format!(r#"{{"type":"output","ref":"@","note":"{}"}}"#, "x".repeat(70_000));
    for (line, cause) in [
        (r#"{"type":"output","ref":"@""#, "not a whole JSON object"),
        (r#"{"@":"as Electrum exports it"}"#, "only BIP329"),
        (r#"{"type":"tx","ref":"@"}"#, "not a transaction id"),
        (r#"{"type":"output","ref":"@","spendable":"no"}"#, "true or false"),
        (r#"{"type":"input","ref":"@","spendable":false}"#, "only an output"),
        (r#"{"type":"addr","ref":"bc1qw508d6qejxtdg4y5r3zarvary0c5xw7kv8f3t4"}"#, "mainnet"),
        (
            r#"{"type":"pubkey","ref":"cMahea7zqjxrtgAbB7LSGbcQUr1uX1ojuat9jZodMN87JcbXMTcA"}"#,
            "private key",
        ),
        (&long, "at most"),
    ] {
        let error = parse(&format!("{plain}\n\n{line}\n")).unwrap_err().to_string();
        assert!(error.starts_with("line 3: ") && error.contains(cause), "{error}");
    }
    assert_eq!(
        parse_labels(&" ".repeat(33 << 20), Network::Regtest),
        Err(LabelFileError::TooLarge)
    );
}
