//! The connected peers, and whose word is enough.

use std::collections::BTreeMap;
use std::ops::{Index, IndexMut};

use super::{Fault, Identity, Peer, PeerId};

/// How far a peer is believed when it shows nothing, which no proof can back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Trust {
    /// Its word is enough alone.
    Trusted,
    /// Its word is enough with that of a stranger of another group.
    Stranger { group: u64 },
}

impl Trust {
    /// Whether the word of these peers together is enough.
    pub(super) fn suffice(peers: impl IntoIterator<Item = Self>) -> bool {
        let mut first = None;
        peers.into_iter().any(|it| it == Self::Trusted || *first.get_or_insert(it) != it)
    }
}

/// The middle of some values, and of two the lower, so that no one peer can raise it.
pub(super) fn lower_median<T: Ord + Copy>(values: impl IntoIterator<Item = T>) -> Option<T> {
    let mut values = Vec::from_iter(values);
    values.sort_unstable();
    values.get(values.len().checked_sub(1)? / 2).copied()
}

/// The connected peers, oldest first. The iterators leave out those that are dismissed.
#[derive(Default)]
pub(super) struct Peers(BTreeMap<PeerId, Peer>);

impl Peers {
    pub(super) fn insert(&mut self, peer: Peer) {
        self.0.insert(peer.id, peer);
    }

    pub(super) fn get(&self, id: PeerId) -> Option<&Peer> {
        self.0.get(&id)
    }

    pub(super) fn get_mut(&mut self, id: PeerId) -> Option<&mut Peer> {
        self.0.get_mut(&id)
    }

    pub(super) fn ids(&self) -> Vec<PeerId> {
        self.iter().map(|peer| peer.id).collect()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.iter().next().is_none()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Peer> {
        self.0.values().filter(|peer| peer.fault().is_none())
    }

    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = &mut Peer> {
        self.0.values_mut().filter(|peer| peer.fault().is_none())
    }

    /// Whether the word of the peers that are `able` is enough.
    pub(super) fn suffice(&self, able: impl Fn(&Peer) -> bool) -> bool {
        Trust::suffice(self.iter().filter(|peer| able(peer)).map(|peer| peer.trust))
    }

    pub(super) fn dismiss(&mut self, id: PeerId, fault: Fault) {
        if let Some(peer) = self.get_mut(id) {
            peer.dismiss(fault);
        }
    }

    pub(super) fn take_dismissed(&mut self) -> Option<(Identity, Fault)> {
        self.0.extract_if(.., |_, peer| peer.fault().is_some()).next()?.1.into_dismissed()
    }
}

/// What one manager keeps about each peer. A peer that it has not met has the default.
#[derive(Default)]
pub(super) struct PerPeer<T> {
    known: BTreeMap<PeerId, T>,
    default: T,
}

impl<T> PerPeer<T> {
    pub(super) fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.known.values_mut()
    }

    pub(super) fn remove(&mut self, id: PeerId) {
        self.known.remove(&id);
    }
}

impl<T> Index<PeerId> for PerPeer<T> {
    type Output = T;

    fn index(&self, id: PeerId) -> &T {
        self.known.get(&id).unwrap_or(&self.default)
    }
}

impl<T: Default> IndexMut<PeerId> for PerPeer<T> {
    fn index_mut(&mut self, id: PeerId) -> &mut T {
        self.known.entry(id).or_default()
    }
}
