//! Timelocks, taproot leaves, and the seed's keys in watched descriptors.

use bitcoin::bip32::Fingerprint;
use bitcoin::{Sequence, Transaction};
use bloomlight_wallet::keys::AccountKind::Bip84;
use bloomlight_wallet::spend::{
    Consent, Cosigner, FollowUp, Hindrance, Payment, PsbtError, Signers, SpendError, Unlock,
    decode_signed,
};
use bloomlight_wallet::{Scope, WatchId};

use crate::rig::{Rig, START};
use crate::spending::{
    accept, assert_rate, assert_refused, bump, export, fresh, fund, key, paid_out, payment, rate,
    seed, send, small_wallet, sweep, watch,
};

const COIN: u64 = 100_000;
const NOBODY: &str = "50929b74c1a04954b78b4b6035e97a5e078a5a0f28ec96d547bfee9ace803ac0";

/// A wallet that also watches `policy`, with a coin. OWN is the seed's key, and ANN and BOB are others'.
fn watching(policy: &str) -> (Rig, WatchId) {
    let mut rig = small_wallet(Bip84, &[1_000]);
    let id = add(&mut rig, policy);
    (rig, id)
}

fn add(rig: &mut Rig, policy: &str) -> WatchId {
    let descriptor =
        policy.replace("OWN", &key("")).replace("ANN", &key("ann")).replace("BOB", &key("bob"));
    let id = watch(rig, &descriptor);
    fund(rig, id, &[COIN]);
    id
}

fn by(signers: Signers, from: WatchId) -> Payment {
    Payment { signers, from: vec![from], ..payment(40_000, 10) }
}

fn keys(names: &[&str]) -> Signers {
    Signers::Keys(
        names.iter().map(|name| key(name)[1..9].parse::<Fingerprint>().unwrap()).collect(),
    )
}

#[track_caller]
fn unlock(rig: &Rig, payment: Payment) -> Unlock {
    match rig.payer().prepare(payment) {
        Err(SpendError::InsufficientFunds { withheld, .. }) => match withheld[..] {
            [(Hindrance::Timelocked(unlock), _)] => unlock,
            _ => panic!("{withheld:?}"),
        },
        other => panic!("{other:?}"),
    }
}

#[track_caller]
fn assert_pays(signed: &Transaction, sat_per_vb: u64) {
    assert_rate(signed, COIN - paid_out(signed), sat_per_vb);
}

#[test]
fn the_seed_takes_its_path_once_that_opens_and_a_bump_keeps_to_it() {
    for policy in [
        "wsh(or_d(multi(2,ANN,BOB),and_v(v:pkh(OWN),older(3))))",
        "sh(wsh(or_d(pk(ANN),and_v(v:pk(OWN),older(3)))))",
        "sh(or_d(pk(ANN),and_v(v:pk(OWN),older(3))))",
        "tr(ANN,{pk(BOB),and_v(v:pk(OWN),older(3))})",
    ] {
        let (mut rig, id) = watching(policy);
        let opens = rig.tip() + 2;
        for _ in 0..2 {
            assert_eq!(unlock(&rig, by(Signers::Seed, id)), Unlock::Height(opens), "{policy}");
            rig.mine_empty(1);
        }
        let sent = send(&mut rig, by(Signers::Seed, id));
        assert_eq!(sent.input[0].sequence, Sequence::from_height(3));
        assert_pays(&sent, 10);
        let bumped = bump(&mut rig, &sent, 20);
        assert_eq!(bumped.input[0].sequence, Sequence::from_height(3));
        assert_pays(&bumped, 20);
    }
}

#[test]
fn a_psbt_takes_no_timelock_that_it_can_avoid_unless_its_signers_need_one() {
    let (mut rig, id) = watching("wsh(or_d(pk(ANN),and_v(v:pk(BOB),older(2))))");
    rig.mine_empty(5);
    assert_refused!(rig.payer().prepare(by(keys(&[""]), id)), SpendError::TooFewSigners(_));
    let usual = export(&rig, by(Signers::Any, id));
    assert_eq!(usual.unsigned_tx.input[0].sequence, Sequence::ENABLE_RBF_NO_LOCKTIME);
    let [by_ann, by_bob] = ["ann", "bob"].map(|name| {
        let mut psbt = usual.clone();
        seed(name).sign(&mut psbt).unwrap();
        Cosigner::new(rig.store()).review(psbt).unwrap().into_transaction()
    });
    assert_pays(&by_ann.unwrap(), 10);
    assert_refused!(by_bob, SpendError::Psbt(PsbtError::WrongPath(_)));

    rig.payer().abandon(usual.unsigned_tx.compute_txid(), 0).unwrap();
    let mut recovery = export(&rig, by(keys(&["bob"]), id));
    seed("bob").sign(&mut recovery).unwrap();
    let signed = decode_signed(&recovery.serialize()).unwrap();
    assert_pays(&signed, 10);

    // A reorg makes the coin young again.
    rig.reorg(rig.tip() - 5);
    let early = rig.payer().import(&signed, &Consent::default(), 0);
    assert_refused!(early, SpendError::Unspendable { why: Hindrance::Timelocked(_), .. });
}

#[test]
fn an_unspendable_internal_key_is_not_counted_on() {
    let (mut rig, id) = watching(&format!("tr({NOBODY},and_v(v:multi_a(2,ANN,BOB),older(2)))"));
    let opens = Unlock::Height(rig.tip() + 1);
    assert_eq!(unlock(&rig, by(Signers::Any, id)), opens);
    let coins = rig.store().coins(&Scope::Watches(vec![id])).unwrap();
    assert_eq!(coins[0].hindrance, Some(Hindrance::Timelocked(opens)));
    rig.mine_empty(1);
    let mut psbt = export(&rig, by(Signers::Any, id));
    ["ann", "bob"].iter().for_each(|name| seed(name).sign(&mut psbt).unwrap());
    assert_pays(&decode_signed(&psbt.serialize()).unwrap(), 10);
}

#[test]
fn absolute_and_timed_locks_go_by_the_height_and_the_median_time() {
    let time = START + 600 * 30;
    let (mut rig, by_time) = watching(&format!("wsh(and_v(v:pk(OWN),after({time})))"));
    let by_height = add(&mut rig, "wsh(and_v(v:pk(OWN),after(21)))");
    // Ten intervals of 512 seconds, which is a little over eight blocks.
    let by_age = add(&mut rig, &format!("tr(ANN,and_v(v:pk(OWN),older({})))", 1 << 22 | 10));
    let aged = rig.tip() + 9;
    // The median time is five blocks behind the tip.
    for (id, height, expected) in [
        (by_age, aged + 5, Unlock::Time(START + 600 * rig.tip() + 5_120)),
        (by_height, 21, Unlock::Height(21)),
        (by_time, 31 + 5, Unlock::Time(time + 1)),
    ] {
        rig.mine_empty(height - 1 - rig.tip());
        assert_eq!(unlock(&rig, by(Signers::Seed, id)), expected);
        rig.mine_empty(1);
        rig.payer().prepare(by(Signers::Seed, id)).unwrap();
    }
    let both = Payment { from: vec![by_height, by_time], ..payment(150_000, 10) };
    assert_refused!(rig.payer().prepare(both), SpendError::MixedLockTimes);
    for (id, lock_time) in [(by_age, 0..37), (by_height, 21..37), (by_time, time..time + 1)] {
        let again = Consent { again: true, ..Consent::default() };
        let sent = send(&mut rig, Payment { consent: again, ..by(Signers::Seed, id) });
        assert!(lock_time.contains(&sent.lock_time.to_consensus_u32()));
        assert_pays(&sent, 10);
    }
}

#[test]
fn the_seed_signs_for_watches_that_stay_outside_the_wallet() {
    let without_origin = format!("pkh({})", key("").split_once(']').unwrap().1);
    for policy in ["wsh(multi(1,ANN,OWN))", "tr(OWN,pk(OWN))", &without_origin] {
        let (mut rig, id) = watching(policy);
        assert_refused!(
            rig.payer().prepare(payment(40_000, 10)),
            SpendError::InsufficientFunds { .. }
        );
        let sent = send(&mut rig, by(Signers::Seed, id));
        assert_pays(&sent, 10);
        let holders =
            sent.output.iter().filter_map(|it| rig.store().holder_of(&it.script_pubkey).unwrap());
        assert_eq!(Vec::from_iter(holders.map(|it| (it.watch, it.has_key))), [(id, false)]);
    }

    let commit = |policy: &str| {
        let (rig, id) = watching(policy);
        rig.payer().commit_signed(
            &rig.payer().prepare(by(Signers::Seed, id)).unwrap(),
            &seed(""),
            0,
        )
    };
    assert_refused!(commit("wsh(multi(2,ANN,OWN))"), SpendError::NeedsCosigners);
    assert_refused!(commit("wsh(multi(1,ANN,BOB))"), SpendError::WatchOnly);
    let impostor = format!("wpkh({}{})", &key("")[..9], &key("ann")[9..]);
    assert_refused!(commit(&impostor), SpendError::Key(_));
}

#[test]
fn a_bump_keeps_to_the_timelocked_path_of_a_payment_that_was_planned_elsewhere() {
    for policy in
        ["wsh(or_d(pk(ANN),and_v(v:pkh(OWN),older(2))))", "tr(ANN,and_v(v:pk(OWN),after(3)))"]
    {
        let [(mut here, _), (mut there, id)] = [watching(policy), watching(policy)];
        here.mine_empty(2);
        there.mine_empty(2);
        let sent = send(&mut there, by(Signers::Seed, id));
        here.payer().import(&sent, &Consent::default(), 0).unwrap();
        assert_pays(&bump(&mut here, &sent, 20), 20);
    }
}

#[test]
fn a_child_is_signed_by_the_keys_of_its_own_coin() {
    let (mut rig, id) = watching("wsh(or_d(pk(ANN),and_v(v:pk(BOB),older(1))))");
    let mut sweep = Payment { signers: keys(&["bob"]), from: vec![id], ..sweep(1) };
    sweep.recipients[0].script = fresh(&rig, rig.store().accounts().unwrap()[0]);
    let mut psbt = export(&rig, sweep);
    seed("bob").sign(&mut psbt).unwrap();
    let signed = decode_signed(&psbt.serialize()).unwrap();
    rig.payer().import(&signed, &Consent::default(), 0).unwrap();
    accept(&mut rig, &signed);
    let child = rig.payer().prepare_follow_up(
        FollowUp::Child,
        signed.compute_txid(),
        rate(10).into(),
        Signers::Seed,
    );
    rig.payer().commit_signed(&child.unwrap(), &seed(""), 0).unwrap();
}
