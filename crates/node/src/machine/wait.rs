//! Whether the machine is synced, and if not, why.

use std::time::Duration;

use bitcoin::Network;
use bitcoin::p2p::ServiceFlags;
use bloomlight_chain::{BlockId, Chain, Standing};
use bloomlight_wallet::Syncer;

use super::{Headers, Now, Peer, PeerChains, Peers, Scanner, lowest_held};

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

    /// The reason in words, with the `faults` of the named peers where those are the cause.
    pub(super) fn describe(
        &self,
        faults: &[String],
        is_exhausted: bool,
        discovers: bool,
    ) -> String {
        match self {
            Self::Peers if !faults.is_empty() => faults.join("; "),
            Self::SecondPeer if !faults.is_empty() => format!("{self}; {}", faults.join("; ")),
            Self::Peers if is_exhausted && discovers => {
                "no usable peer was found through the DNS seeds; check the connection, or name a node with --peer".into()
            }
            Self::Peers if is_exhausted => "no peer is named, and discovery is off".into(),
            _ => self.to_string(),
        }
    }
}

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
    pub(super) fn wait(&self) -> Option<Wait> {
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
    fn reached_tip(&self) -> Result<BlockId, Wait> {
        if self.is_store_gone {
            return Err(Wait::StoreGone);
        }
        if self.peers.iter().any(|peer| self.peer_chains[peer.id].is_unfinished) {
            return Err(if self.scanner.is_busy() { Wait::Scanning } else { Wait::Headers });
        }
        let is_shown = self.peers.iter().any(|peer| self.has_our_tip(peer));
        let tip =
            self.chain.tip().filter(|_| is_shown).ok_or_else(|| self.why_nobody_has_our_tip())?;
        if !self.headers.has_ended() {
            let is_agreed = self.peers.suffice(|peer| self.peer_chains[peer.id].is_abreast());
            let is_unsure = self.peers.iter().any(|peer| self.standing(peer) == Standing::Unknown);
            return Err(if is_agreed || is_unsure { Wait::Headers } else { Wait::SecondPeer });
        }
        match self.syncer.ledger_height() {
            _ if self.syncer.is_on_chain() => Ok(tip),
            ours if tip.height < ours => Err(Wait::Behind { height: tip.height, ours }),
            _ => Err(Wait::Headers),
        }
    }

    /// Why the network may be further on than that.
    fn doubt_about_tip(&self) -> Option<Wait> {
        if let Some(age) = self.headers.staleness(self.chain, self.now) {
            return Some(Wait::StaleTip { hours: age.as_secs() / 3_600 });
        }
        // On regtest a node says this whenever nobody has mined for a day.
        let is_public = self.chain.params().network() != Network::Regtest;
        if is_public && self.peers.iter().filter(|it| self.has_our_tip(it)).all(Peer::is_syncing) {
            return Some(Wait::PeersSyncing);
        }
        let is_abreast = |peer: &Peer| self.peer_chains[peer.id].is_abreast();
        if !self.peers.suffice(is_abreast) {
            return Some(Wait::SecondPeer);
        }
        let answers = |peer: &Peer| is_abreast(peer) && peer.silence(self.now) < SILENCE_LIMIT;
        (!self.peers.suffice(answers)).then_some(Wait::Silence)
    }

    /// Explains the peer that is furthest on, if there is any.
    fn why_nobody_has_our_tip(&self) -> Wait {
        let checkpoint = self.chain.params().last_checkpoint().height;
        let ours = self.chain.tip().map_or(checkpoint, |tip| tip.height);
        let explain = |peer: &Peer| match self.standing(peer) {
            _ if self.peer_chains[peer.id].is_being_asked => (u32::MAX, Wait::Headers),
            Standing::Behind { height } if height < checkpoint => {
                (height, Wait::BelowCheckpoint { height, checkpoint })
            }
            Standing::Behind { height } => (height, Wait::Behind { height, ours }),
            Standing::WeakerFork { fork_height, height } => {
                (height, Wait::WeakerFork { fork_height, height })
            }
            Standing::Unknown | Standing::Level => (u32::MAX, Wait::Headers),
        };
        let furthest = self.peers.iter().map(explain).max_by_key(|(height, _)| *height);
        furthest.map_or(Wait::Peers, |(_, wait)| wait)
    }

    fn why_unscanned(&self, tip_height: u32) -> Wait {
        if let Some(awaited) = self.scanner.awaited() {
            let holds = |peer: &Peer| self.peer_chains[peer.id].held.contains(&awaited);
            let has_bloom = self.peers.suffice(|peer| peer.uses_bloom && holds(peer));
            let has_compact = self
                .peers
                .suffice(|peer| peer.offers(ServiceFlags::COMPACT_FILTERS) && holds(peer));
            return match has_bloom || !self.peers.iter().all(Peer::is_idle) {
                true => Wait::Scanning,
                false if has_compact => Wait::FilterIndex(awaited),
                false => Wait::SecondPeer,
            };
        }
        let highest = self.syncer.scans().last().and_then(|scan| scan.progress.height());
        let floor = lowest_held(self.peers, &self.peer_chains);
        let is_rest_done = highest == Some(tip_height) && self.syncer.lacks_only_pruned(floor);
        match (self.syncer.scanned_height(), floor) {
            (Some(height), Some(floor)) if height + 1 < floor && is_rest_done => {
                Wait::Pruned { first: height + 1, last: floor - 1 }
            }
            _ => Wait::Scanning,
        }
    }
}
