//! How a failed command ends: its exit code, and a message that repeats no secret.

use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

use bloomlight_node::bitcoin::Network;
use bloomlight_node::wallet::input::{Target, TargetError};
use bloomlight_node::wallet::keys::SeedFileError;
use bloomlight_node::wallet::spend::SpendError;
use bloomlight_node::wallet::{StoreError, WatchError};

use crate::output::Escaped;

/// The failures that a caller can tell from the rest.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    #[error("{0}")]
    BadInput(String),
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    TimedOut(String),
    #[error("{0}")]
    Queued(String),
    #[error("standard output was closed")]
    ClosedPipe,
}

pub(crate) fn bad_input(message: impl Display) -> anyhow::Error {
    Failure::BadInput(format!("{message:#}")).into()
}

pub(crate) trait OrBadInput<T> {
    /// Puts an error down to what the user gave.
    fn or_bad_input(self) -> anyhow::Result<T>;
}

impl<T, E: Display> OrBadInput<T> for Result<T, E> {
    fn or_bad_input(self) -> anyhow::Result<T> {
        self.map_err(bad_input)
    }
}

/// Whether `error` says that something asked for by name does not exist.
pub(crate) fn is_not_found(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(Failure::NotFound(_)))
        || matches!(error.downcast_ref(), Some(WatchError::Unknown))
}

/// Whether other input would have avoided `error`.
pub(crate) fn is_bad_input(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(Failure::BadInput(_)))
        || matches!(error.downcast_ref(), Some(bloomlight_node::Error::Proof(_)))
        || matches!(error.downcast_ref(), Some(StoreError::WrongNetwork { .. }))
        || error.downcast_ref().is_some_and(is_bad_watch)
        || error.downcast_ref().is_some_and(is_bad_request_to_spend)
}

fn is_bad_watch(error: &WatchError) -> bool {
    !matches!(error, WatchError::Store(_))
}

fn is_bad_request_to_spend(error: &SpendError) -> bool {
    use SpendError::*;
    match error {
        Watch(error) => is_bad_watch(error),
        SeedFile(error) => {
            matches!(error, SeedFileError::WrongPassphrase | SeedFileError::Exists(_))
        }
        NoRecipient
        | SkipTo { .. }
        | SeveralSweeps
        | Dust { .. }
        | AbsurdFee
        | BumpTooLow { .. }
        | Undecodable
        | Malformed(_)
        | Unsigned(_)
        | NoWallet
        | ChooseWatch
        | NotADescriptor(_)
        | NotRanged(_)
        | UnknownScriptType(_)
        | UnknownCoin(_)
        | Unspendable { .. }
        | BelowFloor(_)
        | Repeated(_)
        | Conflicts(_)
        | NothingToReplace(_)
        | CouldStillConfirm(_)
        | MustReuse(_)
        | AwaitRival(_)
        | WatchOnly
        | NotOurs(_) => true,
        _ => false,
    }
}

/// The error and its causes on one line, without anything shaped like a private key.
pub(crate) fn describe(error: &anyhow::Error) -> String {
    let mut message = String::new();
    for cause in error.chain().map(ToString::to_string) {
        if !message.contains(&cause) {
            message += if message.is_empty() { "" } else { ": " };
            message += &cause;
        }
    }
    let words = message.split(|c: char| !c.is_ascii_alphanumeric());
    words
        .filter(|word| holds_secret(word))
        .fold(message.clone(), |message, secret| message.replace(secret, "[private key]"))
}

fn holds_secret(text: &str) -> bool {
    let refusal = Target::parse(text, Network::Bitcoin).err();
    matches!(refusal, Some(TargetError::PrivateKey | TargetError::SeedWords))
}

/// Tells the user what went wrong.
pub(crate) fn report(error: &anyhow::Error) -> ExitCode {
    if let Some(usage) = error.downcast_ref() {
        return report_usage(usage);
    }
    let code = match error.downcast_ref() {
        Some(Failure::ClosedPipe) => return ExitCode::SUCCESS,
        Some(Failure::Queued(_)) => 3,
        Some(Failure::TimedOut(_)) => 124,
        _ if is_bad_input(error) => 2,
        _ => 1,
    };
    let message = describe(error);
    if crate::logging::is_json() {
        tracing::error!("{message}");
    } else {
        print_error(&message);
    }
    ExitCode::from(code)
}

fn report_usage(error: &clap::Error) -> ExitCode {
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    if error.use_stderr() && holds_secret(&arguments.join(" ".as_ref()).to_string_lossy()) {
        print_error(
            "the arguments are not valid, and are not shown because they seem to hold a private \
             key or seed words; no command takes those as arguments (see --help)",
        );
    } else {
        // Nobody is left to tell if this fails.
        let _ = error.print();
    }
    ExitCode::from(if error.use_stderr() { 2 } else { 0 })
}

fn print_error(message: &str) {
    let _ = writeln!(io::stderr(), "error: {}", Escaped(message));
}
