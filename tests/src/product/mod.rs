//! The real `bloomlight` binary, driven through its command line.

mod binary;
mod json;
mod process;

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;
use std::{env, fs};

use bitcoin::{BlockHash, Network, ScriptBuf, Txid};
use serde::de::DeserializeOwned;
use tempfile::TempDir;

pub use self::json::{
    Balance, CoinRow, Event, EventOutput, EventType, HistoryRow, Status, TxStatus,
};
pub use self::process::{Output, Process};
use crate::time::poll;
use crate::{Ledger, Oracle, Payee, Peer};

/// One user's Bloomlight: a temporary data directory, and the options given to every command.
#[derive(Debug)]
pub struct Bloomlight {
    home: TempDir,
    network: Network,
    peers: Vec<SocketAddr>,
    options: Vec<String>,
    /// What the watches stand for, to ask an oracle about.
    scripts: Mutex<BTreeSet<ScriptBuf>>,
}

impl Bloomlight {
    /// A new regtest data directory that talks to `peer`.
    pub fn new(peer: &impl Peer) -> Self {
        Self {
            home: TempDir::with_prefix("bloomlight-").expect("a temporary directory"),
            network: Network::Regtest,
            peers: vec![peer.address()],
            options: Vec::new(),
            scripts: Mutex::default(),
        }
    }

    /// Moves it to another network. Its named peers keep it from looking for others.
    #[must_use]
    pub fn on(mut self, network: Network) -> Self {
        self.network = network;
        self
    }

    /// Leaves it to each regtest command to name peers, or to the data directory to remember them.
    #[must_use]
    pub fn without_peers(mut self) -> Self {
        assert_eq!(self.network, Network::Regtest, "it would look for peers on the internet");
        self.peers.clear();
        self
    }

    /// Names one more peer.
    #[must_use]
    pub fn and_peer(mut self, peer: &impl Peer) -> Self {
        self.peers.push(peer.address());
        self
    }

    /// Gives every command these global options.
    #[must_use]
    pub fn with(mut self, options: &[&str]) -> Self {
        self.options.extend(options.iter().map(ToString::to_string));
        self
    }

    /// Names only `peer` from now on.
    pub fn switch_to(&mut self, peer: &impl Peer) {
        self.peers = vec![peer.address()];
    }

    /// The data directory, which the first command creates.
    pub fn datadir(&self) -> PathBuf {
        self.home.path().join("data")
    }

    /// Writes a file beside the data directory, and returns its path.
    pub fn file(&self, name: &str, contents: impl AsRef<[u8]>) -> String {
        let path = self.home.path().join(name);
        fs::write(&path, contents).expect("a writable directory");
        path.display().to_string()
    }

    /// The path of the binary, built if need be.
    pub fn binary() -> &'static Path {
        binary::path()
    }

    /// The binary with no arguments, shielded from the settings of whoever runs the tests.
    pub fn bare_command(&self) -> Command {
        let mut command = Command::new(Self::binary());
        clear_variables(&mut command, "BLOOMLIGHT_");
        clear_variables(&mut command, "XDG_");
        command.env("HOME", self.home.path()).current_dir(&self.home);
        command
    }

    /// The binary with the data directory, network, peers and options, followed by `args`.
    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = self.bare_command();
        command
            .arg("--datadir")
            .arg(self.datadir())
            .args(["--network", self.network.to_core_arg()]);
        for peer in &self.peers {
            command.arg("--peer").arg(peer.to_string());
        }
        command.args(&self.options).args(args);
        command
    }

    /// Starts a command in the background.
    pub fn spawn(&self, args: &[&str]) -> Process {
        Process::spawn(self.command(args), b"")
    }

    /// Runs a command to its end, whatever the outcome.
    #[track_caller]
    pub fn run(&self, args: &[&str]) -> Output {
        self.spawn(args).finish()
    }

    /// Runs a command with `--json`, which must succeed.
    #[track_caller]
    pub fn json<T: DeserializeOwned>(&self, args: &[&str]) -> T {
        self.run(&[&["--json"], args].concat()).json()
    }

    /// Watches the address of `payee`.
    #[track_caller]
    pub fn add(&self, payee: &impl Payee) {
        self.add_all([payee]);
    }

    /// Watches the addresses of `payees`.
    #[track_caller]
    pub fn add_all<'a, P: Payee + 'a>(&self, payees: impl IntoIterator<Item = &'a P>) {
        let scripts: Vec<_> = payees.into_iter().map(Payee::script).collect();
        let list: String = scripts.iter().map(|script| script.address() + "\n").collect();
        Process::spawn(self.command(&["add", "--file", "-"]), list.as_bytes()).finish().ok();
        self.expect(&scripts);
    }

    /// Notes that `payees` are watched, when the test added them with a command of its own.
    pub fn expect<'a, P: Payee + 'a>(&self, payees: impl IntoIterator<Item = &'a P>) {
        self.scripts.lock().unwrap().extend(payees.into_iter().map(Payee::script));
    }

    /// Runs `sync`, which must succeed.
    #[track_caller]
    pub fn sync(&self) -> Status {
        let status: Status = self.json(&["sync"]);
        assert!(status.synced, "sync succeeded with {status:?}");
        status
    }

    /// Starts `watch --json`, and waits until it is connected and has caught up.
    #[track_caller]
    pub fn watch(&self) -> Process {
        let mut watch = self.spawn(&["--json", "watch"]);
        watch.wait_for("watch to catch up", |_| {
            Some(self.status()).filter(|status| status.synced && status.peers > 0)
        });
        watch
    }

    /// Waits until a running `watch` has scanned up to `tip`.
    #[track_caller]
    pub fn wait_for_tip(&self, tip: BlockHash) {
        let reached = |status: &Status| {
            status.best_block == tip && status.scanned_height == Some(status.height)
        };
        if poll(|| Some(self.status()).filter(reached)).is_none() {
            panic!("never scanned up to {tip}: {:?}", self.status());
        }
    }

    /// Waits until `status` satisfies `condition`, and returns it.
    #[track_caller]
    pub fn wait_for_status(&self, what: &str, condition: impl Fn(&Status) -> bool) -> Status {
        // Before the first header there is no best block, and so nothing that parses.
        let status = || serde_json::from_value(self.json(&["status"])).ok();
        let Some(status) = poll(|| status().filter(&condition)) else {
            panic!("waited in vain for {what}: {}", self.run(&["--json", "status"]).stdout);
        };
        status
    }

    /// The output of `status`.
    #[track_caller]
    pub fn status(&self) -> Status {
        self.json(&["status"])
    }

    /// The output of `balance`.
    #[track_caller]
    pub fn balance(&self) -> Balance {
        self.json(&["balance"])
    }

    /// The output of `history`.
    #[track_caller]
    pub fn history(&self) -> Vec<HistoryRow> {
        self.json(&["history"])
    }

    /// The output of `coins`.
    #[track_caller]
    pub fn coins(&self) -> Vec<CoinRow> {
        self.json(&["coins"])
    }

    /// The whole event log.
    #[track_caller]
    pub fn events(&self) -> Vec<Event> {
        let events = self.run(&["--json", "events"]).ok().events();
        assert!(events.is_sorted_by(|a, b| a.id < b.id), "event ids must grow: {events:?}");
        events
    }

    /// The types of the events of one transaction, in order.
    #[track_caller]
    pub fn story(&self, txid: Txid) -> Vec<EventType> {
        self.events().iter().filter(|event| event.txid == txid).map(|event| event.kind).collect()
    }

    /// Where `history` says that a transaction stands, if it is listed.
    #[track_caller]
    pub fn status_of(&self, txid: Txid) -> Option<TxStatus> {
        self.history().iter().find(|row| row.txid == txid).map(|row| row.status)
    }

    /// The coins, history and balance, after checking that the lists are in order and repeat nothing.
    #[track_caller]
    pub fn ledger(&self) -> Ledger {
        let (coins, mut history) = (self.coins(), self.history());
        let outpoints: BTreeSet<_> = coins.iter().map(CoinRow::outpoint).collect();
        let txids: BTreeSet<_> = history.iter().map(|row| row.txid).collect();
        assert_eq!(outpoints.len(), coins.len(), "a coin is listed twice: {coins:?}");
        assert_eq!(txids.len(), history.len(), "a transaction is listed twice: {history:?}");

        history.retain(|row| matches!(row.status, TxStatus::Pending | TxStatus::Confirmed));
        let newest_first =
            history.iter().rev().is_sorted_by_key(|row| row.height.unwrap_or(u32::MAX));
        assert!(newest_first, "the history is out of order: {history:?}");
        Ledger {
            coins: coins.into_iter().collect(),
            history: history.into_iter().collect(),
            balance: self.balance(),
        }
    }

    /// Requires the coins, history and balance that `truth` implies, its mempool included.
    #[track_caller]
    pub fn assert_matches(&self, truth: &impl Oracle) {
        self.ledger().assert_is(&self.expected(truth));
    }

    /// Like [`Bloomlight::assert_matches`], leaving out whatever is unconfirmed.
    #[track_caller]
    pub fn assert_confirmed_matches(&self, truth: &impl Oracle) {
        self.ledger().confirmed().assert_is(&self.expected(truth).confirmed());
    }

    /// Waits until a running `watch` has arrived at what `truth` implies now.
    #[track_caller]
    pub fn wait_until_matches(&self, truth: &impl Oracle) {
        let expected = self.expected(truth);
        if poll(|| (self.ledger() == expected).then_some(())).is_none() {
            self.ledger().assert_is(&expected);
        }
    }

    /// Like [`Bloomlight::wait_until_matches`], leaving out whatever is unconfirmed.
    #[track_caller]
    pub fn wait_until_confirmed_matches(&self, truth: &impl Oracle) {
        let expected = self.expected(truth).confirmed();
        if poll(|| (self.ledger().confirmed() == expected).then_some(())).is_none() {
            self.ledger().confirmed().assert_is(&expected);
        }
    }

    fn expected(&self, truth: &impl Oracle) -> Ledger {
        let scripts = self.scripts.lock().unwrap().clone();
        assert!(!scripts.is_empty(), "nothing is watched, so there is nothing to compare");
        truth.ledger(&scripts)
    }
}

fn clear_variables(command: &mut Command, prefix: &str) {
    for (name, _) in env::vars_os() {
        if name.to_string_lossy().starts_with(prefix) {
            command.env_remove(name);
        }
    }
}
