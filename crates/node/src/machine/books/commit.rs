//! Committing what was scanned: at once, or behind the scan while that goes on.
//!
//! At most one commit is under way. Whoever needs the store meanwhile waits for it, or makes it if
//! nobody has begun to, so the store is always seen in the order in which things were decided.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Deref;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use bloomlight_chain::{BlockId, Chain};
use bloomlight_wallet::{Match, Position, Scan, ScanId, Store, StoreError, Unsaved};

use super::{Books, Standing, meetings};
use crate::Error;
use crate::machine::Now;

/// What one scan has covered since the last commit.
pub(in crate::machine) struct Progress {
    pub(in crate::machine) scan: ScanId,
    pub(in crate::machine) height: u32,
    pub(in crate::machine) matches: Vec<Match>,
}

/// Whether the caller needs a commit to be on disk before it goes on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::machine) enum Urgency {
    Now,
    Behind,
}

pub(in crate::machine) enum Committed {
    Done,
    /// It is left for another thread to make.
    Behind(Commit),
    /// Two scans met, so that requests made for either do not serve both.
    Merged,
    /// Nothing was written, because the watches or the headers changed underneath.
    Refused,
}

/// A write to the store that can be made on another thread.
pub struct Commit(Weak<Mutex<Desk>>);

impl Commit {
    /// Makes the write, unless the machine has had to make it itself, or is gone.
    pub fn run(self) {
        if let Some(desk) = self.0.upgrade() {
            drop(SharedStore(desk).lock());
        }
    }
}

impl fmt::Debug for Commit {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Commit").finish_non_exhaustive()
    }
}

/// The store, shared with the commit that is under way.
pub(in crate::machine) struct SharedStore(Arc<Mutex<Desk>>);

struct Desk {
    store: Store,
    waiting: Option<Changes>,
    outcome: Option<Result<Outcome, StoreError>>,
}

impl SharedStore {
    pub(super) fn new(store: Store) -> Self {
        Self(Arc::new(Mutex::new(Desk { store, waiting: None, outcome: None })))
    }

    /// The store, once no commit is outstanding.
    pub(in crate::machine) fn lock(&self) -> StoreGuard<'_> {
        let mut desk = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(changes) = desk.waiting.take() {
            desk.outcome = Some(changes.write(&desk.store));
        }
        StoreGuard(desk)
    }

    /// Gives up the store without making a commit that is waiting. `None` while one is being made.
    pub(in crate::machine) fn into_inner(self) -> Option<Store> {
        Some(Arc::into_inner(self.0)?.into_inner().ok()?.store)
    }
}

pub(in crate::machine) struct StoreGuard<'a>(MutexGuard<'a, Desk>);

impl Deref for StoreGuard<'_> {
    type Target = Store;

    fn deref(&self) -> &Store {
        &self.0.store
    }
}

/// Everything that one commit writes.
struct Changes {
    time: u64,
    growth: Unsaved,
    tip_height: u32,
    settle_depth: u32,
    matches: Vec<Match>,
    moves: BTreeMap<ScanId, BlockId>,
    merges: Vec<(ScanId, ScanId)>,
    trail: Option<Vec<BlockId>>,
}

enum Outcome {
    /// `scans` is given if some were merged.
    Written {
        is_pending_changed: bool,
        scans: Option<Vec<Scan>>,
    },
    Outdated,
}

impl Changes {
    fn write(self, store: &Store) -> Result<Outcome, StoreError> {
        store.write(self.time, |ledger| {
            if !self.growth.save(ledger)? {
                return Ok(Outcome::Outdated);
            }
            ledger.set_tip(self.tip_height, self.settle_depth)?;
            for found in self.matches {
                ledger.confirm(found, self.settle_depth)?;
            }
            self.moves.iter().try_for_each(|(&scan, &block)| ledger.move_scan(scan, block))?;
            self.merges.iter().try_for_each(|&(from, into)| ledger.merge_scans(from, into))?;
            self.trail.iter().try_for_each(|trail| ledger.set_trail(trail))?;
            let scans = (!self.merges.is_empty()).then(|| store.scans()).transpose()?;
            Ok(Outcome::Written { is_pending_changed: ledger.pending_changed(), scans })
        })
    }
}

impl Books {
    /// Whether the last commit may not be on disk yet.
    pub(in crate::machine) fn is_committing(&self) -> bool {
        self.before_commit.is_some()
    }

    /// Commits matches, their events and the scan positions as one.
    pub(in crate::machine) fn commit(
        &mut self,
        progress: Vec<Progress>,
        urgency: Urgency,
        chain: &mut Chain,
        now: Now,
    ) -> Result<Committed, Error> {
        self.finish_commit()?;
        let mut moves = BTreeMap::new();
        for &Progress { scan, height, .. } in &progress {
            let Some(hash) = chain.hash_at(height)? else { return Ok(Committed::Refused) };
            moves.insert(scan, BlockId { height, hash });
        }
        let highest = moves.values().copied().max_by_key(|block| block.height);
        let trail = self.trail_to(highest, chain)?;
        let tip_height = chain.tip().unwrap_or(chain.params().last_checkpoint()).height;

        // The scan goes on from here as if the commit were made.
        self.before_commit = Some(self.standing.clone());
        self.standing.advance(&moves, tip_height, trail.as_deref());
        let merges: Vec<_> = meetings(&self.standing.scans).collect();
        let mut matches = Vec::new();
        for mut part in progress {
            part.matches.iter().for_each(|found| self.watch_set.apply(part.scan, found));
            matches.append(&mut part.matches);
        }
        merges.iter().for_each(|&(from, into)| self.watch_set.merge(from, into));

        let may_lag = urgency == Urgency::Behind && merges.is_empty();
        let (growth, settle_depth) = (self.watch_set.take_unsaved(), self.settle_depth);
        self.store.lock().0.waiting = Some(Changes {
            time: now.unix,
            growth,
            tip_height,
            settle_depth,
            matches,
            moves,
            merges,
            trail,
        });
        if may_lag {
            return Ok(Committed::Behind(Commit(Arc::downgrade(&self.store.0))));
        }
        self.finish_commit()
    }

    /// Waits for the commit that is under way, if one is, and takes in what came of it.
    pub(in crate::machine) fn finish_commit(&mut self) -> Result<Committed, Error> {
        let Some(before) = self.before_commit.take() else { return Ok(Committed::Done) };
        // There is no outcome if the thread that was making it has panicked.
        let outcome = self.store.lock().0.outcome.take().ok_or(Error::Stopped)??;
        let Outcome::Written { is_pending_changed, scans } = outcome else {
            // Every commit is now refused, until the refresh has built the watch set anew.
            self.standing = before;
            self.expect_change();
            return Ok(Committed::Refused);
        };
        self.follow_write(is_pending_changed)?;
        let Some(mut scans) = scans else { return Ok(Committed::Done) };
        // Scans that others have added meanwhile wait for the refresh that loads their scripts.
        let newest = before.scans.iter().map(|scan| scan.id).max();
        scans.retain(|scan| Some(scan.id) <= newest);
        self.standing.set_scans(scans);
        Ok(Committed::Merged)
    }

    /// The trail to store for a scan that comes to stand at `block`, if that is the highest yet.
    pub(super) fn trail_to(
        &self,
        block: Option<BlockId>,
        chain: &mut Chain,
    ) -> Result<Option<Vec<BlockId>>, Error> {
        let highest = block.filter(|block| block.height > self.anchor_height());
        Ok(highest.map(|block| chain.locator(block)).transpose()?)
    }
}

impl Standing {
    fn advance(
        &mut self,
        moves: &BTreeMap<ScanId, BlockId>,
        tip_height: u32,
        trail: Option<&[BlockId]>,
    ) {
        let moved = |scan: &Scan| match moves.get(&scan.id) {
            Some(&block) => Scan { position: Position::At(block), ..*scan },
            None => *scan,
        };
        self.set_scans(self.scans.iter().map(moved).collect());
        self.tip_height = tip_height;
        if let Some(trail) = trail {
            self.trail = trail.to_vec();
        }
    }
}
