//! A real node on loopback: starting it, stopping it and calling it.
//!
//! No wallet call is used, so any build of Core or Knots will do.

mod descriptors;
mod locate;
mod mining;
mod rpc;

use std::fs::{self, File};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::Mutex;

use bitcoin::Network;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tempfile::TempDir;

pub use self::descriptors::branches;
use crate::spend::Faucet;
use crate::{Chain, Peer, Port, wait_until};

/// Keeps the node from listening on, or reaching for, anything but loopback.
const ISOLATED: &[&str] = &[
    "-listen=1",
    "-connect=0",
    "-natpmp=0",
    "-listenonion=0",
    "-dnsseed=0",
    "-fixedseeds=0",
    "-discover=0",
];

/// Sheds work that tests have no use for, and lets a node with an old tip relay.
const QUICK: &[&str] = &[
    "-disablewallet",
    "-checkblockindex=0",
    "-checkmempool=0",
    "-par=1",
    "-rpcthreads=2",
    "-maxsigcachesize=1",
    "-printtoconsole=0",
    "-maxtipage=999999999",
];

/// How to start a [`Bitcoind`].
#[derive(Clone, Debug)]
#[must_use]
pub struct BitcoindBuilder {
    network: Network,
    funded: bool,
    noban: bool,
    datadir: Option<PathBuf>,
    args: Vec<String>,
}

impl BitcoindBuilder {
    /// Starts at genesis, without a faucet.
    pub fn empty(mut self) -> Self {
        self.funded = false;
        self
    }

    /// Runs another network, on which the node stays at genesis.
    pub fn network(mut self, network: Network) -> Self {
        self.network = network;
        self.empty()
    }

    /// Treats clients as a public node would, announcing transactions only every few seconds.
    pub fn without_noban(mut self) -> Self {
        self.noban = false;
        self
    }

    /// Refuses BIP37.
    pub fn without_bloom_filters(self) -> Self {
        self.arg("-peerbloomfilters=0")
    }

    /// Refuses BIP324.
    pub fn without_v2(self) -> Self {
        self.arg("-v2transport=0")
    }

    /// Serves BIP157 filters.
    pub fn compact_filters(self) -> Self {
        self.arg("-blockfilterindex=1").arg("-peerblockfilters=1")
    }

    /// Advertises recent blocks only, and lets `pruneblockchain` delete small block files.
    pub fn pruned(self) -> Self {
        self.arg("-prune=1").arg("-fastprune")
    }

    /// Keeps the node's data in `datadir`, which outlives it.
    pub fn datadir(mut self, datadir: impl Into<PathBuf>) -> Self {
        self.datadir = Some(datadir.into());
        self
    }

    /// Adds an argument, which overrides earlier ones.
    pub fn arg(mut self, arg: impl Into<String>) -> Self {
        self.args.push(arg.into());
        self
    }

    /// Starts the node and waits until it answers.
    pub fn start(self) -> Bitcoind {
        let mut node = Bitcoind {
            options: self,
            p2p_port: Port::reserve(),
            rpc_port: Port::reserve(),
            dir: TempDir::with_prefix("bitcoind-").expect("a temporary directory"),
            process: None,
            faucet: Mutex::default(),
            mirror: Mutex::default(),
        };
        node.resume();
        if node.options.funded {
            node.fund();
        }
        node
    }
}

/// A running node, killed on drop.
#[derive(Debug)]
pub struct Bitcoind {
    options: BitcoindBuilder,
    p2p_port: Port,
    rpc_port: Port,
    dir: TempDir,
    process: Option<Child>,
    faucet: Mutex<Faucet>,
    /// The blocks fetched from the node so far.
    mirror: Mutex<Chain>,
}

impl Bitcoind {
    /// A regtest node of 102 blocks with a full faucet, which serves Bloom filters and announces
    /// transactions at once.
    pub fn start() -> Self {
        Self::builder().start()
    }

    /// The options of [`Bitcoind::start`], to be changed.
    pub fn builder() -> BitcoindBuilder {
        let args = vec!["-peerbloomfilters=1".to_owned()];
        BitcoindBuilder {
            network: Network::Regtest,
            funded: true,
            noban: true,
            datadir: None,
            args,
        }
    }

    /// A second node that has this one's blocks and keeps following it.
    pub fn follower(&self) -> Self {
        let follower = self.options.clone().empty().start();
        follower.connect(self);
        follower.catch_up_with(self);
        follower
    }

    /// Connects to `other` and waits for the handshake.
    pub fn connect(&self, other: &impl Peer) {
        let address = other.address().to_string();
        self.call("addnode", json!([address, "onetry"]));
        wait_until("the nodes to connect", || {
            let greeted = |peer: &Value| peer["bytesrecv_per_msg"]["verack"].is_u64();
            self.peers().iter().any(|peer| peer["addr"] == address && greeted(peer))
        });
    }

    /// Waits until this node has the tip of `other`.
    pub fn catch_up_with(&self, other: &Self) {
        wait_until("the nodes to agree on a tip", || self.tip() == other.tip());
    }

    /// The node's `getpeerinfo`.
    pub fn peers(&self) -> Vec<Value> {
        self.rpc("getpeerinfo", json!([]))
    }

    /// Hangs up on every peer.
    pub fn disconnect_all(&self) {
        for peer in self.peers() {
            // The only refusal is for a peer that has left in the meantime.
            let _ = self.try_rpc("disconnectnode", json!({ "nodeid": peer["id"] }));
        }
    }

    /// Shuts the node down cleanly. Its ports stay reserved.
    pub fn stop(&mut self) {
        self.call("stop", json!([]));
        let mut process = self.process.take().expect("a running node");
        process.wait().expect("bitcoind exits");
    }

    /// Starts a stopped node again, and waits until it has loaded its blocks and mempool.
    pub fn resume(&mut self) {
        fs::create_dir_all(self.datadir()).expect("a data directory");
        let complaints = self.dir.path().join("stderr");
        let program = locate::bitcoind();
        let process = Command::new(program)
            .arg(format!("-chain={}", self.options.network.to_core_arg()))
            .arg(format!("-datadir={}", self.datadir().display()))
            .arg(format!("-rpccookiefile={}", self.cookie().display()))
            .arg(format!("-bind={}", self.address()))
            .arg(format!("-rpcport={}", self.rpc_address().port()))
            .args(ISOLATED)
            .args(QUICK)
            .args(self.options.noban.then_some("-whitelist=noban@127.0.0.1"))
            .args(&self.options.args)
            .stdout(Stdio::null())
            .stderr(File::create(&complaints).expect("a log file"))
            .spawn()
            .unwrap_or_else(|error| panic!("cannot run {}: {error}", program.display()));
        let (server, cookie) = (self.rpc_address(), self.cookie());
        let process = self.process.insert(process);
        wait_until("bitcoind to start", || {
            if let Some(status) = process.try_wait().expect("a child process") {
                let complaints = fs::read_to_string(&complaints).unwrap_or_default();
                panic!("bitcoind ended with {status}: {complaints}");
            }
            let mempool = rpc::call(server, &cookie, "getmempoolinfo", &json!([]));
            matches!(mempool, Ok(Ok(mempool)) if mempool["loaded"] == true)
        });
    }

    /// Stops the node and starts it again on the same ports.
    pub fn restart(&mut self) {
        self.stop();
        self.resume();
    }

    /// Starts over from genesis on the same ports, without a faucet.
    pub fn wipe(&mut self) {
        self.kill();
        fs::remove_dir_all(self.datadir()).expect("a removable data directory");
        self.faucet = Mutex::default();
        self.resume();
    }

    /// Where the node takes RPC calls.
    pub fn rpc_address(&self) -> SocketAddr {
        self.rpc_port.address()
    }

    /// Makes a call that must succeed, and parses its result.
    #[track_caller]
    pub fn rpc<T: DeserializeOwned>(&self, method: &str, params: Value) -> T {
        serde_json::from_value(self.call(method, params)).expect("a result of the documented form")
    }

    /// Makes a call that must succeed.
    #[track_caller]
    pub fn call(&self, method: &str, params: Value) -> Value {
        match self.try_rpc(method, params) {
            Ok(result) => result,
            Err(reason) => panic!("bitcoind refused {method}: {reason}"),
        }
    }

    /// Makes a call that the node may refuse, with a reason.
    #[track_caller]
    #[expect(clippy::needless_pass_by_value, reason = "callers write `json!` in place")]
    pub fn try_rpc(&self, method: &str, params: Value) -> Result<Value, String> {
        rpc::call(self.rpc_address(), &self.cookie(), method, &params).expect("bitcoind answers")
    }

    fn datadir(&self) -> PathBuf {
        self.options.datadir.clone().unwrap_or_else(|| self.dir.path().join("data"))
    }

    fn cookie(&self) -> PathBuf {
        self.datadir().join("cookie")
    }

    fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            // Both fail only if the process has already gone.
            let _ = process.kill();
            let _ = process.wait();
        }
    }
}

impl Peer for Bitcoind {
    fn address(&self) -> SocketAddr {
        self.p2p_port.address()
    }
}

impl Drop for Bitcoind {
    fn drop(&mut self) {
        self.kill();
    }
}
