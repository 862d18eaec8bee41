//! Tying the ledger to the header chain, and undoing what rested on another branch.

use bloomlight_chain::{BlockId, Chain};
use bloomlight_wallet::input::Birthday;
use bloomlight_wallet::{Ledger, Store};

use super::Books;
use crate::machine::Now;
use crate::machine::headers::Loss;
use crate::requests::Requests;
use crate::{Error, Ticket};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Anchor {
    Held,
    /// The headers have yet to say. A chain that merely ends early is never taken for a reorg.
    Unknown,
    /// We chose another branch while anchored.
    Reorged,
    /// The user asked to follow whatever chain the peers have.
    Reset(Option<Ticket>),
}

impl Books {
    pub(in crate::machine) fn is_anchored(&self) -> bool {
        self.anchor == Anchor::Held
    }

    /// The height that the chain must reach before an unanchored ledger can be judged.
    pub(in crate::machine) fn anchor_height(&self) -> u32 {
        self.trail.first().map_or(0, |block| block.height)
    }

    pub(in crate::machine) fn lose_anchor(&mut self, loss: Loss) {
        self.anchor = match (self.anchor, loss) {
            (Anchor::Held | Anchor::Reorged, Loss::Reorg) => Anchor::Reorged,
            (Anchor::Reset(_), _) => self.anchor,
            _ => Anchor::Unknown,
        };
    }

    pub(in crate::machine) fn reset(&mut self, request: Option<Ticket>) {
        self.anchor = Anchor::Reset(request);
    }

    /// Anchors the ledger, undoing what rested on another branch, and starts the scans that can start.
    /// Returns whether a scan was moved back, which outdates its requests.
    pub(in crate::machine) fn settle_on(
        &mut self,
        chain: &mut Chain,
        has_ended: bool,
        now: Now,
    ) -> Result<bool, Error> {
        let is_rewound = !self.is_anchored() && self.anchor_in(chain, has_ended, now)?;
        if !is_rewound && self.is_anchored() {
            self.start_scans(chain, has_ended, now)?;
        }
        Ok(is_rewound)
    }

    fn anchor_in(&mut self, chain: &mut Chain, has_ended: bool, now: Now) -> Result<bool, Error> {
        let top = self.trail.first().copied().unwrap_or(chain.params().genesis());
        let found = chain.hash_at(top.height)?;
        let reset = if let Anchor::Reset(ticket) = self.anchor { Some(ticket) } else { None };
        let close_reset = |store: &Store, ledger: &mut Ledger<'_>| match reset {
            Some(reset) => {
                Requests::close(store, ledger, Requests { reset, ..Requests::default() })
            }
            None => Ok(()),
        };
        if found == Some(top.hash) {
            if reset.is_some() {
                self.write_with(now, |ledger, store, _| close_reset(store, ledger))?;
            }
            self.anchor = Anchor::Held;
            return Ok(false);
        }
        let Some(tip) = chain.tip() else { return Ok(false) };
        let is_decided =
            found.is_some() || self.anchor == Anchor::Reorged || reset.is_some() && has_ended;
        if !is_decided {
            return Ok(false);
        }

        // The checkpoints vouch for whatever lies below them, held or not.
        let checkpoint = chain.params().last_checkpoint().height;
        let mut is_kept = |block: BlockId| -> Result<bool, Error> {
            Ok(chain
                .hash_at(block.height)?
                .map_or(block.height <= checkpoint, |hash| hash == block.hash))
        };
        let mut base = BlockId { height: 0, hash: top.hash };
        for &block in &self.trail {
            base = block;
            if is_kept(block)? {
                break;
            }
        }
        // The trail thins out, so blocks above the base may still be good.
        let mut last_kept = base.height;
        for block in self.store.blocks_above(base.height)? {
            if !is_kept(block)? {
                break;
            }
            last_kept = block.height;
        }
        tracing::info!("the chain was reorganised above height {last_kept}");

        let trail = chain.locator(base)?;
        let depth = self.settle_depth;
        self.write_with(now, |ledger, store, watch_set| {
            watch_set.rewind(store, base.height)?;
            ledger.rewind_scans(base)?;
            ledger.disconnect_above(last_kept)?;
            ledger.set_tip(tip.height, depth)?;
            if reset.is_some() {
                ledger.forget_unconfirmed()?;
                ledger.rescan(Some(Birthday::Height(base.height + 1)))?;
            }
            close_reset(store, ledger)?;
            // Transactions that stay above the base must be found again after the next reorg too.
            let kept = store.blocks_above(base.height)?.pop();
            ledger.set_trail(&kept.into_iter().chain(trail).collect::<Vec<_>>())
        })?;
        (self.trail, self.tip_height, self.anchor) =
            (self.store.trail()?, tip.height, Anchor::Held);
        self.expect_change();
        Ok(true)
    }
}
