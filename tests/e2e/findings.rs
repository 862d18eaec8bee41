//! What `sync` and `rescan` say that they found.

use bloomlight_tests::{Bitcoind, Chain, Key, ScriptedPeer, Spend};

use crate::support::{our_key, watching_one_key};

#[test]
fn a_sync_counts_each_transaction_once_by_what_became_of_it() {
    let node = Bitcoind::start();
    let (light, key) = watching_one_key(&node);
    let sync = |words: &str| drop(light.run(&["sync"]).ok().says(words));
    node.pay(&key, 50_000);
    node.pay(&key, 20_000);
    node.mine(1);
    sync("2 transactions confirmed; all watches hold 0.00070000 BTC confirmed (+0.00070000)\n");

    // Neither settling nor finding them again is news.
    node.mine(6);
    let unchanged = "nothing new; all watches hold 0.00070000 BTC confirmed\n";
    sync(unchanged);
    light.run(&["rescan", "--reset"]).ok().says(unchanged);

    let kept = Spend::of(&node.faucet()).pay(&key, 1_000).sign();
    node.send(&kept);
    node.pay(&key, 30_000);
    node.mine(1);
    light.sync();
    node.reorg(1, [kept]);
    sync(
        "1 transaction confirmed, 1 reorged; all watches hold 0.00071000 BTC confirmed \
         (-0.00030000), 0.00030000 BTC pending (+0.00030000)\n",
    );
}

#[test]
fn a_further_part_of_a_known_transaction_is_a_correction() {
    let node = Bitcoind::start();
    let ((light, key), late) = (watching_one_key(&node), Key::segwit(2));
    node.send(&Spend::of(&node.faucet()).pay(&key, 50_000).pay(&late, 20_000).sign());
    node.mine(7);
    light.sync();
    light.add(&late);
    let said = "1 transaction corrected; all watches hold 0.00070000 BTC confirmed (+0.00020000)";
    light.run(&["sync"]).ok().says(said);
}

#[test]
fn a_sync_tells_what_the_watch_that_it_follows_found() {
    let mut chain = Chain::funded();
    chain.pay(&our_key(), 50_000);
    let peer = ScriptedPeer::serve(&chain);
    let gate = peer.hold(chain.tip());
    let (light, _) = watching_one_key(&peer);
    let _watch = light.spawn(&["watch"]);
    gate.wait_until_reached();

    let mut sync = light.spawn(&["sync"]);
    sync.wait_until_it_says("following its progress");
    gate.open();
    sync.finish().ok().says("1 transaction confirmed").says("(+0.00050000)");
}
