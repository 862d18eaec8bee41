//! How soon a peer may be asked for its mempool again.

use std::time::Duration;

use crate::machine::{Now, Peer};

/// The least time between two listings, and the same once they are costly.
const SHORT_REST: Duration = Duration::from_millis(500);
const LONG_REST: Duration = Duration::from_secs(60);
/// The announcements that make a listing costly for us, at 36 bytes each.
const COSTLY_ANNOUNCEMENTS: usize = 10_000;
/// Each listing adds 33 to a score that halves in a minute, and above 100 btcd bans us for a day.
const BTCD_FREE_LISTINGS: u32 = 3;

#[derive(Default)]
pub(super) struct Ration {
    listings: u32,
    listed_at: Option<Duration>,
    announced_since: usize,
}

impl Ration {
    pub(super) fn note_listing(&mut self, now: Now) {
        self.listings = self.listings.saturating_add(1);
        (self.listed_at, self.announced_since) = (Some(now.uptime), 0);
    }

    pub(super) fn note_announced(&mut self, transactions: usize) {
        self.announced_since = self.announced_since.saturating_add(transactions);
    }

    /// How long until `peer` may be asked.
    pub(super) fn wait(&self, peer: &Peer, now: Now) -> Duration {
        let is_costly = self.announced_since >= COSTLY_ANNOUNCEMENTS
            || self.listings >= BTCD_FREE_LISTINGS && peer.is_btcd();
        let rest = if is_costly { LONG_REST } else { SHORT_REST };
        self.listed_at.map_or(Duration::ZERO, |then| (then + rest).saturating_sub(now.uptime))
    }

    /// Whether that is longer than a moment.
    pub(super) fn is_used_up(&self, peer: &Peer, now: Now) -> bool {
        self.wait(peer, now) > SHORT_REST
    }
}
