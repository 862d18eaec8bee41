//! A session: the life of one `filterload` on one connection.
//!
//! The peer's copy *wears*: it gains the outpoints of whatever it matches, and so matches ever more.

use bitcoin::Transaction;
use bloomlight_filter::BloomFilter;

use super::{Element, Shard};

/// With more elements than this to add, a peer is sent a new filter instead.
const MAX_BACKLOG: usize = 200;
/// Unrelated transactions that a peer may send, as its filter also learns from relay that we miss.
const MAX_PADDING: u32 = 32;
/// The outputs of a full mainnet block. Any block that is asked for may turn out to be one.
const OUTPUTS_PER_BLOCK: f64 = 10_000.0;

pub(super) struct Session {
    id: u64,
    shard: Shard,
    /// Our estimate of the peer's copy. It measures wear; coverage never rests on it.
    mirror: BloomFilter,
    /// The false-positive rate at which it is reloaded.
    worn_rate: f64,
    /// Elements to add before the next request.
    backlog: Vec<Element>,
    padding: u32,
    is_void: bool,
    matches_coinbases: bool,
}

impl Session {
    pub(super) fn new(id: u64, shard: Shard, mirror: BloomFilter, worn_rate: f64) -> Self {
        Self {
            id,
            shard,
            mirror,
            worn_rate,
            backlog: Vec::new(),
            padding: 0,
            is_void: false,
            matches_coinbases: false,
        }
    }

    pub(super) fn id(&self) -> u64 {
        self.id
    }

    pub(super) fn shard(&self) -> Shard {
        self.shard
    }

    pub(super) fn add(&mut self, element: Element) {
        self.is_void |= self.backlog.len() >= MAX_BACKLOG;
        if !self.is_void {
            self.backlog.push(element);
        }
    }

    /// The elements to send now.
    pub(super) fn take_backlog(&mut self) -> Vec<Element> {
        for element in &self.backlog {
            self.mirror.insert(element).ok();
        }
        std::mem::take(&mut self.backlog)
    }

    /// The peer may lack something that we counted on, so it must be loaded again.
    pub(super) fn void(&mut self) {
        self.is_void = true;
    }

    pub(super) fn is_void(&self) -> bool {
        self.is_void
    }

    pub(super) fn note_matches_coinbases(&mut self) {
        self.matches_coinbases = true;
    }

    /// Whether it matches too much that is not ours.
    pub(super) fn is_worn(&self) -> bool {
        self.matches_coinbases
            || self.padding >= MAX_PADDING
            || self.mirror.false_positive_rate() > self.worn_rate
    }

    /// Follows a transaction that the peer has tested. Returns whether it should have matched.
    pub(super) fn follow(&mut self, transaction: &Transaction) -> bool {
        self.mirror.matches_and_update(transaction)
    }

    /// Notes a transaction that should not have matched. Returns true for the one too many.
    pub(super) fn note_padding(&mut self) -> bool {
        self.padding += 1;
        self.padding == MAX_PADDING
    }

    /// How many more blocks it can go through before it matches far too much, if each brings so
    /// many `matched_outputs`, and if each is full.
    pub(super) fn endurance(&self, matched_outputs: f64) -> u32 {
        let (shape, rate) = (self.mirror.shape(), self.mirror.false_positive_rate());
        let ruinous_rate = (2.0 * self.worn_rate).clamp(0.01, 0.9);
        let room = shape.capacity(ruinous_rate) - shape.capacity(rate);

        // Each output that is tested adds an element with the chance `rate`, which raises that
        // chance. This is the solution of that equation, rounded down.
        let functions = f64::from(shape.hash_functions());
        let outputs_to_fill = |rate: f64| {
            let bits = 8.0 * shape.bytes() as f64;
            bits * rate.powf(functions.recip() - 1.0) / (functions * (functions - 1.0))
        };
        let outputs = outputs_to_fill(rate) - outputs_to_fill(ruinous_rate);
        (room / matched_outputs).min(outputs / OUTPUTS_PER_BLOCK) as u32
    }
}
