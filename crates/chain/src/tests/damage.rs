//! Files that are cut short, zeroed, deleted, or changed under a reader.

use std::fs;
use std::path::Path;

use super::*;

fn store(peer: &Peer, params: &Params, path: &Path) -> Vec<u8> {
    peer.sync(&mut Chain::open(path, params.clone()).unwrap());
    fs::read(path).unwrap()
}

/// Checks that `chain` yields no wrong header, and that a sync makes it whole.
#[track_caller]
fn assert_recovers(peer: &Peer, chain: &mut Chain) {
    assert!(chain.tip().is_none_or(|tip| tip == peer.id(tip.height)));
    for (height, right) in (0..).zip(&peer.headers) {
        assert!(chain.header_at(height).unwrap().is_none_or(|header| header == *right));
    }
    peer.sync(chain);
    peer.assert_held_by(chain);
}

#[test]
fn a_file_cut_or_zeroed_anywhere_yields_no_wrong_header_and_recovers() {
    let peer = Peer::new(&regtest()).mine(36, 600);
    for params in [regtest(), peer.checkpointed(&[12, 26])] {
        let (_directory, path) = scratch_file();
        let intact = store(&peer, &params, &path);
        for at in (0..intact.len()).step_by(13) {
            let zeroed = |len: usize| {
                let mut bytes = intact.clone();
                bytes[at..intact.len().min(at + len)].fill(0);
                bytes
            };
            for damaged in [intact[..at].to_vec(), zeroed(4), zeroed(500)] {
                // Damage under an open chain, and then before opening.
                let mut chain = Chain::open(&path, params.clone()).unwrap();
                fs::write(&path, &damaged).unwrap();
                assert_recovers(&peer, &mut chain);
                fs::write(&path, &damaged).unwrap();
                assert_recovers(&peer, &mut Chain::open(&path, params.clone()).unwrap());
            }
        }
    }
}

#[test]
fn old_damage_is_found_by_the_read_that_meets_it_and_costs_only_its_part() {
    let peer = Peer::new(&regtest()).mine(3000, 600);
    let params = peer.checkpointed(&[100, 200, 300]);
    let (_directory, path) = scratch_file();
    let mut bytes = store(&peer, &params, &path);
    for height in [150, 500] {
        bytes[80 * height..][..80].fill(0);
    }
    fs::write(&path, bytes).unwrap();

    let mut chain = Chain::open(&path, params.clone()).unwrap();
    let mut follower = Follower::default();
    chain.accept(&mut follower, &peer.headers[3000..], NOW).unwrap();
    assert_eq!(chain.held_until(0), 3001);
    assert_eq!(chain.hashes(0..200).unwrap().len(), 101);
    assert_eq!((chain.held_until(0), chain.standing(&follower)), (101, Standing::Level));
    assert_eq!(chain.hashes(400..600).unwrap().len(), 100);
    assert_eq!(chain.tip(), Some(peer.id(499)));
    assert_eq!(
        (chain.shared_height(&follower), chain.standing(&follower)),
        (499, Standing::Unknown)
    );

    let mut chain = Chain::open(&path, params).unwrap();
    assert_eq!([0, 201].map(|from| chain.held_until(from)), [101, 500]);
    assert_recovers(&peer, &mut chain);
}

#[test]
fn a_deleted_cleared_or_foreign_file_is_an_empty_chain() {
    let peer = Peer::new(&regtest()).mine(2100, 600);
    let (_directory, path) = scratch_file();
    let tip_on_opening = |params| Chain::open(&path, params).unwrap().tip();

    store(&peer, &regtest(), &path);
    fs::remove_file(&path).unwrap();
    assert_eq!(tip_on_opening(regtest()), Some(peer.id(0)));

    store(&peer, &regtest(), &path);
    assert_eq!(tip_on_opening(easy(Network::Signet)), Some(easy(Network::Signet).genesis()));

    let mut chain = Chain::open(&path, peer.checkpointed(&[50])).unwrap();
    let follower = peer.sync(&mut chain);
    chain.clear().unwrap();
    assert_eq!((chain.tip(), chain.held_until(0)), (None, 1));
    assert_eq!(chain.standing(&follower), Standing::Unknown);
    assert!(fs::read(&path).unwrap().is_empty());
}

#[test]
fn a_crash_in_a_reorg_leaves_a_prefix_of_the_new_chain() {
    let old = Peer::new(&regtest()).mine(30, 600);
    let new = old.fork(10, 1).mine(21, 600);
    let (_directory, path) = scratch_file();
    store(&old, &regtest(), &path);
    let reorged = store(&new, &regtest(), &path);
    // A reorg cuts the file and then appends, so these are the states that it passes through.
    for len in (11 * 80..reorged.len()).step_by(37) {
        fs::write(&path, &reorged[..len]).unwrap();
        new.fork(len as u32 / 80 - 1, 0)
            .assert_held_by(&mut Chain::open(&path, regtest()).unwrap());
    }
}

#[test]
fn a_reader_never_writes_and_never_mixes_branches() {
    let old = Peer::new(&regtest()).mine(30, 600);
    let (_directory, path) = scratch_file();
    assert_eq!(Chain::open_read_only(&path, regtest()).unwrap().tip(), Some(old.id(0)));
    assert!(!path.exists());

    store(&old, &regtest(), &path);
    let mut reader = Chain::open_read_only(&path, regtest()).unwrap();
    let new = old.fork(20, 1).mine(15, 600);
    let written = store(&new, &regtest(), &path);
    assert_eq!(reader.header_at(25).unwrap(), None);
    assert_eq!(reader.header_at(20).unwrap(), Some(old.headers[20]));
    assert_eq!(reader.tip(), Some(old.id(20)));

    let verdict = new.exchange(&mut reader, &mut Follower::default(), Reach::All);
    assert!(matches!(verdict, Err(Error::Store(StoreError::ReadOnly))));
    assert!(matches!(reader.clear(), Err(StoreError::ReadOnly)));
    assert_eq!(fs::read(&path).unwrap(), written);
}

#[test]
fn a_file_that_cannot_be_opened_is_named() {
    let (_directory, path) = scratch_file();
    let error = Chain::open(path.join("below"), regtest()).unwrap_err();
    assert!(error.to_string().contains("below"));
}
