//! How a failed command ends: its exit code, and a message that repeats no secret.

use std::io::{self, Write};
use std::process::ExitCode;

use bloomlight_node::{Error, ErrorKind, describe, holds_secret};
use console::style;
use serde_json::json;

use crate::failure::Failure;
use crate::output::{Escaped, layout};
use crate::{logging, remedy};

/// Tells the user what went wrong.
pub(crate) fn report(error: &anyhow::Error, is_json: bool) -> ExitCode {
    if let Some(usage) = error.downcast_ref() {
        return report_usage(usage, is_json);
    }
    let from_library = error.downcast_ref::<Error>();
    let status = match (error.downcast_ref(), from_library) {
        (Some(Failure::ClosedPipe), _) => return ExitCode::SUCCESS,
        (Some(Failure::Queued(_)), _) => 3,
        (Some(Failure::TimedOut(_)), _) => 124,
        (Some(Failure::BadInput(_)), _) => 2,
        // The id may be right, and the transaction merely still pending.
        (_, Some(Error::NotConfirmed(_))) => 1,
        (_, Some(error)) if matches!(error.kind(), ErrorKind::BadInput | ErrorKind::NotFound) => 2,
        _ => 1,
    };
    let remedy = from_library.and_then(remedy::of).map(|remedy| format!("; {remedy}"));
    let message = describe(error.as_ref()) + &remedy.unwrap_or_default();
    let own_code = error.downcast_ref::<Failure>().map(Into::into);
    let server_code = error.downcast_ref::<bloomlight_server::Error>().map(Into::into);
    let code = own_code.or(from_library.map(Error::code)).or(server_code).unwrap_or("failed");
    print_error(&message, code, is_json);
    ExitCode::from(status)
}

fn report_usage(error: &clap::Error, is_json: bool) -> ExitCode {
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    if error.use_stderr() && holds_secret(&arguments.join(" ".as_ref()).to_string_lossy()) {
        let message = "the arguments are not valid, and are not shown because they seem to hold a \
                       private key or seed words; no command takes those as arguments (see --help)";
        print_error(message, "usage", is_json);
    } else if error.use_stderr() && is_json {
        print_error(error.to_string().trim_start_matches("error: ").trim_end(), "usage", true);
    } else {
        // Nobody is left to tell if this fails.
        let _ = error.print();
    }
    ExitCode::from(if error.use_stderr() { 2 } else { 0 })
}

fn print_error(message: &str, code: &str, is_json: bool) {
    if logging::is_json() {
        tracing::error!(code, "{message}");
    } else if is_json {
        let _ = writeln!(io::stderr(), "{}", json!({ "error": message, "code": code }));
    } else {
        let line = format!("{} {}", style("error:").for_stderr().red().bold(), Escaped(message));
        let _ = writeln!(io::stderr(), "{}", layout::for_stderr(&line));
    }
}
