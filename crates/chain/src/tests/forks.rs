//! Fork choice, and what followers know of their peers.

use std::fs;

use super::*;
use crate::branch::Branch;
use crate::file::HeaderFile;
use crate::rules::Hashed;

fn announce(chain: &mut Chain, follower: &mut Follower, peer: &Peer) -> Change {
    chain.accept(follower, &peer.headers[peer.headers.len() - 1..], NOW).unwrap().change
}

fn headers_in_memory(follower: &Follower) -> usize {
    follower.branch().and_then(Branch::headers).map_or(0, <[_]>::len)
}

#[test]
fn a_level_peer_shows_our_tip_with_one_header() {
    let peer = Peer::new(&regtest()).mine(30, 600);
    let (mut chain, _) = peer.synced_chain();
    let mut follower = Follower::default();
    assert_eq!(chain.standing(&follower), Standing::Unknown);
    let request = chain.request(&mut follower, Reach::All).unwrap();
    assert_eq!(peer.answer(&request), &peer.headers[30..]);
    assert_eq!(peer.serve(&mut chain, &mut follower), []);
    assert_eq!(chain.standing(&follower), Standing::Level);

    let (chain, follower) = Peer::new(&regtest()).synced_chain();
    assert_eq!(chain.standing(&follower), Standing::Level);
}

#[test]
fn a_probe_stops_at_our_tip() {
    let peer = Peer::new(&regtest()).mine(30, 600);
    let (mut chain, _) = peer.fork(20, 0).synced_chain();
    let mut follower = Follower::default();
    let accepted = peer.exchange(&mut chain, &mut follower, Reach::OurTip).unwrap();
    assert_eq!(accepted, Accepted { change: Change::None, more: false });
    assert_eq!(chain.shared_height(&follower), 20);
}

#[test]
fn the_height_of_a_peer_that_is_behind_is_found_exactly() {
    let peer = Peer::new(&regtest()).mine(80, 600);
    let (mut chain, mut fell_back) = peer.synced_chain();
    for height in (0..80).rev() {
        let behind = peer.fork(height, 0);
        let fresh = behind.sync(&mut chain);
        assert_eq!(chain.standing(&fresh), Standing::Behind { height });
    }
    peer.fork(75, 0).serve(&mut chain, &mut fell_back);
    assert_eq!(chain.standing(&fell_back), Standing::Behind { height: 75 });
}

#[test]
fn a_locator_is_dense_then_sparse_and_ends_at_genesis() {
    let peer = Peer::new(&regtest()).mine(100, 600);
    let (mut chain, _) = peer.synced_chain();
    let heights = (91..=100).rev().chain([89, 85, 77, 61, 29, 0]);
    let expected: Vec<_> = heights.map(|height| peer.id(height)).collect();
    assert_eq!(chain.locator(peer.tip()).unwrap(), expected);
}

#[test]
fn an_announcement_that_skips_a_block_is_unconnected() {
    let peer = Peer::new(&regtest()).mine(5, 600);
    let (mut chain, mut follower) = peer.synced_chain();
    assert_eq!(announce(&mut chain, &mut follower, &peer.mine(2, 600)), Change::Unconnected);
    assert_eq!(chain.tip().unwrap().height, 5);
}

#[test]
fn equal_work_keeps_the_first_seen_and_one_more_block_switches() {
    let first = Peer::new(&regtest()).mine(10, 600);
    let rival = first.fork(7, 1).mine(3, 600);
    let (mut chain, loser) = first.synced_chain();
    let (mut winner, bystander) = (rival.sync(&mut chain), rival.sync(&mut chain));
    let weaker = Standing::WeakerFork { fork_height: 7, height: 10 };
    assert_eq!((chain.tip(), chain.standing(&winner)), (Some(first.tip()), weaker));

    let rival = rival.mine(1, 600);
    assert_eq!(announce(&mut chain, &mut winner, &rival), Change::Reorged { fork_height: 7 });
    rival.assert_held_by(&mut chain);
    assert_eq!(chain.standing(&winner), Standing::Level);
    assert_eq!(chain.standing(&bystander), Standing::Behind { height: 10 });
    assert_eq!((chain.standing(&loser), chain.shared_height(&loser)), (weaker, 7));
}

#[test]
fn a_shorter_branch_with_more_work_wins() {
    let trunk = Peer::new(&easy(Network::Testnet4).with_period(20)).mine(22, 100);
    let (long, heavy) = (trunk.fork(22, 1).mine(7, 1201), trunk.fork(22, 2).mine(2, 600));
    let (mut chain, _) = long.synced_chain();
    heavy.sync(&mut chain);
    heavy.assert_held_by(&mut chain);

    // A peer that comes over from the longer branch is seen to have done so.
    let mut follower = long.sync(&mut chain);
    assert_eq!(chain.standing(&follower), Standing::WeakerFork { fork_height: 22, height: 29 });
    heavy.serve(&mut chain, &mut follower);
    assert_eq!(chain.standing(&follower), Standing::Level);
}

#[test]
fn work_beyond_96_and_128_bits_is_compared_exactly_after_a_restart() {
    let params = easy(Network::Testnet);
    // Two such blocks pass 2^96 and 2^128. Nobody can mine them, so they go straight into the file.
    for heavy_bits in [0x1502_0000, 0x1102_0000] {
        let (_directory, path) = scratch_file();
        let mut ours = Peer::new(&params);
        for _ in 0..3 {
            ours.headers.push(Header { bits: bits(heavy_bits), ..ours.draft(600) });
        }
        let ours = ours.mine(2, 1201);
        let run: Vec<_> = ours.headers[1..].iter().copied().map(Hashed::new).collect();
        HeaderFile::open(&path, true).unwrap().write(1, &run).unwrap();

        let mut chain = Chain::open(&path, params.clone()).unwrap();
        ours.fork(0, 1).mine(100, 1201).sync(&mut chain);
        ours.fork(3, 2).mine(2, 1201).sync(&mut chain);
        ours.assert_held_by(&mut chain);
        let heavier = ours.fork(3, 3).mine(3, 1201);
        heavier.sync(&mut chain);
        heavier.assert_held_by(&mut Chain::open(&path, params.clone()).unwrap());
    }
}

#[test]
fn sums_of_work_do_not_wrap_at_96_or_128_bits() {
    for (half, log2) in [(0x1502_0000, 96.0), (0x1102_0000, 128.0)] {
        let mut sum = pow::WorkSum::default();
        (0..4).for_each(|_| sum.add(bits(half)));
        assert!((sum.total().log2() - (log2 + 1.0)).abs() < 1e-9);
    }
}

#[test]
fn a_testnet_block_storm_with_rivals_across_retargets_and_a_restart_ends_on_the_best_tip() {
    let params = easy(Network::Testnet);
    // Each period ends on a slow block, which resets the difficulty as in a real storm.
    let storm = |mut peer: Peer, height: usize| {
        while peer.headers.len() <= height {
            let gap = if peer.headers.len() % 2016 == 2015 { 1201 } else { 1 };
            peer = peer.mine(1, gap);
        }
        peer
    };
    let best = storm(Peer::new(&params), 20_000);
    let rivals = [storm(best.fork(4000, 1), 8100), storm(best.fork(10_070, 2), 14_200)];

    let (_directory, path) = scratch_file();
    let mut chain = Chain::open(&path, params.clone()).unwrap();
    for rival in &rivals {
        rival.sync(&mut chain);
        rival.assert_held_by(&mut chain);
        chain = Chain::open(&path, params.clone()).unwrap();
    }
    best.exchange(&mut chain, &mut Follower::default(), Reach::All).unwrap();
    chain = Chain::open(&path, params).unwrap();
    best.sync(&mut chain);
    let behind = rivals[1].sync(&mut chain);
    best.assert_held_by(&mut chain);
    assert_eq!(
        chain.standing(&behind),
        Standing::WeakerFork { fork_height: 10_070, height: 14_200 }
    );
}

/// A chain, and a rival that is too long to keep before it overtakes.
fn deep_rivals() -> (Peer, Peer) {
    let ours = Peer::new(&regtest()).mine(6500, 600);
    let rival = ours.fork(5, 1).mine(6500, 600);
    (ours, rival)
}

/// Exchanges headers until the follower is about to fetch its branch again.
fn reach_second_pass(chain: &mut Chain, rival: &Peer) -> Follower {
    let mut follower = Follower::default();
    while !follower.branch().is_some_and(Branch::is_second_pass) {
        let accepted = rival.exchange(chain, &mut follower, Reach::All).unwrap();
        assert_eq!(accepted, Accepted { change: Change::None, more: true });
    }
    follower
}

#[test]
fn a_reorg_too_deep_to_keep_is_fetched_again_and_switches_in_one_step() {
    let (ours, rival) = deep_rivals();
    let (mut chain, _) = ours.synced_chain();
    let mut follower = reach_second_pass(&mut chain, &rival);
    assert_eq!(chain.standing(&follower), Standing::Unknown);

    let rival = rival.mine(1, 600);
    assert_eq!(announce(&mut chain, &mut follower, &rival), Change::Unconnected);
    assert_eq!(rival.serve(&mut chain, &mut follower), [Change::Reorged { fork_height: 5 }]);
    rival.assert_held_by(&mut chain);
    assert_eq!(headers_in_memory(&follower), 0);
}

#[test]
fn other_headers_on_the_second_pass_are_not_kept() {
    let (ours, rival) = deep_rivals();
    let (mut chain, _) = ours.synced_chain();
    let mut follower = reach_second_pass(&mut chain, &rival);
    let substitute = ours.fork(5, 2).mine(6400, 600);
    while substitute.exchange(&mut chain, &mut follower, Reach::All).unwrap().more {
        assert!(headers_in_memory(&follower) <= 4000);
    }
    ours.assert_held_by(&mut chain);
}

#[test]
fn a_flood_of_weak_forks_takes_bounded_memory_and_no_disk() {
    let params = easy(Network::Testnet4).with_period(20);
    let honest = Peer::new(&params).mine(99, 100).mine(100, 632);
    let (_directory, path) = scratch_file();
    let mut chain = Chain::open(&path, params).unwrap();
    let mut honest_follower = honest.sync(&mut chain);
    let stored = fs::read(&path).unwrap();

    let mut follower = Follower::default();
    for tag in 1..300 {
        let fork = honest.fork(tag % 150, tag).mine(1, 1201);
        assert_eq!(announce(&mut chain, &mut follower, &fork), Change::None);
        assert_eq!(headers_in_memory(&follower), 1);
    }
    let long = honest.fork(1, 300).mine(12_000, 1201);
    for batch in long.headers[2..].chunks(500) {
        assert_eq!(chain.accept(&mut follower, batch, NOW).unwrap().change, Change::None);
        assert!(headers_in_memory(&follower) <= 4000);
    }
    assert_eq!(chain.standing(&follower), Standing::WeakerFork { fork_height: 1, height: 12_001 });
    assert_eq!(fs::read(&path).unwrap(), stored);
    // The branch is not downloaded again at each request.
    assert_eq!(long.answer(&chain.request(&mut follower, Reach::All).unwrap()).len(), 1);
    assert_eq!(long.serve(&mut chain, &mut follower), []);
    // Unless its tip is replaced, which leaves nothing to judge the new one by.
    let long = long.fork(12_000, 301).mine(2, 1201);
    assert_eq!(long.serve(&mut chain, &mut follower), [Change::Unconnected]);
    assert_eq!(long.serve(&mut chain, &mut follower), []);
    assert_eq!(chain.standing(&follower), Standing::WeakerFork { fork_height: 1, height: 12_002 });

    let honest = honest.mine(1, 600);
    assert_eq!(announce(&mut chain, &mut honest_follower, &honest), Change::Extended);
}

#[test]
fn a_block_set_aside_is_refused_with_its_descendants_until_reconsidered() {
    let unserved = Peer::new(&regtest()).mine(10, 600);
    let served = unserved.fork(6, 1).mine(2, 600);
    let (mut chain, mut first) = unserved.synced_chain();
    let mut second = served.sync(&mut chain);

    chain.set_aside(unserved.id(8)).unwrap();
    assert_eq!(chain.tip(), Some(unserved.id(7)));
    assert_eq!(chain.standing(&first), Standing::WeakerFork { fork_height: 7, height: 10 });
    assert_eq!(chain.standing(&second), Standing::Unknown);
    assert_eq!(served.serve(&mut chain, &mut second), [Change::Reorged { fork_height: 6 }]);

    let unserved = unserved.mine(1, 600);
    assert_eq!(announce(&mut chain, &mut first, &unserved), Change::None);
    let newcomer = unserved.sync(&mut chain);
    for follower in [&first, &newcomer] {
        assert_eq!(chain.standing(follower), Standing::WeakerFork { fork_height: 6, height: 11 });
    }
    served.assert_held_by(&mut chain);

    chain.reconsider();
    assert_eq!(chain.standing(&first), Standing::Unknown);
    unserved.serve(&mut chain, &mut first);
    unserved.assert_held_by(&mut chain);
}

#[test]
fn a_peer_that_drops_the_block_set_aside_is_level_again() {
    let peer = Peer::new(&regtest()).mine(10, 600);
    let (mut chain, mut follower) = peer.synced_chain();
    chain.set_aside(peer.id(9)).unwrap();
    peer.fork(8, 0).serve(&mut chain, &mut follower);
    assert_eq!(chain.standing(&follower), Standing::Level);
}
