//! What history says of fees, recipients and times, and finding one transaction or address.

use std::collections::HashMap;

use bitcoin::{Address, Amount, Network, Transaction};
use bloomlight_wallet::PartKind::{self, Fee, Received, Sent, Spent};
use bloomlight_wallet::input::Period;
use bloomlight_wallet::keys::AccountKind::Bip84;
use bloomlight_wallet::{
    HistoryEntry, LookupError, Page, PendingUpdate, Place, Scope, ScriptIndex,
};

use crate::rig::{Rig, START, STRANGER, coinbase, foreign, output, pay, script};
use crate::spending::{accept, assert_refused, fresh, offer_bump, payment, send, wallet};

pub(crate) fn entry(rig: &Rig, transaction: &Transaction) -> HistoryEntry {
    rig.store().transaction(&Scope::All, transaction.compute_txid()).unwrap().unwrap().entry
}

pub(crate) fn address_of(owner: u8) -> Address {
    Address::from_script(&script(owner), Network::Regtest).unwrap()
}

fn parts(entry: &HistoryEntry) -> Vec<(PartKind, i64)> {
    entry.parts().iter().map(|part| (part.kind, part.amount.to_sat())).collect()
}

fn only(rig: &Rig, owners: &[u8]) -> Scope {
    let find = |owner: &u8| rig.store().find_watch(&address_of(*owner).to_string()).unwrap();
    Scope::Watches(owners.iter().map(find).collect())
}

#[test]
fn a_fee_is_given_only_where_every_input_is_known_and_charged_only_if_all_are_ours() {
    let mut rig = Rig::watching(&[1, 2]);
    let mined = coinbase(9, 1, 50);
    let funding = pay(&[foreign(0)], &[(1, 1_000), (1, 2_000), (STRANGER, 700)]);
    let ours = pay(&[output(&funding, 0)], &[(STRANGER, 600), (2, 100), (1, 250)]);
    let joint = pay(&[output(&funding, 1), foreign(1)], &[(STRANGER, 5_000), (1, 1_500)]);
    let theirs = pay(&[output(&funding, 2)], &[(2, 400), (STRANGER, 290)]);
    rig.mine(&[&mined, &funding, &ours, &joint, &theirs]);

    for (transaction, fee, recipients, amounts) in [
        (&mined, None, 0, &[(Received, 50)][..]),
        (&funding, None, 0, &[(Received, 1_000), (Received, 2_000)]),
        (&ours, Some(50), 1, &[(Received, 100), (Sent, -100), (Sent, -600), (Fee, -50)]),
        (&joint, None, 1, &[(Spent, -500)]),
        (&theirs, Some(10), 0, &[(Received, 400)]),
    ] {
        let entry = entry(&rig, transaction);
        assert_eq!((entry.fee.map(Amount::to_sat), entry.recipients.len()), (fee, recipients));
        assert_eq!(parts(&entry), amounts);
    }
    // To the first watch alone, the second is a recipient.
    let narrow = rig.store().transaction(&only(&rig, &[1]), ours.compute_txid()).unwrap().unwrap();
    assert_eq!(parts(&narrow.entry), [(Sent, -600), (Sent, -100), (Fee, -50)]);
    assert_eq!(rig.store().transaction(&only(&rig, &[2]), joint.compute_txid()).unwrap(), None);
}

#[test]
fn history_and_events_agree_on_what_only_returns_to_its_address() {
    for (each, is_change) in [(400, true), (600, false)] {
        let mut rig = Rig::watching(&[1]);
        let funding = pay(&[foreign(0)], &[(1, 1_000)]);
        let joint = pay(&[output(&funding, 0), foreign(1)], &[(1, each), (1, each)]);
        rig.mine(&[&funding, &joint]);
        let outputs = entry(&rig, &joint).outputs;
        assert_eq!(outputs, rig.news().pop().unwrap().outputs);
        assert!(outputs.iter().all(|output| output.change == is_change));
    }
}

#[test]
fn only_a_parent_of_ours_is_known_to_be_pending() {
    let mut rig = Rig::watching(&[1, 2]);
    // Asked for a parent, a node also sends one from its newest block.
    let mined = pay(&[foreign(0)], &[(STRANGER, 900)]);
    let payment = pay(&[output(&mined, 0)], &[(1, 800)]);
    let onward = pay(&[output(&payment, 0)], &[(2, 750)]);
    assert!([&payment, &mined, &onward].map(|it| rig.relay(it)) == [true; 3]);
    for (owner, has_pending_parent, fee) in [(1, false, 100), (2, true, 50)] {
        let place = ScriptIndex::new(rig.store()).outputs(&script(owner)).unwrap()[0].funding.place;
        assert_eq!(place, Place::Mempool { has_pending_parent, fee: Some(Amount::from_sat(fee)) });
    }
}

#[test]
fn a_queued_bump_names_its_fee_and_recipient_but_moves_no_money() {
    let mut rig = wallet(Bip84, &[100_000]);
    let original = send(&mut rig, payment(20_000, 2));
    accept(&mut rig, &original);
    let offer = offer_bump(&mut rig, &original, 9);
    let queued = entry(&rig, &offer);
    assert_eq!(parts(&queued), [(Spent, 0)]);

    accept(&mut rig, &offer);
    let taken = entry(&rig, &offer);
    assert!(taken.fee > entry(&rig, &original).fee);
    assert_eq!((queued.fee, queued.recipients), (taken.fee, taken.recipients));
}

#[test]
fn the_first_sighting_outlasts_a_block_and_a_reorg() {
    let mut rig = Rig::watching(&[1]);
    let [relayed, unseen] = [0, 1].map(|number| pay(&[foreign(number)], &[(1, 500)]));
    rig.relay(&relayed);
    rig.now += 5_000;
    rig.mine(&[&relayed, &unseen]);
    assert_eq!(entry(&rig, &unseen).first_seen, None);
    rig.reorg(0);
    rig.mine(&[&relayed]);
    assert_eq!(entry(&rig, &relayed).first_seen, Some(START.into()));
}

#[test]
fn a_period_includes_its_ends_and_the_limit_counts_within_it() {
    let mut rig = Rig::watching(&[1]);
    (1..=5).for_each(|height| rig.mine(&[&pay(&[foreign(height)], &[(1, height.into())])]));
    let time = |height: u32| Some(u64::from(START + 600 * height));
    let heights = |limit| {
        let (period, page) = (Period { from: time(2), to: time(4) }, Page { after: None, limit });
        let heights = rig.store().read_history(&Scope::All, period, page, |entries| {
            Vec::from_iter(entries.map(|entry| entry.unwrap().height.unwrap()))
        });
        heights.unwrap()
    };
    assert_eq!((heights(None), heights(Some(2))), (vec![4, 3, 2], vec![4, 3]));
}

#[test]
fn a_period_goes_by_the_time_that_a_transaction_has_now() {
    let mut rig = Rig::watching(&[1]);
    let payment = pay(&[foreign(0)], &[(1, 500)]);
    let is_only_at = |rig: &Rig, time: u64| {
        let count = |time| {
            let period = Period { from: Some(time), to: Some(time) };
            rig.store().read_history(&Scope::All, period, Page::default(), |it| it.count()).unwrap()
        };
        [time - 1, time, time + 1].map(count) == [0, 1, 0]
            && entry(rig, &payment).time == Some(time)
    };
    rig.relay(&payment);
    assert!(is_only_at(&rig, rig.now));
    rig.mine(&[&payment]);
    assert!(is_only_at(&rig, u64::from(START) + 600));
    rig.now += 5_000;
    rig.reorg(0);
    assert!(is_only_at(&rig, rig.now));
    rig.update(payment.compute_txid(), PendingUpdate::Dropped);
    rig.now += 5_000;
    rig.relay(&payment);
    assert!(is_only_at(&rig, rig.now));
}

#[test]
fn a_watch_with_thousands_of_outputs_has_only_its_own_history() {
    let mut rig = Rig::watching(&[1, 2]);
    let many = pay(&[foreign(0)], &[(1, 10); 2_001]);
    let sweep = pay(&[output(&many, 7)], &[(STRANGER, 9)]);
    rig.mine(&[&many, &pay(&[foreign(1)], &[(2, 500)]), &sweep]);
    assert_eq!(rig.amounts(&only(&rig, &[1])), [-10, 20_010]);
    assert_eq!(rig.amounts(&only(&rig, &[2])), [500]);
}

#[test]
fn the_start_of_an_id_finds_a_transaction_unless_two_share_it() {
    let mut rig = Rig::watching(&[1]);
    let mut by_start = HashMap::new();
    let (first, second) = (0..)
        .map(|number| pay(&[foreign(number)], &[(1, 500)]))
        .find_map(|it| {
            Some((by_start.insert(it.compute_txid().to_string()[..4].to_owned(), it.clone())?, it))
        })
        .unwrap();
    let id = first.compute_txid().to_string();
    let find = |rig: &Rig, digits: usize| {
        rig.store().find_txid(&id[..digits].to_uppercase().parse().unwrap())
    };

    assert_refused!(find(&rig, 4), LookupError::UnknownTransaction);
    rig.mine(&[&first]);
    assert_eq!(find(&rig, 4).unwrap(), first.compute_txid());
    rig.relay(&second);
    assert_refused!(find(&rig, 4), LookupError::AmbiguousTransaction(2));
    assert_eq!(find(&rig, 11).unwrap(), first.compute_txid());
}

#[test]
fn an_address_tells_what_it_received_from_what_it_holds() {
    let mut rig = Rig::watching(&[1]);
    let funding = pay(&[foreign(0)], &[(1, 500), (1, 20)]);
    rig.mine(&[&funding, &pay(&[output(&funding, 0)], &[(STRANGER, 490)])]);
    rig.relay(&pay(&[foreign(1)], &[(1, 7)]));

    let report = rig.store().address(&address_of(1)).unwrap();
    let sums = [report.received, report.pending, report.balance].map(Amount::to_sat);
    assert_eq!((sums, report.payments.len()), ([520, 7, 20], 2));
    assert_refused!(rig.store().address(&address_of(STRANGER)), LookupError::UnknownAddress);
}

#[test]
fn the_addresses_are_those_handed_out_or_paid() {
    let mut rig = wallet(Bip84, &[100_000]);
    let unpaid = fresh(&rig, rig.store().accounts().unwrap()[0]);
    send(&mut rig, payment(20_000, 2));
    let all =
        rig.store().addresses(&Scope::default_in(rig.store()).unwrap(), &Page::default()).unwrap();
    let outline = Vec::from_iter(all.iter().map(|it| (it.change, it.payments.len())));
    assert_eq!(outline, [(false, 1), (false, 0), (true, 1)]);
    assert_eq!(all[1].address.script_pubkey(), unpaid);
}
