//! Runs the [`Machine`] on one thread, and carries out its actions on another with tokio.

mod connection;
mod publisher;
mod sockets;

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::{Arc, mpsc};
use std::time::Instant;

use bloomlight_p2p::{Dialer, Incoming, PeerVersion};

use tokio::sync::OwnedSemaphorePermit;

use self::connection::Connection;
pub(crate) use self::publisher::Publisher;
use self::sockets::Sockets;
use crate::files::Lock;
use crate::machine::{Action, Machine, Now, PeerId, unix_time};
use crate::{Error, Resolver};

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
    Closed(PeerId, bloomlight_p2p::Error),
    Resolved(String, Vec<SocketAddr>),
    StoreChanged,
    Shutdown,
}

pub(crate) struct Clock(Instant);

impl Clock {
    pub(crate) fn start() -> Self {
        Self(Instant::now())
    }

    pub(crate) fn now(&self) -> Now {
        self.at(Instant::now())
    }

    fn at(&self, instant: Instant) -> Now {
        Now { uptime: instant.duration_since(self.0), unix: unix_time() }
    }
}

pub(crate) struct Driver {
    pub(crate) machine: Machine,
    pub(crate) clock: Clock,
    pub(crate) dialer: Dialer,
    pub(crate) resolver: Arc<dyn Resolver>,
    pub(crate) inputs: mpsc::Receiver<Input>,
    pub(crate) sender: mpsc::Sender<Input>,
    pub(crate) publisher: Publisher,
    /// Last, so that it is released after the files are closed.
    pub(crate) _lock: Lock,
}

impl Driver {
    pub(crate) fn run(mut self) -> Result<(), Error> {
        let sockets = Sockets::start()?;
        let mut connections = HashMap::new();
        loop {
            let deadline = self.machine.advance(self.clock.now())?;
            while let Some(action) = self.machine.poll_action() {
                self.act(action, &mut connections, &sockets);
            }
            self.publisher.update(&mut self.machine, self.clock.now())?;

            let mut input =
                self.inputs.recv_timeout(deadline.saturating_sub(self.clock.now().uptime)).ok();
            let mut allowance = 1..INPUTS_PER_ROUND;
            while let Some(next) = input {
                if !self.handle(next, &mut connections)? {
                    self.machine.finish(self.clock.now())?;
                    return self.publisher.finish(&mut self.machine, self.clock.now());
                }
                input = allowance.next().and_then(|_| self.inputs.try_recv().ok());
            }
        }
    }

    /// Returns false when it is time to stop.
    fn handle(
        &mut self,
        input: Input,
        connections: &mut HashMap<PeerId, Connection>,
    ) -> Result<bool, Error> {
        match input {
            Input::Connected(peer, version) => {
                self.machine.handle_connected(peer, version, self.clock.now());
            }
            Input::Received { peer, messages, bytes, at, _permit } => {
                self.publisher.bytes_received += bytes as u64;
                let now = self.clock.at(at);
                messages
                    .into_iter()
                    .try_for_each(|message| self.machine.handle_message(peer, message, now))?;
            }
            Input::Closed(peer, error) => {
                connections.remove(&peer);
                self.machine.handle_closed(peer, error, self.clock.now());
            }
            Input::Resolved(name, addresses) => self.machine.handle_resolved(&name, &addresses),
            Input::StoreChanged => self.machine.handle_store_change(),
            Input::Shutdown => return Ok(false),
        }
        Ok(true)
    }

    fn act(
        &mut self,
        action: Action,
        connections: &mut HashMap<PeerId, Connection>,
        sockets: &Sockets,
    ) {
        match action {
            Action::Dial { peer, address } => {
                connections.insert(
                    peer,
                    Connection::open(
                        sockets,
                        self.dialer.clone(),
                        peer,
                        address,
                        self.sender.clone(),
                    ),
                );
            }
            Action::Send { peer, messages } => {
                if connections.get(&peer).is_some_and(|connection| !connection.send(messages)) {
                    self.machine.handle_congested(peer);
                }
            }
            Action::Disconnect(peer) => drop(connections.remove(&peer)),
            Action::Resolve { name, port } => {
                let (resolver, sender) = (self.resolver.clone(), self.sender.clone());
                // Not a blocking task, since a runtime waits for those when it shuts down.
                std::thread::spawn(move || {
                    let addresses = resolver.resolve(&name, port).unwrap_or_default();
                    sender.send(Input::Resolved(name, addresses)).ok();
                });
            }
        }
    }
}
