//! What keeps a payment from losing money, cancelling another or being made twice.

use bitcoin::{Amount, OutPoint, Transaction};
use bloomlight_wallet::keys::AccountKind::Bip84;
use bloomlight_wallet::spend::{
    Consent, Fee, FollowUp, Hindrance, Payer, Payment, SendAmount, Signers, SpendError, Verdict,
    decode_signed,
};
use bloomlight_wallet::{AddOptions, PendingUpdate, Scope, TxStatus};

use crate::rig::{Rig, STRANGER, foreign, pay_scripts, script};
use crate::spending::{
    accept, account, assert_refused, export, fresh, fund, import, offer_bump, other_payment,
    paid_out, payment, rate, seed, send, share_a_coin, stored, sweep, wallet, watch,
};

fn restore_account(rig: &mut Rig) {
    let options = AddOptions { gap: Some(30), ..AddOptions::default() };
    rig.change(|store, now| store.add_accounts(&seed(""), &[Bip84], &options, now)).unwrap();
    rig.catch_up();
}

/// Two wallets with the same keys and the same coins.
fn twins(coins: &[u64]) -> [Rig; 2] {
    [wallet(Bip84, coins), wallet(Bip84, coins)]
}

#[test]
fn change_returns_to_whoever_funded_the_payment() {
    let mut rig = wallet(Bip84, &[60_000]);
    let (main, friend) =
        (rig.store().accounts().unwrap()[0], watch(&mut rig, &account("b", Bip84)));
    fund(&mut rig, friend, &[900_000]);
    for (sat, funder) in [(10_000, main), (100_000, friend)] {
        let prepared = rig.payer().prepare(Payment { from: vec![friend, main], ..payment(sat, 2) });
        let change = prepared.unwrap().draft().change_output().unwrap().script_pubkey.clone();
        assert_eq!(rig.store().holder_of(&change).unwrap().unwrap().watch, funder);
    }
}

#[test]
fn a_payment_from_the_same_keys_is_neither_cancelled_nor_repeated_unasked() {
    let [mut rig, mut other] = twins(&[100_000, 5_000]);
    let theirs = send(&mut other, payment(50_000, 5));
    assert!(rig.relay(&theirs));
    let txid = theirs.compute_txid();
    let coins = rig.store().coins(&Scope::All).unwrap();
    assert_eq!(
        Vec::from_iter(coins.iter().map(|coin| coin.hindrance)),
        [None, Some(Hindrance::Unconfirmed)]
    );
    assert_refused!(rig.payer().prepare(payment(50_000, 9)), SpendError::Repeated(_));
    for payment in [other_payment(20_000, 9), sweep(9)] {
        assert!(
            matches!(rig.payer().prepare(payment), Err(SpendError::Conflicts(it)) if it == txid)
        );
    }

    let consent = Consent { replace: vec![txid], again: false };
    let cheap = Payment { consent: consent.clone(), ..other_payment(20_000, 5) };
    assert_refused!(rig.payer().prepare(cheap), SpendError::BumpTooLow { .. });
    let ours = send(&mut rig, Payment { consent, ..other_payment(20_000, 9) });
    assert_eq!(rig.status(&theirs), Some(TxStatus::Pending));
    accept(&mut rig, &ours);
    let verdict = rig.payer().verdict(ours.compute_txid()).unwrap();
    assert_eq!(verdict, Verdict::Accepted { displaced: vec![txid] });
}

#[test]
fn a_signed_rival_beats_our_payment_only_while_the_network_lacks_ours() {
    let [mut rig, mut other] = twins(&[100_000]);
    let (ours, theirs) =
        (send(&mut rig, payment(20_000, 2)), send(&mut other, other_payment(30_000, 9)));
    accept(&mut rig, &ours);
    assert!(!rig.relay(&theirs));

    rig.update(ours.compute_txid(), PendingUpdate::Evicted);
    let mut forged = theirs.clone();
    forged.output[0].value -= Amount::ONE_SAT;
    assert!(!rig.relay(&forged) && rig.relay(&theirs));
    let verdict = rig.payer().verdict(ours.compute_txid()).unwrap();
    assert_eq!(verdict, Verdict::Replaced(Some(theirs.compute_txid())));
    assert_eq!(rig.store().queued().unwrap(), []);
}

#[test]
fn a_repeat_is_refused_until_the_first_confirms() {
    let mut rig = wallet(Bip84, &[100_000; 4]);
    let first = send(&mut rig, payment(20_000, 2));
    assert_refused!(rig.payer().prepare(payment(20_000, 3)), SpendError::Repeated(_));
    let again = Consent { again: true, ..Consent::default() };
    let second = send(&mut rig, Payment { consent: again, ..payment(20_000, 2) });
    rig.mine(&[&first, &second]);

    let psbt = export(&rig, payment(20_000, 2));
    assert_refused!(rig.payer().prepare(payment(20_000, 3)), SpendError::Repeated(_));
    import(&mut rig, psbt);
    send(&mut rig, sweep(2));
    assert_refused!(rig.payer().prepare(sweep(2)), SpendError::Repeated(_));
}

#[test]
fn an_abandoned_payment_from_pending_change_is_not_resent_from_another_watch() {
    let mut rig = wallet(Bip84, &[100_000]);
    let other = watch(&mut rig, &account("b", Bip84));
    fund(&mut rig, other, &[100_000]);
    let parent = send(&mut rig, other_payment(10_000, 2));
    accept(&mut rig, &parent);
    let lost = send(&mut rig, payment(20_000, 2));
    rig.payer().abandon(lost.compute_txid(), 0).unwrap();
    let resend = rig.payer().prepare(Payment { from: vec![other], ..payment(20_000, 2) });
    assert_refused!(resend, SpendError::CouldStillConfirm(_));
}

#[test]
fn an_abandoned_payment_outlives_its_watch() {
    let mut rig = wallet(Bip84, &[500_000]);
    let main = rig.store().accounts().unwrap()[0];
    let lost = send(&mut rig, payment(20_000, 1));
    fund(&mut rig, main, &[30_000]);
    rig.payer().abandon(lost.compute_txid(), 0).unwrap();
    rig.remove(main);
    restore_account(&mut rig);
    assert!(share_a_coin(&lost, &send(&mut rig, payment(20_000, 2))));
}

#[test]
fn the_rate_is_that_of_the_package() {
    let mut rig = wallet(Bip84, &[500_000]);
    let mut chain = Vec::new();
    // The second pays for the first, and the third for nothing but itself.
    for (sat, sat_per_vb, members) in [(10_000, 1, 1), (11_000, 20, 2), (12_000, 10, 1)] {
        let prepared = rig.payer().prepare(payment(sat, sat_per_vb)).unwrap();
        chain.push((
            prepared.draft().fee.to_sat(),
            send(&mut rig, payment(sat, sat_per_vb)).vsize() as u64,
        ));
        let (fee, vsize) =
            chain.iter().rev().take(members).fold((0, 0), |a, b| (a.0 + b.0, a.1 + b.1));
        assert!(
            (vsize * sat_per_vb..=(vsize + 2) * sat_per_vb).contains(&fee),
            "{fee} for {vsize}"
        );
    }
}

#[test]
fn a_chain_ends_where_nodes_stop_relaying() {
    let mut rig = wallet(Bip84, &[500_000]);
    (0..25).for_each(|step| drop(send(&mut rig, payment(1_000 + step, 1))));
    let Err(SpendError::InsufficientFunds { withheld, .. }) = rig.payer().prepare(payment(999, 1))
    else {
        panic!("the chain grew");
    };
    assert!(matches!(withheld[..], [(Hindrance::LongChain, _)]));
}

#[test]
fn an_estimate_rises_to_the_floor_and_a_given_rate_is_refused_below_it() {
    let mut rig = wallet(Bip84, &[500_000, 300]);
    let at =
        |may_rise| Payment { fee: Fee { rate: rate(2), may_rise, floor: rate(5) }, ..sweep(0) };
    assert_refused!(rig.payer().prepare(at(false)), SpendError::BelowFloor(_));
    let prepared = rig.payer().prepare(at(true)).unwrap();
    assert_eq!(prepared.draft().left_behind, [(Hindrance::Dust, Amount::from_sat(300))]);
    assert_eq!(500_000 - paid_out(&send(&mut rig, at(true))), 5 * prepared.draft().vsize);
}

#[test]
fn a_bump_that_is_mined_before_any_peer_shows_it_is_still_ours() {
    let mut rig = wallet(Bip84, &[100_000]);
    let original = send(&mut rig, payment(20_000, 1));
    let bump = offer_bump(&mut rig, &original, 5);
    rig.mine(&[&bump]);
    assert_eq!(rig.store().queued().unwrap(), []);
    rig.reorg(rig.tip() - 1);
    assert_eq!(rig.store().pending().unwrap()[0].local.as_ref().unwrap().transaction, bump);
}

#[test]
fn a_payment_that_confirms_unknown_to_the_user_is_not_repeated() {
    let mut rig = wallet(Bip84, &[100_000; 3]);
    let prepared = rig.payer().prepare(payment(20_000, 2)).unwrap();
    let txid = rig.payer().commit_signed(&prepared, &seed(""), 0).unwrap().txid;
    let cut_off = stored(&mut rig, txid);
    let abandoned = send(&mut rig, payment(30_000, 2));
    rig.payer().abandon(abandoned.compute_txid(), 0).unwrap();
    rig.mine(&[&cut_off, &abandoned]);
    for sat in [20_000, 30_000] {
        assert_refused!(rig.payer().prepare(payment(sat, 2)), SpendError::Repeated(_));
    }
    rig.mine_empty(1_008);
    rig.payer().prepare(payment(20_000, 2)).unwrap();
}

#[test]
fn a_queued_bump_gives_way_to_a_payment_from_the_same_keys() {
    let [mut rig, mut other] = twins(&[100_000]);
    let original = send(&mut rig, payment(20_000, 1));
    offer_bump(&mut rig, &original, 30);
    assert!(rig.relay(&send(&mut other, other_payment(30_000, 9))));
    assert_eq!(rig.store().queued().unwrap(), []);
}

#[test]
fn another_amount_to_the_same_address_is_no_bump() {
    let [mut rig, mut other] = twins(&[100_000]);
    let ours = send(&mut rig, payment(20_000, 1));
    accept(&mut rig, &ours);
    let theirs = send(&mut other, payment(30_000, 9));
    assert_refused!(rig.payer().import(&theirs, &Consent::default(), 0), SpendError::Conflicts(_));
}

#[test]
fn broadcasting_the_original_again_leaves_its_bump_on_offer() {
    let mut rig = wallet(Bip84, &[100_000]);
    let original = send(&mut rig, payment(20_000, 1));
    accept(&mut rig, &original);
    let bump = offer_bump(&mut rig, &original, 5);
    rig.payer().import(&original, &Consent::default(), 0).unwrap();
    assert_eq!(rig.store().queued().unwrap(), [bump.compute_txid()]);
}

fn replacing(payments: &[&Transaction], payment: Payment) -> Payment {
    let replace = payments.iter().map(|it| it.compute_txid()).collect();
    Payment { consent: Consent { replace, again: false }, ..payment }
}

#[test]
fn a_payment_and_its_child_are_replaced_together_without_their_change() {
    let mut rig = wallet(Bip84, &[100_000]);
    let parent = send(&mut rig, payment(20_000, 1));
    accept(&mut rig, &parent);
    let child = send(&mut rig, payment(21_000, 1));
    accept(&mut rig, &child);
    let both = |payment| replacing(&[&parent, &child], payment);

    let coins = vec![parent.input[0].previous_output, child.input[0].previous_output];
    let with_change = Payment { coins, ..both(other_payment(30_000, 9)) };
    assert_refused!(rig.payer().prepare(with_change), SpendError::Unspendable { .. });
    let replacement = send(&mut rig, both(other_payment(30_000, 9)));
    assert!(replacement.input.len() == 1 && share_a_coin(&replacement, &parent));
}

#[test]
fn a_replacing_sweep_does_not_count_the_change_that_it_undoes() {
    let mut rig = wallet(Bip84, &[100_000]);
    let original = send(&mut rig, payment(20_000, 1));
    accept(&mut rig, &original);
    let prepared = rig.payer().prepare(replacing(&[&original], sweep(9))).unwrap();
    assert_eq!(prepared.draft().left_behind, []);
}

/// The same payment from each of the wallet's coins.
fn from_each_coin<const N: usize>(rig: &Rig) -> [Payment; N] {
    let coins = rig.store().coins(&Scope::All).unwrap();
    std::array::from_fn(|index| Payment {
        coins: vec![OutPoint::new(coins[index].txid, coins[index].vout)],
        ..payment(20_000, 2)
    })
}

#[test]
fn a_twin_stops_a_bump_and_a_repeat_and_once_signed_withholds_the_payment() {
    let [mut rig, mut other] = twins(&[100_000, 100_000]);
    let [first, second] = from_each_coin(&rig);
    let (ours, theirs) = (send(&mut rig, first), send(&mut other, second));
    let bump = |rig: &Rig| rig.prepare_bump(ours.compute_txid(), Fee::LEAST);
    let mut unsigned = theirs.clone();
    unsigned.input[0].witness.clear();
    assert!(rig.relay(&unsigned));
    assert_eq!(rig.payer().twin_of(&ours).unwrap(), None);
    assert_refused!(bump(&rig), SpendError::PaidElsewhere(_));

    rig.mine(&[&theirs]);
    assert_eq!(rig.payer().twin_of(&ours).unwrap(), Some(theirs.compute_txid()));
    assert_refused!(bump(&rig), SpendError::PaidElsewhere(_));
    assert_refused!(rig.payer().prepare(payment(20_000, 2)), SpendError::Repeated(_));
}

#[test]
fn a_payment_that_is_meant_again_has_no_twin() {
    let [mut rig, mut other] = twins(&[100_000, 100_000]);
    let [first, second] = from_each_coin(&rig);
    let consent = Consent { again: true, ..Consent::default() };
    let ours = send(&mut rig, Payment { consent, ..first });
    rig.mine(&[&send(&mut other, second)]);
    assert_eq!(rig.payer().twin_of(&ours).unwrap(), None);
}

#[test]
fn a_watched_friend_who_pays_the_same_is_no_twin() {
    let mut rig = wallet(Bip84, &[100_000]);
    let friend = watch(&mut rig, &account("b", Bip84));
    let funding = fund(&mut rig, friend, &[100_000]).compute_txid();
    let ours = send(&mut rig, payment(20_000, 2));
    rig.mine(&[&pay_scripts(&[OutPoint::new(funding, 0)], [(script(STRANGER), 20_000)])]);
    assert_eq!(rig.payer().twin_of(&ours).unwrap(), None);
}

#[test]
fn a_payment_that_was_first_seen_in_a_block_is_outbid_after_a_reorg() {
    let [mut rig, mut other] = twins(&[100_000]);
    let theirs = send(&mut other, payment(20_000, 9));
    rig.mine(&[&theirs]);
    rig.reorg(rig.tip() - 1);
    rig.mine(&[]);
    rig.relay(&theirs);
    let cheap = replacing(&[&theirs], other_payment(30_000, 5));
    assert_refused!(rig.payer().prepare(cheap), SpendError::BumpTooLow { .. });
}

#[test]
fn a_queued_bump_gives_way_to_an_abandoned_payment_that_turns_up() {
    let mut rig = wallet(Bip84, &[100_000]);
    let abandoned = send(&mut rig, other_payment(30_000, 2));
    rig.payer().abandon(abandoned.compute_txid(), 0).unwrap();
    let original = send(&mut rig, payment(20_000, 1));
    offer_bump(&mut rig, &original, 30);
    assert!(rig.relay(&abandoned));
    assert_eq!(rig.store().queued().unwrap(), []);
}

#[test]
fn a_file_that_redoes_an_export_cancels_no_other_payment_from_its_coins() {
    let [mut rig, mut other] = twins(&[100_000]);
    export(&rig, payment(20_000, 2));
    let redone = send(&mut wallet(Bip84, &[100_000]), payment(20_000, 30));
    assert!(rig.relay(&send(&mut other, other_payment(30_000, 2))));
    assert_refused!(rig.payer().import(&redone, &Consent::default(), 0), SpendError::Conflicts(_));
}

#[test]
fn no_payment_gets_the_lock_time_that_knots_refuses() {
    let mut rig = wallet(Bip84, &[100_000]);
    rig.mine_empty(21 - rig.tip());
    for seed in 0..5 {
        let prepared = Payer::seeded(rig.store(), seed).prepare(payment(20_000, 2)).unwrap();
        assert!(prepared.draft().transaction.lock_time.to_consensus_u32() < 21);
    }
}

fn cancel(rig: &mut Rig, original: &Transaction) -> Transaction {
    let (payer, txid) = (rig.payer(), original.compute_txid());
    let prepared = payer.prepare_follow_up(FollowUp::Cancel, txid, Fee::LEAST, Signers::Seed);
    let txid = payer.commit_signed(&prepared.unwrap(), &seed(""), 0).unwrap().txid;
    stored(rig, txid)
}

fn less_fee(sat: u64) -> Payment {
    let mut payment = payment(0, 2);
    payment.recipients[0].amount = SendAmount::LessFee(Amount::from_sat(sat));
    payment
}

#[test]
fn a_payment_that_beats_its_cancellation_is_not_repeated() {
    let mut rig = wallet(Bip84, &[100_000, 100_000]);
    let original = send(&mut rig, payment(20_000, 2));
    accept(&mut rig, &original);
    let cancellation = cancel(&mut rig, &original);
    accept(&mut rig, &cancellation);
    rig.mine(&[&original]);
    assert_refused!(rig.payer().prepare(payment(20_000, 2)), SpendError::Repeated(_));
}

#[test]
fn an_earlier_version_of_a_payment_does_not_withdraw_its_cancellation() {
    let mut rig = wallet(Bip84, &[100_000]);
    let original = send(&mut rig, payment(20_000, 2));
    let bump = offer_bump(&mut rig, &original, 5);
    accept(&mut rig, &bump);
    let cancellation = cancel(&mut rig, &bump);
    rig.relay(&original);
    assert_eq!(rig.store().queued().unwrap(), [cancellation.compute_txid()]);
}

#[test]
fn a_padded_witness_does_not_inflate_the_fee_of_a_child() {
    let mut rig = wallet(Bip84, &[10_000_000]);
    let ours = fresh(&rig, rig.store().accounts().unwrap()[0]);
    let mut parent = pay_scripts(&[foreign(99)], [(ours, 50_000)]);
    parent.input[0].witness.push(vec![0; 390_000]);
    assert!(rig.relay(&parent));
    let (txid, fee) = (parent.compute_txid(), rate(20).into());
    let child = rig.payer().prepare_follow_up(FollowUp::Child, txid, fee, Signers::Seed).unwrap();
    assert!(child.draft().fee.to_sat() < 10_000, "{}", child.draft().fee);
}

#[test]
fn a_subtracted_fee_makes_no_smaller_payment_the_same_one() {
    let mut rig = wallet(Bip84, &[900_000, 50_000]);
    send(&mut rig, payment(10_000, 2));
    rig.payer().prepare(less_fee(100_000)).unwrap();

    for large in [less_fee(800_000), sweep(2)] {
        let [mut rig, mut other] = twins(&[900_000]);
        send(&mut rig, large);
        let small = send(&mut other, payment(100_000, 9));
        assert_refused!(
            rig.payer().import(&small, &Consent::default(), 0),
            SpendError::Conflicts(_)
        );
    }
}

#[test]
fn a_sweep_from_the_same_keys_is_bumped_at_the_recipients_cost() {
    let [mut rig, mut other] = twins(&[100_000]);
    let theirs = send(&mut other, sweep(2));
    assert!(rig.relay(&theirs));
    let bump = offer_bump(&mut rig, &theirs, 10);
    assert_eq!((bump.output.len(), bump.output[0].value.to_sat()), (1, 100_000 - 1_100));
}

#[test]
fn a_payment_stays_withheld_when_its_twin_is_bumped_here() {
    let [mut rig, mut other] = twins(&[100_000, 100_000]);
    let [first, second] = from_each_coin(&rig);
    let (ours, theirs) = (send(&mut rig, first), send(&mut other, second));
    assert!(rig.relay(&theirs));
    let bump = offer_bump(&mut rig, &theirs, 9);
    accept(&mut rig, &bump);
    assert_eq!(rig.payer().twin_of(&ours).unwrap(), Some(theirs.compute_txid()));
}

#[test]
fn a_queued_bump_gives_way_to_a_payment_from_its_originals_change() {
    let [mut rig, mut other] = twins(&[100_000]);
    let original = send(&mut other, payment(20_000, 2));
    assert!(rig.relay(&original));
    offer_bump(&mut rig, &original, 30);
    assert!(rig.relay(&send(&mut other, other_payment(30_000, 2))));
    assert_eq!(rig.store().queued().unwrap(), []);
}

#[test]
fn an_export_that_went_out_from_elsewhere_and_was_replaced_can_be_abandoned() {
    let mut rig = wallet(Bip84, &[100_000]);
    let mut psbt = export(&rig, payment(20_000, 2));
    seed("").sign(&mut psbt).unwrap();
    let original = decode_signed(&psbt.serialize()).unwrap();
    assert!(rig.relay(&original));
    let bump = offer_bump(&mut rig, &original, 9);
    accept(&mut rig, &bump);
    rig.update(bump.compute_txid(), PendingUpdate::Evicted);
    for lost in [bump, original] {
        rig.payer().abandon(lost.compute_txid(), 0).unwrap();
    }
    assert_eq!(rig.store().coins(&Scope::All).unwrap()[0].hindrance, None);
}

#[test]
fn a_reorg_does_not_revive_a_cancellation_that_lost() {
    let mut rig = wallet(Bip84, &[100_000]);
    let original = send(&mut rig, payment(20_000, 2));
    accept(&mut rig, &original);
    let cancellation = cancel(&mut rig, &original).compute_txid();
    rig.mine(&[&original]);
    rig.reorg(rig.tip() - 1);
    rig.mine(&[]);
    assert!(!rig.store().queued().unwrap().contains(&cancellation));
}

#[test]
fn a_payment_that_is_known_only_from_the_chain_is_not_forgotten_with_its_watch() {
    let mut rig = wallet(Bip84, &[100_000, 100_000]);
    let [first, second] = from_each_coin(&rig);
    let original = send(&mut rig, first);
    let remove_and_add = |rig: &mut Rig| {
        rig.remove(rig.store().accounts().unwrap()[0]);
        restore_account(rig);
    };
    rig.mine(&[&original]);
    remove_and_add(&mut rig);
    rig.reorg(rig.tip() - 1);
    rig.mine(&[]);
    remove_and_add(&mut rig);
    assert_refused!(rig.payer().prepare(second), SpendError::MustReuse(_));
}
