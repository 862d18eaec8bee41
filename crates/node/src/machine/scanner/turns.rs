//! Which scans run, and which are joined, so that each ends soon however watches are added.
//!
//! Two scans are *alike* if neither has over four times as far to go as the other. Of scans that
//! are alike only one runs, and nothing sets that one back. One that waits above it is taken along;
//! one that waits below it starts once the two are no longer alike. So a scan waits for less than
//! one pass over its own blocks, and a short history never waits for a long one.

use std::collections::BTreeSet;

use bloomlight_wallet::{Merge, Scan, ScanId};

/// Bounds what scans that run side by side add to the longest: 1/4 + 1/16 + ..., or a third.
const ALIKE_FACTOR: u32 = 4;

/// A scan that has started, and whose next block the peers have.
#[derive(Clone, Copy)]
pub(super) struct Candidate {
    pub(super) scan: Scan,
    /// The first height that it has not committed, and that it has not asked for.
    pub(super) next: u32,
    pub(super) unasked: u32,
    /// The blocks from `next` to the tip.
    pub(super) to_go: u32,
}

impl Candidate {
    fn is_idle(&self) -> bool {
        self.unasked == self.next
    }

    fn is_alike(&self, other: &Self) -> bool {
        self.to_go.max(other.to_go) <= self.to_go.min(other.to_go).saturating_mul(ALIKE_FACTOR)
    }
}

#[derive(Default)]
pub(super) struct Turns {
    running: BTreeSet<ScanId>,
}

impl Turns {
    /// The merges that waste no request. `candidates` are lowest first.
    pub(super) fn merges(&self, candidates: &[Candidate]) -> Vec<Merge> {
        let Some((&(mut lower), rest)) = candidates.split_first() else { return Vec::new() };
        let mut merges = Vec::new();
        for &higher in rest {
            let is_level = lower.next == higher.next;
            let is_waiting = !self.running.contains(&higher.scan.id);
            let may_join = is_level || is_waiting && lower.is_alike(&higher);
            if may_join && higher.is_idle() && lower.unasked <= higher.next {
                merges.push(Merge { from: higher.scan, into: lower.scan.id });
            } else {
                lower = higher;
            }
        }
        merges
    }

    pub(super) fn note_merge(&mut self, Merge { from, into }: &Merge) {
        if self.running.remove(&from.id) {
            self.running.insert(*into);
        }
    }

    /// The candidates that run.
    pub(super) fn choose(&mut self, candidates: &[Candidate]) -> Vec<Candidate> {
        let (mut chosen, waiting): (Vec<Candidate>, Vec<_>) =
            candidates.iter().partition(|candidate| self.running.contains(&candidate.scan.id));
        for candidate in waiting {
            if !chosen.iter().any(|running| running.is_alike(&candidate)) {
                chosen.push(candidate);
            }
        }
        self.running = chosen.iter().map(|candidate| candidate.scan.id).collect();
        chosen
    }
}
