//! Blocks that are set aside, and the peers that still follow them.
//!
//! A branch may have the most work and yet no peer that serves its blocks. The caller then sets it
//! aside, and the best of the others takes its place. Refusals are not stored.

use crate::losses::Cause;
use crate::rules::Hashed;
use crate::{BlockId, Chain, Error, Follower, StoreError, pow};

/// The most blocks that are set aside at once. Beyond that the oldest gets another chance.
const MAX_REFUSED: usize = 256;

impl Chain {
    /// Drops `block` and its descendants from the chain, and refuses them from now on.
    ///
    /// A branch that was weaker may now be the best, so peers on one stand as unknown until they
    /// are asked again. Blocks up to the last checkpoint cannot be set aside, and are left alone.
    pub fn set_aside(&mut self, block: BlockId) -> Result<(), StoreError> {
        self.check_writable()?;
        if block.height <= self.floor() || self.refused.contains(&block) {
            return Ok(());
        }
        let is_ours = self.contains(block)?;
        self.refused.push_back(block);
        // Refusing the tip too shows, without asking them, that level peers follow the block.
        self.refused.extend(self.tip().filter(|&tip| is_ours && tip != block));
        if self.refused.len() > MAX_REFUSED {
            self.refused.drain(..self.refused.len() - MAX_REFUSED);
            self.losses.revise(Cause::Forgotten);
        }
        if is_ours {
            return self.truncate(block.height - 1, Cause::SetAside);
        }
        self.losses.revise(Cause::SetAside);
        Ok(())
    }

    /// Stops refusing the blocks that were set aside. They return when a peer is asked again.
    pub fn reconsider(&mut self) {
        if !self.refused.is_empty() {
            self.refused.clear();
            self.losses.revise(Cause::Forgotten);
        }
    }

    /// Whether the peer is known to follow a block that was set aside.
    pub(crate) fn is_refused(&self, follower: &Follower) -> bool {
        follower.refused || follower.best.is_some_and(|best| self.refused.contains(&best))
    }

    /// Splits `run` before its first header that was set aside.
    pub(crate) fn split_at_refused<'a>(&self, run: &'a [Hashed]) -> (&'a [Hashed], &'a [Hashed]) {
        let is_refused = |next: &Hashed| self.refused.iter().any(|block| block.hash == next.hash);
        run.split_at(run.iter().position(is_refused).unwrap_or(run.len()))
    }

    /// Notes how far the peer has built on a block that was set aside.
    pub(crate) fn accept_refused(
        &self,
        follower: &mut Follower,
        parent: BlockId,
        run: &[Hashed],
    ) -> Result<(), Error> {
        let mut last = parent;
        for next in run {
            last = next.id_after(last)?;
            pow::check_claim(&next.header, last, &self.params)?;
            follower.move_to(last);
            follower.refused = true;
        }
        Ok(())
    }
}
