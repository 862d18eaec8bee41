//! `watch`: the long-running node, with its event output, webhook and servers.

mod serving;

use std::pin::pin;
use std::time::Duration;

use anyhow::Result;
use bloomlight_node::wallet::Store;
use bloomlight_node::{AddedWatch, Error, MEMPOOL_WAIT};
use clap::Args;
use futures_util::FutureExt as _;

use self::serving::Serving;
use super::events;
use super::watches::Add;
use crate::context::Context;
use crate::failure::Failure;
use crate::progress::Progress;
use crate::session::Session;
use crate::signals::Stop;
use crate::{scan_cost, values};

/// How long a slow reader of standard output may hold up the exit.
const LAST_OUTPUT: Duration = Duration::from_secs(2);
/// More watches than this are counted rather than listed.
const WATCHES_LISTED: usize = 10;

#[derive(Debug, Args)]
pub(crate) struct Watch {
    #[command(flatten)]
    add: Add,
    #[command(flatten)]
    serving: Serving,
    /// How long invoices and Electrum's clients wait for a peer that lists nothing from its mempool [default: 20s]
    #[arg(long, value_name = "DURATION", value_parser = values::duration)]
    mempool_wait: Option<Duration>,
}

impl Watch {
    pub(crate) async fn run(self, context: &Context) -> Result<()> {
        let (watches, add_options) = self.add.prepare(context)?;
        let (mut options, peeked) = (context.peer_options()?, context.peek()?);
        options.base.mempool_wait = self.mempool_wait.unwrap_or(MEMPOOL_WAIT);
        options.config(&peeked)?.ok_or(Error::NobodyToDial)?;
        // A second `watch` is refused before it binds a port or changes a setting.
        peeked.check_not_taken_over()?;
        let servers = self.serving.prepare(context)?;

        let (client, mut stop) = (context.created()?, Stop::listen()?);
        let last_event = client.with_store(Store::last_event_id).await?;
        let node = tokio::select! {
            node = client.take_over(&options) => node?,
            () = stop.requested() => return Ok(()),
        };
        announce(&client.add_watches(watches, add_options).await?);
        if !client.with_store(Store::has_watches).await? {
            tracing::warn!("nothing is watched yet; `bloomlight add TARGET` works beside this");
        }
        scan_cost::announce(client).await?;
        let deliveries = servers.start(client).await?;
        let mut session = Session::around(client, stop, node.run(), Progress::new(true));

        let mut printing = pin!(events::print(client.events(last_event), u64::MAX, context).fuse());
        let serving = async {
            tokio::select! {
                Err(error) = &mut printing => Err(error),
                Some(Err(error)) = async { Some(deliveries?.await) } => Err(error.into()),
                else => Ok(()),
            }
        };
        let result = match session.attend(serving).await {
            Err(error) if matches!(error.downcast_ref(), Some(Failure::Interrupted)) => Ok(()),
            result => result,
        };
        result.and(session.close().await)?;
        tokio::time::timeout(LAST_OUTPUT, printing).await.unwrap_or(Ok(()))
    }
}

fn announce(added: &[AddedWatch]) {
    if added.len() > WATCHES_LISTED {
        return tracing::info!("watching {} targets", added.len());
    }
    for added in added {
        tracing::info!("watching {}", added.watch.target);
        added.first_addresses.iter().for_each(|address| tracing::info!("  {address}"));
    }
}
