//! Asking the peers whether they still have the pending transactions.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bitcoin::Txid;
use bloomlight_p2p::Outgoing;
use bloomlight_wallet::{Pending, PendingUpdate, PollAnswers, Syncer};

use crate::Error;
use crate::machine::{Now, Peer, Peers, Topic};

/// How soon a new transaction is first asked after, in case it was replaced before we watched its inputs.
const FIRST_POLL: Duration = Duration::from_secs(2);
/// How often it is asked after before it can be dropped, and the limits on the time between.
const POLLS_TO_DROP: u32 = 8;
const MIN_INTERVAL: Duration = Duration::from_millis(200);
const MAX_INTERVAL: Duration = Duration::from_secs(30);
/// How often our own payments are asked after, so that they are soon offered again.
const OWN_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct Poller {
    drop_after: Duration,
    /// The answers so far to the poll that is under way.
    open: Option<BTreeMap<Txid, PollAnswers>>,
    began: Duration,
    due: Duration,
    own_due: Duration,
    /// Whether somebody waits for a poll that has yet to begin, or for the open one.
    is_requested: bool,
    is_awaited: bool,
}

/// Until a payment of ours is accepted, it is the broadcast that asks for it.
fn is_polled(pending: &Pending) -> bool {
    pending.local.as_ref().is_none_or(|own| own.is_accepted)
}

impl Poller {
    pub(super) fn new(drop_after: Duration) -> Self {
        Self { drop_after, ..Self::default() }
    }

    pub(super) fn request(&mut self) {
        self.is_requested = true;
    }

    /// Whether the store holds the result of a poll that began after the last request.
    pub(super) fn is_fresh(&self) -> bool {
        !self.is_requested && !self.is_awaited
    }

    pub(super) fn note_new_transaction(&mut self, now: Now) {
        self.due = self.due.min((now.uptime + FIRST_POLL).max(self.began + 2 * FIRST_POLL));
    }

    /// Begins a poll, if one is due, and returns whether it is about everything.
    pub(super) fn begin(&mut self, pending: &[Pending], peers: &mut Peers, now: Now) -> bool {
        let is_full = now.uptime >= self.due || self.is_requested;
        if self.open.is_some() || !is_full && now.uptime < self.own_due {
            return false;
        }
        if is_full {
            self.due =
                now.uptime + (self.drop_after / POLLS_TO_DROP).clamp(MIN_INTERVAL, MAX_INTERVAL);
        }
        (self.began, self.own_due) = (now.uptime, now.uptime + OWN_INTERVAL);
        self.is_awaited = std::mem::take(&mut self.is_requested);
        let polled = |with_others: bool| {
            let wanted = pending.iter().filter(move |it| with_others || it.local.is_some());
            wanted.filter(|it| is_polled(it)).map(|it| it.txid)
        };
        for peer in peers.iter_mut().filter(|it| it.shows_transactions() && !it.owes(Topic::Poll)) {
            // Asking after a payment to us reveals it, so only peers that have our filter are asked.
            let txids: Vec<_> = polled(is_full && peer.uses_bloom).collect();
            if !txids.is_empty() {
                peer.request([Outgoing::GetTransactions(txids)], Topic::Poll, now);
            }
        }
        self.open = Some(polled(is_full).map(|txid| (txid, PollAnswers::default())).collect());
        is_full
    }

    pub(super) fn note_sent(&mut self, peer: &Peer, txid: Txid) {
        if let Some(answers) = self.open.as_mut().and_then(|open| open.get_mut(&txid)) {
            answers.sent_by.push(peer.address.to_string());
        }
    }

    /// The peer has answered the poll, without sending these. Returns whether it has just lost one.
    pub(super) fn note_denied(
        &mut self,
        peer: &Peer,
        txids: &BTreeSet<Txid>,
        pending: &[Pending],
    ) -> bool {
        let (address, mut has_lost) = (peer.address.to_string(), false);
        for Pending { txid, presence, .. } in pending.iter().filter(|it| txids.contains(&it.txid)) {
            has_lost |= !presence.is_missing() && presence.was_held_by(&address);
            if let Some(answers) = self.open.as_mut().and_then(|open| open.get_mut(txid)) {
                answers.denied_by.push(address.clone());
            }
        }
        has_lost
    }

    /// Stores the result of a poll that has ended, and drops what is gone. Returns whether anything was.
    ///
    /// A transaction seen below `unbroken_above` may be in a block that is yet to be scanned.
    pub(super) fn conclude(
        &mut self,
        syncer: &mut Syncer,
        peers: &Peers,
        unbroken_above: u32,
        now: Now,
    ) -> Result<bool, Error> {
        let is_over = !peers.iter().any(|peer| peer.owes(Topic::Poll))
            || now.uptime >= self.began + MAX_INTERVAL;
        let Some(open) = self.open.take_if(|_| is_over) else { return Ok(false) };
        self.is_awaited = false;
        let (mut changed, mut gone) = (Vec::new(), Vec::new());
        for pending in syncer.pending().iter().filter(|it| is_polled(it)) {
            let Some(answers) = open.get(&pending.txid) else { continue };
            let mut presence = pending.presence.clone();
            if pending.local.is_some() {
                let is_denied = answers.sent_by.is_empty() && !answers.denied_by.is_empty();
                gone.extend(is_denied.then_some((pending.txid, PendingUpdate::Evicted)));
            } else if presence.note(answers, self.drop_after, now.unix)
                && pending.seen_height >= unbroken_above
            {
                gone.push((pending.txid, PendingUpdate::Dropped));
            } else if presence != pending.presence {
                changed.push((pending.txid, PendingUpdate::Polled(presence)));
            }
        }
        let is_any_gone = !gone.is_empty();
        if is_any_gone || !changed.is_empty() {
            syncer.update_pending(changed.into_iter().chain(gone), now.unix)?;
        }
        Ok(is_any_gone)
    }
}
