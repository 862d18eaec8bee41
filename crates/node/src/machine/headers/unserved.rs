//! Leaving a branch whose headers have the most work, but whose blocks nobody serves.

use std::time::Duration;

use bloomlight_chain::{BlockId, Chain, Standing};

use super::Headers;
use crate::Error;
use crate::machine::Now;
use crate::machine::peer::{Peer, Peers, Witness};
use crate::machine::scanner::Scanner;

/// How long a branch may go without anybody serving its blocks.
const UNSERVED_LIMIT: Duration = Duration::from_secs(20);
/// When a branch that was set aside gets another chance: soon if our chain has no following.
const RECONSIDER_SOON: Duration = Duration::from_secs(60);
const RECONSIDER_LATE: Duration = Duration::from_secs(10 * 60);

impl Headers {
    /// Leaves a branch whose next block to scan nobody serves, for one that enough peers follow.
    pub(in crate::machine) fn set_aside_if_unserved(
        &mut self,
        scanner: &mut Scanner,
        peers: &mut Peers,
        chain: &mut Chain,
        now: Now,
    ) -> Result<(), Error> {
        let waiting_since = |height| {
            self.unserved.filter(|(known, _)| *known == height).unwrap_or((height, now.uptime))
        };
        self.unserved = scanner.frontier().map(waiting_since);
        let Some((height, _)) =
            self.unserved.filter(|(_, since)| now.uptime >= *since + UNSERVED_LIMIT)
        else {
            return Ok(());
        };
        let shared = |peer: &Peer| chain.shared_height(&peer.headers.follower);
        let dissenters: Vec<_> = peers
            .iter()
            .filter(|peer| shared(peer) < height && !peer.is_syncing() && peer.headers.has_answered)
            .collect();
        let is_vouched_for =
            peers.iter().any(|peer| peer.witness == Witness::Trusted && shared(peer) >= height);
        if !self.has_strangers
            || is_vouched_for
            || !Witness::suffice(dissenters.iter().map(|peer| peer.witness))
        {
            return Ok(());
        }
        // One peer can prove a whole block, so dissenters alone never turn us from a branch that is served.
        let is_held = peers.iter().any(|peer| peer.holds(chain).contains(&height));
        if is_held && scanner.doubt(height) {
            self.unserved = Some((height, now.uptime));
            return Ok(());
        }
        let first = dissenters.iter().map(|peer| shared(peer)).max().unwrap_or(height - 1) + 1;
        // A pruned or merely lagging set of peers must not cost us blocks that the ledger has scanned.
        let has_rival = |peer: &&Peer| {
            matches!(chain.standing(&peer.headers.follower), Standing::WeakerFork { .. })
        };
        let first = if dissenters.iter().any(has_rival) { first } else { height };
        if let Some(hash) = chain.hash_at(first)? {
            tracing::warn!("setting aside block {first}, since too few peers serve its branch");
            chain.set_aside(BlockId { height: first, hash })?;
            (self.is_reorged, self.set_aside_at, self.unserved) = (true, Some(now.uptime), None);
            peers.iter_mut().for_each(|peer| peer.headers.is_wanted = true);
        }
        Ok(())
    }

    pub(super) fn reconsider(&mut self, peers: &mut Peers, chain: &mut Chain, now: Now) {
        let Some(since) = self.set_aside_at else { return };
        let is_followed =
            peers.suffice(|peer| chain.standing(&peer.headers.follower) == Standing::Level);
        let delay = if is_followed { RECONSIDER_LATE } else { RECONSIDER_SOON };
        if now.uptime >= since + delay {
            self.set_aside_at = None;
            chain.reconsider();
            peers.iter_mut().for_each(|peer| peer.headers.is_wanted = true);
        }
    }
}
