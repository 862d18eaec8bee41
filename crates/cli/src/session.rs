//! Having a node at work: this process's own, or else that of the process which got there first.
//!
//! A session becomes the node when nobody else is, follows the other process's status while there
//! is one, takes over when it exits, and steps aside for a `watch`.

use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail};
use bloomlight_node::wallet::Store;
use bloomlight_node::{Config, Request, Status, Ticket};

use crate::context::Context;
use crate::own_node::OwnNode;
use crate::peers;
use crate::progress::{self, Progress};
use crate::runtime::{self, Stop};
use crate::watch_lock::WatchLock;

/// How often to look at what another process has written.
pub(crate) const POLL: Duration = Duration::from_millis(50);
/// A pause shorter than this needs no explanation.
pub(crate) const EXPLAIN_AFTER: Duration = Duration::from_secs(2);

/// Whether a session's own node asks for unconfirmed transactions.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Follow {
    Blocks,
    BlocksAndMempool,
}

pub(crate) struct Session<'a> {
    context: &'a Context,
    pub(crate) store: &'a Store,
    config: Option<Config>,
    own: Option<OwnNode>,
    pub(crate) progress: Progress,
    /// Whether the user has been told that another process has the peers.
    is_beside: bool,
}

impl<'a> Session<'a> {
    /// Opens the store for a command that needs peers, unless it would have none to ask.
    pub(crate) fn open_store(context: &Context) -> Result<&Store> {
        if context.node_config()?.is_none() {
            let status = context.existing_store()?.map(|store| context.status(store));
            if !status.transpose()?.is_some_and(|status| status.running) {
                return Err(peers::nobody_to_dial());
            }
        }
        context.write_store()
    }

    /// Runs `work` until it ends or a signal comes, and then stops any node of its own.
    pub(crate) fn run<T>(
        context: &'a Context,
        store: &'a Store,
        follow: Follow,
        work: impl AsyncFnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let mempool = follow == Follow::BlocksAndMempool;
        let config = context.node_config()?.map(|config| Config { mempool, ..config });
        let progress = Progress::default();
        let mut session = Self { context, store, config, own: None, progress, is_beside: false };
        runtime::block_on(async move |mut stop: Stop| {
            let result = tokio::select! {
                biased;
                () = stop.requested() => {
                    progress::leave_line();
                    Err(anyhow!("interrupted"))
                }
                result = work(&mut session) => result,
            };
            let closed = session.step_aside().await;
            result.and_then(|value| closed.map(|()| value))
        })
    }

    /// The status of whichever node runs, soon after the last call.
    pub(crate) async fn next_status(&mut self) -> Result<Status> {
        if WatchLock::is_held(&self.context.datadir) {
            self.step_aside().await?;
        } else if self.own.is_none()
            && let Some(config) = &self.config
            && let Some(built) = OwnNode::build(self.context, self.store, config)?
        {
            self.own = Some(OwnNode::start(built, self.store, config)?);
        }
        let status = match &mut self.own {
            Some(own) => own.next_status(self.store).await?,
            None => self.status_of_other().await?,
        };
        self.progress.show(&status);
        Ok(status)
    }

    async fn status_of_other(&mut self) -> Result<Status> {
        tokio::time::sleep(POLL).await;
        let status = self.context.status(self.store)?;
        self.context.check_safeguards(&status)?;
        if !status.running {
            if self.config.is_none() && !WatchLock::is_held(&self.context.datadir) {
                return Err(peers::nobody_to_dial());
            }
        } else if !std::mem::replace(&mut self.is_beside, true) {
            tracing::info!("another process is talking to the peers; following its progress");
        }
        Ok(status)
    }

    async fn step_aside(&mut self) -> Result<()> {
        match self.own.take() {
            Some(own) => own.shut_down().await,
            None => Ok(()),
        }
    }

    pub(crate) fn submit(&self, request: Request) -> Result<Ticket> {
        let ticket = request.submit(self.store)?;
        self.wake();
        Ok(ticket)
    }

    /// Tells a node of this process that the store has changed.
    pub(crate) fn wake(&self) {
        if let Some(own) = &self.own {
            own.wake();
        }
    }

    /// Has `request` served. Fails if no peer can, or if nothing moves for as long as `patience`.
    pub(crate) async fn serve(&mut self, request: Request, patience: Duration) -> Result<Status> {
        let ticket = self.submit(request)?;
        let asked_at = Instant::now();
        let (mut progress, mut moved_at) = (None, asked_at);
        loop {
            let status = self.next_status().await?;
            if status.has_served(ticket) && status.synced {
                return Ok(status);
            }
            if progress.replace(status.progress) != Some(status.progress) {
                moved_at = Instant::now();
            }
            let cause = status.waiting.as_deref().unwrap_or("the peers do not answer");
            // Another process's verdict may be from before it saw the request.
            if status.stuck && (self.own.is_some() || asked_at.elapsed() >= EXPLAIN_AFTER) {
                bail!("cannot sync: {cause}");
            }
            if moved_at.elapsed() >= patience {
                bail!("no progress for {}: {cause}", humantime::format_duration(patience));
            }
            if moved_at.elapsed() >= EXPLAIN_AFTER {
                self.progress.explain(&status);
            }
        }
    }
}
