//! The `bloomlight` command: arguments in, a call on a [`Client`](bloomlight_node::Client), text out.
//!
//! Every rule lives in the libraries. A command that needs peers does its work in a
//! [`session::Session`].

mod args;
mod commands;
mod config;
mod context;
mod exit;
mod failure;
mod files;
mod help;
mod logging;
mod output;
mod progress;
mod prompt;
mod psbt_file;
mod remedy;
mod scan_cost;
mod session;
mod signals;
mod values;

use std::process::ExitCode;

use crate::context::Context;

fn main() -> ExitCode {
    // The options may be what fails, so until they are read this is a guess.
    let mut is_json = args::asks_for_json();
    run(&mut is_json).map_or_else(|error| exit::report(&error, is_json), |()| ExitCode::SUCCESS)
}

fn run(is_json: &mut bool) -> anyhow::Result<()> {
    let (command, flags) = args::parse(std::env::args_os())?;
    let context = Context::new(flags.resolve()?)?;
    *is_json = context.is_json();
    logging::init(context.options.log_level, context.options.log_format);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(command.run(&context));
    // A stalled look-up or write must not hold up the exit.
    runtime.shutdown_background();
    result
}
