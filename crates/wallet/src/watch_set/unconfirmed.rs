//! Picking out the unconfirmed transactions that concern us, and watching for their rivals.

use std::collections::BTreeSet;
use std::ops::Range;

use bitcoin::{OutPoint, Transaction};

use super::view::could_be_valid;
use super::{SetChange, View, WatchSet};
use crate::ledger::unconfirmed::Relayed;
use crate::{Pending, StoreError};

impl WatchSet {
    /// The first heights from `from` on that may hold a rival which no compact filter would show,
    /// if each pending transaction is [contested](Pending::contested_from) for `span` blocks.
    pub fn next_contested(&self, from: u32, span: u32) -> Option<Range<u32>> {
        let start = *self.contested.range(from.saturating_add(1).saturating_sub(span)..).next()?;
        Some(start.max(from)..start.saturating_add(span))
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

    /// Looks out for the rivals and children of `relayed` at once, until the next [`Self::set_pending`].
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
            if self.unconfirmed.insert(outpoint) {
                self.changes.push(SetChange::Outpoint(outpoint));
            }
        }
        Ok(())
    }

    /// Watches for the rivals and children of exactly these transactions.
    pub fn set_pending(&mut self, pending: &[Pending]) {
        self.contested = pending.iter().filter_map(|pending| pending.contested_from).collect();
        let spending_unknown = pending.iter().filter(|pending| pending.spends_unknown);
        self.spending_unknown = spending_unknown.map(|pending| pending.txid).collect();
        let wanted: BTreeSet<_> =
            pending.iter().flat_map(|pending| pending.outpoints.iter().copied()).collect();
        self.changes.extend(wanted.difference(&self.unconfirmed).copied().map(SetChange::Outpoint));
        for outpoint in std::mem::replace(&mut self.unconfirmed, wanted) {
            self.release_if_unwanted(outpoint);
        }
    }

    /// Like [`View::relevance`], but the parent of a pending transaction counts too.
    fn unconfirmed_vouts(&self, transaction: &Transaction) -> Option<Vec<u32>> {
        View::of_mempool(self).relevance(transaction).map(|(vouts, _)| vouts).or_else(|| {
            let txid = transaction.compute_txid();
            let mut spent =
                self.unconfirmed.range(OutPoint::new(txid, 0)..=OutPoint::new(txid, u32::MAX));
            (spent.next().is_some() && could_be_valid(transaction)).then(Vec::new)
        })
    }
}
