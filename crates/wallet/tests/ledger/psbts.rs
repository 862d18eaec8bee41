//! PSBTs from elsewhere: reading, completing, checking and signing them.

use bitcoin::consensus::serialize;
use bitcoin::psbt::raw::Key;
use bitcoin::{Amount, EcdsaSighashType, Network, OutPoint, Psbt, ScriptBuf, TxOut, VarInt};
use bloomlight_wallet::keys::AccountKind::{self, Bip44, Bip84, Bip86};
use bloomlight_wallet::spend::{
    Consent, Cosigner, MAX_PSBT_BYTES, Payment, PsbtError, Review, Signed, SpendError, Warning,
    combine_psbts, read_psbt,
};
use bloomlight_wallet::{AddOptions, Store};

use crate::rig::{Rig, STRANGER, foreign, pay_scripts, script, target};
use crate::spending::{
    account, assert_refused, export, fund, key, payment, seed, send, small_wallet, watch,
};

/// The seed's wallet on a machine that has never seen a block.
fn air_gapped() -> Store {
    let store = Store::in_memory(Network::Regtest, 0).unwrap();
    let options = AddOptions { gap: Some(20), ..AddOptions::default() };
    store.add_accounts(&seed(""), &[Bip84, Bip86, Bip44], &options, 0).unwrap();
    store
}

fn review(store: &Store, psbt: &Psbt) -> Result<Review, SpendError> {
    Cosigner::new(store).review(read_psbt(&psbt.serialize())?)
}

fn sign_with(store: &Store, psbt: &Psbt, consent: &Consent) -> Result<Signed, SpendError> {
    Cosigner::new(store).sign(&review(store, psbt)?, &seed(""), consent, 0, |_| Ok(()))
}

fn sign(store: &Store, psbt: &Psbt) -> Result<Signed, SpendError> {
    sign_with(store, psbt, &Consent::default())
}

/// A payment of 80,000 sat from two coins, with change.
fn exported(kind: AccountKind) -> (Rig, Psbt) {
    let rig = small_wallet(kind, &[60_000, 50_000]);
    let psbt = export(&rig, payment(80_000, 5));
    (rig, psbt)
}

fn change_position(psbt: &Psbt) -> usize {
    psbt.unsigned_tx.output.iter().position(|it| it.script_pubkey != script(STRANGER)).unwrap()
}

/// What a QR signer hands back: the transaction and the signatures.
fn trimmed(signed: &Psbt) -> Psbt {
    let mut bare = Psbt::from_unsigned_tx(signed.unsigned_tx.clone()).unwrap();
    for (bare, full) in bare.inputs.iter_mut().zip(&signed.inputs) {
        (bare.partial_sigs, bare.tap_key_sig) = (full.partial_sigs.clone(), full.tap_key_sig);
        bare.tap_script_sigs = full.tap_script_sigs.clone();
    }
    bare
}

fn signed_by(name: &str, psbt: &Psbt) -> Psbt {
    let mut psbt = psbt.clone();
    seed(name).sign(&mut psbt).unwrap();
    psbt
}

#[test]
fn a_worthless_output_does_not_hide_a_high_fee() {
    let (rig, mut psbt) = exported(Bip84);
    let payee = 1 - change_position(&psbt);
    psbt.unsigned_tx.output[payee] =
        TxOut { value: Amount::ZERO, script_pubkey: ScriptBuf::new_op_return([0]) };
    assert!(review(rig.store(), &psbt).unwrap().has_high_fee());
}

#[test]
fn a_trimmed_psbt_is_completed_from_the_store() {
    for kind in AccountKind::ALL {
        let (rig, psbt) = exported(kind);
        let bare = trimmed(&signed_by("", &psbt));
        let elsewhere = review(&air_gapped(), &bare).unwrap().into_transaction();
        assert_refused!(elsewhere, SpendError::Psbt(PsbtError::Undescribed(_)));
        let signed = review(rig.store(), &bare).unwrap().into_transaction().unwrap();
        rig.payer().import(&signed, &Consent::default(), 0).unwrap();
    }
}

#[test]
fn cosigners_copies_are_combined_and_a_wrong_signature_hides_no_right_one() {
    let keys = [key("a"), key("b"), key("c")].join(",");
    for descriptor in
        [format!("wsh(multi(2,{keys}))"), format!("tr({},sortedmulti_a(2,{keys}))", key("d"))]
    {
        let mut rig = Rig::new();
        let id = watch(&mut rig, &descriptor);
        fund(&mut rig, id, &[100_000]);
        let psbt = export(&rig, payment(40_000, 5));
        let mut other = psbt.clone();
        other.unsigned_tx.output[0].value -= Amount::ONE_SAT;
        assert_refused!(
            combine_psbts([psbt.clone(), other.clone()]),
            SpendError::Psbt(PsbtError::DifferentTransactions(..))
        );

        let wrong =
            Psbt { unsigned_tx: psbt.unsigned_tx.clone(), ..trimmed(&signed_by("a", &other)) };
        let [b, c] = ["b", "c"].map(|name| trimmed(&signed_by(name, &psbt)));
        let combined = |copies: &[&Psbt]| {
            review(rig.store(), &combine_psbts(copies.iter().copied().cloned()).unwrap()).unwrap()
        };
        let half = combined(&[&wrong, &b]);
        assert_eq!(
            Vec::from_iter(half.inputs[0].signed_by.iter().map(ToString::to_string)),
            [&key("b")[1..9]]
        );
        assert_refused!(half.into_transaction(), SpendError::Psbt(PsbtError::BadSignature(_)));

        // A signer who puts another's name on the key is still shown as who it is.
        let mut renamed = signed_by("b", &psbt);
        let input = &mut renamed.inputs[0];
        let origins = input.tap_key_origins.values_mut().map(|it| &mut it.1);
        for (name, path) in input.bip32_derivation.values_mut().chain(origins) {
            (*name, *path) = (key("c")[1..9].parse().unwrap(), path.extend(path.clone()));
        }
        assert_eq!(combined(&[&renamed]).inputs[0].signed_by, combined(&[&b]).inputs[0].signed_by);
        combined(&[&wrong, &b, &c]).into_transaction().unwrap();
    }
}

#[test]
fn an_amount_counts_only_if_it_is_proved_or_the_signature_covers_it() {
    let offline = air_gapped();
    let without_proof = |mut psbt: Psbt| {
        psbt.inputs.iter_mut().for_each(|input| input.non_witness_utxo = None);
        psbt
    };
    let (rig, honest) = exported(Bip84);
    let signed = sign(&offline, &honest).unwrap();
    assert_eq!(
        (signed.signed_inputs, signed.review.is_complete, signed.is_reserved),
        (2, true, false)
    );
    assert_eq!(signed.review.fee, honest.fee().ok());

    let mut lying = honest.clone();
    lying.inputs[0].witness_utxo.as_mut().unwrap().value -= Amount::from_sat(500);
    assert_refused!(sign(&offline, &lying), SpendError::Psbt(PsbtError::FalseAmount(_)));
    let mut forged = lying.clone();
    let vout = forged.unsigned_tx.input[0].previous_output.vout as usize;
    forged.inputs[0].non_witness_utxo.as_mut().unwrap().output[vout].value -= Amount::from_sat(500);
    assert_refused!(sign(&offline, &forged), SpendError::Psbt(PsbtError::FalseAmount(_)));
    let lying = without_proof(lying);
    assert_eq!(review(&offline, &lying).unwrap().fee, None);
    assert_refused!(sign(&offline, &lying), SpendError::Psbt(PsbtError::UnknownFee(_)));
    assert_refused!(sign(rig.store(), &lying), SpendError::Psbt(PsbtError::FalseAmount(_)));
    sign(rig.store(), &without_proof(honest)).unwrap();

    sign(&offline, &without_proof(exported(Bip86).1)).unwrap();
    sign(&offline, &without_proof(export(&small_wallet(Bip84, &[100_000]), payment(80_000, 5))))
        .unwrap();
    // A legacy signature covers no amount at all.
    let mut legacy = export(&small_wallet(Bip44, &[100_000]), payment(80_000, 5));
    legacy.inputs[0].witness_utxo = legacy.spend_utxo(0).ok().cloned();
    assert_refused!(
        sign(&offline, &without_proof(legacy)),
        SpendError::Psbt(PsbtError::UnknownFee(_))
    );
}

#[test]
fn change_is_only_what_the_paying_wallet_derives_and_will_find() {
    let (offline, (_, honest)) = (air_gapped(), exported(Bip84));
    let position = change_position(&honest);
    assert_eq!(review(&offline, &honest).unwrap().paid().to_sat(), 80_000);
    let redirected = |script: ScriptBuf, index: u32| {
        let mut psbt = honest.clone();
        psbt.unsigned_tx.output[position].script_pubkey = script;
        for (_, path) in psbt.outputs[position].bip32_derivation.values_mut() {
            *path = format!("84'/1'/0'/1/{index}").parse().unwrap();
        }
        psbt
    };
    let change = |descriptor: &str, index: u32| {
        target(descriptor).target.branches()[1].scripts(index..index + 1).unwrap().remove(0)
    };
    let is_change = |psbt: &Psbt| review(&offline, psbt).unwrap().outputs[position].is_change;

    let stolen = redirected(change(&account("thief", Bip84), 0), 0);
    assert!(!is_change(&stolen));
    assert_refused!(sign(&offline, &stolen), SpendError::Psbt(PsbtError::FalseChange(_)));

    let shared = format!("wsh(multi(1,{},{}))", key(""), key("thief"));
    offline
        .add_watches(&[target(&shared)], &AddOptions { gap: Some(5), ..Default::default() }, 0)
        .unwrap();
    assert!(!is_change(&redirected(change(&shared, 0), 0)));

    // Both lie beyond the scripts that are stored.
    assert!(is_change(&redirected(change(&account("", Bip84), 500), 500)));
    let hidden =
        review(&offline, &redirected(change(&account("", Bip84), 9_000_000), 9_000_000)).unwrap();
    assert!(!hidden.outputs[position].is_change);
    assert_eq!(hidden.warnings, [Warning::OutOfReach(position as u32, 9_000_000)]);
}

#[test]
fn a_synced_wallet_warns_of_change_beyond_its_scan_and_of_a_distant_lock_time() {
    let (rig, mut psbt) = exported(Bip84);
    assert_eq!(review(rig.store(), &psbt).unwrap().warnings, []);
    let position = change_position(&psbt);
    let account = target(&account("", Bip84)).target;
    psbt.unsigned_tx.output[position].script_pubkey =
        account.branches()[1].scripts(900..901).unwrap().remove(0);
    for (_, path) in psbt.outputs[position].bip32_derivation.values_mut() {
        *path = "84'/1'/0'/1/900".parse().unwrap();
    }
    psbt.unsigned_tx.lock_time = bitcoin::absolute::LockTime::from_consensus(200_000);
    let warnings = review(rig.store(), &psbt).unwrap().warnings;
    assert!(
        matches!(warnings[..], [Warning::OutOfReach(_, 900), Warning::Postponed(_)]),
        "{warnings:?}"
    );
}

#[test]
fn unusual_sighash_types_absurd_fees_and_unwatched_coins_are_not_signed() {
    let (offline, (_, honest)) = (air_gapped(), exported(Bip84));
    for kind in
        [EcdsaSighashType::None, EcdsaSighashType::Single, EcdsaSighashType::AllPlusAnyoneCanPay]
    {
        let mut psbt = honest.clone();
        psbt.inputs[1].sighash_type = Some(kind.into());
        assert_refused!(sign(&offline, &psbt), SpendError::Psbt(PsbtError::UnusualSighash(..)));
    }
    let mut generous = export(&small_wallet(Bip84, &[5_000_000]), payment(80_000, 5));
    let position = change_position(&generous);
    generous.unsigned_tx.output[position].value = Amount::from_sat(1_000);
    assert_refused!(sign(&offline, &generous), SpendError::AbsurdFee);

    // The seed has this account's keys, but no watch says so.
    let (_, nested) = exported(AccountKind::Bip49);
    assert_refused!(sign(&offline, &nested), SpendError::Psbt(PsbtError::NothingToSign));
    let mut mixed = honest;
    mixed.unsigned_tx.input.push(nested.unsigned_tx.input[0].clone());
    mixed.inputs.push(nested.inputs[0].clone());
    let signed = sign(&offline, &mixed).unwrap();
    assert_eq!((signed.signed_inputs, &signed.review.psbt().inputs[2]), (2, &nested.inputs[0]));
}

#[test]
fn a_psbt_that_is_signed_here_keeps_to_the_guards_and_holds_its_coins() {
    let mut rig = small_wallet(Bip84, &[100_000, 100_000, 100_000]);
    let coins = rig.store().coins(&Default::default()).unwrap();
    let coin = |index: usize| OutPoint::new(coins[index].txid, coins[index].vout);
    let made_elsewhere = |index, sat| {
        Psbt::from_unsigned_tx(pay_scripts(&[coin(index)], [(script(STRANGER), sat)])).unwrap()
    };
    let pending = send(&mut rig, Payment { coins: vec![coin(0)], ..payment(99_000, 1) });
    assert_refused!(sign(rig.store(), &made_elsewhere(1, 99_000)), SpendError::Repeated(_));
    let mut rival = made_elsewhere(0, 98_000);
    rival.unsigned_tx.output[0].script_pubkey = script(1);
    assert_refused!(sign(rig.store(), &rival), SpendError::Conflicts(_));

    let (psbt, full_disk) =
        (made_elsewhere(1, 97_000), |_: &Psbt| Err(std::io::ErrorKind::StorageFull.into()));
    let shown = review(rig.store(), &psbt).unwrap();
    assert_refused!(
        Cosigner::new(rig.store()).sign(&shown, &seed(""), &Consent::default(), 0, full_disk),
        SpendError::Export(_)
    );
    assert!(rig.payer().open_psbts().unwrap().is_empty());
    for _ in 0..2 {
        assert!(sign(rig.store(), &psbt).unwrap().is_reserved);
    }
    assert_eq!(rig.payer().open_psbts().unwrap(), [shown.txid]);
    assert_refused!(rig.payer().prepare(payment(97_000, 1)), SpendError::Repeated(_));

    // What was allowed for signing holds for sending.
    let twice = sign_with(
        rig.store(),
        &made_elsewhere(2, 99_000),
        &Consent { again: true, replace: Vec::new() },
    );
    rig.payer()
        .import(&twice.unwrap().review.into_transaction().unwrap(), &Consent::default(), 0)
        .unwrap();
    rig.mine(&[&pending]);
    assert_refused!(sign(rig.store(), &rival), SpendError::Superseded);
}

/// `psbt` in version 2, with a lock time that its first input requires.
fn version_2(psbt: &Psbt) -> Vec<u8> {
    let (mut psbt, transaction) = (psbt.clone(), &psbt.unsigned_tx);
    let field = |kind: u8, value: Vec<u8>| (Key { type_value: kind, key: Vec::new() }, value);
    for (input, spending) in psbt.inputs.iter_mut().zip(&transaction.input) {
        let OutPoint { txid, vout } = spending.previous_output;
        input.unknown.extend([
            field(0x0e, serialize(&txid)),
            field(0x0f, serialize(&vout)),
            field(0x10, serialize(&spending.sequence)),
        ]);
    }
    psbt.inputs[0].unknown.extend([field(0x12, serialize(&transaction.lock_time))]);
    for (output, TxOut { value, script_pubkey }) in psbt.outputs.iter_mut().zip(&transaction.output)
    {
        output
            .unknown
            .extend([field(0x03, serialize(value)), field(0x04, script_pubkey.to_bytes())]);
    }
    let count = |count: usize| serialize(&VarInt::from(count));
    let global = [
        (0x02, serialize(&transaction.version)),
        (0x03, serialize(&77_u32)),
        (0x04, count(transaction.input.len())),
        (0x05, count(transaction.output.len())),
        (0xfb, serialize(&2_u32)),
    ];
    let global: Vec<u8> = global
        .iter()
        .flat_map(|(kind, value)| [vec![1, *kind], serialize(value)].concat())
        .collect();
    let rest = psbt
        .serialize()
        .split_off(b"psbt\xff\x01\x00".len() + serialize(&serialize(transaction)).len());
    [&b"psbt\xff"[..], &global, &rest].concat()
}

#[test]
fn psbts_are_read_in_every_form_and_damage_is_named() {
    let (_, psbt) = exported(Bip84);
    let base64 = psbt.to_string();
    let wrapped = base64.as_bytes().chunks(64).collect::<Vec<_>>().join(&b"\r\n"[..]);
    let answer = format!(r#"{{"psbt": "{base64}", "complete": false}}"#);
    for form in [
        version_2(&psbt),
        wrapped,
        answer.into(),
        base64.trim_end_matches('=').into(),
        psbt.serialize_hex().into(),
    ] {
        assert_eq!(read_psbt(&form).unwrap(), psbt);
    }
    let signed = signed_by("", &psbt);
    assert_eq!(read_psbt(format!("{psbt}\n{}\n", trimmed(&signed)).as_bytes()).unwrap(), signed);
    for whole in [psbt.serialize(), version_2(&psbt), base64.into()] {
        assert_refused!(
            read_psbt(&whole[..whole.len() / 2]),
            SpendError::Psbt(PsbtError::PsbtDamaged(_))
        );
    }
    assert_refused!(
        read_psbt(b"UR:CRYPTO-PSBT/1-3/LPAD"),
        SpendError::Psbt(PsbtError::PsbtUnsupported(_))
    );
    assert_refused!(
        read_psbt(&vec![b'0'; MAX_PSBT_BYTES + 1]),
        SpendError::Psbt(PsbtError::PsbtTooLarge)
    );

    let mut beyond = psbt.clone();
    beyond.unsigned_tx.input[0].previous_output.vout = 9;
    assert_refused!(read_psbt(&beyond.serialize()), SpendError::Psbt(PsbtError::FalseAmount(_)));
    let bare =
        Psbt::from_unsigned_tx(pay_scripts(&[foreign(1)], [(script(STRANGER), 1_000)])).unwrap();
    assert_eq!(review(&air_gapped(), &bare).unwrap().fee, None);
}
