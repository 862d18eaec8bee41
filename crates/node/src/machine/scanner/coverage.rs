//! Which peer has been asked about which blocks with which filter, and which of that still counts.
//!
//! The invariant: within its `heights`, a run's filter held every element known so far that is
//! due at each block. What is learned later cuts the run short.

use std::cmp::Reverse;
use std::ops::Range;

use bloomlight_wallet::Generation;

use crate::machine::PeerId;
use crate::machine::filters::{Filters, Shard};
use crate::machine::peer::{Peer, Witness};

/// Runs are numbered in the order in which they were asked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct RunId(pub(super) u64);

/// What a peer was asked to show of each block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Lens {
    Filter {
        shard: Shard,
        session: u64,
    },
    Whole,
    /// Whole, and with its witnesses if the peer has them.
    Witnessed,
}

impl Lens {
    pub(super) fn is_whole(self) -> bool {
        !matches!(self, Self::Filter { .. })
    }
}

/// Consecutive blocks asked of one peer through one lens.
#[derive(Debug)]
pub(super) struct Run {
    pub(super) id: RunId,
    pub(super) peer: PeerId,
    pub(super) lens: Lens,
    pub(super) generation: Generation,
    /// The end of what was asked. The peer's filter learns from all of that, whether it counts or not.
    pub(super) asked_until: u32,
    pub(super) answered_until: u32,
    witness: Witness,
    /// The heights for which it counts.
    heights: Range<u32>,
    /// Answers beyond a cut may still come, so such a run is never extended.
    is_cut: bool,
}

impl Run {
    pub(super) fn new(
        id: RunId,
        peer: &Peer,
        lens: Lens,
        generation: Generation,
        heights: Range<u32>,
    ) -> Self {
        let (answered_until, asked_until) = (heights.start, heights.end);
        Self {
            id,
            peer: peer.id,
            witness: peer.witness,
            lens,
            generation,
            heights,
            asked_until,
            answered_until,
            is_cut: false,
        }
    }

    fn cut(&mut self, height: u32) {
        if height < self.heights.end {
            (self.heights.end, self.is_cut) = (height.max(self.heights.start), true);
        }
    }

    pub(super) fn counted(&self, stage: Stage) -> Range<u32> {
        match stage {
            Stage::Asked => self.heights.clone(),
            Stage::Answered => self.heights.start..self.heights.end.min(self.answered_until),
        }
    }

    fn session_for(&self, wanted: Shard) -> Option<u64> {
        match self.lens {
            Lens::Filter { shard, session } if shard == wanted => Some(session),
            _ => None,
        }
    }

    /// A whole block cannot leave anything out, whoever sends it.
    fn worth(&self) -> Witness {
        if self.lens.is_whole() { Witness::Trusted } else { self.witness }
    }
}

/// Whether requests in flight count as coverage.
#[derive(Clone, Copy)]
pub(super) enum Stage {
    Asked,
    Answered,
}

/// A coin that an answer has just revealed.
pub(super) struct Discovery {
    pub(super) height: u32,
    pub(super) shard: Shard,
    /// Since when its script is in that same shard, if it is. Only then do peers add the coin themselves.
    pub(super) script_since: Option<Generation>,
}

#[derive(Debug, Default)]
pub(super) struct Coverage {
    runs: Vec<Run>,
}

impl Coverage {
    pub(super) fn runs(&self) -> &[Run] {
        &self.runs
    }

    pub(super) fn get_mut(&mut self, id: RunId) -> Option<&mut Run> {
        let index = self.runs.binary_search_by_key(&id, |run| run.id).ok()?;
        self.runs.get_mut(index)
    }

    /// Records a request, as part of the peer's last run if it carries straight on from there.
    pub(super) fn add(&mut self, new: Run) -> RunId {
        if let Some(last) = self.runs.iter_mut().rfind(|run| run.peer == new.peer)
            && !last.is_cut
            && (last.lens, last.generation, last.heights.end)
                == (new.lens, new.generation, new.heights.start)
        {
            (last.heights.end, last.asked_until) = (new.heights.end, new.asked_until);
            return last.id;
        }
        let id = new.id;
        self.runs.push(new);
        id
    }

    /// The first heights in `within` that lack coverage for `shard` and that `asker` could add to.
    pub(super) fn first_gap(
        &self,
        shard: Shard,
        within: Range<u32>,
        stage: Stage,
        asker: Option<Witness>,
    ) -> Option<Range<u32>> {
        let relevant =
            self.runs.iter().filter(|run| run.lens.is_whole() || run.session_for(shard).is_some());
        let mut ahead: Vec<_> = relevant
            .map(|run| (run.counted(stage), run))
            .filter(|(heights, _)| heights.end > within.start.max(heights.start))
            .collect();
        ahead.sort_unstable_by_key(|(heights, _)| Reverse(heights.start));
        let mut here = Vec::new();
        let mut start = within.start;
        while start < within.end {
            here.extend(std::iter::from_fn(|| ahead.pop_if(|(heights, _)| heights.start <= start)));
            here.retain(|(heights, _)| heights.end > start);
            let is_covered = Witness::suffice(here.iter().map(|(_, run)| run.worth()));
            if !is_covered && here.iter().all(|(_, run)| Some(run.witness) != asker) {
                return Some(
                    start..ahead.last().map_or(within.end, |(next, _)| next.start.min(within.end)),
                );
            }
            start = here.iter().map(|(heights, _)| heights.end).min()?;
        }
        None
    }

    /// Cuts the runs that may miss the spend of a new coin. Returns the sessions that add it themselves.
    pub(super) fn discover(&mut self, coin: &Discovery) -> Vec<u64> {
        let makes_coin = |run: &&Run| {
            (run.heights.start..run.asked_until).contains(&coin.height)
                && coin.script_since.is_some_and(|since| run.generation >= since)
        };
        let informed: Vec<_> = self
            .runs
            .iter()
            .filter(makes_coin)
            .filter_map(|run| Some((run.session_for(coin.shard)?, run.id)))
            .collect();
        for run in &mut self.runs {
            let holds_coin = match run.session_for(coin.shard) {
                Some(session) => {
                    informed.iter().any(|&(known, since)| known == session && since <= run.id)
                }
                None if run.lens.is_whole() => true,
                None => continue,
            };
            // We kept only what concerned us of each answer, so those that came before the coin are worthless.
            let has_passed = run.answered_until > run.heights.start.max(coin.height + 1);
            if !holds_coin {
                run.cut(coin.height);
            } else if has_passed {
                run.cut(coin.height + 1);
            }
        }
        informed.into_iter().map(|(session, _)| session).collect()
    }

    /// Cuts the runs whose filters lack scripts that are due from `height` on. Returns whether any did.
    pub(super) fn require(
        &mut self,
        generation: Generation,
        height: u32,
        filters: &Filters,
    ) -> bool {
        let is_outdated = |run: &&mut Run| {
            let due = match run.lens {
                Lens::Filter { shard, .. } => generation.min(filters.generation(shard)),
                // Whole blocks that are yet to come will be read with all that is known by then.
                _ if run.answered_until <= height.max(run.heights.start) => return false,
                _ => generation,
            };
            run.generation < due && run.heights.end > height.max(run.heights.start)
        };
        let mut is_any_cut = false;
        for run in self.runs.iter_mut().filter(is_outdated) {
            run.cut(height);
            is_any_cut = true;
        }
        is_any_cut
    }

    /// Strikes out everything from `height` on, because blocks that runs passed over may matter after all.
    pub(super) fn retract(&mut self, height: u32) {
        for run in &mut self.runs {
            run.cut(height);
            run.asked_until = run.asked_until.min(height);
        }
    }

    /// Stops counting on what `peer` has not answered yet, and if it is discredited on anything of its.
    pub(super) fn release(&mut self, peer: PeerId, is_discredited: bool) {
        for run in self.runs.iter_mut().filter(|run| run.peer == peer) {
            run.cut(if is_discredited && !run.lens.is_whole() { 0 } else { run.answered_until });
        }
    }

    /// The peer passed over a block, so neither that nor what it was asked afterwards can be counted on.
    pub(super) fn skip(&mut self, peer: PeerId) {
        for run in self.runs.iter_mut().filter(|run| run.peer == peer) {
            run.cut(run.answered_until);
            run.asked_until = run.asked_until.min(run.answered_until);
        }
    }

    /// Forgets the runs that lie wholly below `height`, and those that count for nothing and have nothing to come.
    pub(super) fn prune(&mut self, height: u32) {
        self.runs.retain(|run| {
            run.asked_until > height
                && (!run.heights.is_empty() || run.answered_until < run.asked_until)
        });
    }
}
