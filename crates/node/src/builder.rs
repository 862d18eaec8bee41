//! Setting up a node.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use bitcoin::Network;
use bloomlight_chain::{Chain, Params};
use bloomlight_p2p::Dialer;
use bloomlight_wallet::Store;

use crate::clock::Clock;
use crate::driver::{Driver, Input, Publisher};
use crate::files::{self, Lock};
use crate::handle::Shared;
use crate::machine::Machine;
use crate::store_pool::StorePool;
use crate::{Config, Error, Handle, Resolver, resolver};

/// Long enough for a Tor circuit.
const PROXY_DIAL_TIMEOUT: Duration = Duration::from_secs(30);
const DIAL_TIMEOUT: Duration = Duration::from_secs(8);

/// Makes a [`Node`] and its [`Handle`].
pub struct Builder {
    directory: PathBuf,
    params: Params,
    config: Config,
    resolver: Arc<dyn Resolver>,
}

impl Builder {
    /// Starts on a node that keeps its data in `directory`, which is created if need be.
    pub fn new(directory: impl Into<PathBuf>, network: Network) -> Self {
        Self {
            directory: directory.into(),
            params: Params::new(network),
            config: Config::default(),
            resolver: Arc::new(resolver::system),
        }
    }

    /// Sets the peers and everything else that a user chooses.
    pub fn config(self, config: Config) -> Self {
        Self { config, ..self }
    }

    /// Replaces the network's rules, as for checkpoints of one's own.
    pub fn params(self, params: Params) -> Self {
        Self { params, ..self }
    }

    /// Looks up DNS seeds with `resolver` instead of the operating system.
    pub fn resolver(self, resolver: impl Resolver) -> Self {
        Self { resolver: Arc::new(resolver), ..self }
    }

    /// Opens the data directory and takes its lock. Nothing is dialled before [`Node::run`].
    pub fn build(self) -> Result<(Node, Handle), Error> {
        let Self { directory, params, config, resolver } = self;
        let store = Store::open_or_create(&directory, params.network())?;
        let lock = Lock::take(&directory)?;
        let dialer = Dialer {
            config: bloomlight_p2p::Config::new(params.magic()),
            timeout: if config.proxy.is_some() { PROXY_DIAL_TIMEOUT } else { DIAL_TIMEOUT },
            proxy: config.proxy.clone(),
        };
        let chain = Chain::open(directory.join(files::HEADERS), params)?;
        let book = config.discover.then(|| files::read_json(&directory, files::PEERS)).flatten();
        let clock = Clock::start();
        let mut machine = Machine::new(config, store, chain, rand::random(), clock.now())?;
        machine.restore_address_book(book.unwrap_or_default());

        let (sender, inputs) = mpsc::channel();
        let (publisher, status, last_event) =
            Publisher::new(directory.clone(), &machine, clock.now())?;
        let (stores, has_started) = (StorePool::new(directory), Arc::<AtomicBool>::default());
        let handle = Handle::new(Shared {
            stores: Arc::clone(&stores),
            inputs: sender.clone(),
            has_started: Arc::clone(&has_started),
            status,
            last_event,
        });
        let driver = Driver {
            machine,
            clock,
            dialer,
            resolver,
            inputs,
            sender,
            publisher,
            stores,
            _lock: lock,
        };
        Ok((Node { driver, has_started }, handle))
    }
}

/// A node that is ready to run. It holds the data directory's lock until it stops.
pub struct Node {
    driver: Driver,
    has_started: Arc<AtomicBool>,
}

impl Node {
    /// Talks to peers until [`Handle::shutdown`] is called, this future is dropped, or storage fails.
    ///
    /// The work is done on two threads of the node's own, so it never holds up the caller's runtime.
    pub async fn run(self) -> Result<(), Error> {
        self.has_started.store(true, Ordering::SeqCst);
        let _stop = StopOnDrop(self.driver.sender.clone());
        let (done, result) = tokio::sync::oneshot::channel();
        let thread = std::thread::Builder::new().name("bloomlight".into());
        thread.spawn(move || done.send(self.driver.run())).map_err(Error::Start)?;
        result.await.map_err(|_| Error::Stopped)?
    }
}

struct StopOnDrop(mpsc::Sender<Input>);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        self.0.send(Input::Shutdown).ok();
    }
}
