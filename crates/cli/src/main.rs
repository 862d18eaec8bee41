//! The `bloomlight` command: arguments, configuration, output, the HTTP API and webhooks.
//!
//! Protocol and ledger rules live in the libraries. The command line and the API share
//! [`operations`]; every command that needs peers goes through a [`session::Session`].

mod api;
mod args;
mod commands;
mod config;
mod context;
mod failure;
mod files;
mod logging;
mod operations;
mod output;
mod own_node;
mod peers;
mod progress;
mod prompt;
mod runtime;
mod session;
mod watch_lock;
mod webhook;

use std::process::ExitCode;

use crate::context::Context;

fn main() -> ExitCode {
    run().map_or_else(|error| failure::report(&error), |()| ExitCode::SUCCESS)
}

fn run() -> anyhow::Result<()> {
    let (command, flags) = args::parse(std::env::args_os())?;
    let context = Context::new(flags.resolve()?)?;
    logging::init(&context.options);
    commands::run(command, &context)
}
