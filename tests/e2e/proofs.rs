//! Merkle proofs: forged ones earn nothing, and true ones are interchangeable with a node's.

use bitcoin::absolute::LockTime;
use bitcoin::consensus::encode::serialize_hex;
use bitcoin::consensus::{deserialize, serialize};
use bitcoin::hashes::Hash;
use bitcoin::p2p::message::NetworkMessage;
use bitcoin::{Amount, MerkleBlock, OutPoint, ScriptBuf, Transaction, Txid, WPubkeyHash};
use bloomlight_tests::{Bitcoind, Bloomlight, Chain, Key, Output, ScriptedPeer, Spend};
use serde_json::{Value, json};

use crate::support::{invented, our_key, watching_one_key};

/// Makes `peer` answer for the block of `proof` with that proof and `tx`.
fn answer_with(peer: &ScriptedPeer, proof: &MerkleBlock, tx: &Transaction) {
    let block = proof.header.block_hash();
    let forgery = [NetworkMessage::MerkleBlock(proof.clone()), NetworkMessage::Tx(tx.clone())];
    peer.on(move |exchange| {
        if exchange.filtered_block() == Some(block) {
            exchange.replies = forgery.to_vec();
        }
    });
}

/// Requires a command to fail without crashing, and to print no result.
#[track_caller]
fn assert_refused(light: &Bloomlight, args: &[&str]) -> Output {
    let output = light.run(args);
    assert!(matches!(output.code, Some(1 | 2)) && output.stdout.is_empty(), "{output:?}");
    output
}

#[test]
fn three_transactions_presented_as_four_are_refused() {
    let mut chain = Chain::funded();
    let other = chain.faucet().sweep();
    let payment = Spend::of(&chain.faucet()).pay(&our_key(), 50_000).sign();
    let block = chain.mine_only([other, payment.clone()]);
    let txids = [0, 1, 2, 2].map(|index| block.txdata[index].compute_txid());
    let forged =
        MerkleBlock::from_header_txids_with_predicate(&block.header, &txids, |id| *id == txids[2]);
    let liar = ScriptedPeer::serve(&chain);
    answer_with(&liar, &forged, &payment);

    let (mut light, _) = watching_one_key(&liar);
    light.run(&["sync", "--timeout", "2s"]).exits_with(1).says("proof");
    assert_eq!(light.history(), []);

    let honest = ScriptedPeer::serve(&chain);
    light.switch_to(&honest);
    light.sync();
    light.assert_matches(&chain);
}

/// An invented payment whose txid is also the second half of a well-formed 64-byte transaction,
/// and that transaction.
fn payment_hidden_in_a_short_transaction() -> (Transaction, Transaction) {
    // Found by trying lock times until three bytes of the txid fitted as counts and lengths.
    const LOCK_TIME: u32 = 719_825;
    let script = ScriptBuf::new_p2wpkh(&WPubkeyHash::from_byte_array([7; 20]));
    let mut payment = invented(0, [script]);
    payment.input[0].previous_output = OutPoint::new(Txid::from_byte_array([1; 32]), 0);
    payment.output[0].value = Amount::ONE_BTC;
    payment.lock_time = LockTime::from_consensus(LOCK_TIME);

    let version_and_one_input = [2, 0, 0, 0, 1];
    let bytes = [&version_and_one_input[..], &[9; 27], &serialize(&payment.compute_txid())];
    (payment, deserialize(&bytes.concat()).unwrap())
}

#[test]
fn a_64_byte_transaction_posing_as_an_inner_node_proves_nothing() {
    let (payment, short) = payment_hidden_in_a_short_transaction();
    let mut chain = Chain::funded();
    let block = chain.mine_only([short.clone()]);

    // A tree of two leaves passed off as one of four, whose last two are the short one's halves.
    let (leaves, hashes, flag_bytes, flags) = (4_u32, 3, 1, 0b10101);
    let forged = [
        serialize(&block.header),
        serialize(&leaves),
        vec![hashes],
        serialize(&block.txdata[0].compute_txid()),
        serialize(&short),
        vec![flag_bytes, flags],
    ];
    let forged: MerkleBlock = deserialize(&forged.concat()).unwrap();
    let mut naively_proved = Vec::new();
    forged.extract_matches(&mut naively_proved, &mut Vec::new()).unwrap();
    assert_eq!(naively_proved, [payment.compute_txid()]);

    let peer = ScriptedPeer::serve(&chain);
    answer_with(&peer, &forged, &payment);
    let light = Bloomlight::new(&peer);
    light.add(&payment.output[0].script_pubkey);
    assert_eq!(light.sync().best_block, chain.tip());
    light.assert_confirmed_matches(&chain);
    assert_eq!(light.balance().confirmed_sat, 0);

    assert_refused(&light, &["verify-proof", &serialize_hex(&forged)]).says("64-byte");
}

#[test]
fn proofs_are_interchangeable_with_a_nodes() {
    let node = Bitcoind::start();
    let (light, key) = watching_one_key(&node);
    let ours = [10_000, 20_000].map(|sat| node.pay(&key, sat).txid());
    let theirs = [(); 5].map(|()| node.pay(&Key::stranger(), 30_000).txid());
    let block = node.mine(1);
    let height = node.height();
    node.mine(2);
    light.sync();

    for txid in ours {
        let proof = &light.json::<Value>(&["proof", &txid.to_string()])["proof"];
        assert_eq!(*proof, node.call("gettxoutproof", json!([[txid], block])));
        assert_eq!(node.call("verifytxoutproof", json!([proof])), json!([txid]));
    }

    let proof: String = node.rpc("gettxoutproof", json!([[ours[0], theirs[3]], block]));
    let verdict: Value = light.json(&["verify-proof", &proof]);
    assert_eq!(verdict["txids"], node.call("verifytxoutproof", json!([proof])));
    assert_eq!(verdict["height"], height);
}

#[test]
fn an_altered_or_orphaned_proof_is_refused() {
    let node = Bitcoind::start();
    let (light, key) = watching_one_key(&node);
    let txid = node.pay(&key, 10_000).txid();
    let block = node.mine(1);
    light.sync();
    let proof: String = node.rpc("gettxoutproof", json!([[txid], block]));
    light.run(&["verify-proof", &proof]).ok();

    let altered = proof.replace(&serialize_hex(&txid), &"00".repeat(32));
    assert_refused(&light, &["verify-proof", &altered]);
    assert_refused(&light, &["verify-proof", &proof[..proof.len() - 10]]);

    node.reorg(1, []);
    light.sync();
    assert_refused(&light, &["verify-proof", &proof]);
    assert_refused(&light, &["proof", &txid.to_string()]);
}
