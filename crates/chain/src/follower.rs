//! Header sync with one peer past the last checkpoint: what to ask it, and what its replies change.
//!
//! Headers that leave our chain gather in the peer's [`Branch`], and the chain switches to it once
//! it has more work than ours above the fork. The chain changes under a follower without telling
//! it, so each request and reply first catches up with the chain's log of reorgs.

use bitcoin::BlockHash;
use bitcoin::block::Header;

use crate::branch::Branch;
use crate::reorg_log::Epoch;
use crate::rules::Hashed;
use crate::{
    Accepted, BlockId, Chain, Change, Error, FULL_BATCH, HeaderRequest, Reach, Standing,
    StoreError, locator, pow,
};

const UNCHANGED: Accepted = Accepted { change: Change::None, more: false };
const UNCONNECTED: Accepted = Accepted { change: Change::Unconnected, more: false };

/// The state of header sync with one peer. Use each with one [`Chain`] and one connection.
#[derive(Debug, Default)]
pub struct Follower {
    /// The state of our chain that `shared`, `branch` and `refused` refer to.
    epoch: Epoch,
    /// The greatest height of our chain that the peer has shown.
    shared: u32,
    /// The newest header that the peer has shown. Above `shared` it is not known to be ours.
    best: Option<BlockId>,
    /// The valid headers that lead from our chain to `best`.
    branch: Option<Branch>,
    /// Whether `best` is, or descends from, a block that was set aside.
    refused: bool,
    /// Where the peer left off, in the middle of a run.
    resume: Option<BlockId>,
    /// Whether the last locator drew no headers, so that the peer's tip is one of its blocks.
    /// The next request finds out which.
    look_lower: bool,
    /// The last locator sent, without the hash from the peer's own branch that may have led it.
    locator: Vec<BlockId>,
    /// The last request, until it is answered.
    asked: Option<Asked>,
}

/// The kind of request, which says what an empty or short reply means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Asked {
    /// What follows the peer's own last header.
    Continuation,
    /// What follows our tip's parent, up to `stop`.
    NearTip { stop: Option<BlockId> },
    /// What follows the blocks just below those of a locator that drew no headers.
    Lower,
}

impl Follower {
    /// See [`Chain::request`].
    pub(crate) fn request(
        &mut self,
        chain: &mut Chain,
        reach: Reach,
    ) -> Result<HeaderRequest, StoreError> {
        self.catch_up(chain);
        let tip = chain.tip().unwrap_or(chain.params().last_checkpoint());
        let stop = (reach == Reach::OurTip).then_some(tip);
        let resume = self.resume.filter(|_| reach == Reach::All || self.branch.is_some());
        let on_branch = self.branch.as_ref().filter(|_| resume.is_none());
        let own_parent = on_branch.and_then(Branch::tip_parent);

        let (asked, locator) = if let Some(last) = resume {
            (Asked::Continuation, chain.locator(last)?)
        } else if self.look_lower {
            (Asked::Lower, locator::below(chain, &self.locator)?)
        } else {
            let parent = chain.known_at_or_below(tip.height.saturating_sub(1))?;
            (Asked::NearTip { stop }, chain.locator(parent)?)
        };
        self.asked = Some(asked);
        self.look_lower = false;
        self.locator = locator;
        let locator = own_parent.into_iter().chain(self.locator.iter().map(|block| block.hash));
        Ok(HeaderRequest { locator: locator.collect(), stop: stop.map(|block| block.hash) })
    }

    /// See [`Chain::accept`].
    pub(crate) fn accept(
        &mut self,
        chain: &mut Chain,
        headers: &[Header],
        now: u64,
    ) -> Result<Accepted, Error> {
        self.catch_up(chain);
        let Some(first) = headers.first() else {
            return Ok(Accepted { change: Change::None, more: self.accept_empty(chain) });
        };
        let full = headers.len() >= FULL_BATCH;
        let branch = self.branch.as_ref();
        let at_branch_tip = branch.and_then(Branch::tip_parent) == Some(first.prev_blockhash);
        let in_locator = self.locator.iter().any(|block| block.hash == first.prev_blockhash);
        let asked = self.asked.take_if(|_| in_locator || at_branch_tip);

        // A peer on a weaker branch was asked from its tip's parent, so it sends that tip again.
        let repeats_tip = branch.is_some_and(|branch| branch.context().tip_header() == first);
        let headers = &headers[usize::from(repeats_tip)..];
        let Some(first) = headers.first() else {
            return Ok(UNCHANGED);
        };

        let mut run = Vec::new();
        let Some(parent) = self.find_parent(chain, first.prev_blockhash, &mut run)? else {
            // If the peer replaced the tip of a branch whose headers we dropped, it must resend them.
            self.branch.take_if(|_| at_branch_tip);
            return Ok(UNCONNECTED);
        };
        run.extend(headers.iter().copied().map(Hashed::new));
        self.resume = None;
        self.look_lower = false;

        let (last, new) = self.skip_known(chain, parent, &run)?;
        if !new.is_empty() {
            return self.accept_new(chain, last, new, full, now);
        }
        let cut_short = full || asked == Some(Asked::NearTip { stop: Some(last) });
        if asked.is_some() && !cut_short {
            // A whole answer ends with the peer's tip, even if the peer showed more before.
            self.shared = self.shared.min(last.height);
            self.move_to(last);
        }
        self.resume = full.then_some(last);
        Ok(Accepted { change: Change::None, more: full })
    }

    /// See [`Chain::shared_height`].
    pub(crate) fn shared_height(&self, chain: &Chain) -> u32 {
        let kept = self.shared.min(chain.reorg_log().kept_since(self.epoch));
        let adopted = match self.best {
            Some(best) if chain.is_recent(best) => Some(best.height),
            _ => self.branch.as_ref().and_then(|branch| branch.adopted_until(chain)),
        };
        kept.max(adopted.unwrap_or(0))
    }

    /// See [`Chain::standing`].
    pub(crate) fn standing(&self, chain: &Chain) -> Standing {
        let shared = self.shared_height(chain);
        let Some(best) = self.best else { return Standing::Unknown };
        let height = best.height.max(shared);
        if height < chain.tail_base() {
            return Standing::Behind { height };
        }
        match chain.tip() {
            None => Standing::Unknown,
            Some(tip) if height == shared && height == tip.height => Standing::Level,
            Some(_) if height == shared => Standing::Behind { height },
            Some(_) if self.must_be_asked_again(chain) => Standing::Unknown,
            Some(_) if self.branch.as_ref().is_some_and(Branch::is_second_pass) => {
                Standing::Unknown
            }
            Some(_) => Standing::WeakerFork { fork_height: shared, height },
        }
    }

    /// Notes that the peer has nothing after the locator, and says whether to ask again.
    fn accept_empty(&mut self, chain: &Chain) -> bool {
        match self.asked.take() {
            Some(Asked::Continuation) => {
                self.resume = None;
                if self.branch.take_if(|branch| branch.is_second_pass()).is_some() {
                    self.best = None;
                }
            }
            Some(Asked::NearTip { .. }) => {
                let highest = self.locator[0].height;
                self.look_lower = highest > 0;
                self.shared = self.shared.min(highest);
                self.move_to(chain.params().genesis());
            }
            // The peer is at genesis, or serves no headers at all.
            Some(Asked::Lower) => self.shared = 0,
            None => {}
        }
        self.look_lower
    }

    /// Finds the block with `hash` among the few that the peer can be expected to build on.
    ///
    /// The state of the rules is kept only for a branch's tip. So for a block inside the branch its
    /// fork is returned, and `replay` receives the headers from there, to be checked again.
    fn find_parent(
        &self,
        chain: &mut Chain,
        hash: BlockHash,
        replay: &mut Vec<Hashed>,
    ) -> Result<Option<BlockId>, StoreError> {
        if let Some(block) = chain.find_recent(hash) {
            return Ok(Some(block));
        }
        if let Some(branch) = &self.branch {
            if branch.tip().hash == hash {
                return Ok(Some(branch.tip()));
            }
            let kept = branch.headers().filter(|_| !branch.is_second_pass()).unwrap_or_default();
            if let Some(index) = kept.iter().rposition(|kept| kept.hash == hash) {
                replay.extend(&kept[..=index]);
                return Ok(Some(branch.fork()));
            }
        }
        let tail_base = chain.tail_base();
        let shown = self.resume.iter().chain(&self.best);
        let mut candidates = shown.chain(&self.locator).chain(chain.params().checkpoints());
        let Some(&block) = candidates.find(|block| block.hash == hash) else {
            return Ok(None);
        };
        let usable =
            block.height < tail_base || self.is_refused_tip(block) || chain.contains(block)?;
        Ok(usable.then_some(block))
    }

    /// Passes over the headers that we hold or that the checkpoints decide, noting them as shown.
    ///
    /// Returns the last of those, or `parent` if there is none, and the rest of the run.
    fn skip_known<'a>(
        &mut self,
        chain: &mut Chain,
        parent: BlockId,
        mut run: &'a [Hashed],
    ) -> Result<(BlockId, &'a [Hashed]), Error> {
        let mut last = parent;
        while let Some(first) = run.first() {
            let block = first.id_after(last)?;
            let mut ours = chain.hashes(block.height..block.height + run.len() as u32)?;
            if ours.is_empty() {
                ours.extend(chain.params().checkpoint_at(block.height));
            }
            self.catch_up(chain);
            let same =
                run.iter().zip(&ours).take_while(|(theirs, ours)| theirs.hash == **ours).count();
            if same > 0 {
                last = BlockId { height: last.height + same as u32, hash: ours[same - 1] };
                run = &run[same..];
                if last.height > self.shared || self.best.is_none() {
                    self.shared = self.shared.max(last.height);
                    self.move_to(last);
                }
            } else if block.height > chain.tail_base() {
                break;
            } else {
                pow::check_claim(&first.header, block, chain.params())?;
                if !ours.is_empty() {
                    return Err(Error::OtherChain(block));
                }
                // In a stretch that we lack, only the checkpoint at its end can tell.
                (last, run) = (block, &run[1..]);
                if last.height > self.shared {
                    self.move_to(last);
                }
            }
        }
        Ok((last, run))
    }

    /// Takes headers that are not in our chain, the first of them a child of `parent`.
    fn accept_new(
        &mut self,
        chain: &mut Chain,
        parent: BlockId,
        run: &[Hashed],
        full: bool,
        now: u64,
    ) -> Result<Accepted, Error> {
        if self.is_refused_tip(parent) {
            self.accept_refused(chain, parent, run)?;
            return Ok(UNCHANGED);
        }
        let Some(mut branch) = self.branch_on(chain, parent)? else { return Ok(UNCONNECTED) };
        let (allowed, refused) = chain.split_at_refused(run);
        let validity = allowed.iter().try_for_each(|next| branch.push(next, now, chain.params()));

        let last = branch.tip();
        let continues = full && validity.is_ok() && refused.is_empty();
        let accepted = self.switch_if_stronger(chain, branch, continues)?;
        validity?;
        // If the allowed headers must be fetched a second time, the refused ones come again too.
        if !refused.is_empty() && !accepted.more && accepted != UNCONNECTED {
            self.accept_refused(chain, last, refused)?;
        }
        Ok(accepted)
    }

    /// The peer's branch if it ends with `parent`, or else a new one on that block of our chain.
    fn branch_on(
        &mut self,
        chain: &mut Chain,
        parent: BlockId,
    ) -> Result<Option<Branch>, StoreError> {
        if let Some(branch) = self.branch.take_if(|branch| branch.tip() == parent) {
            return Ok(Some(branch));
        }
        let Some(context) = chain.context_after(parent)? else { return Ok(None) };
        let mut branch = Branch::new(context);
        if let Some(earlier) = self.branch.take() {
            branch.inherit_second_pass(earlier);
        }
        Ok(Some(branch))
    }

    /// Switches to `branch` if it has more work than our chain, or else leaves it with its peer.
    fn switch_if_stronger(
        &mut self,
        chain: &mut Chain,
        mut branch: Branch,
        continues: bool,
    ) -> Result<Accepted, StoreError> {
        let (fork, last) = (branch.fork(), branch.tip());
        self.shared = fork.height;
        self.move_to(last);
        let wins = branch.has_more_work_than(chain)?;
        if chain.reorg_log().forgotten_since(self.epoch) {
            return Ok(UNCONNECTED);
        }

        let mut accepted = Accepted { change: Change::None, more: continues };
        self.resume = continues.then_some(last);
        match branch.headers() {
            Some(headers) if wins => {
                accepted.change = chain.switch(&branch, headers)?;
                self.catch_up(chain);
                if accepted.change == Change::Unconnected {
                    return Ok(UNCONNECTED);
                }
            }
            None if wins => {
                let Some(at_fork) = chain.context_after(fork)? else { return Ok(UNCONNECTED) };
                self.branch = Some(branch.second_pass(at_fork));
                self.resume = Some(fork);
                accepted.more = true;
            }
            _ => {
                branch.limit_memory(continues);
                self.branch = (last != fork).then_some(branch);
            }
        }
        Ok(accepted)
    }

    /// Notes how far the peer has built on a block that was set aside.
    fn accept_refused(
        &mut self,
        chain: &Chain,
        parent: BlockId,
        run: &[Hashed],
    ) -> Result<(), Error> {
        let mut last = parent;
        for next in run {
            last = next.id_after(last)?;
            pow::check_claim(&next.header, last, chain.params())?;
            self.move_to(last);
            self.refused = true;
        }
        Ok(())
    }

    /// Accounts for the headers that our chain has dropped since the follower was last used.
    fn catch_up(&mut self, chain: &Chain) {
        let shared = self.shared_height(chain);
        let kept = chain.reorg_log().kept_since(self.epoch);
        let is_ours = |block: &BlockId| block.height <= shared.max(chain.tail_base());
        if self.must_be_asked_again(chain) {
            self.best = self.best.filter(is_ours);
            self.branch = None;
            self.refused = false;
        }
        self.refused = self.is_refused(chain);
        self.branch.take_if(|branch| self.refused || kept < branch.compared_until());
        if self.branch.is_none() {
            self.resume = self.resume.filter(is_ours);
        }
        self.shared = shared;
        self.epoch = chain.reorg_log().now();
    }

    /// Whether headers of the peer's that we turned down might now be taken.
    fn must_be_asked_again(&self, chain: &Chain) -> bool {
        chain.reorg_log().forgotten_since(self.epoch)
            || (chain.reorg_log().set_aside_since(self.epoch) && !self.is_refused(chain))
    }

    /// Whether the peer is known to follow a block that was set aside.
    fn is_refused(&self, chain: &Chain) -> bool {
        self.refused || self.best.is_some_and(|best| chain.is_set_aside(best))
    }

    fn is_refused_tip(&self, block: BlockId) -> bool {
        self.refused && self.best == Some(block)
    }

    /// Notes `best` as the peer's newest header, in place of any branch that it showed before.
    fn move_to(&mut self, best: BlockId) {
        self.best = Some(best);
        self.branch = None;
        self.refused = false;
    }

    #[cfg(test)]
    pub(crate) fn branch(&self) -> Option<&Branch> {
        self.branch.as_ref()
    }
}
