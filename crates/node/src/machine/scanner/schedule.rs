//! Who is asked for blocks, and for how many at once.
//!
//! A peer that is asked for blocks in order adds our new coins to its filter by itself, but each
//! such coin outdates what the other peers have in flight. So the leads always work, and further
//! peers join only while coins are rare enough for most of their answers to count.

use std::time::Duration;

use bloomlight_chain::Chain;
use bloomlight_wallet::WatchSet;

use super::Scanner;
use super::tasks::blocks_in_flight;
use crate::Error;
use crate::machine::peer::{Peer, Peers, Witness};
use crate::machine::{Now, PeerId};

/// The seconds of work queued at a peer beyond one round trip: enough to span our commits if
/// answers stay good, and as little as keeps it busy if they do not.
const MAX_CUSHION: f64 = 0.15;
const MIN_CUSHION: f64 = 0.004;
/// The share of answers that we accept to lose to the cushion.
const CUSHION_WASTE: f64 = 0.05;
/// The share of its answers that a further peer may lose and still be worth having.
const HELPER_WASTE: f64 = 0.7;
/// How many times slower than the leads a further peer may be.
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
enum Company {
    Alone,
    /// Some still have requests open, or may soon be worth asking.
    Possible,
    Shared,
}

/// The seconds that a peer takes for a block, by its record or by how long it now keeps us waiting.
fn cost(peer: &Peer, now: Now) -> Option<f64> {
    let overdue = peer.silence(now).as_secs_f64() - 2.0 * peer.pace.round_trip() - HICCUP;
    let measured = peer.pace.blocks.per_block();
    if overdue > measured.unwrap_or(0.0) { Some(overdue) } else { measured }
}

impl Scanner {
    pub(in crate::machine) fn plan(
        &mut self,
        peers: &mut Peers,
        chain: &mut Chain,
        watch_set: &WatchSet,
        now: Now,
    ) -> Result<(), Error> {
        let Some(frontier) = self.frontier() else { return Ok(()) };
        self.plan_screening(peers, chain, watch_set, now)?;

        // A scan that waits for a second peer must not hold up the one behind it.
        let mut able = self.able_peers(frontier, peers, chain, now);
        if let Some(last) = self.cursors.last().filter(|_| able.is_empty()) {
            able = self.able_peers(last.next, peers, chain, now);
        }
        self.choose_leads(&able, peers, now);
        let helpers = self.choose_helpers(&able, peers, now);
        let is_helped =
            peers.iter().any(|peer| !self.leads.contains(&peer.id) && blocks_in_flight(peer) > 0);
        let could_be_helped =
            able.len() > self.leads.len() && self.coins.per_block() < HELPER_WASTE / 4.0;
        let company = match helpers[..] {
            [_, ..] => Company::Shared,
            [] if is_helped || could_be_helped => Company::Possible,
            [] => Company::Alone,
        };
        for id in self.leads.clone().into_iter().chain(helpers) {
            let Some(peer) = peers.get_mut(id) else { continue };
            let window = self.window(peer, company);
            self.fill(peer, window, chain, watch_set, now)?;
        }
        Ok(())
    }

    /// The blocks for `peer` to have in flight: enough to keep it busy, and few enough to stay good.
    fn window(&self, peer: &mut Peer, company: Company) -> u32 {
        let speed = &peer.pace.blocks;
        let coin_rate =
            if company == Company::Shared { self.coins.at_most_per_block() } else { f64::EPSILON };
        let stale_rate = self.growth.per_block() + coin_rate;
        let cushion = CUSHION_WASTE * speed.per_block().unwrap_or(0.0) / stale_rate;
        let mut window =
            speed.window(peer.pace.round_trip() + cushion.clamp(MIN_CUSHION, MAX_CUSHION));
        // Another peer's coin would outdate a deep window.
        if company != Company::Alone {
            window = window.min(speed.cautious_limit());
        }
        let matched_outputs = self.outputs.per_block();
        let endurance = peer.session().map(|session| session.endurance(matched_outputs));
        endurance.map_or(window, |blocks| window.min(blocks.max(2)))
    }

    /// The peers that could answer for the block at `frontier`.
    fn able_peers(&self, frontier: u32, peers: &Peers, chain: &Chain, now: Now) -> Vec<PeerId> {
        let is_ready = |peer: &&Peer| {
            peer.holds(chain).contains(&frontier) && now.uptime >= peer.scan.resume_at
        };
        let mut able: Vec<_> = peers.iter().filter(is_ready).collect();
        let mut prefer = |is_better: &dyn Fn(&Peer) -> bool| {
            if Witness::suffice(able.iter().filter(|peer| is_better(peer)).map(|peer| peer.witness))
            {
                able.retain(|peer| is_better(peer));
            }
        };
        prefer(&|peer| self.uses_bloom(peer));
        // Blocks would queue ahead of its next headers, which the whole scan is waiting for.
        if chain.held_until(frontier) - frontier < SUPPLIER_BACKLOG {
            prefer(&|peer| !peer.headers.is_supplying);
        }
        able.into_iter().map(|peer| peer.id).collect()
    }

    /// Keeps the leads unless another peer is twice as fast, since a change outdates what is in flight.
    fn choose_leads(&mut self, able: &[PeerId], peers: &Peers, now: Now) {
        let mut ranked: Vec<_> = able.iter().filter_map(|&id| peers.get(id)).collect();
        let rank = |peer: &Peer| {
            let cost = cost(peer, now).unwrap_or(HICCUP + peer.pace.round_trip());
            if self.leads.contains(&peer.id) {
                cost / 2.0
            } else if blocks_in_flight(peer) > 0 {
                cost
            } else {
                // Its record is of other blocks, which may have been far emptier.
                cost.max(HEALTHY_SECONDS)
            }
        };
        ranked.sort_by(|a, b| rank(a).total_cmp(&rank(b)));
        let mut leads: Vec<&Peer> = Vec::new();
        for peer in ranked {
            if Witness::suffice(leads.iter().map(|lead| lead.witness)) {
                break;
            }
            if peer.witness == Witness::Trusted {
                leads.clear();
            }
            if leads.iter().all(|lead| lead.witness != peer.witness) {
                leads.push(peer);
            }
        }
        self.leads = leads.iter().map(|lead| lead.id).collect();
    }

    /// The further peers worth asking. What the slow ones have in flight is released, to be asked of others.
    fn choose_helpers(&mut self, able: &[PeerId], peers: &mut Peers, now: Now) -> Vec<PeerId> {
        let lead_cost =
            self.leads.iter().filter_map(|&id| cost(peers.get(id)?, now)).reduce(f64::max);
        let mut waste = 0.0;
        let mut helpers = Vec::new();
        for peer in peers.iter_mut() {
            let cost = cost(peer, now);
            if self.leads.contains(&peer.id) {
                peer.scan.is_poor |= cost > Some(POOR_SECONDS);
                continue;
            }
            let slowness =
                Option::zip(cost, lead_cost).map_or(1.0, |(cost, lead_cost)| cost / lead_cost);
            peer.scan.is_poor |= slowness > POOR_SLOWNESS;
            let rest = MIN_RETRIAL.max(RETRIAL_FACTOR * peer.pace.last_duration);
            let is_on_trial =
                peer.silence(now).is_zero() && now.uptime >= peer.pace.last_completion + rest;
            if slowness > HELPER_SLOWNESS && !is_on_trial {
                self.cursors.iter_mut().for_each(|cursor| cursor.coverage.release(peer.id, false));
                continue;
            }
            let speed = &peer.pace.blocks;
            let window =
                speed.window(peer.pace.round_trip() + MIN_CUSHION).min(speed.cautious_limit());
            let own_waste = self.coins.per_block() * f64::from(window);
            if able.contains(&peer.id) && waste + own_waste < HELPER_WASTE {
                waste += own_waste;
                helpers.push(peer.id);
            }
        }
        helpers
    }
}
