//! Scan positions. Every watch points at one, and watches that meet share theirs from then on.

use bitcoin::BlockHash;
use bitcoin::hashes::Hash;
use bloomlight_chain::BlockId;

use crate::input::Birthday;
use crate::store::sql::{Columns, Wire, row_id};
use crate::{Ledger, Store, StoreError};

row_id! {
    /// Names a scan position.
    ScanId
}

/// How far the history of some watches has been scanned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Scan {
    /// Its name.
    pub id: ScanId,
    /// Where it stands.
    pub position: Position,
    /// A later scan that also reports for these watches, while no peer has their history.
    pub lookout: Option<ScanId>,
}

/// Where a scan stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Position {
    /// Not started, because headers have yet to say which block comes before the birthday.
    Before(Since),
    /// Everything from the birthday up to this block has been scanned.
    At(BlockId),
}

/// A starting point: the earlier of a height and a time, of which at least one is given.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Since {
    /// The first height to scan.
    pub height: Option<u32>,
    /// The first block timestamp to scan, in Unix seconds.
    pub time: Option<u32>,
}

impl From<Birthday> for Since {
    fn from(birthday: Birthday) -> Self {
        match birthday {
            Birthday::Height(height) => Self { height: Some(height), time: None },
            Birthday::Time(time) => Self { height: None, time: Some(time) },
        }
    }
}

impl Since {
    pub(crate) fn earliest(self, other: Self) -> Self {
        let least = |a: Option<u32>, b: Option<u32>| a.into_iter().chain(b).min();
        match least(self.height, other.height) {
            Some(0) => Birthday::Height(0).into(),
            height => Self { height, time: least(self.time, other.time) },
        }
    }
}

impl Position {
    /// The last height scanned, once the scan has started.
    pub fn height(self) -> Option<u32> {
        match self {
            Self::Before(_) => None,
            Self::At(block) => Some(block.height),
        }
    }

    /// Where scanning goes on from.
    pub(crate) fn next(self) -> Since {
        match self {
            Self::Before(since) => since,
            Self::At(block) => Birthday::Height(block.height + 1).into(),
        }
    }

    /// Reads `since_height, since_time, height, hash`, starting at column `first`.
    pub(crate) fn read(row: &rusqlite::Row<'_>, first: usize) -> rusqlite::Result<Self> {
        Ok(match (row.get(first + 2)?, row.optional_wire(first + 3)?) {
            (Some(height), Some(hash)) => Self::At(BlockId { height, hash }),
            _ => Self::Before(Since { height: row.get(first)?, time: row.get(first + 1)? }),
        })
    }
}

impl Store {
    /// Every scan position.
    pub fn scans(&self) -> Result<Vec<Scan>, StoreError> {
        self.all(
            "SELECT id, lookout, since_height, since_time, height, hash FROM scans",
            [],
            |row| {
                Ok(Scan {
                    id: row.get(0)?,
                    lookout: row.get(1)?,
                    position: Position::read(row, 2)?,
                })
            },
        )
    }

    /// The height up to which every watch is scanned, or `None` while one has not started.
    pub fn scanned_height(&self) -> Result<Option<u32>, StoreError> {
        self.value(
            "SELECT iif(count(*) = count(height), coalesce(min(height), (SELECT tip_height FROM wallet)), NULL)
             FROM scans",
            [],
        )
    }

    /// A locator for the highest block that the ledger or a scan rests on; empty before the first.
    pub fn trail(&self) -> Result<Vec<BlockId>, StoreError> {
        let bytes: Vec<u8> = self.value("SELECT trail FROM wallet", [])?;
        let block = |entry: &[u8]| {
            let (height, hash) = entry.split_first_chunk()?;
            Some(BlockId {
                height: u32::from_le_bytes(*height),
                hash: BlockHash::from_slice(hash).ok()?,
            })
        };
        let trail: Option<_> = bytes.chunks(36).map(block).collect();
        trail.ok_or_else(|| StoreError::Damaged("the scan position is cut short".into()))
    }
}

impl Ledger<'_> {
    /// Replaces [`Store::trail`].
    pub fn set_trail(&mut self, trail: &[BlockId]) -> Result<(), StoreError> {
        let entry = |block: &BlockId| {
            block.height.to_le_bytes().into_iter().chain(block.hash.to_byte_array())
        };
        let bytes: Vec<u8> = trail.iter().flat_map(entry).collect();
        self.store.run("UPDATE wallet SET trail = ?", [bytes]).map(drop)
    }

    /// Puts a scan at `block`.
    pub fn move_scan(&mut self, scan: ScanId, block: BlockId) -> Result<(), StoreError> {
        let sql = "UPDATE scans SET height = ?, hash = ?, since_height = NULL, since_time = NULL WHERE id = ?";
        self.store.run(sql, (block.height, Wire(block.hash), scan)).map(drop)
    }

    /// Has every scan go over the blocks above `block` again. That includes those yet to start, whose
    /// starting point may rest on blocks that their watches had already been scanned through.
    pub fn rewind_scans(&mut self, block: BlockId) -> Result<(), StoreError> {
        self.store.run(
            "UPDATE scans SET height = ?1, hash = ?2 WHERE height > ?1",
            (block.height, Wire(block.hash)),
        )?;
        let sql = "UPDATE scans SET since_height = min(coalesce(since_height, ?1), ?1) WHERE height IS NULL";
        self.store.run(sql, [block.height + 1]).map(drop)
    }

    /// Hands the watches of `from` to `into`, which stands at the same block.
    pub fn merge_scans(&mut self, from: ScanId, into: ScanId) -> Result<(), StoreError> {
        self.store.run("UPDATE watches SET scan = ?2 WHERE scan = ?1", (from, into))?;
        let lookout_of = |scan| {
            self.store.value::<Option<ScanId>>("SELECT lookout FROM scans WHERE id = ?", [scan])
        };
        // A lookout knows only the watches that it was posted for, so it must have been posted for all.
        let shared = match (lookout_of(from)?, lookout_of(into)?) {
            (Some(reached), beyond) if reached == into => beyond,
            (beyond, Some(reached)) if reached == from => beyond,
            (one, other) => one.filter(|_| one == other),
        };
        self.store.run("UPDATE scans SET lookout = ?2 WHERE lookout = ?1", (from, into))?;
        self.store.run("UPDATE scans SET lookout = ? WHERE id = ?", (shared, into))?;
        self.store.run("DELETE FROM scans WHERE id = ?", [from]).map(drop)
    }

    /// Starts a scan after `block` that also reports for the watches of the `stuck` scans.
    pub fn post_lookout(&mut self, stuck: &[ScanId], block: BlockId) -> Result<(), StoreError> {
        let lookout = self.new_scan(Birthday::Height(block.height + 1).into())?;
        self.move_scan(lookout, block)?;
        for scan in stuck {
            self.store.run("UPDATE scans SET lookout = ? WHERE id = ?", (lookout, scan))?;
        }
        self.note_reshuffle()
    }

    pub(crate) fn new_scan(&self, since: Since) -> Result<ScanId, StoreError> {
        let sql = "INSERT INTO scans (since_height, since_time) VALUES (?, ?)";
        self.store.insert(sql, (since.height, since.time)).map(ScanId)
    }

    /// Drops scans that serve no watch, and tells a running node to reload.
    pub(crate) fn note_reshuffle(&self) -> Result<(), StoreError> {
        self.store.run(
            "WITH needed AS (SELECT id, lookout FROM scans WHERE EXISTS (SELECT 1 FROM watches WHERE scan = scans.id))
             DELETE FROM scans WHERE id NOT IN (SELECT id FROM needed UNION SELECT coalesce(lookout, id) FROM needed)",
            [],
        )?;
        self.store.run("UPDATE wallet SET reshuffles = reshuffles + 1", []).map(drop)
    }
}
