//! Spending without keys: the node plays the signing device.

use std::fs;

use bitcoin::Psbt;
use bloomlight_tests::{Account, Bitcoind, Bloomlight, Key, Kind, Payee, Spend, branches};
use serde_json::{Value, json};

use crate::support::hot_wallet::{Sent, accepted, confirm, paid};

/// Watches `descriptor`, whose first address has a confirmed coin.
pub(crate) fn watching(node: &Bitcoind, descriptor: &str) -> Bloomlight {
    let light = Bloomlight::new(node);
    light.run(&["add", descriptor, "--gap", "20"]).ok();
    let scripts = node.derive(descriptor, 10);
    light.expect(&scripts);
    node.mine_payment(&scripts[0], 500_000);
    light
}

/// Has the node add the signatures of the private keys in `descriptor`, and nothing else.
pub(crate) fn sign(node: &Bitcoind, psbt: &str, descriptor: &str) -> String {
    let ranged = |desc| json!({ "desc": desc, "range": 9 });
    let params = json!({
        "psbt": psbt,
        "descriptors": Vec::from_iter(branches(descriptor).into_iter().map(ranged)),
        "finalize": false,
    });
    node.call("descriptorprocesspsbt", params)["psbt"].as_str().unwrap().to_owned()
}

/// The 2-of-3 descriptor, with the private key of `signer`.
fn multisig(signer: Option<u64>) -> String {
    let keys = [1, 2, 3].map(|n| match Account::new(n) {
        account if signer == Some(n) => format!("{}/<0;1>/*", account.tprv()),
        account => format!("{}/<0;1>/*", account.tpub()),
    });
    format!("wsh(sortedmulti(2,{}))", keys.join(","))
}

#[test]
fn a_two_of_three_payment_and_its_bumps_are_signed_elsewhere_and_broadcast_here() {
    let node = Bitcoind::start();
    let light = watching(&node, &multisig(None));
    let stranger = Key::stranger().address();
    let send = ["send", &stranger, "200000sat", "--fee-rate", "5", "--mempool-wait=0s"];
    light.run(&[&send[..], &["--yes"]].concat()).exits_with(2).says("--psbt");

    let path = light.datadir().with_file_name("unsigned.psbt");
    let exported: Sent = light.json(&[&send[..], &["--psbt", "unsigned.psbt"]].concat());
    let unsigned = Psbt::deserialize(&fs::read(path).unwrap()).unwrap();
    assert_eq!((exported.broadcast, exported.psbt), (None, Some(unsigned.to_string())));
    assert!(unsigned.inputs[0].non_witness_utxo.is_some());
    assert_eq!(light.json::<Value>(&["status"])["open_psbts"], json!([exported.txid]));
    light.run(&[&send[..], &["--psbt", "-"]].concat()).exits_with(2).says("--again");
    light.run(&[&send[..], &["--psbt", "-", "--again"]].concat()).exits_with(1).says("reserved");

    let broadcast = |contents: &[u8]| {
        light.run(&["--json", "broadcast", "--mempool-wait=0s", &light.file("tx", contents)])
    };
    let half = sign(&node, &unsigned.to_string(), &multisig(Some(1)));
    broadcast(half.as_bytes()).exits_with(2).says("not fully");
    let whole = sign(&node, &half, &multisig(Some(3)));
    let mut latest = accepted(&node, broadcast(whole.as_bytes()), 5.0);
    assert_eq!(latest.compute_txid(), exported.txid);

    for rate in [9, 14] {
        let (txid, option) = (latest.compute_txid().to_string(), format!("--fee-rate={rate}"));
        let bump = light.run(&["bump", &txid, &option, "--psbt", "-"]).ok().stdout;
        let signed = sign(&node, &sign(&node, bump.trim(), &multisig(Some(2))), &multisig(Some(3)));
        let binary = signed.parse::<Psbt>().unwrap().serialize();
        latest = accepted(&node, broadcast(&binary), rate.into());
        // The first file is still lying around.
        broadcast(whole.as_bytes()).exits_with(1).says("replaced");
    }
    assert_eq!(paid(&latest, &Key::stranger()), 200_000);
    assert_eq!(node.mempool_ids(), [latest.compute_txid()]);
    confirm(&node, &light);
    assert_eq!(light.json::<Value>(&["status"])["open_psbts"], Value::Null);
}

#[test]
fn every_kind_of_descriptor_gives_a_psbt_that_the_node_can_sign() {
    let node = Bitcoind::start();
    let account = Account::new(1);
    let started = Kind::ALL.map(|kind| {
        let light = watching(&node, &account.descriptor(kind));
        let send = [
            "send",
            &Key::stranger().address(),
            "0.001btc",
            "--fee-rate=7",
            "--psbt=-",
            "--mempool-wait=0s",
        ];
        let unsigned = light.run(&send).ok().stdout;
        let private = kind.descriptor(&format!("{}/<0;1>/*", account.tprv()));
        let file = light.file("signed", sign(&node, unsigned.trim(), &private));
        (light.spawn(&["--json", "broadcast", "--mempool-wait=0s", &file]), light)
    });
    let lights = started.map(|(broadcast, light)| {
        accepted(&node, broadcast.finish(), 7.0);
        light
    });
    lights.iter().for_each(|light| confirm(&node, light));
}

#[test]
fn an_abandoned_payment_is_not_repeated_from_other_coins() {
    let node = Bitcoind::start();
    let light = watching(&node, &Account::new(1).descriptor(Kind::P2wpkh));
    let (second, stranger) = (Account::new(2), Key::stranger().address());
    light.run(&["add", &second.descriptor(Kind::P2wpkh), "--gap=20", "--label=savings"]).ok();
    let saved = node.mine_payment(&second.key(Kind::P2wpkh, 0, 0), 300_000);
    let export = |to: &str, source: &str| {
        light.run(&[
            "--json",
            "send",
            to,
            "20000sat",
            "--fee-rate=2",
            "--psbt=-",
            "--mempool-wait=0s",
            source,
        ])
    };

    let lost: Sent = export(&stranger, "--watch=1").json();
    light.run(&["abandon", &lost.txid.to_string()]).ok();
    for source in ["--watch=savings", &format!("--coin={saved}")] {
        export(&stranger, source).exits_with(2).says("could still confirm");
    }
    export(&Key::segwit(9).address(), "--watch=savings").ok();
}

#[test]
fn a_signed_file_is_held_to_what_was_paid_elsewhere_since_its_export() {
    let node = Bitcoind::start();
    let (account, payee) = (Account::new(1), Key::stranger());
    let light = watching(&node, &account.descriptor(Kind::P2wpkh));
    let send = ["send", &payee.address(), "50000sat", "--fee-rate=9", "--psbt=-"];
    let unsigned = light.run(&[&send[..], &["--mempool-wait=0s"]].concat()).ok().stdout;
    let private = Kind::P2wpkh.descriptor(&format!("{}/<0;1>/*", account.tprv()));
    let file = light.file("signed", sign(&node, unsigned.trim(), &private));

    let key = account.key(Kind::P2wpkh, 0, 7);
    let coin = node.pay(&key, 80_000);
    node.mine(1);
    let twin = node.send(&Spend::of(&coin).pay(&payee, 50_000).rest_to(&key)).to_string();
    light.run(&["broadcast", &file]).exits_with(2).says(&twin);
    node.mine(1);
    light.run(&["broadcast", &file, "--mempool-wait=0s"]).exits_with(2).says(&twin);
    accepted(
        &node,
        light.run(&["--json", "broadcast", &file, "--again", "--mempool-wait=0s"]),
        9.0,
    );
}
