//! The Bloom filters that stand for the watch set, and what each peer holds of them.
//!
//! Every element lives in exactly one shard, and one shard is one filter. Most wallets have one.

mod recipe;
mod session;

use bitcoin::Transaction;
use bloomlight_filter::{FalsePositiveRate, outpoint_element};
use bloomlight_p2p::Outgoing;
use bloomlight_wallet::input::filter_element;
use bloomlight_wallet::{Generation, SetChange, Store, StoreError, WatchSet};
use rustc_hash::FxHashSet;

use self::recipe::Recipe;
pub(super) use self::session::Session;
use super::Fault;
use super::peer::{Expect, Peer};

/// The elements placed in one filter: the largest then matches about one stranger's in 10,000.
const SHARD_FILL: usize = 15_000;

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
    pub(crate) recipe: Recipe,
    last_session: u64,
}

impl Filters {
    pub(crate) fn new(store: &Store, rate: FalsePositiveRate) -> Result<Self, StoreError> {
        Ok(Self {
            shards: Vec::new(),
            capacity: SHARD_FILL,
            recipe: Recipe::new(store, rate)?,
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

    /// Makes `peer` hold `shard` as it stands now, and returns the session that its next requests belong to.
    ///
    /// Returns `None` while a reload waits for answers in flight, whose coins it would otherwise wipe.
    pub(super) fn equip(&mut self, peer: &mut Peer, shard: Shard) -> Option<u64> {
        let is_answering = peer.awaited().any(|expected| matches!(expected, Expect::Blocks(_)));
        let sound = peer.session().filter(|session| session.shard == shard && !session.is_void());
        let held_everything = sound.is_some();
        if let Some(session) = sound {
            let (id, is_worn, backlog) = (session.id, session.is_worn(), session.take_backlog());
            backlog.into_iter().for_each(|element| peer.send(Outgoing::FilterAdd(element.into())));
            if !is_worn {
                return Some(id);
            }
        }
        if is_answering {
            return None;
        }
        let filter = self.recipe.make(self.shards[shard].elements.iter().map(AsRef::as_ref));
        peer.send(Outgoing::FilterLoad((&filter).into()));
        // A new filter is not shown what arrived while the old one lacked something. A listing
        // wears a filter, so wear alone must never lead to another.
        peer.relay.must_list |= !held_everything;
        self.last_session += 1;
        let worn_rate = self.recipe.worn_rate(&filter);
        let session = Session::new(self.last_session, shard, filter, worn_rate);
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
        if !session.follow(transaction) && session.note_padding() {
            self.scan.padded_reloads += 1;
        }
        if self.scan.padded_reloads > MAX_PADDED_RELOADS {
            self.dismiss(Fault::Pads);
        }
    }

    /// Follows a transaction from its mempool, which may or may not have matched.
    pub(super) fn note_relay(&mut self, transaction: &Transaction) {
        if let Some(session) = self.session() {
            session.follow(transaction);
        }
    }
}
