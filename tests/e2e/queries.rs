//! Reading the store: narrowing, paging, exporting and following.

use bloomlight_tests::EventType::{Confirmed, Seen};
use bloomlight_tests::{Balance, Bitcoind, Bloomlight, CoinRow, HistoryRow, Key, Payee, Spend};

use crate::support::{nowhere, watches, watching_one_key};

/// Two watches, labelled as given, that were paid 10,000 and then 20,000 satoshis.
fn two_paid_watches(node: &Bitcoind, labels: [&str; 2]) -> Bloomlight {
    let light = Bloomlight::new(node);
    for (n, label) in (1..).zip(labels) {
        let key = Key::segwit(n);
        light.run(&["add", &key.address(), "--label", label]).ok();
        node.pay(&key, n * 10_000);
        node.mine(1);
    }
    light.sync();
    light
}

#[test]
fn queries_narrow_to_one_watch_or_to_the_newest() {
    let light = two_paid_watches(&Bitcoind::start(), ["shop", "tips"]);
    let (history, coins) = (light.history(), light.coins());
    assert_eq!(light.balance().confirmed_sat, 30_000);

    assert_eq!(light.json::<Balance>(&["balance", "--watch", "shop"]).confirmed_sat, 10_000);
    assert_eq!(light.json::<Vec<HistoryRow>>(&["history", "--watch", "shop"]), history[1..]);
    assert_eq!(light.json::<Vec<HistoryRow>>(&["history", "--limit", "1"]), history[..1]);
    let tips: Vec<_> = coins.into_iter().filter(|coin| coin.value_sat == 20_000).collect();
    assert_eq!(light.json::<Vec<CoinRow>>(&["coins", "--watch", "tips"]), tips);
}

#[test]
fn removing_a_watch_forgets_its_coins_and_keeps_its_events() {
    let node = Bitcoind::start();
    let light = two_paid_watches(&node, ["shop", "tips"]);
    let events = light.events();
    light.run(&["remove", "shop"]).ok();

    light.expect([&Key::segwit(2)]);
    light.assert_matches(&node);
    assert_eq!((watches(&light).len(), light.events()), (1, events));
}

#[test]
fn labels_stay_text_in_csv() {
    let light = two_paid_watches(&Bitcoind::start(), ["=1+1", "a, \"b\""]);
    let csv = light.run(&["history", "--csv"]).ok().stdout;
    let [heading, newer, older] = csv.lines().collect::<Vec<_>>()[..] else { panic!("{csv}") };

    assert!(heading.split(',').any(|name| name == "txid"), "{csv}");
    for (line, row) in [newer, older].into_iter().zip(light.history()) {
        assert!(line.contains(&row.txid.to_string()), "{csv}");
    }
    assert!(newer.contains(r#""a, ""b""""#), "{csv}");
    assert!(older.contains("'=1+1"), "{csv}");
}

#[test]
fn each_output_has_its_own_label_and_the_csv_sums_to_the_balance() {
    let node = Bitcoind::start();
    let light = two_paid_watches(&node, ["first", "second"]);
    let mut watch = light.watch();
    let [first, second] = [1, 2].map(Key::segwit);
    let both = Spend::of(&node.faucet()).pay(&first, 100_000).pay(&second, 200_000);
    watch.event(Seen, node.send(&both.clone().sign()));
    let bump = both.fee(9_000).sign();
    let event = watch.event(Seen, node.send(&bump));
    assert_eq!(Vec::from_iter(event.outputs.iter().map(|output| output.watch)), [Some(1), Some(2)]);
    assert!(event.time.unwrap().abs_diff(bloomlight_tests::unix_time()) < 300);
    watch.event(
        Seen,
        node.send(&Spend::of(&first.coin(&bump)).pay(&Key::stranger(), 5_000).rest_to(&first)),
    );

    for command in ["history", "events"] {
        let text = light.run(&[command]).ok().stdout;
        for (amount, label) in [("+0.00100000", "first"), ("+0.00200000", "second")] {
            assert!(
                text.lines().any(|line| line.contains(amount) && line.contains(label)),
                "{text}"
            );
        }
        assert!(
            !text.lines().any(|line| line.contains("+0.00300000") && line.contains('"')),
            "{text}"
        );
    }
    let csv = light.run(&["history", "--csv"]).ok().stdout;
    let sum = |label: &str| -> i64 {
        let rows = csv.lines().skip(1).map(|line| Vec::from_iter(line.split(',')));
        rows.filter(|row| row[7].contains(label)).map(|row| row[4].parse::<i64>().unwrap()).sum()
    };
    let balance = light.balance();
    assert_eq!(sum(""), balance.confirmed_sat + balance.pending_sat, "{csv}");
    assert_eq!([sum("first"), sum("second")], [104_500, 220_000], "{csv}");
}

#[test]
fn events_can_be_resumed_and_followed() {
    let node = Bitcoind::start();
    let light = two_paid_watches(&node, ["shop", "tips"]);
    let events = light.events();
    let first = events[0].id.to_string();
    assert_eq!(light.run(&["--json", "events", "--after", &first]).ok().events(), events[1..]);

    let mut follower = light.spawn(&["--json", "events", "--follow"]);
    let coin = node.pay(&Key::segwit(1), 30_000);
    node.mine(1);
    light.sync();
    follower.event(Confirmed, coin.txid());
    assert_eq!(follower.events(), light.events());
}

#[test]
fn a_query_before_any_scan_says_so() {
    let (light, _) = watching_one_key(&nowhere());
    let balance: serde_json::Value = light.run(&["--json", "balance"]).says("sync").json();
    assert_eq!((&balance["confirmed_sat"], &balance["synced"]), (&0.into(), &false.into()));
}
