//! Every decision of a node, without sockets or clocks.
//!
//! Tell the [`Machine`] what happened through its `handle_*` methods, call [`Machine::advance`],
//! and carry out what [`Machine::poll_action`] returns. Call `advance` again after further input,
//! or at the deadline that it gave. With the same seed, input and times it does the same things.
//!
//! Each job has a manager, which keeps what it knows about each peer to itself. The machine routes
//! messages to them, runs them in order, and hands each the values that it needs of the others.

mod broadcast;
mod dating;
mod dialer;
mod fault;
mod fees;
mod filters;
mod headers;
mod io;
mod pace;
mod peer;
mod peers;
mod relay;
mod report;
mod scanner;
mod tickets;
mod wait;

use std::net::SocketAddr;
use std::time::Duration;

use bitcoin::{FeeRate, Transaction, Txid};
use bloomlight_chain::Chain;
use bloomlight_p2p::{Incoming, PeerVersion};
use bloomlight_wallet::{Changes, ScannedScripts, Store, Syncer, TipChange};

use self::broadcast::Broadcast;
use self::dating::Dater;
use self::dialer::Dialer;
use self::fault::Fault;
use self::fees::Fees;
pub(crate) use self::filters::Filters;
use self::headers::{Headers, PeerChains, is_split_by_tie, lowest_held, read_blocks};
pub use self::io::{Action, Now, PeerId};
use self::peer::{Fence, Identity, Peer, Topic};
use self::peers::{Peers, PerPeer, Trust, lower_median};
use self::relay::Relay;
use self::report::Report;
use self::scanner::{Context, Scanner};
use self::tickets::Tickets;
use self::wait::SyncCheck;
pub use crate::address_book::AddressBook;
use crate::requests::Requests;
use crate::{Config, Error, MEMPOOL_WAIT, Request, Status, WaitReason};

/// How often an idle machine looks at the store and its timers.
const IDLE_TICK: Duration = Duration::from_millis(200);
/// The same while blocks are being scanned.
const BUSY_TICK: Duration = Duration::from_millis(20);

/// The state of a node: its peers, its header chain and its ledger.
pub struct Machine {
    config: Config,
    chain: Chain,
    syncer: Syncer,
    peers: Peers,
    dialer: Dialer,
    headers: Headers,
    filters: Filters,
    scanner: Scanner,
    relay: Relay,
    broadcast: Broadcast,
    fees: Fees,
    dater: Dater,
    tickets: Tickets,
    /// Whether the file that we hold open is no longer the data directory's.
    is_store_gone: bool,
    is_synced: bool,
    mempool_read: ScannedScripts,
    /// When the peers began to relay to us, in Unix seconds, or zero once they have shown what came before.
    hears_since: Option<u64>,
    /// When we asked for headers in order to expire invoices, in Unix seconds.
    expiry_asked_at: Option<u64>,
    /// Counts the times that a slow block or a fee estimate has come a step further.
    steps: u64,
    /// When we were last synced or at work, rather than waiting on others.
    last_worked: Duration,
    store_check_due: Duration,
    /// When we asked to be called again.
    deadline: Duration,
}

impl Machine {
    /// Makes a machine that owns `store` and `chain`, and draws its randomness from `seed`.
    pub fn new(
        config: Config,
        store: Store,
        chain: Chain,
        seed: u64,
        now: Now,
    ) -> Result<Self, Error> {
        Ok(Self {
            peers: Peers::default(),
            dialer: Dialer::new(&config, chain.params(), seed),
            headers: Headers::new(&config, &chain),
            filters: Filters::new(&store, config.false_positive_rate)?,
            scanner: Scanner::new(config.scan),
            relay: Relay::new(&config),
            broadcast: Broadcast::default(),
            fees: Fees::new(chain.params()),
            dater: Dater::new(&store, now)?,
            tickets: Tickets::default(),
            syncer: Syncer::new(store, config.confirmations)?,
            is_store_gone: false,
            is_synced: false,
            mempool_read: ScannedScripts::default(),
            hears_since: None,
            expiry_asked_at: None,
            steps: 0,
            last_worked: now.uptime,
            store_check_due: now.uptime,
            deadline: now.uptime,
            config,
            chain,
        })
    }

    /// Lowers the elements that one filter holds, so that a simulation can exercise several with few.
    #[doc(hidden)]
    pub fn set_filter_capacity(&mut self, elements: usize) {
        self.filters.set_capacity(elements);
    }

    /// The machine's connection to the store. After writing, call [`Self::handle_store_change`].
    pub fn store(&self) -> &Store {
        self.syncer.store()
    }

    /// Gives up the store and the chain, as a crash would leave them.
    pub fn into_parts(self) -> (Store, Chain) {
        (self.syncer.into_store(), self.chain)
    }

    /// The id of the newest committed event.
    pub fn last_event_id(&self) -> u64 {
        self.syncer.last_event_id()
    }

    /// The strangers known and banned.
    pub fn address_book(&self) -> &AddressBook {
        self.dialer.discovery().book()
    }

    /// Starts from an address book that was stored earlier.
    pub fn restore_address_book(&mut self, book: AddressBook) {
        *self.dialer.discovery_mut().book_mut() = book;
    }

    /// A dial has completed its handshake.
    pub fn handle_connected(&mut self, id: PeerId, version: PeerVersion, now: Now) {
        if let Some(peer) = self.dialer.connected(id, version, now) {
            self.peers.insert(peer);
        }
    }

    /// A dial failed, or a connection ended.
    pub fn handle_closed(&mut self, id: PeerId, error: bloomlight_p2p::Error, now: Now) {
        let is_refusal =
            error == bloomlight_p2p::Error::Closed && !self.scanner.has_blocks_from(id);
        match self.peers.get_mut(id) {
            Some(peer)
                if is_refusal && (peer.owes(Topic::Blocks) || peer.owes(Topic::Signature)) =>
            {
                peer.dismiss(Fault::HangsUpOnBlocks);
            }
            Some(peer) => peer.dismiss(Fault::Connection(error)),
            None => self.dialer.dial_failed(id, Fault::Connection(error), now),
        }
    }

    /// A peer has stopped reading what we send.
    pub fn handle_congested(&mut self, id: PeerId) {
        self.peers.dismiss(id, Fault::Stalled);
    }

    /// A DNS seed has answered, with no addresses if it failed.
    pub fn handle_resolved(&mut self, name: &str, addresses: &[SocketAddr]) {
        self.dialer.discovery_mut().resolved(name, addresses);
    }

    /// The store may have been changed by somebody else.
    pub fn handle_store_change(&mut self) {
        self.syncer.expect_change();
    }

    /// A client wants the header at `height`, which may lie in a stretch that no scan has needed.
    pub fn handle_header_wanted(&mut self, height: u32, now: Now) -> Result<(), Error> {
        if self.chain.header_at(height)?.is_none() {
            self.headers.want(height, &self.chain);
        }
        // Reading may have shown the file to be damaged.
        self.check_tip(now)
    }

    /// Another wallet's transaction is to be offered until the uptime `deadline`.
    pub fn handle_foreign(
        &mut self,
        signed: Transaction,
        rate: Option<FeeRate>,
        deadline: Duration,
    ) {
        self.broadcast.pass_on(signed, rate, deadline);
    }

    /// A transaction of [`Self::handle_foreign`] that is no longer offered, and whether the network took it.
    pub fn poll_verdict(&mut self) -> Option<(Txid, bool)> {
        self.broadcast.poll_verdict()
    }

    /// So many `bytes` of the next message have arrived, and it is not complete yet.
    pub fn handle_unfinished(&mut self, id: PeerId, bytes: usize, now: Now) {
        let Some(peer) = self.peers.get_mut(id) else { return };
        // Only a block is worth a caller's wait. A peer can bring about other requests without end.
        let is_awaited = peer.is_answering(Topic::Blocks)
            || peer.is_answering(Topic::Signature)
            || peer.is_answering(Topic::FeeBlocks) && self.fees.is_busy();
        self.steps += u64::from(peer.note_unfinished(bytes, now) && is_awaited);
    }

    /// A message arrived at `now`.
    pub fn handle_message(&mut self, id: PeerId, message: Incoming, now: Now) -> Result<(), Error> {
        let Self { syncer, peers, headers, filters, scanner, relay, .. } = self;
        if let Incoming::Addresses(gossip) = message {
            self.dialer.discovery_mut().gossip(id, gossip);
            return Ok(());
        }
        let Some(peer) = peers.get_mut(id).filter(|peer| peer.fault().is_none()) else {
            return Ok(());
        };
        let watch_set = syncer.watch_set_mut();
        match message {
            Incoming::FilteredBlock(block) if peer.is_answering(Topic::FeeBlocks) => {
                self.steps += u64::from(self.fees.receive(peer, block, now));
            }
            Incoming::FilteredBlock(block) if peer.is_answering(Topic::Signature) => {
                headers.receive_signature(peer, block, &mut self.chain, now)?;
                self.check_tip(now)?;
            }
            Incoming::FilteredBlock(block) => {
                scanner.receive_filtered(peer, block, filters, watch_set, now)?;
            }
            // A fee estimate and a signature need only the coinbase.
            Incoming::Block(block)
                if peer.is_answering(Topic::FeeBlocks) || peer.is_answering(Topic::Signature) =>
            {
                match block.filter_coinbase() {
                    Ok(block) => self.handle_message(id, Incoming::FilteredBlock(block), now)?,
                    Err(error) => peer.dismiss(Fault::Connection(error)),
                }
            }
            Incoming::Block(block) => {
                scanner.receive_whole(peer, block, filters, watch_set, now)?;
            }
            Incoming::Filter(filter) => {
                scanner.receive_cfilter(peer, filter, filters, watch_set, now);
            }
            Incoming::FilterHeaders(headers) => scanner.receive_cfheaders(peer, headers, now),
            Incoming::Headers(received) => {
                headers.receive(peer, &received, &mut self.chain, now)?;
                self.check_tip(now)?;
            }
            Incoming::Inventory { blocks, transactions } => {
                if !blocks.is_empty() {
                    headers.ask(id);
                }
                relay.announced(peer, transactions, filters.is_split(), now);
            }
            Incoming::Transaction(transaction) => {
                let txid = transaction.compute_txid();
                self.broadcast.echoed(id, txid);
                if peer.note_transaction(txid, now) {
                    relay.note_sent(peer, txid, now);
                }
                if relay.wants(txid, &transaction) {
                    filters.note_relay(id, &transaction);
                    relay.receive(id, txid, transaction, filters.is_split());
                }
            }
            Incoming::GetTransactions(txids) => self.broadcast.requested(id, &txids),
            Incoming::Pong(nonce) => {
                while let Some(fence) = peer.pass_fence(nonce, now) {
                    match fence.topic {
                        Topic::Headers | Topic::Stretch => headers.complete(id, fence.topic, now),
                        Topic::Blocks | Topic::CompactFilters => {
                            // A peer that passes over blocks may have left their branch.
                            if !scanner.complete(peer, &fence, filters, now) {
                                headers.ask(id);
                            }
                        }
                        Topic::Poll => relay.note_denied(peer, &fence.missing, syncer),
                        Topic::Nothing
                        | Topic::Signature
                        | Topic::Transactions
                        | Topic::Probe
                        | Topic::FeeBlocks => {}
                    }
                }
            }
            Incoming::Ping(nonce) => peer.answer_ping(nonce),
            Incoming::FeeFilter(rate) => peer.set_fee_filter(rate),
            // The fence after each request tells what did not come.
            Incoming::NotFound(_) | Incoming::Addresses(_) | Incoming::Ignored => {}
        }
        Ok(())
    }

    /// The next thing for the driver to do.
    pub fn poll_action(&mut self) -> Option<Action> {
        let send =
            |peer: &mut Peer| Some(Action::Send { peer: peer.id, messages: peer.take_outbox()? });
        self.dialer.poll_action().or_else(|| self.peers.iter_mut().find_map(send))
    }

    /// Acts on everything handled so far, and returns the uptime at which to be called again.
    pub fn advance(&mut self, now: Now) -> Result<Duration, Error> {
        let absence = now.uptime.saturating_sub(self.deadline);
        self.peers.iter_mut().for_each(|peer| peer.excuse(absence, now));
        self.drop_dismissed(now);
        // A watch added just before a block must be dated with the height before it.
        let has_new_block = self.chain.tip().is_some_and(|tip| self.dater.is_next(tip));
        if has_new_block || self.syncer.expects_change() || now.uptime >= self.store_check_due {
            self.store_check_due = now.uptime + IDLE_TICK;
            self.follow_store(now)?;
        }
        let peer_chains = self.peer_chains();
        self.dialer.plan(&mut self.peers, &peer_chains, self.scanner.poor_peers(), now);
        self.follow_headers(now)?;

        self.filters.follow(self.syncer.watch_set_mut());
        let is_commit_due = self.syncer.is_on_chain() && self.scan(now)?;
        // Requests leave before a commit, so that the peers work meanwhile.
        if is_commit_due && !self.peers.iter().any(Peer::has_unsent_request) {
            self.commit(now)?;
        }
        self.follow_mempool(now)?;
        if self.headers.has_ended() && self.fees.is_busy() {
            let peer_chains = self.peer_chains();
            let Self { fees, peers, filters, chain, .. } = self;
            fees.plan(peers, &peer_chains, filters, chain, now)?;
        }
        self.check_synced(now)?;
        self.drop_dismissed(now);

        let is_starting =
            !self.headers.has_ended() && self.peers.iter().any(|peer| peer.trust == Trust::Trusted);
        let tick = if is_starting || self.scanner.is_busy() { BUSY_TICK } else { IDLE_TICK };
        self.deadline = now.uptime + if is_commit_due { Duration::ZERO } else { tick };
        Ok(self.deadline)
    }

    /// Commits what has been scanned, as before stopping.
    pub fn finish(&mut self, now: Now) -> Result<(), Error> {
        if self.syncer.is_on_chain() && self.scanner.has_progress() {
            self.commit(now)?;
        }
        Ok(())
    }

    /// Discards whatever the wallet's `changes` have outdated. Every such decision is made here.
    fn apply(&mut self, changes: Changes, now: Now) -> Result<(), Error> {
        let Changes {
            is_rebuilt,
            is_widened,
            is_tip_lost,
            is_commit_refused,
            reorged_above,
            needs_refresh,
            merged,
            starts_beyond_tip,
        } = changes;
        let end = self.chain.tip().map_or(0, |tip| tip.height);
        for first in starts_beyond_tip {
            tracing::warn!(
                "a watch starts at block {first}, but the chain ends at {end}, so no block so far is \
                 scanned for it; if that height was a mistake, rescan from the right one"
            );
        }
        if let Some(height) = reorged_above {
            tracing::info!("the chain was reorganised above height {height}");
        }
        if is_rebuilt {
            self.filters.clear();
            self.mempool_read = ScannedScripts::default();
        }
        if is_rebuilt || is_tip_lost || is_commit_refused || reorged_above.is_some() {
            self.scanner.forget_progress();
        }
        merged.iter().for_each(|merge| self.scanner.note_merge(merge));
        // The mempool may spend coins that a finished history has brought to light.
        let tip = self.headers.target_height(&self.peers, &self.chain);
        let has_history_ended = merged.iter().any(|it| it.from.progress.height() == Some(tip));
        if is_rebuilt || is_widened || reorged_above.is_some() || has_history_ended {
            self.relay.examine_again();
        }
        if needs_refresh {
            self.follow_store(now)?;
        }
        Ok(())
    }

    fn drop_dismissed(&mut self, now: Now) {
        self.peers.iter_mut().for_each(|peer| peer.check_stall(now));
        while let Some((peer, fault)) = self.peers.take_dismissed() {
            let sent_blocks = self.scanner.has_blocks_from(peer.id);
            self.headers.peer_left(peer.id);
            self.filters.peer_left(peer.id);
            self.scanner.peer_left(peer.id, fault.is_lie());
            self.relay.peer_left(peer.id);
            self.dialer.disconnect(&peer, fault, sent_blocks, now);
        }
    }

    /// Picks up the watches, transactions and requests that others have stored.
    fn follow_store(&mut self, now: Now) -> Result<(), Error> {
        self.is_store_gone = !self.syncer.store().is_in_place();
        if !self.syncer.has_changed()? {
            return Ok(());
        }
        self.finish(now)?;
        let (requests, changes) = self.syncer.refresh(|store| {
            self.dater.refresh(store)?;
            Requests::read(store)
        })?;
        self.apply(changes, now)?;
        for request in self.tickets.update(requests, now) {
            match request {
                Request::Reset => {
                    self.chain.clear()?;
                    self.headers.start_over();
                    let changes = self.syncer.note_tip_change(TipChange::Reset);
                    self.apply(changes, now)?;
                }
                Request::Mempool => self.relay.switch_on(),
                Request::Fees => self.fees.start(),
                Request::Sync => {
                    self.headers.ask_afresh();
                    self.dialer.hurry(now);
                    self.relay.request_poll();
                }
            }
        }
        Ok(())
    }

    /// Asks for headers, and ties the ledger to those that can be believed.
    fn follow_headers(&mut self, now: Now) -> Result<(), Error> {
        let needed = self.syncer.headers_needed(&mut self.chain)?;
        let dialling_since = self.dialer.dialling_since();
        let Self { headers, peers, chain, filters, .. } = self;
        headers.plan(peers, chain, filters, needed, dialling_since, now)?;
        self.check_tip(now)?;
        let (is_informed, has_ended) = (self.is_informed(), self.headers.has_ended());
        let tip = self.chain.tip().filter(|_| has_ended);
        if let Some(datings) = self.dater.take_datings(is_informed.then_some(&self.peers), tip, now)
        {
            self.syncer.date_watches(&datings, now.unix)?;
        }
        if !is_informed {
            return Ok(());
        }
        let done = Requests { reset: self.tickets.requests().reset, ..Requests::default() };
        let changes = self.syncer.follow_chain(&mut self.chain, has_ended, now.unix, |store| {
            Requests::close(store, done)
        })?;
        self.apply(changes, now)
    }

    /// Tells the wallet if our former tip has left the chain.
    fn check_tip(&mut self, now: Now) -> Result<(), Error> {
        let Some(change) = self.headers.take_tip_change(&mut self.chain)? else { return Ok(()) };
        let changes = self.syncer.note_tip_change(change);
        self.apply(changes, now)
    }

    /// Takes in the answers so far and asks for more. Returns whether a commit is due.
    fn scan(&mut self, now: Now) -> Result<bool, Error> {
        let end = self.headers.target_height(&self.peers, &self.chain).saturating_add(1);
        let peer_chains = self.peer_chains();
        let floor = lowest_held(&self.peers, &peer_chains);
        let merges = self.scanner.merges(self.syncer.scans(), end, floor);
        if !merges.is_empty() && self.is_informed() {
            let changes = self.syncer.merge(merges, now.unix)?;
            self.apply(changes, now)?;
        }
        let Self { chain, syncer, peers, headers, filters, scanner, .. } = self;
        let cx = &mut Context { chain, peer_chains, filters, watch_set: syncer.watch_set(), now };
        scanner.choose_scans(syncer.scans(), end, peers, cx);
        if headers.is_credible() {
            scanner.collect(peers, cx.filters);
        }
        // A whole block leaves nothing out, so one peer's copy is enough.
        if let Some(height) = scanner.awaited()
            && is_split_by_tie(height, peers, &cx.peer_chains)
        {
            scanner.fetch_whole(height);
        }
        scanner.plan(peers, cx)?;
        if !headers.is_credible() {
            return Ok(false);
        }
        let awaited = scanner.awaited();
        headers.set_aside_if_unserved(awaited, |it| scanner.fetch_whole(it), peers, chain, now)?;

        let has_ended = headers.has_ended();
        if has_ended && syncer.is_on_chain() {
            let floor =
                self.lowest_held().filter(|_| self.dialer.has_tried_enough(&self.peers, now));
            let changes = self.syncer.go_live(
                self.relay.is_on(),
                floor,
                &mut self.chain,
                now.uptime,
                now.unix,
            )?;
            let have_scans_changed = changes.needs_refresh;
            self.apply(changes, now)?;
            if have_scans_changed {
                return Ok(false);
            }
        }
        let is_tip_new = has_ended && self.syncer.is_behind(&self.chain);
        Ok(self.scanner.is_commit_due(has_ended, now) || is_tip_new && !self.scanner.is_busy())
    }

    fn commit(&mut self, now: Now) -> Result<(), Error> {
        let batches = self.scanner.take_batches();
        let matches: usize = batches.iter().map(|batch| batch.matches.len()).sum();
        tracing::trace!(matches, "committing");
        let changes = self.syncer.commit(batches, &mut self.chain, now.unix)?;
        if !changes.is_commit_refused {
            self.scanner.note_commit(now);
        }
        self.apply(changes, now)
    }

    /// Everything that concerns unconfirmed transactions: those of others, and our own.
    fn follow_mempool(&mut self, now: Now) -> Result<(), Error> {
        let is_at_tip = self.headers.has_ended() && self.syncer.is_at_tip(&self.chain);
        if is_at_tip {
            for id in self.peers.ids() {
                let Some(peer) = self.peers.get(id) else { continue };
                if let Some((outcome, changes)) = self.relay.record(peer, &mut self.syncer, now)? {
                    self.apply(changes, now)?;
                    self.relay.note_recorded(
                        id,
                        outcome,
                        &self.syncer,
                        self.filters.is_split(),
                        now,
                    );
                }
            }
            let unbroken_above = self.syncer.unbroken_above(self.lowest_held());
            self.relay.poll(&mut self.syncer, &mut self.peers, unbroken_above, now)?;
        }
        let Self { syncer, peers, filters, relay, broadcast, .. } = self;
        broadcast.advance(syncer, peers, is_at_tip, now)?;
        if broadcast.is_holding() && !relay.is_on() {
            relay.switch_on();
        }
        filters.follow(syncer.watch_set_mut());
        let mut has_asked = is_at_tip;
        if is_at_tip && relay.is_on() {
            let subscriptions = filters.subscribe(peers, self.scanner.is_busy());
            has_asked = subscriptions.is_empty() || subscriptions.iter().any(|it| it.is_active);
            relay.plan(subscriptions, filters.fingerprints(), peers, now);
            if !peers.is_empty()
                && broadcast.is_holding()
                && relay.is_known(peers, MEMPOOL_WAIT, now)
            {
                broadcast.release();
            }
        }
        self.note_mempools(has_asked, now)
    }

    /// Follows how much of the peers' mempools is known, if we have asked for them.
    fn note_mempools(&mut self, has_asked: bool, now: Now) -> Result<(), Error> {
        let Self { syncer, peers, relay, config, .. } = self;
        if peers.is_empty() {
            (self.mempool_read, self.hears_since) = (ScannedScripts::default(), None);
        }
        if peers.is_empty() || !has_asked {
            return Ok(());
        }
        let is_known = relay.is_known(peers, config.mempool_wait, now);
        let since = self.hears_since.get_or_insert(now.unix);
        // Each new script has them listed again, so only the first silence is waited out.
        let waited = Duration::from_secs(now.unix.saturating_sub(*since));
        if is_known || waited > config.mempool_wait && relay.has_fetched(peers, waited, now) {
            *since = 0;
        }
        if is_known {
            self.mempool_read.follow(syncer)?;
            // A node that has just started may still be loading its mempool.
            if relay.has_listened_for(config.drop_after, peers, now) {
                syncer.forget_logged_payments(&self.mempool_read, now.unix)?;
            }
        }
        Ok(())
    }

    /// Decides whether we are synced, and whether that answers the open requests.
    fn check_synced(&mut self, now: Now) -> Result<(), Error> {
        let check = self.sync_check(now);
        let (wait, tip) = (check.wait(), check.agreed_tip());
        if wait.is_none() && !self.is_synced && !self.syncer.store().has_synced_here()? {
            self.syncer.note_synced()?;
        }
        self.is_synced = wait.is_none();
        if wait.is_none_or(WaitReason::is_work) {
            self.last_worked = now.uptime;
        }
        let Some(tip) = tip.filter(|_| self.headers.is_fresh(&self.peers)) else { return Ok(()) };
        self.tickets.note_headers(tip.height, &self.peers);
        if self.syncer.is_at_tip(&self.chain) {
            // An order whose payment waits in a mempool must not be told as unpaid.
            if let Some(asked_at) = self.expiry_asked_at.take_if(|_| self.hears_since == Some(0)) {
                self.syncer.expire_invoices(asked_at, now.unix)?;
            } else if self.expiry_asked_at.is_none()
                && self.syncer.has_overdue_invoices(now.unix)?
            {
                // We may have slept through the block that pays one.
                self.expiry_asked_at = Some(now.unix);
                self.headers.ask_afresh();
                return Ok(());
            }
        }
        if !self.syncer.is_at_tip(&self.chain) || !self.relay.is_polled() {
            return Ok(());
        }
        self.tickets.note_at_tip();
        let requests = self.tickets.requests();
        let is_mempool_done = requests.mempool.is_none() || self.relay.is_quiet(&self.peers, now);
        if self.is_synced && is_mempool_done && !self.fees.is_busy() && self.tickets.serve() {
            Requests::close(self.syncer.store(), requests)?;
        }
        Ok(())
    }

    fn peer_chains(&self) -> PeerChains {
        self.headers.peer_chains(&self.peers, &self.chain)
    }

    fn lowest_held(&self) -> Option<u32> {
        lowest_held(&self.peers, &self.peer_chains())
    }

    /// Whether there are peers, and what they have said of the chain can be believed.
    fn is_informed(&self) -> bool {
        self.headers.is_credible() && !self.peers.is_empty()
    }

    fn sync_check(&self, now: Now) -> SyncCheck<'_> {
        let Self { chain, syncer, peers, headers, scanner, .. } = self;
        let (peer_chains, is_store_gone) = (self.peer_chains(), self.is_store_gone);
        SyncCheck { chain, syncer, peers, peer_chains, headers, scanner, is_store_gone, now }
    }

    /// Whether the ledger is complete up to the peers' tip, as of the last [`Self::advance`].
    pub fn is_synced(&self) -> bool {
        self.is_synced
    }

    /// Whether `known` is out of date in something that callers wait for.
    pub(crate) fn has_passed_milestone(&self, known: &Status) -> bool {
        self.is_synced != known.synced
            || self.mempool_read != known.mempool_read
            || self.tickets.milestones() != (known.served, known.at_tip, known.request_start)
    }

    /// The machine's state, for people and programs.
    pub fn status(&self, now: Now) -> Status {
        let Self { config, dialer, relay, fees, tickets, mempool_read, .. } = self;
        let Self { hears_since, is_synced, steps, last_worked, .. } = *self;
        let check = self.sync_check(now);
        Report {
            check,
            config,
            dialer,
            relay,
            fees,
            tickets,
            mempool_read,
            hears_since,
            is_synced,
            steps,
            last_worked,
        }
        .status()
    }
}
