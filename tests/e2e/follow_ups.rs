//! Cancelling a pending payment, lifting one by a child, and fees that the recipient pays.

use bloomlight_tests::{Bitcoind, Bloomlight, Key, Spend, TxStatus};

use crate::support::hot_wallet::{
    HotWallet, Sent, accepted, assert_package_rate, confirm, inputs, paid, receive,
};

#[test]
fn a_cancelled_payment_comes_back_and_is_not_made_again_before_that_is_certain() {
    let node = Bitcoind::start();
    let (wallet, _) = HotWallet::holding(&node, [500_000, 500_000]);
    let original = accepted(&node, wallet.send("20000sat --fee-rate 2"), 2.0);
    let txid = original.compute_txid();
    wallet.cancel(txid, &["--fee-rate=2"]).exits_with(2).says("at least");
    let output = wallet.cancel(txid, &["--fee-rate=5"]).says(&format!("has replaced {txid}"));
    let cancellation = accepted(&node, output, 5.0);
    assert_eq!(node.mempool_ids(), [cancellation.compute_txid()]);
    assert_eq!((inputs(&cancellation), cancellation.output.len()), (inputs(&original), 1));

    wallet.send("20000sat --fee-rate 2").exits_with(2).says("could still confirm");
    confirm(&node, &wallet);
    assert_eq!(wallet.status_of(txid), Some(TxStatus::Replaced));
    let returned = cancellation.output[0].value.to_sat().cast_signed();
    assert_eq!(wallet.balance().confirmed_sat, 500_000 + returned);
    accepted(&node, wallet.send("20000sat --fee-rate 2"), 2.0);
}

#[test]
fn a_child_lifts_our_payment_to_the_rate_and_does_not_stand_in_the_way_of_a_bump() {
    let node = Bitcoind::start();
    let (wallet, _) = HotWallet::holding(&node, [500_000]);
    let parent = accepted(&node, wallet.send("20000sat --fee-rate 2"), 2.0).compute_txid();
    wallet.bump(parent, &["--child", "--fee-rate=2"]).exits_with(2).says("already");
    let child: Sent = wallet.bump(parent, &["--child", "--fee-rate=20"]).json();
    assert_package_rate(&node, child.txid, 19.999..20.4);

    let bump: Sent = wallet.bump(parent, &[]).json();
    assert_eq!(node.mempool_ids(), [bump.txid]);
    confirm(&node, &wallet);
}

#[test]
fn a_child_lifts_a_payment_to_us_and_goes_when_the_payer_replaces_that() {
    let node = Bitcoind::start();
    let (wallet, _) = HotWallet::holding(&node, [500_000]);
    let (coin, ours) = (node.pay(&Key::segwit(9), 100_000), receive(&wallet));
    node.mine(1);
    let pay =
        |sat, fee| node.send(&Spend::of(&coin).pay(&ours, sat).fee(fee).rest_to(&Key::segwit(9)));
    // It is too small to pay for its child, so a further coin must.
    let parent = pay(1_000, 150);
    wallet.bump(parent, &["--fee-rate=20"]).exits_with(2).says("--child");
    let child: Sent = wallet.bump(parent, &["--child", "--fee-rate=20"]).json();
    // What the parent pays cannot be seen, and comes on top.
    assert_package_rate(&node, child.txid, 19.999..20.9);
    let child: Sent = wallet.bump(child.txid, &["--fee-rate=30"]).json();
    assert_package_rate(&node, child.txid, 29.999..31.0);

    let mut watch = wallet.watch();
    let rival = pay(900, 20_000);
    watch.wait_for("the payer's replacement", |_| wallet.status_of(rival));
    assert_eq!(wallet.status_of(child.txid), Some(TxStatus::Replaced));
    confirm(&node, &wallet);
}

#[test]
fn a_restored_wallet_bumps_and_cancels_what_its_keys_have_signed() {
    let node = Bitcoind::start();
    let (wallet, _) = HotWallet::holding(&node, [500_000]);
    let original = accepted(&node, wallet.send("20000sat --fee-rate 2"), 2.0).compute_txid();
    let (restored, _) = HotWallet::restore(Bloomlight::new(&node), &wallet.words, &["--since=100"]);
    let bump = accepted(&node, restored.bump(original, &["--fee-rate=5"]), 5.0);
    assert_eq!((paid(&bump, &Key::stranger()), bump.output.len()), (20_000, 2));

    let cancellation = accepted(&node, wallet.cancel(bump.compute_txid(), &["--fee-rate=9"]), 9.0);
    assert_eq!(node.mempool_ids(), [cancellation.compute_txid()]);
    confirm(&node, &wallet);
}

#[test]
fn a_subtracted_fee_comes_out_of_the_amount_once_also_in_a_bump() {
    let node = Bitcoind::start();
    let (wallet, _) = HotWallet::holding(&node, [500_000, 30_000]);
    wallet.send("600sat --subtract-fee --fee-rate 9").exits_with(2).says("dust");
    let original = accepted(&node, wallet.send("200000sat --subtract-fee --fee-rate 2"), 2.0);
    assert_eq!(paid(&original, &Key::stranger()), 200_000 - 282);
    for repeat in ["200000sat --subtract-fee --fee-rate 3", "200000sat --fee-rate 2"] {
        wallet.send(repeat).exits_with(2).says("--again");
    }
    let bump = accepted(&node, wallet.bump(original.compute_txid(), &["--fee-rate=10"]), 10.0);
    assert_eq!(paid(&bump, &Key::stranger()), 200_000 - 1_410);

    // A coin of just that value needs no change.
    let whole = accepted(&node, wallet.send("30000sat --subtract-fee --fee-rate 2"), 2.0);
    assert_eq!((paid(&whole, &Key::stranger()), whole.output.len()), (30_000 - 220, 1));
    confirm(&node, &wallet);
    assert_eq!(wallet.balance().confirmed_sat, 300_000);
}
