//! `sync` and `rescan`.

mod findings;

use std::time::Duration;

use anyhow::Result;
use bloomlight_node::wallet::input::Birthday;
use bloomlight_node::{Client, Error, MEMPOOL_WAIT};
use bloomlight_server::ServerStatus;
use clap::Args;

use self::findings::Mark;
use crate::context::Context;
use crate::session::{Follow, Session};
use crate::{scan_cost, values};

#[derive(Debug, Args)]
struct Patience {
    /// Give up after this long without progress
    #[arg(long, value_name = "DURATION", default_value = "60s", value_parser = values::duration)]
    timeout: Duration,
}

#[derive(Debug, Args)]
pub(crate) struct CatchUp {
    /// Also look for unconfirmed transactions
    #[arg(long)]
    mempool: bool,
    /// How long to listen for them, since the reply has no end; implies --mempool [default: 20s]
    #[arg(long, value_name = "DURATION", value_parser = values::duration)]
    mempool_wait: Option<Duration>,
    #[command(flatten)]
    patience: Patience,
}

impl CatchUp {
    pub(crate) async fn run(self, context: &Context) -> Result<()> {
        let listen = self.mempool_wait.or(self.mempool.then_some(MEMPOOL_WAIT));
        if listen.is_some() {
            context.require_mempool()?;
        }
        let follow = if listen.is_some() { Follow::BlocksAndMempool } else { Follow::Blocks };
        let client = context.writer_with_peers()?;
        let start = client.with_store(Mark::read).await?;
        scan_cost::announce(client).await?;
        let work = async {
            if let Some(length) = listen {
                client.listen(length, self.patience.timeout).await?;
            }
            sync(client, &self.patience).await
        };
        let status = Session::start(context, client, follow)?.finish(work).await?;
        report(context, client, start, &status).await
    }
}

/// Returns the status at the moment of being synced.
async fn sync(client: &Client, patience: &Patience) -> Result<ServerStatus, Error> {
    let node = client.sync(patience.timeout).await?;
    let mut status = ServerStatus::read(client).await?;
    status.client.node = node;
    Ok(status)
}

async fn report(
    context: &Context,
    client: &Client,
    start: Mark,
    status: &ServerStatus,
) -> Result<()> {
    let findings = client.with_store(move |store| start.findings(store)).await?;
    tracing::info!("{findings}");
    context.print(status)
}

#[derive(Debug, Args)]
pub(crate) struct Rescan {
    /// Scan from this height or date, lowering later birthdays [default: each watch's birthday]
    #[arg(long, value_name = "WHEN")]
    since: Option<Birthday>,
    /// First forget the chain, keeping watches and keys
    #[arg(long)]
    reset: bool,
    #[command(flatten)]
    patience: Patience,
}

impl Rescan {
    pub(crate) async fn run(self, context: &Context) -> Result<()> {
        let client = context.writer_with_peers()?;
        let start = client.with_store(Mark::read).await?;
        client.rescan(self.since, self.reset).await?;
        scan_cost::announce(client).await?;
        let session = Session::start(context, client, Follow::Blocks)?;
        let status = session.finish(sync(client, &self.patience)).await?;
        report(context, client, start, &status).await
    }
}
