//! The Bloom filters that stand for the watch set, and what each peer holds of them.
//!
//! Every element lives in exactly one shard, and one shard is one filter. Most wallets have one.

use bitcoin::Transaction;
use bloomlight_filter::{
    BloomFilter, FalsePositiveRate, MAX_FILTER_BYTES, MAX_HASH_FUNCTIONS, Shape, Update,
    outpoint_element,
};
use bloomlight_p2p::Outgoing;
use bloomlight_wallet::input::filter_element;
use bloomlight_wallet::{Generation, SetChange, Store, StoreError, WatchSet};
use rustc_hash::FxHashSet;

use super::Fault;
use super::peer::{Expect, Peer};

/// The elements placed in one filter: the largest then matches about one stranger's in 10,000.
const SHARD_FILL: usize = 15_000;

/// Room for the first coins of a small wallet.
const HEADROOM: usize = 20;
/// Sizes go in steps of this factor, since each new size reveals more to whoever saw the last.
const SIZE_STEP: usize = 4;
/// With more elements than this to add, a peer is sent a new filter instead.
const MAX_BACKLOG: usize = 200;
/// Unrelated transactions that a peer may send, as its filter also learns from relay that we miss.
const MAX_PADDING: u32 = 32;
/// Reloads that may fail to stop the padding.
const MAX_PADDED_RELOADS: u32 = 2;

pub(super) type Element = Box<[u8]>;

/// The index of a filter.
pub(super) type Shard = usize;

#[derive(Default)]
struct Contents {
    elements: FxHashSet<Element>,
    /// When it last gained a script.
    generation: Generation,
}

pub(crate) struct Filters {
    shards: Vec<Contents>,
    pub(super) capacity: usize,
    tweak: u32,
    rate: FalsePositiveRate,
    /// The size in use, and the size in the store.
    bytes: usize,
    stored_bytes: usize,
    last_session: u64,
}

impl Filters {
    pub(crate) fn new(store: &Store, rate: FalsePositiveRate) -> Result<Self, StoreError> {
        let bytes = store.filter_bytes()? as usize;
        Ok(Self {
            shards: Vec::new(),
            capacity: SHARD_FILL,
            tweak: store.filter_tweak()?,
            rate,
            bytes,
            stored_bytes: bytes,
            last_session: 0,
        })
    }

    /// The shards that hold anything.
    pub(crate) fn shards(&self) -> impl Iterator<Item = Shard> {
        (0..self.shards.len()).filter(|&shard| !self.shards[shard].elements.is_empty())
    }

    pub(crate) fn len(&self, shard: Shard) -> usize {
        self.shards[shard].elements.len()
    }

    pub(super) fn is_split(&self) -> bool {
        self.shards().nth(1).is_some()
    }

    pub(super) fn clear(&mut self) {
        self.shards.clear();
    }

    pub(super) fn shard_of(&self, element: &[u8]) -> Option<Shard> {
        self.shards.iter().position(|shard| shard.elements.contains(element))
    }

    pub(super) fn generation(&self, shard: Shard) -> Generation {
        self.shards[shard].generation
    }

    /// Follows the watch set's changes, and returns the elements that they added.
    pub(crate) fn follow(&mut self, watch_set: &mut WatchSet) -> Vec<(Shard, Element)> {
        let mut added = Vec::new();
        for change in watch_set.take_changes() {
            match change {
                SetChange::Script(script) => {
                    let Some(element) = filter_element(&script) else { continue };
                    let (shard, is_new) = self.add(element, None);
                    self.shards[shard].generation = watch_set.generation();
                    added.extend(is_new.then(|| (shard, element.into())));
                }
                SetChange::Outpoint(outpoint) => {
                    let element = outpoint_element(outpoint);
                    let (shard, is_new) = self.add(&element, None);
                    added.extend(is_new.then(|| (shard, element.into())));
                }
                SetChange::Release(outpoint) => {
                    let element = outpoint_element(outpoint);
                    self.shards.iter_mut().any(|shard| shard.elements.remove(&element[..]));
                }
            }
        }
        added
    }

    /// Adds an element, to `preferred` if there is room. Returns its shard and whether it is new.
    pub(super) fn add(&mut self, element: &[u8], preferred: Option<Shard>) -> (Shard, bool) {
        match self.shard_of(element) {
            Some(shard) => (shard, false),
            None => (self.place(element.into(), preferred), true),
        }
    }

    fn place(&mut self, element: Element, preferred: Option<Shard>) -> Shard {
        // Peers add coins to their script's filter by themselves, which is worth overfilling it a little.
        let shard = (preferred.filter(|&shard| self.len(shard) < self.capacity * 6 / 5))
            .or_else(|| self.shards.iter().position(|shard| shard.elements.len() < self.capacity))
            .unwrap_or(self.shards.len());
        if shard == self.shards.len() {
            self.shards.push(Contents::default());
        }
        self.shards[shard].elements.insert(element);
        shard
    }

    /// A roomy filter with as few hash functions as reach the rate: it costs a node least to test,
    /// and stays near the rate as coins are added.
    pub(crate) fn shape(&self, elements: usize) -> Shape {
        let wanted = (2 * Shape::optimal(elements + HEADROOM, self.rate).bytes()).max(self.bytes);
        let steps = std::iter::successors(Some(MAX_FILTER_BYTES), |bytes| Some(bytes / SIZE_STEP));
        let bytes =
            steps.take_while(|&bytes| bytes >= wanted.max(1)).last().unwrap_or(MAX_FILTER_BYTES);
        let rate = |shape: &Shape| shape.expected_rate(elements).max(self.rate.get());
        let shapes = (1..=MAX_HASH_FUNCTIONS).map(|functions| Shape::clamped(bytes, functions));
        shapes.min_by(|a, b| rate(a).total_cmp(&rate(b))).unwrap_or(Shape::clamped(bytes, 1))
    }

    /// The new size, if it has grown past the stored one.
    pub(super) fn take_growth(&mut self) -> Option<u32> {
        (std::mem::replace(&mut self.stored_bytes, self.bytes) != self.bytes)
            .then_some(self.bytes as u32)
    }

    /// Makes `peer` hold `shard` as it stands now, and returns the session that its next requests belong to.
    ///
    /// Returns `None` while a reload waits for answers in flight, whose coins it would otherwise wipe.
    pub(super) fn equip(&mut self, peer: &mut Peer, shard: Shard) -> Option<u64> {
        let is_answering = peer.awaited().any(|expected| matches!(expected, Expect::Blocks(_)));
        if let Loaded::Filter(session) = &mut peer.loaded
            && session.shard == shard
            && !session.is_spent()
        {
            let (id, backlog) = (session.id, std::mem::take(&mut session.backlog));
            for element in &backlog {
                session.mirror.insert(element).ok();
            }
            backlog.into_iter().for_each(|element| peer.send(Outgoing::FilterAdd(element.into())));
            return Some(id);
        }
        if is_answering {
            return None;
        }
        let shape = self.shape(self.len(shard));
        self.bytes = shape.bytes();
        let mut mirror = BloomFilter::new(shape, self.tweak, Update::All);
        for element in &self.shards[shard].elements {
            mirror.insert(element).ok();
        }
        peer.send(Outgoing::FilterLoad((&mirror).into()));
        let worn_rate = (10.0 * self.rate.get())
            .min(self.rate.get() + 0.05)
            .max(2.0 * mirror.false_positive_rate());
        self.last_session += 1;
        let session = Session {
            id: self.last_session,
            shard,
            mirror,
            worn_rate,
            backlog: Vec::new(),
            padding: 0,
            is_void: false,
        };
        peer.loaded = Loaded::Filter(Box::new(session));
        Some(self.last_session)
    }
}

/// What a peer filters with.
pub(super) enum Loaded {
    /// Nothing yet, so it relays nothing.
    Nothing,
    Filter(Box<Session>),
    /// No filter, so it relays everything.
    Cleared,
}

/// The life of one `filterload` on one connection.
pub(super) struct Session {
    pub(super) id: u64,
    pub(super) shard: Shard,
    /// Our estimate of the peer's copy. It measures decay; coverage never rests on it.
    mirror: BloomFilter,
    /// The false-positive rate at which it is reloaded.
    worn_rate: f64,
    /// Elements to add before the next request.
    backlog: Vec<Element>,
    padding: u32,
    is_void: bool,
}

impl Session {
    pub(super) fn add(&mut self, element: Element) {
        self.is_void |= self.backlog.len() >= MAX_BACKLOG;
        if !self.is_void {
            self.backlog.push(element);
        }
    }

    /// The peer may lack something that we counted on, so it must be loaded again.
    pub(super) fn void(&mut self) {
        self.is_void = true;
    }

    fn is_spent(&self) -> bool {
        self.is_void || self.mirror.false_positive_rate() > self.worn_rate
    }

    /// How many more elements it can take before it matches far too much.
    pub(super) fn endurance(&self) -> f64 {
        let shape = self.mirror.shape();
        let functions = f64::from(shape.hash_functions());
        let ruinous_fill = (2.0 * self.worn_rate).clamp(0.01, 0.9).powf(functions.recip());
        let elements_at = |fill: f64| -(8.0 * shape.bytes() as f64) / functions * (-fill).ln_1p();
        (elements_at(ruinous_fill) - elements_at(self.mirror.fill().min(ruinous_fill))).max(0.0)
    }
}

impl Peer {
    pub(super) fn session(&mut self) -> Option<&mut Session> {
        match &mut self.loaded {
            Loaded::Filter(session) => Some(session),
            Loaded::Nothing | Loaded::Cleared => None,
        }
    }

    /// Follows a transaction that the peer says its filter matched.
    pub(super) fn note_match(&mut self, transaction: &Transaction) {
        let Some(session) = self.session() else { return };
        if session.mirror.matches_and_update(transaction) {
            return;
        }
        session.padding += 1;
        if session.padding == MAX_PADDING {
            session.void();
            self.scan.padded_reloads += 1;
        }
        if self.scan.padded_reloads > MAX_PADDED_RELOADS {
            self.dismiss(Fault::Pads);
        }
    }

    /// Follows a transaction from its mempool, which may or may not have matched.
    pub(super) fn note_relay(&mut self, transaction: &Transaction) {
        if let Some(session) = self.session() {
            session.mirror.matches_and_update(transaction);
        }
    }
}
