//! `sync` and `rescan`.

mod findings;

use std::time::Duration;

use anyhow::Result;
use bloomlight_node::wallet::input::Birthday;
use bloomlight_node::{Error, MEMPOOL_WAIT};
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
        let start = context.writer_with_peers()?.with_store(Mark::read).await?;
        sync(context, start, listen, self.patience).await
    }
}

/// Catches up, after listening to the mempools if that is wanted, and says what is new since `start`.
async fn sync(
    context: &Context,
    start: Mark,
    listen: Option<Duration>,
    Patience { timeout }: Patience,
) -> Result<()> {
    let follow = listen.map_or(Follow::Blocks, Follow::MempoolFor);
    let client = context.created()?;
    scan_cost::announce(client).await?;
    let work = async {
        if let Some(length) = listen {
            client.listen(length, timeout).await?;
        }
        // The status at the moment of being synced, before the node stops.
        let node = client.sync(timeout).await?;
        let mut status = ServerStatus::read(client).await?;
        status.client.node = node;
        Ok::<_, Error>(status)
    };
    let status = Session::start(context, client, follow)?.finish(work).await?;
    let findings = client.with_store(move |store| start.findings(store)).await?;
    tracing::info!("{findings}");
    context.print(&status)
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
        sync(context, start, None, self.patience).await
    }
}
