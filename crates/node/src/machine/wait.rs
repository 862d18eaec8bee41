//! Whether the machine is synced, and if not, why.

use std::time::Duration;

use bitcoin::Network;
use bitcoin::p2p::ServiceFlags;
use bloomlight_chain::{BlockId, Standing};

use super::peer::{Peer, Witness};
use super::{Machine, Now};
use crate::ScanMode;

/// How long a peer may leave a request unanswered before its tip counts for nothing.
const SILENCE_LIMIT: Duration = Duration::from_secs(10);

/// What stands between us and being synced.
#[derive(Debug, thiserror::Error)]
pub(super) enum Wait {
    #[error("connecting to peers")]
    Peers,
    #[error("fetching headers")]
    Headers,
    #[error("scanning blocks")]
    Scanning,
    #[error(
        "waiting for a second, independent peer, since one that is not trusted could leave out a payment; name your own node with --peer, without --cross-check, to trust it alone"
    )]
    SecondPeer,
    #[error(
        "the peers are at height {height}, below the checkpoint at {checkpoint}: they are still syncing; wait for them, or name another node"
    )]
    BelowCheckpoint { height: u32, checkpoint: u32 },
    #[error(
        "the peers are at height {height}, below our {ours}: they are still syncing, or their chain was wiped; wait for them, or run `rescan --reset` to follow them"
    )]
    Behind { height: u32, ours: u32 },
    #[error(
        "every peer follows a weaker fork, which leaves our chain after height {fork_height} and ends at {height}; if their chain was wiped or reset, run `rescan --reset` to follow it"
    )]
    WeakerFork { fork_height: u32, height: u32 },
    #[error("the peers say that they are still syncing; wait for them, or check their -maxtipage")]
    PeersSyncing,
    #[error(
        "the newest block is {hours} hours old, so the tip is stale: the peers are still syncing or cut off, or this computer's clock is ahead"
    )]
    StaleTip { hours: u64 },
    #[error("blocks {first} to {last} are missing, because the peers are pruned (-prune); new payments are still reported. Name a node that has them, or remove the watch and add it with --since {}", last + 1)]
    Pruned { first: u32, last: u32 },
    #[error(
        "the peers' compact filters do not reach block {0} yet; wait for their -blockfilterindex, or allow Bloom filters"
    )]
    FilterIndex(u32),
    #[error("the peers have stopped answering")]
    Silence,
    #[error(
        "wallet.sqlite was deleted or replaced while in use, so nothing is being saved; stop this process, and restore the file from a backup"
    )]
    StoreGone,
}

impl Wait {
    /// Whether the peers that we have can end it by themselves, soon.
    pub(super) fn is_work(&self) -> bool {
        matches!(self, Self::Headers | Self::Scanning | Self::FilterIndex(_) | Self::Silence)
    }
}

impl Machine {
    pub(super) fn wait_reason(&self, now: Now) -> Option<Wait> {
        let tip = match self.reached_tip() {
            Ok(tip) => tip,
            Err(wait) => return Some(wait),
        };
        if self.syncer.scanned_height() != Some(tip.height) {
            return Some(self.why_unscanned(tip.height));
        }
        self.doubt_about_tip(now)
    }

    /// The network's tip, if we know it, however far the scans have come.
    pub(super) fn agreed_tip(&self, now: Now) -> Result<BlockId, Wait> {
        let tip = self.reached_tip()?;
        self.doubt_about_tip(now).map_or(Ok(tip), Err)
    }

    /// The peers that have our tip.
    fn level_peers(&self) -> impl Iterator<Item = &Peer> {
        self.peers
            .iter()
            .filter(|peer| self.chain.standing(&peer.headers.follower) == Standing::Level)
    }

    /// The end of the peers' headers, if we have reached it and the ledger rests on them.
    fn reached_tip(&self) -> Result<BlockId, Wait> {
        if self.is_store_gone {
            return Err(Wait::StoreGone);
        }
        if self.peers.is_empty() {
            return Err(Wait::Peers);
        }
        if self.peers.iter().any(|peer| peer.headers.is_unfinished(self.config.has_strangers())) {
            return Err(if self.scanner.is_busy() { Wait::Scanning } else { Wait::Headers });
        }
        let Some(tip) = self.chain.tip().filter(|_| self.level_peers().next().is_some()) else {
            return Err(self.why_nobody_is_level());
        };
        if !self.headers.has_ended() {
            let is_agreed = Witness::suffice(self.level_peers().map(|peer| peer.witness));
            let is_unknown =
                |peer: &Peer| self.chain.standing(&peer.headers.follower) == Standing::Unknown;
            let is_unsure = self.peers.iter().any(is_unknown);
            return Err(if is_agreed || is_unsure { Wait::Headers } else { Wait::SecondPeer });
        }
        if !self.syncer.is_on_chain() {
            let ours = self.syncer.ledger_height();
            return Err(if tip.height < ours {
                Wait::Behind { height: tip.height, ours }
            } else {
                Wait::Headers
            });
        }
        Ok(tip)
    }

    /// Why the network may be further on than that.
    fn doubt_about_tip(&self, now: Now) -> Option<Wait> {
        if let Some(age) = self.headers.staleness(&self.chain, now) {
            return Some(Wait::StaleTip { hours: age.as_secs() / 3_600 });
        }
        // On regtest a node says this whenever nobody has mined for a day.
        let is_public = self.chain.params().network() != Network::Regtest;
        if is_public && self.level_peers().all(Peer::is_syncing) {
            return Some(Wait::PeersSyncing);
        }
        if !Witness::suffice(self.level_peers().map(|peer| peer.witness)) {
            return Some(Wait::SecondPeer);
        }
        let answering = self.level_peers().filter(|peer| peer.silence(now) < SILENCE_LIMIT);
        (!Witness::suffice(answering.map(|peer| peer.witness))).then_some(Wait::Silence)
    }

    fn why_nobody_is_level(&self) -> Wait {
        let checkpoint = self.chain.params().last_checkpoint().height;
        let ours = self.chain.tip().map_or(checkpoint, |tip| tip.height);
        let explain = |peer: &Peer| match self.chain.standing(&peer.headers.follower) {
            _ if peer.headers.is_being_asked() => (u32::MAX, Wait::Headers),
            Standing::Behind { height } if height < checkpoint => {
                (height, Wait::BelowCheckpoint { height, checkpoint })
            }
            Standing::Behind { height } => (height, Wait::Behind { height, ours }),
            Standing::WeakerFork { fork_height, height } => {
                (height, Wait::WeakerFork { fork_height, height })
            }
            Standing::Unknown | Standing::Level => (u32::MAX, Wait::Headers),
        };
        self.peers
            .iter()
            .map(explain)
            .max_by_key(|(height, _)| *height)
            .map_or(Wait::Peers, |(_, wait)| wait)
    }

    fn why_unscanned(&self, tip_height: u32) -> Wait {
        if let Some(frontier) = self.scanner.frontier() {
            let offer = |service| {
                self.peers.suffice(|peer| {
                    peer.offers(service) && peer.holds(&self.chain).contains(&frontier)
                })
            };
            let has_bloom = self.config.scan != ScanMode::Compact && offer(ServiceFlags::BLOOM);
            return match self.peers.iter().all(|peer| peer.awaited().next().is_none()) {
                true if !has_bloom && !offer(ServiceFlags::COMPACT_FILTERS) => Wait::SecondPeer,
                true if !has_bloom => Wait::FilterIndex(frontier),
                _ => Wait::Scanning,
            };
        }
        let front = self.syncer.scans().last().and_then(|scan| scan.progress.height());
        let floor = self.peers.lowest_held(&self.chain);
        let is_rest_done = front == Some(tip_height) && self.syncer.lacks_only_pruned(floor);
        match (self.syncer.scanned_height(), floor) {
            (Some(height), Some(floor)) if height + 1 < floor && is_rest_done => {
                Wait::Pruned { first: height + 1, last: floor - 1 }
            }
            _ => Wait::Scanning,
        }
    }
}
