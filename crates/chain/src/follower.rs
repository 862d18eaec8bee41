//! What one peer has shown of its chain, and what to ask it next.

use crate::branch::Branch;
use crate::losses::Epoch;
use crate::{BlockId, Chain, HeaderRequest, StoreError};

/// The state of header sync with one peer. Use each with one [`Chain`] and one connection.
#[derive(Debug, Default)]
pub struct Follower {
    /// The state of our chain that `shared`, `branch` and `refused` refer to.
    pub(crate) epoch: Epoch,
    /// The greatest height of our chain that the peer has shown.
    pub(crate) shared: u32,
    /// The newest header that the peer has shown. Above `shared` it is not known to be ours.
    pub(crate) best: Option<BlockId>,
    /// The valid headers that lead from our chain to `best`.
    pub(crate) branch: Option<Branch>,
    /// Whether `best` is, or descends from, a block that was set aside.
    pub(crate) refused: bool,
    /// Where the peer left off, in the middle of a run.
    pub(crate) resume: Option<BlockId>,
    /// Whether the peer's tip is some block of the last locator, and we want to know which.
    pub(crate) look_lower: bool,
    /// The last locator sent, less the parent of a weaker branch's tip.
    pub(crate) locator: Vec<BlockId>,
    /// The last request, until it is answered.
    pub(crate) asked: Option<Asked>,
}

impl Follower {
    /// Notes `best` as the peer's newest header, in place of any branch that it showed before.
    pub(crate) fn move_to(&mut self, best: BlockId) {
        self.best = Some(best);
        self.branch = None;
        self.refused = false;
    }

    pub(crate) fn is_refused_tip(&self, block: BlockId) -> bool {
        self.refused && self.best == Some(block)
    }
}

/// The kind of request, which says what an empty or short reply means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Asked {
    /// What follows the peer's own last header.
    Continuation,
    /// What follows our tip's parent, up to `stop`.
    NearTip { stop: Option<BlockId> },
    /// What follows the blocks just below those of a locator that drew no headers.
    Lower,
}

/// How much to ask a peer for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    /// Every header that it has and we lack.
    All,
    /// Only whether it has our tip: a cheap probe while another peer supplies the headers.
    OurTip,
}

/// Where a peer's chain stands against ours, as far as it has shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    /// It has not answered, or must be asked again before we can tell.
    Unknown,
    /// It has our tip.
    Level,
    /// It has shown nothing that is not ours, and not our tip.
    Behind {
        /// The height that it has shown.
        height: u32,
    },
    /// It follows a branch with no more work than ours, or one that was set aside.
    WeakerFork {
        /// The height of the last block that we have in common.
        fork_height: u32,
        /// The height that it has shown.
        height: u32,
    },
}

impl Chain {
    /// The `getheaders` to send to the follower's peer.
    ///
    /// A peer in the middle of a run is asked to go on from its last header. Any other is asked
    /// from our tip's parent, so that even a level peer answers with a header and so shows what it
    /// has. A peer on a weaker branch is first offered the parent of that branch's tip, so that it
    /// does not send the whole branch again.
    pub fn request(
        &mut self,
        follower: &mut Follower,
        reach: Reach,
    ) -> Result<HeaderRequest, StoreError> {
        self.refresh(follower);
        let tip = self.tip().unwrap_or(self.params.last_checkpoint());
        let stop = (reach == Reach::OurTip).then_some(tip);
        let resume = follower.resume.filter(|_| reach == Reach::All || follower.branch.is_some());
        let on_branch = follower.branch.as_ref().filter(|_| resume.is_none());
        let own_parent = on_branch.and_then(Branch::tip_parent);

        let (asked, locator) = if let Some(last) = resume {
            (Asked::Continuation, self.locator(last)?)
        } else if follower.look_lower {
            (Asked::Lower, self.locator_below(&follower.locator)?)
        } else {
            let parent = self.known_at_or_below(tip.height.saturating_sub(1))?;
            (Asked::NearTip { stop }, self.locator(parent)?)
        };
        follower.asked = Some(asked);
        follower.look_lower = false;
        follower.locator = locator;
        let locator = own_parent.into_iter().chain(follower.locator.iter().map(|block| block.hash));
        Ok(HeaderRequest { locator: locator.collect(), stop: stop.map(|block| block.hash) })
    }

    /// The greatest height of our present chain that the peer has shown it has. No I/O.
    ///
    /// It is never too high. Where our chain has since come back to blocks that the peer showed
    /// long ago, it can be too low until the peer is asked again.
    pub fn shared_height(&self, follower: &Follower) -> u32 {
        let kept = follower.shared.min(self.losses.kept_since(follower.epoch));
        let adopted = match follower.best {
            Some(best) if self.is_recent(best) => Some(best.height),
            _ => follower.branch.as_ref().and_then(|branch| self.adopted_until(branch)),
        };
        kept.max(adopted.unwrap_or(0))
    }

    /// How the peer's chain compares with ours. No I/O.
    pub fn standing(&self, follower: &Follower) -> Standing {
        let shared = self.shared_height(follower);
        let Some(best) = follower.best else { return Standing::Unknown };
        let height = best.height.max(shared);
        if height < self.floor() {
            return Standing::Behind { height };
        }
        match self.tip() {
            None => Standing::Unknown,
            Some(tip) if height == shared && height == tip.height => Standing::Level,
            Some(_) if height == shared => Standing::Behind { height },
            Some(_) if self.verdict_lapsed(follower) => Standing::Unknown,
            Some(_) if follower.branch.as_ref().is_some_and(Branch::is_second_pass) => {
                Standing::Unknown
            }
            Some(_) => Standing::WeakerFork { fork_height: shared, height },
        }
    }

    /// Brings the follower up to date with whatever our chain has lost since it was last used.
    pub(crate) fn refresh(&self, follower: &mut Follower) {
        let shared = self.shared_height(follower);
        let kept = self.losses.kept_since(follower.epoch);
        let is_ours = |block: &BlockId| block.height <= shared.max(self.floor());
        if self.verdict_lapsed(follower) {
            follower.best = follower.best.filter(is_ours);
            follower.branch = None;
            follower.refused = false;
        }
        follower.refused = self.is_refused(follower);
        follower.branch.take_if(|branch| follower.refused || kept < branch.compared_until());
        if follower.branch.is_none() {
            follower.resume = follower.resume.filter(is_ours);
        }
        follower.shared = shared;
        follower.epoch = self.losses.now();
    }

    /// Whether headers of the peer's that we turned down might now be taken.
    fn verdict_lapsed(&self, follower: &Follower) -> bool {
        self.losses.forgotten_since(follower.epoch)
            || (self.losses.set_aside_since(follower.epoch) && !self.is_refused(follower))
    }

    /// The height up to which `branch` has become our chain by way of another peer.
    fn adopted_until(&self, branch: &Branch) -> Option<u32> {
        let first = branch.fork().height + 1;
        let start = first.max(self.recent_heights().start);
        let headers = branch.headers()?.get((start - first) as usize..)?;
        let blocks =
            (start..).zip(headers).map(|(height, kept)| BlockId { height, hash: kept.hash });
        blocks.take_while(|&block| self.is_recent(block)).last().map(|block| block.height)
    }

    /// A locator that has none of the blocks in `earlier` but genesis, and their parents instead.
    ///
    /// A peer whose tip is in a locator answers with nothing. To this one it answers up to its tip.
    fn locator_below(&mut self, earlier: &[BlockId]) -> Result<Vec<BlockId>, StoreError> {
        let mut locator = Vec::new();
        for height in earlier.iter().filter_map(|block| block.height.checked_sub(1)) {
            let parent = self.known_at_or_below(height)?;
            if parent.height > 0 && !earlier.contains(&parent) {
                locator.push(parent);
            }
        }
        locator.push(self.params.genesis());
        Ok(locator)
    }
}
