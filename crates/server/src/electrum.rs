//! A server of the Electrum protocol, 1.4 to 1.6, for the watched scripts.
//!
//! A `connection` moves lines, and its `session` turns them into answers in *rounds*. Each round
//! reads one state of the ledger through a `view`. A call that cannot be answered truly yet stays
//! open for a later round, and ends in an error if that takes too long. Nothing is queued for a
//! client: its notifications are worked out from what has changed when it is ready for more.

mod call;
mod connection;
mod failure;
mod history;
mod network;
mod rpc;
mod session;
mod subscriptions;
mod version;
mod view;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use bloomlight_node::Client;
use serde_json::Value;
use tokio::net::TcpListener;
use tokio::sync::{Mutex, Semaphore};

use self::failure::Failure;
use self::network::Network;
use self::session::Session;
use self::view::Caches;
use crate::Error;
use crate::listener::{Listener, next_connection};

/// What one [`Electrum`] server allows.
#[derive(Clone, Copy, Debug)]
pub struct ElectrumLimits {
    /// Clients at one time.
    pub connections: usize,
    /// The bytes of a line, which must fit the largest standard transaction in hex.
    pub line_bytes: usize,
    /// The calls in a batch.
    pub batch_calls: usize,
    /// The bytes of a batch's answers, past which its other calls fail.
    pub batch_bytes: usize,
    /// The scripts that one client subscribes to.
    pub subscriptions: usize,
    /// How long a call or a notification waits for the node to catch up. That takes 21 seconds
    /// where a peer's mempool holds nothing of ours, and Electrum waits 30.
    pub patience: Duration,
    /// How long a transaction is offered to the peers.
    pub broadcast_time: Duration,
    /// How long a client may neither send nor read.
    pub silence: Duration,
}

impl Default for ElectrumLimits {
    fn default() -> Self {
        Self {
            connections: 32,
            line_bytes: 1 << 20,
            batch_calls: 1_000,
            batch_bytes: 16 << 20,
            subscriptions: 100_000,
            patience: Duration::from_secs(25),
            broadcast_time: Duration::from_secs(25),
            silence: Duration::from_mins(10),
        }
    }
}

/// The Electrum server, bound to its address.
#[derive(Debug)]
pub struct Electrum {
    listener: Listener,
    /// What it allows.
    pub limits: ElectrumLimits,
}

impl Electrum {
    /// Takes the address, and answers nothing yet.
    pub fn bind(address: SocketAddr) -> Result<Self, Error> {
        Ok(Self { listener: Listener::bind(address)?, limits: ElectrumLimits::default() })
    }

    /// Serves whoever connects, on a thread of its own, until the node stops. Returns the address.
    ///
    /// The client's node must run in this process, as one from `Builder::build` or `Client::take_over`.
    pub fn start(self, client: Client) -> Result<SocketAddr, Error> {
        let Self { listener, limits } = self;
        listener.start("electrum", move |listener| async move {
            let mut statuses = client.statuses();
            tokio::select! {
                () = accept(listener, client, limits) => {}
                _ = statuses.wait_for(|_| false) => {}
            }
        })
    }
}

async fn accept(listener: TcpListener, client: Client, limits: ElectrumLimits) {
    let slots = Arc::new(Semaphore::new(limits.connections));
    let caches = Arc::new(Mutex::new(Caches::new(&client)));
    let network = Arc::new(Network::new(client.clone(), limits.broadcast_time));
    loop {
        let stream = next_connection(&listener).await;
        let Ok(slot) = Arc::clone(&slots).try_acquire_owned() else {
            let refusal = Err(Failure::TooManyConnections(limits.connections));
            connection::refuse(stream, &rpc::response(&Value::Null, refusal));
            continue;
        };
        let (client, caches) = (client.clone(), Arc::clone(&caches));
        let session = Session::new(Arc::clone(&network), limits);
        tokio::spawn(async move {
            if let Err(error) = connection::serve(stream, session, &client, &caches, limits).await {
                tracing::debug!("an Electrum connection ended: {error}");
            }
            drop(slot);
        });
    }
}
