//! Messages at, and beyond, what the protocol allows.

use bitcoin::consensus::{deserialize, serialize};
use bitcoin::p2p::message::NetworkMessage as Wire;
use bitcoin::p2p::message_blockdata::Inventory;
use bitcoin::{Block, MerkleBlock, VarInt, Witness};
use bloomlight_p2p::{Error, Incoming, fuzz};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::joining::proof;
use crate::messages::incoming_samples;
use crate::node::{MAGIC, TRANSPORTS, Transport, block_of, connect, transaction, v1_frame};

fn decode_block(payload: &[u8]) -> Result<Block, Error> {
    let Incoming::Block(block) = decode("block", payload)? else { panic!("no block") };
    block.decode()
}

/// Decodes a message to the end, which for a block takes a second step.
fn decode(command: &str, payload: &[u8]) -> Result<Incoming, Error> {
    let (mut messages, end) = fuzz::v1_stream(MAGIC, &v1_frame(MAGIC, command, payload));
    let message = messages.pop().ok_or(end)?;
    if let Incoming::Block(block) = &message {
        block.decode()?;
    }
    Ok(message)
}

fn count(count: u64) -> Vec<u8> {
    serialize(&VarInt(count))
}

#[tokio::test]
async fn an_oversized_length_is_refused_before_the_payload_arrives() {
    let cases = [(Transport::V1, "headers", 162_004, 24), (Transport::V2, "block", 4_000_013, 3)];
    for (transport, command, length, sent) in cases {
        let (mut reader, _writer, mut node) = connect(transport).await;
        let frame = node.frame(command, &vec![0; length]);
        node.write(&frame[..sent]).await;
        drop(node);
        assert!(matches!(reader.recv().await, Err(Error::Oversized { .. })));
    }
}

#[tokio::test]
async fn what_precedes_a_violation_is_delivered_and_nothing_after_it() {
    for transport in TRANSPORTS {
        let (mut reader, _writer, mut node) = connect(transport).await;
        let frames = [8, 9, 8].map(|length| node.frame("ping", &vec![0; length]));
        node.write(&frames.concat()).await;
        assert_eq!(reader.recv().await, Ok(Incoming::Ping(0)));
        for _ in 0..2 {
            assert_eq!(
                reader.recv().await,
                Err(Error::Oversized { what: "ping", size: 9, limit: 8 })
            );
        }
    }
}

#[tokio::test]
async fn damage_in_transit_is_not_blamed_on_the_peer() {
    for transport in TRANSPORTS {
        let (mut reader, _writer, mut node) = connect(transport).await;
        let mut frame = node.encode(&Wire::Ping(1));
        *frame.last_mut().unwrap() ^= 1;
        node.write(&frame).await;
        let error = reader.recv().await.unwrap_err();
        assert_eq!((error.is_violation(), error), (false, Error::Corrupted));
    }
}

#[test]
fn declared_counts_are_limited() {
    let cases = [
        ("headers", vec![], 2_000),
        ("inv", vec![], 50_000),
        ("addr", vec![], 1_000),
        ("addrv2", vec![], 1_000),
        ("cfheaders", vec![0; 65], 2_000),
        ("merkleblock", vec![0; 84], 16_666),
        ("merkleblock", vec![0; 85], 4_169),
        ("block", vec![0; 80], 16_666),
        ("tx", vec![0; 4], 24_390),
    ];
    for (what, prefix, limit) in cases {
        let claim = |size| decode(what, &[&prefix[..], &count(size)].concat()).unwrap_err();
        assert!(matches!(claim(limit), Error::Malformed { .. }), "{what}");
        for size in [limit + 1, u64::MAX] {
            assert_eq!(claim(size), Error::Oversized { what, size, limit });
        }
    }
}

#[test]
fn a_payload_that_is_cut_short_or_runs_on_is_a_violation() {
    let samples =
        incoming_samples().into_iter().filter(|(_, decoded)| *decoded != Incoming::Ignored);
    for message in samples.map(|(message, _)| message).chain([Wire::MerkleBlock(proof(&[1]))]) {
        let payload = [serialize(&message), vec![0]].concat();
        for length in (0..=payload.len()).filter(|&length| length != payload.len() - 1) {
            assert!(decode(message.cmd(), &payload[..length]).unwrap_err().is_violation());
        }
    }
}

#[test]
fn an_altered_payload_decodes_only_to_what_it_says() {
    let mut random = StdRng::seed_from_u64(1);
    let original = incoming_samples().into_iter().find(|(message, _)| message.cmd() == "block");
    let original = serialize(&original.unwrap().0);
    let mut accepted = 0;
    for _ in 0..5_000 {
        let mut payload = original.clone();
        payload[random.random_range(80..original.len())] = random.random();
        match decode_block(&payload) {
            Ok(block) => {
                assert_eq!(block, deserialize(&payload).unwrap());
                accepted += 1;
            }
            Err(error) => assert!(error.is_violation()),
        }
    }
    assert!((1..5_000).contains(&accepted));
}

#[test]
fn the_largest_valid_messages_pass() {
    let block = block_of(vec![transaction(0)]);
    let txids: Vec<_> = (0..16_666).map(|index| transaction(index).compute_txid()).collect();
    let messages = [
        Wire::Headers(vec![block.header; 2_000]),
        Wire::Inv(vec![Inventory::Transaction(txids[0]); 50_000]),
        Wire::MerkleBlock(MerkleBlock::from_header_txids_with_predicate(
            &block.header,
            &txids,
            |_| true,
        )),
    ];
    for message in messages {
        assert_eq!(decode(message.cmd(), &serialize(&message)).err(), None);
    }
}

#[test]
fn a_block_with_more_outputs_than_could_be_valid_is_refused() {
    let mut wide = transaction(0);
    wide.output = vec![bitcoin::TxOut::NULL; 60_000];
    assert!(decode_block(&serialize(&block_of(vec![wide.clone()]))).is_ok());
    let outcome = decode_block(&serialize(&block_of(vec![wide; 2])));
    assert!(matches!(outcome, Err(Error::Oversized { .. })));
}

#[test]
fn a_transaction_that_fits_no_block_is_refused() {
    let mut long = transaction(0);
    long.output[0].script_pubkey = vec![0; 1_000_001].into();
    assert!(matches!(decode("tx", &serialize(&long)), Err(Error::Oversized { .. })));
}

#[test]
fn a_transaction_keeps_its_witnesses_up_to_the_limit() {
    for (items, is_kept) in [(20_000, true), (20_001, false)] {
        let mut sent = transaction(0);
        sent.input[0].witness = Witness::from_slice(&vec![[]; items]);
        let payload = serialize(&sent);
        let expected = if is_kept { sent } else { transaction(0) };
        assert!(decode("tx", &payload) == Ok(Incoming::Transaction(expected)), "{items}");
    }
}

#[test]
fn a_witness_of_countless_empty_items_is_left_out() {
    let mut bloated = transaction(0);
    bloated.input[0].witness = Witness::from_slice(&[[]; 500_001]);
    assert_eq!(
        decode_block(&serialize(&block_of(vec![bloated]))),
        Ok(block_of(vec![transaction(0)]))
    );
}

#[tokio::test]
#[ignore = "needs BLOOMLIGHT_TEST_DATA"]
async fn real_blocks_arrive_intact() {
    let data = std::env::var("BLOOMLIGHT_TEST_DATA").expect("BLOOMLIGHT_TEST_DATA is set");
    for transport in TRANSPORTS {
        let (mut reader, _writer, mut node) = connect(transport).await;
        for height in [481_829, 169_482, 702_861, 831_332] {
            let bytes = std::fs::read(format!("{data}/blocks/mainnet-{height}.bin")).unwrap();
            let frame = node.frame("block", &bytes);
            node.write(&frame).await;
            let expected: Block = deserialize(&bytes).unwrap();
            let Ok(Incoming::Block(block)) = reader.recv().await else { panic!("no block") };
            assert!(block.decode() == Ok(expected), "block {height}");
        }
    }
}
