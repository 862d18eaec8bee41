//! `events`.

use anyhow::Result;
use bloomlight_node::{Error, EventStream};
use clap::Args;
use tokio::io::AsyncWriteExt as _;

use super::query::warn_if_behind;
use crate::context::Context;
use crate::signals::Stop;
use crate::{output, progress};

#[derive(Debug, Args)]
pub(crate) struct Events {
    /// Start after the event with this id
    #[arg(long, value_name = "ID", default_value_t = 0)]
    after: u64,
    /// Keep printing the events that a running `watch` or `sync` adds
    #[arg(long)]
    follow: bool,
}

impl Events {
    pub(crate) async fn run(self, context: &Context) -> Result<()> {
        let client = if self.follow { context.writer()?.clone() } else { context.reader()? };
        warn_if_behind(&client).await?;
        match client.check_event_id(self.after).await {
            Err(ahead @ Error::EventIdAhead) => tracing::warn!("{ahead}"),
            checked => checked?,
        }
        let (status, events) = (client.statuses().borrow().clone(), client.events(self.after));
        if !self.follow {
            let has_any = self.after < status.last_event;
            return if has_any { print(events, status.last_event, context).await } else { Ok(()) };
        }
        if !status.running {
            tracing::info!("no events will come until `watch` or `sync` runs");
        }
        let mut stop = Stop::listen()?;
        tokio::select! {
            () = stop.requested() => Ok(()),
            printed = print(events, u64::MAX, context) => printed,
        }
    }
}

/// Prints until `events` end or the id `last` is reached.
///
/// It writes from another thread, so that a reader who stalls does not stall the node.
pub(super) async fn print(mut events: EventStream, last: u64, context: &Context) -> Result<()> {
    let mut stdout = tokio::io::stdout();
    while let Some(page) = events.next_page().await? {
        let mut text = Vec::new();
        page.iter().try_for_each(|event| output::write(&mut text, event, context.is_json()))?;
        if progress::shares_screen_with_stdout() {
            progress::suspend(|| output::to_stdout(|out| out.write_all(&text)))?;
        } else {
            stdout.write_all(&text).await.map_err(output::stdout_error)?;
            stdout.flush().await.map_err(output::stdout_error)?;
        }
        if page.iter().any(|event| event.id >= last) {
            break;
        }
    }
    Ok(())
}
