//! `events`.

use anyhow::Result;
use bloomlight_node::wallet::Store;
use clap::Args;

use super::query::warn_if_behind;
use crate::context::Context;
use crate::output;
use crate::runtime::{self, Stop};
use crate::session::POLL;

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
    pub(crate) fn run(mut self, context: &Context) -> Result<()> {
        let store = if self.follow { context.write_store()? } else { context.read_store()? };
        let status = warn_if_behind(context, store)?;
        if !store.can_resume_after(self.after)? {
            tracing::warn!(
                "that id is ahead of this data directory and its clock, so --after skips events \
                 that are yet to come; start from 0"
            );
        }
        self.print_new(context, store)?;
        if !self.follow {
            return Ok(());
        }
        if !status.running {
            tracing::info!("no events will come until `watch` or `sync` runs");
        }
        runtime::block_on(async |mut stop: Stop| {
            while tokio::time::timeout(POLL, stop.requested()).await.is_err() {
                self.print_new(context, store)?;
            }
            Ok(())
        })
    }

    fn print_new(&mut self, context: &Context, store: &Store) -> Result<()> {
        loop {
            let page = store.events(self.after, PAGE)?;
            let Some(last) = page.last() else { return Ok(()) };
            self.after = last.id;
            output::to_stdout(|out| {
                page.iter().try_for_each(|event| output::write(out, event, context.is_json()))
            })?;
        }
    }
}
