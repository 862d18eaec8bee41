//! The wire limit: the time that a BIP37 client needs if it verifies and stores nothing.
//!
//! It walks the headers, then asks for all filtered blocks at once with a filter that matches
//! nothing.

use std::io;
use std::net::SocketAddr;
use std::thread;
use std::time::{Duration, Instant};

use bitcoin::constants::genesis_block;
use bitcoin::hashes::Hash;
use bitcoin::p2p::message::NetworkMessage;
use bitcoin::p2p::message_blockdata::{GetHeadersMessage, Inventory};
use bitcoin::p2p::message_bloom::{BloomFlags, FilterLoad};
use bitcoin::{BlockHash, Network};

use crate::wire::{self, Wire};

const HEADER_BYTES: usize = 80;
const MAX_HEADERS: usize = 2_000;
const MAX_INVENTORY: usize = 50_000;
const FILTERED_BLOCK: u32 = 3;
/// Lets answers gather, so that the node need not wake us for each.
const NAP: Duration = Duration::from_millis(1);

pub(crate) fn time(peer: SocketAddr, tip: BlockHash) -> Duration {
    let start = Instant::now();
    let hashes = scan(peer).expect("the node answers");
    let elapsed = start.elapsed();
    assert_eq!(hashes.last(), Some(&tip), "the headers ended early");
    elapsed
}

fn scan(peer: SocketAddr) -> io::Result<Vec<BlockHash>> {
    let mut wire = Wire::connect(peer)?;
    let nothing = FilterLoad { filter: vec![0], hash_funcs: 1, tweak: 0, flags: BloomFlags::None };
    wire.send(NetworkMessage::FilterLoad(nothing))?;
    let hashes = walk_headers(&mut wire)?;
    fetch(&mut wire, &hashes)?;
    Ok(hashes)
}

fn walk_headers(wire: &mut Wire) -> io::Result<Vec<BlockHash>> {
    let mut hashes = Vec::new();
    let mut last = genesis_block(Network::Regtest).block_hash();
    loop {
        let request = GetHeadersMessage::new(vec![last], BlockHash::all_zeros());
        wire.send(NetworkMessage::GetHeaders(request))?;
        // A count comes first, and a zero follows each header.
        let (_, headers) = wire.receive("headers")?.as_rchunks::<{ HEADER_BYTES + 1 }>();
        let Some(newest) = headers.last() else { return Ok(hashes) };
        // Each header names the one before it, so only the newest needs hashing.
        let parent = |header: &[u8]| BlockHash::from_slice(&header[4..36]).expect("32 bytes");
        hashes.extend(headers[1..].iter().map(|header| parent(header)));
        last = BlockHash::hash(&newest[..HEADER_BYTES]);
        hashes.push(last);
        if headers.len() < MAX_HEADERS {
            return Ok(hashes);
        }
    }
}

fn fetch(wire: &mut Wire, hashes: &[BlockHash]) -> io::Result<()> {
    let sender = wire.sender()?;
    let filtered = |hash: &BlockHash| Inventory::Unknown {
        inv_type: FILTERED_BLOCK,
        hash: hash.to_byte_array(),
    };
    let request = |batch: &[_]| NetworkMessage::GetData(batch.iter().map(filtered).collect());
    thread::scope(|scope| {
        let asking = scope.spawn(|| {
            hashes.chunks(MAX_INVENTORY).try_for_each(|batch| wire::send(&sender, request(batch)))
        });
        for _ in hashes {
            if wire.is_drained() {
                thread::sleep(NAP);
            }
            wire.receive("merkleblock")?;
        }
        asking.join().expect("no panic")
    })
}
