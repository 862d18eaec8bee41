//! Recording a proven transaction, and keeping its proof.

use std::sync::Arc;

use super::share::Share;
use super::{Ledger, Record, TxStatus, confirmations};
use crate::proof::ProvenTransaction;
use crate::store::sql::{Wire, json_array};
use crate::{Event, EventKind, Match, StoreError};

impl Ledger<'_> {
    /// Records a proven transaction, settling it at once if it has `depth` confirmations.
    /// Recording it again changes nothing.
    pub fn confirm(&mut self, found: Match, depth: u32) -> Result<(), StoreError> {
        let Match { mut proven, vouts, .. } = found;
        let (txid, height) = (proven.txid, proven.inclusion.block.height);
        let known = self.store.record(txid)?;
        let mut shown = std::mem::take(&mut proven.shown_coins);
        // What verified witnesses show replaces what a peer's did.
        if let Some(record) = known.as_ref().filter(|_| !proven.has_witnesses) {
            shown.extend(self.store.unknown_coins(record)?);
        }
        let (share, added) = self.share(&proven.transaction, known.as_ref(), &vouts, shown)?;
        let rivals = self.rivals(txid, &proven.transaction)?;
        if known.is_none() && share.is_empty() && rivals.is_empty() {
            return Ok(());
        }
        let mut replaces = self.displace(&rivals, &proven.transaction)?;
        if known.as_ref().is_some_and(|record| !record.is_ours) {
            // It displaced these before it was known to be ours, so no event of its own names them.
            let earlier =
                rivals.iter().filter(|rival| rival.is_ours && rival.replaced_by == Some(txid));
            replaces.extend(earlier.map(|rival| rival.txid));
        }

        let kind = EventKind::Confirmed;
        let (record, event) = match known {
            Some(mut record) if record.status == TxStatus::Confirmed => {
                let event = self.event_for_new_part(kind, &record, &share, &added)?;
                self.store_share(&mut record, &share)?;
                (record, event)
            }
            _ => {
                let mut record = self.store_confirmed(proven, known.as_ref(), &share, depth)?;
                self.store_unknown_coins(&mut record, &share)?;
                record.is_own |= !share.coins.is_empty() && self.adopt(txid)?;
                let event =
                    record.is_ours.then(|| self.event(kind, &record, &share)).transpose()?;
                (record, event)
            }
        };

        // Only the outputs that this scan follows become coins: nobody else would look for their spends.
        if added.len() < vouts.len() {
            let sql = "UPDATE outputs SET height = ?1
                       WHERE tx = ?2 AND vout IN (SELECT value FROM json_each(?3))";
            self.change_outputs(record.id, sql, (height, record.id, json_array(&vouts)))?;
        }
        let early_spenders = self.add_outputs(record.id, txid, &added, Some(height))?;
        self.mark_spent(&share.coins, Some(height))?;
        if let Some(event) = event {
            self.announce_settling(Event { replaces, ..event }, record.is_settled)?;
        }
        self.debit_spenders(early_spenders)
    }

    /// Stores a transaction as confirmed, which was unconfirmed if it is `known` at all.
    fn store_confirmed(
        &mut self,
        proven: ProvenTransaction,
        known: Option<&Record>,
        share: &Share,
        depth: u32,
    ) -> Result<Record, StoreError> {
        let proof = self.store_proof(&proven)?;
        let ProvenTransaction { txid, transaction, inclusion, position, .. } = proven;
        let height = inclusion.block.height;
        let is_settled = confirmations(height, self.tip_height) >= depth;
        let (is_ours, net_sat) = (!share.is_empty(), share.net_sat());
        let id = if let Some(&Record { id, .. }) = known {
            self.pending_changed = true;
            self.store.run(
                "UPDATE transactions SET status = 'confirmed', place = ?, position = ?, is_ours = ?,
                     is_settled = ?, net_sat = ?, proof = ?, replaced_by = NULL, source = NULL
                 WHERE id = ?",
                (height, position, is_ours, is_settled, net_sat, proof, id),
            )?;
            id
        } else {
            let (is_coinbase, raw) = (transaction.is_coinbase(), Wire(&transaction));
            let id = self.store.insert(
                "INSERT INTO transactions
                     (txid, status, place, position, is_ours, is_coinbase, is_settled, net_sat, raw, proof)
                 VALUES (?, 'confirmed', ?, ?, ?, ?, ?, ?, ?, ?)",
                (Wire(txid), height, position, is_ours, is_coinbase, is_settled, net_sat, raw, proof),
            )?;
            self.index_inputs(id, &transaction)?;
            id
        };
        Ok(Record {
            id,
            txid,
            status: TxStatus::Confirmed,
            inclusion: Some(inclusion),
            is_ours,
            is_own: known.is_some_and(|record| record.is_own),
            is_settled,
            was_seen: known.is_some_and(|record| record.was_seen),
            net_sat,
            spends_unknown: known.is_some_and(|record| record.spends_unknown),
            replaced_by: None,
            transaction,
        })
    }

    /// Returns the proof's row, which an earlier transaction of the block has usually made.
    fn store_proof(&mut self, proven: &ProvenTransaction) -> Result<i64, StoreError> {
        let proof = proven.proof();
        self.block_proofs.retain(|(stored, _)| stored.header == proof.header);
        if let Some(&(_, id)) =
            self.block_proofs.iter().find(|(stored, _)| Arc::ptr_eq(stored, proof))
        {
            return Ok(id);
        }
        let sql = "INSERT INTO proofs (header, tree) VALUES (?, ?)";
        let id = self.store.insert(sql, (Wire(proof.header), &proof.tree))?;
        self.block_proofs.push((proof.clone(), id));
        Ok(id)
    }

    /// Deletes the proof of a transaction that is about to lose it, unless another one shares it.
    pub(super) fn release_proof(&mut self, record: &Record) -> Result<(), StoreError> {
        if record.inclusion.is_none() {
            return Ok(());
        }
        self.block_proofs.clear();
        let sql = "DELETE FROM proofs WHERE id = (
                       SELECT proof FROM transactions t WHERE id = ? AND NOT EXISTS (
                           SELECT 1 FROM transactions other
                           WHERE other.place = t.place AND other.proof = t.proof AND other.id != t.id))";
        self.store.run(sql, [record.id]).map(drop)
    }
}
