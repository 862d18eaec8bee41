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

// The flags of a step. The first three take a field from the input instead of a plausible value.
const RAW_VERSION: u8 = 1 << 0;
const RAW_TIME: u8 = 1 << 1;
const RAW_BITS: u8 = 1 << 2;
/// The message goes on with the next step's header.
const MORE_FOLLOW: u8 = 1 << 3;
const SECOND_PEER: u8 = 1 << 4;
const ASK_FOR_OUR_TIP: u8 = 1 << 5;
/// With [`REVISE`], sets the tip aside instead of reconsidering what was.
const SET_ASIDE: u8 = 1 << 6;
const REVISE: u8 = 1 << 7;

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
        let flag = |mask: u8| flags & mask != 0;
        let parent = made[made.len() - 1 - usize::from(back) % made.len()];
        let raw = u32::from_le_bytes([b0, b1, b2, b3]);
        let mut header = Header {
            version: Version::from_consensus(if flag(RAW_VERSION) { raw.cast_signed() } else { 4 }),
            prev_blockhash: parent.block_hash(),
            merkle_root: TxMerkleNode::hash(&made.len().to_le_bytes()),
            time: if flag(RAW_TIME) {
                raw
            } else {
                parent.time.wrapping_add_signed(i16::from_le_bytes([t0, t1]).into())
            },
            bits: if flag(RAW_BITS) { CompactTarget::from_consensus(raw) } else { parent.bits },
            nonce: 0,
        };
        while header.nonce < TRIES && !header.target().is_met_by(header.block_hash()) {
            header.nonce += 1;
        }
        made.push(header);
        message.push(header);
        if flag(MORE_FOLLOW) {
            continue;
        }

        let follower = &mut followers[usize::from(flag(SECOND_PEER))];
        let before = chain.tip();
        let _verdict = chain.accept(follower, &std::mem::take(&mut message), u32::MAX.into());
        chain
            .request(follower, if flag(ASK_FOR_OUR_TIP) { Reach::OurTip } else { Reach::All })
            .unwrap();
        chain.standing(follower);
        if chain.tip() != before {
            check_links(&mut chain);
        }
        match (flag(SET_ASIDE), flag(REVISE), chain.tip()) {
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
