//! Noticing that the network no longer has a pending transaction.
//!
//! No message reports an eviction. It shows only when we ask for the transaction and are denied.

use std::collections::BTreeSet;
use std::time::Duration;

use bitcoin::Txid;

use super::Mempool;
use crate::Error;
use crate::machine::Now;
use crate::machine::books::Books;
use crate::machine::peer::Peer;

/// How soon a new transaction is first asked after, in case it was replaced before we watched its inputs.
const FIRST_POLL: Duration = Duration::from_secs(2);
/// How often it is asked after before it can be dropped, and the limits on the time between.
const POLLS_TO_DROP: u32 = 8;
const MIN_POLL_INTERVAL: Duration = Duration::from_millis(200);
const MAX_POLL_INTERVAL: Duration = Duration::from_secs(30);
/// How many times the usual wait a transaction gets when no peer that had it can be asked.
const ABSENCE_FACTOR: u32 = 12;
const MAX_HOLDERS: usize = 16;

/// A pending transaction that came from the network.
pub(super) struct Tracked {
    /// The peers known to have had it.
    holders: BTreeSet<String>,
    affirmed_at: Duration,
    denied: Option<Denial>,
    /// The round of the watch set that it was last examined against.
    pub(super) examined: Option<u64>,
}

struct Denial {
    since: Duration,
    latest: Duration,
}

impl Tracked {
    pub(super) fn add_holder(&mut self, peer: &Peer) {
        if self.holders.len() < MAX_HOLDERS {
            self.holders.insert(peer.address.to_string());
        }
    }

    /// The peer has sent it.
    pub(super) fn affirm(&mut self, peer: &Peer, now: Now) {
        self.add_holder(peer);
        (self.affirmed_at, self.denied) = (now.uptime, None);
    }

    fn is_forgotten(&self, drop_after: Duration, now: Now) -> bool {
        self.denied.as_ref().is_some_and(|denial| denial.latest >= denial.since + drop_after)
            || now.uptime >= self.affirmed_at + drop_after.saturating_mul(ABSENCE_FACTOR)
    }
}

impl Mempool {
    /// The peer did not send these when asked.
    pub(in crate::machine) fn denied(&mut self, peer: &mut Peer, txids: &BTreeSet<Txid>, now: Now) {
        let address = peer.address.to_string();
        for txid in txids {
            let Some(tracked) = self.tracked.get_mut(txid) else { continue };
            if tracked.holders.is_empty() || tracked.holders.contains(&address) {
                // If it was replaced, the rival is in the mempool, and no announcement is coming.
                peer.relay.must_list |= tracked.denied.is_none();
                tracked
                    .denied
                    .get_or_insert(Denial { since: now.uptime, latest: now.uptime })
                    .latest = now.uptime;
            }
        }
    }

    /// Follows the ledger's pending transactions.
    pub(in crate::machine) fn track(&mut self, books: &Books, now: Now) {
        if std::mem::replace(&mut self.pending_version, books.pending_version)
            == books.pending_version
        {
            return;
        }
        let mut former = std::mem::take(&mut self.tracked);
        for pending in books.pending.iter().filter(|pending| pending.own.is_none()) {
            let tracked = former.remove(&pending.txid).unwrap_or_else(|| {
                self.poll_due = self
                    .poll_due
                    .min((now.uptime + FIRST_POLL).max(self.last_poll + 2 * FIRST_POLL));
                let holders = pending.source.iter().cloned().collect();
                Tracked { holders, affirmed_at: now.uptime, denied: None, examined: None }
            });
            self.tracked.insert(pending.txid, tracked);
        }
        self.quotas.forget_loads();
    }

    /// Returns whether it is time to ask after every pending transaction, and first drops those that are gone.
    pub(super) fn begin_poll(&mut self, books: &mut Books, now: Now) -> Result<bool, Error> {
        if now.uptime < self.poll_due {
            return Ok(false);
        }
        let interval =
            (self.drop_after / POLLS_TO_DROP).clamp(MIN_POLL_INTERVAL, MAX_POLL_INTERVAL);
        // Time without a peer to ask is not time that a transaction has gone unconfirmed by anybody.
        let pause = now.uptime.saturating_sub(self.last_poll).saturating_sub(2 * interval);
        for tracked in self.tracked.values_mut() {
            tracked.affirmed_at = (tracked.affirmed_at + pause).min(now.uptime);
        }
        (self.poll_due, self.last_poll) = (now.uptime + interval, now.uptime);
        self.quotas.forget_loads();
        if books.is_followed_to_tip() {
            self.drop_forgotten(books, now)?;
        } else {
            // It may be in a block that its watch has yet to scan.
            for tracked in self.tracked.values_mut() {
                tracked.affirmed_at = now.uptime;
                tracked.denied.iter_mut().for_each(|denial| denial.since = now.uptime);
            }
        }
        Ok(true)
    }

    fn drop_forgotten(&mut self, books: &mut Books, now: Now) -> Result<(), Error> {
        let forgotten: Vec<_> = self
            .tracked
            .iter()
            .filter(|(_, tracked)| tracked.is_forgotten(self.drop_after, now))
            .map(|(txid, _)| *txid)
            .collect();
        if !forgotten.is_empty() {
            books.write(now, |ledger| {
                forgotten.iter().try_for_each(|&txid| ledger.drop_transaction(txid))
            })?;
            // What they displaced, or what a quota kept out, may still be there.
            self.ask_again();
            self.track(books, now);
        }
        Ok(())
    }
}
