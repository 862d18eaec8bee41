//! What events and queries say: settling, history against news, labels and pages.

use bloomlight_wallet::EventKind::{Confirmed, Reorged, Settled};
use bloomlight_wallet::{AddOptions, Dating, Page, Scope, StoreError};

use crate::rig::{DEPTH, Rig, START, STRANGER, address, foreign, output, pay, script};
use crate::spending::assert_refused;

#[test]
fn a_payment_settles_once_and_again_only_after_a_reorg() {
    let mut rig = Rig::watching(&[1]);
    let payment = pay(&[foreign(0)], &[(1, 500)]);
    let news =
        |rig: &mut Rig| Vec::from_iter(rig.news().iter().map(|it| (it.kind, it.confirmations)));
    for _ in 0..2 {
        rig.mine(&[&payment]);
        rig.mine_empty(DEPTH - 2);
        assert_eq!(news(&mut rig), [(Confirmed, 1)]);
        rig.mine_empty(1);
        assert_eq!(news(&mut rig), [(Settled, DEPTH)]);
        rig.reorg(2);
        rig.mine_empty(DEPTH);
        rig.reorg(0);
        assert_eq!(news(&mut rig), [(Reorged, 0)]);
    }
}

#[test]
fn a_page_of_events_may_begin_or_end_between_confirmed_and_settled() {
    let mut rig = Rig::new();
    (0..3).for_each(|number| rig.mine(&[&pay(&[foreign(number)], &[(1, 500)])]));
    rig.mine_empty(DEPTH);
    rig.add_one(&address(&script(1)), &AddOptions::default());
    rig.catch_up();

    let all = rig.store().events(0, 100).unwrap();
    let outline = all.iter().map(|event| (event.id, event.kind));
    assert!(outline.eq((1..=6).zip([Confirmed, Settled].into_iter().cycle())));
    assert_eq!(rig.store().last_event_id().unwrap(), 6);
    for (after, limit) in (0..=6).flat_map(|after| (0..=3).map(move |limit| (after, limit))) {
        let page = rig.store().events(after as u64, limit as u32).unwrap();
        assert_eq!(page, all[after..all.len().min(after + limit)]);
    }
}

#[test]
fn only_what_was_mined_before_its_watch_is_historical() {
    for (dating, expected) in [
        (None, [false, false, false]),
        (Some(Dating::ClockLead(0)), [true, false, false]),
        (Some(Dating::ClockLead(600)), [false, false, false]),
        (Some(Dating::Height(2)), [true, true, false]),
    ] {
        let mut rig = Rig::new();
        rig.now = u64::from(START) + 900;
        let watch = rig.add_one(&address(&script(1)), &AddOptions::default());
        (0..3).for_each(|number| rig.mine(&[&pay(&[foreign(number)], &[(1, 500)])]));
        if let Some(dating) = dating {
            rig.date(watch, dating);
        }
        rig.catch_up();
        assert_eq!(Vec::from_iter(rig.news().iter().map(|event| event.historical)), expected);
    }
}

#[test]
fn events_and_history_carry_the_block_and_the_label() {
    let mut rig = Rig::new();
    let watch = address(&script(1));
    rig.add_one(&watch, &AddOptions { label: Some("it's rent".into()), ..AddOptions::default() });
    rig.catch_up();
    rig.mine(&[&pay(&[foreign(0)], &[(STRANGER, 1), (1, 500)])]);

    let (event, hash) = (rig.news().remove(0), rig.chain[1].block_hash());
    assert_eq!((event.height, event.block_hash), (Some(1), Some(hash)));
    assert_eq!(
        serde_json::to_value(event.outputs).unwrap(),
        serde_json::json!([{
            "vout": 1, "address": watch.target.to_string(), "value_sat": 500, "watch": 1, "label": "it's rent", "change": false
        }])
    );
    for scope in [Scope::All, Scope::Watches(rig.store().find_watches("it's rent").unwrap())] {
        let entry = rig.store().history(&scope, Page::default()).unwrap().remove(0);
        assert_eq!((entry.block_hash, entry.label.as_deref()), (Some(hash), Some("it's rent")));
    }
}

#[test]
fn pages_cover_the_history_once_newest_first() {
    let mut rig = Rig::watching(&[1]);
    let payments: Vec<_> =
        (1..=9).map(|number| pay(&[foreign(number)], &[(1, number.into())])).collect();
    payments[..6].chunks(3).for_each(|block| rig.mine(&Vec::from_iter(block)));
    payments[6..].iter().for_each(|payment| assert!(rig.relay(payment)));

    for scope in [Scope::All, Scope::Watches(vec![rig.store().newest_watch().unwrap()])] {
        let page = |after| rig.store().history(&scope, Page { after, limit: Some(2) }).unwrap();
        let pages =
            std::iter::successors(Some(page(None)), |last| Some(page(Some(last.last()?.txid))));
        let amounts: Vec<_> =
            pages.map(|page| Vec::from_iter(page.iter().map(|it| it.net.to_sat()))).collect();
        assert_eq!(amounts, [&[9, 8][..], &[7, 6], &[5, 4], &[3, 2], &[1], &[]]);
        let unknown = Page { after: Some(foreign(0).txid), limit: None };
        assert_refused!(rig.store().history(&scope, unknown), StoreError::UnknownCursor);
    }
    assert_eq!(Vec::from_iter(rig.store().events(3, 2).unwrap().iter().map(|it| it.id)), [4, 5]);
}

#[test]
fn a_page_of_coins_after_a_forgotten_transaction_is_not_the_end() {
    let mut rig = Rig::watching(&[1, 2]);
    let [forgotten, kept] = [2, 1].map(|owner| pay(&[foreign(owner.into())], &[(owner, 500)]));
    rig.mine(&[&forgotten, &kept]);
    let page = Page { after: Some(output(&forgotten, 0)), limit: None };
    assert_eq!(rig.store().page_of_coins(&Scope::All, page).unwrap()[0].txid, kept.compute_txid());

    rig.remove(rig.store().newest_watch().unwrap());
    assert_refused!(rig.store().page_of_coins(&Scope::All, page), StoreError::UnknownCursor);
}

#[test]
fn change_is_no_receipt() {
    let mut rig = Rig::watching(&[1]);
    let payment = pay(&[foreign(0)], &[(1, 500), (1, 20)]);
    rig.mine(&[&payment, &pay(&[output(&payment, 0)], &[(1, 300)])]);
    let receipts = rig.store().receipts(&script(1)).unwrap();
    assert_eq!(Vec::from_iter(receipts.iter().map(|receipt| receipt.value.to_sat())), [520]);
}
