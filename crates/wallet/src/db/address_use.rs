//! How a receiving branch's addresses have been used, which is what a restore depends on.

use crate::ledger::PENDING_PLACE;
use crate::lookahead::DEFAULT_GAP;
use crate::{BranchId, Ledger, Store, StoreError};

/// The setting that names the file which last caught up with the network.
const SYNCED_FILE: &str = "synced file";

impl Store {
    /// Whether this very file has caught up with the network, and not just one that it is a copy of.
    pub fn has_synced_here(&self) -> Result<bool, StoreError> {
        Ok(self.setting(SYNCED_FILE)? == Some(self.file_id().0))
    }

    /// The look-ahead that a restore needs to be sure of every address that was handed out, if the
    /// default would not do.
    pub fn restore_gap(&self) -> Result<Option<u32>, StoreError> {
        let needed: u32 = self.value("SELECT coalesce(max(restore_gap), 0) FROM branches", [])?;
        Ok((needed > DEFAULT_GAP).then(|| needed.next_multiple_of(DEFAULT_GAP)))
    }

    /// Notes that this file has given out addresses, up to `unpaid_run` in a row that nobody has paid.
    pub(crate) fn note_addresses_given(
        &self,
        branch: BranchId,
        unpaid_run: u32,
    ) -> Result<(), StoreError> {
        let sql = "UPDATE branches SET restore_gap = max(restore_gap, ?), file_id = ? WHERE id = ?";
        self.run(sql, (unpaid_run, self.file_id(), branch)).map(drop)
    }

    /// Whether this file is a copy of the one that last gave out the branch's addresses.
    pub(crate) fn is_copy_for(&self, branch: BranchId) -> Result<bool, StoreError> {
        self.value("SELECT file_id IS NOT ? FROM branches WHERE id = ?", (self.file_id(), branch))
    }

    /// The highest index below `limit` with a confirmed payment.
    pub(crate) fn last_paid_below(
        &self,
        branch: BranchId,
        limit: u32,
    ) -> Result<Option<u32>, StoreError> {
        self.first(
            "SELECT child FROM branches b JOIN scripts s ON s.watch = b.watch AND s.branch = b.id
             WHERE b.id = ? AND child < ?
                 AND EXISTS (SELECT 1 FROM outputs WHERE script = s.script AND height IS NOT NULL)
             ORDER BY child DESC",
            (branch, limit),
            |row| row.get(0),
        )
    }

    /// The highest index that a pending transaction pays.
    pub(crate) fn last_pending(&self, branch: BranchId) -> Result<Option<u32>, StoreError> {
        self.value(
            "SELECT max(child) FROM transactions t CROSS JOIN outputs o ON o.tx = t.id
             CROSS JOIN scripts s ON s.script = o.script WHERE place = ? AND branch = ?",
            (PENDING_PLACE, branch),
        )
    }

    /// The furthest that a paid or given address lies beyond the paid one before it.
    pub(crate) fn longest_unpaid_run(&self, branch: BranchId) -> Result<u32, StoreError> {
        self.value(
            "SELECT coalesce(max(run), 0) FROM (
                 SELECT child - lag(child, 1, -1) OVER (ORDER BY child) AS run
                 FROM branches b JOIN scripts s ON s.watch = b.watch AND s.branch = b.id
                 WHERE b.id = ? AND (child = used - 1 OR EXISTS (SELECT 1 FROM outputs WHERE script = s.script)))",
            [branch],
        )
    }
}

impl Ledger<'_> {
    /// Notes that this file has caught up with the network.
    pub fn note_synced(&mut self) -> Result<(), StoreError> {
        self.set_setting(SYNCED_FILE, &self.store.file_id().0)
    }
}
