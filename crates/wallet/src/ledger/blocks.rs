//! What the chain does to confirmed transactions: settling them, and taking them back.

use bloomlight_chain::BlockId;

use super::record::select_records;
use super::{Ledger, PENDING_PLACE, Record};
use crate::db::payments;
use crate::{EventKind, Store, StoreError};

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
                self.announce(self.event(
                    EventKind::Settled,
                    &record,
                    &self.stored_share(&record)?,
                )?)?;
            }
        }
        Ok(())
    }

    /// Makes everything confirmed above `height` pending again. Coinbases and their descendants are dropped.
    pub fn disconnect_above(&mut self, height: u32) -> Result<(), StoreError> {
        // The blocks that take these heights are mined after every watch was added.
        self.store
            .run("UPDATE watches SET history_height = ?1 WHERE history_height > ?1", [height])?;
        let sql = "UPDATE transactions SET seen_height = ?1 WHERE place = ?2 AND seen_height > ?1";
        self.pending_changed |= self.store.run(sql, (height, PENDING_PLACE))? > 0;
        let records = self.store.confirmed_above(height)?;
        for record in &records {
            let share = self.stored_share(record)?;
            self.mark_spent(&share.coins, None)?;
            self.release_proof(record)?;
            self.change_outputs(
                record.id,
                "UPDATE outputs SET height = NULL WHERE tx = ?",
                [record.id],
            )?;
            self.store.run(
                "UPDATE transactions SET status = 'pending', place = ?, position = 0, is_settled = 0,
                     is_accepted = 0, proof = NULL, presence = NULL, seen_at = ?, seen_height = ? WHERE id = ?",
                (PENDING_PLACE, self.now, height, record.id),
            )?;
            self.pending_changed = true;
            if record.is_ours {
                let mut event = self.event(EventKind::Reorged, record, &share)?;
                (event.confirmations, event.historical) = (0, false);
                self.announce(event)?;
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
        records.iter().try_for_each(|record| self.delete(record))?;
        payments::forget_unrecorded(self.store)
    }
}
