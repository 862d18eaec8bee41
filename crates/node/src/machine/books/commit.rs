//! Committing what was scanned: at once, or behind the scan while that goes on.

use std::collections::BTreeMap;

use bloomlight_chain::{BlockId, Chain};
use bloomlight_wallet::{Match, Position, Scan, ScanId, Store, StoreError, Unsaved};

use super::{Books, Commit, Marks, meetings};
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

/// Everything that one commit writes.
pub(super) struct Changes {
    time: u64,
    growth: Unsaved,
    tip_height: u32,
    settle_depth: u32,
    matches: Vec<Match>,
    moves: BTreeMap<ScanId, BlockId>,
    merges: Vec<(ScanId, ScanId)>,
    trail: Option<Vec<BlockId>>,
}

pub(super) enum Outcome {
    /// `scans` is given if some were merged.
    Written {
        is_pending_changed: bool,
        scans: Option<Vec<Scan>>,
    },
    Outdated,
}

impl Changes {
    pub(super) fn write(self, store: &Store) -> Result<Outcome, StoreError> {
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
        self.before_commit = Some(self.marks.clone());
        self.marks.advance(&moves, tip_height, trail.as_deref());
        let merges: Vec<_> = meetings(&self.marks.scans).collect();
        let mut matches = Vec::new();
        for mut part in progress {
            part.matches.iter().for_each(|found| self.watch_set.apply(part.scan, found));
            matches.append(&mut part.matches);
        }
        merges.iter().for_each(|&(from, into)| self.watch_set.merge(from, into));

        let may_lag = urgency == Urgency::Behind && merges.is_empty();
        let (growth, settle_depth) = (self.watch_set.take_unsaved(), self.settle_depth);
        let commit = self.store.submit(Changes {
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
            return Ok(Committed::Behind(commit));
        }
        self.finish_commit()
    }

    /// Waits for the commit that is under way, if one is, and takes in what came of it.
    ///
    /// The answer may be ignored for a commit that lagged: it merges nothing, and after a refusal
    /// every commit is refused until a refresh has built the watch set anew.
    pub(in crate::machine) fn finish_commit(&mut self) -> Result<Committed, Error> {
        let Some(before) = self.before_commit.take() else { return Ok(Committed::Done) };
        let outcome = self.store.take_outcome().ok_or(Error::Stopped)??;
        let Outcome::Written { is_pending_changed, scans } = outcome else {
            self.marks = before;
            self.expect_change();
            return Ok(Committed::Refused);
        };
        self.follow_write(is_pending_changed)?;
        let Some(mut scans) = scans else { return Ok(Committed::Done) };
        // Scans that others have added meanwhile wait for the refresh that loads their scripts.
        let newest = before.scans.iter().map(|scan| scan.id).max();
        scans.retain(|scan| Some(scan.id) <= newest);
        self.marks.set_scans(scans);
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

impl Marks {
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
