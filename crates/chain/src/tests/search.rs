//! Finding blocks by time.

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::*;

/// Blocks ten minutes apart, some stamped up to two hours early or late.
fn disorderly_peer(length: u32) -> Peer {
    let mut rng = StdRng::seed_from_u64(1);
    let mut peer = Peer::new(&regtest());
    let start = peer.headers[0].time;
    for height in 1..=length {
        let mut recent: Vec<_> =
            peer.headers.iter().rev().take(11).map(|header| header.time).collect();
        recent.sort_unstable();
        let skew = if rng.random_bool(0.2) { rng.random_range(-7200..=7200) } else { 0 };
        let time = (start + 600 * height).strict_add_signed(skew).max(recent[recent.len() / 2] + 1);
        peer.headers.push(solve(Header { time, ..peer.draft(0) }));
    }
    peer
}

#[test]
fn searches_agree_with_a_pass_over_disorderly_timestamps() {
    let peer = disorderly_peer(5000);
    let (mut chain, _) = peer.synced_chain();
    for height in (0..=5000).step_by(125).chain(1..12) {
        let header = &peer.headers[height as usize];
        assert_eq!(chain.height_of(header).unwrap(), Some(height));
        assert_eq!(chain.height_of(&Header { nonce: u32::MAX, ..*header }).unwrap(), None);
        let first = peer.headers.iter().position(|other| other.time >= header.time).unwrap();
        assert_eq!(chain.first_height_since(header.time).unwrap(), Some(first as u32));
    }
    assert_eq!(chain.first_height_since(0).unwrap(), Some(0));
    assert_eq!(chain.first_height_since(u32::MAX).unwrap(), Some(5001));
}

#[test]
fn a_time_before_the_held_headers_has_no_answer_until_they_reach_it() {
    let peer = Peer::new(&regtest()).mine(400, 600);
    let time = |height: usize| peer.headers[height].time;
    let mut chain = Chain::in_memory(peer.checkpointed(&[100, 200, 300]));
    assert_eq!(chain.first_height_since(time(350)).unwrap(), None);
    for stretch in chain.missing_stretches(0).step_by(2) {
        peer.serve_stretch(&mut chain, stretch).unwrap();
    }
    peer.serve(&mut chain, &mut Follower::default());

    let answers = [50, 150, 205, 250].map(|height| chain.first_height_since(time(height)).unwrap());
    assert_eq!(answers, [None, None, None, Some(250)]);
    let heights = [50, 150, 201].map(|height| chain.height_of(&peer.headers[height]).unwrap());
    assert_eq!(heights, [Some(50), None, Some(201)]);

    peer.sync(&mut chain);
    assert_eq!(chain.first_height_since(time(205)).unwrap(), Some(205));
}
