//! `sync` and `rescan`.

use std::time::{Duration, Instant};

use anyhow::Result;
use bloomlight_node::wallet::input::Birthday;
use bloomlight_node::{MEMPOOL_WAIT, Request};
use clap::Args;

use crate::args::values;
use crate::context::{Context, now};
use crate::operations;
use crate::session::{Follow, Session};

/// Peers ask for an announced transaction only after a delay, which a quick sync would not outlast.
const OFFER_WAIT: Duration = Duration::from_secs(10);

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
    pub(crate) fn run(self, context: &Context) -> Result<()> {
        let listen = self.mempool_wait.or(self.mempool.then_some(MEMPOOL_WAIT));
        if listen.is_some() {
            context.require_mempool()?;
        }
        let follow = if listen.is_some() { Follow::BlocksAndMempool } else { Follow::Blocks };
        let store = Session::open_store(context)?;
        let status = Session::run(context, store, follow, async |session| {
            if let Some(listen) = listen {
                session.serve(Request::Mempool, self.patience.timeout).await?;
                let length = humantime::format_duration(listen);
                tracing::info!("listening {length} for unconfirmed transactions");
                let start = Instant::now();
                while start.elapsed() < listen {
                    session.next_status().await?;
                }
            }
            let status = session.serve(Request::Sync, self.patience.timeout).await?;
            offer_queued(session).await?;
            Ok(status)
        })?;
        context.print(&operations::status(store, status)?)
    }
}

/// Stays connected for long enough that the peers can fetch our queued transactions.
async fn offer_queued(session: &mut Session<'_>) -> Result<()> {
    let mut start = Instant::now();
    for txid in session.store.queued()? {
        while session.store.is_queued(txid)? {
            if start.elapsed() >= OFFER_WAIT {
                tracing::warn!("{txid} is still queued; `bump` or `abandon` it if that lasts");
                break;
            }
            // A payment from shared keys is not offered before the mempool is known.
            let awaited_since = session.next_status().await?.mempool_awaited_since;
            if awaited_since.is_some_and(|since| now() <= since + MEMPOOL_WAIT.as_secs()) {
                start = Instant::now();
            }
        }
    }
    Ok(())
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
    pub(crate) fn run(self, context: &Context) -> Result<()> {
        let store = Session::open_store(context)?;
        store.rescan(self.since)?;
        let request = if self.reset { Request::Reset } else { Request::Sync };
        let status = Session::run(context, store, Follow::Blocks, async |session| {
            session.serve(request, self.patience.timeout).await
        })?;
        context.print(&operations::status(store, status)?)
    }
}
