//! The public face of the wallet's file. Each method is a short call into `db` or into a rule.
//!
//! Every change commits durably or not at all, so several processes can share one store.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::UNIX_EPOCH;

use bitcoin::{Address, MerkleBlock, Network, Script, Transaction, Txid};
use bloomlight_chain::BlockId;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::db::Database;
use crate::db::create::create;
use crate::db::event_log::EventLog;
use crate::input::{Birthday, NewWatch, Target};
use crate::keys::{AccountKind, Seed, SeedFile};
use crate::ledger::unconfirmed;
use crate::spend::{FreshAddress, SpendError, accounts, receive};
use crate::watches::{add, rescan};
use crate::{
    AddOptions, Added, Balance, Coin, Event, HistoryEntry, Holder, Ledger, Page, Pending, Receipt,
    Result, Revision, Scan, Scope, SourceLoad, StoreError, TxStatus, Watch, WatchError, WatchId,
    db, watches,
};

/// One connection to a wallet's watches, ledger and event log.
#[derive(Debug)]
pub struct Store {
    pub(crate) db: Database,
    pub(crate) least_event_id: u64,
}

impl Store {
    /// Opens the wallet in `directory`, first upgrading one that an earlier release wrote.
    pub fn open(directory: &Path) -> Result<Self> {
        let mut store = upgraded(Database::open(directory)?)?;
        let now = UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as u64;
        store.least_event_id = EventLog::least_id(&store, now)?;
        Ok(store)
    }

    /// Opens the wallet in `directory`, first creating one for `network` if there is none.
    pub fn open_or_create(directory: &Path, network: Network) -> Result<Self> {
        let store = match Self::open(directory) {
            Err(StoreError::Missing(_)) => {
                create(directory, network)?;
                Self::open(directory)?
            }
            other => other?,
        };
        if store.network() != network {
            return Err(StoreError::WrongNetwork { stored: store.network(), wanted: network });
        }
        Ok(store)
    }

    /// Makes a wallet that lasts only as long as the value, with the given filter tweak.
    pub fn in_memory(network: Network, filter_tweak: u32) -> Result<Self> {
        upgraded(Database::in_memory(network, filter_tweak)?)
    }

    /// The network that this wallet belongs to.
    pub fn network(&self) -> Network {
        self.db.network
    }

    /// Runs `change` in one transaction, which is on disk when this returns `Ok`.
    ///
    /// `now` is the time to record, in Unix seconds.
    pub(crate) fn write<T, E: From<StoreError>>(
        &self,
        now: u64,
        change: impl FnOnce(&mut Ledger<'_>) -> Result<T, E>,
    ) -> Result<T, E> {
        self.db.write(|| {
            let mut ledger = Ledger::new(self, now)?;
            let result = change(&mut ledger)?;
            ledger.finish()?;
            Ok(result)
        })
    }

    /// Runs `read` against one state of the store, whatever other processes commit meanwhile.
    pub fn snapshot<T, E: From<StoreError>>(
        &self,
        read: impl FnOnce() -> Result<T, E>,
    ) -> Result<T, E> {
        self.db.snapshot(read)
    }

    /// Whether the file that this has open is still the one in its directory.
    pub fn is_in_place(&self) -> bool {
        self.db.is_in_place()
    }

    /// Moves all that is committed from SQLite's log into the file, so that a copy of that alone is whole.
    pub fn make_whole(&self) -> Result<()> {
        self.db.checkpoint()
    }

    /// A number that changes whenever this connection writes.
    pub fn own_version(&self) -> u64 {
        self.db.total_changes()
    }

    /// A number that changes whenever another connection commits.
    pub fn outside_version(&self) -> Result<i64> {
        self.db.data_version()
    }

    /// Every watch, oldest first.
    pub fn watches(&self) -> Result<Vec<Watch>> {
        db::watches::all(self)
    }

    /// Whether anything is watched.
    pub fn has_watches(&self) -> Result<bool> {
        db::watches::any(self)
    }

    /// The watch with this id.
    pub fn watch(&self, id: WatchId) -> Result<Watch, WatchError> {
        db::watches::get(self, id)
    }

    /// The watches that have `name` as their label, or else the one that has it as its id or target.
    pub fn find_watches(&self, name: &str) -> Result<Vec<WatchId>, WatchError> {
        watches::find_watches(self, name)
    }

    /// The one watch that `name` stands for.
    pub fn find_watch(&self, name: &str) -> Result<WatchId, WatchError> {
        match self.find_watches(name)?[..] {
            [id] => Ok(id),
            ref several => Err(WatchError::Ambiguous(several.len())),
        }
    }

    /// The first `count` addresses of each receiving branch of a descriptor; none for a fixed address.
    pub fn first_addresses(&self, watch: WatchId, count: u32) -> Result<Vec<Address>> {
        db::branches::first_addresses(self, watch, count)
    }

    /// The id of the newest watch ever added.
    pub fn newest_watch(&self) -> Result<WatchId> {
        db::watches::newest(self)
    }

    /// Stores `watches`, all or none. A repeat adds nothing, but may bring a label, an earlier
    /// birthday or a wider gap.
    ///
    /// Deriving scripts can take minutes, so it is done between a trial write and the real one.
    pub fn add_watches(
        &self,
        watches: &[NewWatch],
        options: &AddOptions,
        now: u64,
    ) -> Result<Vec<Added>, WatchError> {
        add::add_watches(self, watches, options, now)
    }

    /// Removes a watch with the coins and history that no other watch shares. Events stay.
    pub fn remove_watch(&self, id: WatchId, now: u64) -> Result<Watch, WatchError> {
        self.write(now, |ledger| watches::remove_watch(ledger, id))
    }

    /// Makes sure that payments to `address` are found from `since` on, or else from now on.
    ///
    /// That does not say that the address has no earlier history, so what pays it is examined more
    /// closely, and if it is new, an ordinary add of it later scans all of that.
    pub fn watch_for_payment(
        &self,
        address: &Target,
        since: Option<Birthday>,
        now: u64,
    ) -> Result<(), WatchError> {
        self.write(now, |ledger| add::watch_for_payment(ledger, address, since))
    }

    /// Scans every watch again: from `since`, which also lowers later birthdays, or else from its birthday.
    pub fn rescan(&self, since: Option<Birthday>) -> Result<()> {
        self.db.write(|| rescan::rescan(self, since))
    }

    /// Stores a signed transaction made here, to be broadcast until it confirms. It displaces pending
    /// rivals, and passes none of the guards of a [`Payer`](crate::spend::Payer).
    ///
    /// Returns false, changing nothing, if it cannot confirm: a confirmed transaction spends one of its
    /// inputs, or a parent was replaced or dropped.
    pub fn record_own(&self, signed: &Transaction, now: u64) -> Result<bool> {
        self.write(now, |ledger| unconfirmed::record_local(ledger, signed, false))
    }

    /// Whether this very file has caught up with the network, and not just one that it is a copy of.
    pub fn has_synced_here(&self) -> Result<bool> {
        db::address_use::has_synced_here(self)
    }

    /// The look-ahead that a restore needs to be sure of every address that was handed out, if the
    /// default would not do.
    pub fn restore_gap(&self) -> Result<Option<u32>> {
        db::address_use::restore_gap(self)
    }

    /// The balance of `scope`.
    pub fn balance(&self, scope: &Scope) -> Result<Balance> {
        db::balance::balance(self, scope)
    }

    /// The unspent outputs of `scope`, oldest first, with immature and pending ones.
    ///
    /// A confirmed watch-only coin stays on the list until its spend confirms, unless that was made here.
    pub fn coins(&self, scope: &Scope) -> Result<Vec<Coin>> {
        db::coins::coins(self, scope)
    }

    /// The pending and confirmed payments to `script`, oldest first. Change that returns to it is no payment.
    pub fn receipts(&self, script: &Script) -> Result<Vec<Receipt>> {
        db::coins::receipts(self, script)
    }

    /// A value that stays the same only while [`Self::receipts`] does. Read it before them.
    pub fn revision(&self) -> Result<Revision> {
        db::changed::revision(self)
    }

    /// The watch that holds `script` and the label that it has there, preferring the wallet.
    pub fn holder_of(&self, script: &Script) -> Result<Option<Holder>> {
        db::scripts::holder_of(self, script)
    }

    /// Whether some watch holds `script`.
    pub fn is_watched(&self, script: &Script) -> Result<bool> {
        db::scripts::is_watched(self, script)
    }

    /// The newest watch that has yet to be dated.
    pub fn newest_undated_watch(&self) -> Result<Option<WatchId>> {
        db::dating::newest_undated_watch(self)
    }

    /// Up to `limit` events with ids above `after`, oldest first.
    pub fn events(&self, after: u64, limit: u32) -> Result<Vec<Event>> {
        db::event_log::after(self, after, limit)
    }

    /// The id of the newest event, or zero.
    pub fn last_event_id(&self) -> Result<u64> {
        db::event_log::last_id(self)
    }

    /// How many events have ids above `after`.
    pub fn count_events(&self, after: u64) -> Result<u64> {
        db::event_log::count_after(self, after)
    }

    /// Whether every event that is yet to be made will have an id above `id`.
    ///
    /// That holds for any id of this store, or of the one that it is a copy of, unless a clock was wrong.
    pub fn can_resume_after(&self, id: u64) -> Result<bool> {
        db::event_log::can_resume_after(self, id)
    }

    /// The transactions of `scope`, newest first, with the pending ones on top.
    pub fn history(&self, scope: &Scope, page: Page) -> Result<Vec<HistoryEntry>> {
        db::history::history(self, scope, page)
    }

    /// The Merkle proof of a confirmed transaction, which marks no other.
    pub fn proof(&self, txid: Txid) -> Result<Option<MerkleBlock>> {
        db::proofs::proof(self, txid)
    }

    /// Every pending transaction, foreign rivals included, oldest first; then the offered replacements.
    pub fn pending(&self) -> Result<Vec<Pending>> {
        self.snapshot(|| db::pending::read(self, None))
    }

    /// The load of each source that has any.
    pub fn source_loads(&self, now: u64) -> Result<BTreeMap<String, SourceLoad>> {
        db::pending::source_loads(self, now)
    }

    /// Where a transaction stands, if it is stored.
    pub fn status(&self, txid: Txid) -> Result<Option<TxStatus>> {
        db::transactions::status(self, txid)
    }

    /// The payments made here that are offered to the peers, but that none of them has shown.
    pub fn queued(&self) -> Result<Vec<Txid>> {
        db::pending::queued(self)
    }

    /// Whether `txid` is one of those.
    pub fn is_queued(&self, txid: Txid) -> Result<bool> {
        Ok(self.queued()?.contains(&txid))
    }

    /// A random name for this store, which a rebuilt data directory does not share.
    pub fn instance(&self) -> Result<String> {
        db::wallet::instance(self)
    }

    /// The BIP37 tweak, which is the same for every peer and restart.
    pub fn filter_tweak(&self) -> Result<u32> {
        db::wallet::filter_tweak(self)
    }

    /// The value stored under `name`, if any.
    pub fn setting<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        db::settings::get(self, name)
    }

    /// Stores `value` under `name`.
    pub fn set_setting(&self, name: &str, value: &impl Serialize) -> Result<()> {
        self.db.join_write(|| db::settings::set(self, name, value))
    }

    /// Changes the value under `name`, or else the default, while no other process can write.
    pub fn update_setting<T: Default + Serialize + DeserializeOwned, R>(
        &self,
        name: &str,
        change: impl FnOnce(&mut T) -> R,
    ) -> Result<R> {
        self.db.join_write(|| {
            let mut value = self.setting(name)?.unwrap_or_default();
            let result = change(&mut value);
            self.set_setting(name, &value).map(|()| result)
        })
    }

    /// The height of the header tip that confirmations are counted from.
    pub fn tip_height(&self) -> Result<u32> {
        db::wallet::tip_height(self)
    }

    /// Every scan position: those that have not started, and then the others from lowest to highest.
    pub fn scans(&self) -> Result<Vec<Scan>> {
        db::scans::all(self)
    }

    /// A locator for the highest block that the ledger or a scan rests on; empty before the first.
    pub fn locator(&self) -> Result<Vec<BlockId>> {
        db::wallet::locator(self)
    }

    /// The height up to which every watch is scanned, or `None` while one has not started.
    pub fn scanned_height(&self) -> Result<Option<u32>> {
        db::scans::scanned_height(self)
    }

    /// Keeps a newly generated `seed` in `file` and watches its account of `kind`.
    ///
    /// Show the user the words first: they are the only way back after a crash.
    pub fn create_wallet(
        &self,
        file: &SeedFile,
        seed: &Seed,
        passphrase: &str,
        kind: AccountKind,
        now: u64,
    ) -> Result<WatchId, SpendError> {
        accounts::create_wallet(self, file, seed, passphrase, kind, now)
    }

    /// Keeps a used `seed` in `file` and watches its accounts of every kind from `since`.
    ///
    /// Returns the watch of `kind`, which gives the addresses. A `file` that already holds this
    /// seed under this passphrase is kept.
    pub fn restore_wallet(
        &self,
        file: &SeedFile,
        seed: &Seed,
        passphrase: &str,
        kind: AccountKind,
        since: Birthday,
        now: u64,
    ) -> Result<WatchId, SpendError> {
        accounts::restore_wallet(self, file, seed, passphrase, kind, since, now)
    }

    /// Makes the accounts of `kinds` the wallet's, for a caller that keeps the used `seed` itself.
    /// Returns the first as the main one.
    pub fn add_accounts(
        &self,
        seed: &Seed,
        kinds: &[AccountKind],
        options: &AddOptions,
        now: u64,
    ) -> Result<WatchId, SpendError> {
        self.write(now, |ledger| accounts::watch_accounts(ledger, seed, kinds, options, false))
    }

    /// The watches whose keys are in the seed file, the main one first.
    pub fn accounts(&self) -> Result<Vec<WatchId>> {
        db::accounts::all(self)
    }

    /// Hands out the next address of `watch`, or else of the wallet or the only descriptor.
    ///
    /// After a restore, that lies beyond those that may have been handed out before.
    pub fn receive(
        &self,
        watch: Option<WatchId>,
        label: Option<&str>,
        now: u64,
    ) -> Result<FreshAddress, SpendError> {
        receive::give_address(self, watch, None, label, now)
    }

    /// As [`Self::receive`], but hands out the address at `index`, and goes on from there.
    ///
    /// If that is beyond those that were looked for, the watch is scanned again.
    pub fn receive_at(
        &self,
        watch: Option<WatchId>,
        index: u32,
        label: Option<&str>,
        now: u64,
    ) -> Result<FreshAddress, SpendError> {
        receive::give_address(self, watch, Some(index), label, now)
    }
}

fn upgraded(db: Database) -> Result<Store> {
    let store = Store { db, least_event_id: 1 };
    db::migrate::upgrade(&store)?;
    Ok(store)
}
