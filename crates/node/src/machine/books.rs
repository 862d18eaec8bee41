//! The store and the watch set, kept in step with each other and with the header chain.
//!
//! The ledger is anchored while the highest block that it rests on is in the chain. Nothing is
//! scanned or committed otherwise.

use std::time::Duration;

use bloomlight_chain::{BlockId, Chain};
use bloomlight_wallet::input::Birthday;
use bloomlight_wallet::{
    Ledger, Match, Pending, Position, Refresh, Scan, ScanId, Since, Store, StoreError, WatchId,
    WatchSet,
};

use super::Now;
use super::headers::{Headers, Loss, Needed};
use super::peer::{Peers, Witness};
use crate::requests::Requests;
use crate::{Error, Ticket};

/// How soon after our start a peer must show its height for that to date a new watch.
const STAMP_WINDOW: Duration = Duration::from_secs(10);
/// How far before the tip a birthday falls that our clock puts after it, in case the clock is ahead.
const CLOCK_MARGIN_SECONDS: u32 = 2 * 60 * 60;

/// What one scan has covered since the last commit.
pub(super) struct Progress {
    pub(super) scan: ScanId,
    pub(super) height: u32,
    pub(super) matches: Vec<Match>,
}

pub(super) enum Committed {
    Done,
    /// Two scans met, so that requests made for either do not serve both.
    Merged,
    /// Nothing was written, because the watches or the headers changed underneath.
    Refused,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Anchor {
    Held,
    /// The headers have yet to say. A chain that merely ends early is never taken for a reorg.
    Unknown,
    /// We chose another branch while anchored.
    Reorged,
    /// The user asked to follow whatever chain the peers have.
    Reset(Option<Ticket>),
}

pub(super) struct Books {
    pub(super) store: Store,
    pub(super) watch_set: WatchSet,
    /// Those that have not started, and then the others from lowest to highest.
    pub(super) scans: Vec<Scan>,
    pub(super) pending: Vec<Pending>,
    /// Counts changes to `pending`.
    pub(super) pending_version: u64,
    pub(super) last_event_id: u64,
    trail: Vec<BlockId>,
    tip_height: u32,
    anchor: Anchor,
    settle_depth: u32,
    outside_version: Option<i64>,
    /// Watches newer than `stamped` were added while we ran, and are to be dated by the network's height.
    stamped: WatchId,
    newest_watch: WatchId,
    last_tip: Option<BlockId>,
    started: Duration,
}

impl Books {
    pub(super) fn new(store: Store, settle_depth: u32, now: Now) -> Result<Self, Error> {
        let newest_watch = store.newest_watch()?;
        Ok(Self {
            watch_set: WatchSet::default(),
            scans: Vec::new(),
            pending: Vec::new(),
            pending_version: 0,
            last_event_id: store.last_event_id()?,
            trail: store.trail()?,
            tip_height: store.tip_height()?,
            anchor: Anchor::Unknown,
            settle_depth: settle_depth.max(1),
            outside_version: None,
            stamped: newest_watch,
            newest_watch,
            last_tip: None,
            started: now.uptime,
            store,
        })
    }

    pub(super) fn expect_change(&mut self) {
        self.outside_version = None;
    }

    pub(super) fn has_changed(&self) -> Result<bool, Error> {
        Ok(self.outside_version != Some(self.store.outside_version()?))
    }

    /// Reads what others have written.
    pub(super) fn refresh(&mut self) -> Result<(Refresh, Requests), Error> {
        self.outside_version = Some(self.store.outside_version()?);
        let (refresh, requests) = self.store.snapshot(|| {
            let refresh = self.watch_set.refresh(&self.store)?;
            self.scans = self.store.scans()?;
            self.newest_watch = self.store.newest_watch()?;
            Ok::<_, StoreError>((refresh, Requests::read(&self.store)?))
        })?;
        self.sort_scans();
        self.last_event_id = self.store.last_event_id()?;
        self.reload_pending()?;
        Ok((refresh, requests))
    }

    /// Changes the store, and then what we hold of it.
    pub(super) fn write<T>(
        &mut self,
        now: Now,
        change: impl FnOnce(&mut Ledger<'_>) -> Result<T, StoreError>,
    ) -> Result<T, Error> {
        self.write_with(now, |ledger, _, _| change(ledger))
    }

    pub(super) fn write_with<T>(
        &mut self,
        now: Now,
        change: impl FnOnce(&mut Ledger<'_>, &Store, &mut WatchSet) -> Result<T, StoreError>,
    ) -> Result<T, Error> {
        let (result, is_pending_changed) = self.store.write(now.unix, |ledger| {
            let result = change(ledger, &self.store, &mut self.watch_set)?;
            Ok::<_, StoreError>((result, ledger.pending_changed()))
        })?;
        self.last_event_id = self.store.last_event_id()?;
        if is_pending_changed {
            self.reload_pending()?;
        }
        Ok(result)
    }

    fn reload_pending(&mut self) -> Result<(), Error> {
        self.pending = self.store.pending()?;
        self.pending_version += 1;
        self.watch_set.set_pending(&self.pending);
        Ok(())
    }

    fn sort_scans(&mut self) {
        self.scans.sort_by_key(|scan| (scan.position.height(), scan.id));
    }

    pub(super) fn is_anchored(&self) -> bool {
        self.anchor == Anchor::Held
    }

    /// The height that the chain must reach before an unanchored ledger can be judged.
    pub(super) fn anchor_height(&self) -> u32 {
        self.trail.first().map_or(0, |block| block.height)
    }

    pub(super) fn lose_anchor(&mut self, loss: Loss) {
        self.anchor = match (self.anchor, loss) {
            (Anchor::Held | Anchor::Reorged, Loss::Reorg) => Anchor::Reorged,
            (Anchor::Reset(_), _) => self.anchor,
            _ => Anchor::Unknown,
        };
    }

    pub(super) fn reset(&mut self, request: Option<Ticket>) {
        self.anchor = Anchor::Reset(request);
    }

    /// Whether `tip` is news since the last round.
    pub(super) fn is_next(&self, tip: BlockId) -> bool {
        self.last_tip.is_some_and(|last| last != tip)
    }

    /// Whether the stored tip is not the chain's, or two scans stand at the same block.
    pub(super) fn is_behind(&self, chain: &Chain) -> bool {
        chain.tip().is_some_and(|tip| tip.height != self.tip_height)
            || meetings(&self.scans).next().is_some()
    }

    /// Whether the watches of every scan but the highest are also followed by another.
    pub(super) fn has_lookouts(&self) -> bool {
        self.scans.iter().rev().skip(1).all(|scan| scan.lookout.is_some())
    }

    /// The scan that has reached the chain's tip, if one has.
    pub(super) fn scan_at_tip(&self, chain: &Chain) -> Option<ScanId> {
        let front = self.scans.last().filter(|_| self.is_anchored())?;
        (Some(front.position) == chain.tip().map(Position::At)).then_some(front.id)
    }

    /// The height up to which every watch is scanned, once all have started.
    pub(super) fn scanned_height(&self) -> Option<u32> {
        self.scans.first().map_or(Some(self.tip_height), |scan| scan.position.height())
    }

    pub(super) fn headers_needed(&self, chain: &mut Chain) -> Result<Needed, Error> {
        let mut needed = Needed {
            from_height: self.trail.first().map_or(u32::MAX, |top| top.height),
            is_seeking_date: false,
        };
        for scan in &self.scans {
            let last_before = match scan.position {
                Position::At(block) => Some(block.height),
                Position::Before(Since { height, time }) => {
                    if let Some(time) = time.filter(|_| chain.tip().is_some()) {
                        let near_tip = chain
                            .tip_time()
                            .map_or(time, |tip| tip.saturating_sub(CLOCK_MARGIN_SECONDS));
                        needed.is_seeking_date |=
                            chain.first_height_since(time.min(near_tip))?.is_none();
                    }
                    height.map(|height| height.saturating_sub(1))
                }
            };
            needed.from_height = needed.from_height.min(last_before.unwrap_or(u32::MAX));
        }
        Ok(needed)
    }

    pub(super) fn stamp_new_watches(
        &mut self,
        peers: &Peers,
        chain: &Chain,
        headers: &Headers,
        now: Now,
    ) -> Result<(), Error> {
        let former_tip =
            std::mem::replace(&mut self.last_tip, chain.tip().filter(|_| headers.has_ended()));
        if self.stamped == self.newest_watch {
            return Ok(());
        }
        let is_starting = now.uptime < self.started + STAMP_WINDOW;
        let trusted = peers.iter().filter(|peer| peer.witness == Witness::Trusted && is_starting);
        let height =
            former_tip.map(|tip| tip.height).or(trusted.map(|peer| peer.version.height).min());
        let unstamped = self.stamped;
        if let Some(height) = height {
            self.write(now, |ledger| ledger.stamp_watches(unstamped, height))?;
        }
        // Without a height the blocks' timestamps decide.
        if height.is_some() || !is_starting {
            self.stamped = self.newest_watch;
        }
        Ok(())
    }

    /// Anchors the ledger, undoing what rested on another branch, and starts the scans that can start.
    /// Returns whether a scan was moved back.
    pub(super) fn settle_on(
        &mut self,
        chain: &mut Chain,
        has_ended: bool,
        now: Now,
    ) -> Result<bool, Error> {
        let is_rewound = !self.is_anchored() && self.anchor_in(chain, has_ended, now)?;
        if self.is_anchored() && !is_rewound {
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
            for scan in
                store.scans()?.iter().filter(|scan| scan.position.height() > Some(base.height))
            {
                watch_set.go_back(store, scan.id, base.height)?;
                ledger.move_scan(scan.id, base)?;
            }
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

    fn start_scans(&mut self, chain: &mut Chain, has_ended: bool, now: Now) -> Result<(), Error> {
        let mut starts = Vec::new();
        for scan in &self.scans {
            let Position::Before(since) = scan.position else { break };
            if let Some(height) = last_height_before(since, chain, has_ended, now)? {
                starts.push(Progress { scan: scan.id, height, matches: Vec::new() });
            }
        }
        if starts.is_empty() {
            return Ok(());
        }
        for start in &starts {
            self.watch_set.go_back(&self.store, start.scan, start.height)?;
        }
        self.commit(starts, chain, now).map(drop)
    }

    /// Commits matches, their events and the scan positions as one.
    pub(super) fn commit(
        &mut self,
        progress: Vec<Progress>,
        chain: &mut Chain,
        now: Now,
    ) -> Result<Committed, Error> {
        let mut scans = self.scans.clone();
        let mut moves = Vec::new();
        for Progress { scan, height, .. } in &progress {
            let Some(hash) = chain.hash_at(*height)? else { return Ok(Committed::Refused) };
            moves.push((*scan, BlockId { height: *height, hash }));
        }
        let positions: std::collections::BTreeMap<_, _> = moves.iter().copied().collect();
        for scan in &mut scans {
            scan.position =
                positions.get(&scan.id).map_or(scan.position, |&block| Position::At(block));
        }
        scans.sort_by_key(|scan| (scan.position.height(), scan.id));
        let merges: Vec<_> = meetings(&scans).collect();
        let highest = moves.iter().map(|(_, block)| *block).max_by_key(|block| block.height);
        let trail = highest
            .filter(|block| block.height > self.anchor_height())
            .map(|block| chain.locator(block))
            .transpose()?;
        let tip_height = chain.tip().unwrap_or(chain.params().last_checkpoint()).height;
        let depth = self.settle_depth;

        let stored_scans = self.write_with(now, |ledger, store, watch_set| {
            if watch_set.is_outdated(store)? {
                return Ok(None);
            }
            watch_set.save(ledger)?;
            ledger.set_tip(tip_height, depth)?;
            for Progress { scan, matches, .. } in progress {
                for found in matches {
                    watch_set.apply(scan, &found);
                    ledger.confirm(found, depth)?;
                }
            }
            moves.iter().try_for_each(|&(scan, block)| ledger.move_scan(scan, block))?;
            for &(from, into) in &merges {
                ledger.merge_scans(from, into)?;
                watch_set.merge(from, into);
            }
            trail.iter().try_for_each(|trail| ledger.set_trail(trail))?;
            // Scans that others have added meanwhile wait for the refresh that loads their scripts.
            let newest = scans.iter().map(|scan| scan.id).max();
            let mut stored = if merges.is_empty() { scans } else { store.scans()? };
            stored.retain(|scan| Some(scan.id) <= newest);
            Ok(Some(stored))
        })?;
        let Some(scans) = stored_scans else {
            self.expect_change();
            return Ok(Committed::Refused);
        };
        (self.scans, self.tip_height) = (scans, tip_height);
        self.sort_scans();
        self.trail = trail.unwrap_or(std::mem::take(&mut self.trail));
        Ok(if merges.is_empty() { Committed::Done } else { Committed::Merged })
    }

    /// Has the watches whose history no peer holds followed from where the peers' blocks begin.
    /// Returns whether it did.
    pub(super) fn post_lookout(
        &mut self,
        peers: &Peers,
        chain: &mut Chain,
        now: Now,
    ) -> Result<bool, Error> {
        let Some(floor) = lowest_held(peers, chain) else { return Ok(false) };
        let is_stuck =
            |scan: &Scan| scan.position.height().is_some_and(|height| height + 1 < floor);
        let is_covered = |scan: &Scan| {
            self.scans.iter().any(|other| Some(other.id) == scan.lookout && !is_stuck(other))
        };
        let stuck: Vec<_> = self
            .scans
            .iter()
            .filter(|scan| is_stuck(scan) && !is_covered(scan))
            .map(|scan| scan.id)
            .collect();
        let Some(hash) = chain.hash_at(floor - 1)?.filter(|_| !stuck.is_empty()) else {
            return Ok(false);
        };
        let block = BlockId { height: floor - 1, hash };
        let trail =
            (block.height > self.anchor_height()).then(|| chain.locator(block)).transpose()?;
        self.write(now, |ledger| {
            ledger.post_lookout(&stuck, block)?;
            trail.iter().try_for_each(|trail| ledger.set_trail(trail))
        })?;
        self.trail = self.store.trail()?;
        self.expect_change();
        Ok(true)
    }

    pub(super) fn close_requests(&mut self, done: Requests, now: Now) -> Result<(), Error> {
        if done.mempool.or(done.fees).is_none() {
            return Ok(());
        }
        self.write_with(now, |ledger, store, _| Requests::close(store, ledger, done))
    }
}

/// The lowest block that enough peers hold, if they are pruned.
pub(super) fn lowest_held(peers: &Peers, chain: &Chain) -> Option<u32> {
    let holdings = || peers.iter().map(|peer| (peer.holds(chain).start, peer.witness));
    let is_enough = |floor: &u32| {
        Witness::suffice(holdings().filter(|held| held.0 <= *floor).map(|held| held.1))
    };
    holdings().map(|held| held.0).filter(is_enough).min().filter(|&floor| floor > 1)
}

/// Each scan that stands at the same block as an older one, with the oldest of those.
fn meetings(sorted: &[Scan]) -> impl Iterator<Item = (ScanId, ScanId)> {
    let together =
        sorted.chunk_by(|a, b| a.position == b.position && a.position.height().is_some());
    together.flat_map(|scans| scans[1..].iter().map(|scan| (scan.id, scans[0].id)))
}

/// The height at which a scan from `since` stands before it starts, once the headers can tell.
fn last_height_before(
    since: Since,
    chain: &mut Chain,
    has_ended: bool,
    now: Now,
) -> Result<Option<u32>, Error> {
    let mut first = since.height.unwrap_or(u32::MAX);
    if let Some(mut time) = since.time {
        let Some(tip_time) = chain.tip_time().filter(|_| has_ended) else { return Ok(None) };
        if u64::from(time) <= now.unix && time > tip_time {
            time = tip_time.saturating_sub(CLOCK_MARGIN_SECONDS);
        }
        let Some(height) = chain.first_height_since(time)? else { return Ok(None) };
        first = first.min(height);
    }
    let end = chain.tip().filter(|_| has_ended).map_or(u32::MAX, |tip| tip.height);
    let height = first.saturating_sub(1).min(end);
    Ok((chain.held_until(height) > height).then_some(height))
}
