//! `rescan --reset`: the way out of a chain that is gone, and no news on one that is not.

use bloomlight_tests::EventType::Seen;
use bloomlight_tests::{Bitcoind, TxStatus};

use crate::support::watching_one_key;

#[test]
fn a_reset_on_an_unchanged_chain_adds_no_event_and_keeps_a_pending_payment() {
    let node = Bitcoind::start();
    let (light, key) = watching_one_key(&node);
    // One payment is spent and settled, and one merely confirmed.
    node.send(&node.pay(&key, 40_000).sweep());
    node.mine(6);
    node.pay(&key, 50_000);
    node.mine(1);
    let mut watch = light.watch();
    let pending = node.pay(&key, 60_000).txid();
    watch.event(Seen, pending);
    let before = light.events();
    let reset_changes_nothing = || {
        light.run(&["rescan", "--reset"]).ok();
        assert_eq!(light.events(), before);
        assert_eq!(light.status_of(pending), Some(TxStatus::Pending));
        light.assert_matches(&node);
    };

    reset_changes_nothing();
    watch.terminate().ok();
    reset_changes_nothing();
}

#[test]
fn a_wiped_node_is_reported_and_a_reset_recovers() {
    let mut node = Bitcoind::start();
    let (light, key) = watching_one_key(&node);
    node.pay(&key, 50_000);
    node.mine(1);
    light.sync();
    let before = light.ledger();

    node.wipe();
    node.mine_to(&key);
    node.mine(4);
    light.run(&["sync"]).exits_with(1).says("fork").says("rescan --reset");
    light.ledger().assert_is(&before);

    light.run(&["rescan", "--reset"]).ok();
    assert_eq!(light.sync().best_block, node.tip());
    light.assert_matches(&node);
}
