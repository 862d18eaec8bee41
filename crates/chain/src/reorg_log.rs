//! A log of the times that the chain dropped headers, or changed which blocks it refuses.
//!
//! Followers are not told when that happens. Each notes the [`Epoch`] that it last saw, and asks
//! here what has become of the chain since.

use std::collections::VecDeque;

/// The most cuts that are remembered exactly.
const MAX_CUTS: usize = 1024;

/// A position in the log: the number of entries so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Epoch(u64);

/// Why headers left the chain.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cause {
    /// A branch with more work took their place.
    Reorg,
    /// They were set aside, so a branch that was weaker may now be the best.
    SetAside,
    /// Headers or refusals were forgotten, so any branch that was turned down may now win.
    Forgotten,
}

#[derive(Debug, Default)]
pub(crate) struct ReorgLog {
    now: Epoch,
    /// When the chain was cut, and the highest height left. Both ascend, since a deep cut makes
    /// earlier, shallower ones irrelevant.
    cuts: VecDeque<(Epoch, u32)>,
    last_set_aside: Epoch,
    last_forgotten: Epoch,
}

impl ReorgLog {
    pub(crate) fn now(&self) -> Epoch {
        self.now
    }

    /// Starts an epoch in which the heights up to `kept` are as they were.
    pub(crate) fn record(&mut self, kept: u32, cause: Cause) {
        self.start_epoch();
        match cause {
            Cause::Reorg => {}
            Cause::SetAside => self.last_set_aside = self.now,
            Cause::Forgotten => self.last_forgotten = self.now,
        }
        self.cuts.truncate(self.cuts.partition_point(|&(_, height)| height < kept));
        self.cuts.push_back((self.now, kept));
        if self.cuts.len() > MAX_CUTS {
            // Merging the two oldest can only understate what was kept.
            self.cuts[1].1 = self.cuts[0].1;
            self.cuts.pop_front();
        }
    }

    /// Starts an epoch in which every header stays, but the blocks that are set aside have changed.
    pub(crate) fn record_without_cut(&mut self, cause: Cause) {
        self.record(u32::MAX, cause);
    }

    /// Starts an epoch that means nothing to followers, but tells a search that a stretch is gone.
    pub(crate) fn start_epoch(&mut self) {
        self.now.0 += 1;
    }

    /// The greatest height that no cut has touched since `epoch`.
    pub(crate) fn kept_since(&self, epoch: Epoch) -> u32 {
        let first_later = self.cuts.partition_point(|&(when, _)| when <= epoch);
        self.cuts.get(first_later).map_or(u32::MAX, |&(_, kept)| kept)
    }

    pub(crate) fn set_aside_since(&self, epoch: Epoch) -> bool {
        self.last_set_aside > epoch
    }

    pub(crate) fn forgotten_since(&self, epoch: Epoch) -> bool {
        self.last_forgotten > epoch
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_deepest_cut_is_remembered_however_many_follow() {
        let mut log = ReorgLog::default();
        let start = log.now();
        (2..5000).for_each(|kept| log.record(kept, Cause::Reorg));
        assert_eq!(log.kept_since(start), 2);
    }
}
