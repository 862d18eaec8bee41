//! Header sync: who is asked for which headers, and when the chain can be believed.
//!
//! Stretches between checkpoints are shared out. Past the last checkpoint one peer at a time
//! supplies the headers, and the others are only asked whether they have our tip.

use std::time::Duration;

use bitcoin::Network;
use bitcoin::block::Header;
use bloomlight_chain::{
    BlockId, Chain, Change, Follower, HeaderRequest, Reach, Standing, Stretch, StretchDownload,
    StretchProgress,
};
use bloomlight_p2p::Outgoing;

use super::connections::Connections;
use super::peer::{Expect, Peer, Peers, Witness};
use super::{Fault, Now};
use crate::{Config, Error};

/// How often a quiet peer is asked anyway. This also keeps the connection alive.
const POLL_INTERVAL: Duration = Duration::from_secs(60);
/// The same for a peer that is syncing or behind, since it announces nothing.
const LAGGARD_POLL_INTERVAL: Duration = Duration::from_secs(2);
const LACK_MEMORY: Duration = Duration::from_secs(10);
const RETRY_DELAY: Duration = Duration::from_secs(1);
/// Requests in a row that a peer may ignore.
const MAX_IGNORED: u32 = 15;
/// How long the peer that supplies headers may take before others are asked as well.
const SUPPLIER_PATIENCE: Duration = Duration::from_secs(1);
/// How long a peer may send headers that do not change our chain before we stop waiting for their end.
const FRUITLESS_LIMIT: Duration = Duration::from_secs(120);
/// How long a branch may go without anybody serving its blocks.
const UNSERVED_LIMIT: Duration = Duration::from_secs(30);
/// When a branch that was set aside gets another chance: soon if our chain has no following.
const RECONSIDER_SOON: Duration = Duration::from_secs(60);
const RECONSIDER_LATE: Duration = Duration::from_secs(10 * 60);
/// A tip older than this is suspect, and one of a day old is not current (Core's `-maxtipage`).
const SUSPECT_TIP_AGE: Duration = Duration::from_secs(90 * 60);
const MAX_TIP_AGE: Duration = Duration::from_secs(24 * 60 * 60);

/// Header sync with one peer.
#[derive(Default)]
pub(super) struct HeaderSync {
    pub(super) follower: Follower,
    /// Whether it has something new, or has not been asked.
    pub(super) is_wanted: bool,
    pub(super) has_answered: bool,
    /// Whether it is sending a long run that extends our chain.
    pub(super) is_supplying: bool,
    /// Whether it does not share our tip or our tip is stale, so that another peer might do better.
    pub(super) is_poor: bool,
    /// Whether it is one stranger too many.
    pub(super) is_surplus: bool,
    has_more: bool,
    freshness: Freshness,
    asked: Option<Reach>,
    last_asked_at: Duration,
    retry_at: Duration,
    /// Our tip when it was last asked.
    asked_at_tip: Option<BlockId>,
    ignored: u32,
    fruitless_since: Option<Duration>,
    stretch: Option<StretchDownload>,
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
    pub(super) fn ask_afresh(&mut self) {
        self.freshness = Freshness::Unasked;
    }

    pub(super) fn owes_fresh_answer(&self) -> bool {
        self.freshness != Freshness::Fresh && self.ignored == 0
    }

    pub(super) fn is_being_asked(&self) -> bool {
        self.asked.is_some() && self.freshness != Freshness::Fresh
            || self.is_wanted
            || self.stretch.is_some()
    }

    pub(super) fn complete(&mut self, is_answered: bool, now: Now) {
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
            (self.has_answered, self.is_supplying, self.fruitless_since) = (true, false, None);
            if self.freshness == Freshness::Asked {
                self.freshness = Freshness::Fresh;
            }
        }
    }

    pub(super) fn complete_stretch(&mut self, is_answered: bool, now: Now) {
        if !is_answered {
            self.give_up_stretch(now);
        }
    }

    fn give_up_stretch(&mut self, now: Now) {
        if let Some(download) = self.stretch.take() {
            self.lacks =
                Some(Lack { from_height: download.stretch().end.height, noticed: now.uptime });
        }
    }

    /// Whether it may still have headers for us, and has not used up our patience.
    pub(super) fn is_unfinished(&self, waits_for_silent: bool, now: Now) -> bool {
        let is_timed_out =
            self.fruitless_since.is_some_and(|since| now.uptime >= since + FRUITLESS_LIMIT);
        let is_excused = self.ignored > 0 && !waits_for_silent;
        (!self.has_answered || self.has_more) && !is_timed_out && !is_excused
    }
}

/// The headers that the ledger needs below the last checkpoint.
#[derive(Clone, Copy)]
pub(super) struct Needed {
    /// All from this height on.
    pub(super) from_height: u32,
    /// Also older ones, newest first, because a date has not been reached yet.
    pub(super) is_seeking_date: bool,
}

/// Why our former tip is not in the chain.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Loss {
    /// We chose another branch.
    Reorg,
    /// The headers were damaged or cleared, which says nothing about the network.
    Forgotten,
}

pub(super) struct Headers {
    has_strangers: bool,
    max_tip_age: Option<Duration>,
    tip: Option<BlockId>,
    is_reorged: bool,
    has_ended: bool,
    is_credible: bool,
    /// When enough peers had first answered. Dials begun later cannot hold us up.
    quorum_at: Option<Duration>,
    /// The block that the scan is waiting for, and since when.
    unserved: Option<(u32, Duration)>,
    set_aside_at: Option<Duration>,
    rotation_due: Duration,
    /// The headers that have changed our chain in this run.
    pub(super) progress: u64,
}

impl Headers {
    pub(super) fn new(config: &Config, chain: &Chain) -> Self {
        let is_public = chain.params().network() != Network::Regtest;
        Self {
            has_strangers: config.has_strangers(),
            max_tip_age: config.max_tip_age.or(is_public.then_some(MAX_TIP_AGE)),
            tip: chain.tip(),
            is_reorged: false,
            has_ended: false,
            is_credible: false,
            quorum_at: None,
            unserved: None,
            set_aside_at: None,
            rotation_due: POLL_INTERVAL,
            progress: 0,
        }
    }

    /// Whether enough peers have sent all their headers, and none is still sending.
    pub(super) fn has_ended(&self) -> bool {
        self.has_ended
    }

    /// Whether blocks of the chain may confirm anything. A stranger's chain must first have met its rivals.
    pub(super) fn is_credible(&self) -> bool {
        self.is_credible
    }

    /// The age of the tip, if that is too great for it to be current.
    pub(super) fn staleness(&self, chain: &Chain, now: Now) -> Option<Duration> {
        tip_age(chain, now).filter(|&age| self.max_tip_age.is_some_and(|limit| age > limit))
    }

    pub(super) fn receive(
        &mut self,
        peer: &mut Peer,
        headers: &[Header],
        chain: &mut Chain,
        now: Now,
    ) -> Result<(), Error> {
        let next_in_stretch =
            peer.headers.stretch.as_ref().map(|download| download.request().locator[0]);
        let continues_stretch =
            headers.first().is_none_or(|first| Some(first.prev_blockhash) == next_in_stretch);
        let outcome = match peer.answering() {
            Some(Expect::Stretch { is_answered }) if continues_stretch && !*is_answered => {
                *is_answered = true;
                self.receive_stretch(peer, headers, chain, now)
            }
            // A peer that lacks the stretch answers from genesis.
            Some(Expect::Stretch { .. }) => {
                peer.headers.is_wanted = true;
                Ok(())
            }
            answering => {
                if let Some(Expect::Headers { is_answered }) = answering {
                    *is_answered = true;
                }
                self.receive_tail(peer, headers, chain, now)
            }
        };
        match outcome {
            Err(bloomlight_chain::Error::Store(error)) => return Err(error.into()),
            Err(error) => peer.dismiss(Fault::Header(error)),
            Ok(()) => {}
        }
        Ok(())
    }

    fn receive_stretch(
        &mut self,
        peer: &mut Peer,
        headers: &[Header],
        chain: &mut Chain,
        now: Now,
    ) -> Result<(), bloomlight_chain::Error> {
        let Some(download) = &mut peer.headers.stretch else { return Ok(()) };
        match chain.accept_stretch(download, headers)? {
            StretchProgress::Unavailable => {
                peer.headers.give_up_stretch(now);
                return Ok(());
            }
            StretchProgress::Complete => peer.headers.stretch = None,
            StretchProgress::More => {}
        }
        self.progress += headers.len() as u64;
        peer.note_progress(now);
        Ok(())
    }

    fn receive_tail(
        &mut self,
        peer: &mut Peer,
        headers: &[Header],
        chain: &mut Chain,
        now: Now,
    ) -> Result<(), bloomlight_chain::Error> {
        let before = chain.tip();
        let accepted = chain.accept(&mut peer.headers.follower, headers, now.unix);
        // The headers before a bad one count too.
        let is_invalid = |error: &_| !matches!(error, bloomlight_chain::Error::Store(_));
        self.is_reorged |= accepted.as_ref().is_err_and(is_invalid) && chain.tip() != before;
        let accepted = accepted?;
        let sync = &mut peer.headers;
        sync.has_more |= accepted.more;
        match accepted.change {
            Change::Unconnected => sync.is_wanted = true,
            Change::None => {
                sync.is_supplying = false;
                sync.fruitless_since = sync.fruitless_since.or(accepted.more.then_some(now.uptime));
            }
            Change::Extended | Change::Reorged { .. } => {
                self.is_reorged |= accepted.change != Change::Extended;
                self.progress += headers.len() as u64;
                (sync.is_supplying, sync.fruitless_since) = (accepted.more, None);
            }
        }
        Ok(())
    }

    /// Says so if the tip of the last call has left the chain.
    pub(super) fn take_loss(&mut self, chain: &mut Chain) -> Result<Option<Loss>, Error> {
        let loss = if std::mem::take(&mut self.is_reorged) { Loss::Reorg } else { Loss::Forgotten };
        let Some(former) = self.tip.filter(|&former| Some(former) != chain.tip()) else {
            self.tip = chain.tip();
            return Ok(None);
        };
        let is_kept = chain.hash_at(former.height)? == Some(former.hash);
        self.tip = chain.tip();
        Ok((!is_kept).then_some(loss))
    }

    pub(super) fn plan(
        &mut self,
        peers: &mut Peers,
        chain: &mut Chain,
        needed: Needed,
        connections: &Connections,
        now: Now,
    ) -> Result<(), Error> {
        self.reconsider(peers, chain, now);
        let ids: Vec<_> = peers.iter().map(|peer| peer.id).collect();
        for id in ids {
            let is_supplier = |peer: &Peer| {
                let is_expected = peer.headers.is_supplying
                    || !peer.headers.has_answered && !peer.headers.has_more;
                let is_asked = peer.headers.asked == Some(Reach::All);
                let is_prompt = peer.silence(now) < SUPPLIER_PATIENCE;
                peer.id != id
                    && (is_expected && is_asked && is_prompt
                        || peer.headers.is_supplying && peer.headers.has_more)
            };
            let has_supplier = peers.iter().any(is_supplier);
            let stretch = choose_stretch(peers, chain, needed, now);
            let Some(peer) = peers.get_mut(id) else { continue };
            if peer.headers.ignored >= MAX_IGNORED {
                peer.dismiss(Fault::WithholdsHeaders);
            }
            ask_for_tail(peer, chain, has_supplier, now)?;
            ask_for_stretch(peer, stretch, chain, now);
        }
        self.judge(peers, chain, connections, now);
        Ok(())
    }

    fn judge(&mut self, peers: &mut Peers, chain: &Chain, connections: &Connections, now: Now) {
        let finished = peers.iter().filter(|peer| peer.headers.has_answered);
        let has_quorum = Witness::suffice(finished.map(|peer| peer.witness));
        if has_quorum {
            self.quorum_at.get_or_insert(now.uptime);
        }
        self.has_ended = has_quorum
            && chain.tip().is_some()
            && !self.quorum_at.is_some_and(|time| connections.is_dialling_since(time))
            && !peers.iter().any(|peer| peer.headers.is_unfinished(self.has_strangers, now));
        self.is_credible = self.has_ended || !self.has_strangers;

        let is_suspect = self
            .max_tip_age
            .is_some_and(|limit| tip_age(chain, now) > Some(limit.min(SUSPECT_TIP_AGE)));
        let mut must_rotate = is_suspect && now.uptime >= self.rotation_due;
        for peer in peers.iter_mut().filter(|peer| !peer.is_named) {
            let is_settled = now.uptime >= peer.connected_at + UNSERVED_LIMIT;
            let is_lagging = match chain.standing(&peer.headers.follower) {
                Standing::Behind { height } => {
                    chain.tip().is_none_or(|tip| tip.height > height + 6)
                }
                Standing::WeakerFork { .. } => true,
                Standing::Unknown | Standing::Level => false,
            };
            peer.headers.is_poor = is_settled && is_lagging && peer.headers.has_answered;
            if std::mem::take(&mut must_rotate) {
                self.rotation_due = now.uptime + POLL_INTERVAL;
                peer.dismiss(Fault::Replaced);
            }
        }
        let is_complete = |peer: &&Peer| {
            !peer.is_named && chain.standing(&peer.headers.follower) == Standing::Level
        };
        if self.has_ended
            && peers.iter().filter(is_complete).filter(|peer| !peer.headers.is_surplus).count() >= 2
        {
            peers
                .iter_mut()
                .filter(|peer| peer.headers.is_surplus)
                .for_each(|peer| peer.dismiss(Fault::Replaced));
        }
    }

    /// Leaves a branch whose block at `frontier` nobody serves, for one that enough peers follow.
    pub(super) fn set_aside_if_unserved(
        &mut self,
        frontier: Option<u32>,
        peers: &mut Peers,
        chain: &mut Chain,
        now: Now,
    ) -> Result<(), Error> {
        let waiting_since = |height| {
            self.unserved.filter(|(known, _)| *known == height).unwrap_or((height, now.uptime))
        };
        self.unserved = frontier.map(waiting_since);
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

    fn reconsider(&mut self, peers: &mut Peers, chain: &mut Chain, now: Now) {
        let Some(since) = self.set_aside_at else { return };
        let level =
            peers.iter().filter(|peer| chain.standing(&peer.headers.follower) == Standing::Level);
        let delay = if Witness::suffice(level.map(|peer| peer.witness)) {
            RECONSIDER_LATE
        } else {
            RECONSIDER_SOON
        };
        if now.uptime >= since + delay {
            self.set_aside_at = None;
            chain.reconsider();
            peers.iter_mut().for_each(|peer| peer.headers.is_wanted = true);
        }
    }
}

fn tip_age(chain: &Chain, now: Now) -> Option<Duration> {
    chain.tip_time().map(|time| Duration::from_secs(now.unix.saturating_sub(time.into())))
}

fn get_headers(HeaderRequest { locator, stop }: HeaderRequest) -> [Outgoing; 1] {
    [Outgoing::GetHeaders { locator, stop }]
}

fn ask_for_tail(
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
fn choose_stretch(peers: &Peers, chain: &Chain, needed: Needed, now: Now) -> Option<Stretch> {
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

fn ask_for_stretch(peer: &mut Peer, stretch: Option<Stretch>, chain: &Chain, now: Now) {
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
