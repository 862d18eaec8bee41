//! `webhook test`, `skip` and `replay`, and the options that say where webhooks go.

mod destination;

use std::io::{self, Write};

use anyhow::Result;
use bloomlight_server::{Backlog, Error};
use clap::Subcommand;
use serde::Serialize;

pub(crate) use self::destination::{Destination, Hook};
use crate::context::Context;
use crate::failure::bad_input;
use crate::output::Render;

#[derive(Debug, Subcommand)]
pub(crate) enum Webhook {
    /// Send the receiver one signed event of type `test`
    Test(Destination),
    /// Give up on the event that the receiver refuses, so that later ones go out
    Skip {
        /// That event, as `status` shows it
        #[arg(value_parser = event_id)]
        id: u64,
    },
    /// Deliver an event and all later ones again
    Replay {
        /// The first event to deliver, or 0 for all
        #[arg(value_parser = event_id)]
        id: u64,
    },
}

/// A receiver's log has the `webhook-id`, which ends in the event's.
fn event_id(text: &str) -> Result<u64, &'static str> {
    let digits = text.strip_prefix("evt_").and_then(|rest| rest.split_once('_'));
    let id = digits.map_or(text, |(_, id)| id).parse();
    id.map_err(|_| "give an event's id as `events` or `status` shows it, or its webhook-id")
}

impl Webhook {
    pub(crate) async fn run(self, context: &Context) -> Result<()> {
        let client = context.stored()?;
        let moved = match self {
            Self::Test(destination) => return test(context, destination).await,
            Self::Skip { id } => Backlog::skip(client, id).await,
            Self::Replay { id } => Backlog::replay(client, id).await,
        };
        let backlog = moved.map_err(|error| match error {
            Error::NoWebhook => bad_input(format!("{error}; give `watch` --webhook URL")),
            Error::NotRefused { .. } => bad_input(error),
            Error::UnknownEvent(_) => bad_input(format!("{error}; `events` lists them")),
            error => error.into(),
        })?;
        if !client.statuses().borrow().running {
            tracing::info!("nothing is delivered until `watch` runs");
        }
        context.print(&backlog)
    }
}

async fn test(context: &Context, destination: Destination) -> Result<()> {
    let hook = destination.prepare(context)?.ok_or_else(|| {
        bad_input(
            "there is no webhook to test; give --webhook URL, or set `webhook` in config.toml",
        )
    })?;
    context.print(&Tested { webhook_id: hook.send_test(context.stored()?).await? })
}

#[derive(Serialize)]
struct Tested {
    webhook_id: String,
}

impl Render for Tested {
    fn render(&self, out: &mut dyn Write) -> io::Result<()> {
        writeln!(out, "the receiver took {}", self.webhook_id)
    }
}
