//! Random histories on a real node, which must leave Bloomlight with the node's own ledger.
//!
//! `BLOOMLIGHT_TEST_SEEDS=0..200` runs more of them than the default few. The seeds take turns
//! with the scan modes, unless `BLOOMLIGHT_TEST_SCAN=auto,bloom,compact` names those that each gets.

use std::collections::HashMap;
use std::env;
use std::ops::Range;

use bitcoin::Transaction;
use bitcoin::consensus::encode::serialize_hex;
use bloomlight_tests::{
    Bitcoind, Bloomlight, Coin, EventType, Key, Kind, Process, Spend, TxStatus,
};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::json;

const STEPS: usize = 40;
const DEEPEST_REORG: u32 = 3;

#[test]
fn random_histories_end_with_the_nodes_ledger() {
    for seed in seeds() {
        for mode in modes(seed) {
            println!("seed {seed}, --scan {mode}");
            let mut world = World::new(seed, &mode);
            for _ in 0..STEPS {
                world.step();
            }
            world.check();
        }
    }
}

fn modes(seed: u64) -> Vec<String> {
    let in_turn = ["auto", "bloom", "compact"][(seed % 3) as usize];
    let named = env::var("BLOOMLIGHT_TEST_SCAN").unwrap_or(in_turn.to_owned());
    named.split(',').map(str::to_owned).collect()
}

pub(crate) fn seeds() -> Range<u64> {
    let Ok(text) = env::var("BLOOMLIGHT_TEST_SEEDS") else { return 0..3 };
    let range = text.split_once("..").and_then(|(a, b)| Some(a.parse().ok()?..b.parse().ok()?));
    range.filter(|range| !range.is_empty()).expect("BLOOMLIGHT_TEST_SEEDS is a range, like 0..200")
}

struct World {
    rng: StdRng,
    node: Bitcoind,
    light: Bloomlight,
    sees_mempool: bool,
    watch: Option<Process>,
    /// All of these get paid, and those from `watched` on are yet to be added.
    keys: Vec<Key>,
    watched: usize,
    /// Every coin that was ever ours, spent or not.
    coins: Vec<Coin>,
    /// The inputs of every transaction so far, to make rivals from.
    spends: Vec<Spend>,
    /// Rises with each rival, so that most outbid what they conflict with.
    rival_fee: u64,
    /// Reorgs stay above the block that filled the faucet.
    floor: u32,
}

impl World {
    fn new(seed: u64, mode: &str) -> Self {
        let node = Bitcoind::builder().compact_filters().start();
        // A payment whose foreign parent is double-spent in a reorg is known to be gone only by denials.
        let light = Bloomlight::new(&node).with(&["--scan", mode, "--drop-after", "2s"]);
        let keys: Vec<_> = (0..2).flat_map(|n| Kind::ALL.map(|kind| Key::new(kind, n))).collect();
        let watched = Kind::ALL.len();
        light.add_all(&keys[..watched]);
        Self {
            rng: StdRng::seed_from_u64(seed),
            sees_mempool: mode != "compact",
            watch: Some(light.watch()),
            floor: node.height(),
            node,
            light,
            keys,
            watched,
            coins: Vec::new(),
            spends: Vec::new(),
            rival_fee: 0,
        }
    }

    fn step(&mut self) {
        match self.rng.random_range(0..20) {
            0..4 => self.send_new(Spend::of(&self.node.faucet())),
            4..8 => self.spend_our_coins(),
            8..10 => self.replace(),
            10 => self.mine_a_rival(),
            11..14 => println!("mined {}", self.node.mine(self.rng.random_range(1..3))),
            14..16 => self.reorg(),
            16 => self.add_a_watch(),
            17 => self.node.disconnect_all(),
            18 => self.stop_or_start(),
            _ => self.let_it_catch_up(),
        }
    }

    fn spend_our_coins(&mut self) {
        let unspent = self.coins.iter().filter(|coin| {
            let found = self.node.call("gettxout", json!([coin.txid(), coin.outpoint.vout]));
            coin.sat() >= 500_000 && !found.is_null()
        });
        let unspent: Vec<_> = unspent.collect();
        let count = self.rng.random_range(1..=2);
        let mut chosen = unspent.sample(&mut self.rng, count).copied();
        if let Some(first) = chosen.next() {
            let spend = chosen.fold(Spend::of(first), Spend::and);
            self.send_new(spend);
        }
    }

    fn send_new(&mut self, spend: Spend) {
        self.spends.push(spend.clone());
        let tx = self.finish(spend);
        println!("sent {}", self.node.send(&tx));
    }

    /// The node refuses a rival of a mined transaction, which makes this step a no-op.
    fn replace(&mut self) {
        if let Some(rival) = self.rival() {
            let outcome =
                self.node.try_rpc("sendrawtransaction", json!([serialize_hex(&rival), 0]));
            println!("replacement: {outcome:?}");
        }
    }

    fn mine_a_rival(&mut self) {
        if let Some(rival) = self.rival().filter(|rival| self.fits(rival, self.node.height())) {
            println!("mined the rival {}", rival.compute_txid());
            self.node.mine_only([rival]);
        }
    }

    /// The new branch repeats the first block that it displaces, holds a rival, or is empty.
    fn reorg(&mut self) {
        let height = self.node.height();
        let depth = self.rng.random_range(1..=DEEPEST_REORG).min(height - self.floor);
        if depth == 0 {
            return;
        }
        let fork = height - depth;
        let txs = match self.rng.random_range(0..3) {
            0 => self.node.chain().block(fork + 1).txdata[1..].to_vec(),
            1 => Vec::from_iter(self.rival().filter(|rival| self.fits(rival, fork))),
            _ => Vec::new(),
        };
        println!("reorg above {fork} with {} transactions", txs.len());
        self.node.reorg(depth, txs);
    }

    fn add_a_watch(&mut self) {
        if let Some(key) = self.keys.get(self.watched) {
            println!("added key {}", self.watched);
            self.light.add(key);
            self.watched += 1;
        }
    }

    fn stop_or_start(&mut self) {
        println!("watch was running: {}", self.watch.is_some());
        if self.watch.take().is_none() {
            self.watch = Some(self.light.spawn(&["--json", "watch"]));
        }
    }

    fn let_it_catch_up(&self) {
        if self.watch.is_some() {
            self.wait_for_watch();
        } else {
            self.light.sync();
            self.light.assert_confirmed_matches(&self.node);
        }
    }

    fn wait_for_watch(&self) {
        if self.sees_mempool {
            self.light.wait_until_matches(&self.node);
        } else {
            self.light.wait_until_confirmed_matches(&self.node);
        }
    }

    /// Compares with the mempool as it is and once it is mined, then the events with the history.
    fn check(mut self) {
        let watch = self.watch.take().unwrap_or_else(|| self.light.spawn(&["--json", "watch"]));
        self.wait_for_watch();
        watch.kill();
        self.node.mine(1);
        self.light.sync();
        self.light.assert_matches(&self.node);

        let events = self.light.events();
        let told: HashMap<_, _> = events.iter().map(|e| (e.txid, status_after(e.kind))).collect();
        let history = self.light.history();
        assert_eq!(told, history.iter().map(|row| (row.txid, row.status)).collect(), "{events:#?}");
    }

    /// A new transaction with the inputs of a recent one.
    fn rival(&mut self) -> Option<Transaction> {
        let recent = &self.spends[self.spends.len().saturating_sub(4)..];
        let spend = recent.choose(&mut self.rng)?.clone();
        self.rival_fee += 5_000;
        Some(self.finish(spend.fee(self.rival_fee)))
    }

    /// Signs `spend` with random outputs, any or none of which may be ours.
    fn finish(&mut self, mut spend: Spend) -> Transaction {
        for _ in 0..self.rng.random_range(0..3) {
            spend = spend.pay(&self.payee(), self.rng.random_range(5_000..50_000));
        }
        let tx = spend.rest_to(&self.payee());
        self.coins.extend(self.keys.iter().flat_map(|key| key.coins(&tx)));
        tx
    }

    fn payee(&mut self) -> Key {
        if self.rng.random_bool(0.3) {
            Key::stranger()
        } else {
            *self.keys.choose(&mut self.rng).unwrap()
        }
    }

    /// Whether every input of `tx` is unspent in the chain up to `height`.
    fn fits(&self, tx: &Transaction, height: u32) -> bool {
        let chain = self.node.chain();
        let mined: Vec<_> = (self.floor..=height).flat_map(|h| &chain.block(h).txdata).collect();
        tx.input.iter().map(|input| input.previous_output).all(|coin| {
            let spends = |tx: &&Transaction| tx.input.iter().any(|i| i.previous_output == coin);
            mined.iter().any(|tx| tx.compute_txid() == coin.txid) && !mined.iter().any(spends)
        })
    }
}

fn status_after(event: EventType) -> TxStatus {
    match event {
        EventType::Seen | EventType::Reorged => TxStatus::Pending,
        EventType::Confirmed | EventType::Settled => TxStatus::Confirmed,
        EventType::Replaced => TxStatus::Replaced,
        EventType::Dropped => TxStatus::Dropped,
        EventType::Invoice => unreachable!("no invoice was made"),
    }
}
