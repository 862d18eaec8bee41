//! Setting up a node.

use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use bitcoin::Network;
use bloomlight_chain::{Chain, Params};
use bloomlight_p2p::Dialer;
use bloomlight_wallet::Store;

use crate::client::{Feed, Link, PeerTrial};
use crate::clock::Clock;
use crate::driver::{Driver, Publisher};
use crate::files::{self, Lock, Tenure};
use crate::machine::Machine;
use crate::{Client, Config, Error, Resolver, resolver};

/// Long enough for a Tor circuit.
pub(crate) const PROXY_DIAL_TIMEOUT: Duration = Duration::from_secs(30);
const DIAL_TIMEOUT: Duration = Duration::from_secs(8);

/// Makes a [`Node`] and its [`Client`].
pub struct Builder {
    directory: PathBuf,
    network: Network,
    /// In place of those that the data directory remembers.
    params: Option<Params>,
    config: Config,
    resolver: Arc<dyn Resolver>,
}

impl Builder {
    /// Starts on a node that keeps its data in `directory`, which is created if need be.
    pub fn new(directory: impl Into<PathBuf>, network: Network) -> Self {
        Self {
            directory: directory.into(),
            network,
            params: None,
            config: Config::default(),
            resolver: Arc::new(resolver::system),
        }
    }

    /// Sets the peers and everything else that a user chooses.
    pub fn config(self, config: Config) -> Self {
        Self { config, ..self }
    }

    /// Replaces the network's rules, as for checkpoints of one's own or for [`Params::signet`].
    /// A data directory remembers its signet's challenge.
    pub fn params(self, params: Params) -> Self {
        Self { params: Some(params), ..self }
    }

    /// Looks up DNS seeds with `resolver` instead of the operating system.
    pub fn resolver(self, resolver: impl Resolver) -> Self {
        Self { resolver: Arc::new(resolver), ..self }
    }

    /// Opens the data directory and takes its lock. Nothing is dialled before [`Node::run`].
    ///
    /// The [`Config`] alone decides whom it dials and how. [`Client::connect`] goes by the peers, the
    /// proxy and the scan mode that the data directory remembers.
    pub fn build(self) -> Result<(Node, Client), Error> {
        let client = match &self.params {
            Some(params) => Client::open_or_create_for(&self.directory, params)?,
            None => Client::open_or_create(&self.directory, self.network)?,
        };
        Ok((self.build_for(&client, client.link().take_feed()?, Tenure::Passing)?, client))
    }

    pub(crate) fn build_for(
        self,
        client: &Client,
        feed: Feed,
        tenure: Tenure,
    ) -> Result<Node, Error> {
        let Self { directory, params, config, resolver, .. } = self;
        let params = params.unwrap_or_else(|| client.params().clone());
        let lock = Lock::take(&directory)?;
        let store = Store::open(&directory)?;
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
        let publisher = Publisher::new(directory, feed, &machine, clock.now())?;
        let driver = Driver {
            machine,
            clock,
            dialer,
            resolver,
            inputs,
            sender,
            publisher,
            trial: None,
            _lock: lock.sign(tenure)?,
        };
        Ok(Node { driver, link: Arc::clone(client.link()) })
    }
}

/// A node that is ready to run. It holds the data directory's lock until it stops.
pub struct Node {
    driver: Driver,
    link: Arc<Link>,
}

impl Node {
    /// Talks to peers until [`Client::shutdown`] is called, this future is dropped, or storage fails.
    ///
    /// The work is done on two threads of the node's own, so it never holds up the caller's runtime.
    pub async fn run(self) -> Result<(), Error> {
        let link = Arc::clone(&self.link);
        let result = self.run_once().await;
        link.stores.close();
        result
    }

    pub(crate) fn with_trial(mut self, trial: PeerTrial) -> Self {
        self.driver.trial = Some(trial);
        self
    }

    /// As [`Self::run`], for a client that may have another node later.
    pub(crate) async fn run_once(self) -> Result<(), Error> {
        let Self { driver, link } = self;
        link.set_own_node(Some(driver.sender.clone()));
        let _stop = StopOnDrop(link);
        let (done, result) = tokio::sync::oneshot::channel();
        let thread = std::thread::Builder::new().name("bloomlight".into());
        thread.spawn(move || done.send(driver.run())).map_err(Error::Start)?;
        result.await.map_err(|_| Error::Stopped)?
    }
}

struct StopOnDrop(Arc<Link>);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        self.0.step_aside();
        self.0.set_own_node(None);
    }
}
