//! Getting our own transactions to the network, and finding out whether it took them.
//!
//! No node says that it refused one. So one peer is told nothing, and is asked for the transaction
//! until it has it; a lone peer is asked itself.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bitcoin::Txid;
use bloomlight_p2p::Outgoing;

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
        if std::mem::replace(&mut self.pending_version, books.pending_version)
            != books.pending_version
        {
            let mut former = std::mem::take(&mut self.attempts);
            let own = books.pending.iter().filter(|pending| pending.own.is_some());
            self.attempts = own
                .map(|pending| (pending.txid, former.remove(&pending.txid).unwrap_or_default()))
                .collect();
        }
        if self.attempts.is_empty() {
            return Ok(());
        }
        let relaying: Vec<_> = peers
            .iter()
            .filter(|peer| peer.version.relays)
            .map(|peer| (peer.id, peer.witness))
            .collect();
        let mut accepted = Vec::new();
        let mut probes: BTreeMap<PeerId, Vec<Txid>> = BTreeMap::new();
        // In the order in which they were made, so that parents go first.
        for pending in &books.pending {
            let (Some(transaction), Some(attempt)) =
                (&pending.own, self.attempts.get_mut(&pending.txid))
            else {
                continue;
            };
            attempt.told.retain(|id, _| peers.get(*id).is_some());
            if relaying.is_empty() {
                continue;
            }
            let waited = now.uptime - *attempt.started.get_or_insert(now.uptime);
            let is_overdue = waited >= RELAY_PATIENCE;
            let untold = relaying.iter().rfind(|(id, _)| !attempt.told.contains_key(id));
            let checker = untold.filter(|(_, witness)| {
                let may_keep_waiting = !is_overdue || *witness != Witness::Trusted;
                !pending.is_accepted && relaying.len() > 1 && may_keep_waiting
            });
            let is_credible = |&&(id, witness): &&(PeerId, Witness)| match checker {
                Some(checker) => id == checker.0 || is_overdue && witness == Witness::Trusted,
                None => true,
            };
            let judges: Vec<_> = relaying.iter().filter(is_credible).map(|judge| judge.0).collect();

            let repeat = if pending.is_accepted { REPEAT_ACCEPTED } else { REPEAT_UNACCEPTED };
            for peer in peers.iter_mut().filter(|peer| {
                peer.version.relays && checker.is_none_or(|checker| checker.0 != peer.id)
            }) {
                match attempt.told.get_mut(&peer.id) {
                    Some(telling) if telling.request == Delivery::Asked => {
                        telling.request = Delivery::Sent;
                        peer.send(Outgoing::Transaction(transaction.clone()));
                    }
                    Some(telling) if now.uptime < telling.at + repeat => {}
                    _ => {
                        attempt.told.insert(
                            peer.id,
                            Telling { at: now.uptime, request: Delivery::NotAsked },
                        );
                        peer.send(Outgoing::Announce(vec![pending.txid]));
                    }
                }
            }

            let echoes = std::mem::take(&mut attempt.echoes);
            if pending.is_accepted {
                continue;
            }
            if judges.iter().any(|judge| echoes.contains(judge)) {
                accepted.push(pending.txid);
            } else if now.uptime >= attempt.probe_due {
                attempt.probe_due = now.uptime
                    + if waited < REPEAT_UNACCEPTED { PROBE_INTERVAL } else { SLOW_PROBE_INTERVAL };
                judges
                    .into_iter()
                    .for_each(|judge| probes.entry(judge).or_default().push(pending.txid));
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
}
