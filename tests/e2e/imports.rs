//! Wallets that come from elsewhere: their coins are found, and can be spent.

use std::fs;

use bitcoin::bip32::{DerivationPath, Xpriv, Xpub};
use bitcoin::hex::FromHex;
use bitcoin::secp256k1::Secp256k1;
use bitcoin::{Network, ScriptBuf};
use bloomlight_tests::{Account, Bitcoind, Bloomlight, Key, Kind, Payee};
use serde_json::{Value, json};

use crate::support::hot_wallet::{HotWallet, PASSPHRASE, Sent, accepted, confirm, receive};
use crate::support::watches;

/// Valid as Electrum's segwit words and as BIP39's, with the BIP32 seed that each gives.
const TWOFOLD: &str = "dust hammer erase equal common close illegal nest oval curtain energy input";
const AS_ELECTRUM: &str = "bfdd803610300d21e857a9ed0a1e7da262408b1de3bf945b1deba9d7f6424a7f\
                           1e2d1947ce22ef142683e86b50ccc6db4b15347f4f474d921c8618e1190b6cf3";
const AS_BIP39: &str = "3d6a60065ee9f5c65ba73b2bccc3be2c438ed48e99f9e55140d59145c0111b65\
                        6e5360b19234056b494103940655405456e9cf74b807c3b0f97887c1bc0b44ae";
/// Electrum's legacy words, and their seed under the passphrase "Café au lait".
const LEGACY: &str = "unaware bitter leg fury course biology forum old stumble offer empty notable";
const LEGACY_SEED: &str = "85ff6a388275eb7222f643bc9551b6e12e64ddf52d22ce0587cefc8f843fc68e\
                           49fcce9f31b62a4c6b78221bdc37dcadfc5f9eb28aeb151218c14c9fd652be02";

fn master(seed: &str) -> Xpriv {
    Xpriv::new_master(Network::Regtest, &Vec::from_hex(seed).unwrap()).unwrap()
}

/// The script of a descriptor without a wildcard, as the node derives it.
fn script(node: &Bitcoind, descriptor: &str) -> ScriptBuf {
    let addresses = node.call("deriveaddresses", json!([node.with_checksum(descriptor)]));
    crate::support::hot_wallet::script_of(addresses[0].as_str().unwrap())
}

/// Mines a payment to each of `descriptors` in turn, which `light` is to find.
fn pay_each(node: &Bitcoind, light: &Bloomlight, descriptors: &[String]) {
    for script in descriptors.iter().map(|descriptor| script(node, descriptor)) {
        light.expect([&script]);
        node.mine_payment(&script, 50_000);
    }
}

fn sweep(node: &Bitcoind, wallet: &HotWallet, coins: usize) {
    wallet.sync();
    wallet.assert_matches(node);
    let sent = accepted(node, wallet.send("all --fee-rate 2 --mempool-wait 0s"), 2.0);
    assert_eq!(sent.input.len(), coins);
}

#[test]
fn words_that_pass_as_electrums_and_as_bip39_give_the_coins_of_both() {
    let node = Bitcoind::start();
    let (light, electrum, bip39) = (Bloomlight::new(&node), master(AS_ELECTRUM), master(AS_BIP39));
    let paid = [format!("{electrum}/0h/1/4"), format!("{bip39}/84h/1h/0h/0/0")];
    pay_each(&node, &light, &paid.map(|key| format!("wpkh({key})")));
    let (wallet, restored) = HotWallet::restore(light, TWOFOLD, &[]);
    sweep(&node, &wallet, 2);
    restored.says("both Electrum and BIP39");
    assert_eq!(receive(&wallet), script(&node, &format!("wpkh({electrum}/0h/0/0)")));
}

#[test]
fn a_seed_file_and_its_passphrase_restore_what_needed_more_than_words() {
    let node = Bitcoind::start();
    let first = Bloomlight::new(&node);
    let extra = first.file("extra", "Café au lait");
    let (first, _) = HotWallet::restore(first, LEGACY, &["--bip39-passphrase-file", &extra]);
    let backup = first.datadir().join("wallet.seed");

    let [named, copied] = [(); 2].map(|()| Bloomlight::new(&node));
    let coin = script(&node, &format!("pkh({}/0/2)", master(LEGACY_SEED)));
    node.mine_payment(&coin, 50_000);
    fs::create_dir_all(copied.datadir()).unwrap();
    fs::copy(&backup, copied.datadir().join("wallet.seed")).unwrap();
    let passphrase = first.file("right", PASSPHRASE);
    let restore = ["wallet", "restore", "--passphrase-file", &passphrase];
    named.run(&[&restore[..], &["--seed-file", backup.to_str().unwrap()]].concat()).ok();
    copied.run(&restore).ok();
    copied.sync();
    assert_eq!(copied.balance().confirmed_sat, 50_000);

    let to = Key::stranger().address();
    let send = ["send", &to, "all", "--yes", "--json", "--fee-rate=2", "--mempool-wait=0s"];
    accepted(&node, named.run(&[&send[..], &restore[2..]].concat()), 2.0);
}

#[test]
fn a_restore_goes_on_to_each_account_that_follows_a_used_one() {
    let node = Bitcoind::start();
    let (light, master) = (Bloomlight::new(&node), master(AS_BIP39));
    // The later accounts are paid first, so each is found only by going back.
    let paid = ["3h/1/0", "2h/0/19", "1h/0/150", "1h/0/0"];
    pay_each(&node, &light, &paid.map(|path| format!("wpkh({master}/84h/1h/{path})")));
    let (wallet, _) = HotWallet::restore(light, TWOFOLD, &["--seed-format", "bip39"]);
    sweep(&node, &wallet, 4);
    assert_eq!(receive(&wallet), script(&node, &format!("wpkh({master}/84h/1h/0h/0/0)")));
}

#[test]
fn cores_range_is_watched_and_a_late_change_branch_joins_its_wallet() {
    let node = Bitcoind::start();
    let (light, account) = (Bloomlight::new(&node), Account::new(1));
    let [far, change] =
        [(0, 4_000), (1, 3)].map(|(step, index)| account.key(Kind::P2wpkh, step, index));
    node.mine_payment(&far, 50_000);
    node.mine_payment(&change, 7_000);
    let branch = |step| format!("wpkh({}/{step}/*)", account.tpub());
    let export = json!([{ "desc": branch(0), "range": [0, 4_000], "timestamp": 0 }]);
    let added = light.run(&["add", "--file", &light.file("core.json", export.to_string())]).ok();
    light.sync();
    assert_eq!(light.balance().confirmed_sat, 50_000);
    added.says("change is not seen");

    light.run(&["add", &branch(1)]).ok();
    light.sync();
    assert_eq!((light.balance().confirmed_sat, watches(&light).len()), (57_000, 1));
}

#[test]
fn a_psbt_from_a_key_without_origin_is_warned_of_until_the_origin_is_added() {
    let node = Bitcoind::start();
    let (light, secp, master) = (Bloomlight::new(&node), Secp256k1::new(), master(AS_BIP39));
    let path: DerivationPath = "84h/1h/0h".parse().unwrap();
    let key = Xpub::from_priv(&secp, &master.derive_priv(&secp, &path).unwrap());
    pay_each(&node, &light, &[format!("wpkh({key}/0/0)")]);
    light.run(&["add", &format!("wpkh({key}/<0;1>/*)"), "--gap", "20"]).ok();
    let to = Key::stranger().address();
    let send = ["send", &to, "all", "--json", "--psbt=-", "--fee-rate=2", "--mempool-wait=0s"];
    let useless: Sent = light.run(&send).says("no origin").json();
    light.run(&["abandon", &useless.txid.to_string()]).ok();

    light.run(&["add", &format!("wpkh([{}/{path}]{key}/<0;1>/*)", master.fingerprint(&secp))]).ok();
    assert_eq!(watches(&light).len(), 1);
    let output = light.run(&send);
    assert!(!output.stderr.contains("no origin"));
    let mut psbt: bitcoin::Psbt = output.json::<Sent>().psbt.unwrap().parse().unwrap();
    // As a device does, this finds its key by the origin alone.
    psbt.sign(&master, &secp).unwrap();
    light.run(&["broadcast", &light.file("signed", psbt.to_string()), "--mempool-wait=0s"]).ok();
    confirm(&node, &light);
    assert_eq!(light.coins(), []);
}

#[test]
fn sorted_taproot_multisig_is_found_and_spent_as_the_node_derives_it() {
    let node = Bitcoind::start();
    let light = Bloomlight::new(&node);
    let descriptor = |show: fn(Account) -> String| {
        let [a, b, c] = [1, 2, 3].map(|seed| show(Account::new(seed)) + "/<0;1>/*");
        format!("tr({}/<0;1>/*,sortedmulti_a(2,{a},{b},{c}))", Account::new(4).tpub())
    };
    let public = descriptor(|account| account.tpub().to_string());
    let scripts = node.derive(&public, 4);
    light.expect(&scripts);
    for script in &scripts[..5] {
        node.mine_payment(script, 50_000);
    }
    light.run(&["add", &public, "--gap", "20"]).ok();
    light.sync();
    light.assert_matches(&node);

    let to = Key::stranger().address();
    let sent: Sent =
        light.json(&["send", &to, "all", "--psbt=-", "--fee-rate=2", "--mempool-wait=0s"]);
    let private = descriptor(|account| account.tprv().to_string());
    let signers = ["0", "1"].map(|step| private.replace("<0;1>", step));
    let signed: Value = node.call("descriptorprocesspsbt", json!([sent.psbt, signers]));
    let file = light.file("signed", signed["psbt"].as_str().unwrap());
    light.run(&["broadcast", &file, "--mempool-wait=0s"]).ok();
    confirm(&node, &light);
    assert_eq!(light.coins(), []);
}
