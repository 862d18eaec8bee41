//! The best chain: which headers are held, reading them, and forgetting those that are damaged.
//!
//! Up to the last checkpoint the chain is made of *stretches*, each held or not. Above it is the *tail*.
//!
//! The file only ever receives headers of the best chain, and is cut before a reorg writes. So a
//! record that passes its hash check is right, and a crash at any point leaves a valid chain.

use std::collections::VecDeque;
use std::fmt;
use std::ops::Range;
use std::path::Path;

use bitcoin::BlockHash;
use bitcoin::block::Header;
use bitcoin::constants::DIFFCHANGE_INTERVAL;

use crate::branch::Branch;
use crate::file::HeaderFile;
use crate::reorg_log::{Cause, ReorgLog};
use crate::rules::{Context, Hashed, MEDIAN_SPAN};
use crate::{
    Accepted, BlockId, Change, Error, Follower, HeaderRequest, Params, Reach, Standing, StoreError,
    Stretch, StretchDownload, StretchProgress, locator, search,
};

/// The number of newest hashes kept in memory: the longest difficulty period.
const RECENT: usize = DIFFCHANGE_INTERVAL as usize;
/// The most blocks that are set aside at once. Beyond that the oldest gets another chance.
const MAX_SET_ASIDE: usize = 256;

/// The best header chain that we know, in a file or in memory.
///
/// Any method that takes `&mut self` may find the file damaged. It then forgets the damaged
/// stretch, or the tail from the damage on, so the tip can fall or vanish.
pub struct Chain {
    params: Params,
    file: HeaderFile,
    /// For each checkpoint, whether the stretch that ends on it is held. Genesis always is.
    held: Vec<bool>,
    /// The state of the rules at the tip, once the stretches that they look back on are held.
    context: Option<Context>,
    /// The newest hashes, ending with the tip's.
    recent: VecDeque<BlockHash>,
    reorg_log: ReorgLog,
    /// The blocks that were set aside, oldest first.
    set_aside: VecDeque<BlockId>,
}

impl Chain {
    /// Opens or creates the header file. The caller makes sure that it is the only writer.
    pub fn open(path: impl AsRef<Path>, params: Params) -> Result<Self, StoreError> {
        Self::load(HeaderFile::open(path.as_ref(), true)?, params)
    }

    /// Opens the chain as it now stands in a file that another process may be writing.
    ///
    /// A missing file is an empty chain. Headers that the writer later replaces count as not held.
    pub fn open_read_only(path: impl AsRef<Path>, params: Params) -> Result<Self, StoreError> {
        Self::load(HeaderFile::open(path.as_ref(), false)?, params)
    }

    /// An empty chain that keeps its headers in memory, at 80 bytes a height.
    pub fn in_memory(params: Params) -> Self {
        Self::load(HeaderFile::in_memory(), params).expect("memory has no I/O errors")
    }

    fn load(mut file: HeaderFile, params: Params) -> Result<Self, StoreError> {
        let end = file.end()?;
        let mut is_intact =
            |height: u32| file.read(height..height + 1, &params).map(|run| !run.is_empty());
        let mut held = vec![true];
        for stretch in params.stretches() {
            held.push(is_intact(stretch.end.height)? && is_intact(stretch.after.height + 1)?);
        }
        let tail_base = params.last_checkpoint().height;
        let top = if is_intact(tail_base + 1)? {
            tail_base.max(end.saturating_sub(1))
        } else {
            tail_base
        };

        let mut chain = Self {
            params,
            file,
            held,
            context: None,
            recent: VecDeque::new(),
            reorg_log: ReorgLog::default(),
            set_aside: VecDeque::new(),
        };
        chain.load_tip(top)?;
        Ok(chain)
    }

    /// The rules that this chain follows.
    pub fn params(&self) -> &Params {
        &self.params
    }

    /// The newest block, or `None` until the newest stretch is held.
    pub fn tip(&self) -> Option<BlockId> {
        self.context.as_ref().map(Context::tip)
    }

    /// The newest block's timestamp.
    pub fn tip_time(&self) -> Option<u32> {
        self.context.as_ref().map(|context| context.tip_header().time)
    }

    /// The median timestamp of the last eleven blocks, which timelocks go by (BIP113), if all are held.
    pub fn median_time(&mut self) -> Result<Option<u32>, StoreError> {
        let start = self.tip().and_then(|tip| (tip.height + 1).checked_sub(MEDIAN_SPAN));
        start.map_or(Ok(None), |start| search::median_time(self, start))
    }

    /// The hash at `height`, if that header is held.
    pub fn hash_at(&mut self, height: u32) -> Result<Option<BlockHash>, StoreError> {
        Ok(self.hashes(height..height.saturating_add(1))?.pop())
    }

    /// The header at `height`, if it is held.
    pub fn header_at(&mut self, height: u32) -> Result<Option<Header>, StoreError> {
        Ok(self.headers(height..height.saturating_add(1))?.pop())
    }

    /// The headers at `heights`, up to the first that is not held.
    pub fn headers(&mut self, heights: Range<u32>) -> Result<Vec<Header>, StoreError> {
        Ok(self.read(heights)?.iter().map(|found| found.header).collect())
    }

    /// The hashes at `heights`, up to the first that is not held.
    pub fn hashes(&mut self, heights: Range<u32>) -> Result<Vec<BlockHash>, StoreError> {
        if self.recent_heights().contains(&heights.start) {
            return Ok(heights.map_while(|height| self.recent_hash(height)).collect());
        }
        Ok(self.read(heights)?.iter().map(|found| found.hash).collect())
    }

    /// The first height from `from` on whose header is not held. No I/O.
    pub fn held_until(&self, from: u32) -> u32 {
        let checkpoints = self.params.checkpoints();
        let index = self.params.stretch_index(from);
        let end = match self.held[index..].iter().position(|held| !held) {
            Some(missing) => checkpoints[index + missing - 1].height + 1,
            None => self.tip().unwrap_or(self.params.last_checkpoint()).height + 1,
        };
        end.max(from)
    }

    /// The height of `header`, if it is held.
    pub fn height_of(&mut self, header: &Header) -> Result<Option<u32>, StoreError> {
        search::height_of(self, header)
    }

    /// The height of the first block stamped at or after `time`, or the tip's plus one if none is.
    ///
    /// `None` means that the headers held below the tip do not reach far enough back to tell.
    pub fn first_height_since(&mut self, time: u32) -> Result<Option<u32>, StoreError> {
        search::first_height_since(self, time)
    }

    /// `from`, then ever more widely spaced blocks of our chain below it, ending with genesis.
    ///
    /// Where a header is not held, the checkpoint below it stands in. The last checkpoint is never
    /// skipped, so a peer that has it answers from there at the earliest.
    pub fn locator(&mut self, from: BlockId) -> Result<Vec<BlockId>, StoreError> {
        locator::starting_at(self, from)
    }

    /// The stretches not held that end at or above `from_height`, in ascending order.
    ///
    /// The newest is among them whenever it is missing, since the tail cannot start without it.
    pub fn missing_stretches(
        &self,
        from_height: u32,
    ) -> impl DoubleEndedIterator<Item = Stretch> + use<> {
        let from_height = from_height.min(self.first_needed());
        let is_missing = |stretch: &Stretch| {
            let end = stretch.end.height;
            end >= from_height && self.held_until(end) == end
        };
        // Collected, so that the caller can change the chain while going through them.
        self.params.stretches().filter(is_missing).collect::<Vec<_>>().into_iter()
    }

    /// Takes the reply to [`StretchDownload::request`].
    ///
    /// After anything but [`StretchProgress::More`] the download is back at its start, so no peer
    /// is ever asked to continue another's unproved headers.
    pub fn accept_stretch(
        &mut self,
        download: &mut StretchDownload,
        headers: &[Header],
    ) -> Result<StretchProgress, Error> {
        download.accept(self, headers)
    }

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
        follower.request(self, reach)
    }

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
        follower.accept(self, headers, now)
    }

    /// The greatest height of our present chain that the peer has shown it has. No I/O.
    ///
    /// It is never too high. Where our chain has since come back to blocks that the peer showed
    /// long ago, it can be too low until the peer is asked again.
    pub fn shared_height(&self, follower: &Follower) -> u32 {
        follower.shared_height(self)
    }

    /// How the peer's chain compares with ours. No I/O.
    pub fn standing(&self, follower: &Follower) -> Standing {
        follower.standing(self)
    }

    /// Drops `block` and its descendants from the chain, and refuses them until
    /// [`Self::reconsider`] or a restart.
    ///
    /// This is for a branch that has the most work and yet no peer that serves its blocks.
    /// A branch that was weaker may now be the best, so peers on one stand as unknown until they
    /// are asked again. Blocks up to the last checkpoint cannot be set aside, and are left alone.
    pub fn set_aside(&mut self, block: BlockId) -> Result<(), StoreError> {
        self.file.check_writable()?;
        if block.height <= self.tail_base() || self.is_set_aside(block) {
            return Ok(());
        }
        let is_ours = self.contains(block)?;
        self.set_aside.push_back(block);
        // A follower remembers only its peer's tip. Listing ours too marks the peers that were level.
        self.set_aside.extend(self.tip().filter(|&tip| is_ours && tip != block));
        if self.set_aside.len() > MAX_SET_ASIDE {
            self.set_aside.drain(..self.set_aside.len() - MAX_SET_ASIDE);
            self.reorg_log.record_without_cut(Cause::Forgotten);
        }
        if is_ours {
            return self.truncate(block.height - 1, Cause::SetAside);
        }
        self.reorg_log.record_without_cut(Cause::SetAside);
        Ok(())
    }

    /// Stops refusing the blocks that were set aside. They return when a peer is asked again.
    pub fn reconsider(&mut self) {
        if !self.set_aside.is_empty() {
            self.set_aside.clear();
            self.reorg_log.record_without_cut(Cause::Forgotten);
        }
    }

    /// Forgets every header, and every block that was set aside.
    pub fn clear(&mut self) -> Result<(), StoreError> {
        self.file.check_writable()?;
        self.file.cut(0)?;
        self.held[1..].fill(false);
        self.set_aside.clear();
        self.truncate(self.tail_base(), Cause::Forgotten)
    }

    /// The headers at `heights`, up to the first that is not held.
    pub(crate) fn read(&mut self, heights: Range<u32>) -> Result<Vec<Hashed>, StoreError> {
        let (start, end) = (heights.start, heights.end.min(self.held_until(heights.start)));
        let mut run = self.read_intact(start..end)?;
        let intact_until = start + run.len() as u32;
        if intact_until < end {
            self.forget(intact_until)?;
            run.truncate((self.held_until(start) - start) as usize);
        }
        Ok(run)
    }

    /// The headers at `heights`, up to the first that is damaged or is not the one we remember.
    fn read_intact(&mut self, heights: Range<u32>) -> Result<Vec<Hashed>, StoreError> {
        let mut run = self.file.read(heights.clone(), &self.params)?;
        // If we only read the file, its writer may have switched branches since we opened it.
        let replaced = heights.zip(&run).position(|(height, found)| {
            self.recent_hash(height).is_some_and(|hash| hash != found.hash)
        });
        run.truncate(replaced.unwrap_or(run.len()));
        Ok(run)
    }

    /// The block at `height` if it is held, or else the nearest checkpoint at or below it.
    pub(crate) fn known_at_or_below(&mut self, height: u32) -> Result<BlockId, StoreError> {
        Ok(match self.hash_at(height)? {
            Some(hash) => BlockId { height, hash },
            None => self.params.checkpoint_at_or_below(height),
        })
    }

    /// Whether `block` is a held header or a checkpoint.
    pub(crate) fn contains(&mut self, block: BlockId) -> Result<bool, StoreError> {
        Ok(self.known_at_or_below(block.height)? == block)
    }

    pub(crate) fn is_set_aside(&self, block: BlockId) -> bool {
        self.set_aside.contains(&block)
    }

    /// Splits `run` before its first header that was set aside.
    pub(crate) fn split_at_refused<'a>(&self, run: &'a [Hashed]) -> (&'a [Hashed], &'a [Hashed]) {
        let is_refused = |next: &Hashed| self.set_aside.iter().any(|block| block.hash == next.hash);
        run.split_at(run.iter().position(is_refused).unwrap_or(run.len()))
    }

    pub(crate) fn reorg_log(&self) -> &ReorgLog {
        &self.reorg_log
    }

    /// The state of the rules after `block`, if it is in the chain and its ancestors are held.
    pub(crate) fn context_after(&mut self, block: BlockId) -> Result<Option<Context>, StoreError> {
        if self.tip() == Some(block) {
            return Ok(self.context.clone());
        }
        let start = Context::first_needed(block.height, &self.params);
        let run = self.read(start..block.height + 1)?;
        Ok(Context::after(start, &run, &self.params).filter(|context| context.tip() == block))
    }

    /// The height of the last checkpoint. The tail lies above it, and no branch parts below it.
    pub(crate) fn tail_base(&self) -> u32 {
        self.params.last_checkpoint().height
    }

    /// The lowest height that the rules look back on to check the first header of the tail.
    fn first_needed(&self) -> u32 {
        Context::first_needed(self.tail_base(), &self.params)
    }

    /// Whether `block` is among the newest blocks of the chain. No I/O.
    pub(crate) fn is_recent(&self, block: BlockId) -> bool {
        self.recent_hash(block.height) == Some(block.hash)
    }

    /// Looks for `hash` among the newest blocks. No I/O.
    pub(crate) fn find_recent(&self, hash: BlockHash) -> Option<BlockId> {
        let index = self.recent.iter().rposition(|&recent| recent == hash)?;
        Some(BlockId { height: self.recent_heights().start + index as u32, hash })
    }

    pub(crate) fn recent_heights(&self) -> Range<u32> {
        let end = self.tip().map_or(0, |tip| tip.height + 1);
        end - self.recent.len() as u32..end
    }

    fn recent_hash(&self, height: u32) -> Option<BlockHash> {
        self.recent.get(height.checked_sub(self.recent_heights().start)? as usize).copied()
    }

    /// Replaces whatever is above the fork of `branch` with its `headers`.
    pub(crate) fn switch(
        &mut self,
        branch: &Branch,
        headers: &[Hashed],
    ) -> Result<Change, StoreError> {
        let fork = branch.fork();
        self.file.check_writable()?;
        let mut change = Change::Extended;
        if self.tip() != Some(fork) {
            change = Change::Reorged { fork_height: fork.height };
            self.truncate(fork.height, Cause::Reorg)?;
            if self.tip() != Some(fork) {
                // The headers below the fork have turned out to be damaged.
                return Ok(Change::Unconnected);
            }
        }
        self.file.write(fork.height + 1, headers)?;
        self.context = Some(branch.context().clone());
        let newest = &headers[headers.len().saturating_sub(RECENT)..];
        self.recent.extend(newest.iter().map(|next| next.hash));
        self.recent.drain(..self.recent.len().saturating_sub(RECENT));
        Ok(change)
    }

    /// Holds a stretch, given all its headers and the index of the checkpoint that they end on.
    pub(crate) fn hold_stretch(&mut self, index: usize, run: &[Hashed]) -> Result<(), StoreError> {
        if self.held[index] {
            return Ok(());
        }
        self.file.write(self.params.checkpoints()[index - 1].height + 1, run)?;
        self.held[index] = true;
        match self.tip() {
            Some(_) => Ok(()),
            None => self.load_tip(self.tail_base()),
        }
    }

    /// Drops the tail above `kept`, which is not below the last checkpoint.
    fn truncate(&mut self, kept: u32, cause: Cause) -> Result<(), StoreError> {
        self.reorg_log.record(kept, cause);
        self.load_tip(kept)
    }

    /// Stops holding the stretch with the damaged `height`, or the tail from there on.
    fn forget(&mut self, height: u32) -> Result<(), StoreError> {
        let tail_base = self.tail_base();
        if height > tail_base {
            return self.truncate(height - 1, Cause::Forgotten);
        }
        self.forget_stretch(height)?;
        if self.tip().is_some() && !self.can_check_tail() {
            self.truncate(tail_base, Cause::Forgotten)?;
        }
        Ok(())
    }

    fn forget_stretch(&mut self, height: u32) -> Result<(), StoreError> {
        let index = self.params.stretch_index(height);
        self.held[index] = false;
        self.reorg_log.start_epoch();
        // Opening checks only a stretch's first and last record, and would miss damage between them.
        self.file.erase(self.params.checkpoints()[index].height)
    }

    fn can_check_tail(&self) -> bool {
        self.held_until(self.first_needed()) > self.tail_base()
    }

    /// Makes `top` the tip or, where the headers that lead to it are damaged, a lower height.
    fn load_tip(&mut self, mut top: u32) -> Result<(), StoreError> {
        let tail_base = self.tail_base();
        let (start, run) = loop {
            if !self.can_check_tail() {
                top = tail_base;
                break (tail_base, Vec::new());
            }
            // No period is longer than this window, so it holds all that the rules need.
            let start = (top + 1).saturating_sub(RECENT as u32).max(self.first_needed());
            let run = self.read_intact(start..top + 1)?;
            let intact_until = start + run.len() as u32;
            if intact_until > top {
                break (start, run);
            }
            top = tail_base.max(intact_until - 1);
            self.reorg_log.record(top, Cause::Forgotten);
            if intact_until <= tail_base {
                self.forget_stretch(intact_until)?;
            }
        };
        self.file.cut(top + 1)?;
        self.context = Context::after(start, &run, &self.params);
        self.recent = run.iter().map(|held| held.hash).collect();
        Ok(())
    }
}

impl fmt::Debug for Chain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Chain")
            .field("network", &self.params.network())
            .field("tip", &self.tip())
            .finish_non_exhaustive()
    }
}
