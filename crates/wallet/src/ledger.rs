//! Changes to the wallet, all inside one SQLite transaction.
//!
//! A change touches only the transaction at hand, the rival spenders of its inputs and their
//! descendants. Among rivals a proof beats everything, our own transaction beats a peer's
//! while the network has it, and otherwise the newcomer wins.

mod announce;
mod blocks;
mod confirm;
mod conflicts;
mod presence;
mod record;
pub(crate) mod share;
pub(crate) mod unconfirmed;

use bitcoin::{Transaction, Txid};
use bloomlight_chain::BlockId;
use serde::Serialize;

use self::conflicts::Fate;
pub use self::presence::{PollAnswers, Presence};
pub(crate) use self::record::{OwnedOutput, PENDING_PLACE, Record, spent_by};
use self::unconfirmed::Origin;
pub use self::unconfirmed::Relayed;
use crate::db::event_log::EventLog;
use crate::db::outputs::OutputWriter;
use crate::db::payments;
use crate::db::proofs::ProofWriter;
use crate::input::{Birthday, NewWatch, Target};
use crate::keys::{AccountKind, Seed};
use crate::spend::{SpendError, accounts};
use crate::watches::{add, rescan};
use crate::{
    AddOptions, Added, Dating, Match, Scan, ScanId, Store, StoreError, Watch, WatchError, WatchId,
    db, watches,
};

/// Where a transaction stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum TxStatus {
    /// Unconfirmed, with no known rival ahead of it.
    Pending,
    /// Proved into the best chain.
    Confirmed,
    /// Displaced by a rival.
    Replaced,
    /// Forgotten by the network, or abandoned.
    Dropped,
}

impl TxStatus {
    /// The status as it is written in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Confirmed => "confirmed",
            Self::Replaced => "replaced",
            Self::Dropped => "dropped",
        }
    }
}

/// Write access to a [`Store`], lent by [`Store::write`].
#[derive(Debug)]
pub struct Ledger<'a> {
    pub(crate) store: &'a Store,
    pub(crate) now: i64,
    pub(crate) tip_height: u32,
    events: EventLog,
    pub(crate) pending_changed: bool,
    pub(crate) outputs: OutputWriter<'a>,
    proofs: ProofWriter<'a>,
}

impl<'a> Ledger<'a> {
    pub(crate) fn new(store: &'a Store, now: u64) -> Result<Self, StoreError> {
        Ok(Self {
            store,
            now: now.cast_signed(),
            tip_height: store.tip_height()?,
            events: EventLog::read(store, store.least_event_id)?,
            pending_changed: false,
            outputs: OutputWriter::new(store),
            proofs: ProofWriter::new(store),
        })
    }

    /// Stores what was kept in memory, just before the commit.
    pub(crate) fn finish(self) -> Result<(), StoreError> {
        self.outputs.finish()
    }

    /// Whether [`Store::pending`] has changed in this transaction.
    pub fn pending_changed(&self) -> bool {
        self.pending_changed
    }

    /// Removes a watch with the coins and history that no other watch shares. Events stay.
    pub fn remove_watch(&mut self, id: WatchId) -> Result<Watch, WatchError> {
        watches::remove_watch(self, id)
    }

    /// As [`Store::add_watches`], but as part of this write, which it holds up while it derives.
    pub fn add_watches(
        &mut self,
        watches: &[NewWatch],
        options: &AddOptions,
    ) -> Result<Vec<Added>, WatchError> {
        add::add_in_write(self, watches, options)
    }

    /// Makes sure that payments to `address` are found from `since` on, or else from now on.
    ///
    /// That does not say that the address has no earlier history, so what pays it is examined more
    /// closely, and if it is new, an ordinary add of it later scans all of that.
    pub fn watch_for_payment(
        &mut self,
        address: &Target,
        since: Option<Birthday>,
    ) -> Result<(), WatchError> {
        add::watch_for_payment(self, address, since)
    }

    /// Scans every watch again: from `since`, which also lowers later birthdays, or else from its birthday.
    pub fn rescan(&mut self, since: Option<Birthday>) -> Result<(), StoreError> {
        rescan::rescan(self.store, since)
    }

    /// Notes that this file has caught up with the network.
    pub fn note_synced(&mut self) -> Result<(), StoreError> {
        db::address_use::note_synced(self.store)
    }

    /// Dates the undated watches up to `last`.
    pub fn date_watches(&mut self, last: WatchId, dating: Dating) -> Result<(), StoreError> {
        db::dating::date_watches(self.store, last, dating, self.now)
    }

    /// Stores what peers have said of a pending transaction.
    pub fn set_presence(&mut self, txid: Txid, presence: &Presence) -> Result<(), StoreError> {
        self.pending_changed = true;
        db::pending::set_presence(self.store, txid, presence)
    }

    /// Stores `value` under `name`.
    pub fn set_setting(&mut self, name: &str, value: &impl Serialize) -> Result<(), StoreError> {
        db::settings::set(self.store, name, value)
    }

    /// Moves the tip, and settles what now has `depth` confirmations.
    pub fn set_tip(&mut self, height: u32, depth: u32) -> Result<(), StoreError> {
        blocks::set_tip(self, height, depth)
    }

    /// Makes everything confirmed above `height` pending again. Coinbases and their descendants are dropped.
    pub fn disconnect_above(&mut self, height: u32) -> Result<(), StoreError> {
        blocks::disconnect_above(self, height)
    }

    /// Drops and then erases every unconfirmed transaction, because the chain they were made for is gone.
    pub fn forget_unconfirmed(&mut self) -> Result<(), StoreError> {
        blocks::forget_unconfirmed(self)
    }

    /// Records a proven transaction, settling it at once if it has `depth` confirmations.
    /// Recording it again changes nothing.
    pub fn confirm(&mut self, found: Match, depth: u32) -> Result<(), StoreError> {
        confirm::confirm(self, found, depth)
    }

    /// Drops a pending transaction and its descendants. One that comes back is revived.
    pub fn drop_transaction(&mut self, txid: Txid) -> Result<(), StoreError> {
        conflicts::topple(self, vec![txid], Fate::Dropped).map(drop)
    }

    /// Takes a peer's word that a transaction is in its mempool, unless better knowledge says otherwise.
    /// Returns whether it became pending.
    pub fn record_relayed(&mut self, relayed: Relayed, source: &str) -> Result<bool, StoreError> {
        unconfirmed::record_from_peer(self, relayed, Origin::Peer(source))
    }

    /// As [`Self::record_relayed`], but only displaces its rivals, and keeps nothing of it.
    pub fn record_displacement(&mut self, relayed: Relayed) -> Result<(), StoreError> {
        unconfirmed::record_from_peer(self, relayed, Origin::PeerWithoutRoom).map(drop)
    }

    /// Whether `relayed` spends an input of another pending transaction.
    pub fn is_rival(&self, relayed: &Relayed) -> Result<bool, StoreError> {
        unconfirmed::is_rival(self.store, relayed)
    }

    /// Stores a signed transaction made here, to be broadcast until it confirms. It displaces pending rivals.
    ///
    /// Returns false, changing nothing, if it cannot confirm: a confirmed transaction spends one of its
    /// inputs, or a parent was replaced or dropped.
    pub fn record_own(&mut self, transaction: &Transaction) -> Result<bool, StoreError> {
        unconfirmed::record_local(self, transaction, false)
    }

    /// Notes that the network has taken our own transaction.
    pub fn mark_accepted(&mut self, txid: Txid) -> Result<(), StoreError> {
        unconfirmed::mark_accepted(self, txid)
    }

    /// Notes that no peer has our own transaction any more, which queues it again.
    pub fn mark_evicted(&mut self, txid: Txid) -> Result<(), StoreError> {
        self.pending_changed = true;
        payments::set_accepted(self.store, txid, false)
    }

    /// Replaces [`Store::trail`].
    pub fn set_trail(&mut self, trail: &[BlockId]) -> Result<(), StoreError> {
        db::wallet::set_trail(self.store, trail)
    }

    /// Puts a scan at `block`.
    pub fn move_scan(&mut self, scan: ScanId, block: BlockId) -> Result<(), StoreError> {
        db::scans::move_to(self.store, scan, block)
    }

    /// Has every scan go over the blocks above `block` again. That includes those yet to start, whose
    /// starting point may rest on blocks that their watches had already been scanned through.
    pub fn rewind_scans(&mut self, block: BlockId) -> Result<(), StoreError> {
        db::scans::rewind(self.store, block)
    }

    /// Hands the watches of `from` to `into`, which must not be further on. Until it reaches the
    /// block at which they stand, it passes over them.
    pub fn merge_scans(&mut self, from: &Scan, into: ScanId) -> Result<(), StoreError> {
        db::scans::merge(self.store, from, into)
    }

    /// Has the scans above `scan` look out for its watches after `block`, and starts one there,
    /// without watches of its own. With no `block`, notes that the watches need none of that.
    pub fn go_live(&mut self, scan: ScanId, block: Option<BlockId>) -> Result<(), StoreError> {
        db::scans::go_live(self.store, scan, block)
    }

    /// Ends a scan if it has no watches of its own, and returns whether it did.
    pub fn end_if_empty(&mut self, scan: ScanId) -> Result<bool, StoreError> {
        db::scans::end_if_empty(self.store, scan)
    }

    /// Makes the accounts of `kinds` the wallet's, for a caller that keeps the used `seed` itself.
    /// Returns the first as the main one.
    pub fn add_accounts(
        &mut self,
        seed: &Seed,
        kinds: &[AccountKind],
        options: &AddOptions,
    ) -> Result<WatchId, SpendError> {
        accounts::watch_accounts(self, seed, kinds, options, false)
    }
}

/// The confirmations of a block at `height`.
pub(crate) fn confirmations(height: u32, tip_height: u32) -> u32 {
    tip_height.saturating_sub(height) + 1
}
