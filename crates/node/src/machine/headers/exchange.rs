//! Header sync with one peer: what it is asked for, and what it has answered.

use std::time::Duration;

use bitcoin::block::Header;
use bitcoin::p2p::ServiceFlags;
use bloomlight_chain::{
    BlockId, Chain, Change, Error as HeaderError, Follower, HeaderRequest, Reach, Standing,
    Stretch, StretchDownload, StretchProgress,
};
use bloomlight_p2p::Outgoing;

use super::signet::UncheckedHeaders;
use super::{POLL_INTERVAL, PeerChain, SUPPLIER_PATIENCE};
use crate::Error;
use crate::machine::{Fault, Now, Peer, Topic};

/// How often a peer that is syncing or behind is asked, since it announces nothing.
const LAGGARD_POLL_INTERVAL: Duration = Duration::from_secs(2);
/// How long a peer is taken to lack a stretch.
const LACK_MEMORY: Duration = Duration::from_secs(10);
const RETRY_DELAY: Duration = Duration::from_secs(1);
/// How long a stranger may keep us waiting for its last header while our chain gains nothing.
const FRUITLESS_LIMIT: Duration = Duration::from_secs(30);
/// The same if a signet's signature comes in a large block, which takes 3.3 kB/s for the largest.
const LARGE_SIGNATURE_LIMIT: Duration = Duration::from_secs(300);
/// A header stamped up to ten minutes beyond the two hours allowed is waited for.
const SOON_VALID_SECONDS: u64 = 130 * 60;
/// The blocks by which a peer may be behind without counting as lagging.
const LAG_ALLOWED: u32 = 6;
/// Requests in a row that a peer may ignore.
const MAX_IGNORED: u32 = 15;
/// The blocks that a pruned node promises to keep (BIP159).
const PRUNED_DEPTH: u32 = 288;

#[derive(Default)]
pub(super) struct Exchange {
    follower: Follower,
    unchecked: UncheckedHeaders,
    /// Whether it has something new.
    is_wanted: bool,
    /// Whether it has come to the end of its headers at least once.
    has_answered: bool,
    /// Whether its last message was a full one, so that more follow.
    has_more: bool,
    /// Whether those extend our chain.
    is_supplying: bool,
    /// Whether a trusted peer has long since answered, and this one claims nothing beyond that.
    is_outpaced: bool,
    freshness: Freshness,
    /// The open request for headers past the last checkpoint, and whether any have come for it.
    asked: Option<Reach>,
    is_answered: bool,
    last_asked_at: Duration,
    /// Our tip at that time.
    asked_at_tip: Option<BlockId>,
    retry_at: Duration,
    ignored: u32,
    /// Since when we have been waiting for its headers to end, with no gain to our chain.
    fruitless_since: Option<Duration>,
    /// Whether a large block with a signature has been arriving in that time.
    has_large_signature: bool,
    /// The stretch that it is sending, and whether the open request for that has been answered.
    stretch: Option<StretchDownload>,
    is_stretch_answered: bool,
    /// The end of the lowest stretch that it turned out to lack, and when that was.
    lacks: Option<(u32, Duration)>,
}

/// How far a peer is with a request that was made after somebody asked for a catch-up.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Freshness {
    #[default]
    Unasked,
    Asked,
    Fresh,
}

/// What one message did to our chain.
#[derive(Default)]
pub(super) struct Gain {
    pub(super) headers: usize,
    pub(super) is_reorg: bool,
}

impl Exchange {
    pub(super) fn peer_chain(&self, peer: &Peer, chain: &Chain, has_strangers: bool) -> PeerChain {
        let (standing, shown) = (self.standing(chain), chain.shared_height(&self.follower));
        let pruned_below = shown.max(peer.version.height).saturating_sub(PRUNED_DEPTH - 1);
        let is_tied = matches!(standing, Standing::WeakerFork { height, .. }
            if chain.tip().is_some_and(|tip| tip.height == height));
        let is_lagging = match standing {
            Standing::Behind { height } => {
                chain.tip().is_none_or(|tip| tip.height > height + LAG_ALLOWED)
            }
            Standing::WeakerFork { .. } => !is_tied,
            Standing::Unknown | Standing::Level => false,
        };
        PeerChain {
            standing,
            held: (if peer.offers(ServiceFlags::NETWORK) { 0 } else { pruned_below })..shown + 1,
            has_answered: self.has_answered,
            is_unfinished: self.is_unfinished(has_strangers),
            is_being_asked: self.asked.is_some() && self.freshness != Freshness::Fresh
                || self.is_wanted
                || self.stretch.is_some(),
            is_supplying: self.is_supplying,
            is_tied,
            is_lagging: is_lagging && self.has_answered,
        }
    }

    pub(super) fn standing(&self, chain: &Chain) -> Standing {
        chain.standing(&self.follower)
    }

    pub(super) fn unchecked(&mut self) -> &mut UncheckedHeaders {
        &mut self.unchecked
    }

    pub(super) fn want(&mut self) {
        self.is_wanted = true;
    }

    /// Earlier answers no longer count as fresh, nor at all if our headers were `forgotten`.
    pub(super) fn ask_afresh(&mut self, forgotten: bool) {
        self.freshness = Freshness::Unasked;
        self.has_answered &= !forgotten;
    }

    pub(super) fn has_answered(&self) -> bool {
        self.has_answered
    }

    pub(super) fn owes_fresh_answer(&self) -> bool {
        self.freshness != Freshness::Fresh && self.ignored == 0 && !self.is_outpaced
    }

    /// Whether it may still have headers for us. Among strangers even a silent peer is waited for.
    pub(super) fn is_unfinished(&self, has_strangers: bool) -> bool {
        let is_excused = self.is_outpaced || self.ignored > 0 && !has_strangers;
        (!self.has_answered || self.has_more) && !is_excused
    }

    /// Stops waiting for a silent peer once the others have answered, unless it `claims_more` than we have.
    pub(super) fn set_outpaced(&mut self, have_others_answered: bool, claims_more: bool) {
        self.is_outpaced =
            have_others_answered && !self.has_answered && !claims_more && !self.has_more;
    }

    /// Whether it is sending the headers that we lack, or is about to.
    pub(super) fn is_supplier(&self, peer: &Peer, now: Now) -> bool {
        let is_expected = self.is_supplying || !self.has_answered && !self.has_more;
        let is_prompt = peer.silence(now) < SUPPLIER_PATIENCE;
        is_expected && is_prompt && self.asked == Some(Reach::All)
            || self.is_supplying && self.has_more
    }

    pub(super) fn stretch(&self) -> Option<Stretch> {
        self.stretch.as_ref().map(StretchDownload::stretch)
    }

    /// Drops a stranger whose headers neither end nor add to our chain.
    pub(super) fn time_out(&mut self, peer: &mut Peer, has_chain_gained: bool, now: Now) {
        let is_awaited =
            !has_chain_gained && (self.is_unfinished(true) || self.owes_fresh_answer());
        self.fruitless_since = self.fruitless_since.or(Some(now.uptime)).filter(|_| is_awaited);
        let is_arriving = peer.is_answering(Topic::Signature) && peer.is_in_mid_answer();
        self.has_large_signature = is_awaited && (self.has_large_signature || is_arriving);
        let limit = if self.has_large_signature { LARGE_SIGNATURE_LIMIT } else { FRUITLESS_LIMIT };
        if self.fruitless_since.is_some_and(|since| now.uptime >= since + limit) {
            peer.dismiss(Fault::WithholdsHeaders);
        }
    }

    /// Asks for the headers past the last checkpoint, or only for our tip while another peer supplies them.
    pub(super) fn ask_for_tail(
        &mut self,
        peer: &mut Peer,
        chain: &mut Chain,
        has_supplier: bool,
        now: Now,
    ) -> Result<(), Error> {
        if self.ignored >= MAX_IGNORED {
            peer.dismiss(Fault::WithholdsHeaders);
        }
        // Without the newest stretch nothing past it can be judged, but a peer that lacks it too can say so.
        let is_premature = chain.tip().is_none() && self.lacks.is_none();
        let is_busy = self.asked.is_some() || !self.unchecked.is_empty();
        if is_busy || now.uptime < self.retry_at || is_premature {
            return Ok(());
        }
        let standing = self.standing(chain);
        let is_quiet = standing == Standing::Level && !peer.is_syncing();
        let interval = if is_quiet { POLL_INTERVAL } else { LAGGARD_POLL_INTERVAL };
        let is_due = now.uptime >= self.last_asked_at + interval;
        let is_tip_new = self.asked_at_tip != chain.tip() && standing != Standing::Level;
        let wants_all = self.is_wanted || self.freshness != Freshness::Fresh || is_due;
        let has_own_headers = self.is_supplying || matches!(standing, Standing::WeakerFork { .. });
        let reach = match has_supplier {
            true if self.has_more && has_own_headers => Reach::All,
            true if is_tip_new => Reach::OurTip,
            false if self.has_more || wants_all || is_tip_new => Reach::All,
            _ => return Ok(()),
        };
        if reach == Reach::All {
            (self.is_wanted, self.has_more) = (false, false);
            if self.freshness == Freshness::Unasked {
                self.freshness = Freshness::Asked;
            }
        }
        (self.asked, self.is_answered) = (Some(reach), false);
        (self.last_asked_at, self.asked_at_tip) = (now.uptime, chain.tip());
        let HeaderRequest { locator, stop } = chain.request(&mut self.follower, reach)?;
        peer.request([Outgoing::GetHeaders { locator, stop }], Topic::Headers, now);
        Ok(())
    }

    /// Asks for more of its stretch, or else starts on `next`.
    pub(super) fn ask_for_stretch(
        &mut self,
        peer: &mut Peer,
        next: Option<Stretch>,
        chain: &Chain,
        now: Now,
    ) {
        if peer.owes(Topic::Stretch) {
            return;
        }
        // A node that is syncing gets there in time.
        self.lacks.take_if(|(_, noticed)| now.uptime >= *noticed + LACK_MEMORY);
        if self.stretch().is_none_or(|it| chain.held_until(it.end.height) > it.end.height) {
            let may_have = |it: &Stretch| self.lacks.is_none_or(|(end, _)| it.end.height < end);
            self.stretch = next.filter(may_have).map(StretchDownload::new);
        }
        if let Some(download) = &self.stretch {
            let HeaderRequest { locator, stop } = download.request();
            peer.request([Outgoing::GetHeaders { locator, stop }], Topic::Stretch, now);
            self.is_stretch_answered = false;
        }
    }

    pub(super) fn receive(
        &mut self,
        peer: &mut Peer,
        headers: &[Header],
        chain: &mut Chain,
        now: Now,
    ) -> Result<Gain, Error> {
        let former_tip = chain.tip();
        let outcome = if peer.is_answering(Topic::Stretch) {
            self.receive_stretch(peer, headers, chain, now)
        } else {
            self.is_answered |= peer.is_answering(Topic::Headers);
            self.receive_tail(headers, chain, now)
        };
        let is_soon_valid = |it: &Header| u64::from(it.time) <= now.unix + SOON_VALID_SECONDS;
        match outcome {
            Ok(gain) => return Ok(gain),
            Err(HeaderError::Store(error)) => return Err(error.into()),
            // Miners of the test networks stamp blocks at the very limit, and clocks differ a little.
            Err(HeaderError::TimeTooNew(_)) if headers.iter().all(is_soon_valid) => {
                (self.is_wanted, self.retry_at) = (true, now.uptime + RETRY_DELAY);
            }
            Err(error) => peer.dismiss(Fault::Header(error)),
        }
        // The headers before the bad one were taken, and may have changed the branch.
        Ok(Gain { headers: 0, is_reorg: chain.tip() != former_tip })
    }

    fn receive_stretch(
        &mut self,
        peer: &mut Peer,
        headers: &[Header],
        chain: &mut Chain,
        now: Now,
    ) -> Result<Gain, HeaderError> {
        let next = self.stretch.as_ref().map(|download| download.request().locator[0]);
        let continues = headers.first().is_none_or(|first| Some(first.prev_blockhash) == next);
        // A peer that lacks the stretch answers from genesis.
        if !continues || std::mem::replace(&mut self.is_stretch_answered, true) {
            self.is_wanted = true;
            return Ok(Gain::default());
        }
        let Some(download) = &mut self.stretch else { return Ok(Gain::default()) };
        match chain.accept_stretch(download, headers)? {
            StretchProgress::Unavailable => {
                self.give_up_stretch(now);
                return Ok(Gain::default());
            }
            StretchProgress::Complete => self.stretch = None,
            StretchProgress::More => {}
        }
        peer.note_progress(now);
        Ok(Gain { headers: headers.len(), is_reorg: false })
    }

    fn receive_tail(
        &mut self,
        headers: &[Header],
        chain: &mut Chain,
        now: Now,
    ) -> Result<Gain, HeaderError> {
        let was_holding = !self.unchecked.is_empty();
        let Some(headers) = self.unchecked.admit(headers, chain)? else {
            // Its answer is not complete, and what was dropped must be asked for again.
            self.has_more |= self.asked.is_some();
            self.is_wanted |= was_holding;
            return Ok(Gain::default());
        };
        let accepted = chain.accept(&mut self.follower, headers, now.unix)?;
        // Headers that nobody asked for and that change nothing are no reason to wait.
        let is_news = matches!(accepted.change, Change::Extended | Change::Reorged { .. });
        self.has_more |= accepted.more && (is_news || self.asked.is_some());
        self.is_wanted |= accepted.more;
        if accepted.change == Change::Unconnected {
            self.is_wanted = true;
        } else {
            self.is_supplying = is_news && accepted.more;
        }
        let is_reorg = matches!(accepted.change, Change::Reorged { .. });
        Ok(Gain { headers: if is_news { headers.len() } else { 0 }, is_reorg })
    }

    /// The fence behind a request about `topic` has come.
    pub(super) fn complete(&mut self, topic: Topic, now: Now) {
        if topic == Topic::Stretch {
            if !self.is_stretch_answered {
                self.give_up_stretch(now);
            }
            return;
        }
        let asked = self.asked.take();
        if !self.is_answered {
            self.ignored += 1;
            (self.is_wanted, self.is_supplying) = (true, false);
            self.retry_at = now.uptime + RETRY_DELAY;
            return;
        }
        self.ignored = 0;
        // Asking only for our tip cannot show that a peer has nothing beyond it.
        if asked == Some(Reach::All) && !self.has_more {
            self.is_supplying = false;
            if self.freshness == Freshness::Asked {
                (self.freshness, self.has_answered) = (Freshness::Fresh, true);
            }
        }
    }

    fn give_up_stretch(&mut self, now: Now) {
        if let Some(download) = self.stretch.take() {
            self.lacks = Some((download.stretch().end.height, now.uptime));
        }
    }
}
