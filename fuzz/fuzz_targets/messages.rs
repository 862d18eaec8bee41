//! What a peer sends: framing, each message's decoder, and joining filtered blocks.
#![no_main]

use bitcoin::hashes::{Hash, sha256d};
use bitcoin::p2p::Magic;
use bloomlight_p2p::{Incoming, PeerAddress, fuzz};
use libfuzzer_sys::fuzz_target;

/// Where a v1 frame has its payload's length, its checksum and the payload itself.
const LENGTH: usize = 16;
const CHECKSUM: usize = 20;
const PAYLOAD: usize = 24;

fuzz_target!(|data: &[u8]| {
    if let Ok(version) = fuzz::version(data) {
        assert!(version.user_agent.bytes().all(|byte| matches!(byte, b' '..=b'~')));
    }
    if let Some((&short_id, payload)) = data.split_first() {
        fuzz::payload(short_id, payload).iter().for_each(check);
    }
    for stream in [data, &with_checksums(data)] {
        fuzz::v1_stream(Magic::REGTEST, stream).0.iter().for_each(check);
    }
});

fn check(message: &Incoming) {
    if let Incoming::Addresses(gossip) = message {
        for entry in gossip.iter().filter(|entry| entry.address.port != 0) {
            assert_eq!(
                entry.address.to_string().parse::<PeerAddress>().as_ref(),
                Ok(&entry.address)
            );
        }
    }
}

/// Mends each frame's checksum, which no mutation would get past.
fn with_checksums(data: &[u8]) -> Vec<u8> {
    let mut stream = data.to_vec();
    let mut rest = &mut stream[..];
    while let Some((header, after)) = rest.split_first_chunk_mut::<PAYLOAD>() {
        let length = u32::from_le_bytes(header[LENGTH..CHECKSUM].try_into().unwrap());
        let Some((payload, after)) = after.split_at_mut_checked(length as usize) else { break };
        header[CHECKSUM..].copy_from_slice(&sha256d::Hash::hash(payload)[..4]);
        rest = after;
    }
    stream
}
