//! The transactions that were fetched and did not concern us, so that no listing fetches them again.
//!
//! Each is kept as the fingerprints of its scripts and inputs, and forgotten once one of those is watched.

use std::collections::BTreeMap;

use bitcoin::{Transaction, Txid};

use crate::machine::filters::Fingerprints;

/// Enough for about 400,000 transactions, more than a node's default mempool holds.
const MAX_BYTES: usize = 48 << 20;
/// What a transaction takes beside its fingerprints.
const ENTRY_BYTES: usize = 80;

#[derive(Default)]
pub(super) struct Unrelated {
    known: BTreeMap<Txid, Box<[u64]>>,
    /// Those that have yet to be recorded, and so may turn out to concern us.
    unchecked: BTreeMap<Txid, Box<[u64]>>,
    /// All that was added since the last fresh start.
    bytes: usize,
    /// How many fingerprints were watched at the last check.
    checked: usize,
}

impl Unrelated {
    pub(super) fn contains(&self, txid: &Txid) -> bool {
        self.known.contains_key(txid)
    }

    pub(super) fn note(&mut self, txid: Txid, transaction: &Transaction) {
        let fingerprints = Fingerprints::of(transaction);
        self.bytes += ENTRY_BYTES + size_of_val(&*fingerprints);
        self.unchecked.insert(txid, fingerprints);
        if self.bytes > MAX_BYTES {
            *self = Self::default();
        }
    }

    pub(super) fn forget(&mut self, txid: &Txid) {
        self.known.remove(txid);
        self.unchecked.remove(txid);
    }

    /// Keeps those that have nothing `watched`. Returns whether one that was kept has something now.
    pub(super) fn check(&mut self, watched: &Fingerprints) -> bool {
        let before = self.known.len();
        if std::mem::replace(&mut self.checked, watched.len()) != watched.len() {
            self.known.retain(|_, fingerprints| !watched.has_any(fingerprints));
        }
        let has_lost = self.known.len() < before;
        let unchecked = std::mem::take(&mut self.unchecked).into_iter();
        self.known.extend(unchecked.filter(|(_, it)| !watched.has_any(it)));
        has_lost
    }
}
