//! Watching descriptors and extended keys.

use bitcoin::base58;
use bloomlight_tests::{Account, Bitcoind, Bloomlight, Key, Kind, Payee, Spend};
use rand::SeedableRng;
use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use serde_json::{Value, json};

use crate::support::{nowhere, watches, watching_one_key};

const GAP: u32 = 5;

/// Watches a P2WPKH account, and returns 20 of its keys, each as far from the last as [`GAP`] allows.
fn watch_sparse_account(light: &Bloomlight) -> Vec<Key> {
    let account = Account::new(1);
    light.run(&["add", &account.descriptor(Kind::P2wpkh), "--gap", &GAP.to_string()]).ok();
    let keys: Vec<_> = (1..=20).map(|n| account.key(Kind::P2wpkh, 0, n * GAP - 1)).collect();
    light.expect(&keys);
    keys
}

/// Mines one payment to each of `payees`, and requires `light` to find them all in one run.
#[track_caller]
fn assert_finds_payments(light: &Bloomlight, node: &Bitcoind, payees: &[impl Payee]) {
    node.mine_only(payees.iter().map(|payee| Spend::of(&node.faucet()).pay(payee, 9_000).sign()));
    light.expect(payees);
    light.sync();
    light.assert_matches(node);
    assert_eq!(light.coins().len(), payees.len());
}

#[test]
fn the_look_ahead_grows_within_one_shuffled_block() {
    let node = Bitcoind::start();
    let light = Bloomlight::new(&node);
    let mut keys = watch_sparse_account(&light);
    keys.shuffle(&mut StdRng::seed_from_u64(1));
    assert_finds_payments(&light, &node, &keys);
}

#[test]
fn the_look_ahead_grows_from_block_to_block() {
    let node = Bitcoind::start();
    let light = Bloomlight::new(&node);
    let keys = watch_sparse_account(&light);
    for key in &keys {
        node.pay(key, 9_000);
        node.mine(1);
    }
    light.sync();
    light.assert_matches(&node);
    assert_eq!(light.coins().len(), keys.len());
}

#[test]
fn the_look_ahead_is_a_thousand_on_each_branch_by_default() {
    let node = Bitcoind::start();
    let (light, account) = (Bloomlight::new(&node), Account::new(1));
    light.run(&["add", &account.descriptor(Kind::P2wpkh)]).ok();
    let keys = [(0, 999), (0, 1_999), (1, 999)]
        .map(|(branch, index)| account.key(Kind::P2wpkh, branch, index));
    assert_finds_payments(&light, &node, &keys);

    let change = light.events().into_iter().flat_map(|event| event.outputs).filter(|o| o.change);
    assert_eq!(change.map(|output| output.address).collect::<Vec<_>>(), [Some(keys[2].address())]);
}

#[test]
fn exported_descriptors_watch_the_addresses_that_the_node_derives() {
    let node = Bitcoind::start();
    let light = Bloomlight::new(&node);
    let templates = [
        "pkh([d34db33f/44'/1'/0']@a/0/*)",
        "sh(wpkh([d34db33f/49h/1h/0h]@a/1/*))",
        "wpkh([D34DB33F/84h/1'/0h]@a/<0;1>/*)",
        "wpkh(@a/*)",
        "tr([d34db33f/86h/1h/0h]@a/<0;1>/*)",
        "tr(@a/0/*,{pk(@b/0/*),pk(@b/1/*)})",
        "wsh(multi(1,@a/0/*,@b/0/*))",
        "wsh(sortedmulti(2,[00000001/48h/1h/0h/2h]@a/<0;1>/*,[00000002/48h/1h/0h/2h]@b/<0;1>/*))",
        "sh(wsh(sortedmulti(1,@a/0/*,@b/0/*)))",
        "sh(multi(2,@a/0/*,@b/0/*))",
    ];
    let mut tpubs = (0..).map(|seed| Account::new(seed).tpub().to_string());
    let mut scripts = Vec::new();
    for (template, checksum) in templates.iter().flat_map(|t| [(t, false), (t, true)]) {
        let bare =
            template.replace("@a", &tpubs.next().unwrap()).replace("@b", &tpubs.next().unwrap());
        scripts.extend(node.derive(&bare, 2));
        let descriptor = if checksum { node.with_checksum(&bare) } else { bare };
        light.run(&["add", &descriptor, "--gap", "2"]).ok();
    }
    assert_finds_payments(&light, &node, &scripts);
}

#[test]
fn a_list_exported_by_listdescriptors_is_watched() {
    let node = Bitcoind::start();
    let (light, account) = (Bloomlight::new(&node), Account::new(1));
    let entry = |branch: u32| {
        let desc = node.with_checksum(&format!("tr({}/{branch}/*)", account.tpub()));
        json!({
            "desc": desc, "timestamp": 1_700_000_000, "active": true, "internal": branch == 1,
            "range": [0, 999], "next": 0, "next_index": 0,
        })
    };
    let export: Value = json!({ "wallet_name": "shop", "descriptors": [entry(0), entry(1)] });
    let file = light.file("descriptors.json", format!("{export:#}"));
    light.run(&["add", "--file", &file, "--gap", "5"]).ok();
    assert_finds_payments(&light, &node, &[0, 1].map(|branch| account.key(Kind::P2tr, branch, 3)));
}

#[test]
fn a_bare_tpub_watches_every_single_key_type_and_says_so() {
    let node = Bitcoind::start();
    let (light, account) = (Bloomlight::new(&node), Account::new(1));
    let added = light.run(&["add", &account.tpub().to_string(), "--gap", "3"]).ok();
    let shown = added.stdout + &added.stderr;

    let kinds = [Kind::P2pkh, Kind::P2shP2wpkh, Kind::P2wpkh, Kind::P2tr];
    for kind in kinds {
        assert!(shown.contains(&account.key(kind, 0, 0).address()), "no {kind:?} in {shown}");
    }
    let keys = kinds.map(|kind| [0, 1].map(|branch| account.key(kind, branch, 2)));
    assert_finds_payments(&light, &node, keys.as_flattened());
}

#[test]
fn an_unusable_descriptor_is_refused_with_its_cause() {
    const MAINNET_XPUB_VERSION: [u8; 4] = [0x04, 0x88, 0xb2, 0x1e];
    let (light, _) = watching_one_key(&nowhere());
    let before = watches(&light);
    let account = Account::new(1);
    let (tpub, tprv) = (account.tpub(), account.tprv().to_string());
    let xpub = base58::encode_check(&[&MAINNET_XPUB_VERSION, &tpub.encode()[4..]].concat());

    for (descriptor, cause) in [
        (format!("wpkh({tpub}/0h/*)"), "hardened"),
        (format!("wpkh({tpub}/0/*')"), "hardened"),
        (format!("wpkh({tpub}/0/*)#qqqqqqqq"), "checksum"),
        (format!("wpkh({xpub}/0/*)"), "mainnet"),
        (format!("wpkh({tprv}/0/*)"), "private key"),
        ("raw(6a0101)".to_owned(), "OP_RETURN"),
    ] {
        let output = light.run(&["add", &descriptor]).exits_with(2).says(cause);
        assert!(!(output.stdout + &output.stderr).contains(&tprv[20..40]), "a secret was echoed");
    }
    assert_eq!(watches(&light), before);
}
