//! Header rules and fork choice. The input is a script of headers that two peers send, as raw ones
//! would neither link up nor carry proof of work.
#![no_main]

use bitcoin::block::{Header, Version};
use bitcoin::hashes::Hash;
use bitcoin::{CompactTarget, Network, TxMerkleNode};
use bloomlight_chain::{Chain, Follower, Params, Reach};
use libfuzzer_sys::fuzz_target;

const NETWORKS: [Network; 5] =
    [Network::Bitcoin, Network::Testnet, Network::Testnet4, Network::Signet, Network::Regtest];
const EASIEST: u32 = 0x207f_ffff;
const PERIOD: u32 = 8;
const TRIES: u32 = 64;

fuzz_target!(|data: &[u8]| {
    let Some((&network, script)) = data.split_first() else { return };
    let params = Params::new(NETWORKS[usize::from(network) % NETWORKS.len()])
        .with_pow_limit(CompactTarget::from_consensus(EASIEST))
        .with_period(PERIOD);
    let mut made = vec![params.genesis_header()];
    let mut chain = Chain::in_memory(params);
    let mut followers = [Follower::default(), Follower::default()];
    let mut message = Vec::new();

    for &[flags, back, t0, t1, b0, b1, b2, b3] in script.as_chunks().0 {
        let flag = |bit: u8| flags >> bit & 1 == 1;
        let parent = made[made.len() - 1 - usize::from(back) % made.len()];
        let raw = u32::from_le_bytes([b0, b1, b2, b3]);
        let mut header = Header {
            version: Version::from_consensus(if flag(0) { raw.cast_signed() } else { 4 }),
            prev_blockhash: parent.block_hash(),
            merkle_root: TxMerkleNode::hash(&made.len().to_le_bytes()),
            time: if flag(1) {
                raw
            } else {
                parent.time.wrapping_add_signed(i16::from_le_bytes([t0, t1]).into())
            },
            bits: if flag(2) { CompactTarget::from_consensus(raw) } else { parent.bits },
            nonce: 0,
        };
        while header.nonce < TRIES && !header.target().is_met_by(header.block_hash()) {
            header.nonce += 1;
        }
        made.push(header);
        message.push(header);
        if flag(3) {
            continue;
        }

        let follower = &mut followers[usize::from(flag(4))];
        let before = chain.tip();
        let _verdict = chain.accept(follower, &std::mem::take(&mut message), u32::MAX.into());
        chain.request(follower, if flag(5) { Reach::OurTip } else { Reach::All }).unwrap();
        chain.standing(follower);
        if chain.tip() != before {
            check_links(&mut chain);
        }
        match (flag(6), flag(7), chain.tip()) {
            (true, true, Some(tip)) if tip.height > 0 => chain.set_aside(tip).unwrap(),
            (false, true, _) => chain.reconsider(),
            _ => {}
        }
    }
});

/// Whatever was sent, the best chain is linked from genesis, and each header has its work.
fn check_links(chain: &mut Chain) {
    let tip = chain.tip().unwrap();
    let mut hash = tip.hash;
    for height in (1..=tip.height).rev() {
        let header = chain.header_at(height).unwrap().unwrap();
        assert_eq!(header.block_hash(), hash);
        assert!(header.target().is_met_by(hash));
        hash = header.prev_blockhash;
    }
    assert_eq!(hash, chain.params().genesis().hash);
}
