//! How much may be stored on each peer's word, in slots. An ordinary payment takes one.

use std::collections::{BTreeMap, BTreeSet};

use bloomlight_wallet::{Allowance, SourceLoad, Store, StoreError};

use crate::Config;
use crate::machine::Now;

/// The pending transactions stored on the word of a stranger, of all strangers, and of a named peer.
const STRANGER_QUOTA: u64 = 1_000;
const ALL_STRANGERS_QUOTA: u64 = 2_000;
const NAMED_QUOTA: u64 = 5_000;
/// How many quotas of transactions that came to nothing a source may run up in a day.
const DAILY_QUOTAS: u64 = 4;

fn left(quota: u64, load: SourceLoad) -> Allowance {
    let today = (DAILY_QUOTAS * quota).saturating_sub(load.recent);
    Allowance { pending: quota.saturating_sub(load.pending), today }
}

#[derive(Default)]
pub(super) struct Quotas {
    named: BTreeSet<String>,
    /// The sources that have been refused a transaction, with the slots that it needed.
    refused: BTreeMap<String, u64>,
}

impl Quotas {
    pub(super) fn new(config: &Config) -> Self {
        let named = config.peers.iter().map(ToString::to_string).collect();
        Self { named, refused: BTreeMap::new() }
    }

    pub(super) fn allowance(
        &self,
        source: &str,
        store: &Store,
        now: Now,
    ) -> Result<Allowance, StoreError> {
        let loads = store.source_loads(now.unix)?;
        let own = loads.get(source).copied().unwrap_or_default();
        if self.named.contains(source) {
            return Ok(left(NAMED_QUOTA, own));
        }
        let strangers = loads.iter().filter(|(source, _)| !self.named.contains(*source));
        let together = strangers.fold(SourceLoad::default(), |sum, (_, load)| SourceLoad {
            pending: sum.pending + load.pending,
            recent: sum.recent + load.recent,
        });
        let (own, all) = (left(STRANGER_QUOTA, own), left(ALL_STRANGERS_QUOTA, together));
        Ok(Allowance { pending: own.pending.min(all.pending), today: own.today.min(all.today) })
    }

    pub(super) fn note_refusal(&mut self, source: &str, slots: u64) {
        if self.refused.insert(source.to_owned(), slots).is_none() {
            tracing::warn!(
                "peer {source} has sent too many unconfirmed payments; further ones show once they are mined"
            );
        }
    }

    /// Whether a transaction has been left out, and there is still no room for it.
    pub(super) fn is_full(&self) -> bool {
        !self.refused.is_empty()
    }

    /// The sources that have room again for what they were refused.
    pub(super) fn take_relieved(
        &mut self,
        store: &Store,
        now: Now,
    ) -> Result<Vec<String>, StoreError> {
        let mut relieved = Vec::new();
        for (source, slots) in std::mem::take(&mut self.refused) {
            if self.allowance(&source, store, now)?.covers(slots, false) {
                relieved.push(source);
            } else {
                self.refused.insert(source, slots);
            }
        }
        Ok(relieved)
    }
}
