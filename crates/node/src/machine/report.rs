//! The machine's state as a [`Status`], for people and programs.

use std::time::Duration;

use bitcoin::p2p::ServiceFlags;
use bloomlight_chain::Standing;
use bloomlight_wallet::ScannedScripts;

use super::{Dialer, Fees, Peer, Relay, SyncCheck, Tickets};
use crate::{Config, PeerStatus, Status, WaitReason};

/// How long after one peer a new block may reach the second.
const PROPAGATION: Duration = Duration::from_secs(3);

/// A look at everything that a status tells of.
pub(super) struct Report<'a> {
    pub(super) check: SyncCheck<'a>,
    pub(super) config: &'a Config,
    pub(super) dialer: &'a Dialer,
    pub(super) relay: &'a Relay,
    pub(super) fees: &'a Fees,
    pub(super) tickets: &'a Tickets,
    pub(super) mempool_read: &'a ScannedScripts,
    pub(super) hears_since: Option<u64>,
    pub(super) is_synced: bool,
    pub(super) steps: u64,
    pub(super) last_worked: Duration,
}

impl Report<'_> {
    pub(super) fn status(&self) -> Status {
        let Self { config, relay, .. } = *self;
        let SyncCheck { chain, syncer, peers, headers, scanner, now, .. } = self.check;
        let (waiting, wait_reason) = self.check.wait().map(|it| self.explain(it)).unzip();
        let has_network_tip = self.check.agreed_tip().is_some();
        let lowest_scan = syncer.scans().first().map(|scan| scanner.covered_by(scan).unwrap_or(0));
        let (served, at_tip, request_start) = self.tickets.milestones();
        Status {
            scanned_height: lowest_scan.or(syncer.scanned_height()).unwrap_or(0),
            synced: self.is_synced,
            has_network_tip,
            hears_since: self.hears_since.filter(|_| has_network_tip && syncer.is_at_tip(chain)),
            peers: peers.iter().count(),
            peer_details: peers.iter().map(|it| self.connected(it)).chain(self.absent()).collect(),
            waiting,
            wait_reason,
            stuck: wait_reason.is_some_and(|reason| self.is_stuck(reason)),
            can_verify_broadcast: peers.iter().any(Peer::shows_transactions),
            mempool_awaited_since: relay.awaited_since(peers, now),
            mempool_unread: relay.is_unread(peers),
            mempool_read: self.mempool_read.clone(),
            mempool_backlog: relay.has_backlog(peers, now),
            progress: headers.progress() + scanner.progress() + self.steps,
            target_height: headers.target_height(peers, chain),
            running: true,
            updated_at: now.unix,
            last_event: syncer.last_event_id(),
            observed_fp_rate: scanner.observed_false_positive_rate(),
            fee_floor_sat_per_kvb: peers.iter().filter_map(Peer::fee_floor).min(),
            fee_estimate: self.fees.estimate(),
            served,
            request_start,
            at_tip,
            pending_quota_full: relay.is_full(),
            scan: config.scan,
            cross_check: config.cross_check,
            proxy: config.proxy.as_ref().map(ToString::to_string),
            ..Status::at(chain.params().network(), chain.tip().unwrap_or(chain.params().genesis()))
        }
    }

    /// Puts `reason` in words. Where peers are lacking, it adds what the dialer knows of the cause.
    fn explain(&self, reason: WaitReason) -> (String, WaitReason) {
        let faults = self.dialer.faults(self.check.peers).join("; ");
        let reason = match reason {
            WaitReason::Peers if !faults.is_empty() => return (faults, reason),
            WaitReason::SecondPeer if !faults.is_empty() => {
                return (format!("{reason}; {faults}"), reason);
            }
            WaitReason::Peers if !self.dialer.is_exhausted(self.check.peers) => reason,
            WaitReason::Peers if self.config.discover => WaitReason::NoPeerFound,
            WaitReason::Peers => WaitReason::NobodyToDial,
            _ => reason,
        };
        (reason.to_string(), reason)
    }

    fn is_stuck(&self, reason: WaitReason) -> bool {
        let SyncCheck { peers, scanner, now, .. } = self.check;
        let may_pass = reason.is_work()
            || reason == WaitReason::SecondPeer && now.uptime < self.last_worked + PROPAGATION;
        !may_pass && self.dialer.is_exhausted(peers) && !scanner.has_progress()
    }

    fn connected(&self, peer: &Peer) -> PeerStatus {
        let chain = &self.check.peer_chains[peer.id];
        let standing = match chain.standing {
            Standing::Unknown => "sending headers",
            Standing::Level => "at our tip",
            Standing::Behind { .. } => "behind",
            Standing::WeakerFork { .. } if chain.is_tied => "at a rival tip",
            Standing::WeakerFork { .. } => "on a weaker fork",
        };
        let remarks = [
            (true, standing),
            (chain.held.start > 0, "pruned"),
            (peer.is_syncing(), "relays nothing while it thinks that it is syncing (-maxtipage)"),
            (!peer.version.relays, "blocks only"),
            (!peer.offers(ServiceFlags::BLOOM), "no Bloom filters, so no unconfirmed payments"),
        ];
        let remarks = remarks.into_iter().filter_map(|(is_so, remark)| is_so.then_some(remark));
        PeerStatus {
            address: peer.address.to_string(),
            state: Vec::from_iter(remarks).join(", "),
            user_agent: peer.version.user_agent.clone(),
            height: chain.height(),
            encrypted: peer.version.encrypted,
            named: peer.is_named,
        }
    }

    /// The named peers that are not connected.
    fn absent(&self) -> impl Iterator<Item = PeerStatus> {
        self.dialer.absent(self.check.peers).map(|(address, fault)| PeerStatus {
            address: address.to_string(),
            state: fault.map_or("connecting".into(), |fault| format!("not connected: {fault}")),
            named: true,
            ..PeerStatus::default()
        })
    }
}
