//! Signing PSBTs here, together with the node's wallet and its `descriptorprocesspsbt`.

use std::fs;

use bitcoin::{Psbt, Sequence};
use bloomlight_node::wallet::keys::SeedFile;
use bloomlight_tests::{Account, Bitcoind, Bloomlight, Key, Output, Payee, branches};
use serde_json::{Value, json};

use crate::psbts::{sign, watching};
use crate::support::hot_wallet::{
    HotWallet, PASSPHRASE, accepted, confirm, paid, receive, script_of,
};

/// The key of the wallet's account, with its origin and paths.
fn own_key(wallet: &HotWallet) -> String {
    let watches: Value = wallet.json(&["list"]);
    watches[0]["target"].as_str().unwrap().split(['(', ')']).nth(1).unwrap().to_owned()
}

fn public(account: u64) -> String {
    format!("{}/<0;1>/*", Account::new(account).tpub())
}

/// `descriptor` with the private key of `account`.
fn private(descriptor: &str, account: u64) -> String {
    let account = Account::new(account);
    descriptor.replace(&account.tpub().to_string(), &account.tprv().to_string())
}

/// Adds `descriptor` as `shared`, and gives it a confirmed coin.
fn add_funded(node: &Bitcoind, light: &Bloomlight, descriptor: &str) {
    light.run(&["add", descriptor, "--gap=20", "--label=shared"]).ok();
    node.mine_payment(&node.derive(descriptor, 1)[0], 500_000);
}

fn export(light: &Bloomlight, options: &[&str]) -> Output {
    let send = [
        "send",
        &Key::stranger().address(),
        "200000sat",
        "--fee-rate=6",
        "--mempool-wait=0s",
        "--psbt=-",
    ];
    light.run(&[&send[..], options].concat())
}

fn sign_here(wallet: &HotWallet, psbt: &str, out: &str) -> Output {
    wallet.spawn_unlocked(&["psbt", "sign", psbt, "--out", out, "--yes"]).finish()
}

fn read(light: &Bloomlight, name: &str) -> Vec<u8> {
    fs::read(light.datadir().with_file_name(name)).unwrap()
}

#[test]
fn a_two_of_three_is_signed_here_and_there_and_combined_here() {
    let node = Bitcoind::start();
    let (wallet, []) = HotWallet::holding(&node, []);
    let descriptor =
        format!("wsh(sortedmulti(2,{},{},{}))", own_key(&wallet), public(1), public(2));
    add_funded(&node, &wallet, &descriptor);
    wallet
        .send("200000sat --watch=shared --fee-rate=6 --mempool-wait=0s")
        .exits_with(2)
        .says("psbt sign");
    wallet.send("200000sat --fee-rate=6").exits_with(1).says("only with --watch");
    let balance: Value = wallet.json(&["balance"]);
    assert_eq!(
        (&balance["confirmed_sat"], &balance["watch_only_sat"]),
        (&json!(0), &json!(500_000))
    );

    let unsigned = export(&wallet, &["--watch=shared"]).ok().stdout;
    wallet.run(&["psbt", "sign", &unsigned, "--out=here.psbt"]).exits_with(2).says("--yes");
    let here = sign_here(&wallet, &unsigned, "here.psbt").says("change").says("0.00200000");
    assert_eq!(here.json::<Value>(), json!({ "signed_inputs": 1, "complete": false }));
    sign_here(&wallet, &unsigned, "here.psbt").exits_with(2).says("exists");
    wallet.run(&["broadcast", "here.psbt"]).exits_with(2).says("not fully");

    let there = sign(&node, unsigned.trim(), &private(&descriptor, 2));
    let combined: Value = wallet.json(&["psbt", "combine", "here.psbt", &there, "--out=both.psbt"]);
    assert_eq!(combined, json!({ "complete": true }));
    let both = Psbt::deserialize(&read(&wallet, "both.psbt")).unwrap().to_string();
    assert_eq!(node.call("finalizepsbt", json!([both]))["complete"], true);
    let shown: Value = wallet.json(&["psbt", "show", "both.psbt"]);
    let fee = node.call("decodepsbt", json!([both]))["fee"].as_f64().unwrap();
    assert_eq!(shown["fee_sat"], (fee * 1e8).round() as u64);

    let sent = accepted(&node, wallet.run(&["--json", "broadcast", &there, "here.psbt"]), 6.0);
    assert_eq!(paid(&sent, &Key::stranger()), 200_000);
    accepted(&node, wallet.run(&["--json", "broadcast", "both.psbt"]), 6.0);
    assert_eq!(node.mempool_ids(), [sent.compute_txid()]);
}

#[test]
fn a_two_of_three_from_the_nodes_wallet_is_signed_here_and_not_paid_again() {
    let node = Bitcoind::builder().arg("-disablewallet=0").start();
    let (wallet, _) = HotWallet::holding(&node, [900_000]);
    let descriptor =
        format!("wsh(sortedmulti(2,{},{},{}))", own_key(&wallet), public(1), public(2));
    node.call("createwallet", json!({ "wallet_name": "cosigner", "blank": true }));
    for (branch, internal) in branches(&private(&descriptor, 1)).iter().zip([false, true]) {
        let checksum = node.call("getdescriptorinfo", json!([branch]))["checksum"].clone();
        let desc = format!("{branch}#{}", checksum.as_str().unwrap());
        let request = json!({ "desc": desc, "timestamp": "now", "active": true, "internal": internal, "range": 9 });
        assert_eq!(node.call("importdescriptors", json!([[request]]))[0]["success"], true);
    }
    add_funded(&node, &wallet, &descriptor);
    wallet.sync();

    let options = json!({ "fee_rate": 6, "change_type": "bech32" });
    let funded = node.call(
        "walletcreatefundedpsbt",
        json!([[], [{ Key::stranger().address(): 0.002 }], 0, options]),
    );
    let there = node.call("walletprocesspsbt", json!([funded["psbt"]]));
    assert_eq!(there["complete"], false);
    sign_here(&wallet, funded["psbt"].as_str().unwrap(), "here.psbt")
        .ok()
        .says("change")
        .says("reserved");
    wallet.send("200000sat --fee-rate=6").exits_with(2).says("--again");
    let there = wallet.file("there.json", there.to_string());
    accepted(&node, wallet.run(&["--json", "broadcast", "here.psbt", &there]), 6.0);
}

#[test]
fn a_wallet_that_never_had_a_peer_signs_for_its_watching_twin() {
    let node = Bitcoind::start();
    let cold = HotWallet::create(&node, Bloomlight::new(&node).without_peers(), &["--taproot"]);
    let online = watching(&node, &format!("tr({})", own_key(&cold)));
    // The payment needs this coin too, whose address the cold wallet has not derived.
    let far: Value = online.json(&["receive", "--skip-to=1200"]);
    node.mine_payment(&script_of(far["address"].as_str().unwrap()), 100_000);
    online.expect(&node.derive(&format!("tr({})", own_key(&cold)), 1201));
    let send = [
        "send",
        &Key::stranger().address(),
        "550000sat",
        "--fee-rate=4",
        "--mempool-wait=0s",
        "--psbt=out.psbt",
    ];
    online.run(&send).ok();

    let carried = cold.file("in.psbt", read(&online, "out.psbt"));
    let shown: Value = cold.json(&["psbt", "show", &carried]);
    let outputs = shown["outputs"].as_array().unwrap();
    let payments = outputs
        .iter()
        .filter(|output| output["change"] == false)
        .map(|output| &output["value_sat"]);
    assert_eq!(Vec::from_iter(payments), [550_000]);
    let signed: Value = sign_here(&cold, &carried, "signed.psbt").json();
    assert_eq!(signed, json!({ "signed_inputs": 2, "complete": true }));

    let carried = online.file("signed.psbt", read(&cold, "signed.psbt"));
    let sent = accepted(&node, online.run(&["--json", "broadcast", &carried]), 4.0);
    assert_eq!(shown["txid"], json!(sent.compute_txid()));
    confirm(&node, &online);
}

#[test]
fn a_recovery_path_is_refused_before_its_timelock_and_spent_after_it() {
    let node = Bitcoind::start();
    let heir = Account::new(2).tpub().fingerprint().to_string();
    let policies = [
        "wsh(or_d(pk(OWNER),and_v(v:pkh(HEIR),older(3))))",
        "tr(OWNER,and_v(v:pk(HEIR),older(3)))",
    ];
    for policy in policies {
        let policy = policy.replace("OWNER", &public(1));
        let (wallet, []) = HotWallet::holding(&node, []);
        let (ours, theirs) =
            (policy.replace("HEIR", &own_key(&wallet)), policy.replace("HEIR", &public(2)));
        let coins = [&ours, &theirs].map(|descriptor| {
            wallet.run(&["add", descriptor, "--gap=20"]).ok();
            format!("--coin={}", node.mine_payment(&node.derive(descriptor, 1)[0], 500_000))
        });
        let opens = node.height() + 1;
        let by_seed =
            || wallet.send(&format!("100000sat --fee-rate=6 --mempool-wait=0s {}", coins[0]));
        let by_heir = || export(&wallet, &["--signer", &heir, &coins[1]]);
        by_seed().exits_with(2).says(&format!("timelocked until block {opens}"));
        node.mine(1);
        by_heir().exits_with(2).says(&format!("timelocked until block {}", opens + 1));
        assert_eq!(accepted(&node, by_seed(), 6.0).input[0].sequence, Sequence::from_height(3));

        node.mine(1);
        let signed = sign(&node, by_heir().ok().says(&heir).stdout.trim(), &private(&theirs, 2));
        let sent = accepted(&node, wallet.run(&["--json", "broadcast", &signed]), 6.0);
        assert_eq!(sent.input[0].sequence, Sequence::from_height(3));
        node.mine(1);
    }
}

#[test]
fn the_words_are_shown_again_under_a_new_passphrase() {
    let node = Bitcoind::start();
    let wallet = HotWallet::create(&node, Bloomlight::new(&node), &[]);
    node.mine_payment(&receive(&wallet), 50_000);
    let new = wallet.file("new", "another\n");
    wallet
        .spawn_unlocked(&["wallet", "change-passphrase", "--new-passphrase-file", &new])
        .finish()
        .ok();
    wallet.spawn_unlocked(&["wallet", "words"]).finish().exits_with(2).says("wrong passphrase");
    let shown: Value = wallet.json(&["wallet", "words", "--passphrase-file", &new]);
    assert_eq!(shown, json!({ "mnemonic": wallet.words, "needs_bip39_passphrase": false }));
    let send = [
        "--json",
        "send",
        &Key::stranger().address(),
        "all",
        "--fee-rate=2",
        "--yes",
        "--passphrase-file",
        &new,
    ];
    accepted(&node, wallet.run(&send), 2.0);
}

#[test]
fn a_seed_file_of_the_first_release_takes_a_new_passphrase_but_has_no_words() {
    let node = Bitcoind::start();
    let light = Bloomlight::new(&node);
    let fixture = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/v0.1.0/data");
    fs::create_dir(light.datadir()).unwrap();
    fs::copy(format!("{fixture}/wallet.seed"), light.datadir().join("wallet.seed")).unwrap();
    let (old, new) = (light.file("old", PASSPHRASE), light.file("new", "another"));
    light
        .run(&[
            "wallet",
            "change-passphrase",
            "--passphrase-file",
            &old,
            "--new-passphrase-file",
            &new,
        ])
        .ok();
    light.run(&["wallet", "words", "--passphrase-file", &new]).exits_with(1).says("not its words");
    let changed = SeedFile::in_directory(light.datadir()).unlock("another").unwrap();
    assert_eq!(changed, SeedFile::in_directory(fixture).unlock(PASSPHRASE).unwrap());
}
