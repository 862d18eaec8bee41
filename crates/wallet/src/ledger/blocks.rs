//! What blocks do to the ledger: confirming, settling and reorganising.

use bloomlight_chain::BlockId;

use super::record::select_records;
use super::{Ledger, PENDING_PLACE, Record, TxStatus, confirmations};
use crate::store::sql::{Wire, json_array};
use crate::{EventKind, Match, Store, StoreError};

impl Store {
    /// The height of the header tip that confirmations are counted from.
    pub fn tip_height(&self) -> Result<u32, StoreError> {
        self.value("SELECT tip_height FROM wallet", [])
    }

    /// The blocks above `height` that hold stored transactions, lowest first.
    pub fn blocks_above(&self, height: u32) -> Result<Vec<BlockId>, StoreError> {
        let records = self.confirmed_above(height)?;
        let mut blocks: Vec<_> =
            records.iter().rev().filter_map(|record| Some(record.inclusion?.block)).collect();
        blocks.dedup();
        Ok(blocks)
    }

    fn confirmed_above(&self, height: u32) -> Result<Vec<Record>, StoreError> {
        let sql = select_records!(
            "WHERE place > ? AND status = 'confirmed' ORDER BY place DESC, position DESC"
        );
        self.all(sql, [height], Record::read)
    }
}

impl Ledger<'_> {
    /// Moves the tip, and settles what now has `depth` confirmations.
    pub fn set_tip(&mut self, height: u32, depth: u32) -> Result<(), StoreError> {
        self.tip_height = height;
        self.store.run("UPDATE wallet SET tip_height = ?", [height])?;
        let due = select_records!(
            "INDEXED BY transactions_to_settle
             WHERE status = 'confirmed' AND NOT is_settled AND place <= ? ORDER BY place, position"
        );
        for record in
            self.store.all(due, [i64::from(height) + 1 - i64::from(depth)], Record::read)?
        {
            self.store.run("UPDATE transactions SET is_settled = 1 WHERE id = ?", [record.id])?;
            if record.is_ours {
                self.announce(&self.event(
                    EventKind::Settled,
                    &record,
                    &self.stored_share(&record)?,
                )?)?;
            }
        }
        Ok(())
    }

    /// Records a proven transaction, settling it at once if it has `depth` confirmations.
    /// Recording it again changes nothing.
    pub fn confirm(&mut self, found: Match, depth: u32) -> Result<(), StoreError> {
        let Match { proven, vouts, .. } = found;
        let (txid, inclusion) = (proven.txid, proven.inclusion);
        let height = inclusion.block.height;
        let known = self.store.record(txid)?;
        let (share, added) = self.share(&proven.transaction, known.as_ref(), &vouts)?;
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
        let is_deep = confirmations(height, self.tip_height) >= depth;

        let (record, event) = match known {
            Some(mut record) if record.status == TxStatus::Confirmed => {
                let event =
                    self.event_for_new_part(EventKind::Confirmed, &record, &share, &added)?;
                self.store_share(&mut record, &share)?;
                (record, event)
            }
            _ => {
                let (is_ours, net_sat) = (!share.is_empty(), share.net_sat());
                let id = if let Some(record) = &known {
                    self.pending_changed = true;
                    self.store.run(
                        "UPDATE transactions SET status = 'confirmed', place = ?, position = ?, is_ours = ?,
                             is_settled = ?, net_sat = ?, proof = ?, replaced_by = NULL, source = NULL
                         WHERE id = ?",
                        (height, proven.position, is_ours, is_deep, net_sat, proven.proof(), record.id),
                    )?;
                    record.id
                } else {
                    let raw = Wire(&proven.transaction);
                    let is_coinbase = proven.transaction.is_coinbase();
                    let id = self.store.insert(
                        "INSERT INTO transactions
                             (txid, status, place, position, is_ours, is_coinbase, is_settled, net_sat, raw, proof)
                         VALUES (?, 'confirmed', ?, ?, ?, ?, ?, ?, ?, ?)",
                        (Wire(txid), height, proven.position, is_ours, is_coinbase, is_deep, net_sat, raw, proven.proof()),
                    )?;
                    self.index_inputs(id, &proven.transaction)?;
                    id
                };
                let record = Record {
                    id,
                    txid,
                    status: TxStatus::Confirmed,
                    inclusion: Some(inclusion),
                    is_ours,
                    is_own: known.as_ref().is_some_and(|record| record.is_own),
                    is_settled: is_deep,
                    was_seen: known.as_ref().is_some_and(|record| record.was_seen),
                    net_sat,
                    replaced_by: None,
                    transaction: proven.transaction,
                };
                let event = is_ours
                    .then(|| self.event(EventKind::Confirmed, &record, &share))
                    .transpose()?;
                (record, event)
            }
        };

        // Only the outputs that this scan follows become coins: nobody else would look for their spends.
        if added.len() < vouts.len() {
            let sql = "UPDATE outputs SET height = ?1 WHERE tx = ?2 AND vout IN (SELECT value FROM json_each(?3))";
            self.change_outputs(record.id, sql, (height, record.id, json_array(&vouts)))?;
        }
        let early_spenders = self.add_outputs(record.id, txid, &added, Some(height))?;
        self.mark_spent(&share.coins, Some(height))?;
        if let Some(mut event) = event {
            event.replaces = replaces;
            self.announce_settling(&event, record.is_settled)?;
        }
        self.debit_spenders(early_spenders)
    }

    /// Makes everything confirmed above `height` pending again. Coinbases and their descendants are dropped.
    pub fn disconnect_above(&mut self, height: u32) -> Result<(), StoreError> {
        // The blocks that take these heights are mined after every watch was added.
        self.store.run("UPDATE watches SET added_height = ?1 WHERE added_height > ?1", [height])?;
        let records = self.store.confirmed_above(height)?;
        for record in &records {
            let share = self.stored_share(record)?;
            self.mark_spent(&share.coins, None)?;
            self.change_outputs(
                record.id,
                "UPDATE outputs SET height = NULL WHERE tx = ?",
                [record.id],
            )?;
            self.store.run(
                "UPDATE transactions SET status = 'pending', place = ?, position = 0, is_settled = 0,
                     is_accepted = 0, proof = NULL, seen_at = ? WHERE id = ?",
                (PENDING_PLACE, self.now, record.id),
            )?;
            self.pending_changed = true;
            if record.is_ours {
                let mut event = self.event(EventKind::Reorged, record, &share)?;
                (event.confirmations, event.historical) = (0, false);
                self.announce(&event)?;
            }
            // It may spend a coin of a late watch, whose scan will now never reach it.
            if share.net_sat() != record.net_sat {
                self.debit_spenders(Vec::from_iter(self.store.record(record.txid)?))?;
            }
        }
        let mut coinbases = records.iter().filter(|record| record.transaction.is_coinbase());
        coinbases.try_for_each(|coinbase| self.drop_transaction(coinbase.txid))
    }

    /// Drops and then erases every unconfirmed transaction, because the chain they were made for is gone.
    pub fn forget_unconfirmed(&mut self) -> Result<(), StoreError> {
        for pending in self.store.pending()? {
            self.drop_transaction(pending.txid)?;
        }
        let records =
            self.store.all(select_records!("WHERE status != 'confirmed'"), [], Record::read)?;
        records.iter().try_for_each(|record| self.delete(record))
    }
}
