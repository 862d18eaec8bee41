//! Every operation on a data directory, over our own node or another process's.

mod confirmation;
mod events;
mod foreign;
mod headers;
mod link;
mod order;
mod payments;
mod peers;
mod psbts;
mod reports;
mod sharing;
mod store_pool;
mod watches;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use bitcoin::{Address, MerkleBlock, Network, OutPoint, Transaction, Txid};
use bloomlight_chain::Params;
use bloomlight_filter::FalsePositiveRate;
use bloomlight_wallet::backup::{self, BackupSummary, Restored};
use bloomlight_wallet::input::{
    Birthday, CoinRef, LabelRecord, NewWatch, Period, Reference, Subject, TxRef,
};
use bloomlight_wallet::keys::{AccountKind, Seed, SeedFile};
use bloomlight_wallet::spend::{self, Payment, Prepared, Verdict};
use bloomlight_wallet::{
    AddOptions, AddressReport, BalancePoint, Coin, Entries, HistoryEntry, Imported, Invoice,
    InvoiceImport, InvoiceKey, InvoiceLog, InvoicePage, InvoiceRequest, Labels, Page, Store,
    TxDetails, Watch, WatchId,
};
use tokio::sync::watch;

use self::confirmation::Confirmation;
pub use self::events::EventStream;
pub use self::headers::HeaderReader;
pub(crate) use self::link::{Link, StatusSender};
use self::order::Waiter;
pub use self::order::{News, Order, Paid};
pub use self::payments::{Patience, Payments, Submitted};
pub(crate) use self::peers::PeerTrial;
pub use self::peers::{PeerOptions, Safeguard};
pub use self::psbts::Psbts;
pub use self::reports::{AddressRequest, BalanceReport, NewAddress, Selection, StatusReport};
pub use self::sharing::SharedNode;
use self::store_pool::StorePool;
pub use self::watches::{AddedWatch, check_watches, parse_targets};
use crate::files::{Lock, Tenure};
use crate::{
    Error, FeeEstimate, FilterInfo, Node, Request, Status, VerifiedProof, inspect, unix_time,
};

/// A cloneable way to query, watch, receive and pay.
///
/// Whatever needs peers also needs a node to be running: the one from [`Builder::build`](crate::Builder::build),
/// [`Self::connect`] or [`Self::take_over`]. A read never wakes it.
#[derive(Clone, Debug)]
pub struct Client {
    link: Arc<Link>,
    params: Params,
}

impl Client {
    /// Opens the wallet in `directory`. Nothing is dialled.
    pub fn open(directory: impl Into<PathBuf>) -> Result<Self, Error> {
        let directory = directory.into();
        Self::around(Store::open(&directory)?, directory, false)
    }

    /// The same, first creating a wallet for `network` if there is none.
    pub fn open_or_create(directory: impl Into<PathBuf>, network: Network) -> Result<Self, Error> {
        let directory = directory.into();
        Self::around(Store::open_or_create(&directory, network)?, directory, false)
    }

    /// The same, for exactly the network of `params`, as from [`Params::signet`].
    pub fn open_or_create_for(
        directory: impl Into<PathBuf>,
        params: &Params,
    ) -> Result<Self, Error> {
        let directory = directory.into();
        Self::around(Store::open_or_create_for(&directory, params)?, directory, false)
    }

    /// Answers as an empty wallet in `directory` would, and creates nothing.
    pub fn stand_in(directory: impl Into<PathBuf>, network: Network) -> Result<Self, Error> {
        Self::around(Store::in_memory(network, 0)?, directory.into(), true)
    }

    fn around(store: Store, directory: PathBuf, is_stand_in: bool) -> Result<Self, Error> {
        let (params, status) = (store.params()?, Status::read(&directory, &store)?);
        let stores = StorePool::new(store, (!is_stand_in).then(|| directory.clone()));
        Ok(Self { link: Arc::new(Link::new(directory, stores, status)), params })
    }

    /// The same client, for a node that follows other checkpoints than its network's.
    pub(crate) fn with_params(self, params: Params) -> Self {
        Self { params, ..self }
    }

    pub(crate) fn link(&self) -> &Arc<Link> {
        &self.link
    }

    /// The data directory.
    pub fn directory(&self) -> &Path {
        &self.link.directory
    }

    /// The network that the wallet belongs to.
    pub fn network(&self) -> Network {
        self.params.network()
    }

    /// That network's rules, with the challenge of a signet.
    pub fn params(&self) -> &Params {
        &self.params
    }

    /// Runs `work` on the store without blocking the runtime. If it writes, this returns once our
    /// own node's status takes that into account.
    pub async fn with_store<T: Send + 'static, E: Into<Error> + Send + 'static>(
        &self,
        work: impl FnOnce(&Store) -> Result<T, E> + Send + 'static,
    ) -> Result<T, Error> {
        self.link.with_store(work).await
    }

    // Backups

    /// Writes one state of the wallet to the new file `path`, with its seed, secrets and
    /// configuration. A running node is not held up.
    pub async fn back_up(&self, path: PathBuf) -> Result<BackupSummary, Error> {
        let directory = self.link.directory.clone();
        self.with_store(move |store| backup::back_up(store, &directory, &path, unix_time())).await
    }

    /// Unpacks the backup at `path` into `directory`, which must hold no wallet. With `network`,
    /// only a backup of that is taken. It hands out addresses again once it has [synced](Self::sync).
    pub fn restore(
        path: &Path,
        directory: &Path,
        network: Option<Network>,
    ) -> Result<Restored, Error> {
        if Lock::is_held(directory) {
            return Err(Error::Busy { pid: Lock::holder(directory).map(|(pid, _)| pid) });
        }
        Ok(backup::restore(path, directory, network, unix_time())?)
    }

    // The node

    /// A node that talks to the remembered peers, as changed by `options`, whenever no other
    /// process does. The caller runs it. A client has one node in its life.
    pub fn connect(&self, options: PeerOptions) -> Result<SharedNode, Error> {
        SharedNode::new(self, options)
    }

    /// A node that keeps the peers for itself, once any [`SharedNode`] has stepped aside.
    pub async fn take_over(&self, options: &PeerOptions) -> Result<Node, Error> {
        sharing::take_over(self, options).await
    }

    /// Fails if another process has [taken over](Self::take_over).
    pub fn check_not_taken_over(&self) -> Result<(), Error> {
        match Lock::holder(self.directory()) {
            Some((pid, Tenure::Lasting)) => Err(Error::TakenOver { pid }),
            _ => Ok(()),
        }
    }

    /// Asks the node to commit what it has and stop.
    pub fn shutdown(&self) {
        self.link.shutdown();
    }

    /// The node's status, and word of each change.
    pub fn statuses(&self) -> watch::Receiver<Status> {
        self.link.statuses()
    }

    /// Catches up with the peers and offers them what is queued. Fails if none of them can serve,
    /// or after `patience` without progress.
    pub async fn sync(&self, patience: Duration) -> Result<Status, Error> {
        let status = self.link.serve(Request::Sync, patience).await?;
        self.payments().offer_queued().await?;
        Ok(status)
    }

    /// Catches up, and then listens to the peers' mempools for `length` from when they may be asked,
    /// or longer while a large one keeps arriving.
    pub async fn listen(&self, length: Duration, patience: Duration) -> Result<(), Error> {
        let delay = self.link.serve(Request::Mempool, patience).await?.mempool_delay();
        let length = length.saturating_add(delay);
        tracing::info!("listening {length:?} for unconfirmed transactions");
        tokio::time::sleep(length).await;
        let mut statuses = self.link.statuses();
        if statuses.borrow().mempool_backlog {
            tracing::info!("listening on while a large mempool keeps arriving");
        }
        while statuses.borrow_and_update().mempool_backlog {
            link::next_status(&mut statuses).await?;
        }
        Ok(())
    }

    /// Sends every watch back to `since`, or else to its birthday. With `reset`, the chain is
    /// forgotten first. The next node scans again.
    pub async fn rescan(&self, since: Option<Birthday>, reset: bool) -> Result<(), Error> {
        self.with_store(move |store| {
            store.rescan(since)?;
            reset.then(|| Request::Reset.submit(store)).transpose().map(drop)
        })
        .await
    }

    // Queries

    /// The state of the node that runs or ran last, and what else needs attention.
    pub async fn status(&self) -> Result<StatusReport, Error> {
        let link = Arc::clone(&self.link);
        self.with_store(move |store| StatusReport::read(store, link.status(store)?)).await
    }

    /// The balance of `selection`.
    pub async fn balance(&self, selection: Selection) -> Result<BalanceReport, Error> {
        let link = Arc::clone(&self.link);
        self.with_store(move |store| BalanceReport::read(store, &selection, &link.status(store)?))
            .await
    }

    /// What all watches held over time, in up to `most` points, oldest first.
    pub async fn balance_history(&self, most: u32) -> Result<Vec<BalancePoint>, Error> {
        self.with_store(move |store| store.balance_history(most)).await
    }

    /// The unspent outputs of `selection`, oldest first.
    pub async fn coins(
        &self,
        selection: Selection,
        page: Page<OutPoint>,
    ) -> Result<Vec<Coin>, Error> {
        self.with_store(move |store| {
            Ok::<_, Error>(store.page_of_coins(&selection.scope(store)?, page)?)
        })
        .await
    }

    /// The transactions of `selection`, newest first.
    pub async fn history(
        &self,
        selection: Selection,
        page: Page,
    ) -> Result<Vec<HistoryEntry>, Error> {
        self.with_store(move |store| Ok::<_, Error>(store.history(&selection.scope(store)?, page)?))
            .await
    }

    /// Lends `read` those of `period` one by one, on another thread, so that any number takes little
    /// memory. They are all from one state of the wallet.
    pub async fn read_history<T: Send + 'static>(
        &self,
        selection: Selection,
        period: Period,
        page: Page,
        read: impl FnOnce(Entries<'_>) -> T + Send + 'static,
    ) -> Result<T, Error> {
        self.with_store(move |store| {
            Ok::<_, Error>(store.read_history(&selection.scope(store)?, period, page, read)?)
        })
        .await
    }

    /// One transaction in full, with the amounts of `selection`.
    pub async fn transaction(&self, selection: Selection, id: TxRef) -> Result<TxDetails, Error> {
        self.with_store(move |store| selection.transaction(store, &id)).await
    }

    /// The ids that these stand for. A whole id stands for itself, known or not.
    pub async fn find_txids(&self, ids: Vec<TxRef>) -> Result<Vec<Txid>, Error> {
        self.with_store(move |store| ids.iter().map(|id| store.find_txid(id)).collect()).await
    }

    /// The same for one.
    pub async fn find_txid(&self, id: TxRef) -> Result<Txid, Error> {
        self.with_store(move |store| store.find_txid(&id)).await
    }

    /// The same for coins.
    pub async fn find_coins(&self, coins: Vec<CoinRef>) -> Result<Vec<OutPoint>, Error> {
        self.with_store(move |store| coins.iter().map(|coin| store.find_coin(coin)).collect()).await
    }

    /// The addresses of `selection` that were handed out or paid.
    pub async fn addresses(
        &self,
        selection: Selection,
        page: Page<Address>,
    ) -> Result<Vec<AddressReport>, Error> {
        self.with_store(move |store| {
            Ok::<_, Error>(store.addresses(&selection.scope(store)?, &page)?)
        })
        .await
    }

    /// What a watched address has received and holds.
    pub async fn address(&self, address: Address) -> Result<AddressReport, Error> {
        self.with_store(move |store| store.address(&address)).await
    }

    /// The Merkle proof of a confirmed transaction.
    pub async fn proof(&self, txid: Txid) -> Result<MerkleBlock, Error> {
        self.with_store(move |store| store.proof(txid)).await?.ok_or(Error::NotConfirmed(txid))
    }

    /// Checks a proof in `gettxoutproof` format against our headers.
    pub async fn verify_proof(&self, proof: MerkleBlock) -> Result<VerifiedProof, Error> {
        let directory = self.link.directory.clone();
        self.with_store(move |store| inspect::verify_proof(&directory, store, &proof)).await
    }

    /// A reader of the best chain's headers.
    pub fn headers(&self) -> HeaderReader {
        HeaderReader::new(Arc::clone(&self.link), self.params.clone())
    }

    /// The Bloom filter that peers would be given at `rate`.
    pub async fn filter(&self, rate: FalsePositiveRate) -> Result<FilterInfo, Error> {
        let directory = self.link.directory.clone();
        self.with_store(move |store| FilterInfo::read(&directory, store, rate)).await
    }

    /// The events with ids above `after`: first the stored ones, then new ones as they are committed.
    pub fn events(&self, after: u64) -> EventStream {
        EventStream::new(Arc::clone(&self.link), after)
    }

    /// Fails if events that are yet to come could have ids below `after`.
    pub async fn check_event_id(&self, after: u64) -> Result<(), Error> {
        let can_resume = self.with_store(move |store| store.can_resume_after(after)).await?;
        can_resume.then_some(()).ok_or(Error::EventIdAhead)
    }

    // Labels

    /// Labels an address, a transaction or a coin. Empty text removes the label.
    pub async fn label(&self, reference: Reference, text: String) -> Result<LabelRecord, Error> {
        self.with_store(move |store| Labels::new(store).set(&reference, &text)).await
    }

    /// Keeps new payments from spending these coins, or lets them again.
    pub async fn set_frozen(
        &self,
        coins: Vec<CoinRef>,
        is_frozen: bool,
    ) -> Result<Vec<LabelRecord>, Error> {
        self.with_store(move |store| Labels::new(store).set_frozen(&coins, is_frozen)).await
    }

    /// The labels and freezes, as the records of a BIP329 file; see [`Labels::page`].
    pub async fn export_labels(&self, page: Page<Subject>) -> Result<Vec<LabelRecord>, Error> {
        self.with_store(move |store| Labels::new(store).page(&page)).await
    }

    /// Stores the records from [`parse_labels`](bloomlight_wallet::input::parse_labels), all or none.
    pub async fn import_labels(&self, records: Vec<LabelRecord>) -> Result<Imported, Error> {
        self.with_store(move |store| Labels::new(store).import(&records)).await
    }

    // Watching and receiving

    /// Every watch.
    pub async fn watches(&self) -> Result<Vec<Watch>, Error> {
        self.with_store(Store::watches).await
    }

    /// The watches with these ids, labels or targets.
    pub async fn find_watches(&self, names: Vec<String>) -> Result<Vec<WatchId>, Error> {
        self.with_store(move |store| watches::named(store, &names)).await
    }

    /// Stores watches, all or none, and starts scanning for them.
    pub async fn add_watches(
        &self,
        watches: Vec<NewWatch>,
        options: AddOptions,
    ) -> Result<Vec<AddedWatch>, Error> {
        self.with_store(move |store| watches::add(store, &watches, &options)).await
    }

    /// Removes the watch with this id, label or target. Its events and keys stay.
    pub async fn remove_watch(&self, name: String) -> Result<Watch, Error> {
        self.with_store(move |store| watches::remove(store, &name)).await
    }

    /// Keeps a newly generated `seed` under `passphrase`, and watches its account of `kind`.
    pub fn create_wallet(
        &self,
        seed: &Seed,
        passphrase: &str,
        kind: AccountKind,
    ) -> Result<(), Error> {
        let file = SeedFile::in_directory(self.directory());
        self.link.stores.run_here(|store| {
            spend::create_wallet(store, &file, seed, passphrase, kind, unix_time()).map(drop)
        })
    }

    /// Keeps a used `seed` under `passphrase`, and watches its accounts from `since`. Returns them,
    /// that of `kind` first.
    pub fn restore_wallet(
        &self,
        seed: &Seed,
        passphrase: &str,
        kind: AccountKind,
        since: Birthday,
    ) -> Result<Vec<Watch>, Error> {
        let file = SeedFile::in_directory(self.directory());
        self.link.stores.run_here(|store| {
            spend::restore_wallet(store, &file, seed, passphrase, kind, since, unix_time())?;
            let accounts = store.accounts()?.into_iter().map(|account| store.watch(account));
            Ok::<_, Error>(accounts.collect::<Result<_, _>>()?)
        })
    }

    /// Hands out an address that was never used.
    pub async fn receive(&self, request: AddressRequest) -> Result<NewAddress, Error> {
        self.with_store(|store| NewAddress::hand_out(store, request)).await
    }

    /// Waits until `order` has been paid. Fails with [`Error::Stopped`] if the node stops first.
    pub async fn wait_for(&self, order: Order) -> Result<Paid, Error> {
        self.follow_order(order, |_| ()).await?.await
    }

    /// Begins such a wait, and returns the rest of it, which tells `on_news` how the order fares.
    ///
    /// A wait that begins before the node dials also counts what is mined while the headers come.
    pub async fn follow_order(
        &self,
        order: Order,
        mut on_news: impl FnMut(&News),
    ) -> Result<impl Future<Output = Result<Paid, Error>>, Error> {
        let waiter = self.with_store(|store| Waiter::start(store, order)).await?;
        Ok(self.link.poll(waiter, Waiter::look, move |news| {
            on_news(&news);
            news.paid
        }))
    }

    /// Waits until a transaction of the watches has so many confirmations, or with zero until the
    /// network has it. Fails with [`Error::Replaced`] once a block rules it out.
    pub async fn wait_for_transaction(
        &self,
        id: TxRef,
        confirmations: u32,
    ) -> Result<TxDetails, Error> {
        let start = move |store: &Store| Confirmation::start(store, id, confirmations);
        self.link.poll(self.with_store(start).await?, Confirmation::look, Some).await
    }

    // Invoices

    /// The one watch with this id, label or target, if one is named, for [`InvoiceRequest::watch`].
    pub async fn find_watch(&self, name: Option<String>) -> Result<Option<WatchId>, Error> {
        let Some(name) = name else { return Ok(None) };
        self.with_store(move |store| store.find_watch(&name).map(Some)).await
    }

    /// Makes an invoice with a fresh address, or returns the one that its order already has.
    /// That and each later change is an [event](Self::events).
    pub async fn create_invoice(&self, request: InvoiceRequest) -> Result<Invoice, Error> {
        self.with_store(move |store| store.create_invoice(&request, unix_time())).await
    }

    /// After a restore, takes back the invoices in `log`, and the times at which their payments arrived.
    pub async fn import_invoices(&self, log: InvoiceLog) -> Result<InvoiceImport, Error> {
        self.with_store(move |store| store.import_invoices(log, unix_time())).await
    }

    /// The invoice with this id, order or checkout token.
    pub async fn invoice(&self, key: InvoiceKey) -> Result<Invoice, Error> {
        self.with_store(move |store| store.invoice(&key)).await
    }

    /// Invoices, newest first.
    pub async fn invoices(&self, page: InvoicePage) -> Result<Vec<Invoice>, Error> {
        self.with_store(move |store| store.invoices(&page)).await
    }

    // Paying

    /// Catches up, and plans `payment`. With [`Fee::LEAST`](bloomlight_wallet::spend::Fee::LEAST), the rate is estimated.
    pub async fn prepare(&self, payment: Payment) -> Result<Prepared, Error> {
        self.payments().prepare(payment, Patience::default()).await
    }

    /// Signs and stores exactly what was prepared, and waits a minute for the network to take it.
    ///
    /// A payment that is still [queued](Verdict::Queued) goes on being offered: do not send it again.
    /// If this future is dropped, the payment may be stored all the same; `history` then shows it.
    pub async fn submit(&self, prepared: &Prepared, seed: Arc<Seed>) -> Result<Submitted, Error> {
        let payments = self.payments();
        let txid = payments.sign(prepared, seed, Patience::default()).await?.txid;
        let submitted = payments.await_verdict(txid, Patience::default().timeout).await;
        if let Verdict::Accepted { .. } = submitted.verdict {
            payments.acknowledge(txid).await;
        }
        Ok(submitted)
    }

    /// Catches up, and estimates a fee rate if there is a basis for one. Fails as [`Self::sync`] does.
    pub async fn estimate_fee(&self, patience: Duration) -> Result<Option<FeeEstimate>, Error> {
        Ok(self.link.serve(Request::Fees, patience).await?.fee_estimate)
    }

    /// Has this process's node offer another wallet's transaction, until the network has it or for
    /// `timeout`. It is stored only once the network has it, and is never offered again.
    pub async fn pass_on(&self, signed: Transaction, timeout: Duration) -> Result<Txid, Error> {
        foreign::pass_on(&self.link, signed, timeout).await
    }

    /// The steps of a payment one by one, and PSBTs, bumps and abandoning.
    pub fn payments(&self) -> Payments<'_> {
        Payments::new(&self.link)
    }

    /// Showing, combining and signing PSBTs.
    pub fn psbts(&self) -> Psbts<'_> {
        Psbts::new(&self.link)
    }
}
