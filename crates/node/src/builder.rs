//! Setting up a node.

use std::path::PathBuf;
use std::sync::Arc;

use bitcoin::Network;
use bloomlight_chain::Params;

use crate::files::Tenure;
use crate::{Client, Config, Error, Node, Resolver, resolver};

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
        let client = match self.params {
            Some(params) => {
                Client::open_or_create_for(self.directory, &params)?.with_params(params)
            }
            None => Client::open_or_create(self.directory, self.network)?,
        };
        let sender = client.link().take_status_sender()?;
        let node = Node::open(&client, self.config, sender, Tenure::Passing)?;
        Ok((node.with_resolver(self.resolver), client))
    }
}
