//! The stored watches: finding, listing and removing them.

mod add;
mod dating;
mod rescan;

use std::collections::BTreeSet;

use bitcoin::{OutPoint, Txid};
use serde::Serialize;

pub(crate) use self::add::checked_label;
pub use self::add::{AddOptions, Added, MAX_GAP, MAX_LABEL_BYTES, MAX_SCRIPTS};
pub use self::dating::Dating;
use crate::input::Target;
use crate::query::address_of;
use crate::store::sql::{Columns, row_id};
use crate::{Ledger, Store, StoreError};

row_id! {
    /// Names a watch. The id of a removed watch is not used again.
    WatchId
}

/// Why watches could not be added, found or removed.
#[derive(Debug, thiserror::Error)]
pub enum WatchError {
    /// Nothing has that id, label or target. The text is not repeated, in case it was a secret.
    #[error("no watch has that id, label or target; `list` shows them")]
    Unknown,
    /// Several watches answer to the name.
    #[error("{0} watches answer to that name; give the target of one")]
    Ambiguous(usize),
    /// The store would pass [`MAX_SCRIPTS`].
    #[error(
        "that would make at least {0} watched scripts, and the limit is {MAX_SCRIPTS}; split them over several data directories"
    )]
    TooManyScripts(u64),
    /// The look-ahead is zero or passes [`MAX_GAP`].
    #[error("the gap must be between 1 and {MAX_GAP}")]
    Gap,
    /// A label passes [`MAX_LABEL_BYTES`].
    #[error("a label may be at most {MAX_LABEL_BYTES} bytes long")]
    LabelTooLong,
    /// The store failed.
    #[error(transparent)]
    Store(#[from] StoreError),
}

/// A stored watch.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Watch {
    /// Its id.
    pub id: WatchId,
    /// What it watches, in canonical form.
    pub target: String,
    /// The user's name for it.
    pub label: Option<String>,
    /// The height up to which its history is known, once its scan has started.
    pub scanned_height: Option<u32>,
}

macro_rules! select_watches {
    ($rest:literal) => {
        concat!(
            "SELECT w.id, target, label, max(height, first_height - 1) FROM watches w JOIN scans s ON s.id = scan ",
            $rest
        )
    };
}

impl Watch {
    fn read(row: &rusqlite::Row<'_>) -> rusqlite::Result<Self> {
        let (id, target, label, scanned_height) = row.try_into()?;
        Ok(Self { id, target, label, scanned_height })
    }
}

impl Store {
    /// Every watch, oldest first.
    pub fn watches(&self) -> Result<Vec<Watch>, StoreError> {
        self.all(select_watches!("ORDER BY w.id"), [], Watch::read)
    }

    /// Whether anything is watched.
    pub fn has_watches(&self) -> Result<bool, StoreError> {
        self.value("SELECT EXISTS (SELECT 1 FROM watches)", [])
    }

    /// The watch with this id.
    pub fn watch(&self, id: WatchId) -> Result<Watch, WatchError> {
        self.first(select_watches!("WHERE w.id = ?"), [id], Watch::read)?.ok_or(WatchError::Unknown)
    }

    /// The watches that have `name` as their label, or else the one that has it as its id or target.
    pub fn find_watches(&self, name: &str) -> Result<Vec<WatchId>, WatchError> {
        let target = Target::parse(name, self.network()).ok().map(|target| target.to_string());
        let ids = |sql, value: &dyn rusqlite::ToSql| self.all(sql, [value], |row| row.get(0));
        let labelled: Vec<WatchId> = ids("SELECT id FROM watches WHERE label = ?", &name)?;
        let mut named = ids("SELECT id FROM watches WHERE id = ?", &name.parse::<i64>().ok())?;
        named.extend(ids("SELECT id FROM watches WHERE target = ?", &target)?);
        match (labelled.is_empty(), named.is_empty()) {
            (true, true) => Err(WatchError::Unknown),
            (true, false) => Ok(named),
            // An order number used as a label must not select the watch with that id, nor the reverse.
            (false, false) if !labelled.contains(&named[0]) => {
                Err(WatchError::Ambiguous(labelled.len() + 1))
            }
            (false, _) => Ok(labelled),
        }
    }

    /// The one watch that `name` stands for.
    pub fn find_watch(&self, name: &str) -> Result<WatchId, WatchError> {
        match self.find_watches(name)?[..] {
            [id] => Ok(id),
            ref several => Err(WatchError::Ambiguous(several.len())),
        }
    }

    /// The first `count` addresses of each receiving branch of a descriptor; none for a fixed address.
    pub fn first_addresses(&self, watch: WatchId, count: u32) -> Result<Vec<String>, StoreError> {
        let scripts = self.all(
            "SELECT script FROM branches b JOIN scripts s ON s.watch = b.watch AND s.branch = b.id
             WHERE b.watch = ?1 AND child < ?2
               AND (NOT is_change OR NOT EXISTS (SELECT 1 FROM branches WHERE watch = ?1 AND NOT is_change))
             ORDER BY b.id, child",
            (watch, count),
            |row| row.script(0),
        )?;
        Ok(scripts.iter().filter_map(|script| address_of(script, self.network())).collect())
    }

    /// The id of the newest watch ever added.
    pub fn newest_watch(&self) -> Result<WatchId, StoreError> {
        self.value("SELECT coalesce(max(seq), 0) FROM sqlite_sequence WHERE name = 'watches'", [])
    }
}

impl Ledger<'_> {
    /// Removes a watch with the coins and history that no other watch shares. Events stay.
    pub fn remove_watch(&mut self, id: WatchId) -> Result<Watch, WatchError> {
        let watch = self.store.watch(id)?;
        self.hand_over_scan(id)?;
        crate::db::payments::forget_decided(self.store)?;
        let orphans: Vec<(Txid, i64, u32)> = self.store.all(
            "SELECT DISTINCT t.txid, o.tx, o.vout
             FROM scripts s JOIN outputs o USING (script) JOIN transactions t ON t.id = o.tx
             WHERE s.watch = ?1 AND NOT EXISTS (SELECT 1 FROM scripts WHERE script = s.script AND watch != ?1)",
            [id],
            |row| Ok((row.wire(0)?, row.get(1)?, row.get(2)?)),
        )?;
        let mut touched = BTreeSet::new();
        for (txid, tx, vout) in orphans {
            self.change_outputs(tx, "DELETE FROM outputs WHERE tx = ? AND vout = ?", (tx, vout))?;
            touched.insert(txid);
            let spenders = self.store.spenders(OutPoint { txid, vout })?;
            touched.extend(spenders.iter().map(|spender| spender.txid));
        }
        touched.into_iter().try_for_each(|txid| self.reassess(txid))?;
        self.store.run("DELETE FROM watches WHERE id = ?", [id])?;
        self.note_reshuffle()?;
        Ok(watch)
    }
}
