//! Adding, widening and removing watches, and growing their look-ahead.

use bitcoin::bip32::{Xpriv, Xpub};
use bitcoin::secp256k1::Secp256k1;
use bitcoin::{Network, ScriptBuf, Transaction};
use bloomlight_wallet::EventKind::{Confirmed, Reorged};
use bloomlight_wallet::input::NewWatch;
use bloomlight_wallet::{
    AddOptions, Added, Extent, MAX_GAP, MAX_LABEL_BYTES, ScannedScripts, Scope, ScriptIndex,
    WatchError,
};

use crate::rig::{
    Rig, STRANGER, address, foreign, outline, output, pay, pay_scripts, script, since, target,
};

fn xpub() -> Xpub {
    Xpub::from_priv(&Secp256k1::new(), &Xpriv::new_master(Network::Regtest, &[7; 32]).unwrap())
}

fn descriptor() -> NewWatch {
    target(&format!("wpkh({}/0/*)", xpub()))
}

fn child(index: u32) -> ScriptBuf {
    descriptor().target.branches()[0].scripts(index..index + 1).unwrap().remove(0)
}

fn pay_child(index: u32) -> Transaction {
    pay_scripts(&[foreign(index)], [(child(index), 1)])
}

fn gap(gap: u32) -> AddOptions {
    AddOptions { gap: Some(gap), ..AddOptions::default() }
}

#[test]
fn the_look_ahead_grows_in_mid_block_whatever_the_order() {
    let apart: Vec<_> = (0..40).rev().map(|step| pay_child(3 * step)).collect();
    let together = pay_scripts(&[foreign(0)], (0..40).rev().map(|step| (child(3 * step), 1)));
    for block in [Vec::from_iter(&apart), vec![&together]] {
        let mut rig = Rig::new();
        rig.add_one(&descriptor(), &gap(3));
        rig.catch_up();
        rig.mine(&block);
        assert_eq!((rig.balance().0, rig.news().len()), (40, block.len()));

        rig.restart();
        rig.mine(&[&pay_child(120)]);
        assert_eq!(rig.balance().0, 41);
    }
}

#[test]
fn a_block_that_uses_up_the_look_ahead_outdates_older_filters() {
    let mut rig = Rig::new();
    rig.add_one(&descriptor(), &gap(3));
    let (scan, filter) = (rig.store().scans().unwrap()[0].id, rig.set().generation());
    rig.mine(&[&pay_child(2)]);
    let id = bloomlight_chain::BlockId { height: 1, hash: rig.chain[1].block_hash() };
    let transactions = bitcoin::consensus::serialize(&rig.chain[1].txdata);
    let block =
        bloomlight_wallet::ProvenBlock::from_whole(id, rig.chain[1].header, transactions).unwrap();

    assert!(rig.set_mut().sight(scan, &block).unwrap().due > filter);
    assert!(rig.set_mut().take_changes().contains(&bloomlight_wallet::SetChange::Script(child(5))));
    let filter = rig.set().generation();
    assert!(rig.set_mut().sight(scan, &block).unwrap().due <= filter);
}

#[test]
fn a_wider_gap_finds_what_lay_beyond_the_old_one() {
    let mut rig = Rig::new();
    rig.mine(&[&pay_child(30)]);
    for (width, found) in [(5, 0), (31, 1)] {
        rig.add_one(&descriptor(), &gap(width));
        rig.catch_up();
        assert_eq!(rig.balance().0, found);
    }
}

#[test]
fn a_late_watch_is_told_only_its_own_part_of_a_shared_transaction() {
    let mut rig = Rig::watching(&[1]);
    let shared = pay(&[foreign(0)], &[(1, 500), (2, 70)]);
    let sweep = pay(&[output(&shared, 1)], &[(1, 60)]);
    rig.relay(&shared);
    rig.mine(&[&shared]);
    rig.mine(&[&sweep]);
    rig.news();

    rig.now += 3_600;
    let late = rig.add_one(&address(&script(2)), &AddOptions::default());
    rig.scan_to(1);
    rig.restart();
    rig.catch_up();
    let events = rig.news();
    assert_eq!(
        outline(&events),
        [(Confirmed, shared.compute_txid(), 70), (Confirmed, sweep.compute_txid(), -70)]
    );
    assert!(events.iter().all(|event| event.historical));
    assert_eq!(rig.amounts(&Scope::All), [-10, 570]);
    assert_eq!(rig.amounts(&Scope::Watches(vec![late])), [-70, 70]);
    assert_eq!(rig.balance(), (560, 0, 0));
}

#[test]
fn a_spend_reorged_before_the_late_scan_reaches_it_is_still_debited() {
    let mut rig = Rig::watching(&[1]);
    let payment = pay(&[foreign(0)], &[(2, 70)]);
    let sweep = pay(&[output(&payment, 0)], &[(1, 60)]);
    rig.mine(&[&payment]);
    rig.mine(&[&sweep]);
    rig.add_one(&address(&script(2)), &AddOptions::default());
    rig.news();
    rig.scan_to(1);
    rig.reorg(1);
    let sweep = sweep.compute_txid();
    assert_eq!(
        outline(&rig.news()),
        [(Confirmed, payment.compute_txid(), 70), (Confirmed, sweep, -70), (Reorged, sweep, -10)]
    );
    assert_eq!(rig.balance(), (70, -10, 0));
}

#[test]
fn removing_a_watch_takes_its_part_of_the_history_and_keeps_the_events() {
    let mut rig = Rig::watching(&[1, 2]);
    let shared = pay(&[foreign(0)], &[(1, 500), (2, 70), (2, 5)]);
    rig.mine(&[&shared, &pay(&[output(&shared, 1)], &[(STRANGER, 60)])]);
    rig.relay(&pay(&[foreign(1)], &[(2, 9)]));
    let removed = rig.store().newest_watch().unwrap();
    rig.remove(removed);
    assert_eq!((rig.amounts(&Scope::All), rig.balance()), (vec![500], (500, 0, 0)));
    assert_eq!(rig.news().len(), 3);
    assert!(matches!(
        rig.change(|store, now| store.remove_watch(removed, now)),
        Err(WatchError::Unknown)
    ));

    assert_ne!(rig.add_one(&address(&script(2)), &AddOptions::default()), removed);
    rig.catch_up();
    assert_eq!(rig.amounts(&Scope::All), [-70, 575]);
}

#[test]
fn a_shared_script_counts_once_and_lasts_until_its_last_watch_goes() {
    let mut rig = Rig::new();
    let both = [descriptor(), address(&child(0))].map(|watch| rig.add_one(&watch, &gap(3)));
    rig.mine(&[&pay_child(0)]);
    rig.catch_up();
    assert_eq!(rig.news().len(), 1);
    assert_eq!(rig.amounts(&Scope::Watches(both.into())), [1]);
    for (watch, left) in both.into_iter().zip([1, 0]) {
        rig.remove(watch);
        assert_eq!(rig.balance(), (left, 0, 0));
    }
}

#[test]
fn a_watch_that_inherits_a_coin_looks_for_its_spend() {
    for heir_has_started in [false, true] {
        let mut rig = Rig::new();
        let payment = pay_child(0);
        rig.mine(&[&payment]);
        rig.mine(&[&pay(&[output(&payment, 0)], &[(STRANGER, 1)])]);
        rig.mine_empty(2);
        let leaving = rig.add_one(&address(&child(0)), &AddOptions::default());
        rig.scan_to(1);
        rig.add_one(&descriptor(), &AddOptions { gap: Some(3), ..since(4) });
        if heir_has_started {
            rig.scan_to(1);
        }
        rig.remove(leaving);
        rig.catch_up();
        assert_eq!((rig.amounts(&Scope::All), rig.balance().0), (vec![-1, 1], 0));
    }
}

#[test]
fn a_repeat_adds_nothing_and_a_birthday_only_moves_earlier() {
    let mut rig = Rig::new();
    (1..=3).for_each(|number| rig.mine(&[&pay(&[foreign(number)], &[(1, number.into())])]));
    let twice = [address(&script(1)), address(&script(1))];
    let added = rig.add(&twice, &since(2)).unwrap();
    let repeat = Added { id: added[0].id, is_new: false };
    assert_eq!(added, [Added { is_new: true, ..repeat }, repeat]);
    rig.catch_up();
    assert_eq!(rig.amounts(&Scope::All), [3, 2]);

    for options in [since(2), since(3), AddOptions::default()] {
        assert_eq!(rig.add(&twice, &options).unwrap(), [repeat; 2]);
        assert_eq!(rig.store().scanned_height().unwrap(), Some(3));
    }
    rig.add(&twice, &since(1)).unwrap();
    assert_eq!(rig.store().scanned_height().unwrap(), None);
    rig.catch_up();
    assert_eq!((rig.amounts(&Scope::All), rig.news().len()), (vec![3, 2, 1], 3));
}

#[test]
fn past_a_limit_nothing_is_stored() {
    let mut rig = Rig::new();
    let fine = address(&script(1));
    for width in [0, MAX_GAP + 1] {
        assert!(matches!(rig.add(&[descriptor()], &gap(width)), Err(WatchError::Gap)));
    }
    let wordy = NewWatch { label: Some("x".repeat(MAX_LABEL_BYTES + 1)), ..address(&script(2)) };
    assert!(matches!(rig.add(&[fine.clone(), wordy], &gap(1)), Err(WatchError::LabelTooLong)));
    let eight_branches = target(&xpub().to_string());
    let refused = rig.add(&[fine, eight_branches], &gap(MAX_GAP));
    assert!(matches!(refused, Err(WatchError::TooManyScripts(800_000..))));
    assert!(!rig.store().has_watches().unwrap());
    assert_eq!(rig.store().scans().unwrap(), []);
}

#[test]
fn a_name_that_fits_two_watches_selects_neither() {
    let mut rig = Rig::new();
    let first = rig.add_one(&address(&script(1)), &AddOptions::default());
    assert_eq!(rig.store().find_watch(&first.to_string()).unwrap(), first);
    let numbered = NewWatch { label: Some(first.to_string()), ..address(&script(2)) };
    let second = rig.add_one(&numbered, &AddOptions::default());
    assert!(matches!(rig.store().find_watch(&first.to_string()), Err(WatchError::Ambiguous(2))));
    assert_eq!(rig.store().find_watch(&numbered.target.to_string()).unwrap(), second);
}

#[test]
fn a_wait_leaves_the_birthday_that_a_watch_was_given() {
    let mut rig = Rig::new();
    rig.mine_empty(9);
    let watch = address(&script(1));
    let id = rig.add_one(&watch, &since(5));
    rig.catch_up();
    rig.change(|store, now| store.watch_for_payment(&watch.target, None, now)).unwrap();
    assert_eq!(ScriptIndex::new(rig.store()).extent(&script(1)).unwrap(), Extent::UpTo(Some(9)));
    rig.add_one(&watch, &AddOptions::default());
    assert_eq!(rig.store().watch(id).unwrap().scanned_height, Some(9));
}

#[test]
fn a_script_in_two_watches_is_known_only_as_far_as_both_are_scanned() {
    let mut rig = Rig::new();
    rig.mine_empty(9);
    let shared = descriptor().target.branches()[0].scripts(0..1).unwrap().remove(0);
    rig.add_one(&address(&shared), &since(8));
    rig.catch_up();
    let extent = |rig: &Rig| ScriptIndex::new(rig.store()).extent(&shared).unwrap();
    rig.add_one(&descriptor(), &since(2));
    assert_eq!(extent(&rig), Extent::UpTo(None));
    rig.scan_to(4);
    assert_eq!(extent(&rig), Extent::UpTo(Some(4)));
    rig.catch_up();
    assert_eq!(extent(&rig), Extent::UpTo(Some(9)));
}

#[test]
fn a_watch_is_among_the_scanned_scripts_only_from_a_moment_when_its_history_was_whole() {
    let (mut rig, mut scanned) = (Rig::watching(&[1]), ScannedScripts::default());
    let held = |scanned: &ScannedScripts, rig: &Rig| {
        [1, 2].map(|owner| scanned.contains(rig.store(), &script(owner)).unwrap())
    };
    rig.mine_empty(9);
    scanned.follow(&rig.syncer).unwrap();
    rig.add_one(&address(&script(2)), &since(2));
    assert_eq!(held(&scanned, &rig), [true, false]);
    rig.scan_to(4);
    scanned.follow(&rig.syncer).unwrap();
    rig.catch_up();
    assert_eq!(held(&scanned, &rig), [true, false]);
    scanned.follow(&rig.syncer).unwrap();
    assert_eq!(held(&scanned, &rig), [true, true]);
}
