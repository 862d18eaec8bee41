//! The connections that are being opened, and what the driver is to do about connections.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use bloomlight_p2p::PeerAddress;

use crate::machine::{Action, Now, PeerId};

#[derive(Default)]
pub(super) struct Dials {
    /// Each with its address and when it began.
    open: BTreeMap<PeerId, (PeerAddress, Duration)>,
    last_id: u64,
    actions: VecDeque<Action>,
}

impl Dials {
    pub(super) fn start(&mut self, address: PeerAddress, now: Now) -> PeerId {
        self.last_id += 1;
        let peer = PeerId(self.last_id);
        self.open.insert(peer, (address.clone(), now.uptime));
        self.act(Action::Dial { peer, address });
        peer
    }

    pub(super) fn end(&mut self, id: PeerId) -> Option<PeerAddress> {
        self.open.remove(&id).map(|(address, _)| address)
    }

    pub(super) fn iter(&self) -> impl ExactSizeIterator<Item = (PeerId, &PeerAddress, Duration)> {
        self.open.iter().map(|(id, (address, began))| (*id, address, *began))
    }

    pub(super) fn act(&mut self, action: Action) {
        self.actions.push_back(action);
    }

    pub(super) fn poll_action(&mut self) -> Option<Action> {
        self.actions.pop_front()
    }
}
