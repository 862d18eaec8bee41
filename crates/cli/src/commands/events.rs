//! `events`.

use std::time::Duration;

use anyhow::Result;
use bloomlight_node::{Client, Error};
use clap::Args;

use super::query::warn_if_behind;
use crate::context::Context;
use crate::output;
use crate::signals::Stop;

/// How often to look for what another process has added.
const POLL: Duration = Duration::from_millis(50);
const PAGE: u32 = 1000;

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
    pub(crate) async fn run(mut self, context: &Context) -> Result<()> {
        let client = if self.follow { context.writer()?.clone() } else { context.reader()? };
        warn_if_behind(&client).await?;
        match client.check_event_id(self.after).await {
            Err(ahead @ Error::EventIdAhead) => tracing::warn!("{ahead}"),
            checked => checked?,
        }
        self.print_new(context, &client).await?;
        if !self.follow {
            return Ok(());
        }
        if !client.statuses().borrow().running {
            tracing::info!("no events will come until `watch` or `sync` runs");
        }
        let mut stop = Stop::listen()?;
        while tokio::time::timeout(POLL, stop.requested()).await.is_err() {
            self.print_new(context, &client).await?;
        }
        Ok(())
    }

    async fn print_new(&mut self, context: &Context, client: &Client) -> Result<()> {
        loop {
            let page = client.stored_events(self.after, PAGE).await?;
            let Some(last) = page.last() else { return Ok(()) };
            self.after = last.id;
            output::to_stdout(|out| {
                page.iter().try_for_each(|event| output::write(out, event, context.is_json()))
            })?;
        }
    }
}
