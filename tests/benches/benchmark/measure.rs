//! The time, CPU time and peak memory of a process.
//!
//! A child's peak memory starts from its parent's, and this program can be large. So it runs a
//! fresh copy of itself as a stopwatch, and that starts the process.

use std::ffi::OsString;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;
use wait4::Wait4;

/// The first argument of a copy that is to act as the stopwatch.
pub(crate) const STOPWATCH: &str = "--stopwatch";

/// What a process cost.
#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
pub(crate) struct Cost {
    pub(crate) time: Duration,
    pub(crate) cpu: Duration,
    pub(crate) peak_bytes: u64,
    /// Whether it was stopped at the time limit.
    pub(crate) cut_short: bool,
}

impl Cost {
    /// Of this process and the `next` one together.
    pub(crate) fn then(self, next: Self) -> Self {
        Self {
            time: self.time + next.time,
            cpu: self.cpu + next.cpu,
            peak_bytes: self.peak_bytes.max(next.peak_bytes),
            cut_short: self.cut_short || next.cut_short,
        }
    }

    /// The median times and the highest peak.
    pub(crate) fn typical(runs: &[Self]) -> Self {
        Self {
            time: median(runs.iter().map(|run| run.time)),
            cpu: median(runs.iter().map(|run| run.cpu)),
            peak_bytes: runs.iter().map(|run| run.peak_bytes).max().unwrap_or(0),
            cut_short: runs.iter().any(|run| run.cut_short),
        }
    }
}

pub(crate) fn median<T: Ord>(values: impl IntoIterator<Item = T>) -> T {
    percentile(50, values)
}

pub(crate) fn percentile<T: Ord>(percent: usize, values: impl IntoIterator<Item = T>) -> T {
    let mut values = Vec::from_iter(values);
    values.sort();
    values.swap_remove((values.len() * percent / 100).min(values.len() - 1))
}

/// Runs `command`, which must succeed unless it reaches `limit`, and returns its output too.
pub(crate) fn run(command: &Command, limit: Duration) -> (Cost, String) {
    let [report, stdout] = [(); 2].map(|()| NamedTempFile::new().expect("a temporary file"));
    let mut stopwatch = Command::new(env::current_exe().expect("this program's path"));
    stopwatch.arg(STOPWATCH).arg(report.path()).arg(limit.as_secs().to_string());
    stopwatch.arg(command.get_program()).args(command.get_args());
    for (name, value) in command.get_envs() {
        match value {
            Some(value) => stopwatch.env(name, value),
            None => stopwatch.env_remove(name),
        };
    }
    if let Some(dir) = command.get_current_dir() {
        stopwatch.current_dir(dir);
    }
    stopwatch.stdin(Stdio::null()).stdout(stdout.reopen().expect("a writable file"));
    let output = stopwatch.output().expect("a copy of this program runs");
    assert!(output.status.success(), "{command:?}\n{}", String::from_utf8_lossy(&output.stderr));
    let cost = serde_json::from_reader(report).expect("the stopwatch's report");
    (cost, fs::read_to_string(stdout).expect("text on standard output"))
}

/// Takes the report's path, the limit in seconds, a program and its arguments.
pub(crate) fn stopwatch(mut args: impl Iterator<Item = OsString>) -> Result<()> {
    let mut next = || args.next().context("too few arguments");
    let (report, limit, program) = (next()?, next()?, next()?);
    let limit = Duration::from_secs(limit.to_string_lossy().parse()?);

    let start = Instant::now();
    let child = Command::new(program).args(args).spawn()?;
    let pid = Pid::from_child(&child);
    thread::spawn(move || {
        thread::sleep(limit);
        kill_process(pid, Signal::KILL)
    });
    let end = child.wait4()?;
    let time = start.elapsed();

    let cut_short = time >= limit;
    ensure!(end.status.success() || cut_short, "it ended with {}", end.status);
    let cpu = end.rusage.utime + end.rusage.stime;
    let cost = Cost { time: time.min(limit), cpu, peak_bytes: end.rusage.maxrss, cut_short };
    Ok(fs::write(report, serde_json::to_vec(&cost)?)?)
}
