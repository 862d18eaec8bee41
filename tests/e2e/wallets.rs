//! Wallets whose keys are kept here: from creation to restore, and what must stay secret.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use bitcoin::bip32::Xpriv;
use bitcoin::hex::FromHex;
use bitcoin::{Network, Script};
use bloomlight_tests::EventType::{Confirmed, Replaced, Seen};
use bloomlight_tests::{Bitcoind, Bloomlight, Key, Kind, Payee, Spend, unix_time};
use serde_json::Value;

use crate::support::hot_wallet::{
    HotWallet, PASSPHRASE, accepted, confirm, inputs, paid, receive, script_of,
};

/// The first of BIP39's test vectors.
const WORDS: &str = "abandon abandon abandon abandon abandon abandon abandon abandon abandon \
                     abandon abandon about";
const BIP39_PASSPHRASE: &str = "TREZOR";
const SEED: &str = "c55257c360c07c72029aebc1b53c05ed0362ada38ead3e3e9efa3708e5349553\
                    1f09a6987599d18264c1e1c92f2cf141630c7a3c4ab7c81b2f001698e7463b04";

fn from_creation_to_restore(options: &[&str], is_of_its_type: fn(&Script) -> bool) {
    let node = Bitcoind::start();
    let wallet = HotWallet::create(&node, Bloomlight::new(&node), options);
    let used = [60_000, 50_000].map(|sat| {
        let script = receive(&wallet);
        node.mine_payment(&script, sat);
        script
    });
    assert!(used[0] != used[1] && used.iter().all(|script| is_of_its_type(script)));

    let first = accepted(&node, wallet.send("80000sat --fee-rate 2.5").says("change"), 2.5);
    assert!(first.is_explicitly_rbf() && first.is_lock_time_enabled());
    assert!((1..=node.height()).contains(&first.lock_time.to_consensus_u32()));
    let bump = accepted(&node, wallet.bump(first.compute_txid(), &["--fee-rate", "12"]), 12.0);
    assert_eq!(paid(&bump, &Key::stranger()), 80_000);
    assert_eq!(node.mempool_ids(), [bump.compute_txid()]);
    confirm(&node, &wallet);
    assert_eq!(wallet.story(first.compute_txid()), [Seen, Replaced]);
    assert_eq!(wallet.story(bump.compute_txid()), [Seen, Confirmed]);

    let (restored, _) = HotWallet::restore(Bloomlight::new(&node), &wallet.words, options);
    restored.sync();
    restored.ledger().assert_is(&wallet.ledger());
    let next_index =
        |light: &Bloomlight| light.json::<Value>(&["receive"])["index"].as_u64().unwrap();
    assert_eq!(next_index(&restored), next_index(&wallet) + 10);
    accepted(&node, restored.send("all --fee-rate 1 --mempool-wait 0s"), 1.0);
    confirm(&node, &wallet);
    assert_eq!(wallet.coins(), []);
}

#[test]
fn a_segwit_wallet_receives_sends_bumps_and_is_restored_from_its_words() {
    from_creation_to_restore(&[], Script::is_p2wpkh);
}

#[test]
fn a_taproot_wallet_receives_sends_bumps_and_is_restored_from_its_words() {
    from_creation_to_restore(&["--taproot"], Script::is_p2tr);
}

#[test]
fn a_restore_finds_and_spends_older_kinds_of_coin_and_shows_no_secret() {
    let node = Bitcoind::start();
    let seed = Vec::from_hex(SEED).unwrap();
    let master = Xpriv::new_master(Network::Regtest, &seed).unwrap();
    let light = Bloomlight::new(&node).with(&["--log-level", "trace"]);
    let accounts =
        [(Kind::P2pkh, 44), (Kind::P2shP2wpkh, 49), (Kind::P2wpkh, 84), (Kind::P2tr, 86)];
    let [legacy, ..] = accounts.map(|(kind, purpose)| {
        let key = format!("{master}/{purpose}h/1h/0h/<0;1>/*");
        let scripts = node.derive(&kind.descriptor(&key), 10);
        light.expect(&scripts);
        node.mine_payment(&scripts[13], 40_000);
        node.mine_payment(&scripts[3], 50_000)
    });
    let extra = light.file("extra", format!("{BIP39_PASSPHRASE}\r\n"));
    let (wallet, restore) = HotWallet::restore(light, WORDS, &["--bip39-passphrase-file", &extra]);
    let sync = wallet.run(&["sync"]).ok();
    wallet.assert_matches(&node);

    // Signing changes the id of a legacy spend, which a bump must still know as its own.
    let send = wallet.send(&format!("20000sat --coin {legacy} --fee-rate 3 --mempool-wait 0s"));
    let first = accepted(&node, send.clone(), 3.0);
    let bump = wallet.bump(first.compute_txid(), &["--fee-rate", "6"]);
    assert_eq!(inputs(&accepted(&node, bump.clone(), 6.0)), [legacy]);
    node.mine(1);
    let sweep = wallet.send("all --fee-rate 4 --mempool-wait 0s");
    assert_eq!(accepted(&node, sweep.clone(), 4.0).input.len(), 8);
    confirm(&node, &wallet);
    assert_eq!(wallet.coins(), []);

    let mistake =
        wallet.run(&Vec::from_iter(["wallet", "restore"].into_iter().chain(WORDS.split(' '))));
    let outputs = [restore, sync, send, bump, sweep, mistake.exits_with(2), wallet.run(&["list"])];
    let printed = outputs.map(|output| (output.stdout + &output.stderr).into_bytes());
    let files = fs::read_dir(wallet.datadir()).unwrap();
    let stored = files.map(|file| fs::read(file.unwrap().path()).unwrap());
    let texts = ["abandon abandon", PASSPHRASE, BIP39_PASSPHRASE, &SEED[..32], "tprv8", "xprv9"];
    let key = master.private_key.secret_bytes();
    let secrets = [&texts.map(str::as_bytes)[..], &[&seed[..], &key[..]]].concat();
    for bytes in printed.into_iter().chain(stored) {
        let bytes = String::from_utf8_lossy(&bytes);
        for secret in secrets.iter().map(|secret| String::from_utf8_lossy(secret)) {
            // The ends of a binary secret may decode differently among other bytes.
            assert!(!bytes.contains(secret.trim_matches('\u{fffd}')), "{secret} got out");
        }
    }
    let mode = fs::metadata(wallet.datadir().join("wallet.seed")).unwrap().permissions().mode();
    assert_eq!(mode & 0o777, 0o600);
}

#[test]
fn a_wallet_made_while_the_clock_is_a_year_ahead_sees_its_payments_confirm() {
    let a_year_ago = unix_time() - 365 * 24 * 60 * 60;
    let node = Bitcoind::builder().arg(format!("-mocktime={a_year_ago}")).start();
    let wallet = HotWallet::create(&node, Bloomlight::new(&node), &[]);
    node.mine_payment(&receive(&wallet), 50_000);
    node.mine(20);
    confirm(&node, &wallet);
    assert_eq!(wallet.balance().confirmed_sat, 50_000);
}

#[test]
fn the_label_of_a_handed_out_address_is_in_its_uri_and_its_events() {
    let node = Bitcoind::start();
    let wallet = HotWallet::create(&node, Bloomlight::new(&node), &[]);
    let mut watch = wallet.watch();
    let invoice: Value = wallet.json(&["receive", "--label", "Zoë & co", "--amount", "15000sat"]);
    let address = invoice["address"].as_str().unwrap();
    assert_eq!(
        invoice["uri"],
        format!("bitcoin:{address}?amount=0.00015&label=Zo%C3%AB%20%26%20co")
    );

    let spend = Spend::of(&node.faucet()).pay(&script_of(address), 15_000);
    let unnamed = receive(&wallet);
    let txid = node.send(&spend.pay(&unnamed, 9_000).sign());
    let seen = watch.event(Seen, txid);
    node.mine(1);
    for event in [seen, watch.event(Confirmed, txid)] {
        let outputs = event.outputs.into_iter();
        let labels: Vec<_> = outputs.map(|to| (to.address.unwrap(), to.label.unwrap())).collect();
        let expected = [(address.to_owned(), "Zoë & co"), (unnamed.address(), "wallet")];
        assert_eq!(labels, expected.map(|(address, label)| (address, label.to_owned())));
    }
}
