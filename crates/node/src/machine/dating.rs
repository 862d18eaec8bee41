//! Finding out where the chain stood when watches were added.

use std::time::Duration;

use bloomlight_chain::BlockId;
use bloomlight_wallet::{Dating, Store, StoreError, WatchId};

use super::{Now, Peer, Peers, Trust, lower_median};

/// How soon after our start a peer must show its height for that to date a new watch.
const HEIGHT_WINDOW: Duration = Duration::from_secs(10);

pub(super) struct Dater {
    /// The watches up to this one were added before we ran.
    newest_at_start: WatchId,
    newest_undated: Option<WatchId>,
    /// The tip in the last round, if the headers had ended.
    last_tip: Option<BlockId>,
    started: Duration,
}

impl Dater {
    pub(super) fn new(store: &Store, now: Now) -> Result<Self, StoreError> {
        Ok(Self {
            newest_at_start: store.newest_watch()?,
            newest_undated: None,
            last_tip: None,
            started: now.uptime,
        })
    }

    pub(super) fn refresh(&mut self, store: &Store) -> Result<(), StoreError> {
        self.newest_undated = store.newest_undated_watch()?;
        Ok(())
    }

    /// Whether `tip` is news since the last round.
    pub(super) fn is_next(&self, tip: BlockId) -> bool {
        self.last_tip.is_some_and(|last| last != tip)
    }

    /// How to date the undated watches up to each id. `peers` are given if they can be believed,
    /// and `tip` if their headers have ended.
    pub(super) fn take_datings(
        &mut self,
        peers: Option<&Peers>,
        tip: Option<BlockId>,
        now: Now,
    ) -> Option<[(WatchId, Dating); 2]> {
        let former_tip = std::mem::replace(&mut self.last_tip, tip);
        let (peers, last) = (peers?, self.newest_undated.take()?);
        let is_starting = now.uptime < self.started + HEIGHT_WINDOW;
        let trusted = peers.iter().filter(|peer| peer.trust == Trust::Trusted && is_starting);
        let height =
            former_tip.map(|tip| tip.height).or(trusted.map(|peer| peer.version.height).min());

        // The lower median, so that no stranger alone can move a birthday back by years.
        let has_trusted = peers.iter().any(|peer| peer.trust == Trust::Trusted);
        let believed = peers.iter().filter(|peer| !has_trusted || peer.trust == Trust::Trusted);
        let by_clock = Dating::ClockLead(lower_median(believed.map(clock_lead)).unwrap_or(0));
        Some([
            (last.min(self.newest_at_start), by_clock),
            (last, height.map_or(by_clock, Dating::Height)),
        ])
    }
}

/// The seconds by which our clock was ahead of the peer's.
fn clock_lead(peer: &Peer) -> u32 {
    let lead = peer.version.time.map_or(0, |time| peer.connected.unix.saturating_sub(time));
    lead.try_into().unwrap_or(u32::MAX)
}
