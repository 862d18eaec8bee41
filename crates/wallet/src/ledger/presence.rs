//! Whether the network still has a pending transaction.
//!
//! No message reports an eviction: it shows only when peers are asked. What they said is stored,
//! so that short runs come to the same verdict as a long one.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// How many times the usual wait a transaction gets when no peer that had it can be asked.
const ABSENCE_FACTOR: u32 = 12;
const MAX_HOLDERS: usize = 16;

/// What peers have said of a pending transaction. Times are in Unix seconds.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Presence {
    /// The peers known to have had it.
    pub(crate) holders: BTreeSet<String>,
    /// The first of the polls in a row in which no peer had it.
    missing_since: Option<u64>,
    /// The first of those in which a holder was asked.
    denied_since: Option<u64>,
}

/// The peers that were asked for a transaction at one time.
#[derive(Clone, Debug, Default)]
pub struct PollAnswers {
    /// Those that sent it.
    pub sent_by: Vec<String>,
    /// Those that did not.
    pub denied_by: Vec<String>,
}

impl Presence {
    /// Whether no peer had it when they were last asked.
    pub fn is_missing(&self) -> bool {
        self.missing_since.is_some()
    }

    /// Whether a peer's not having it says anything.
    pub fn was_held_by(&self, peer: &str) -> bool {
        self.holders.is_empty() || self.holders.contains(peer)
    }

    /// Takes in a poll. Returns whether the transaction has now been gone for `drop_after`.
    pub fn note(&mut self, answers: &PollAnswers, drop_after: Duration, now: u64) -> bool {
        if !answers.sent_by.is_empty() {
            let room = MAX_HOLDERS.saturating_sub(self.holders.len());
            self.holders.extend(answers.sent_by.iter().take(room).cloned());
            (self.missing_since, self.denied_since) = (None, None);
            return false;
        }
        // The clock may have been put back since.
        let has_lasted = |since: &mut Option<u64>, wait: Duration| {
            now - *since.insert(since.map_or(now, |since| since.min(now))) > wait.as_secs()
        };
        let is_denied = answers.denied_by.iter().any(|peer| self.was_held_by(peer));
        let is_absent =
            has_lasted(&mut self.missing_since, drop_after.saturating_mul(ABSENCE_FACTOR));
        is_denied && has_lasted(&mut self.denied_since, drop_after) || is_absent
    }
}
