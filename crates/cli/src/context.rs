//! What every command starts from: the options, and the data directory that they name.

use std::cell::OnceCell;
use std::path::PathBuf;

use anyhow::Result;
use bloomlight_node::bitcoin::Network;
pub(crate) use bloomlight_node::unix_time as now;
use bloomlight_node::wallet::{Store, StoreError};
use bloomlight_node::{Config, ScanMode, Status};
use serde::Serialize;

use crate::config::Options;
use crate::failure::bad_input;
use crate::output::{self, Render};
use crate::peers;

#[derive(Debug)]
pub(crate) struct Context {
    pub(crate) options: Options,
    pub(crate) datadir: PathBuf,
    store: OnceCell<Store>,
    stand_in: OnceCell<Store>,
}

impl Context {
    pub(crate) fn new(options: Options) -> Result<Self> {
        let (store, stand_in) = Default::default();
        Ok(Self { datadir: options.datadir()?, options, store, stand_in })
    }

    pub(crate) fn is_json(&self) -> bool {
        self.options.json.unwrap_or(false)
    }

    /// Prints a command's result in the chosen format.
    pub(crate) fn print(&self, result: &(impl Serialize + Render + ?Sized)) -> Result<()> {
        output::to_stdout(|out| output::write(out, result, self.is_json()))
    }

    /// The store, if the data directory has one.
    pub(crate) fn existing_store(&self) -> Result<Option<&Store>> {
        if self.store.get().is_none() {
            match Store::open(&self.datadir) {
                Err(StoreError::Missing(_)) => return Ok(None),
                opened => drop(self.store.set(opened?)),
            }
        }
        match (self.store.get().map(Store::network), self.options.network) {
            (Some(stored), Some(wanted)) if stored != wanted => {
                Err(StoreError::WrongNetwork { stored, wanted }.into())
            }
            _ => Ok(self.store.get()),
        }
    }

    /// The network that the data directory holds, or else the one named for it.
    pub(crate) fn network(&self) -> Result<Network> {
        let stored = self.existing_store()?.map(Store::network);
        stored.or(self.options.network).ok_or_else(|| self.unnamed_network())
    }

    /// The store, or an empty stand-in, for a command that must not create a data directory.
    pub(crate) fn read_store(&self) -> Result<&Store> {
        if let Some(store) = self.existing_store()? {
            return Ok(store);
        }
        let network = self.options.network.ok_or_else(|| self.unnamed_network())?;
        tracing::warn!("{} holds no wallet yet", self.datadir.display());
        let empty = Store::in_memory(network, 0)?;
        Ok(self.stand_in.get_or_init(|| empty))
    }

    /// The store to change, created if need be. Call this only once all input has been checked.
    pub(crate) fn write_store(&self) -> Result<&Store> {
        // Whatever is stored, a running process soon tells its peers.
        if let Some(store) = self.existing_store()? {
            self.check_safeguards(&self.status(store)?)?;
        }
        self.store_to_take_over()
    }

    pub(crate) fn check_safeguards(&self, other: &Status) -> Result<()> {
        self.given()?.check_safeguards(self.existing_store()?, other)
    }

    /// As [`Self::write_store`], for a command that stores nothing until it has the peers to itself.
    pub(crate) fn store_to_take_over(&self) -> Result<&Store> {
        let network = self.network()?;
        let given = peers::Given::new(&self.options, network)?;
        let store = match self.store.get() {
            Some(store) => store,
            None => {
                let created = Store::open_or_create(&self.datadir, network)?;
                self.store.get_or_init(|| created)
            }
        };
        given.remember(store)?;
        Ok(store)
    }

    /// The status of the node that runs on the data directory, or that ran last.
    pub(crate) fn status(&self, store: &Store) -> Result<Status> {
        Ok(Status::read(&self.datadir, store)?)
    }

    /// How to connect, or `None` with nobody to dial. Creates and remembers nothing.
    pub(crate) fn node_config(&self) -> Result<Option<Config>> {
        self.given()?.node_config(self.existing_store()?)
    }

    /// Refuses a scan mode, given or remembered, in which nothing unconfirmed is ever seen.
    pub(crate) fn require_mempool(&self) -> Result<()> {
        if self.given()?.scan(self.existing_store()?)? == ScanMode::Compact {
            return Err(bad_input(
                "the scan mode is compact, which cannot see unconfirmed transactions; --scan auto \
                 can, but gives the peers a Bloom filter",
            ));
        }
        Ok(())
    }

    fn given(&self) -> Result<peers::Given<'_>> {
        peers::Given::new(&self.options, self.network()?)
    }

    fn unnamed_network(&self) -> anyhow::Error {
        bad_input(format!(
            "{} holds no wallet yet; start one with --network mainnet, testnet3, testnet4, signet \
             or regtest, or give another --datadir",
            self.datadir.display()
        ))
    }
}
