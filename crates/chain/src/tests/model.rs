//! Fork choice against a model that keeps whole chains and adds up all their work.

use bitcoin::Work;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::*;

fn work(headers: &[Header]) -> Work {
    headers.iter().map(Header::work).reduce(|sum, work| sum + work).unwrap()
}

fn common_height(ours: &Peer, theirs: &Peer) -> u32 {
    ours.headers.iter().zip(&theirs.headers).take_while(|(a, b)| a == b).count() as u32 - 1
}

fn expected_standing(best: &Peer, peer: &Peer) -> Standing {
    let (fork_height, height) = (common_height(best, peer), peer.tip().height);
    match () {
        () if fork_height < height => Standing::WeakerFork { fork_height, height },
        () if height < best.tip().height => Standing::Behind { height },
        () => Standing::Level,
    }
}

fn simulate(seed: u64) {
    let mut rng = StdRng::seed_from_u64(seed);
    let network = [Network::Testnet, Network::Testnet4, Network::Regtest][seed as usize % 3];
    let trunk = Peer::new(&easy(network).with_period(12)).mine(24, 200);
    let (params, floor) = match seed % 2 {
        0 => (trunk.params.clone(), 0),
        _ => (trunk.checkpointed(&[11, 23]), 23),
    };
    let (_directory, path) = scratch_file();
    let mut chain = Chain::open(&path, params.clone()).unwrap();
    trunk.sync(&mut chain);

    let mut best = trunk.clone();
    let mut peers = vec![trunk; 4];
    let mut followers: [Follower; 4] = Default::default();
    for step in 1..150 {
        if rng.random_bool(0.04) {
            chain = Chain::open(&path, params.clone()).unwrap();
            followers = Default::default();
        }
        // One peer moves to some block of some peer's chain, and may mine on it.
        let index = rng.random_range(0..4);
        let source = &peers[if rng.random_bool(0.6) { index } else { rng.random_range(0..4) }];
        let depth = [0, 0, 0, 1, 2, rng.random_range(0..30)][rng.random_range(0..6)];
        let mut peer = source.fork(source.tip().height.saturating_sub(depth).max(floor), step);
        let mined = rng.random_range(0..5);
        for _ in 0..mined {
            peer = peer.mine(1, if rng.random_bool(0.35) { 1201 } else { 350 });
        }

        let follower = &mut followers[index];
        let announced = &peer.headers[peer.headers.len() - mined..];
        let changes = match chain.accept(follower, announced, NOW).unwrap().change {
            change @ (Change::Extended | Change::Reorged { .. }) => vec![change],
            Change::None if mined > 0 => Vec::new(),
            Change::None | Change::Unconnected => peer.serve(&mut chain, follower),
        };

        let mut expected = None;
        if work(&peer.headers) > work(&best.headers) {
            let fork_height = common_height(&best, &peer);
            let extends = fork_height == best.tip().height;
            expected =
                Some(if extends { Change::Extended } else { Change::Reorged { fork_height } });
            best = peer.clone();
        }
        let at = format!("seed {seed}, step {step}");
        assert_eq!(changes, expected.as_slice(), "{at}");
        best.assert_held_by(&mut chain);
        assert_eq!(chain.standing(follower), expected_standing(&best, &peer), "{at}");
        peers[index] = peer;
        for (peer, follower) in peers.iter().zip(&followers) {
            assert!(chain.shared_height(follower) <= common_height(&best, peer), "{at}");
        }
    }
}

#[test]
fn fork_choice_and_standings_match_the_model() {
    (0..48).for_each(simulate);
}
