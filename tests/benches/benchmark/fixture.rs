//! Generated chains in the cache: the nodes' data directories, the watch list and the right answer.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use bitcoin::BlockHash;
use bitcoin::p2p::message::NetworkMessage;
use bloomlight_tests::{
    Account, Bitcoind, BitcoindBuilder, Bloomlight, Chain, Ledger, Oracle, Payee, Peer,
};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tempfile::TempDir;

use crate::generate::{Generated, generate};
use crate::shape::Shape;
use crate::watch::{Wallet, Watch};
use crate::wire;

/// Raised whenever a shape comes to mean another chain, so that old ones are not used.
const GENERATION: u32 = 2;
const ADDRESSES: &str = "addresses.txt";
const TRUTH: &str = "truth.json";
const NODES: [&str; 2] = ["node-0", "node-1"];

/// Where the benchmark keeps what is slow to make.
pub(crate) fn cache() -> PathBuf {
    let home = || env::home_dir().expect("a home directory").join(".cache");
    env::var_os("XDG_CACHE_HOME").map_or_else(home, PathBuf::from).join("bloomlight/bench")
}

/// What a node offers to light clients.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Service {
    Bloom,
    BloomAndCompact,
}

/// What a correct client ends with.
#[derive(Deserialize, Serialize)]
pub(crate) struct Truth {
    pub(crate) tip: BlockHash,
    pub(crate) height: u32,
    /// Of the whole wallet.
    pub(crate) ledger: Ledger,
    /// The address that is watched alone.
    address: String,
    address_ledger: Ledger,
}

impl Truth {
    pub(crate) fn ledger_of(&self, watch: Watch) -> &Ledger {
        if watch == Watch::Address { &self.address_ledger } else { &self.ledger }
    }
}

pub(crate) struct Fixture {
    shape: Shape,
    pub(crate) truth: Truth,
    dir: PathBuf,
}

impl Fixture {
    /// Opens the cached chain, making it first if need be.
    pub(crate) fn open(shape: Shape) -> Self {
        let dir = cache().join(format!("v{GENERATION}-{shape}"));
        if !dir.exists() {
            eprintln!("generating {}", dir.display());
            let draft = TempDir::new().expect("a temporary directory");
            build(shape, draft.path());
            fs::rename(draft.keep(), &dir).expect("a writable cache");
        }
        let truth = fs::read(dir.join(TRUTH)).expect("a complete cache entry");
        Self { shape, truth: serde_json::from_slice(&truth).expect("the cache's own JSON"), dir }
    }

    /// The file that lists the wallet's addresses.
    pub(crate) fn list(&self) -> String {
        self.dir.join(ADDRESSES).display().to_string()
    }

    pub(crate) fn account(&self) -> Account {
        Account::new(self.shape.seed)
    }

    pub(crate) fn wallet(&self) -> Wallet {
        let list = fs::read_to_string(self.list()).expect("a complete cache entry");
        Wallet { account: self.account(), address: self.truth.address.clone(), list }
    }

    /// Starts `count` nodes on the cached directories, so nothing may be mined on them.
    pub(crate) fn nodes(&self, count: usize, service: Service) -> Vec<Bitcoind> {
        let public =
            |name| node(&self.dir.join(name), service).without_noban().arg("-disablewallet=0");
        NODES[..count].iter().map(|name| self.start(public(name), service)).collect()
    }

    /// Starts a node on a copy of the chain, which lasts as long as the returned directory.
    ///
    /// It relays without the usual random delay of seconds, which would swamp the time of a payment.
    pub(crate) fn disposable_node(&self) -> (TempDir, Bitcoind) {
        let dir = TempDir::new().expect("a temporary directory");
        let datadir = dir.path().join("node");
        copy(&self.dir.join(NODES[0]), &datadir);
        (dir, self.start(node(&datadir, Service::Bloom), Service::Bloom))
    }

    /// Requires `client` to have exactly the whole wallet's coins, history and balance.
    pub(crate) fn check(&self, client: &Bloomlight) {
        self.check_watch(client, Watch::List);
    }

    pub(crate) fn check_watch(&self, client: &Bloomlight, watch: Watch) {
        assert_eq!(client.status().best_block, self.truth.tip, "the wrong tip");
        client.ledger().assert_is(self.truth.ledger_of(watch));
    }

    fn start(&self, node: BitcoindBuilder, service: Service) -> Bitcoind {
        let node = node.arg("-checkblocks=1").start();
        assert_eq!(node.tip(), self.truth.tip, "delete {}, which has changed", self.dir.display());
        if service == Service::BloomAndCompact {
            node.wait_for_indexes();
        }
        node
    }
}

fn node(datadir: &Path, service: Service) -> BitcoindBuilder {
    let node = Bitcoind::builder().empty().datadir(datadir).arg("-nodebuglogfile");
    if service == Service::BloomAndCompact { node.compact_filters() } else { node }
}

fn build(shape: Shape, dir: &Path) {
    let Generated { chain, scripts, single } = generate(shape);
    let list: String = scripts.iter().map(|script| script.address() + "\n").collect();
    let truth = Truth {
        tip: chain.tip(),
        height: chain.height(),
        ledger: chain.ledger(&scripts.into_iter().collect()),
        address: single.address(),
        address_ledger: chain.ledger(&[single].into()),
    };
    assert_eq!(truth.ledger.history.len() as u32, shape.payments + shape.spends);
    fs::write(dir.join(ADDRESSES), list).expect("a writable cache");
    fs::write(dir.join(TRUTH), json!(truth).to_string()).expect("a writable cache");

    let [first, second] = NODES.map(|name| dir.join(name));
    // A node that takes its tip for old announces nothing, which we would have to read.
    let mut node = node(&first, Service::BloomAndCompact).arg("-maxtipage=1").start();
    load(&node, &chain);
    node.wait_for_indexes();
    node.stop();
    copy(&first, &second);
}

/// Gives `node` the blocks of `chain`, far faster than RPC would.
pub(crate) fn load(node: &Bitcoind, chain: &Chain) {
    let blocks = chain.blocks().map(|(_, block)| NetworkMessage::Block(block.clone()));
    wire::feed(node.address(), blocks).expect("the node takes the blocks");
    assert_eq!(node.tip(), chain.tip(), "the node refused a generated block");
}

fn copy(from: &Path, to: &Path) {
    let copied = Command::new("cp").arg("-R").args([from, to]).status();
    assert!(copied.is_ok_and(|status| status.success()), "cannot copy {}", from.display());
}
