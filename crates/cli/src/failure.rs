//! The command line's own failures, which a caller can tell apart by the exit code.

use std::fmt::Display;

#[derive(Debug, thiserror::Error, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub(crate) enum Failure {
    #[error("{0}")]
    BadInput(String),
    #[error("{0}")]
    TimedOut(String),
    #[error("{0}")]
    Queued(String),
    #[error("interrupted")]
    Interrupted,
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
