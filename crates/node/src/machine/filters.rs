//! The Bloom filters that stand for the watch set, and what each peer holds of them.
//!
//! Every `filterload` and `filteradd` is sent from here.
//! Every element lives in exactly one shard, and one shard is one filter. Most wallets have one.
//!
//! A peer relays by one filter at a time, so taking turns would miss what arrives meanwhile.
//! Several shards are therefore relayed by one overfull filter of them all.

mod fingerprints;
mod recipe;
mod session;

use std::collections::BTreeSet;

use bitcoin::{OutPoint, Script, Transaction};
use bloomlight_filter::{BloomFilter, FalsePositiveRate, Shape, Update, outpoint_element};
use bloomlight_p2p::Outgoing;
use bloomlight_wallet::input::filter_element;
use bloomlight_wallet::{Evidence, Generation, NewCoin, SetChange, Store, StoreError, WatchSet};
use rustc_hash::FxHashSet;

pub(super) use self::fingerprints::Fingerprints;
use self::recipe::Recipe;
use self::session::Session;
use super::{Fault, Peer, PeerId, Peers, PerPeer, Topic};
use crate::{FilterInfo, OneFilter};

/// The elements placed in one filter: the largest then matches about one stranger's in 10,000.
const SHARD_FILL: usize = 15_000;

/// The reloads after which a peer that still sends unmatched transactions is dropped.
const MAX_PADDED_RELOADS: u32 = 2;
/// The peers that relay by the filter of all shards. Each may send most transactions, so two are enough.
const ALL_SHARDS_PEERS: usize = 2;

type Element = Box<[u8]>;

/// The index of a filter.
pub(super) type Shard = usize;
/// Stands for the filter of all shards, through which no scan looks.
const ALL_SHARDS: Shard = Shard::MAX;

#[derive(Default)]
struct Contents {
    elements: FxHashSet<Element>,
    /// When it last gained a script.
    generation: Generation,
    /// Whether it was ever given an outpoint apart from the script that it pays.
    has_lone_outpoints: bool,
}

/// The shards that hold the scripts which one compact filter has matched.
pub(super) struct Hit {
    shards: BTreeSet<Shard>,
    /// The scripts that were tested.
    generation: Generation,
}

/// What one peer filters with. Without a session, it relays nothing.
#[derive(Default)]
struct Loaded {
    session: Option<Session>,
    /// Its filter has lacked something since the last [`Filters::subscribe`].
    has_gap: bool,
    padded_reloads: u32,
}

/// How a peer relays unconfirmed transactions.
pub(super) struct Subscription {
    pub(super) peer: PeerId,
    /// Whether it announces all that concerns us.
    pub(super) is_active: bool,
    /// Whether something may have entered its mempool unannounced.
    pub(super) has_gap: bool,
}

pub(crate) struct Filters {
    shards: Vec<Contents>,
    fingerprints: Fingerprints,
    capacity: usize,
    recipe: Recipe,
    loaded: PerPeer<Loaded>,
    last_session: u64,
}

impl Filters {
    pub(crate) fn new(store: &Store, rate: FalsePositiveRate) -> Result<Self, StoreError> {
        let (shards, fingerprints, loaded, last_session) = Default::default();
        let recipe = Recipe::new(store, rate)?;
        Ok(Self { shards, fingerprints, capacity: SHARD_FILL, recipe, loaded, last_session })
    }

    pub(super) fn set_capacity(&mut self, elements: usize) {
        self.capacity = elements;
    }

    pub(crate) fn info(&self, observed_fp_rate: Option<f64>) -> FilterInfo {
        let sizes = || self.shards.iter().map(|shard| shard.elements.len());
        let fullest = sizes().max().unwrap_or(0);
        let describe = |elements| {
            let shape = self.recipe.shape(elements);
            OneFilter {
                bytes: shape.bytes(),
                hash_functions: shape.hash_functions(),
                elements,
                expected_fp_rate: self.recipe.expected_rate(elements),
            }
        };
        let OneFilter { bytes, hash_functions, expected_fp_rate, .. } = describe(fullest);
        FilterInfo {
            filters: self.shards().count(),
            bytes,
            hash_functions,
            elements: sizes().sum(),
            expected_fp_rate,
            observed_fp_rate,
            each: sizes().filter(|&elements| elements > 0).map(describe).collect(),
        }
    }

    /// The shards that hold anything.
    pub(super) fn shards(&self) -> impl Iterator<Item = Shard> {
        (0..self.shards.len()).filter(|&shard| !self.shards[shard].elements.is_empty())
    }

    pub(super) fn is_split(&self) -> bool {
        self.shards().nth(1).is_some()
    }

    pub(super) fn fingerprints(&self) -> &Fingerprints {
        &self.fingerprints
    }

    /// When `shard` last gained a script.
    pub(super) fn generation(&self, shard: Shard) -> Generation {
        self.shards[shard].generation
    }

    /// The shard that must match a transaction for this reason, and since which generation.
    pub(super) fn shard_matching(&self, evidence: Evidence<'_>) -> Option<(Shard, Generation)> {
        Some(match evidence {
            Evidence::Script(script, since) => (self.shard_of(filter_element(script)?)?, since),
            Evidence::Coin(coin) => {
                (self.shard_of(&outpoint_element(coin))?, Generation::default())
            }
        })
    }

    /// The hit that `matched` make, if there are any. They are among the scripts of `generation`.
    pub(super) fn hit<'a>(
        &self,
        matched: impl Iterator<Item = &'a Script>,
        generation: Generation,
    ) -> Option<Hit> {
        let holders = |script| match filter_element(script).and_then(|it| self.shard_of(it)) {
            Some(shard) => shard..shard + 1,
            None => 0..self.shards.len(),
        };
        let mut matched = matched.peekable();
        matched.peek()?;
        Some(Hit { shards: BTreeSet::from_iter(matched.flat_map(holders)), generation })
    }

    /// Whether `shard` could find anything of ours in the block of `hit`.
    ///
    /// A compact filter shows a spend by the coin's script, which does not lead to a lone outpoint.
    pub(super) fn could_match(&self, shard: Shard, hit: &Hit) -> bool {
        let Contents { generation, has_lone_outpoints, .. } = self.shards[shard];
        hit.shards.contains(&shard) || has_lone_outpoints || generation > hit.generation
    }

    fn shard_of(&self, element: &[u8]) -> Option<Shard> {
        self.shards.iter().position(|shard| shard.elements.contains(element))
    }

    /// Starts from nothing, because the watch set was built anew.
    pub(super) fn clear(&mut self) {
        self.shards.clear();
        self.loaded.values_mut().flat_map(|loaded| &mut loaded.session).for_each(Session::void);
    }

    /// Follows the watch set's changes.
    pub(crate) fn follow(&mut self, watch_set: &mut WatchSet) {
        for change in watch_set.take_changes() {
            match change {
                SetChange::Script(script) => {
                    let Some(element) = filter_element(&script) else { continue };
                    let shard = self.add(element, None, |_| Vec::new());
                    self.shards[shard].generation = watch_set.generation();
                }
                SetChange::Outpoint(outpoint) => {
                    let shard = self.add(&outpoint_element(outpoint), None, |_| Vec::new());
                    self.shards[shard].has_lone_outpoints = true;
                }
                SetChange::Release(outpoint) => {
                    let element = outpoint_element(outpoint);
                    self.shards.iter_mut().any(|shard| shard.elements.remove(&element[..]));
                }
            }
        }
    }

    /// Adds a coin that a block has revealed. `informed` is told its shard and whether its script
    /// is there too, and returns the sessions that have added the coin by themselves.
    pub(super) fn add_coin(
        &mut self,
        coin: &NewCoin,
        informed: impl FnOnce(Shard, bool) -> Vec<u64>,
    ) {
        let of_script = filter_element(&coin.script).and_then(|element| self.shard_of(element));
        let informed = |shard| informed(shard, of_script == Some(shard));
        let element = outpoint_element(coin.outpoint);
        // If it was never pending, a spend of it may have entered a mempool without matching.
        if self.shard_of(&element).is_none() {
            self.loaded.values_mut().for_each(|loaded| loaded.has_gap = true);
        }
        let shard = self.add(&element, of_script, informed);
        self.shards[shard].has_lone_outpoints |= of_script != Some(shard);
    }

    /// Puts an element in a shard, unless it has one, and queues it for all sessions but the `informed`.
    fn add(
        &mut self,
        element: &[u8],
        preferred: Option<Shard>,
        informed: impl FnOnce(Shard) -> Vec<u64>,
    ) -> Shard {
        // Peers add coins to their script's filter by themselves, which is worth overfilling it a little.
        let has_room = |&shard: &Shard| self.shards[shard].elements.len() < self.capacity * 6 / 5;
        let shard = (self.shard_of(element).or(preferred.filter(has_room)))
            .or_else(|| self.shards.iter().position(|shard| shard.elements.len() < self.capacity))
            .unwrap_or(self.shards.len());
        if shard == self.shards.len() {
            self.shards.push(Contents::default());
        }
        let informed = informed(shard);
        if self.shards[shard].elements.insert(element.into()) {
            self.fingerprints.insert(element);
            let sessions = self.loaded.values_mut().flat_map(|loaded| &mut loaded.session);
            let holding = sessions.filter(|it| [shard, ALL_SHARDS].contains(&it.shard()));
            let lacking = holding.filter(|it| !informed.contains(&it.id()));
            lacking.for_each(|session| session.add(element.into()));
        }
        shard
    }

    /// The shard that `peer` has loaded.
    pub(super) fn shard_at(&self, peer: PeerId) -> Option<Shard> {
        self.loaded[peer].session.as_ref().map(Session::shard)
    }

    /// Whether `peer` relays by the filter of all shards.
    pub(super) fn is_overfull_at(&self, peer: PeerId) -> bool {
        self.shard_at(peer) == Some(ALL_SHARDS)
    }

    /// As [`Session::endurance`], if `peer` has a filter to scan with.
    pub(super) fn endurance(&self, peer: PeerId, matched_outputs: f64) -> Option<u32> {
        let session = self.loaded[peer].session.as_ref().filter(|it| it.shard() != ALL_SHARDS)?;
        Some(session.endurance(matched_outputs))
    }

    /// Makes `peer` hold `shard` as it stands now, and returns the session that its next requests belong to.
    ///
    /// Returns `None` while a reload waits for answers in flight, whose coins it would otherwise wipe.
    pub(super) fn load(&mut self, peer: &mut Peer, shard: Shard) -> Option<u64> {
        let loaded = &mut self.loaded[peer.id];
        let sound = loaded.session.as_mut().filter(|it| it.shard() == shard && !it.is_void());
        let held_everything = sound.is_some();
        if let Some(session) = sound {
            let is_worn = session.is_worn();
            for element in session.take_backlog() {
                peer.send(Outgoing::FilterAdd(element.into()));
            }
            if !is_worn {
                return Some(session.id());
            }
        }
        if peer.owes(Topic::Blocks) {
            return None;
        }
        let shards = if shard == ALL_SHARDS { &self.shards } else { &self.shards[shard..=shard] };
        let elements = Vec::from_iter(shards.iter().flat_map(|it| &it.elements).map(AsRef::as_ref));
        let filter = self.recipe.make(elements.into_iter());
        peer.send(Outgoing::FilterLoad((&filter).into()));
        // Reloading a worn filter is no gap. A gap has the mempool listed, which would wear it again.
        loaded.has_gap |= !held_everything;
        self.last_session += 1;
        let worn_rate = self.recipe.worn_rate(&filter);
        loaded.session = Some(Session::new(self.last_session, shard, filter, worn_rate));
        Some(self.last_session)
    }

    /// Has peers relay what may concern us. A scan with several shards needs their filters first.
    pub(super) fn subscribe(&mut self, peers: &mut Peers, is_scanning: bool) -> Vec<Subscription> {
        let Some(first) = self.shards().next() else { return Vec::new() };
        let shard = if self.is_split() { ALL_SHARDS } else { first };
        let mut holders = peers.iter().filter(|it| self.shard_at(it.id) == Some(shard)).count();
        let subscribe = |peer: &mut Peer| {
            let holds = self.shard_at(peer.id) == Some(shard);
            if holds || shard != ALL_SHARDS || !is_scanning && holders < ALL_SHARDS_PEERS {
                self.load(peer, shard);
                holders += usize::from(!holds);
            }
            let is_active = self.shard_at(peer.id) == Some(shard);
            let has_gap = std::mem::take(&mut self.loaded[peer.id].has_gap);
            Subscription { peer: peer.id, is_active, has_gap }
        };
        peers.iter_mut().filter(|it| it.uses_bloom && it.version.relays).map(subscribe).collect()
    }

    /// Has `peer` match every coinbase in the blocks that it is asked for next.
    pub(super) fn match_coinbases(&mut self, peer: &mut Peer) {
        // Swapping our filter out, however briefly, could lose an announcement.
        let Some(session) = &mut self.loaded[peer.id].session else {
            return self.match_only_coinbases(peer);
        };
        session.note_matches_coinbases();
        peer.send(Outgoing::FilterAdd(outpoint_element(OutPoint::null()).into()));
    }

    /// Has `peer` match nothing else, until the next [`Self::load`].
    ///
    /// This filter is the same for everybody, and has one false positive in 10^28.
    pub(super) fn match_only_coinbases(&mut self, peer: &mut Peer) {
        let mut filter = BloomFilter::new(Shape::clamped(64, 20), 0, Update::None);
        filter.insert(&outpoint_element(OutPoint::null())).ok();
        peer.send(Outgoing::FilterLoad((&filter).into()));
        self.void(peer.id);
    }

    /// The peer's filter may lack something that we counted on, so it must be loaded again.
    pub(super) fn void(&mut self, peer: PeerId) {
        self.loaded[peer].session.iter_mut().for_each(Session::void);
    }

    /// Follows a transaction of a block that the peer says its filter matched.
    pub(super) fn note_match(&mut self, peer: &mut Peer, transaction: &Transaction) {
        let Loaded { session: Some(session), padded_reloads, .. } = &mut self.loaded[peer.id]
        else {
            return;
        };
        *padded_reloads += u32::from(!session.follow(transaction) && session.note_padding());
        if *padded_reloads > MAX_PADDED_RELOADS {
            peer.dismiss(Fault::Pads);
        }
    }

    /// Follows a transaction from its mempool, which may or may not have matched.
    pub(super) fn note_relay(&mut self, peer: PeerId, transaction: &Transaction) {
        if let Some(session) = &mut self.loaded[peer].session {
            session.follow(transaction);
        }
    }

    pub(super) fn peer_left(&mut self, peer: PeerId) {
        self.loaded.remove(peer);
    }
}
