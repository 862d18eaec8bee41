//! Adding watches, and sending them back to scan earlier history.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use super::{WatchError, WatchId};
use crate::input::{Birthday, NewWatch};
use crate::lookahead::{BranchId, DEFAULT_GAP, Lookahead};
use crate::scans::{Position, Since};
use crate::{Ledger, ScanId, StoreError};

/// The most scripts that watches may be added up to.
pub const MAX_SCRIPTS: u64 = 250_000;
/// The longest look-ahead.
pub const MAX_GAP: u32 = 100_000;
/// The longest label.
pub const MAX_LABEL_BYTES: usize = 500;

/// What applies to all watches of one call.
#[derive(Clone, Debug, Default)]
pub struct AddOptions {
    /// Overrides the watches' own birthdays. Without either, the whole chain is scanned.
    pub since: Option<Birthday>,
    /// The look-ahead per branch; [`DEFAULT_GAP`] if absent.
    pub gap: Option<u32>,
    /// For the watches that bring no label of their own.
    pub label: Option<String>,
}

/// The outcome for one target.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Added {
    /// Its watch.
    pub id: WatchId,
    /// False if it was watched already.
    pub is_new: bool,
}

/// The scans made during one call, so that watches with the same start share one.
#[derive(Default)]
struct NewScans(BTreeMap<Since, ScanId>);

impl NewScans {
    fn starting(&mut self, since: Since, ledger: &Ledger<'_>) -> Result<ScanId, StoreError> {
        Ok(match self.0.entry(since) {
            Entry::Occupied(scan) => *scan.get(),
            Entry::Vacant(slot) => *slot.insert(ledger.new_scan(since)?),
        })
    }
}

/// A stored watch, as far as scanning it again goes.
struct Existing {
    id: WatchId,
    gap: u32,
    birthday: Since,
    position: Position,
}

macro_rules! select_existing {
    ($rest:literal) => {
        concat!(
            "SELECT w.id, gap, birthday_height, birthday_time, since_height, since_time, height, hash
             FROM watches w JOIN scans s ON s.id = scan ",
            $rest
        )
    };
}

impl Existing {
    fn read(row: &rusqlite::Row<'_>) -> rusqlite::Result<Self> {
        Ok(Self {
            id: row.get(0)?,
            gap: row.get(1)?,
            birthday: Since { height: row.get(2)?, time: row.get(3)? },
            position: Position::read(row, 4)?,
        })
    }
}

impl Ledger<'_> {
    /// Stores `watches`. A repeat adds nothing, but may bring a label, an earlier birthday or a wider gap.
    pub fn add_watches(
        &mut self,
        watches: &[NewWatch],
        options: &AddOptions,
    ) -> Result<Vec<Added>, WatchError> {
        if options.gap.is_some_and(|gap| !(1..=MAX_GAP).contains(&gap)) {
            return Err(WatchError::Gap);
        }
        let mut scans = NewScans::default();
        let mut new_scripts = 0;
        let mut growing = BTreeMap::new();
        let mut added = Vec::with_capacity(watches.len());
        let mut is_reshuffled = false;

        for watch in watches {
            let label = watch
                .label
                .as_deref()
                .or(options.label.as_deref())
                .filter(|label| !label.is_empty());
            if label.is_some_and(|label| label.len() > MAX_LABEL_BYTES) {
                return Err(WatchError::LabelTooLong);
            }
            let target = watch.target.to_string();
            let birthday = options.since.or(watch.birthday).map(Since::from);
            let existing = self.store.first(
                select_existing!("WHERE target = ?"),
                [&target],
                Existing::read,
            )?;
            let id = if let Some(existing) = &existing {
                self.store.run(
                    "UPDATE watches SET label = ?1 WHERE id = ?2 AND ?1 IS NOT NULL",
                    (label, existing.id),
                )?;
                existing.id
            } else {
                let since = birthday.unwrap_or(Birthday::default().into());
                let scan = scans.starting(since, self)?;
                new_scripts += u64::from(watch.target.script().is_some());
                self.insert_watch(
                    watch,
                    &target,
                    label,
                    options.gap.unwrap_or(DEFAULT_GAP),
                    since,
                    scan,
                )?
            };

            let mut is_wider = false;
            if watch.target.script().is_none() {
                self.store.run(
                    "UPDATE watches SET gap = max(gap, ?) WHERE id = ?",
                    (options.gap.unwrap_or(0), id),
                )?;
                for branch in
                    self.store
                        .all("SELECT id FROM branches WHERE watch = ?", [id], |row| row.get(0))?
                {
                    let counted = growing.get(&branch).map_or(0, Lookahead::lacking);
                    let lookahead = self.lookahead_in(&mut growing, branch)?;
                    is_wider |= watch.min_index > lookahead.used;
                    lookahead.used = lookahead.used.max(watch.min_index);
                    new_scripts += u64::from(lookahead.lacking().saturating_sub(counted));
                }
                is_wider |=
                    existing.as_ref().is_some_and(|existing| options.gap > Some(existing.gap));
            }
            if let Some(existing) = &existing {
                let earlier =
                    birthday.map_or(existing.birthday, |since| since.earliest(existing.birthday));
                if is_wider || earlier != existing.birthday {
                    self.send_back(existing, earlier, &mut scans)?;
                    is_reshuffled = true;
                }
            }
            added.push(Added { id, is_new: existing.is_none() });
            if new_scripts > MAX_SCRIPTS {
                return Err(WatchError::TooManyScripts(new_scripts));
            }
        }

        // Counted before deriving, so that a refusal is quick.
        if new_scripts > 0 {
            self.check_room(growing.values().map(|branch| u64::from(branch.lacking())).sum())?;
        }
        for lookahead in growing.values_mut() {
            let scripts = lookahead.top_up()?;
            self.save_lookahead(lookahead, &scripts)?;
        }
        if is_reshuffled {
            self.note_reshuffle()?;
        }
        Ok(added)
    }

    /// Scans every watch again: from `since`, which also lowers later birthdays, or else from its birthday.
    pub fn rescan(&mut self, since: Option<Birthday>) -> Result<(), StoreError> {
        let mut scans = NewScans::default();
        for watch in self.store.all(select_existing!(""), [], Existing::read)? {
            self.send_back(&watch, since.map_or(watch.birthday, Since::from), &mut scans)?;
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
        let unscanned = from.position.height().map_or(0, |height| height + 1);
        let since = Since::from(Birthday::Height(unscanned.max(oldest_coin)));
        let is_ahead = |heir: &&Existing| {
            heir.id != leaving && since.earliest(heir.position.next()) != heir.position.next()
        };
        let mut scans = NewScans::default();
        sharing.iter().filter(is_ahead).try_for_each(|heir| self.send_back(heir, since, &mut scans))
    }

    /// Refuses if the stored scripts and `more` pass the limit.
    fn check_room(&self, more: u64) -> Result<(), WatchError> {
        let total =
            |sql| self.store.value::<i64>(sql, []).map(|stored| stored.cast_unsigned() + more);
        // The highest id bounds the count, and takes no pass over the table.
        if total("SELECT coalesce(max(id), 0) FROM scripts")? <= MAX_SCRIPTS {
            return Ok(());
        }
        match total("SELECT count(*) FROM scripts")? {
            ..=MAX_SCRIPTS => Ok(()),
            scripts => Err(WatchError::TooManyScripts(scripts)),
        }
    }

    /// Gives a watch a new scan. An existing scan is never moved back, since a node may be advancing it.
    fn send_back(
        &self,
        watch: &Existing,
        since: Since,
        scans: &mut NewScans,
    ) -> Result<(), StoreError> {
        let birthday = since.earliest(watch.birthday);
        let scan = scans.starting(since.earliest(watch.position.next()), self)?;
        let sql =
            "UPDATE watches SET birthday_height = ?, birthday_time = ?, scan = ? WHERE id = ?";
        self.store.run(sql, (birthday.height, birthday.time, scan, watch.id)).map(drop)
    }

    fn insert_watch(
        &self,
        watch: &NewWatch,
        target: &str,
        label: Option<&str>,
        gap: u32,
        since: Since,
        scan: ScanId,
    ) -> Result<WatchId, StoreError> {
        let id = self.store.insert(
            "INSERT INTO watches (target, label, gap, birthday_height, birthday_time, added_at, scan)
             VALUES (?, ?, ?, ?, ?, ?, ?)",
            (target, label, gap, since.height, since.time, self.now, scan),
        )?;
        if let Some(script) = watch.target.script() {
            self.store.run(
                "INSERT INTO scripts (script, watch) VALUES (?, ?)",
                (script.as_bytes(), id),
            )?;
        }
        for branch in watch.target.branches() {
            let sql = "INSERT INTO branches (watch, descriptor, is_change) VALUES (?, ?, ?)";
            self.store.run(sql, (id, branch.to_string(), branch.is_change()))?;
        }
        Ok(WatchId(id))
    }

    fn lookahead_in<'m>(
        &self,
        loaded: &'m mut BTreeMap<BranchId, Lookahead>,
        branch: BranchId,
    ) -> Result<&'m mut Lookahead, StoreError> {
        Ok(match loaded.entry(branch) {
            Entry::Occupied(lookahead) => lookahead.into_mut(),
            Entry::Vacant(slot) => slot.insert(self.store.lookahead(branch)?),
        })
    }
}
