//! What is said of a block: Merkle proofs, whole blocks and compact filters, each held against
//! rust-bitcoin's reading of the same bytes.
#![no_main]

use bitcoin::bip158::BlockFilter;
use bitcoin::block::Header;
use bitcoin::consensus::deserialize_partial;
use bitcoin::hashes::Hash;
use bitcoin::merkle_tree::PartialMerkleTree;
use bitcoin::{Block, BlockHash, MerkleBlock, Transaction, TxMerkleNode};
use bloomlight_chain::BlockId;
use bloomlight_filter::compact::{Matcher, omits_an_output};
use bloomlight_wallet::{ProofError, ProvenBlock, proven_txids};
use libfuzzer_sys::fuzz_target;

fuzz_target!(|data: &[u8]| {
    match data {
        [0, bytes @ ..] => proof(bytes),
        [1, bytes @ ..] => whole(bytes),
        [_, bytes @ ..] => filter(bytes),
        [] => {}
    }
});

fn extract(tree: &PartialMerkleTree) -> Option<(TxMerkleNode, Vec<bitcoin::Txid>)> {
    let mut txids = Vec::new();
    Some((tree.extract_matches(&mut txids, &mut Vec::new()).ok()?, txids))
}

/// A proof, followed by its transactions.
fn proof(bytes: &[u8]) {
    let Ok((mut proof, used)) = deserialize_partial::<MerkleBlock>(bytes) else { return };
    let Some((root, txids)) = extract(&proof.txn) else {
        return assert!(proven_txids(&proof).is_err());
    };
    assert!(proof.header.merkle_root == root || proven_txids(&proof).is_err());

    // No mutation would find the root.
    proof.header.merkle_root = root;
    if let Ok(proven) = proven_txids(&proof) {
        assert_eq!(proven, txids);
    }
    let id = BlockId { height: 1, hash: proof.header.block_hash() };
    let sent = deserialize_partial(&bytes[used..]).map_or(Vec::new(), |(sent, _)| sent);
    if let Ok(block) = ProvenBlock::from_filtered(id, &proof, sent) {
        assert_eq!(
            Vec::from_iter(block.filtered_transactions().map(Transaction::compute_txid)),
            txids
        );
    }
}

/// A block, followed by what claims to be its filter.
fn whole(bytes: &[u8]) {
    let prove = |header: Header, transactions: &[u8]| {
        let id = BlockId { height: 1, hash: header.block_hash() };
        ProvenBlock::from_whole(id, header, transactions.into())
    };
    let Ok((mut block, used)) = deserialize_partial::<Block>(bytes) else {
        // Whatever reaches the check of its root is later decoded without a second thought.
        if let Ok((header, used)) = deserialize_partial(bytes) {
            assert_eq!(prove(header, &bytes[used..]).err(), Some(ProofError::Malformed));
        }
        return;
    };
    omits_an_output(&block, &bytes[used..]);
    let transactions = &bytes[Header::SIZE..used];
    assert!(block.check_merkle_root() || prove(block.header, transactions).is_err());

    let Some(root) = block.compute_merkle_root() else { return };
    block.header.merkle_root = root;
    let honest = BlockFilter::new_script_filter(&block, |_| Ok(bitcoin::ScriptBuf::new())).unwrap();
    assert!(!omits_an_output(&block, &honest.content));
    match prove(block.header, transactions) {
        Ok(proven) => assert_eq!(proven.total_transactions() as usize, block.txdata.len()),
        Err(error) => assert_ne!(error, ProofError::WrongRoot),
    }
}

/// A filter, which is asked for each script of one byte.
fn filter(bytes: &[u8]) {
    let block = BlockHash::all_zeros();
    let scripts: [u8; 256] = std::array::from_fn(|index| index as u8);
    if let Ok(ours) = Matcher::default().matches_any(block, bytes, scripts.chunks(1)) {
        assert_eq!(BlockFilter::new(bytes).match_any(&block, scripts.chunks(1)).ok(), Some(ours));
    }
}
