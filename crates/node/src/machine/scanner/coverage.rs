//! Which peer has been asked about which blocks with which filter, and which of that still counts.
//!
//! A *run* is a range of blocks asked of one peer. It counts only at the heights where the peer's
//! filter held everything that we now know to look for, so what we learn later *cuts* it short.
//! Heights where too few runs count are *gaps*, and are asked for again.
//!
//! # Example
//!
//! Two trusted peers have a filter with our script. A is asked for blocks 100 to 199, B for 200 to
//! 299, and A again for 300 to 399. Block 150 pays us, and block 250 spends that coin without change,
//! so that only a filter with the coin's outpoint matches the spend.
//!
//! ```text
//!                  100     150     200     250     300             400
//! asked            |AAAAAAAAAAAAAAA|BBBBBBBBBBBBBBB|AAAAAAAAAAAAAAA|
//! after block 150  |AAAAAAAAAAAAAAA|      gap      |AAAAAAAAAAAAAAA|
//! ```
//!
//! A added the outpoint to its filter when it matched block 150, so both its runs stand. B never saw
//! that block and says nothing of the spend, so its run is cut. The scan stops at 200 until a peer
//! that has been given the outpoint has answered for 200 to 299.
//!
//! Had A's filter been loaded again before 300, that would have wiped the outpoint, and A's second
//! run would be cut too. So would every run from 150 on, had the payment brought new scripts of a
//! descriptor into view.

use std::cmp::Reverse;
use std::ops::Range;

use bloomlight_wallet::Generation;

use crate::machine::filters::Shard;
use crate::machine::{Filters, Peer, PeerId, Trust};

/// Runs are numbered in the order in which they were asked.
pub(super) type RunId = u64;

/// How a peer is asked to send each block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Form {
    Filtered {
        shard: Shard,
        session: u64,
    },
    Whole,
    /// Whole, and with its witnesses if the peer has them.
    Witnessed,
}

impl Form {
    pub(super) fn is_whole(self) -> bool {
        !matches!(self, Self::Filtered { .. })
    }
}

/// Whether requests in flight count as coverage.
#[derive(Clone, Copy)]
pub(super) enum Stage {
    Asked,
    Answered,
}

/// Consecutive blocks asked of one peer in one form.
pub(super) struct Run {
    id: RunId,
    peer: PeerId,
    trust: Trust,
    form: Form,
    /// The scripts that were watched when it was asked.
    generation: Generation,
    /// The heights for which it counts.
    heights: Range<u32>,
    /// The end of what was asked. The peer's filter learns from all of that, whether it counts or not.
    asked_until: u32,
    answered_until: u32,
    /// Answers beyond a cut may still come, so such a run is never extended.
    is_cut: bool,
}

impl Run {
    pub(super) fn new(
        id: RunId,
        peer: &Peer,
        form: Form,
        generation: Generation,
        heights: Range<u32>,
    ) -> Self {
        let (peer, trust, is_cut) = (peer.id, peer.trust, false);
        let (answered_until, asked_until) = (heights.start, heights.end);
        Self { id, peer, trust, form, generation, heights, asked_until, answered_until, is_cut }
    }

    fn cut(&mut self, height: u32) {
        if height < self.heights.end {
            (self.heights.end, self.is_cut) = (height.max(self.heights.start), true);
        }
    }

    fn counted(&self, stage: Stage) -> Range<u32> {
        match stage {
            Stage::Asked => self.heights.clone(),
            Stage::Answered => self.heights.start..self.heights.end.min(self.answered_until),
        }
    }

    fn session_for(&self, wanted: Shard) -> Option<u64> {
        match self.form {
            Form::Filtered { shard, session } if shard == wanted => Some(session),
            _ => None,
        }
    }

    /// A whole block cannot leave anything out, whoever sends it.
    fn answer_trust(&self) -> Trust {
        if self.form.is_whole() { Trust::Trusted } else { self.trust }
    }
}

/// The runs of one scan, oldest first.
#[derive(Default)]
pub(super) struct Coverage {
    runs: Vec<Run>,
}

impl Coverage {
    pub(super) fn run_count(&self) -> usize {
        self.runs.len()
    }

    /// The end of the highest run.
    pub(super) fn asked_until(&self) -> Option<u32> {
        self.runs.iter().map(|run| run.asked_until).max()
    }

    pub(super) fn index_of(&self, id: RunId) -> Option<usize> {
        self.runs.binary_search_by_key(&id, |run| run.id).ok()
    }

    /// Records a request, as part of the peer's last run if it carries straight on from there.
    pub(super) fn add(&mut self, new: Run) -> RunId {
        if let Some(last) = self.runs.iter_mut().rfind(|run| run.peer == new.peer)
            && !last.is_cut
            && (last.form, last.generation, last.heights.end)
                == (new.form, new.generation, new.heights.start)
        {
            (last.heights.end, last.asked_until) = (new.heights.end, new.asked_until);
            return last.id;
        }
        let id = new.id;
        self.runs.push(new);
        id
    }

    pub(super) fn note_answer(&mut self, id: RunId, height: u32) {
        if let Some(index) = self.index_of(id) {
            self.runs[index].answered_until = height + 1;
        }
    }

    /// Whether the block at `height` is covered in this whole `form`, or a fuller one.
    pub(super) fn has_whole(&self, height: u32, form: Form, stage: Stage) -> bool {
        let mut whole = self.runs.iter().filter(|run| [form, Form::Witnessed].contains(&run.form));
        whole.any(|run| run.counted(stage).contains(&height))
    }

    /// Who has answered for `height` with a filter of `shard` no older than `since`, and in which run.
    pub(super) fn answerers(
        &self,
        height: u32,
        shard: Shard,
        since: Generation,
    ) -> impl Iterator<Item = (PeerId, RunId)> {
        let has_answered = move |run: &&Run| {
            run.session_for(shard).is_some()
                && run.generation >= since
                && run.counted(Stage::Answered).contains(&height)
        };
        self.runs.iter().filter(has_answered).map(|run| (run.peer, run.id))
    }

    /// The first heights in `within` that lack coverage for `shard`. With an `asker`, those are passed
    /// over for which a peer of that same trust counts already.
    pub(super) fn first_gap(
        &self,
        shard: Shard,
        within: Range<u32>,
        stage: Stage,
        asker: Option<Trust>,
    ) -> Option<Range<u32>> {
        let relevant =
            self.runs.iter().filter(|run| run.form.is_whole() || run.session_for(shard).is_some());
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
            let is_covered = Trust::suffice(here.iter().map(|(_, run)| run.answer_trust()));
            if !is_covered && here.iter().all(|(_, run)| Some(run.trust) != asker) {
                let end = ahead.last().map_or(within.end, |(next, _)| next.start.min(within.end));
                return Some(start..end);
            }
            start = here.iter().map(|(heights, _)| heights.end).min()?;
        }
        None
    }

    /// Cuts the runs that may miss the spend of a coin made at `height`, and returns the sessions
    /// that add it themselves. They do so only if `shard` also holds the coin's script, in which case
    /// `script_since` is the generation that brought the script.
    pub(super) fn cut_for_coin(
        &mut self,
        height: u32,
        shard: Shard,
        script_since: Option<Generation>,
    ) -> Vec<u64> {
        let matches_coin = |run: &&Run| {
            (run.heights.start..run.asked_until).contains(&height)
                && script_since.is_some_and(|since| run.generation >= since)
        };
        let matching = self.runs.iter().filter(matches_coin);
        let informed: Vec<_> =
            matching.filter_map(|run| Some((run.session_for(shard)?, run.id))).collect();
        for run in &mut self.runs {
            let holds_coin = match run.session_for(shard) {
                Some(session) => {
                    informed.iter().any(|&(known, since)| known == session && since <= run.id)
                }
                None if run.form.is_whole() => true,
                None => continue,
            };
            // A later block that came before we knew of the coin may have shown the spend, but we threw that away.
            let has_passed = run.answered_until > run.heights.start.max(height + 1);
            if !holds_coin {
                run.cut(height);
            } else if has_passed {
                run.cut(height + 1);
            }
        }
        informed.into_iter().map(|(session, _)| session).collect()
    }

    /// Cuts the runs that lack scripts of the generation `due`, from `height` on.
    pub(super) fn cut_for_scripts(&mut self, due: Generation, height: u32, filters: &Filters) {
        let is_outdated = |run: &&mut Run| {
            let from = height.max(run.heights.start);
            let due = match run.form {
                Form::Filtered { shard, .. } => due.min(filters.generation(shard)),
                // Whole blocks that are yet to come will be read with all that is known by then.
                _ if run.answered_until <= from => return false,
                _ => due,
            };
            run.generation < due && run.heights.end > from
        };
        self.runs.iter_mut().filter(is_outdated).for_each(|run| run.cut(height));
    }

    /// Cuts every run at `height`, for when the blocks from there on are no longer cleared. A run's
    /// range includes the cleared blocks within it, although they were never asked for.
    pub(super) fn cut_all(&mut self, height: u32) {
        for run in &mut self.runs {
            run.cut(height);
            run.asked_until = run.asked_until.min(height);
        }
    }

    /// Stops counting on what `peer` has not answered yet. If it `has_lied`, its filtered answers go too.
    pub(super) fn release(&mut self, peer: PeerId, has_lied: bool) {
        for run in self.runs.iter_mut().filter(|run| run.peer == peer) {
            run.cut(if has_lied && !run.form.is_whole() { 0 } else { run.answered_until });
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

#[cfg(test)]
mod tests {
    use super::*;

    /// The first gap in the example at the top, if A's second run is under `second_session`.
    fn gap_after_the_payment(second_session: u64, from: u32) -> Option<Range<u32>> {
        let (mut coverage, generation) = (Coverage::default(), Generation::default());
        for (id, peer, session) in [(1, 1, 1), (2, 2, 2), (3, 1, second_session)] {
            let (start, end) = (100 * id as u32, 100 * id as u32 + 100);
            coverage.add(Run {
                id,
                peer: PeerId(peer),
                trust: Trust::Trusted,
                form: Form::Filtered { shard: 0, session },
                generation,
                heights: start..end,
                asked_until: end,
                answered_until: start,
                is_cut: false,
            });
        }
        assert_eq!(coverage.first_gap(0, 100..400, Stage::Asked, None), None);
        assert_eq!(coverage.cut_for_coin(150, 0, Some(generation)), [1]);
        coverage.first_gap(0, from..400, Stage::Asked, None)
    }

    #[test]
    fn a_coin_cuts_every_run_but_those_of_the_filter_that_matched_it() {
        assert_eq!(gap_after_the_payment(1, 100), Some(200..300));
        assert_eq!(gap_after_the_payment(1, 300), None);
        assert_eq!(gap_after_the_payment(3, 100), Some(200..400));
    }
}
