//! An unhooked scripted peer must answer exactly as a real node does.

use std::iter;
use std::net::TcpStream;

use bitcoin::BlockHash;
use bitcoin::hashes::Hash;
use bitcoin::p2p::Magic;
use bitcoin::p2p::message::NetworkMessage;
use bitcoin::p2p::message_blockdata::{GetHeadersMessage, Inventory};
use bitcoin::p2p::message_bloom::{BloomFlags, FilterAdd, FilterLoad};

use super::honest::{MSG_FILTERED_BLOCK, full_node, version};
use super::{ScriptedPeer, wire};
use crate::{Bitcoind, Chain, Key, Payee, Peer};

/// The headers, proofs, blocks and transactions that `peer` sends for `requests`.
fn answers(peer: &impl Peer, requests: &[NetworkMessage]) -> Vec<NetworkMessage> {
    let stream = TcpStream::connect(peer.address()).unwrap();
    let greeting = [version(&Chain::default(), full_node()), NetworkMessage::Verack];
    let fence = NetworkMessage::Ping(1);
    for message in greeting.iter().chain(requests).chain([&fence]) {
        wire::write(&stream, Magic::REGTEST, message.clone()).unwrap();
    }
    iter::repeat_with(|| wire::read(&stream, Magic::REGTEST).unwrap())
        .take_while(|message| *message != NetworkMessage::Pong(1))
        .filter(|message| ["headers", "merkleblock", "block", "tx"].contains(&message.cmd()))
        .collect()
}

#[test]
fn it_answers_as_a_real_node_does() {
    let (node, key) = (Bitcoind::start(), Key::segwit(1));
    let coin = node.pay(&key, 50_000);
    node.pay(&Key::stranger(), 50_000);
    let paid = node.mine(1);
    let swept = node.mine_only([coin.sweep()]);
    let chain = node.chain();

    let none = BlockHash::all_zeros();
    let get_headers = |locator: &[_], stop| {
        NetworkMessage::GetHeaders(GetHeadersMessage::new(locator.to_vec(), stop))
    };
    let filtered = |block: BlockHash| Inventory::Unknown {
        inv_type: MSG_FILTERED_BLOCK,
        hash: block.to_byte_array(),
    };
    let empty =
        FilterLoad { filter: vec![0; 100], hash_funcs: 9, tweak: 7, flags: BloomFlags::All };
    let requests = [
        get_headers(&[none, chain.hash(90)], none),
        get_headers(&[none], chain.hash(5)),
        get_headers(&[chain.hash(90)], chain.hash(90)),
        get_headers(&[], chain.hash(7)),
        get_headers(&[swept], none),
        NetworkMessage::GetData(vec![filtered(paid)]),
        NetworkMessage::FilterLoad(empty),
        NetworkMessage::FilterAdd(FilterAdd { data: key.script().as_bytes()[2..].to_vec() }),
        NetworkMessage::GetData([swept, paid, none, swept].map(filtered).to_vec()),
        NetworkMessage::GetData(vec![Inventory::Block(paid), Inventory::WitnessBlock(paid)]),
    ];

    let expected = answers(&node, &requests);
    assert_eq!(expected.len(), 12);
    assert_eq!(answers(&ScriptedPeer::serve(&chain), &requests), expected);
}
