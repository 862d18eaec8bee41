//! Compact filter matching, against filters that the `bitcoin` crate builds.

use bitcoin::bip158::{BitStreamWriter, BlockFilterWriter};
use bitcoin::constants::genesis_block;
use bitcoin::{Block, Network};
use bloomlight_filter::compact::{MalformedFilter, Matcher, omits_an_output};

fn script(index: u32) -> Vec<u8> {
    index.to_le_bytes().repeat(1 + index as usize % 9)
}

fn filter_of(block: &Block, scripts: impl IntoIterator<Item = Vec<u8>>) -> Vec<u8> {
    let mut filter = Vec::new();
    let mut writer = BlockFilterWriter::new(&mut filter, block);
    scripts.into_iter().for_each(|script| writer.add_element(&script));
    writer.finish().unwrap();
    filter
}

#[test]
fn every_member_matches_and_strangers_do_not() {
    let block = genesis_block(Network::Regtest);
    let strangers: Vec<_> = (10_000..10_100).map(script).collect();
    let mut matcher = Matcher::default();
    for size in [6_000, 0, 1, 2, 3, 4, 5, 252, 253] {
        let filter = filter_of(&block, (0..size).map(script));
        let query = || strangers.iter().map(Vec::as_slice);
        assert_eq!(matcher.matches_any(block.block_hash(), &filter, query()), Ok(false));
        for member in (0..size).rev().step_by(1 + size as usize / 300).map(script) {
            let query = query().take(3).chain([&member[..]]);
            let matched = matcher.matching(block.block_hash(), &filter, query).unwrap();
            assert_eq!(Vec::from_iter(matched), [&member]);
        }
    }
}

#[test]
fn a_quotient_longer_than_a_word_is_decoded() {
    const ENTRIES: u8 = 200;
    let block = genesis_block(Network::Regtest);
    let hash = block.block_hash();
    let key: &[u8; 32] = hash.as_ref();
    let hasher = siphasher::sip::SipHasher24::new_with_key(key.first_chunk().unwrap());

    // Repeated zeros at every alignment, one leap to the script's value, then repeats of that.
    for (index, leap_at) in (0..200).zip((0..ENTRIES).cycle()) {
        let range = u128::from(ENTRIES) * 784_931;
        let value = ((u128::from(hasher.hash(&script(index))) * range) >> 64) as u64;
        let mut filter = vec![ENTRIES];
        let mut bits = BitStreamWriter::new(&mut filter);
        for entry in 0..ENTRIES {
            let delta = if entry == leap_at { value } else { 0 };
            (0..delta >> 19).for_each(|_| _ = bits.write(1, 1).unwrap());
            bits.write(delta % (1 << 19), 20).unwrap();
        }
        bits.flush().unwrap();
        assert_eq!(Matcher::default().matches_any(hash, &filter, [&script(index)[..]]), Ok(true));
    }
}

#[test]
fn malformed_filters_are_refused_whatever_the_query() {
    let block = genesis_block(Network::Regtest);
    let valid = filter_of(&block, (0..20).map(script));
    let mut broken: Vec<_> = (0..valid.len()).map(|length| valid[..length].to_vec()).collect();
    broken.push([&valid[..], &[0]].concat());
    broken.push(vec![0xff; 64]);
    broken.push([&[1], &[0xff; 64][..]].concat());
    broken.push(vec![1, 0b1110_0000, 0, 0]);
    for filter in broken {
        let outcome = Matcher::default().matches_any(block.block_hash(), &filter, [&script(0)[..]]);
        assert_eq!(outcome, Err(MalformedFilter), "{filter:02x?}");
        assert!(omits_an_output(&block, &filter));
    }
}

#[test]
fn a_filter_without_an_output_script_is_provably_wrong() {
    let block = genesis_block(Network::Regtest);
    let output = block.txdata[0].output[0].script_pubkey.to_bytes();
    assert!(!omits_an_output(&block, &filter_of(&block, [output, script(1)])));
    assert!(omits_an_output(&block, &filter_of(&block, [script(1)])));
    assert!(omits_an_output(&block, &filter_of(&block, [])));
}
