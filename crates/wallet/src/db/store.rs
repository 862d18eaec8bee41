//! The connection to the wallet's file, and its public face.
//!
//! A query for one value stands here; anything longer is a call into a sibling or into a rule.
//! Every change commits durably or not at all, so several processes can share one store.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use bitcoin::{Address, MerkleBlock, Network, OutPoint, Script, Transaction, Txid};
use bloomlight_chain::{BlockId, ChallengeError, Params};
use rusqlite::{Connection, TransactionBehavior, TransactionState};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::file_id::FileId;
use super::sql::{Json, Sql, Wire};
use super::{event_log, file};
use crate::input::{Birthday, CoinRef, NewWatch, Period, Target, TxRef};
use crate::invoices::import::Importer;
use crate::keys::{AccountKind, Seed};
use crate::ledger::unconfirmed;
use crate::spend::receive::{Handout, Purpose};
use crate::spend::{FreshAddress, SpendError, accounts};
use crate::watches::{add, rescan};
use crate::{
    AddOptions, Added, AddressReport, Balance, BalancePoint, Caveat, Coin, DEFAULT_GAP, Entries,
    Event, EventKind, HistoryEntry, Holder, Invoice, InvoiceError, InvoiceImport, InvoiceKey,
    InvoiceLog, InvoicePage, InvoiceRequest, Ledger, LookupError, Page, Pending, Receipt, Result,
    Revision, Scan, Scope, SourceLoad, StoreError, TxDetails, TxStatus, Watch, WatchError, WatchId,
    db, lookup, watches,
};

/// The setting that names the file which last caught up with the network.
pub(super) const SYNCED_FILE: &str = "synced file";

/// One connection to a wallet's watches, ledger and event log.
#[derive(Debug)]
pub struct Store {
    connection: Connection,
    network: Network,
    /// None in memory.
    file: Option<(PathBuf, FileId)>,
    least_event_id: u64,
}

impl Sql for Store {
    fn connection(&self) -> &Connection {
        &self.connection
    }
}

impl Store {
    /// Opens the wallet in `directory`, first upgrading one that an earlier release wrote.
    pub fn open(directory: &Path) -> Result<Self> {
        let (connection, path) = (file::open(directory)?, directory.join(file::FILE_NAME));
        let mut store = Self::new(connection, FileId::of(&path).map(|id| (path, id)))?;
        let now = UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as u64;
        store.least_event_id = event_log::least_id(store.last_event_id()?, now);
        Ok(store)
    }

    /// Opens the wallet in `directory`, first creating one for `network` if there is none.
    pub fn open_or_create(directory: &Path, network: Network) -> Result<Self> {
        Self::open_on_network(directory, &Params::new(network))
    }

    /// The same, for exactly the network of `params`, which may be a custom signet.
    pub fn open_or_create_for(directory: &Path, params: &Params) -> Result<Self> {
        let store = Self::open_on_network(directory, params)?;
        let is_same = store.params()?.challenge() == params.challenge();
        is_same.then_some(store).ok_or(StoreError::WrongSignet)
    }

    fn open_on_network(directory: &Path, params: &Params) -> Result<Self> {
        let network = params.network();
        let store = match Self::open(directory) {
            Err(StoreError::Missing(_)) => {
                file::create(directory, params)?;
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
        let connection = Connection::open_in_memory()?;
        file::initialise(&connection, network, filter_tweak.into(), filter_tweak)?;
        Self::new(connection, None)
    }

    fn new(connection: Connection, file: Option<(PathBuf, FileId)>) -> Result<Self> {
        let network = file::configure(&connection)?;
        let store = Self { connection, network, file, least_event_id: 1 };
        db::migrate::upgrade(&store)?;
        Ok(store)
    }

    /// The rules of the wallet's network, or of its custom signet.
    pub fn params(&self) -> Result<Params> {
        let Some(hex) = self.setting::<String>(file::SIGNET_CHALLENGE)? else {
            return Ok(Params::new(self.network()));
        };
        let damaged = |error: ChallengeError| StoreError::Damaged(error.to_string());
        hex.parse().map(Params::signet).map_err(damaged)
    }

    /// The network that this wallet belongs to.
    pub fn network(&self) -> Network {
        self.network
    }

    /// Runs `change` in one transaction, which is on disk when this returns `Ok`.
    ///
    /// `now` is the time to record, in Unix seconds.
    pub(crate) fn write<T, E: From<StoreError>>(
        &self,
        now: u64,
        change: impl FnOnce(&mut Ledger<'_>) -> Result<T, E>,
    ) -> Result<T, E> {
        self.transact(|| {
            let mut ledger = Ledger::new(self, self.least_event_id, now)?;
            let result = change(&mut ledger)?;
            ledger.finish()?;
            Ok(result)
        })
    }

    /// Runs `change` under the write lock, and commits if it succeeds.
    pub(super) fn transact<T, E: From<StoreError>>(
        &self,
        change: impl FnOnce() -> Result<T, E>,
    ) -> Result<T, E> {
        let transaction =
            rusqlite::Transaction::new_unchecked(&self.connection, TransactionBehavior::Immediate)
                .map_err(StoreError::from)?;
        let result = change()?;
        transaction.commit().map_err(StoreError::from)?;
        Ok(result)
    }

    /// Runs `change` as part of the write that is open, or else in one of its own.
    fn join_write<T>(&self, change: impl FnOnce() -> Result<T>) -> Result<T> {
        let is_open = self.connection.transaction_state(None::<&str>)? == TransactionState::Write;
        if is_open { change() } else { self.transact(change) }
    }

    /// Runs `read` against one state of the store, whatever other processes commit meanwhile.
    pub fn snapshot<T, E: From<StoreError>>(
        &self,
        read: impl FnOnce() -> Result<T, E>,
    ) -> Result<T, E> {
        let begin = || self.connection.unchecked_transaction().map_err(StoreError::from);
        let _held = self.connection.is_autocommit().then(begin).transpose()?;
        read()
    }

    /// Whether the file that this has open is still the one in its directory.
    pub fn is_in_place(&self) -> bool {
        self.file
            .as_ref()
            .is_none_or(|(path, id)| FileId::of(path).is_some_and(|now| now.has_inode_of(*id)))
    }

    /// What tells this file from its copies.
    pub(super) fn file_id(&self) -> Json<Option<FileId>> {
        Json(self.file.as_ref().map(|(_, id)| *id))
    }

    /// Moves all that is committed from SQLite's log into the file, so that a copy of that alone is whole.
    pub fn make_whole(&self) -> Result<()> {
        Ok(self.connection.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |_| Ok(()))?)
    }

    /// A number that changes whenever this connection writes.
    pub fn own_version(&self) -> u64 {
        self.connection.total_changes()
    }

    /// A number that changes whenever another connection commits.
    pub(crate) fn outside_version(&self) -> Result<i64> {
        self.value("PRAGMA data_version", [])
    }

    /// Every watch, oldest first.
    pub fn watches(&self) -> Result<Vec<Watch>> {
        db::watches::select(self, "ORDER BY w.id", [])
    }

    /// Whether anything is watched.
    pub fn has_watches(&self) -> Result<bool> {
        self.value("SELECT EXISTS (SELECT 1 FROM watches)", [])
    }

    /// The watch with this id.
    pub fn watch(&self, id: WatchId) -> Result<Watch, WatchError> {
        db::watches::select(self, "WHERE w.id = ?", [id])?.pop().ok_or(WatchError::Unknown)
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

    /// Why `watch` may show less than the wallet that it was taken from.
    pub fn caveat(&self, watch: &Watch) -> Result<Option<Caveat>> {
        Caveat::of(self, watch.id, &watch.target)
    }

    /// The id of the newest watch ever added.
    pub fn newest_watch(&self) -> Result<WatchId> {
        self.value("SELECT coalesce(max(seq), 0) FROM sqlite_sequence WHERE name = 'watches'", [])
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
        self.transact(|| rescan::rescan(self, since))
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
        Ok(self.setting(SYNCED_FILE)? == Some(self.file_id().0))
    }

    pub(crate) fn note_synced(&self) -> Result<()> {
        self.set_setting(SYNCED_FILE, &self.file_id().0)
    }

    /// The look-ahead that a restore needs to be sure of every address that was handed out, if the
    /// default would not do.
    pub fn restore_gap(&self) -> Result<Option<u32>> {
        let needed: u32 = self.value("SELECT coalesce(max(restore_gap), 0) FROM branches", [])?;
        Ok((needed > DEFAULT_GAP).then(|| needed.next_multiple_of(DEFAULT_GAP)))
    }

    /// The balance of `scope`.
    pub fn balance(&self, scope: &Scope) -> Result<Balance> {
        db::balance::balance(self, scope)
    }

    /// What all watches held after each block that changed it, oldest first. Of more than `most`
    /// such blocks, an even selection is given, which ends with the last.
    pub fn balance_history(&self, most: u32) -> Result<Vec<BalancePoint>> {
        db::balance_history::read(self, most)
    }

    /// The unspent outputs of `scope`, oldest first, with immature and pending ones.
    ///
    /// A confirmed watch-only coin stays on the list until its spend confirms, unless that was made here.
    pub fn coins(&self, scope: &Scope) -> Result<Vec<Coin>> {
        self.page_of_coins(scope, Page::default())
    }

    /// A part of those. It may start after a coin that has been spent meanwhile.
    pub fn page_of_coins(&self, scope: &Scope, page: Page<OutPoint>) -> Result<Vec<Coin>> {
        db::coins::coins(self, scope, page)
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
        self.value("SELECT EXISTS (SELECT 1 FROM scripts WHERE script = ?)", [script.as_bytes()])
    }

    /// The newest watch that has yet to be dated.
    pub fn newest_undated_watch(&self) -> Result<Option<WatchId>> {
        self.value("SELECT max(id) FROM watches INDEXED BY watches_undated WHERE NOT is_dated", [])
    }

    /// Up to `limit` events with ids above `after`, oldest first.
    pub fn events(&self, after: u64, limit: u32) -> Result<Vec<Event>> {
        event_log::after(self, after, limit)
    }

    /// Counts the transactions with events above `after`, each once, by what happened to it last.
    /// Settling does not count, and `None` stands for those that were only corrected.
    pub fn tally_events(&self, after: u64) -> Result<Vec<(Option<EventKind>, u32)>> {
        event_log::tally(self, after)
    }

    /// The id of the newest event, or zero.
    pub fn last_event_id(&self) -> Result<u64> {
        Ok(event_log::last_up_to(self, u64::MAX)?.id)
    }

    /// How many events have ids above `after`.
    pub fn count_events(&self, after: u64) -> Result<u64> {
        let count_up_to = |id| event_log::last_up_to(self, id).map(|last| last.number);
        self.snapshot(|| Ok(count_up_to(u64::MAX)? - count_up_to(after)?))
    }

    /// Whether every event that is yet to be made will have an id above `id`.
    ///
    /// That holds for any id of this store, or of the one that it is a copy of, unless a clock was wrong.
    pub fn can_resume_after(&self, id: u64) -> Result<bool> {
        Ok(id < self.least_event_id || id <= self.last_event_id()?)
    }

    /// The transactions of `scope`, newest first, with the pending ones on top.
    pub fn history(&self, scope: &Scope, page: Page) -> Result<Vec<HistoryEntry>> {
        self.read_history(scope, Period::default(), page, |entries| entries.collect())?
    }

    /// Lends `read` those of `period` one by one, so that any number takes little memory. They are
    /// all from one state of the store.
    pub fn read_history<T>(
        &self,
        scope: &Scope,
        period: Period,
        page: Page,
        read: impl FnOnce(Entries<'_>) -> T,
    ) -> Result<T> {
        db::history::read(self, scope, period, page, read)
    }

    /// One transaction of `scope` in full.
    pub fn transaction(&self, scope: &Scope, txid: Txid) -> Result<Option<TxDetails>> {
        db::history::details(self, scope, txid)
    }

    /// Whether a confirmed transaction, which may be this one, spends a coin that `transaction` needs.
    pub fn is_decided(&self, transaction: &Transaction) -> Result<bool> {
        db::funds::is_decided(self, transaction)
    }

    /// The id that `reference` stands for: itself if it is whole, or else the only one of ours that starts so.
    pub fn find_txid(&self, reference: &TxRef) -> Result<Txid, LookupError> {
        lookup::txid(self, reference)
    }

    /// The same for a coin.
    pub fn find_coin(&self, coin: &CoinRef) -> Result<OutPoint, LookupError> {
        lookup::outpoint(self, coin)
    }

    /// The addresses of `scope` that were handed out or paid.
    pub fn addresses(&self, scope: &Scope, page: &Page<Address>) -> Result<Vec<AddressReport>> {
        db::addresses::used(self, scope, page)
    }

    /// What a watched address has received and holds.
    pub fn address(&self, address: &Address) -> Result<AddressReport, LookupError> {
        db::addresses::report(self, &address.script_pubkey())?.ok_or(LookupError::UnknownAddress)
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
        self.first("SELECT status FROM transactions WHERE txid = ?", [Wire(txid)], |row| row.get(0))
    }

    /// The payments made here that are offered to the peers, but that none of them has shown.
    pub fn queued(&self) -> Result<Vec<Txid>> {
        db::pending::queued(self)
    }

    /// The same, with what it takes to broadcast them.
    pub fn queued_payments(&self) -> Result<Vec<(Txid, crate::LocalPayment)>> {
        self.snapshot(|| db::pending::queued_payments(self))
    }

    /// Whether `txid` is one of those.
    pub fn is_queued(&self, txid: Txid) -> Result<bool> {
        Ok(self.queued()?.contains(&txid))
    }

    /// A random name for this store, which a rebuilt data directory does not share.
    pub fn instance(&self) -> Result<String> {
        self.value("SELECT instance FROM wallet", [])
    }

    /// The BIP37 tweak, which is the same for every peer and restart.
    pub fn filter_tweak(&self) -> Result<u32> {
        self.value("SELECT filter_tweak FROM wallet", [])
    }

    /// The value stored under `name`, if any.
    pub fn setting<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        let sql = "SELECT value FROM settings WHERE name = ?";
        self.first(sql, [name], |row| row.get(0).map(|Json(value)| value))
    }

    /// Stores `value` under `name`.
    pub fn set_setting(&self, name: &str, value: &impl Serialize) -> Result<()> {
        let sql = "INSERT OR REPLACE INTO settings VALUES (?, ?)";
        self.join_write(|| self.run(sql, (name, Json(value))))
    }

    /// Changes the value under `name`, or else the default, while no other process can write.
    pub fn update_setting<T: Default + Serialize + DeserializeOwned, R>(
        &self,
        name: &str,
        change: impl FnOnce(&mut T) -> R,
    ) -> Result<R> {
        self.join_write(|| {
            let mut value = self.setting(name)?.unwrap_or_default();
            let result = change(&mut value);
            self.set_setting(name, &value).map(|()| result)
        })
    }

    /// The height of the header tip that confirmations are counted from.
    pub fn tip_height(&self) -> Result<u32> {
        self.value("SELECT tip_height FROM wallet", [])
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
        self.value(
            "SELECT iif(count(*) = count(height), coalesce(min(height), (SELECT tip_height FROM wallet)), NULL)
             FROM scans",
            [],
        )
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
        self.values("SELECT watch FROM accounts ORDER BY is_main DESC, watch", [])
    }

    /// Hands out the next address of `watch`, or else of the wallet or the only descriptor.
    /// After a restore, that lies beyond those that may have been handed out before.
    ///
    /// With `skip_to`, hands out the address at that index, and goes on from there. If that is
    /// beyond those that were looked for, the watch is scanned again.
    pub fn receive(
        &self,
        watch: Option<WatchId>,
        skip_to: Option<u32>,
        label: Option<&str>,
        now: u64,
    ) -> Result<FreshAddress, SpendError> {
        let label = watches::checked_label(label)?;
        let handout =
            Handout::prepare(self, watch, skip_to.map_or(Purpose::Next, Purpose::SkipTo))?;
        self.write(now, |_| handout.give(self, label))
    }

    /// Makes an invoice with a fresh address, or returns the one that its order already has.
    pub fn create_invoice(
        &self,
        request: &InvoiceRequest,
        now: u64,
    ) -> Result<Invoice, InvoiceError> {
        request.fulfil(self, now)
    }

    /// Takes back the invoices in `log` that are missing, and the times at which payments arrived.
    pub fn import_invoices(
        &self,
        log: InvoiceLog,
        now: u64,
    ) -> Result<InvoiceImport, InvoiceError> {
        self.write(now, |ledger| Importer::run(ledger, log))
    }

    /// How many invoices are `new` or `processing`, though their watch was removed.
    pub fn stranded_invoices(&self) -> Result<u32> {
        db::invoices::count_stranded(self)
    }

    /// The invoice with this id, order or checkout token.
    pub fn invoice(&self, key: &InvoiceKey) -> Result<Invoice, InvoiceError> {
        db::invoices::find(self, key)?.ok_or(InvoiceError::UnknownInvoice)
    }

    /// Whether a watch holds the address of `invoice`, has scanned every block that could pay it, and
    /// has found or given up the payments that an imported log shows.
    pub fn is_searched_for(&self, invoice: &crate::Invoice) -> Result<bool> {
        db::invoices::is_searched_for(self, &invoice.id)
    }

    /// Why a payment to `script` no longer counts, if there is one. A drop comes before a cancellation.
    pub fn payment_loss(&self, script: &Script) -> Result<Option<crate::PaymentLoss>> {
        db::invoices::loss(self, script)
    }

    /// Invoices, newest first.
    pub fn invoices(&self, page: &InvoicePage) -> Result<Vec<Invoice>, InvoiceError> {
        db::invoices::list(self, page)
    }
}

#[cfg(test)]
mod tests {
    use bitcoin::absolute::LockTime;
    use bitcoin::transaction::Version;
    use bitcoin::{Amount, TxIn, TxOut};

    use super::*;
    use crate::ledger::blocks;

    #[test]
    fn a_full_disk_leaves_the_old_state_and_a_usable_store() {
        let directory = tempfile::tempdir().unwrap();
        let store = Store::open_or_create(directory.path(), Network::Regtest).unwrap();
        let grow = |ledger: &mut Ledger<'_>| {
            blocks::set_tip(ledger, 8, 6)?;
            ledger.store.set_setting("large", &"x".repeat(100_000))
        };
        store.write(0, |ledger| blocks::set_tip(ledger, 7, 6)).unwrap();

        // SQLite raises a limit below the file's size to that size.
        store.connection().pragma_update(None, "max_page_count", 1).unwrap();
        assert!(matches!(store.write(0, grow), Err(StoreError::Disk(_))));
        assert_eq!(store.tip_height().unwrap(), 7);
        assert_eq!(Store::open(directory.path()).unwrap().tip_height().unwrap(), 7);

        store.connection().pragma_update(None, "max_page_count", 1_000_000).unwrap();
        store.write(0, grow).unwrap();
        assert_eq!(store.tip_height().unwrap(), 8);
    }

    #[test]
    fn a_failed_write_leaves_neither_changes_nor_events() {
        let store = Store::in_memory(Network::Regtest, 0).unwrap();
        let target =
            Target::parse("raw(0014ffffffffffffffffffffffffffffffffffffffff)", Network::Regtest)
                .unwrap();
        let script_pubkey = target.script().unwrap().to_owned();
        store.add_watches(&[target.into()], &AddOptions::default(), 0).unwrap();
        let payment = Transaction {
            version: Version::TWO,
            lock_time: LockTime::ZERO,
            input: vec![TxIn {
                previous_output: OutPoint { vout: 0, ..OutPoint::null() },
                ..TxIn::default()
            }],
            output: vec![TxOut { value: Amount::ONE_BTC, script_pubkey }],
        };
        let failed = store.write::<(), _>(0, |ledger| {
            assert!(unconfirmed::record_local(ledger, &payment, false)?);
            assert_ne!(store.last_event_id()?, 0);
            store.set_setting("joined", &true)?;
            Err(WatchError::Unknown)
        });
        assert!(failed.is_err());
        assert_eq!(store.balance(&Scope::All).unwrap(), Balance::default());
        assert_eq!(store.last_event_id().unwrap(), 0);
        assert_eq!(store.setting::<bool>("joined").unwrap(), None);
    }
}
