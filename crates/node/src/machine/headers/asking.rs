//! What each peer is asked for, and what it has answered.

use std::time::Duration;

use bloomlight_chain::{
    BlockId, Chain, Follower, HeaderRequest, Reach, Standing, Stretch, StretchDownload,
};
use bloomlight_p2p::Outgoing;
use bloomlight_wallet::HeadersNeeded;

use super::{POLL_INTERVAL, SUPPLIER_PATIENCE};
use crate::Error;
use crate::machine::Now;
use crate::machine::peer::{Expect, Peer, Peers};

/// How often a peer that is syncing or behind is asked, since it announces nothing.
const LAGGARD_POLL_INTERVAL: Duration = Duration::from_secs(2);
/// How long a peer is taken to lack a stretch.
const LACK_MEMORY: Duration = Duration::from_secs(10);
pub(super) const RETRY_DELAY: Duration = Duration::from_secs(1);

/// Header sync with one peer.
#[derive(Default)]
pub(in crate::machine) struct HeaderSync {
    pub(in crate::machine) follower: Follower,
    /// Whether it has something new, or has not been asked.
    pub(in crate::machine) is_wanted: bool,
    pub(in crate::machine) has_answered: bool,
    /// Whether it is sending a long run that extends our chain.
    pub(in crate::machine) is_supplying: bool,
    /// Whether it does not share our tip or our tip is stale, so that another peer might do better.
    pub(in crate::machine) is_poor: bool,
    /// Whether it has our tip.
    pub(in crate::machine) is_level: bool,
    /// Whether a trusted peer has long since answered, and this one claims nothing beyond that.
    pub(super) is_outpaced: bool,
    pub(super) has_more: bool,
    freshness: Freshness,
    pub(super) asked: Option<Reach>,
    last_asked_at: Duration,
    pub(super) retry_at: Duration,
    /// Our tip when it was last asked.
    asked_at_tip: Option<BlockId>,
    pub(super) ignored: u32,
    /// Since when we have been waiting for its headers to end, with no gain to our chain.
    pub(super) fruitless_since: Option<Duration>,
    pub(super) stretch: Option<StretchDownload>,
    lacks: Option<Lack>,
}

/// The lowest stretch that a peer turned out to lack.
#[derive(Clone, Copy)]
struct Lack {
    from_height: u32,
    noticed: Duration,
}

/// How far a peer is with a request that was made after somebody asked for a catch-up.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Freshness {
    #[default]
    Unasked,
    Asked,
    Fresh,
}

impl HeaderSync {
    pub(in crate::machine) fn ask_afresh(&mut self) {
        self.freshness = Freshness::Unasked;
    }

    pub(in crate::machine) fn owes_fresh_answer(&self) -> bool {
        self.freshness != Freshness::Fresh && self.ignored == 0 && !self.is_outpaced
    }

    pub(in crate::machine) fn is_being_asked(&self) -> bool {
        self.asked.is_some() && self.freshness != Freshness::Fresh
            || self.is_wanted
            || self.stretch.is_some()
    }

    pub(in crate::machine) fn complete(&mut self, is_answered: bool, now: Now) {
        let asked = self.asked.take();
        if !is_answered {
            self.ignored += 1;
            (self.is_wanted, self.is_supplying, self.retry_at) =
                (true, false, now.uptime + RETRY_DELAY);
            return;
        }
        self.ignored = 0;
        // A probe cannot show that a peer has nothing beyond our tip.
        if asked == Some(Reach::All) && !self.has_more {
            self.is_supplying = false;
            if self.freshness == Freshness::Asked {
                (self.freshness, self.has_answered) = (Freshness::Fresh, true);
            }
        }
    }

    pub(in crate::machine) fn complete_stretch(&mut self, is_answered: bool, now: Now) {
        if !is_answered {
            self.give_up_stretch(now);
        }
    }

    pub(super) fn give_up_stretch(&mut self, now: Now) {
        if let Some(download) = self.stretch.take() {
            self.lacks =
                Some(Lack { from_height: download.stretch().end.height, noticed: now.uptime });
        }
    }

    /// Whether it may still have headers for us.
    pub(in crate::machine) fn is_unfinished(&self, waits_for_silent: bool) -> bool {
        let is_excused = self.is_outpaced || self.ignored > 0 && !waits_for_silent;
        (!self.has_answered || self.has_more) && !is_excused
    }
}

fn get_headers(HeaderRequest { locator, stop }: HeaderRequest) -> [Outgoing; 1] {
    [Outgoing::GetHeaders { locator, stop }]
}

pub(super) fn ask_for_tail(
    peer: &mut Peer,
    chain: &mut Chain,
    has_supplier: bool,
    now: Now,
) -> Result<(), Error> {
    let standing = chain.standing(&peer.headers.follower);
    let is_quiet = standing == Standing::Level && !peer.is_syncing();
    let sync = &mut peer.headers;
    // Without the newest stretch nothing past it can be judged, but a peer that lacks it too can say so.
    let is_premature = chain.tip().is_none() && sync.lacks.is_none();
    if sync.asked.is_some() || now.uptime < sync.retry_at || is_premature {
        return Ok(());
    }
    let is_due = now.uptime
        >= sync.last_asked_at + if is_quiet { POLL_INTERVAL } else { LAGGARD_POLL_INTERVAL };
    let is_tip_new = sync.asked_at_tip != chain.tip() && standing != Standing::Level;
    let wants_all = sync.is_wanted || sync.freshness != Freshness::Fresh || is_due;
    let reach = match (sync.has_more, has_supplier) {
        (true, _)
            if sync.is_supplying
                || !has_supplier
                || matches!(standing, Standing::WeakerFork { .. }) =>
        {
            Reach::All
        }
        (_, false) if wants_all || is_tip_new => Reach::All,
        (_, true) if is_tip_new => Reach::OurTip,
        _ => return Ok(()),
    };
    if reach == Reach::All {
        (sync.is_wanted, sync.has_more) = (false, false);
        if sync.freshness == Freshness::Unasked {
            sync.freshness = Freshness::Asked;
        }
    }
    (sync.asked, sync.last_asked_at, sync.asked_at_tip) = (Some(reach), now.uptime, chain.tip());
    let request = chain.request(&mut sync.follower, reach)?;
    peer.request(get_headers(request), Expect::Headers { is_answered: false }, now.uptime);
    Ok(())
}

/// The missing stretch to fetch next: the newest, which the tail waits for, and then oldest first.
pub(super) fn choose_stretch(
    peers: &Peers,
    chain: &Chain,
    needed: HeadersNeeded,
    now: Now,
) -> Option<Stretch> {
    let is_taken = |stretch: &Stretch| {
        let is_fetching = |peer: &Peer| {
            peer.headers.stretch.as_ref().is_some_and(|download| download.stretch() == *stretch)
        };
        peers.iter().any(|peer| is_fetching(peer) && peer.silence(now) < 2 * SUPPLIER_PATIENCE)
    };
    let checkpoint = chain.params().last_checkpoint().height;
    if !needed.is_seeking_date
        && chain.tip().is_some()
        && chain.held_until(needed.from_height) > checkpoint
    {
        return None;
    }
    let for_tail = chain.missing_stretches(u32::MAX).rev();
    let for_date =
        chain.missing_stretches(0).rev().take(if needed.is_seeking_date { 2 } else { 0 });
    for_tail
        .chain(for_date)
        .chain(chain.missing_stretches(needed.from_height))
        .find(|stretch| !is_taken(stretch))
}

pub(super) fn ask_for_stretch(peer: &mut Peer, stretch: Option<Stretch>, chain: &Chain, now: Now) {
    if peer.awaited().any(|expected| matches!(expected, Expect::Stretch { .. })) {
        return;
    }
    let sync = &mut peer.headers;
    // A node that is syncing gets there in time.
    sync.lacks.take_if(|lack| now.uptime >= lack.noticed + LACK_MEMORY);
    sync.stretch.take_if(|download| {
        chain.held_until(download.stretch().end.height) > download.stretch().end.height
    });
    if sync.stretch.is_none() {
        let may_have =
            |stretch: &Stretch| sync.lacks.is_none_or(|lack| stretch.end.height < lack.from_height);
        sync.stretch = stretch.filter(may_have).map(StretchDownload::new);
    }
    if let Some(request) = sync.stretch.as_ref().map(StretchDownload::request) {
        peer.request(get_headers(request), Expect::Stretch { is_answered: false }, now.uptime);
    }
}
