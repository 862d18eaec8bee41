//! Who is asked for blocks, and for how many at once.
//!
//! A peer that is asked for blocks in order adds our new coins to its filter by itself, but each
//! such coin outdates what the other peers have in flight. So the *leads*, the fewest peers whose
//! word is enough, always work. Further peers, the *helpers*, join only while coins are rare
//! enough for most of their answers to count.

use std::collections::BTreeSet;
use std::time::Duration;

use super::Context;
use super::fetch::Fetcher;
use super::running::RunningScan;
use crate::machine::{Now, Peer, PeerId, Peers, Trust};

/// The seconds of work queued at a peer beyond one round trip: enough to span our commits if
/// answers stay good, and as little as keeps it busy if they do not.
const MAX_CUSHION: f64 = 0.15;
const MIN_CUSHION: f64 = 0.004;
/// The share of answers that we accept to lose to the cushion.
const CUSHION_WASTE: f64 = 0.05;
/// The share of its answers that a helper may lose and still be worth having.
const HELPER_WASTE: f64 = 0.7;
/// How many times slower than the leads a helper may be.
const HELPER_SLOWNESS: f64 = 4.0;
/// A stranger this many times slower than the leads is worth trading in.
const POOR_SLOWNESS: f64 = 10.0;
/// No healthy node takes longer than this for a block.
const HEALTHY_SECONDS: f64 = 0.01;
/// A lead that takes this many seconds for each block is worth trading in too.
const POOR_SECONDS: f64 = 2.0;
/// The silence, beyond two round trips, after which a peer counts as slow, in seconds.
const HICCUP: f64 = 0.1;
/// A peer that was found slow is tried again after this many times what its last request took.
const RETRIAL_FACTOR: u32 = 50;
const MIN_RETRIAL: Duration = Duration::from_millis(200);
/// The blocks left to scan, below which the peer that supplies headers does nothing else.
const SUPPLIER_BACKLOG: u32 = 8_000;

/// Whether peers other than the leads are asked for blocks too.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Helpers {
    None,
    /// Some still have requests open, or may soon be worth asking.
    Possible,
    Active,
}

#[derive(Default)]
pub(super) struct Scheduler {
    leads: Vec<PeerId>,
    poor: BTreeSet<PeerId>,
    /// Blocks that bring a new coin, which outdates what other peers were asked.
    coins: Frequency,
    /// Blocks that outgrow the look-ahead, which outdates what anybody was asked.
    growth: Frequency,
    /// Outputs that peers may add to their filters.
    outputs: Frequency,
}

/// The seconds that a peer takes for a block, by its record or by how long it now keeps us waiting.
fn cost(peer: &Peer, now: Now) -> Option<f64> {
    let overdue = peer.silence(now).as_secs_f64() - 2.0 * peer.pace().round_trip() - HICCUP;
    let measured = peer.pace().blocks.per_block();
    if overdue > measured.unwrap_or(0.0) { Some(overdue) } else { measured }
}

/// The peers that could answer for the block at `height`.
fn able_peers<'a>(
    height: u32,
    peers: &'a Peers,
    fetcher: &Fetcher,
    cx: &Context<'_>,
) -> Vec<&'a Peer> {
    let is_ready = |peer: &&Peer| {
        cx.peer_chains[peer.id].held.contains(&height) && !fetcher.is_paused(peer.id, cx.now)
    };
    let mut able: Vec<_> = peers.iter().filter(is_ready).collect();
    let mut prefer = |is_better: &dyn Fn(&Peer) -> bool| {
        if Trust::suffice(able.iter().filter(|peer| is_better(peer)).map(|peer| peer.trust)) {
            able.retain(|peer| is_better(peer));
        }
    };
    prefer(&|peer| peer.uses_bloom);
    // Blocks would queue ahead of its next headers, which the whole scan is waiting for.
    if cx.chain.held_until(height) - height < SUPPLIER_BACKLOG {
        prefer(&|peer| !cx.peer_chains[peer.id].is_supplying);
    }
    able
}

impl Scheduler {
    /// The peers that are too slow or too pruned to help, so that another stranger might do better.
    pub(super) fn poor(&self) -> &BTreeSet<PeerId> {
        &self.poor
    }

    pub(super) fn leads(&self) -> &[PeerId] {
        &self.leads
    }

    /// Starts a round, in which only the `pruned` are known to be poor so far.
    pub(super) fn reset_poor(&mut self, pruned: impl Iterator<Item = PeerId>) {
        self.poor = pruned.collect();
    }

    pub(super) fn note_block(&mut self, has_coin: bool, has_grown: bool) {
        self.coins.observe(has_coin.into());
        self.growth.observe(has_grown.into());
    }

    pub(super) fn note_matched_outputs(&mut self, outputs: usize) {
        self.outputs.observe(outputs);
    }

    /// The peers to ask, each with the blocks to have in flight. `awaited` is the most urgent block.
    pub(super) fn windows(
        &mut self,
        awaited: u32,
        scans: &mut [RunningScan],
        peers: &Peers,
        fetcher: &Fetcher,
        cx: &Context<'_>,
    ) -> Vec<(PeerId, u32)> {
        // A scan that waits for a second peer must not hold up the one behind it.
        let mut able = able_peers(awaited, peers, fetcher, cx);
        if let Some(lowest) = scans.last().filter(|_| able.is_empty()) {
            able = able_peers(lowest.next(), peers, fetcher, cx);
        }
        let leads = self.choose_leads(able.clone(), fetcher, cx.now);
        self.leads = leads.iter().map(|lead| lead.id).collect();
        // A peer is better spent on compact filters, which no new coin outdates.
        if scans.iter().any(|scan| scan.clearance().is_testing()) {
            able.retain(|peer| !peer.uses_bloom || self.leads.contains(&peer.id));
        }
        let helpers = self.choose_helpers(&leads, &able, scans, peers, cx.now);
        let is_helping =
            |peer: &Peer| !self.leads.contains(&peer.id) && fetcher.in_flight(peer.id) > 0;
        let could_be_helped =
            able.len() > leads.len() && self.coins.per_block() < HELPER_WASTE / 4.0;
        let sharing = match helpers[..] {
            [_, ..] => Helpers::Active,
            [] if could_be_helped || peers.iter().any(is_helping) => Helpers::Possible,
            [] => Helpers::None,
        };
        leads.iter().chain(&helpers).map(|peer| (peer.id, self.window(peer, sharing, cx))).collect()
    }

    /// The blocks for `peer` to have in flight: enough to keep it busy, and few enough to stay good.
    fn window(&self, peer: &Peer, helpers: Helpers, cx: &Context<'_>) -> u32 {
        let speed = &peer.pace().blocks;
        let coin_rate =
            if helpers == Helpers::Active { self.coins.at_most_per_block() } else { f64::EPSILON };
        let stale_rate = self.growth.per_block() + coin_rate;
        let cushion = CUSHION_WASTE * speed.per_block().unwrap_or(0.0) / stale_rate;
        let mut window =
            speed.window(peer.pace().round_trip() + cushion.clamp(MIN_CUSHION, MAX_CUSHION));
        // Another peer's coin would outdate a deep window.
        if helpers != Helpers::None {
            window = window.min(speed.cautious_limit());
        }
        let endurance = cx.filters.endurance(peer.id, self.outputs.per_block());
        endurance.map_or(window, |blocks| window.min(blocks.max(2)))
    }

    /// Keeps the leads unless another peer is twice as fast, since a change outdates what is in flight.
    fn choose_leads<'a>(
        &self,
        mut able: Vec<&'a Peer>,
        fetcher: &Fetcher,
        now: Now,
    ) -> Vec<&'a Peer> {
        let rank = |peer: &Peer| {
            let cost = cost(peer, now).unwrap_or(HICCUP + peer.pace().round_trip());
            if self.leads.contains(&peer.id) {
                cost / 2.0
            } else if fetcher.in_flight(peer.id) > 0 {
                cost
            } else {
                // Its record is of other blocks, which may have been far emptier.
                cost.max(HEALTHY_SECONDS)
            }
        };
        able.sort_by(|a, b| rank(a).total_cmp(&rank(b)));
        let mut leads: Vec<&Peer> = Vec::new();
        for peer in able {
            if Trust::suffice(leads.iter().map(|lead| lead.trust)) {
                break;
            }
            if peer.trust == Trust::Trusted {
                leads.clear();
            }
            if leads.iter().all(|lead| lead.trust != peer.trust) {
                leads.push(peer);
            }
        }
        leads
    }

    /// The further peers worth asking. What the slow ones have in flight is released, to be asked of others.
    fn choose_helpers<'a>(
        &mut self,
        leads: &[&Peer],
        able: &[&Peer],
        scans: &mut [RunningScan],
        peers: &'a Peers,
        now: Now,
    ) -> Vec<&'a Peer> {
        let lead_cost = leads.iter().filter_map(|lead| cost(lead, now)).reduce(f64::max);
        let poor_leads = leads.iter().filter(|lead| cost(lead, now) > Some(POOR_SECONDS));
        self.poor.extend(poor_leads.map(|lead| lead.id));
        let (mut helpers, mut waste) = (Vec::new(), 0.0);
        for peer in peers.iter().filter(|peer| !self.leads.contains(&peer.id)) {
            let pace = peer.pace();
            let slowness = cost(peer, now).zip(lead_cost).map_or(1.0, |(own, lead)| own / lead);
            self.poor.extend((slowness > POOR_SLOWNESS).then_some(peer.id));
            let rest = MIN_RETRIAL.max(RETRIAL_FACTOR * pace.last_duration);
            let is_on_trial =
                peer.silence(now).is_zero() && now.uptime >= pace.last_completion + rest;
            if slowness > HELPER_SLOWNESS && !is_on_trial {
                scans.iter_mut().for_each(|scan| scan.coverage_mut().release(peer.id, false));
                continue;
            }
            let window = pace.blocks.window(pace.round_trip() + MIN_CUSHION);
            let own_waste =
                self.coins.per_block() * f64::from(window.min(pace.blocks.cautious_limit()));
            if able.iter().any(|it| it.id == peer.id) && waste + own_waste < HELPER_WASTE {
                waste += own_waste;
                helpers.push(peer);
            }
        }
        helpers
    }
}

/// How often something happens, per block, with recent blocks counting most.
#[derive(Debug, Default)]
struct Frequency {
    events: f64,
    blocks: f64,
}

impl Frequency {
    /// Blocks assumed to have passed without an event, so that the first one is not taken for a trend.
    const PRIOR_BLOCKS: f64 = 16.0;
    const MEMORY: f64 = 0.93;

    fn observe(&mut self, events: usize) {
        if events > 0 {
            self.events = self.events * Self::MEMORY + events as f64;
            self.blocks *= Self::MEMORY;
        }
        self.blocks += 1.0;
    }

    /// As if the next block brought an event, since a quiet start promises little.
    fn at_most_per_block(&self) -> f64 {
        (self.events + 1.0) / (self.blocks + Self::PRIOR_BLOCKS)
    }

    fn per_block(&self) -> f64 {
        self.events / (self.blocks + Self::PRIOR_BLOCKS)
    }
}
