//! The requests that other parts and processes have made, and how far each has been dealt with.

use std::time::Duration;

use super::{Now, Peers};
use crate::requests::Requests;
use crate::{Request, Ticket, TipReport};

#[derive(Default)]
pub(super) struct Tickets {
    requests: Requests,
    /// When we learned of the newest request.
    asked_at: Duration,
    /// Where the network stood then, once we know.
    start: Option<TipReport>,
    /// The newest request since which new blocks are scanned and pending transactions polled.
    at_tip: Ticket,
    /// The newest request for which everything is done.
    served: Ticket,
}

impl Tickets {
    pub(super) fn requests(&self) -> Requests {
        self.requests
    }

    /// The `served`, `at_tip` and `request_start` of a [`Status`](crate::Status).
    pub(super) fn milestones(&self) -> (Ticket, Ticket, Option<TipReport>) {
        (self.served, self.at_tip, self.start)
    }

    /// Takes in the requests as they are stored now, and returns the kinds that are new.
    pub(super) fn update(&mut self, stored: Requests, now: Now) -> Vec<Request> {
        let former = std::mem::replace(&mut self.requests, stored);
        if stored.newest != former.newest {
            self.asked_at = now.uptime;
        }
        let kinds = [
            (Request::Reset, stored.reset, former.reset),
            (Request::Mempool, stored.mempool, former.mempool),
            (Request::Fees, stored.fees, former.fees),
            (Request::Sync, Some(stored.newest), Some(former.newest)),
        ];
        let new =
            kinds.into_iter().filter(|(_, ticket, known)| ticket.is_some() && ticket != known);
        new.map(|(kind, ..)| kind).collect()
    }

    /// The peers have all sent their headers since the newest request, which end at `tip_height`.
    pub(super) fn note_headers(&mut self, tip_height: u32, peers: &Peers) {
        let ticket = self.requests.newest;
        if self.start.is_some_and(|start| start.ticket == ticket) {
            return;
        }
        // Headers can take minutes, but a peer that connected for this request gave its height at once.
        let is_telling =
            peers.iter().all(|peer| peer.connected.uptime >= self.asked_at && !peer.was_syncing());
        let claimed = peers.iter().map(|peer| peer.version.height).max().filter(|_| is_telling);
        let height = claimed.map_or(tip_height, |claimed| claimed.min(tip_height));
        self.start = Some(TipReport { ticket, height });
    }

    pub(super) fn note_at_tip(&mut self) {
        self.at_tip = self.requests.newest;
    }

    /// Everything is done. Returns whether that leaves a request in the store to close.
    pub(super) fn serve(&mut self) -> bool {
        let Requests { newest, mempool, fees, .. } = self.requests;
        let was_open = self.served < newest;
        self.served = self.served.max(newest);
        was_open && mempool.or(fees).is_some()
    }
}
