//! What is added or handed out while `watch` runs is followed at once.

use bloomlight_tests::EventType::{Confirmed, Seen};
use bloomlight_tests::{Account, Bitcoind, Bloomlight, Key, Kind, Payee};

use crate::support::watching_one_key;

#[test]
fn a_second_watch_gets_new_payments_from_a_pruned_node() {
    let node = Bitcoind::builder().pruned().start();
    node.mine(300);
    let (light, _) = watching_one_key(&node);
    let mut watch = light.spawn(&["--json", "watch"]);
    light.wait_for_status("the gap", |status| status.waits_for("pruned"));

    let late = Key::segwit(2);
    let before = node.pay(&late, 10_000).txid();
    node.mine(1);
    light.run(&["add", &format!("bitcoin:{}?label=till", late.address())]).ok();
    watch.event(Confirmed, before);
    let after = node.pay(&late, 20_000).txid();
    watch.event(Seen, after);
}

#[test]
fn unconfirmed_payments_move_the_look_ahead() {
    let node = Bitcoind::start();
    let (light, account) = (Bloomlight::new(&node), Account::new(1));
    light.run(&["add", &account.descriptor(Kind::P2wpkh), "--gap", "5"]).ok();
    let mut watch = light.watch();
    for index in [4, 9, 14] {
        let payment = node.pay(&account.key(Kind::P2wpkh, 0, index), 10_000);
        watch.event(Seen, payment.txid());
    }
    // They prove nothing, so they do not move the addresses that are handed out.
    let fresh: serde_json::Value = light.json(&["receive"]);
    assert_eq!(fresh["address"], account.key(Kind::P2wpkh, 0, 0).address());
}
