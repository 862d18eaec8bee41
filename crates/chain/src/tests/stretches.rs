//! Checkpoints and the stretches between them.

use super::*;

fn ends(chain: &Chain, from_height: u32) -> Vec<u32> {
    chain.missing_stretches(from_height).map(|stretch| stretch.end.height).collect()
}

fn stretch(peer: &Peer, after: u32, end: u32) -> Stretch {
    Stretch { after: peer.id(after), end: peer.id(end) }
}

#[test]
fn stretches_arrive_in_any_order_and_outlast_a_restart() {
    let peer = Peer::new(&regtest()).mine(2600, 600);
    let params = peer.checkpointed(&[100, 2400, 2500]);
    let (_directory, path) = scratch_file();
    let mut chain = Chain::open(&path, params.clone()).unwrap();
    assert_eq!((chain.tip(), chain.held_until(0), chain.held_until(2500)), (None, 1, 2500));
    assert_eq!(ends(&chain, 100), [100, 2400, 2500]);
    assert_eq!(ends(&chain, 101), [2400, 2500]);
    assert_eq!(ends(&chain, 9999), [2500]);

    peer.serve_stretch(&mut chain, stretch(&peer, 2400, 2500)).unwrap();
    assert_eq!(chain.tip(), Some(peer.id(2500)));
    peer.serve(&mut chain, &mut Follower::default());
    peer.serve_stretch(&mut chain, stretch(&peer, 0, 100)).unwrap();

    let mut chain = Chain::open(&path, params).unwrap();
    assert_eq!((chain.tip(), chain.tip_time()), (Some(peer.tip()), Some(peer.headers[2600].time)));
    assert_eq!([0, 101, 2400, 2401].map(|from| chain.held_until(from)), [101, 101, 2400, 2601]);
    assert_eq!(chain.hashes(99..2500).unwrap(), [peer.id(99).hash, peer.id(100).hash]);
    assert_eq!(chain.header_at(101).unwrap(), None);
    let locator = chain.locator(peer.tip()).unwrap();
    assert!(locator.iter().all(|&block| block == peer.id(block.height)));
    assert!(locator.contains(&peer.id(2500)) && locator.ends_with(&[peer.id(0)]));

    assert_eq!(ends(&chain, 0), [2400]);
    peer.sync(&mut chain);
    peer.assert_held_by(&mut chain);
}

#[test]
fn the_tail_waits_for_every_header_that_its_rules_look_back_on() {
    let peer = Peer::new(&easy(Network::Testnet4).with_period(40)).mine(90, 300);
    let mut chain = Chain::in_memory(peer.checkpointed(&[30, 50, 70]));
    assert_eq!(ends(&chain, 9999), [50, 70]);
    peer.serve_stretch(&mut chain, stretch(&peer, 50, 70)).unwrap();
    let mut follower = Follower::default();
    assert_eq!(peer.serve(&mut chain, &mut follower), [Change::Unconnected]);
    assert_eq!((chain.tip(), chain.standing(&follower)), (None, Standing::Unknown));

    peer.serve_stretch(&mut chain, stretch(&peer, 30, 50)).unwrap();
    peer.serve(&mut chain, &mut follower);
    assert_eq!(chain.tip(), Some(peer.tip()));
}

#[test]
fn a_stretch_that_misses_its_checkpoint_is_not_held_and_starts_over() {
    let peer = Peer::new(&regtest()).mine(2100, 600);
    let other = peer.fork(10, 1).mine(2200, 600);
    let mut chain = Chain::in_memory(peer.checkpointed(&[2100]));
    let mut download = StretchDownload::new(stretch(&peer, 0, 2100));
    let first_request = download.request();

    let progress = chain.accept_stretch(&mut download, other.answer(&first_request)).unwrap();
    assert_eq!((progress, chain.held_until(0)), (StretchProgress::More, 1));
    let reply = other.answer(&download.request());
    let error = chain.accept_stretch(&mut download, reply).unwrap_err();
    assert!(matches!(error, Error::OtherChain(_)) && !error.is_misbehaviour());
    assert_eq!((download.request(), chain.held_until(0)), (first_request, 1));
}

#[test]
fn a_peer_that_lacks_a_stretch_is_not_at_fault_but_one_that_garbles_it_is() {
    let peer = Peer::new(&regtest()).mine(100, 600);
    let mut chain = Chain::in_memory(peer.checkpointed(&[50, 100]));
    let wanted = stretch(&peer, 50, 100);
    for lacking in [peer.fork(50, 0), peer.fork(99, 0), peer.fork(10, 1).mine(200, 600)] {
        assert_eq!(
            lacking.serve_stretch(&mut chain, wanted).unwrap(),
            StretchProgress::Unavailable
        );
    }
    let mut garbled = peer.headers[51..].to_vec();
    garbled.swap(20, 21);
    let verdict = chain.accept_stretch(&mut StretchDownload::new(wanted), &garbled);
    assert!(matches!(verdict, Err(Error::NotLinked(_))));
    let verdict = peer.serve_stretch(&mut chain, stretch(&peer, 50, 60));
    assert!(matches!(verdict, Err(Error::UnknownStretch(_))));
    assert_eq!(chain.tip(), None);
}

#[test]
fn no_branch_leaves_the_chain_below_the_last_checkpoint() {
    let peer = Peer::new(&regtest()).mine(150, 600);
    let mut chain = Chain::in_memory(peer.checkpointed(&[50, 100]));
    peer.serve_stretch(&mut chain, stretch(&peer, 50, 100)).unwrap();
    peer.serve(&mut chain, &mut Follower::default());

    for fork_height in [10, 70, 99] {
        let other = peer.fork(fork_height, 1).mine(200, 600);
        let verdict = other.exchange(&mut chain, &mut Follower::default(), Reach::All);
        assert!(matches!(verdict, Err(Error::OtherChain(_))));
    }
    // In a stretch that we lack, a short fork looks like a peer that is behind.
    let mut follower = Follower::default();
    peer.fork(10, 1).mine(5, 600).serve(&mut chain, &mut follower);
    assert_eq!(chain.standing(&follower), Standing::Behind { height: 15 });
    assert_eq!(chain.shared_height(&follower), 0);

    chain.set_aside(peer.id(100)).unwrap();
    assert_eq!(chain.tip(), Some(peer.tip()));
    let rival = peer.fork(100, 1).mine(51, 600);
    assert_eq!(rival.serve(&mut chain, &mut follower), [Change::Reorged { fork_height: 100 }]);
}

#[test]
fn a_file_written_under_older_checkpoints_keeps_what_agrees_with_the_new() {
    let peer = Peer::new(&regtest()).mine(300, 600);
    let (_directory, path) = scratch_file();
    let mut old = Chain::open(&path, peer.checkpointed(&[50, 80, 100])).unwrap();
    peer.serve_stretch(&mut old, stretch(&peer, 80, 100)).unwrap();
    peer.serve(&mut old, &mut Follower::default());

    let chain = Chain::open(&path, peer.checkpointed(&[50, 100, 200, 250])).unwrap();
    assert_eq!((chain.tip(), ends(&chain, 0)), (Some(peer.tip()), vec![50, 100]));

    // The stored tail turns out to have been a stale branch.
    let winner = peer.fork(220, 1).mine(70, 600);
    let mut chain = Chain::open(&path, winner.checkpointed(&[50, 100, 200, 250])).unwrap();
    assert_eq!((chain.tip(), ends(&chain, 0)), (None, vec![50, 100, 250]));
    winner.sync(&mut chain);
    winner.assert_held_by(&mut chain);
}
