//! A `merkleblock` and the transactions that follow it.

use bip324::PacketType;
use bitcoin::consensus::{deserialize, serialize};
use bitcoin::hashes::Hash;
use bitcoin::p2p::message::NetworkMessage as Wire;
use bitcoin::{MerkleBlock, ScriptBuf, Transaction, TxMerkleNode};
use bloomlight_p2p::{Error, FilteredBlock, Incoming};

use crate::node::{TRANSPORTS, Transport, block_of, connect, transaction};

/// A block of five transactions, of which those at `matches` match.
pub(crate) fn proof(matches: &[u32]) -> MerkleBlock {
    let block = block_of((0..5).map(transaction).collect());
    let proof = MerkleBlock::from_block_with_predicate(&block, |txid| {
        matches.iter().any(|&index| transaction(index).compute_txid() == *txid)
    });
    // The wire pads the flags to whole bytes, and equality sees the padding.
    deserialize(&serialize(&proof)).unwrap()
}

fn joined(proof: &MerkleBlock, indexes: &[u32]) -> Incoming {
    let transactions = indexes.iter().copied().map(transaction).collect();
    Incoming::FilteredBlock(FilteredBlock { proof: proof.clone(), transactions })
}

fn tx(index: u32) -> Wire {
    Wire::Tx(transaction(index))
}

async fn check(proof: &MerkleBlock, followers: &[Wire], expected: &[Incoming]) {
    for transport in TRANSPORTS {
        let (mut reader, _writer, mut node) = connect(transport).await;
        node.send([Wire::MerkleBlock(proof.clone())]).await;
        node.send(followers.iter().cloned()).await;
        drop(node);
        let mut received = Vec::new();
        while reader.recv_batch(&mut received).await.is_ok() {}
        assert_eq!(received, expected);
    }
}

#[tokio::test]
async fn a_block_is_delivered_with_its_last_transaction() {
    let (none, two) = (proof(&[]), proof(&[1, 4]));
    check(&none, &[], &[joined(&none, &[])]).await;
    check(&two, &[tx(1), tx(4)], &[joined(&two, &[1, 4])]).await;
    check(&two, &[tx(1)], &[]).await;
}

#[tokio::test]
async fn any_other_message_ends_a_block_and_follows_it() {
    let (two, next) = (proof(&[1, 4]), proof(&[0]));
    let loose = |index| Incoming::Transaction(transaction(index));
    check(&two, &[tx(4), Wire::Pong(1)], &[joined(&two, &[4]), Incoming::Pong(1)]).await;
    check(&two, &[tx(2), tx(1)], &[joined(&two, &[]), loose(2), loose(1)]).await;
    check(&two, &[tx(1), tx(1)], &[joined(&two, &[1]), loose(1)]).await;
    let followers = [Wire::MerkleBlock(next.clone()), tx(0)];
    check(&two, &followers, &[joined(&two, &[]), joined(&next, &[0])]).await;
}

#[tokio::test]
async fn an_invalid_tree_is_delivered_without_transactions() {
    let mut forged = proof(&[1]);
    forged.header.merkle_root = TxMerkleNode::all_zeros();
    check(&forged, &[tx(1)], &[joined(&forged, &[]), Incoming::Transaction(transaction(1))]).await;
}

#[tokio::test]
async fn a_decoy_is_counted_but_does_not_end_a_block() {
    let (mut reader, _writer, mut node) = connect(Transport::V2).await;
    node.send([Wire::MerkleBlock(proof(&[1]))]).await;
    let cipher = node.cipher.as_mut().unwrap().outbound();
    let decoy = cipher.encrypt_to_vec(&[18; 9], PacketType::Decoy, None);
    node.write(&decoy).await;
    node.send([tx(1)]).await;
    assert_eq!(reader.recv().await, Ok(Incoming::Ignored));
    assert_eq!(reader.recv().await, Ok(joined(&proof(&[1]), &[1])));
}

#[tokio::test]
async fn more_transactions_than_a_block_holds_are_refused() {
    let large = |index| -> Transaction {
        let mut large = transaction(index);
        large.output[0].script_pubkey = ScriptBuf::from_bytes(vec![0; 400_000]);
        large
    };
    let block = block_of((0..4).map(large).collect());
    let (mut reader, _writer, mut node) = connect(Transport::V1).await;
    node.send([Wire::MerkleBlock(MerkleBlock::from_block_with_predicate(&block, |_| true))]).await;
    node.send(block.txdata.into_iter().map(Wire::Tx)).await;
    assert!(matches!(reader.recv().await, Err(Error::Oversized { what: "filtered block", .. })));
}
