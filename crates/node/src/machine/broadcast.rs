//! Getting our own transactions to the network, and finding out whether it took them.
//!
//! No node says that it refused one. So one peer is told nothing, and is asked for the transaction
//! until it has it; a lone peer is asked itself.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bitcoin::Txid;
use bloomlight_p2p::Outgoing;
use bloomlight_wallet::Pending;

use super::books::Books;
use super::peer::{Peer, Peers, Witness};
use super::{Now, PeerId};
use crate::Error;

const PROBE_INTERVAL: Duration = Duration::from_millis(250);
/// The same once a transaction has gone unaccepted for [`REPEAT_UNACCEPTED`].
const SLOW_PROBE_INTERVAL: Duration = Duration::from_secs(10);
/// How long the peer that was told nothing gets, before a trusted one's own word will do.
const RELAY_PATIENCE: Duration = Duration::from_secs(15);
const REPEAT_UNACCEPTED: Duration = Duration::from_secs(60);
/// Mempools evict, so even an accepted transaction is announced again until it confirms.
const REPEAT_ACCEPTED: Duration = Duration::from_secs(15 * 60);

#[derive(Default)]
struct Attempt {
    /// When each peer was last told, and whether it has asked for the transaction since.
    told: BTreeMap<PeerId, Telling>,
    started: Option<Duration>,
    probe_due: Duration,
    /// The peers that have sent it to us.
    echoes: BTreeSet<PeerId>,
}

struct Telling {
    at: Duration,
    request: Delivery,
}

/// A transaction is sent once for each announcement, however often it is asked for.
#[derive(PartialEq, Eq)]
enum Delivery {
    NotAsked,
    Asked,
    Sent,
}

#[derive(Default)]
pub(super) struct Broadcast {
    attempts: BTreeMap<Txid, Attempt>,
    pending_version: u64,
}

impl Broadcast {
    pub(super) fn requested(&mut self, peer: &Peer, txids: &[Txid]) {
        for txid in txids {
            let telling =
                self.attempts.get_mut(txid).and_then(|attempt| attempt.told.get_mut(&peer.id));
            if let Some(telling) = telling.filter(|telling| telling.request == Delivery::NotAsked) {
                telling.request = Delivery::Asked;
            }
        }
    }

    pub(super) fn echoed(&mut self, peer: &Peer, txid: Txid) {
        if let Some(attempt) = self.attempts.get_mut(&txid) {
            attempt.echoes.insert(peer.id);
        }
    }

    pub(super) fn advance(
        &mut self,
        books: &mut Books,
        peers: &mut Peers,
        now: Now,
    ) -> Result<(), Error> {
        self.track(books);
        if self.attempts.is_empty() || !peers.iter().any(|peer| peer.version.relays) {
            return Ok(());
        }
        let mut accepted = Vec::new();
        let mut probes: BTreeMap<PeerId, Vec<Txid>> = BTreeMap::new();
        // In the order in which they were made, so that parents go first.
        for pending in &books.pending {
            let Some(attempt) = self.attempts.get_mut(&pending.txid) else { continue };
            let Roles { checker, judges } = attempt.cast(pending, peers, now);
            for peer in
                peers.iter_mut().filter(|peer| peer.version.relays && Some(peer.id) != checker)
            {
                attempt.tell(peer, pending, now);
            }
            let echoes = std::mem::take(&mut attempt.echoes);
            if pending.is_accepted {
                continue;
            }
            if judges.iter().any(|judge| echoes.contains(judge)) {
                accepted.push(pending.txid);
            } else if attempt.take_probe(now) {
                for judge in judges {
                    probes.entry(judge).or_default().push(pending.txid);
                }
            }
        }
        for (id, txids) in probes {
            if let Some(peer) = peers.get_mut(id).filter(|peer| !peer.is_fetching_transactions()) {
                peer.ask_for_transactions(txids, now);
            }
        }
        if !accepted.is_empty() {
            books.write(now, |ledger| {
                accepted.iter().try_for_each(|&txid| ledger.mark_accepted(txid))
            })?;
        }
        Ok(())
    }

    /// Follows the ledger's pending transactions that are ours to broadcast.
    fn track(&mut self, books: &Books) {
        if self.pending_version != books.pending_version {
            self.pending_version = books.pending_version;
            let mut former = std::mem::take(&mut self.attempts);
            let own = books.pending.iter().filter(|pending| pending.own.is_some());
            self.attempts = own
                .map(|pending| (pending.txid, former.remove(&pending.txid).unwrap_or_default()))
                .collect();
        }
    }
}

/// The peers' parts in finding out whether the network took a transaction.
struct Roles {
    /// The peer that is told nothing.
    checker: Option<PeerId>,
    /// Those whose having it shows that it was taken.
    judges: Vec<PeerId>,
}

impl Attempt {
    fn cast(&mut self, pending: &Pending, peers: &Peers, now: Now) -> Roles {
        self.told.retain(|id, _| peers.get(*id).is_some());
        let is_overdue = now.uptime >= *self.started.get_or_insert(now.uptime) + RELAY_PATIENCE;
        let is_own_word_enough = |peer: &Peer| is_overdue && peer.witness == Witness::Trusted;
        let relaying = || peers.iter().filter(|peer| peer.version.relays);
        let needs_checker = !pending.is_accepted && relaying().count() > 1;
        let untold = relaying().filter(|peer| !self.told.contains_key(&peer.id)).last();
        let checker = untold.filter(|peer| needs_checker && !is_own_word_enough(peer));
        let checker = checker.map(|peer| peer.id);
        let is_judge =
            |peer: &&Peer| checker.is_none_or(|id| id == peer.id) || is_own_word_enough(peer);
        Roles { checker, judges: relaying().filter(is_judge).map(|peer| peer.id).collect() }
    }

    /// Sends the transaction if `peer` has asked for it, or announces it if that is due.
    fn tell(&mut self, peer: &mut Peer, pending: &Pending, now: Now) {
        let repeat = if pending.is_accepted { REPEAT_ACCEPTED } else { REPEAT_UNACCEPTED };
        match (self.told.get_mut(&peer.id), &pending.own) {
            (Some(telling), Some(transaction)) if telling.request == Delivery::Asked => {
                telling.request = Delivery::Sent;
                peer.send(Outgoing::Transaction(transaction.clone()));
            }
            (Some(telling), _) if now.uptime < telling.at + repeat => {}
            _ => {
                self.told.insert(peer.id, Telling { at: now.uptime, request: Delivery::NotAsked });
                peer.send(Outgoing::Announce(vec![pending.txid]));
            }
        }
    }

    /// Whether it is time to ask the judges again.
    fn take_probe(&mut self, now: Now) -> bool {
        let is_due = now.uptime >= self.probe_due;
        if is_due {
            let is_young = self.started.is_some_and(|since| now.uptime < since + REPEAT_UNACCEPTED);
            self.probe_due =
                now.uptime + if is_young { PROBE_INTERVAL } else { SLOW_PROBE_INTERVAL };
        }
        is_due
    }
}
