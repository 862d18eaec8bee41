//! Each header rule, broken singly.

use bitcoin::BlockHash;

use super::*;
use crate::rules::{Context, Hashed};

/// Offers `header` to a chain that is level with `peer`, and checks that only success moves it.
fn offer(peer: &Peer, header: Header) -> Result<(), Error> {
    let (mut chain, mut follower) = peer.synced_chain();
    let verdict = chain.accept(&mut follower, &[header], NOW).map(drop);
    let expected = if verdict.is_ok() { header.block_hash() } else { peer.tip().hash };
    assert_eq!(chain.tip().unwrap().hash, expected);
    verdict
}

macro_rules! assert_fault {
    ($verdict:expr, $rule:pat) => {
        let error = $verdict.unwrap_err();
        assert!(matches!(error, $rule), "{error:?}");
        assert!(error.is_misbehaviour());
    };
}

/// A peer a few blocks into a 20-block period whose difficulty is above the lowest.
fn past_a_retarget(network: Network) -> Peer {
    let peer = Peer::new(&easy(network).with_period(20)).mine(24, 100);
    assert_ne!(peer.headers[24].bits, peer.params.pow_limit());
    peer
}

#[test]
fn a_hash_above_the_target_is_refused() {
    let peer = Peer::new(&regtest()).mine(3, 600);
    let mut header = peer.draft(600);
    while header.target().is_met_by(header.block_hash()) {
        header.nonce += 1;
    }
    assert_fault!(offer(&peer, header), Error::InsufficientWork(_));
}

#[test]
fn bits_must_be_exactly_as_expected_inside_a_period_and_at_its_start() {
    for network in [Network::Bitcoin, Network::Signet, Network::Testnet, Network::Testnet4] {
        for peer in [past_a_retarget(network), past_a_retarget(network).mine(15, 400)] {
            let right = peer.draft(600);
            offer(&peer, solve(right)).unwrap();
            for wrong in [right.bits.to_consensus() - 1, right.bits.to_consensus() + 1] {
                let header = solve(Header { bits: bits(wrong), ..right });
                assert_fault!(offer(&peer, header), Error::WrongDifficulty { .. });
            }
        }
    }
}

#[test]
fn retargets_are_clamped_to_a_factor_of_four_and_to_the_limit() {
    let mainnet = Params::new(Network::Bitcoin);
    assert_eq!(pow::retarget(bits(0x1b04_0000), -5, &mainnet), bits(0x1b01_0000));
    assert_eq!(pow::retarget(bits(0x1b04_0000), 1 << 31, &mainnet), bits(0x1b10_0000));
    assert_eq!(pow::retarget(bits(0x1c7f_ffff), 1 << 31, &mainnet), mainnet.pow_limit());
    assert_eq!(pow::retarget(bits(0x207f_ffff), 1 << 31, &regtest()), regtest().pow_limit());
}

#[test]
fn zero_negative_overflowing_and_too_easy_targets_are_invalid() {
    let mainnet = Params::new(Network::Bitcoin);
    let block = BlockId { height: 1, hash: BlockHash::all_zeros() };
    let claim = |claimed| {
        pow::check_claim(
            &Header { bits: bits(claimed), ..mainnet.genesis_header() },
            block,
            &mainnet,
        )
    };
    claim(0x1d00_ffff).unwrap();
    for claimed in [0, 0x1c80_ffff, 0x0180_0000, 0x2301_0000, 0xff12_3456, 0x1d01_0000] {
        assert_fault!(claim(claimed), Error::InvalidTarget(_));
    }
}

#[test]
fn a_timestamp_must_pass_the_median_of_up_to_eleven_before_it() {
    // The chain's length, and how many blocks below its tip the median lies.
    for (length, depth) in [(0, 0), (1, 0), (2, 1), (5, 2), (10, 5), (30, 5)] {
        let peer = Peer::new(&regtest()).mine(length, 600);
        assert_fault!(offer(&peer, solve(peer.draft(-600 * depth))), Error::TimeTooOld(_));
        offer(&peer, solve(peer.draft(-600 * depth + 1))).unwrap();
    }
}

#[test]
fn a_header_from_the_future_is_no_misbehaviour_and_is_taken_later() {
    let peer = Peer::new(&regtest()).mine(1, 600);
    let (mut chain, mut follower) = (Chain::in_memory(regtest()), Follower::default());
    let earliest = u64::from(peer.headers[1].time) - 7200;
    let error = chain.accept(&mut follower, &peer.headers[1..], earliest - 1).unwrap_err();
    assert!(matches!(error, Error::TimeTooNew(_)) && !error.is_misbehaviour());
    assert_eq!(chain.tip(), Some(peer.id(0)));
    chain.accept(&mut follower, &peer.headers[1..], earliest).unwrap();
    assert_eq!(chain.tip(), Some(peer.tip()));
}

#[test]
fn versions_are_signed_and_retire_at_their_heights() {
    let versioned = |peer: &Peer, version| {
        solve(Header { version: Version::from_consensus(version), ..peer.draft(600) })
    };
    let peer = Peer::new(&regtest());
    for version in [3, -1, i32::MIN + 4] {
        assert_fault!(offer(&peer, versioned(&peer, version)), Error::ObsoleteVersion(_));
    }

    for (network, heights) in [
        (Network::Bitcoin, [227_931, 363_725, 388_381]),
        (Network::Testnet, [21_111, 330_776, 581_885]),
    ] {
        let peer = Peer::new(&easy(network));
        let judge = |height: u32, version| {
            let parent = [Hashed::new(peer.headers[0])];
            let next = Hashed::new(versioned(&peer, version));
            let mut context = Context::after(height - 1, &parent, &peer.params).unwrap();
            context.extend(&next, NOW, &peer.params)
        };
        for (retired, height) in (1..).zip(heights) {
            judge(height - 1, retired).unwrap();
            judge(height, retired + 1).unwrap();
            assert_fault!(judge(height, retired), Error::ObsoleteVersion(_));
        }
    }
}

#[test]
fn headers_before_a_break_in_the_links_are_kept() {
    let peer = Peer::new(&regtest()).mine(6, 600);
    let mut chain = Chain::in_memory(regtest());
    let headers = [&peer.headers[1..4], &peer.headers[5..]].concat();
    assert_fault!(chain.accept(&mut Follower::default(), &headers, NOW), Error::NotLinked(_));
    peer.fork(3, 0).assert_held_by(&mut chain);
}

#[test]
fn the_lowest_difficulty_is_refused_at_twenty_minutes_and_required_after() {
    for network in [Network::Testnet, Network::Testnet4] {
        let peer = past_a_retarget(network);
        let (real, lowest) = (peer.headers[24].bits, peer.params.pow_limit());
        let try_bits =
            |peer: &Peer, gap, bits| offer(peer, solve(Header { bits, ..peer.draft(gap) }));

        assert_fault!(try_bits(&peer, 1200, lowest), Error::WrongDifficulty { .. });
        try_bits(&peer, 1200, real).unwrap();
        assert_fault!(try_bits(&peer, 1201, real), Error::WrongDifficulty { .. });
        try_bits(&peer, 1201, lowest).unwrap();

        let peer = peer.mine(12, 1201);
        assert_fault!(try_bits(&peer, 1, lowest), Error::WrongDifficulty { .. });
        try_bits(&peer, 1, real).unwrap();
        // The rule does not apply to a period's first block.
        let peer = peer.fork(24, 0).mine(15, 100);
        assert_fault!(try_bits(&peer, 1201, lowest), Error::WrongDifficulty { .. });
    }
}

#[test]
fn mainnet_and_signet_have_no_twenty_minute_rule() {
    for network in [Network::Bitcoin, Network::Signet] {
        let peer = past_a_retarget(network);
        let header = solve(Header { bits: peer.params.pow_limit(), ..peer.draft(1201) });
        assert_fault!(offer(&peer, header), Error::WrongDifficulty { .. });
    }
}

#[test]
fn after_a_slow_last_block_testnet4_retargets_from_the_first_and_testnet3_from_the_last() {
    let (from_first, from_last) = (bits(0x2007_ffff), bits(0x201f_ffff));
    for (network, right, wrong) in
        [(Network::Testnet4, from_first, from_last), (Network::Testnet, from_last, from_first)]
    {
        let peer = past_a_retarget(network).mine(14, 10).mine(1, 1201);
        offer(&peer, solve(Header { bits: right, ..peer.draft(1) })).unwrap();
        let header = solve(Header { bits: wrong, ..peer.draft(1) });
        assert_fault!(offer(&peer, header), Error::WrongDifficulty { .. });
    }
}

#[test]
fn only_testnet4_limits_how_early_a_period_starts() {
    let peer = Peer::new(&easy(Network::Testnet4)).mine(2014, 600);
    offer(&peer, solve(peer.draft(-601))).unwrap();
    let peer = peer.mine(1, 600);
    offer(&peer, solve(peer.draft(-600))).unwrap();
    assert_fault!(offer(&peer, solve(peer.draft(-601))), Error::TimeWarp(_));

    let peer = Peer::new(&easy(Network::Testnet)).mine(2015, 600);
    offer(&peer, solve(peer.draft(-601))).unwrap();
}
