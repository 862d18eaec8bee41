//! What an owner may do by mistake, and what `send` and `bump` make of it.

use std::collections::BTreeSet;
use std::process::Command;

use bitcoin::{OutPoint, Txid};
use bloomlight_tests::{Account, Bitcoind, Bloomlight, Key, Kind, Payee, Process, Spend, TxStatus};
use serde_json::{Value, json};

use crate::support::hot_wallet::{
    HotWallet, PASSPHRASE, Sent, accepted, assert_package_rate, confirm, paid, queued, receive,
};
use crate::support::{copy_directory, nowhere};

fn twin_of(node: &Bitcoind, wallet: &HotWallet) -> HotWallet {
    HotWallet::restore(Bloomlight::new(node), &wallet.words, &["--since", "100"]).0
}

#[test]
fn a_watch_only_friend_gets_no_change_and_is_not_in_our_balance() {
    let node = Bitcoind::start();
    let (wallet, _) = HotWallet::holding(&node, [100_000]);
    let friend = Account::new(2);
    wallet.run(&["add", &friend.descriptor(Kind::P2wpkh), "--label=friend", "--gap=20"]).ok();
    node.mine_payment(&friend.key(Kind::P2wpkh, 0, 0), 900_000);
    wallet.add(&Key::stranger());

    let line = "40000sat --watch friend --watch 1 --fee-rate 2 --mempool-wait 0s";
    let sent = accepted(&node, wallet.send(line), 2.0);
    assert_eq!(paid(&sent, &friend.key(Kind::P2wpkh, 1, 0)), 0);
    node.mine(1);
    wallet.sync();
    let (balance, all) =
        (wallet.json::<Value>(&["balance"]), wallet.json::<Value>(&["balance", "--all"]));
    let left = 60_000 - 282;
    assert_eq!([&balance["confirmed_sat"], &balance["spendable_sat"]], [left, left]);
    assert_eq!(balance["watch_only_sat"].as_i64().unwrap() + left, all["confirmed_sat"]);
    assert_eq!((wallet.history()[0].net_sat, wallet.coins().len()), (left - 100_000, 1));
}

#[test]
fn a_pending_payment_from_the_same_keys_is_cancelled_only_on_request() {
    let node = Bitcoind::start();
    let (wallet, _) = HotWallet::holding(&node, [500_000]);
    let theirs = accepted(
        &node,
        twin_of(&node, &wallet).send("20000sat --fee-rate 2 --mempool-wait 0s"),
        2.0,
    );
    let theirs = theirs.compute_txid().to_string();
    for line in ["30000sat --fee-rate 9", "all --fee-rate 9"] {
        wallet.send(line).exits_with(2).says(&format!("--replace {theirs}"));
    }
    assert_eq!(wallet.coins().len(), 1);

    let output = wallet.send(&format!("30000sat --fee-rate 9 --replace {theirs}"));
    let ours = accepted(&node, output.says(&format!("has replaced {theirs}")), 9.0);
    assert_eq!(node.mempool_ids(), [ours.compute_txid()]);
    confirm(&node, &wallet);
}

#[test]
fn a_restored_wallet_or_copy_waits_for_the_mempool_of_a_node_that_takes_its_time() {
    let node = Bitcoind::builder().without_noban().start();
    let (wallet, _) = HotWallet::holding(&node, [500_000]);
    let (restored, copy) = (twin_of(&node, &wallet), twin_of(&node, &wallet));
    copy_directory(&wallet.datadir(), &copy.datadir());
    let first = accepted(&node, wallet.send("20000sat --fee-rate 2"), 2.0).compute_txid();
    // The node's timer has no upper bound.
    let sends =
        [&restored, &copy].map(|it| it.start_sending("30000sat --fee-rate 9 --mempool-wait 100s"));
    for send in sends {
        send.finish().exits_with(2).says(&first.to_string());
    }
    assert_eq!(node.mempool_ids(), [first]);
}

#[test]
fn a_repeated_command_pays_once_and_queued_shows() {
    let node = Bitcoind::start();
    let (mut wallet, _) = HotWallet::holding(&node, [500_000, 500_000]);
    wallet.switch_to(&nowhere());
    let txid = queued(wallet.send("20000sat --fee-rate 2"));
    wallet.send("20000sat --fee-rate 3").exits_with(2).says(&txid.to_string()).says("--again");
    assert_eq!(wallet.json::<Value>(&["status"])["queued"], json!([txid]));
    assert_eq!(wallet.json::<Value>(&["history"])[0]["queued"], true);
    for query in ["status", "history", "coins", "events"] {
        assert!(wallet.run(&[query]).stdout.contains("queued"), "{query}");
    }

    // It goes out from a copy and confirms, all unknown to the original.
    let copy = Bloomlight::new(&node);
    copy_directory(&wallet.datadir(), &copy.datadir());
    copy.run(&["sync", "--peer", &bloomlight_tests::Peer::address(&node).to_string()]).ok();
    node.mine(1);
    wallet.switch_to(&node);
    for _ in 0..2 {
        wallet.send("20000sat --fee-rate 2").exits_with(2).says("--again");
    }
    accepted(&node, wallet.send("20000sat --fee-rate 2 --again"), 2.0);

    // One that was reported as accepted may be paid anew once it has confirmed.
    for _ in 0..2 {
        accepted(&node, wallet.send("30000sat --fee-rate 2"), 2.0);
        node.mine(1);
    }
}

#[test]
fn a_queued_payment_does_not_cancel_one_made_elsewhere_meanwhile() {
    let node = Bitcoind::start();
    let (wallet, _) = HotWallet::holding(&node, [500_000]);
    let mut restored = twin_of(&node, &wallet);
    restored.sync();
    restored.switch_to(&nowhere());
    let ours = queued(restored.send("30000sat --fee-rate 9"));
    let theirs = accepted(&node, wallet.send("20000sat --fee-rate 2"), 2.0).compute_txid();
    restored.switch_to(&node);
    restored.sync();
    assert_eq!(node.mempool_ids(), [theirs]);
    assert_eq!(restored.status_of(ours), Some(TxStatus::Replaced));
}

#[test]
fn a_payment_that_the_network_lacks_is_withheld_once_it_is_made_elsewhere() {
    let mut node = Bitcoind::builder().arg("-persistmempool=0").start();
    let (mut wallet, [a, b, c, d]) = HotWallet::holding(&node, [500_000; 4]);
    let evicted = accepted(&node, wallet.send(&format!("20000sat --fee-rate 2 --coin {a}")), 2.0);
    node.restart();
    wallet.switch_to(&nowhere());
    let unsent = queued(wallet.send(&format!("30000sat --fee-rate 2 --coin {b}")));

    let twin = twin_of(&node, &wallet);
    let pay = |rest: &str| {
        accepted(&node, twin.send(&format!("{rest} --fee-rate 2 --mempool-wait 0s")), 2.0)
    };
    let mined = pay(&format!("30000sat --coin {c}")).compute_txid();
    node.mine(1);
    twin.sync();
    let change = twin.coins().into_iter().find(|coin| coin.txid == mined).unwrap().vout;
    let pending = pay(&format!("20000sat --coin {mined}:{change}")).compute_txid();

    wallet.switch_to(&node);
    wallet.bump(evicted.compute_txid(), &[]).exits_with(2).says(&pending.to_string());
    let sync = wallet.run(&["sync"]).ok();
    sync.says(&format!("withheld, since {mined}")).says(&format!("withheld, since {pending}"));
    let queued = json!([evicted.compute_txid(), unsent]);
    assert_eq!(wallet.json::<Value>(&["status"])["queued"], queued);

    // One that follows shows that they had their chance to go out.
    let _watch = wallet.watch();
    let third = accepted(&node, wallet.send(&format!("9000sat --fee-rate 2 --coin {d}")), 2.0);
    assert_eq!(BTreeSet::from_iter(node.mempool_ids()), [pending, third.compute_txid()].into());
}

#[test]
fn a_payment_from_cheap_change_lifts_its_parent_to_the_rate() {
    let node = Bitcoind::start();
    let (wallet, _) = HotWallet::holding(&node, [500_000]);
    accepted(&node, wallet.send("20000sat --fee-rate 1"), 1.0);
    let child: Sent = wallet.send("30000sat --fee-rate 20").says("20 sat/vB with its").json();
    assert_package_rate(&node, child.txid, 19.999..20.4);
}

/// A payment that the stranger has spent on at once, with `fee`, and with a further coin if `extra`.
fn spent_by_payee(node: &Bitcoind, wallet: &HotWallet, fee: u64, extra: bool) -> (Txid, Txid) {
    let sent = accepted(node, wallet.send("200000sat --fee-rate 2"), 2.0);
    let spend = Spend::of(&Key::stranger().coin(&sent)).fee(fee);
    let spend = if extra { spend.and(&node.faucet()) } else { spend };
    (sent.compute_txid(), node.send(&spend.rest_to(&Key::segwit(9))))
}

#[test]
fn a_bump_pays_for_the_payees_child() {
    let node = Bitcoind::start();
    let (wallet, _) = HotWallet::holding(&node, [500_000]);
    let (original, _) = spent_by_payee(&node, &wallet, 10_000, false);
    wallet.bump(original, &["--fee-rate", "10"]).exits_with(2).says("also evicts");
    let bump: Sent = wallet.bump(original, &[]).json();
    assert!((10_423..10_500).contains(&bump.fee_sat), "{}", bump.fee_sat);
    assert_eq!(node.mempool_ids(), [bump.txid]);
    confirm(&node, &wallet);
}

#[test]
fn a_bump_that_is_refused_leaves_the_original_pending() {
    let node = Bitcoind::start();
    let (wallet, _) = HotWallet::holding(&node, [500_000]);
    let (original, child) = spent_by_payee(&node, &wallet, 10_000, true);
    wallet.bump(original, &[]).exits_with(1).says(&child.to_string());
    let balance = wallet.balance();
    queued(wallet.bump(original, &["--fee-rate=10", "--timeout=3s"]).says(&child.to_string()));
    assert_eq!((wallet.status_of(original), wallet.balance()), (Some(TxStatus::Pending), balance));
    confirm(&node, &wallet);
    assert_eq!(wallet.json::<Value>(&["status"])["queued"], json!([]));
}

#[test]
fn the_preview_names_what_is_odd_and_stale_coins_are_refused() {
    let mut node = Bitcoind::start();
    let (wallet, [coin]) = HotWallet::holding(&node, [500_000]);
    let dust: OutPoint = node.mine_payment(&receive(&wallet), 600);
    let preview = |line: &str| {
        let output = wallet.send(&format!("{line} --psbt -"));
        let id = serde_json::from_str::<Sent>(&output.stdout).unwrap().txid;
        wallet.run(&["abandon", &id.to_string()]).ok();
        output
    };
    preview("500sat --fee-rate 500")
        .says("141 times the payment")
        .says(&format!("from {coin}"))
        .says("total");
    let sweep = preview("all --fee-rate 20").says("leaves behind 600 sat");
    assert!(!sweep.stderr.contains(&dust.to_string()));

    node.wipe();
    wallet.send("20000sat --fee-rate 2").exits_with(1).says("nothing was signed");
    assert_eq!(wallet.history().len(), 2);
}

#[cfg(target_os = "linux")]
#[test]
fn a_wrong_passphrase_is_asked_for_again() {
    let node = Bitcoind::start();
    let (wallet, _) = HotWallet::holding(&node, [500_000]);
    let send =
        wallet.command(&["send", &Key::stranger().address(), "20000sat", "--fee-rate=2", "--yes"]);
    let words = [send.get_program()].into_iter().chain(send.get_args());
    let line = Vec::from_iter(words.map(|word| format!("'{}'", word.display()))).join(" ");
    // `script` lends the command a terminal.
    let mut terminal = Command::new("script");
    terminal
        .args(["-qec", &line, "/dev/null"])
        .envs(send.get_envs().filter_map(|(name, value)| Some((name, value?))));
    let output =
        Process::spawn(terminal, format!("horse\n{PASSPHRASE}\n").as_bytes()).finish().ok();
    assert!(
        output.stdout.contains("try again") && output.stdout.contains("accepted"),
        "{}",
        output.stdout
    );
}
