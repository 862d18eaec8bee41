//! Every decision of a node, without sockets or clocks.
//!
//! Tell the [`Machine`] what happened through its `handle_*` methods, call [`Machine::advance`],
//! and carry out what [`Machine::poll_action`] returns. Call `advance` again after further input,
//! or at the deadline that it gave. With the same seed, input and times it does the same things.

mod broadcast;
mod connections;
mod dating;
mod fault;
mod fees;
mod filters;
mod headers;
mod mempool;
mod pace;
mod peer;
mod report;
mod round;
mod scanner;
mod tickets;
mod wait;

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::time::Duration;

use bloomlight_chain::Chain;
use bloomlight_p2p::{Incoming, Outgoing, PeerAddress, PeerVersion};
use bloomlight_wallet::{Store, Syncer};

use self::broadcast::Broadcast;
use self::connections::Connections;
use self::dating::Dater;
use self::fault::Fault;
use self::fees::Fees;
pub(crate) use self::filters::Filters;
use self::headers::Headers;
use self::mempool::Mempool;
pub use self::peer::PeerId;
use self::peer::{Awaited, Expect, Peers};
use self::scanner::Scanner;
use self::tickets::Tickets;
pub use crate::address_book::AddressBook;
use crate::{Config, Error};

/// A moment, by two clocks.
#[derive(Clone, Copy, Debug, Default)]
pub struct Now {
    /// Monotonic time since any fixed start.
    pub uptime: Duration,
    /// The wall clock, in Unix seconds.
    pub unix: u64,
}

/// Something for the machine's driver to do.
#[derive(Debug)]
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
    syncer: Syncer,
    dater: Dater,
    peers: Peers,
    connections: Connections,
    headers: Headers,
    scanner: Scanner,
    mempool: Mempool,
    broadcast: Broadcast,
    fees: Fees,
    actions: VecDeque<Action>,
    tickets: Tickets,
    /// Whether the file that we hold open is no longer the data directory's.
    is_store_gone: bool,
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
            dater: Dater::new(&store, now)?,
            syncer: Syncer::new(store, config.confirmations)?,
            peers: Peers::default(),
            broadcast: Broadcast::default(),
            fees: Fees::new(chain.params()),
            actions: VecDeque::new(),
            tickets: Tickets::default(),
            is_store_gone: false,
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
        self.syncer.expect_change();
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
        let watch_set = self.syncer.watch_set_mut();
        match message {
            Incoming::FilteredBlock(block) => {
                self.scanner.filtered_block(id, block, &mut self.peers, watch_set, now)?;
            }
            Incoming::Block(block) if peer.expects_fee_block() => {
                self.fees.block(peer, &block, now);
            }
            Incoming::Block(block) => {
                self.scanner.whole_block(id, block, &mut self.peers, watch_set, now)?;
            }
            Incoming::Filter(filter) => self.scanner.compact_filter(peer, filter, watch_set, now),
            Incoming::FilterHeaders(headers) => Scanner::filter_headers(peer, headers, now),
            Incoming::Headers(headers) => {
                self.headers.receive(peer, &headers, &mut self.chain, now)?;
                self.check_tip(now)?;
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
            Incoming::FeeFilter(rate) => peer.set_fee_filter(rate),
            // The fence after each request tells what did not come.
            Incoming::NotFound(_) | Incoming::Addresses(_) | Incoming::Ignored => {}
        }
        Ok(())
    }

    /// The peer has sent all that it will for one request.
    fn complete(&mut self, id: PeerId, done: Awaited, now: Now) {
        let Some(peer) = self.peers.get_mut(id) else { return };
        peer.pace.observe_round_trip(now.uptime.saturating_sub(done.sent));
        match done.what {
            Expect::Headers { is_answered } => peer.headers.complete(is_answered, now),
            Expect::Stretch { is_answered } => peer.headers.complete_stretch(is_answered, now),
            Expect::Blocks(ask) => self.scanner.complete_blocks(peer, &ask, done.sent, now),
            Expect::Screening(ask) => {
                self.scanner.complete_screening(
                    peer,
                    *ask,
                    self.syncer.watch_set(),
                    done.sent,
                    now,
                );
            }
            Expect::Poll(missing) => {
                self.mempool.poller.note_denied(peer, &missing, self.syncer.pending());
            }
            Expect::Nothing | Expect::Transactions(_) | Expect::FeeBlocks(_) => {}
        }
    }

    /// The next thing for the driver to do.
    pub fn poll_action(&mut self) -> Option<Action> {
        self.actions.pop_front()
    }
}
