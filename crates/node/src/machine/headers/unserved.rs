//! Leaving a branch whose headers have the most work, but whose blocks nobody serves.

use std::time::Duration;

use bloomlight_chain::{BlockId, Chain, Standing};

use crate::Error;
use crate::machine::{Now, Peer, PeerChains, Peers, Trust};

/// How long a branch may go without anybody serving its blocks.
const UNSERVED_LIMIT: Duration = Duration::from_secs(20);
/// When a branch that was set aside gets another chance: soon if our chain has no following.
const RECONSIDER_SOON: Duration = Duration::from_secs(60);
const RECONSIDER_LATE: Duration = Duration::from_secs(10 * 60);

#[derive(Default)]
pub(super) struct Unserved {
    /// The block that the scan is waiting for, and since when.
    awaited: Option<(u32, Duration)>,
    set_aside_at: Option<Duration>,
}

impl Unserved {
    /// Notes the block that the scan is waiting for, and returns its height if that has taken too long.
    pub(super) fn overdue(&mut self, awaited: Option<u32>, now: Now) -> Option<u32> {
        let known = self.awaited.filter(|&(height, _)| Some(height) == awaited);
        self.awaited = known.or(awaited.map(|height| (height, now.uptime)));
        let (height, since) = self.awaited?;
        (now.uptime >= since + UNSERVED_LIMIT).then_some(height)
    }

    /// Leaves the branch of the overdue block at `height` for one that enough peers follow, and
    /// returns whether it did. `fetch_whole` is tried first, and says whether that is a new attempt.
    pub(super) fn set_aside(
        &mut self,
        height: u32,
        fetch_whole: impl FnOnce(u32) -> bool,
        peers: &Peers,
        chains: &PeerChains,
        chain: &mut Chain,
        now: Now,
    ) -> Result<bool, Error> {
        let shown = |peer: &Peer| chains[peer.id].height();
        let dissents = |peer: &Peer| {
            shown(peer) < height && !peer.is_syncing() && chains[peer.id].has_answered
        };
        let vouches = |peer: &Peer| peer.trust == Trust::Trusted && shown(peer) >= height;
        if peers.iter().any(vouches) || !peers.suffice(dissents) {
            return Ok(false);
        }
        // One peer can prove a whole block, so dissenters alone never turn us from a branch that is served.
        if peers.iter().any(|peer| chains[peer.id].held.contains(&height)) && fetch_whole(height) {
            self.awaited = Some((height, now.uptime));
            return Ok(false);
        }
        let dissenters = || peers.iter().filter(|peer| dissents(peer));
        // A pruned or merely lagging set of peers must not cost us blocks that the ledger has scanned.
        let has_rival = dissenters()
            .any(|peer| matches!(chains[peer.id].standing, Standing::WeakerFork { .. }));
        let fork = dissenters().map(shown).max().filter(|_| has_rival);
        let height = fork.map_or(height, |fork| fork + 1);
        let Some(hash) = chain.hash_at(height)? else { return Ok(false) };
        tracing::warn!("setting aside block {height}, since too few peers serve its branch");
        chain.set_aside(BlockId { height, hash })?;
        (self.set_aside_at, self.awaited) = (Some(now.uptime), None);
        Ok(true)
    }

    /// Whether what was set aside gets another chance now. `is_followed` is about our present chain.
    pub(super) fn take_retrial(&mut self, is_followed: impl FnOnce() -> bool, now: Now) -> bool {
        let delay = || if is_followed() { RECONSIDER_LATE } else { RECONSIDER_SOON };
        self.set_aside_at.take_if(|since| now.uptime >= *since + delay()).is_some()
    }
}
