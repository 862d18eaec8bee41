//! Picking out the unconfirmed transactions that concern us, and watching for their rivals.

use std::ops::Range;

use bitcoin::{OutPoint, Transaction};

use super::view::could_be_valid;
use super::{SetChange, View, WatchSet};
use crate::ledger::unconfirmed::Relayed;
use crate::{Pending, Store, StoreError};

impl WatchSet {
    /// The first heights from `from` on that may hold a rival which no compact filter would show,
    /// if each pending transaction is [contested](Pending::contested_from) for `span` blocks.
    pub fn next_contested(&self, from: u32, span: u32) -> Option<Range<u32>> {
        self.pending.next_contested(from, span)
    }

    /// Whether an unconfirmed transaction pays us, spends from us, or is kin to a pending one.
    pub fn concerns(&self, transaction: &Transaction) -> bool {
        self.unconfirmed_vouts(transaction).is_some()
    }

    /// Returns an unconfirmed transaction for the ledger if it concerns us.
    pub(crate) fn examine(&self, transaction: Transaction) -> Option<Relayed> {
        let vouts = self.unconfirmed_vouts(&transaction)?;
        Some(Relayed { transaction, vouts })
    }

    /// Looks out for the rivals and children of `relayed` at once, until the next [`Self::follow_pending`].
    /// It also grows the look-ahead, as far as a peer's word may.
    pub(crate) fn expect_kin(&mut self, relayed: &Relayed) -> Result<(), StoreError> {
        let Relayed { transaction, vouts } = relayed;
        let scripts = vouts.iter().map(|&vout| &transaction.output[vout as usize].script_pubkey);
        let view = View::of_mempool(self);
        let watched = scripts.flat_map(|script| view.watched(script));
        let children: Vec<_> = watched.flat_map(|watched| &watched.children).copied().collect();
        children.into_iter().try_for_each(|(branch, child)| self.rumour_child(branch, child))?;

        let txid = transaction.compute_txid();
        let inputs = transaction.input.iter().map(|input| input.previous_output);
        for outpoint in inputs.chain(vouts.iter().map(|&vout| OutPoint { txid, vout })) {
            if self.pending.add_provisional(outpoint) {
                self.changes.push(SetChange::Outpoint(outpoint));
            }
        }
        Ok(())
    }

    pub(crate) fn pending(&self) -> &[Pending] {
        self.pending.list()
    }

    /// Watches for the rivals and children of exactly the transactions that `store` has as pending.
    /// Returns whether those may have changed.
    pub(crate) fn follow_pending(&mut self, store: &Store) -> Result<bool, StoreError> {
        let (is_changed, released) = self.pending.follow(store, &mut self.changes)?;
        released.into_iter().for_each(|outpoint| self.release_if_unwanted(outpoint));
        Ok(is_changed)
    }

    /// Like [`View::relevance`], but the parent of a pending transaction counts too.
    fn unconfirmed_vouts(&self, transaction: &Transaction) -> Option<Vec<u32>> {
        View::of_mempool(self).relevance(transaction).map(|(vouts, _)| vouts).or_else(|| {
            let is_parent = self.pending.has_output_of(transaction.compute_txid());
            (is_parent && could_be_valid(transaction)).then(Vec::new)
        })
    }
}
