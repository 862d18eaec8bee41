//! What every command starts from: the options, and the data directory that they name.

use std::cell::OnceCell;
use std::path::PathBuf;

use anyhow::Result;
use bloomlight_node::bitcoin::Network;
use bloomlight_node::chain::Params;
use bloomlight_node::wallet::StoreError;
use bloomlight_node::wallet::keys::SeedFile;
use bloomlight_node::{Client, Error, PeerOptions, ScanMode};
use serde::Serialize;

use crate::config::Options;
use crate::failure::bad_input;
use crate::output::{self, Render};

#[derive(Debug)]
pub(crate) struct Context {
    pub(crate) options: Options,
    pub(crate) datadir: PathBuf,
    client: OnceCell<Client>,
}

impl Context {
    pub(crate) fn new(options: Options) -> Result<Self> {
        Ok(Self { datadir: options.datadir()?, options, client: OnceCell::new() })
    }

    pub(crate) fn is_json(&self) -> bool {
        self.options.json.unwrap_or(false)
    }

    /// Prints a command's result in the chosen format.
    pub(crate) fn print(&self, result: &(impl Serialize + Render + ?Sized)) -> Result<()> {
        output::to_stdout(|out| output::write(out, result, self.is_json()))
    }

    /// The same for a list. An empty table would look as if the command had failed.
    pub(crate) fn print_list<T: Serialize>(&self, list: &[T], if_empty: &str) -> Result<()>
    where
        [T]: Render,
    {
        if list.is_empty() && !self.is_json() {
            tracing::info!("{if_empty}");
        }
        self.print(list)
    }

    /// A client for the wallet, if the data directory has one.
    pub(crate) fn existing(&self) -> Result<Option<&Client>, Error> {
        if self.client.get().is_none() {
            match Client::open(&self.datadir) {
                Err(Error::Store(StoreError::Missing(_))) => return Ok(None),
                opened => drop(self.client.set(opened?)),
            }
        }
        let Some(client) = self.client.get() else { return Ok(None) };
        let stored = client.network();
        match (self.options.network, &self.options.signet_challenge) {
            (Some(wanted), _) if wanted != stored => {
                Err(StoreError::WrongNetwork { stored, wanted }.into())
            }
            (_, Some(wanted)) if client.params().challenge() != Some(wanted) => {
                Err(StoreError::WrongSignet.into())
            }
            _ => Ok(Some(client)),
        }
    }

    /// The network that the data directory holds, or else the one named for it.
    pub(crate) fn network(&self) -> Result<Network> {
        self.existing()?.map(Client::network).or(self.options.network).ok_or_else(|| {
            bad_input(format!(
                "{} holds no wallet yet; start one with --network mainnet, testnet3, testnet4, \
                 signet or regtest, or give another --datadir{}",
                self.datadir.display(),
                self.seed_hint()
            ))
        })
    }

    fn seed_hint(&self) -> &'static str {
        let has_seed = SeedFile::in_directory(&self.datadir).exists();
        if has_seed { "; `wallet restore` takes up the seed file that is there" } else { "" }
    }

    /// The wallet, or else an empty stand-in, for checking input before anything is created.
    pub(crate) fn peek(&self) -> Result<Client> {
        match self.existing()? {
            Some(client) => Ok(client.clone()),
            None => Ok(Client::stand_in(&self.datadir, self.network()?)?),
        }
    }

    /// The same, with a warning for a stand-in, for a command that must not create a data directory.
    pub(crate) fn reader(&self) -> Result<Client> {
        let client = self.peek()?;
        if self.client.get().is_none() {
            tracing::warn!("{} holds no wallet yet{}", self.datadir.display(), self.seed_hint());
        }
        Ok(client)
    }

    /// The wallet, for a change that makes sense only in one that exists.
    pub(crate) fn stored(&self) -> Result<&Client, Error> {
        self.existing()?.ok_or_else(|| StoreError::Missing(self.datadir.clone()).into())
    }

    /// The wallet to change, which remembers this run's peers. Call this only once all input has been checked.
    pub(crate) fn writer(&self) -> Result<&Client> {
        let options = self.peer_options()?;
        let client = self.created()?;
        options.remember(client)?;
        Ok(client)
    }

    /// The wallet, created if need be.
    pub(crate) fn created(&self) -> Result<&Client> {
        if let Some(client) = self.existing()? {
            return Ok(client);
        }
        let created = match self.options.signet_challenge.clone().map(Params::signet) {
            Some(params) => Client::open_or_create_for(&self.datadir, &params)?,
            None => Client::open_or_create(&self.datadir, self.network()?)?,
        };
        Ok(self.client.get_or_init(|| created))
    }

    /// As [`Self::writer`], for a command that needs peers, unless it would have none to ask.
    pub(crate) fn writer_with_peers(&self) -> Result<&Client> {
        let client = self.peek()?;
        if self.peer_options()?.config(&client)?.is_none() && !client.statuses().borrow().running {
            return Err(Error::NobodyToDial.into());
        }
        self.writer()
    }

    pub(crate) fn peer_options(&self) -> Result<PeerOptions> {
        self.options.peer_options(self.network()?)
    }

    /// Refuses a scan mode, given or remembered, in which nothing unconfirmed is ever seen.
    pub(crate) fn require_mempool(&self) -> Result<()> {
        if self.peer_options()?.scan(&self.peek()?)? == ScanMode::Compact {
            return Err(bad_input(
                "the scan mode is compact, which cannot see unconfirmed transactions; --scan auto \
                 can, but gives the peers a Bloom filter",
            ));
        }
        Ok(())
    }
}
