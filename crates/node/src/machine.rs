//! Every decision of a node, without sockets or clocks.
//!
//! Tell the [`Machine`] what happened through its `handle_*` methods, call [`Machine::advance`],
//! and carry out what [`Machine::poll_action`] returns. Call `advance` again after further input,
//! or at the deadline that it gave. With the same seed, input and times it does the same things.

mod books;
mod broadcast;
mod connections;
mod fault;
mod fees;
mod filters;
mod headers;
mod mempool;
mod pace;
mod peer;
mod report;
mod scanner;

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::time::{Duration, SystemTime};

use bloomlight_chain::Chain;
use bloomlight_p2p::{Incoming, Outgoing, PeerAddress, PeerVersion};
use bloomlight_wallet::{Refresh, Store};

use self::books::Books;
use self::broadcast::Broadcast;
use self::connections::Connections;
use self::fault::Fault;
use self::fees::Fees;
pub(crate) use self::filters::Filters;
use self::headers::{Headers, Loss};
use self::mempool::Mempool;
pub use self::peer::PeerId;
use self::peer::{Awaited, Expect, Peer, Peers, Witness};
use self::report::Wait;
use self::scanner::Scanner;
pub use crate::address_book::AddressBook;
use crate::requests::Requests;
use crate::{Config, Error, Ticket};

/// How often an idle machine looks at the store and its timers.
const IDLE_TICK: Duration = Duration::from_millis(200);
/// The same while blocks are being scanned.
const BUSY_TICK: Duration = Duration::from_millis(20);

/// A moment, by two clocks.
#[derive(Clone, Copy, Debug, Default)]
pub struct Now {
    /// Monotonic time since any fixed start.
    pub uptime: Duration,
    /// The wall clock, in Unix seconds.
    pub unix: u64,
}

/// The wall clock, in Unix seconds.
pub fn unix_time() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_secs())
}

/// Something for the machine's driver to do.
#[derive(Debug, PartialEq)]
pub enum Action {
    /// Connect, and then call [`Machine::handle_connected`] or [`Machine::handle_closed`].
    Dial {
        /// The name of the new connection.
        peer: PeerId,
        /// Where to.
        address: PeerAddress,
    },
    /// Send messages, in order.
    Send {
        /// The connection.
        peer: PeerId,
        /// The messages.
        messages: Vec<Outgoing>,
    },
    /// Close a connection. Whatever it still delivers is ignored.
    Disconnect(PeerId),
    /// Look up a DNS seed, and then call [`Machine::handle_resolved`].
    Resolve {
        /// The name to look up.
        name: String,
        /// The network's port.
        port: u16,
    },
}

/// The state of a node: its peers, its header chain and its ledger.
pub struct Machine {
    config: Config,
    chain: Chain,
    books: Books,
    peers: Peers,
    connections: Connections,
    headers: Headers,
    scanner: Scanner,
    mempool: Mempool,
    broadcast: Broadcast,
    fees: Fees,
    actions: VecDeque<Action>,
    requests: Requests,
    served: Ticket,
    is_synced: bool,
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
            connections: Connections::new(&config, chain.params(), seed),
            headers: Headers::new(&config, &chain),
            scanner: Scanner::new(&config, Filters::new(&store, config.false_positive_rate)?),
            mempool: Mempool::new(&config),
            books: Books::new(store, config.confirmations, now)?,
            peers: Peers::default(),
            broadcast: Broadcast::default(),
            fees: Fees::new(chain.params()),
            actions: VecDeque::new(),
            requests: Requests::default(),
            served: Ticket::default(),
            is_synced: false,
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
        self.scanner.filters.capacity = elements;
    }

    /// The machine's connection to the store. After writing through it, call [`Self::handle_store_change`].
    pub fn store(&self) -> &Store {
        &self.books.store
    }

    /// Gives up the store and the chain, as a crash would leave them.
    pub fn into_parts(self) -> (Store, Chain) {
        (self.books.store, self.chain)
    }

    /// The id of the newest committed event.
    pub fn last_event_id(&self) -> u64 {
        self.books.last_event_id
    }

    /// The strangers known and banned.
    pub fn address_book(&self) -> &AddressBook {
        &self.connections.book
    }

    /// Starts from an address book that was stored earlier.
    pub fn restore_address_book(&mut self, book: AddressBook) {
        self.connections.book = book;
    }

    pub(crate) fn changed_address_book(&mut self) -> Option<&AddressBook> {
        std::mem::take(&mut self.connections.book.is_changed).then_some(&self.connections.book)
    }

    /// A dial has completed its handshake.
    pub fn handle_connected(&mut self, id: PeerId, version: PeerVersion, now: Now) {
        self.connections.connected(id, version, &mut self.peers, now, &mut self.actions);
    }

    /// A dial failed, or a connection ended.
    pub fn handle_closed(&mut self, id: PeerId, error: bloomlight_p2p::Error, now: Now) {
        match self.peers.get_mut(id) {
            Some(peer) => peer.dismiss(peer.explain_closing(error)),
            None => self.connections.dial_failed(id, Fault::Connection(error), now),
        }
    }

    /// A peer has stopped reading what we send.
    pub fn handle_congested(&mut self, id: PeerId) {
        if let Some(peer) = self.peers.get_mut(id) {
            peer.dismiss(Fault::Stalled);
        }
    }

    /// A DNS seed has answered, with no addresses if it failed.
    pub fn handle_resolved(&mut self, name: &str, addresses: &[SocketAddr]) {
        self.connections.resolved(name, addresses);
    }

    /// The store may have been changed by somebody else.
    pub fn handle_store_change(&mut self) {
        self.books.expect_change();
        self.store_check_due = Duration::ZERO;
    }

    /// A message arrived at `now`.
    pub fn handle_message(&mut self, id: PeerId, message: Incoming, now: Now) -> Result<(), Error> {
        if let Incoming::Addresses(gossip) = message {
            self.connections.gossip(id, gossip);
            return Ok(());
        }
        let Some(peer) = self.peers.get_mut(id).filter(|peer| peer.fault.is_none()) else {
            return Ok(());
        };
        let watch_set = &mut self.books.watch_set;
        match message {
            Incoming::FilteredBlock(block) => {
                self.scanner.filtered_block(id, block, &mut self.peers, watch_set, now)?;
            }
            Incoming::Block(block) if peer.expects_fee_block() => self.fees.block(peer, block, now),
            Incoming::Block(block) => {
                self.scanner.whole_block(id, block, &mut self.peers, watch_set, now)?;
            }
            Incoming::Filter(filter) => self.scanner.compact_filter(peer, filter, watch_set, now),
            Incoming::FilterHeaders(headers) => Scanner::filter_headers(peer, headers, now),
            Incoming::Headers(headers) => {
                self.headers.receive(peer, &headers, &mut self.chain, now)?;
                self.follow_chain()?;
            }
            Incoming::Inventory { blocks, transactions } => {
                peer.headers.is_wanted |= !blocks.is_empty();
                self.mempool.announced(peer, transactions);
            }
            Incoming::Transaction(transaction) => {
                let txid = transaction.compute_txid();
                self.broadcast.echoed(peer, txid);
                self.mempool.received(peer, txid, transaction, now);
            }
            Incoming::GetTransactions(txids) => self.broadcast.requested(peer, &txids),
            Incoming::Pong(nonce) => {
                while let Some(done) =
                    self.peers.get_mut(id).and_then(|peer| peer.pass_fence(nonce, now))
                {
                    self.complete(id, done, now);
                }
            }
            Incoming::Ping(nonce) => peer.pong = Some(nonce),
            Incoming::FeeFilter(rate) => peer.fee_filter = Some(rate),
            // The fence after each request tells what did not come.
            Incoming::NotFound(_) | Incoming::Addresses(_) | Incoming::Ignored => {}
        }
        Ok(())
    }

    /// The peer has sent all that it will for one request.
    fn complete(&mut self, id: PeerId, done: Awaited, now: Now) {
        let Some(peer) = self.peers.get_mut(id) else { return };
        match done.what {
            Expect::Nothing => peer.pace.observe_round_trip(now.uptime.saturating_sub(done.sent)),
            Expect::Headers { is_answered } => peer.headers.complete(is_answered, now),
            Expect::Stretch { is_answered } => peer.headers.complete_stretch(is_answered, now),
            Expect::Blocks(ask) => self.scanner.complete_blocks(peer, &ask, done.sent, now),
            Expect::Screening(ask) => {
                self.scanner.complete_screening(peer, *ask, &self.books.watch_set, done.sent, now);
            }
            Expect::Transactions(missing) => self.mempool.denied(peer, &missing, now),
            Expect::FeeBlocks(_) => {}
        }
    }

    /// Acts on everything handled so far, and returns the uptime at which to be called again.
    pub fn advance(&mut self, now: Now) -> Result<Duration, Error> {
        let absence = now.uptime.saturating_sub(self.deadline);
        self.peers.iter_mut().for_each(|peer| peer.excuse(absence, now));
        self.drop_faulty_peers(now);
        // A watch added just before a block must be stamped with the height before it.
        if now.uptime >= self.store_check_due
            || self.chain.tip().is_some_and(|tip| self.books.is_next(tip))
        {
            self.store_check_due = now.uptime + IDLE_TICK;
            self.follow_store(now)?;
        }
        self.connections.plan(&mut self.peers, now, &mut self.actions);

        let needed = self.books.headers_needed(&mut self.chain)?;
        self.headers.plan(&mut self.peers, &mut self.chain, needed, &self.connections, now)?;
        self.follow_chain()?;
        self.books.stamp_new_watches(&self.peers, &self.chain, &self.headers, now)?;
        let is_informed = self.headers.is_credible() && self.peers.iter().next().is_some();
        if is_informed && self.books.settle_on(&mut self.chain, self.headers.has_ended(), now)? {
            self.scanner.forget_progress();
            self.mempool.examine_again();
            self.follow_store(now)?;
        }

        self.scanner.follow_watch_set(&mut self.books.watch_set, &mut self.peers);
        let is_commit_due = self.books.is_anchored() && self.scan(now)?;
        // Requests leave before a commit, so that the peers work while the disk does.
        let is_commit_waiting = is_commit_due && self.peers.iter().any(Peer::has_unsent_request);
        if is_commit_due && !is_commit_waiting {
            self.commit(now)?;
        }
        self.follow_network(now)?;

        let wait = self.wait_reason(now);
        self.is_synced = wait.is_none();
        if wait.as_ref().is_none_or(Wait::is_work) {
            self.last_worked = now.uptime;
        }
        self.serve_requests(now)?;
        self.drop_faulty_peers(now);
        for peer in self.peers.iter_mut() {
            self.actions.extend(
                peer.take_outbox().map(|messages| Action::Send { peer: peer.id, messages }),
            );
        }
        let is_starting = !self.headers.has_ended()
            && self.peers.iter().any(|peer| peer.witness == Witness::Trusted);
        let pause = match (is_commit_due, is_starting || self.scanner.is_busy()) {
            (true, _) => Duration::ZERO,
            (false, true) => BUSY_TICK,
            (false, false) => IDLE_TICK,
        };
        self.deadline = now.uptime + pause;
        Ok(self.deadline)
    }

    /// The next thing for the driver to do.
    pub fn poll_action(&mut self) -> Option<Action> {
        self.actions.pop_front()
    }

    /// Commits what has been scanned, before stopping.
    pub fn finish(&mut self, now: Now) -> Result<(), Error> {
        if self.books.is_anchored() && self.scanner.has_progress() {
            self.commit(now)
        } else {
            Ok(())
        }
    }

    /// Lets go of what rested on a tip that has left the chain.
    fn follow_chain(&mut self) -> Result<(), Error> {
        if let Some(loss) = self.headers.take_loss(&mut self.chain)? {
            if loss == Loss::Forgotten {
                self.headers.start_over(&mut self.peers);
            }
            self.books.lose_anchor(loss);
            self.scanner.forget_progress();
        }
        Ok(())
    }

    /// Takes in the answers so far and asks for more. Returns whether a commit is due.
    fn scan(&mut self, now: Now) -> Result<bool, Error> {
        let is_credible = self.headers.is_credible();
        self.scanner.choose_cursors(&self.books.scans, &mut self.peers, &self.chain);
        if is_credible {
            self.scanner.collect(&mut self.peers);
        }
        self.scanner.plan(&mut self.peers, &mut self.chain, &self.books.watch_set, now)?;
        if let Some(bytes) = self.scanner.filters.take_growth() {
            self.books.write(now, |ledger| ledger.grow_filter(bytes))?;
        }
        if !is_credible {
            return Ok(false);
        }
        self.headers.set_aside_if_unserved(
            &mut self.scanner,
            &mut self.peers,
            &mut self.chain,
            now,
        )?;
        if self.headers.has_ended()
            && self.connections.has_tried_enough(&self.peers, now)
            && !self.scanner.has_progress()
            && self.books.post_lookout(&self.peers, &mut self.chain, now)?
        {
            self.follow_store(now)?;
            return Ok(false);
        }
        let is_tip_new = self.headers.has_ended() && self.books.is_behind(&self.chain);
        Ok(self.scanner.is_commit_due(self.headers.has_ended(), now)
            || is_tip_new && !self.scanner.is_busy())
    }

    fn commit(&mut self, now: Now) -> Result<(), Error> {
        let progress = self.scanner.take_progress(now);
        tracing::trace!(
            matches = progress.iter().map(|scan| scan.matches.len()).sum::<usize>(),
            "committing"
        );
        match self.books.commit(progress, &mut self.chain, now)? {
            books::Committed::Done => {}
            books::Committed::Merged => {
                self.scanner.forget_progress();
                self.mempool.examine_again();
            }
            books::Committed::Refused => {
                self.scanner.forget_progress();
                self.handle_store_change();
            }
        }
        Ok(())
    }

    /// Picks up the watches, transactions and requests that others have stored.
    fn follow_store(&mut self, now: Now) -> Result<(), Error> {
        if !self.books.has_changed()? {
            return Ok(());
        }
        if self.scanner.has_progress() && self.books.is_anchored() {
            self.commit(now)?;
        }
        let (refresh, requests) = self.books.refresh()?;
        if refresh == Refresh::Rebuilt {
            self.scanner.start_over(&mut self.peers);
            self.mempool.examine_again();
        }
        if requests.reset.is_some() && requests.reset != self.requests.reset {
            self.chain.clear()?;
            self.headers.start_over(&mut self.peers);
            self.books.reset(requests.reset);
            self.scanner.forget_progress();
        }
        if requests.mempool.is_some() && requests.mempool != self.requests.mempool {
            self.mempool.switch_on();
        }
        if requests.fees.is_some() && requests.fees != self.requests.fees {
            self.fees.start();
        }
        if requests.newest != self.requests.newest {
            self.peers.iter_mut().for_each(|peer| peer.headers.ask_afresh());
            self.connections.hurry(now);
        }
        self.requests = requests;
        Ok(())
    }

    /// Everything that concerns unconfirmed transactions.
    fn follow_network(&mut self, now: Now) -> Result<(), Error> {
        let at_tip = self.books.scan_at_tip(&self.chain).filter(|_| self.headers.has_ended());
        if let Some(scan) = at_tip {
            self.mempool.record(scan, &mut self.books, &mut self.peers, now)?;
        }
        self.broadcast.advance(&mut self.books, &mut self.peers, now)?;
        self.mempool.track(&self.books, now);
        self.scanner.follow_watch_set(&mut self.books.watch_set, &mut self.peers);
        if at_tip.is_some() && self.mempool.is_on() {
            self.scanner.listen(&mut self.peers);
            self.mempool.plan(&mut self.books, &mut self.peers, now)?;
        }
        if self.headers.has_ended() {
            self.fees.plan(&mut self.peers, &mut self.chain, now)?;
        }
        Ok(())
    }

    fn serve_requests(&mut self, now: Now) -> Result<(), Error> {
        let is_open = self.served < self.requests.newest;
        let is_mempool_done =
            || self.requests.mempool.is_none() || self.mempool.is_quiet(&self.peers, now);
        let is_fresh = || !self.peers.iter().any(|peer| peer.headers.owes_fresh_answer());
        if is_open && self.is_synced && is_fresh() && is_mempool_done() && !self.fees.is_busy() {
            self.served = self.requests.newest;
            self.books.close_requests(self.requests, now)?;
        }
        Ok(())
    }

    fn drop_faulty_peers(&mut self, now: Now) {
        self.peers.iter_mut().for_each(|peer| peer.check_stall(now));
        while let Some((peer, fault)) = self.peers.take_faulty() {
            tracing::debug!(peer = %peer.address, "disconnected: {fault}");
            self.scanner.peer_left(&peer, fault.taints_answers());
            self.connections.left(&peer, fault, now);
            self.actions.push_back(Action::Disconnect(peer.id));
        }
    }
}
