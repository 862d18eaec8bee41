//! Notices and logs on standard error, as text or as JSON lines.

use std::fmt;
use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering};

use clap::ValueEnum;
use console::style;
use serde::Deserialize;
use tracing::level_filters::LevelFilter;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::prelude::*;
use tracing_subscriber::registry::LookupSpan;

use crate::output::{Escaped, layout};
use crate::progress;

static IS_JSON: AtomicBool = AtomicBool::new(false);

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum LogFormat {
    Text,
    Json,
}

/// Unless a level is chosen, shows the notices of this program and its client, and every warning.
pub(crate) fn init(level: Option<LevelFilter>, format: Option<LogFormat>) {
    let filter = match level {
        Some(level) => Targets::new().with_target("bloomlight", level),
        None => Targets::new()
            .with_target("bloomlight", Level::INFO)
            .with_target("bloomlight_", Level::WARN)
            .with_target("bloomlight_node::client", Level::INFO)
            .with_target("bloomlight_node::order", Level::INFO),
    };
    IS_JSON.store(format == Some(LogFormat::Json), Ordering::Relaxed);
    if is_json() {
        progress::hide();
    }
    let layer = tracing_subscriber::fmt::layer().with_writer(|| Stderr).with_ansi(false);
    let layer = if is_json() {
        layer.json().flatten_event(true).boxed()
    } else {
        layer.event_format(Plain).boxed()
    };
    tracing_subscriber::registry().with(layer).with(filter).init();
}

/// Whether standard error must hold nothing but JSON.
pub(crate) fn is_json() -> bool {
    IS_JSON.load(Ordering::Relaxed)
}

/// Shows `line` at any log level, unless a program reads the logs.
pub(crate) fn insist(line: &str) {
    if is_json() {
        tracing::info!("{line}");
    } else {
        let _ = writeln!(Stderr, "{}", layout::for_stderr(&Escaped(line).to_string()));
    }
}

/// Standard error, clear of the progress bar. A log that cannot be written stops nothing.
struct Stderr;

impl Write for Stderr {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let _ = progress::suspend(|| io::stderr().write_all(line));
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// One escaped line a message, since messages quote peers and labels.
struct Plain;

impl<S, N> FormatEvent<S, N> for Plain
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(
        &self,
        context: &FmtContext<'_, S, N>,
        mut writer: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        let mut message = String::new();
        context.format_fields(Writer::new(&mut message), event)?;
        let prefix = match *event.metadata().level() {
            Level::ERROR => style("error: ").red().bold(),
            Level::WARN => style("warning: ").yellow(),
            Level::INFO => style(""),
            _ => style("debug: ").dim(),
        };
        let line = format!("{}{}", prefix.for_stderr(), Escaped(&message));
        writeln!(writer, "{}", layout::for_stderr(&line))
    }
}
