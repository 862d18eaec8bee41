//! Asking the peers whether they still have the pending transactions.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bitcoin::Txid;
use bloomlight_p2p::Outgoing;
use bloomlight_wallet::{Pending, PollAnswers};

use crate::Error;
use crate::machine::Now;
use crate::machine::books::Books;
use crate::machine::peer::{Expect, Peer, Peers};

/// How soon a new transaction is first asked after, in case it was replaced before we watched its inputs.
const FIRST_POLL: Duration = Duration::from_secs(2);
/// How often it is asked after before it can be dropped, and the limits on the time between.
const POLLS_TO_DROP: u32 = 8;
const MIN_INTERVAL: Duration = Duration::from_millis(200);
const MAX_INTERVAL: Duration = Duration::from_secs(30);

pub(in crate::machine) struct Poller {
    drop_after: Duration,
    /// The answers so far to the poll that is under way.
    open: Option<BTreeMap<Txid, PollAnswers>>,
    began: Duration,
    due: Duration,
    /// Whether somebody waits for a poll that has yet to begin, or for the open one.
    is_requested: bool,
    is_awaited: bool,
}

fn is_polled(pending: &Pending) -> bool {
    pending.own.is_none()
}

impl Poller {
    pub(super) fn new(drop_after: Duration) -> Self {
        let (began, due) = Default::default();
        Self { drop_after, open: None, began, due, is_requested: false, is_awaited: false }
    }

    pub(in crate::machine) fn request(&mut self) {
        self.is_requested = true;
    }

    /// Whether the store holds the result of a poll that began after the last request.
    pub(in crate::machine) fn is_fresh(&self) -> bool {
        !self.is_requested && !self.is_awaited
    }

    pub(super) fn note_new_transaction(&mut self, now: Now) {
        self.due = self.due.min((now.uptime + FIRST_POLL).max(self.began + 2 * FIRST_POLL));
    }

    /// Begins a poll of the peers that `can_tell`, if one is due. Returns whether it did.
    pub(super) fn begin(
        &mut self,
        pending: &[Pending],
        peers: &mut Peers,
        can_tell: impl Fn(&Peer) -> bool,
        now: Now,
    ) -> bool {
        if self.open.is_some() || now.uptime < self.due && !self.is_requested {
            return false;
        }
        let interval = (self.drop_after / POLLS_TO_DROP).clamp(MIN_INTERVAL, MAX_INTERVAL);
        (self.began, self.due) = (now.uptime, now.uptime + interval);
        self.is_awaited = std::mem::take(&mut self.is_requested);
        let txids: Vec<_> = pending.iter().filter(|it| is_polled(it)).map(|it| it.txid).collect();
        for peer in peers
            .iter_mut()
            .filter(|peer| !txids.is_empty() && can_tell(peer) && !is_answering(peer))
        {
            let expected = Expect::Poll(txids.iter().copied().collect());
            peer.request([Outgoing::GetTransactions(txids.clone())], expected, now.uptime);
        }
        self.open = Some(txids.into_iter().map(|txid| (txid, PollAnswers::default())).collect());
        true
    }

    pub(super) fn note_sent(&mut self, peer: &Peer, txid: Txid) {
        if let Some(answers) = self.open.as_mut().and_then(|open| open.get_mut(&txid)) {
            answers.sent_by.push(peer.address.to_string());
        }
    }

    /// The peer has answered the poll, without sending these.
    pub(in crate::machine) fn note_denied(
        &mut self,
        peer: &mut Peer,
        txids: &BTreeSet<Txid>,
        pending: &[Pending],
    ) {
        let address = peer.address.to_string();
        for Pending { txid, presence, .. } in pending.iter().filter(|it| txids.contains(&it.txid)) {
            // If it was replaced, the rival is in the mempool, and no announcement is coming.
            peer.relay.must_list |= !presence.is_missing() && presence.was_held_by(&address);
            if let Some(answers) = self.open.as_mut().and_then(|open| open.get_mut(txid)) {
                answers.denied_by.push(address.clone());
            }
        }
    }

    /// Stores the result of a poll that has ended, and drops what is gone. Returns whether anything was.
    ///
    /// A transaction seen below `unbroken_above` may be in a block that is yet to be scanned.
    pub(super) fn conclude(
        &mut self,
        books: &mut Books,
        peers: &Peers,
        unbroken_above: u32,
        now: Now,
    ) -> Result<bool, Error> {
        let is_over = !peers.iter().any(is_answering) || now.uptime >= self.began + MAX_INTERVAL;
        let Some(open) = self.open.take_if(|_| is_over) else { return Ok(false) };
        self.is_awaited = false;
        let (mut changed, mut gone) = (Vec::new(), Vec::new());
        for pending in books.pending.iter().filter(|it| is_polled(it)) {
            let Some(answers) = open.get(&pending.txid) else { continue };
            let mut presence = pending.presence.clone();
            if presence.note(answers, self.drop_after, now.unix)
                && pending.seen_height >= unbroken_above
            {
                gone.push(pending.txid);
            } else if presence != pending.presence {
                changed.push((pending.txid, presence));
            }
        }
        if !changed.is_empty() || !gone.is_empty() {
            books.write(now, |ledger| {
                changed
                    .iter()
                    .try_for_each(|(txid, presence)| ledger.set_presence(*txid, presence))?;
                gone.iter().try_for_each(|&txid| ledger.drop_transaction(txid))
            })?;
        }
        Ok(!gone.is_empty())
    }
}

fn is_answering(peer: &Peer) -> bool {
    peer.awaited().any(|expected| matches!(expected, Expect::Poll(_)))
}
