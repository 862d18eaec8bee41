//! Recording unconfirmed transactions on somebody's word, within a quota.

use std::collections::BTreeSet;

use bitcoin::{Transaction, Txid};

use crate::{Ledger, Store, StoreError, TxStatus, WatchSet};

/// The slots that a source has left. An ordinary payment takes one.
#[derive(Clone, Copy, Debug)]
pub struct Allowance {
    /// For transactions that are pending at one time.
    pub pending: u64,
    /// For all of today's, including those that came to nothing.
    pub today: u64,
}

impl Allowance {
    /// Whether so many slots are left. A rival makes its own room among the pending ones.
    pub fn covers(self, slots: u64, is_rival: bool) -> bool {
        slots <= self.today && (is_rival || slots <= self.pending)
    }
}

/// What became of relayed transactions.
#[derive(Debug, Default)]
pub struct RelayOutcome {
    /// Those that need not be fetched again until more is watched.
    pub examined: Vec<Txid>,
    /// Whether any became pending.
    pub has_new: bool,
    /// The transactions that the new ones spend from.
    pub parents: BTreeSet<Txid>,
    /// The slots of the last one that did not fit.
    pub refused_slots: Option<u64>,
}

pub(super) fn record(
    transactions: impl IntoIterator<Item = (Txid, Transaction)>,
    source: &str,
    mut allowance: Allowance,
    ledger: &mut Ledger<'_>,
    store: &Store,
    watch_set: &mut WatchSet,
) -> Result<RelayOutcome, StoreError> {
    let mut outcome = RelayOutcome::default();
    if watch_set.is_outdated(store)? {
        return Ok(outcome);
    }
    for (txid, transaction) in transactions {
        let spent: Vec<_> =
            transaction.input.iter().map(|input| input.previous_output.txid).collect();
        let Some(relayed) = watch_set.examine(transaction) else { continue };
        let slots = relayed.slots();
        if !allowance.covers(slots, false) && store.status(txid)? != Some(TxStatus::Pending) {
            let is_rival = ledger.is_rival(&relayed)?;
            if !allowance.covers(slots, is_rival) {
                outcome.refused_slots = Some(slots);
                if is_rival {
                    ledger.record_displacement(relayed)?;
                }
                continue;
            }
        }
        watch_set.expect_kin(&relayed)?;
        if ledger.record_relayed(relayed, source)? {
            allowance.pending = allowance.pending.saturating_sub(slots);
            allowance.today = allowance.today.saturating_sub(slots);
            outcome.parents.extend(spent);
            outcome.has_new = true;
        }
        outcome.examined.push(txid);
    }
    // This cannot be refused: the set was found current above, within the same transaction.
    watch_set.take_unsaved().save(ledger)?;
    Ok(outcome)
}
