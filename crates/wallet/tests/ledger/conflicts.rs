//! Rivals, drops and orphaned coinbases.

use bitcoin::Amount;
use bloomlight_wallet::EventKind::{Confirmed, Replaced, Seen};
use bloomlight_wallet::{AddOptions, PendingUpdate, Scope, TxStatus};

use crate::rig::{Rig, STRANGER, address, coinbase, foreign, outline, output, pay, script};

#[test]
fn fee_bumps_keep_one_amount_pending_and_the_original_can_still_win() {
    let mut rig = Rig::watching(&[1]);
    let versions = [9, 8, 7].map(|change| pay(&[foreign(0)], &[(1, 500), (STRANGER, change)]));
    rig.relay(&versions[0]);
    rig.news();
    for [old, new] in versions.array_windows() {
        assert!(rig.relay(new));
        assert!(!rig.relay(old));
        let (old, new, events) = (old.compute_txid(), new.compute_txid(), rig.news());
        assert_eq!(outline(&events), [(Replaced, old, 500), (Seen, new, 500)]);
        assert_eq!(
            (events[0].replaced_by, events[0].still_paid.map(Amount::to_sat)),
            (Some(new), Some(500))
        );
        assert_eq!(events[1].replaces, [old]);
        assert_eq!(rig.balance(), (0, 500, 0));
    }
    rig.mine(&[&versions[0]]);
    assert_eq!(rig.news()[1].replaces, [versions[2].compute_txid()]);
    assert_eq!(rig.balance(), (500, 0, 0));
}

#[test]
fn a_payment_cancelled_in_a_reorg_names_its_rival_and_pays_nothing() {
    let mut rig = Rig::watching(&[1]);
    let rival = pay(&[foreign(0)], &[(STRANGER, 500)]);
    rig.mine(&[&pay(&[foreign(0)], &[(1, 500)])]);
    rig.reorg(0);
    rig.restart();
    rig.mine(&[&rival]);
    let event = rig.news().pop().unwrap();
    assert_eq!(
        (event.replaced_by, event.still_paid.map(Amount::to_sat)),
        (Some(rival.compute_txid()), Some(0))
    );
    assert_eq!(rig.balance(), (0, 0, 0));
}

#[test]
fn a_fee_bump_met_by_another_watchs_scan_is_no_cancellation() {
    let mut rig = Rig::watching(&[1]);
    rig.mine_empty(1);
    rig.add_one(&address(&script(2)), &AddOptions::default());
    let versions = [9, 8, 7].map(|change| pay(&[foreign(0)], &[(2, 500), (STRANGER, change)]));
    rig.relay(&versions[0]);
    rig.relay(&versions[1]);
    rig.mine(&[&versions[2]]);
    rig.catch_up();

    let (events, [a, b, c]) = (rig.news(), versions.map(|version| version.compute_txid()));
    assert_eq!(
        outline(&events),
        [
            (Seen, a, 500),
            (Replaced, a, 500),
            (Seen, b, 500),
            (Replaced, b, 500),
            (Confirmed, c, 500)
        ]
    );
    assert_eq!(
        [events[1].still_paid.map(Amount::to_sat), events[3].still_paid.map(Amount::to_sat)],
        [Some(500); 2]
    );
    assert_eq!([&events[2].replaces, &events[4].replaces], [&[a], &[b]]);
}

#[test]
fn a_peer_neither_locks_a_coin_nor_displaces_our_spend_or_its_parent() {
    let mut rig = Rig::watching(&[1]);
    let payment = pay(&[foreign(0)], &[(1, 500)]);
    let [ours, unsigned] = [490, 1].map(|sat| pay(&[output(&payment, 0)], &[(STRANGER, sat)]));
    rig.mine(&[&payment]);
    rig.relay(&unsigned);
    assert_eq!((rig.balance().0, rig.store().coins(&Scope::All).unwrap().len()), (500, 1));

    assert!(rig.send(&ours));
    assert!(!rig.relay(&pay(&[output(&payment, 0)], &[(STRANGER, 2)])));
    rig.reorg(0);
    let cancellation = pay(&[foreign(0)], &[(STRANGER, 500)]);
    assert!(!rig.relay(&cancellation));
    assert_eq!(rig.status(&ours), Some(TxStatus::Pending));

    rig.mine(&[&cancellation]);
    assert_eq!(rig.status(&ours), Some(TxStatus::Replaced));
}

#[test]
fn a_lagging_peer_cannot_bring_back_a_payment_whose_parent_was_replaced() {
    let mut rig = Rig::watching(&[1]);
    let [parent, rival] = [900, 800].map(|sat| pay(&[foreign(0)], &[(STRANGER, sat)]));
    let payment = pay(&[output(&parent, 0)], &[(1, 500)]);
    assert!(rig.relay(&payment) && rig.relay(&parent));
    rig.mine(&[&rival]);

    assert!(!rig.relay(&payment));
    assert_eq!(rig.status(&payment), Some(TxStatus::Replaced));
    assert_eq!(rig.balance(), (0, 0, 0));
}

#[test]
fn blocks_are_contested_from_where_a_foreign_coin_was_last_seen_unspent() {
    let mut rig = Rig::watching(&[1]);
    let payment = pay(&[foreign(0)], &[(1, 500)]);
    rig.mine(&[&payment]);
    rig.mine_empty(4);
    rig.send(&pay(&[output(&payment, 0)], &[(STRANGER, 400)]));
    assert_eq!(rig.set().next_contested(0, 10), None);

    rig.send(&pay(&[foreign(1)], &[(1, 500)]));
    let from = |rig: &Rig, height| rig.set().next_contested(height, 10);
    assert_eq!([0, 15, 16].map(|height| from(&rig, height)), [Some(6..16), Some(15..16), None]);
    rig.reorg(3);
    assert_eq!(from(&rig, 0), Some(4..14));
}

#[test]
fn a_coinbase_that_is_mined_twice_counts_once() {
    let mut rig = Rig::watching(&[1]);
    let reward = coinbase(0, 1, 50);
    rig.mine(&[&reward]);
    rig.mine(&[&reward]);
    assert_eq!(outline(&rig.news()), [(Confirmed, reward.compute_txid(), 50)]);
    assert_eq!(rig.balance(), (0, 0, 50));
}

#[test]
fn an_orphaned_coinbase_kills_its_spend_and_frees_the_other_coin() {
    let mut rig = Rig::watching(&[1]);
    let (ordinary, reward) = (pay(&[foreign(0)], &[(1, 500)]), coinbase(0, 1, 50));
    let spend = pay(&[output(&ordinary, 0), output(&reward, 0)], &[(STRANGER, 540)]);
    rig.mine(&[&ordinary]);
    rig.mine(&[&reward]);
    rig.mine_empty(99);
    assert_eq!(rig.balance(), (500, 0, 50));
    rig.mine_empty(1);
    assert_eq!(rig.balance(), (550, 0, 0));
    rig.mine(&[&spend]);
    rig.reorg(1);
    assert_eq!(rig.status(&spend), Some(TxStatus::Dropped));
    assert_eq!(rig.balance(), (500, 0, 0));
}

#[test]
fn invented_amounts_break_no_query() {
    let mut rig = Rig::watching(&[1]);
    let all_money = Amount::MAX_MONEY.to_sat();
    assert!(!rig.relay(&pay(&[foreign(0)], &[(1, all_money), (1, 1)])));

    let fakes: Vec<_> = (0..4_400).map(|n| pay(&[foreign(n)], &[(1, all_money)])).collect();
    let sweep = pay(&Vec::from_iter(fakes.iter().map(|fake| output(fake, 0))), &[(1, 1)]);
    rig.relay_all(&[fakes, vec![sweep]].concat(), u64::MAX);

    for scope in [Scope::All, Scope::Watches(vec![rig.store().newest_watch().unwrap()])] {
        assert_eq!(rig.store().balance(&scope).unwrap().confirmed.to_sat(), 0);
        assert_eq!(rig.amounts(&scope).len(), 4_401);
    }
    assert_eq!(rig.store().receipts(&script(1)).unwrap().len(), 4_400);
}

#[test]
fn a_dropped_transaction_counts_against_its_source_for_a_day() {
    let mut rig = Rig::watching(&[1]);
    let [kept, dropped] = [0, 1].map(|number| pay(&[foreign(number)], &[(1, 500)]));
    rig.relay(&kept);
    rig.relay(&dropped);
    rig.update(dropped.compute_txid(), PendingUpdate::Dropped);
    let load = |now| {
        rig.store().source_loads(now).map(|all| (all["peer"].pending, all["peer"].recent)).unwrap()
    };
    assert_eq!([load(rig.now + 86_399), load(rig.now + 86_400)], [(1, 2), (1, 1)]);
}

#[test]
fn a_payment_that_keeps_coming_back_uses_up_its_sources_quota() {
    let mut rig = Rig::watching(&[1]);
    let payment = pay(&[foreign(0)], &[(1, 500)]);
    for round in 1..=3 {
        assert!(rig.relay(&payment));
        assert_eq!(rig.store().source_loads(rig.now).unwrap()["peer"].recent, round);
        assert!(!rig.relay_all(&[pay(&[foreign(0)], &[(STRANGER, 400)])], 0));
    }
}

#[test]
fn a_mined_rival_still_counts_after_the_watch_that_it_paid_is_removed() {
    let mut rig = Rig::watching(&[1, 2]);
    let [payment, rival] = [1, 2].map(|owner| pay(&[foreign(0)], &[(owner, 500)]));
    rig.relay(&payment);
    rig.mine(&[&rival]);
    rig.remove(rig.store().newest_watch().unwrap());
    rig.relay(&payment);
    assert_eq!((rig.status(&payment), rig.balance()), (Some(TxStatus::Replaced), (0, 0, 0)));
    assert_eq!(rig.amounts(&Scope::All), [500]);

    rig.news();
    rig.add_one(&address(&script(2)), &AddOptions::default());
    rig.catch_up();
    assert_eq!(outline(&rig.news())[0], (Confirmed, rival.compute_txid(), 500));
    assert_eq!(rig.balance(), (500, 0, 0));
}
