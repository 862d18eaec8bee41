//! What header sync has found out about each peer's chain, as a value for the other managers.

use std::ops::Range;

use bloomlight_chain::Standing;

use crate::machine::{Peer, Peers, PerPeer};

#[derive(Default)]
pub(crate) struct PeerChain {
    pub(crate) standing: Standing,
    /// The heights of our chain whose blocks it can be asked for.
    pub(crate) held: Range<u32>,
    /// Whether it has come to the end of its headers at least once.
    pub(crate) has_answered: bool,
    /// Whether it may still have headers that we must wait for.
    pub(crate) is_unfinished: bool,
    pub(crate) is_being_asked: bool,
    /// Whether it is sending a long run that extends our chain.
    pub(crate) is_supplying: bool,
    /// Whether it has a rival tip at our height, as when two blocks are found at once.
    pub(crate) is_tied: bool,
    /// Whether it is well behind our tip, or on a weaker fork.
    pub(crate) is_lagging: bool,
}

pub(in crate::machine) type PeerChains = PerPeer<PeerChain>;

impl PeerChain {
    /// The greatest height of our chain that it has shown.
    pub(crate) fn height(&self) -> u32 {
        self.held.end.saturating_sub(1)
    }

    /// Whether it bears out that the network is no further on than we are.
    pub(crate) fn is_abreast(&self) -> bool {
        self.standing == Standing::Level || self.is_tied
    }
}

/// The lowest block that enough peers hold, if they are pruned.
pub(in crate::machine) fn lowest_held(peers: &Peers, chains: &PeerChains) -> Option<u32> {
    let first = |peer: &Peer| chains[peer.id].held.start;
    let is_enough = |&floor: &u32| peers.suffice(|peer| first(peer) <= floor);
    peers.iter().map(first).filter(is_enough).min().filter(|&floor| floor > 1)
}

/// Whether a tie leaves too few peers on our branch to answer for the block at `height` in pairs.
pub(in crate::machine) fn is_split_by_tie(height: u32, peers: &Peers, chains: &PeerChains) -> bool {
    let has_shown = |peer: &Peer| chains[peer.id].height() >= height;
    !peers.suffice(has_shown) && peers.suffice(|peer| has_shown(peer) || chains[peer.id].is_tied)
}
