//! Header sync: who is asked for which headers, and when the chain can be believed.
//!
//! Stretches between checkpoints are shared out. Past the last checkpoint one peer at a time
//! supplies the headers, and the others are only asked whether they have our tip.

mod asking;
mod unserved;

use std::time::Duration;

use bitcoin::Network;
use bitcoin::block::Header;
use bloomlight_chain::{BlockId, Chain, Change, Reach, Standing, StretchProgress};
use bloomlight_wallet::{HeadersNeeded, TipChange};

pub(super) use self::asking::HeaderSync;
use self::asking::{RETRY_DELAY, ask_for_stretch, ask_for_tail, choose_stretch};
use super::connections::Connections;
use super::peer::{Expect, Peer, Peers, Witness};
use super::{Fault, Now};
use crate::{Config, Error};

/// How often a quiet peer is asked anyway. This also keeps the connection alive.
const POLL_INTERVAL: Duration = Duration::from_secs(60);
/// How long a stranger may keep us waiting for its last header while our chain gains nothing.
const FRUITLESS_LIMIT: Duration = Duration::from_secs(30);
/// A header stamped up to ten minutes beyond the two hours allowed is waited for.
const SOON_VALID_SECONDS: u64 = 130 * 60;
/// How long after one trusted peer the others have to show that they are further on.
const NAMED_GRACE: Duration = Duration::from_millis(500);
/// How long a new stranger has to reach our tip.
const PROBATION: Duration = Duration::from_secs(30);
/// The blocks by which it may then be behind.
const LAG_ALLOWED: u32 = 6;
/// Requests in a row that a peer may ignore.
const MAX_IGNORED: u32 = 15;
/// How long the peer that supplies headers may take before others are asked as well.
const SUPPLIER_PATIENCE: Duration = Duration::from_secs(1);
/// A tip older than this is suspect, and one of a day old is not current (Core's `-maxtipage`).
const SUSPECT_TIP_AGE: Duration = Duration::from_secs(90 * 60);
const MAX_TIP_AGE: Duration = Duration::from_secs(24 * 60 * 60);

pub(super) struct Headers {
    has_strangers: bool,
    /// Whether every peer is heard out, however slow: a proxy makes even good ones slow.
    waits_for_all: bool,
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
    last_progress: u64,
}

impl Headers {
    pub(super) fn new(config: &Config, chain: &Chain) -> Self {
        let is_public = chain.params().network() != Network::Regtest;
        Self {
            has_strangers: config.has_strangers(),
            waits_for_all: config.has_strangers() || config.proxy.is_some(),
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
            last_progress: 0,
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
            // Miners of the test networks stamp blocks at the very limit, and clocks differ a little.
            Err(bloomlight_chain::Error::TimeTooNew(_))
                if headers
                    .iter()
                    .all(|header| u64::from(header.time) <= now.unix + SOON_VALID_SECONDS) =>
            {
                (peer.headers.is_wanted, peer.headers.retry_at) = (true, now.uptime + RETRY_DELAY);
            }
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
        // Headers that nobody asked for and that change nothing are no reason to wait.
        let is_news = matches!(accepted.change, Change::Extended | Change::Reorged { .. });
        sync.has_more |= accepted.more && (is_news || sync.asked.is_some());
        sync.is_wanted |= accepted.more;
        match accepted.change {
            Change::Unconnected => sync.is_wanted = true,
            Change::None => sync.is_supplying = false,
            Change::Extended | Change::Reorged { .. } => {
                self.is_reorged |= accepted.change != Change::Extended;
                self.progress += headers.len() as u64;
                sync.is_supplying = accepted.more;
            }
        }
        Ok(())
    }

    /// Headers were forgotten, so the chain's end says nothing until the peers have answered again.
    pub(super) fn start_over(&mut self, peers: &mut Peers) {
        (self.has_ended, self.is_credible, self.quorum_at) = (false, !self.has_strangers, None);
        for peer in peers.iter_mut() {
            peer.headers.has_answered = false;
            peer.headers.ask_afresh();
        }
    }

    /// Says so if the tip of the last call has left the chain.
    pub(super) fn take_tip_change(
        &mut self,
        chain: &mut Chain,
    ) -> Result<Option<TipChange>, Error> {
        let change = if std::mem::take(&mut self.is_reorged) {
            TipChange::Reorg
        } else {
            TipChange::Forgotten
        };
        let Some(former) = self.tip.filter(|&former| Some(former) != chain.tip()) else {
            self.tip = chain.tip();
            return Ok(None);
        };
        let is_kept = chain.hash_at(former.height)? == Some(former.hash);
        self.tip = chain.tip();
        Ok((!is_kept).then_some(change))
    }

    pub(super) fn plan(
        &mut self,
        peers: &mut Peers,
        chain: &mut Chain,
        needed: HeadersNeeded,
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
        self.time_out_strangers(peers, now);
        self.judge(peers, chain, connections, now);
        self.review_strangers(peers, chain, now);
        Ok(())
    }

    fn time_out_strangers(&mut self, peers: &mut Peers, now: Now) {
        let has_gained = std::mem::replace(&mut self.last_progress, self.progress) != self.progress;
        for peer in peers.iter_mut().filter(|peer| peer.witness != Witness::Trusted) {
            let sync = &mut peer.headers;
            let is_awaited = !has_gained && (sync.is_unfinished(true) || sync.owes_fresh_answer());
            sync.fruitless_since = sync.fruitless_since.or(Some(now.uptime)).filter(|_| is_awaited);
            if sync.fruitless_since.is_some_and(|since| now.uptime >= since + FRUITLESS_LIMIT) {
                peer.dismiss(Fault::WithholdsHeaders);
            }
        }
    }

    /// Decides whether the headers have ended, and whether they can be believed.
    fn judge(&mut self, peers: &mut Peers, chain: &Chain, connections: &Connections, now: Now) {
        let has_quorum = peers.suffice(|peer| peer.headers.has_answered);
        if has_quorum {
            self.quorum_at.get_or_insert(now.uptime);
        }

        let is_grace_over = !self.waits_for_all
            && !self.is_tip_suspect(chain, now)
            && self.quorum_at.is_some_and(|time| now.uptime >= time + NAMED_GRACE);
        for peer in peers.iter_mut() {
            let claims_more = chain.tip().is_none_or(|tip| peer.version.height > tip.height)
                || peer.headers.has_more;
            peer.headers.is_outpaced =
                is_grace_over && has_quorum && !peer.headers.has_answered && !claims_more;
        }
        self.has_ended = has_quorum
            && chain.tip().is_some()
            && (is_grace_over
                || !self.quorum_at.is_some_and(|time| connections.is_dialling_since(time)))
            && !peers.iter().any(|peer| peer.headers.is_unfinished(self.has_strangers));
        self.is_credible = self.has_ended || !self.has_strangers;
    }

    fn is_tip_suspect(&self, chain: &Chain, now: Now) -> bool {
        self.max_tip_age.is_some_and(|limit| tip_age(chain, now) > Some(limit.min(SUSPECT_TIP_AGE)))
    }

    /// Marks the strangers that lag, and trades one in now and then while the tip is suspect.
    fn review_strangers(&mut self, peers: &mut Peers, chain: &Chain, now: Now) {
        let mut must_rotate = self.is_tip_suspect(chain, now) && now.uptime >= self.rotation_due;
        for peer in peers.iter_mut().filter(|peer| !peer.is_named) {
            let is_settled = now.uptime >= peer.connected_at + PROBATION;
            let standing = chain.standing(&peer.headers.follower);
            peer.headers.is_level = standing == Standing::Level;
            let is_lagging = match standing {
                Standing::Behind { height } => {
                    chain.tip().is_none_or(|tip| tip.height > height + LAG_ALLOWED)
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
    }
}

fn tip_age(chain: &Chain, now: Now) -> Option<Duration> {
    chain.tip_time().map(|time| Duration::from_secs(now.unix.saturating_sub(time.into())))
}
