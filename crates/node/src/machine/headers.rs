//! Header sync: who is asked for which headers, and when the chain can be believed.
//!
//! Stretches between checkpoints are shared out. Past the last checkpoint one peer at a time
//! supplies the headers, and the others are only asked whether they have our tip.

mod exchange;
mod peer_chain;
mod signet;
mod unserved;

use std::ops::Range;
use std::time::Duration;

use bitcoin::Network;
use bitcoin::block::Header;
use bloomlight_chain::{BlockId, Chain, Standing, Stretch};
use bloomlight_p2p::FilteredBlock;
use bloomlight_wallet::{HeadersNeeded, TipChange};

use self::exchange::Exchange;
use self::peer_chain::PeerChain;
pub(super) use self::peer_chain::{PeerChains, is_split_by_tie, lowest_held};
use self::unserved::Unserved;
use super::{Fault, Filters, Now, Peer, PeerId, Peers, PerPeer, Topic, Trust, lower_median};
use crate::{Config, Error};

/// How often a quiet peer is asked anyway. This also keeps the connection alive.
const POLL_INTERVAL: Duration = Duration::from_secs(60);
/// How long after one trusted peer the others have to show that they are further on.
const NAMED_GRACE: Duration = Duration::from_millis(500);
/// How long the peer that supplies headers may take before others are asked as well.
const SUPPLIER_PATIENCE: Duration = Duration::from_secs(1);
/// A tip older than this is suspect, and one of a day old is not current (Core's `-maxtipage`).
const SUSPECT_TIP_AGE: Duration = Duration::from_secs(90 * 60);
const MAX_TIP_AGE: Duration = Duration::from_secs(24 * 60 * 60);

#[derive(Default)]
pub(super) struct Headers {
    has_strangers: bool,
    /// Whether every peer is heard out, however slow: a proxy makes even good ones slow.
    waits_for_all: bool,
    max_tip_age: Option<Duration>,
    exchanges: PerPeer<Exchange>,
    unserved: Unserved,
    /// The missing stretches that clients have asked for.
    wanted: Vec<Stretch>,
    /// The tip at the last [`Self::take_tip_change`], and whether the branch has changed since.
    tip: Option<BlockId>,
    is_reorged: bool,
    has_ended: bool,
    /// When enough peers had first answered. Dials begun later cannot hold us up.
    quorum_at: Option<Duration>,
    rotation_due: Duration,
    progress: u64,
    /// Whether our chain has gained a header since the last round.
    has_gained: bool,
}

impl Headers {
    pub(super) fn new(config: &Config, chain: &Chain) -> Self {
        let is_public = chain.params().network() != Network::Regtest;
        Self {
            has_strangers: config.has_strangers(),
            waits_for_all: config.has_strangers() || config.proxy.is_some(),
            max_tip_age: config.max_tip_age.or(is_public.then_some(MAX_TIP_AGE)),
            tip: chain.tip(),
            rotation_due: POLL_INTERVAL,
            ..Self::default()
        }
    }

    /// Whether enough peers have sent all their headers, and none is still sending.
    pub(super) fn has_ended(&self) -> bool {
        self.has_ended
    }

    /// Whether blocks of the chain may confirm anything. With strangers, all must be heard first.
    pub(super) fn is_credible(&self) -> bool {
        self.has_ended || !self.has_strangers
    }

    /// Whether every peer has answered since [`Self::ask_afresh`].
    pub(super) fn is_fresh(&self, peers: &Peers) -> bool {
        !peers.iter().any(|peer| self.exchanges[peer.id].owes_fresh_answer())
    }

    /// The headers that have changed our chain in this run.
    pub(super) fn progress(&self) -> u64 {
        self.progress
    }

    /// The height of the tip, or what the peers claim while their headers are still coming.
    pub(super) fn target_height(&self, peers: &Peers, chain: &Chain) -> u32 {
        let claimed = lower_median(peers.iter().map(|peer| peer.version.height));
        claimed.filter(|_| !self.has_ended).max(chain.tip().map(|tip| tip.height)).unwrap_or(0)
    }

    /// The age of the tip, if that is too great for it to be current.
    pub(super) fn staleness(&self, chain: &Chain, now: Now) -> Option<Duration> {
        tip_age(chain, now).filter(|&age| self.max_tip_age.is_some_and(|limit| age > limit))
    }

    pub(super) fn peer_chains(&self, peers: &Peers, chain: &Chain) -> PeerChains {
        let mut chains = PeerChains::default();
        for peer in peers.iter() {
            chains[peer.id] = self.exchanges[peer.id].peer_chain(peer, chain, self.has_strangers);
        }
        chains
    }

    /// Asks a peer again, since its chain seems to have changed.
    pub(super) fn ask(&mut self, peer: PeerId) {
        self.exchanges[peer].want();
    }

    /// Has the stretch with `height` fetched, if that is missing.
    pub(super) fn want(&mut self, height: u32, chain: &Chain) {
        let mut missing = chain.missing_stretches(height);
        let stretch = missing.find(|it| it.after.height < height && height <= it.end.height);
        self.wanted.extend(stretch.filter(|stretch| !self.wanted.contains(stretch)));
    }

    /// Asks every peer again, because somebody wants a catch-up.
    pub(super) fn ask_afresh(&mut self) {
        self.exchanges.values_mut().for_each(|exchange| exchange.ask_afresh(false));
    }

    /// Headers were forgotten, so the chain's end says nothing until the peers have answered again.
    pub(super) fn start_over(&mut self) {
        (self.has_ended, self.quorum_at) = (false, None);
        self.exchanges.values_mut().for_each(|exchange| exchange.ask_afresh(true));
    }

    pub(super) fn receive(
        &mut self,
        peer: &mut Peer,
        headers: &[Header],
        chain: &mut Chain,
        now: Now,
    ) -> Result<(), Error> {
        let gain = self.exchanges[peer.id].receive(peer, headers, chain, now)?;
        self.progress += gain.headers as u64;
        self.has_gained |= gain.headers > 0;
        self.is_reorged |= gain.is_reorg;
        Ok(())
    }

    /// Takes the headers that were waiting for the signature of `block`.
    pub(super) fn receive_signature(
        &mut self,
        peer: &mut Peer,
        block: FilteredBlock,
        chain: &mut Chain,
        now: Now,
    ) -> Result<(), Error> {
        let Some(challenge) = chain.params().challenge() else { return Ok(()) };
        match self.exchanges[peer.id].unchecked().release(block, challenge) {
            Ok(headers) => self.receive(peer, &headers, chain, now)?,
            Err(error) => peer.dismiss(Fault::Unsigned(error)),
        }
        Ok(())
    }

    pub(super) fn complete(&mut self, peer: PeerId, topic: Topic, now: Now) {
        self.exchanges[peer].complete(topic, now);
    }

    pub(super) fn peer_left(&mut self, peer: PeerId) {
        self.exchanges.remove(peer);
    }

    /// Says so if the tip of the last call has left the chain.
    pub(super) fn take_tip_change(
        &mut self,
        chain: &mut Chain,
    ) -> Result<Option<TipChange>, Error> {
        let is_reorged = std::mem::take(&mut self.is_reorged);
        let former = std::mem::replace(&mut self.tip, chain.tip());
        let Some(former) = former.filter(|_| former != self.tip) else { return Ok(None) };
        if chain.hash_at(former.height)? == Some(former.hash) {
            return Ok(None);
        }
        if !is_reorged {
            self.start_over();
        }
        Ok(Some(if is_reorged { TipChange::Reorg } else { TipChange::Forgotten }))
    }

    /// Asks each peer for what is due. `dialling_since` is when the oldest open dial began.
    pub(super) fn plan(
        &mut self,
        peers: &mut Peers,
        chain: &mut Chain,
        filters: &mut Filters,
        needed: HeadersNeeded,
        dialling_since: Option<Duration>,
        now: Now,
    ) -> Result<(), Error> {
        peers
            .iter_mut()
            .for_each(|peer| self.exchanges[peer.id].unchecked().ask(peer, filters, now));
        let standing = |peer: &Peer| self.exchanges[peer.id].standing(chain);
        let is_followed = || peers.suffice(|peer| standing(peer) == Standing::Level);
        if self.unserved.take_retrial(is_followed, now) {
            chain.reconsider();
            self.exchanges.values_mut().for_each(Exchange::want);
        }
        self.wanted.retain(|it| chain.held_until(it.end.height) == it.end.height);
        for id in peers.ids() {
            let has_supplier =
                peers.iter().any(|it| it.id != id && self.exchanges[it.id].is_supplier(it, now));
            let stretch = self.next_stretch(peers, chain, needed, now);
            let Some(peer) = peers.get_mut(id) else { continue };
            self.exchanges[id].ask_for_tail(peer, chain, has_supplier, now)?;
            self.exchanges[id].ask_for_stretch(peer, stretch, chain, now);
        }
        let has_gained = std::mem::take(&mut self.has_gained);
        for peer in peers.iter_mut().filter(|peer| peer.trust != Trust::Trusted) {
            self.exchanges[peer.id].time_out(peer, has_gained, now);
        }
        self.judge_end(peers, chain, dialling_since, now);

        // All our strangers may be cut off from the network, so one makes way now and then.
        if self.is_tip_suspect(chain, now)
            && now.uptime >= self.rotation_due
            && let Some(stranger) = peers.iter_mut().find(|peer| !peer.is_named)
        {
            self.rotation_due = now.uptime + POLL_INTERVAL;
            stranger.dismiss(Fault::Replaced);
        }
        Ok(())
    }

    /// The missing stretch to fetch next: the newest, which the tail waits for, then those that
    /// clients wait for, and then oldest first.
    fn next_stretch(
        &self,
        peers: &Peers,
        chain: &Chain,
        HeadersNeeded { from_height, is_seeking_date }: HeadersNeeded,
        now: Now,
    ) -> Option<Stretch> {
        let checkpoint = chain.params().last_checkpoint().height;
        let has_all = chain.tip().is_some() && chain.held_until(from_height) > checkpoint;
        if has_all && !is_seeking_date && self.wanted.is_empty() {
            return None;
        }
        let is_taken = |stretch: Stretch| {
            let is_fetching = |peer: &Peer| self.exchanges[peer.id].stretch() == Some(stretch);
            peers.iter().any(|peer| is_fetching(peer) && peer.silence(now) < 2 * SUPPLIER_PATIENCE)
        };
        let for_tail = chain.missing_stretches(u32::MAX).rev();
        let for_date = chain.missing_stretches(0).rev().take(if is_seeking_date { 2 } else { 0 });
        let for_clients = self.wanted.iter().copied();
        let mut missing =
            for_tail.chain(for_clients).chain(for_date).chain(chain.missing_stretches(from_height));
        missing.find(|&stretch| !is_taken(stretch))
    }

    /// Decides whether the headers have ended.
    fn judge_end(&mut self, peers: &Peers, chain: &Chain, dialling: Option<Duration>, now: Now) {
        let has_quorum = peers.suffice(|peer| self.exchanges[peer.id].has_answered());
        if has_quorum {
            self.quorum_at.get_or_insert(now.uptime);
        }
        let is_grace_over = !self.waits_for_all
            && !self.is_tip_suspect(chain, now)
            && self.quorum_at.is_some_and(|time| now.uptime >= time + NAMED_GRACE);
        for peer in peers.iter() {
            let claims_more = chain.tip().is_none_or(|tip| peer.version.height > tip.height);
            self.exchanges[peer.id].set_outpaced(is_grace_over && has_quorum, claims_more);
        }
        let awaits_dial = dialling.is_some_and(|since| Some(since) <= self.quorum_at);
        self.has_ended = has_quorum
            && chain.tip().is_some()
            && (is_grace_over || !awaits_dial)
            && !peers.iter().any(|peer| self.exchanges[peer.id].is_unfinished(self.has_strangers));
    }

    fn is_tip_suspect(&self, chain: &Chain, now: Now) -> bool {
        self.max_tip_age.is_some_and(|limit| tip_age(chain, now) > Some(limit.min(SUSPECT_TIP_AGE)))
    }

    /// Leaves a strangers' branch if nobody serves the block that the scan has long `awaited`.
    /// `fetch_whole` has that block asked for whole, and says whether this is a new attempt.
    pub(super) fn set_aside_if_unserved(
        &mut self,
        awaited: Option<u32>,
        fetch_whole: impl FnOnce(u32) -> bool,
        peers: &Peers,
        chain: &mut Chain,
        now: Now,
    ) -> Result<(), Error> {
        let overdue = self.unserved.overdue(awaited, now).filter(|_| self.has_strangers);
        let Some(height) = overdue else { return Ok(()) };
        let chains = self.peer_chains(peers, chain);
        if self.unserved.set_aside(height, fetch_whole, peers, &chains, chain, now)? {
            self.is_reorged = true;
            self.exchanges.values_mut().for_each(Exchange::want);
        }
        Ok(())
    }
}

fn tip_age(chain: &Chain, now: Now) -> Option<Duration> {
    chain.tip_time().map(|time| Duration::from_secs(now.unix.saturating_sub(time.into())))
}

/// The blocks at `heights`, up to the first whose header is not held.
pub(super) fn read_blocks(heights: Range<u32>, chain: &mut Chain) -> Result<Vec<BlockId>, Error> {
    let hashes = chain.hashes(heights.clone())?;
    Ok(heights.zip(hashes).map(|(height, hash)| BlockId { height, hash }).collect())
}
