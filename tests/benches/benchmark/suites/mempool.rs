//! `watch` over the home link, beside a real node whose mempool is full and holds a payment to us.

use std::thread;
use std::time::{Duration, Instant};

use bitcoin::p2p::message::NetworkMessage;
use bitcoin::{Transaction, Txid};
use bloomlight_tests::{
    Account, Bitcoind, Bloomlight, Chain, EventType, Kind, Listener, Payee, Peer, Process,
    TxStatus, usage,
};
use rand::SeedableRng;
use serde_json::{Value, json};

use crate::link::Link;
use crate::options::{Options, name};
use crate::purse::{Random, fund};
use crate::report::{MEMORY_TARGET, Table, duration, size_within, verdict};
use crate::watch::{Wallet, Watch};
use crate::{fixture, wire};

const TRANSACTIONS: u32 = 130_000;
const WATCHES: &[Watch] = &[Watch::Address, Watch::Descriptor, Watch::Xpub, Watch::List200k];
const PAYMENT_SAT: u64 = 10_000;
/// About mainnet's rate.
const ARRIVAL_INTERVAL: Duration = Duration::from_millis(200);
/// Time to fetch what a reply announces. A node's replies are five seconds apart on average.
const FIRST_REPLY: Duration = Duration::from_secs(1);
/// Lets the clients finish with the mempool before their idle traffic is counted.
const SETTLING: Duration = Duration::from_secs(20);
const POLL_INTERVAL: Duration = Duration::from_millis(20);
const HOUR: Duration = Duration::from_secs(3_600);
const BYTES_TARGET: u64 = 1_000_000;

pub(crate) fn run(options: &Options) {
    let account = Account::new(options.seed);
    let key = account.key(Kind::P2wpkh, 0, 0);
    let wallet = Wallet { account, address: key.address(), list: key.address() + "\n" };

    let count = options.scale(TRANSACTIONS);
    let mut random = Random::seed_from_u64(options.seed);
    let mut chain = Chain::default();
    let (mut payer, mut crowd) = fund(&mut chain, count, &mut random);
    // Clients start here, or the filters of the funding blocks would outweigh the mempool.
    chain.mine(1);
    // Nodes list a transaction after those with fewer ancestors, so this one comes last.
    let parent = payer.pay_stranger(&mut random);
    let payment = payer.pay(key.script(), PAYMENT_SAT, &mut random);
    let txid = payment.compute_txid();
    eprintln!("filling a mempool with {count} transactions");
    let others = crowd.iter_mut().map(|purse| purse.pay_stranger(&mut random));
    let node = filled_node(&chain, others.chain([parent, payment]).collect());

    let start = |&watch| Client::start(options, &node, &wallet, watch, txid);
    let clients: Vec<_> = options.watches(WATCHES).iter().map(start).collect();
    thread::sleep(SETTLING);
    let at_first: Vec<_> = clients.iter().map(|client| client.link.received()).collect();

    let idle = Instant::now();
    for turn in (0..crowd.len()).cycle().take_while(|_| idle.elapsed().as_secs() < options.idle) {
        node.send(&crowd[turn].pay_stranger(&mut random));
        thread::sleep(ARRIVAL_INTERVAL);
    }
    let hours = idle.elapsed().div_duration_f64(HOUR);

    let table = Table::new(
        &format!("Beside a mempool of {count} transactions, idling for {} s", options.idle),
        &[
            "Watch     ",
            "Seen after the first reply",
            "Received at first       ",
            "Idle, scaled to an hour ",
            "Peak memory              ",
        ],
    );
    for (client, at_first) in clients.iter().zip(at_first) {
        let an_hour = ((client.link.received() - at_first) as f64 / hours) as u64;
        table.row(&client.row(txid, at_first, an_hour));
    }
}

fn filled_node(chain: &Chain, txs: Vec<Transaction>) -> Bitcoind {
    let node = Bitcoind::builder().empty().without_noban().compact_filters();
    let node = node.arg("-nodebuglogfile").start();
    fixture::load(&node, chain);
    let count = txs.len();
    // A refusal comes with its reason only over RPC.
    node.send(&txs[0]);
    let messages = txs.into_iter().skip(1).map(NetworkMessage::Tx);
    wire::feed(node.address(), messages).expect("the node takes the transactions");
    assert_eq!(node.call("getmempoolinfo", json!([]))["size"], count, "the node refused some");
    node.wait_for_indexes();
    node
}

/// A running `watch` with a link of its own.
struct Client {
    watch: Watch,
    process: Process,
    product: Bloomlight,
    link: Link,
    _relay: Listener,
    /// From the node's first announcement to the payment's event, if that came within the limit.
    delay: Option<Duration>,
}

impl Client {
    /// Returns once it has seen `payment`, or has had its time.
    fn start(
        options: &Options,
        node: &Bitcoind,
        wallet: &Wallet,
        watch: Watch,
        payment: Txid,
    ) -> Self {
        let link = Link::home();
        let relay = link.to(node);
        let product = options.client(&[relay.address()]);
        let target = wallet.target(watch, &product, options);
        product.run(&["add", &target, "--since", &node.height().to_string()]).ok();

        let id = |peer: &Value| peer["id"].as_u64();
        let earlier = node.peers().iter().filter_map(id).max();
        let is_answered =
            |peer: &Value| id(peer) > earlier && peer["bytessent_per_msg"]["inv"].is_u64();
        let mut process = product.spawn(&["--json", "watch"]);
        let deadline = Instant::now() + options.limit();
        let mut first_reply = None;
        let delay = loop {
            assert!(process.is_running(), "watch ended");
            let is_seen =
                process.events().iter().any(|it| it.kind == EventType::Seen && it.txid == payment);
            if first_reply.is_none() && node.peers().iter().any(is_answered) {
                first_reply = Some(Instant::now());
            }
            if is_seen || Instant::now() > deadline {
                break first_reply.filter(|_| is_seen).map(|time| time.elapsed());
            }
            thread::sleep(POLL_INTERVAL);
        };
        Self { watch, process, product, link, _relay: relay, delay }
    }

    /// Checks the ledger too. A long list has to see the payment, at whatever cost.
    fn row(&self, payment: Txid, at_first: u64, an_hour: u64) -> [String; 5] {
        let is_long = self.watch.is_long();
        let seen = match self.delay {
            Some(delay) => {
                let history = self.product.history();
                let rows: Vec<_> = history.iter().map(|it| (it.txid, it.status)).collect();
                assert_eq!(rows, [(payment, TxStatus::Pending)], "the wrong history");
                assert_eq!(self.product.balance().pending_sat, PAYMENT_SAT.cast_signed());
                verdict(duration(delay), is_long || delay <= FIRST_REPLY)
            }
            None => verdict("not seen", false),
        };
        let target = |bytes| (!is_long).then_some(bytes);
        [
            name(&self.watch),
            seen,
            size_within(target(BYTES_TARGET), at_first),
            size_within(target(BYTES_TARGET), an_hour),
            size_within(target(MEMORY_TARGET), usage::peak_bytes(self.process.id())),
        ]
    }
}
