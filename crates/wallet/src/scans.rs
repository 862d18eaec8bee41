//! Scan positions. Every watch points at one, and watches that meet share theirs from then on.
//!
//! A watch's own scan is what makes its history whole. While that is far behind, the scans above it
//! look out for the watch too, so that it is *live*: new payments do not wait for old ones.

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
    /// The height at which it stood before its first block.
    pub start_height: u32,
    /// The height from which the scans above this one look out for its watches too.
    pub live_from: Option<u32>,
    /// Whether [`Ledger::go_live`] has dealt with all of its watches.
    pub is_live: bool,
}

impl Scan {
    /// The first height that it has yet to scan, once it has started.
    pub fn next_height(&self) -> Option<u32> {
        self.position.height().map(|height| height + 1)
    }
}

/// Where the blocks that are news to some watches begin: above `height`, and from `time` on.
#[derive(Clone, Copy, Debug)]
pub struct NewsStart {
    /// A height that was mined before they were added, or that they had been scanned to.
    pub height: u32,
    /// A block timestamp, if their adding is known only by the clock.
    pub time: Option<u32>,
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

    /// Reads `since_height, since_time, height, hash`, starting at column `first`.
    pub(crate) fn read(row: &rusqlite::Row<'_>, first: usize) -> rusqlite::Result<Self> {
        Ok(match (row.get(first + 2)?, row.optional_wire(first + 3)?) {
            (Some(height), Some(hash)) => Self::At(BlockId { height, hash }),
            _ => Self::Before(Since { height: row.get(first)?, time: row.get(first + 1)? }),
        })
    }
}

impl Store {
    /// Every scan position: those that have not started, and then the others from lowest to highest.
    pub fn scans(&self) -> Result<Vec<Scan>, StoreError> {
        let sql = "SELECT id, start_height, live_from,
                       NOT EXISTS (SELECT 1 FROM watches WHERE scan = scans.id AND is_live = 0),
                       since_height, since_time, height, hash
                   FROM scans ORDER BY height, id";
        self.all(sql, [], |row| {
            Ok(Scan {
                id: row.get(0)?,
                start_height: row.get(1)?,
                live_from: row.get(2)?,
                is_live: row.get(3)?,
                position: Position::read(row, 4)?,
            })
        })
    }

    /// Where news begins for those watches of `scan` that are not live yet.
    pub fn news_starts(&self, scan: ScanId) -> Result<Vec<NewsStart>, StoreError> {
        let sql = "SELECT DISTINCT max(history_height, resume_height), history_time FROM watches
                   WHERE scan = ? AND is_live = 0";
        self.all(sql, [scan], |row| Ok(NewsStart { height: row.get(0)?, time: row.get(1)? }))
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
        let sql =
            "UPDATE scans SET start_height = iif(height IS NULL, ?1, start_height), height = ?1,
                       hash = ?2, since_height = NULL, since_time = NULL WHERE id = ?3";
        self.store.run(sql, (block.height, Wire(block.hash), scan)).map(drop)
    }

    /// Has every scan go over the blocks above `block` again. That includes those yet to start, whose
    /// starting point may rest on blocks that their watches had already been scanned through.
    pub fn rewind_scans(&mut self, block: BlockId) -> Result<(), StoreError> {
        self.store.run(
            "UPDATE scans SET height = ?1, hash = ?2, start_height = min(start_height, ?1) WHERE height > ?1",
            (block.height, Wire(block.hash)),
        )?;
        let sql = "UPDATE scans SET since_height = min(coalesce(since_height, ?1), ?1) WHERE height IS NULL";
        let next = [block.height + 1];
        self.store.run(sql, next)?;
        self.store.run("UPDATE scans SET live_from = ?1 WHERE live_from > ?1", next)?;
        let sql = "UPDATE watches SET first_height = min(first_height, ?1), resume_height = min(resume_height, ?1 - 1)
                   WHERE first_height > ?1 OR resume_height >= ?1";
        self.store.run(sql, next).map(drop)
    }

    /// Hands the watches of `from` to `into`, which must not be further on. Until it reaches the
    /// block at which they stand, it passes over them.
    pub fn merge_scans(&mut self, from: &Scan, into: ScanId) -> Result<(), StoreError> {
        self.store.run(
            "UPDATE watches SET scan = ?, first_height = max(first_height, ?) WHERE scan = ?",
            (into, from.next_height().unwrap_or(0), from.id),
        )?;
        self.store.run(
            "UPDATE scans SET live_from = coalesce(min(live_from, ?1), live_from, ?1),
                 start_height = iif(height = ?2, min(start_height, ?3), start_height)
             WHERE id = ?4",
            (from.live_from, from.position.height(), from.start_height, into),
        )?;
        self.store.run("DELETE FROM scans WHERE id = ?", [from.id]).map(drop)
    }

    /// Has the scans above `scan` look out for its watches after `block`, and starts one there,
    /// without watches of its own. With no `block`, notes that the watches need none of that.
    pub fn go_live(&mut self, scan: ScanId, block: Option<BlockId>) -> Result<(), StoreError> {
        self.store.run("UPDATE watches SET is_live = 1 WHERE scan = ? AND is_live = 0", [scan])?;
        let Some(block) = block else { return Ok(()) };
        let sql = "UPDATE scans SET live_from = min(coalesce(live_from, ?1), ?1) WHERE id = ?2";
        self.store.run(sql, (block.height + 1, scan))?;
        let ahead = self.new_scan(Birthday::Height(block.height + 1).into())?;
        self.move_scan(ahead, block)
    }

    /// Ends a scan if it has no watches of its own, and returns whether it did.
    pub fn end_if_empty(&mut self, scan: ScanId) -> Result<bool, StoreError> {
        let sql = "DELETE FROM scans WHERE id = ?1 AND NOT EXISTS (SELECT 1 FROM watches WHERE scan = ?1)";
        let is_ended = self.store.run(sql, [scan])? > 0;
        if is_ended {
            self.note_reshuffle()?;
        }
        Ok(is_ended)
    }

    pub(crate) fn new_scan(&self, since: Since) -> Result<ScanId, StoreError> {
        let sql = "INSERT INTO scans (since_height, since_time) VALUES (?, ?)";
        self.store.insert(sql, (since.height, since.time)).map(ScanId)
    }

    /// Drops scans that serve no watch, and tells a running node to reload.
    pub(crate) fn note_reshuffle(&self) -> Result<(), StoreError> {
        self.store.run(
            "WITH needed AS (SELECT * FROM scans WHERE EXISTS (SELECT 1 FROM watches WHERE scan = scans.id))
             DELETE FROM scans WHERE id NOT IN (SELECT id FROM needed) AND NOT EXISTS (
                 SELECT 1 FROM needed WHERE live_from IS NOT NULL AND height < scans.height)",
            [],
        )?;
        self.store.run("UPDATE wallet SET reshuffles = reshuffles + 1", []).map(drop)
    }
}
