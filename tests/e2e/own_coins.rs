//! Change from a coin that no scan has found is not a payment.

use bloomlight_tests::EventType::{Confirmed, Seen};
use bloomlight_tests::{Bitcoind, Bloomlight, Key, Kind, Payee, Spend, unix_time};
use serde_json::{Value, json};

use crate::support::watching_one_key;

#[test]
fn wait_does_not_take_the_owners_change_for_a_payment() {
    let node = Bitcoind::builder().arg(format!("-mocktime={}", unix_time() - 86_400)).start();
    let kinds = [Kind::P2pkh, Kind::P2shP2wpkh, Kind::P2wpkh, Kind::P2wsh];
    let keys = kinds.map(|kind| Key::new(kind, 1));
    let old_coins = keys.each_ref().map(|key| [(); 2].map(|()| node.pay(key, 50_000)));
    node.mine(1);
    node.call("setmocktime", json!([0]));
    node.mine(1);

    for (key, [relayed, mined]) in keys.iter().zip(&old_coins) {
        let light = Bloomlight::new(&node);
        let mut wait = light.spawn(&["--json", "wait", &key.address(), "--confirmations", "0"]);
        wait.wait_until_it_says("waiting for a payment");
        let spend = |coin| Spend::of(coin).pay(&Key::stranger(), 10_000).rest_to(key);
        let txid = node.send(&spend(relayed));
        wait.wait_for("the spend", |_| light.status_of(txid));
        light.wait_for_tip(node.mine_only([spend(relayed), spend(mined)]));

        let payment = node.pay(key, 700).txid();
        let paid: Value = wait.finish().json();
        assert_eq!((&paid["txid"], &paid["value_sat"]), (&json!(payment), &json!(700)));
        node.mine(1);
    }
}

#[test]
fn behind_a_pruned_node_change_is_no_gain_and_history_corrects_it() {
    let full = Bitcoind::start();
    let coin = full.pay(&crate::support::our_key(), 50_000);
    full.mine(300);
    let pruned = Bitcoind::builder().empty().pruned().start();
    pruned.submit(&full.chain());
    let (mut light, key) = watching_one_key(&pruned);
    let mut watch = light.spawn(&["--json", "watch"]);
    light.wait_for_status("the gap", |status| status.waits_for("pruned"));

    let txid =
        pruned.send(&Spend::of(&coin).pay(&Key::stranger(), 10_000).fee(1_000).rest_to(&key));
    let seen = watch.event(Seen, txid);
    pruned.mine(1);
    for event in [seen, watch.event(Confirmed, txid)] {
        assert_eq!((event.net_sat, event.returned_sat, event.complete), (0, 39_000, Some(false)));
        assert!(event.outputs[0].change);
    }

    watch.terminate().ok();
    full.submit(&pruned.chain());
    light.switch_to(&full);
    light.sync();
    light.assert_matches(&full);
    let mut confirmed = light.events();
    confirmed.retain(|event| event.kind == Confirmed);
    let told = confirmed.iter().map(|event| (event.net_sat, event.returned_sat, event.correction));
    assert_eq!(
        Vec::from_iter(told),
        [(0, 39_000, false), (50_000, 0, false), (-11_000, -39_000, true)]
    );
}
