//! Sharing a data directory among processes, of which one at a time talks to the peers.

use std::time::{Duration, Instant};

use bloomlight_wallet::{Store, StoreError};

use super::{Client, PeerOptions, PeerTrial, StatusSender};
use crate::files::Tenure;
use crate::{Config, Error, Node, Status, unix_time};

/// How often to look at what another process has written.
pub(super) const POLL: Duration = Duration::from_millis(50);
/// The setting that holds when a process last asked to take over.
const WANTED_AT: &str = "wanted at";
/// The seconds for which such a request stands.
const WANTED_FOR: u64 = 3;
const EXPLAIN_AFTER: Duration = Duration::from_secs(2);

/// A node that runs whenever no other process's does, and otherwise follows that one.
#[derive(Debug)]
pub struct SharedNode {
    client: Client,
    sender: StatusSender,
    options: PeerOptions,
    /// None with nobody to dial.
    config: Option<Config>,
}

impl SharedNode {
    pub(super) fn new(client: &Client, options: PeerOptions) -> Result<Self, Error> {
        let config = options.config(client)?;
        options.remember(client)?;
        Ok(Self {
            sender: client.link.take_status_sender()?,
            client: client.clone(),
            options,
            config,
        })
    }

    /// Works until [`Client::shutdown`] is called, or until no node can run for it.
    pub async fn run(self) -> Result<(), Error> {
        let result = self.run_or_follow().await;
        self.client.link.stores.close();
        result
    }

    async fn run_or_follow(&self) -> Result<(), Error> {
        let (link, mut is_explained) = (&self.client.link, false);
        while !link.is_stopping() {
            let is_wanted = link.with_store(is_wanted).await?;
            if let Some(config) = self.config.as_ref().filter(|_| !is_wanted)
                && let Some(node) = try_build(&self.client, config, &self.sender, Tenure::Passing)?
            {
                let trial = PeerTrial::begin(&self.client, config)?;
                let mut running = std::pin::pin!(node.with_trial(trial).run_once());
                tokio::select! {
                    ended = &mut running => ended?,
                    wanted = self.until_wanted() => {
                        link.step_aside();
                        wanted.and(running.await)?;
                    }
                }
                continue;
            }
            let directory = link.directory.clone();
            let status = link.with_store(move |store| Status::read(&directory, store)).await?;
            self.options.check_safeguards(&self.client, &status)?;
            if !status.running && self.config.is_none() && !is_wanted {
                return Err(Error::NobodyToDial);
            }
            if status.running && !std::mem::replace(&mut is_explained, true) {
                tracing::info!("another process is talking to the peers; following its progress");
            }
            self.sender.send_replace(status);
            tokio::time::sleep(POLL).await;
        }
        Ok(())
    }

    async fn until_wanted(&self) -> Result<(), Error> {
        while !self.client.link.with_store(is_wanted).await? {
            tokio::time::sleep(4 * POLL).await;
        }
        Ok(())
    }
}

fn is_wanted(store: &Store) -> Result<bool, StoreError> {
    Ok(store.setting(WANTED_AT)?.is_some_and(|at: u64| unix_time().abs_diff(at) <= WANTED_FOR))
}

/// Takes the data directory's lock, unless another process has it.
fn try_build(
    client: &Client,
    config: &Config,
    sender: &StatusSender,
    tenure: Tenure,
) -> Result<Option<Node>, Error> {
    match Node::open(client, config.clone(), sender.clone(), tenure) {
        Err(Error::Busy { .. }) => Ok(None),
        built => built.map(Some),
    }
}

pub(super) async fn take_over(client: &Client, options: &PeerOptions) -> Result<Node, Error> {
    let config = options.config(client)?.ok_or(Error::NobodyToDial)?;
    let sender = client.link.take_status_sender()?;
    let want =
        async |at: u64| client.with_store(move |store| store.set_setting(WANTED_AT, &at)).await;
    let (mut asked_at, mut silent_until) = (0, Some(Instant::now() + EXPLAIN_AFTER));
    loop {
        if let Some(node) = try_build(client, &config, &sender, Tenure::Lasting)? {
            // Not before, or a process that is refused could turn the proxy off.
            options.store(client)?;
            want(0).await?;
            return Ok(node.with_trial(PeerTrial::begin(client, &config)?));
        }
        client.check_not_taken_over()?;
        if std::mem::replace(&mut asked_at, unix_time()) != asked_at {
            want(asked_at).await?;
        }
        if silent_until.take_if(|until| *until < Instant::now()).is_some() {
            tracing::info!("waiting for another process to release the data directory");
        }
        tokio::time::sleep(POLL).await;
    }
}
