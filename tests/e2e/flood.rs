//! A peer floods one type of message, while an honest peer's payments must still be reported.
//!
//! Each type is a test of its own, so `--test-threads` sets how many run at a time.
//! `BLOOMLIGHT_TEST_FLOOD_SECONDS=30` makes each flood last longer than the default moment.
#![cfg(target_os = "linux")]

use std::net::Ipv4Addr;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use bitcoin::block::Header;
use bitcoin::constants::genesis_block;
use bitcoin::hashes::Hash;
use bitcoin::p2p::Address;
use bitcoin::p2p::address::AddrV2;
use bitcoin::p2p::message::{CommandString, NetworkMessage as Message};
use bitcoin::p2p::message_blockdata::{GetHeadersMessage, Inventory};
use bitcoin::p2p::message_filter::{CFHeaders, CFilter};
use bitcoin::{Block, Network, Transaction, Witness};
use bloomlight_tests::{
    Bloomlight, Chain, Payee, Process, ScriptedPeer, full_node, merkle_block, usage, wait_until,
};

use crate::support::gossip::addrv2;
use crate::support::{invented, keyless_script, our_key};

const MEMORY_LIMIT: u64 = 100_000_000;
const DISK_LIMIT: u64 = 20_000_000;
/// The most items that the protocol allows in an inventory, an address list and a run of headers.
const INVENTORY: u32 = 50_000;
const ADDRESSES: u16 = 1_000;
const HEADERS: u32 = 2_000;

fn duration() -> Duration {
    let seconds = env::var("BLOOMLIGHT_TEST_FLOOD_SECONDS").map_or(Ok(0.2), |text| text.parse());
    Duration::from_secs_f64(seconds.expect("BLOOMLIGHT_TEST_FLOOD_SECONDS is a number"))
}

/// Searches the output as text, since parsing a flood of events at each look would be slow.
fn wait_for_event(watch: &mut Process, kind: &str, payment: &Transaction) {
    let words = [format!(r#""type":"{kind}""#), payment.compute_txid().to_string()];
    let is_it = |line: &str| words.iter().all(|word| line.contains(word));
    watch.wait_for(kind, |watch| watch.stdout().lines().any(is_it).then_some(()));
}

fn withstand(round: fn(u32) -> Vec<Message>) {
    let mut chain = Chain::default();
    chain.mine(100);
    let [flooder, honest] = [(); 2].map(|()| ScriptedPeer::serve(&chain));
    let light = Bloomlight::new(&flooder).and_peer(&honest);
    light.add(&our_key());
    let mut watch = light.spawn(&["--json", "watch"]);
    light.wait_for_status("both peers", |status| status.synced && status.peers == 2);
    let mut pay = |n| {
        let payment = invented(u32::MAX - n, [our_key().script()]);
        honest.relay(std::slice::from_ref(&payment));
        wait_for_event(&mut watch, "seen", &payment);
        honest.clear_mempool();
        chain.mine_only([payment.clone()]);
        honest.follow(&chain);
        wait_for_event(&mut watch, "confirmed", &payment);
    };

    flooder.flood(round);
    wait_until("the flood to begin", || flooder.flooded_bytes() > 0);
    let began = Instant::now();
    pay(0);
    thread::sleep(duration().saturating_sub(began.elapsed()));
    pay(1);

    let memory = usage::peak_bytes(watch.id());
    let files = fs::read_dir(light.datadir()).unwrap().flatten();
    let disk: u64 = files.filter_map(|file| Some(file.metadata().ok()?.len())).sum();
    let (sent, connections) = (flooder.flooded_bytes(), flooder.handshakes());
    println!("{sent} bytes on {connections} connections: {memory} in memory, {disk} on disk");
    assert!(memory < MEMORY_LIMIT && disk < DISK_LIMIT);
    assert_eq!(light.balance().confirmed_sat, 2_000);
}

/// A hash that no other round or index has.
fn unique<H: Hash<Bytes = [u8; 32]>>(round: u32, index: u32) -> H {
    let mut bytes = [0xf1; 32];
    bytes[..4].copy_from_slice(&round.to_le_bytes());
    bytes[4..8].copy_from_slice(&index.to_le_bytes());
    H::from_byte_array(bytes)
}

fn transactions(round: u32) -> Vec<Inventory> {
    (0..INVENTORY).map(|index| Inventory::Transaction(unique(round, index))).collect()
}

fn many(message: impl Fn(u32) -> Message) -> Vec<Message> {
    (0..1_000).map(message).collect()
}

/// A valid branch from genesis, with less work than the honest chain.
fn weak_fork(round: u32, index: u32) -> Vec<Header> {
    let extend = |parent: &Header| {
        let (prev_blockhash, merkle_root) = (parent.block_hash(), unique(round, index));
        let version = bitcoin::block::Version::NO_SOFT_FORK_SIGNALLING;
        let mut header =
            Header { version, prev_blockhash, merkle_root, time: parent.time + 1, ..*parent };
        while !header.target().is_met_by(header.block_hash()) {
            header.nonce += 1;
        }
        Some(header)
    };
    std::iter::successors(Some(genesis_block(Network::Regtest).header), extend)
        .skip(1)
        .take(90)
        .collect()
}

/// Nearly as large as a message may be, and made of what takes most memory for each byte.
fn bloated(round: u32) -> Transaction {
    let mut tx = invented(round, [our_key().script()]);
    tx.input[0].witness = Witness::from_slice(&[[]; 400_000]);
    tx.output.resize(300_000, bitcoin::TxOut::NULL);
    tx
}

fn block_of(txdata: Vec<Transaction>) -> Block {
    Block { txdata, ..genesis_block(Network::Regtest) }
}

macro_rules! floods {
    ($($name:ident: $round:expr,)*) => {
        $(#[test]
        fn $name() {
            withstand($round);
        })*
    };
}

floods! {
    of_pings: |round| many(|n| Message::Ping(u64::from(round) << 32 | u64::from(n))),
    of_pongs: |_| many(|n| Message::Pong(n.into())),
    of_fee_filters: |_| many(|n| Message::FeeFilter(n.into())),
    of_veracks: |_| many(|_| Message::Verack),
    of_transaction_announcements: |round| vec![Message::Inv(transactions(round))],
    of_block_announcements: |round| many(|n| Message::Inv(vec![Inventory::Block(unique(round, n))])),
    of_requests_for_transactions: |round| vec![Message::GetData(transactions(round))],
    of_denials: |round| vec![Message::NotFound(transactions(round))],
    of_requests_for_headers: |round| {
        many(|n| Message::GetHeaders(GetHeadersMessage::new(vec![unique(round, n)], Hash::all_zeros())))
    },
    of_weak_forks: |round| (0..10).map(|n| Message::Headers(weak_fork(round, n))).collect(),
    of_unconnected_headers: |round| vec![Message::Headers(weak_fork(round, 0).split_off(1))],
    of_invented_payments: |round| {
        many(|n| Message::Tx(invented(round * 1_000 + n, [our_key().script()])))
    },
    of_huge_transactions: |round| vec![Message::Tx(bloated(round))],
    of_blocks: |round| vec![Message::Block(block_of(vec![bloated(round)]))],
    of_filtered_blocks: |round| {
        let block = block_of((0..500).map(|n| invented(n, [keyless_script(round)])).collect());
        let txids = Vec::from_iter(block.txdata.iter().map(Transaction::compute_txid));
        let proof = Message::MerkleBlock(merkle_block(&block, &txids));
        [proof].into_iter().chain(block.txdata.into_iter().map(Message::Tx)).collect()
    },
    of_addresses: |round| {
        let nowhere = Address::new(&(Ipv4Addr::UNSPECIFIED, 0).into(), full_node());
        vec![Message::Addr(vec![(round, nowhere); ADDRESSES.into()])]
    },
    of_onion_addresses: |round| {
        let key = |n: u16| unique::<bitcoin::Txid>(round, n.into()).to_byte_array();
        vec![Message::AddrV2((1..=ADDRESSES).map(|n| addrv2(AddrV2::TorV3(key(n)), 0)).collect())]
    },
    of_compact_filters: |round| {
        let filter = vec![0; 1_000_000];
        vec![Message::CFilter(CFilter { filter_type: 0, block_hash: unique(round, 0), filter })]
    },
    of_filter_headers: |round| {
        vec![Message::CFHeaders(CFHeaders {
            filter_type: 0,
            stop_hash: unique(round, 0),
            previous_filter_header: unique(round, 0),
            filter_hashes: (0..HEADERS).map(|n| unique(round, n)).collect(),
        })]
    },
    of_unknown_messages: |_| {
        let command = CommandString::try_from_static("nonsense").unwrap();
        vec![Message::Unknown { command, payload: vec![0; 3_900_000] }]
    },
}
