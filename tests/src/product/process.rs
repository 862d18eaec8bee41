//! One run of the binary, and what it printed.

use std::fs;
use std::io::{Seek, Write};
use std::path::Path;
use std::process::{Child, Command};
use std::thread;

use bitcoin::Txid;
use rustix::process::{Pid, Signal, kill_process};
use serde::de::DeserializeOwned;
use tempfile::NamedTempFile;

use crate::{Event, EventType, wait_for};

/// A running command. It is killed on drop, and shows what it printed if the test is failing.
#[derive(Debug)]
pub struct Process {
    line: String,
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Process {
    /// Starts `command` with `input` as its standard input.
    pub fn spawn(mut command: Command, input: &[u8]) -> Self {
        let mut stdin = tempfile::tempfile().expect("a temporary file");
        stdin.write_all(input).and_then(|()| stdin.rewind()).expect("a writable file");
        let [stdout, stderr] = [(); 2].map(|()| NamedTempFile::new().expect("a temporary file"));
        let args: Vec<_> = command.get_args().map(|arg| arg.to_string_lossy()).collect();
        let program = Path::new(command.get_program()).file_name().unwrap_or_default();
        let line = format!("{} {}", program.display(), args.join(" "));
        let child = command
            .stdin(stdin)
            .stdout(stdout.reopen().expect("a writable file"))
            .stderr(stderr.reopen().expect("a writable file"))
            .spawn()
            .unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
        Self { line, child, stdout, stderr }
    }

    /// Its process id.
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Whether it has yet to exit.
    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().expect("a child process").is_none()
    }

    /// Its standard output so far.
    pub fn stdout(&self) -> String {
        read(&self.stdout)
    }

    /// Its standard error so far.
    fn stderr(&self) -> String {
        read(&self.stderr)
    }

    /// The events that it has printed so far.
    #[track_caller]
    pub fn events(&self) -> Vec<Event> {
        parse_lines(&self.stdout())
    }

    /// Waits for `probe` to yield a value, which must happen before the process exits.
    #[track_caller]
    pub fn wait_for<T>(&mut self, what: &str, mut probe: impl FnMut(&Self) -> Option<T>) -> T {
        let outcome = wait_for(what, || {
            let running = self.is_running();
            let value = probe(self);
            (value.is_some() || !running).then_some(value)
        });
        let Some(value) = outcome else { panic!("bloomlight exited while we waited for {what}") };
        value
    }

    /// Waits until its standard error contains `words`.
    #[track_caller]
    pub fn wait_until_it_says(&mut self, words: &str) {
        self.wait_for(words, |process| process.stderr().contains(words).then_some(()));
    }

    /// Waits until it has printed an event of this type for `txid`, and returns the latest.
    #[track_caller]
    pub fn event(&mut self, kind: EventType, txid: Txid) -> Event {
        self.wait_for(&format!("{kind:?} of {txid}"), |process| {
            process.events().into_iter().rfind(|event| event.kind == kind && event.txid == txid)
        })
    }

    /// Waits for it to exit.
    #[track_caller]
    pub fn finish(mut self) -> Output {
        let status = wait_for("bloomlight to exit", || self.child.try_wait().expect("a child"));
        let (stdout, stderr) = (self.stdout(), self.stderr());
        Output { line: self.line.clone(), code: status.code(), stdout, stderr }
    }

    /// Sends SIGINT, as Ctrl-C does, and waits for it to exit.
    #[track_caller]
    pub fn interrupt(self) -> Output {
        self.stop_with(Signal::INT)
    }

    /// Sends SIGTERM and waits for it to exit.
    #[track_caller]
    pub fn terminate(self) -> Output {
        self.stop_with(Signal::TERM)
    }

    /// Sends SIGKILL and waits for it to exit.
    #[track_caller]
    pub fn kill(self) -> Output {
        self.stop_with(Signal::KILL)
    }

    #[track_caller]
    fn stop_with(mut self, signal: Signal) -> Output {
        // Once reaped, its id may belong to another process.
        if self.is_running() {
            kill_process(Pid::from_child(&self.child), signal).expect("a signal to our own child");
        }
        self.finish()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Both fail only if the process has already gone.
        let _ = self.child.kill();
        let _ = self.child.wait();
        if thread::panicking() {
            eprintln!("{}", transcript(&self.line, &self.stdout(), &self.stderr()));
        }
    }
}

/// A finished command.
#[derive(Clone, Debug)]
pub struct Output {
    line: String,
    /// Its exit code, unless a signal ended it.
    pub code: Option<i32>,
    /// Its standard output.
    pub stdout: String,
    /// Its standard error.
    pub stderr: String,
}

impl Output {
    /// Requires success.
    #[track_caller]
    pub fn ok(self) -> Self {
        self.exits_with(0)
    }

    /// Requires this exit code.
    #[track_caller]
    pub fn exits_with(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "wrong exit code\n{}", self.transcript());
        self
    }

    /// Requires standard error to contain `words`, in any case.
    #[track_caller]
    pub fn says(self, words: &str) -> Self {
        let said = self.stderr.to_lowercase().contains(&words.to_lowercase());
        assert!(said, "no mention of {words:?}\n{}", self.transcript());
        self
    }

    /// Requires success, and parses standard output.
    #[track_caller]
    pub fn json<T: DeserializeOwned>(self) -> T {
        let output = self.ok();
        match serde_json::from_str(&output.stdout) {
            Ok(value) => value,
            Err(error) => panic!("unexpected JSON: {error}\n{}", output.transcript()),
        }
    }

    /// The events that it printed.
    #[track_caller]
    pub fn events(&self) -> Vec<Event> {
        parse_lines(&self.stdout)
    }

    fn transcript(&self) -> String {
        transcript(&self.line, &self.stdout, &self.stderr)
    }
}

fn read(file: &NamedTempFile) -> String {
    String::from_utf8_lossy(&fs::read(file).expect("a readable file")).into_owned()
}

/// Parses the complete lines; the last may still be being written.
fn parse_lines(text: &str) -> Vec<Event> {
    (text.split_inclusive('\n').filter(|line| line.ends_with('\n')))
        .map(|line| serde_json::from_str(line).unwrap_or_else(|error| panic!("{error} in {line}")))
        .collect()
}

fn transcript(line: &str, stdout: &str, stderr: &str) -> String {
    const SHOWN: usize = 8_000;
    let [stdout, stderr] = [stdout, stderr]
        .map(|text| &text[text.ceil_char_boundary(text.len().saturating_sub(SHOWN))..]);
    format!("$ {line}\n--- stdout\n{stdout}--- stderr\n{stderr}")
}
