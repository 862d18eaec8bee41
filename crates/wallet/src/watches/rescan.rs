//! Sending watches back to scan earlier history.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use super::WatchId;
use crate::input::Birthday;
use crate::scans::{Position, Since};
use crate::{Ledger, ScanId, Store, StoreError};

/// The scans made during one call, so that watches with the same start share one.
#[derive(Default)]
pub(super) struct NewScans(BTreeMap<Since, ScanId>);

impl NewScans {
    pub(super) fn starting(
        &mut self,
        since: Since,
        ledger: &Ledger<'_>,
    ) -> Result<ScanId, StoreError> {
        Ok(match self.0.entry(since) {
            Entry::Occupied(scan) => *scan.get(),
            Entry::Vacant(slot) => *slot.insert(ledger.new_scan(since)?),
        })
    }
}

/// A stored watch, as far as scanning it again goes.
pub(super) struct Existing {
    pub(super) id: WatchId,
    pub(super) gap: u32,
    pub(super) birthday: Since,
    pub(super) is_partial: bool,
    pub(super) is_provisional: bool,
    /// Where scanning it goes on from.
    next: Since,
    scanned_height: Option<u32>,
}

macro_rules! select_existing {
    ($rest:literal) => {
        concat!(
            "SELECT w.id, gap, birthday_height, birthday_time, is_partial, first_height,
                 since_height, since_time, height, hash, is_provisional
             FROM watches w JOIN scans s ON s.id = scan ",
            $rest
        )
    };
}

impl Existing {
    fn read(row: &rusqlite::Row<'_>) -> rusqlite::Result<Self> {
        let (next, scanned_height) = match Position::read(row, 6)? {
            Position::Before(since) => (since, None),
            Position::At(block) => {
                let next = (block.height + 1).max(row.get(5)?);
                (Birthday::Height(next).into(), Some(next - 1))
            }
        };
        Ok(Self {
            id: row.get(0)?,
            gap: row.get(1)?,
            birthday: Since { height: row.get(2)?, time: row.get(3)? },
            is_partial: row.get(4)?,
            is_provisional: row.get(10)?,
            next,
            scanned_height,
        })
    }
}

impl Store {
    /// The watch of a target in canonical form.
    pub(super) fn existing_watch(&self, target: &str) -> Result<Option<Existing>, StoreError> {
        self.first(select_existing!("WHERE target = ?"), [target], Existing::read)
    }
}

impl Ledger<'_> {
    /// Scans every watch again: from `since`, which also lowers later birthdays, or else from its birthday.
    pub fn rescan(&mut self, since: Option<Birthday>) -> Result<(), StoreError> {
        let mut scans = NewScans::default();
        for watch in self.store.all(select_existing!(""), [], Existing::read)? {
            self.send_back(&watch, since.map_or(watch.birthday, Since::from), &mut scans)?;
        }
        self.note_reshuffle()
    }

    /// Scans one watch again from its birthday.
    pub(crate) fn rescan_watch(&mut self, id: WatchId) -> Result<(), StoreError> {
        for watch in self.store.all(select_existing!("WHERE w.id = ?"), [id], Existing::read)? {
            self.send_back(&watch, watch.birthday, &mut NewScans::default())?;
        }
        self.note_reshuffle()
    }

    /// Sends the watches that share coins with `leaving` back to its position, since only it looked for their spends.
    pub(super) fn hand_over_scan(&self, leaving: WatchId) -> Result<(), StoreError> {
        let heirs = select_existing!(
            "WHERE w.id IN (
                 SELECT heir.watch FROM scripts mine JOIN scripts heir USING (script)
                 WHERE mine.watch = ? AND EXISTS (SELECT 1 FROM outputs o WHERE o.script = mine.script AND height IS NOT NULL))"
        );
        let sharing = self.store.all(heirs, [leaving], Existing::read)?;
        let Some(from) = sharing.iter().find(|watch| watch.id == leaving) else { return Ok(()) };
        let oldest_coin: u32 = self.store.value(
            "SELECT min(height) FROM scripts JOIN outputs USING (script) WHERE watch = ?",
            [leaving],
        )?;
        let unscanned = from.scanned_height.map_or(0, |height| height + 1);
        let since = Since::from(Birthday::Height(unscanned.max(oldest_coin)));
        let is_ahead =
            |heir: &&Existing| heir.id != leaving && since.earliest(heir.next) != heir.next;
        let mut scans = NewScans::default();
        sharing.iter().filter(is_ahead).try_for_each(|heir| self.send_back(heir, since, &mut scans))
    }

    /// Gives a watch a new scan. An existing scan is never moved back, since a node may be advancing it.
    pub(super) fn send_back(
        &self,
        watch: &Existing,
        since: Since,
        scans: &mut NewScans,
    ) -> Result<(), StoreError> {
        let birthday = since.earliest(watch.birthday);
        let scan = scans.starting(since.earliest(watch.next), self)?;
        self.store.run(
            "UPDATE watches SET birthday_height = ?, birthday_time = ?, scan = ?, first_height = 0,
                 resume_height = max(resume_height, ?), is_live = 0 WHERE id = ?",
            (birthday.height, birthday.time, scan, watch.scanned_height.unwrap_or(0), watch.id),
        )
        .map(drop)
    }
}
