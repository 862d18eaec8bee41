//! What is said of a block: Merkle proofs, whole blocks and compact filters, each held against
//! rust-bitcoin's reading of the same bytes.
#![no_main]

use bitcoin::bip158::BlockFilter;
use bitcoin::consensus::deserialize_partial;
use bitcoin::hashes::Hash;
use bitcoin::merkle_tree::PartialMerkleTree;
use bitcoin::{Block, BlockHash, MerkleBlock, Transaction, TxMerkleNode};
use bloomlight_chain::BlockId;
use bloomlight_filter::compact::{Matcher, omits_an_output};
use bloomlight_wallet::{ProvenBlock, proven_txids};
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
        assert_eq!(Vec::from_iter(block.transactions().map(Transaction::compute_txid)), txids);
    }
}

/// A block, followed by what claims to be its filter.
fn whole(bytes: &[u8]) {
    let Ok((mut block, used)) = deserialize_partial::<Block>(bytes) else { return };
    omits_an_output(&block, &bytes[used..]);
    let id = |block: &Block| BlockId { height: 1, hash: block.block_hash() };
    let is_proven = ProvenBlock::from_whole(id(&block), block.clone()).is_ok();
    assert!(block.check_merkle_root() || !is_proven);

    let Some(root) = block.compute_merkle_root() else { return };
    block.header.merkle_root = root;
    let honest = BlockFilter::new_script_filter(&block, |_| Ok(bitcoin::ScriptBuf::new())).unwrap();
    assert!(!omits_an_output(&block, &honest.content));
    if let Ok(proven) = ProvenBlock::from_whole(id(&block), block.clone()) {
        assert!(
            proven
                .transactions()
                .map(Transaction::compute_txid)
                .eq(block.txdata.iter().map(Transaction::compute_txid))
        );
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
