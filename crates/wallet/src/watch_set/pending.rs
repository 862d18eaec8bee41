//! The pending transactions in memory, kept up to date by reading only those that changed.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use bitcoin::{OutPoint, Txid};
use rustc_hash::FxHashSet;

use super::SetChange;
use crate::db::pending::Outdated;
use crate::{Pending, Result, Store, db};

#[derive(Debug, Default)]
pub(super) struct PendingSet {
    /// As [`Store::pending`].
    list: Vec<Pending>,
    /// The last entry of the table `changed` that the list reflects, once it has been read.
    last_change: Option<i64>,
    /// Every [`Pending::outpoints`], and the provisional ones.
    outpoints: Counts<OutPoint>,
    /// Those of transactions that a write in progress may or may not store.
    provisional: Vec<OutPoint>,
    /// Every [`Pending::contested_from`].
    contested: Counts<u32>,
    /// Those that a peer has shown to spend unknown coins of ours.
    spending_unknown: BTreeSet<Txid>,
}

impl PendingSet {
    pub(super) fn list(&self) -> &[Pending] {
        &self.list
    }

    pub(super) fn has_outpoint(&self, outpoint: OutPoint) -> bool {
        self.outpoints.0.contains_key(&outpoint)
    }

    pub(super) fn has_output_of(&self, txid: Txid) -> bool {
        let outputs = OutPoint::new(txid, 0)..=OutPoint::new(txid, u32::MAX);
        self.outpoints.0.range(outputs).next().is_some()
    }

    pub(super) fn spends_unknown(&self, txid: Txid) -> bool {
        self.spending_unknown.contains(&txid)
    }

    /// See [`WatchSet::next_contested`](super::WatchSet::next_contested).
    pub(super) fn next_contested(&self, from: u32, span: u32) -> Option<Range<u32>> {
        let (&start, _) =
            self.contested.0.range(from.saturating_add(1).saturating_sub(span)..).next()?;
        Some(start.max(from)..start.saturating_add(span))
    }

    /// Holds `outpoint` until the next [`Self::follow`], and returns whether it is new.
    pub(super) fn add_provisional(&mut self, outpoint: OutPoint) -> bool {
        self.provisional.push(outpoint);
        self.outpoints.add(outpoint)
    }

    /// Catches up with `store`, and notes the new outpoints in `changes`.
    ///
    /// Returns whether the list may have changed, and the outpoints that it no longer has.
    pub(super) fn follow(
        &mut self,
        store: &Store,
        changes: &mut Vec<SetChange>,
    ) -> Result<(bool, Vec<OutPoint>)> {
        let update = store.snapshot(|| self.read_update(store))?;
        let (is_changed, mut released) = (update.is_some(), std::mem::take(&mut self.provisional));
        let (stale, fresh) = update.unwrap_or_default();
        for pending in stale {
            released.extend(pending.outpoints);
            pending.contested_from.map(|height| self.contested.remove(height));
            self.spending_unknown.remove(&pending.txid);
        }
        for pending in fresh {
            let new = pending.outpoints.iter().filter(|&&outpoint| self.outpoints.add(outpoint));
            changes.extend(new.copied().map(SetChange::Outpoint));
            pending.contested_from.map(|height| self.contested.add(height));
            self.spending_unknown.extend(pending.spends_unknown.then_some(pending.txid));
            self.list.push(pending);
        }
        if is_changed {
            self.list.sort_by_key(|pending| pending.row.unwrap_or(i64::MAX));
        }
        // This comes last, so that an outpoint which stays is neither released nor added.
        released.retain(|&outpoint| self.outpoints.remove(outpoint));
        Ok((is_changed, released))
    }

    /// If anything changed, takes the stale entries out of the list and reads what replaces them.
    fn read_update(&mut self, store: &Store) -> Result<Option<Update>> {
        let last_change = Some(db::changed::last_id(store)?);
        let offers = self.list.partition_point(|pending| pending.row.is_some());
        let known_offers = self.list[offers..].iter().map(|offer| offer.txid);
        if last_change == self.last_change
            && known_offers.eq(db::funds::offers(store)?.iter().map(|offer| offer.txid))
        {
            return Ok(None);
        }
        let changed =
            self.last_change.map(|id| db::changed::after(store, id)).transpose()?.flatten();
        let update = if let (Some(after), Some(changed)) = (self.last_change, changed) {
            // These depend on their ancestors and on the offers too, so they are always read again.
            let is_related = |pending: &Pending| pending.local.is_some() || pending.follows_local;
            let rows =
                self.list.iter().filter(|it| is_related(it)).filter_map(|it| it.row).collect();
            let fresh = db::pending::read(store, Some(Outdated { after, rows }))?;
            let txids: FxHashSet<_> =
                changed.into_iter().chain(fresh.iter().map(|it| it.txid)).collect();
            let stale = self.list.extract_if(.., |it| is_related(it) || txids.contains(&it.txid));
            (stale.collect(), fresh)
        } else {
            let fresh = store.pending()?;
            (std::mem::take(&mut self.list), fresh)
        };
        self.last_change = last_change;
        Ok(Some(update))
    }
}

/// The stale entries, and the fresh ones.
type Update = (Vec<Pending>, Vec<Pending>);

/// A set that holds each value until it has been removed as often as it was added.
#[derive(Debug, Default)]
struct Counts<T>(BTreeMap<T, u32>);

impl<T: Ord> Counts<T> {
    /// Returns whether `value` is new.
    fn add(&mut self, value: T) -> bool {
        *self.0.entry(value).and_modify(|count| *count += 1).or_insert(1) == 1
    }

    /// Returns whether `value` is gone.
    fn remove(&mut self, value: T) -> bool {
        let Entry::Occupied(mut count) = self.0.entry(value) else { return false };
        *count.get_mut() -= 1;
        *count.get() == 0 && count.remove() == 0
    }
}
