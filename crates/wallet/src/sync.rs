//! Keeping the store and the watch set in step with each other and with the header chain.

mod chain;
mod changes;
mod live;
mod relay;
mod scanned_scripts;
mod starts;

use std::time::Duration;

use bitcoin::{Transaction, Txid};
use bloomlight_chain::BlockId;

use self::chain::Fork;
pub use self::chain::{ChainView, TipChange};
pub use self::changes::{Changes, Merge, ScanBatch, SyncError};
pub use self::relay::{Allowance, PendingUpdate, RelayOutcome};
pub use self::scanned_scripts::ScannedScripts;
pub use self::starts::HeadersNeeded;
use crate::input::Birthday;
use crate::ledger::{blocks, confirm, invoicing};
use crate::watches::{discover, rescan};
use crate::{
    Dating, Ledger, Pending, Result, Scan, ScanProgress, Store, StoreError, WatchId, WatchSet, db,
};

/// A history that is scanned sooner than this is reported in order, before any new payment.
const HISTORY_PATIENCE: Duration = Duration::from_millis(500);

/// What is known about the highest block that the ledger rests on.
#[derive(Clone, Copy, PartialEq, Eq)]
enum LedgerTip {
    OnChain,
    /// The headers have yet to say. A chain that merely ends early is never taken for a reorg.
    Unknown,
    /// It was in the chain, and then another branch was chosen.
    Reorged,
    /// The user asked to follow the chain that is there, whatever it is.
    Reset,
}

/// The wallet as a node drives it: the one writer of scan results, merges and reorgs.
///
/// Scan and commit only while [`Self::is_on_chain`]. Every `now` is in Unix seconds.
pub struct Syncer {
    store: Store,
    watch_set: WatchSet,
    pending_version: u64,
    last_event_id: u64,
    newest_watch: WatchId,
    /// Starts at the highest block that the ledger rests on.
    locator: Vec<BlockId>,
    ledger_tip: LedgerTip,
    /// The height of the chain's tip, as stored.
    tip_height: u32,
    settle_depth: u32,
    /// The store's version at the last refresh, or none if another refresh is due.
    outside_version: Option<i64>,
    /// When the watches that still wait for their history go live.
    live_due: Option<Duration>,
}

impl Syncer {
    /// Takes over `store`. Nothing is watched until the first [`Self::refresh`].
    pub fn new(store: Store, settle_depth: u32) -> Result<Self> {
        Ok(Self {
            watch_set: WatchSet::default(),
            pending_version: 0,
            last_event_id: store.last_event_id()?,
            newest_watch: store.newest_watch()?,
            locator: store.locator()?,
            ledger_tip: LedgerTip::Unknown,
            tip_height: store.tip_height()?,
            settle_depth: settle_depth.max(1),
            outside_version: None,
            live_due: None,
            store,
        })
    }

    /// The store. After writing to it directly, call [`Self::expect_change`].
    pub fn store(&self) -> &Store {
        &self.store
    }

    /// Gives up the store.
    pub fn into_store(self) -> Store {
        self.store
    }

    /// What to look for.
    pub fn watch_set(&self) -> &WatchSet {
        &self.watch_set
    }

    /// The same, for [`WatchSet::sight`] and [`WatchSet::take_changes`].
    pub fn watch_set_mut(&mut self) -> &mut WatchSet {
        &mut self.watch_set
    }

    /// The unconfirmed transactions, oldest first.
    pub fn pending(&self) -> &[Pending] {
        self.watch_set.pending()
    }

    /// Counts the changes to [`Self::pending`].
    pub fn pending_version(&self) -> u64 {
        self.pending_version
    }

    /// The id of the newest committed event.
    pub fn last_event_id(&self) -> u64 {
        self.last_event_id
    }

    /// The scans that have not started, and then the others from lowest to highest.
    pub fn scans(&self) -> &[Scan] {
        self.watch_set.scans()
    }

    /// The height up to which every watch is scanned, once all have started.
    pub fn scanned_height(&self) -> Option<u32> {
        self.scans().first().map_or(Some(self.tip_height), |scan| scan.progress.height())
    }

    /// The height of the highest block that the ledger rests on.
    pub fn ledger_height(&self) -> u32 {
        self.locator.first().map_or(0, |block| block.height)
    }

    /// Whether that block is known to be in the chain.
    pub fn is_on_chain(&self) -> bool {
        self.ledger_tip == LedgerTip::OnChain
    }

    /// Whether the stored tip is not the chain's.
    pub fn is_behind(&self, chain: &impl ChainView) -> bool {
        chain.tip().is_some_and(|tip| tip.height != self.tip_height)
    }

    /// Whether the highest scan has reached the chain's tip, or nothing is watched.
    pub fn is_at_tip(&self, chain: &impl ChainView) -> bool {
        let tip = chain.tip().map(ScanProgress::At);
        self.is_on_chain() && self.scans().last().is_none_or(|front| Some(front.progress) == tip)
    }

    /// Whether only the blocks below `floor`, which cannot be had, keep the lower scans from ending.
    pub fn lacks_only_pruned(&self, floor: Option<u32>) -> bool {
        let mut lower = self.scans().iter().rev().skip(1);
        lower.all(|scan| live::is_stuck(scan, floor) && live::is_bridged(scan, self.scans(), floor))
    }

    /// The height above which every block that can be had is scanned, if the highest scan is at the tip.
    pub fn unbroken_above(&self, floor: Option<u32>) -> u32 {
        let front = self.scans().last().filter(|_| !self.lacks_only_pruned(floor));
        front.map_or(0, |front| front.start_height)
    }

    /// The headers that the ledger and the scans need.
    pub fn headers_needed(&self, chain: &mut impl ChainView) -> Result<HeadersNeeded, SyncError> {
        starts::headers_needed(self.locator.first(), self.scans(), chain)
    }

    /// Makes a refresh due.
    pub fn expect_change(&mut self) {
        self.outside_version = None;
    }

    /// Whether a refresh is known to be due, without asking the store.
    pub fn expects_change(&self) -> bool {
        self.outside_version.is_none()
    }

    /// Whether a refresh is due, or another connection has written since the last.
    pub fn has_changed(&self) -> Result<bool> {
        Ok(self.outside_version != Some(self.store.outside_version()?))
    }

    /// Reads what others have written. `also` sees the same state of the store.
    pub fn refresh<T>(&mut self, also: impl FnOnce(&Store) -> Result<T>) -> Result<(T, Changes)> {
        let store = &self.store;
        self.outside_version = Some(store.outside_version()?);
        let read = || Ok((self.watch_set.refresh(store)?, store.newest_watch()?, also(store)?));
        let (is_rebuilt, newest, read) = store.snapshot::<_, StoreError>(read)?;
        self.follow_write()?;
        let is_widened = std::mem::replace(&mut self.newest_watch, newest) != newest;
        Ok((read, Changes { is_rebuilt, is_widened, ..Changes::default() }))
    }

    /// Commits matches, their events and the scan positions as one.
    ///
    /// Refuses, writing nothing, if the watches or the headers have changed since the scanning.
    pub fn commit(
        &mut self,
        mut batches: Vec<ScanBatch>,
        chain: &mut impl ChainView,
        now: u64,
    ) -> Result<Changes, SyncError> {
        // History first, so that fewer events need a correction.
        batches.sort_by_key(|batch| batch.height);
        let mut blocks = Vec::new();
        for &ScanBatch { height, .. } in &batches {
            let Some(hash) = chain.hash_at(height)? else { return Ok(self.refuse()) };
            blocks.push(BlockId { height, hash });
        }
        let locator = self.locator_if_highest(blocks.last().copied(), chain)?;
        let tip_height = chain.tip().map_or(chain.checkpoint_height(), |tip| tip.height);
        let (depth, median_time) = (self.settle_depth, chain.median_time()?);
        let has_matches = batches.iter().any(|batch| !batch.matches.is_empty());
        let mut has_new_account = false;
        let is_written = self.write(now, |ledger, store, watch_set| {
            if watch_set.is_outdated(store)? {
                return Ok(false);
            }
            watch_set.save_growth(store)?;
            blocks::set_tip(ledger, tip_height, depth)?;
            db::wallet::set_median_time(store, median_time)?;
            for (ScanBatch { scan, matches, .. }, block) in batches.into_iter().zip(blocks) {
                db::scans::move_to(store, scan, block)?;
                for found in matches {
                    watch_set.apply(scan, &found);
                    confirm::confirm(ledger, found, depth)?;
                }
            }
            locator.iter().try_for_each(|locator| db::wallet::set_locator(store, locator))?;
            has_new_account = has_matches && discover::follow_use(ledger)?;
            Ok(true)
        })?;
        if !is_written {
            return Ok(self.refuse());
        }
        self.tip_height = tip_height;
        self.locator = locator.unwrap_or(std::mem::take(&mut self.locator));
        if has_new_account {
            self.expect_change();
        }
        self.reload_scans()?;
        Ok(Changes { needs_refresh: has_new_account, ..Changes::default() })
    }

    fn refuse(&mut self) -> Changes {
        self.expect_change();
        Changes { is_commit_refused: true, ..Changes::default() }
    }

    /// Joins scans, unless the watches have changed since the last refresh.
    pub fn merge(&mut self, merges: Vec<Merge>, now: u64) -> Result<Changes> {
        let is_written = self.write(now, |_, store, watch_set| {
            if watch_set.is_outdated(store)? {
                return Ok(false);
            }
            for Merge { from, into } in &merges {
                watch_set.merge(from, *into);
                db::scans::merge(store, from, *into)?;
            }
            Ok(true)
        })?;
        if !is_written {
            self.expect_change();
            return Ok(Changes::default());
        }
        self.reload_scans()?;
        Ok(Changes { merged: merges, ..Changes::default() })
    }

    /// The chain has lost its tip, so [`Self::follow_chain`] must place the ledger on it again.
    pub fn note_tip_change(&mut self, change: TipChange) -> Changes {
        self.ledger_tip = match (self.ledger_tip, change) {
            (LedgerTip::Reset, _) | (_, TipChange::Reset) => LedgerTip::Reset,
            (LedgerTip::OnChain | LedgerTip::Reorged, TipChange::Reorg) => LedgerTip::Reorged,
            _ => LedgerTip::Unknown,
        };
        Changes { is_tip_lost: true, ..Changes::default() }
    }

    /// Undoes what rested on another branch, or else starts the scans that can start.
    ///
    /// `has_ended` says that no more headers are coming. `on_reset` runs in the transaction that
    /// carries out a [`TipChange::Reset`].
    pub fn follow_chain(
        &mut self,
        chain: &mut impl ChainView,
        has_ended: bool,
        now: u64,
        on_reset: impl FnOnce(&Store) -> Result<()>,
    ) -> Result<Changes, SyncError> {
        if !self.is_on_chain() {
            let is_reset = self.ledger_tip == LedgerTip::Reset;
            if let Some(&top) = self.locator.first()
                && let found = chain.hash_at(top.height)?
                && found != Some(top.hash)
            {
                let is_decided = found.is_some()
                    || self.ledger_tip == LedgerTip::Reorged
                    || is_reset && has_ended;
                let Some(tip) = chain.tip().filter(|_| is_decided) else {
                    return Ok(Changes::default());
                };
                let fork = Fork::find(&self.locator, &self.store, chain)?;
                return self.reorg(fork, tip.height, chain, now, is_reset.then_some(on_reset));
            }
            if is_reset {
                self.write(now, |_, store, _| on_reset(store))?;
            }
            self.ledger_tip = LedgerTip::OnChain;
        }
        self.start_scans(chain, has_ended, now)
    }

    fn reorg(
        &mut self,
        Fork { base, last_kept }: Fork,
        tip_height: u32,
        chain: &mut impl ChainView,
        now: u64,
        on_reset: Option<impl FnOnce(&Store) -> Result<()>>,
    ) -> Result<Changes, SyncError> {
        let (locator, depth) = (chain.locator(base)?, self.settle_depth);
        let median_time = chain.median_time()?;
        self.write(now, |ledger, store, watch_set| {
            watch_set.rewind(store, base.height)?;
            db::scans::rewind(store, base)?;
            blocks::disconnect_above(ledger, last_kept)?;
            blocks::set_tip(ledger, tip_height, depth)?;
            db::wallet::set_median_time(store, median_time)?;
            if let Some(on_reset) = on_reset {
                blocks::forget_unconfirmed(ledger)?;
                rescan::rescan(store, Some(Birthday::Height(base.height + 1)))?;
                on_reset(store)?;
            }
            // Transactions that stay above the base must be found again after the next reorg too.
            let kept = db::transactions::blocks_above(store, base.height)?.pop();
            db::wallet::set_locator(store, &kept.into_iter().chain(locator).collect::<Vec<_>>())
        })?;
        (self.locator, self.tip_height) = (self.store.locator()?, tip_height);
        self.ledger_tip = LedgerTip::OnChain;
        self.expect_change();
        Ok(Changes { reorged_above: Some(last_kept), needs_refresh: true, ..Changes::default() })
    }

    fn start_scans(
        &mut self,
        chain: &mut impl ChainView,
        has_ended: bool,
        now: u64,
    ) -> Result<Changes, SyncError> {
        let (mut starts, mut changes) = (Vec::new(), Changes::default());
        for scan in self.scans() {
            let ScanProgress::Before(since) = scan.progress else { break };
            changes.starts_beyond_tip.extend(starts::beyond_tip(since, chain, has_ended));
            if let Some(height) = starts::last_height_before(since, chain, has_ended)? {
                starts.push(ScanBatch { scan: scan.id, height, matches: Vec::new() });
            }
        }
        for start in &starts {
            self.watch_set.go_back(&self.store, start.scan, start.height)?;
        }
        if !starts.is_empty() {
            // A refusal loses nothing that was scanned, and the next call tries again.
            drop(self.commit(starts, chain, now)?);
        }
        Ok(changes)
    }

    /// Has new blocks scanned for watches that are still behind: for those whose history is slow, if
    /// `is_wanted`, and for those whose history lies below `floor`, the lowest block that can be had.
    ///
    /// The headers must have ended. `uptime` is any monotonic clock.
    pub fn go_live(
        &mut self,
        is_wanted: bool,
        floor: Option<u32>,
        chain: &mut impl ChainView,
        uptime: Duration,
        now: u64,
    ) -> Result<Changes, SyncError> {
        let Some(tip) = chain.tip() else { return Ok(Changes::default()) };
        let is_waiting = is_wanted && self.scans().iter().any(|scan| live::is_waiting(scan, tip));
        self.live_due = self.live_due.or(Some(uptime + HISTORY_PATIENCE)).filter(|_| is_waiting);
        let is_due = self.live_due.take_if(|due| uptime >= *due).is_some();
        let starts = live::starts(self.scans(), is_due, floor, tip, &self.store, chain)?;
        if starts.is_empty() {
            return Ok(Changes::default());
        }
        let highest = starts.iter().filter_map(|start| start.1).max_by_key(|block| block.height);
        let locator = self.locator_if_highest(highest, chain)?;
        self.write(now, |_, store, _| {
            for (scan, block) in starts {
                if !(live::is_stuck(&scan, floor) && db::scans::end_if_empty(store, scan.id)?) {
                    db::scans::go_live(store, scan.id, block)?;
                }
            }
            locator.iter().try_for_each(|locator| db::wallet::set_locator(store, locator))
        })?;
        self.locator = self.store.locator()?;
        self.expect_change();
        Ok(Changes { needs_refresh: true, ..Changes::default() })
    }

    /// Records where the chain stood when the undated watches up to each id were added.
    pub fn date_watches(&mut self, datings: &[(WatchId, Dating)], now: u64) -> Result<()> {
        self.write(now, |ledger, store, _| {
            let date = |&(last, dating)| db::dating::date_watches(store, last, dating, ledger.now);
            datings.iter().try_for_each(date)
        })?;
        self.reload_scans()
    }

    /// Records those unconfirmed transactions from `source` that concern us and fit its `allowance`.
    pub fn relay(
        &mut self,
        transactions: impl IntoIterator<Item = (Txid, Transaction)>,
        source: &str,
        allowance: Allowance,
        now: u64,
    ) -> Result<(RelayOutcome, Changes)> {
        let generation = self.watch_set.generation();
        let mut outcome = self.write(now, |ledger, _, watch_set| {
            relay::record(transactions, source, allowance, ledger, watch_set)
        })?;
        let is_widened = self.watch_set.generation() != generation;
        if is_widened {
            outcome.examined.clear();
        }
        Ok((outcome, Changes { is_widened, ..Changes::default() }))
    }

    /// Records what the peers have shown of pending transactions, in order.
    pub fn update_pending(
        &mut self,
        updates: impl IntoIterator<Item = (Txid, PendingUpdate)>,
        now: u64,
    ) -> Result<()> {
        self.write(now, |ledger, _, _| {
            updates.into_iter().try_for_each(|(txid, update)| update.record(txid, ledger))
        })
    }

    /// Whether this pending payment of ours came from a backup, and so is not to be offered.
    pub fn is_from_backup(&self, txid: Txid) -> Result<bool> {
        db::backup::is_restored_payment(&self.store, txid)
    }

    /// Stops counting the payments that only an imported log shows, where the chain and the mempools
    /// have been `searched` for them.
    pub fn forget_logged_payments(&mut self, searched: &ScannedScripts, now: u64) -> Result<()> {
        let mut rows = Vec::new();
        for (row, script) in db::invoices::with_logged_payments(&self.store)? {
            rows.extend(searched.contains(&self.store, &script)?.then_some(row));
        }
        // An import that we have yet to read has started a rescan.
        if rows.is_empty() || self.has_changed()? {
            return Ok(());
        }
        self.write(now, |ledger, _, _| {
            rows.into_iter().try_for_each(|row| invoicing::forget_logged(ledger, row))
        })
    }

    /// Whether [`Self::expire_invoices`] would find a deadline before `now`.
    pub fn has_overdue_invoices(&self, now: u64) -> Result<bool> {
        Ok(!db::invoices::newly_overdue(&self.store, now, self.tip_height)?.is_empty())
    }

    /// Expires the invoices that were not paid by a deadline before `asked_at`.
    ///
    /// The peers must have been asked for headers since, or a payment made in time could be yet to be found.
    pub fn expire_invoices(&mut self, asked_at: u64, now: u64) -> Result<()> {
        let tip_height = self.tip_height;
        let overdue =
            |store: &Store| db::invoices::newly_overdue(store, asked_at.min(now), tip_height);
        if overdue(&self.store)?.is_empty() {
            return Ok(());
        }
        self.write(now, |ledger, store, _| {
            overdue(store)?.into_iter().try_for_each(|row| invoicing::close(ledger, row))
        })
    }

    /// Notes that this file has caught up with the network; see [`Store::has_synced_here`].
    pub fn note_synced(&self) -> Result<()> {
        self.store.note_synced()
    }

    fn write<T>(
        &mut self,
        now: u64,
        change: impl FnOnce(&mut Ledger<'_>, &Store, &mut WatchSet) -> Result<T>,
    ) -> Result<T> {
        let store = &self.store;
        let result = store.write(now, |ledger| change(ledger, store, &mut self.watch_set))?;
        self.follow_write()?;
        Ok(result)
    }

    fn follow_write(&mut self) -> Result<()> {
        self.last_event_id = self.store.last_event_id()?;
        self.pending_version += u64::from(self.watch_set.follow_pending(&self.store)?);
        Ok(())
    }

    /// Reads the scans again after we have moved or merged some.
    fn reload_scans(&mut self) -> Result<()> {
        // Scans that others have added meanwhile wait for the refresh that loads their scripts.
        let newest = self.scans().iter().map(|scan| scan.id).max();
        let mut scans = self.store.scans()?;
        scans.retain(|scan| Some(scan.id) <= newest);
        self.watch_set.set_scans(scans);
        Ok(())
    }

    /// The locator to store for a scan that comes to stand at `block`, if that is the highest yet.
    fn locator_if_highest(
        &self,
        block: Option<BlockId>,
        chain: &mut impl ChainView,
    ) -> Result<Option<Vec<BlockId>>, SyncError> {
        let highest = block.filter(|block| block.height > self.ledger_height());
        highest.map(|block| chain.locator(block)).transpose()
    }
}
