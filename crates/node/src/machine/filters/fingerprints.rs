//! A stand-in for the filters that is all but exact, and that no peer sees.

use std::hash::BuildHasher;

use bitcoin::Transaction;
use bloomlight_filter::outpoint_element;
use bloomlight_wallet::input::filter_element;
use rustc_hash::{FxBuildHasher, FxHashSet};

/// A hash of every element that the filters have held. None leaves, so a collision hides nothing.
#[derive(Default)]
pub(in crate::machine) struct Fingerprints(FxHashSet<u64>);

fn fingerprint(element: &[u8]) -> u64 {
    FxBuildHasher.hash_one(element)
}

impl Fingerprints {
    /// Those of the elements by which `transaction` could concern us.
    pub(in crate::machine) fn of(transaction: &Transaction) -> Box<[u64]> {
        let coins = transaction.input.iter().map(|input| outpoint_element(input.previous_output));
        let scripts = transaction.output.iter().filter_map(|it| filter_element(&it.script_pubkey));
        coins.map(|coin| fingerprint(&coin)).chain(scripts.map(fingerprint)).collect()
    }

    pub(super) fn insert(&mut self, element: &[u8]) {
        self.0.insert(fingerprint(element));
    }

    pub(in crate::machine) fn len(&self) -> usize {
        self.0.len()
    }

    pub(in crate::machine) fn has_any(&self, fingerprints: &[u64]) -> bool {
        fingerprints.iter().any(|fingerprint| self.0.contains(fingerprint))
    }
}
