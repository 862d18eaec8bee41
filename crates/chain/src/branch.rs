//! A peer's headers past the point where they leave our chain, until they have more work.
//!
//! A short branch is kept whole. A long one is walked twice: first keeping only the state of the
//! rules and a hash per batch, and then, if that showed more work than ours, keeping every header
//! for as long as those hashes recur. So a peer can only fill memory with work that beats our chain.

use bitcoin::BlockHash;

use crate::pow::WorkSum;
use crate::rules::{Context, Hashed};
use crate::{BlockId, Chain, Error, FULL_BATCH, Params, StoreError};

/// The most headers that are kept of a branch which has not shown more work than ours.
const MAX_KEPT: usize = 2 * FULL_BATCH;

#[derive(Debug)]
pub(crate) struct Branch {
    /// The last block that the branch shares with our chain.
    fork: BlockId,
    context: Context,
    work: WorkSum,
    /// Every header above the fork, or `None` once there were too many.
    headers: Option<Vec<Hashed>>,
    /// The hash at the end of each full batch above the fork.
    batch_hashes: Vec<BlockHash>,
    /// On the second pass, the batch hashes of the first. Each must recur, or the pass ends.
    first_pass_hashes: Option<Vec<BlockHash>>,
    /// The work of our own chain above the fork, up to `our_height`: added up only until it
    /// reaches the branch's.
    our_work: WorkSum,
    our_height: u32,
}

impl Branch {
    /// An empty branch on the block of our chain that `context` has reached.
    pub(crate) fn new(context: Context) -> Self {
        let fork = context.tip();
        Self {
            fork,
            context,
            work: WorkSum::default(),
            headers: Some(Vec::new()),
            batch_hashes: Vec::new(),
            first_pass_hashes: None,
            our_work: WorkSum::default(),
            our_height: fork.height,
        }
    }

    /// Starts again from `at_fork`, this time to keep the headers.
    pub(crate) fn second_pass(self, at_fork: Context) -> Self {
        Self { first_pass_hashes: Some(self.batch_hashes), ..Self::new(at_fork) }
    }

    /// Carries on the second pass of `earlier`, if that left our chain at the same block.
    pub(crate) fn inherit_second_pass(&mut self, earlier: Self) {
        if earlier.fork == self.fork {
            self.first_pass_hashes = earlier.first_pass_hashes;
        }
    }

    pub(crate) fn is_second_pass(&self) -> bool {
        self.first_pass_hashes.is_some()
    }

    pub(crate) fn fork(&self) -> BlockId {
        self.fork
    }

    pub(crate) fn tip(&self) -> BlockId {
        self.context.tip()
    }

    /// The hash before the tip's, if that block is in the branch too.
    pub(crate) fn tip_parent(&self) -> Option<BlockHash> {
        (self.tip().height > self.fork.height + 1).then(|| self.context.tip_header().prev_blockhash)
    }

    pub(crate) fn context(&self) -> &Context {
        &self.context
    }

    pub(crate) fn headers(&self) -> Option<&[Hashed]> {
        self.headers.as_deref()
    }

    /// The greatest height of our chain that the comparison so far relies on.
    pub(crate) fn compared_until(&self) -> u32 {
        self.our_height.max(self.fork.height + 1)
    }

    /// The height up to which our chain has taken these headers, since another peer sent them too.
    pub(crate) fn adopted_until(&self, chain: &Chain) -> Option<u32> {
        let first = self.fork().height + 1;
        let start = first.max(chain.recent_heights().start);
        let headers = self.headers()?.get((start - first) as usize..)?;
        let blocks =
            (start..).zip(headers).map(|(height, kept)| BlockId { height, hash: kept.hash });
        blocks.take_while(|&block| chain.is_recent(block)).last().map(|block| block.height)
    }

    /// Adds `next` if it passes every rule.
    pub(crate) fn push(&mut self, next: &Hashed, now: u64, params: &Params) -> Result<(), Error> {
        self.context.extend(next, now, params)?;
        self.work.add(next.header.bits);
        if let Some(headers) = &mut self.headers {
            headers.push(*next);
        }
        if (self.tip().height - self.fork.height).is_multiple_of(FULL_BATCH as u32) {
            let index = self.batch_hashes.len();
            self.first_pass_hashes.take_if(|first| first.get(index) != Some(&next.hash));
            self.batch_hashes.push(next.hash);
        }
        Ok(())
    }

    /// Whether the branch has more work than our chain has above the fork.
    ///
    /// Our headers are read once and only until they match it, so a weak branch on an old block
    /// costs little.
    pub(crate) fn has_more_work_than(&mut self, chain: &mut Chain) -> Result<bool, StoreError> {
        while self.our_work.total() < self.work.total() {
            let start = self.our_height + 1;
            let ours = chain.read(start..start + FULL_BATCH as u32)?;
            if ours.is_empty() {
                return Ok(true);
            }
            for held in ours {
                self.our_work.add(held.header.bits);
                self.our_height += 1;
                if self.our_work.total() >= self.work.total() {
                    break;
                }
            }
        }
        Ok(false)
    }

    /// Gives up the headers of a long weaker branch, unless a second pass is to continue.
    pub(crate) fn limit_memory(&mut self, continues: bool) {
        if !continues {
            self.first_pass_hashes = None;
        }
        if !self.is_second_pass() {
            self.headers.take_if(|headers| headers.len() > MAX_KEPT);
        }
    }
}
