//! The subcommands, each with its own arguments.

pub(crate) mod events;
pub(crate) mod query;
pub(crate) mod receive;
pub(crate) mod spend;
pub(crate) mod sync;
pub(crate) mod wait;
pub(crate) mod wallet;
pub(crate) mod watch;
pub(crate) mod watches;

use anyhow::Result;

use crate::args::{self, Command};
use crate::context::Context;
use crate::output;

pub(crate) fn run(command: Command, context: &Context) -> Result<()> {
    match command {
        Command::Add(add) => add.run(context),
        Command::List => watches::list(context),
        Command::Remove { watch } => watches::remove(context, &watch),
        Command::Sync(sync) => sync.run(context),
        Command::Watch(watch) => watch.run(context),
        Command::Rescan(rescan) => rescan.run(context),
        Command::Status => query::status(context),
        Command::Balance(selection) => query::balance(context, &selection),
        Command::History(history) => history.run(context),
        Command::Coins(selection) => query::coins(context, &selection),
        Command::Events(events) => events.run(context),
        Command::Filter => query::filter(context),
        Command::Proof { txid } => query::proof(context, txid),
        Command::VerifyProof { hex } => query::verify_proof(context, hex),
        Command::Wait(wait) => wait.run(context),
        Command::Wallet(wallet) => wallet.run(context),
        Command::Receive(receive) => receive.run(context),
        Command::Send(send) => send.run(context),
        Command::Bump(bump) => bump.run(context),
        Command::Broadcast(broadcast) => broadcast.run(context),
        Command::Abandon { txid } => spend::abandon(context, txid),
        Command::Completions { shell } => {
            // The generator panics on a closed pipe, so it writes to memory.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut args::grammar(), "bloomlight", &mut script);
            output::to_stdout(|out| out.write_all(&script))
        }
    }
}
