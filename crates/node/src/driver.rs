//! A [`Node`] runs the [`Machine`] on one thread, and carries out its actions on another with tokio.

mod connection;
mod publisher;

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use bitcoin::{FeeRate, Transaction, Txid};
use bloomlight_chain::Chain;
use bloomlight_p2p::{Dialer, Incoming, PeerVersion};
use bloomlight_wallet::Store;
use tokio::sync::{OwnedSemaphorePermit, oneshot};

use self::connection::Connection;
use self::publisher::Publisher;
use crate::client::{Link, PeerTrial, StatusSender};
use crate::files::{self, Lock, Tenure};
use crate::machine::{Action, Machine, Now, PeerId};
use crate::{Client, Config, Error, Resolver, resolver, unix_time};

/// Long enough for a Tor circuit.
pub(crate) const PROXY_DIAL_TIMEOUT: Duration = Duration::from_secs(30);
const DIAL_TIMEOUT: Duration = Duration::from_secs(8);
/// The most inputs handled between two rounds of decisions, so that a flood cannot postpone them.
const INPUTS_PER_ROUND: usize = 16;

/// What wakes the machine's thread.
#[derive(Debug)]
pub(crate) enum Input {
    Connected(PeerId, PeerVersion),
    /// The permit is that connection's right to queue these, which is what bounds the queue.
    Received {
        peer: PeerId,
        messages: Vec<Incoming>,
        bytes: usize,
        at: Instant,
        _permit: OwnedSemaphorePermit,
    },
    /// So many bytes of the next message have arrived.
    Unfinished {
        peer: PeerId,
        bytes: usize,
        _permit: OwnedSemaphorePermit,
    },
    Closed(PeerId, bloomlight_p2p::Error),
    Resolved(String, Vec<SocketAddr>),
    /// The sender is dropped once the status reflects the change.
    StoreChanged(oneshot::Sender<()>),
    HeaderWanted(u32),
    /// Another wallet's transaction. The sender hears whether the network took it within `timeout`.
    Foreign {
        signed: Transaction,
        fee_rate: Option<FeeRate>,
        timeout: Duration,
        verdict: oneshot::Sender<bool>,
    },
    Shutdown,
}

/// A node that is ready to run. It holds the data directory's lock until it stops.
pub struct Node {
    link: Arc<Link>,
    machine: Machine,
    /// When the machine's uptime was zero.
    started: Instant,
    dialer: Dialer,
    resolver: Arc<dyn Resolver>,
    inputs: mpsc::Receiver<Input>,
    sender: mpsc::Sender<Input>,
    publisher: Publisher,
    trial: Option<PeerTrial>,
    connections: HashMap<PeerId, Connection>,
    /// Those who wait for the next status.
    writers: Vec<oneshot::Sender<()>>,
    /// Those who wait for a verdict on another wallet's transaction.
    senders: Vec<(Txid, oneshot::Sender<bool>)>,
    /// Last, so that it is released after the files are closed.
    _lock: Lock,
}

impl Node {
    /// Takes the lock of `client`'s data directory, or fails with [`Error::Busy`].
    pub(crate) fn open(
        client: &Client,
        config: Config,
        status: StatusSender,
        tenure: Tenure,
    ) -> Result<Self, Error> {
        let (directory, params) = (client.directory(), client.params().clone());
        let lock = Lock::take(directory)?;
        let store = Store::open(directory)?;
        let dialer = Dialer {
            config: bloomlight_p2p::Config::new(params.magic()),
            timeout: if config.proxy.is_some() { PROXY_DIAL_TIMEOUT } else { DIAL_TIMEOUT },
            proxy: config.proxy.clone(),
        };
        let chain = Chain::open(directory.join(files::HEADERS), params)?;
        let book = config.discover.then(|| files::read_json(directory, files::PEERS)).flatten();
        let (started, now) = (Instant::now(), Now { uptime: Duration::ZERO, unix: unix_time() });
        let mut machine = Machine::new(config, store, chain, rand::random(), now)?;
        machine.restore_address_book(book.unwrap_or_default());
        let (sender, inputs) = mpsc::channel();
        Ok(Self {
            link: Arc::clone(client.link()),
            publisher: Publisher::new(directory.into(), status, &machine, now)?,
            machine,
            started,
            dialer,
            resolver: Arc::new(resolver::system),
            inputs,
            sender,
            trial: None,
            connections: HashMap::new(),
            writers: Vec::new(),
            senders: Vec::new(),
            _lock: lock.sign(tenure)?,
        })
    }

    pub(crate) fn with_resolver(self, resolver: Arc<dyn Resolver>) -> Self {
        Self { resolver, ..self }
    }

    pub(crate) fn with_trial(self, trial: PeerTrial) -> Self {
        Self { trial: Some(trial), ..self }
    }

    /// Talks to peers until [`Client::shutdown`] is called, this future is dropped, or storage fails.
    ///
    /// The work is done on two threads of the node's own, so it never holds up the caller's runtime.
    pub async fn run(self) -> Result<(), Error> {
        let link = Arc::clone(&self.link);
        let result = self.run_once().await;
        link.stores.close();
        result
    }

    /// As [`Self::run`], for a client that may have another node later.
    pub(crate) async fn run_once(self) -> Result<(), Error> {
        self.link.set_own_node(Some(self.sender.clone()));
        let _stop = StopOnDrop(Arc::clone(&self.link));
        let (done, result) = oneshot::channel();
        let thread = thread::Builder::new().name("bloomlight-net".into());
        thread.spawn(move || done.send(self.run_sockets())).map_err(Error::Start)?;
        result.await.map_err(|_| Error::Stopped)?
    }

    /// Runs the sockets on this thread and the machine on another, until the machine stops.
    fn run_sockets(self) -> Result<(), Error> {
        let mut builder = tokio::runtime::Builder::new_current_thread();
        let runtime =
            builder.enable_all().thread_name("bloomlight").build().map_err(Error::Start)?;
        let result = runtime.block_on(runtime.spawn_blocking(|| self.run_machine()));
        // A name look-up cannot be cancelled, and is not worth waiting for.
        runtime.shutdown_background();
        result.map_err(|_| Error::Stopped)?
    }

    fn run_machine(mut self) -> Result<(), Error> {
        while self.round()? {}
        self.machine.finish(self.now())?;
        self.machine.store().make_whole()?;
        self.publisher.finish(&self.machine, self.now())
    }

    fn now(&self) -> Now {
        Now { uptime: self.started.elapsed(), unix: unix_time() }
    }

    /// Has the machine decide, and then hands it what comes next. Returns whether to go on.
    fn round(&mut self) -> Result<bool, Error> {
        let deadline = self.machine.advance(self.now())?;
        while let Some(action) = self.machine.poll_action() {
            self.act(action);
        }
        if !self.writers.is_empty() {
            self.publisher.hurry();
        }
        self.publisher.update(&self.machine, self.now())?;
        if let Some(trial) = self.trial.take_if(|trial| trial.is_passed(&self.publisher.status())) {
            trial.note_passed(self.machine.store())?;
        }
        self.writers.clear();
        while let Some((txid, is_taken)) = self.machine.poll_verdict() {
            for (_, sender) in self.senders.extract_if(.., |(awaited, _)| *awaited == txid) {
                sender.send(is_taken).ok();
            }
        }

        let mut patience = deadline.saturating_sub(self.now().uptime);
        for _ in 0..INPUTS_PER_ROUND {
            let Ok(input) = self.inputs.recv_timeout(std::mem::take(&mut patience)) else { break };
            let now = self.now();
            match input {
                Input::Connected(peer, version) => {
                    self.machine.handle_connected(peer, version, now);
                }
                Input::Received { peer, messages, bytes, at, _permit } => {
                    self.publisher.bytes_received += bytes as u64;
                    let arrival = Now { uptime: at - self.started, ..now };
                    for message in messages {
                        self.machine.handle_message(peer, message, arrival)?;
                    }
                }
                Input::Unfinished { peer, bytes, _permit } => {
                    self.machine.handle_unfinished(peer, bytes, now);
                }
                Input::Closed(peer, error) => {
                    self.connections.remove(&peer);
                    self.machine.handle_closed(peer, error, now);
                }
                Input::Resolved(name, addresses) => self.machine.handle_resolved(&name, &addresses),
                Input::StoreChanged(writer) => {
                    self.writers.push(writer);
                    self.machine.handle_store_change();
                }
                Input::HeaderWanted(height) => self.machine.handle_header_wanted(height, now)?,
                Input::Foreign { signed, fee_rate, timeout, verdict } => {
                    self.senders.push((signed.compute_txid(), verdict));
                    self.machine.handle_foreign(
                        signed,
                        fee_rate,
                        now.uptime.saturating_add(timeout),
                    );
                }
                Input::Shutdown => return Ok(false),
            }
        }
        Ok(true)
    }

    fn act(&mut self, action: Action) {
        let sender = || self.sender.clone();
        match action {
            Action::Dial { peer, address } => {
                let connection = Connection::open(self.dialer.clone(), peer, address, sender());
                self.connections.insert(peer, connection);
            }
            Action::Send { peer, messages } => {
                if self.connections.get(&peer).is_some_and(|it| !it.send(messages)) {
                    self.machine.handle_congested(peer);
                }
            }
            Action::Disconnect(peer) => drop(self.connections.remove(&peer)),
            Action::Resolve { name, port } => {
                let (resolver, sender) = (self.resolver.clone(), sender());
                // A look-up cannot be cancelled, so nothing waits for this thread.
                thread::spawn(move || {
                    let addresses = resolver.resolve(&name, port).unwrap_or_default();
                    sender.send(Input::Resolved(name, addresses)).ok();
                });
            }
        }
    }
}

struct StopOnDrop(Arc<Link>);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        self.0.step_aside();
        self.0.set_own_node(None);
    }
}
