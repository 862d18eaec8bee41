//! Adding watches, within the limits on what a store holds.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use super::rescan::{Existing, NewScans};
use super::{WatchError, WatchId};
use crate::input::{Birthday, NewWatch};
use crate::lookahead::{BranchId, DEFAULT_GAP, Lookahead};
use crate::scans::Since;
use crate::{Ledger, StoreError};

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
        let mut batch = Batch {
            ledger: self,
            options,
            scans: NewScans::default(),
            growing: BTreeMap::new(),
            new_scripts: 0,
            is_reshuffled: false,
        };
        let added = watches.iter().map(|watch| batch.add(watch)).collect::<Result<_, _>>()?;
        batch.finish()?;
        Ok(added)
    }
}

/// The watches of one call. Their scripts are counted before any is derived, so a refusal is quick.
struct Batch<'a> {
    ledger: &'a Ledger<'a>,
    options: &'a AddOptions,
    scans: NewScans,
    /// The branches whose scripts are yet to be derived.
    growing: BTreeMap<BranchId, Lookahead>,
    new_scripts: u64,
    is_reshuffled: bool,
}

impl Batch<'_> {
    fn add(&mut self, watch: &NewWatch) -> Result<Added, WatchError> {
        let label = watch.label.as_deref().or(self.options.label.as_deref());
        let label = checked_label(label)?;
        let target = watch.target.to_string();
        let birthday = self.options.since.or(watch.birthday);
        let added = match self.ledger.store.existing_watch(&target)? {
            Some(existing) => {
                self.update(&existing, watch, label, birthday)?;
                Added { id: existing.id, is_new: false }
            }
            None => {
                let id = self.insert(watch, &target, label, birthday.unwrap_or_default())?;
                Added { id, is_new: true }
            }
        };
        if self.new_scripts > MAX_SCRIPTS {
            return Err(WatchError::TooManyScripts(self.new_scripts));
        }
        Ok(added)
    }

    fn insert(
        &mut self,
        watch: &NewWatch,
        target: &str,
        label: Option<&str>,
        birthday: Birthday,
    ) -> Result<WatchId, StoreError> {
        let store = self.ledger.store;
        let since = Since::from(birthday);
        let scan = self.scans.starting(since, self.ledger)?;
        let gap = self.options.gap.unwrap_or(DEFAULT_GAP);
        let id = WatchId(store.insert(
            "INSERT INTO watches (target, label, gap, birthday_height, birthday_time, added_at, scan)
             VALUES (?, ?, ?, ?, ?, ?, ?)",
            (target, label, gap, since.height, since.time, self.ledger.now, scan),
        )?);
        if let Some(script) = watch.target.script() {
            let sql = "INSERT INTO scripts (script, watch) VALUES (?, ?)";
            store.run(sql, (script.as_bytes(), id))?;
            self.new_scripts += 1;
        } else {
            for branch in watch.target.branches() {
                let sql = "INSERT INTO branches (watch, descriptor, is_change) VALUES (?, ?, ?)";
                store.run(sql, (id, branch.to_string(), branch.is_change()))?;
            }
            self.grow(id, watch.min_index)?;
        }
        Ok(id)
    }

    /// Applies a repeat, and scans again if it reaches further back or further ahead.
    fn update(
        &mut self,
        existing: &Existing,
        watch: &NewWatch,
        label: Option<&str>,
        birthday: Option<Birthday>,
    ) -> Result<(), StoreError> {
        let store = self.ledger.store;
        if let Some(label) = label {
            store.run("UPDATE watches SET label = ? WHERE id = ?", (label, existing.id))?;
        }
        let mut is_wider = false;
        if watch.target.script().is_none() {
            if let Some(gap) = self.options.gap.filter(|&gap| gap > existing.gap) {
                store.run("UPDATE watches SET gap = ? WHERE id = ?", (gap, existing.id))?;
                is_wider = true;
            }
            is_wider |= self.grow(existing.id, watch.min_index)?;
        }
        let since = birthday.map_or(existing.birthday, Since::from).earliest(existing.birthday);
        if is_wider || since != existing.birthday {
            self.ledger.send_back(existing, since, &mut self.scans)?;
            self.is_reshuffled = true;
        }
        Ok(())
    }

    /// Counts the first `used` indexes of each branch as used. Returns whether that is news.
    fn grow(&mut self, watch: WatchId, used: u32) -> Result<bool, StoreError> {
        let store = self.ledger.store;
        let mut is_news = false;
        let sql = "SELECT id FROM branches WHERE watch = ?";
        for branch in store.all(sql, [watch], |row| row.get(0))? {
            let (counted, lookahead) = match self.growing.entry(branch) {
                Entry::Occupied(loaded) => (loaded.get().lacking(), loaded.into_mut()),
                Entry::Vacant(slot) => (0, slot.insert(store.lookahead(branch)?)),
            };
            is_news |= used > lookahead.used;
            lookahead.used = lookahead.used.max(used);
            self.new_scripts += u64::from(lookahead.lacking().saturating_sub(counted));
        }
        Ok(is_news)
    }

    fn finish(mut self) -> Result<(), WatchError> {
        if self.new_scripts > 0 {
            self.check_room()?;
        }
        for lookahead in self.growing.values_mut() {
            let scripts = lookahead.top_up()?;
            self.ledger.save_lookahead(lookahead.extent(), &scripts)?;
        }
        if self.is_reshuffled {
            self.ledger.note_reshuffle()?;
        }
        Ok(())
    }

    /// Refuses if the scripts that are stored and those yet to be derived pass the limit.
    fn check_room(&self) -> Result<(), WatchError> {
        let lacking: u64 = self.growing.values().map(|branch| u64::from(branch.lacking())).sum();
        let store = self.ledger.store;
        let total =
            |sql| store.value::<i64>(sql, []).map(|stored| stored.cast_unsigned() + lacking);
        // The highest id bounds the count, and takes no pass over the table.
        if total("SELECT coalesce(max(id), 0) FROM scripts")? <= MAX_SCRIPTS {
            return Ok(());
        }
        match total("SELECT count(*) FROM scripts")? {
            ..=MAX_SCRIPTS => Ok(()),
            scripts => Err(WatchError::TooManyScripts(scripts)),
        }
    }
}

/// A label as it is stored: within the limit, and absent if empty.
pub(crate) fn checked_label(label: Option<&str>) -> Result<Option<&str>, WatchError> {
    match label {
        Some(label) if label.len() > MAX_LABEL_BYTES => Err(WatchError::LabelTooLong),
        label => Ok(label.filter(|label| !label.is_empty())),
    }
}
