//! The best chain: which headers are held, reading them, and forgetting those that are damaged.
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

use crate::file::HeaderFile;
use crate::losses::{Cause, Losses};
use crate::rules::{Context, Hashed};
use crate::{BlockId, Params, StoreError};

/// The number of newest hashes kept in memory: the longest difficulty period.
const RECENT: usize = DIFFCHANGE_INTERVAL as usize;

/// The best header chain that we know, in a file or in memory.
///
/// Any method that takes `&mut self` may find the file damaged. It then forgets the damaged
/// stretch, or the tail from the damage on, so the tip can fall or vanish.
pub struct Chain {
    pub(crate) params: Params,
    file: HeaderFile,
    /// For each checkpoint, whether the stretch that ends on it is held. Genesis always is.
    held: Vec<bool>,
    /// The state of the rules at the tip, once the stretches that they look back on are held.
    context: Option<Context>,
    /// The newest hashes, ending with the tip's.
    recent: VecDeque<BlockHash>,
    pub(crate) losses: Losses,
    /// The blocks that were set aside, oldest first.
    pub(crate) refused: VecDeque<BlockId>,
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
        let floor = params.last_checkpoint().height;
        let top = if is_intact(floor + 1)? { floor.max(end.saturating_sub(1)) } else { floor };

        let mut chain = Self {
            params,
            file,
            held,
            context: None,
            recent: VecDeque::new(),
            losses: Losses::default(),
            refused: VecDeque::new(),
        };
        chain.settle(top)?;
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

    /// The hash at `height`, if that header is held.
    pub fn hash_at(&mut self, height: u32) -> Result<Option<BlockHash>, StoreError> {
        Ok(self.hashes(height..height.saturating_add(1))?.pop())
    }

    /// The header at `height`, if it is held.
    pub fn header_at(&mut self, height: u32) -> Result<Option<Header>, StoreError> {
        Ok(self.read(height..height.saturating_add(1))?.pop().map(|found| found.header))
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

    /// Forgets every header, and every block that was set aside.
    pub fn clear(&mut self) -> Result<(), StoreError> {
        self.file.check_writable()?;
        self.file.cut(0)?;
        self.held[1..].fill(false);
        self.refused.clear();
        self.truncate(self.floor(), Cause::Forgotten)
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
        // Under a reader, the writer may have put another branch in the file.
        let replaced = heights.zip(&run).position(|(height, found)| {
            self.recent_hash(height).is_some_and(|hash| hash != found.hash)
        });
        run.truncate(replaced.unwrap_or(run.len()));
        Ok(run)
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
    pub(crate) fn floor(&self) -> u32 {
        self.params.last_checkpoint().height
    }

    /// The lowest height that must be held before the tail can be judged.
    pub(crate) fn first_needed(&self) -> u32 {
        Context::first_needed(self.floor(), &self.params)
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

    /// Adds valid headers above the tip. `context` is the state of the rules after them.
    pub(crate) fn append(&mut self, run: &[Hashed], context: Context) -> Result<(), StoreError> {
        self.file.write(self.recent_heights().end, run)?;
        self.context = Some(context);
        self.recent.extend(run[run.len().saturating_sub(RECENT)..].iter().map(|next| next.hash));
        self.recent.drain(..self.recent.len().saturating_sub(RECENT));
        Ok(())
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
            None => self.settle(self.floor()),
        }
    }

    pub(crate) fn check_writable(&self) -> Result<(), StoreError> {
        self.file.check_writable()
    }

    /// Drops the tail above `kept`, which is not below the last checkpoint.
    pub(crate) fn truncate(&mut self, kept: u32, cause: Cause) -> Result<(), StoreError> {
        self.losses.record(kept, cause);
        self.settle(kept)
    }

    /// Stops holding the stretch with the damaged `height`, or the tail from there on.
    fn forget(&mut self, height: u32) -> Result<(), StoreError> {
        let floor = self.floor();
        if height > floor {
            return self.truncate(height - 1, Cause::Forgotten);
        }
        self.forget_stretch(height)?;
        if self.tip().is_some() && !self.can_judge_tail() {
            self.truncate(floor, Cause::Forgotten)?;
        }
        Ok(())
    }

    fn forget_stretch(&mut self, height: u32) -> Result<(), StoreError> {
        let index = self.params.stretch_index(height);
        self.held[index] = false;
        self.losses.tick();
        // Opening looks at a stretch's ends only, and would take this one for held.
        self.file.erase(self.params.checkpoints()[index].height)
    }

    fn can_judge_tail(&self) -> bool {
        self.held_until(self.first_needed()) > self.floor()
    }

    /// Makes `top` the tip or, where the headers that lead to it are damaged, a lower height.
    fn settle(&mut self, mut top: u32) -> Result<(), StoreError> {
        let floor = self.floor();
        let (start, run) = loop {
            if !self.can_judge_tail() {
                top = floor;
                break (floor, Vec::new());
            }
            // No period is longer than this window, so it holds all that the rules need.
            let start = (top + 1).saturating_sub(RECENT as u32).max(self.first_needed());
            let run = self.read_intact(start..top + 1)?;
            let intact_until = start + run.len() as u32;
            if intact_until > top {
                break (start, run);
            }
            top = floor.max(intact_until - 1);
            self.losses.record(top, Cause::Forgotten);
            if intact_until <= floor {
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
