//! Runs the [`Machine`] on one thread, and carries out its actions on another with tokio.

mod connection;
mod publisher;
mod sockets;

use std::collections::HashMap;
use std::net::SocketAddr;
use std::ops::ControlFlow;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Instant;

use bloomlight_p2p::{Dialer, Incoming, PeerVersion};
use tokio::sync::{OwnedSemaphorePermit, oneshot};

use self::connection::Connection;
pub(crate) use self::publisher::Publisher;
use self::sockets::Sockets;
use crate::client::PeerTrial;
use crate::clock::Clock;
use crate::files::Lock;
use crate::machine::{Action, Machine, PeerId};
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
    Shutdown,
}

pub(crate) struct Driver {
    pub(crate) machine: Machine,
    pub(crate) clock: Clock,
    pub(crate) dialer: Dialer,
    pub(crate) resolver: Arc<dyn Resolver>,
    pub(crate) inputs: mpsc::Receiver<Input>,
    pub(crate) sender: mpsc::Sender<Input>,
    pub(crate) publisher: Publisher,
    pub(crate) trial: Option<PeerTrial>,
    /// Last, so that it is released after the files are closed.
    pub(crate) _lock: Lock,
}

/// What carries out the machine's actions.
struct Outside {
    sockets: Sockets,
    connections: HashMap<PeerId, Connection>,
    /// Those who wait for the next status.
    writers: Vec<oneshot::Sender<()>>,
}

impl Driver {
    pub(crate) fn run(mut self) -> Result<(), Error> {
        let mut outside = Outside {
            sockets: Sockets::start()?,
            connections: HashMap::new(),
            writers: Vec::new(),
        };
        while self.round(&mut outside)?.is_continue() {}
        self.machine.finish(self.clock.now())?;
        self.machine.store().make_whole()?;
        self.publisher.finish(&mut self.machine, self.clock.now())
    }

    fn round(&mut self, outside: &mut Outside) -> Result<ControlFlow<()>, Error> {
        let deadline = self.machine.advance(self.clock.now())?;
        while let Some(action) = self.machine.poll_action() {
            self.act(action, outside);
        }
        self.publisher.update(&mut self.machine, self.clock.now())?;
        if let Some(trial) = self.trial.take_if(|trial| trial.is_passed(&self.publisher.status())) {
            trial.note_passed(self.machine.store())?;
        }
        outside.writers.clear();

        let mut patience = deadline.saturating_sub(self.clock.now().uptime);
        for _ in 0..INPUTS_PER_ROUND {
            let Ok(input) = self.inputs.recv_timeout(std::mem::take(&mut patience)) else { break };
            if self.handle(input, outside)?.is_break() {
                return Ok(ControlFlow::Break(()));
            }
        }
        Ok(ControlFlow::Continue(()))
    }

    fn handle(&mut self, input: Input, outside: &mut Outside) -> Result<ControlFlow<()>, Error> {
        match input {
            Input::Connected(peer, version) => {
                self.machine.handle_connected(peer, version, self.clock.now());
            }
            Input::Received { peer, messages, bytes, at, _permit } => {
                self.publisher.bytes_received += bytes as u64;
                let now = self.clock.at(at);
                for message in messages {
                    self.machine.handle_message(peer, message, now)?;
                }
            }
            Input::Unfinished { peer, bytes, _permit } => {
                self.machine.handle_unfinished(peer, bytes, self.clock.now());
            }
            Input::Closed(peer, error) => {
                outside.connections.remove(&peer);
                self.machine.handle_closed(peer, error, self.clock.now());
            }
            Input::Resolved(name, addresses) => self.machine.handle_resolved(&name, &addresses),
            Input::StoreChanged(writer) => {
                outside.writers.push(writer);
                self.machine.handle_store_change();
            }
            Input::Shutdown => return Ok(ControlFlow::Break(())),
        }
        Ok(ControlFlow::Continue(()))
    }

    fn act(&mut self, action: Action, outside: &mut Outside) {
        let Outside { sockets, connections, .. } = outside;
        let sender = || self.sender.clone();
        match action {
            Action::Dial { peer, address } => {
                let dialer = self.dialer.clone();
                connections
                    .insert(peer, Connection::open(sockets, dialer, peer, address, sender()));
            }
            Action::Send { peer, messages } => {
                if connections.get(&peer).is_some_and(|connection| !connection.send(messages)) {
                    self.machine.handle_congested(peer);
                }
            }
            Action::Disconnect(peer) => drop(connections.remove(&peer)),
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
