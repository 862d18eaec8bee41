//! How much may be stored on each peer's word.

use std::collections::{BTreeMap, BTreeSet};

use bitcoin::Transaction;
use bloomlight_wallet::SourceLoad;

use crate::machine::Now;
use crate::machine::books::Books;
use crate::{Config, Error};

/// The least that a transaction counts for.
const UNIT_BYTES: u64 = 250;
/// The pending transactions stored on the word of a stranger, of all strangers, and of a named peer.
const STRANGER_QUOTA: u64 = 1_000 * UNIT_BYTES;
const ALL_STRANGERS_QUOTA: u64 = 2_000 * UNIT_BYTES;
const NAMED_QUOTA: u64 = 5_000 * UNIT_BYTES;
/// How many quotas of transactions that came to nothing a source may run up in a day.
const DAILY_QUOTAS: u64 = 4;

/// The bytes that `transaction` counts for, in memory and in a quota.
pub(super) fn cost(transaction: &Transaction) -> u64 {
    UNIT_BYTES.max(transaction.base_size() as u64)
}

pub(super) struct Quotas {
    named: BTreeSet<String>,
    /// What the store last said of each source.
    loads: Option<BTreeMap<String, SourceLoad>>,
}

impl Quotas {
    pub(super) fn new(config: &Config) -> Self {
        Self { named: config.peers.iter().map(ToString::to_string).collect(), loads: None }
    }

    pub(super) fn forget_loads(&mut self) {
        self.loads = None;
    }

    /// The bytes that may still be stored on the word of `source`.
    pub(super) fn allowance(
        &mut self,
        source: &str,
        books: &Books,
        now: Now,
    ) -> Result<u64, Error> {
        let loads = match &mut self.loads {
            Some(loads) => loads,
            empty => empty.insert(books.store.source_loads(now.unix, UNIT_BYTES as u32)?),
        };
        let own = loads.get(source).copied().unwrap_or_default();
        if self.named.contains(source) {
            return Ok(left(NAMED_QUOTA, own));
        }
        let strangers = loads.iter().filter(|(source, _)| !self.named.contains(*source));
        let together = strangers.fold(SourceLoad::default(), |sum, (_, load)| SourceLoad {
            pending: sum.pending + load.pending,
            recent: sum.recent + load.recent,
        });
        Ok(left(STRANGER_QUOTA, own).min(left(ALL_STRANGERS_QUOTA, together)))
    }
}

fn left(quota: u64, load: SourceLoad) -> u64 {
    quota.saturating_sub(load.pending).min((DAILY_QUOTAS * quota).saturating_sub(load.recent))
}
