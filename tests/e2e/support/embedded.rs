//! Running the library in the test's own process, for what the command line cannot set.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use bitcoin::Network;
use bloomlight_node::{Builder, Client, Config, Error};
use bloomlight_server::{Electrum, ElectrumLimits};
use bloomlight_tests::{Bloomlight, Peer};

/// The only DNS seed of [`discovering`].
pub(crate) const SEED: &str = "seed.test";

/// A node that runs until it is dropped.
pub(crate) struct Embedded {
    client: Client,
    thread: Option<JoinHandle<Result<(), Error>>>,
}

impl Embedded {
    /// Runs on the data directory of `light`, whose commands then show what the node is doing.
    pub(crate) fn start(light: &Bloomlight, set_up: impl FnOnce(Builder) -> Builder) -> Self {
        let builder = Builder::new(light.datadir(), Network::Regtest);
        let (node, client) = set_up(builder.resolver(Dns::default())).build().unwrap();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        Self { client, thread: Some(thread::spawn(move || runtime.block_on(node.run()))) }
    }

    /// Serves the Electrum protocol beside it.
    pub(crate) fn electrum(&self, limits: ElectrumLimits) -> SocketAddr {
        let mut server = Electrum::bind((Ipv4Addr::LOCALHOST, 0).into()).unwrap();
        server.limits = limits;
        server.start(self.client.clone()).unwrap()
    }
}

impl Drop for Embedded {
    fn drop(&mut self) {
        self.client.shutdown();
        let outcome = self.thread.take().map(JoinHandle::join);
        assert!(thread::panicking() || matches!(outcome, Some(Ok(Ok(())))), "{outcome:?}");
    }
}

/// A resolver that knows only what a test tells it, and notes what it is asked.
#[derive(Clone, Default)]
pub(crate) struct Dns {
    records: Vec<(String, SocketAddr)>,
    asked: Arc<Mutex<Vec<String>>>,
}

impl Dns {
    /// Lists `peer` under the absolute name of [`SEED`], with `prefix` before it.
    pub(crate) fn listing(mut self, prefix: &str, peer: &impl Peer) -> Self {
        self.records.push((format!("{prefix}{SEED}."), peer.address()));
        self
    }

    /// The names looked up so far, sorted.
    pub(crate) fn asked(&self) -> Vec<String> {
        let mut names = self.asked.lock().unwrap().clone();
        names.sort();
        names
    }
}

impl bloomlight_node::Resolver for Dns {
    fn resolve(&self, name: &str, _port: u16) -> std::io::Result<Vec<SocketAddr>> {
        self.asked.lock().unwrap().push(name.to_owned());
        let found = self.records.iter().filter(|(listed, _)| listed == name);
        let found: Vec<_> = found.map(|(_, address)| *address).collect();
        if found.is_empty() { Err(std::io::ErrorKind::NotFound.into()) } else { Ok(found) }
    }
}

/// Settings that name no peer, and find strangers through [`SEED`].
pub(crate) fn discovering() -> Config {
    Config { discover: true, seeds: Some(vec![SEED.to_owned()]), ..Config::default() }
}

/// Settings that name `peers`, and do not wait for one with an empty mempool.
pub(crate) fn naming<'a, P: Peer + 'a>(peers: impl IntoIterator<Item = &'a P>) -> Config {
    let peers = peers.into_iter().map(|peer| peer.address().into()).collect();
    Config { peers, mempool_wait: Duration::ZERO, ..Config::default() }
}
