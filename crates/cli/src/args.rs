//! The command line's grammar, and which code each command runs.

use std::ffi::OsString;
use std::path::PathBuf;

use bloomlight_node::wallet::input::{CoinRef, TxRef};
use bloomlight_node::wallet::spend::FollowUp;
use clap::{Arg, Args, CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::commands::{
    backup, events, invoice, labels, psbt, query, receive, spend, sync, wait, wallet, watch,
    watches, webhook,
};
use crate::config::{Options, ignore_empty_variable};
use crate::context::Context;
use crate::{help, output};

/// A Bitcoin light client: the coins and history of a full node's wallet, without running one
#[derive(Debug, Parser)]
#[command(name = "bloomlight", version, after_help = AFTER_HELP)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

const AFTER_HELP: &str = "\
Each global option is also a variable (--fp-rate is BLOOMLIGHT_FP_RATE) and a
key of the configuration file. A flag overrides a variable, which overrides the
file. `bloomlight COMMAND --help` gives a command's own options.

To watch an address:  bloomlight --network testnet4 watch ADDRESS
To start a wallet:    bloomlight --network testnet4 wallet create";

#[derive(Debug, Subcommand)]
pub(crate) enum Command {
    /// Watch addresses, descriptors or extended public keys
    Add(watches::Add),
    /// List the watches
    List,
    /// Stop watching, keeping events and keys
    Remove {
        /// An id, a label or a target
        watch: String,
    },
    /// Catch up with the peers' blocks, then exit
    Sync(sync::CatchUp),
    /// Add watches, catch up, and follow new payments until stopped
    Watch(watch::Watch),
    /// Scan the chain again
    Rescan(sync::Rescan),
    /// Show the chain, the scan and the peers
    Status,
    /// Show the balance
    Balance(query::Only),
    /// List transactions, newest first
    History(query::History),
    /// Show one transaction: its fee, inputs and recipients
    Tx {
        /// Its id, or the first four or more digits
        txid: TxRef,
        #[command(flatten)]
        only: query::Only,
    },
    /// List unspent outputs
    Coins(query::Only),
    /// List the addresses that were handed out or paid
    Addresses(query::Only),
    /// Show what one address has received
    Address {
        /// A watched address
        address: String,
    },
    /// Label an address, a transaction or a coin
    Label(labels::Label),
    /// Export or import labels (BIP329)
    #[command(subcommand)]
    Labels(labels::Labels),
    /// Keep `send` from spending coins
    Freeze {
        /// As `coins` lists them
        #[arg(required = true, value_name = "TXID:VOUT")]
        coins: Vec<CoinRef>,
    },
    /// Let `send` spend frozen coins again
    Unfreeze {
        /// As `coins` lists them
        #[arg(required = true, value_name = "TXID:VOUT")]
        coins: Vec<CoinRef>,
    },
    /// Replay the event log
    Events(events::Events),
    /// Describe the Bloom filter
    Filter,
    /// Print a transaction's Merkle proof, as gettxoutproof does
    Proof {
        /// A confirmed transaction of this wallet
        txid: TxRef,
    },
    /// Check a Merkle proof against the best chain
    VerifyProof {
        /// The proof, or - for standard input
        hex: String,
    },
    /// Wait until an address is paid, or a transaction confirms
    Wait(wait::Wait),
    /// Create or restore a wallet whose keys are kept here
    #[command(subcommand)]
    Wallet(wallet::Wallet),
    /// Hand out a fresh address
    Receive(receive::Receive),
    /// Ask for payments, and see how they stand
    #[command(subcommand)]
    Invoice(invoice::Invoice),
    /// Test the webhook, or skip or replay its events
    #[command(subcommand)]
    Webhook(webhook::Webhook),
    /// Save the wallet in one new file, also while `watch` runs
    Backup {
        /// The file to create, outside the data directory
        file: PathBuf,
    },
    /// Unpack a backup into a data directory that has no wallet
    Restore {
        /// A file that `backup` wrote; for seed words, see `wallet restore`
        file: PathBuf,
    },
    /// Pay, or write a PSBT for another signer
    Send(spend::Pay),
    /// Speed up a pending transaction with a higher fee
    Bump(spend::Bump),
    /// Replace a pending payment with one back to yourself
    Cancel(spend::Pending),
    /// Show, sign or combine PSBTs
    #[command(subcommand)]
    Psbt(psbt::Command),
    /// Send a transaction that was signed elsewhere
    Broadcast(spend::Broadcast),
    /// Give up a queued payment or a PSBT, and free its coins
    Abandon {
        /// The id that `send` or `bump` printed
        txid: TxRef,
    },
    /// Print a completion script for a shell
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

impl Command {
    pub(crate) async fn run(self, context: &Context) -> anyhow::Result<()> {
        match self {
            Self::Add(add) => add.run(context).await,
            Self::List => watches::list(context).await,
            Self::Remove { watch } => watches::remove(context, watch).await,
            Self::Sync(sync) => sync.run(context).await,
            Self::Watch(watch) => watch.run(context).await,
            Self::Rescan(rescan) => rescan.run(context).await,
            Self::Status => query::status(context).await,
            Self::Balance(only) => query::balance(context, only).await,
            Self::History(history) => history.run(context).await,
            Self::Coins(only) => query::coins(context, only).await,
            Self::Tx { txid, only } => query::transaction(context, txid, only).await,
            Self::Addresses(only) => query::addresses(context, only).await,
            Self::Address { address } => query::address(context, &address).await,
            Self::Label(label) => label.run(context).await,
            Self::Labels(labels) => labels.run(context).await,
            Self::Freeze { coins } => labels::set_frozen(context, coins, true).await,
            Self::Unfreeze { coins } => labels::set_frozen(context, coins, false).await,
            Self::Events(events) => events.run(context).await,
            Self::Filter => query::filter(context).await,
            Self::Proof { txid } => query::proof(context, txid).await,
            Self::VerifyProof { hex } => query::verify_proof(context, hex).await,
            Self::Wait(wait) => wait.run(context).await,
            Self::Wallet(wallet) => wallet.run(context),
            Self::Receive(receive) => receive.run(context).await,
            Self::Invoice(invoice) => invoice.run(context).await,
            Self::Webhook(webhook) => webhook.run(context).await,
            Self::Backup { file } => backup::backup(context, file).await,
            Self::Restore { file } => backup::restore(context, &file),
            Self::Send(send) => send.run(context).await,
            Self::Bump(bump) => bump.run(context).await,
            Self::Psbt(psbt) => psbt.run(context).await,
            Self::Cancel(pending) => pending.follow_up(FollowUp::Cancel, context).await,
            Self::Broadcast(broadcast) => broadcast.run(context).await,
            Self::Abandon { txid } => spend::abandon(context, txid).await,
            Self::Completions { shell } => {
                // The generator panics on a closed pipe, so it writes to memory.
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut grammar(), "bloomlight", &mut script);
                output::to_stdout(|out| out.write_all(&script))
            }
        }
    }
}

/// The whole grammar, with the global options at every level.
fn grammar() -> clap::Command {
    let options = Options::augment_args(clap::Command::new(""));
    let globals: Vec<Arg> = options
        .get_arguments()
        .map(|arg| arg.clone().env(None).help_heading("Global options").display_order(usize::MAX))
        .collect();
    with_globals(help::grouped(Cli::command()), &globals)
}

/// Clap's own global arguments would lose a `--peer` before the subcommand to one after it, and
/// would not let `wait` give `--confirmations` a meaning of its own.
fn with_globals(mut command: clap::Command, globals: &[Arg]) -> clap::Command {
    for global in globals {
        let is_taken = command.get_arguments().any(|own| own.get_long() == global.get_long());
        let global = global.clone();
        command = command.arg(if is_taken { global.long("settled-at").hide(true) } else { global });
    }
    command
        .mut_args(ignore_empty_variable)
        .mut_subcommands(|subcommand| with_globals(subcommand, globals))
}

/// Whether the arguments or the environment ask for JSON, even if the rest cannot be read.
pub(crate) fn asks_for_json() -> bool {
    std::env::args_os().any(|argument| argument == "--json" || argument == "--json=true")
        || std::env::var("BLOOMLIGHT_JSON").is_ok_and(|value| matches!(&*value, "1" | "true"))
}

/// Splits `arguments` into the command and the global flags.
pub(crate) fn parse(
    arguments: impl IntoIterator<Item = impl Into<OsString> + Clone>,
) -> Result<(Command, Options), clap::Error> {
    let matches = grammar().try_get_matches_from(arguments)?;
    let mut flags = Options::default();
    for level in std::iter::successors(Some(&matches), |level| Some(level.subcommand()?.1)) {
        let mut later = Options::from_arg_matches(level)?;
        later.peer.splice(..0, flags.peer.drain(..));
        flags = later.or(flags);
    }
    let mut command = Cli::from_arg_matches(&matches)?.command;
    if let Command::Wait(wait) = &mut command {
        wait.depth = wait.depth.or(flags.confirmations);
    }
    Ok((command, flags))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_line(line: &str) -> (Command, Options) {
        parse(line.split(' ')).unwrap()
    }

    #[test]
    fn the_grammar_is_consistent() {
        grammar().debug_assert();
    }

    #[test]
    fn the_help_lists_every_command_in_a_group_within_80_columns() {
        let help = grammar().term_width(80).render_help().to_string();
        for command in grammar().get_subcommands() {
            let (name, about) = (command.get_name(), command.get_about().unwrap());
            let line = format!("\n  {name:13}{about}\n");
            assert!(
                help.contains(&line),
                "put `{name}` in a group in help.rs, and keep it to a line"
            );
        }
        help.lines().for_each(|line| assert!(line.chars().count() <= 80, "{line}"));
    }

    #[test]
    fn peers_on_both_sides_of_the_subcommand_add_up() {
        let (_, flags) = parse_line("bloomlight --peer a --json sync --peer b,c");
        assert_eq!(flags.peer, ["a", "b", "c"]);
        assert_eq!(flags.json, Some(true));
    }

    #[test]
    fn the_confirmations_of_wait_do_not_settle_events() {
        let (command, flags) = parse_line("bloomlight wait ADDRESS --confirmations 0");
        assert!(matches!(command, Command::Wait(wait) if wait.depth == Some(0)));
        assert_eq!(flags.confirmations, None);
    }
}
