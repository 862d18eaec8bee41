//! Which of a scan's blocks compact filters have cleared, so that nobody need be asked for them.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use bloomlight_wallet::Generation;

use super::exchange::Reply;
use crate::machine::PeerId;
use crate::machine::filters::Hit;

/// Consecutive blocks whose filters one peer sends, and among strangers a second vouches for.
struct Batch {
    id: u64,
    heights: Range<u32>,
    generation: Generation,
    /// The sender first, each with its reply once that is complete.
    replies: Vec<(PeerId, Option<Reply>)>,
}

impl Batch {
    /// The first block about whose filter the two peers differ, and those peers.
    fn disagreement(&self) -> Option<(u32, [PeerId; 2])> {
        let [(sender, Some(sent)), (second, Some(vouched))] = &self.replies[..] else {
            return None;
        };
        let offset = sent.hashes.iter().zip(&vouched.hashes).position(|(a, b)| a != b)?;
        Some((self.heights.start + offset as u32, [*sender, *second]))
    }
}

struct Cleared {
    end: u32,
    /// The scripts that were tested.
    generation: Generation,
}

/// What compact filters have decided about one scan's blocks, and the batches that will decide more.
#[derive(Default)]
pub(in crate::machine::scanner) struct Clearance {
    decided_until: u32,
    /// In order, from `decided_until`. What lies between two is let through once the first is decided.
    batches: VecDeque<Batch>,
    /// By their first heights.
    cleared: BTreeMap<u32, Cleared>,
    /// The blocks that were tested and not cleared.
    hits: BTreeMap<u32, Hit>,
    /// Spans all the blocks that were let through untested and that the scan has not passed.
    untested: Range<u32>,
    first: u32,
}

impl Clearance {
    pub(crate) fn new(next: u32) -> Self {
        Self { decided_until: next, first: next, ..Self::default() }
    }

    /// The height at which it began.
    pub(super) fn first(&self) -> u32 {
        self.first
    }

    /// Every block below this is either cleared or to be fetched.
    pub(crate) fn decided_until(&self) -> u32 {
        self.decided_until
    }

    /// The first height that no batch has been asked for.
    pub(super) fn asked_until(&self) -> u32 {
        self.batches.back().map_or(self.decided_until, |batch| batch.heights.end)
    }

    /// The end of the blocks whose filters were tested.
    pub(crate) fn tested_until(&self) -> u32 {
        if self.untested.is_empty() { self.decided_until } else { self.untested.start }
    }

    /// How many blocks from `next` on are known to need fetching, counting up to about `most`.
    pub(super) fn backlog(&self, next: u32, most: u32) -> u32 {
        let decided = self.uncleared(next..self.decided_until, most, |_| true).into_iter();
        let pairs = self.batches.iter().zip(self.batches.iter().skip(1));
        let between = pairs.map(|(lower, upper)| lower.heights.end..upper.heights.start);
        decided.chain(between).map(|heights| heights.len() as u32).sum()
    }

    /// Lets every block below `height` through, whatever has been asked.
    pub(crate) fn bypass(&mut self, height: u32) {
        if height > self.decided_until {
            self.batches.clear();
            self.let_through(height);
        }
    }

    /// Has the block at `height` fetched as if its filter had matched, if it is the next to be decided.
    pub(crate) fn take_as_hit(&mut self, height: u32) {
        if height == self.decided_until {
            self.batches.clear();
            self.decided_until += 1;
        }
    }

    fn let_through(&mut self, until: u32) {
        if until > self.decided_until {
            self.untested = self.tested_until()..until;
            self.decided_until = until;
        }
    }

    /// Makes the blocks that were let through untested, from `next` on, due for testing after all.
    /// Returns the height from which blocks are undecided again, if any are.
    pub(crate) fn take_back_untested(&mut self, next: u32) -> Option<u32> {
        let untested = std::mem::take(&mut self.untested);
        if untested.is_empty() { None } else { self.undecide(untested.start.max(next)) }
    }

    /// Notes that `peers`, the sender first, were asked for the next batch.
    pub(super) fn add_batch(
        &mut self,
        id: u64,
        heights: Range<u32>,
        generation: Generation,
        peers: &[PeerId],
    ) {
        let replies = peers.iter().map(|&peer| (peer, None)).collect();
        self.batches.push_back(Batch { id, heights, generation, replies });
        self.let_through(self.batches[0].heights.start);
    }

    /// Whether answers are awaited that will decide more blocks below `height`.
    pub(crate) fn is_deciding_below(&self, height: u32) -> bool {
        !self.batches.is_empty() && self.decided_until < height
    }

    /// Whether compact filters have a part in the blocks ahead.
    pub(crate) fn is_testing(&self) -> bool {
        !self.batches.is_empty() || !self.cleared.is_empty()
    }

    pub(super) fn has_batch(&self, id: u64) -> bool {
        self.batches.iter().any(|batch| batch.id == id)
    }

    /// Gives up the first batch that `is_void`, and with it those after.
    fn give_up(&mut self, is_void: impl FnMut(&Batch) -> bool) {
        self.batches.truncate(self.batches.iter().position(is_void).unwrap_or(usize::MAX));
    }

    /// Takes a peer's reply, or its failure to give one.
    /// Returns a block that two peers differ about, with those two.
    pub(super) fn note_reply(
        &mut self,
        id: u64,
        peer: PeerId,
        reply: Option<Reply>,
    ) -> Option<(u32, [PeerId; 2])> {
        let Some(reply) = reply else {
            self.give_up(|batch| batch.id == id);
            return None;
        };
        let replies = &mut self.batches.iter_mut().find(|batch| batch.id == id)?.replies;
        replies.iter_mut().find(|(asked, _)| *asked == peer)?.1 = Some(reply);
        self.decide()
    }

    /// Decides the blocks of the answered batches, up to and with the first that two peers differ about.
    fn decide(&mut self) -> Option<(u32, [PeerId; 2])> {
        let is_answered = |batch: &mut Batch| batch.replies.iter().all(|(_, it)| it.is_some());
        while let Some(batch) = self.batches.pop_front_if(is_answered) {
            let disagreement = batch.disagreement();
            let end = disagreement.map_or(batch.heights.end, |(height, _)| height);
            let replies = batch.replies.into_iter().flat_map(|(_, reply)| reply);
            self.hits.extend(replies.flat_map(|reply| reply.hits).filter(|hit| hit.0 < end));
            let mut start = batch.heights.start;
            for &stop in self.hits.range(start..end).map(|hit| hit.0).chain([&end]) {
                if start < stop {
                    self.cleared.insert(start, Cleared { end: stop, generation: batch.generation });
                }
                start = stop + 1;
            }
            self.decided_until = end;
            if disagreement.is_some() {
                self.decided_until += 1;
                self.batches.clear();
                return disagreement;
            }
            self.let_through(self.batches.front().map_or(end, |next| next.heights.start));
        }
        None
    }

    /// The cleared range that holds `height`, with its first height.
    fn holding(&self, height: u32) -> Option<(&u32, &Cleared)> {
        self.cleared.range(..=height).next_back().filter(|(_, cleared)| cleared.end > height)
    }

    /// The first of `heights` that is not cleared. A hit counts only if it `matters`.
    pub(crate) fn first_uncleared(
        &self,
        heights: Range<u32>,
        matters: impl Fn(&Hit) -> bool,
    ) -> Option<u32> {
        let mut height = heights.start;
        while height < heights.end {
            height = match self.holding(height) {
                Some((_, cleared)) => cleared.end,
                None if self.hits.get(&height).is_none_or(&matters) => return Some(height),
                None => height + 1,
            }
        }
        None
    }

    /// The first `count` blocks of `heights` that are not cleared, in the same sense.
    pub(crate) fn uncleared(
        &self,
        mut heights: Range<u32>,
        mut count: u32,
        matters: impl Fn(&Hit) -> bool,
    ) -> Vec<Range<u32>> {
        let mut ranges = Vec::new();
        while count > 0
            && let Some(start) = self.first_uncleared(heights.clone(), &matters)
        {
            let next_cleared = self.cleared.range(start..).next().map(|(&start, _)| start);
            let next_hit = self.hits.range(start + 1..).next().map(|(&height, _)| height);
            let end = next_cleared.into_iter().chain(next_hit).fold(heights.end, u32::min);
            let end = end.min(start + count);
            ranges.push(start..end);
            count -= end - start;
            heights.start = end;
        }
        ranges
    }

    /// Makes blocks from `height` on due for testing again, if their test lacked the scripts of `due`.
    /// Returns the height from which blocks are undecided again, if any are.
    pub(crate) fn require_scripts(&mut self, due: Generation, height: u32) -> Option<u32> {
        // Generations only grow along the chain, so the first range that reaches `height` is the oldest.
        let oldest = self.holding(height).or(self.cleared.range(height..).next());
        if let Some((&start, _)) = oldest.filter(|(_, cleared)| cleared.generation < due) {
            return self.undecide(start.max(height));
        }
        self.give_up(|batch| batch.generation < due);
        None
    }

    /// Gives up the batches that `peer` has not answered. If it `has_lied`, those that it has answered go too.
    pub(crate) fn release(&mut self, peer: PeerId, has_lied: bool) {
        self.give_up(|batch| {
            batch
                .replies
                .iter()
                .any(|(asked, reply)| *asked == peer && (has_lied || reply.is_none()))
        });
    }

    /// Takes back all that is cleared from `next` on, as a liar may have had a part in it.
    /// Returns the height from which blocks are undecided again, if any are.
    pub(crate) fn distrust(&mut self, next: u32) -> Option<u32> {
        if self.cleared.is_empty() && self.hits.is_empty() { None } else { self.undecide(next) }
    }

    fn undecide(&mut self, height: u32) -> Option<u32> {
        self.batches.clear();
        self.hits.split_off(&height);
        self.cleared.retain(|&start, cleared| {
            cleared.end = cleared.end.min(height);
            start < height
        });
        (height < self.decided_until).then(|| {
            self.untested.end = self.untested.end.min(height);
            self.decided_until = height;
            height
        })
    }

    pub(crate) fn prune(&mut self, height: u32) {
        self.untested.start = self.untested.start.max(height);
        self.hits = self.hits.split_off(&height);
        while let Some(passed) =
            self.cleared.first_entry().filter(|first| first.get().end <= height)
        {
            passed.remove();
        }
    }
}
