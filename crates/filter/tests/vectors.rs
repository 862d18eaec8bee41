//! Bitcoin Core's BIP37 vectors and BIP158's own.

use std::path::Path;

use bitcoin::consensus::{Decodable, deserialize, serialize};
use bitcoin::hex::FromHex;
use bitcoin::p2p::message_bloom::FilterLoad;
use bitcoin::{Block, MerkleBlock, Txid};
use bloomlight_filter::compact::{Matcher, omits_an_output};
use bloomlight_filter::{BloomFilter, FalsePositiveRate, MAX_FILTER_BYTES, Shape, Update};
use serde_json::{Value, json};

fn load(name: &str) -> Value {
    let directory = std::env::var("BLOOMLIGHT_TEST_DATA").expect("BLOOMLIGHT_TEST_DATA is set");
    serde_json::from_slice(&std::fs::read(Path::new(&directory).join(name)).unwrap()).unwrap()
}

fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

fn number(value: &Value) -> u32 {
    value.as_u64().unwrap().try_into().unwrap()
}

fn bytes(value: &Value) -> Vec<u8> {
    Vec::from_hex(text(value)).unwrap()
}

fn decode<T: Decodable>(value: &Value) -> T {
    deserialize(&bytes(value)).unwrap()
}

fn empty_filter(settings: &Value) -> BloomFilter {
    let rate = FalsePositiveRate::new(settings["fp_rate"].as_f64().unwrap()).unwrap();
    let shape = Shape::optimal(number(&settings["elements"]) as usize, rate);
    let update =
        [Update::None, Update::All, Update::PubkeyOnly][number(&settings["flags"]) as usize];
    BloomFilter::new(shape, number(&settings["tweak"]), update)
}

fn insert_all(filter: &mut BloomFilter, elements: &Value) {
    for element in list(elements) {
        filter.insert(&bytes(element)).unwrap();
    }
}

#[test]
#[ignore = "needs BLOOMLIGHT_TEST_DATA"]
fn the_first_hash_function_is_murmur3_seeded_with_the_tweak() {
    let cases = load("bip37/murmur3.json");
    assert_eq!(list(&cases).len(), 14);
    for case in list(&cases) {
        let shape = Shape::clamped(MAX_FILTER_BYTES, 1);
        let mut filter = BloomFilter::new(shape, number(&case["seed"]), Update::None);
        filter.insert(&bytes(&case["data"])).unwrap();
        let bit = number(&case["hash"]) as usize % (MAX_FILTER_BYTES * 8);
        assert_eq!(FilterLoad::from(&filter).filter[bit / 8], 1 << (bit % 8), "{case}");
    }
}

#[test]
#[ignore = "needs BLOOMLIGHT_TEST_DATA"]
fn filters_serialize_as_cores_do() {
    let cases = load("bip37/filters.json");
    assert_eq!(list(&cases).len(), 3);
    for case in list(&cases) {
        let mut filter = empty_filter(&case["filter"]);
        insert_all(&mut filter, &case["insert"]);
        assert_eq!(serialize(&FilterLoad::from(&filter)), bytes(&case["serialized"]));
        assert!(list(&case["absent"]).iter().all(|element| !filter.contains(&bytes(element))));
        assert_eq!(decode::<FilterLoad>(&case["serialized"]).try_into(), Ok(filter));
    }
}

#[test]
#[ignore = "needs BLOOMLIGHT_TEST_DATA"]
fn transactions_match_as_in_core() {
    let data = load("bip37/tx-match.json");
    assert_eq!(list(&data["cases"]).len(), 12);
    for case in list(&data["cases"]) {
        let mut filter = empty_filter(&case["filter"]);
        insert_all(&mut filter, &case["insert"]);
        for check in list(&case["checks"]) {
            let transaction = decode(&data["transactions"][text(&check["tx"])]);
            assert_eq!(filter.matches_and_update(&transaction), check["matches"], "{check}");
        }
    }
}

#[test]
#[ignore = "needs BLOOMLIGHT_TEST_DATA"]
fn blocks_match_and_update_the_filter_as_in_core() {
    let data = load("bip37/merkle-block-cases.json");
    assert_eq!(list(&data["cases"]).len(), 7);
    for case in list(&data["cases"]) {
        let block: Block = decode(&data["blocks"][text(&case["block"])]);
        let mut filter = empty_filter(&case["filter"]);
        for step in list(&case["steps"]) {
            insert_all(&mut filter, &step["insert"]);
            let matched: Vec<(usize, Txid)> = (block.txdata.iter().enumerate())
                .filter(|(_, transaction)| filter.matches_and_update(transaction))
                .map(|(index, transaction)| (index, transaction.compute_txid()))
                .collect();

            if let Some(expected) = step.get("matches") {
                let found =
                    matched.iter().map(|(index, txid)| json!({"txid": txid, "index": index}));
                assert_eq!(found.collect::<Value>(), *expected, "{}", case["name"]);
            }
            if let Some(expected) = step.get("merkleblock") {
                let is_match = |txid: &Txid| matched.iter().any(|(_, found)| found == txid);
                let proof = MerkleBlock::from_block_with_predicate(&block, is_match);
                assert_eq!(serialize(&proof), bytes(expected));
            }
            for check in step.get("filter_afterwards").map(list).unwrap_or_default() {
                assert_eq!(filter.contains(&bytes(&check["element"])), check["contained"]);
            }
        }
    }
}

#[test]
#[ignore = "needs BLOOMLIGHT_TEST_DATA"]
fn compact_filters_hold_exactly_the_scripts_of_their_blocks() {
    let data = load("other/bip158-testnet-19.json");
    let rows = &list(&data)[1..];
    assert_eq!(rows.len(), 10);
    let mut matcher = Matcher::default();
    for row in rows {
        let (block, filter): (Block, _) = (decode(&row[2]), bytes(&row[5]));
        let mut holds =
            |script: &[u8]| matcher.matches_any(block.block_hash(), &filter, [script]).unwrap();

        for spent in list(&row[3]).iter().map(bytes) {
            assert_eq!(holds(&spent), !spent.is_empty(), "height {}", row[0]);
        }
        for output in block.txdata.iter().flat_map(|transaction| &transaction.output) {
            let script = &output.script_pubkey;
            let required = !script.is_empty() && !script.is_op_return();
            assert_eq!(holds(script.as_bytes()), required, "height {}", row[0]);
        }
        assert!(!holds(b"a script in no block"));
        assert!(!omits_an_output(&block, &filter));
    }
}
