//! The handshake, and each message in each direction.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use bitcoin::hashes::Hash;
use bitcoin::hex::FromHex;
use bitcoin::p2p::address::{AddrV2, AddrV2Message};
use bitcoin::p2p::message::NetworkMessage as Wire;
use bitcoin::p2p::message_blockdata::{GetHeadersMessage, Inventory};
use bitcoin::p2p::message_bloom::{BloomFlags, FilterAdd, FilterLoad};
use bitcoin::p2p::message_filter::{CFHeaders, CFilter, GetCFHeaders, GetCFilters};
use bitcoin::p2p::{Address, ServiceFlags};
use bitcoin::{BlockHash, FilterHash, FilterHeader, Txid, Witness};
use bloomlight_p2p::{Error, Gossip, Incoming, Outgoing, PeerVersion};

use crate::node::{TRANSPORTS, Transport, block_of, connect, connect_by_pipe, transaction};

#[tokio::test]
async fn the_handshake_gives_nothing_away_and_cleans_what_it_is_told() {
    for transport in TRANSPORTS {
        let (connection, _, sent) = connect_by_pipe(transport, 1 << 16).await;
        assert_eq!(
            (sent.version, sent.services, sent.relay),
            (70016, ServiceFlags::WITNESS, false)
        );
        assert_eq!((sent.timestamp, sent.start_height), (0, 0));
        assert_eq!((sent.sender.address, sent.receiver.address), ([0; 8], [0; 8]));
        let expected = PeerVersion {
            time: None,
            services: ServiceFlags::BLOOM,
            height: 42,
            user_agent: "/Node[2J:1/".to_owned(),
            relays: true,
            encrypted: transport == Transport::V2,
        };
        assert_eq!(connection.version(), &expected);
    }
}

#[tokio::test]
async fn every_outgoing_message_has_its_wire_form() {
    let mut payment = transaction(0);
    payment.input[0].witness = Witness::from_slice(&[[1; 64]]);
    let (txid, hash) = (payment.compute_txid(), BlockHash::hash(b"block"));
    let filter = FilterLoad { filter: vec![1, 2], hash_funcs: 3, tweak: 4, flags: BloomFlags::All };
    let filtered = Inventory::Unknown { inv_type: 3, hash: hash.to_byte_array() };
    let get_headers = GetHeadersMessage::new(vec![hash], BlockHash::all_zeros());
    let (outgoing, expected): (Vec<_>, Vec<_>) = [
        (Outgoing::Ping(1), Wire::Ping(1)),
        (Outgoing::Pong(2), Wire::Pong(2)),
        (Outgoing::SendHeaders, Wire::SendHeaders),
        (
            Outgoing::GetHeaders { locator: vec![hash], stop: None },
            Wire::GetHeaders(GetHeadersMessage { version: 70016, ..get_headers }),
        ),
        (Outgoing::FilterLoad(filter.clone()), Wire::FilterLoad(filter)),
        (Outgoing::FilterAdd(vec![5]), Wire::FilterAdd(FilterAdd { data: vec![5] })),
        (Outgoing::FilterClear, Wire::FilterClear),
        (Outgoing::GetFilteredBlocks(vec![hash]), Wire::GetData(vec![filtered])),
        (
            Outgoing::GetBlocks { hashes: vec![hash], witness: false },
            Wire::GetData(vec![Inventory::Block(hash)]),
        ),
        (
            Outgoing::GetBlocks { hashes: vec![hash], witness: true },
            Wire::GetData(vec![Inventory::WitnessBlock(hash)]),
        ),
        (
            Outgoing::GetTransactions(vec![txid]),
            Wire::GetData(vec![Inventory::WitnessTransaction(txid)]),
        ),
        (Outgoing::Mempool, Wire::MemPool),
        (Outgoing::Announce(vec![txid]), Wire::Inv(vec![Inventory::Transaction(txid)])),
        (Outgoing::Transaction(payment.clone()), Wire::Tx(payment)),
        (Outgoing::GetAddresses, Wire::GetAddr),
        (
            Outgoing::GetFilterHeaders { start_height: 6, stop: hash },
            Wire::GetCFHeaders(GetCFHeaders { filter_type: 0, start_height: 6, stop_hash: hash }),
        ),
        (
            Outgoing::GetFilters { start_height: 7, stop: hash },
            Wire::GetCFilters(GetCFilters { filter_type: 0, start_height: 7, stop_hash: hash }),
        ),
    ]
    .into_iter()
    .unzip();

    for transport in TRANSPORTS {
        let (_reader, mut writer, mut node) = connect(transport).await;
        writer.send_all(&outgoing).await.unwrap();
        for message in &expected {
            assert_eq!(&node.receive().await, message);
        }
    }
}

#[tokio::test]
async fn a_long_request_is_split_at_the_protocols_limit() {
    let (_reader, mut writer, mut node) = connect(Transport::V1).await;
    writer.send(&Outgoing::GetTransactions(vec![Txid::all_zeros(); 50_001])).await.unwrap();
    for length in [50_000, 1] {
        assert!(matches!(node.receive().await, Wire::GetData(items) if items.len() == length));
    }
}

/// One of each kind of message that a node sends, and what it should be decoded to.
pub(crate) fn incoming_samples() -> Vec<(Wire, Incoming)> {
    let mut payment = transaction(0);
    payment.input[0].witness = Witness::from_slice(&[&[1; 64][..], &[]]);
    let block = block_of(vec![transaction(1), payment.clone()]);
    let (txid, hash) = (payment.compute_txid(), block.block_hash());
    let items = vec![
        Inventory::Block(hash),
        Inventory::WTx(payment.compute_wtxid()),
        Inventory::WitnessTransaction(txid),
    ];
    let filter = CFilter { filter_type: 0, block_hash: hash, filter: vec![1, 2, 3] };
    let filter_headers = CFHeaders {
        filter_type: 0,
        stop_hash: hash,
        previous_filter_header: FilterHeader::hash(b"header"),
        filter_hashes: vec![FilterHash::hash(b"filter")],
    };

    let (time, services) = (9, ServiceFlags::NETWORK_LIMITED);
    let gossip = |text: &str| Gossip { address: text.parse().unwrap(), services, time };
    let entry = |addr| AddrV2Message { time, services, addr, port: 8333 };
    let loopback = Address::new(&SocketAddr::from((Ipv4Addr::LOCALHOST, 8333)), services);
    let onion_key = "79bcc625184b05194975c28b66b66b0469f7f6556fb1ac3189a79b40dda32f1f";

    vec![
        (Wire::Ping(1), Incoming::Ping(1)),
        (Wire::Pong(2), Incoming::Pong(2)),
        (Wire::FeeFilter(1_000), Incoming::FeeFilter(1_000)),
        (Wire::Headers(vec![block.header; 2]), Incoming::Headers(vec![block.header; 2])),
        (
            Wire::Inv(items.clone()),
            Incoming::Inventory { blocks: vec![hash], transactions: vec![txid] },
        ),
        (Wire::NotFound(items.clone()), Incoming::NotFound(vec![txid])),
        (Wire::GetData(items), Incoming::GetTransactions(vec![txid])),
        (Wire::Block(block.clone()), Incoming::Block((&block).into())),
        (Wire::Tx(payment.clone()), Incoming::Transaction(payment)),
        (Wire::CFilter(filter.clone()), Incoming::Filter(filter)),
        (Wire::CFHeaders(filter_headers.clone()), Incoming::FilterHeaders(filter_headers)),
        (Wire::Addr(vec![(time, loopback)]), Incoming::Addresses(vec![gossip("127.0.0.1:8333")])),
        (
            Wire::AddrV2(vec![
                entry(AddrV2::Ipv4(Ipv4Addr::LOCALHOST)),
                entry(AddrV2::I2p([1; 32])),
                entry(AddrV2::Ipv6(Ipv6Addr::LOCALHOST)),
                entry(AddrV2::Unknown(99, vec![1; 100])),
                entry(AddrV2::TorV3(FromHex::from_hex(onion_key).unwrap())),
            ]),
            Incoming::Addresses(vec![
                gossip("127.0.0.1:8333"),
                gossip("[::1]:8333"),
                gossip("pg6mmjiyjmcrsslvykfwnntlaru7p5svn6y2ymmju6nubxndf4pscryd.onion:8333"),
            ]),
        ),
        (Wire::SendHeaders, Incoming::Ignored),
        (Wire::Alert(vec![1]), Incoming::Ignored),
    ]
}

#[tokio::test]
async fn a_batch_holds_all_that_has_arrived_and_counts_its_bytes() {
    let (sent, expected): (Vec<_>, Vec<_>) = incoming_samples().into_iter().unzip();
    for transport in TRANSPORTS {
        let (mut reader, _writer, mut node) = connect(transport).await;
        let bytes: Vec<u8> = sent.iter().flat_map(|message| node.encode(message)).collect();
        node.write(&bytes).await;
        drop(node);

        let mut batch = Vec::new();
        assert_eq!(reader.recv_batch(&mut batch).await, Ok(bytes.len()));
        assert_eq!(batch, expected);
        assert_eq!(reader.recv().await, Err(Error::Closed));
    }
}

#[tokio::test]
async fn nothing_is_lost_when_a_read_is_cancelled_after_every_byte() {
    let (sent, expected): (Vec<_>, Vec<_>) = incoming_samples().into_iter().unzip();
    for transport in TRANSPORTS {
        let (mut reader, _writer, mut node) = connect(transport).await;
        let bytes: Vec<u8> = sent.iter().flat_map(|message| node.encode(message)).collect();
        let mut received = Vec::new();
        for byte in bytes {
            node.write(&[byte]).await;
            tokio::select! {
                biased;
                message = tokio::task::unconstrained(reader.recv()) => received.push(message.unwrap()),
                () = std::future::ready(()) => {}
            }
        }
        assert_eq!(received, expected);
    }
}

#[tokio::test]
async fn both_directions_outlast_several_changes_of_key() {
    let (mut reader, mut writer, mut node) = connect(Transport::V2).await;
    for nonce in 0..1_000 {
        writer.send(&Outgoing::Ping(nonce)).await.unwrap();
        assert_eq!(node.receive().await, Wire::Ping(nonce));
        node.send([Wire::Pong(nonce)]).await;
        assert_eq!(reader.recv().await, Ok(Incoming::Pong(nonce)));
    }
}
