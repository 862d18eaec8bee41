//! Sizing, limits, false-positive arithmetic and the update flags.

use bitcoin::absolute::LockTime;
use bitcoin::opcodes::all::{OP_CHECKMULTISIG, OP_CHECKSIG};
use bitcoin::p2p::message_bloom::FilterLoad;
use bitcoin::script::Builder;
use bitcoin::transaction::Version;
use bitcoin::{Amount, OutPoint, ScriptBuf, Transaction, TxIn, TxOut, Witness};
use bloomlight_filter::{BloomFilter, ElementTooLarge, FalsePositiveRate, Shape, Update};

const KEY: [u8; 33] = [2; 33];

fn rate(rate: f64) -> FalsePositiveRate {
    FalsePositiveRate::new(rate).unwrap()
}

fn filter_with(element: &[u8], update: Update) -> BloomFilter {
    let mut filter = BloomFilter::new(Shape::optimal(100, rate(1e-9)), 5, update);
    filter.insert(element).unwrap();
    filter
}

fn transaction(input: TxIn, script_pubkey: ScriptBuf) -> Transaction {
    let output = vec![TxOut { value: Amount::ONE_SAT, script_pubkey }];
    Transaction { version: Version::TWO, lock_time: LockTime::ZERO, input: vec![input], output }
}

#[test]
fn a_rate_lies_strictly_between_zero_and_one() {
    for text in ["0", "1", "-0.1", "NaN", "inf", "", "1%"] {
        assert!(text.parse::<FalsePositiveRate>().is_err(), "{text}");
    }
    assert_eq!(" 1e-5 ".parse(), Ok(FalsePositiveRate::default()));
    assert_eq!(FalsePositiveRate::default().to_string(), "0.00001");
}

#[test]
fn shapes_stay_within_the_caps_and_above_zero() {
    let parts = |shape: Shape| (shape.bytes(), shape.hash_functions());
    assert_eq!(parts(Shape::optimal(0, rate(0.99))), (1, 5));
    assert_eq!(parts(Shape::optimal(1_000, rate(0.99))), (2, 1));
    assert_eq!(parts(Shape::optimal(usize::MAX, rate(1e-5))), (36_000, 1));
    assert_eq!(parts(Shape::optimal(1, rate(1e-300))), (179, 50));
    assert_eq!(parts(Shape::clamped(0, 0)), (1, 1));
    assert_eq!(parts(Shape::clamped(36_001, 51)), (36_000, 50));
}

#[test]
fn a_filterload_outside_the_caps_is_refused() {
    let valid = FilterLoad::from(&filter_with(b"a", Update::All));
    for (bytes, hash_funcs) in [(0, 1), (36_001, 1), (1, 0), (1, 51)] {
        let load = FilterLoad { filter: vec![0; bytes], hash_funcs, ..valid };
        assert!(BloomFilter::try_from(load).is_err(), "{bytes} bytes, {hash_funcs} functions");
    }
}

#[test]
fn an_element_over_520_bytes_is_refused_and_changes_nothing() {
    let mut filter = filter_with(&[1; 520], Update::None);
    let before = filter.clone();
    assert_eq!(filter.insert(&[1; 521]), Err(ElementTooLarge { bytes: 521 }));
    assert_eq!(filter, before);
}

#[test]
fn predicted_rates_agree_with_the_observed_one() {
    let shape = Shape::optimal(2_000, rate(0.01));
    let mut filter = BloomFilter::new(shape, 1, Update::None);
    for element in 0..2_000_u64 {
        filter.insert(&element.to_le_bytes()).unwrap();
    }
    let hits = |range: std::ops::Range<u64>| {
        range.filter(|element| filter.contains(&element.to_le_bytes())).count()
    };
    assert_eq!(hits(0..2_000), 2_000);
    let observed = hits(2_000..102_000) as f64 / 100_000.0;
    for predicted in [0.01, shape.expected_rate(2_000), filter.false_positive_rate()] {
        assert!((observed / predicted - 1.0).abs() < 0.15, "{observed} against {predicted}");
    }
}

#[test]
fn the_update_flag_decides_which_spends_match() {
    let key = || Builder::new().push_slice(KEY);
    let multisig = |other: [u8; 33]| {
        let keys = Builder::new().push_int(1).push_slice(KEY).push_slice(other);
        keys.push_int(2).push_opcode(OP_CHECKMULTISIG)
    };
    let scripts = [
        (key().push_opcode(OP_CHECKSIG), true),
        (multisig([3; 33]), true),
        (multisig([9; 33]), false),
        (key(), false),
    ];
    for (script, bare) in scripts {
        let funding = transaction(TxIn::default(), script.into_script());
        let previous_output = OutPoint::new(funding.compute_txid(), 0);
        let spend = transaction(TxIn { previous_output, ..TxIn::default() }, ScriptBuf::new());
        for (update, follows) in
            [(Update::None, false), (Update::All, true), (Update::PubkeyOnly, bare)]
        {
            let mut filter = filter_with(&KEY, update);
            assert!(filter.matches_and_update(&funding));
            assert_eq!(filter.matches_and_update(&spend), follows, "{update:?} {funding:?}");
        }
    }
}

#[test]
fn witnesses_whole_scripts_and_empty_pushes_never_match() {
    let script = Builder::new().push_int(0).push_slice([7; 20]).into_script();
    let input = TxIn { witness: Witness::from_slice(&[KEY]), ..TxIn::default() };
    let payment = transaction(input, script.clone());
    for element in [&KEY, script.as_bytes(), &[]] {
        assert!(!filter_with(element, Update::All).matches_and_update(&payment));
    }
    assert!(filter_with(&[7; 20], Update::All).matches_and_update(&payment));
}
