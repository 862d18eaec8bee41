//! Taking a peer's headers past the last checkpoint, and following the branch with the most work.
//!
//! Two branches are compared by the work that each has added since they parted. They part at the
//! last checkpoint or later, and that lies above the network's minimum chain work.

use bitcoin::BlockHash;
use bitcoin::block::Header;

use crate::branch::Branch;
use crate::follower::Asked;
use crate::losses::Cause;
use crate::rules::Hashed;
use crate::{BlockId, Chain, Error, FULL_BATCH, Follower, StoreError, pow};

/// What a `headers` message led to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Accepted {
    /// What became of our chain.
    pub change: Change,
    /// Whether to ask the peer again, with [`Reach::All`](crate::Reach::All): the batch was full,
    /// a long branch needs its second pass, or an empty reply left the peer's height open.
    pub more: bool,
}

/// What a `headers` message did to our chain.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    /// Nothing: the headers were held already, or have not outweighed ours.
    None,
    /// The chain grew.
    Extended,
    /// The blocks above `fork_height` were replaced.
    Reorged {
        /// The height of the last block that stayed.
        fork_height: u32,
    },
    /// Nothing: we cannot place the first header. A request will fetch what leads to it.
    Unconnected,
}

const UNCHANGED: Accepted = Accepted { change: Change::None, more: false };
const UNCONNECTED: Accepted = Accepted { change: Change::Unconnected, more: false };

impl Chain {
    /// Takes a `headers` message from the follower's peer, asked for or not, at Unix time `now`.
    ///
    /// # Errors
    /// The first rule that a header breaks. The headers before it count all the same, so the chain
    /// may have grown or reorged.
    pub fn accept(
        &mut self,
        follower: &mut Follower,
        headers: &[Header],
        now: u64,
    ) -> Result<Accepted, Error> {
        self.refresh(follower);
        let Some(first) = headers.first() else {
            return Ok(Accepted { change: Change::None, more: self.accept_empty(follower) });
        };
        let full = headers.len() >= FULL_BATCH;
        let branch = follower.branch.as_ref();
        let at_branch_tip = branch.and_then(Branch::tip_parent) == Some(first.prev_blockhash);
        let in_locator = follower.locator.iter().any(|block| block.hash == first.prev_blockhash);
        let asked = follower.asked.take_if(|_| in_locator || at_branch_tip);

        // A peer that is still on its weaker branch starts by repeating that branch's tip.
        let repeats_tip = branch.is_some_and(|branch| branch.context().tip_header() == first);
        let headers = &headers[usize::from(repeats_tip)..];
        let Some(first) = headers.first() else {
            return Ok(UNCHANGED);
        };

        let mut run = Vec::new();
        let Some(parent) = self.find_parent(follower, first.prev_blockhash, &mut run)? else {
            // The peer has replaced the tip of a branch too long to keep, so it must start over.
            follower.branch.take_if(|_| at_branch_tip);
            return Ok(UNCONNECTED);
        };
        run.extend(headers.iter().copied().map(Hashed::new));
        follower.resume = None;
        follower.look_lower = false;

        let (last, new) = self.skip_known(follower, parent, &run)?;
        if !new.is_empty() {
            return self.accept_new(follower, last, new, full, now);
        }
        let cut_short = full || asked == Some(Asked::NearTip { stop: Some(last) });
        if asked.is_some() && !cut_short {
            // This is the peer's tip, whatever it showed before.
            follower.shared = follower.shared.min(last.height);
            follower.move_to(last);
        }
        follower.resume = full.then_some(last);
        Ok(Accepted { change: Change::None, more: full })
    }

    /// Notes that the peer has nothing after the locator, and says whether to ask again.
    fn accept_empty(&self, follower: &mut Follower) -> bool {
        match follower.asked.take() {
            Some(Asked::Continuation) => {
                follower.resume = None;
                if follower.branch.take_if(|branch| branch.is_second_pass()).is_some() {
                    follower.best = None;
                }
            }
            Some(Asked::NearTip { .. }) => {
                let highest = follower.locator[0].height;
                follower.look_lower = highest > 0;
                follower.shared = follower.shared.min(highest);
                follower.move_to(self.params.genesis());
            }
            // The peer is at genesis, or serves no headers at all.
            Some(Asked::Lower) => follower.shared = 0,
            None => {}
        }
        follower.look_lower
    }

    /// Finds the block with `hash` among the few that the peer can be expected to build on.
    ///
    /// A block inside the peer's branch has no context at hand. Then the branch's fork is returned,
    /// and `replay` receives the headers that lead from there to the block.
    fn find_parent(
        &mut self,
        follower: &Follower,
        hash: BlockHash,
        replay: &mut Vec<Hashed>,
    ) -> Result<Option<BlockId>, StoreError> {
        if let Some(block) = self.find_recent(hash) {
            return Ok(Some(block));
        }
        if let Some(branch) = &follower.branch {
            if branch.tip().hash == hash {
                return Ok(Some(branch.tip()));
            }
            let kept = branch.headers().filter(|_| !branch.is_second_pass()).unwrap_or_default();
            if let Some(index) = kept.iter().rposition(|kept| kept.hash == hash) {
                replay.extend(&kept[..=index]);
                return Ok(Some(branch.fork()));
            }
        }
        let floor = self.floor();
        let shown = follower.resume.iter().chain(&follower.best);
        let mut candidates = shown.chain(&follower.locator).chain(self.params.checkpoints());
        let Some(&block) = candidates.find(|block| block.hash == hash) else {
            return Ok(None);
        };
        let usable =
            block.height < floor || follower.is_refused_tip(block) || self.contains(block)?;
        Ok(usable.then_some(block))
    }

    /// Passes over the headers that we hold or that the checkpoints decide, noting them as shown.
    ///
    /// Returns the last of those, or `parent` if there is none, and the rest of the run.
    fn skip_known<'a>(
        &mut self,
        follower: &mut Follower,
        parent: BlockId,
        mut run: &'a [Hashed],
    ) -> Result<(BlockId, &'a [Hashed]), Error> {
        let mut last = parent;
        while let Some(first) = run.first() {
            let block = first.id_after(last)?;
            let mut ours = self.hashes(block.height..block.height + run.len() as u32)?;
            if ours.is_empty() {
                ours.extend(self.params.checkpoint_at(block.height));
            }
            self.refresh(follower);
            let same =
                run.iter().zip(&ours).take_while(|(theirs, ours)| theirs.hash == **ours).count();
            if same > 0 {
                last = BlockId { height: last.height + same as u32, hash: ours[same - 1] };
                run = &run[same..];
                if last.height > follower.shared || follower.best.is_none() {
                    follower.shared = follower.shared.max(last.height);
                    follower.move_to(last);
                }
            } else if block.height > self.floor() {
                break;
            } else {
                pow::check_claim(&first.header, block, &self.params)?;
                if !ours.is_empty() {
                    return Err(Error::OtherChain(block));
                }
                // In a stretch that we lack, only the checkpoint at its end can tell.
                (last, run) = (block, &run[1..]);
                if last.height > follower.shared {
                    follower.move_to(last);
                }
            }
        }
        Ok((last, run))
    }

    /// Takes headers that are not in our chain, the first of them a child of `parent`.
    fn accept_new(
        &mut self,
        follower: &mut Follower,
        parent: BlockId,
        run: &[Hashed],
        full: bool,
        now: u64,
    ) -> Result<Accepted, Error> {
        if follower.is_refused_tip(parent) {
            self.accept_refused(follower, parent, run)?;
            return Ok(UNCHANGED);
        }
        let Some(mut branch) = self.branch_on(follower, parent)? else { return Ok(UNCONNECTED) };
        let (allowed, refused) = self.split_at_refused(run);
        let verdict = allowed.iter().try_for_each(|next| branch.push(next, now, &self.params));

        let last = branch.tip();
        let continues = full && verdict.is_ok() && refused.is_empty();
        let accepted = self.weigh(follower, branch, continues)?;
        verdict?;
        // A second pass for the headers below a refused block comes first, and will meet it again.
        if !refused.is_empty() && !accepted.more && accepted != UNCONNECTED {
            self.accept_refused(follower, last, refused)?;
        }
        Ok(accepted)
    }

    /// The peer's branch if it ends with `parent`, or else a new one on that block of our chain.
    fn branch_on(
        &mut self,
        follower: &mut Follower,
        parent: BlockId,
    ) -> Result<Option<Branch>, StoreError> {
        if let Some(branch) = follower.branch.take_if(|branch| branch.tip() == parent) {
            return Ok(Some(branch));
        }
        let Some(context) = self.context_after(parent)? else { return Ok(None) };
        let mut branch = Branch::new(context);
        if let Some(earlier) = follower.branch.take() {
            branch.take_over_from(earlier);
        }
        Ok(Some(branch))
    }

    /// Switches to `branch` if it has more work than our chain, or else leaves it with its peer.
    fn weigh(
        &mut self,
        follower: &mut Follower,
        mut branch: Branch,
        continues: bool,
    ) -> Result<Accepted, StoreError> {
        let (fork, last) = (branch.fork(), branch.tip());
        follower.shared = fork.height;
        follower.move_to(last);
        let wins = branch.outweighs(self)?;
        if self.losses.forgotten_since(follower.epoch) {
            return Ok(UNCONNECTED);
        }

        let mut accepted = Accepted { change: Change::None, more: continues };
        follower.resume = continues.then_some(last);
        match branch.headers() {
            Some(headers) if wins => {
                accepted.change = self.switch(&branch, headers)?;
                self.refresh(follower);
                if accepted.change == Change::Unconnected {
                    return Ok(UNCONNECTED);
                }
            }
            None if wins => {
                let Some(at_fork) = self.context_after(fork)? else { return Ok(UNCONNECTED) };
                follower.branch = Some(branch.second_pass(at_fork));
                follower.resume = Some(fork);
                accepted.more = true;
            }
            _ => {
                branch.shed(continues);
                follower.branch = (last != fork).then_some(branch);
            }
        }
        Ok(accepted)
    }

    /// Replaces whatever is above the fork of `branch` with its `headers`.
    fn switch(&mut self, branch: &Branch, headers: &[Hashed]) -> Result<Change, StoreError> {
        let fork = branch.fork();
        self.check_writable()?;
        let mut change = Change::Extended;
        if self.tip() != Some(fork) {
            change = Change::Reorged { fork_height: fork.height };
            self.truncate(fork.height, Cause::Reorg)?;
            if self.tip() != Some(fork) {
                // The headers below the fork have turned out to be damaged.
                return Ok(Change::Unconnected);
            }
        }
        self.append(headers, branch.context().clone())?;
        Ok(change)
    }
}
