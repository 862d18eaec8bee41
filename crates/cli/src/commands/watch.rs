//! `watch`: the long-running node, with its event output, webhook and HTTP API.

use std::net::SocketAddr;
use std::pin::pin;
use std::time::{Duration, Instant};

use anyhow::Result;
use bloomlight_node::wallet::Store;
use bloomlight_node::{Config, EventStream, Handle, Node};
use clap::Args;
use futures_util::FutureExt as _;
use tokio::io::AsyncWriteExt as _;

use super::watches::Add;
use crate::args::values;
use crate::context::Context;
use crate::operations::NewWatches;
use crate::own_node::OwnNode;
use crate::progress::{self, Progress};
use crate::runtime::{self, Stop};
use crate::session::{EXPLAIN_AFTER, POLL};
use crate::watch_lock::WatchLock;
use crate::{api, output, peers, webhook};

/// How long a slow reader of standard output may hold up the exit.
const LAST_OUTPUT: Duration = Duration::from_secs(2);
const OUTPUT_BATCH_BYTES: usize = 32 << 10;
/// More watches than this are counted rather than listed.
const WATCHES_LISTED: usize = 10;

#[derive(Debug, Args)]
pub(crate) struct Watch {
    #[command(flatten)]
    add: Add,
    /// Serve the HTTP API here; its token is api.token in the data directory
    #[arg(long, env = "BLOOMLIGHT_LISTEN", value_name = "ADDR", value_parser = values::listen_address)]
    listen: Option<SocketAddr>,
    #[command(flatten)]
    webhook: webhook::Settings,
}

impl Watch {
    pub(crate) fn run(self, context: &Context) -> Result<()> {
        let watches = self.add.prepare(context)?;
        let config = context.node_config()?.ok_or_else(peers::nobody_to_dial)?;
        let webhook = self.webhook.prepare(config.proxy.as_ref())?;
        // A second `watch` is refused before it binds a port or changes a setting.
        let lock = || WatchLock::acquire(&context.datadir);
        let early_lock = context.existing_store()?.map(|_| lock()).transpose()?;
        let server = self.listen.map(api::Server::bind).transpose()?;
        let store = context.store_to_take_over()?;
        let _lock = early_lock.map_or_else(lock, Ok)?;
        let last_event = store.last_event_id()?;

        runtime::block_on(async |mut stop: Stop| {
            let built = tokio::select! {
                built = take_over(context, store, &config) => built?,
                () = stop.requested() => return Ok(()),
            };
            let handle = built.1.clone();
            add(watches, store)?;
            let deliveries = webhook.map(|hook| hook.start(context, store, &handle)).transpose()?;
            if let Some(server) = server {
                server.start(&context.datadir, handle.clone())?;
            }
            let mut node = OwnNode::start(built, store, &config)?;

            let mut printing = pin!(print_events(handle.events(last_event), context).fuse());
            let result = tokio::select! {
                result = narrate(&mut node, store) => result,
                Err(error) = &mut printing => Err(error),
                Some(Err(error)) = async { Some(deliveries?.await) } => Err(error),
                () = stop.requested() => Ok(()),
            };
            result.and(node.shut_down().await)?;
            tokio::time::timeout(LAST_OUTPUT, printing).await.unwrap_or(Ok(()))
        })
    }
}

/// Waits for any other command that talks to the peers to step aside.
async fn take_over(context: &Context, store: &Store, config: &Config) -> Result<(Node, Handle)> {
    let mut silent_until = Some(Instant::now() + EXPLAIN_AFTER);
    loop {
        if let Some(built) = OwnNode::build(context, store, config)? {
            return Ok(built);
        }
        if silent_until.take_if(|until| *until < Instant::now()).is_some() {
            tracing::info!("waiting for another process to release the data directory");
        }
        tokio::time::sleep(POLL).await;
    }
}

fn add(watches: NewWatches, store: &Store) -> Result<()> {
    let added = watches.add(store)?;
    if added.len() > WATCHES_LISTED {
        tracing::info!("watching {} targets", added.len());
    } else {
        for added in &added {
            tracing::info!("watching {}", added.watch.target);
            added.first_addresses.iter().for_each(|address| tracing::info!("  {address}"));
        }
    }
    if !store.has_watches()? {
        tracing::warn!("nothing is watched yet; `bloomlight add TARGET` works beside this");
    }
    Ok(())
}

/// Tells on standard error how the node fares, until it fails.
async fn narrate(node: &mut OwnNode, store: &Store) -> Result<()> {
    let mut progress = Progress::default();
    let (mut steps, mut moved_at) = (0, Instant::now());
    let mut was_synced = false;
    loop {
        let status = node.next_status(store).await?;
        progress.show(&status);
        if status.synced || status.progress != steps {
            (steps, moved_at) = (status.progress, Instant::now());
        }
        if status.synced || status.stuck || moved_at.elapsed() >= EXPLAIN_AFTER {
            progress.explain(&status);
            if status.synced && !was_synced {
                tracing::info!("synced at block {}", status.height);
            }
            was_synced = status.synced;
        }
    }
}

/// Writes from another thread, so that a reader who stalls does not stall the node.
async fn print_events(mut events: EventStream, context: &Context) -> Result<()> {
    let mut stdout = tokio::io::stdout();
    let mut batch = Vec::new();
    while let Some(event) = events.next().await? {
        batch.clear();
        output::write(&mut batch, &event, context.is_json())?;
        while batch.len() < OUTPUT_BATCH_BYTES
            && let Some(event) = events.next().now_or_never().transpose()?.flatten()
        {
            output::write(&mut batch, &event, context.is_json())?;
        }
        if progress::shares_screen_with_stdout() {
            progress::suspend(|| output::to_stdout(|out| out.write_all(&batch)))?;
        } else {
            stdout.write_all(&batch).await.map_err(output::stdout_error)?;
            stdout.flush().await.map_err(output::stdout_error)?;
        }
    }
    Ok(())
}
