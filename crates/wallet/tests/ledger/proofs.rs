//! Merkle proofs: real ones are accepted and exported, and forged ones prove nothing.

use std::path::PathBuf;

use bitcoin::consensus::encode::deserialize_hex;
use bitcoin::consensus::{deserialize, serialize};
use bitcoin::hashes::Hash;
use bitcoin::{Block, BlockHash, MerkleBlock, ScriptBuf, Transaction, TxMerkleNode, Txid};
use bloomlight_chain::BlockId;
use bloomlight_wallet::input::Target;
use bloomlight_wallet::{
    AddOptions, Match, ProofError, ProvenBlock, ScanBatch, Scope, proven_txids,
};
use serde_json::Value;

use crate::rig::{Rig, address, block, coinbase, foreign, pay, pay_scripts, script};

fn id(proof_or_block: &bitcoin::block::Header) -> BlockId {
    BlockId { height: 1, hash: proof_or_block.block_hash() }
}

fn txids(block: &Block) -> Vec<Txid> {
    block.txdata.iter().map(Transaction::compute_txid).collect()
}

fn block_of(width: u32) -> Block {
    let payments = (1..width).map(|number| pay(&[foreign(number)], &[(1, 1)]));
    block(1, BlockHash::all_zeros(), [coinbase(1, 1, 1)].into_iter().chain(payments).collect())
}

fn proof_of(block: &Block, marked: &[Txid]) -> MerkleBlock {
    MerkleBlock::from_block_with_predicate(block, |txid| marked.contains(txid))
}

/// A proof with exactly these fields, as a peer could send it.
fn forge(block: &Block, width: u32, hashes: &[Txid], flags: &[u8]) -> MerkleBlock {
    deserialize(&serialize(&(
        block.header,
        width,
        Vec::from_iter(hashes.iter().map(node)),
        flags.to_vec(),
    )))
    .unwrap()
}

fn node(txid: &Txid) -> TxMerkleNode {
    txid.to_raw_hash().into()
}

fn filtered(proof: &MerkleBlock, sent: &[Transaction]) -> Result<ProvenBlock, ProofError> {
    ProvenBlock::from_filtered(id(&proof.header), proof, sent.to_vec())
}

fn whole(block: &Block) -> Result<ProvenBlock, ProofError> {
    ProvenBlock::from_whole(id(&block.header), block.header, serialize(&block.txdata))
}

/// Records the transactions `wanted`, and compares their stored proofs with rust-bitcoin's.
fn check_exports(block: &Block, proven: &ProvenBlock, wanted: &[Txid]) {
    let mut rig = Rig::new();
    let transactions = block.txdata.iter().filter(|tx| wanted.contains(&tx.compute_txid()));
    let watches: Vec<_> = transactions
        .flat_map(|transaction| &transaction.output)
        .map(|output| format!("raw({:x})", output.script_pubkey))
        .filter_map(|text| Some(Target::parse(&text, rig.store().network()).ok()?.into()))
        .collect();
    rig.add(&watches, &AddOptions::default()).unwrap();
    let scan = rig.store().scans().unwrap()[0].id;
    let sighting = rig.set_mut().sight(scan, proven).unwrap();
    rig.commit(vec![ScanBatch { scan, height: 0, matches: sighting.matches }]);

    let all = txids(block);
    for txid in wanted {
        let expected =
            MerkleBlock::from_header_txids_with_predicate(&block.header, &all, |it| it == txid);
        let exported = rig.store().proof(*txid).unwrap().unwrap();
        assert_eq!(serialize(&exported), serialize(&expected));
        assert_eq!(proven_txids(&exported).unwrap(), [*txid]);
    }
}

#[test]
fn an_exported_proof_marks_one_transaction_in_a_tree_of_any_shape() {
    for width in 1..=18 {
        let block = block_of(width);
        let all = txids(&block);
        check_exports(&block, &whole(&block).unwrap(), &all);
        let some: Vec<_> = all.into_iter().rev().step_by(3).collect();
        check_exports(&block, &filtered(&proof_of(&block, &some), &block.txdata).unwrap(), &some);
    }
}

#[test]
fn only_the_marked_transactions_are_proven_and_all_of_them_must_come() {
    let block = block_of(5);
    let marked = txids(&block)[3];
    let proof = proof_of(&block, &[marked]);
    assert!(
        filtered(&proof, &block.txdata).unwrap().filtered_transactions().eq([&block.txdata[3]])
    );
    assert_eq!(
        filtered(&proof_of(&block, &[]), &block.txdata).unwrap().filtered_transactions().len(),
        0
    );

    let error = filtered(&proof, &block.txdata[..3]).unwrap_err();
    assert_eq!(error, ProofError::MissingTransaction(marked));
    assert!(error.needs_whole_block());
}

#[test]
fn an_answer_about_another_block_is_refused() {
    let (block, asked) = (block_of(2), id(&block_of(3).header));
    let from_proof = ProvenBlock::from_filtered(asked, &proof_of(&block, &[]), Vec::new());
    assert_eq!(from_proof.unwrap_err(), ProofError::WrongBlock);
    let from_whole = ProvenBlock::from_whole(asked, block.header, serialize(&block.txdata));
    assert_eq!(from_whole.unwrap_err(), ProofError::WrongBlock);
}

#[test]
fn repeated_trailing_transactions_are_refused_though_they_keep_the_root() {
    for (width, repeated) in [(3, 2..), (6, 4..)] {
        let mut block = block_of(width);
        assert!(whole(&block).is_ok());
        block.txdata.extend_from_within(repeated);
        assert!(block.check_merkle_root());
        assert_eq!(whole(&block).unwrap_err(), ProofError::DuplicateLeaf);
        assert_eq!(proven_txids(&proof_of(&block, &txids(&block))), Err(ProofError::DuplicateLeaf));
    }
}

/// A transaction of 64 bytes, in a block of two.
fn block_with_short_transaction() -> Block {
    let short = pay_scripts(&[foreign(1)], [(ScriptBuf::from_bytes(vec![3, 1, 2, 3]), 1)]);
    assert_eq!(short.base_size(), 64);
    block(1, BlockHash::all_zeros(), vec![coinbase(1, 1, 1), short])
}

#[test]
fn a_64_byte_transaction_cannot_pose_as_an_inner_node() {
    let block = block_with_short_transaction();
    let bytes = serialize(&block.txdata[1]);
    let half = |bytes| Txid::from_slice(bytes).unwrap();
    // Its second half passes for the id of a fourth transaction, which no block holds.
    let hashes = [txids(&block)[0], half(&bytes[..32]), half(&bytes[32..])];
    let forged = forge(&block, 4, &hashes, &[0b10101]);
    assert!(forged.extract_matches(&mut Vec::new(), &mut Vec::new()).is_ok());

    assert_eq!(proven_txids(&forged), Err(ProofError::Ambiguous));
    assert_eq!(filtered(&forged, &[]).unwrap_err(), ProofError::Ambiguous);
}

#[test]
fn a_64_byte_leaf_could_be_an_inner_node_so_only_the_whole_block_proves_it() {
    let block = block_with_short_transaction();
    let error = filtered(&proof_of(&block, &txids(&block)), &block.txdata).unwrap_err();
    assert_eq!(error, ProofError::Ambiguous);
    assert!(error.needs_whole_block());
    check_exports(&block, &whole(&block).unwrap(), &txids(&block));
}

#[test]
fn malformed_trees_are_refused() {
    let block = block_of(2);
    let [a, b] = txids(&block)[..] else { unreachable!() };
    let verify =
        |width, hashes: &[Txid], flags: &[u8]| proven_txids(&forge(&block, width, hashes, flags));
    assert_eq!(verify(2, &[a, b], &[0b101]), Ok(vec![b]));
    assert_eq!(verify(2, &[b, a], &[0b101]), Err(ProofError::WrongRoot));

    for width in [0, 1, 16_667, u32::MAX] {
        assert_eq!(verify(width, &[a, b], &[0b101]), Err(ProofError::Malformed), "width {width}");
    }
    for hashes in [&[][..], &[a], &[a, b, a]] {
        assert_eq!(verify(2, hashes, &[0b101]), Err(ProofError::Malformed), "{hashes:?}");
    }
    for flags in [&[][..], &[0b101, 0], &[0]] {
        assert_eq!(verify(2, &[a, b], flags), Err(ProofError::Malformed), "{flags:?}");
    }
}

#[test]
fn a_whole_block_needs_its_coinbase_and_every_transaction() {
    let mut block = block_of(4);
    block.txdata.pop();
    assert_eq!(whole(&block).unwrap_err(), ProofError::WrongRoot);
    block.txdata.remove(0);
    assert_eq!(whole(&block).unwrap_err(), ProofError::Malformed);
    block.txdata.clear();
    assert_eq!(whole(&block).unwrap_err(), ProofError::Malformed);
}

#[test]
fn a_whole_block_that_is_cut_short_or_runs_on_is_refused() {
    let mut block = block_of(3);
    block.txdata[1].input[0].witness.push([7; 64]);
    let bytes = [serialize(&block.txdata), vec![0]].concat();
    for length in 0..=bytes.len() {
        let proven =
            ProvenBlock::from_whole(id(&block.header), block.header, bytes[..length].into());
        let expected = (length != bytes.len() - 1).then_some(ProofError::Malformed);
        assert_eq!(proven.err(), expected, "{length} bytes");
    }
}

#[test]
fn a_proof_outlasts_the_other_transactions_of_its_block_and_no_longer() {
    let mut rig = Rig::on_disk();
    let watches = [1, 2].map(|owner| rig.add_one(&address(&script(owner)), &AddOptions::default()));
    rig.catch_up();
    let payments = [1, 2].map(|owner| pay(&[foreign(owner.into())], &[(owner, 500)]));
    rig.mine(&payments.each_ref());
    assert_eq!(rig.stored_proofs(), 1);

    rig.remove(watches[0]);
    let kept = payments[1].compute_txid();
    assert_eq!(proven_txids(&rig.store().proof(kept).unwrap().unwrap()), Ok(vec![kept]));
    rig.reorg(0);
    assert_eq!((rig.store().proof(kept).unwrap(), rig.stored_proofs()), (None, 0));
    rig.mine(&[&payments[1]]);
    rig.remove(watches[1]);
    assert_eq!(rig.stored_proofs(), 0);
}

#[test]
fn each_answers_proof_is_stored_once_however_their_matches_alternate() {
    let mut rig = Rig::on_disk();
    rig.add_one(&address(&script(1)), &AddOptions::default());
    let (block, scan) = (block_of(9), rig.store().scans().unwrap()[0].id);
    let mut matches = Vec::new();
    for first in [0, 1] {
        let marked: Vec<_> = txids(&block).into_iter().skip(first).step_by(2).collect();
        let proven = filtered(&proof_of(&block, &marked), &block.txdata).unwrap();
        matches.extend(rig.set_mut().sight(scan, &proven).unwrap().matches);
    }
    matches.sort_by_key(Match::position);
    rig.commit(vec![ScanBatch { scan, height: 0, matches }]);
    assert_eq!((rig.amounts(&Scope::All).len(), rig.stored_proofs()), (9, 2));
}

#[test]
fn no_flipped_bit_makes_a_proof_show_a_transaction_that_is_not_in_the_block() {
    let block = block_of(7);
    let all = txids(&block);
    let bytes = serialize(&proof_of(&block, &[all[2], all[6]]));
    for bit in 80 * 8..bytes.len() * 8 {
        let mut flipped = bytes.clone();
        flipped[bit / 8] ^= 1 << (bit % 8);
        let shown = deserialize(&flipped).ok().and_then(|proof| proven_txids(&proof).ok());
        assert!(shown.into_iter().flatten().all(|txid| all.contains(&txid)), "bit {bit}");
    }
}

fn data(name: &str) -> Vec<u8> {
    let folder = std::env::var_os("BLOOMLIGHT_TEST_DATA").expect("BLOOMLIGHT_TEST_DATA is not set");
    std::fs::read(PathBuf::from(folder).join(name)).unwrap()
}

fn rows(name: &str) -> Vec<Value> {
    serde_json::from_slice(&data(name)).unwrap()
}

fn real_block(row: &Value) -> Block {
    deserialize(&data(&format!("blocks/mainnet-{}.bin", row["height"]))).unwrap()
}

#[test]
#[ignore = "needs BLOOMLIGHT_TEST_DATA"]
fn real_merkleblocks_prove_their_transactions() {
    let cases = rows("bip37/merkleblocks.json");
    assert_eq!(cases.len(), 12);
    for case in cases {
        let proof: MerkleBlock = deserialize_hex(case["merkleblock"].as_str().unwrap()).unwrap();
        let matches = case["matches"].as_array().unwrap().iter();
        let expected: Vec<Txid> =
            matches.map(|it| it["txid"].as_str().unwrap().parse().unwrap()).collect();
        assert_eq!(proven_txids(&proof).unwrap(), expected);

        let block = real_block(&case);
        let proven = filtered(&proof, &block.txdata).unwrap();
        assert_eq!(proven.total_transactions(), case["total_transactions"]);
        check_exports(&block, &proven, &expected);
    }
}

#[test]
#[ignore = "needs BLOOMLIGHT_TEST_DATA"]
fn real_blocks_are_proven_whole_and_filtered() {
    let index = rows("blocks/index.json");
    assert_eq!(index.len(), 8);
    for row in index {
        let block = real_block(&row);
        let proven = whole(&block).unwrap();
        assert_eq!(proven.total_transactions(), row["transactions"]);
        let all = txids(&block);
        let everything =
            MerkleBlock::from_header_txids_with_predicate(&block.header, &all, |_| true);
        assert_eq!(proven_txids(&everything).unwrap(), all);

        let some: Vec<_> =
            all.iter().rev().step_by(all.len() / 10).chain(&all[..1]).copied().collect();
        check_exports(&block, &proven, &some);
    }
}
