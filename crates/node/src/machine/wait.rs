//! Whether the machine is synced, and if not, why.

use std::time::Duration;

use bitcoin::Network;
use bitcoin::p2p::ServiceFlags;
use bloomlight_chain::{BlockId, Chain, Standing};
use bloomlight_wallet::Syncer;

use super::{Headers, Now, Peer, PeerChains, Peers, Scanner, lowest_held};
use crate::WaitReason;

/// How long a peer may leave a request unanswered before its tip counts for nothing.
const SILENCE_LIMIT: Duration = Duration::from_secs(10);

/// A look at everything that decides whether we are synced.
pub(super) struct SyncCheck<'a> {
    pub(super) chain: &'a Chain,
    pub(super) syncer: &'a Syncer,
    pub(super) peers: &'a Peers,
    pub(super) peer_chains: PeerChains,
    pub(super) headers: &'a Headers,
    pub(super) scanner: &'a Scanner,
    pub(super) is_store_gone: bool,
    pub(super) now: Now,
}

impl SyncCheck<'_> {
    /// Why we are not synced, unless we are.
    pub(super) fn wait(&self) -> Option<WaitReason> {
        match self.reached_tip() {
            Err(wait) => Some(wait),
            Ok(tip) if self.syncer.scanned_height() == Some(tip.height) => self.doubt_about_tip(),
            Ok(tip) => Some(self.why_unscanned(tip.height)),
        }
    }

    /// The network's tip, if we know it, however far the scans have come.
    pub(super) fn agreed_tip(&self) -> Option<BlockId> {
        self.reached_tip().ok().filter(|_| self.doubt_about_tip().is_none())
    }

    fn standing(&self, peer: &Peer) -> Standing {
        self.peer_chains[peer.id].standing
    }

    fn has_our_tip(&self, peer: &Peer) -> bool {
        self.standing(peer) == Standing::Level
    }

    /// The end of the peers' headers, if we have reached it and the ledger rests on them.
    fn reached_tip(&self) -> Result<BlockId, WaitReason> {
        if self.is_store_gone {
            return Err(WaitReason::StoreGone);
        }
        if self.peers.iter().any(|peer| self.peer_chains[peer.id].is_unfinished) {
            return Err(if self.scanner.is_busy() {
                WaitReason::Scanning
            } else {
                WaitReason::Headers
            });
        }
        let is_shown = self.peers.iter().any(|peer| self.has_our_tip(peer));
        let tip =
            self.chain.tip().filter(|_| is_shown).ok_or_else(|| self.why_nobody_has_our_tip())?;
        if !self.headers.has_ended() {
            let is_agreed = self.peers.suffice(|peer| self.peer_chains[peer.id].is_abreast());
            let is_unsure = self.peers.iter().any(|peer| self.standing(peer) == Standing::Unknown);
            return Err(if is_agreed || is_unsure {
                WaitReason::Headers
            } else {
                WaitReason::SecondPeer
            });
        }
        match self.syncer.ledger_height() {
            _ if self.syncer.is_on_chain() => Ok(tip),
            ours if tip.height < ours => Err(WaitReason::Behind { height: tip.height, ours }),
            _ => Err(WaitReason::Headers),
        }
    }

    /// Why the network may be further on than that.
    fn doubt_about_tip(&self) -> Option<WaitReason> {
        if let Some(age) = self.headers.staleness(self.chain, self.now) {
            return Some(WaitReason::StaleTip { hours: age.as_secs() / 3_600 });
        }
        // On regtest a node says this whenever nobody has mined for a day.
        let is_public = self.chain.params().network() != Network::Regtest;
        if is_public && self.peers.iter().filter(|it| self.has_our_tip(it)).all(Peer::is_syncing) {
            return Some(WaitReason::PeersSyncing);
        }
        let is_abreast = |peer: &Peer| self.peer_chains[peer.id].is_abreast();
        if !self.peers.suffice(is_abreast) {
            return Some(WaitReason::SecondPeer);
        }
        let answers = |peer: &Peer| is_abreast(peer) && peer.silence(self.now) < SILENCE_LIMIT;
        (!self.peers.suffice(answers)).then_some(WaitReason::Silence)
    }

    /// Explains the peer that is furthest on, if there is any.
    fn why_nobody_has_our_tip(&self) -> WaitReason {
        let checkpoint = self.chain.params().last_checkpoint().height;
        let ours = self.chain.tip().map_or(checkpoint, |tip| tip.height);
        let explain = |peer: &Peer| match self.standing(peer) {
            _ if self.peer_chains[peer.id].is_being_asked => (u32::MAX, WaitReason::Headers),
            Standing::Behind { height } if height < checkpoint => {
                (height, WaitReason::BelowCheckpoint { height, checkpoint })
            }
            Standing::Behind { height } => (height, WaitReason::Behind { height, ours }),
            Standing::WeakerFork { fork_height, height } => {
                (height, WaitReason::WeakerFork { fork_height, height })
            }
            Standing::Unknown | Standing::Level => (u32::MAX, WaitReason::Headers),
        };
        let furthest = self.peers.iter().map(explain).max_by_key(|(height, _)| *height);
        furthest.map_or(WaitReason::Peers, |(_, wait)| wait)
    }

    fn why_unscanned(&self, tip_height: u32) -> WaitReason {
        if let Some(awaited) = self.scanner.awaited() {
            let holds = |peer: &Peer| self.peer_chains[peer.id].held.contains(&awaited);
            let has_bloom = self.peers.suffice(|peer| peer.uses_bloom && holds(peer));
            let has_compact = self
                .peers
                .suffice(|peer| peer.offers(ServiceFlags::COMPACT_FILTERS) && holds(peer));
            return match has_bloom || !self.peers.iter().all(Peer::is_idle) {
                true => WaitReason::Scanning,
                false if has_compact => WaitReason::FilterIndex(awaited),
                false => WaitReason::SecondPeer,
            };
        }
        let highest = self.syncer.scans().last().and_then(|scan| scan.progress.height());
        let floor = lowest_held(self.peers, &self.peer_chains);
        let is_rest_done = highest == Some(tip_height) && self.syncer.lacks_only_pruned(floor);
        match (self.syncer.scanned_height(), floor) {
            (Some(height), Some(floor)) if height + 1 < floor && is_rest_done => {
                WaitReason::Pruned { first: height + 1, last: floor - 1 }
            }
            _ => WaitReason::Scanning,
        }
    }
}
