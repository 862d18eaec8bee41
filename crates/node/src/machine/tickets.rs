//! The requests that other parts and processes have made, and how far each has been dealt with.

use std::time::Duration;

use super::Now;
use super::peer::Peers;
use crate::requests::Requests;
use crate::{Ticket, TipReport};

#[derive(Default)]
pub(super) struct Tickets {
    pub(super) requests: Requests,
    /// When we learned of the newest request.
    asked_at: Duration,
    /// Where the network stood then, once we know.
    pub(super) start: Option<TipReport>,
    /// The newest request since which new blocks are scanned and pending transactions asked after.
    pub(super) at_tip: Ticket,
    /// The newest request for which everything is done.
    pub(super) served: Ticket,
}

impl Tickets {
    /// Takes in the requests as they are stored now, and returns the former ones.
    pub(super) fn update(&mut self, requests: Requests, now: Now) -> Requests {
        if requests.newest != self.requests.newest {
            self.asked_at = now.uptime;
        }
        std::mem::replace(&mut self.requests, requests)
    }

    /// The peers have all sent their headers since the newest request, which end at `tip_height`.
    pub(super) fn note_headers(&mut self, tip_height: u32, peers: &Peers) {
        let ticket = self.requests.newest;
        if self.start.is_some_and(|start| start.ticket == ticket) {
            return;
        }
        // Headers can take minutes, but a peer that connected for this request gave its height at once.
        let is_telling =
            peers.iter().all(|peer| peer.connected_at >= self.asked_at && !peer.was_syncing);
        let claimed = peers.iter().map(|peer| peer.version.height).max().filter(|_| is_telling);
        let height = claimed.map_or(tip_height, |claimed| claimed.min(tip_height));
        self.start = Some(TipReport { ticket, height });
    }

    pub(super) fn note_at_tip(&mut self) {
        self.at_tip = self.requests.newest;
    }
}
