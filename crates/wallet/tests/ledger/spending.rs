//! Accounts, fresh addresses and payments, against the store.

use std::collections::HashSet;
use std::io;

use bitcoin::consensus::encode::{serialize, serialize_hex};
use bitcoin::{Amount, FeeRate, Network, Psbt, ScriptBuf, Transaction, Txid};
use bloomlight_wallet::input::Birthday;
use bloomlight_wallet::keys::{AccountKind, Seed, SeedFile, SeedFileError, SeedWords};
use bloomlight_wallet::spend::{
    Consent, Fee, Payment, Recipient, SendAmount, SpendError, create_wallet, decode_signed,
    restore_wallet,
};
use bloomlight_wallet::{
    AddOptions, Page, PendingUpdate, ScanProgress, Scope, Store, TxStatus, WatchId,
};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::rig::{Rig, STRANGER, foreign, output, pay, pay_scripts, script, target};

macro_rules! assert_refused {
    ($result:expr, $error:pat) => {
        let result = $result;
        assert!(matches!(result, Err($error)), "{result:?}");
    };
}
pub(crate) use assert_refused;

pub(crate) fn seed(name: &str) -> Seed {
    SeedWords::parse(&format!("{}about", "abandon ".repeat(11))).unwrap().to_seed(name)
}

pub(crate) fn account(name: &str, kind: AccountKind) -> String {
    seed(name).account(kind, Network::Regtest).unwrap().to_string()
}

/// The key expression of an account, with its origin and paths.
pub(crate) fn key(name: &str) -> String {
    account(name, AccountKind::Bip84).split(['(', ')']).nth(1).unwrap().to_owned()
}

pub(crate) fn rate(sat_per_vb: u64) -> FeeRate {
    FeeRate::from_sat_per_kwu(250 * sat_per_vb)
}

pub(crate) fn payment(sat: u64, sat_per_vb: u64) -> Payment {
    let amount = SendAmount::Exactly(Amount::from_sat(sat));
    let recipients = vec![Recipient { script: script(STRANGER), amount }];
    Payment::new(recipients, rate(sat_per_vb))
}

pub(crate) fn sweep(sat_per_vb: u64) -> Payment {
    let mut payment = payment(0, sat_per_vb);
    payment.recipients[0].amount = SendAmount::All;
    payment
}

pub(crate) fn wallet(kind: AccountKind, coins: &[u64]) -> Rig {
    let mut rig = Rig::new();
    let directory = tempfile::tempdir().unwrap();
    let file = SeedFile::in_directory(directory.path());
    let main = create_wallet(rig.store(), &file, &seed(""), "secret", kind, 0).unwrap();
    rig.restart();
    rig.catch_up();
    fund(&mut rig, main, coins);
    rig
}

/// As [`wallet`], but quicker, with no seed file and a short look-ahead.
pub(crate) fn small_wallet(kind: AccountKind, coins: &[u64]) -> Rig {
    let (mut rig, options) = (Rig::new(), AddOptions { gap: Some(20), ..Default::default() });
    let main = rig.change(|store, now| store.add_accounts(&seed(""), &[kind], &options, now));
    rig.catch_up();
    fund(&mut rig, main.unwrap(), coins);
    rig
}

pub(crate) fn watch(rig: &mut Rig, descriptor: &str) -> WatchId {
    let id = rig.add_one(&target(descriptor), &AddOptions { gap: Some(30), ..Default::default() });
    rig.catch_up();
    id
}

pub(crate) fn fresh(rig: &Rig, watch: WatchId) -> ScriptBuf {
    rig.store().receive(Some(watch), None, None, 0).unwrap().address.script_pubkey()
}

pub(crate) fn fund(rig: &mut Rig, watch: WatchId, coins: &[u64]) -> Transaction {
    let script = fresh(rig, watch);
    let funding =
        pay_scripts(&[foreign(rig.tip())], coins.iter().map(|&sat| (script.clone(), sat)));
    rig.mine(&[&funding]);
    funding
}

pub(crate) fn stored(rig: &mut Rig, txid: Txid) -> Transaction {
    rig.change(|_, _| ());
    rig.store()
        .pending()
        .unwrap()
        .into_iter()
        .find(|p| p.txid == txid)
        .unwrap()
        .local
        .unwrap()
        .transaction
}

pub(crate) fn send(rig: &mut Rig, payment: Payment) -> Transaction {
    let prepared = rig.payer().prepare(payment).unwrap();
    let txid = rig.payer().commit_signed(&prepared, &seed(""), 0).unwrap().txid;
    rig.payer().acknowledge(txid, 0).unwrap();
    stored(rig, txid)
}

/// A bump that the network takes.
pub(crate) fn bump(rig: &mut Rig, original: &Transaction, sat_per_vb: u64) -> Transaction {
    let bump = offer_bump(rig, original, sat_per_vb);
    accept(rig, &bump);
    bump
}

pub(crate) fn accept(rig: &mut Rig, payment: &Transaction) {
    rig.update(payment.compute_txid(), PendingUpdate::Accepted);
}

pub(crate) fn offer_bump(rig: &mut Rig, original: &Transaction, sat_per_vb: u64) -> Transaction {
    let prepared = rig.prepare_bump(original.compute_txid(), rate(sat_per_vb).into()).unwrap();
    let txid = rig.payer().commit_signed(&prepared, &seed(""), 0).unwrap().txid;
    stored(rig, txid)
}

pub(crate) fn export(rig: &Rig, payment: Payment) -> Psbt {
    let (prepared, mut bytes) = (rig.payer().prepare(payment).unwrap(), Vec::new());
    rig.payer()
        .commit_psbt(&prepared, 0, |psbt| {
            psbt.serialize_to_writer(&mut bytes).map(drop).map_err(io::Error::from)
        })
        .unwrap();
    Psbt::deserialize(&bytes).unwrap()
}

pub(crate) fn share_a_coin(a: &Transaction, b: &Transaction) -> bool {
    a.input.iter().any(|x| b.input.iter().any(|y| x.previous_output == y.previous_output))
}

#[track_caller]
pub(crate) fn assert_rate(transaction: &Transaction, fee: u64, sat_per_vb: u64) {
    let least = transaction.vsize() as u64 * sat_per_vb;
    assert!(least <= fee && fee * 100 <= least * 102, "{fee} sat where {least} were due");
}

pub(crate) fn paid_out(transaction: &Transaction) -> u64 {
    transaction.output.iter().map(|output| output.value.to_sat()).sum()
}

#[test]
fn every_kind_of_account_pays_the_rate_asked_for() {
    for kind in AccountKind::ALL {
        let mut rig = wallet(kind, &[60_000, 50_000]);
        let sent = send(&mut rig, payment(80_000, 7));
        assert_rate(&sent, 110_000 - paid_out(&sent), 7);
        assert!(sent.is_explicitly_rbf() && sent.lock_time.to_consensus_u32() <= rig.tip());
        assert_eq!(rig.balance().1, paid_out(&sent) as i64 - 190_000);

        let bumped = bump(&mut rig, &sent, 8);
        assert_rate(&bumped, 110_000 - paid_out(&bumped), 8);
        assert_eq!(rig.status(&sent), Some(TxStatus::Replaced));
        assert_refused!(rig.payer().import(&sent, &Consent::default(), 0), SpendError::Superseded);
        rig.mine(&[&bumped]);
        assert_eq!(rig.balance(), (paid_out(&bumped) - 80_000, 0, 0));
    }
}

#[test]
fn random_payments_stay_within_the_rate_and_make_no_dust() {
    let mut rng = StdRng::seed_from_u64(1);
    let coins: Vec<u64> = (0..60).map(|_| rng.random_range(300..200_000)).collect();
    let rig = wallet(AccountKind::Bip84, &coins);
    let mut without_change = 0;
    for _ in 0..200 {
        let (sat, sat_per_vb) = (rng.random_range(294..600_000), rng.random_range(1..200));
        let prepared = rig.payer().prepare(payment(sat, sat_per_vb)).unwrap();
        let draft = prepared.draft();
        let inputs = draft.transaction.input.iter();
        let spent: u64 = inputs.map(|input| coins[input.previous_output.vout as usize]).sum();
        let paid: Amount = draft.payments().map(|output| output.value).sum();
        let (fee, least) = (spent - paid_out(&draft.transaction), draft.vsize * sat_per_vb);
        assert_eq!((paid.to_sat(), draft.fee.to_sat()), (sat, fee));
        assert!(least <= fee && fee * 100 <= least * 101);
        assert!(draft.transaction.output.iter().all(|output| output.value.to_sat() >= 294));
        without_change += u32::from(draft.change_output().is_none());
    }
    assert!(without_change > 0);
}

#[test]
fn impossible_payments_are_refused_with_their_cause() {
    let mut rig = wallet(AccountKind::Bip84, &[10_000; 2_000]);
    let prepare = |payment| rig.payer().prepare(payment).map(drop);
    assert_refused!(prepare(payment(293, 1)), SpendError::Dust { .. });
    assert_refused!(prepare(payment(20_000_000, 1)), SpendError::InsufficientFunds { .. });
    assert_refused!(prepare(payment(1_000, 1_001)), SpendError::AbsurdFee);
    assert_refused!(prepare(payment(19_000_000, 1)), SpendError::TooLarge);
    assert_refused!(prepare(sweep(1)), SpendError::TooLarge);
    let chosen = Payment { coins: vec![foreign(9)], ..payment(1_000, 1) };
    assert_refused!(prepare(chosen), SpendError::UnknownCoin(_));

    let prepared = rig.payer().prepare(payment(1_000, 1)).unwrap();
    assert_refused!(rig.payer().commit_signed(&prepared, &seed("other"), 0), SpendError::Key(_));
    assert!(rig.store().pending().unwrap().is_empty());
    rig.rescan();
    assert_refused!(rig.payer().prepare(payment(1_000, 1)), SpendError::Unscanned(_));
}

#[test]
fn only_confirmed_mature_coins_and_our_own_change_are_spent() {
    let mut rig = wallet(AccountKind::Bip84, &[100_000]);
    let ours = fresh(&rig, rig.store().accounts().unwrap()[0]);
    rig.mine(&[&pay_scripts(&[bitcoin::OutPoint::null()], [(ours.clone(), 5_000_000)])]);
    assert!(rig.relay(&pay_scripts(&[foreign(77)], [(ours, 900_000)])));
    let first = send(&mut rig, payment(30_000, 2));
    let second = send(&mut rig, sweep(2));
    assert_eq!(second.input.len(), 1);
    assert_eq!(second.input[0].previous_output.txid, first.compute_txid());
    assert_refused!(rig.prepare_bump(first.compute_txid(), Fee::LEAST), SpendError::HasChild(_));
}

#[test]
fn a_bump_takes_its_fee_from_a_sweep_or_adds_a_coin() {
    let mut rig = wallet(AccountKind::Bip84, &[50_000]);
    let swept = send(&mut rig, sweep(2));
    let too_low = rig.prepare_bump(swept.compute_txid(), rate(2).into());
    assert!(matches!(too_low, Err(SpendError::BumpTooLow { minimum, .. }) if minimum == rate(3)));
    let bumped = bump(&mut rig, &swept, 10);
    assert_rate(&bumped, 50_000 - paid_out(&bumped), 10);

    let mut rig = wallet(AccountKind::Bip84, &[10_110, 50_000]);
    let exact = send(&mut rig, payment(10_000, 1));
    assert_eq!((exact.input.len(), exact.output.len()), (1, 1));
    let bumped = bump(&mut rig, &exact, 20);
    assert!(bumped.output.contains(&exact.output[0]) && share_a_coin(&exact, &bumped));
    assert_rate(&bumped, 60_110 - paid_out(&bumped), 20);
}

#[test]
fn a_peers_spend_of_our_coin_is_neither_a_lock_nor_bumpable() {
    let mut rig = wallet(AccountKind::Bip84, &[1_000]);
    let main = rig.store().accounts().unwrap()[0];
    let funding = fund(&mut rig, main, &[100_000]);
    let invented = pay(&[output(&funding, 0)], &[(STRANGER, 99_000)]);
    assert!(rig.relay(&invented));
    assert_refused!(rig.prepare_bump(invented.compute_txid(), Fee::LEAST), SpendError::NotOurs(_));
    let consent = Consent { replace: vec![invented.compute_txid()], again: false };
    let sent = send(&mut rig, Payment { consent, ..payment(50_000, 2) });
    assert!(share_a_coin(&sent, &invented));
    assert_rate(&sent, 100_000 - paid_out(&sent), 2);
}

#[test]
fn only_the_very_draft_that_was_shown_is_signed() {
    let mut rig = wallet(AccountKind::Bip84, &[100_000, 100_000]);
    let [first, second] = [20_000, 21_000].map(|sat| rig.payer().prepare(payment(sat, 2)).unwrap());
    rig.mine_empty(1);
    let txid = rig.payer().commit_signed(&first, &seed(""), 0).unwrap().txid;
    assert_eq!(txid, first.draft().transaction.compute_txid());
    assert_refused!(rig.payer().commit_signed(&second, &seed(""), 0), SpendError::Changed);

    let (a, b) = (stored(&mut rig, txid), send(&mut rig, payment(21_000, 2)));
    let scripts: HashSet<_> = a.output.iter().chain(&b.output).map(|o| &o.script_pubkey).collect();
    assert!(!share_a_coin(&a, &b) && scripts.len() == 3);
}

#[test]
fn a_resend_conflicts_with_what_was_abandoned() {
    let mut rig = wallet(AccountKind::Bip84, &[500_000]);
    let main = rig.store().accounts().unwrap()[0];
    let lost = send(&mut rig, payment(20_000, 1));
    rig.payer().abandon(lost.compute_txid(), 0).unwrap();
    assert_eq!(rig.status(&lost), Some(TxStatus::Dropped));

    let better_fit = output(&fund(&mut rig, main, &[30_000]), 0);
    let elsewhere = Payment { coins: vec![better_fit], ..payment(20_000, 3) };
    assert_refused!(rig.payer().prepare(elsewhere), SpendError::MustReuse(_));
    let resent = send(&mut rig, payment(20_000, 3));
    assert!(share_a_coin(&lost, &resent));

    rig.update(resent.compute_txid(), PendingUpdate::Accepted);
    assert_refused!(rig.payer().abandon(resent.compute_txid(), 0), SpendError::Accepted);
}

/// A payment to somebody other than [`STRANGER`].
pub(crate) fn other_payment(sat: u64, sat_per_vb: u64) -> Payment {
    let mut payment = payment(sat, sat_per_vb);
    payment.recipients[0].script = script(STRANGER - 1);
    payment
}

#[test]
fn a_resend_waits_for_the_payment_that_took_its_coin() {
    let mut rig = wallet(AccountKind::Bip84, &[100_000, 100_000]);
    let lost = send(&mut rig, payment(20_000, 1));
    rig.payer().abandon(lost.compute_txid(), 0).unwrap();
    let unrelated = send(&mut rig, other_payment(30_000, 2));
    assert!(share_a_coin(&lost, &unrelated));

    let early = rig.payer().prepare(payment(20_000, 3));
    assert!(matches!(early, Err(SpendError::AwaitRival(txid)) if txid == unrelated.compute_txid()));
    assert_refused!(rig.payer().import(&lost, &Consent::default(), 0), SpendError::Superseded);
    rig.mine(&[&unrelated]);
    send(&mut rig, payment(20_000, 3));
}

#[test]
fn the_resend_of_a_child_conflicts_with_its_abandoned_parent_or_waits() {
    let mut rig = wallet(AccountKind::Bip84, &[500_000]);
    let parent = send(&mut rig, payment(20_000, 1));
    send(&mut rig, other_payment(25_000, 1));
    let main = rig.store().accounts().unwrap()[0];
    let spare = output(&fund(&mut rig, main, &[30_000]), 0);
    rig.payer().abandon(parent.compute_txid(), 0).unwrap();

    let elsewhere = Payment { coins: vec![spare], ..other_payment(25_000, 2) };
    assert_refused!(rig.payer().prepare(elsewhere), SpendError::MustReuse(_));
    let resent = send(&mut rig, payment(20_000, 2));
    assert_refused!(rig.payer().prepare(other_payment(25_000, 2)), SpendError::AwaitRival(_));
    rig.payer().prepare(payment(1_000, 2)).unwrap();
    rig.mine(&[&resent]);
    send(&mut rig, other_payment(25_000, 2));
}

#[test]
fn one_resend_does_not_stand_for_a_parent_and_child_that_pay_the_same_recipient() {
    let mut rig = wallet(AccountKind::Bip84, &[500_000]);
    let parent = send(&mut rig, payment(20_000, 1));
    send(&mut rig, payment(25_000, 1));
    rig.payer().abandon(parent.compute_txid(), 0).unwrap();
    send(&mut rig, payment(20_000, 2));
    assert_refused!(rig.payer().prepare(payment(25_000, 2)), SpendError::AwaitRival(_));
}

#[test]
fn a_payment_stays_pending_until_its_bump_is_taken() {
    let mut rig = wallet(AccountKind::Bip84, &[100_000, 100_000]);
    let first = send(&mut rig, payment(20_000, 1));
    let accepted = bump(&mut rig, &first, 3);
    let (balance, _) = (rig.balance(), rig.news());
    let refused = offer_bump(&mut rig, &accepted, 5);
    let refused = offer_bump(&mut rig, &refused, 7).compute_txid();
    assert_eq!((rig.balance(), rig.news()), (balance, vec![]));
    assert_eq!(rig.store().queued().unwrap(), [refused]);
    let page =
        |after| rig.store().history(&Scope::All, Page { after, limit: Some(1) }).unwrap().remove(0);
    assert_eq!((page(None).queued, page(None).replaces), (true, vec![accepted.compute_txid()]));
    assert_eq!(page(Some(refused)).txid, accepted.compute_txid());
    assert_eq!(rig.payer().abandon(refused, 0).unwrap(), [accepted.compute_txid()]);

    assert!(!share_a_coin(&accepted, &send(&mut rig, other_payment(30_000, 9))));
    assert_eq!(rig.status(&accepted), Some(TxStatus::Pending));
    assert!(!rig.store().is_queued(accepted.compute_txid()).unwrap());
    assert_eq!(rig.status(&first), Some(TxStatus::Replaced));
}

#[test]
fn an_abandoned_psbt_does_not_displace_the_payment_that_took_its_coin() {
    let mut rig = wallet(AccountKind::Bip84, &[100_000]);
    let mut psbt = export(&rig, payment(20_000, 5));
    rig.payer().abandon(psbt.unsigned_tx.compute_txid(), 0).unwrap();
    let later = send(&mut rig, other_payment(30_000, 2));
    seed("").sign(&mut psbt).unwrap();
    let signed = decode_signed(&psbt.serialize()).unwrap();
    assert_refused!(rig.payer().import(&signed, &Consent::default(), 0), SpendError::Superseded);

    rig.payer().abandon(later.compute_txid(), 0).unwrap();
    for _ in 0..2 {
        rig.payer().import(&signed, &Consent::default(), 0).unwrap();
    }
}

/// Signs `psbt` as an outside device would, and hands the result back.
pub(crate) fn import(rig: &mut Rig, mut psbt: Psbt) -> Transaction {
    seed("").sign(&mut psbt).unwrap();
    let signed = decode_signed(&psbt.serialize()).unwrap();
    let txid = rig.payer().import(&signed, &Consent::default(), 0).unwrap().txid;
    stored(rig, txid)
}

#[test]
fn the_id_of_a_psbt_stands_for_its_signed_form_even_if_signing_changed_the_id() {
    for kind in AccountKind::ALL {
        let mut rig = wallet(kind, &[100_000]);
        let psbt = export(&rig, payment(20_000, 2));
        let id = psbt.unsigned_tx.compute_txid();
        let signed = import(&mut rig, psbt.clone());
        rig.payer().abandon(id, 0).unwrap();
        assert_eq!(rig.status(&signed), Some(TxStatus::Dropped), "{kind:?}");

        import(&mut rig, psbt);
        rig.update(signed.compute_txid(), PendingUpdate::Accepted);
        assert_refused!(rig.payer().abandon(id, 0), SpendError::Accepted);
        rig.mine(&[&signed]);
        assert_refused!(rig.payer().abandon(id, 0), SpendError::NotPending(TxStatus::Confirmed));
    }
}

#[test]
fn change_is_not_spent_while_a_bump_is_out_for_signing() {
    let mut rig = wallet(AccountKind::Bip84, &[100_000]);
    let original = send(&mut rig, payment(20_000, 1));
    let prepared = rig.prepare_bump(original.compute_txid(), Fee::LEAST).unwrap();
    let exported = rig.payer().commit_psbt(&prepared, 0, |_| Ok(())).unwrap().0;
    let child = rig.payer().prepare(other_payment(30_000, 2));
    assert_refused!(child, SpendError::InsufficientFunds { .. });

    rig.payer().abandon(exported.txid, 0).unwrap();
    let child = send(&mut rig, other_payment(30_000, 2));
    assert_eq!(child.input[0].previous_output.txid, original.compute_txid());
}

#[test]
fn a_multisig_psbt_reserves_its_coin_and_comes_back_signed() {
    let mut rig = Rig::new();
    let id =
        watch(&mut rig, &format!("wsh(sortedmulti(2,{},{},{}))", key("a"), key("b"), key("c")));
    let funding = fund(&mut rig, id, &[100_000]);
    let prepared = rig.payer().prepare(payment(40_000, 5)).unwrap();
    assert_refused!(rig.payer().commit_signed(&prepared, &seed("a"), 0), SpendError::WatchOnly);
    let full_disk = |_: &Psbt| Err(io::ErrorKind::StorageFull.into());
    assert_refused!(rig.payer().commit_psbt(&prepared, 0, full_disk), SpendError::Export(_));

    let mut psbt = export(&rig, payment(40_000, 5));
    assert_eq!(psbt.inputs[0].non_witness_utxo, Some(funding));
    assert_eq!((psbt.xpub.len(), psbt.inputs[0].bip32_derivation.len()), (3, 3));
    assert_eq!(psbt.outputs.iter().filter(|output| output.bip32_derivation.len() == 3).count(), 1);
    assert_refused!(rig.payer().prepare(sweep(1)), SpendError::InsufficientFunds { .. });

    seed("a").sign(&mut psbt).unwrap();
    assert_refused!(decode_signed(&psbt.serialize()), SpendError::Unsigned(_));
    seed("c").sign(&mut psbt).unwrap();
    let signed = decode_signed(&psbt.serialize()).unwrap();
    for text in [format!("\u{feff}{psbt}\r\n"), psbt.serialize_hex(), serialize_hex(&signed)] {
        assert_eq!(decode_signed(text.as_bytes()).unwrap(), signed);
    }
    assert_eq!(decode_signed(&serialize(&signed)).unwrap(), signed);
    assert_refused!(decode_signed(b"cHNidP8B"), SpendError::Psbt(_));
    assert_refused!(decode_signed(b"a letter"), SpendError::Undecodable);

    let mut tampered = signed.clone();
    tampered.output[0].value -= Amount::ONE_SAT;
    assert_refused!(rig.payer().import(&tampered, &Consent::default(), 0), SpendError::Unsigned(_));
    let outgoing = rig.payer().import(&signed, &Consent::default(), 0).unwrap();
    assert_rate(&signed, outgoing.fee.unwrap().to_sat(), 5);
    assert_eq!(stored(&mut rig, outgoing.txid), signed);
    assert!(rig.payer().open_psbts().unwrap().is_empty());
}

#[test]
fn an_abandoned_psbt_frees_its_coin_for_the_resend() {
    let mut rig = Rig::new();
    let [receiving, change] =
        ["0", "1"].map(|step| format!("wpkh({})", key("a").replace("<0;1>", step)));
    let id = watch(&mut rig, &receiving);
    watch(&mut rig, &change);
    fund(&mut rig, id, &[500_000]);
    let lost = export(&rig, payment(20_000, 1)).unsigned_tx;
    let first_change = target(&change).target.branches()[0].scripts(0..1).unwrap().remove(0);
    assert!(lost.output.iter().any(|output| output.script_pubkey == first_change));

    fund(&mut rig, id, &[30_000]);
    assert_eq!(rig.payer().open_psbts().unwrap(), [lost.compute_txid()]);
    rig.payer().abandon(lost.compute_txid(), 0).unwrap();
    assert!(share_a_coin(&lost, &export(&rig, payment(20_000, 2)).unsigned_tx));
    watch(&mut rig, &account("b", AccountKind::Bip86));
    assert_refused!(rig.payer().prepare(sweep(1)), SpendError::ChooseWatch);
}

#[test]
fn addresses_are_never_repeated_and_always_watched() {
    let mut rig = Rig::new();
    let descriptor = account("a", AccountKind::Bip84);
    let id = rig.add_one(&target(&descriptor), &AddOptions { gap: Some(2), ..Default::default() });
    assert_refused!(rig.store().receive(None, None, None, 0), SpendError::Unscanned(_));
    rig.catch_up();
    for index in 0..21 {
        let fresh = rig.store().receive(None, None, Some("order"), 0).unwrap();
        assert_eq!((fresh.index, fresh.is_past_common_gap()), (index, index == 20));
        assert!(rig.store().is_watched(&fresh.address.script_pubkey()).unwrap());
    }
    fund(&mut rig, id, &[1_000]);
    assert_eq!(rig.store().receive(None, None, None, 0).unwrap().unused, 1);

    rig.remove(id);
    watch(&mut rig, &descriptor);
    assert_eq!(rig.store().receive(None, None, None, 0).unwrap().index, 23);
    let bare = watch(&mut rig, &key("b"));
    assert_refused!(
        rig.store().receive(Some(bare), None, None, 0),
        SpendError::UnknownScriptType(_)
    );
}

#[test]
fn a_new_wallet_ignores_the_clock_and_serves_processes_at_once() {
    let mut rig = Rig::on_disk();
    rig.mine_empty(200);
    let (store, directory) = (rig.store(), rig.directory.as_ref().unwrap());
    let file = SeedFile::in_directory(directory.path());
    let create = |name| create_wallet(store, &file, &seed(name), "x", AccountKind::Bip84, 1 << 32);
    create("").unwrap();
    assert_eq!(
        store.scans().unwrap()[0].progress,
        ScanProgress::Before(Birthday::Height(56).into())
    );
    assert_refused!(create("other"), SpendError::SeedFile(SeedFileError::Exists(_)));
    assert_eq!(store.watches().unwrap().len(), 1);

    let take_ten = || {
        let store = Store::open(directory.path()).unwrap();
        [(); 10].map(|()| store.receive(None, None, None, 0).unwrap().address)
    };
    let addresses: HashSet<_> = std::thread::scope(|scope| {
        let threads = [scope.spawn(take_ten), scope.spawn(take_ten)];
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    });
    assert_eq!(addresses.len(), 20);
}

#[test]
fn a_restore_takes_up_the_seed_file_of_an_interrupted_creation() {
    let directory = tempfile::tempdir().unwrap();
    let file = SeedFile::in_directory(directory.path());
    file.create(&seed(""), "x").unwrap();
    let mut rig = Rig::new();
    let scripts = AccountKind::ALL.map(|kind| {
        (target(&account("", kind)).target.branches()[0].scripts(3..4).unwrap().remove(0), 25_000)
    });
    rig.mine(&[&pay_scripts(&[foreign(1)], scripts)]);

    let restore = |name| {
        restore_wallet(
            rig.store(),
            &file,
            &seed(name),
            "x",
            AccountKind::Bip86,
            Birthday::default(),
            0,
        )
    };
    assert_refused!(restore("other"), SpendError::SeedFile(SeedFileError::Exists(_)));
    let main = restore("").unwrap();
    assert_refused!(rig.store().receive(None, None, None, 0), SpendError::Unscanned(_));
    rig.restart();
    rig.catch_up();
    let fresh = rig.store().receive(None, None, None, 0).unwrap();
    assert!(fresh.watch == main && fresh.index == 14 && fresh.address.script_pubkey().is_p2tr());
    let swept = send(&mut rig, sweep(3));
    assert_rate(&swept, 100_000 - paid_out(&swept), 3);
}
