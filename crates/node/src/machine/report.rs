//! Saying where the machine stands, to people and programs.

use std::time::Duration;

use bitcoin::p2p::ServiceFlags;
use bloomlight_chain::Standing;

use super::broadcast::shows_transactions;
use super::peer::Peer;
use super::tickets::Tickets;
use super::wait::Wait;
use super::{Machine, Now};
use crate::{PeerStatus, Status};

/// How long after one peer a new block may reach the second.
const PROPAGATION: Duration = Duration::from_secs(3);

impl Machine {
    /// Whether the ledger is complete up to the peers' tip, as of the last [`Self::advance`].
    pub fn is_synced(&self) -> bool {
        self.is_synced
    }

    /// Whether `known` is out of date in something that callers wait for.
    pub(crate) fn has_passed_milestone(&self, known: &Status) -> bool {
        let Tickets { served, at_tip, start, .. } = self.tickets;
        (self.is_synced, served, at_tip, start)
            != (known.synced, known.served, known.at_tip, known.request_start)
    }

    /// The height of the tip, or what the peers claim while their headers are still coming.
    pub(super) fn target_height(&self) -> u32 {
        let mut claims: Vec<_> = self.peers.iter().map(|peer| peer.version.height).collect();
        claims.sort_unstable();
        let claimed =
            claims.get(claims.len().saturating_sub(1) / 2).filter(|_| !self.headers.has_ended());
        claimed.copied().max(self.chain.tip().map(|tip| tip.height)).unwrap_or(0)
    }

    /// The machine's state, for people and programs.
    pub fn status(&self, now: Now) -> Status {
        let wait = self.wait_reason(now);
        let tip = self.chain.tip().unwrap_or(self.chain.params().genesis());
        let is_exhausted = self.connections.is_exhausted(&self.peers);
        let has_given_up = |wait: &Wait| {
            let may_pass =
                matches!(wait, Wait::SecondPeer) && now.uptime < self.last_worked + PROPAGATION;
            !wait.is_work() && !may_pass && is_exhausted && !self.scanner.has_progress()
        };
        let lowest_scan =
            self.syncer.scans().first().map(|scan| self.scanner.covered_by(scan).unwrap_or(0));
        Status {
            scanned_height: lowest_scan.or(self.syncer.scanned_height()).unwrap_or(0),
            synced: self.is_synced,
            peers: self.peers.iter().count(),
            peer_details: self.peer_details(),
            stuck: wait.as_ref().is_some_and(has_given_up),
            peers_lack_our_chain: matches!(
                wait,
                Some(Wait::Behind { .. } | Wait::WeakerFork { .. } | Wait::BelowCheckpoint { .. })
            ),
            can_verify_broadcast: self.peers.iter().any(shows_transactions),
            mempool_awaited_since: self.mempool.awaited_since(&self.peers, now),
            waiting: wait.map(|wait| self.describe(&wait, is_exhausted)),
            progress: self.headers.progress + self.scanner.progress,
            target_height: self.target_height(),
            running: true,
            updated_at: now.unix,
            observed_fp_rate: self.scanner.observed_false_positive_rate(),
            fee_floor_sat_per_kvb: self.peers.iter().filter_map(Peer::fee_floor).min(),
            fee_estimate: self.fees.estimate.clone(),
            served: self.tickets.served,
            request_start: self.tickets.start,
            at_tip: self.tickets.at_tip,
            pending_quota_full: self.mempool.is_full(),
            scan: self.config.scan.to_string(),
            cross_check: self.config.cross_check,
            proxy: self.config.proxy.as_ref().map(ToString::to_string),
            ..Status::at(self.chain.params().network(), tip)
        }
    }

    /// The reason in words, with what went wrong with the named peers where that is the cause.
    fn describe(&self, wait: &Wait, is_exhausted: bool) -> String {
        let proxy = self.connections.proxy_fault.iter().map(ToString::to_string);
        let faults: Vec<_> = self
            .absent_named()
            .filter_map(|(address, fault)| Some(format!("peer {address}: {}", fault?)))
            .chain(proxy)
            .collect();
        match wait {
            Wait::Peers if !faults.is_empty() => faults.join("; "),
            Wait::SecondPeer if !faults.is_empty() => format!("{wait}; {}", faults.join("; ")),
            Wait::Peers if is_exhausted && self.connections.is_discovering() => {
                "no usable peer was found through the DNS seeds; check the connection, or name a node with --peer".into()
            }
            Wait::Peers if is_exhausted => "no peer is named, and discovery is off".into(),
            _ => wait.to_string(),
        }
    }

    fn absent_named(&self) -> impl Iterator<Item = (String, Option<String>)> {
        let absent = self
            .connections
            .named
            .iter()
            .filter(|named| self.peers.iter().all(|peer| peer.address != named.address));
        absent.map(|named| {
            (named.address.to_string(), named.last_fault.as_ref().map(ToString::to_string))
        })
    }

    fn peer_details(&self) -> Vec<PeerStatus> {
        let connected = self.peers.iter().map(|peer| {
            let held = peer.holds(&self.chain);
            let standing = match self.chain.standing(&peer.headers.follower) {
                Standing::Unknown => "sending headers",
                Standing::Level => "at our tip",
                Standing::Behind { .. } => "behind",
                Standing::WeakerFork { .. } => "on a weaker fork",
            };
            let remarks = [
                (true, standing),
                (held.start > 0, "pruned"),
                (
                    peer.is_syncing(),
                    "relays nothing while it thinks that it is syncing (-maxtipage)",
                ),
                (!peer.version.relays, "blocks only"),
                (!peer.offers(ServiceFlags::BLOOM), "no Bloom filters, so no unconfirmed payments"),
            ];
            let state: Vec<_> = remarks
                .into_iter()
                .filter_map(|(applies, remark)| applies.then_some(remark))
                .collect();
            PeerStatus {
                address: peer.address.to_string(),
                state: state.join(", "),
                user_agent: peer.version.user_agent.clone(),
                height: held.end - 1,
                encrypted: peer.version.encrypted,
                named: peer.is_named,
            }
        });
        let absent = self.absent_named().map(|(address, fault)| PeerStatus {
            address,
            state: fault.map_or("connecting".into(), |fault| format!("not connected: {fault}")),
            named: true,
            ..PeerStatus::default()
        });
        connected.chain(absent).collect()
    }
}
