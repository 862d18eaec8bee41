//! Making payments: whom they pay, from which coins, and at what fee.

use std::collections::BTreeSet;

use bitcoin::{Address, Network, Transaction};
use bloomlight_tests::{Bitcoind, Key, Kind, Payee, Spend};

use crate::support::hot_wallet::{HotWallet, Sent, accepted, confirm, inputs, paid, receive};

#[test]
fn several_recipients_chosen_coins_and_all_get_exactly_what_was_asked() {
    let node = Bitcoind::start();
    let (wallet, [small, large, rest]) = HotWallet::holding(&node, [30_000, 900_000, 70_000]);
    let [a, b] = [Kind::P2pkh, Kind::P2tr].map(|kind| Key::new(kind, 7));
    let to_all = |tx: &Transaction| [Key::stranger(), a, b].map(|key| paid(tx, &key));

    let others = format!("{} 0.0002btc bitcoin:{}?amount=0.00003", a.address(), b.address());
    let line = format!("1000sat {others} --coin {small} --fee-rate 1.1");
    let chosen = accepted(&node, wallet.send(&line), 1.1);
    assert_eq!((to_all(&chosen), inputs(&chosen)), ([1_000, 20_000, 3_000], vec![small]));
    assert_eq!(chosen.output.len(), 4);
    wallet.send(&format!("{line} --again")).exits_with(2).says(&small.to_string());

    let line = format!("all {} 5000sat --coin {rest} --fee-rate 30", a.address());
    let emptied = accepted(&node, wallet.send(&line), 30.0);
    assert_eq!((inputs(&emptied), emptied.output.len()), (vec![rest], 2));
    let bump = accepted(&node, wallet.bump(emptied.compute_txid(), &[]), 31.0);
    assert!(to_all(&bump)[0] < to_all(&emptied)[0] && to_all(&bump)[1] == 5_000);

    // Our own change is spent unconfirmed, and somebody else's payment is not.
    let gift = node.send(&Spend::of(&node.faucet()).pay(&receive(&wallet), 40_000).sign());
    wallet.watch().wait_for("the gift", |_| wallet.status_of(gift));
    let sweep = accepted(&node, wallet.send("all --fee-rate 1.1 --again"), 1.1);
    let parents = BTreeSet::from_iter(inputs(&sweep).iter().map(|coin| coin.txid));
    assert_eq!(parents, BTreeSet::from([large.txid, chosen.compute_txid()]));
    confirm(&node, &wallet);
    assert_eq!(wallet.balance().confirmed_sat, 40_000);
}

#[test]
fn a_refused_payment_leaves_no_trace() {
    let node = Bitcoind::start();
    let (wallet, _) = HotWallet::holding(&node, [500_000]);
    let (before, stranger) = (wallet.events(), Key::stranger().address());
    for (line, code, cause) in [
        ("500000sat --fee-rate 1", 1, "insufficient funds"),
        ("100sat --fee-rate 1", 2, "dust"),
        ("1000sat --fee-rate 1001", 2, "absurd"),
        ("1000sat bc1qw508d6qejxtdg4y5r3zarvary0c5xw7kv8f3t4 1000sat --fee-rate 1", 2, "regtest"),
    ] {
        wallet.send(line).exits_with(code).says(cause);
    }
    let wrong = wallet.file("wrong", "incorrect horse");
    let send = ["send", &stranger, "all", "--fee-rate=1", "--yes", "--passphrase-file", &wrong];
    wallet.run(&send).exits_with(2).says("wrong passphrase");
    assert_eq!((wallet.events(), node.mempool_ids()), (before, vec![]));

    accepted(&node, wallet.send("all --fee-rate 1"), 1.0);
}

#[test]
fn the_fee_is_what_recent_blocks_paid_or_else_the_floor() {
    let node = Bitcoind::builder().arg("-minrelaytxfee=0.00001").start();
    let (wallet, _) = HotWallet::holding(&node, [500_000]);
    node.mine(6);
    accepted(&node, wallet.send("20000sat").says("the least that the peers relay"), 1.0);

    for sat_per_vb in [2, 3, 4, 5, 9] {
        node.send(&Spend::of(&node.faucet()).fee(sat_per_vb * 1_000_000).sign());
        node.mine(1);
    }
    accepted(&node, wallet.send("30000sat").says("the last 6 blocks"), 3.0);
}

#[test]
fn a_lone_peers_high_floor_gives_no_estimate() {
    let node = Bitcoind::builder().arg("-minrelaytxfee=0.00005").start();
    let (wallet, _) = HotWallet::holding(&node, [500_000]);
    wallet.send("20000sat").exits_with(2).says("--fee-rate");
}

#[test]
fn sends_at_once_share_no_coin_and_print_what_they_sent() {
    let node = Bitcoind::start();
    let (wallet, _) = HotWallet::holding(&node, [100_000, 100_000]);
    // The third can only be paid from the change of another.
    let sends = [(); 3].map(|()| wallet.start_sending("30000sat --fee-rate 2 --again"));
    let txids = sends.map(|send| {
        let output = send.finish();
        let printed: Vec<_> =
            output.stderr.lines().filter(|it| it.contains("change  ")).map(str::to_owned).collect();
        let txid = output.json::<Sent>().txid;
        let sent = node.mempool().into_iter().find(|tx| tx.compute_txid() == txid).unwrap();
        let change = sent.output.iter().find(|it| it.value.to_sat() != 30_000).unwrap();
        let address = Address::from_script(&change.script_pubkey, Network::Regtest).unwrap();
        let expected = format!("{:.8} BTC  to {address} (this wallet)", change.value.to_btc());
        assert!(matches!(&printed[..], [line] if line.contains(&expected)), "{printed:?}");
        txid
    });
    assert_eq!(BTreeSet::from(txids), BTreeSet::from_iter(node.mempool_ids()));
    assert_eq!(node.mempool().iter().map(|tx| paid(tx, &Key::stranger())).sum::<u64>(), 90_000);
    confirm(&node, &wallet);
}
