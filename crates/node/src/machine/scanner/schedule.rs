//! Who is asked for blocks, and for how many at once.
//!
//! A peer that is asked for blocks in order adds our new coins to its filter by itself, but each
//! such coin outdates what the other peers have in flight. So the *leads*, the fewest peers whose
//! word is enough, always work. Further peers, the *helpers*, join only while coins are rare
//! enough for most of their answers to count.

use std::collections::BTreeSet;
use std::f64::consts::LN_2;

use super::Context;
use super::fetch::Fetcher;
use super::running::{MAX_FOUND_BYTES, RunningScan};
use crate::machine::pace::Speed;
use crate::machine::{Now, Peer, PeerId, Peers, Topic, Trust};

/// The seconds that a real node takes to filter a block of `full`. With 0.01, `full`, far takes 16% longer.
pub(super) const FILTERED_BLOCK: f64 = 0.0025;
/// The seconds that a whole block of 1.25 MB takes on the home link. With [`FILTERED_BLOCK`] in its
/// place, `steady`, far takes 31% longer with `--scan compact`.
pub(super) const BULKY_ANSWER: f64 = 0.2;
/// A window is asked for in so many parts, so that it never runs empty. With two, `full`, home takes
/// 17% longer with `--scan bloom`.
pub(super) const REQUESTS_PER_WINDOW: u32 = 4;
/// How many times slower than the leads a helper may be. With `--scan bloom`, `full`, far takes 21%
/// longer at 1.5, and `full`, slow first 13% longer without a limit.
pub(super) const SLOWNESS: f64 = 4.0;
/// The seconds of work queued at a lead beyond a round trip. With 0.06, `full`, slow first takes 10% longer.
const CUSHION: f64 = 0.15;
/// The same while helpers work, when each new coin wastes what is queued. With 0.06, `full`, pair takes
/// 25% longer with `--scan bloom`.
const SHARED_CUSHION: f64 = 0.004;
/// The round trips' worth of blocks that a peer is asked for before its pace is known. With one,
/// `mainnet`, far takes 9% longer with `--scan bloom`, and `full`, slow first 58%.
const FIRST_ROUND_TRIPS: f64 = 2.0;
/// The blocks that each answer adds to a window, without helpers. With one, `long`, home takes 11%
/// longer with `--scan bloom`.
const GROWTH: f64 = 8.0;
/// The seconds that a peer may lose us before another is asked. With four, `full`, slow first takes 63% longer.
const PATIENCE: f64 = 1.0;
/// The time of so many answers is added to that. With none, `full`, far fetches 11% more with `--scan compact`.
const ANSWERS_OF_GRACE: f64 = 3.0;
/// Peers are compared by the time that so many answers take. With four, `steady`, slow first takes
/// nearly three times as long.
const ANSWERS_COMPARED: f64 = 32.0;
/// A lead stays until another peer is so many times as fast, since a change wastes what is in flight.
/// With one, `long`, slow first takes four times as long.
const LEAD_ADVANTAGE: f64 = 2.0;

#[derive(Default)]
pub(super) struct Scheduler {
    pub(super) leads: Vec<PeerId>,
    /// The peers that are too slow or too pruned to help, so that another stranger might do better.
    pub(super) poor: BTreeSet<PeerId>,
    /// Blocks that bring a new coin, which outdates what other peers were asked.
    pub(super) coins: Frequency,
    /// Outputs that peers may add to their filters.
    pub(super) outputs: Frequency,
    /// The memory that matches take until their block is covered.
    pub(super) match_bytes: Frequency,
}

/// Whether what `peer` owes would come much sooner from another, who takes `elsewhere` seconds an answer.
/// A window that fits the peer's pace is never late, however slow that is.
pub(super) fn is_late(peer: &Peer, elsewhere: f64, now: Now) -> bool {
    let pace = peer.pace();
    let loss = |topic, speed: &Speed| {
        f64::from(peer.in_flight(topic)) * (speed.at_least(elsewhere) - elsewhere)
    };
    let loss =
        loss(Topic::Blocks, &pace.blocks) + loss(Topic::CompactFilters, &pace.compact_filters);
    let one_answer = pace.round_trip() + pace.blocks.at_least(pace.compact_filters.at_least(0.0));
    peer.silence(now).as_secs_f64() + loss > PATIENCE + ANSWERS_OF_GRACE * one_answer
}

/// The seconds by which peers are compared, if each answer of `peer` takes `each`. A longer silence counts instead.
pub(super) fn delay(peer: &Peer, each: f64, now: Now) -> f64 {
    (peer.pace().round_trip() + ANSWERS_COMPARED * each).max(peer.silence(now).as_secs_f64())
}

/// The seconds that a full block can be expected to take from `peer`.
fn usual(peer: &Peer) -> f64 {
    if peer.uses_bloom { FILTERED_BLOCK } else { BULKY_ANSWER }
}

/// The same, or its measured pace if that is slower. A faster one may be that of empty blocks.
fn per_block(peer: &Peer) -> f64 {
    peer.pace().blocks.at_least(usual(peer))
}

/// The blocks for `peer` to have in flight. The scan `is_shared` while helpers work on it.
fn window(peer: &Peer, is_shared: bool) -> u32 {
    let (cushion, growth) = if is_shared { (SHARED_CUSHION, 1.0) } else { (CUSHION, GROWTH) };
    let round_trip = peer.pace().round_trip();
    peer.pace().blocks.window(
        round_trip + cushion,
        FIRST_ROUND_TRIPS * round_trip / usual(peer) + 2.0,
        growth,
    )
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
    prefer(&|peer| !cx.peer_chains[peer.id].is_supplying);
    able
}

impl Scheduler {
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
        let cost = |peer: &Peer| delay(peer, per_block(peer), cx.now);
        let rank = |peer: &Peer| {
            cost(peer) / if self.leads.contains(&peer.id) { LEAD_ADVANTAGE } else { 1.0 }
        };
        able.sort_by(|a, b| rank(a).total_cmp(&rank(b)));
        let mut asked = fewest_that_suffice(&able);
        self.leads = asked.iter().map(|lead| lead.id).collect();
        let Some(&lead) = asked.last() else { return Vec::new() };
        let is_slow = |peer: &Peer| cost(peer) > SLOWNESS * cost(lead);

        // Where our own link is slow, a new peer would only start the same block again.
        let may_trade = !asked.iter().any(|lead| lead.is_in_mid_answer());
        for peer in peers.iter() {
            let is_lead = self.leads.contains(&peer.id);
            if !is_lead && is_late(peer, per_block(lead), cx.now) {
                scans.iter_mut().for_each(|scan| scan.coverage_mut().release(peer.id, false));
            }
            let is_poor = if is_lead {
                per_block(peer).max(peer.silence(cx.now).as_secs_f64()) > 2.0 * PATIENCE
            } else {
                is_slow(peer) && fetcher.has_served(lead.id)
            };
            self.poor.extend((is_poor && may_trade).then_some(peer.id));
        }

        // Other peers are better spent on compact filters, which no new coin outdates.
        let is_testing = scans.iter().any(|scan| scan.clearance().is_testing());
        able.retain(|peer| !is_testing && !self.leads.contains(&peer.id) && !is_slow(peer));
        let mut coins = 0.0;
        asked.extend(able.iter().take_while(|helper| {
            coins += self.coins.per_block() * f64::from(window(helper, true));
            // With more, over half of the windows hold a coin and are wasted. Without this limit,
            // `mainnet`, home takes 68% longer with `--scan bloom`.
            coins < LN_2
        }));
        let is_shared = asked.len() > self.leads.len()
            || able.iter().any(|former_helper| former_helper.owes(Topic::Blocks));
        // Answers in flight cannot be stopped, so no more are asked for than there is memory to keep.
        let block_bytes = self.match_bytes.per_block() * cx.filters.shards().count() as f64;
        let fitting = (MAX_FOUND_BYTES as f64 / block_bytes) as u32;
        let with_window = |peer: &Peer| {
            let endurance = cx.filters.endurance(peer.id, self.outputs.per_block());
            let most = endurance.unwrap_or(u32::MAX).min(fitting).max(2);
            (peer.id, window(peer, is_shared).min(most))
        };
        asked.into_iter().map(with_window).collect()
    }
}

/// The first of `peers` whose word together is enough.
fn fewest_that_suffice<'a>(peers: &[&'a Peer]) -> Vec<&'a Peer> {
    let Some(&first) = peers.first() else { return Vec::new() };
    let second = peers.iter().find(|peer| Trust::suffice([first.trust, peer.trust]));
    match second {
        Some(&named) if named.trust == Trust::Trusted => vec![named],
        Some(&stranger) => vec![first, stranger],
        None => vec![first],
    }
}

/// How much of something each block brings.
#[derive(Debug, Default)]
pub(super) struct Frequency {
    events: f64,
    blocks: f64,
}

impl Frequency {
    /// It averages the last 16 times or so. With two, `mainnet`, home takes 35% longer with `--scan bloom`.
    const MEMORY: f64 = 15.0 / 16.0;

    /// Notes a block with so many `events`.
    pub(super) fn observe(&mut self, events: usize) {
        if events > 0 {
            self.events = self.events * Self::MEMORY + events as f64;
            self.blocks *= Self::MEMORY;
        }
        self.blocks += 1.0;
    }

    fn per_block(&self) -> f64 {
        self.events / self.blocks.max(1.0)
    }
}
