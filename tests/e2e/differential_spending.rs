//! Random payments on a real node, after each of which its own wallet must see the same coins.
//!
//! `BLOOMLIGHT_TEST_SEEDS` runs more of them, as for the differential test of watching.

use std::collections::BTreeMap;

use bitcoin::{OutPoint, Txid};
use bloomlight_tests::{Bitcoind, Bloomlight, Spend, branches, wait_until};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use crate::differential::seeds;
use crate::support::hot_wallet::{HotWallet, Sent, receive};

const STEPS: u64 = 10;

#[test]
fn the_spendable_coins_are_those_of_the_nodes_wallet() {
    // Most of the time goes into waiting for the node to ask for a payment.
    for batch in Vec::from_iter(seeds()).chunks(3) {
        std::thread::scope(|scope| {
            batch.iter().for_each(|&seed| _ = scope.spawn(move || run(seed)));
        });
    }
}

fn run(seed: u64) {
    let mut rng = StdRng::seed_from_u64(seed);
    let node = Bitcoind::builder().arg("-disablewallet=0").start();
    let wallet = HotWallet::create(&node, Bloomlight::new(&node), &[]);
    import_into_node(&node, &wallet);
    node.mine_payment(&receive(&wallet), 2_000_000);
    let _watch = wallet.watch();
    let mut latest: Option<Txid> = None;
    for step in 0..STEPS {
        let action = rng.random_range(0..9);
        println!("seed {seed}, action {action}");
        let (sat, rate) = (rng.random_range(1..50) * 1_000 + step, rng.random_range(1..30));
        let is_spendable = coins(&wallet).values().any(|is_safe| *is_safe == Some(true));
        match (action, latest.filter(|txid| node.mempool_ids().contains(txid))) {
            (0..2, Some(txid)) => latest = Some(sent(&wallet.bump(txid, &[]).json())),
            (0..5, _) if is_spendable => {
                latest = Some(sent(&wallet.send(&format!("{sat}sat --fee-rate {rate}")).json()));
            }
            (5, _) => {
                _ = node.send(&Spend::of(&node.faucet()).pay(&receive(&wallet), 500_000).sign());
            }
            (6, _) => _ = node.mine_to(&receive(&wallet)),
            (7, _) => {
                node.mine(1);
                node.reorg(1, []);
            }
            _ => _ = node.mine(1),
        }
        wallet.wait_for_tip(node.tip());
        wait_until("the coins to agree", || {
            let (ours, theirs) = (coins(&wallet), node_coins(&node));
            let agrees = |(coin, is_safe): (&OutPoint, &Option<bool>)| {
                is_safe.is_none_or(|it| it == theirs[coin])
            };
            ours.keys().eq(theirs.keys()) && ours.iter().all(agrees)
        });
    }
}

fn sent(sent: &Sent) -> Txid {
    assert_eq!(sent.broadcast.as_deref(), Some("accepted"));
    sent.txid
}

fn import_into_node(node: &Bitcoind, wallet: &HotWallet) {
    node.call("createwallet", json!({ "wallet_name": "twin", "disable_private_keys": true }));
    let descriptor = wallet.json::<Value>(&["list"])[0]["target"].as_str().unwrap().to_owned();
    let request = |branch: String| json!({ "desc": node.with_checksum(&branch), "timestamp": "now", "range": 50 });
    node.call(
        "importdescriptors",
        json!([Vec::from_iter(branches(&descriptor).into_iter().map(request))]),
    );
}

fn outpoint(coin: &Value) -> OutPoint {
    format!("{}:{}", coin["txid"].as_str().unwrap(), coin["vout"]).parse().unwrap()
}

/// Whether each mature coin is spendable. The node holds back the change of a bump too, but only
/// if it made that bump itself, so there is nothing to compare such a coin with.
fn coins(wallet: &HotWallet) -> BTreeMap<OutPoint, Option<bool>> {
    let coins =
        wallet.json::<Vec<Value>>(&["coins"]).into_iter().filter(|coin| coin["immature"] == false);
    coins
        .map(|coin| {
            (outpoint(&coin), coin["spendable"].as_bool().filter(|_| coin["reason"] != "contested"))
        })
        .collect()
}

fn node_coins(node: &Bitcoind) -> BTreeMap<OutPoint, bool> {
    let coins: Vec<Value> = node.rpc("listunspent", json!([0]));
    coins.iter().map(|coin| (outpoint(coin), coin["safe"] == true)).collect()
}
